//! What a NodeSet remembers for its limits, so that none depends on a NodeRepair surviving.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    /// The Replace steps that started in the last hour, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub replacements: Vec<Replacement>,
    /// How the last 40 launches under the present spec ended, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub launches: Vec<LaunchResult>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    /// When the step started.
    pub started_at: Time,
    /// The node that it replaces.
    pub node_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LaunchResult {
    /// The machine's name.
    pub name: String,
    /// The launch's token.
    pub token: String,
    /// The version of the NodeSet under which it was made.
    pub epoch: String,
    /// The UID of the Node that the machine registered.
    #[serde(rename = "nodeUID", skip_serializing_if = "is_default")]
    pub node_uid: String,
    /// Where the machine was, or was last asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub location: String,
    /// When the machine joined, or the launch failed.
    pub ended_at: Time,
    /// Why the launch failed, if it did.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<String>,
    /// Whether it failed for a quota.
    #[serde(skip_serializing_if = "is_default")]
    pub over_quota: bool,
    /// When the node needed a repair, if that was within `relapseWindow` of joining. It then counts
    /// as a failed launch.
    #[serde(skip_serializing_if = "is_default")]
    pub broke_at: Option<Time>,
}
