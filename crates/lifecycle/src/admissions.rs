//! Keeps two repairs from taking the same slot, without making them wait for each other's writes.
//!
//! Each decides from a list of the repairs that is newer than its wish. What this process has stored
//! since is laid over that list, and so is each admission that it has decided on and is about to
//! store. The scheduler assumes a pod in the same way.

use std::collections::BTreeMap;
use std::sync::Arc;

use noderepair_api::NodeRepair;
use noderepair_runtime::{Cluster, is_newer};

type List = Vec<Arc<NodeRepair>>;

/// Locked from looking at the repairs until the decision is assumed, which takes no I/O.
#[derive(Default)]
pub(crate) struct Admissions {
    assumed: BTreeMap<String, Arc<NodeRepair>>,
    /// How many admissions got no answer. Each may have taken a slot, which only a later list shows.
    lost_writes: u64,
}

pub(crate) struct Listed {
    /// As counted before the list was asked for.
    pub lost_writes: u64,
    pub repairs: List,
}

impl Admissions {
    pub fn assume(&mut self, admitted: NodeRepair) {
        (self.assumed).insert(admitted.name().into(), Arc::new(admitted));
    }

    /// The admission has been stored, or will not be.
    pub fn forget(&mut self, name: &str) {
        self.assumed.remove(name);
    }

    pub fn any_assumed(&self) -> bool {
        !self.assumed.is_empty()
    }

    pub fn note_lost_write(&mut self) {
        self.lost_writes += 1;
    }

    pub fn lost_writes(&self) -> u64 {
        self.lost_writes
    }

    /// `None` if the repairs must be listed again.
    pub fn repairs(&self, listed: &Listed, cluster: &Cluster) -> Option<List> {
        if listed.lost_writes != self.lost_writes {
            return None;
        }
        let cached = cluster.cached_repairs();
        let stored = (cached.iter()).filter_map(|it| cluster.latest_repairs.get(it.name()));
        let mut repairs = BTreeMap::new();
        for repair in listed.repairs.iter().cloned().chain(stored) {
            let known = repairs.entry(repair.name().to_owned());
            let known = known.or_insert_with(|| repair.clone());
            if is_newer(&*repair, known) {
                *known = repair;
            }
        }
        repairs.extend(self.assumed.clone());
        Some(repairs.into_values().collect())
    }
}
