//! The objects in Kubernetes that outlast a Node.

use async_trait::async_trait;
use noderepair_api::{LocalVolume, Target};
use noderepair_runtime::{ApiError, Kube};

use crate::kubeadm::Pruned;
use crate::{k3s, kubeadm, volumes};

/// [`Kube`] is the real one, and the simulation has another. `by` is the NodeRepair, for the audit log.
#[async_trait]
pub trait Leftovers: Send + Sync {
    /// The bound volumes that only this node can reach.
    async fn local_volumes(&self, target: &Target) -> Result<Vec<LocalVolume>, ApiError>;
    /// The names of the bound volumes that can be attached only in this zone or region.
    async fn pinned_volumes(&self, place: &str) -> Result<Vec<String>, ApiError>;
    async fn discard_claims(&self, by: &str, volumes: &[LocalVolume]) -> Result<(), ApiError>;
    /// Removes the node's entry from kubeadm's ClusterStatus, or its k3s password.
    async fn deregister(&self, by: &str, target: &Target) -> Result<Pruned, ApiError>;
}

#[async_trait]
impl Leftovers for Kube {
    async fn local_volumes(&self, target: &Target) -> Result<Vec<LocalVolume>, ApiError> {
        volumes::local_to(&self.client, target).await
    }

    async fn pinned_volumes(&self, place: &str) -> Result<Vec<String>, ApiError> {
        volumes::pinned_to(&self.client, place).await
    }

    async fn discard_claims(&self, by: &str, volumes: &[LocalVolume]) -> Result<(), ApiError> {
        volumes::discard_claims(&self.client, by, volumes).await
    }

    async fn deregister(&self, by: &str, target: &Target) -> Result<Pruned, ApiError> {
        let (client, node) = (&self.client, &target.node_name);
        if target.k3s {
            k3s::remove_node_password(client, by, node).await?;
            return Ok(Pruned::Done);
        }
        kubeadm::prune_cluster_status(client, by, node, &target.addresses).await
    }
}
