//! The parts of a Machine and of its owner that are read. v1beta1 and v1beta2 agree on most.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::client::CORE;

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";

#[derive(Deserialize)]
pub struct Page {
    pub items: Vec<Object>,
    pub metadata: Position,
}

#[derive(Deserialize)]
pub struct Position {
    #[serde(default, rename = "continue")]
    pub next: String,
}

#[derive(Deserialize)]
pub struct Object {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: String,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
    #[serde(default)]
    owner_references: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub failure_domain: Option<String>,
    pub replicas: Option<u32>,
    paused: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    node_ref: Option<Reference>,
    conditions: Vec<Condition>,
    /// Where v1beta1 has the newer conditions.
    v1beta2: Option<Box<Status>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

/// What keeps a number of Machines.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
}

const DEPLOYMENT: Kind = Kind {
    name: "MachineDeployment",
    group: CORE,
    plural: "machinedeployments",
};
const SET: Kind = Kind {
    name: "MachineSet",
    group: CORE,
    plural: "machinesets",
};
pub const CONTROL_PLANE: Kind = Kind {
    name: "KubeadmControlPlane",
    group: "controlplane.cluster.x-k8s.io",
    plural: "kubeadmcontrolplanes",
};

impl Owner {
    pub fn id(&self) -> String {
        format!("{}/{}/{}", self.kind.name, self.namespace, self.name)
    }

    pub fn parse(id: &str) -> Option<Self> {
        let [kind, namespace, name] = id.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let kind = [DEPLOYMENT, SET, CONTROL_PLANE]
            .into_iter()
            .find(|it| it.name == kind)?;
        Some(Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

impl Object {
    pub fn shown(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_annotated(&self, key: &str) -> bool {
        self.metadata.annotations.contains_key(key)
    }

    pub fn node_name(&self) -> Option<&str> {
        self.status
            .node_ref
            .as_ref()
            .map(|it| it.name.as_str())
            .filter(|it| !it.is_empty())
    }

    fn condition(&self, kind: &str) -> Option<&str> {
        let newer = self.status.v1beta2.iter().flat_map(|it| &it.conditions);
        self.status
            .conditions
            .iter()
            .chain(newer)
            .find(|it| it.kind == kind)
            .map(|it| it.status.as_str())
    }

    /// The condition also tells of a pause of the whole Cluster.
    pub fn is_paused(&self) -> bool {
        self.spec.paused
            || self.is_annotated("cluster.x-k8s.io/paused")
            || self.condition("Paused") == Some("True")
    }

    pub fn has_health_check(&self) -> bool {
        self.condition("HealthCheckSucceeded").is_some()
    }

    /// Whether a MachineHealthCheck has told its owner to replace it.
    pub fn awaits_remediation(&self) -> bool {
        self.condition("OwnerRemediated") == Some("False")
    }

    pub fn controller(&self) -> Option<(&str, &str)> {
        let reference = self
            .metadata
            .owner_references
            .iter()
            .find(|it| it.controller)?;
        Some((&reference.kind, &reference.name))
    }

    /// `None` if nothing that this version knows would launch a successor.
    pub fn owner(&self) -> Option<Owner> {
        let (kind, name) = match (
            self.controller()?,
            self.metadata.labels.get(DEPLOYMENT_LABEL),
        ) {
            ((kind, _), Some(deployment)) if kind == SET.name => (DEPLOYMENT, deployment.as_str()),
            ((kind, name), _) => (
                [SET, CONTROL_PLANE]
                    .into_iter()
                    .find(|it| it.name == kind)?,
                name,
            ),
        };
        Some(Owner {
            kind,
            namespace: self.metadata.namespace.clone(),
            name: name.into(),
        })
    }
}
