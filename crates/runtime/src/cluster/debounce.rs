//! Fewer writes of status while many repairs run. A write costs the API server far more than a read.

use kube::Resource;
use noderepair_api::Time;

use super::Cluster;
use super::status_writes::{DEBOUNCE, MutationCache};

/// With no more repairs acting than this, every change is written at once.
pub(super) const FEW: usize = 10;

impl Cluster {
    /// Until when news of this object's progress waits for a write that is needed anyway.
    pub fn debounce<K>(&self, objects: &MutationCache<K>, name: &str) -> Option<Time>
    where
        K: Resource<DynamicType = ()> + Clone,
    {
        let until = objects.written_at(name)? + DEBOUNCE;
        let repairs = self.cached_repairs();
        let mut acting = repairs.iter().filter(|it| it.is_acting());
        (self.now() < until && acting.nth(self.few_repairs).is_some()).then_some(until)
    }
}
