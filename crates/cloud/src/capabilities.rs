//! How providers differ, as far as that is known without credentials or a call.

use noderepair_api::{Duration, Target};

#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// A machine outlives its removal from its group, so that the group can also grow first.
    pub detaches: bool,
    /// Something would replace a machine that is rebooted, and has to be told not to.
    pub suspends_auto_healing: bool,
    /// The provider wants to hear of the cluster's health, and has a say in healing it.
    pub reports_health: bool,
    /// How long a machine that is to be retired may refuse to stop before it is deleted regardless.
    pub force_delete_after: Option<Duration>,
    /// It only switches power off and on, so a reboot is one after the other.
    pub cannot_restart: bool,
    /// A launch takes several calls, and stores the user data apart from the machine. One that broke
    /// off leaves its machine off, and is finished by asking again.
    pub launches_in_steps: bool,
    /// Deleting a control-plane machine has its owner remove its etcd member.
    pub removes_etcd_member: bool,
    /// It can tell which of its hosts are lost.
    pub knows_hosts: bool,
    /// It announces the reboots and retirements that it plans.
    pub schedules_events: bool,
    pub naming: Naming,
}

/// What a provider calls a Node's machine.
#[derive(Clone, Copy, Debug, Default)]
pub enum Naming {
    #[default]
    ProviderId,
    /// This prefix and the Node's name.
    NodeName(&'static str),
    /// Applying it to its own result changes nothing.
    Derived(fn(&Target) -> String),
}

impl Capabilities {
    pub fn machine_id(&self, node: &Target) -> String {
        match self.naming {
            Naming::ProviderId => node.provider_id.clone(),
            Naming::NodeName(prefix) => format!("{prefix}{}", node.node_name),
            Naming::Derived(derive) => derive(node),
        }
    }

    pub fn goes_by_node_name(&self) -> bool {
        matches!(self.naming, Naming::NodeName(_))
    }
}
