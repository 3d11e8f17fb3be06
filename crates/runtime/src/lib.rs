//! What the controllers share: bounded API calls, watches that notice silence, the caches, the
//! clock, Events and the work queue.

mod audit;
mod clock;
mod cluster;
mod collection;
mod election;
mod events;
mod flow;
pub mod kured;
mod mirror;
mod pause;
mod queue;
mod readings;
mod settled;
mod watch;

pub use audit::audit;
pub use clock::Clock;
pub use cluster::{Change, Cluster};
pub use collection::{ApiError, Collection, Meta, Named, bounded};
pub use election::{Election, Leadership};
pub use events::Events;
pub use flow::{Fact, Flow, Next, Tried, both, known, writes};
pub use mirror::{Mirror, Subscription};
pub use pause::PAUSE;
pub use queue::{Queue, Waker, side_by_side};
pub use readings::{Expires, Lifetime, Readings};
pub use settled::Settled;
