//! The identity of a node, recorded so that it outlives the Node object.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{Osd, Time, is_default};

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Target {
    /// The Node's name.
    #[serde_with(skip_apply)]
    pub node_name: String,
    /// The Node's UID. Another Node of the same name is never touched.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The machine, as the Node's `spec.providerID` named it, or as it was matched for stock k3s.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The Node's system UUID, unless its providerID is a cloud's.
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    /// When the Node was created. Kept only until its machine has been matched.
    pub node_created_at: Option<Time>,
    /// The names of the machine's earlier Nodes, under which it may still hold data.
    pub former_names: Vec<String>,
    /// The boot ID before the repair. Another one proves a reboot.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The Node's IP addresses.
    pub addresses: Vec<String>,
    /// The Node's `kubernetes.io/hostname` label, by which volumes name it.
    pub hostname: String,
    /// The Node's `topology.kubernetes.io/zone` label.
    pub zone: String,
    /// The Node's `topology.kubernetes.io/region` label.
    pub region: String,
    /// Whether the node is part of the control plane.
    pub control_plane: bool,
    /// Whether the node runs k3s.
    pub k3s: bool,
    /// The node's etcd member, in hexadecimal as etcdctl shows it.
    #[serde(rename = "etcdMemberID")]
    pub etcd_member_id: String,
    /// The etcd cluster of that member, in hexadecimal.
    #[serde(rename = "etcdClusterID")]
    pub etcd_cluster_id: String,
    /// Whether a retirement powers the machine off before that member is looked at, as k3s and
    /// Cluster API need.
    pub fence_first: bool,
    /// The Ceph OSDs that live on the machine's own disks.
    pub osds: Vec<Osd>,
    /// Whether an OSD that can move to another node runs on this one.
    pub portable_osds: bool,
    /// The Ceph monitors on the node, as namespace/name.
    pub monitors: Vec<String>,
    /// Where the provider runs the machine.
    pub location: String,
    /// The bound volumes that live on the machine's own disks.
    pub local_volumes: Vec<LocalVolume>,
}

impl Target {
    /// Whether both are about one node, by its name or by its machine. Only one may be acted on.
    pub fn overlaps(&self, other: &Self) -> bool {
        (!self.node_name.is_empty() && self.node_name == other.node_name)
            || same_machine(&self.provider_id, &other.provider_id)
    }

    pub fn machine_ids(&self) -> impl Iterator<Item = Cow<'_, str>> {
        machine_ids(&self.provider_id, &self.system_uuid)
    }

    pub fn is_machine(&self, provider_id: &str) -> bool {
        self.machine_ids().any(|it| same_machine(&it, provider_id))
    }

    /// Every name by which a volume, an OSD or a pod may point at the machine.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = [&self.node_name, &self.hostname]
            .into_iter()
            .chain(&self.former_names);
        names.map(String::as_str).filter(|name| !name.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalVolume {
    /// The PersistentVolume's name.
    pub name: String,
    /// The namespace of the claim bound to it.
    pub claim_namespace: String,
    /// The name of the claim bound to it.
    pub claim_name: String,
    /// The UID of the claim bound to it.
    #[serde(rename = "claimUID")]
    pub claim_uid: String,
}

/// Followed by a system UUID, it names a Proxmox VM, whose own ID is used again after its deletion.
pub const BY_UUID: &str = "proxmox://";

/// The text in lower case, if it is a UUID that tells one machine from another.
pub fn system_uuid(text: &str) -> Option<String> {
    let is_hex = text.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit());
    let is_uuid = is_hex && text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    (is_uuid && text.contains(|it| it != '0' && it != '-')).then(|| text.to_ascii_lowercase())
}

/// The system UUID by which a provider ID names its machine, if it does.
pub fn uuid_in(provider_id: &str) -> Option<String> {
    system_uuid(provider_id.strip_prefix(BY_UUID)?.split('/').next()?)
}

/// The keys under which a provider may know a Node's machine.
pub fn machine_ids<'a>(
    provider_id: &'a str,
    system_uuid: &str,
) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
    let own = (!provider_id.is_empty()).then(|| machine_key(provider_id));
    let by_uuid = (!system_uuid.is_empty()).then(|| Cow::from(format!("{BY_UUID}{system_uuid}")));
    let by_uuid = by_uuid.filter(|it| Some(it) != own.as_ref());
    own.into_iter().chain(by_uuid)
}

/// A provider ID without what may or may not be spelt out: a zone, a region, or a VM's ID.
pub fn machine_key(provider_id: &str) -> Cow<'_, str> {
    if let Some(uuid) = uuid_in(provider_id) {
        return format!("{BY_UUID}{uuid}").into();
    }
    match (provider_id.split_once("://"), provider_id.rsplit_once('/')) {
        (Some((scheme @ ("openstack" | "aws"), _)), Some((_, id))) => {
            format!("{scheme}:///{id}").into()
        }
        _ => provider_id.into(),
    }
}

/// Stock k3s makes a Node's provider ID from its name, and Kubernetes lets nobody change it.
pub fn is_placeholder(provider_id: &str) -> bool {
    provider_id.starts_with("k3s://")
}

/// Whether two provider IDs name one machine. An empty one names none.
pub fn same_machine(one: &str, other: &str) -> bool {
    !one.is_empty() && machine_key(one) == machine_key(other)
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    #[test]
    fn two_ids_name_one_machine_only_if_they_end_alike() {
        let valid = [
            "aws:///eu-1a/i-01",
            "aws:///i-01",
            "openstack://One/01",
            "hcloud://1",
        ];
        check((mutated(&valid), mutated(&valid)), |(one, other)| {
            assert_eq!(same_machine(&one, &machine_key(&one)), !one.is_empty());
            assert_eq!(same_machine(&one, &other), same_machine(&other, &one));
            if same_machine(&one, &other) {
                assert_eq!(one.rsplit('/').next(), other.rsplit('/').next());
                assert_eq!(one.split(':').next(), other.split(':').next());
            }
        });
    }
}
