//! Proofs that a cache has missed nothing, since a silent watch looks like a quiet cluster.
//!
//! A watch delivers changes in order. So once it has delivered a version, it has delivered every
//! earlier one.

use std::sync::Arc;
use std::time::Duration;

use noderepair_api::{NodeRepair, keys};
use serde_json::json;
use tokio::sync::watch;

use super::Cluster;
use crate::{ApiError, Source};

/// How far the Node watch may trail a fresh list before it counts as silent.
const LONGEST_LAG: Duration = Duration::from_secs(5);
/// About what the API server takes to list one Node.
const LISTING_A_NODE: Duration = Duration::from_micros(400);
/// And one NodeRepair.
const LISTING_A_REPAIR: Duration = Duration::from_micros(600);
/// The least time that any change is waited for, before the proof is got in a dearer way.
const QUIET: Duration = Duration::from_millis(30);
const LONGEST_PATIENCE: Duration = Duration::from_millis(500);
/// How long an event that the API server has sent may take to arrive.
const IN_TRANSIT: Duration = Duration::from_millis(10);

pub(super) fn ordinal(version: &str) -> u64 {
    version.parse().unwrap_or(u64::MAX)
}

async fn reaches(cache: &watch::Sender<u64>, version: &str) {
    // It fails only once the sender is gone.
    let _ = (cache.subscribe().wait_for(|seen| *seen >= ordinal(version))).await;
}

impl Cluster {
    /// Proves that the cache has every change to the Nodes that etcd has. A watch that fails this
    /// has gone silent, and is started again. In a large and quiet cluster, it writes to `node`.
    pub async fn confirm_current(&self, node: Option<&str>) -> Result<(), ApiError> {
        let (revision, patience) = self.timed(self.api.nodes_version(Source::Etcd)).await?;
        let reached = || reaches(&self.node_version, &revision);
        // The larger the cluster, the dearer the list, and the sooner some kubelet's report spares it.
        let size = u32::try_from(self.fleet().nodes().len()).unwrap_or(u32::MAX);
        let listing = LISTING_A_NODE * size;
        if let Some(node) = node.filter(|_| listing > QUIET) {
            // One at a time, as it also satisfies whoever asked before it began.
            let turn = async {
                self.clock.sleep(patience).await;
                self.listing_nodes.lock().await
            };
            tokio::select! {
                biased;
                () = reached() => {}
                _turn = turn => self.touch(node).await?,
            }
        }
        let list = async {
            self.clock.sleep(listing).await;
            self.compare_with_list().await
        };
        tokio::select! {
            biased;
            () = reached() => {}
            compared = list => compared?,
        }
        self.ensure_ready()
    }

    /// Also says how long to wait for the watch, since a busy API server is as slow with its events.
    async fn timed(
        &self,
        version: impl Future<Output = Result<String, ApiError>>,
    ) -> Result<(String, Duration), ApiError> {
        let asked_at = self.now();
        let version = version.await?;
        let took = (self.now() - asked_at).to_std().unwrap_or_default();
        Ok((version, (4 * took).clamp(QUIET, LONGEST_PATIENCE)))
    }

    /// Gives the watch a change to deliver, and leaves the Node as it was.
    async fn touch(&self, node: &str) -> Result<(), ApiError> {
        let Some(uid) = self.fleet().node(node).map(|it| it.uid.clone()) else {
            return Ok(());
        };
        self.confirm_lead().await?;
        for value in [Some(self.now()), None] {
            self.ensure_ready()?;
            // With the UID, a successor of the same name refuses it.
            let patch = json!({"metadata": {"uid": uid, "annotations": {keys::CACHE_SYNC: value}}});
            // If it fails, the list still gives the proof.
            if let Err(error) = self.api.patch_node(node, patch).await {
                tracing::debug!(node, %error, "the Node could not be written to");
            }
        }
        Ok(())
    }

    /// Proves that the cache has every change that the API server's own cache has, which takes one
    /// small request at any size. It will do for opening a repair, but not for touching a node.
    pub async fn confirm_watching(&self, node: Option<&str>) -> Result<(), ApiError> {
        let cached = self.api.nodes_version(Source::WatchCache).await?;
        // The change may be on its way. Or etcd's progress report has advanced the API server's
        // version, with no event for us.
        tokio::select! {
            biased;
            () = reaches(&self.node_version, &cached) => self.ensure_ready(),
            () = self.clock.sleep(IN_TRANSIT) => self.confirm_current(node).await,
        }
    }

    /// Every repair, as new as a list would have it. Hundreds are kept after they end, so a cache
    /// that other repairs' changes prove current is much the cheaper.
    pub async fn current_repairs(&self) -> Result<Vec<Arc<NodeRepair>>, ApiError> {
        let cached = self.cached_repairs();
        let listing = LISTING_A_REPAIR * u32::try_from(cached.len()).unwrap_or(u32::MAX);
        if listing > QUIET && cached.iter().any(|it| it.is_acting()) {
            let (revision, patience) = self.timed(self.api.repairs_version()).await?;
            tokio::select! {
                biased;
                () = reaches(&self.repair_version, &revision) => return Ok(self.cached_repairs().to_vec()),
                () = self.clock.sleep(patience) => {}
            }
        }
        self.api.list_repairs().await
    }

    async fn compare_with_list(&self) -> Result<(), ApiError> {
        // One list at a time, as it also satisfies whoever asked before it began.
        let _turn = self.listing_nodes.lock().await;
        let (nodes, listed_at) = self.api.list_node_versions().await?;
        let versions = nodes.iter().map(|version| ordinal(version));
        let (newest, listed_at) = (versions.max().unwrap_or_default(), ordinal(&listed_at));
        // Past the newest listed change, only deletions can be missing, and the count shows those.
        let has_caught_up = |seen: &u64| {
            *seen >= listed_at || (*seen >= newest && self.fleet().nodes().len() == nodes.len())
        };
        let mut seen = self.node_version.subscribe();
        let caught_up = tokio::select! {
            biased;
            _ = seen.wait_for(has_caught_up) => true,
            () = self.clock.sleep(LONGEST_LAG) => false,
        };
        if !caught_up {
            self.api.restart_node_watch();
            return Err(ApiError::new(
                "the watch of nodes has fallen behind, and is being started again",
            ));
        }
        self.node_version
            .send_modify(|seen| *seen = listed_at.max(*seen));
        Ok(())
    }

    pub(super) fn ensure_ready(&self) -> Result<(), ApiError> {
        self.not_ready_reason()
            .map_or(Ok(()), |why_not| Err(ApiError::new(why_not)))
    }
}
