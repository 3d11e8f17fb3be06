//! Who may act: the election, handing over, and the cluster-wide pause.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use noderepair_sandbox::{
    Fault, Operator, Sandbox, Workload, budget_min_available, consistently, eventually,
};
use serde_json::{Value, json};

use crate::detection::{assert_mentions, fail, timed};
use crate::metrics::shows;
use crate::support::{
    apply_ready, gives_reason, in_phase, is_restored, manual, repairs_of, workers,
};

const SHORT_LEASE: &str = "--lease-duration=12s";
/// Longer than any wait below, so only a Lease that was given up can change hands.
const LONG_LEASE: &str = "--lease-duration=150s";

async fn replica(sb: &Sandbox, args: &[&str]) -> Result<Arc<Operator>> {
    let operator = sb
        .add_operator(&[&["--leader-elect=true"], args].concat())
        .await?;
    operator.start().await?;
    Ok(operator)
}

pub async fn leads(operator: &Operator) -> Result<()> {
    shows(operator, "noderepair_leader 1").await
}

async fn leader(sb: &Sandbox, args: &[&str]) -> Result<Arc<Operator>> {
    let operator = replica(sb, args).await?;
    leads(&operator).await?;
    Ok(operator)
}

async fn on_three_workers(test: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
    let builder = Sandbox::builder().workers(3).without_operator();
    builder.run(test).await
}

async fn request(sb: &Sandbox, node: &str, step: &str) -> Result<()> {
    sb.apply(manual(node, json!({"steps": [step]}))).await
}

fn time(value: &Value) -> Result<DateTime<Utc>> {
    Ok(serde_json::from_value(value.clone())?)
}

#[tokio::test]
async fn a_standby_takes_over_from_a_killed_leader_with_its_timers_warm() -> Result<()> {
    const TIMER: u64 = 20;
    on_three_workers(async |sb| {
        let first = leader(sb, &[SHORT_LEASE]).await?;
        let second = replica(sb, &[SHORT_LEASE]).await?;
        apply_ready(sb, timed(TIMER, json!({}))).await?;
        let opening = Fault::Error(500, "InternalError").on("POST /apis/*/*/noderepairs");
        let opening = first.proxy().inject(opening);
        fail(sb, "worker-1")?;
        opening.arrived().await?;
        assert!(second.proxy().calls("WRITE").is_empty());

        first.kill();
        let repair = in_phase(sb, "worker-1", "Succeeded").await?;
        let lease = sb.get("lease", "noderepair/noderepair").await?;
        assert_mentions(&lease["spec"]["holderIdentity"], &["operator-1"]);
        let waited =
            time(&repair["metadata"]["creationTimestamp"])? - time(&lease["spec"]["acquireTime"])?;
        // A timer that started again on taking over would have run in full.
        assert!(waited.num_seconds() < TIMER.cast_signed() - 1, "{waited}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_standby_finishes_the_launch_of_a_killed_leader_without_repeating_it() -> Result<()> {
    on_three_workers(async |sb| {
        let first = leader(sb, &[SHORT_LEASE]).await?;
        replica(sb, &[SHORT_LEASE]).await?;
        apply_ready(sb, workers(json!({}))).await?;
        let launch = Fault::HangAfter.on("POST /servers").times(1);
        let launch = sb.cloud().inject(launch);
        request(sb, "worker-1", "Replace").await?;
        launch.arrived().await?;
        first.kill();

        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(sb.cloud().launches().len(), 1);
        assert_eq!(sb.select("nodes", "pool=workers").await?.len(), 3);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_rolling_upgrade_in_mid_repair_neither_waits_for_the_lease_nor_reboots_twice()
-> Result<()> {
    on_three_workers(async |sb| {
        let first = leader(sb, &[LONG_LEASE]).await?;
        let second = replica(sb, &[LONG_LEASE]).await?;
        apply_ready(sb, workers(json!({}))).await?;
        let reboot = Fault::HangAfter.on("POST /servers/*/actions/*").times(1);
        let reboot = sb.cloud().inject(reboot);
        request(sb, "worker-1", "Reboot").await?;
        reboot.arrived().await?;

        for (old, next) in [(&first, &second), (&second, &first)] {
            assert!(old.terminate().await?.success());
            leads(next).await?;
            old.start().await?;
        }
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(sb.machine("worker-1")?.power_log().len(), 1);
        assert!(is_restored(sb, "worker-1").await?);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_leader_that_is_cut_off_calls_no_cloud_and_does_not_exit() -> Result<()> {
    on_three_workers(async |sb| {
        let operator = leader(sb, &[SHORT_LEASE, "--leak-scan-interval=1s"]).await?;
        apply_ready(sb, workers(json!({}))).await?;
        let refusal = Fault::Error(503, "unavailable").on("POST /servers");
        let refusal = sb.cloud().inject(refusal);
        request(sb, "worker-1", "Replace").await?;
        refusal.arrived().await?;

        operator.proxy().go_down();
        shows(&operator, "noderepair_leader 0").await?;
        refusal.clear();
        let before = sb.cloud().calls("*").len();
        consistently(Duration::from_secs(10), "it calls no cloud", async || {
            Ok(operator.is_running() && sb.cloud().calls("*").len() == before)
        })
        .await?;

        operator.proxy().come_back();
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(sb.cloud().launches().len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_leader_that_was_replaced_unawares_starts_nothing() -> Result<()> {
    on_three_workers(async |sb| {
        // It next renews in ten minutes, so until then it is like one whose clock has stood still.
        let operator = leader(sb, &["--lease-duration=1h"]).await?;
        apply_ready(sb, workers(json!({}))).await?;
        let taken = r#"--patch={"spec":{"holderIdentity":"another"}}"#;
        sb.kubectl(&["patch", "-n", "noderepair", "lease/noderepair", taken])
            .await?;
        request(sb, "worker-1", "Reboot").await?;

        shows(&operator, "noderepair_leader 0").await?;
        assert!(sb.cloud().calls("WRITE").is_empty());
        assert!(is_restored(sb, "worker-1").await?);
        let repair = sb.get("noderepair", "worker-1").await?;
        assert_eq!(repair["status"]["attempts"], Value::Null);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_leader_hands_over_before_its_node_is_repaired_and_blocks_until_it_can() -> Result<()> {
    on_three_workers(async |sb| {
        let first = leader(sb, &[SHORT_LEASE, "--node-name=worker-1"]).await?;
        apply_ready(sb, workers(json!({}))).await?;
        request(sb, "worker-1", "Reboot").await?;
        let message = gives_reason(sb, "worker-1", "HandingOver").await?;
        assert_mentions(message, &["worker-1", "two replicas"]);

        let neighbour = replica(sb, &[SHORT_LEASE, "--node-name=worker-1"]).await?;
        consistently(Duration::from_secs(3), "it stays blocked", async || {
            ensure!(
                neighbour.proxy().calls("WRITE").is_empty(),
                "it offered to lead"
            );
            Ok(sb.cloud().calls("WRITE").is_empty())
        })
        .await?;

        let second = replica(sb, &[SHORT_LEASE, "--node-name=worker-2"]).await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        leads(&second).await?;
        shows(&first, "noderepair_leader 0").await?;
        assert_mentions(first.log(), &["handing the Lease over"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_pause_stops_running_and_new_repairs_and_outlasts_a_restart() -> Result<()> {
    on_three_workers(async |sb| {
        let operator = leader(sb, &[]).await?;
        apply_ready(sb, workers(json!({}))).await?;
        let budget = budget_min_available("web", 1);
        let web = Workload::deployment("web", 1).prefer_node("worker-1");
        sb.apply(web).await?;
        sb.wait_for_pods("web", 1).await?;
        sb.apply(&budget).await?;
        request(sb, "worker-1", "Reboot").await?;
        gives_reason(sb, "worker-1", "BudgetExhausted").await?;

        sb.apply(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "noderepair-pause", "namespace": "noderepair"},
            "data": {"reason": "switch upgrade"},
        }))
        .await?;
        let message = gives_reason(sb, "worker-1", "Paused").await?;
        assert_mentions(message, &["switch upgrade"]);
        sb.kubectl(&["delete", "pdb", "--all"]).await?;
        fail(sb, "worker-2")?;
        operator.terminate().await?;
        operator.start().await?;
        leads(&operator).await?;
        shows(&operator, "noderepair_paused 1").await?;
        consistently(Duration::from_secs(4), "nothing moves", async || {
            ensure!(repairs_of(sb, "worker-2").await?.is_empty(), "one opened");
            ensure!(sb.ready_pod_nodes("web").await? == ["worker-1"], "evicted");
            Ok(sb.cloud().calls("WRITE").is_empty())
        })
        .await?;

        sb.delete("configmap", "noderepair/noderepair-pause")
            .await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        in_phase(sb, "worker-2", "Succeeded").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_replica_is_alive_but_not_ready_while_a_watch_is_stale() -> Result<()> {
    on_three_workers(async |sb| {
        let operator = replica(sb, &["--watch-period=2s"]).await?;
        let nodes = Fault::HangBefore.on("* /api/v1/nodes");
        let nodes = operator.proxy().inject(nodes);
        operator.proxy().silence_watches();
        eventually("it to turn unready", async || {
            Ok(operator.http_get("/readyz").await?.0 == 503)
        })
        .await?;
        shows(&operator, "noderepair_ready 0").await?;
        assert_eq!(operator.http_get("/healthz").await?.0, 200);

        nodes.clear();
        operator.wait_until_ready().await
    })
    .await
}
