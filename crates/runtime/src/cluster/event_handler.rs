//! Turns what the watches report into cache updates and announcements.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use kube_runtime::reflector::store::Writer;
use kube_runtime::reflector::{ObjectRef, Store};
use kube_runtime::watcher::Event;
use noderepair_api::{NodeRepair, NodeSet, Reason};
use noderepair_fleet::{NodeView, Touched};

use super::cache_sync::ordinal;
use super::stand_in::{self, Salvaged};
use super::{Change, Cluster};
use crate::watch::Update;
use crate::{ApiError, Named};

const NODES: &str = "nodes";
const SETS: &str = "nodesets";
const REPAIRS: &str = "noderepairs";

pub(super) struct EventHandler {
    repairs: Writer<NodeRepair>,
    sets: Writer<NodeSet>,
    /// The watches that cannot be trusted, and why.
    lost: BTreeMap<&'static str, String>,
    /// Whether a watch has failed since they were last all trusted.
    outage: bool,
    ever_trusted: bool,
    /// The kinds whose definition is not installed.
    missing: HashSet<&'static str>,
    /// The UIDs of objects already reported as unreadable.
    unreadable: HashSet<String>,
    secrets_refused: bool,
}

impl EventHandler {
    pub fn new(mut repairs: Writer<NodeRepair>, mut sets: Writer<NodeSet>) -> Self {
        // The stores are ready from the start: `Cluster::not_ready_reason` is what holds the controllers back.
        repairs.apply_watcher_event(&Event::InitDone);
        sets.apply_watcher_event(&Event::InitDone);
        Self {
            repairs,
            sets,
            lost: [NODES, SETS, REPAIRS]
                .map(|watch| (watch, "starting".into()))
                .into(),
            outage: false,
            ever_trusted: false,
            missing: HashSet::new(),
            unreadable: HashSet::new(),
            secrets_refused: false,
        }
    }

    fn lose(&mut self, cluster: &Cluster, watch: &'static str, error: &ApiError) {
        let why = error.to_string();
        if self.lost.values().all(|known| known == "starting") {
            tracing::warn!(
                error = why,
                "nothing is repaired until the API server can be watched"
            );
        }
        self.outage = true;
        *cluster.unsynced.lock() = Some(why.clone());
        self.lost.insert(watch, why);
    }

    fn listed(&mut self, cluster: &Cluster, watch: &'static str) {
        if self.lost.remove(watch).is_none() || !self.lost.is_empty() {
            return;
        }
        if std::mem::take(&mut self.outage) {
            cluster.fleet.write().resume(cluster.now());
            tracing::info!("the API server can be watched again; health timers start again");
        } else {
            tracing::info!("watching Nodes, NodeSets and NodeRepairs");
        }
        if !std::mem::replace(&mut self.ever_trusted, true) {
            cluster.fleet.write().start(cluster.now());
        }
        *cluster.unsynced.lock() = None;
        cluster.announce(&Change::Everything);
    }

    pub fn nodes(&mut self, cluster: &Cluster, update: Update<NodeView>) {
        let change = |node: NodeView| {
            let name = node.name.clone();
            let touched = cluster.fleet.write().update_node(node, cluster.now())?;
            let node = cluster.fleet().node(&name).cloned()?;
            announce_node(cluster, &node, &touched);
            Some(())
        };
        let delete = |node: &NodeView| {
            let touched = cluster.fleet.write().remove_node(&node.name, cluster.now());
            announce_node(cluster, node, &touched);
        };
        // The version moves last, so that whoever waits for it finds the change in the cache.
        let reached = |version: &str| cluster.node_version.send_replace(ordinal(version));
        match update {
            Update::Lost(error) => self.lose(cluster, NODES, &error),
            Update::Changed(node) => {
                let version = node.resource_version.clone();
                change(node);
                reached(&version);
            }
            Update::Deleted(node) => {
                delete(&node);
                reached(&node.resource_version);
            }
            Update::Listed(nodes, version) => {
                let names: HashSet<_> = nodes.iter().map(|node| node.name.as_str()).collect();
                let gone: Vec<_> = cluster
                    .fleet()
                    .nodes()
                    .filter(|node| !names.contains(node.name.as_str()))
                    .cloned()
                    .collect();
                gone.iter().for_each(|node| delete(node));
                for node in nodes {
                    change(node);
                }
                reached(&version);
                if !self.ever_trusted {
                    self.model_sets(cluster);
                }
                self.listed(cluster, NODES);
            }
        }
    }

    /// Sets enter the model after the first list of Nodes. Otherwise a breaker would open and close
    /// over half a list.
    fn model_sets(&self, cluster: &Cluster) {
        let mut fleet = cluster.fleet.write();
        cluster
            .sets
            .state()
            .into_iter()
            .for_each(|set| fleet.update_set(set, cluster.now()));
        for repair in cluster.cached_repairs().iter() {
            fleet.note_repair(repair, None);
        }
        fleet.review(cluster.now());
    }

    pub fn sets(&mut self, cluster: &Cluster, update: Update<DeserializeGuard<NodeSet>>) {
        let (changes, listed) = self.sort(cluster, SETS, &cluster.sets, update);
        let modelled = self.ever_trusted || !self.lost.contains_key(NODES);
        for (before, after) in changes {
            store(&mut self.sets, before.as_deref(), after.as_ref());
            let intent = |set: &NodeSet| (set.launch_epoch(), set.annotations().clone());
            let same_intent = before.as_deref().map(intent) == after.as_ref().map(intent);
            let foreign =
                cluster.is_foreign_write(before.as_deref(), after.as_ref(), |it| &it.status);
            match (before, after) {
                (_, Some(set)) if modelled => update_set(cluster, set),
                (Some(set), None) => cluster.fleet.write().remove_set(&set.name_any()),
                _ => {}
            }
            // One set's selector decides whether another's nodes are contested.
            if !same_intent || foreign {
                cluster.announce(&Change::Everything);
            }
        }
        if listed {
            if modelled {
                self.model_sets(cluster);
            }
            self.listed(cluster, SETS);
        }
    }

    pub fn repairs(&mut self, cluster: &Cluster, update: Update<Salvaged>) {
        let version = match &update {
            Update::Changed(it) | Update::Deleted(it) => Some(ordinal(Named::version(it))),
            Update::Listed(_, version) => Some(ordinal(version)),
            Update::Lost(_) => None,
        };
        let (changes, listed) = self.sort(cluster, REPAIRS, &cluster.repairs, update);
        for (before, after) in changes {
            let (mut fleet, phase) = (
                cluster.fleet.write(),
                before.as_ref().map(|repair| repair.phase()),
            );
            // Deleting its repair is how a person says that a Node was removed on purpose.
            if let Some(repair) = &before
                && !repair.phase().is_final()
                && after.as_ref().is_none_or(NodeRepair::is_deleting)
            {
                fleet.dismiss_vanished(repair.node_uid());
            }
            match (&before, &after) {
                (_, Some(repair)) => {
                    fleet.note_repair(repair, phase);
                    fleet.note_cancellation(repair, phase, cluster.now());
                }
                (Some(repair), None) => fleet.forget_repair(repair),
                (None, None) => {}
            }
            let breakers = fleet.review(cluster.now());
            drop(fleet);
            // The model first: whoever sees that a repair has ended must see what that means too.
            store(&mut self.repairs, before.as_deref(), after.as_ref());
            if let Some(repair) = after.as_ref().or(before.as_deref()) {
                cluster.index_repair(repair.name());
            }
            cluster.announce(&Change::Repair {
                before: before.as_deref(),
                after: after.as_ref(),
            });
            cluster.announce_breakers(&breakers);
            if cluster.is_foreign_write(before.as_deref(), after.as_ref(), |it| &it.status)
                || before
                    .as_deref()
                    .map(Cluster::is_stand_in)
                    .zip(after.as_ref().map(Cluster::is_stand_in))
                    == Some((true, false))
            {
                cluster.announce(&Change::Everything);
            }
        }
        if let Some(version) = version {
            cluster.repair_version.send_replace(version);
        }
        if listed {
            self.listed(cluster, REPAIRS);
        }
    }

    pub fn secrets<T>(&mut self, cluster: &Cluster, update: &Update<T>) {
        match update {
            Update::Lost(error) if error.code() == Some(403) && !self.secrets_refused => {
                self.secrets_refused = true;
                tracing::warn!(%error, "a mended Secret will take up to a minute to be noticed");
            }
            Update::Lost(_) => {}
            _ => cluster.announce(&Change::Secret),
        }
    }

    /// Reduces an update of one of our own kinds to changes, and says whether it was a whole list.
    fn sort<K, T>(
        &mut self,
        cluster: &Cluster,
        watch: &'static str,
        known: &Store<K>,
        update: Update<T>,
    ) -> (Vec<Edit<K>>, bool)
    where
        K: Resource<DynamicType = ()> + Clone,
        T: Item<K>,
    {
        let before = |name: &str| known.get(&ObjectRef::new(name));
        let items = match update {
            Update::Changed(item) => {
                return (
                    vec![(before(&item.name()), self.readable(cluster, item))],
                    false,
                );
            }
            Update::Deleted(item) => {
                self.unreadable.remove(Named::uid(&item));
                return (vec![(before(&item.name()), None)], false);
            }
            Update::Listed(items, _) => {
                self.missing.remove(watch);
                items
            }
            // No definition means no objects. The other kind must go on, to let go of its finalizers.
            Update::Lost(error) if error.is_not_found() => {
                if self.missing.insert(watch) {
                    tracing::warn!(
                        "the {watch} CRD is not installed; run: kubectl apply --server-side -f crds"
                    );
                }
                Vec::new()
            }
            Update::Lost(error) => {
                self.lose(cluster, watch, &error);
                return (Vec::new(), false);
            }
        };
        let names: HashSet<_> = items.iter().map(Item::name).collect();
        let gone = known
            .state()
            .into_iter()
            .filter(|object| !names.contains(&object.name_any()));
        let mut changes: Vec<_> = gone.map(|object| (Some(object), None)).collect();
        changes.extend(
            items
                .into_iter()
                .map(|item| (before(&item.name()), self.readable(cluster, item))),
        );
        (changes, true)
    }

    /// An unreadable object is reported once, until it has been mended.
    fn readable<K>(&mut self, cluster: &Cluster, item: impl Item<K>) -> Option<K> {
        let (about, uid) = (item.about(), Named::uid(&item).to_owned());
        let (object, advice) = item.read();
        match advice {
            None => {
                self.unreadable.remove(&uid);
            }
            Some(advice) if self.unreadable.insert(uid) => {
                tracing::warn!(
                    kind = about.kind,
                    name = about.name,
                    advice,
                    "this object cannot be read"
                );
                cluster
                    .events
                    .warning(about, Reason::InvalidObject, &advice);
            }
            Some(_) => {}
        }
        object
    }

    pub fn missing_kind(&self) -> Option<&'static str> {
        self.missing.iter().copied().min()
    }
}

/// What a watch of one of our own kinds delivers, which may not parse.
trait Item<K>: Named {
    fn about(&self) -> ObjectReference;

    /// What to cache, and what to tell a person if the object is flawed.
    fn read(self) -> (Option<K>, Option<String>);

    fn name(&self) -> String {
        self.about().name.unwrap_or_default()
    }
}

/// An unreadable set counts as absent, and so does nothing.
impl Item<NodeSet> for DeserializeGuard<NodeSet> {
    fn about(&self) -> ObjectReference {
        self.object_ref(&())
    }

    fn read(self) -> (Option<NodeSet>, Option<String>) {
        match self.0 {
            Ok(set) => (Some(set), None),
            Err(it) => (
                None,
                Some(format!("Ignored until it is mended: {}", it.error)),
            ),
        }
    }
}

impl Item<NodeRepair> for Salvaged {
    fn about(&self) -> ObjectReference {
        self.repair.object_ref(&())
    }

    fn read(self) -> (Option<NodeRepair>, Option<String>) {
        let advice = stand_in::advice(&self.repair);
        (Some(self.repair), advice)
    }
}

/// An object before and after.
type Edit<K> = (Option<Arc<K>>, Option<K>);

fn store<K>(writer: &mut Writer<K>, before: Option<&K>, after: Option<&K>)
where
    K: Resource + Clone,
    K::DynamicType: Eq + Hash + Clone,
{
    match (before, after) {
        (_, Some(after)) => {
            let mut after = after.clone();
            after.meta_mut().managed_fields = None;
            writer.apply_watcher_event(&Event::Apply(after));
        }
        (Some(before), None) => writer.apply_watcher_event(&Event::Delete(before.clone())),
        (None, None) => {}
    }
}

/// A new node's health counts only once its launch is over, and that shows in the set's status.
fn update_set(cluster: &Cluster, set: NodeSet) {
    let (name, now) = (set.name_any(), cluster.now());
    let unhealthy = || {
        cluster
            .fleet()
            .set(&name)
            .map(|it| it.unhealthy(now).count())
    };
    let before = unhealthy();
    cluster.fleet.write().update_set(Arc::new(set), now);
    if before.is_some() && before != unhealthy() {
        cluster.announce(&Change::Breaker(&name));
    }
}

fn announce_node(cluster: &Cluster, node: &NodeView, touched: &Touched) {
    cluster.announce(&Change::Node {
        node,
        sets: &touched.sets,
    });
    cluster.announce_breakers(&touched.breakers);
}
