//! Getting pods off a node: the patches to the Node, the pod policy, eviction and release.
//!
//! - [`node_patch`] builds cordons, taints and annotations that name the repair that owns them.
//! - [`plan()`] decides, with no I/O, which pods to evict next and which hold the drain back.
//! - A [`Session`] watches one node's pods and budgets, evicts, and remembers each answer.
//! - [`Pods`] is the way to the API server, which the simulation replaces.

mod answers;
mod budget;
pub mod node_patch;
mod plan;
mod pod;
mod pods;
mod session;
mod watches;

pub use answers::{Answer, Answers};
pub use budget::Budget;
pub use plan::{Eviction, Plan, Rules, Terminating, Workload, plan};
pub use pod::{Pod, PodRef};
pub use pods::{NodeWatch, OnChange, Pods};
pub use session::{Drains, Session, delete_pods};
pub use watches::KubePods;
