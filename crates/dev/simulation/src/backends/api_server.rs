//! Nodes, NodeSets and NodeRepairs.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ObjectReference;
use kube_runtime::events::Event;
use noderepair_api::{Amount, NodeRepair, NodeSet};
use noderepair_fleet::{KuredLock, NodeView};
use noderepair_runtime::{ApiError, ApiServer, KubeletLease, Pause, Source};
use serde_json::Value;

use super::{Kind, Model};
use crate::scenario::Lie;
use crate::world::World;
use crate::world::api::refusal;
use crate::world::promises::Effect;

type Result<T> = std::result::Result<T, ApiError>;

/// The set as the API server shows it.
pub fn shown(set: &NodeSet, world: &World) -> NodeSet {
    let mut set = set.clone();
    if world.lies(Lie::BreakerHasNoLimit) {
        set.spec.limits.max_unhealthy = Amount::Percent(100);
    }
    if world.lies(Lie::EditedStepsAreHidden) {
        set.spec
            .repair
            .steps
            .clone_from(&world.scenario.set.spec.repair.steps);
    }
    if world.lies(Lie::WindowsAreHidden) {
        set.spec.maintenance.windows.clear();
    }
    if world.lies(Lie::ApprovalIsHidden) {
        set.spec.repair.approval.clear();
    }
    set.spec.paused &= !world.lies(Lie::PauseIsHidden);
    set
}

fn read_node(world: &mut World, name: &str) -> Option<NodeView> {
    let (mut node, lies) = (
        world.nodes.get(name).cloned(),
        world.lies(Lie::RecreatedNodesLookTheSame),
    );
    let caller = &world.caller;
    if let Some(repair) =
        (caller.repair.as_ref().or(caller.began_with.as_ref())).filter(|it| it.node_name() == name)
    {
        let target = &repair.state().target;
        let host = world.host_of.get(&target.node_uid).filter(|_| lies);
        if let Some(node) = node.as_mut()
            && host.is_some()
            && host != world.host_of.get(&node.uid)
        {
            node.uid.clone_from(&target.node_uid);
            node.provider_id.clone_from(&target.provider_id);
        }
        world.caller.read_node_at = world.now;
    }
    node
}

impl Model {
    async fn write_repair(
        &self,
        write: impl FnOnce(&mut World) -> Result<NodeRepair> + Send + 'static,
    ) -> Result<NodeRepair> {
        let call = |world: &mut World| {
            let repair = world.write(write)??;
            world.caller.saw(&repair);
            Ok(repair)
        };
        self.send(Kind::Store, call).await
    }
}

#[async_trait]
impl ApiServer for Model {
    async fn get_node(&self, name: &str) -> Result<Option<NodeView>> {
        let name = name.to_owned();
        self.read(move |world| read_node(world, &name)).await
    }

    async fn patch_node(&self, name: &str, patch: Value) -> Result<NodeView> {
        let name = name.to_owned();
        let call = move |world: &mut World| {
            world.check_effect(Effect::PatchNode(&name, &patch));
            let applies = world.patched(&name, &patch).is_some();
            world.write(|world| world.patch_node(&name, &patch))?;
            (applies.then(|| read_node(world, &name)).flatten())
                .ok_or_else(|| refusal(409, Value::Null))
        };
        self.send(Kind::Effect, call).await
    }

    async fn delete_node(&self, name: &str, uid: &str) -> Result<()> {
        let (name, uid) = (name.to_owned(), uid.to_owned());
        let call = move |world: &mut World| {
            world.check_effect(Effect::DeleteNode);
            world.write(|world| {
                if world.nodes.get(&name).is_some_and(|node| node.uid == uid) {
                    world.delete_node(&name);
                }
            })
        };
        self.send(Kind::Effect, call).await
    }

    async fn nodes_version(&self, source: Source) -> Result<String> {
        let read = move |world: &mut World| match source {
            Source::Etcd => world.revision(),
            Source::WatchCache => world.nodes_version.clone(),
        };
        self.read(read).await
    }

    async fn list_node_versions(&self) -> Result<(Vec<String>, String)> {
        let read = |world: &mut World| {
            let versions = world.nodes.values().map(|it| it.resource_version.clone());
            (versions.collect(), world.revision())
        };
        self.read(read).await
    }

    fn restart_node_watch(&self) {
        self.state().wants_node_list = true;
    }

    async fn kubelet_lease(&self, _: &str) -> Result<Option<KubeletLease>> {
        self.unmodelled("a kubelet's Lease").await
    }

    async fn get_set(&self, _: &str) -> Result<Option<NodeSet>> {
        let read = |world: &mut World| {
            world.caller.read_set_at = Some(world.now);
            Some(shown(world.listed_set()?, world))
        };
        self.read(read).await
    }

    async fn replace_set_status(&self, set: &NodeSet) -> Result<NodeSet> {
        let set = set.clone();
        let call = |world: &mut World| {
            let stored = world.write(|world| world.replace_set_status(set))??;
            Ok(shown(&stored, world))
        };
        self.send(Kind::Store, call).await
    }

    async fn get_repair(&self, name: &str) -> Result<Option<NodeRepair>> {
        let name = name.to_owned();
        self.read(move |world| world.repair(&name).inspect(|it| world.caller.saw(it)))
            .await
    }

    async fn list_repairs(&self) -> Result<Vec<Arc<NodeRepair>>> {
        let read = |world: &mut World| {
            let repairs = world
                .repairs
                .values()
                .filter(|_| !world.lies(Lie::RivalsAreHidden));
            repairs.cloned().collect()
        };
        self.read(read).await
    }

    async fn repairs_version(&self) -> Result<String> {
        self.read(|world| world.revision()).await
    }

    async fn create_repair(&self, repair: &NodeRepair) -> Result<NodeRepair> {
        let repair = repair.clone();
        self.send(Kind::Effect, |world| {
            world.write(|world| world.create_repair(repair))?
        })
        .await
    }

    async fn patch_repair(&self, name: &str, patch: Value) -> Result<NodeRepair> {
        let name = name.to_owned();
        self.write_repair(move |world| world.patch_repair(&name, &patch))
            .await
    }

    async fn replace_repair_status(&self, repair: &NodeRepair) -> Result<NodeRepair> {
        let repair = repair.clone();
        self.write_repair(|world| world.replace_repair_status(repair))
            .await
    }

    async fn delete_repair(&self, _: &str, _: &str) -> Result<()> {
        self.unmodelled("pruning").await
    }

    async fn get_pause(&self) -> Result<Option<Pause>> {
        self.read(|world| world.listed_pause()).await
    }

    async fn leader(&self) -> Result<Option<String>> {
        self.read(|world| Some(world.leader.clone())).await
    }

    async fn kured_locks(&self) -> Result<Vec<KuredLock>> {
        Ok(Vec::new())
    }

    async fn cluster_id(&self) -> Result<String> {
        Ok("cluster".into())
    }

    async fn server_version(&self) -> Result<String> {
        self.unmodelled("a template with a version").await
    }

    fn publish(&self, _: ObjectReference, _: Event) {}
}
