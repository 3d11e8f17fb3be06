//! Times changes by a watch, since polling would both blur the figures and load the API server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use kube::api::WatchEvent;
use noderepair_sandbox::Sandbox;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::AbortHandle;

pub const REPAIRS: &str = "/apis/noderepair.dev/v1alpha1/noderepairs?";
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
    /// Records from now on. `collection` is a path that ends in `?`, or in a query.
    pub async fn start(sb: &Sandbox, collection: &str) -> Result<Self> {
        let (client, collection) = (sb.client().clone(), collection.to_owned());
        let get =
            move |query: &str| http::Request::get(format!("{collection}&{query}")).body(Vec::new());
        // Version 0 is the API server's cache, which a watch can always start from.
        let mut last: Value = client.request(get("resourceVersion=0")?).await?;
        let watch_after = move |object: &Value| {
            let version = object["metadata"]["resourceVersion"].as_str();
            let query = format!("watch=true&resourceVersion={}", version.unwrap_or_default());
            let (client, request) = (client.clone(), get(&query));
            async move { anyhow::Ok(client.request_events(request?).await?.boxed()) }
        };
        let mut events = watch_after(&last).await?;
        let (sender, sightings) = unbounded_channel();
        let task = tokio::spawn(async move {
            loop {
                let (deleted, object) = match events.next().await.transpose()? {
                    Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                        (false, object)
                    }
                    Some(WatchEvent::Deleted(object)) => (true, object),
                    Some(WatchEvent::Bookmark(_)) => continue,
                    Some(WatchEvent::Error(status)) => return Err::<(), _>(anyhow!(status)),
                    // The API server ends a watch that falls behind a burst of changes.
                    None => {
                        events = watch_after(&last).await?;
                        continue;
                    }
                };
                last = Value::clone(&object);
                let _ = sender.send(Sighting {
                    at: Instant::now(),
                    deleted,
                    object,
                });
            }
        });
        Ok(Self {
            sightings,
            task: task.abort_handle(),
        })
    }

    pub async fn pods_on(sb: &Sandbox, node: &str) -> Result<Self> {
        Self::start(
            sb,
            &format!("/api/v1/pods?fieldSelector=spec.nodeName={node}"),
        )
        .await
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
