//! Keeps each set's members in ConfigMaps, so that a Node that is deleted while no operator runs is
//! missed by the next one. A set's status would be too large with them.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt};
use noderepair_api::{NodeSet, Target, keys};
use noderepair_fleet::{Fleet, Membership};
use noderepair_runtime::{ApiError, Change, Cluster, Collection, Kube};
use serde_json::json;
use tokio::sync::Notify;

/// Far below the limit of a ConfigMap's size.
const IN_EACH: usize = 250;
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const RESYNC: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const KEY: &str = "members.json";

/// A hash of what each of a set's ConfigMaps holds.
type Written = Vec<u64>;
/// The same, with the membership that it was written from.
type Recorded = (Written, Option<Membership>);

/// Runs for ever.
pub async fn run(cluster: Arc<Cluster>, kube: Kube) {
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    cluster.listen(move |_, change| {
        if !matches!(change, Change::Secret) {
            notifier.notify_one();
        }
    });
    let config_maps = Collection::within::<ConfigMap>(&kube.client, &kube.namespace);
    // A set is in here once its record has been read, with `None` after a write that failed.
    let mut written = HashMap::<String, Option<Recorded>>::new();
    loop {
        // No change is announced when a set accepts a node that it launched. Looking costs no request.
        let _ = tokio::time::timeout(RESYNC, changed.notified()).await;
        if cluster.not_ready_reason().is_some() {
            continue;
        }

        let (sets, mut pause) = (cluster.sets.state(), BETWEEN_WRITES);
        written.retain(|uid, _| {
            sets.iter()
                .any(|set| set.metadata.uid.as_ref() == Some(uid))
        });
        for set in sets.iter().filter(|_| cluster.not_ready_reason().is_none()) {
            let record = Record {
                cluster: &cluster,
                config_maps: &config_maps,
                set,
            };
            if let Err(error) = record.update(&mut written).await {
                tracing::warn!(set = set.name_any(), %error, "a Node that is deleted while no operator runs would go unnoticed");
                changed.notify_one();
                pause = AFTER_FAILURE;
            }
        }
        tokio::time::sleep(pause).await;
    }
}

struct Record<'a> {
    cluster: &'a Cluster,
    config_maps: &'a Collection<ConfigMap>,
    set: &'a NodeSet,
}

impl Record<'_> {
    /// By UID, so that a set that is created again starts afresh.
    fn name(&self, index: usize) -> String {
        let uid = self.set.uid().unwrap_or_default();
        format!("noderepair-members-{uid}-{index}")
    }

    async fn update(&self, all: &mut HashMap<String, Option<Recorded>>) -> Result<(), ApiError> {
        let uid = self.set.uid().unwrap_or_default();
        let (written, before) = match all.get_mut(&uid).map(Option::take) {
            Some(Some(recorded)) => recorded,
            // Later reads show our own record, which may list a Node that we saw leave as planned.
            known => (self.read(known.is_none()).await?, None),
        };
        let slot = all.entry(uid).or_default();
        let membership = self.cluster.fleet().membership(&self.set.name_any());
        let written = match membership == before {
            true => written,
            false => self.write_changes(written).await?,
        };
        *slot = Some((written, membership));
        Ok(())
    }

    async fn write_changes(&self, mut written: Written) -> Result<Written, ApiError> {
        for (index, wanted, names) in self.changes(&written) {
            self.write(index, &names, index < written.len()).await?;
            written.resize(written.len().max(index + 1), wanted);
            written[index] = wanted;
        }
        Ok(written)
    }

    /// Each ConfigMap that is out of date: its index, its new hash, and the names that it should hold.
    fn changes(&self, written: &Written) -> Vec<(usize, u64, Vec<String>)> {
        let fleet = self.cluster.fleet();
        let recorded = sum(written.iter().copied());
        let members = members(&fleet, &self.set.name_any());
        let Some(members) = members.filter(|it| sum(it.iter().map(|(_, hash)| *hash)) != recorded)
        else {
            return Vec::new();
        };
        let members = Vec::from_iter(BTreeMap::from_iter(members));
        let mut chunks = members.chunks(IN_EACH);
        let indices = 0..chunks.len().max(written.len());
        let change = |index| {
            let chunk = chunks.next().unwrap_or_default();
            let wanted = sum(chunk.iter().map(|(_, hash)| *hash));
            let names = chunk.iter().map(|(name, _)| (*name).to_owned());
            (written.get(index) != Some(&wanted)).then(|| (index, wanted, names.collect()))
        };
        indices.filter_map(change).collect()
    }

    /// The first time, tells the model of the recorded members that have gone.
    async fn read(&self, is_first: bool) -> Result<Written, ApiError> {
        let mut written = Written::new();
        while let Some(stored) = self.config_maps.get(&self.name(written.len())).await? {
            let text = stored.data.as_ref().and_then(|it| it.get(KEY));
            let targets: Vec<Target> =
                (text.and_then(|it| serde_json::from_str(it).ok())).unwrap_or_default();
            let identities = targets
                .iter()
                .map(|it| identity(&it.node_uid, &it.provider_id, it.control_plane));
            written.push(sum(identities));
            if is_first {
                self.cluster.recall_members(&self.set.name_any(), targets);
            }
        }
        Ok(written)
    }

    async fn write(&self, index: usize, names: &[String], exists: bool) -> Result<(), ApiError> {
        self.cluster.confirm_lead().await?;
        let targets = {
            let fleet = self.cluster.fleet();
            let target = |name: &str| match fleet.node(name) {
                // The machine may have booted again by the time that this is read.
                Some(node) => Some(Target {
                    boot_id: String::new(),
                    ..node.target()
                }),
                None => fleet.vanished(name).map(|(_, target)| target.clone()),
            };
            let targets = Vec::from_iter(names.iter().filter_map(|name| target(name)));
            serde_json::to_string(&targets).map_err(kube::Error::SerdeError)?
        };
        let name = self.name(index);
        let object = json!({
            "metadata": {
                "name": name,
                "labels": {keys::NODE_SET: self.set.name_any()},
                "ownerReferences": [self.set.owner_ref(&())],
            },
            "data": {KEY: targets},
        });
        match exists {
            true => self.config_maps.patch(&name, object).await.map(drop),
            false => self.config_maps.create(&name, &object).await.map(drop),
        }
    }
}

/// Each member's name, with a hash of what identifies it, in no order. One that has vanished stays
/// until a repair has dealt with it.
fn members<'a>(fleet: &'a Fleet, set: &str) -> Option<Vec<(&'a String, u64)>> {
    let set = fleet.set(set)?;
    let nodes = fleet.watched_members(set);
    let nodes = nodes.map(|it| {
        (
            &it.name,
            identity(&it.uid, &it.provider_id, it.is_control_plane()),
        )
    });
    let vanished = set.vanished().map(|it| {
        (
            &it.node_name,
            identity(&it.node_uid, &it.provider_id, it.control_plane),
        )
    });
    Some(nodes.chain(vanished).collect())
}

fn identity(uid: &str, provider_id: &str, control_plane: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    (uid, provider_id, control_plane).hash(&mut hasher);
    hasher.finish()
}

/// The same in any order and grouping, so that unchanged members need not be sorted to see that.
fn sum(hashes: impl Iterator<Item = u64>) -> u64 {
    hashes.fold(0, u64::wrapping_add)
}
