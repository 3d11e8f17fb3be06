//! What a NodeSet reports. Every list is bounded, so that status stays small in a large set.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{
    History, Launch, MaintenanceStatus, ProviderSpec, Step, Target, Time, conditions, is_default,
};

/// What the operator sees of the set.
#[apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSetStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// OK, or whichever of Stalled, NotReady, Paused, BreakerOpen and CoolingDown hold.
    #[serde(skip_serializing_if = "is_default")]
    pub state: String,
    /// How many Nodes the selector matches.
    pub nodes: u32,
    /// How many nodes the set is meant to have.
    pub desired_nodes: u32,
    /// How many of the nodes are Ready.
    pub ready_nodes: u32,
    /// How many nodes count toward the breaker, those still inside their timer included.
    pub unhealthy_nodes: u32,
    /// How many nodes a repair is acting on.
    pub repairing_nodes: u32,
    /// The steps of a repair that names none.
    pub steps: Vec<Step>,
    /// The first 20 nodes that are left alone, and why.
    pub held: Vec<HeldNode>,
    /// The first 20 members whose Node something else deleted, until a repair has dealt with them.
    pub vanished: Vec<Target>,
    /// How many nodes were made from an older template.
    #[serde(skip_serializing_if = "is_default")]
    pub outdated_nodes: u32,
    /// The selector as text, for the scale subresource.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: String,
    /// How far the planned work has come.
    #[serde(skip_serializing_if = "is_default")]
    pub maintenance: MaintenanceStatus,
    /// In Observe mode: what would be launched, removed, replaced or rebooted.
    pub plan: Vec<String>,
    /// The machines that the set is launching or taking back, and the last few that ended.
    pub launches: Vec<Launch>,
    /// How many machines carry the set's labels but belong to no Node, launch or repair.
    #[serde(skip_serializing_if = "is_default")]
    pub leaked_machines: u32,
    /// The first 20 of those.
    pub leaks: Vec<Leak>,
    /// The retired machines that stay powered off for `cleanup.keepFailedFor`.
    pub kept_machines: Vec<KeptMachine>,
    /// How many launches in a row have failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_launches: u32,
    /// What `maxReplacementsPerHour` and `maxFailedLaunches` are counted from. It outlives the repairs.
    #[serde(skip_serializing_if = "is_default")]
    pub history: History,
    /// Ready: the spec and the provider are usable. NodesHealthy: no node is unhealthy.
    /// BreakerOpen: repairs are held back. Converged: the set is at its size and on its template.
    /// Maintained: no planned work is due. Stalled: a person is needed.
    #[schemars(schema_with = "conditions::schema")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldNode {
    /// The Node's name.
    pub name: String,
    /// Why it is left alone.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Leak {
    /// The machine's name.
    pub name: String,
    /// The machine's provider ID.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The names that its Nodes are known to have had.
    #[serde(rename = "nodeNames", default, skip_serializing_if = "is_default")]
    pub node_names: Vec<String>,
    /// When it was first seen to belong to nothing.
    pub since: Time,
    /// Why it is not deleted, although the set deletes leaks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeptMachine {
    /// The name that its Node had.
    pub name: String,
    /// The machine's provider ID.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Its other names, under which data is looked for before it is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_names: Vec<String>,
    /// Where it is, even if the NodeSet has moved to another provider since.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "crate::repair_status::opaque")]
    pub provider: Option<ProviderSpec>,
    /// When it is deleted.
    pub until: Time,
}
