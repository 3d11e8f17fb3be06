//! How providers differ, as far as that is known without credentials or a call.

use noderepair_api::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Capabilities {
    /// A machine outlives its removal from its group, so that the group can also grow first.
    pub detaches: bool,
    /// Something would replace a machine that is rebooted, and has to be told not to.
    pub suspends_auto_healing: bool,
    /// The provider wants to hear of the cluster's health, and has a say in healing it.
    pub reports_health: bool,
    /// How long a machine that is to be retired may refuse to stop before it is deleted regardless.
    pub force_delete_after: Option<Duration>,
    /// Set where a machine goes by this prefix and its Node's name.
    pub node_name_prefix: Option<&'static str>,
}

impl Capabilities {
    /// What the provider calls a Node's machine. For most that is its `spec.providerID`.
    pub fn machine_id(&self, node_name: &str, provider_id: &str) -> String {
        match self.node_name_prefix {
            Some(prefix) => format!("{prefix}{node_name}"),
            None => provider_id.into(),
        }
    }
}
