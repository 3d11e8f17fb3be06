//! Pods and their budget.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use noderepair_pods::{Budget, NodeWatch, OnChange, Pod, PodRef, Pods};
use noderepair_runtime::ApiError;

use super::{Kind, Model};
use crate::world::World;
use crate::world::promises::Effect;

struct Watch {
    model: Model,
    node: String,
    /// The scheduler calls it for as long as this lives.
    _on_change: OnChange,
}

#[async_trait]
impl Pods for Model {
    async fn list(&self, node: &str) -> Result<Vec<Pod>, ApiError> {
        let node = node.to_owned();
        self.read(move |world| world.pods_on(&node)).await
    }

    async fn budgets(&self) -> Result<Vec<Budget>, ApiError> {
        self.read(|world| vec![world.budget()]).await
    }

    async fn evict(&self, pod: &PodRef, dry_run: bool) -> Result<(), ApiError> {
        if dry_run {
            return self.unmodelled("a pod that keeps coming back").await;
        }
        let uid = pod.uid.clone();
        let call = move |world: &mut World| {
            world.check_effect(Effect::Evict(&uid));
            world.write(|world| world.evict(&uid))?
        };
        self.send(Kind::Effect, call).await
    }

    async fn patch(&self, _: &PodRef, _: serde_json::Value) -> Result<(), ApiError> {
        self.unmodelled("a surge").await
    }

    async fn owner(&self, _: &Pod) -> Result<Option<noderepair_pods::surge::Owner>, ApiError> {
        self.unmodelled("a Deployment").await
    }

    async fn delete(&self, pod: &PodRef, grace_seconds: Option<u32>) -> Result<(), ApiError> {
        let uid = pod.uid.clone();
        let call = move |world: &mut World| {
            if grace_seconds == Some(0) {
                world.check_effect(Effect::ForceDeletePod(&uid));
                world.write(|world| world.force_delete(&uid))
            } else {
                world.check_effect(Effect::DeletePod(&uid));
                world.write(|world| world.terminate(&uid))
            }
        };
        self.send(Kind::Effect, call).await
    }

    fn watch(&self, node: &str, on_change: OnChange) -> Box<dyn NodeWatch> {
        self.state().pod_watches.push(Arc::downgrade(&on_change));
        Box::new(Watch {
            model: self.clone(),
            node: node.into(),
            _on_change: on_change,
        })
    }
}

#[async_trait]
impl NodeWatch for Watch {
    // The model's watch has no list to begin early, and no events to spare.
    fn start(&self) {}
    fn suspend(&self) {}

    async fn pods_and_budgets(&self) -> Result<(Vec<Arc<Pod>>, Vec<Arc<Budget>>), ApiError> {
        let node = self.node.clone();
        let cached = move |world: &mut World| {
            let pods = world.pods_on(&node).into_iter().map(Arc::new);
            Ok((pods.collect(), vec![Arc::new(world.budget())]))
        };
        self.model.send(Kind::Local(Duration::ZERO), cached).await
    }

    async fn attached_volumes(&self, _: &[Arc<Pod>]) -> Result<Vec<String>, ApiError> {
        Ok(Vec::new())
    }
}
