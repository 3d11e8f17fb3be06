//! The cluster-wide pause: a ConfigMap that no chart renders, so that no sync undoes it.

use std::collections::BTreeMap;

use noderepair_api::conditions::shorten;
use serde::Deserialize;

use crate::{Meta, Named};

/// In the operator's namespace. Everything is paused while it exists.
pub const PAUSE: &str = "noderepair-pause";

#[derive(Clone, Default, Deserialize)]
pub struct Pause {
    metadata: Meta,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Pause {
    pub(crate) fn reason(&self) -> String {
        let given = self.data.get("reason").filter(|reason| !reason.is_empty());
        given.map_or("no reason given".into(), |reason| shorten(reason, 200))
    }
}

impl Named for Pause {
    fn uid(&self) -> &str {
        &self.metadata.uid
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}
