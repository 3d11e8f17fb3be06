//! The controller that opens a NodeRepair for each node that has been unhealthy for long enough,
//! and prunes the ones that have ended.

mod controller;
pub mod decide;
#[cfg(test)]
mod fixtures;
mod powered_off;
mod probe;
mod prune;

pub use controller::controller;
pub use probe::run as run_probes;
pub use prune::{Retention, run as run_pruning};
