//! The settings of fence agents.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use super::{ProviderKind, SecretRef, Settings};

/// Machines whose power is switched by ClusterLabs' fence agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct FenceAgentSpec {
    /// A Secret in the operator's namespace, whose key `agents.yaml` gives each node's agent and
    /// its options.
    pub secret_ref: SecretRef,
}

impl Settings for FenceAgentSpec {
    fn kind(&self) -> ProviderKind {
        ProviderKind::PowerOnly
    }

    fn secret_name(&self) -> Option<&str> {
        Some(&self.secret_ref.name)
    }
}
