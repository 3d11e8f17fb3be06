//! The NodeSet kind.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::provider::launches;
use crate::{
    Amount, CleanupPolicy, HealthPolicy, Hook, Launch, Limits, Maintenance, NodeSelector,
    NodeSetStatus, ProviderKind, ProviderSpec, RepairPolicy, Role, SecretRef, SoftReboot, Step,
    Template, is_default, keys,
};

/// The nodes to look after, and how.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "noderepair.dev",
    version = "v1alpha1",
    kind = "NodeSet",
    shortname = "nset",
    category = "noderepair-all",
    status = "NodeSetStatus",
    derive = "PartialEq",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.nodes",
        label_selector_path = ".status.selector"
    ),
    doc = "A NodeSet selects nodes, says when one is unhealthy, and says how to repair it.",
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".status.desiredNodes"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyNodes"}"#,
    printcolumn = r#"{"name":"Unhealthy","type":"integer","jsonPath":".status.unhealthyNodes"}"#,
    printcolumn = r#"{"name":"Repairing","type":"integer","jsonPath":".status.repairingNodes"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Paused","type":"boolean","jsonPath":".spec.paused","priority":1}"#,
    printcolumn = r#"{"name":"Maintenance","type":"string","jsonPath":".status.maintenance.progress","priority":1}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.replicas) || has(self.template)",
    "message": "replicas needs template: without one no machine can be launched",
}, {
    "rule": format!("!has(self.replicas) || (has(self.provider) && ({}))", launches()),
    "message": "replicas needs a provider that launches single machines, with its server settings; a group provider owns the size itself",
}, {
    "rule": format!("self.rollout.strategy == 'None' || (has(self.template) && has(self.provider) && ({}))", launches()),
    "message": "rollout.strategy Rolling needs template, and a provider that launches single machines",
}, {
    "rule": "!has(self.template) || !has(self.selector.matchLabels) || self.selector.matchLabels.all(key, \
             has(self.template.labels) && key in self.template.labels && self.template.labels[key] == self.selector.matchLabels[key])",
    "message": "template.labels must hold every label of selector.matchLabels, or new nodes would not belong to the set",
}, {
    "rule": "!has(self.template) || !has(self.selector.matchExpressions) || self.selector.matchExpressions.all(it, \
             (it.operator in ['In', 'Exists']) == (has(self.template.labels) && it.key in self.template.labels \
             && (!has(it.values) || size(it.values) == 0 || self.template.labels[it.key] in it.values)))",
    "message": "template.labels must meet selector.matchExpressions, or new nodes would not belong to the set",
}, {
    "rule": "!has(self.cleanup.keepFailedFor) || duration(self.cleanup.keepFailedFor) == duration('0s') || !has(self.provider) \
        || !(has(self.provider.clusterApi) || has(self.provider.openstack) && (has(self.provider.openstack.magnum) || has(self.provider.openstack.heat)))",
    "message": "cleanup.keepFailedFor does not work with Magnum, Heat or Cluster API, which launch a successor only after the deletion",
}, {
    "rule": "!has(self.health.poweredOffFor) || has(self.provider)",
    "message": "health.poweredOffFor needs a provider, which is what shows a machine off",
}]))]
pub struct NodeSetSpec {
    /// The nodes of this set. Existing nodes are adopted as they are. A node that two sets select
    /// is repaired by neither.
    pub selector: NodeSelector,
    /// Observe: only dry-run repairs are opened, to show what would happen. Active: nodes are repaired, launched and removed.
    #[serde(default)]
    pub mode: Mode,
    /// Opens no repair, and stops running ones before their next side effect.
    #[serde(default)]
    pub paused: bool,
    /// Where the machines run. Without one, a Reboot needs `repair.softReboot: Pod`, and a person
    /// switches the machine off for a PowerCycle or a Remove.
    pub provider: Option<ProviderSpec>,
    /// When a node counts as unhealthy, and as recovered.
    #[serde(default)]
    pub health: HealthPolicy,
    /// What is done to an unhealthy node.
    #[serde(default)]
    pub repair: RepairPolicy,
    /// Planned work on healthy nodes. Its repairs have the trigger Maintenance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub maintenance: Maintenance,
    /// Jobs that each step of a repair runs, one after another.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.all(one, self.exists_one(other, other.name == one.name))",
        "message": "hooks must not repeat a name",
    }]))]
    pub hooks: Vec<Hook>,
    /// Where to post a message when a repair starts, needs a person or ends, and when the breaker opens.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub notifications: Vec<Notification>,
    /// What happens to data on a machine that is retired.
    #[serde(default)]
    pub cleanup: CleanupPolicy,
    /// How much may happen at once, and when to stop.
    #[serde(default)]
    pub limits: Limits,
    /// How many nodes the set keeps. When left out, nodes are replaced but the set is never resized.
    #[schemars(range(max = 10000))]
    pub replicas: Option<u32>,
    /// Whether nodes made from an older template are replaced.
    #[serde(default)]
    pub rollout: Rollout,
    /// What happens to machines that carry the labels of this cluster and set, but belong to no Node,
    /// launch or repair. Report: they are listed in status. Delete: they are also deleted, once they
    /// have been so for `joinTimeout`, unless they hold a local volume or a Ceph OSD.
    #[serde(default)]
    pub leaked_machines: LeakPolicy,
    /// What new machines are made from. Needed only to launch machines.
    pub template: Option<Template>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Observe,
    Active,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    /// A Secret in the operator's namespace, whose key `url` is a webhook such as Slack's.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// None: only new machines get a changed template. Rolling: a changed image, machine type,
    /// bootstrap or version replaces the nodes that the set launched, each new one first.
    pub strategy: Strategy,
    /// How many nodes a rollout may add beyond the set's size. A count or a percentage, rounded up,
    /// and at least 1. `limits.maxConcurrent` and `limits.maxReplacementsPerHour` apply too.
    pub max_surge: Amount,
    /// Also replaces the nodes that the set adopted, whose template it cannot know.
    pub replace_adopted: bool,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            strategy: Strategy::None,
            max_surge: Amount::Count(1),
            replace_adopted: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    None,
    Rolling,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LeakPolicy {
    #[default]
    Report,
    Delete,
}

impl NodeSetSpec {
    /// The steps of a repair that names none.
    pub fn steps(&self) -> Vec<Step> {
        match &self.repair.steps {
            Some(steps) => steps.to_vec(),
            None => [Step::Reboot, Step::Replace]
                .into_iter()
                .filter(|step| self.obstacle(*step).is_none())
                .collect(),
        }
    }

    /// Why the set cannot do one of the steps that it names anywhere, if it cannot.
    pub fn any_obstacle(&self) -> Option<String> {
        let by_condition = self.health.conditions.iter().map(|rule| &rule.steps);
        let by_endpoint = self.health.endpoints.iter().map(|rule| &rule.steps);
        let by_rule = by_condition.chain(by_endpoint).flatten();
        let by_rule = by_rule.flat_map(|steps| steps.iter().copied());
        let mut steps = itertools::chain!(self.steps(), by_rule, self.maintenance.steps());
        steps.find_map(|step| self.obstacle(step))
    }

    pub fn launches_control_plane(&self) -> bool {
        self.template
            .as_ref()
            .is_some_and(|template| template.role == Role::ControlPlane)
    }

    /// Covers what only a new machine can change. It is stored on Nodes, so a release that changed it
    /// would replace every node: new fields must leave it alone while they are unset.
    pub fn template_hash(&self) -> String {
        let Some(template) = &self.template else {
            return String::new();
        };
        let mut shape = serde_json::json!({
            "machine": self.provider.as_ref().map(ProviderSpec::machine_shape),
            "role": template.role,
            "bootstrap": template.bootstrap,
            "version": template.version.as_deref().map(|version| version.trim_start_matches('v')),
        });
        shape.sort_all_objects();
        let hash = ring::digest::digest(&ring::digest::SHA256, shape.to_string().as_bytes());
        format!("{:.10}", hex::encode(hash))
    }

    /// Why this set cannot do a step, if it cannot.
    pub fn obstacle(&self, step: Step) -> Option<String> {
        match (step, &self.provider) {
            (Step::Reboot, _) if self.repair.soft_reboot == SoftReboot::Pod => None,
            (Step::Reboot | Step::PowerCycle, Some(provider)) if !provider.has_power() => {
                let cure = match step {
                    Step::Reboot => "needs spec.repair.softReboot: Pod",
                    _ => "is not possible",
                };
                Some(format!(
                    "{step} {cure}, as provider {} has no control of power",
                    provider.name()
                ))
            }
            (Step::Drain | Step::PowerCycle | Step::Remove, _) | (Step::Reboot, Some(_)) => None,
            (Step::Reboot, None) => {
                Some("Reboot needs spec.provider, or spec.repair.softReboot: Pod".into())
            }
            (Step::Replace, None) => Some("Replace needs spec.provider".into()),
            (Step::Replace, Some(provider)) => match (provider.kind(), &self.template) {
                (ProviderKind::PowerOnly, _) => Some(format!(
                    "provider {} cannot replace machines",
                    provider.name()
                )),
                (ProviderKind::Group, _) => None,
                (ProviderKind::Direct, _) if !provider.can_launch() => Some(format!(
                    "Replace needs spec.provider.{}.server",
                    provider.name()
                )),
                (ProviderKind::Direct, None) => Some("Replace needs spec.template".into()),
                (ProviderKind::Direct, Some(_)) => None,
            },
        }
    }
}

impl NodeSet {
    /// The launches that the set itself has made, to grow.
    pub fn launches(&self) -> &[Launch] {
        self.status.as_ref().map_or(&[], |status| &status.launches)
    }

    /// Changes whenever failed launches are to be forgotten.
    pub fn launch_epoch(&self) -> String {
        let generation = self.metadata.generation.unwrap_or_default();
        let uid = self.uid().unwrap_or_default();
        let reset = self.annotations().get(keys::RESET_LAUNCHES);
        let reset = reset.map_or("", String::as_str);
        format!("{uid:.8}/{generation}/{reset:.128}")
    }
}
