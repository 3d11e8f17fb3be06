//! The cluster-wide pause: a ConfigMap that no chart renders, so that no sync undoes it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use noderepair_api::conditions::shorten;
use serde::Deserialize;
use tokio::sync::Notify;

use crate::watch::Update;
use crate::{ApiError, Change, Cluster, Collection, Meta, Named};

/// In the operator's namespace. Everything is paused while it exists.
pub const PAUSE: &str = "noderepair-pause";

#[derive(Clone, Deserialize)]
struct Pause {
    metadata: Meta,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Named for Pause {
    fn uid(&self) -> &str {
        &self.metadata.uid
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Cluster {
    fn pauses(&self) -> Collection<Pause> {
        Collection::within::<ConfigMap>(&self.client, &self.namespace)
            .fields(&format!("metadata.name={PAUSE}"))
    }

    fn note_pause(&self, pause: Option<&Pause>) -> bool {
        let reason = pause.map(|pause| {
            pause
                .data
                .get("reason")
                .filter(|reason| !reason.is_empty())
                .map_or("no reason given".into(), |reason| shorten(reason, 200))
        });
        let changed = self.fleet.write().set_pause(reason.clone(), self.now());
        if changed {
            match reason {
                Some(reason) => tracing::warn!(reason, "the cluster is paused"),
                None => tracing::info!("the cluster has resumed; health timers start again"),
            }
            self.announce(&Change::Everything);
        }
        changed
    }

    pub(crate) async fn watch_pause(&self) {
        let note = |update: Update<Pause>| match update {
            Update::Listed(pauses, _) => drop(self.note_pause(pauses.first())),
            Update::Changed(pause) => drop(self.note_pause(Some(&pause))),
            Update::Deleted(_) => drop(self.note_pause(None)),
            // Each side effect reads the pause for itself.
            Update::Lost(_) => {}
        };
        self.pauses()
            .follow(self.watch_period, &Notify::new(), note)
            .await;
    }

    /// An emergency stop must not depend on a watch. Says whether the model was behind.
    pub(crate) async fn reread_pause(&self) -> Result<bool, ApiError> {
        Ok(self.note_pause(self.pauses().get(PAUSE).await?.as_ref()))
    }
}
