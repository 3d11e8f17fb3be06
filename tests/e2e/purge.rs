//! Purging lost nodes where no provider can tell that they are off.

use anyhow::{Result, ensure};
use noderepair_sandbox::Sandbox;
use serde_json::json;

use crate::support::{apply_ready, gives_reason, in_phase, workers};

#[tokio::test]
async fn a_set_assumes_a_lost_node_off_after_its_stated_time_if_enough_remain() -> Result<()> {
    Sandbox::builder().workers(3).run(async |sb| {
        let set = |after: &str, min_ready: u32| {
            let repair = json!({"steps": ["Remove"], "assumePoweredOffAfter": after});
            workers(json!({"provider": null, "template": null, "repair": repair, "limits": {"minReady": min_ready}}))
        };
        apply_ready(sb, set("1h", 3)).await?;
        sb.machine("worker-1")?.break_for_good();
        let message = gives_reason(sb, "worker-1", "TooFewReady").await?;
        ensure!(message.contains("2 Ready nodes would remain"), "{message}");

        sb.apply(set("1h", 2)).await?;
        let message = gives_reason(sb, "worker-1", "FenceNeeded").await?;
        ensure!(message.contains("if still unreachable at"), "{message}");
        ensure!(sb.find("node", "worker-1").await?.is_some());

        sb.apply(set("2s", 2)).await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        ensure!(sb.find("node", "worker-1").await?.is_none());
        ensure!(sb.cloud().calls("WRITE").is_empty());
        Ok(())
    }).await
}
