//! Budgets and limits that would block a repair even with everything healthy.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use noderepair_api::conditions::some_of;
use noderepair_api::{NodeSet, OnTimeout};
use noderepair_pods::Budget;
use noderepair_pods::surge::{self, Verdict};
use noderepair_runtime::{ApiError, Collection};
use serde_json::Value;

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
    for budget in Collection::<Budget>::all::<PodDisruptionBudget>(&session.client)
        .list()
        .await?
    {
        let Some(selector) = budget.selector.as_ref().filter(|_| budget.never_allows()) else {
            continue;
        };
        let pods = Collection::<Value>::within::<Pod>(&session.client, &budget.namespace);
        let (mut nodes, mut advice) = (BTreeSet::new(), None);
        for pod in pods.labels(&selector.to_string()).list().await? {
            let node = pod["spec"]["nodeName"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            let pod: noderepair_pods::Pod =
                serde_json::from_value(pod).map_err(kube::Error::SerdeError)?;
            let sets = snapshot.sets_of(&node);
            if sets.is_empty()
                || pod.finished
                || pod.is_node_bound()
                || pod.is_skipped()
                || pod.is_instance_manager()
            {
                continue;
            }
            let owner = match surge::might_help(&pod, &budget) {
                true => surge::read_owner(&session.client, &pod).await?,
                false => None,
            };
            let owner = owner.filter(|it| it.verdict(&budget) == Verdict::Helps);
            if owner.is_none() || !sets.iter().all(|it| it.spec.repair.drain.surge) {
                nodes.insert(node);
                advice = advice.or(owner.map(|it| format!(" {}", it.advice(&budget.namespace))));
            }
        }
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
        let (needed, expected, nodes, advice) = (
            budget.needed,
            budget.expected,
            some_of(&nodes),
            advice.unwrap_or_default(),
        );
        let message = format!(
            "PodDisruptionBudget {budget} needs {needed} healthy pods of {expected}, so a drain of {nodes} {effect}.{advice}"
        );
        report.add(level, message);
    }
    report.otherwise("No PodDisruptionBudget forbids every eviction from a set's node.");
    Ok(())
}
