//! Labels, annotations and finalizers.

/// On a Node: leave it alone. The value is the reason.
pub const HOLD: &str = "noderepair.dev/hold";
/// On a pod: `skip`, `wait` or `evict`.
pub const DRAIN: &str = "noderepair.dev/drain";
/// On a pod: an integer. Lower numbers are gone before higher ones are evicted.
pub const DRAIN_ORDER: &str = "noderepair.dev/drain-order";
/// On a pod that a surge has taken from its ReplicaSet: what its `pod-template-hash` was.
pub const SURGED: &str = "noderepair.dev/pod-template-hash";
/// On a Secret: the NodeRepair or NodeSet whose evidence it holds, as [`label_value`] spells it.
pub const EVIDENCE: &str = "noderepair.dev/evidence";
/// On Longhorn's Node: the repair that asked for its replicas to be moved.
pub const EVACUATED_BY: &str = "noderepair.dev/evacuated-by";
/// Beside that: the `allowScheduling` that a cancel puts back.
pub const ALLOWED_SCHEDULING: &str = "noderepair.dev/allowed-scheduling";
/// On a pod: the repair whose node it reboots, as [`label_value`] spells it.
pub const REBOOT: &str = "noderepair.dev/reboot";
/// On a Job: the hook that it runs.
pub const HOOK: &str = "noderepair.dev/hook";
/// On a NodeSet: any change of the value lets launching start again.
pub const RESET_LAUNCHES: &str = "noderepair.dev/reset-launches";
/// On a NodeRepair: who asked for it, as the command line was told by the API server.
pub const REQUESTED_BY: &str = "noderepair.dev/requested-by";
/// On a NodeRepair: who approved it, told in the same way.
pub const APPROVED_BY: &str = "noderepair.dev/approved-by";
/// On a NodeRepair and on a hook's Job: its node, as [`label_value`] spells it.
pub const NODE: &str = "noderepair.dev/node";
/// On a NodeRepair: cancel it unless it has committed, or let the node of a Failed one go, and keep
/// the record. The value is the reason.
pub const CANCEL: &str = "noderepair.dev/cancel";

/// On a NodeRepair, one for each controller, while that has something to undo or finish.
pub const FINALIZERS: [&str; 4] = [
    "noderepair.dev/repair",
    "noderepair.dev/drain",
    "noderepair.dev/machine",
    "noderepair.dev/cleanup",
];
/// On a NodeRepair: what a copy that is restored without its status needs to know.
pub const RECORD: &str = "noderepair.dev/record";
/// On a NodeRepair that the operator opened: what it saw.
pub const CAUSE: &str = "noderepair.dev/cause";
/// On one that it opened early, under `health.poweredOffFor`: when the node's ordinary timer ends.
pub const TIMER_ENDS: &str = "noderepair.dev/timer-ends";
/// On a set's NodeRepairs, and on the machines and Nodes that it launched.
pub const NODE_SET: &str = "noderepair.dev/node-set";

/// On a machine: the UID of the cluster's `kube-system` namespace.
pub const CLUSTER: &str = "noderepair.dev/cluster";
/// On a machine and its Node: the token of the launch that made it.
pub const LAUNCH: &str = "noderepair.dev/launch";
/// On a machine and its Node: the hash of the template that it was made from.
pub const TEMPLATE: &str = "noderepair.dev/template";
/// On a machine: the step of a repair that launched it.
pub const REPLACES: &str = "noderepair.dev/replaces";
/// On a Node whose provider ID is `k3s://<name>`: the provider ID of its machine.
pub const MACHINE_ID: &str = "noderepair.dev/machine-id";
/// On a launched Node: where its machine runs.
pub const LOCATION: &str = "noderepair.dev/location";
/// On a launched Node: the labels and taints that it was given, so that dropped ones can be taken off.
pub const GIVEN: &str = "noderepair.dev/given";

/// On a Node: the boot on which planned work was asked of it, as JSON. Another boot means done.
pub const MAINTENANCE: &str = "noderepair.dev/maintenance";
/// On a Node: what its provider has scheduled, as `Type=time` with commas between. Each type counts
/// as a condition that is True.
pub const SCHEDULED: &str = "noderepair.dev/scheduled";
/// On Cluster API's Machine: the operator has told MachineHealthChecks to skip it.
pub const SKIPS_REMEDIATION: &str = "noderepair.dev/skips-remediation";
/// On a Node: the repair that cordoned it.
pub const CORDONED_BY: &str = "noderepair.dev/cordoned-by";
/// On a Node: the repair that marked it out of service.
pub const TAINTED_BY: &str = "noderepair.dev/tainted-by";
/// On a Node: the repair that disabled its scale-down.
pub const SCALE_DOWN_DISABLED_BY: &str = "noderepair.dev/shielded-by";
/// On a Node: the repair that told Karpenter not to disrupt it.
pub const DO_NOT_DISRUPT_BY: &str = "noderepair.dev/do-not-disrupt-by";
/// On a Node: the repair that excluded it from external load balancers.
pub const EXCLUDED_BY: &str = "noderepair.dev/excluded-by";
/// On a Node: a repair that is being cancelled, and whose late writes must not reach the Node.
pub const CANCELLED_BY: &str = "noderepair.dev/cancelled-by";

/// On a Node for a moment, so that the watch of Nodes has a change to deliver. It has a prefix of its
/// own, since any annotation with the usual one wakes the Node's repairs.
pub const CACHE_SYNC: &str = "cache.noderepair.dev/sync";

/// The Node condition that the optional DaemonSet reports.
pub const REBOOT_REQUIRED: &str = "RebootRequired";

/// The provider will restart the machine.
pub const SCHEDULED_REBOOT: &str = "ScheduledReboot";
/// It will restart the machine's host, or cut its power or network for a while.
pub const SCHEDULED_HOST_MAINTENANCE: &str = "ScheduledHostMaintenance";
/// It will stop or delete the machine, as its host is failing.
pub const SCHEDULED_RETIREMENT: &str = "ScheduledRetirement";
pub const SCHEDULED_CONDITIONS: [&str; 3] = [
    SCHEDULED_REBOOT,
    SCHEDULED_HOST_MAINTENANCE,
    SCHEDULED_RETIREMENT,
];

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";
pub const CLUSTER_API_DRAIN: &str = "cluster.x-k8s.io/drain";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const KURED_REBOOTING: &str = "weave.works/kured-reboot-in-progress";
pub const CHECKED_NODE: &str = "remediation.medik8s.io/node-name";
pub const CHECKER_TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";

/// An object's name as the value of a label. One that is too long for that keeps its first 54
/// characters, and gets the start of its SHA-256 sum.
pub fn label_value(name: &str) -> String {
    if name.len() <= 63 {
        return name.into();
    }
    let hash = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    format!("{name:.54}-{:.8}", hex::encode(hash))
}
