//! Launching machines exactly once, taking unwanted ones back, and their bootstrap data.

mod backends;
pub mod bootstrap;
pub mod deletion;
mod failure;
pub mod given;
pub mod health_report;
pub mod launch;
mod machines;
pub mod matching;
mod providers;

pub use backends::Backends;
pub use failure::Failure;
pub use machines::{Machines, Order, decided_on};
pub use providers::Providers;
