//! Proxmox VE's settings.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::apply;

use super::{NameOrId, ProviderKind, SecretRef, Settings};

/// The QEMU VMs of a Proxmox VE cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxSpec {
    /// A Secret in the operator's namespace, with the keys `endpoint` (one URL, or several with
    /// commas between them), `token` (`user@realm!name=secret`) and, optionally, `ca.crt`.
    pub secret_ref: SecretRef,
    /// The VMs to launch. Without it, VMs are rebooted and fenced, but never created or deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<ProxmoxServer>,
}

/// A Proxmox VM to launch. Its cores, memory, disks and networks are those of its template.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxServer {
    /// The template to clone, by name or VM ID. Of several with one name, that on the new VM's host
    /// is preferred.
    pub template: NameOrId,
    /// The storage for the disks of a full clone. Without it, the clone is a linked one.
    #[schemars(length(max = 100), regex(pattern = r"^[A-Za-z][-A-Za-z0-9_.]*$"))]
    pub storage: Option<String>,
    /// The storage for the ISO image that holds the user data until the node has joined.
    /// Default: `local`.
    #[schemars(length(max = 100), regex(pattern = r"^[A-Za-z][-A-Za-z0-9_.]*$"))]
    pub iso_storage: Option<String>,
    /// The resource pool to put the VM in.
    #[schemars(length(max = 200), regex(pattern = r"^[-A-Za-z0-9_./]+$"))]
    pub pool: Option<String>,
}

impl Settings for ProxmoxSpec {
    fn kind(&self) -> ProviderKind {
        match self.server {
            Some(_) => ProviderKind::Direct,
            None => ProviderKind::PowerOnly,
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
