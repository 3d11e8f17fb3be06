//! What is asked of Rook's objects in Kubernetes, and of its toolbox.

use async_trait::async_trait;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use noderepair_runtime::{ApiError, Collection, Kube, Meta, bounded};
use serde::Deserialize;
use serde_json::Value;

use super::{CephCluster, Daemon, Kind, Output, claims, daemons, exec};

/// [`Kube`] is the real one, and the simulation has another.
#[async_trait]
pub trait Rook: Send + Sync {
    /// The OSD and monitor Deployments of every namespace, and what their pods show.
    async fn daemons(&self) -> Result<Vec<Daemon>, ApiError>;
    /// One that is gone is no error.
    async fn delete_deployment(
        &self,
        namespace: &str,
        name: &str,
        preconditions: Preconditions,
    ) -> Result<(), ApiError>;
    async fn objects(&self, namespace: &str, kind: Kind) -> Result<Vec<Meta>, ApiError>;
    /// One that is gone, or has another UID, is no error.
    async fn delete(
        &self,
        namespace: &str,
        kind: Kind,
        name: &str,
        uid: &str,
    ) -> Result<(), ApiError>;
    async fn clusters(&self, namespace: &str) -> Result<Vec<CephCluster>, ApiError>;
    async fn patch_cluster(
        &self,
        namespace: &str,
        name: &str,
        patch: Value,
    ) -> Result<(), ApiError>;
    async fn toolboxes(&self, namespace: &str) -> Result<Vec<Pod>, ApiError>;
    /// Runs a program in a toolbox, with no shell in between.
    async fn exec(&self, toolbox: &Pod, arguments: Vec<String>) -> Result<Output, ApiError>;
}

#[async_trait]
impl Rook for Kube {
    async fn daemons(&self) -> Result<Vec<Daemon>, ApiError> {
        self.shared("Ceph's daemons", daemons::list(&self.client))
            .await
    }

    async fn delete_deployment(
        &self,
        namespace: &str,
        name: &str,
        preconditions: Preconditions,
    ) -> Result<(), ApiError> {
        let params = DeleteParams::background().preconditions(preconditions);
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), namespace);
        match bounded(deployments.delete(name, &params)).await {
            Err(error) if !error.is_not_found() => {
                Err(error.context(format!("delete Deployment {namespace}/{name}")))
            }
            _ => Ok(()),
        }
    }

    async fn objects(&self, namespace: &str, kind: Kind) -> Result<Vec<Meta>, ApiError> {
        let objects = collection(self, namespace, kind).list().await?;
        Ok(objects.into_iter().map(|it| it.metadata).collect())
    }

    async fn delete(
        &self,
        namespace: &str,
        kind: Kind,
        name: &str,
        uid: &str,
    ) -> Result<(), ApiError> {
        collection(self, namespace, kind)
            .delete(name, uid, None)
            .await
    }

    async fn clusters(&self, namespace: &str) -> Result<Vec<CephCluster>, ApiError> {
        match ceph_clusters(self, namespace).list().await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            other => other,
        }
    }

    async fn patch_cluster(
        &self,
        namespace: &str,
        name: &str,
        patch: Value,
    ) -> Result<(), ApiError> {
        let clusters = ceph_clusters(self, namespace);
        clusters.patch(name, patch).await.map(drop)
    }

    async fn toolboxes(&self, namespace: &str) -> Result<Vec<Pod>, ApiError> {
        let pods = Collection::within::<Pod>(&self.client, namespace);
        pods.labels("app=rook-ceph-tools").list().await
    }

    async fn exec(&self, pod: &Pod, arguments: Vec<String>) -> Result<Output, ApiError> {
        exec::exec(&self.client, pod, arguments).await
    }
}

#[derive(Clone, Deserialize)]
struct Object {
    metadata: Meta,
}

fn collection(kube: &Kube, namespace: &str, kind: Kind) -> Collection<Object> {
    let client = &kube.client;
    match kind {
        Kind::Claim => Collection::within::<PersistentVolumeClaim>(client, namespace)
            .labels(claims::IN_DEVICE_SET),
        Kind::PrepareJob => {
            Collection::within::<Job>(client, namespace).labels(daemons::DATA_CLAIM)
        }
    }
}

fn ceph_clusters(kube: &Kube, namespace: &str) -> Collection<CephCluster> {
    Collection::at(
        &kube.client,
        "ceph.rook.io/v1/cephclusters",
        Some(namespace),
    )
}
