//! Questions about a repair's machine, pods, etcd member and data.
//!
//! Each takes the repair by shared reference and is generic over the action, so it can neither
//! change the status nor act. It answers, asks for a read, or gives a reason to wait.

pub mod group;
pub mod hooks;
pub mod limits;
pub mod longhorn;
pub mod machine;
pub mod maintenance;
pub mod node;
pub mod powered_off;
pub mod quorum;
pub mod restart;
pub mod retention;
pub mod slots;
pub mod storage;
pub mod successor;
pub mod timer;
