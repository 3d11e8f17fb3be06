//! The record of one new machine, written before the provider is asked for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{Given, ProviderSpec, Time, is_default, is_placeholder, same_machine, uuid_in};

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Launch {
    /// The machine's name.
    #[serde_with(skip_apply)]
    pub name: String,
    /// Labels the machine, so that it is found again after a crash. Not a secret.
    #[serde_with(skip_apply)]
    pub token: String,
    /// Labels the machine too, so that a repair that is restored from a backup finds it.
    pub replaces: String,
    /// The version of the NodeSet under which a failure counts toward `maxFailedLaunches`.
    #[serde_with(skip_apply)]
    pub epoch: String,
    /// The provider that was asked. The machine is looked for there, even if the NodeSet has moved to
    /// another since.
    #[schemars(schema_with = "crate::repair_status::opaque")]
    pub provider: Option<ProviderSpec>,
    /// Where the machine is, or is to be tried first.
    pub location: String,
    /// Whether volumes need the machine in that location, so that it waits for it to work again.
    pub pinned: bool,
    /// The locations that had no machine to give.
    pub sold_out: Vec<String>,
    /// The group that launched the machine, where the provider has groups.
    pub group: String,
    /// That group's size without this machine's surge.
    pub group_size: u32,
    /// Whether the machine joins the control plane, and so may leave an etcd member behind.
    pub control_plane: bool,
    /// The hash of the template that the machine is made from.
    pub template: String,
    /// The Kubernetes version that its kubelet must have.
    pub version: String,
    /// The labels and taints for the machine's Node.
    pub given: Given,
    /// When the provider was first asked. A Node or a machine that is older is not this launch's.
    pub started_at: Option<Time>,
    /// When the provider was asked, unless it is known to have refused.
    pub requested_at: Option<Time>,
    /// The machine that the provider made.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The machine's IP addresses.
    pub addresses: Vec<String>,
    /// Whether the provider has reported the machine running.
    pub running: bool,
    /// When `joinTimeout` began to run.
    pub waiting_since: Option<Time>,
    /// The name of the Node that the machine registered.
    pub node_name: String,
    /// The UID of that Node.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// Every name by which the cluster has known the machine, other than its own.
    pub node_names: Vec<String>,
    /// When the Node had been healthy for `stableFor`.
    pub joined_at: Option<Time>,
    /// Whether a join token for the machine may still exist.
    pub has_join_token: bool,
    /// Whether the provider may still keep the machine's user data.
    pub has_user_data: bool,
    /// When the launch failed.
    pub failed_at: Option<Time>,
    /// Why it or its latest request failed, in the provider's words where it gave any, or why the
    /// machine was left.
    pub message: String,
    /// Whether the provider refused for want of room, as when a quota is spent.
    pub no_room: bool,
    /// Whether it failed for a quota, whether or not a deletion would make room.
    pub over_quota: bool,
    /// Why the unwanted machine was not deleted.
    pub kept: String,
    /// Whether the machine is unwanted, having failed or become surplus.
    pub unwanted: bool,
    /// When the evidence of its failure had been saved, or that had failed.
    pub evidence_at: Option<Time>,
    /// When the provider accepted the machine's removal from its group.
    pub left_group_at: Option<Time>,
    /// When the provider accepted the machine's deletion.
    pub deleted_at: Option<Time>,
    /// The NodeRepair that removes the machine, which had registered a Node.
    pub removed_by: String,
    /// When nothing was left to do about the unwanted machine.
    pub discarded_at: Option<Time>,
}

impl Launch {
    /// Whether the machine is on its way in or out.
    pub fn in_flight(&self) -> bool {
        if self.unwanted {
            self.discarded_at.is_none()
        } else {
            self.joined_at.is_none()
        }
    }

    /// Whether the machine is wanted, may exist, and has yet to join.
    pub fn is_joining(&self) -> bool {
        self.in_flight() && !self.unwanted && !self.is_unsent()
    }

    /// Whether something that lets a machine join has yet to be removed.
    pub fn has_join_data(&self) -> bool {
        self.has_join_token || self.has_user_data
    }

    /// Whether the provider is known to have made nothing for it so far.
    pub fn is_unsent(&self) -> bool {
        self.provider_id.is_empty() && self.requested_at.is_none()
    }

    /// Whether a Node is this launch's machine. The name decides only while their provider IDs cannot
    /// be compared.
    pub fn made(&self, node_name: &str, provider_id: &str) -> bool {
        let is_other_form = uuid_in(&self.provider_id).is_some() && uuid_in(provider_id).is_none();
        let by_name = provider_id.is_empty()
            || is_placeholder(provider_id)
            || self.provider_id.is_empty()
            || is_other_form;
        same_machine(provider_id, &self.provider_id) || (by_name && node_name == self.name)
    }

    pub fn note_names<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        for name in names {
            if name != self.name && !self.node_names.iter().any(|known| known == name) {
                self.node_names.push(name.into());
            }
        }
    }

    pub fn fail(&mut self, message: impl Into<String>, now: Time) {
        (self.failed_at, self.joined_at) = (Some(now), None);
        self.message = message.into();
        self.unwanted = true;
    }
}
