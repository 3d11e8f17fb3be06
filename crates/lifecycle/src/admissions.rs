//! Lets one repair at a time take a slot, each from a list of the others that is newer than its wish.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use noderepair_api::{Duration, NodeRepair, Time};
use noderepair_runtime::{ApiError, Cluster, is_newer};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

type List = Vec<Arc<NodeRepair>>;
type Last = tokio::sync::Mutex<Option<Listed>>;

/// Whoever shares a list takes it for a new one, so it is not shared for long.
const SHARED_FOR: Duration = Duration::seconds(1);

struct Listed {
    /// How many lists had been asked for before this one.
    sent: u64,
    answered_at: Time,
    repairs: List,
}

#[derive(Default)]
pub(crate) struct Admissions {
    sent: AtomicU64,
    /// Weak, so that the list goes with the last of those who queue for it.
    last: Mutex<Weak<Last>>,
}

/// Held from listing the other repairs until whatever was decided from the list is stored.
pub(crate) struct Admission(OwnedMutexGuard<Option<Listed>>);

impl Admissions {
    /// Those who queue share a list. What the ones ahead have stored since is laid over it.
    pub async fn enter(&self, cluster: &Cluster) -> (Admission, Result<List, ApiError>) {
        let asked = self.sent.load(Ordering::SeqCst);
        let mut last = self.queue().lock_owned().await;
        let is_new = |it: &Listed| it.sent >= asked && cluster.now() < it.answered_at + SHARED_FOR;
        let listed = match last.take().filter(is_new) {
            Some(shared) => Ok(shared),
            None => {
                let sent = self.sent.fetch_add(1, Ordering::SeqCst);
                cluster.current_repairs().await.map(|repairs| Listed {
                    sent,
                    answered_at: cluster.now(),
                    repairs,
                })
            }
        };
        let latest = |listed: &Arc<NodeRepair>| {
            let known = cluster.latest_repairs.get(listed.name());
            known
                .filter(|it| is_newer(&**it, listed))
                .unwrap_or_else(|| listed.clone())
        };
        let repairs = listed.map(|it| last.insert(it).repairs.iter().map(latest).collect());
        (Admission(last), repairs)
    }

    fn queue(&self) -> Arc<Last> {
        let mut last = self.last.lock();
        let queue = last.upgrade().unwrap_or_default();
        *last = Arc::downgrade(&queue);
        queue
    }
}

impl Admission {
    /// A write that got no answer may have taken a slot, which only a new list would show.
    pub fn distrust_list(&mut self) {
        *self.0 = None;
    }
}
