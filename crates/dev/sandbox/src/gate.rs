//! Stops every write to Kubernetes, the cloud or etcd, so that a test can step through them.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::response::Response;
use http::Method;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::serve::{hang_up, is_hang_up};

/// Where a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    /// The API server, through the first operator's proxy. A dry run is no write.
    Kubernetes,
    /// The emulated Hetzner Cloud.
    Cloud,
    /// An etcd member, in a sandbox with [`crate::Builder::etcd_proxy`].
    Etcd,
}

/// The writes that wait, in order of arrival. Dropping it lets them and all later ones through.
pub struct Gate(mpsc::UnboundedReceiver<HeldWrite>);

impl Gate {
    pub(crate) fn across(passages: &[&Passage]) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        for passage in passages {
            *passage.0.lock() = Some(sender.clone());
        }
        Self(receiver)
    }

    /// Waits for a write, which has had no effect yet. Cancelling the wait loses none.
    pub async fn next(&mut self) -> Result<HeldWrite> {
        let write = self.0.recv().await;
        write.context("a later gate has taken over")
    }

    /// Calls [`HeldWrite::cut_off`] on every write that waits.
    pub fn cut_off_all(&mut self) {
        while let Ok(write) = self.0.try_recv() {
            write.cut_off();
        }
    }
}

/// One write. Dropping it lets it run its course.
pub struct HeldWrite {
    /// Where it goes.
    pub to: Destination,
    /// Its HTTP method.
    pub method: Method,
    /// Its path; for the cloud, without `/v1`.
    pub path: String,
    orders: mpsc::UnboundedSender<Order>,
}

enum Order {
    TakeEffect(oneshot::Sender<bool>),
    CutOff,
}

impl HeldWrite {
    /// Delivers it, keeps the reply back, and says whether the server accepted it. One whose
    /// caller has given up is not delivered.
    pub async fn take_effect(&self) -> bool {
        let (report, accepted) = oneshot::channel();
        let _ = self.orders.send(Order::TakeEffect(report));
        tokio::select! {
            biased;
            accepted = accepted => accepted.unwrap_or(false),
            () = self.orders.closed() => false,
        }
    }

    /// Ends it with no reply, and with no effect unless it has had one.
    pub fn cut_off(self) {
        let _ = self.orders.send(Order::CutOff);
    }
}

/// Marks a reply as a refusal where its HTTP status does not tell.
#[derive(Clone)]
pub(crate) struct Refused;

/// The place in a server at which a gate can stand.
#[derive(Clone, Default)]
pub(crate) struct Passage(Arc<Mutex<Option<mpsc::UnboundedSender<HeldWrite>>>>);

impl Passage {
    /// Answers a call by `effect`: a GET at once, and any other as the gate allows.
    pub async fn pass(
        &self,
        to: Destination,
        method: &Method,
        path: &str,
        effect: impl Future<Output = Response>,
    ) -> Response {
        let Some(gate) = self.0.lock().clone().filter(|_| method != Method::GET) else {
            return effect.await;
        };
        let (sender, mut orders) = mpsc::unbounded_channel();
        // A gate that is gone hands the write back, and dropping it lets it through.
        drop(gate.send(HeldWrite {
            to,
            method: method.clone(),
            path: path.into(),
            orders: sender,
        }));
        let report = match orders.recv().await {
            None => return effect.await,
            Some(Order::CutOff) => return hang_up(),
            Some(Order::TakeEffect(report)) => report,
        };
        let response = effect.await;
        let refused = is_hang_up(&response) || response.extensions().get::<Refused>().is_some();
        let _ = report.send(response.status().is_success() && !refused);
        match orders.recv().await {
            Some(Order::CutOff) => hang_up(),
            _ => response,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_write_whose_caller_has_given_up_is_not_waited_for() -> Result<()> {
        let passage = Passage::default();
        let mut gate = Gate::across(&[&passage]);
        let effect = async { Response::default() };
        let call = passage.pass(Destination::Cloud, &Method::POST, "/servers", effect);
        assert!(call.now_or_never().is_none());
        assert_eq!(gate.next().await?.take_effect().now_or_never(), Some(false));
        Ok(())
    }
}
