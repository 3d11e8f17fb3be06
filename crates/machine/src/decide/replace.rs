//! Getting a replacement to join.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Launch, ProviderSpec, Reason};
use noderepair_fleet::{Severity, Wait, launch_streak};
use noderepair_lifecycle::checks::{group, successor};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Owner, Passed, Query};
use noderepair_provisioning::launch;
use noderepair_runtime::{Next, known, unless};

use super::{growth, launches};
use crate::{Draft, Flow};

pub fn replacement_ready(draft: &mut Draft) -> Flow<Passed> {
    replacement(draft)?;
    if let Some(launch) = draft.launches().iter().find(|it| !it.unwanted) {
        let message = format!("Node {} has joined.", launch.node_name);
        return Continue(Passed::Done(message));
    }
    let why = match draft.has_groups() {
        true => "The machine's group has launched no successor, and is left to decide.",
        false => "No machine can be launched, as the NodeSet or this repair is deleted.",
    };
    Continue(Passed::Skipped(Reason::NoSuccessor, why.into()))
}

/// Done once a replacement has joined, or a committed repair has to end without one.
pub fn replacement(draft: &mut Draft) -> Flow {
    unless_group_keeps_failing(draft)?;
    // A refusal that the deletion is about to mend is no failed launch.
    if is_making_room(draft)
        && let Some(launch) = draft.machines().launches.last_mut()
    {
        launch.failed_at = None;
    }
    launches::discard_unwanted(draft)?;
    match successor::wanted_launch(draft) {
        Some(index) => join(draft, index),
        None if draft.has_groups() => growth::claim_successor(draft),
        None => match record_launch(draft) {
            // Nobody is going to mend the set of a repair that is itself being taken away.
            Break(Next::Wait(wait))
                if wait.severity == Severity::Stalled
                    && (draft.set.is_none() || draft.object.is_deleting()) =>
            {
                Continue(())
            }
            other => other,
        },
    }
}

/// A group launches again for each machine that it is relieved of, so stopping means keeping one.
fn unless_group_keeps_failing(draft: &Draft) -> Flow {
    let is_still_there = |it: &Launch| {
        it.unwanted && it.in_flight() && it.left_group_at.is_none() && it.removed_by.is_empty()
    };
    let applies = draft.has_groups()
        && draft.status.committed()
        && !draft.object.is_deleting()
        && draft.launches().iter().any(is_still_there);
    let stop = |set| launch_streak(set, draft.repairs, draft.launches()).stop(set);
    let stop = draft.set.filter(|_| applies).and_then(stop);
    unless(stop.map(Wait::back_off))
}

fn join(draft: &mut Draft, index: usize) -> Flow {
    let (now, is_committed) = (draft.now, draft.status.committed());
    let launch = &draft.launches()[index];
    // A serving node is not given up for a replacement that has fallen ill since it joined.
    if launch.joined_at.is_some() && !is_committed && !successor::is_healthy(draft, launch) {
        let launch = &mut draft.machines().launches[index];
        (launch.joined_at, launch.waiting_since) = (None, Some(now));
    }
    let launch = &draft.launches()[index];
    let had_joined = launch.joined_at.is_some();
    let needs_recheck = !had_joined || (!is_committed && Owner::Machine.is_awaited(&draft.status));
    if needs_recheck && group::has_lost(draft, launch)? {
        let launch = &mut draft.machines().launches[index];
        (launch.unwanted, launch.message) =
            (true, "something else took it out of its group".into());
        return Break(Next::Store);
    }
    if launch.is_unsent() && draft.set.is_some_and(|set| set.spec.template.is_some()) {
        successor::check_launch(draft)?;
        draft.pass_gates(Checkpoint::Launch)?;
    }
    let joined = launches::drive(draft, index, |snapshot, launch| snapshot.join(launch));
    // After the commit any successor beats none, unless its group can simply be asked for another.
    let can_retry = draft.has_groups() && !draft.group_deletes() && !had_joined;
    let launch = &draft.launches()[index];
    if launch.joined_at.is_some()
        && (!is_committed || can_retry)
        && let Some(why) = successor::wrong_zone(draft, launch)?
    {
        draft.machines().launches[index].fail(why, now);
        return Break(Next::Store);
    }
    joined
}

fn record_launch(draft: &mut Draft) -> Flow {
    if is_making_room(draft) {
        let message = "The provider has no room for a successor until the old machine is deleted.";
        let wait = Wait::progress(Reason::DeletingMachine, "the machine's deletion", message);
        return Break(wait.poll().into());
    }
    let set = successor::check_launch(draft)?;
    let (mut location, mut pinned) = (draft.status.target.location.clone(), false);
    for place in launch::sole_places(set, draft.fleet, &draft.status.target) {
        let volumes = draft.facts.pinned_volumes.get(&place);
        pinned |= !known(volumes, Query::PinnedVolumes(place))?.is_empty();
    }
    if !pinned {
        let streak = launch_streak(set, draft.repairs, draft.launches());
        location = streak.location(set, &location, draft.now);
    }
    draft.pass_gates(Checkpoint::Launch)?;
    let launch = Launch {
        replaces: draft.replaces_label(),
        pinned,
        ..launch::record(set, location, draft.entropy)
    };
    launches::push(draft, launch)
}

/// Whether the last launch was refused for want of room in the old machine's own project.
pub fn lacks_room(draft: &Draft) -> bool {
    fn project(spec: &Option<ProviderSpec>) -> Option<(&str, Option<&str>)> {
        spec.as_ref().map(|spec| (spec.name(), spec.secret_name()))
    }
    let last = draft.status.machine.launches.last();
    last.is_some_and(|it| it.no_room && project(&it.provider) == project(&draft.policy.provider))
}

/// Whether that machine's deletion comes next. With OSDs, Ceph may need the successor first.
fn is_making_room(draft: &Draft) -> bool {
    let is_next = draft.status.target.osds.is_empty() || draft.attempt.machine.delete.is_some();
    lacks_room(draft)
        && draft.status.committed()
        && draft.attempt.machine.disposed_at.is_none()
        && is_next
}
