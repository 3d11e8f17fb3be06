//! The controller that carries out a NodeRepair.
//!
//! [`decide`] is a pure function of the repair, the caches, what this pass has read, and `now`. The
//! shell around it reads, stores status and acts, one thing at a time. It is the only writer of a
//! repair's status, and every write names the version that it read.

mod act;
mod controller;
pub mod decide;
mod glance;
mod observe;
mod pass;
mod wake;

pub use controller::run;
pub use wake::standing;
