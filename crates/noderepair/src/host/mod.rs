//! What the operator's image runs on a node, rather than as the operator.

pub mod reboot;
pub mod reboot_required;
