//! What a NodeRepair records: enough for another process to finish it from here alone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CleanupPolicy, HealthPolicy, Launch, ProviderSpec, RepairPolicy, Step, Target, Time,
    conditions, is_default,
};

/// How far the repair has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeRepairStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Where the repair stands. Succeeded, Failed and Cancelled are final.
    pub phase: Phase,
    /// The step that is running, is next, or ended the repair.
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<Step>,
    /// What the repair waits for, in a few words. The Succeeded condition has the whole story.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_for: String,
    /// The NodeSet that the node belongs to.
    #[serde(skip_serializing_if = "is_default")]
    pub node_set: String,
    /// The node's identity, which is what every action names.
    #[serde(skip_serializing_if = "is_default")]
    pub target: Target,
    /// For a dry run: what would be done, to what.
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Vec<String>,
    /// The steps tried and still to try. Unless the repair names its own, they follow the NodeSet's
    /// until it commits.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    /// The NodeSet's settings, copied so that the repair can end without it.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "opaque")]
    pub policy: Option<Policy>,
    /// Which of the set's `maxConcurrent` slots the repair holds.
    #[serde(skip_serializing_if = "is_default")]
    pub slot: Option<Slot>,
    /// Which kind of slot the repair is queuing for.
    #[serde(skip_serializing_if = "is_default")]
    pub queued_for: Option<Slot>,
    /// Whether the node was unhealthy before the repair began. Such a repair goes first.
    #[serde(skip_serializing_if = "is_default")]
    pub node_was_unhealthy: bool,
    /// Whether the repair takes back an unwanted new machine, which no limit delays.
    #[serde(skip_serializing_if = "is_default")]
    pub surplus: bool,
    /// One entry for each step that was begun or skipped, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: Vec<Attempt>,
    /// The machines launched to replace the node, oldest first; at most the last 20.
    #[serde(skip_serializing_if = "is_default")]
    pub launches: Vec<Launch>,
    /// The kubelet's Lease as last read, to tell whether it is still being renewed.
    #[serde(skip_serializing_if = "is_default")]
    pub lease: Option<LeaseSighting>,
    /// The machine's group, where the provider has groups.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<GroupRecord>,
    /// The request that keeps the machine's group from replacing it during a reboot, until it is taken back.
    #[serde(skip_serializing_if = "is_default")]
    pub shelter: Option<Request>,
    /// Committed: the repair will finish, even if deleted. Cancelled: it takes back what it did.
    /// Written once.
    #[serde(skip_serializing_if = "is_default")]
    pub decision: Option<Decision>,
    /// How the repair ends, once that is settled.
    #[serde(skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
    /// When the repair reached a final phase.
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// When a Failed repair stopped holding its node, which had recovered, gone or been taken over.
    #[serde(skip_serializing_if = "is_default")]
    pub released_at: Option<Time>,
    /// Succeeded is Unknown until the end, and says what the repair waits for. Stalled: a person is
    /// needed. Ready, Reconciling, Drained, Fenced and MachineKept say what their names do.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "conditions::schema")]
    pub conditions: Vec<Condition>,
}

impl NodeRepairStatus {
    /// Whether the repair has been admitted, and so may have touched something.
    pub fn started(&self) -> bool {
        self.attempts
            .iter()
            .any(|attempt| attempt.started_at.is_some())
    }

    pub fn committed(&self) -> bool {
        self.decision == Some(Decision::Committed)
    }

    /// Why the retired machine was not deleted, if it was not.
    pub fn machine_kept(&self) -> Option<&str> {
        self.attempts
            .last()
            .map(|attempt| attempt.machine_kept.as_str())
            .filter(|why| !why.is_empty())
    }
}

/// The NodeSet's schema has already checked these values.
pub(crate) fn opaque(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Planned,
    Draining,
    Drained,
    Rebooting,
    Fencing,
    Replacing,
    CleaningUp,
    Succeeded,
    Failed,
    Cancelled,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Slot {
    Live,
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Decision {
    Committed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// The final phase, which follows once the repair has tidied up.
    pub phase: Phase,
    /// Why, in one word.
    pub reason: String,
    /// Why, in full.
    pub message: String,
}

/// The template is left out: its user data may hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Option<ProviderSpec>,
    pub health: HealthPolicy,
    pub repair: RepairPolicy,
    pub cleanup: CleanupPolicy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The step.
    pub step: Step,
    /// When it began. Absent if it was skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    /// Why the repair went on to the next step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given_up: String,
    /// When the drain began, from which its timeout runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub draining_since: Option<Time>,
    /// When the last pod had left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub emptied_at: Option<Time>,
    /// When the volumes had detached too, or the wait for them ran out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained_at: Option<Time>,
    /// The node's boot ID just before its power was touched.
    #[serde(rename = "bootID", default, skip_serializing_if = "is_default")]
    pub boot_id: String,
    /// The request to reboot or reset the machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboot: Option<Request>,
    /// Whether that request was to power on a machine that was off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boots_from_off: bool,
    /// The request to cut its power.
    #[serde(default, skip_serializing_if = "is_default")]
    pub power_off: Option<Request>,
    /// When its power was first to be cut.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping_since: Option<Time>,
    /// When the machine was confirmed off or gone, or vouched for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fenced_at: Option<Time>,
    /// When the node's pods had been deleted, for their controllers to start them elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub released_at: Option<Time>,
    /// Since when the node's etcd member has failed every probe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member_unhealthy_since: Option<Time>,
    /// When the node's etcd member was confirmed gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member_removed_at: Option<Time>,
    /// When kubeadm's and k3s's records of the node were gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deregistered_at: Option<Time>,
    /// Why kubeadm's ClusterStatus was left untouched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_status_flaw: String,
    /// When the node's OSDs were confirmed gone from Ceph.
    #[serde(default, skip_serializing_if = "is_default")]
    pub purged_at: Option<Time>,
    /// The request to restore the machine's power.
    #[serde(default, skip_serializing_if = "is_default")]
    pub power_on: Option<Request>,
    /// The request to delete the machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delete: Option<Request>,
    /// When the machine was confirmed deleted, or found to be one that cannot be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disposed_at: Option<Time>,
    /// Why the machine was left powered off rather than deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_kept: String,
    /// When the claims bound to the machine's disks were deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claims_deleted_at: Option<Time>,
    /// When the Node was gone and nothing of it was left to clean up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retired_at: Option<Time>,
}

impl Attempt {
    pub fn new(step: Step) -> Self {
        Self {
            step,
            started_at: None,
            given_up: String::new(),
            draining_since: None,
            emptied_at: None,
            drained_at: None,
            boot_id: String::new(),
            reboot: None,
            boots_from_off: false,
            power_off: None,
            stopping_since: None,
            fenced_at: None,
            released_at: None,
            member_unhealthy_since: None,
            member_removed_at: None,
            deregistered_at: None,
            cluster_status_flaw: String::new(),
            purged_at: None,
            power_on: None,
            delete: None,
            disposed_at: None,
            machine_kept: String::new(),
            claims_deleted_at: None,
            retired_at: None,
        }
    }

    /// Whether the provider has been asked to touch the machine's power.
    pub fn touched_power(&self) -> bool {
        self.reboot.is_some() || self.power_off.is_some() || self.power_on.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// Written before the provider is called.
    pub requested_at: Time,
    /// When the provider accepted. Until then the outcome is unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accepted_at: Option<Time>,
    /// The provider's latest power action before the call, by which a lost reply is looked up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: String,
}

impl Request {
    pub fn at(requested_at: Time) -> Self {
        Self {
            requested_at,
            accepted_at: None,
            after: String::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeaseSighting {
    /// The Lease's `renewTime`. Absent if there was no Lease.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renew_time: Option<Time>,
    /// When the operator first saw that value.
    pub seen_at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupRecord {
    /// The group. Empty if the machine had already left it.
    pub id: String,
    /// The group's size before the repair changed it.
    pub desired: u32,
    /// The group's members at that time, so that a new one can be told from them.
    #[serde(skip_serializing_if = "is_default")]
    pub members: Vec<String>,
    /// The request to grow the group by one, until its new member has been claimed.
    #[serde(skip_serializing_if = "is_default")]
    pub growth: Option<Request>,
    /// Whether the repair has ever asked the group to grow.
    #[serde(skip_serializing_if = "is_default")]
    pub grew: bool,
    /// Whether it has ever asked the group to give the machine up, which fixes `desired` for good.
    #[serde(skip_serializing_if = "is_default")]
    pub asked: bool,
    /// The request to take the machine out of the group.
    #[serde(skip_serializing_if = "is_default")]
    pub removal: Option<Request>,
    /// When the group no longer listed the machine.
    #[serde(skip_serializing_if = "is_default")]
    pub left_at: Option<Time>,
}
