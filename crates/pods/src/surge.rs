//! One more pod of a Deployment, with no write to the Deployment.
//!
//! A pod that loses its label `pod-template-hash` is let go by its ReplicaSet, which starts another.
//! Its budget and its Services still count both. With the label back, the ReplicaSet adopts the pod
//! and deletes the one that is too many.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Client;
use kube::core::{Selector, SelectorExt};
use noderepair_api::keys;
use noderepair_runtime::{ApiError, Collection};
use serde_json::{Value, json};

use crate::{Budget, Pod};

const HASH: &str = "pod-template-hash";

/// What decides whether a Deployment may have one more pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub name: String,
    pub replicas: i32,
    pub ready: i32,
    /// Why two copies may not run, if they may not.
    pub objection: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Helps,
    /// Some of its pods are not Ready, and the budget may allow the eviction once they are.
    NotYet,
    Forbidden(&'a str),
    Useless,
}

pub fn is_surged(pod: &Pod) -> bool {
    pod.label(keys::SURGED).is_some()
}

/// The name of the pod's Deployment, which its ReplicaSet's name begins with.
pub fn deployment_of(pod: &Pod) -> Option<&str> {
    let name = pod
        .controller_name
        .strip_suffix(pod.label(HASH)?)?
        .strip_suffix('-');
    name.filter(|_| pod.controller.as_deref() == Some("ReplicaSet"))
}

/// Whether the budget would let the pod go if there were one more, and would still cover it.
///
/// One that goes by `maxUnavailable` needs one more healthy pod for each that is added. It does not
/// count a pod without an owner, though, so a surge would get round it.
pub fn might_help(pod: &Pod, budget: &Budget) -> bool {
    let needed = match &budget.min_available {
        Some(IntOrString::Int(count)) => Some(i64::from(*count)),
        Some(IntOrString::String(percent)) => (percent.trim_end_matches('%').parse::<i64>().ok())
            .map(|it| (it.min(100) * (i64::from(budget.expected) + 1) + 99) / 100),
        None => None,
    };
    let mut released = pod.clone();
    released.labels.remove(HASH);
    pod.ready
        && deployment_of(pod).is_some()
        && budget.allowed <= 0
        && budget.healthy <= budget.needed
        && budget.covers(&released)
        && needed.is_some_and(|it| it <= i64::from(budget.healthy))
}

impl Owner {
    /// For a budget that [`might_help`].
    pub fn verdict(&self, budget: &Budget) -> Verdict<'_> {
        // Until the new pod exists, a percentage leaves this Deployment out of its total.
        let is_percent = matches!(budget.min_available, Some(IntOrString::String(_)));
        match &self.objection {
            Some(why) => Verdict::Forbidden(why),
            None if self.ready < self.replicas => Verdict::NotYet,
            None if is_percent && budget.expected != self.replicas => Verdict::Useless,
            None => Verdict::Helps,
        }
    }

    /// The ways to get that pod, as a sentence.
    pub fn advice(&self, namespace: &str) -> String {
        format!(
            "One more pod would let it go: set repair.drain.surge, or once the node is cordoned run: kubectl -n {namespace} rollout restart deployment/{}.",
            self.name
        )
    }
}

/// `None` unless the pod is a Deployment's.
pub async fn read_owner(client: &Client, pod: &Pod) -> Result<Option<Owner>, ApiError> {
    let (Some(name), namespace) = (deployment_of(pod), &pod.id.namespace) else {
        return Ok(None);
    };
    let deployments = Collection::<Deployment>::within::<Deployment>(client, namespace);
    let named = deployments
        .fields(&format!("metadata.name={name}"))
        .list()
        .await?
        .pop();
    let Some(Deployment {
        spec: Some(spec),
        status,
        ..
    }) = named
    else {
        return Ok(None);
    };
    if !Selector::try_from(spec.selector).is_ok_and(|it| it.matches(&pod.labels)) {
        return Ok(None);
    }
    let strategy = spec.strategy.unwrap_or_default();
    let mut objection = match strategy.rolling_update.and_then(|it| it.max_surge) {
        _ if strategy.type_.as_deref() == Some("Recreate") => {
            Some("has the strategy Recreate".into())
        }
        Some(IntOrString::Int(0)) => Some("has a maxSurge of 0".into()),
        Some(IntOrString::String(it)) if it.trim_start_matches('0') == "%" => {
            Some("has a maxSurge of 0".into())
        }
        _ => None,
    };
    let claims =
        Collection::<PersistentVolumeClaim>::within::<PersistentVolumeClaim>(client, namespace);
    let volumes = spec
        .template
        .spec
        .and_then(|it| it.volumes)
        .unwrap_or_default();
    for name in volumes
        .into_iter()
        .filter_map(|it| Some(it.persistent_volume_claim?.claim_name))
    {
        let modes = claims
            .get(&name)
            .await?
            .and_then(|it| it.spec?.access_modes);
        if !modes.is_some_and(|all| all.iter().all(|it| it.ends_with("Many"))) {
            objection.get_or_insert(format!("uses the ReadWriteOnce claim {name}"));
        }
    }
    Ok(Some(Owner {
        name: name.into(),
        replicas: spec.replicas.unwrap_or(1),
        ready: status.and_then(|it| it.ready_replicas).unwrap_or_default(),
        objection,
    }))
}

/// The merge patch that takes the pod from its ReplicaSet.
pub fn release(pod: &Pod) -> Value {
    move_label(pod, HASH, keys::SURGED)
}

/// The merge patch that gives it back.
pub fn restore(pod: &Pod) -> Value {
    move_label(pod, keys::SURGED, HASH)
}

fn move_label(pod: &Pod, from: &str, to: &str) -> Value {
    json!({"metadata": {"resourceVersion": pod.version, "labels": {from: null, to: pod.label(from)}}})
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[test]
    fn a_surge_helps_only_a_budget_that_one_more_pod_would_satisfy() {
        let pod = Pod {
            ready: true,
            controller: Some("ReplicaSet".into()),
            controller_name: "web-abc".into(),
            labels: [(HASH.into(), "abc".into())].into(),
            ..Pod::default()
        };
        let (any, by_hash) = (json!({}), json!({"matchLabels": {HASH: "abc"}}));
        for (spec, selector, [healthy, needed, expected], helps) in [
            (json!({"minAvailable": 1}), &any, [1, 1, 1], true),
            (json!({"minAvailable": "50%"}), &any, [1, 1, 1], true),
            (json!({"minAvailable": "51%"}), &any, [1, 1, 1], false),
            (json!({"minAvailable": "100%"}), &any, [3, 3, 3], false),
            (json!({"minAvailable": 2}), &any, [1, 2, 1], false),
            (json!({"maxUnavailable": 0}), &any, [1, 1, 1], false),
            (json!({"maxUnavailable": 1}), &any, [2, 2, 3], false),
            (json!({"minAvailable": 1}), &by_hash, [1, 1, 1], false),
        ] {
            let mut budget = json!({"spec": spec, "status": {"currentHealthy": healthy, "desiredHealthy": needed, "expectedPods": expected, "disruptionsAllowed": 0}});
            budget["spec"]["selector"] = selector.clone();
            assert_eq!(
                might_help(&pod, &Budget::deserialize(&budget).unwrap()),
                helps,
                "{budget}"
            );
        }
    }
}
