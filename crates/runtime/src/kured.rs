//! kured annotates Nodes only when asked to, so its lock is read as well.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

use crate::{ApiError, bounded};

/// One holder, or a list of them when kured reboots several nodes at once.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lock {
    #[serde(rename = "nodeID")]
    node: String,
    locks: Option<Vec<Lock>>,
}

/// The names of the nodes that kured is rebooting.
pub async fn rebooting(client: &Client) -> Result<Vec<String>, ApiError> {
    let daemon_sets = Api::<DaemonSet>::namespaced(client.clone(), "kube-system");
    let kured = bounded(daemon_sets.get_metadata_opt("kured")).await;
    let kured = kured.map_err(|error| error.context("get daemonsets kured"))?;
    let lock = kured
        .as_ref()
        .and_then(|it| it.annotations().get("weave.works/kured-node-lock"));
    Ok(lock.map(|lock| holders(lock)).unwrap_or_default())
}

fn holders(lock: &str) -> Vec<String> {
    let lock: Lock = serde_json::from_str(lock).unwrap_or_default();
    let many = lock.locks.into_iter().flatten().map(|lock| lock.node);
    many.chain([lock.node])
        .filter(|node| !node.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::holders;

    #[test]
    fn both_forms_of_the_lock_are_read() {
        assert_eq!(holders(r#"{"nodeID":"a","TTL":0}"#), ["a"]);
        assert_eq!(
            holders(r#"{"maxOwners":2,"locks":[{"nodeID":"a"},{"nodeID":"b"}]}"#),
            ["a", "b"]
        );
        assert!(holders("not json").is_empty());
    }

    #[test]
    fn a_damaged_lock_names_no_node_without_a_name() {
        let valid = [r#"{"nodeID":"a"}"#, r#"{"locks":[{"nodeID":"a"},{}]}"#];
        check(mutated(&valid), |lock| {
            assert!(holders(&lock).iter().all(|node| !node.is_empty()));
        });
    }
}
