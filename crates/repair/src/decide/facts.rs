//! What a decision can ask for, and what it can have done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use noderepair_api::{Attempt, LocalVolume, NodeRepair, NodeRepairStatus, NodeSet, Request, Time};
use noderepair_cloud::{Group, Machine, PowerAction, PowerRecord};
use noderepair_fleet::{NodeView, Wait};
use noderepair_pods::{Eviction, Pod, PodRef, Workload};
use noderepair_provisioning::deletion::ContentsByName;
use noderepair_provisioning::{Failure, launch};
use noderepair_runtime::{Expires, Fact, KubeletLease, Lifetime, Tried};
use noderepair_teardown::{ceph, etcd::Survey};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Node(String),
    Set(String),
    /// Every repair. The reconciler lets one admission at a time hold this.
    Repairs,
    /// Proof that the cache has seen every change to the Nodes.
    CacheCurrent,
    Kured,
    /// When the kubelet last renewed its Lease.
    Lease,
    Machine,
    /// The machines that go by the node's name.
    Named,
    /// Every machine that has been launched for the set.
    SetMachines,
    /// What else the group would harm by giving the machine up.
    Collateral,
    /// What the cluster has under another name of the machine.
    Contents(String),
    /// Whether the provider sees any of these machines, and still not the repair's own.
    AnySeen(Vec<String>),
    PowerHistory,
    /// The group of this ID, or else the one that the machine is in.
    Group(Option<String>),
    HealingForbidden,
    Bootstrap,
    /// The node's pods and their budgets, from watches that go on to wake the repair.
    Workload,
    /// The node's pods, from the API server itself.
    Pods,
    /// The volumes attached to the node, but for those of these pods.
    Attached(Vec<Arc<Pod>>),
    LocalVolumes,
    /// The bound volumes that can be attached only in this zone or region.
    PinnedVolumes(String),
    /// Every etcd member, each asked how it is.
    Etcd,
    Ceph(ceph::Query),
    /// About the launch with this token.
    Launch(String, launch::Query),
}

impl Expires for Query {
    fn lifetime(&self) -> Lifetime {
        match self {
            Self::Node(_) | Self::Set(_) => Lifetime::Intent,
            Self::Etcd => Lifetime::Quorum,
            Self::Launch(_, query) => query.lifetime(),
            _ => Lifetime::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    PatchNode {
        name: String,
        what: String,
        patch: Value,
    },
    Evict(Vec<Vec<Eviction>>),
    /// Deletes pods past their budgets, each with its own grace period.
    DeletePods(Vec<PodRef>),
    /// Deletes the pods of a fenced node at once.
    Release(Vec<PodRef>),
    /// Ends a Reboot's wait: a reboot, a reset, or power for a machine that is off.
    Restart(PowerAction),
    PowerOff,
    PowerOn,
    DeleteMachine,
    /// Deletes a machine that will not stop.
    ForceDelete,
    Shelter(bool),
    /// Grows the group to this size.
    ResizeGroup(u32),
    /// Takes back a growth that launched nothing.
    ShrinkGroup(u32),
    LeaveGroup {
        shrink: bool,
    },
    DiscardClaims,
    DeleteNode,
    /// Asks for a standby on another node to take the lead.
    HandOver,
    MoveLeader(u64),
    RemoveMember(u64),
    /// Removes the node's entry from kubeadm's ClusterStatus, and its k3s password.
    Deregister,
    Ceph(ceph::Action),
    Launch(String, launch::Action),
}

/// What one reconcile has read and tried.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub nodes: BTreeMap<String, Result<Option<NodeView>, Wait>>,
    pub sets: BTreeMap<String, Result<Option<NodeSet>, Wait>>,
    pub repairs: Fact<Vec<Arc<NodeRepair>>>,
    pub cache_current: Fact<()>,
    pub kured: Fact<Vec<String>>,
    pub lease: Fact<Option<KubeletLease>>,
    pub machine: Fact<Option<Machine>>,
    pub named: Fact<Vec<Machine>>,
    pub set_machines: Fact<Vec<Machine>>,
    pub collateral: Fact<Option<String>>,
    pub contents: ContentsByName,
    pub any_seen: Fact<bool>,
    pub group: Fact<Option<Group>>,
    pub healing_forbidden: Fact<Option<String>>,
    pub power_history: Fact<Option<Vec<PowerRecord>>>,
    pub bootstrap: Fact<()>,
    pub workload: Fact<Workload>,
    pub pods: Fact<Vec<Arc<Pod>>>,
    pub attached: Fact<Vec<String>>,
    pub local_volumes: Fact<Vec<LocalVolume>>,
    pub pinned_volumes: BTreeMap<String, Result<Vec<String>, Wait>>,
    pub etcd: Fact<Survey>,
    pub ceph: ceph::Facts,
    pub launches: BTreeMap<String, launch::Facts>,
    pub tried: Tried<Action>,
    /// The Nodes whose last patch was taken, outdated or refused. So is any that was sent before it.
    pub answered_nodes: BTreeSet<String>,
}

impl Facts {
    /// Forgets what a person may change at any moment to stop the next side effect.
    pub fn forget_intent(&mut self) {
        self.nodes.clear();
        self.sets.clear();
    }

    /// Forgets one reading, so that a decision that needs it asks again.
    pub fn forget(&mut self, query: &Query) {
        match query {
            Query::Node(name) => drop(self.nodes.remove(name)),
            Query::Set(name) => drop(self.sets.remove(name)),
            Query::Repairs => self.repairs = None,
            Query::CacheCurrent => self.cache_current = None,
            Query::Kured => self.kured = None,
            Query::Lease => self.lease = None,
            Query::Machine => self.machine = None,
            Query::Named => self.named = None,
            Query::SetMachines => self.set_machines = None,
            Query::Collateral => self.collateral = None,
            Query::Contents(name) => drop(self.contents.remove(name)),
            Query::AnySeen(_) => self.any_seen = None,
            Query::PowerHistory => self.power_history = None,
            Query::Group(_) => self.group = None,
            Query::HealingForbidden => self.healing_forbidden = None,
            Query::Bootstrap => self.bootstrap = None,
            Query::Workload => self.workload = None,
            Query::Pods => self.pods = None,
            Query::Attached(_) => self.attached = None,
            Query::LocalVolumes => self.local_volumes = None,
            Query::PinnedVolumes(place) => drop(self.pinned_volumes.remove(place)),
            Query::Etcd => self.etcd = None,
            Query::Ceph(_) => self.ceph.forget_readings(),
            Query::Launch(token, query) => self
                .launches
                .entry(token.clone())
                .or_default()
                .forget(query),
        }
    }
}

/// Takes in the result of an action, and forgets the readings that it outdates.
pub fn note(
    status: &mut NodeRepairStatus,
    facts: &mut Facts,
    action: Action,
    result: Result<(), Failure>,
    now: Time,
) {
    if let Some(attempt) = status.attempts.last_mut() {
        note_in_attempt(attempt, &action, &result, now);
    }
    match (&action, status.group.as_mut()) {
        (Action::Shelter(true), _) if result.is_ok() => answer(&mut status.shelter, &result, now),
        (Action::Shelter(false), _) if result.is_ok() => status.shelter = None,
        (Action::ResizeGroup(_), Some(group)) => answer(&mut group.growth, &result, now),
        (Action::ShrinkGroup(_), Some(group)) if result.is_ok() => group.growth = None,
        (Action::LeaveGroup { .. }, Some(group)) => answer(&mut group.removal, &result, now),
        _ => {}
    }
    facts.forget_intent();
    // A survey of etcd, or a reading of a group, authorizes one action.
    (facts.etcd, facts.group) = (None, None);
    match &action {
        Action::PatchNode { name, .. } => {
            if result.as_ref().err().is_none_or(Failure::was_refused) {
                facts.answered_nodes.insert(name.clone());
            } else {
                facts.answered_nodes.remove(name);
            }
        }
        Action::Evict(_) | Action::DeletePods(_) | Action::Release(_) => {
            (facts.workload, facts.pods) = (None, None)
        }
        Action::Restart(_)
        | Action::PowerOff
        | Action::PowerOn
        | Action::DeleteMachine
        | Action::ForceDelete
        | Action::LeaveGroup { .. }
            if !result.as_ref().is_err_and(Failure::had_no_effect) =>
        {
            facts.machine = None;
            facts.power_history = None;
        }
        _ => {}
    }
    facts
        .tried
        .note(action, result.err().map(|failure| failure.wait));
}

fn answer(slot: &mut Option<Request>, result: &Result<(), Failure>, now: Time) {
    match (slot.as_mut(), result) {
        (Some(request), Ok(())) => request.accepted_at = Some(now),
        // A plain refusal leaves nothing to look up or take back.
        (Some(request), Err(failure))
            if failure.had_no_effect() && request.accepted_at.is_none() =>
        {
            *slot = None
        }
        // The provider may still be working on a call that has only now timed out.
        (Some(request), Err(failure)) if !failure.had_no_effect() => request.requested_at = now,
        _ => {}
    }
}

fn note_in_attempt(
    attempt: &mut Attempt,
    action: &Action,
    result: &Result<(), Failure>,
    now: Time,
) {
    let answer = |slot: &mut Option<Request>| answer(slot, result, now);
    match action {
        Action::Restart(_) => answer(&mut attempt.reboot),
        Action::PowerOff => answer(&mut attempt.power_off),
        Action::PowerOn => answer(&mut attempt.power_on),
        Action::DeleteMachine | Action::ForceDelete => answer(&mut attempt.delete),
        Action::Release(_) if result.is_ok() => attempt.released_at = Some(now),
        Action::Deregister if result.is_ok() => attempt.deregistered_at = Some(now),
        Action::DiscardClaims if result.is_ok() => attempt.claims_deleted_at = Some(now),
        _ => {}
    }
}
