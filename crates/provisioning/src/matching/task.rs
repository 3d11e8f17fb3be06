//! Records each such Node's machine while both are well. Once a machine has gone, it cannot be matched.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use noderepair_api::{Mode, ProviderSpec, keys};
use noderepair_cloud::capabilities;
use noderepair_fleet::NodeView;
use noderepair_runtime::{Change, Cluster};
use serde_json::json;
use tokio::sync::Notify;

use super::pick;
use crate::{Failure, Machines};

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// A Node is tried again at once if its addresses or its provider change.
type Key = (String, Vec<String>, String);

/// Runs for ever.
pub async fn run(cluster: Arc<Cluster>, machines: Arc<Machines>) {
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    cluster.listen(move |_, change| match change {
        Change::Node { node, .. } if !node.awaits_match() => {}
        _ => notifier.notify_one(),
    });
    // When each Node is due again, and how long it has been made to wait.
    let mut paused = HashMap::<Key, (Instant, Duration)>::new();
    loop {
        let mut before = std::mem::take(&mut paused);
        let mut failing = Vec::new();
        for (set, provider, node) in unmatched(&cluster) {
            let settings = json!(provider).to_string();
            let key = (node.uid.clone(), node.addresses.clone(), settings);
            let pause = match before.remove(&key) {
                Some((due, pause)) if Instant::now() < due => {
                    paused.insert(key, (due, pause));
                    continue;
                }
                earlier => earlier.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(pause * 2)),
            };
            // A provider that has just failed for one node is not asked about the next.
            if !failing.contains(&provider)
                && let Err(failure) = record(&cluster, &machines, &set, &provider, &node).await
            {
                tracing::warn!(set, node = node.name, "{}", failure.wait.message);
                failing.push(provider);
            }
            paused.insert(key, (Instant::now() + pause, pause));
        }
        let due = paused.values().map(|(due, _)| *due).min();
        let due = due.unwrap_or(Instant::now() + LONGEST_PAUSE);
        let _ = tokio::time::timeout_at(due.into(), changed.notified()).await;
    }
}

/// A set that only observes changes no Node, unless a person's repair needs its successor matched.
fn unmatched(cluster: &Cluster) -> Vec<(String, ProviderSpec, Arc<NodeView>)> {
    if cluster.not_ready_reason().is_some() {
        return Vec::new();
    }
    let acting = cluster.repairs.state_filter(|repair| repair.is_acting());
    let fleet = cluster.fleet();
    let entry = |node: &Arc<NodeView>| {
        let name = fleet.sets_of(&node.name).next()?;
        let set = &fleet.set(name)?.object;
        let provider = set.spec.provider.as_ref()?;
        let at_work =
            set.spec.mode == Mode::Active || acting.iter().any(|it| it.set_name() == name);
        let goes_by_id = capabilities(provider).machine_id(&node.target()) == node.provider_id;
        (at_work && goes_by_id && !fleet.is_paused(set) && !fleet.contested().contains(&node.name))
            .then(|| (name.to_owned(), provider.clone(), node.clone()))
    };
    fleet.awaiting_match().filter_map(entry).collect()
}

async fn record(
    cluster: &Cluster,
    machines: &Machines,
    set: &str,
    provider: &ProviderSpec,
    node: &NodeView,
) -> Result<(), Failure> {
    let named = machines.at(Some(provider), set).named(&node.name).await?;
    let machine = match pick(&node.target(), &named) {
        Ok(machine) => &machine.provider_id,
        Err(wait) => {
            tracing::warn!(set, node = node.name, "{}", wait.message);
            return Ok(());
        }
    };
    cluster.confirm_lead().await?;
    let patch = json!({"metadata": {"uid": node.uid, "annotations": {keys::MACHINE_ID: machine}}});
    let patched = cluster.patch_node(set, "record machine of node", &node.name, patch);
    Ok(patched.await.map(drop)?)
}
