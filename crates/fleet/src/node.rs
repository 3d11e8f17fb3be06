//! The little of a Node that the operator needs, decoded without building the rest.

mod protobuf;

use std::borrow::Cow;
use std::collections::BTreeMap;

use noderepair_api::{
    ConditionRule, Labels, Status, Target, Time, is_placeholder, keys, machine_ids, same_machine,
    system_uuid,
};
use serde::{Deserialize, Serialize};

const API_SERVER_LABELS: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
const ETCD_LABEL: &str = "node-role.kubernetes.io/etcd";
const K3S_ETCD_ANNOTATIONS: &str = "etcd.k3s.cattle.io/";
/// The taints by which Kubernetes itself says that a node is not in service.
const LIFECYCLE_TAINTS: [&str; 10] = [
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/unschedulable",
    keys::OUT_OF_SERVICE,
];
/// What every healthy Node says, which would only take up memory.
const ALL_IS_WELL: [&str; 5] = [
    "",
    "KubeletReady",
    "KubeletHasSufficientMemory",
    "KubeletHasNoDiskPressure",
    "KubeletHasSufficientPID",
];

const CLOUD_IDS: [&str; 3] = ["aws://", "hcloud://", "openstack://"];

pub(crate) const REBOOTED_BY_KURED: &str = "being rebooted by kured";
const REMOVAL_TAINTS: [(&str, &str); 2] = [
    ("ToBeDeletedByClusterAutoscaler", "cluster-autoscaler"),
    ("karpenter.sh/disrupted", "Karpenter"),
];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<'static>")]
pub struct NodeView {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created_at: Time,
    pub deleting: bool,
    /// Kept only while the Node is being deleted.
    pub finalizers: Box<[String]>,
    pub labels: Labels,
    /// Only those that the operator reads.
    pub annotations: Vec<(String, String)>,
    /// For stock k3s, the ID of the machine that the Node was matched to, once it has been.
    pub provider_id: String,
    /// In lower case. Empty where a cloud's provider ID is all that is needed.
    pub system_uuid: Box<str>,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub conditions: Vec<(Cow<'static, str>, Status)>,
    /// By the index of their condition, and without `ALL_IS_WELL`.
    pub reasons: Box<[(usize, Box<str>)]>,
    /// Internal ones first.
    pub addresses: Vec<String>,
    pub boot_id: String,
    pub kubelet_version: String,
}

/// Holds every field of a taint, because changing one means writing the whole list back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl NodeView {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
    }

    /// A node that has never reported readiness counts as Unknown.
    pub fn condition(&self, type_: &str) -> Option<Status> {
        self.reported(type_)
            .or((type_ == "Ready").then_some(Status::Unknown))
    }

    /// Empty if the condition gives none that tells of trouble.
    pub fn reason(&self, type_: &str) -> &str {
        let index = self.conditions.iter().position(|(name, _)| name == type_);
        let reason = self.reasons.iter().find(|(of, _)| Some(*of) == index);
        reason.map_or("", |(_, reason)| reason)
    }

    pub fn breaks(&self, rule: &ConditionRule) -> bool {
        self.condition(&rule.type_)
            .is_some_and(|it| rule.statuses.contains(&it))
            && (rule.reasons.is_empty()
                || rule
                    .reasons
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(self.reason(&rule.type_))))
    }

    fn reported(&self, type_: &str) -> Option<Status> {
        self.conditions
            .iter()
            .find(|(name, _)| name == type_)
            .map(|(_, status)| *status)
    }

    pub fn is_ready(&self) -> bool {
        self.reported("Ready") == Some(Status::True)
    }

    /// Whether the node controller has given up on hearing from the kubelet.
    pub fn is_unreachable(&self) -> bool {
        self.reported("Ready") == Some(Status::Unknown)
    }

    pub fn is_control_plane(&self) -> bool {
        self.runs_api_server() || self.has_etcd_role()
    }

    pub fn runs_api_server(&self) -> bool {
        API_SERVER_LABELS
            .iter()
            .any(|label| self.labels.contains_key(label))
    }

    pub fn has_etcd_role(&self) -> bool {
        self.labels.contains_key(ETCD_LABEL)
    }

    pub fn is_k3s(&self) -> bool {
        self.kubelet_version.contains("+k3s")
            || self
                .annotations
                .iter()
                .any(|(key, _)| key.starts_with(K3S_ETCD_ANNOTATIONS))
    }

    /// Whether the Node's machine has yet to be found by its name and address.
    pub fn awaits_match(&self) -> bool {
        is_placeholder(&self.provider_id)
            && self.annotation(keys::MACHINE_ID) != Some(&self.provider_id)
    }

    pub fn machine_ids(&self) -> impl Iterator<Item = Cow<'_, str>> {
        machine_ids(&self.provider_id, &self.system_uuid)
    }

    pub fn is_machine(&self, provider_id: &str) -> bool {
        self.machine_ids().any(|it| same_machine(&it, provider_id))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn lifecycle_taint(&self) -> Option<&'static str> {
        LIFECYCLE_TAINTS.into_iter().find(|key| self.has_taint(key))
    }

    /// The hash of the template that the node was made from, unless it was adopted.
    pub fn template(&self) -> Option<&str> {
        self.annotation(keys::TEMPLATE)
    }

    pub fn zone(&self) -> Option<&str> {
        self.labels.get(keys::ZONE).filter(|zone| !zone.is_empty())
    }

    /// Why the node is to be left alone, if it is, however old the mark. See [`crate::Fleet::hold`].
    pub fn hold(&self) -> Option<String> {
        if let Some(reason) = self.annotation(keys::HOLD) {
            return Some(format!(
                "annotated {}={:?}",
                keys::HOLD,
                noderepair_api::conditions::shorten(reason, 200)
            ));
        }
        self.marks().next().map(|(why, _)| why)
    }

    /// What other tools say that they are doing to the node, and since when, if they say.
    pub(crate) fn marks(&self) -> impl Iterator<Item = (String, Option<Time>)> {
        let kured = self.annotation(keys::KURED_REBOOTING);
        let kured = kured.map(|since| (REBOOTED_BY_KURED.into(), since.parse().ok()));
        kured.into_iter().chain(self.removals())
    }

    /// Whether a person or another tool may be about to delete the Node. kured never does.
    pub(crate) fn may_be_deleted(&self) -> bool {
        self.annotation(keys::HOLD).is_some() || self.removals().next().is_some()
    }

    fn removals(&self) -> impl Iterator<Item = (String, Option<Time>)> {
        REMOVAL_TAINTS.iter().filter_map(|(key, tool)| {
            let taint = self.taints.iter().find(|it| it.key == *key)?;
            // cluster-autoscaler puts the Unix time in the value.
            let value = (taint.value.parse().ok()).and_then(|it| Time::from_timestamp(it, 0));
            let since = value.or_else(|| taint.time_added.as_ref()?.parse().ok());
            Some((format!("being removed by {tool}"), since))
        })
    }

    pub fn target(&self) -> Target {
        Target {
            node_name: self.name.clone(),
            node_uid: self.uid.clone(),
            provider_id: self.provider_id.clone(),
            system_uuid: self.system_uuid.to_string(),
            node_created_at: self.awaits_match().then_some(self.created_at),
            boot_id: self.boot_id.clone(),
            addresses: self.addresses.clone(),
            hostname: self.labels.get(keys::HOSTNAME).unwrap_or(&self.name).into(),
            zone: self.zone().unwrap_or_default().into(),
            region: self.labels.get(keys::REGION).unwrap_or_default().into(),
            control_plane: self.is_control_plane(),
            k3s: self.is_k3s(),
            ..Target::default()
        }
    }
}

/// Text that may be thrown away is borrowed, where the reply allows.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire<'a> {
    metadata: WireMetadata<'a>,
    spec: WireSpec,
    status: WireStatus<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WireMetadata<'a> {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
    #[serde(deserialize_with = "packed")]
    labels: Labels,
    annotations: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WireStatus<'a> {
    conditions: Vec<WireEntry<'a>>,
    addresses: Vec<WireEntry<'a>>,
    node_info: WireInfo,
}

/// A condition or an address.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WireEntry<'a> {
    #[serde(rename = "type")]
    type_: Cow<'a, str>,
    #[serde(alias = "status", alias = "address")]
    value: Cow<'a, str>,
    reason: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    #[serde(rename = "kubeletVersion")]
    kubelet_version: String,
}

impl From<Wire<'_>> for NodeView {
    fn from(
        Wire {
            metadata,
            spec,
            mut status,
        }: Wire<'_>,
    ) -> Self {
        status
            .addresses
            .sort_by_key(|entry| entry.type_ != "InternalIP");
        let read = |key: &str| {
            key.starts_with("noderepair.dev/")
                || key.starts_with(K3S_ETCD_ANNOTATIONS)
                || [
                    keys::SCALE_DOWN_DISABLED,
                    keys::DO_NOT_DISRUPT,
                    keys::KURED_REBOOTING,
                ]
                .contains(&key)
        };
        let parse = |status: &str| match status {
            "True" => Status::True,
            "False" => Status::False,
            _ => Status::Unknown,
        };
        let matched = metadata
            .annotations
            .get(keys::MACHINE_ID)
            .map(|id| id.trim());
        let matched = matched.filter(|id| is_placeholder(&spec.provider_id) && !id.is_empty());
        let provider_id = matched.map_or(spec.provider_id, Into::into);
        let is_cloud = CLOUD_IDS.iter().any(|it| provider_id.starts_with(it));
        let uuid = (!is_cloud).then(|| system_uuid(&status.node_info.system_uuid));
        let scheduled = metadata
            .annotations
            .get(keys::SCHEDULED)
            .into_iter()
            .flat_map(|it| it.split(','));
        let scheduled = scheduled.filter_map(|entry| {
            let type_ = entry.split('=').next();
            keys::SCHEDULED_CONDITIONS
                .into_iter()
                .find(|it| Some(*it) == type_)
        });
        status.conditions.extend(scheduled.map(|type_| WireEntry {
            type_: type_.into(),
            value: "True".into(),
            ..WireEntry::default()
        }));
        Self {
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created_at: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: (metadata
                .deletion_timestamp
                .map(|_| metadata.finalizers.into()))
            .unwrap_or_default(),
            labels: metadata.labels,
            annotations: metadata
                .annotations
                .into_iter()
                .filter(|(key, _)| read(key))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            system_uuid: uuid.flatten().unwrap_or_default().into(),
            provider_id,
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            reasons: (status.conditions.iter().enumerate())
                .filter(|(_, it)| !ALL_IS_WELL.contains(&&*it.reason))
                .map(|(index, it)| (index, it.reason.as_ref().into()))
                .collect(),
            conditions: tight(
                (status.conditions.into_iter())
                    .map(|entry| (interned(&entry.type_), parse(&entry.value))),
            ),
            addresses: tight(
                (status.addresses.into_iter())
                    .filter(|entry| entry.type_.ends_with("IP"))
                    .map(|entry| entry.value.into()),
            ),
            boot_id: status.node_info.boot_id,
            kubelet_version: status.node_info.kubelet_version,
        }
    }
}

/// Every Node has these conditions, and need not hold a copy of their names.
fn interned(type_: &str) -> Cow<'static, str> {
    let usual = [
        "Ready",
        "MemoryPressure",
        "DiskPressure",
        "PIDPressure",
        "NetworkUnavailable",
    ];
    let known = usual.into_iter().find(|it| *it == type_);
    known.map_or_else(|| type_.to_owned().into(), Cow::Borrowed)
}

fn packed<'de, D: serde::Deserializer<'de>>(labels: D) -> Result<Labels, D::Error> {
    BTreeMap::<String, String>::deserialize(labels).map(Labels::from_iter)
}

/// `collect` would keep the larger allocation of the list that it consumes, for every Node.
fn tight<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.shrink_to_fit();
    items
}
