//! A dead worker is noticed, rebooted, fenced and replaced.

use anyhow::Result;
use noderepair_sandbox::{Sandbox, Workload};
use serde_json::json;

use crate::support::{apply_ready, in_phase, is_restored, manual, repairs_of, workers};

#[tokio::test]
async fn a_drain_needs_no_set_and_is_undone_by_deleting_it() -> Result<()> {
    Sandbox::builder()
        .workers(2)
        .run(async |sb| {
            sb.apply(Workload::deployment("web", 4)).await?;
            sb.wait_for_pods("web", 4).await?;
            sb.apply(manual("worker-1", json!({"steps": ["Drain"]})))
                .await?;
            in_phase(sb, "worker-1", "Drained").await?;
            assert_eq!(sb.wait_for_pods("web", 4).await?, ["worker-2"; 4]);
            assert!(!is_restored(sb, "worker-1").await?);

            sb.delete("noderepair", "worker-1").await?;
            sb.wait_until_gone("noderepair", "worker-1").await?;
            assert!(is_restored(sb, "worker-1").await?);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_worker_that_a_reboot_cannot_cure_is_replaced() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, workers(json!({"repair": {"rebootTimeout": "3s"}}))).await?;
            sb.apply(Workload::stateful_set("db", 1).prefer_node("worker-1"))
                .await?;
            assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
            let machine = sb.machine("worker-1")?;
            machine.break_for_good();

            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            let steps: Vec<_> = repair["status"]["attempts"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|attempt| &attempt["step"])
                .collect();
            assert_eq!(steps, ["Reboot", "Replace"]);
            assert_eq!(repairs_of(sb, "worker-1").await?.len(), 1);
            assert!(machine.is_deleted());
            assert!(sb.find("node", "worker-1").await?.is_none());
            assert_eq!(sb.cloud().launches().len(), 1);
            assert_eq!(sb.select("nodes", "pool=workers").await?.len(), 3);
            assert_ne!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
            assert!(
                is_restored(
                    sb,
                    repair["status"]["launches"][0]["nodeName"]
                        .as_str()
                        .unwrap_or_default()
                )
                .await?
            );
            Ok(())
        })
        .await
}
