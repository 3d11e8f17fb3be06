//! What one controller's reconciles share.

use std::sync::Arc;

use noderepair_pods::Drains;
use noderepair_provisioning::{Failure, Machines};
use noderepair_runtime::Cluster;

use crate::PatchRequest;
use crate::admissions::Admissions;

pub struct Context {
    pub cluster: Arc<Cluster>,
    pub machines: Arc<Machines>,
    pub drains: Drains,
    pub(crate) admissions: Admissions,
}

impl Context {
    pub async fn patch_node(&self, by: &str, patch: &PatchRequest) -> Result<(), Failure> {
        let PatchRequest { name, what, patch } = patch;
        let patched = self.cluster.patch_node(by, what, name, patch.clone()).await;
        patched.map_err(Failure::of_write)
    }
}
