//! The work queue of one controller: one pass at a time for each object, woken by name.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::stream::FuturesUnordered;
use kube::{Resource, ResourceExt};
use kube_runtime::controller::{Action, Config, Controller};
use kube_runtime::reflector::{ObjectRef, Store};
use noderepair_api::{Reason, Time};
use noderepair_fleet::{Retry, Wait};
use parking_lot::Mutex;

use crate::Clock;

/// Passes never sleep, but one may spend a provider's whole time-out on a call.
const PASSES_AT_ONCE: u16 = 64;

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

    /// Runs `pass` for each woken object, and again when the wait that it returns says so.
    pub async fn run<K, Pass>(self, store: Store<K>, clock: Clock, pass: impl Fn(Arc<K>) -> Pass)
    where
        K: Resource<DynamicType = ()>
            + Clone
            + Debug
            + serde::de::DeserializeOwned
            + Send
            + Sync
            + 'static,
        Pass: Future<Output = Option<Wait>> + Send + 'static,
    {
        let waits = Arc::new(Mutex::new(HashMap::<String, (Reason, Time)>::new()));
        let reconcile = |object: Arc<K>, _| {
            let (name, waits, pass) = (object.name_any(), waits.clone(), pass(object));
            async move {
                let wait = pass.await;
                let (now, mut waits) = (clock.now(), waits.lock());
                let before = waits.remove(&name);
                let Some(wait) = wait else {
                    return Ok::<_, Infallible>(Action::await_change());
                };
                let since = before
                    .filter(|(reason, _)| *reason == wait.reason)
                    .map_or(now, |(_, since)| since);
                if wait.retry != Retry::OnChange {
                    waits.insert(name, (wait.reason, since));
                }
                Ok(delay(&wait, since, now).map_or_else(Action::await_change, Action::requeue))
            }
        };
        Controller::for_stream(futures::stream::pending(), store)
            .with_config(Config::default().concurrency(PASSES_AT_ONCE))
            .reconcile_on(self.woken.map(|name| ObjectRef::new(&name)))
            .run(reconcile, |_, error, _| match *error {}, Arc::new(()))
            .for_each(|_| async {})
            .await;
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
    // A time that has passed is one that the pass has already acted on.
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
