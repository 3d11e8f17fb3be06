//! Runs the real decisions of `health`, `repair` and `nodeset` against a model world on a virtual
//! clock. One seed settles the cluster, the faults and the order of every turn.
//!
//! ```text
//! faults --> world <-- operator (a model of the shells, around the real decisions and Fleet)
//!              |
//!           promises (at every write and side effect), rest (once nothing moves)
//! ```

mod faults;
mod operator;
mod overlap;
mod promises;
mod rest;
mod run;
mod scenario;
mod world;

pub use promises::{Breach, Promise};
pub use run::{Report, Simulator, Summary};
pub use scenario::{Lie, Options};
