//! Rook's Ceph: what a node holds, whether it may stop, and the purge of its OSDs.
//!
//! [`discover`], [`may_stop`] and [`purge()`] are pure. [`observe`] and [`act`] do what they ask for.

mod calls;
mod claims;
mod daemons;
mod exec;
mod placement;
mod purge;
mod replies;
mod rook;
mod stop;
#[cfg(test)]
mod tests;
mod toolbox;

use std::collections::BTreeMap;

use itertools::Itertools;
use noderepair_api::Target;
use noderepair_fleet::Wait;
use noderepair_runtime::{Fact, Meta, Tried, known};
use serde_json::Value;

pub use self::calls::{act, observe};
pub use self::daemons::{Daemon, Role, discover};
pub use self::exec::Output;
pub use self::placement::Pin;
pub use self::purge::{inventory, purge, unanswered};
pub use self::replies::CephCluster;
use self::replies::{OsdHosts, OsdMap, Quorum, Safety, Verdict};
pub use self::rook::Rook;
pub use self::stop::may_stop;

pub type Flow<T> = noderepair_runtime::Flow<T, Query, Action>;

/// A namespace holds one Ceph cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// Rook's OSD and monitor Deployments, and their pods.
    Daemons,
    CephClusters {
        namespace: String,
    },
    Objects {
        namespace: String,
        kind: Kind,
    },
    OsdMap {
        namespace: String,
    },
    OsdHosts {
        namespace: String,
    },
    Quorum {
        namespace: String,
    },
    OkToStop {
        namespace: String,
        group: Group,
    },
    SafeToDestroy {
        namespace: String,
        ids: Vec<u32>,
    },
}

/// What Rook makes for an OSD on PersistentVolumeClaims, besides its Deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Claim,
    PrepareJob,
}

/// Daemons that would stop together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Osds(Vec<u32>),
    Monitors(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    MarkOut {
        namespace: String,
        ids: Vec<u32>,
    },
    Purge {
        namespace: String,
        id: u32,
        uuid: String,
    },
    RemoveCrushHost {
        namespace: String,
        host: String,
    },
    DeleteDeployment {
        namespace: String,
        name: String,
        uid: String,
        version: String,
    },
    Delete {
        namespace: String,
        kind: Kind,
        name: String,
        uid: String,
    },
    /// Writes `spec.storage.nodes` of this version of a CephCluster.
    SetStorageNodes {
        namespace: String,
        name: String,
        version: String,
        nodes: Vec<Value>,
    },
}

impl Action {
    fn namespace(&self) -> &str {
        match self {
            Self::MarkOut { namespace, .. }
            | Self::Purge { namespace, .. }
            | Self::RemoveCrushHost { namespace, .. }
            | Self::DeleteDeployment { namespace, .. }
            | Self::Delete { namespace, .. }
            | Self::SetStorageNodes { namespace, .. } => namespace,
        }
    }
}

type Readings<Key, T> = BTreeMap<Key, Result<T, Wait>>;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    daemons: Fact<Vec<Daemon>>,
    clusters: Readings<String, Vec<CephCluster>>,
    objects: Readings<(String, Kind), Vec<Meta>>,
    osd_maps: Readings<String, OsdMap>,
    osd_hosts: Readings<String, OsdHosts>,
    quorums: Readings<String, Quorum>,
    verdicts: Readings<(String, Group), Verdict>,
    safety: Readings<(String, Vec<u32>), Safety>,
    pub tried: Tried<Action>,
}

impl Facts {
    /// What a reconcile reads on a cluster that runs no Rook.
    pub fn without_rook() -> Self {
        Self {
            daemons: Some(Ok(Vec::new())),
            ..Self::default()
        }
    }

    /// Keeps only what was tried.
    pub fn forget_readings(&mut self) {
        *self = Self {
            tried: std::mem::take(&mut self.tried),
            ..Self::default()
        };
    }

    /// Whether a map that has been read shows one of the node's OSDs up.
    pub fn sees_up(&self, target: &Target) -> bool {
        target.osds.iter().any(|osd| {
            let map = self.osd_map(&osd.namespace).continue_value();
            let state = map.and_then(|map| map.osd(osd.id));
            state.is_some_and(|state| state.uuid == osd.uuid && state.is_up())
        })
    }

    fn daemons(&self) -> Flow<&[Daemon]> {
        known(self.daemons.as_ref(), Query::Daemons).map_continue(Vec::as_slice)
    }

    fn clusters(&self, namespace: &str) -> Flow<&Vec<CephCluster>> {
        let (reading, namespace) = (self.clusters.get(namespace), namespace.into());
        known(reading, Query::CephClusters { namespace })
    }

    fn objects(&self, namespace: &str, kind: Kind) -> Flow<&Vec<Meta>> {
        let namespace = namespace.to_owned();
        let reading = self.objects.get(&(namespace.clone(), kind));
        known(reading, Query::Objects { namespace, kind })
    }

    fn osd_map(&self, namespace: &str) -> Flow<&OsdMap> {
        let (reading, namespace) = (self.osd_maps.get(namespace), namespace.into());
        known(reading, Query::OsdMap { namespace })
    }

    fn osd_hosts(&self, namespace: &str) -> Flow<&OsdHosts> {
        let (reading, namespace) = (self.osd_hosts.get(namespace), namespace.into());
        known(reading, Query::OsdHosts { namespace })
    }

    fn quorum(&self, namespace: &str) -> Flow<&Quorum> {
        let (reading, namespace) = (self.quorums.get(namespace), namespace.into());
        known(reading, Query::Quorum { namespace })
    }

    fn verdict(&self, namespace: &str, group: Group) -> Flow<&Verdict> {
        let namespace = namespace.to_owned();
        let reading = self.verdicts.get(&(namespace.clone(), group.clone()));
        known(reading, Query::OkToStop { namespace, group })
    }

    fn safety(&self, namespace: &str, ids: Vec<u32>) -> Flow<&Safety> {
        let namespace = namespace.to_owned();
        let reading = self.safety.get(&(namespace.clone(), ids.clone()));
        known(reading, Query::SafeToDestroy { namespace, ids })
    }
}

/// As in `osd.0, osd.3`.
fn osd_names(ids: &[u32]) -> String {
    ids.iter().map(|id| format!("osd.{id}")).join(", ")
}

/// For a table's column.
fn osd_count(ids: &[u32]) -> String {
    match ids {
        [_] => osd_names(ids),
        _ => format!("{} OSDs", ids.len()),
    }
}
