//! Descriptions of machines to add.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub(crate) fn random_uuid() -> String {
    let hex = hex::encode(rand::random::<[u8; 16]>());
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}

/// A machine, and the Node that it registers.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub(crate) name: String,
    pub(crate) zone: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) taints: Vec<Value>,
    pub(crate) provider_id: ProviderId,
    pub(crate) system_uuid: String,
    pub(crate) version: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum ProviderId {
    Own,
    /// From the Node's name, as k3s's own cloud controller gives it.
    K3s,
    Absent,
    Other(String),
}

impl NodeSpec {
    /// A node in zone `fsn1` with only the labels that a kubelet and a cloud controller set.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            zone: "fsn1".into(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            taints: Vec::new(),
            provider_id: ProviderId::Own,
            system_uuid: random_uuid(),
            version: None,
        }
    }

    /// The same, labelled `pool=workers`.
    pub fn worker(name: impl Into<String>) -> Self {
        Self::new(name).label("pool", "workers")
    }

    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes another name from its present one.
    pub fn rename(mut self, rename: impl FnOnce(&str) -> String) -> Self {
        self.name = rename(&self.name);
        self
    }

    /// Sets the zone label, and the server's location.
    pub fn zone(self, zone: &str) -> Self {
        Self {
            zone: zone.into(),
            ..self
        }
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    /// Adds a taint.
    pub fn taint(mut self, key: &str, effect: &str) -> Self {
        self.taints
            .retain(|it| it["key"] != key || it["effect"] != effect);
        self.taints.push(json!({"key": key, "effect": effect}));
        self
    }

    /// Sets the version that the kubelet reports, such as `v1.32.0`. The default is the API server's.
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Registers with this providerID in place of the server's own.
    pub fn provider_id(self, id: &str) -> Self {
        Self {
            provider_id: ProviderId::Other(id.into()),
            ..self
        }
    }

    /// Sets the UUID that its firmware reports. The default is a random one.
    pub fn system_uuid(self, uuid: &str) -> Self {
        Self {
            system_uuid: uuid.into(),
            ..self
        }
    }

    /// Registers with no providerID.
    pub fn without_provider_id(self) -> Self {
        Self {
            provider_id: ProviderId::Absent,
            ..self
        }
    }
}
