//! Getting pods off a node: the patches to the Node, the pod policy, eviction and release.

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
pub use plan::{Eviction, Plan, Rules, Workload, plan};
pub use pod::{Pod, PodRef};
pub use pods::{NodeWatch, OnChange, Pods};
pub use session::{Drains, Session, delete_pods};
pub use watches::KubePods;
