//! With many Nodes or repairs, the operator proves its caches current in place of listing them.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use noderepair_api::keys;
use noderepair_sandbox::{Sandbox, eventually};
use serde_json::json;

use crate::drain::{ask, pinned_by_budget};
use crate::support::{apply_ready, ends, gives_reason, in_phase, manual, workers};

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
    let calm = std::time::Duration::from_secs(3600);
    Sandbox::builder()
        .workers(4)
        .node_grace(calm)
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
