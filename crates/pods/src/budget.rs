//! A PodDisruptionBudget, as far as it explains and times an eviction. The API server enforces it.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use kube::core::{Selector, SelectorExt};
use noderepair_runtime::trimmed;
use serde::Deserialize;

use crate::Pod;

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = PodDisruptionBudget)]
#[serde(from = "PodDisruptionBudget")]
pub struct Budget {
    /// Only what a reflector needs.
    pub metadata: ObjectMeta,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    /// `None` selects no pod; an empty selector selects the whole namespace.
    pub selector: Option<Selector>,
    pub allowed: i32,
    pub healthy: i32,
    pub needed: i32,
    /// How many pods it covers when all are there.
    pub expected: i32,
    pub min_available: Option<IntOrString>,
}

impl std::fmt::Display for Budget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Budget {
    /// Whether it would allow no eviction even if all its pods were healthy.
    pub fn never_allows(&self) -> bool {
        self.expected > 0 && self.needed >= self.expected
    }

    pub fn arithmetic(&self) -> String {
        format!(
            "{} pods are healthy and it needs {}",
            self.healthy, self.needed
        )
    }
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.id.namespace
            && self
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&pod.labels))
    }
}

impl From<PodDisruptionBudget> for Budget {
    fn from(budget: PodDisruptionBudget) -> Self {
        let status = budget.status.unwrap_or_default();
        Self {
            metadata: trimmed(&budget.metadata),
            namespace: budget.metadata.namespace.unwrap_or_default(),
            name: budget.metadata.name.unwrap_or_default(),
            uid: budget.metadata.uid.unwrap_or_default(),
            version: budget.metadata.resource_version.unwrap_or_default(),
            min_available: budget.spec.as_ref().and_then(|it| it.min_available.clone()),
            selector: budget.spec.and_then(|spec| spec.selector?.try_into().ok()),
            allowed: status.disruptions_allowed,
            healthy: status.current_healthy,
            needed: status.desired_healthy,
            expected: status.expected_pods,
        }
    }
}
