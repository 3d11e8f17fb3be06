//! Machines that a group launches for itself.

use std::ops::ControlFlow::Continue;

use noderepair_api::{Duration, Launch, NodeSet, Reason, Time, same_machine};
use noderepair_cloud::Group;
use noderepair_fleet::Wait;
use noderepair_runtime::{known, unless};

use super::discard::await_deletion;
use super::{Action, Flow, Query, Snapshot};

/// An accepted removal that an idle group has not carried out after this long is sent again.
const REMOVE_AGAIN: Duration = Duration::seconds(90);

/// The record of a new member of a group that had `size` members before it grew, if it grew.
pub fn claim(
    set: Option<&NodeSet>,
    group: &Group,
    size: u32,
    provider_id: &str,
    now: Time,
) -> Launch {
    let name = provider_id.rsplit('/').next().unwrap_or(provider_id);
    Launch {
        name: name.into(),
        token: name.into(),
        epoch: set.map(NodeSet::launch_epoch).unwrap_or_default(),
        group: group.id.clone(),
        group_size: size,
        provider_id: provider_id.into(),
        waiting_since: Some(now),
        ..Launch::default()
    }
}

pub fn has(group: &Group, provider_id: &str) -> bool {
    group.members.iter().any(|it| same_machine(it, provider_id))
}

pub fn unless_busy<Q, A>(group: &Group) -> noderepair_runtime::Flow<(), Q, A> {
    let message = format!("Group {} is being updated.", group.id);
    let wait = Wait::progress(Reason::GroupBusy, "the group's update", message);
    unless(group.busy.then(|| wait.poll()))
}

impl Snapshot<'_> {
    /// Done once the group no longer lists an unwanted machine. It shrinks only back to its old size.
    pub(super) fn leave_group(&self, launch: &Launch) -> Flow<()> {
        if launch.group.is_empty() || launch.deleted_at.is_some() {
            return Continue(());
        }
        let group = known(self.facts.group.as_ref(), Query::Group)?;
        if !has(group, &launch.provider_id) {
            return Continue(());
        }
        unless_busy(group)?;
        let is_recent = |asked| self.now < asked + REMOVE_AGAIN;
        if launch.left_group_at.is_some_and(is_recent) {
            let message = format!(
                "Group {} is giving up the unwanted machine {}.",
                group.id, launch.provider_id
            );
            return await_deletion(launch, message);
        }
        self.facts.tried.act(Action::LeaveGroup {
            shrink: self.has_grown && group.exceeds(launch.group_size),
        })
    }
}
