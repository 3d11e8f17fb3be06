//! Chat messages about repairs and breakers.
//!
//! The leader turns the changes that it watches into messages, and queues them in memory. No
//! controller waits for one, so a service that is down delays no repair, and a crash may lose a message.

mod delivery;
mod message;
mod outbox;

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc::unbounded;
use kube::ResourceExt;
use noderepair_api::{NodeRepair, NodeSet, conditions};
use noderepair_runtime::{Change, Cluster, Kube};
use parking_lot::Mutex;

pub use delivery::address;
use message::{Event, Message};

/// What has been said, so that it is not said again.
#[derive(Default)]
struct Told {
    /// Whether each set's breaker is open.
    breakers: HashMap<String, bool>,
    /// What each repair last needed a person for.
    stalls: HashMap<String, String>,
}

/// Runs for ever.
pub async fn run(cluster: Arc<Cluster>, kube: Kube) {
    let ((sender, mut news), told) = (unbounded(), Mutex::<Told>::default());
    cluster.listen(move |cluster, change| {
        let messages = match change {
            _ if cluster.not_ready_reason().is_some() => return told.lock().breakers.clear(),
            Change::Repair {
                before: Some(before),
                after,
            } => told.lock().of_repair(cluster, before, *after),
            Change::Breaker(_) | Change::Everything => told.lock().of_breakers(cluster),
            _ => return,
        };
        messages
            .into_iter()
            .for_each(|it| drop(sender.unbounded_send(it)));
    });
    let mut queues = HashMap::new();
    while let Some((set, message)) = news.next().await {
        let secrets = set.spec.notifications.iter().map(|it| &it.secret_ref.name);
        for secret in itertools::Itertools::unique(secrets) {
            let start = || delivery::Queue::start(cluster.clone(), kube.clone(), secret.clone());
            queues
                .entry(secret.clone())
                .or_insert_with(start)
                .push(message.clone());
        }
    }
}

type News = Vec<(Arc<NodeSet>, Message)>;

impl Told {
    fn of_repair(
        &mut self,
        cluster: &Cluster,
        before: &NodeRepair,
        after: Option<&NodeRepair>,
    ) -> News {
        let set = cluster.latest_sets.get(after.unwrap_or(before).set_name());
        let (Some(after), Some(set)) = (after, set.filter(|it| !it.spec.notifications.is_empty()))
        else {
            self.stalls.remove(before.name());
            return Vec::new();
        };
        let mut messages = message::of_repair(before, after);
        // A call that is tried again and again would otherwise call for a person each time.
        messages.retain(|it| {
            let stall = format!("{} {} {}", it.step, it.reason, after.state().waiting_for);
            it.event != Event::NeedsPerson
                || self.stalls.insert(it.repair.clone(), stall.clone()) != Some(stall)
        });
        messages.into_iter().map(|it| (set.clone(), it)).collect()
    }

    fn of_breakers(&mut self, cluster: &Cluster) -> News {
        let (fleet, mut news) = (cluster.fleet(), Vec::new());
        self.breakers.retain(|name, _| fleet.set(name).is_some());
        for (name, state) in fleet.sets() {
            let (set, is_open) = (&state.object, state.is_breaker_open());
            // An earlier leader has told of one that the status shows.
            let is_shown = set
                .status
                .iter()
                .any(|it| conditions::is_true(&it.conditions, conditions::BREAKER_OPEN));
            let was_open = self
                .breakers
                .insert(name.into(), is_open)
                .unwrap_or(is_shown);
            if let Some(wait) = state
                .circuit_breaker(cluster.now())
                .filter(|_| is_open && !was_open)
            {
                news.push((
                    set.clone(),
                    message::of_breaker(&set.name_any(), wait.reason, &wait.message),
                ));
            }
        }
        news
    }
}
