//! An in-memory model of the nodes, their sets, health timers and breakers. No I/O, and no clock:
//! callers pass `now`.
//!
//! It is kept up one event at a time, so that the work for an event depends on how many nodes are
//! unhealthy, not on how many there are.

mod breaker;
mod census;
mod endpoints;
mod fleet;
mod history;
mod index;
pub mod maintenance;
mod member;
mod node;
pub mod planned_work;
mod set;
pub mod skew;
mod tally;
mod wait;
pub mod window;
mod zones;

pub use census::Census;
pub use endpoints::{Outcome, Probe};
pub use fleet::{CLOCK_SKEW, Fleet, Hold, KuredLock, SETTLE, Touched};
pub use history::{HOUR, LaunchStreak, history, incident_name, is_in_history, launch_streak};
pub use member::Finding;
pub use node::{NodeView, Taint};
pub use set::{Membership, SetState};
pub use wait::{Cause, Retry, Severity, Wait};

#[cfg(test)]
mod tests;
