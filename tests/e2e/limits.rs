//! What holds a repair back, and for how long repairs are kept.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use noderepair_sandbox::{PowerAction, Sandbox, Workload, consistently, eventually};
use serde_json::json;

use crate::detection::{assert_mentions, counts_unhealthy, fail, repaired_after, timed};
use crate::support::{
    apply_ready, gives_reason, in_phase, is_restored, manual, repairs_of, workers,
};

/// Starts a reboot of the node, which waits in its drain until the pod `anchor` is deleted.
async fn start_blocked_reboot(sb: &Sandbox, node: &str) -> Result<()> {
    sb.apply(Workload::bare_pod("anchor").require_node(node))
        .await?;
    sb.wait_for_pods("anchor", 1).await?;
    sb.apply(manual(node, json!({"steps": ["Reboot"]}))).await?;
    gives_reason(sb, node, "PodBlocksDrain").await.map(drop)
}

#[tokio::test]
async fn a_repair_goes_on_when_its_rival_under_another_name_ends() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        start_blocked_reboot(sb, "worker-1").await?;
        let id = sb.machine("worker-1")?.provider_id();
        let stale = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "stale"}, "spec": {"providerID": id}});
        sb.apply(stale).await?;
        sb.apply(manual("stale", json!({"steps": ["Drain"]})))
            .await?;
        gives_reason(sb, "stale", "OtherRepairActive").await?;
        sb.delete("noderepair", "worker-1").await?;
        in_phase(sb, "stale", "Drained").await.map(drop)
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn a_pause_stops_repairs_and_resuming_restarts_timers() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, timed(2, json!({}))).await?;
            start_blocked_reboot(sb, "worker-2").await?;
            sb.apply(timed(2, json!({"paused": true}))).await?;
            gives_reason(sb, "worker-2", "Paused").await?;
            sb.delete("pod", "anchor").await?;
            sb.wait_until_gone("pod", "anchor").await?;
            fail(sb, "worker-1")?;
            counts_unhealthy(sb, 1).await?;
            consistently(Duration::from_secs(3), "nothing moves", async || {
                Ok(repairs_of(sb, "worker-1").await?.is_empty()
                    && sb.cloud().calls("WRITE").is_empty())
            })
            .await?;

            let resumed = Instant::now();
            sb.apply(timed(2, json!({"paused": false}))).await?;
            repaired_after(sb, "worker-1", resumed, 2).await?;
            in_phase(sb, "worker-2", "Succeeded").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn live_and_unreachable_nodes_queue_for_slots_of_their_own() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, workers(json!({"limits": {"maxUnhealthy": "100%"}}))).await?;
            start_blocked_reboot(sb, "worker-1").await?;
            sb.apply(manual("worker-2", json!({"steps": ["Reboot"]})))
                .await?;
            sb.machine("worker-3")?.hang();

            let message = gives_reason(sb, "worker-2", "ConcurrencyLimit").await?;
            assert_mentions(message, &["maxConcurrent.live", "worker-1"]);
            in_phase(sb, "worker-3", "Succeeded").await?;
            assert!(is_restored(sb, "worker-2").await?);
            assert_eq!(sb.machine("worker-2")?.power_log(), []);

            sb.delete("pod", "anchor").await?;
            in_phase(sb, "worker-1", "Succeeded").await?;
            in_phase(sb, "worker-2", "Succeeded").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn the_hourly_cap_holds_back_all_but_manual_replacements() -> Result<()> {
    Sandbox::builder().workers(3).run(async |sb| {
        let capped = |cap: u32| workers(json!({"repair": {"steps": ["Replace"]}, "limits": {"maxReplacementsPerHour": cap}}));
        apply_ready(sb, capped(1)).await?;
        fail(sb, "worker-1")?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        fail(sb, "worker-2")?;
        assert_mentions(gives_reason(sb, "worker-2", "HourlyLimit").await?, &["maxReplacementsPerHour"]);

        sb.apply(manual("worker-3", json!({}))).await?;
        in_phase(sb, "worker-3", "Succeeded").await?;
        assert_eq!(sb.cloud().launches().len(), 2);
        assert!(is_restored(sb, "worker-2").await?);

        sb.apply(capped(3)).await?;
        in_phase(sb, "worker-2", "Succeeded").await.map(drop)
    }).await
}

#[tokio::test]
async fn a_manual_repair_skips_the_breaker_and_the_mode() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, timed(3600, json!({"mode": "Observe"}))).await?;
            fail(sb, "worker-1")?;
            fail(sb, "worker-2")?;
            sb.wait_for_condition("nodeset", "workers", "BreakerOpen", "True")
                .await?;

            sb.apply(manual("worker-3", json!({"steps": ["Reboot"]})))
                .await?;
            in_phase(sb, "worker-3", "Succeeded").await?;
            assert_eq!(sb.machine("worker-3")?.power_log(), [PowerAction::Reboot]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_failed_repair_blocks_the_next_until_it_is_deleted_or_the_node_recovers() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(
                sb,
                workers(json!({"repair": {"steps": ["Reboot"], "rebootTimeout": "2s"}})),
            )
            .await?;
            let machine = sb.machine("worker-1")?;
            machine.set_lasting_condition("Ready", "False");
            let failed = in_phase(sb, "worker-1", "Failed").await?;
            consistently(
                Duration::from_secs(3),
                "no other repair opens",
                async || Ok(repairs_of(sb, "worker-1").await?.len() == 1),
            )
            .await?;
            assert_eq!(machine.power_log().len(), 1);

            sb.delete(
                "noderepair",
                failed["metadata"]["name"].as_str().context("no name")?,
            )
            .await?;
            eventually("a second repair to fail", async || {
                let repair = in_phase(sb, "worker-1", "Failed").await?;
                Ok(repair["metadata"]["uid"] != failed["metadata"]["uid"])
            })
            .await?;
            assert_eq!(machine.power_log().len(), 2);

            machine.clear_condition("Ready");
            eventually("the node to be let go", async || {
                is_restored(sb, "worker-1").await
            })
            .await?;
            sb.apply(workers(json!({}))).await?;
            fail(sb, "worker-1")?;
            in_phase(sb, "worker-1", "Succeeded").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn old_repairs_are_pruned_but_manual_ones_never() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .operator_args(&["--history-age=720h", "--history-age=1s"])
        .run(async |sb| {
            apply_ready(sb, workers(json!({"repair": {"relapseWindow": "1s"}}))).await?;
            sb.apply(manual("worker-2", json!({"steps": ["Reboot"]})))
                .await?;
            in_phase(sb, "worker-2", "Succeeded").await?;

            fail(sb, "worker-1")?;
            eventually("a later repair to end and be pruned", async || {
                Ok(sb.machine("worker-1")?.boots() == 2
                    && repairs_of(sb, "worker-1").await?.is_empty())
            })
            .await?;
            assert!(is_restored(sb, "worker-1").await?);
            assert!(sb.find("noderepair", "worker-2").await?.is_some());
            assert_eq!(sb.machine("worker-2")?.power_log(), [PowerAction::Reboot]);
            Ok(())
        })
        .await
}
