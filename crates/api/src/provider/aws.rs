//! AWS's settings.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use super::{ProviderKind, SecretRef, Settings};

/// EC2 instances in one region, replaced through their Auto Scaling groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsSpec {
    /// The instances' region, such as `eu-central-1`.
    #[schemars(length(max = 32), regex(pattern = r"^[a-z]+(-[a-z]+)+-[0-9]+$"))]
    pub region: String,
    /// A Secret in the operator's namespace, with the keys `AWS_ACCESS_KEY_ID` and
    /// `AWS_SECRET_ACCESS_KEY`, or `endpoint`, or all three. Without access keys, the operator uses
    /// its pod's own identity: IRSA, Pod Identity or the instance profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

impl Settings for AwsSpec {
    fn kind(&self) -> ProviderKind {
        ProviderKind::Group
    }

    fn secret_name(&self) -> Option<&str> {
        self.secret_ref.as_ref().map(|secret| secret.name.as_str())
    }
}
