//! Longhorn's objects on the API server.

use async_trait::async_trait;
use kube::Client;
use kube::api::GetParams;
use kube::core::Request;
use noderepair_runtime::{ApiError, Collection, Kube, Meta, audit, bounded};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Action, Host, Replica};

const GROUP: &str = "longhorn.io";

/// [`Kube`] is the real one, and the simulation has another.
#[async_trait]
pub trait Longhorn: Send + Sync {
    /// Fails only if the API server gives no answer.
    async fn host(&self, node: &str) -> Result<Host, ApiError>;

    async fn change(&self, by: &str, action: &Action) -> Result<(), ApiError>;
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct StoredReplica {
    metadata: Meta,
    spec: ReplicaSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ReplicaSpec {
    #[serde(rename = "nodeID")]
    node: String,
    volume_name: String,
    healthy_at: String,
    last_healthy_at: String,
    failed_at: String,
}

fn objects<T: Clone + DeserializeOwned>(
    kube: &Kube,
    plural: &str,
    namespace: Option<&str>,
) -> Collection<T> {
    Collection::at(
        &kube.client,
        &format!("{GROUP}/v1beta2/{plural}"),
        namespace,
    )
}

#[async_trait]
impl Longhorn for Kube {
    async fn host(&self, node: &str) -> Result<Host, ApiError> {
        match read(self, node).await {
            Err(error) if error.code().is_none_or(|it| it == 429) => Err(error),
            Err(_) if !is_installed(&self.client).await? => Ok(Host::default()),
            Err(error) => Ok(Host {
                unreadable: Some(error.to_string()),
                ..Host::default()
            }),
            host => host,
        }
    }

    async fn change(&self, by: &str, action: &Action) -> Result<(), ApiError> {
        let beside =
            |plural, object: &Meta| objects::<IgnoredAny>(self, plural, Some(&object.namespace));
        let (what, object, result) = match action {
            Action::PatchNode(it, patch) => (
                "patch Longhorn node",
                it,
                beside("nodes", it)
                    .patch(&it.name, patch.clone())
                    .await
                    .map(drop),
            ),
            Action::DeleteReplica(it) => (
                "delete Longhorn replica",
                it,
                beside("replicas", it).delete(&it.name, &it.uid, None).await,
            ),
            Action::DeleteNode(it) => (
                "delete Longhorn node",
                it,
                beside("nodes", it).delete(&it.name, &it.uid, None).await,
            ),
        };
        audit(by, what, &object.name, &result);
        result
    }
}

/// Anybody may ask this, and RBAC refuses a list before it looks for the kind.
pub async fn is_installed(client: &Client) -> Result<bool, ApiError> {
    let request = Request::new("/apis").get(GROUP, &GetParams::default());
    match bounded(client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?)).await {
        Err(error) if error.is_not_found() => Ok(false),
        found => found.map(|_| true),
    }
}

async fn read(kube: &Kube, node: &str) -> Result<Host, ApiError> {
    let all: Vec<StoredReplica> = objects(kube, "replicas", None).list().await?;
    let own = objects(kube, "nodes", None)
        .fields(&format!("metadata.name={node}"))
        .list()
        .await?
        .pop();
    let mut replicas = on_node(&all, node);
    if !replicas.is_empty() {
        // The claims only make a message better.
        let volumes: Vec<Volume> = objects(kube, "volumes", None)
            .list()
            .await
            .unwrap_or_default();
        for replica in &mut replicas {
            let claim = volumes
                .iter()
                .find(|it| it.metadata.name == replica.volume)
                .map(|it| &it.status.kubernetes_status);
            if let Some(Claim {
                namespace,
                pvc_name,
            }) = claim.filter(|it| !it.pvc_name.is_empty())
            {
                replica.volume += &format!(" (claim {namespace}/{pvc_name})");
            }
        }
    }
    Ok(Host {
        node: own,
        replicas,
        unreadable: None,
    })
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Volume {
    metadata: Meta,
    status: VolumeStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeStatus {
    kubernetes_status: Claim,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Claim {
    namespace: String,
    pvc_name: String,
}

fn on_node(all: &[StoredReplica], node: &str) -> Vec<Replica> {
    let is_copy = |it: &&StoredReplica| {
        it.spec.node != node
            && !it.spec.healthy_at.is_empty()
            && it.spec.failed_at.is_empty()
            && it.metadata.deletion_timestamp.is_none()
    };
    let replica = |own: &StoredReplica| Replica {
        object: own.metadata.clone(),
        volume: own.spec.volume_name.clone(),
        was_healthy: !(own.spec.healthy_at.is_empty() && own.spec.last_healthy_at.is_empty()),
        copies: (all.iter().filter(is_copy))
            .filter(|it| it.spec.volume_name == own.spec.volume_name)
            .map(|it| it.spec.node.clone())
            .collect(),
    };
    all.iter()
        .filter(|it| it.spec.node == node)
        .map(replica)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::longhorn::is_cause;

    #[test]
    fn a_replica_is_the_last_unless_a_healthy_one_is_on_a_node_that_lasts() {
        let healthy = json!({"healthyAt": "t"});
        let failed = json!({"lastHealthyAt": "t", "failedAt": "t"});
        let (rebuilding, stale) = (json!({}), json!({"healthyAt": "t", "failedAt": "t"}));
        for (own, other, its_node, its_volume, is_last) in [
            (&healthy, &healthy, "live", "v", false),
            (&healthy, &healthy, "dead", "v", true),
            (&healthy, &healthy, "n", "v", true),
            (&healthy, &healthy, "live", "another", true),
            (&healthy, &rebuilding, "live", "v", true),
            (&healthy, &stale, "live", "v", true),
            (&failed, &stale, "live", "v", true),
            (&failed, &healthy, "live", "v", false),
            (&rebuilding, &stale, "live", "v", false),
        ] {
            let all =
                [(own, "n", "v"), (other, its_node, its_volume)].map(|(spec, node, volume)| {
                    let mut spec = spec.clone();
                    (spec["nodeID"], spec["volumeName"]) = (node.into(), volume.into());
                    serde_json::from_value(json!({"spec": spec})).unwrap()
                });
            let host = Host {
                replicas: on_node(&all, "n"),
                ..Host::default()
            };
            let why = host.reason_to_keep(|it| it != "dead");
            assert_eq!(
                why.is_some_and(|it| is_cause(&it)),
                is_last,
                "{own} beside {other} on {its_node}"
            );
        }
    }
}
