//! The caches that every controller reads: one watch each for Nodes, NodeSets and NodeRepairs.

mod clearance;
mod currency;
mod intake;
mod stand_in;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::core::DeserializeGuard;
use kube::{Client, Resource};
use kube_runtime::reflector::{self, ObjectRef, Store};
use noderepair_api::{EndpointRule, NodeRepair, NodeSet, Time};
use noderepair_fleet::{Fleet, NodeView, Probe};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::Deserialize;
use tokio::sync::{Notify, watch};

use crate::{ApiError, Clock, Collection, Events, Leadership, Meta, Named, audit, side_by_side};
use intake::Intake;
use stand_in::Salvaged;

pub enum Change<'a> {
    /// Any object may have changed.
    Everything,
    /// `sets` are those that select the node, or did.
    Node {
        node: &'a NodeView,
        sets: &'a [String],
    },
    /// A set's breaker opened, closed or gives another reason.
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

pub struct Cluster {
    pub client: Client,
    /// The operator's own namespace, where its Secrets are.
    pub namespace: String,
    pub clock: Clock,
    pub events: Events,
    pub leadership: Leadership,
    /// How long each watch runs before the API server ends it, as a sign of life.
    pub watch_period: Duration,
    /// Holds a stand-in for each that cannot be parsed: see [`Cluster::is_stand_in`].
    pub repairs: Store<NodeRepair>,
    pub sets: Store<NodeSet>,
    pub(crate) fleet: RwLock<Fleet>,
    intake: Mutex<Intake>,
    /// Why the caches cannot be trusted, if they cannot.
    doubt: Mutex<Option<String>>,
    /// The version up to which the cache has every change to the Nodes.
    node_version: watch::Sender<u64>,
    listing_nodes: tokio::sync::Mutex<()>,
    distrust_nodes: Notify,
    listeners: RwLock<Vec<Listener>>,
}

#[derive(Clone, Deserialize)]
struct Bare {
    metadata: Meta,
}

impl Named for Bare {
    fn uid(&self) -> &str {
        &self.metadata.uid
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Cluster {
    pub fn new(
        client: Client,
        namespace: String,
        watch_period: Duration,
        leadership: Leadership,
    ) -> Arc<Self> {
        let ((repairs, repair_writer), (sets, set_writer)) =
            (reflector::store(), reflector::store());
        Arc::new(Self {
            events: Events::new(client.clone()),
            client,
            namespace,
            clock: Clock::start(),
            leadership,
            watch_period,
            repairs,
            sets,
            fleet: RwLock::default(),
            intake: Mutex::new(Intake::new(repair_writer, set_writer)),
            doubt: Mutex::new(Some("starting".into())),
            node_version: watch::Sender::new(0),
            listing_nodes: tokio::sync::Mutex::default(),
            distrust_nodes: Notify::new(),
            listeners: RwLock::default(),
        })
    }

    /// Keeps the caches up, for ever.
    pub async fn watch(&self) {
        let (period, never) = (self.watch_period, Notify::new());
        let nodes = self.nodes();
        let sets = Collection::<DeserializeGuard<NodeSet>>::all::<NodeSet>(&self.client);
        let repairs = Collection::<Salvaged>::all::<NodeRepair>(&self.client);
        let secrets =
            Collection::<Bare>::within::<Secret>(&self.client, &self.namespace).metadata_only();
        let intake = || self.intake.lock();
        side_by_side([
            self.watch_pause().boxed_local(),
            (nodes.follow(period, &self.distrust_nodes, |it| intake().nodes(self, it)))
                .boxed_local(),
            (sets.follow(period, &never, |it| intake().sets(self, it))).boxed_local(),
            (repairs.follow(period, &never, |it| intake().repairs(self, it))).boxed_local(),
            (secrets.follow(period, &never, |it| intake().secrets(self, &it))).boxed_local(),
        ])
        .await;
    }

    /// `listener` runs on the watch's own task, so it only wakes things.
    pub fn listen(&self, listener: impl Fn(&Cluster, &Change<'_>) + Send + Sync + 'static) {
        let mut listeners = self.listeners.write();
        listener(self, &Change::Everything);
        listeners.push(Box::new(listener));
    }

    pub(crate) fn announce(&self, change: &Change<'_>) {
        self.listeners
            .read()
            .iter()
            .for_each(|listener| listener(self, change));
    }

    fn announce_breakers(&self, sets: &[String]) {
        sets.iter()
            .for_each(|set| self.announce(&Change::Breaker(set)));
    }

    /// Why this process may not act now, if it may not: its caches may be stale, or it does not
    /// lead. `Change::Everything` follows when that ends.
    pub fn doubt(&self) -> Option<String> {
        self.doubt
            .lock()
            .clone()
            .or_else(|| (!self.leadership.leads()).then(|| "another replica leads".into()))
    }

    /// Why the operator is not ready to work, if it is not.
    pub fn unready(&self) -> Option<String> {
        let missing = self.intake.lock().missing_kind();
        self.doubt
            .lock()
            .clone()
            .or(missing.map(|kind| format!("the {kind} CRD is not installed")))
    }

    pub fn now(&self) -> Time {
        self.clock.now()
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

    pub fn repair(&self, name: &str) -> Option<Arc<NodeRepair>> {
        self.repairs.get(&ObjectRef::new(name))
    }

    /// Whether this only takes the place of a NodeRepair that cannot be parsed. The others make way
    /// for it, but it is not to be worked on or written.
    pub fn is_stand_in(repair: &NodeRepair) -> bool {
        stand_in::flaw(repair).is_some()
    }

    pub fn nodes(&self) -> Collection<NodeView> {
        Collection::nodes(&self.client)
    }

    pub fn node_sets(&self) -> Collection<NodeSet> {
        Collection::all::<NodeSet>(&self.client)
    }

    pub fn node_repairs(&self) -> Collection<NodeRepair> {
        Collection::all::<NodeRepair>(&self.client)
    }

    /// A Node that has changed or gone since it was read is no error: the caller reads it again.
    pub async fn patch_node(
        &self,
        by: &str,
        what: &str,
        name: &str,
        patch: serde_json::Value,
    ) -> Result<(), ApiError> {
        match self.nodes().patch(name, patch).await {
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
            patched => {
                audit(by, what, name, &patched);
                patched.map(drop)
            }
        }
    }

    /// Creates a repair. Its name follows from its incident, so one that exists already is no error.
    pub async fn open(&self, by: &str, repair: &NodeRepair) -> Result<(), ApiError> {
        self.unless_in_doubt()?;
        if !self.clear_action().await? {
            return Err(ApiError::new("the cluster's pause has just changed"));
        }
        match self.node_repairs().create(repair.name(), repair).await {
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

    /// Every NodeRepair or its stand-in, from the API server itself.
    pub async fn fresh_repairs(&self) -> Result<Vec<Arc<NodeRepair>>, ApiError> {
        let repairs = Collection::<Salvaged>::all::<NodeRepair>(&self.client)
            .list()
            .await?;
        Ok(repairs.into_iter().map(|it| Arc::new(it.repair)).collect())
    }
}
