//! The NodeRepair kind.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{
    Attempt, CephClusterNodes, CephPolicy, CleanupPolicy, DrainPolicy, Duration, Launch,
    LocalVolumePolicy, LonghornPolicy, NodeRepairStatus, OnTimeout, Phase, PodPolicy, Reason, Step,
    Steps, conditions, is_default, keys,
};

/// The node to repair, and how. Only `reason` can be changed later, and `approved`,
/// `assumePoweredOff`, `cleanup` and `drain`, by which a person consents.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "noderepair.dev",
    version = "v1alpha1",
    kind = "NodeRepair",
    shortname = "nrep",
    category = "noderepair-all",
    status = "NodeRepairStatus",
    derive = "PartialEq",
    doc = "A NodeRepair drains, reboots, replaces or removes one node, once. Deleting it cancels it, unless it has committed.",
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.target.nodeName"}"#,
    printcolumn = r#"{"name":"Set","type":"string","jsonPath":".status.nodeSet"}"#,
    printcolumn = r#"{"name":"Step","type":"string","jsonPath":".status.step"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Waiting for","type":"string","jsonPath":".status.waitingFor"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Trigger","type":"string","jsonPath":".spec.trigger","priority":1}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Succeeded\")].message","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    immutable("nodeName"), immutable("nodeUID"), immutable("trigger"), immutable("steps"), immutable("dryRun"),
]))]
pub struct NodeRepairSpec {
    /// The Node to repair. Defaults to `metadata.name`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), pattern("^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"))]
    pub node_name: String,
    /// The Node's UID, as a guard against a successor of the same name.
    #[serde(rename = "nodeUID", default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub node_uid: String,
    /// Why the repair exists. A Manual one skips the breaker, the hourly cap and the set's mode, and
    /// is never pruned. Only a Health one is cancelled when its node recovers. An External one was
    /// made from a NodeRepairTemplate, and is deleted by its checker. Maintenance and Rollout ones
    /// begin only in a maintenance window.
    #[serde(default)]
    pub trigger: Trigger,
    /// Why a person wants the repair, for its record.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000))]
    pub reason: String,
    /// Steps to try in order: Drain, Reboot, PowerCycle, Replace or Remove. Defaults to the
    /// NodeSet's. Drain, PowerCycle and Remove also work for a node in no set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
    /// Touches nothing: the phase becomes Planned, and `status.plan` lists what would be done.
    #[serde(default)]
    pub dry_run: bool,
    /// Lets the repair take the steps that its NodeSet lists in `repair.approval`, all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved: bool,
    /// States that the machine is off, where no provider can tell, or in answer to the `PowerOffStuck`
    /// of a Replace or Remove. Ignored while the kubelet renews its Lease.
    /// If the machine in fact runs, its pods may run twice and corrupt their volumes.
    #[serde(default)]
    pub assume_powered_off: bool,
    /// Overrides the NodeSet's `cleanup`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleanup: CleanupOverride,
    /// Overrides the NodeSet's `repair.drain`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainOverride,
}

fn immutable(field: &str) -> serde_json::Value {
    serde_json::json!({
        "rule": format!("has(self.{field}) ? (has(oldSelf.{field}) && self.{field} == oldSelf.{field}) : !has(oldSelf.{field})"),
        "message": format!("{field} is immutable: delete this NodeRepair and create another"),
        "fieldPath": format!(".{field}"),
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Trigger {
    #[default]
    Manual,
    Health,
    ScaleDown,
    Rollout,
    External,
    Maintenance,
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CleanupOverride {
    /// Keep: a machine with a bound local volume is powered off but not deleted. Discard: the
    /// machine is deleted, and so are the claims bound to its disks.
    pub local_volumes: Option<LocalVolumePolicy>,
    /// Keep: a machine with Ceph OSDs is powered off but not deleted. Purge: its OSDs are removed
    /// once Ceph calls that safe, and then the machine is deleted.
    pub ceph: Option<CephPolicy>,
    /// Remove: a purge takes the node out of the CephCluster's `spec.storage.nodes`. Keep: the list
    /// is left alone, for those who keep it in Git.
    pub ceph_cluster_nodes: Option<CephClusterNodes>,
    /// Keep: a machine with a Longhorn volume's last replica is powered off but not deleted. Evacuate:
    /// the same, but a live node's replicas are first moved away.
    pub longhorn: Option<LonghornPolicy>,
    /// How long a machine that was retired for ill health stays powered off before it is deleted.
    pub keep_failed_for: Option<Duration>,
}

impl CleanupOverride {
    pub fn over(&self, base: CleanupPolicy) -> CleanupPolicy {
        CleanupPolicy {
            local_volumes: self.local_volumes.unwrap_or(base.local_volumes),
            ceph: self.ceph.unwrap_or(base.ceph),
            ceph_cluster_nodes: self.ceph_cluster_nodes.unwrap_or(base.ceph_cluster_nodes),
            longhorn: self.longhorn.unwrap_or(base.longhorn),
            keep_failed_for: self.keep_failed_for.unwrap_or(base.keep_failed_for),
        }
    }
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainOverride {
    /// How long the drain may take before `onTimeout` applies.
    pub timeout: Option<Duration>,
    /// Wait: stay blocked and say so. Force: delete the remaining pods, each with its own grace
    /// period, overriding PodDisruptionBudgets.
    pub on_timeout: Option<OnTimeout>,
    /// Pods with no controller, which nothing would re-create: Block or Evict.
    pub bare_pods: Option<PodPolicy>,
    /// Pods with an emptyDir volume, whose contents an eviction discards: Evict or Block.
    pub empty_dir: Option<PodPolicy>,
    /// How long to wait for volumes to detach once the pods have left.
    pub volume_timeout: Option<Duration>,
    /// Starts another pod of a Deployment elsewhere, where a PodDisruptionBudget blocks an eviction
    /// only for want of one.
    pub surge: Option<bool>,
    /// The least time from a live node's exclusion from external load balancers to its losing power.
    pub load_balancer_delay: Option<Duration>,
}

impl DrainOverride {
    pub fn over(&self, base: DrainPolicy) -> DrainPolicy {
        DrainPolicy {
            timeout: self.timeout.unwrap_or(base.timeout),
            on_timeout: self.on_timeout.unwrap_or(base.on_timeout),
            bare_pods: self.bare_pods.unwrap_or(base.bare_pods),
            empty_dir: self.empty_dir.unwrap_or(base.empty_dir),
            volume_timeout: self.volume_timeout.unwrap_or(base.volume_timeout),
            surge: self.surge.unwrap_or(base.surge),
            load_balancer_delay: self.load_balancer_delay.unwrap_or(base.load_balancer_delay),
        }
    }
}

static NO_STATUS: std::sync::LazyLock<NodeRepairStatus> =
    std::sync::LazyLock::new(NodeRepairStatus::default);

impl NodeRepair {
    /// A repair that the operator opens. Nothing of the set's own metadata is copied, or GitOps
    /// tools would take the repair for theirs and prune it.
    pub fn opened(name: &str, spec: NodeRepairSpec, set: &str, cause: &str) -> Self {
        let mut repair = Self::new(name, spec);
        let node = keys::label_value(repair.node_name());
        let labels = [
            (keys::NODE_SET.into(), set.into()),
            (keys::NODE.into(), node),
        ];
        repair.metadata.labels = Some(labels.into());
        repair.metadata.annotations = Some([(keys::CAUSE.into(), cause.into())].into());
        repair
    }

    /// What the operator saw, if it opened this repair itself.
    pub fn cause(&self) -> Option<&str> {
        self.annotation(keys::CAUSE)
    }

    /// When the node's health timer ends, if the repair was opened before that.
    pub fn timer_ends_at(&self) -> Option<crate::Time> {
        self.annotation(keys::TIMER_ENDS)?.parse().ok()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn node_name(&self) -> &str {
        // Node Health Check generates the repair's name where several templates may serve one node.
        let annotated = || {
            self.annotation(keys::CHECKED_NODE)
                .filter(|_| self.spec.trigger == Trigger::External)
        };
        let given = [&*self.spec.node_name, &self.state().target.node_name];
        let given = given.into_iter().find(|name| !name.is_empty());
        given.or_else(annotated).unwrap_or(self.name())
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// The UID of the Node to repair; empty until it is known.
    pub fn node_uid(&self) -> &str {
        let recorded = &self.state().target.node_uid;
        if recorded.is_empty() {
            &self.spec.node_uid
        } else {
            recorded
        }
    }

    /// The set that the repair belongs to; empty if none, or not yet known.
    pub fn set_name(&self) -> &str {
        let recorded = &self.state().node_set;
        if !recorded.is_empty() {
            return recorded;
        }
        self.labels().get(keys::NODE_SET).unwrap_or(recorded)
    }

    /// The labels that differ from what this status says of the node and its set, with their new values.
    pub fn new_labels(&self, status: &NodeRepairStatus) -> Vec<(&'static str, Option<String>)> {
        let (node, set) = (&status.target.node_name, &status.node_set);
        if node.is_empty() || self.is_deleting() {
            return Vec::new();
        }
        let mut labels = vec![(keys::NODE, Some(keys::label_value(node)))];
        // Until the Node has been found, the label is how a person or a backup names the set.
        if !set.is_empty() || (!status.target.node_uid.is_empty() && self.cause().is_none()) {
            labels.push((keys::NODE_SET, (!set.is_empty()).then(|| set.clone())));
        }
        labels.retain(|(key, value)| self.labels().get(*key) != value.as_ref());
        labels
    }

    /// The status, which is empty until the operator has seen the repair.
    pub fn state(&self) -> &NodeRepairStatus {
        self.status.as_ref().unwrap_or(&NO_STATUS)
    }

    pub fn phase(&self) -> Phase {
        self.state().phase
    }

    /// Whether the repair has started and not ended.
    pub fn is_acting(&self) -> bool {
        self.state().started() && !self.phase().is_final()
    }

    /// Whether the repair is for an unhealthy node, rather than planned work on a healthy one.
    pub fn is_urgent(&self) -> bool {
        matches!(self.spec.trigger, Trigger::Health | Trigger::External)
            || self.state().node_was_unhealthy
    }

    /// Whether it is also waiting for its turn behind another repair.
    pub fn is_urgent_and_waiting(&self) -> bool {
        let status = self.state();
        let turns = [
            Reason::ControlPlaneBusy,
            Reason::CephNotOkToStop,
            Reason::GroupBusy,
        ];

        self.is_urgent()
            && !self.spec.dry_run
            && status.slot.is_none()
            && (status.queued_for.is_some() || self.waits_for(&turns))
    }

    /// Whether the repair says that it waits for one of these.
    pub fn waits_for(&self, reasons: &[Reason]) -> bool {
        self.state()
            .reason()
            .is_some_and(|it| reasons.contains(&it))
    }

    /// Such a repair may never run, so no other makes way for it.
    pub fn awaits_approval(&self) -> bool {
        !self.spec.approved && self.waits_for(&[Reason::AwaitingApproval])
    }

    /// Whether its last step has drained a node for somebody to work on: a healthy one, or any live
    /// one that a person asked for.
    pub fn has_drained_for_work(&self) -> bool {
        let status = self.state();
        let is_drained = |it: &Attempt| {
            let is_asked_for = self.spec.trigger == Trigger::Manual && it.drain.drained_live;
            it.step == Step::Drain
                && it.drain.drained_at.is_some()
                && it.given_up.is_empty()
                && (!self.is_urgent() || is_asked_for)
        };
        status.attempts.len() >= status.steps.len()
            && status.attempts.last().is_some_and(is_drained)
    }

    /// Whether that work has ended, and the repair is left only to uncordon the node.
    pub fn awaits_return(&self) -> bool {
        self.has_drained_for_work() && self.is_acting() && self.state().outcome.is_some()
    }

    /// Whether its node may be down as planned, which is no ill health.
    pub fn expects_downtime(&self) -> bool {
        let status = self.state();
        let is_restarting = self.is_maintenance()
            && !status.committed()
            && !conditions::is_true(&status.conditions, conditions::STALLED)
            && matches!(&status.attempts[..], [it] if it.machine.touched_power() && it.given_up.is_empty());
        status.outcome.is_none() && (is_restarting || self.has_drained_for_work())
    }

    pub fn is_maintenance(&self) -> bool {
        self.spec.trigger == Trigger::Maintenance
    }

    /// Whether this is a person's Drain that would never finish if its node died now. It then gives
    /// way to a repair of that node.
    pub fn is_unfinished_drain(&self) -> bool {
        let status = self.state();
        let blocked = [
            Reason::BudgetExhausted,
            Reason::PodBlocksDrain,
            Reason::DrainTimedOut,
        ];
        self.spec.trigger == Trigger::Manual
            && status.steps == [Step::Drain]
            && (status.attempts.last()).is_some_and(|it| it.drain.drained_at.is_none())
            && (!self.is_urgent() || self.waits_for(&blocked))
    }

    /// Whether the repair has taken a healthy node out of service, and neither brought it back nor
    /// finished taking it away.
    pub fn keeps_slot(&self) -> bool {
        let status = self.state();
        let disrupted = |attempt: &Attempt| {
            let is_cordoned = attempt.drain.draining_since.is_some() || !attempt.hooks.is_empty();
            attempt.machine.touched_power() || (is_cordoned && status.phase != Phase::Drained)
        };
        let is_out = match status.phase {
            Phase::Failed => status.released_at.is_none(),
            phase if phase.is_final() => false,
            _ if status.committed() => {
                status.step == Some(Step::Replace)
                    && self.launches().iter().all(|it| it.joined_at.is_none())
            }
            _ => status.decision.is_none() && status.attempts.iter().any(disrupted),
        };
        is_out && !self.is_urgent() && !status.surplus
    }

    /// Why somebody has asked for the repair to be cancelled, if they have.
    pub fn withdrawal(&self) -> Option<&str> {
        let timed_out = self
            .annotation(keys::CHECKER_TIMED_OUT)
            .map(|_| "Node Health Check has timed it out");
        self.annotation(keys::CANCEL).or(timed_out)
    }

    /// Whether a person or a set has asked. Node Health Check's time-out is no such request.
    pub fn is_cancel_asked(&self) -> bool {
        self.annotation(keys::CANCEL).is_some()
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn launches(&self) -> &[Launch] {
        &self.state().machine.launches
    }

    /// Orders repairs oldest first.
    pub fn seniority(&self) -> (Option<crate::Time>, &str) {
        let created = self.metadata.creation_timestamp.as_ref();
        (created.map(conditions::from_k8s), self.name())
    }
}
