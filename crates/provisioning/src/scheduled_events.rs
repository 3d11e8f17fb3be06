//! Copies what a provider has scheduled to the Nodes, where `maintenance.conditions` finds it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Resource;
use noderepair_api::conditions::moment;
use noderepair_api::{Mode, NodeSet, NodeSetSpec, Time, keys, machine_key};
use noderepair_cloud::{ScheduledEvent, capabilities};
use noderepair_fleet::{NodeView, window};
use noderepair_runtime::{Change, Cluster};
use serde_json::json;
use tokio::sync::Notify;

use crate::{Failure, Machines};

/// Each machine's earliest event of each type.
type Schedule = HashMap<String, BTreeMap<&'static str, Time>>;

/// Runs for ever. Sets with the same provider settings share one call in each `interval`.
pub async fn run(cluster: Arc<Cluster>, machines: Arc<Machines>, interval: Duration) {
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    cluster.listen(move |_, change| {
        if matches!(change, Change::Everything | Change::Secret) {
            notifier.notify_one();
        }
    });
    let mut read = HashMap::<String, (Instant, Option<Schedule>)>::new();
    loop {
        read.retain(|_, (at, _)| at.elapsed() < interval);
        let is_at_work =
            |set: &NodeSet| set.spec.mode == Mode::Active && !cluster.fleet().is_paused(set);
        let sets = cluster.sets.state();
        for set in sets
            .iter()
            .filter(|it| cluster.not_ready_reason().is_none() && is_at_work(it))
        {
            let (name, provider) = (
                set.metadata.name.as_deref().unwrap_or_default(),
                set.spec.provider.as_ref(),
            );
            if !provider.is_some_and(|it| capabilities(it).schedules_events) {
                continue;
            }
            let key = json!(provider).to_string();
            let is_asking = keys::SCHEDULED_CONDITIONS
                .iter()
                .any(|it| asks_for(&set.spec, it));
            if is_asking && !read.contains_key(&key) {
                let events = machines.at(provider, name).scheduled_events().await;
                if let Err(failure) = &events {
                    let message =
                        format!("Scheduled events go unnoticed: {}", failure.wait.message);
                    cluster
                        .events
                        .warning(set.object_ref(&()), "ScheduledEventsUnknown", &message);
                }
                read.insert(key.clone(), (Instant::now(), events.ok().map(schedule)));
            }
            let nothing = Schedule::new();
            let schedule = match is_asking {
                true => read.get(&key).and_then(|(_, it)| it.as_ref()),
                false => Some(&nothing),
            };
            if let Some(schedule) = schedule
                && let Err(failure) = mark(&cluster, set, name, schedule).await
            {
                tracing::warn!(set = name, "{}", failure.wait.message);
            }
        }
        let oldest = read.values().map(|(at, _)| at.elapsed()).max();
        let pause = interval.saturating_sub(oldest.unwrap_or_default());
        let _ = tokio::time::timeout(pause, changed.notified()).await;
    }
}

fn asks_for(set: &NodeSetSpec, type_: &str) -> bool {
    set.maintenance
        .conditions
        .iter()
        .any(|it| it.type_ == type_)
}

fn schedule(events: Vec<ScheduledEvent>) -> Schedule {
    let mut schedule = Schedule::new();
    for event in events {
        let types = schedule
            .entry(machine_key(&event.provider_id).into())
            .or_default();
        let earliest = types.entry(event.condition).or_insert(event.not_before);
        *earliest = event.not_before.min(*earliest);
    }
    schedule
}

/// The events that the set asks for, if the Node does not show just those.
fn changed_events(
    set: &NodeSetSpec,
    node: &NodeView,
    schedule: &Schedule,
) -> Option<Vec<(&'static str, Time)>> {
    let events = schedule
        .get(&*machine_key(&node.provider_id))
        .into_iter()
        .flatten();
    let events = events.filter(|(type_, _)| asks_for(set, type_));
    let events: Vec<_> = events.map(|(type_, at)| (*type_, *at)).collect();
    (annotation(&events).as_deref() != node.annotation(keys::SCHEDULED)).then_some(events)
}

fn annotation(events: &[(&str, Time)]) -> Option<String> {
    let entries: Vec<_> = events
        .iter()
        .map(|(type_, at)| format!("{type_}={}", moment(*at)))
        .collect();
    (!entries.is_empty()).then(|| entries.join(","))
}

async fn mark(
    cluster: &Cluster,
    set: &NodeSet,
    name: &str,
    schedule: &Schedule,
) -> Result<(), Failure> {
    let changes: Vec<_> = {
        let fleet = cluster.fleet();
        let nodes = fleet.set(name).into_iter().flat_map(|it| it.nodes());
        let own = nodes.filter(|it| !fleet.contested().contains(&it.name));
        own.filter_map(|it| Some((it.clone(), changed_events(&set.spec, it, schedule)?)))
            .collect()
    };
    for (node, events) in changes {
        cluster.confirm_lead().await?;
        let patch = json!({"metadata": {"uid": node.uid, "annotations": {keys::SCHEDULED: annotation(&events)}}});
        cluster
            .patch_node(name, "note scheduled events on node", &node.name, patch)
            .await?;
        let windows = window::state(&set.spec.maintenance.windows, cluster.now());
        if let window::State::Closed { until, local } = windows
            && let Some((type_, at)) = events.iter().find(|(_, at)| *at <= until)
        {
            let message = format!(
                "Node {0} has a {type_} at {1}, before the next window ({local}). To act sooner: noderepair repair {0}",
                node.name,
                moment(*at)
            );
            cluster
                .events
                .warning(set.object_ref(&()), "ScheduledBeforeWindow", &message);
        }
    }
    Ok(())
}
