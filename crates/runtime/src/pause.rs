//! The cluster-wide pause: a ConfigMap that no chart renders, so that no sync undoes it.

use std::collections::BTreeMap;

use noderepair_api::conditions::shorten;
use serde::Deserialize;

use crate::{ApiError, Change, Cluster, Meta, Named, Update};

/// In the operator's namespace. Everything is paused while it exists.
pub const PAUSE: &str = "noderepair-pause";

#[derive(Clone, Default, Deserialize)]
pub struct Pause {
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

    pub fn on_pause(&self, update: Update<Pause>) {
        match update {
            Update::Listed(pauses, _) => drop(self.note_pause(pauses.first())),
            Update::Changed(pause) => drop(self.note_pause(Some(&pause))),
            Update::Deleted(_) => drop(self.note_pause(None)),
            // Each side effect reads the pause for itself.
            Update::Lost(_) => {}
        }
    }

    /// An emergency stop must not depend on a watch. Says whether the model was behind.
    pub(crate) async fn reread_pause(&self) -> Result<bool, ApiError> {
        Ok(self.note_pause(self.api.get_pause().await?.as_ref()))
    }
}
