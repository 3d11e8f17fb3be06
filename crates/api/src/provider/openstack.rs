//! OpenStack's settings.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::apply;

use super::{ProviderKind, SecretRef, Settings};
use crate::Duration;

/// An OpenStack project. Its servers stand alone, or belong to a Magnum cluster or a Heat stack.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new(
    "[has(self.server), has(self.magnum), has(self.heat)].filter(set, set).size() <= 1")
    .message("openstack must set at most one of server, magnum and heat"))]
pub struct OpenStackSpec {
    /// A Secret in the operator's namespace, with the key `clouds.yaml` (and, optionally,
    /// `secure.yaml`) or `cloud.conf`, and, optionally, `ca.crt`.
    pub secret_ref: SecretRef,
    /// The entry of `clouds.yaml` to use. Needed only if it has several.
    #[schemars(length(min = 1, max = 255))]
    pub cloud: Option<String>,
    /// The servers to launch with Nova. `template.locations` are availability zones.
    pub server: Option<OpenStackServer>,
    /// Deletes a server that is being retired and has not stopped after this long. Nova forgets a
    /// server whose host is out of reach without stopping it, so its pods may then run twice.
    /// Default: wait for ever.
    pub force_delete_after: Option<Duration>,
    /// The Magnum cluster that owns the servers, and replaces them.
    pub magnum: Option<MagnumCluster>,
    /// The Heat stack that owns the servers, and replaces them.
    pub heat: Option<HeatStack>,
}

/// A Nova server to launch.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenStackServer {
    /// The flavor, by name or ID.
    #[schemars(length(min = 1, max = 255))]
    pub flavor: String,
    /// The image, by name or ID.
    #[schemars(length(min = 1, max = 255))]
    pub image: String,
    /// The networks to attach, each by name or ID. Default: the project's only network.
    #[schemars(length(max = 8), inner(length(min = 1, max = 255)))]
    pub networks: Vec<String>,
    /// The security groups, each by name or ID. Default: the project's `default` group.
    #[schemars(length(max = 32), inner(length(min = 1, max = 255)))]
    pub security_groups: Vec<String>,
    /// The SSH key pair, which must belong to the user of the credentials.
    #[schemars(length(min = 1, max = 255))]
    pub key_name: Option<String>,
    /// Boots from a new volume, which is deleted with the server. Default: the flavor's disk.
    pub root_volume: Option<RootVolume>,
}

/// A Cinder volume made from the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct RootVolume {
    /// The size in GiB.
    #[serde(rename = "sizeGiB")]
    #[schemars(range(min = 1, max = 65536))]
    pub size_gib: u32,
    /// The volume type, by name or ID. Default: the cloud's.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub volume_type: Option<String>,
}

/// A cluster built by Magnum's Heat driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct MagnumCluster {
    /// The cluster, by name or ID.
    #[schemars(length(max = 242), regex(pattern = r"^[A-Za-z0-9][-A-Za-z0-9_.]*$"))]
    pub cluster: String,
}

/// A Heat stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct HeatStack {
    /// The root stack, by name or ID.
    #[schemars(length(max = 255), regex(pattern = r"^[A-Za-z0-9][-A-Za-z0-9_.]*$"))]
    pub stack: String,
}

impl Settings for OpenStackSpec {
    fn kind(&self) -> ProviderKind {
        if self.magnum.is_some() || self.heat.is_some() {
            ProviderKind::Group
        } else {
            ProviderKind::Direct
        }
    }

    fn secret_name(&self) -> Option<&str> {
        Some(&self.secret_ref.name)
    }

    fn has_server() -> bool {
        true
    }

    fn server(&self) -> Option<Value> {
        self.server.as_ref().map(|server| json!(server))
    }
}
