//! Telling this process's writes of status from those of others.
//!
//! A controller is not woken by its own status. A former leader's write may arrive late, though, and
//! whatever it recorded must then be taken up.

use kube::ResourceExt;
use noderepair_api::{NodeRepair, NodeSet};

use super::Cluster;
use crate::ApiError;

impl Cluster {
    pub async fn replace_repair_status(&self, repair: &NodeRepair) -> Result<NodeRepair, ApiError> {
        self.write_status(
            repair.resource_version(),
            self.api.replace_repair_status(repair),
        )
        .await
    }

    pub async fn replace_set_status(&self, set: &NodeSet) -> Result<NodeSet, ApiError> {
        self.write_status(set.resource_version(), self.api.replace_set_status(set))
            .await
    }

    /// The version is noted first, because the watch may deliver the write before its reply comes.
    async fn write_status<K>(
        &self,
        version: Option<String>,
        write: impl Future<Output = Result<K, ApiError>>,
    ) -> Result<K, ApiError> {
        let version = version.unwrap_or_default();
        self.status_writes.lock().insert(version.clone());
        write.await.inspect_err(|_| {
            self.status_writes.lock().remove(&version);
        })
    }

    /// Whether somebody else has changed the status while this process leads. A write of ours
    /// that got no answer counts as another's, which costs only a reconcile.
    pub(super) fn is_foreign_write<K: ResourceExt, S: PartialEq>(
        &self,
        before: Option<&K>,
        after: Option<&K>,
        status: impl Fn(&K) -> &S,
    ) -> bool {
        let version = before.and_then(|it| it.meta().resource_version.as_ref());
        let is_ours = version.is_some_and(|it| self.status_writes.lock().remove(it));
        let changed = before
            .zip(after)
            .is_some_and(|(was, is)| status(was) != status(is));
        changed && !is_ours && self.leadership.leads()
    }
}
