//! The repair's list of launches, and taking back the machines that it does not want.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Launch, NodeRepair, Request};
use noderepair_lifecycle::checks::group;
use noderepair_lifecycle::{Query, gates};
use noderepair_provisioning::launch;
use noderepair_runtime::Next;

use super::baseline;
use crate::{Action, Draft, Flow};

const LAUNCHES_KEPT: usize = 20;

/// The record is stored before anything is done about its machine.
pub fn push(draft: &mut Draft, launch: Launch) -> Flow {
    let launches = &mut draft.machines().launches;
    launches.drain(..(launches.len() + 1).saturating_sub(LAUNCHES_KEPT));
    launches.push(launch);
    Break(Next::Store)
}

pub fn drive(
    draft: &mut Draft,
    index: usize,
    decide: fn(&launch::Snapshot<'_>, &mut Launch) -> launch::Flow<()>,
) -> Flow {
    let mut launch = draft.launches()[index].clone();
    let token = launch.token.clone();
    let facts = draft.facts.launches.get(&token);
    let snapshot = launch::Snapshot {
        set: draft.set,
        health: &draft.policy.health,
        join_timeout: draft.policy.repair.join_timeout,
        circuit_breaker: gates::open_breaker(draft),
        has_grown: draft.group().is_some_and(|it| it.grew),
        fleet: draft.fleet,
        facts: facts.unwrap_or(&launch::NOTHING_READ),
        now: draft.now,
    };
    let flow = decide(&snapshot, &mut launch);
    draft.machines().launches[index] = launch;
    let query = |query| Query::Launch(token.clone(), query);
    flow.map_break(|next| next.map(query, |it| Action::Launch(token.clone(), it)))
}

pub fn discard_unwanted(draft: &mut Draft) -> Flow {
    for index in 0..draft.launches().len() {
        let launch = &draft.launches()[index];
        if launch.unwanted && launch.discarded_at.is_none() {
            // Nothing wakes a repair that awaits the Remove of a node, so that Remove subtracts for it.
            if launch.removed_by.is_empty() {
                baseline::update(draft)?;
            }
            drive(draft, index, |snapshot, launch| snapshot.discard(launch))?;
            resume_growth(draft, index)?;
        }
    }
    Continue(())
}

/// A group replaces a new machine that something else has deleted, and so stays grown. That
/// growth is still this repair's, to claim a machine from or to undo.
fn resume_growth(draft: &mut Draft, index: usize) -> Flow {
    let (launch, now) = (&draft.launches()[index], draft.now);
    let has_grown = draft.group().is_some_and(|it| it.grew);
    let found_it_gone = |removal: &NodeRepair| {
        let group = removal.state().machine.group.as_ref();
        removal.name() == launch.removed_by
            && removal.state().committed()
            && group.is_none_or(|it| !it.asked)
    };
    let gave_it_back = launch.left_group_at.is_some()
        || (!launch.removed_by.is_empty() && !draft.peers().any(found_it_gone));
    if !has_grown || draft.status.committed() || gave_it_back {
        return Continue(());
    }
    let (grown, machine) = (launch.group_size + 1, launch.provider_id.clone());
    // The discard must not be stored without this, or it would never be looked at again.
    let discarded_at = draft.machines().launches[index].discarded_at.take();
    let group = group::find(draft)?;
    draft.machines().launches[index].discarded_at = discarded_at;
    if group.is_some_and(|it| it.desired == grown && !launch::group::has(it, &machine)) {
        draft.machines().group.get_or_insert_default().growth = Some(Request::at(now));
        return Break(Next::Store);
    }
    Continue(())
}
