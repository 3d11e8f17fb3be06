//! What one controller's reconciles share.

use std::sync::Arc;

use noderepair_pods::Drains;
use noderepair_provisioning::{Failure, Machines};
use noderepair_runtime::Cluster;

use crate::PatchRequest;

pub struct Context {
    pub cluster: Arc<Cluster>,
    pub machines: Arc<Machines>,
    pub drains: Drains,
    /// Held from listing the other repairs until the slot is stored, so that no two take the last one.
    pub(crate) admission: Arc<tokio::sync::Mutex<()>>,
}

impl Context {
    pub async fn patch_node(&self, by: &str, patch: &PatchRequest) -> Result<(), Failure> {
        let PatchRequest { name, what, patch } = patch;
        let patched = self.cluster.patch_node(by, what, name, patch.clone()).await;
        patched.map_err(Failure::of_write)
    }
}
