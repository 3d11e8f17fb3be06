//! The work queue of one controller: one reconcile at a time for each object, woken by name.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::{Resource, ResourceExt};
use kube_runtime::controller::{Action, Config};
use kube_runtime::reflector::{ObjectRef, Store};
use noderepair_api::{Reason, Time};
use noderepair_fleet::{Retry, Wait};
use parking_lot::Mutex;

use crate::Cluster;
use crate::api_error::describe;
use crate::caller::CONTROLLER;

/// A change that ends a wait wakes its object. This is a safety net, which also brings up to date
/// which of several obstacles a wait names.
pub const RESYNC: Duration = Duration::from_secs(600);

/// Most reconciles are short, but one may spend a provider's whole time-out on a call.
const RECONCILES_AT_ONCE: u16 = 64;

#[derive(Clone)]
pub struct Waker(UnboundedSender<String>);

impl Waker {
    pub fn wake(&self, name: &str) {
        // Fails only once the controller has stopped.
        let _ = self.0.unbounded_send(name.into());
    }
}

pub struct Queue {
    waker: Waker,
    woken: UnboundedReceiver<String>,
}

impl Default for Queue {
    fn default() -> Self {
        let (sender, woken) = unbounded();
        Self {
            waker: Waker(sender),
            woken,
        }
    }
}

impl Queue {
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }
}

/// Ends with how soon the object is to be reconciled again, if nothing wakes it.
pub type Reconcile = BoxFuture<'static, Option<Duration>>;

/// A queue, and what is done for each object in it.
pub struct Controller<K: Resource<DynamicType = ()> + 'static> {
    woken: UnboundedReceiver<String>,
    store: Store<K>,
    reconcile: Box<dyn Fn(Arc<K>) -> Reconcile + Send + Sync>,
}

impl<K> Controller<K>
where
    K: Resource<DynamicType = ()>
        + Clone
        + Debug
        + serde::de::DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    /// `reconcile` runs for each woken object, and again when the wait that it returns says so.
    pub fn new<F>(
        controller: &'static str,
        cluster: &Arc<Cluster>,
        queue: Queue,
        store: Store<K>,
        reconcile: impl Fn(Arc<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Wait>> + Send + 'static,
    {
        cluster.reconciles.lock().entry(controller).or_default();
        let waits = Arc::new(Mutex::new(HashMap::<String, (Reason, Time)>::new()));
        let failures = Arc::new(Mutex::new(HashMap::new()));
        let cluster = cluster.clone();
        let reconcile = move |object: Arc<K>| {
            let (name, waits, cluster) = (object.name_any(), waits.clone(), cluster.clone());
            let (failures, started_at) = (failures.clone(), cluster.now());
            let requeue = move |wait: Option<Wait>| {
                log_failure(controller, &name, wait.as_ref(), &mut failures.lock());
                let (now, mut waits) = (cluster.now(), waits.lock());
                if let Some(total) = cluster.reconciles.lock().get_mut(controller) {
                    let failed = |it: &Wait| it.reason == Reason::ApiUnavailable;
                    total.count += 1;
                    total.errors += u64::from(wait.as_ref().is_some_and(failed));
                    total.seconds += (now - started_at).as_seconds_f64().max(0.0);
                }
                let (before, wait) = (waits.remove(&name), wait?);
                let since = before
                    .filter(|(reason, _)| *reason == wait.reason)
                    .map_or(now, |(_, since)| since);
                if wait.retry != Retry::OnChange {
                    waits.insert(name, (wait.reason, since));
                } else if let Some(before) = before.filter(|_| wait.is_silent()) {
                    // Waiting for a slot between two tries must not reset their back-off.
                    waits.insert(name, before);
                }
                delay(&wait, since, now)
            };
            let reconcile = CONTROLLER.scope(controller, reconcile(object));
            reconcile.map(requeue).boxed()
        };
        Self {
            woken: queue.woken,
            store,
            reconcile: Box::new(reconcile),
        }
    }

    /// Runs for ever.
    pub async fn run(self) {
        let reconcile = |object, _| {
            (self.reconcile)(object).map(|delay| {
                Ok::<_, Infallible>(delay.map_or_else(Action::await_change, Action::requeue))
            })
        };
        // The shared watches report each change, and the controller's listener says whom it concerns.
        let store = self.store.clone();
        let changed = (self.woken)
            .filter_map(move |name| std::future::ready(store.get(&ObjectRef::new(&name))));
        let resyncs = futures::stream::repeat(RESYNC).then(tokio::time::sleep);
        kube_runtime::Controller::for_shared_stream(changed, self.store)
            .with_config(Config::default().concurrency(RECONCILES_AT_ONCE))
            .reconcile_all_on(resyncs)
            .run(reconcile, |_, error, _| match *error {}, Arc::new(()))
            .for_each(|_| async {})
            .await;
    }

    /// With [`Self::reconcile`], for a caller that does its own scheduling in place of [`Self::run`].
    pub fn next_woken(&mut self) -> Option<String> {
        self.woken.next().now_or_never().flatten()
    }

    /// `None` if the cache has no such object.
    pub fn reconcile(&self, name: &str) -> Option<Reconcile> {
        self.store.get(&ObjectRef::new(name)).map(&self.reconcile)
    }
}

/// Logs the failed call that an object waits on, unless its last reconcile ended with the same.
fn log_failure(
    controller: &str,
    object: &str,
    wait: Option<&Wait>,
    last: &mut HashMap<String, String>,
) {
    let before = last.remove(object);
    if let Some(cause) = wait.and_then(|it| it.cause.as_ref()) {
        let error = describe(cause.error());
        if before.as_ref() != Some(&error) {
            tracing::warn!(controller, object, %error, "waiting after a failed call");
        }
        last.insert(object.into(), error);
    }
}

/// Asks less often the longer a wait has lasted, which spares a shared API allowance.
fn delay(wait: &Wait, since: Time, now: Time) -> Option<Duration> {
    let waited = (now - since).to_std().unwrap_or_default();
    let retry = match wait.retry {
        Retry::OnChange => None,
        Retry::Poll => {
            Some((waited / 3).clamp(Duration::from_millis(200), Duration::from_secs(20)))
        }
        Retry::BackOff => Some((waited / 2).clamp(Duration::from_secs(1), Duration::from_secs(60))),
    };
    // A time that has passed is one that the reconcile has already acted on.
    let until = wait.until.map(|until| {
        (until - now).to_std().unwrap_or(Duration::from_millis(50)) + Duration::from_millis(1)
    });
    retry.into_iter().chain(until).min()
}

/// Unlike `join!`, this polls only the future that was woken, so an event costs the rest nothing.
pub async fn side_by_side(loops: impl IntoIterator<Item = impl Future<Output = ()>>) {
    let loops: FuturesUnordered<_> = loops.into_iter().collect();
    loops.collect().await
}
