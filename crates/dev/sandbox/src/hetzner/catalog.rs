//! What a server can be made of.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::machine::Image;

pub const SERVER_TYPES: [&str; 12] = [
    "cx23", "cx33", "cx43", "cx53", "cpx22", "cpx32", "cpx42", "cax11", "cax21", "cax31", "ccx13",
    "ccx23",
];
pub const LOCATIONS: [&str; 6] = ["fsn1", "nbg1", "hel1", "ash", "hil", "sin"];
const IMAGES: [&str; 4] = ["ubuntu-22.04", "ubuntu-24.04", "debian-12", "debian-13"];
const FIRST_RESOURCE_ID: u64 = 7001;

/// A kind of thing that a new server can refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// A private network.
    Network,
    /// A firewall.
    Firewall,
    /// A placement group.
    PlacementGroup,
    /// An SSH key.
    SshKey,
}

impl Resource {
    pub(super) fn from_collection(name: &str) -> Option<Self> {
        match name {
            "networks" => Some(Self::Network),
            "firewalls" => Some(Self::Firewall),
            "placement_groups" => Some(Self::PlacementGroup),
            "ssh_keys" => Some(Self::SshKey),
            _ => None,
        }
    }
}

/// The entries of a list that Hetzner itself keeps.
pub fn entries(names: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = Value> {
    (1..)
        .zip(names)
        .map(|(id, name)| json!({"id": id, "name": name.as_ref()}))
}

pub struct Catalog {
    pub images: BTreeMap<String, Image>,
    pub sold_out: BTreeMap<String, bool>,
    pub in_maintenance: BTreeSet<String>,
    resources: Vec<(Resource, Value)>,
}

impl Catalog {
    pub fn new() -> Self {
        Self {
            images: IMAGES.map(|name| (name.into(), Image::Working)).into(),
            sold_out: BTreeMap::new(),
            in_maintenance: BTreeSet::new(),
            resources: Vec::new(),
        }
    }

    pub fn add(&mut self, kind: Resource, name: &str) -> u64 {
        let id = FIRST_RESOURCE_ID + self.resources.len() as u64;
        self.resources
            .push((kind, json!({"id": id, "name": name, "labels": {}})));
        id
    }

    pub fn list(&self, kind: Resource) -> impl Iterator<Item = &Value> {
        self.resources
            .iter()
            .filter(move |(it, _)| *it == kind)
            .map(|(_, resource)| resource)
    }

    /// Only SSH keys may be referred to by name.
    pub fn contains(&self, kind: Resource, reference: &Value) -> bool {
        self.list(kind).any(|it| {
            it["id"] == *reference || (kind == Resource::SshKey && it["name"] == *reference)
        })
    }
}
