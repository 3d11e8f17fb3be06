//! Getting pods off a node: the patches to the Node, the pod policy, eviction and release.
//!
//! - [`node_patch`] builds cordons, taints and annotations that name the repair that owns them.
//! - [`plan()`] decides, with no I/O, which pods to evict next and which hold the drain back.
//! - [`surge`] gets a Deployment one more pod, where its budget needs that.
//! - A [`Session`] watches one node's pods and budgets, evicts, and remembers each answer.
//! - [`reboot`] is the pod that reboots its own node, and [`hook`] the Job that runs a user's step.
//! - [`Pods`] is the way to the API server, which the simulation replaces.

mod answers;
mod budget;
pub mod hook;
pub mod node_patch;
mod order;
mod plan;
mod pod;
mod pods;
pub mod reboot;
mod session;
pub mod surge;
mod watches;
mod workload;

/// The owner of a pod or a Job that a repair makes, so that it goes when the repair does.
fn owned_by(repair: &noderepair_api::NodeRepair) -> serde_json::Value {
    serde_json::json!(Vec::from_iter(kube::Resource::owner_ref(repair, &())))
}

pub use answers::{Answer, Answers};
pub use budget::Budget;
pub use order::Group;
pub use plan::{Eviction, Plan, Rules, Terminating, plan};
pub use pod::{Pod, PodRef};
pub use pods::{NodeWatch, OnChange, Pods};
pub use session::{Drains, Session, delete_pods};
pub use watches::KubePods;
pub use workload::Workload;
