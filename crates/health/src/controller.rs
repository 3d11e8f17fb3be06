//! Checks each verdict against the API server, and opens the repair.

use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::{NodeRepair, NodeSet, Reason};
use noderepair_fleet::Wait;
use noderepair_runtime::{ApiError, Change, Cluster, Queue, kured};

use crate::decide::decide;

/// Runs for ever.
pub async fn run(cluster: Arc<Cluster>) {
    let queue = Queue::default();
    let waker = queue.waker();
    cluster.listen(move |cluster, change| match change {
        Change::Node { sets, .. } => sets.iter().for_each(|set| waker.wake(set)),
        Change::Breaker(set) => waker.wake(set),
        Change::Secret => {}
        Change::Everything | Change::Repair { .. } => cluster
            .sets
            .state()
            .iter()
            .for_each(|set| waker.wake(&set.name_any())),
    });
    queue
        .run(cluster.sets.clone(), cluster.clock, |set| {
            pass(cluster.clone(), set)
        })
        .await;
}

async fn pass(cluster: Arc<Cluster>, set: Arc<NodeSet>) -> Option<Wait> {
    if cluster.doubt().is_some() {
        return None;
    }
    let judge = || {
        cluster.review();
        let repairs = cluster.repairs.state();
        decide(&set.name_any(), &cluster.fleet(), &repairs, cluster.now())
    };
    let mut verdict = judge();
    if !verdict.open.is_empty() {
        // A silent watch would hide the other failures that trip the breaker.
        if let Err(error) = cluster.confirm_watching().await {
            tracing::warn!(set = set.name_any(), %error, "no repair was opened");
            return Some(Wait::api_unavailable(error));
        }
        verdict = judge();
    }
    let mut wait = Wait::progress(Reason::TimerRunning, "", "").until(verdict.next);
    for repair in &verdict.open {
        match open(&cluster, &set, repair).await {
            Ok(true) => {}
            Ok(false) => wait = wait.back_off(),
            Err(error) => {
                tracing::warn!(set = set.name_any(), node = repair.node_name(), %error, "no repair was opened");
                wait = wait.back_off();
            }
        }
    }
    Some(wait)
}

/// Returns false if the cache turned out to be behind, or kured has the node.
async fn open(cluster: &Cluster, set: &NodeSet, repair: &NodeRepair) -> Result<bool, ApiError> {
    let (name, nodes, sets, set_name) = (
        repair.node_name(),
        cluster.nodes(),
        cluster.node_sets(),
        set.name_any(),
    );
    let (node, fresh_set, rebooting) = tokio::try_join!(
        nodes.get(name),
        sets.get(&set_name),
        kured::rebooting(&cluster.client)
    )?;
    let cached = cluster.fleet().node(name).cloned();
    let evidence = |node: &noderepair_fleet::NodeView| {
        (node.uid.clone(), node.conditions.clone(), node.hold())
    };
    let confirmed = node.as_ref().map(evidence) == cached.as_deref().map(evidence)
        && fresh_set.is_some_and(|fresh| {
            fresh.spec == set.spec && fresh.metadata.deletion_timestamp.is_none()
        })
        && !rebooting.iter().any(|node| node == name);
    if confirmed {
        cluster.open(&set_name, repair).await?;
    }
    Ok(confirmed)
}
