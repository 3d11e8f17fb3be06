//! The fields of a NodeRepair's status that the drain, machine and cleanup controllers write.
//!
//! They are grouped by owner here, and flattened in the stored object.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{Launch, Time, is_default};

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainProgress {
    /// When the drain began, from which its timeout runs.
    pub draining_since: Option<Time>,
    /// When the last pod had left.
    pub emptied_at: Option<Time>,
    /// When the volumes had detached too, or the wait for them ran out.
    pub drained_at: Option<Time>,
    /// Whether the node's kubelet was reporting when the step Drain had emptied it.
    pub drained_live: bool,
    /// The pods that keep coming back to the cordoned node, by namespace and kind of controller. They
    /// are left in place, as far as their budgets allow.
    pub returning_pods: Vec<String>,
    /// When the repair had excluded the node from external load balancers.
    pub excluded_at: Option<Time>,
    /// When a pod was last taken from its ReplicaSet, so that another is started elsewhere.
    pub surged_at: Option<Time>,
    /// Whether the new pod was not Ready within the drain's `timeout`. No other surge is tried then.
    pub surge_given_up: bool,
    /// Whether Longhorn has been asked to move the node's replicas away.
    pub evacuating: bool,
    /// When Longhorn had no replica left on the node.
    pub evacuated_at: Option<Time>,
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineProgress {
    /// The node's boot ID just before its power was touched.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The request to reboot or reset the machine.
    pub reboot: Option<Request>,
    /// Soft: the operating system was asked to restart. Hard: the machine was reset. Pod: a pod on
    /// the node was to signal systemd.
    pub reboot_kind: Option<RebootKind>,
    /// How often the provider has refused to change the machine's power, or failed at it.
    pub refusals: Option<Refusals>,
    /// Whether that request was to power on a machine that was off.
    pub boots_from_off: bool,
    /// The request to cut its power.
    pub power_off: Option<Request>,
    /// When its power was first to be cut.
    pub stopping_since: Option<Time>,
    /// Whether `assumePoweredOff` was not set while the power-off was overdue, or while the provider
    /// could not tell how it went. Only then does setting it count for a machine last seen running.
    pub asked_to_confirm: bool,
    /// When the machine was confirmed off or gone, or assumed to be off.
    pub fenced_at: Option<Time>,
    /// When the node's pods had been deleted, for their controllers to start them elsewhere.
    pub released_at: Option<Time>,
    /// When they had been deleted under `health.poweredOffFor`, as the machine was off or gone already.
    pub released_early_at: Option<Time>,
    /// The request to restore the machine's power.
    pub power_on: Option<Request>,
    /// The request to delete the machine.
    pub delete: Option<Request>,
    /// When the machine was confirmed deleted, or found to be one that cannot be.
    pub disposed_at: Option<Time>,
    /// Why the machine was left powered off rather than deleted.
    pub machine_kept: String,
    /// When the NodeSet is to delete it, if it is kept only for `cleanup.keepFailedFor`.
    pub kept_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RebootKind {
    Soft,
    Hard,
    Pod,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusals {
    /// How many there have been.
    pub count: u32,
    /// When the first came.
    pub first_at: Time,
    /// When the latest came.
    pub last_at: Time,
    /// What the provider said then.
    pub message: String,
}

impl MachineProgress {
    pub fn note_refusal(&mut self, message: &str, now: Time) {
        let earlier = self.refusals.take();
        self.refusals = Some(Refusals {
            count: earlier.as_ref().map_or(1, |it| it.count.saturating_add(1)),
            first_at: earlier.map_or(now, |it| it.first_at),
            last_at: now,
            message: message.into(),
        });
    }
    /// Whether the provider, or a pod, has been asked to stop or start the machine.
    pub fn touched_power(&self) -> bool {
        self.reboot.is_some() || self.power_off.is_some() || self.power_on.is_some()
    }
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CleanupProgress {
    /// When the node's etcd member was confirmed gone.
    pub member_removed_at: Option<Time>,
    /// When kubeadm's and k3s's records of the node were gone.
    pub deregistered_at: Option<Time>,
    /// Why kubeadm's ClusterStatus was left untouched.
    pub cluster_status_flaw: String,
    /// When the node's OSDs were confirmed gone from Ceph.
    pub purged_at: Option<Time>,
    /// When the claims bound to the machine's disks were deleted.
    pub claims_deleted_at: Option<Time>,
    /// When the removal of Longhorn's own Node began. It is given five minutes.
    pub longhorn_since: Option<Time>,
    /// When the Node was gone and nothing of it was left to clean up.
    pub retired_at: Option<Time>,
}

// What the machine controller records for the repair as a whole, rather than for one attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineStatus {
    /// The machines launched to replace the node, oldest first; at most the last 20.
    #[serde(skip_serializing_if = "is_default")]
    pub launches: Vec<Launch>,
    /// The machine's group, where the provider has groups.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<GroupRecord>,
    /// The request that keeps the machine's group from replacing it during a reboot, until it is taken back.
    #[serde(rename = "shelter", skip_serializing_if = "is_default")]
    pub auto_healing_suspended: Option<Request>,
    /// The pod that was to reboot the node from inside.
    #[serde(skip_serializing_if = "is_default")]
    pub reboot_pod: Option<RebootPod>,
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RebootPod {
    /// Its name, in the namespace that `--reboot-namespace` gives.
    pub name: String,
    /// When the repair stopped waiting for it to run.
    pub failed_at: Option<Time>,
    /// Why it did not run.
    pub message: String,
    /// Whether it has been deleted again.
    pub deleted: bool,
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Controllers {
    /// The controller that cordons and drains the node.
    pub drain: ControllerStatus,
    /// The controller that reboots, fences, launches and deletes machines.
    pub machine: ControllerStatus,
    /// The controller that removes the node from etcd, kubeadm, Ceph and Kubernetes.
    pub cleanup: ControllerStatus,
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct ControllerStatus {
    /// The index in `attempts` that this entry and the controller's conditions describe.
    #[schemars(with = "Option<u32>")]
    pub attempt: Option<usize>,
    /// What the controller waits for, if it waits.
    pub waiting: Option<Waiting>,
    /// Whether it is about to act, and needs the repair to hold a `maxConcurrent` slot for that.
    pub needs_slot: bool,
    /// Whether it has seen the outcome, and only takes back what it did.
    pub finalizing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// In a few words.
    #[serde(rename = "for")]
    pub brief: String,
    /// Progress: work is under way. Blocked: something is in the way. Stalled: a person is needed.
    pub severity: Severity,
    /// Why, in one word.
    pub reason: String,
    /// Why, in full.
    pub message: String,
    /// When a timer of the wait's own ends, such as `joinTimeout`.
    #[serde(rename = "endsAt", default, skip_serializing_if = "is_default")]
    pub ends_at: Option<Time>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Severity {
    // Work is under way.
    Progress,
    // Something stands in the way, and may go by itself.
    Blocked,
    // A person is needed.
    Stalled,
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

#[apply(Option => #[serde(skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupRecord {
    /// The group. Empty if the machine had already left it.
    pub id: String,
    /// The group's size before the repair changed it, less the members that other repairs have since retired.
    pub desired: u32,
    /// The group's members at that time, so that a new one can be told from them.
    #[serde(skip_serializing_if = "is_default")]
    pub members: Vec<String>,
    /// The request to grow the group by one, until its new member has been claimed.
    pub growth: Option<Request>,
    /// Whether the repair has ever asked the group to grow.
    #[serde(skip_serializing_if = "is_default")]
    pub grew: bool,
    /// Whether it has ever asked the group to give the machine up. After that, `desired` is not read from the group again.
    #[serde(skip_serializing_if = "is_default")]
    pub asked: bool,
    /// The request to take the machine out of the group.
    pub removal: Option<Request>,
    /// When the group no longer listed the machine.
    pub left_at: Option<Time>,
}
