//! What the four controllers of a NodeRepair share, so that none depends on another.
//!
//! - [`stages`] is the table of what each step does, in which order, and which controller does it.
//! - [`gates`] is the list of what may hold a repair back.
//! - [`checks`] are questions about the machine, etcd, Ceph and the pods. They change nothing.
//! - [`Repair`] is what a decision knows, and [`Draft`] adds write access to one owner's fields.
//! - [`controller()`] runs a [`RepairController`] in the shared reconcile loop.
//!
//! A condition only tells a controller that its turn has come. Before it acts, it confirms what it
//! relies on with a fresh read, through [`checks`].

mod admissions;
pub mod cancellation;
pub mod checks;
mod context;
mod controller;
mod draft;
mod facts;
pub mod gates;
mod identify;
mod owner;
mod policy;
mod read;
mod reconciler;
mod repair;
#[cfg(feature = "scene")]
pub mod scene;
pub mod stages;
mod wake;

pub use context::Context;
pub use controller::controller;
pub use draft::{Decision, Draft, Passed, RepairController, Reply, Update};
pub use facts::{Facts, PatchRequest, Query};
pub use owner::{Owner, Stage};
pub use read::{order, provider_of, set_of};
pub use repair::{Repair, Snapshot};

/// A function that is generic over `Action` can only read or wait.
pub type Flow<Action, T = ()> = noderepair_runtime::Flow<T, Query, Action>;
