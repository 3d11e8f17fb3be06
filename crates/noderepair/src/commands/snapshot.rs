//! One reading of the cluster, put into the operator's own model.

use std::sync::Arc;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use noderepair_api::{NodeRepair, NodeSet, Phase, Time, conditions};
use noderepair_fleet::{Fleet, NodeView};
use noderepair_runtime::Collection;
use serde::de::DeserializeOwned;

use super::Session;
use super::output::remark;
use super::pause::Pause;

pub struct Snapshot {
    pub now: Time,
    /// Its timers have only just begun, so it says who belongs where, but not what is due.
    pub fleet: Fleet,
    /// Oldest first.
    pub repairs: Vec<NodeRepair>,
    pub pause: Option<Pause>,
}

impl Snapshot {
    pub async fn read(session: &Session) -> Result<Self> {
        let sets = readable::<NodeSet>(session).await?;
        let repairs = repairs(session).await?;
        let nodes = Collection::<NodeView>::all::<Node>(&session.client);
        let (mut fleet, now) = (Fleet::default(), chrono::Utc::now());
        for node in nodes.list().await? {
            fleet.update_node(node, now);
        }
        for set in sets {
            fleet.update_set(Arc::new(set), now);
        }
        for repair in &repairs {
            fleet.note_repair(repair, None);
        }
        fleet.review(now);
        Ok(Self {
            now,
            fleet,
            repairs,
            pause: Pause::read(session).await?,
        })
    }

    pub fn sets(&self) -> impl Iterator<Item = &NodeSet> {
        self.fleet.sets().map(|(_, set)| &*set.object)
    }

    /// The sets that select a node, or the one from which it has vanished.
    pub fn sets_of(&self, node: &str) -> Vec<&NodeSet> {
        let vanished = self.fleet.vanished(node).map(|(set, _)| set);
        let names = self.fleet.sets_of(node).chain(vanished);
        names
            .filter_map(|name| Some(&*self.fleet.set(name)?.object))
            .collect()
    }

    pub fn repairs_of(&self, node: &str) -> Vec<&NodeRepair> {
        let repairs = self.repairs.iter();
        repairs.filter(|it| it.node_name() == node).collect()
    }
}

/// Oldest first.
pub async fn repairs(session: &Session) -> Result<Vec<NodeRepair>> {
    let mut repairs = readable::<NodeRepair>(session).await?;
    repairs.sort_by(|one, other| one.seniority().cmp(&other.seniority()));
    Ok(repairs)
}

/// Whether the repair has not ended, or has failed and still holds its node.
pub fn is_open(repair: &NodeRepair) -> bool {
    !repair.phase().is_final()
        || (repair.phase() == Phase::Failed && repair.state().released_at.is_none())
}

pub fn is_stalled(repair: &NodeRepair) -> bool {
    conditions::is_true(&repair.state().conditions, conditions::STALLED)
}

pub fn set_condition<'a>(set: &'a NodeSet, type_: &str) -> Option<&'a Condition> {
    conditions::find(&set.status.as_ref()?.conditions, type_)
}

async fn readable<K>(session: &Session) -> Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
{
    let kind = K::kind(&());
    let listed = match session.all::<DeserializeGuard<K>>().list().await {
        Err(error) if error.is_not_found() => bail!(
            "the {kind} kind is not installed; install it with: {} crds | kubectl apply --server-side -f -",
            session.program
        ),
        listed => listed?,
    };
    let mut objects = Vec::new();
    for object in listed {
        let name = object.name_any();
        match object.0.map_err(|invalid| invalid.error) {
            Ok(object) => objects.push(object),
            Err(flaw) => remark(format_args!("warning: {kind} {name} is ignored: {flaw}")),
        }
    }
    Ok(objects)
}

/// All of them or none, so that a slip in one name changes nothing.
pub async fn named_repairs(session: &Session, names: Vec<String>) -> Result<Vec<NodeRepair>> {
    let mut found = Vec::new();
    for name in &super::distinct(names) {
        let Some(repair) = session.all::<NodeRepair>().get(name).await? else {
            let mut meant = repairs(session).await?;
            meant.retain(|it| it.node_name() == name && is_open(it));
            if meant.is_empty() {
                bail!("there is no NodeRepair {name}");
            }
            let meant = conditions::some_of(meant.iter().map(NodeRepair::name));
            bail!("there is no NodeRepair {name}; the node of that name has {meant}");
        };
        found.push(repair);
    }
    Ok(found)
}
