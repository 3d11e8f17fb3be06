//! Whether a reconcile may start from the cache.

use std::collections::HashMap;

use kube::{Resource, ResourceExt};
use kube_runtime::reflector::{ObjectRef, Store};
use parking_lot::Mutex;

/// The version at which the last reconcile left each object. A controller is not woken by its own
/// writes, so a reconcile that started from an older one could leave a wrong status standing.
pub struct Settled<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    versions: Mutex<HashMap<String, String>>,
}

impl<K: Resource<DynamicType = ()> + Clone + 'static> Settled<K> {
    pub fn new(store: Store<K>) -> Self {
        Self {
            store,
            versions: Mutex::default(),
        }
    }

    /// Starts a reconcile, and says whether the cache shows the object as the last one left it.
    pub fn take(&self, cached: &K) -> bool {
        let left_at = self.versions.lock().remove(&cached.name_any());
        left_at.is_some() && left_at == cached.meta().resource_version
    }

    /// Ends a reconcile whose every write was answered.
    pub fn note(&self, stored: &K) {
        let mut versions = self.versions.lock();
        versions.retain(|name, _| self.store.get(&ObjectRef::new(name)).is_some());
        versions.extend(stored.resource_version().map(|it| (stored.name_any(), it)));
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use kube_runtime::reflector;

    use super::*;

    #[test]
    fn the_cache_serves_only_at_the_version_that_the_last_whole_reconcile_left() {
        let at = |version: &str| {
            let mut node = Node::default();
            node.metadata.name = Some("a".into());
            node.metadata.resource_version = Some(version.into());
            node
        };
        let settled = Settled::new(reflector::store().0);
        assert!(!settled.take(&at("1")), "no reconcile has run");
        settled.note(&at("2"));
        assert!(!settled.take(&at("1")), "the cache is behind");
        settled.note(&at("2"));
        assert!(settled.take(&at("2")));
        assert!(!settled.take(&at("2")), "the last reconcile was cut short");
    }
}
