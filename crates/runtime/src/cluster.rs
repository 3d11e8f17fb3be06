//! The caches that every controller reads: one watch each for Nodes, NodeSets and NodeRepairs.

mod cache_sync;
mod debounce;
mod event_handler;
mod pausing;
mod pre_write_check;
mod stand_in;
mod status_writes;

use kube::Resource;
use kube::core::DeserializeGuard;
use kube_runtime::reflector::{self, ObjectRef, Store};
use noderepair_api::{EndpointRule, NodeRepair, NodeSet, Target, Time};
use noderepair_fleet::{Fleet, KuredLock, NodeView, Probe};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use tokio::sync::watch;

use crate::{ApiError, ApiServer, Clock, Events, Leadership, Reconciles, Update, audit};
use event_handler::EventHandler;
pub use stand_in::Salvaged;
use status_writes::MutationCache;
pub use status_writes::is_newer;

pub enum Change<'a> {
    /// Any object may have changed.
    Everything,
    /// `sets` are those that select the node, or did.
    Node {
        node: &'a NodeView,
        sets: &'a [String],
    },
    /// A set's breaker opened or closed, gives another reason, or has other nodes to count.
    Breaker(&'a str),
    /// A NodeRepair was created, changed or deleted.
    Repair {
        before: Option<&'a NodeRepair>,
        after: Option<&'a NodeRepair>,
    },
    /// A Secret in the operator's namespace changed.
    Secret,
}

type Listener = Box<dyn Fn(&Cluster, &Change<'_>) + Send + Sync>;

/// What tells this process from the operator's other replicas.
#[derive(Default)]
pub struct Replica {
    /// Its name in the Lease. Without one there is no election, and it always leads.
    pub identity: Option<String>,
    /// The node that it runs on.
    pub node: Option<String>,
    /// Makes the names of its machines repeatable, for the simulation.
    pub seed: Option<u64>,
    /// Has it debounce its writes however few repairs are acting, for the simulation's small clusters.
    pub is_busy: bool,
}

pub struct Cluster {
    pub api: Arc<dyn ApiServer>,
    pub clock: Arc<dyn Clock>,
    pub events: Events,
    pub leadership: Leadership,

    /// Holds a stand-in for each that cannot be parsed: see [`Cluster::is_stand_in`].
    pub repairs: Store<NodeRepair>,
    pub sets: Store<NodeSet>,
    /// The same objects, with this process's own writes showing at once.
    pub latest_repairs: MutationCache<NodeRepair>,
    pub latest_sets: MutationCache<NodeSet>,
    /// By the controller's name.
    pub reconciles: Mutex<BTreeMap<&'static str, Reconciles>>,
    pub(crate) fleet: RwLock<Fleet>,
    event_handler: Mutex<EventHandler>,
    /// Why the caches cannot be trusted, if they cannot.
    unsynced: Mutex<Option<String>>,
    /// The version up to which the cache has every change to the Nodes.
    node_version: watch::Sender<u64>,
    /// The same for the NodeRepairs.
    repair_version: watch::Sender<u64>,
    /// What `repairs` holds, in the order that every decision asks for.
    repairs_by_name: Mutex<Arc<Vec<Arc<NodeRepair>>>>,
    listing_nodes: tokio::sync::Mutex<()>,
    listeners: RwLock<Vec<Listener>>,
    /// The versions of objects whose status this process has set out to replace.
    status_writes: Mutex<HashSet<String>>,
    rng: Mutex<StdRng>,
    /// Up to how many repairs may be acting before writes are debounced.
    few_repairs: usize,
}

impl Cluster {
    pub fn new(api: Arc<dyn ApiServer>, clock: Arc<dyn Clock>, replica: Replica) -> Arc<Self> {
        let rng = replica
            .seed
            .map_or_else(StdRng::from_os_rng, StdRng::seed_from_u64);
        let ((repairs, repair_writer), (sets, set_writer)) =
            (reflector::store(), reflector::store());
        Arc::new(Self {
            events: Events(api.clone()),
            leadership: Leadership::new(clock.clone(), replica.identity, replica.node),
            api,
            clock,
            latest_repairs: MutationCache::new(repairs.clone()),
            latest_sets: MutationCache::new(sets.clone()),
            reconciles: Mutex::default(),
            repairs,
            sets,
            fleet: RwLock::default(),
            event_handler: Mutex::new(EventHandler::new(repair_writer, set_writer)),
            unsynced: Mutex::new(Some("starting".into())),
            node_version: watch::Sender::new(0),
            repair_version: watch::Sender::new(0),
            repairs_by_name: Mutex::default(),
            listing_nodes: tokio::sync::Mutex::default(),
            status_writes: Mutex::default(),
            rng: Mutex::new(rng),
            few_repairs: if replica.is_busy { 0 } else { debounce::FEW },
            listeners: RwLock::default(),
        })
    }

    pub fn on_nodes(&self, update: Update<NodeView>) {
        self.event_handler.lock().nodes(self, update);
    }

    pub fn on_sets(&self, update: Update<DeserializeGuard<NodeSet>>) {
        self.event_handler.lock().sets(self, update);
    }

    pub fn on_repairs(&self, update: Update<Salvaged>) {
        self.event_handler.lock().repairs(self, update);
    }

    pub(crate) fn on_secrets<T>(&self, update: &Update<T>) {
        self.event_handler.lock().secrets(self, update);
    }

    pub(crate) fn on_kured_locks(&self, locks: Vec<KuredLock>) {
        let changed = self.fleet.write().set_kured_locks(locks, self.now());
        if !changed.is_empty() {
            self.announce(&Change::Everything);
        }
    }

    /// Takes in the members that an earlier process recorded. Those that no repair has dealt with,
    /// and whose Nodes are gone, have vanished.
    pub fn recall_members(&self, set: &str, targets: Vec<Target>) {
        let (repairs, now, mut fleet) = (self.cached_repairs(), self.now(), self.fleet.write());
        let recall = |any: bool, target| fleet.recall_member(set, target, now) || any;
        if targets.into_iter().fold(false, recall) {
            repairs.iter().for_each(|it| fleet.note_repair(it, None));
            fleet.review(now);
            drop(fleet);
            self.announce(&Change::Everything);
        }
    }

    /// `listener` runs on the watch's own task, so it only wakes things.
    pub fn listen(&self, listener: impl Fn(&Cluster, &Change<'_>) + Send + Sync + 'static) {
        let mut listeners = self.listeners.write();
        listener(self, &Change::Everything);
        listeners.push(Box::new(listener));
    }

    pub fn announce(&self, change: &Change<'_>) {
        self.listeners
            .read()
            .iter()
            .for_each(|listener| listener(self, change));
    }

    /// Comes when this process has begun to lead.
    pub fn take_over(&self) {
        self.fleet.write().take_over(self.now());
        self.announce(&Change::Everything);
    }

    fn announce_breakers(&self, sets: &[String]) {
        sets.iter()
            .for_each(|set| self.announce(&Change::Breaker(set)));
    }

    /// Why this process may not act now, if it may not: its caches may be stale, or it does not
    /// lead. `Change::Everything` follows when that ends.
    pub fn not_ready_reason(&self) -> Option<String> {
        self.unsynced
            .lock()
            .clone()
            .or_else(|| (!self.leadership.leads()).then(|| "another replica leads".into()))
    }

    /// Why the operator is not ready to work, if it is not.
    pub fn unready(&self) -> Option<String> {
        let missing = self.event_handler.lock().missing_kind();
        self.unsynced
            .lock()
            .clone()
            .or(missing.map(|kind| format!("the {kind} CRD is not installed")))
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Random bits, for naming a machine.
    pub fn entropy(&self) -> u128 {
        self.rng.lock().random()
    }

    pub fn fleet(&self) -> RwLockReadGuard<'_, Fleet> {
        self.fleet.read()
    }

    /// Brings the breakers up to the present, for timers that end with no event.
    pub fn review(&self) {
        let changed = self.fleet.write().review(self.now());
        self.announce_breakers(&changed);
    }

    /// Takes in a round of a set's probes, and announces what it changed.
    pub fn record_probes(&self, set: &str, rule: &EndpointRule, round: &[Probe]) {
        let (nodes, breakers) = self
            .fleet
            .write()
            .record_probes(set, rule, round, self.now());
        let sets = &[set.to_owned()];
        for node in &nodes {
            self.announce(&Change::Node { node, sets });
        }
        self.announce_breakers(&breakers);
    }

    /// By name, so that no decision depends on the order of a hash map.
    pub fn cached_repairs(&self) -> Arc<Vec<Arc<NodeRepair>>> {
        self.repairs_by_name.lock().clone()
    }

    /// Comes after each change to the store of repairs.
    fn index_repair(&self, name: &str) {
        let mut sorted = self.repairs_by_name.lock();
        let sorted = Arc::make_mut(&mut sorted);
        let at = sorted.partition_point(|it| it.name() < name);
        let was_there = sorted.get(at).is_some_and(|it| it.name() == name);
        sorted.splice(at..at + usize::from(was_there), self.repair(name));
    }

    pub fn repair(&self, name: &str) -> Option<Arc<NodeRepair>> {
        self.repairs.get(&ObjectRef::new(name))
    }

    /// Whether this only takes the place of a NodeRepair that cannot be parsed. The others make way
    /// for it, but it is not to be worked on or written.
    pub fn is_stand_in(repair: &NodeRepair) -> bool {
        stand_in::flaw(repair).is_some()
    }

    /// Gives the patched Node. One that has changed or gone since it was read is no error: the caller
    /// reads it again.
    pub async fn patch_node(
        &self,
        by: &str,
        what: &str,
        name: &str,
        patch: serde_json::Value,
    ) -> Result<Option<NodeView>, ApiError> {
        match self.api.patch_node(name, patch).await {
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(None),
            patched => {
                audit(by, what, name, &patched);
                patched.map(Some)
            }
        }
    }

    /// Creates a repair. Its name follows from its incident, so one that exists already is no error.
    pub async fn open(&self, by: &str, repair: &NodeRepair) -> Result<(), ApiError> {
        self.ensure_ready()?;
        match self.api.create_repair(repair).await {
            Err(error) if error.is_conflict() => Ok(()),
            created => {
                audit(by, "open repair", repair.name(), &created);
                let note = format!(
                    "Opened for node {}: {}.",
                    repair.node_name(),
                    repair.cause().unwrap_or_default()
                );
                self.events
                    .normal(created?.object_ref(&()), "Opened", &note);
                Ok(())
            }
        }
    }
}
