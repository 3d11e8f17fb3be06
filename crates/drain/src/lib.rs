//! Getting pods off a node: the marks on the Node, the pod policy, eviction and release.

mod answers;
mod budget;
pub mod marks;
mod plan;
mod pod;
mod session;

pub use answers::{Answer, Answers};
pub use budget::Budget;
pub use plan::{Eviction, Plan, Rules, Workload, plan};
pub use pod::{Pod, PodRef};
pub use session::{Drains, Session, delete_pods, pods_on};
