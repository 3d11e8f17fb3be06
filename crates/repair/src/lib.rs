//! The controller that carries out a NodeRepair.
//!
//! [`decide`] is a pure function of the repair, the caches, what this reconcile has read, and `now`.
//! The shared loop reads, stores status and acts, one thing at a time. This controller is the only
//! writer of a repair's status, and every write names the version that it read.

mod act;
mod announce;
mod controller;
mod decide;
mod glance;
mod observe;
mod reconciler;
mod wake;

pub use controller::controller;
