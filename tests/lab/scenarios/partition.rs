//! A worker is cut off, and runs on.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction;

use super::ledger::Ledger;
use crate::lab::{Lab, eventually};
use crate::shell::line;

/// Long enough for a pod to start elsewhere, were it released when the fence is merely asked for.
const SLOW_FENCE: Duration = Duration::from_secs(30);
const USUAL_DELAY: Duration = Duration::from_millis(300);

pub async fn run(lab: &Lab) -> Result<()> {
    let ledger = Ledger::start(lab).await?;
    let machine = lab.cloud.machine(&ledger.node)?;
    lab.cloud.set_action_delay(SLOW_FENCE);
    line(&format!("host unplug {}", ledger.node)).await?;

    eventually("the fence is asked for", async || {
        Ok(!machine.power_log().is_empty())
    })
    .await?;
    lab.cloud.set_action_delay(USUAL_DELAY);
    ledger.signed_on(&ledger.node).await?;

    lab.replaced(&ledger.node).await?;
    let actions = machine.power_log();
    ensure!(
        actions == [PowerAction::PowerOff, PowerAction::Delete],
        "the cloud was asked for {actions:?}"
    );
    ledger.ensure_moved(lab).await
}
