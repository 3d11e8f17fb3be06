//! What the controllers share: bounded API calls, watches that notice silence, the caches, the
//! clock, Events, the work queue and the reconcile loop.
//!
//! A controller reaches the API server and the clock only through [`ApiServer`] and [`Clock`], so
//! that the simulation can run it as it is.

mod api_error;
mod api_server;
mod audit;
mod caller;
mod client;
mod clock;
mod cluster;
mod collection;
mod election;
mod events;
mod flow;
pub mod kured;
mod leadership;
mod pause;
mod queue;
mod readings;
mod reconcile;
mod reflector;

mod shared_read;
mod watch;

pub use api_error::ApiError;
pub use api_server::{ApiServer, KubeletLease};
pub use audit::audit;
pub use caller::Reconciles;
pub use client::Kube;
pub use clock::{Clock, SystemClock};
pub use cluster::{Change, Cluster, Replica, Salvaged, is_newer};
pub use collection::{Collection, Meta, Named, Source, bounded};
pub use election::Election;
pub use events::{Events, core_object};
pub use flow::{Fact, Flow, Next, Tried, both, known, or_wait, unless};
pub use leadership::Leadership;
pub use pause::{PAUSE, Pause};
pub use queue::{Controller, Queue, RESYNC, Reconcile, Waker, side_by_side};
pub use readings::{Expires, Lifetime};
pub use reconcile::{Decision, Effect, Reconciler, again, reconcile};
pub use reflector::{Reflector, Subscription, trimmed};

pub use watch::Update;
