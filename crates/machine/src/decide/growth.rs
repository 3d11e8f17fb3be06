//! Getting one new member from a group, and giving it back if it is not needed.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Launch, NodeRepair, Reason, Request, Step, same_machine};
use noderepair_cloud::Group;
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::restart::PATIENCE;
use noderepair_lifecycle::checks::{group, successor};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_provisioning::launch;
use noderepair_provisioning::launch::group::{has, unless_busy};
use noderepair_runtime::Next;

use super::baseline::{self, record};
use super::launches;
use crate::{Action, Draft, Flow};

fn newcomer<'g>(draft: &Draft, group: &'g Group) -> Option<&'g String> {
    let by_peers = draft.peers().flat_map(NodeRepair::launches);
    let launches = draft.launches().iter().chain(by_peers);
    let members = draft.group().into_iter().flat_map(|it| &it.members);
    let known: Vec<_> = members
        .chain(launches.map(|launch| &launch.provider_id))
        .collect();
    let is_new = |member: &&String| {
        !known.iter().any(|known| same_machine(known, member)) && !had_node_before(draft, member)
    };
    group.members.iter().filter(is_new).min()
}

/// A node that was there before the step began is no successor, whatever the group lists.
fn had_node_before(draft: &Draft, member: &str) -> bool {
    let (fleet, started_at) = (draft.fleet, draft.attempt.started_at.unwrap_or(draft.now));
    let mut nodes = fleet.nodes_of_machine(member);
    nodes.any(|node| fleet.existed_before(node, started_at))
}

fn claim(draft: &mut Draft, group: &Group, provider_id: &str, unwanted: bool) -> Flow {
    let size = record(draft).desired;
    record(draft).growth = None;
    let launch = Launch {
        unwanted,
        control_plane: draft.status.target.control_plane,
        provider: draft.policy.provider.clone(),
        ..launch::group::claim(draft.set, group, size, provider_id, draft.now)
    };
    launches::push(draft, launch)
}

/// A sentence to end a message with, or nothing.
pub fn last_failure(group: &Group) -> String {
    let told = |why| format!(" Its last change failed: {why}");
    group.failure.as_ref().map(told).unwrap_or_default()
}

/// Done only if no successor is to be had. Otherwise it ends by recording one.
pub fn claim_successor(draft: &mut Draft) -> Flow {
    let Some(group) = group::find(draft)? else {
        return Continue(());
    };
    let recorded = record(draft).clone();
    let asked = match (&recorded.growth, &recorded.removal, recorded.left_at) {
        (Some(request), ..) | (None, Some(request), _) => request.requested_at,
        (None, None, Some(left_at)) => left_at,
        (None, None, None) if draft.status.committed() => {
            let message = "The group launches a successor once the old machine has left it.";
            let wait = Wait::progress(Reason::Launching, "the old machine to leave", message);
            return Break(wait.into());
        }
        (None, None, None) => return grow(draft, group),
    };
    if let Some(newcomer) = newcomer(draft, group) {
        return claim(draft, group, newcomer, false);
    }
    // The request was lost, or an autoscaler has taken the growth back.
    let is_idle = draft.now >= draft.fleet.request_expires_at(asked);
    if recorded.growth.is_some() && group.desired <= recorded.desired && is_idle {
        record(draft).growth = None;
        return Break(Next::Store);
    }
    let failure = last_failure(group);
    let deadline = draft.deadline(asked, draft.policy.repair.join_timeout);
    if draft.now < deadline {
        let message = format!(
            "Group {} has until {} to launch a machine.{failure}",
            group.id,
            moment(deadline)
        );
        let wait = Wait::progress(Reason::Launching, "the group to launch", message);
        return Break(wait.poll().ends_at(deadline).into());
    }
    // A group that is not short of a machine was shrunk by somebody else.
    if recorded.left_at.is_some()
        && (group.members.len() >= group.desired as usize || draft.object.is_deleting())
    {
        return Continue(());
    }
    let message = format!(
        "Group {} has {} of {} machines, and has launched none for node {}.{failure}",
        group.id,
        group.members.len(),
        group.desired,
        draft.node_name()
    );
    let wait = Wait::stalled(Reason::LaunchesStopped, "the group to launch", message);
    Break(wait.back_off().into())
}

fn grow(draft: &mut Draft, group: &Group) -> Flow {
    successor::check_launch(draft)?;
    group::check(draft, Step::Replace)?;
    draft.pass_gates(Checkpoint::Launch)?;
    unless_busy(group)?;
    // The group makes up for a machine that it has lost, so growing would leave it one too large.
    let (machine, node) = (&draft.status.target.provider_id, draft.node_name());
    if !has(group, machine) {
        let message = format!(
            "Machine {machine} has left group {}, which replaces it by itself. The repair goes on once node {node} is unreachable. If the machine still runs, use Remove.",
            group.id
        );
        let wait = Wait::stalled(Reason::NotInGroup, "the machine's group", message);
        return Break(wait.back_off().into());
    }
    // Growing now would only keep a machine that somebody else wants gone, and launch none.
    if group.members.len() > group.desired as usize {
        let message = format!(
            "Group {} has {} machines, and has yet to shrink to {}.",
            group.id,
            group.members.len(),
            group.desired
        );
        let wait = Wait::blocked(Reason::GroupBusy, "the group to shrink", message);
        return Break(wait.back_off().into());
    }
    let action = draft.tried.first(Action::ResizeGroup(group.desired + 1))?;
    baseline::take(draft, group);
    record(draft).growth = Some(Request::at(draft.now));
    record(draft).grew = true;
    Break(Next::Act(action))
}

/// A group that replaced the machine by itself after growing for it is left one too big. That
/// can wait until the node's pods have been released.
pub fn undo_needless(draft: &mut Draft) -> Flow {
    let removal = draft.group().and_then(|it| it.removal.as_ref());
    let mut launches = draft.launches().iter();
    let is_shrinking = launches.any(|it| it.unwanted && it.discarded_at.is_none());
    if draft.group_deletes()
        || !group::has_surge(draft)
        || is_shrinking
        || draft.attempt.machine.released_at.is_none()
        || removal.is_some_and(|it| it.accepted_at.is_some())
    {
        return Continue(());
    }
    baseline::update(draft)?;
    // At any other size, an autoscaler has taken over.
    let grown = record(draft).desired + 1;
    let is_grown = |group: &&Group| group.desired == grown && group.exceeds(grown - 1);
    let Some(group) = group::find(draft)?.filter(is_grown) else {
        return Continue(());
    };
    if let Some(newcomer) = newcomer(draft, group) {
        return claim(draft, group, newcomer, successor::exists(draft));
    }
    if group.members.len() >= grown as usize {
        return Continue(());
    }
    if group.failure.is_some() {
        return draft.act(Action::ShrinkGroup(grown - 1));
    }
    let message = format!(
        "Group {} is replacing the old machine by itself, and will then have one too many.",
        group.id
    );
    let wait = Wait::progress(Reason::RemovingSurplus, "the group's new machine", message);
    Break(wait.poll().into())
}

/// Takes back a growth whose machine has not been claimed.
pub fn undo(draft: &mut Draft) -> Flow {
    let Some(growth) = draft.group().and_then(|it| it.growth.clone()) else {
        return Continue(());
    };
    let Some(group) = group::find(draft)? else {
        return Continue(());
    };
    let grown = group.exceeds(record(draft).desired);
    if let Some(newcomer) = newcomer(draft, group).filter(|_| grown) {
        return claim(draft, group, newcomer, true);
    }
    // Lowering the size while a machine is starting would let the group pick a victim of its own.
    let expires_at = match grown && group.failure.is_none() {
        true => growth.requested_at + PATIENCE,
        false => draft.fleet.request_expires_at(growth.requested_at),
    };
    if draft.now < expires_at {
        let message = format!(
            "Waiting for group {} to show what came of its growth, so that it can be undone.",
            group.id
        );
        let wait = Wait::progress(Reason::RemovingSurplus, "the group's new machine", message);
        return Break(wait.poll().into());
    }
    if grown && group.members.len() < group.desired as usize {
        return draft.act(Action::ShrinkGroup(group.desired - 1));
    }
    record(draft).growth = None;
    Continue(())
}
