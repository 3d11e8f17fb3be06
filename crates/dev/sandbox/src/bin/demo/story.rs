//! The scripted part: two workloads, two failures and two repairs.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use noderepair_sandbox::{Sandbox, Workload, budget_min_available, condition};
use serde_json::Value;
use tokio::time::sleep;

use crate::table::{REFRESH, Table, show};

const NODE_SET: &str = include_str!("nodeset.yaml");
const AILING: &str = "worker-1";
const DEAD: &str = "worker-2";
const WEB_PODS: u32 = 3;
const PODS: &str = "get pods -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName";

pub async fn tell(sandbox: &Sandbox, table: &mut Table) -> Result<()> {
    set_up(sandbox).await?;
    show(sandbox, "get nodesets").await?;
    show(sandbox, "get poddisruptionbudgets").await?;
    show(sandbox, PODS).await?;

    println!("\nBreaking {AILING}: it turns NotReady until it is rebooted.");
    let ailing = sandbox.machine(AILING)?;
    ailing.set_boot_delay(Duration::from_secs(2));
    ailing.set_condition("Ready", "False");
    println!("Breaking {DEAD}: it goes silent, and no reboot brings it back.");
    sandbox.machine(DEAD)?.break_for_good();

    loop {
        let repairs = table.refresh(sandbox).await?;
        let rebooted = succeeded(&repairs, AILING, "Rebooted")?;
        let replaced = succeeded(&repairs, DEAD, "Replaced")?;
        if rebooted && replaced {
            break;
        }
        sleep(REFRESH).await;
    }

    await_pods(sandbox).await?;
    show(sandbox, "get nodes").await?;
    show(sandbox, PODS).await
}

async fn set_up(sandbox: &Sandbox) -> Result<()> {
    sandbox.apply(NODE_SET).await?;
    let web = Workload::deployment("web", WEB_PODS).prefer_node(AILING);
    sandbox.apply(web).await?;
    sandbox
        .apply(budget_min_available("web", WEB_PODS - 1))
        .await?;
    let db = Workload::stateful_set("db", 1).prefer_node(DEAD);
    sandbox.apply(db).await?;
    sandbox
        .wait_for_condition("nodeset", "workers", "Ready", "True")
        .await?;
    await_pods(sandbox).await
}

async fn await_pods(sandbox: &Sandbox) -> Result<()> {
    sandbox.wait_for_pods("web", WEB_PODS.try_into()?).await?;
    sandbox.wait_for_pods("db", 1).await.map(drop)
}

/// Whether the node's repair has Succeeded for this reason. Any other ending is an error.
fn succeeded(repairs: &[Value], node: &str, reason: &str) -> Result<bool> {
    let Some(repair) = repairs.iter().find(|it| it["spec"]["nodeName"] == node) else {
        return Ok(false);
    };
    let outcome = condition(repair, "Succeeded");
    match outcome["status"].as_str() {
        Some("True") => {
            ensure!(
                outcome["reason"] == reason,
                "{node} was to be {reason}, but its repair says {}",
                outcome["message"]
            );
            Ok(true)
        }
        Some("False") => bail!("the repair of {node} ended: {}", outcome["message"]),
        _ => Ok(false),
    }
}
