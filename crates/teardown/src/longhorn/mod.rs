//! What Longhorn has on one node. Its volumes have no node affinity, so only its own objects tell.

mod objects;

use std::collections::BTreeMap;

use noderepair_api::conditions::some_of;
use noderepair_api::keys;
use noderepair_runtime::Meta;
use serde::Deserialize;
use serde_json::{Value, json};

pub use objects::{Longhorn, is_installed};

const HOLDS_LAST: &str = "it holds the last replica of Longhorn volume";
const UNREADABLE: &str = "Longhorn's replicas cannot be read";

/// Empty where Longhorn is not installed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    pub node: Option<Node>,
    pub replicas: Vec<Replica>,
    /// Why nothing is known, if the API server refuses to tell.
    pub unreadable: Option<String>,
}

/// Longhorn's own Node object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Metadata {
    #[serde(flatten)]
    pub object: Meta,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSpec {
    pub allow_scheduling: bool,
    pub eviction_requested: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replica {
    pub object: Meta,
    /// Its volume, with the claim, in words.
    pub volume: String,
    /// One that has failed since may still hold the only data.
    pub was_healthy: bool,
    /// The other nodes that have a healthy replica of the volume.
    pub copies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    PatchNode(Meta, Value),
    DeleteReplica(Meta),
    DeleteNode(Meta),
}

/// Whether a machine is kept for this, going by the words of [`Host::reason_to_keep`].
pub fn is_cause(why: &str) -> bool {
    why.starts_with(HOLDS_LAST) || why.starts_with(UNREADABLE)
}

impl Host {
    /// Why the machine must be kept, if it must. Only a copy on a node that `will_last` counts.
    pub fn reason_to_keep(&self, will_last: impl Fn(&str) -> bool) -> Option<String> {
        if let Some(why) = &self.unreadable {
            return Some(format!("{UNREADABLE}: {}", why.trim_end_matches('.')));
        }
        let is_last =
            |it: &&Replica| it.was_healthy && !it.copies.iter().any(|node| will_last(node));
        let volumes = volumes(self.replicas.iter().filter(is_last));
        (!volumes.is_empty()).then(|| format!("{HOLDS_LAST} {volumes}"))
    }

    pub fn volumes(&self) -> String {
        volumes(self.replicas.iter())
    }

    /// Asks Longhorn to move the replicas away, unless somebody has.
    pub fn evacuate(&self, by: &str) -> Option<Action> {
        let node = self
            .node
            .as_ref()
            .filter(|it| !it.spec.eviction_requested || it.spec.allow_scheduling)?;
        let allowed = (node
            .metadata
            .annotations
            .get(keys::ALLOWED_SCHEDULING)
            .cloned())
        .unwrap_or(node.spec.allow_scheduling.to_string());
        let marks = json!({keys::EVACUATED_BY: by, keys::ALLOWED_SCHEDULING: allowed});
        Some(node.patch(
            marks,
            json!({"allowScheduling": false, "evictionRequested": true}),
        ))
    }

    /// Takes back this repair's request, and no other.
    pub fn take_back(&self, by: &str) -> Option<Action> {
        let node = self.node.as_ref()?;
        let mark = |key| node.metadata.annotations.get(key).map(String::as_str);
        let spec = json!({"allowScheduling": mark(keys::ALLOWED_SCHEDULING) == Some("true"), "evictionRequested": false});
        (mark(keys::EVACUATED_BY) == Some(by)).then(|| {
            node.patch(
                json!({keys::EVACUATED_BY: null, keys::ALLOWED_SCHEDULING: null}),
                spec,
            )
        })
    }

    /// The next thing to do for Longhorn to forget a retired node. It refuses the Node's deletion while
    /// that is schedulable or has replicas.
    pub fn forget(&self) -> Option<Action> {
        let node = self.node.as_ref()?;
        if node.spec.allow_scheduling {
            return Some(node.patch(json!({}), json!({"allowScheduling": false})));
        }
        let is_standing = |it: &&Meta| it.deletion_timestamp.is_none();
        match self.replicas.iter().map(|it| &it.object).find(is_standing) {
            Some(replica) => Some(Action::DeleteReplica(replica.clone())),
            None => Some(&node.metadata.object)
                .filter(|it| is_standing(it) && self.replicas.is_empty())
                .cloned()
                .map(Action::DeleteNode),
        }
    }
}

fn volumes<'a>(replicas: impl Iterator<Item = &'a Replica>) -> String {
    some_of(std::collections::BTreeSet::from_iter(
        replicas.map(|it| &it.volume),
    ))
}

impl Node {
    fn patch(&self, annotations: Value, spec: Value) -> Action {
        let object = &self.metadata.object;
        let metadata =
            json!({"resourceVersion": object.resource_version, "annotations": annotations});
        Action::PatchNode(object.clone(), json!({"metadata": metadata, "spec": spec}))
    }
}
