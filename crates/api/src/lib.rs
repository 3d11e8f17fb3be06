//! The NodeSet and NodeRepair kinds, with their conditions and reasons. No I/O.
//!
//! Field docs here are user documentation: they become the text of `kubectl explain`.

mod amount;
mod bootstrap;
mod ceph;
pub mod conditions;
mod crds;
mod duration;
mod health;
mod history;
mod hook;
pub mod keys;
mod labels;
mod launch;
mod maintenance;
mod node_repair;
mod node_set;
mod policy;
mod progress;
mod provider;
mod reason;
mod record;
mod repair_status;
mod repair_template;
mod selector;
mod set_status;
mod target;
mod template;
mod text;
pub mod yaml;

pub use amount::Amount;
pub use bootstrap::*;
pub use ceph::Osd;
pub use crds::{crds, render_crd};
pub use duration::Duration;
pub use health::*;
pub use history::*;
pub use hook::*;
pub use labels::Labels;
pub use launch::Launch;
pub use maintenance::*;
pub use node_repair::*;
pub use node_set::*;
pub use policy::*;
pub use progress::*;
pub use provider::*;
pub use reason::{Deadline, Reason};
pub use record::Record;
pub use repair_status::*;
pub use repair_template::*;
pub use selector::*;
pub use set_status::*;
pub use target::*;
pub use template::*;
pub use text::printable;

/// A moment on the operator's clock.
pub type Time = chrono::DateTime<chrono::Utc>;

/// Keeps empty and false values out of stored objects.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
