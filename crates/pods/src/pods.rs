//! What a drain asks of the API server.

use std::sync::Arc;

use async_trait::async_trait;
use noderepair_runtime::ApiError;
use serde_json::Value;

use crate::{Budget, Pod, PodRef, surge};

pub type OnChange = Arc<dyn Fn() + Send + Sync>;

/// [`KubePods`](crate::KubePods) is the real one, and the simulation has another.
#[async_trait]
pub trait Pods: Send + Sync {
    /// The node's pods, from the API server itself.
    async fn list(&self, node: &str) -> Result<Vec<Pod>, ApiError>;
    /// Every budget, from the API server itself.
    async fn budgets(&self) -> Result<Vec<Budget>, ApiError>;
    async fn evict(&self, pod: &PodRef, dry_run: bool) -> Result<(), ApiError>;
    /// A pod that is gone is no error.
    async fn delete(&self, pod: &PodRef, grace_seconds: Option<u32>) -> Result<(), ApiError>;
    async fn patch(&self, pod: &PodRef, patch: Value) -> Result<(), ApiError>;

    /// The pod's Deployment, if it has one.
    async fn owner(&self, pod: &Pod) -> Result<Option<surge::Owner>, ApiError>;

    fn watch(&self, node: &str, on_change: OnChange) -> Box<dyn NodeWatch>;
}

/// What has been asked for once is watched until this is suspended or dropped.
#[async_trait]
pub trait NodeWatch: Send + Sync {
    /// Begins to list the pods and budgets, for a caller that will soon ask for them.
    fn start(&self);
    /// Stops watching the pods, which are listed again when they are next asked for.
    fn suspend(&self);
    /// The node's pods, and the budgets of their namespaces.
    async fn pods_and_budgets(&self) -> Result<(Vec<Arc<Pod>>, Vec<Arc<Budget>>), ApiError>;
    /// The volumes still attached to the node, other than those of the pods that stay on it.
    async fn attached_volumes(&self, staying: &[Arc<Pod>]) -> Result<Vec<String>, ApiError>;
}
