//! What a decision knows of its repair.

use std::sync::Arc;

use noderepair_api::{
    Attempt, CleanupPolicy, DrainPolicy, Duration, GroupRecord, Launch, NodeRepair,
    NodeRepairStatus, NodeSet, Policy, ProviderKind, Step, Time, Trigger,
};
use noderepair_cloud::{Capabilities, capabilities};
use noderepair_fleet::{Finding, Fleet, NodeView, SetState, Wait};
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::known;
use std::ops::ControlFlow::Continue;

use crate::{Facts, Flow, Query};

/// Everything that a decision may know.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub object: &'a NodeRepair,
    pub fleet: &'a Fleet,
    /// Every repair, as cached.
    pub repairs: &'a [Arc<NodeRepair>],
    pub facts: &'a Facts,
    pub now: Time,
    /// The node that the operator itself runs on.
    pub own_node: Option<&'a str>,
    /// Random bits, for naming a machine.
    pub entropy: u128,
}

/// A snapshot, with a working copy of the status and the objects that it refers to.
pub struct Repair<'a> {
    snapshot: Snapshot<'a>,
    pub status: NodeRepairStatus,
    /// The working copy of the last of `status.attempts`.
    pub attempt: Attempt,
    pub policy: Policy,
    /// The very Node that the repair is about.
    pub node: Option<&'a NodeView>,
    /// Another Node of the same name, which is never touched.
    pub recreated_node: Option<&'a NodeView>,
    pub set: Option<&'a NodeSet>,
    /// The sets other than `set` that select the Node now.
    pub other_sets: Vec<&'a NodeSet>,
    /// Why the machine of a stock k3s Node is unknown, if it is.
    pub unmatched: Option<Wait>,
}

impl<'a> std::ops::Deref for Repair<'a> {
    type Target = Snapshot<'a>;

    fn deref(&self) -> &Snapshot<'a> {
        &self.snapshot
    }
}

impl<'a> Repair<'a> {
    pub(crate) fn new(snapshot: Snapshot<'a>) -> Self {
        let status = snapshot.object.state().clone();
        Self {
            snapshot,
            policy: status.policy.clone().unwrap_or_default(),
            attempt: (status.attempts.last().cloned()).unwrap_or(Attempt::new(Step::Drain)),
            status,
            node: None,
            recreated_node: None,
            set: None,
            other_sets: Vec::new(),
            unmatched: None,
        }
    }

    pub fn store_attempt(&mut self) {
        if let Some(last) = self.status.attempts.last_mut() {
            last.clone_from(&self.attempt);
        }
    }

    pub fn name(&self) -> &'a str {
        self.object.name()
    }

    pub fn node_name(&self) -> &'a str {
        self.object.node_name()
    }

    pub fn launches(&self) -> &[Launch] {
        &self.status.machine.launches
    }

    /// The machine's group, as recorded on admission.
    pub fn group(&self) -> Option<&GroupRecord> {
        self.status.machine.group.as_ref()
    }

    /// Whether there is a provider, and it has this capability.
    pub fn provider_can(&self, has: impl FnOnce(Capabilities) -> bool) -> bool {
        (self.policy.provider.as_ref()).is_some_and(|it| has(capabilities(it)))
    }

    pub fn findings(&self) -> Vec<Finding> {
        let findings = |set: &SetState| set.findings(self.node_name(), self.now);
        self.set_state().map(findings).unwrap_or_default()
    }

    pub fn flapping_until(&self) -> Option<Time> {
        self.set_state()?.flapping_until(self.node_name())
    }

    pub fn read_node<A>(&self, name: &str) -> Flow<A, Option<&'a NodeView>> {
        known(self.facts.nodes.get(name), Query::Node(name.into())).map_continue(Option::as_ref)
    }

    pub fn read_set<A>(&self, name: &str) -> Flow<A, Option<&'a NodeSet>> {
        if name.is_empty() {
            return Continue(None);
        }
        let set = known(self.facts.sets.get(name), Query::Set(name.into()))?;
        let is_standing = |set: &&NodeSet| set.metadata.deletion_timestamp.is_none();
        Continue(set.as_ref().filter(is_standing))
    }

    pub fn is_live(&self) -> bool {
        self.node.is_some_and(|node| !node.is_unreachable())
    }

    pub fn is_health(&self) -> bool {
        self.object.spec.trigger == Trigger::Health
    }

    /// Whether the breaker, the hourly cap and the set's mode apply.
    pub fn is_unattended(&self) -> bool {
        self.object.spec.trigger != Trigger::Manual && !self.status.surplus
    }

    pub fn needs_approval(&self, step: Step) -> bool {
        self.is_unattended()
            && !self.object.spec.approved
            && self.policy.repair.approval.contains(&step)
    }

    /// Whether the running step has yet to save its evidence, and it is not too late for that.
    pub fn awaits_evidence(&self) -> bool {
        self.policy.repair.evidence
            && self.attempt.step != Step::Drain
            && self.attempt.evidence_at.is_none()
            && !self.status.committed()
            && !self.power_touched()
            && self.attempt.machine.fenced_at.is_none()
    }

    /// Whether a Drain step has done its work, and only keeps the node cordoned.
    pub fn is_drained(&self) -> bool {
        self.attempt.step == Step::Drain
            && self.attempt.drain.drained_at.is_some()
            && self.attempt.given_up.is_empty()
    }

    /// Whether the running step has asked the provider to touch the machine's power.
    pub fn power_touched(&self) -> bool {
        self.attempt.given_up.is_empty() && self.attempt.machine.touched_power()
    }

    /// Whether the machine's deletion has begun, so that nothing before it is looked at again. A
    /// deletion that was the fence came before the release, and before all that follows it.
    pub fn is_disposing(&self) -> bool {
        let machine = &self.attempt.machine;
        let by_group = self.group_deletes() && self.group().is_some_and(|it| it.removal.is_some());
        let is_deleting = |released_at| {
            by_group || (machine.delete.as_ref()).is_some_and(|it| it.requested_at >= released_at)
        };
        machine.disposed_at.is_some() || machine.released_at.is_some_and(is_deleting)
    }

    pub fn has_groups(&self) -> bool {
        let provider = self.policy.provider.as_ref();
        provider.is_some_and(|it| it.kind() == ProviderKind::Group)
    }

    /// Whether removing the machine from its group is what deletes it.
    pub fn group_deletes(&self) -> bool {
        self.has_groups() && !self.provider_can(|it| it.detaches)
    }

    /// Whether its provider can only delete a machine, which then is the fence.
    pub fn lacks_power_control(&self) -> bool {
        (self.policy.provider.as_ref()).is_some_and(|it| !it.has_power())
    }

    pub fn drain_policy(&self) -> DrainPolicy {
        self.object.spec.drain.over(self.policy.repair.drain)
    }

    pub fn cleanup_policy(&self) -> CleanupPolicy {
        self.object.spec.cleanup.over(self.policy.cleanup)
    }

    pub fn set_state(&self) -> Option<&'a SetState> {
        self.fleet.set(&self.status.node_set)
    }

    /// Every other repair, as cached.
    pub fn peers(&self) -> impl Iterator<Item = &'a NodeRepair> + use<'a> {
        let name = self.name();
        let repairs = self.repairs.iter().map(AsRef::as_ref);
        repairs.filter(move |repair| repair.name() != name)
    }

    pub fn deadline(&self, since: Time, timeout: Duration) -> Time {
        let set = self.set_state();
        let restarted = set.and_then(|set| set.node_restarted_at(self.node_name()));
        let since = restarted.map_or(since, |restarted| restarted.max(since));
        self.fleet.deadline(&self.status.node_set, since, timeout)
    }

    /// The repair as others will see it.
    pub fn as_stored(&self) -> NodeRepair {
        NodeRepair {
            status: Some(self.status.clone()),
            ..self.object.clone()
        }
    }

    /// When a node that is healthy now will have been so for `stableFor`.
    pub fn stable_at(&self, node: &NodeView) -> Option<Time> {
        let health = &self.policy.health;
        Some(self.fleet.healthy_since(node, health, self.now)? + health.stable_for)
    }

    /// When the node counts as recovered, if it is healthy now.
    pub fn recovered_at(&self) -> Option<Time> {
        let stable_at = self.stable_at(self.node?)?;
        Some(stable_at.max(self.flapping_until().unwrap_or_default()))
    }

    /// The machine's Node, once it reports another boot. A kubelet whose Node was deleted makes a new one.
    pub fn rebooted_node(&self) -> Option<&'a NodeView> {
        let node = self.node.or(self.recreated_node);
        node.filter(|node| !node.boot_id.is_empty() && node.boot_id != self.attempt.machine.boot_id)
    }

    pub fn is_same_machine(&self, node: &NodeView) -> bool {
        node.is_machine(&self.status.target.provider_id)
    }

    /// Whether the node has any of these patches from this repair.
    pub fn has_patched(&self, node: &NodeView, changes: &[NodePatch]) -> bool {
        changes.iter().any(|it| it.owner(node) == Some(self.name()))
    }

    pub fn has_patched_target(&self, changes: &[NodePatch]) -> bool {
        (self.node).is_some_and(|node| self.has_patched(node, changes))
    }

    pub fn patched_nodes(&self) -> impl Iterator<Item = &'a NodeView> {
        let nodes = self.fleet.nodes().map(AsRef::as_ref);
        let name = self.name();
        let named = nodes.filter(move |it| it.annotations.iter().any(|(_, owner)| owner == name));
        named.filter(|node| self.has_patched(node, &NodePatch::ALL))
    }

    pub fn selecting_sets(&self) -> Vec<&'a str> {
        let sets = self.fleet.sets();
        let selecting = sets.filter(|(_, set)| self.is_selected_by(&set.object));
        selecting.map(|(name, _)| name).collect()
    }

    pub fn is_selected_by(&self, set: &NodeSet) -> bool {
        (self.node).is_some_and(|node| set.spec.selector.matches(&node.labels))
    }

    /// Whether this repair is a person's way to delete a machine that `earlier` kept.
    pub fn follows_up(&self, earlier: &NodeRepair) -> bool {
        let spec = &self.object.spec;
        let removes =
            spec.trigger == Trigger::Manual && spec.steps.as_deref() == Some(&[Step::Remove]);
        removes && earlier.phase().is_final() && earlier.state().machine_kept().is_some()
    }

    /// Ties a machine to the step that launched it.
    pub fn replaces_label(&self) -> String {
        let started_at = self.attempt.started_at.unwrap_or_default().timestamp();
        format!("{:.36}-{started_at}", self.status.target.node_uid)
    }
}
