//! The API server: versions, conflicts, finalizers and watches.

use std::sync::Arc;

use chrono::SubsecRound;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::ResourceExt;
use noderepair_api::{NodeRepair, NodeSet, conditions, keys};
use noderepair_fleet::NodeView;
use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use super::World;
use crate::scenario::{Lie, SET};

pub const NODES: usize = 0;
pub const SETS: usize = 1;
pub const REPAIRS: usize = 2;

#[derive(Clone)]
pub enum Event {
    Node(Arc<NodeView>),
    NodeDeleted(String),
    Set(Option<Arc<NodeSet>>),
    Repair(String, Option<Arc<NodeRepair>>),
}

impl World {
    fn publish(&mut self, watch: usize, event: Event) {
        self.events[watch].push((self.now, event));
        self.touch();
    }

    fn timestamp(&self) -> Option<meta::Time> {
        serde_json::from_value(json!(self.now.trunc_subsecs(0))).ok()
    }

    fn initialize(&mut self, metadata: &mut meta::ObjectMeta) {
        metadata.uid = Some(format!("{}-uid", self.serial()));
        metadata.generation = Some(1);
        metadata.creation_timestamp = self.timestamp();
    }

    pub fn put_node(&mut self, mut node: NodeView) {
        if self.nodes.get(&node.name) != Some(&node) {
            node.resource_version = self.serial().to_string();
            self.publish(NODES, Event::Node(Arc::new(node.clone())));
            self.nodes.insert(node.name.clone(), node);
        }
    }

    pub fn delete_node(&mut self, name: &str) {
        if self.nodes.remove(name).is_some() {
            self.publish(NODES, Event::NodeDeleted(name.into()));
        }
    }

    /// The Node as a merge patch would leave it; `None` if it is gone or a precondition fails.
    pub fn patched(&self, name: &str, patch: &Value) -> Option<NodeView> {
        let (mut node, metadata) = (self.nodes.get(name)?.clone(), &patch["metadata"]);
        let differs = |key: &str, is: &str| metadata[key].as_str().is_some_and(|it| it != is);
        if differs("resourceVersion", &node.resource_version) || differs("uid", &node.uid) {
            return None;
        }
        let mut labels = node.labels.to_map();
        for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
            match value.as_str() {
                Some(value) => labels.insert(key.clone(), value.into()),
                None => labels.remove(key),
            };
        }
        node.labels = labels.iter().collect();
        for (key, value) in metadata["annotations"].as_object().into_iter().flatten() {
            node.annotations.retain(|(known, _)| known != key);
            node.annotations
                .extend(value.as_str().map(|value| (key.clone(), value.into())));
        }
        node.annotations.sort();
        if let Some(value) = patch["spec"].get("unschedulable") {
            node.unschedulable = value.as_bool().unwrap_or_default();
        }
        if let Some(taints) = patch["spec"].get("taints") {
            node.taints = serde_json::from_value(taints.clone()).ok()?;
        }
        Some(node)
    }

    pub fn patch_node(&mut self, name: &str, patch: &Value) {
        if let Some(node) = self.patched(name, patch) {
            self.put_node(node);
        }
    }

    pub fn create_set(&mut self) {
        let mut set = self.scenario.set.clone();
        self.initialize(&mut set.metadata);
        self.put_set(Some(set));
    }

    pub fn put_set(&mut self, mut set: Option<NodeSet>) {
        if let Some(set) = &mut set {
            set.metadata.resource_version = Some(self.serial().to_string());
        }
        self.set = set.map(Arc::new);
        self.publish(SETS, Event::Set(self.set.clone()));
    }

    pub fn restore_set(&mut self) {
        if let Some(set) = self.set.take() {
            let mut set = NodeSet::new(SET, set.spec.clone());
            self.initialize(&mut set.metadata);
            self.put_set(Some(set));
        }
    }

    /// As Velero does it. The original goes at once, whatever its finalizer.
    pub fn restore_repair(&mut self) {
        let standing = self.repairs.values().filter(|it| !it.is_deleting());
        let Some(original) = standing.choose(&mut self.rng).cloned() else {
            return;
        };
        let saved = self.backup.get(original.name());
        let saved = saved
            .filter(|it| it.metadata.uid == original.metadata.uid)
            .unwrap_or(&original);
        let mut repair = NodeRepair {
            status: None,
            ..(**saved).clone()
        };
        repair.metadata.finalizers = None;
        if self.lies(Lie::BackupsLackTheRecord) {
            repair.annotations_mut().remove(keys::RECORD);
        } else {
            repair
                .labels_mut()
                .insert("velero.io/restore-name".into(), "r".into());
        }
        self.log(format!(
            "{} is restored from {:?}",
            repair.name(),
            repair.annotations().get(keys::RECORD)
        ));
        self.repairs.remove(original.name());
        self.initialize(&mut repair.metadata);
        self.ledger.note_restore(&original, &repair);
        self.put_repair(repair);
    }

    /// `None` is a conflict.
    pub fn update_set(&mut self, set: NodeSet) -> Option<NodeSet> {
        if self.set.as_ref()?.metadata.resource_version != set.metadata.resource_version {
            return None;
        }
        if let Some(status) = &set.status {
            let reasons = status.conditions.iter().map(|it| it.reason.as_str());
            self.log(format!("set: {}", reasons.collect::<Vec<_>>().join(" ")));
        }
        self.put_set(Some(set));
        self.set.as_deref().cloned()
    }

    pub fn create_repair(&mut self, mut repair: NodeRepair) {
        if !self.repairs.contains_key(repair.name()) {
            self.initialize(&mut repair.metadata);
            let (name, spec) = (repair.name(), &repair.spec);
            self.log(format!(
                "{name}: opened, {:?} {:?}",
                spec.trigger, spec.steps
            ));
            self.put_repair(repair);
        }
    }

    /// `None` is a conflict.
    pub fn update_repair(&mut self, repair: NodeRepair) -> Option<NodeRepair> {
        let stored = self.repairs.get(repair.name())?;
        if stored.metadata.resource_version != repair.metadata.resource_version {
            return None;
        }
        let told = |repair: &NodeRepair| {
            let status = repair.state();
            let why = conditions::find(&status.conditions, conditions::SUCCEEDED)
                .map(|it| format!("{}: {}", it.reason, it.message));
            let decision = status.decision.map(|it| format!(" ({it:?})"));
            let (decision, why) = (decision.unwrap_or_default(), why.unwrap_or_default());
            format!("{}: {:?}{decision}, {why}", repair.name(), status.phase)
        };
        if self.options.trace && told(stored) != told(&repair) {
            self.log(told(&repair));
        }
        Some(self.put_repair(repair))
    }

    pub fn delete_repair(&mut self, name: &str) {
        if let Some(mut repair) = self.repair(name).filter(|it| !it.is_deleting()) {
            repair.metadata.deletion_timestamp = self.timestamp();
            self.put_repair(repair);
        }
    }

    pub fn withdraw_repair(&mut self, name: &str, why: &str) {
        if let Some(mut repair) = self.repair(name) {
            let annotations = repair.metadata.annotations.get_or_insert_default();
            annotations.insert(keys::CANCEL.into(), why.into());
            self.put_repair(repair);
        }
    }

    pub fn repair(&self, name: &str) -> Option<NodeRepair> {
        self.repairs.get(name).map(|repair| (**repair).clone())
    }

    fn put_repair(&mut self, mut repair: NodeRepair) -> NodeRepair {
        repair.metadata.resource_version = Some(self.serial().to_string());
        let name = repair.name().to_owned();
        let gone = repair.is_deleting() && repair.metadata.finalizers.is_none();
        let before = self.repairs.remove(&name);
        self.check_record(before.as_deref(), &repair, gone);
        let stored = (!gone).then(|| Arc::new(repair.clone()));
        self.repairs
            .extend(stored.clone().map(|stored| (name.clone(), stored)));
        self.publish(REPAIRS, Event::Repair(name, stored));
        repair
    }
}
