//! What a queue of repairs costs the one whose turn it is.

use std::time::{Duration, Instant};

use anyhow::Result;
use noderepair_sandbox::{Workload, budget_max_unavailable, worker_set};
use serde_json::json;
use tokio::time::sleep;

use crate::recording::Recording;
use crate::report;
use crate::stage;

pub async fn measure() -> Result<()> {
    report::heading("API requests for one Drain, from a freed slot to the next repair's start");
    let alone = requests_with(0).await?;
    report::figure("with none queued", alone, "");
    for queued in [100, 300] {
        let what = format!("with {queued} queued");
        // How many of the set's status writes fall together differs from run to run.
        report::judged(&what, requests_with(queued).await?, "", alone + 5.0);
    }
    Ok(())
}

/// Three Drains go in turn, and the first and the last are held up by a pod that may not be evicted.
async fn requests_with(queued: usize) -> Result<f64> {
    let sb = &stage::calm_cluster().workers(3).start().await?;
    for node in ["worker-1", "worker-3"] {
        sb.apply(Workload::deployment(node, 1).prefer_node(node))
            .await?;
        sb.wait_for_pods(node, 1).await?;
        sb.apply(budget_max_unavailable(node, 0)).await?;
    }
    stage::add_bare_nodes(sb, 0..queued).await?;
    let health = stage::health(Duration::from_secs(3600), Duration::from_secs(1));
    sb.apply(worker_set(json!({"health": health}))).await?;
    let operator = stage::proxied_operator(sb).await?;
    for (node, awaited) in [
        ("worker-1", "budget default/worker-1"),
        ("worker-2", "a free slot"),
        ("worker-3", "a free slot"),
    ] {
        sb.apply(stage::repair(node, "Drain")).await?;
        sb.wait_for("noderepair", node, "/status/waitingFor", awaited)
            .await?;
    }
    // Seniority is in whole seconds.
    sleep(Duration::from_secs(1)).await;
    let behind = (0..queued).map(|it| stage::repair(&stage::bare_node_name(it), "Drain"));
    stage::create_all(sb, "/apis/noderepair.dev/v1alpha1/noderepairs", behind).await?;
    stage::until_quiet(&operator).await?;

    let (mut repairs, started) = (Recording::repairs(sb).await?, Instant::now());
    sb.delete("noderepair", "worker-1").await?;
    repairs.until_phase("worker-3", "Draining").await?;
    stage::until_quiet(&operator).await?;
    Ok(stage::requests(&operator, started).len() as f64)
}
