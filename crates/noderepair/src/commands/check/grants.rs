//! The rights that the chart grants, read from the manifests that it renders.

use std::fmt;

use k8s_openapi::api::rbac::v1::PolicyRule;
use noderepair_runtime::{ApiError, Meta};
use serde::Deserialize;

/// `.dockerignore` must let each of these into the build.
macro_rules! manifest {
    ($path:literal) => {
        include_str!(concat!("../../../../../deploy/", $path))
    };
}

const BASE: &str = manifest!("manifests/rbac.yaml");
const CEPH: &str = manifest!("rbac/ceph.yaml");
const EVIDENCE: &str = manifest!("rbac/evidence.yaml");
const HOOKS: &str = manifest!("rbac/hooks.yaml");
const REBOOT_PODS: &str = manifest!("rbac/reboot-pods.yaml");
pub const BOOTSTRAP: &str = manifest!("rbac/bootstrap.yaml");
pub const CLUSTER_API: &str = manifest!("rbac/cluster-api.yaml");
pub const CONTROL_PLANE: &str = manifest!("rbac/control-plane.yaml");
pub const DISCARD_VOLUMES: &str = manifest!("rbac/discard-volumes.yaml");
pub const K3S: &str = manifest!("rbac/k3s.yaml");
pub const SURGE: &str = manifest!("rbac/surge.yaml");

/// An empty namespace or name stands for all.
pub struct Right {
    pub verbs: Vec<String>,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Meta,
    #[serde(default)]
    rules: Vec<PolicyRule>,
}

/// The rights of an operator that is installed in `namespace`.
pub fn base(namespace: &str) -> Result<Vec<Right>, ApiError> {
    let mut rights = read(BASE)?;
    for right in &mut rights {
        if right.namespace == "noderepair" {
            right.namespace = namespace.into();
        } else if right.resource == "events" {
            // Events about cluster-scoped objects go to this namespace, so a Role there will do.
            right.namespace = "default".into();
        }
    }
    Ok(rights)
}

/// The rights over a Rook cluster in `namespace`.
pub fn ceph(namespace: &str) -> Result<Vec<Right>, ApiError> {
    read_into(CEPH, namespace)
}

pub fn evidence(namespace: &str) -> Result<Vec<Right>, ApiError> {
    let mut rights = read(EVIDENCE)?;
    (rights.iter_mut().filter(|it| it.resource == "secrets"))
        .for_each(|it| it.namespace = namespace.into());
    Ok(rights)
}

pub fn hooks(namespace: &str) -> Result<Vec<Right>, ApiError> {
    read_into(HOOKS, namespace)
}

pub fn reboot_pods(namespace: &str) -> Result<Vec<Right>, ApiError> {
    read_into(REBOOT_PODS, namespace)
}

fn read_into(manifest: &str, namespace: &str) -> Result<Vec<Right>, ApiError> {
    let moved = |right| Right {
        namespace: namespace.into(),
        ..right
    };
    Ok(read(manifest)?.into_iter().map(moved).collect())
}

pub fn read(manifest: &str) -> Result<Vec<Right>, ApiError> {
    let objects: Vec<Object> = serde_saphyr::from_multiple(manifest)
        .map_err(|error| ApiError::new(format!("cannot read the chart's roles: {error}")))?;
    let mut rights = Vec::new();
    for Object { metadata, rules } in objects {
        for rule in rules {
            rights.extend(spell_out(&rule, &metadata.namespace));
        }
    }
    Ok(rights)
}

fn spell_out(rule: &PolicyRule, namespace: &str) -> Vec<Right> {
    let mut rights = Vec::new();
    for group in rule.api_groups.iter().flatten() {
        for path in rule.resources.iter().flatten() {
            let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
            let names = rule.resource_names.clone().unwrap_or(vec![String::new()]);
            rights.extend(names.into_iter().map(|name| Right {
                verbs: rule.verbs.clone(),
                group: group.clone(),
                resource: resource.into(),
                subresource: subresource.into(),
                namespace: namespace.into(),
                name,
            }));
        }
    }
    rights
}

/// What the right is over, as `plural[.group][/subresource][ name][ in namespace]`.
impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource)?;
        [
            (".", &self.group),
            ("/", &self.subresource),
            (" ", &self.name),
            (" in ", &self.namespace),
        ]
        .iter()
        .filter(|(_, part)| !part.is_empty())
        .try_for_each(|(lead, part)| write!(f, "{lead}{part}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_charts_rights_follow_the_namespaces_in_use() {
        let fixed = [BOOTSTRAP, CONTROL_PLANE, DISCARD_VOLUMES, K3S].map(read);
        let all = fixed.into_iter().chain([base("ops"), ceph("storage")]);
        let all: Vec<_> = (all.flat_map(Result::unwrap))
            .map(|right| format!("{} {right}", right.verbs.join(",")))
            .collect();
        for right in [
            "update nodesets.noderepair.dev/status",
            "create events.events.k8s.io in default",
            "get,patch leases.coordination.k8s.io noderepair in ops",
            "get configmaps cluster-info in kube-public",
            "get,create pods/exec in storage",
        ] {
            assert!(all.iter().any(|it| it == right), "{right}: {all:#?}");
        }
    }
}
