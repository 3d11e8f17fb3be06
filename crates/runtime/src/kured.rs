//! kured annotates Nodes only when asked to, so the lock on its DaemonSet is read as well.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::Client;
use kube::api::PartialObjectMeta;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use noderepair_api::Time;
use noderepair_fleet::KuredLock;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{ApiError, Collection, Update};

const LOCK: &str = "weave.works/kured-node-lock";

type Metadata = DeserializeGuard<PartialObjectMeta<DaemonSet>>;
/// A namespace and a name.
type Place = (String, String);

/// One holder, or a list of them when kured reboots several nodes at once.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lock {
    #[serde(rename = "nodeID")]
    node: String,
    created: Option<Time>,
    /// In nanoseconds. Zero is for ever.
    #[serde(rename = "TTL")]
    ttl: i64,
    locks: Option<Vec<Lock>>,
}

/// kured's DaemonSets, in any namespace and under any release name, as far as a watch has shown them.
#[derive(Default)]
pub(crate) struct Installations(Mutex<Option<BTreeMap<Place, Vec<KuredLock>>>>);

impl Installations {
    /// Returns all the locks that are known now.
    pub fn note(&self, update: Update<Metadata>) -> Option<Vec<KuredLock>> {
        let mut known = self.0.lock();
        match update {
            Update::Listed(all, _) => {
                let found = all.iter().filter(|it| is_kured(it));
                *known = Some(found.map(|it| (place(it), locks_on(it))).collect());
            }
            Update::Changed(it) if is_kured(&it) => {
                drop(known.as_mut()?.insert(place(&it), locks_on(&it)))
            }
            Update::Changed(it) | Update::Deleted(it) => drop(known.as_mut()?.remove(&place(&it))),
            Update::Lost(_) => {}
        }
        Some(known.as_ref()?.values().flatten().cloned().collect())
    }

    /// Reads each afresh. Without the right to watch DaemonSets, only kured's default is found.
    pub async fn read(&self, client: &Client) -> Result<Vec<KuredLock>, ApiError> {
        let places = match &*self.0.lock() {
            Some(known) => known.keys().cloned().collect(),
            None => vec![("kube-system".into(), "kured".into())],
        };
        let read = async |(namespace, name): Place| {
            let found = Collection::<Metadata>::within::<DaemonSet>(client, &namespace);
            found.get(&name).await
        };
        let found = try_join_all(places.into_iter().map(read)).await?;
        Ok(found.iter().flatten().flat_map(locks_on).collect())
    }
}

pub(crate) fn daemon_sets(client: &Client) -> Collection<Metadata, true> {
    Collection::all::<DaemonSet>(client).metadata_only()
}

/// Every lock in the cluster, expired ones too.
pub async fn locks(client: &Client) -> Result<Vec<KuredLock>, ApiError> {
    let all = daemon_sets(client).list().await?;
    Ok(all.iter().flat_map(locks_on).collect())
}

fn place(daemon_set: &Metadata) -> Place {
    (
        daemon_set.meta().namespace.clone().unwrap_or_default(),
        daemon_set.name_any(),
    )
}

fn is_kured(daemon_set: &Metadata) -> bool {
    daemon_set.name_any().contains("kured") || daemon_set.annotations().contains_key(LOCK)
}

fn locks_on(daemon_set: &Metadata) -> Vec<KuredLock> {
    (daemon_set.annotations().get(LOCK)).map_or_else(Vec::new, |lock| holders(lock))
}

fn holders(lock: &str) -> Vec<KuredLock> {
    let mut lock: Lock = serde_json::from_str(lock).unwrap_or_default();
    let holder = |Lock {
                      node, created, ttl, ..
                  }| {
        let ttl = chrono::TimeDelta::nanoseconds(ttl);
        let expires = created.filter(|_| ttl > chrono::TimeDelta::zero());
        KuredLock {
            node,
            created,
            expires: expires.and_then(|it| it.checked_add_signed(ttl)),
        }
    };
    let all = lock.locks.take().into_iter().flatten().chain([lock]);
    all.filter(|it| !it.node.is_empty()).map(holder).collect()
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::holders;

    const TIMED: &str =
        r#"{"nodeID":"a","created":"2026-01-01T10:00:00.5+01:00","TTL":1800000000000}"#;

    #[test]
    fn both_forms_of_the_lock_are_read() {
        let nodes = |lock| Vec::from_iter(holders(lock).into_iter().map(|it| it.node));
        assert_eq!(nodes(r#"{"nodeID":"a","TTL":0}"#), ["a"]);
        assert_eq!(
            nodes(r#"{"maxOwners":2,"locks":[{"nodeID":"a"},{"nodeID":"b"}]}"#),
            ["a", "b"]
        );
        assert!(holders("not json").is_empty());
    }

    #[test]
    fn a_lock_expires_only_if_it_has_a_ttl() {
        assert_eq!(
            holders(TIMED)[0].expires,
            "2026-01-01T09:30:00.5Z".parse().ok()
        );
        assert_eq!(
            holders(&TIMED.replace("1800000000000", "0"))[0].expires,
            None
        );
    }

    #[test]
    fn a_damaged_lock_names_no_node_without_a_name() {
        let valid = [TIMED, r#"{"locks":[{"nodeID":"a"},{}]}"#];
        check(mutated(&valid), |lock| {
            assert!(holders(&lock).iter().all(|it| !it.node.is_empty()));
        });
    }
}
