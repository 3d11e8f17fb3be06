//! Whether this process may act. The [`Election`](crate::Election) keeps that up to date.

use std::sync::Arc;
use std::task::Poll;

use k8s_openapi::api::coordination::v1::Lease;
use noderepair_api::{Duration, Time};
use parking_lot::Mutex;

use crate::Clock;

pub(crate) const LEASE: &str = "noderepair";
/// Longer than the longest pause between two reconciles of a blocked repair.
const STEP_DOWN_WANTED_FOR: Duration = Duration::seconds(70);

pub struct Leadership {
    /// The node that this process runs on.
    pub node: Option<String>,
    /// Its name in the Lease. Without one there is no election, and it always leads.
    pub(crate) identity: Option<String>,
    clock: Arc<dyn Clock>,
    renew_deadline: Mutex<Option<Time>>,
    step_down_until: Mutex<Option<Time>>,
}

impl Leadership {
    pub(crate) fn new(
        clock: Arc<dyn Clock>,
        identity: Option<String>,
        node: Option<String>,
    ) -> Self {
        Self {
            node,
            identity,
            clock,
            renew_deadline: Mutex::default(),
            step_down_until: Mutex::default(),
        }
    }

    /// Reads the clock, so that a process that was frozen finds its deadline passed when it wakes.
    pub fn leads(&self) -> bool {
        self.identity.is_none() || self.is_ahead(&self.renew_deadline)
    }

    /// The process leads until then, unless it renews the Lease. `None` stops it at once.
    pub fn set_renew_deadline(&self, deadline: Option<Time>) {
        *self.renew_deadline.lock() = deadline;
    }

    /// Abandons `work` once the process no longer leads, as a crash would. An action may make several
    /// slow calls before the one that changes something.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| {
            if self.leads() {
                work.as_mut().poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }

    /// Asks for a standby on another node. The leader goes on leading until one offers itself.
    pub fn ask_to_step_down(&self) {
        *self.step_down_until.lock() = Some(self.clock.now() + STEP_DOWN_WANTED_FOR);
    }

    pub fn wants_to_step_down(&self) -> bool {
        self.is_ahead(&self.step_down_until)
    }

    pub(crate) fn step_down(&self) {
        self.set_renew_deadline(None);
        *self.step_down_until.lock() = None;
    }

    fn is_ahead(&self, time: &Mutex<Option<Time>>) -> bool {
        time.lock().is_some_and(|time| self.clock.now() < time)
    }
}

pub(crate) fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}
