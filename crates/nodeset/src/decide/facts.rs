//! What a set's decision can ask for, and what it can have done.

use std::collections::BTreeMap;
use std::sync::Arc;

use noderepair_api::NodeRepair;
use noderepair_cloud::Machine;
use noderepair_provisioning::deletion::ContentsByName;
use noderepair_provisioning::launch;
use noderepair_runtime::{Expires, Fact, Lifetime, Tried};
use noderepair_teardown::etcd::MemberHealth;

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// Every repair, and then proof that the cache has seen every change to the Nodes.
    Confirmation,
    /// Whether a new machine could join, and its version may.
    Launchable,
    Etcd,
    /// The set's machines; those that a launch has given a Node may be left out. Unless `fresh`,
    /// the last scan will do until the next is due.
    Machines {
        fresh: bool,
    },
    /// The version that the operator wrote into kubeadm's configuration, if it still stands.
    WrittenVersion,
    /// What the cluster has under this node name.
    Contents(String),
    /// About the launch with this token.
    Launch(String, launch::Query),
}

impl Expires for Query {
    fn lifetime(&self) -> Lifetime {
        match self {
            Self::Etcd => Lifetime::Quorum,
            Self::Launch(_, query) => query.lifetime(),
            _ => Lifetime::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Open(Vec<NodeRepair>),
    /// Each repair's name, and why.
    Withdraw(Vec<(String, String)>),
    /// Each Node's name and UID.
    Relabel(Vec<(String, String)>),
    /// Each Node as it was seen, and its new record of planned work.
    RecordWork(Vec<(noderepair_fleet::NodeView, Option<String>)>),
    /// Writes this version into kubeadm's configuration.
    SetVersion(String),
    Launch(String, launch::Action),
}

/// What one reconcile has read and tried.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub repairs: Fact<Vec<Arc<NodeRepair>>>,
    pub launchable: Fact<()>,
    pub etcd: Fact<MemberHealth>,
    pub machines: Fact<Arc<Vec<Machine>>>,
    pub fresh_machines: bool,
    pub written_version: Fact<Option<String>>,
    /// The host of all the set's unreachable nodes, if they share one that is lost.
    pub lost_host: Option<String>,
    pub contents: ContentsByName,
    pub launches: BTreeMap<String, launch::Facts>,
    pub tried: Tried<Action>,
}

impl Facts {
    /// Forgets one reading, so that a decision that needs it asks again.
    pub fn forget(&mut self, query: &Query) {
        match query {
            Query::Confirmation => self.repairs = None,
            Query::Launchable => self.launchable = None,
            Query::Etcd => self.etcd = None,
            Query::Machines { .. } => self.fresh_machines = false,
            Query::WrittenVersion => self.written_version = None,
            Query::Contents(name) => drop(self.contents.remove(name)),
            Query::Launch(token, query) => {
                let facts = self.launches.entry(token.clone()).or_default();
                facts.forget(query);
            }
        }
    }
}
