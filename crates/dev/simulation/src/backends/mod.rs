//! What the controllers call in place of Kubernetes, a provider, etcd and Ceph.
//!
//! A call only leaves a request behind. The operator's scheduler decides when it reaches the world,
//! and when its answer comes back.

mod api_server;
mod cleanup;
mod jobs;
mod pods;
mod provider;
mod reboot_pods;

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::channel::oneshot;
use noderepair_api::Time;
use noderepair_provisioning::Backends;
use noderepair_runtime::{ApiError, Clock};
use parking_lot::{Mutex, MutexGuard};

use crate::world::World;

pub use api_server::shown;

/// Hands an answer to the caller.
pub type Answer = Box<dyn FnOnce() + Send>;

pub struct Request {
    pub kind: Kind,
    pub arrive: Box<dyn FnOnce(&mut World) -> Answer + Send>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Answered within the process, after this long.
    Local(Duration),
    Read,
    /// A write of the operator's own record, which names the version that it read.
    Store,
    Effect,
}

/// One process's way to the world.
#[derive(Clone, Default)]
pub struct Model(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub now: Time,
    pub requests: Vec<Request>,
    pub wants_node_list: bool,
    pub pod_watches: Vec<Weak<dyn Fn() + Send + Sync>>,
}

impl Model {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn backends(&self) -> Backends {
        let model = Arc::new(self.clone());
        Backends {
            providers: model.clone(),
            bootstrap: model.clone(),
            pods: model.clone(),
            reboot_pods: model.clone(),
            jobs: model.clone(),
            leftovers: model.clone(),
            etcd: model.clone(),
            longhorn: model.clone(),
            evidence: model.clone(),
            rook: model,
        }
    }

    async fn send<T: Send + 'static>(
        &self,
        kind: Kind,
        call: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> T {
        let (sender, answer) = oneshot::channel();
        let arrive = Box::new(move |world: &mut World| -> Answer {
            let value = call(world);
            Box::new(move || drop(sender.send(value)))
        });
        self.state().requests.push(Request { kind, arrive });
        match answer.await {
            Ok(value) => value,
            // A request is dropped only with the reconcile that made it.
            Err(_) => std::future::pending().await,
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.send(Kind::Read, |world| world.read(read)).await
    }

    async fn unmodelled<T>(&self, what: &'static str) -> T {
        self.send(Kind::Read, move |world| world.unmodelled(&what))
            .await;
        std::future::pending().await
    }
}

#[async_trait]
impl Clock for Model {
    fn now(&self) -> Time {
        self.state().now
    }

    async fn sleep(&self, duration: Duration) {
        self.send(Kind::Local(duration), |_| ()).await;
    }
}
