//! What a node holds of a Ceph cluster that Rook runs.

use std::collections::BTreeMap;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// An OSD whose data lives on the machine's own disks.
#[derive(Clone, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[display("osd.{id}")]
#[serde(rename_all = "camelCase")]
pub struct Osd {
    /// The OSD's number. Ceph gives it to another OSD once this one is purged.
    pub id: u32,
    /// The OSD's identity. An OSD of the same number but another UUID is never touched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uuid: String,
    /// The namespace of its CephCluster.
    pub namespace: String,
    /// The Deployment that runs it, if it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deployment: String,
    /// The host bucket that holds it in the CRUSH map.
    pub crush_host: String,
    /// The UID of each PersistentVolumeClaim that it is stored on, by name. A purge deletes them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claims: BTreeMap<String, String>,
}
