//! What this process has written, for as long as its caches have yet to show it.
//!
//! A controller is not woken by its own status, so it must start from that status even while the
//! cache is behind. A former leader's write may arrive late, though, and must wake everybody.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use kube::{Resource, ResourceExt};
use kube_runtime::reflector::{ObjectRef, Store};
use noderepair_api::{Duration, NodeRepair, NodeSet, Time};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::cache_sync::ordinal;
use super::{Change, Cluster};
use crate::ApiError;

/// How long after a write the next report of progress may be put off.
pub(super) const DEBOUNCE: Duration = Duration::seconds(2);

/// A cache, with the newer versions that the API server has answered with laid over it.
pub struct MutationCache<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    newer: Mutex<HashMap<String, Arc<K>>>,
    writers: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// When each status was last written, for those written lately.
    written_at: Mutex<HashMap<String, Time>>,
}

impl<K: Resource<DynamicType = ()> + Clone + 'static> MutationCache<K> {
    pub(super) fn new(store: Store<K>) -> Self {
        Self {
            store,
            newer: Mutex::default(),
            writers: Mutex::default(),
            written_at: Mutex::default(),
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        let cached = self.store.get(&ObjectRef::new(name))?;
        let newer = self.newer.lock().get(name).cloned();
        Some(
            newer
                .filter(|it| is_newer(&**it, &cached))
                .unwrap_or(cached),
        )
    }

    pub fn note(&self, object: &K) {
        let name = object.name_any();
        if self
            .get(&name)
            .is_some_and(|known| is_newer(object, &known))
        {
            self.newer.lock().insert(name, Arc::new(object.clone()));
        }
        self.newer.lock().retain(|name, newer| {
            let cached = self.store.get(&ObjectRef::new(name));
            cached.is_some_and(|cached| is_newer(&**newer, &cached))
        });
    }

    pub(super) fn written_at(&self, name: &str) -> Option<Time> {
        self.written_at.lock().get(name).copied()
    }

    fn note_write(&self, object: &K, now: Time) {
        self.note(object);
        let mut written_at = self.written_at.lock();
        written_at.retain(|_, at| now < *at + DEBOUNCE);
        written_at.insert(object.name_any(), now);
    }

    /// Has the controllers write one object in turn, which spares them most conflicts. Safety does
    /// not rest on this, but on the version that each write names.
    pub async fn lock(&self, name: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut writers = self.writers.lock();
            writers.retain(|_, lock| lock.strong_count() > 0);
            let lock = writers
                .get(name)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            writers.insert(name.into(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

pub fn is_newer<K: Resource>(object: &K, than: &K) -> bool {
    let version = |it: &K| it.meta().resource_version.as_deref().map(ordinal);
    version(object) > version(than)
}

impl Cluster {
    pub async fn replace_repair_status(&self, repair: &NodeRepair) -> Result<NodeRepair, ApiError> {
        let write = self.api.replace_repair_status(repair);
        self.write_status(&self.latest_repairs, repair, write).await
    }

    pub async fn replace_set_status(&self, set: &NodeSet) -> Result<NodeSet, ApiError> {
        let write = self.api.replace_set_status(set);
        self.write_status(&self.latest_sets, set, write).await
    }

    /// The version is noted first, because the watch may deliver the write before its reply comes.
    async fn write_status<K: Resource<DynamicType = ()> + Clone>(
        &self,
        latest: &MutationCache<K>,
        object: &K,
        write: impl Future<Output = Result<K, ApiError>>,
    ) -> Result<K, ApiError> {
        let version = object.resource_version().unwrap_or_default();
        self.status_writes.lock().insert(version.clone());
        let written = write.await;
        match &written {
            Ok(written) => latest.note_write(written, self.now()),
            Err(_) if self.status_writes.lock().remove(&version) => {}
            // The watch has delivered a write that was taken for ours, and may have been another's.
            Err(_) => self.announce(&Change::Everything),
        }
        written
    }

    /// Whether somebody else has changed the status while this process leads. A write of ours
    /// that got no answer counts as another's, which costs only a reconcile.
    pub(super) fn is_foreign_write<K: ResourceExt, S: PartialEq>(
        &self,
        before: Option<&K>,
        after: Option<&K>,
        status: impl Fn(&K) -> &S,
    ) -> bool {
        let version = before.and_then(|it| it.meta().resource_version.as_ref());
        let is_ours = || version.is_some_and(|it| self.status_writes.lock().remove(it));
        let changed = before
            .zip(after)
            .is_some_and(|(was, is)| status(was) != status(is));
        changed && !is_ours() && self.leadership.leads()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use kube_runtime::reflector;
    use kube_runtime::watcher::Event;

    use super::*;

    #[test]
    fn a_write_shows_at_once_and_never_hides_a_later_change() {
        let at = |version: &str| {
            let mut node = Node::default();
            node.metadata.name = Some("a".into());
            node.metadata.resource_version = Some(version.into());
            node
        };
        let (store, mut watch) = reflector::store();
        let cache = MutationCache::<Node>::new(store);
        let shown = || cache.get("a").and_then(|it| it.resource_version());
        watch.apply_watcher_event(&Event::Apply(at("1")));
        cache.note(&at("10"));
        cache.note(&at("9"));
        assert_eq!(shown().as_deref(), Some("10"));
        watch.apply_watcher_event(&Event::Apply(at("11")));
        assert_eq!(shown().as_deref(), Some("11"));
        cache.note(&at("12"));
        watch.apply_watcher_event(&Event::Delete(at("13")));
        assert_eq!(shown(), None);
    }
}
