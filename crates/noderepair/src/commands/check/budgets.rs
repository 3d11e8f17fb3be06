//! Budgets and limits that would block a repair even with everything healthy.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::Selector;
use noderepair_api::conditions::some_of;
use noderepair_api::{NodeSet, OnTimeout, keys};
use noderepair_runtime::{ApiError, Collection};

use super::{Level, Report, Session, Snapshot};

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    report: &mut Report,
) -> Result<(), ApiError> {
    for (name, set) in snapshot.fleet.sets() {
        let (limits, size) = (&set.object.spec.limits, set.size());
        let wanted = (set.object.spec.replicas).map_or(size, |it| it as usize);
        if size > 0 && limits.least_ready(wanted) >= size {
            let least = limits.min_ready;
            report.warn(format!(
                "NodeSet {name} has {size} nodes and a limits.minReady of {least}, so no Ready node may be drained or rebooted."
            ));
        }
    }
    for budget in session.all::<PodDisruptionBudget>().list().await? {
        let status = budget.status.clone().unwrap_or_default();
        let (needed, expected) = (status.desired_healthy, status.expected_pods);
        let selector = budget.spec.clone().and_then(|spec| spec.selector);
        let selector = selector.and_then(|it| Selector::try_from(it).ok());
        let Some(selector) = selector.filter(|_| expected > 0 && needed >= expected) else {
            continue;
        };
        let namespace = budget.namespace().unwrap_or_default();
        let pods = Collection::<Pod>::within::<Pod>(&session.client, &namespace);
        let pods = pods.labels(&selector.to_string()).list().await?;
        let nodes: BTreeSet<_> = pods
            .iter()
            .filter(|pod| is_evicted(pod))
            .filter_map(|pod| pod.spec.as_ref()?.node_name.as_deref())
            .filter(|node| !snapshot.sets_of(node).is_empty())
            .collect();
        if nodes.is_empty() {
            continue;
        }
        let forces = |set: &NodeSet| set.spec.repair.drain.on_timeout == OnTimeout::Force;
        let mut sets = nodes.iter().flat_map(|node| snapshot.sets_of(node));
        let (level, effect) = if sets.all(forces) {
            (Level::Warning, "is forced after drain.timeout")
        } else {
            (Level::Failed, "never ends")
        };
        let (name, nodes) = (budget.name_any(), some_of(nodes));
        let message = format!(
            "PodDisruptionBudget {namespace}/{name} needs {needed} healthy pods of {expected}, so a drain of {nodes} {effect}."
        );
        report.add(level, message);
    }
    report.otherwise("No PodDisruptionBudget forbids every eviction from a set's node.");
    Ok(())
}

fn is_evicted(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    let mut owners = pod.owner_references().iter();
    !matches!(phase, Some("Succeeded" | "Failed"))
        && pod.labels().get(keys::DRAIN).is_none_or(|it| it != "skip")
        && owners.all(|it| !matches!(it.kind.as_str(), "DaemonSet" | "Node"))
}
