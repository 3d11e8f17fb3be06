//! Times changes by a watch, since polling would both blur the figures and load the API server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube_runtime::watcher::{Config, Event, watcher};
use noderepair_sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::AbortHandle;

const PATIENCE: Duration = Duration::from_secs(180);

pub struct Sighting {
    pub at: Instant,
    pub deleted: bool,
    pub object: Value,
}

pub struct Recording {
    sightings: UnboundedReceiver<Sighting>,
    task: AbortHandle,
}

impl Recording {
    pub async fn repairs(sb: &Sandbox) -> Result<Self> {
        let kind = GroupVersionKind::gvk("noderepair.dev", "v1alpha1", "NodeRepair");
        Self::start(sb, &ApiResource::from_gvk(&kind), Config::default()).await
    }

    pub async fn pods(sb: &Sandbox) -> Result<Self> {
        Self::start(sb, &ApiResource::erase::<Pod>(&()), Config::default()).await
    }

    pub async fn pods_on(sb: &Sandbox, node: &str) -> Result<Self> {
        let on_node = Config::default().fields(&format!("spec.nodeName={node}"));
        Self::start(sb, &ApiResource::erase::<Pod>(&()), on_node).await
    }

    /// Records from now on.
    async fn start(sb: &Sandbox, resource: &ApiResource, config: Config) -> Result<Self> {
        let api = Api::<DynamicObject>::all_with(sb.client().clone(), resource);
        // The list comes from the API server's cache, which a watch can always start from.
        let mut events = watcher(api, config.any_semantic()).boxed();
        while !matches!(events.try_next().await?, Some(Event::InitDone) | None) {}
        let (sender, sightings) = unbounded_channel();
        let task = tokio::spawn(async move {
            loop {
                let (deleted, object) = match events.next().await {
                    Some(Ok(Event::Apply(object))) => (false, object),
                    Some(Ok(Event::Delete(object))) => (true, object),
                    // After an error or a new list, the times would be wrong.
                    _ => return,
                };
                let _ = sender.send(Sighting {
                    at: Instant::now(),
                    deleted,
                    object: json!(object),
                });
            }
        });
        Ok(Self {
            sightings,
            task: task.abort_handle(),
        })
    }

    /// Goes through the changes in order, up to the first that is wanted.
    pub async fn until(
        &mut self,
        what: &str,
        mut wanted: impl FnMut(&Sighting) -> bool,
    ) -> Result<Sighting> {
        loop {
            let next = tokio::time::timeout(PATIENCE, self.sightings.recv()).await;
            let sighting = next.ok().flatten();
            let sighting = sighting.with_context(|| format!("waited in vain for {what}"))?;
            if wanted(&sighting) {
                return Ok(sighting);
            }
        }
    }

    pub async fn until_phase(&mut self, node: &str, phase: &str) -> Result<Instant> {
        let reached = |it: &Sighting| it.node() == node && it.phase() == phase && !it.deleted;
        let what = format!("the repair of {node} to be {phase}");
        Ok(self.until(&what, reached).await?.at)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sighting {
    /// The node of a pod or of a repair.
    pub fn node(&self) -> &str {
        self.object["spec"]["nodeName"].as_str().unwrap_or_default()
    }

    pub fn phase(&self) -> &str {
        self.object["status"]["phase"].as_str().unwrap_or_default()
    }
}
