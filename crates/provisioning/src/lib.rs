//! Launching machines exactly once, taking unwanted ones back, and their bootstrap data.
//!
//! The `machine` controller launches a successor, and the `nodeset` controller grows a set. Both
//! keep a `Launch` record in their status, and both use this crate to move it on:
//!
//! - [`launch`] decides what comes next for one record. It does no I/O.
//! - [`Machines`] makes the reads and calls that it asks for, and [`Calls`] those to a provider.
//! - [`bootstrap`] makes join tokens and user data, for kubeadm and k3s.
//! - [`deletion`] is the check that comes before any machine is deleted.
//! - [`evidence`] saves what could explain a failure, before the machine is touched.
//! - [`matching`] finds the machine of a k3s Node that has no usable provider ID.
//! - [`scheduled_events`] marks the Nodes whose machines the provider is going to restart or retire.

mod backends;
pub mod bootstrap;
mod bounded;
mod calls;
pub mod deletion;
pub mod evidence;
mod failure;
pub mod given;
pub mod health_report;
pub mod launch;
mod machines;
pub mod matching;
mod providers;
pub mod scheduled_events;

pub use backends::Backends;
pub use calls::Calls;
pub use failure::{Failure, from_api, from_call};
pub use machines::{Machines, Order, decided_on};
pub use providers::Providers;
