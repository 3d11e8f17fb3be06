//! The little of a pod that a drain needs.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ObjectMeta;
use noderepair_api::{Time, keys};
use noderepair_runtime::core_object;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
#[serde(from = "Wire")]
pub struct Pod {
    /// Only what a reflector needs.
    pub metadata: ObjectMeta,
    pub id: PodRef,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    pub created_at: Time,
    /// The end of the grace period, once the pod is terminating.
    pub deletion_due: Option<Time>,
    /// The kind of its controller.
    pub controller: Option<String>,
    pub controller_name: String,
    /// Whether its priority class is one of the two `system-*-critical`.
    pub is_critical: bool,
    /// Whether it has Karpenter's annotation.
    pub do_not_disrupt: bool,
    pub mirror: bool,
    pub finished: bool,
    pub ready: bool,
    pub empty_dir: bool,
    pub tolerates_cordon: bool,
    pub claims: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl PodRef {
    /// For an Event about the pod.
    pub(crate) fn reference(&self) -> ObjectReference {
        core_object("Pod", &self.namespace, &self.name, &self.uid)
    }
}

impl Pod {
    /// What a pod has in common with the one that comes back in its place. Its name, and even its
    /// controller, may be new each time.
    pub fn origin(&self) -> String {
        let kind = self.controller.as_deref().unwrap_or("Pod");
        format!("{}/{kind:.63}", self.id.namespace)
    }
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Our own label has the last word over Cluster API's.
    pub fn is_skipped(&self) -> bool {
        self.label(keys::DRAIN)
            .or(self.label(keys::CLUSTER_API_DRAIN))
            == Some("skip")
    }

    /// Whether it runs Longhorn's engines and replicas on its node.
    pub fn is_instance_manager(&self) -> bool {
        self.label("longhorn.io/component") == Some("instance-manager")
    }

    pub fn is_of_rook(&self) -> bool {
        self.label("app")
            .is_some_and(|it| it.starts_with("rook-ceph-"))
    }

    /// Whether the pod belongs to its node, so that removing it would only bring it back.
    pub fn is_node_bound(&self) -> bool {
        self.mirror || (self.controller.as_deref() == Some("DaemonSet") && !self.finished)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    priority_class_name: String,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Volume {
    name: String,
    empty_dir: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<Claim>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Claim {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

impl From<Wire> for Pod {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire,
    ) -> Self {
        let claim = |volume: &Volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume
                .ephemeral
                .map(|_| format!("{}-{}", metadata.name, volume.name)),
        };
        let controller = metadata.owner_references.iter().find(|it| it.controller);
        Self {
            claims: spec.volumes.iter().filter_map(claim).collect(),
            metadata: ObjectMeta {
                namespace: Some(metadata.namespace.clone()),
                name: Some(metadata.name.clone()),
                uid: Some(metadata.uid.clone()),
                resource_version: Some(metadata.resource_version.clone()),
                ..ObjectMeta::default()
            },
            id: PodRef {
                namespace: metadata.namespace,
                name: metadata.name,
                uid: metadata.uid,
            },
            version: metadata.resource_version,
            labels: metadata.labels,
            created_at: metadata.creation_timestamp.unwrap_or_default(),
            deletion_due: metadata.deletion_timestamp,
            controller: controller.map(|it| it.kind.clone()),
            controller_name: controller.map(|it| it.name.clone()).unwrap_or_default(),
            is_critical: ["system-node-critical", "system-cluster-critical"]
                .contains(&&*spec.priority_class_name),
            do_not_disrupt: metadata
                .annotations
                .do_not_disrupt
                .eq_ignore_ascii_case("true"),
            mirror: metadata.annotations.mirror.is_some(),
            finished: ["Succeeded", "Failed"].contains(&status.phase.as_str()),
            ready: status
                .conditions
                .iter()
                .any(|it| it.type_ == "Ready" && it.status == "True"),
            empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            tolerates_cordon: spec.tolerations.iter().any(|toleration| {
                ["", "node.kubernetes.io/unschedulable"].contains(&toleration.key.as_str())
                    && ["", "NoSchedule"].contains(&toleration.effect.as_str())
            }),
        }
    }
}
