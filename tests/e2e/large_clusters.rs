//! With many Nodes or repairs, the operator proves its caches current in place of listing them, and
//! spares the API server what can wait.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use noderepair_api::keys;
use noderepair_sandbox::{Fault, Sandbox, eventually};
use serde_json::json;

use crate::drain::{ask, pinned_by_budget, side_by_side};
use crate::support::{apply_ready, ends, gives_reason, in_phase, manual, workers};

const AN_HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_quiet_cluster_is_proven_current_by_a_write_that_leaves_nothing() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let node = |index| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("other-{index}")}});
        try_join_all((0..80).map(|index| sb.apply(node(index)))).await?;
        apply_ready(sb, workers(json!({}))).await?;
        sb.machine("worker-1")?.set_condition("Ready", "False");
        ends(sb, "worker-1", "Succeeded").await?;
        let annotations = sb.get("node", "worker-1").await?["metadata"]["annotations"].take();
        ensure!(annotations[keys::CACHE_SYNC].is_null(), "{annotations}");
        // More than the cordon and the uncordon.
        let writes = sb.operator()?.proxy().calls("PATCH /**/nodes/worker-1");
        let accepted = writes.iter().filter(|it| it.status == Some(200));
        ensure!(accepted.count() >= 4, "{writes:?}");
        Ok(())
    };
    Sandbox::builder()
        .workers(4)
        .node_grace(AN_HOUR)
        .run(test)
        .await
}

#[tokio::test]
async fn repairs_that_arrive_together_among_many_others_take_one_slot() -> Result<()> {
    const NODES: [&str; 4] = ["worker-1", "worker-2", "worker-3", "worker-4"];
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        let plan = |index| manual(&format!("absent-{index}"), json!({"dryRun": true}));
        try_join_all((0..55).map(|index| sb.apply(plan(index)))).await?;
        let budgets = try_join_all(NODES.map(|node| pinned_by_budget(sb, node))).await?;
        try_join_all(NODES.map(|node| ask(sb, node, "Drain"))).await?;
        let running = eventually("one to run and the rest to queue", async || {
            let mut repairs = sb.list("noderepairs").await?;
            let queued = repairs
                .iter()
                .filter(|it| it["status"]["queuedFor"] == "Live")
                .count();
            repairs.retain(|it| it["status"]["slot"] == "Live");
            Ok(repairs.pop().filter(|_| repairs.is_empty() && queued == 3))
        });
        let running = running.await?["metadata"]["name"].take();
        gives_reason(sb, running.as_str().unwrap_or_default(), "BudgetExhausted").await?;
        try_join_all(budgets.iter().map(|it| sb.delete("pdb", it))).await?;
        try_join_all(NODES.map(|node| in_phase(sb, node, "Drained")))
            .await
            .map(drop)
    };
    Sandbox::builder().workers(4).run(test).await
}

#[tokio::test]
async fn a_slot_is_taken_from_the_decision_on_and_is_free_again_if_that_is_not_stored() -> Result<()>
{
    let test = async |sb: &Sandbox| {
        apply_ready(
            sb,
            workers(json!({"limits": {"maxConcurrent": {"live": 2}}})),
        )
        .await?;
        pinned_by_budget(sb, "worker-2").await?;
        let operator = sb.operator()?;
        let admission = Fault::HangBefore.on("PUT /**/noderepairs/worker-1/status");
        let admission = operator.proxy().inject(admission);
        ask(sb, "worker-1", "Drain").await?;
        admission.arrived().await?;

        ask(sb, "worker-2", "Drain").await?;
        gives_reason(sb, "worker-2", "BudgetExhausted").await?;
        ask(sb, "worker-3", "Drain").await?;
        gives_reason(sb, "worker-3", "ConcurrencyLimit").await?;

        let refusal = Fault::Error(403, "Forbidden").on("WRITE /**/noderepairs/worker-1/**");
        operator.proxy().inject(refusal);
        admission.clear();
        in_phase(sb, "worker-3", "Drained").await.map(drop)
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn the_progress_of_many_repairs_is_written_late_but_not_lost() -> Result<()> {
    const COUNT: usize = 12;
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({"repair": {"rebootTimeout": "1h"}}))).await?;
        let nodes = Vec::from_iter((1..=COUNT).map(|it| format!("worker-{it}")));
        for node in &nodes {
            sb.machine(node)?.set_boot_delay(AN_HOUR);
        }
        try_join_all(nodes.iter().map(|it| ask(sb, it, "Reboot"))).await?;
        try_join_all(
            nodes
                .iter()
                .map(|it| gives_reason(sb, it, "AwaitingReboot")),
        )
        .await?;
        sb.wait_for("nodeset", "workers", "/status/repairingNodes", COUNT)
            .await
            .map(drop)
    };
    let sandbox = Sandbox::builder().workers(COUNT + 1).node_grace(AN_HOUR);
    sandbox.run(test).await
}
