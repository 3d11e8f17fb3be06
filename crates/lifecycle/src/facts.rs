//! What a decision can ask to have read, and the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use noderepair_api::{LocalVolume, NodeRepair, NodeSet};
use noderepair_cloud::{Group, Machine, PowerRecord};
use noderepair_fleet::{KuredLock, NodeView, Wait};
use noderepair_pods::{Budget, Pod, PodRef, Workload, hook, reboot, surge};
use noderepair_provisioning::deletion::ContentsByName;
use noderepair_provisioning::launch;
use noderepair_runtime::{Expires, Fact, KubeletLease, Lifetime};
use noderepair_teardown::{ceph, etcd::MemberHealth, longhorn};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Node(String),
    Set(String),
    /// Every repair, with the admissions that this process is about to store.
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
    RebootPod,
    /// A hook's.
    Job(String),
    /// The group of this ID, or else the one that the machine is in.
    Group(Option<String>),
    HealingForbidden,
    Bootstrap,
    /// The node's pods and their budgets, from watches that go on to wake the repair.
    Workload,
    /// Starts those watches, and does not wait for them.
    StartWatches,
    /// The node's pods, from the API server itself.
    Pods,
    /// Every PodDisruptionBudget, from the API server itself.
    Budgets,
    /// Which of these pods a dry-run eviction fails for, and why.
    Unevictable(Vec<PodRef>),
    /// The volumes attached to the node, but for those of these pods.
    Attached(Vec<Arc<Pod>>),
    LocalVolumes,
    /// The bound volumes that can be attached only in this zone or region.
    PinnedVolumes(String),
    /// Every etcd member, each asked how it is.
    Etcd,
    Ceph(ceph::Query),
    /// What Longhorn has on the node.
    Longhorn,
    /// The Deployment of this pod.
    Owner(Arc<Pod>),
    /// About the launch with this token.
    Launch(String, launch::Query),
}

impl Expires for Query {
    fn lifetime(&self) -> Lifetime {
        match self {
            Self::Node(_) | Self::Set(_) | Self::Repairs => Lifetime::Intent,
            Self::Etcd => Lifetime::Quorum,
            Self::Launch(_, query) => query.lifetime(),
            _ => Lifetime::Other,
        }
    }
}

/// A merge patch that names the Node's version.
#[derive(Clone, Debug, PartialEq)]
pub struct PatchRequest {
    pub name: String,
    /// For the audit log.
    pub what: String,
    pub patch: Value,
}

/// A pod that cannot be evicted, and why.
type Refusal = (PodRef, String);

/// What one reconcile has read.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub nodes: BTreeMap<String, Result<Option<NodeView>, Wait>>,
    pub sets: BTreeMap<String, Result<Option<NodeSet>, Wait>>,
    pub repairs: Fact<Vec<Arc<NodeRepair>>>,
    pub cache_current: Fact<()>,
    pub kured: Fact<Vec<KuredLock>>,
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
    pub reboot_pod: Fact<Option<reboot::State>>,
    /// Each Job's namespace, and its state.
    pub jobs: BTreeMap<String, Result<(String, Option<hook::State>), Wait>>,
    pub bootstrap: Fact<()>,
    pub workload: Fact<Workload>,
    pub watches_started: bool,
    pub pods: Fact<Vec<Arc<Pod>>>,
    pub budgets: Fact<Vec<Budget>>,
    /// The pods that were tried, and those that were refused.
    pub unevictable: Option<(Vec<PodRef>, Vec<Refusal>)>,
    pub attached: Fact<Vec<String>>,
    pub local_volumes: Fact<Vec<LocalVolume>>,
    pub pinned_volumes: BTreeMap<String, Result<Vec<String>, Wait>>,
    pub etcd: Fact<MemberHealth>,
    pub ceph: ceph::Facts,
    pub longhorn: Fact<longhorn::Host>,
    /// By the pod's UID.
    pub owners: BTreeMap<String, Result<Option<surge::Owner>, Wait>>,
    pub launches: BTreeMap<String, launch::Facts>,
    /// The Nodes whose last patch was taken, outdated or refused. So is any that was sent before it.
    pub answered_nodes: BTreeSet<String>,
    /// The answer to the last action, if that was a patch of a Node.
    pub(crate) patched: Option<NodeView>,
}

impl Facts {
    /// The group, if it has been read and found.
    pub fn group(&self) -> Option<&Group> {
        self.group.as_ref()?.as_ref().ok()?.as_ref()
    }

    pub fn launch(&mut self, token: &str) -> &mut launch::Facts {
        self.launches.entry(token.into()).or_default()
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
            Query::RebootPod => self.reboot_pod = None,
            Query::Job(name) => drop(self.jobs.remove(name)),
            Query::Group(_) => self.group = None,
            Query::HealingForbidden => self.healing_forbidden = None,
            Query::Bootstrap => self.bootstrap = None,
            Query::Workload => self.workload = None,
            Query::StartWatches => self.watches_started = false,
            Query::Pods => self.pods = None,
            Query::Budgets => self.budgets = None,
            Query::Unevictable(_) => self.unevictable = None,
            Query::Attached(_) => self.attached = None,
            Query::LocalVolumes => self.local_volumes = None,
            Query::PinnedVolumes(place) => drop(self.pinned_volumes.remove(place)),
            Query::Etcd => self.etcd = None,
            Query::Longhorn => self.longhorn = None,
            Query::Owner(pod) => drop(self.owners.remove(&pod.id.uid)),
            Query::Ceph(_) => self.ceph.forget_readings(),
            Query::Launch(token, query) => self.launch(token).forget(query),
        }
    }
}
