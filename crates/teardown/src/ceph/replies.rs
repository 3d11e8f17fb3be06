//! The parts of Ceph's and Rook's answers that decisions need. What decides safety has no default,
//! so that an answer of another shape is an error rather than an empty cluster.

use std::collections::BTreeMap;

use noderepair_runtime::Meta;
use serde::Deserialize;
use serde_json::Value;

use super::osd_names;

#[derive(Clone, Debug)]
pub(super) struct OsdMap {
    pub osds: Vec<OsdState>,
    pub tree: Tree,
}

/// `node ls osd`: the OSDs that last ran on each host. Under Rook that is the Node's name, whatever
/// the CRUSH map calls it.
pub(super) type OsdHosts = BTreeMap<String, Vec<u32>>;

/// An entry of `osd info`.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct OsdState {
    #[serde(rename = "osd")]
    pub id: u32,
    pub uuid: String,
    up: u8,
    #[serde(rename = "in")]
    in_: u8,
}

/// `osd tree`.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Tree {
    nodes: Vec<Bucket>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Bucket {
    name: String,
    #[serde(rename = "type")]
    type_: String,
    #[serde(default)]
    pub children: Vec<i64>,
}

impl OsdState {
    pub fn is_up(&self) -> bool {
        self.up != 0
    }

    pub fn is_in(&self) -> bool {
        self.in_ != 0
    }

    /// `osd destroy` keeps the number, and clears the UUID.
    pub fn is_destroyed(&self) -> bool {
        self.uuid.chars().all(|it| matches!(it, '0' | '-'))
    }
}

impl OsdMap {
    pub fn osd(&self, id: u32) -> Option<&OsdState> {
        self.osds.iter().find(|osd| osd.id == id)
    }

    fn hosts(&self) -> impl Iterator<Item = &Bucket> {
        self.tree.nodes.iter().filter(|it| it.type_ == "host")
    }

    pub fn host(&self, name: &str) -> Option<&Bucket> {
        self.hosts().find(|it| it.name == name)
    }

    pub fn host_of(&self, id: u32) -> Option<&str> {
        let host = self.hosts().find(|it| it.children.contains(&id.into()))?;
        Some(&host.name)
    }

    pub fn under(&self, host: &str) -> Vec<&OsdState> {
        let children = self.host(host).map_or(&[][..], |it| &it.children);
        let here = |osd: &&OsdState| children.contains(&osd.id.into()) && !osd.is_destroyed();
        self.osds.iter().filter(here).collect()
    }
}

/// `quorum_status`.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Quorum {
    pub quorum_names: Vec<String>,
    pub monmap: MonitorMap,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct MonitorMap {
    pub mons: Vec<Monitor>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Monitor {
    pub name: String,
}

/// `osd ok-to-stop` or `mon ok-to-stop`.
#[derive(Clone, Debug)]
pub(super) enum Verdict {
    Ok,
    Refused(String),
}

/// `osd safe-to-destroy`, which exits with 0 whether or not it is safe.
#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Safety {
    pub safe_to_destroy: Vec<u32>,
    #[serde(default)]
    active: Vec<u32>,
    #[serde(default)]
    missing_stats: Vec<u32>,
    #[serde(default)]
    stored_pgs: Vec<u32>,
    #[serde(skip)]
    refusal: Option<String>,
}

impl Safety {
    pub fn refused(words: String) -> Self {
        Self {
            refusal: Some(words),
            ..Self::default()
        }
    }

    pub fn objections(&self) -> String {
        let lists = [
            ("placement groups are still mapped to", &self.active),
            (
                "not every placement group is active+clean, and there are no statistics from",
                &self.missing_stats,
            ),
            (
                "not every placement group is active+clean, and data was last seen on",
                &self.stored_pgs,
            ),
        ];
        let objections: Vec<_> = lists
            .into_iter()
            .filter(|(_, ids)| !ids.is_empty())
            .map(|(words, ids)| format!("{words} {}", osd_names(ids)))
            .chain(self.refusal.clone())
            .collect();
        if objections.is_empty() {
            return "it gives no reason".into();
        }
        objections.join("; ")
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct CephCluster {
    pub metadata: Meta,
    #[serde(default)]
    spec: Value,
}

impl CephCluster {
    /// The entries of `spec.storage.nodes`, unless Rook ignores them.
    pub fn storage_nodes(&self) -> &[Value] {
        let storage = &self.spec["storage"];
        match storage["nodes"].as_array() {
            Some(nodes) if storage["useAllNodes"] != true => nodes,
            _ => &[],
        }
    }
}
