//! Redfish's settings.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use super::{ProviderKind, SecretRef, Settings};

/// Bare-metal machines, each with a BMC that speaks Redfish.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedfishSpec {
    /// A Secret in the operator's namespace, whose key `bmcs.yaml` gives each node's BMC address
    /// and credentials.
    pub secret_ref: SecretRef,
}

impl Settings for RedfishSpec {
    fn kind(&self) -> ProviderKind {
        ProviderKind::PowerOnly
    }

    fn secret_name(&self) -> Option<&str> {
        Some(&self.secret_ref.name)
    }
}
