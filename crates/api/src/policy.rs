//! How nodes are repaired, and how many at once.

use std::borrow::Cow;

use derive_more::{Deref, Display};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Amount, Duration, is_default};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    Drain,
    Reboot,
    PowerCycle,
    Replace,
    Remove,
}

impl Step {
    /// Whether the step works for a node in no set, with a person to switch the machine off and on.
    pub fn needs_no_set(self) -> bool {
        matches!(self, Self::Drain | Self::PowerCycle | Self::Remove)
    }

    /// Whether the step takes the node away for good.
    pub fn retires(self) -> bool {
        matches!(self, Self::Replace | Self::Remove)
    }
}

/// Steps to try, in order.
#[derive(Clone, Debug, Deref, PartialEq, Serialize, Deserialize)]
#[deref(forward)]
pub struct Steps(pub Vec<Step>);

impl JsonSchema for Steps {
    fn schema_name() -> Cow<'static, str> {
        "Steps".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array",
            "minItems": 1,
            "maxItems": 5,
            "items": Step::json_schema(generator),
            "x-kubernetes-validations": [{
                "rule": "self.all(step, self.exists_one(other, other == step))",
                "message": "steps must not repeat a step",
            }, {
                "rule": "self.all(step, !(step in ['Replace', 'Remove']) || step == self[size(self) - 1])",
                "message": "steps must end at Replace or Remove: no node is left for a later step",
            }],
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RepairPolicy {
    /// Steps to try in order: Drain, Reboot, PowerCycle, Replace or Remove. When left out,
    /// whichever of Reboot and Replace the set can do, as `status.steps` shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
    /// Provider: the provider reboots a live node. Pod: a pod on the node signals systemd, which needs
    /// no provider.
    #[serde(skip_serializing_if = "is_default")]
    pub soft_reboot: SoftReboot,
    /// How long a node has to turn healthy after a Reboot, PowerCycle or Drain, before the next step.
    pub reboot_timeout: Duration,
    /// How long a new machine has to become a healthy Node.
    pub join_timeout: Duration,
    /// A node that fails again this soon after a step cured it skips that step.
    pub relapse_window: Duration,
    /// Where no provider can tell, takes a node that has been unreachable this long to be powered
    /// off. Off unless given. If the machine in fact runs, its pods may run twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assume_powered_off_after: Option<Duration>,
    /// Steps that wait for a person to run `noderepair approve`, unless the repair is Manual.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5))]
    pub approval: Vec<Step>,
    /// Saves the Node's conditions, Events and pods, and the machine's console log, before a step
    /// touches its power. `noderepair evidence` shows them.
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: bool,
    /// How pods leave a live node.
    pub drain: DrainPolicy,
}

impl Default for RepairPolicy {
    fn default() -> Self {
        Self {
            steps: None,
            soft_reboot: SoftReboot::Provider,
            reboot_timeout: Duration::minutes(5),
            join_timeout: Duration::minutes(10),
            relapse_window: Duration::minutes(60),
            assume_powered_off_after: None,
            approval: Vec::new(),
            evidence: false,
            drain: DrainPolicy::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SoftReboot {
    #[default]
    Provider,
    Pod,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainPolicy {
    /// How long a drain may take before `onTimeout` applies.
    pub timeout: Duration,
    /// Wait: stay blocked and say so. Force: delete the remaining pods, each with its own grace
    /// period, overriding PodDisruptionBudgets.
    pub on_timeout: OnTimeout,
    /// Pods with no controller, which nothing would re-create. Block: the drain waits for a person.
    /// Evict: they are evicted like any other.
    pub bare_pods: PodPolicy,
    /// Pods with an emptyDir volume, whose contents an eviction discards: Evict or Block.
    pub empty_dir: PodPolicy,
    /// How long to wait for volumes to detach once the pods have left.
    pub volume_timeout: Duration,
    /// Starts another pod of a Deployment elsewhere, where a PodDisruptionBudget blocks an eviction
    /// only for want of one.
    #[serde(skip_serializing_if = "is_default")]
    pub surge: bool,
    /// The least time from a live node's exclusion from external load balancers to its losing power.
    #[serde(skip_serializing_if = "is_default")]
    pub load_balancer_delay: Duration,
}

impl Default for DrainPolicy {
    fn default() -> Self {
        Self {
            timeout: Duration::minutes(30),
            on_timeout: OnTimeout::Wait,
            bare_pods: PodPolicy::Block,
            empty_dir: PodPolicy::Evict,
            volume_timeout: Duration::minutes(2),
            surge: false,
            load_balancer_delay: Duration::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnTimeout {
    Wait,
    Force,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodPolicy {
    Block,
    Evict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CleanupPolicy {
    /// Keep: a machine with a bound local volume is powered off but not deleted. Discard: the
    /// machine is deleted, and so are the claims bound to its disks.
    pub local_volumes: LocalVolumePolicy,
    /// Keep: a machine with Ceph OSDs is powered off but not deleted. Purge: its OSDs are removed
    /// once Ceph calls that safe, and then the machine is deleted.
    pub ceph: CephPolicy,
    /// Remove: a purge takes the node out of the CephCluster's `spec.storage.nodes`. Keep: the list
    /// is left alone, for those who keep it in Git.
    pub ceph_cluster_nodes: CephClusterNodes,
    /// Keep: a machine with a Longhorn volume's last replica is powered off but not deleted. Evacuate:
    /// the same, but a live node's replicas are first moved away.
    #[serde(skip_serializing_if = "is_default")]
    pub longhorn: LonghornPolicy,
    /// How long a machine that was retired for ill health stays powered off before it is deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_failed_for: Duration,
}

impl CleanupPolicy {
    /// Keeps whatever either policy keeps.
    pub fn and(mut self, other: Self) -> Self {
        if other.local_volumes == LocalVolumePolicy::Keep {
            self.local_volumes = LocalVolumePolicy::Keep;
        }
        if other.ceph == CephPolicy::Keep {
            self.ceph = CephPolicy::Keep;
        }
        if other.ceph_cluster_nodes == CephClusterNodes::Keep {
            self.ceph_cluster_nodes = CephClusterNodes::Keep;
        }
        self.keep_failed_for = self.keep_failed_for.max(other.keep_failed_for);
        self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LocalVolumePolicy {
    #[default]
    Keep,
    Discard,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CephPolicy {
    #[default]
    Keep,
    Purge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LonghornPolicy {
    #[default]
    Keep,
    Evacuate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CephClusterNodes {
    #[default]
    Remove,
    Keep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    /// How many repairs may run at once.
    pub max_concurrent: MaxConcurrent,
    /// The breaker: with more unhealthy nodes than this, no repair opens, starts, escalates or
    /// commits. A count or a percentage of the set, rounded up, and at least 1.
    pub max_unhealthy: Amount,
    /// How many Ready nodes must remain. No Ready node is disrupted, and no node is removed without
    /// a replacement, if fewer would. A count or a percentage of the set, rounded up.
    pub min_ready: Amount,
    /// How long to hold back after the breaker closes or the API server returns.
    pub cooldown: Duration,
    /// After this many failed launches in a row, launching stops until the spec or the set's
    /// `noderepair.dev/reset-launches` annotation changes.
    #[schemars(range(min = 1, max = 20))]
    pub max_failed_launches: u32,
    /// How many Replace steps may start in any hour. Manual repairs count, but are not held back.
    #[schemars(range(min = 1, max = 10000))]
    pub max_replacements_per_hour: u32,
}

impl Limits {
    /// How many nodes of a set of this size must stay Ready.
    pub fn least_ready(&self, size: usize) -> usize {
        self.min_ready.rounded_up(size)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_concurrent: MaxConcurrent::default(),
            max_unhealthy: Amount::Percent(33),
            min_ready: Amount::Count(0),
            cooldown: Duration::minutes(5),
            max_failed_launches: 3,
            max_replacements_per_hour: 5,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MaxConcurrent {
    /// Repairs of nodes whose kubelet reports. A count or a percentage, rounded up, and at least 1.
    pub live: Amount,
    /// Repairs of nodes that are silent or gone. A count or a percentage, rounded up, and at least 1.
    pub unreachable: Amount,
}

impl Default for MaxConcurrent {
    fn default() -> Self {
        Self {
            live: Amount::Count(1),
            unreachable: Amount::Count(1),
        }
    }
}
