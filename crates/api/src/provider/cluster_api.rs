//! Cluster API's settings.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{ProviderKind, SecretRef, Settings};

/// Machines that a MachineDeployment, a MachineSet or a KubeadmControlPlane owns.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterApiSpec {
    /// A Secret in the operator's namespace, whose key `kubeconfig` leads to the management cluster.
    /// Without it, the Machines are in the operator's own cluster.
    pub secret_ref: Option<SecretRef>,
    /// The Machines' namespace. Without it, every namespace is searched.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// The name of the Machines' Cluster. Needed only if two clusters' Machines may have the same
    /// providerID.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub cluster_name: Option<String>,
}

impl Settings for ClusterApiSpec {
    fn kind(&self) -> ProviderKind {
        ProviderKind::Group
    }

    fn secret_name(&self) -> Option<&str> {
        self.secret_ref.as_ref().map(|secret| secret.name.as_str())
    }

    fn has_power(&self) -> bool {
        false
    }
}
