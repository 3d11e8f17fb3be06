//! The state of Heat's stacks, and of their groups of nodes.

use std::time::Instant;

use crate::machine::random_uuid;
use crate::node_spec::NodeSpec;

pub const SERVER: &str = "kube-node";

pub struct Stack {
    pub id: String,
    pub name: String,
    /// When the running update ends.
    pub updating: Option<Instant>,
}

pub struct NodeGroup {
    pub uuid: String,
    pub name: String,
    /// Its place among the stacks.
    pub stack: usize,
    pub count: usize,
    pub removal_list: Vec<String>,
    pub members: Vec<Member>,
    /// What new members register as, but for their names.
    pub node: NodeSpec,
    pub next_index: usize,
}

pub struct Member {
    pub index: usize,
    pub stack_id: String,
    pub node: NodeSpec,
    pub server: String,
    pub volume: String,
    pub etcd_volume: Option<String>,
    /// The names of the resources that are marked unhealthy.
    pub marked: Vec<String>,
    /// A check has failed in its stack. That alone does not have it replaced.
    pub check_failed: bool,
}

impl Member {
    pub fn fail_check(&mut self) {
        self.marked.push(SERVER.into());
        self.check_failed = true;
    }

    pub fn mend(&mut self) {
        self.marked.clear();
        self.check_failed = false;
    }

    pub fn is_marked(&self, name: &str) -> bool {
        self.marked.iter().any(|it| it == name)
    }
}

impl Stack {
    pub fn new(name: &str) -> Self {
        Self {
            id: random_uuid(),
            name: name.into(),
            updating: None,
        }
    }

    pub fn status(&self) -> &'static str {
        self.updating
            .map_or("UPDATE_COMPLETE", |_| "UPDATE_IN_PROGRESS")
    }
}

impl NodeGroup {
    pub fn is_master(&self) -> bool {
        self.name == "default-master"
    }

    pub fn check_failed(&self) -> bool {
        self.members.iter().any(|it| it.check_failed)
    }
}
