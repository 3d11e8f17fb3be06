//! What one controller's reconciles share.

use std::sync::Arc;

use noderepair_pods::Drains;
use noderepair_provisioning::{Failure, Machines};
use noderepair_runtime::Cluster;
use parking_lot::Mutex;

use crate::admissions::Admissions;
use crate::{Facts, PatchRequest};

pub struct Context {
    pub cluster: Arc<Cluster>,
    pub machines: Arc<Machines>,
    pub drains: Drains,
    pub(crate) admissions: Mutex<Admissions>,
}

impl Context {
    pub async fn patch_node(
        &self,
        by: &str,
        patch: &PatchRequest,
        facts: &mut Facts,
    ) -> Result<(), Failure> {
        let PatchRequest { name, what, patch } = patch;
        let patched = self.cluster.patch_node(by, what, name, patch.clone()).await;
        facts.patched = patched.map_err(Failure::of_write)?;
        Ok(())
    }
}
