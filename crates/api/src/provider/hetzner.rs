//! Hetzner Cloud's settings.

use std::collections::BTreeMap;

use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::apply;

use super::{NameOrId, ProviderKind, SecretRef, Settings};

/// A Hetzner Cloud project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct HetznerSpec {
    /// A Secret in the operator's namespace, with the keys `token` (a Read & Write API token)
    /// and, optionally, `endpoint`.
    pub secret_ref: SecretRef,
    /// The servers to launch. Without it, servers are rebooted, fenced and removed, but never
    /// replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<HetznerServer>,
}

/// A Hetzner Cloud server to launch.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new(
    "!has(self.publicIPv4) || self.publicIPv4 || !has(self.publicIPv6) || self.publicIPv6 \
     || (has(self.networks) && size(self.networks) > 0)")
    .message("networks must not be empty when publicIPv4 and publicIPv6 are both false"))]
pub struct HetznerServer {
    /// The server type, by name (such as `cx33`) or ID.
    #[serde(rename = "type")]
    pub server_type: NameOrId,
    /// The image, by name (such as `ubuntu-24.04`) or ID. A snapshot has only an ID.
    pub image: NameOrId,
    /// Private networks to attach, each by name or ID.
    #[schemars(length(max = 8))]
    pub networks: Vec<NameOrId>,
    /// SSH keys for root, each by name or ID. With none, Hetzner sets a root password, which the
    /// operator discards.
    #[schemars(length(max = 64))]
    pub ssh_keys: Vec<NameOrId>,
    /// Firewalls to apply, each by name or ID.
    #[schemars(length(max = 8))]
    pub firewalls: Vec<NameOrId>,
    /// The placement group to join, by name or ID. If it is full, a server that is being replaced
    /// leaves it to make room for its successor.
    pub placement_group: Option<NameOrId>,
    /// Labels for the server at Hetzner. For labels on the Node, use `template.labels`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32, "additionalProperties" = {
        "type": "string",
        "maxLength": 63,
        "pattern": "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$",
    }))]
    #[x_kube(validation = Rule::new(
        "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?\
         [A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))")
        .message("labels must have keys such as team or example.com/team"))]
    #[x_kube(validation = Rule::new(
        "self.all(key, !key.startsWith('noderepair.dev/') && !key.startsWith('hetzner.cloud/'))")
        .message("labels must not use the reserved prefixes noderepair.dev/ and hetzner.cloud/"))]
    pub labels: BTreeMap<String, String>,
    /// Whether the server gets a public IPv4 address. Default: true.
    #[serde(rename = "publicIPv4")]
    pub public_ipv4: Option<bool>,
    /// Whether the server gets a public IPv6 network. Default: true.
    #[serde(rename = "publicIPv6")]
    pub public_ipv6: Option<bool>,
}

impl Settings for HetznerSpec {
    fn kind(&self) -> ProviderKind {
        ProviderKind::Direct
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
