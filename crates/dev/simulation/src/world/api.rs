//! The API server: versions, conflicts, finalizers and watches.

use std::sync::Arc;

use chrono::SubsecRound;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::ResourceExt;
use kube::core::Status;
use noderepair_api::{NodeRepair, NodeSet, Time, keys};
use noderepair_fleet::NodeView;
use noderepair_lifecycle::Stage;
use noderepair_runtime::{ApiError, Pause};
use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use super::World;
use crate::scenario::{Lie, SET};

pub const NODES: usize = 0;
pub const SETS: usize = 1;
pub const REPAIRS: usize = 2;

pub const PAUSES: usize = 3;
pub const WATCHES: usize = 4;

pub struct Event {
    pub at: Time,
    pub object: Object,
    pub deleted: bool,
}

pub enum Object {
    Node(Arc<NodeView>),
    Set(Arc<NodeSet>),
    Repair(Arc<NodeRepair>),
    Pause,
}

pub fn refusal(code: u16, details: Value) -> ApiError {
    let status = json!({"code": code, "message": format!("HTTP {code}"), "details": details});
    kube::Error::Api(Box::new(
        serde_json::from_value::<Status>(status).unwrap_or_default(),
    ))
    .into()
}

/// The stored object, if a write that names this version may go ahead.
fn unless_changed<K: ResourceExt + Clone>(
    stored: Option<&Arc<K>>,
    version: Option<&str>,
) -> Result<K, ApiError> {
    match stored {
        None => Err(refusal(404, Value::Null)),
        Some(it) if version.is_some() && version != it.meta().resource_version.as_deref() => {
            Err(refusal(409, Value::Null))
        }
        Some(it) => Ok((**it).clone()),
    }
}

impl World {
    fn publish(&mut self, object: Object, deleted: bool) {
        let watch = match &object {
            Object::Node(node) => {
                self.nodes_version.clone_from(&node.resource_version);
                NODES
            }
            Object::Set(_) => SETS,
            Object::Repair(_) => REPAIRS,
            Object::Pause => PAUSES,
        };
        self.events[watch].push(Event {
            at: self.now,
            object,
            deleted,
        });
        self.touch();
    }

    /// etcd's, which every write advances.
    pub fn revision(&self) -> String {
        self.serial.to_string()
    }

    pub fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            self.ledger.paused_at = self.now;
            self.publish(Object::Pause, !paused);
        }
    }

    pub fn listed_pause(&self) -> Option<Pause> {
        (self.paused && !self.lies(Lie::ClusterPauseIsHidden)).then(Pause::default)
    }

    pub fn listed_set(&self) -> Option<&NodeSet> {
        let lingering = self
            .former_set
            .as_deref()
            .filter(|_| self.lies(Lie::DeletedSetLingers));
        self.set.as_deref().or(lingering)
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
            self.publish(Object::Node(Arc::new(node.clone())), false);
            self.nodes.insert(node.name.clone(), node);
        }
    }

    pub fn delete_node(&mut self, name: &str) {
        if let Some(mut node) = self.nodes.remove(name) {
            node.resource_version = self.serial().to_string();
            self.publish(Object::Node(Arc::new(node)), true);
        }
    }

    /// The Node as a merge patch would leave it; `None` if it is gone or a precondition fails.
    pub fn patched(&self, name: &str, patch: &Value) -> Option<NodeView> {
        let (mut node, metadata) = (self.nodes.get(name)?.clone(), &patch["metadata"]);
        let differs = |key: &str, is: &str| metadata[key].as_str().is_some_and(|it| it != is);
        let is_another = differs("uid", &node.uid) && !self.lies(Lie::RecreatedNodesLookTheSame);
        if differs("resourceVersion", &node.resource_version) || is_another {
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
        self.put_set(set);
    }

    pub fn put_set(&mut self, mut set: NodeSet) -> Arc<NodeSet> {
        set.metadata.resource_version = Some(self.serial().to_string());
        let set = self.set.insert(Arc::new(set)).clone();
        self.publish(Object::Set(set.clone()), false);
        set
    }

    pub fn delete_set(&mut self) {
        self.former_set = self.set.take();
        if let Some(set) = self.former_set.clone() {
            self.publish(Object::Set(set), true);
        }
    }

    pub fn restore_set(&mut self) {
        if let Some(set) = self.set.take() {
            let mut set = NodeSet::new(SET, set.spec.clone());
            self.initialize(&mut set.metadata);
            self.put_set(set);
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

    pub fn replace_set_status(&mut self, update: NodeSet) -> Result<Arc<NodeSet>, ApiError> {
        let set = unless_changed(
            self.set.as_ref(),
            update.metadata.resource_version.as_deref(),
        )?;
        if let Some(status) = update.status.as_ref().filter(|_| self.options.trace) {
            let reasons = status.conditions.iter().map(|it| it.reason.as_str());
            self.log(format!("set: {}", reasons.collect::<Vec<_>>().join(" ")));
        }
        Ok(self.put_set(NodeSet {
            status: update.status,
            ..set
        }))
    }

    pub fn create_repair(&mut self, mut repair: NodeRepair) -> Result<NodeRepair, ApiError> {
        if self.repairs.contains_key(repair.name()) {
            return Err(refusal(409, Value::Null));
        }
        self.initialize(&mut repair.metadata);
        let (name, spec) = (repair.name(), &repair.spec);
        self.log(format!(
            "{name}: opened, {:?} {:?}",
            spec.trigger, spec.steps
        ));
        Ok(self.put_repair(repair))
    }

    /// A merge patch of the finalizers and annotations.
    pub fn patch_repair(&mut self, name: &str, patch: &Value) -> Result<NodeRepair, ApiError> {
        let metadata = &patch["metadata"];
        let mut repair =
            unless_changed(self.repairs.get(name), metadata["resourceVersion"].as_str())?;
        if let Ok(finalizers) =
            serde_json::from_value::<Vec<String>>(metadata["finalizers"].clone())
        {
            repair.metadata.finalizers = Some(finalizers).filter(|it| !it.is_empty());
        }
        for (key, value) in metadata["annotations"].as_object().into_iter().flatten() {
            repair
                .annotations_mut()
                .insert(key.clone(), value.as_str().unwrap_or_default().into());
        }
        for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
            match value.as_str() {
                Some(value) => repair.labels_mut().insert(key.clone(), value.into()),
                None => repair.labels_mut().remove(key),
            };
        }
        Ok(self.put_repair(repair))
    }

    pub fn replace_repair_status(&mut self, repair: NodeRepair) -> Result<NodeRepair, ApiError> {
        let stored = &unless_changed(
            self.repairs.get(repair.name()),
            repair.metadata.resource_version.as_deref(),
        )?;
        let told = |repair: &NodeRepair| {
            let status = repair.state();
            let why = status
                .summary()
                .map(|it| format!("{}: {}", it.reason, it.message));
            let decision = status.decision.map(|it| format!(" ({it:?})"));
            let (decision, why) = (decision.unwrap_or_default(), why.unwrap_or_default());
            let stages = Stage::ALL.iter().filter_map(|it| it.condition(status));
            let stages: Vec<_> = stages
                .map(|it| format!("{}={}", it.type_, it.reason))
                .collect();
            let (name, phase, slot) = (repair.name(), status.phase, status.slot);
            format!(
                "{name}: {phase:?}{decision}, {why} [{}] {slot:?}",
                stages.join(" ")
            )
        };
        if self.options.trace && told(stored) != told(&repair) {
            self.log(told(&repair));
        } else if self.options.trace && self.calm {
            // A write that shows nowhere else may be what keeps the world from coming to rest.
            let (was, is) = (json!(stored.status), json!(repair.status));
            let fields = is.as_object().into_iter().flatten();
            for (field, value) in fields.filter(|(field, value)| was[field] != **value) {
                self.log(format!("{}: {field} is {value}", repair.name()));
            }
        }
        Ok(self.put_repair(repair))
    }

    pub fn delete_repair(&mut self, name: &str) {
        if let Some(mut repair) = self.repair(name).filter(|it| !it.is_deleting()) {
            if repair.restored_from().is_some() && repair.finalizers().is_empty() {
                self.ledger.deleted_as_restored.push(name.into());
            }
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

    pub fn approve_all(&mut self) {
        let waiting = self.repairs.values().filter(|it| it.awaits_approval());
        for mut repair in Vec::from_iter(waiting.map(|it| (**it).clone())) {
            repair.spec.approved = true;
            repair.metadata.generation = repair.metadata.generation.map(|it| it + 1);
            self.put_repair(repair);
        }
    }

    pub fn repair(&self, name: &str) -> Option<NodeRepair> {
        self.repairs.get(name).map(|repair| (**repair).clone())
    }

    fn put_repair(&mut self, mut repair: NodeRepair) -> NodeRepair {
        repair.metadata.resource_version = Some(self.serial().to_string());
        let name = repair.name().to_owned();
        let gone = repair.is_deleting()
            && (repair.metadata.finalizers.is_none() || self.lies(Lie::FinalizersAreIgnored));
        let before = self.repairs.remove(&name);
        self.check_record(before.as_deref(), &repair, gone);
        let stored = Arc::new(repair.clone());
        self.repairs.extend((!gone).then(|| (name, stored.clone())));
        self.publish(Object::Repair(stored), gone);
        repair
    }
}
