//! What the controllers ask of the API server, apart from their watches.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ObjectReference;
use kube_runtime::events::Event;
use noderepair_api::{NodeRepair, NodeSet, Time};
use noderepair_fleet::{KuredLock, NodeView};
use serde::Deserialize;
use serde_json::Value;

use crate::{ApiError, Pause, Source};

type Result<T> = std::result::Result<T, ApiError>;

/// [`Kube`](crate::Kube) is the real one, and the simulation has another.
///
/// Every patch is a merge patch. A write applies only to the `resourceVersion` that it names, if it
/// names one. Deleting an object that is gone, or has another UID, is no error.
#[async_trait]
pub trait ApiServer: Send + Sync {
    async fn get_node(&self, name: &str) -> Result<Option<NodeView>>;
    async fn patch_node(&self, name: &str, patch: Value) -> Result<NodeView>;
    async fn delete_node(&self, name: &str, uid: &str) -> Result<()>;
    /// The `resourceVersion` that the Nodes as a whole have reached.
    async fn nodes_version(&self, source: Source) -> Result<String>;
    /// The `resourceVersion` of each Node, and that of the list.
    async fn list_node_versions(&self) -> Result<(Vec<String>, String)>;
    /// Gives the watch of Nodes up for lost, so that they are listed again.
    fn restart_node_watch(&self);
    async fn kubelet_lease(&self, node: &str) -> Result<Option<KubeletLease>>;

    async fn get_set(&self, name: &str) -> Result<Option<NodeSet>>;
    async fn replace_set_status(&self, set: &NodeSet) -> Result<NodeSet>;

    async fn get_repair(&self, name: &str) -> Result<Option<NodeRepair>>;
    /// Has a stand-in for each that cannot be parsed.
    async fn list_repairs(&self) -> Result<Vec<Arc<NodeRepair>>>;
    /// The `resourceVersion` that such a list would have.
    async fn repairs_version(&self) -> Result<String>;
    async fn create_repair(&self, repair: &NodeRepair) -> Result<NodeRepair>;
    async fn patch_repair(&self, name: &str, patch: Value) -> Result<NodeRepair>;
    async fn replace_repair_status(&self, repair: &NodeRepair) -> Result<NodeRepair>;
    async fn delete_repair(&self, name: &str, uid: &str) -> Result<()>;

    async fn get_pause(&self) -> Result<Option<Pause>>;
    /// The replica that holds the operator's Lease.
    async fn leader(&self) -> Result<Option<String>>;
    async fn kured_locks(&self) -> Result<Vec<KuredLock>>;
    /// The UID of the namespace kube-system, which tells one cluster from another.
    async fn cluster_id(&self) -> Result<String>;
    async fn server_version(&self) -> Result<String>;
    /// Does not wait for the Event to be recorded.
    fn publish(&self, about: ObjectReference, event: Event);
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KubeletLease {
    pub renew_time: Option<Time>,
    pub lease_duration_seconds: Option<i32>,
}
