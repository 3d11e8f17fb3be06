//! Runs the real `health`, `repair` and `nodeset` controllers against a model world on a virtual
//! clock. One seed settles the cluster, the faults and the order of every call.
//!
//! ```text
//! faults --> world <-- backends <-- operator (the real controllers, and a scheduler for them)
//!              |
//!           promises (at every write and side effect), rest (once nothing moves)
//! ```

mod backends;
mod faults;
mod operator;
mod overlap;
mod rest;
mod run;
mod scenario;
mod world;

pub use run::{Report, Simulator, Summary};
pub use scenario::{Lie, Options};
pub use world::promises::{Breach, Promise};
