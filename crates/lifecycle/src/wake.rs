//! Which repairs a change concerns, for each controller.
//!
//! No controller is woken by its own write, or an action that keeps failing would be tried again at
//! once, with no back-off.

use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::{NodeRepair, Phase, Reason};
use noderepair_runtime::{Change, Cluster};

use crate::checks::slots;
use crate::owner::spares_cleanup;
use crate::{Owner, Stage, stages};

/// Whether a reconcile could still have anything to do.
pub(crate) fn is_open(owner: Owner, repair: &NodeRepair) -> bool {
    let status = repair.state();
    let has_work = || match owner {
        Owner::Repair => {
            !status.is_over() || repair.lacks_record() || !repair.new_labels(status).is_empty()
        }
        Owner::Drain => status.started() && !status.is_over(),
        Owner::Machine => repair.is_acting(),
        Owner::Cleanup => status.committed() && status.outcome.is_none(),
    };
    let is_spared =
        owner == Owner::Cleanup && spares_cleanup(repair) && Owner::Repair.holds(repair);
    ((owner.holds(repair) && !is_spared) || has_work()) && !Cluster::is_stand_in(repair)
}

/// Oldest first.
pub(crate) fn affected(
    owner: Owner,
    cluster: &Cluster,
    change: &Change<'_>,
) -> Vec<Arc<NodeRepair>> {
    // Most writes of a repair concern no other.
    if let Change::Repair {
        before: Some(before),
        after: Some(after),
    } = *change
        && (standing(before), outlook(before)) == (standing(after), outlook(after))
    {
        let is_affected = is_open(owner, after) && is_news(owner, before, after);
        return Vec::from_iter(cluster.repair(after.name()).filter(|_| is_affected));
    }
    let is_affected =
        |repair: &NodeRepair| is_open(owner, repair) && concerns(owner, repair, change);
    let mut repairs = cluster.repairs.state_filter(is_affected);
    repairs.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
    repairs
}

fn concerns(owner: Owner, repair: &NodeRepair, change: &Change<'_>) -> bool {
    // Planned work waits for, and gives way to, whatever ails any node of its set.
    let is_planned = owner == Owner::Repair && repair.is_maintenance();
    let is_sibling =
        |it: &NodeRepair| it.name() != repair.name() && it.set_name() == repair.set_name();
    match *change {
        Change::Node { sets, .. }
            if is_planned && sets.iter().any(|it| it == repair.set_name()) =>
        {
            true
        }
        Change::Repair { before, after }
            if is_planned
                && after.or(before).is_some_and(is_sibling)
                && before.map(outlook) != after.map(outlook) =>
        {
            true
        }
        Change::Everything | Change::Secret => true,
        Change::Breaker(set) => repair.set_name() == set,
        Change::Node { node, .. } => {
            repair.node_name() == node.name
                || node.is_machine(&repair.state().target.provider_id)
                || (repair.launches().iter())
                    .any(|launch| launch.made(&node.name, &node.provider_id))
        }
        Change::Repair { before, after } => match (before, after.or(before)) {
            (Some(before), Some(changed)) if changed.name() == repair.name() => {
                is_news(owner, before, changed)
            }
            (_, Some(changed)) => {
                changed.name() == repair.name()
                    || (depends_on(owner, repair, changed, before, after)
                        && before.map(standing) != after.map(standing))
            }
            (_, None) => false,
        },
    }
}

/// Whether somebody else has changed the repair in a way that matters to this controller.
fn is_news(owner: Owner, before: &NodeRepair, after: &NodeRepair) -> bool {
    let intent = |it: &NodeRepair| {
        let is_stopped = (
            it.is_deleting(),
            it.withdrawal().is_some(),
            it.is_cancel_asked(),
        );
        (it.uid(), it.metadata.generation, is_stopped)
    };
    let (was, is) = (before.state(), after.state());
    if intent(before) != intent(after) {
        return true;
    }
    let passed = |stage: &Stage, status| {
        let condition = stage.condition(status).filter(|it| stages::is_passed(it));
        condition.map(|it| &it.reason)
    };
    let mut theirs = Stage::ALL.iter().filter(|it| it.owner() != owner);
    let passed_others = theirs.any(|it| passed(it, was) != passed(it, is));
    if owner == Owner::Repair {
        let by_others = |it: &Owner| it.holds(before) != it.holds(after) || it.has_changed(was, is);
        // The slot may have been freed before the cache showed this repair queuing for it. Likewise,
        // a rival on its machine may have ended before the cache showed which that is.
        let finds_machine = was.target.provider_id.is_empty() && !is.target.provider_id.is_empty();
        return passed_others
            || was.controllers != is.controllers
            || Owner::WORKERS.iter().any(by_others)
            || (was.queued_for.is_none() && is.queued_for.is_some())
            || (finds_machine && !is.started());
    }
    let gets_slot = owner.needs_slot(is) && was.slot.is_none() && is.slot.is_some();
    gets_slot
        || passed_others
        || (owner.is_awaited(is) && !owner.is_awaited(was))
        || Owner::ALL
            .iter()
            .any(|it| *it != owner && it.has_changed(was, is))
}

/// What planned work on other nodes depends on.
fn outlook(repair: &NodeRepair) -> impl PartialEq + use<> {
    let status = repair.state();
    let has_ended = (status.outcome.is_some(), status.is_over());
    (repair.expects_downtime(), has_ended, status.committed())
}

/// What other repairs depend on.
fn standing(repair: &NodeRepair) -> impl PartialEq + use<> {
    let status = repair.state();
    (
        (status.phase.is_final(), status.phase == Phase::Drained),
        (status.attempts.len(), status.target.provider_id.clone()),
        (status.slot, status.queued_for, repair.keeps_slot()),
        (repair.is_urgent_and_waiting(), repair.set_name().to_owned()),
        repair.waits_for(&[Reason::OtherRepairActive]),
        repair.awaits_return(),
        repair.awaits_approval(),
    )
}

fn depends_on(
    owner: Owner,
    repair: &NodeRepair,
    changed: &NodeRepair,
    before: Option<&NodeRepair>,
    after: Option<&NodeRepair>,
) -> bool {
    let same_node = changed.node_name() == repair.node_name()
        || changed.state().target.overlaps(&repair.state().target);
    let its_surplus = (repair.launches().iter()).any(|launch| launch.removed_by == changed.name());
    let frees_room = |it: &NodeRepair| {
        it.state().slot.is_some()
            || it.state().queued_for.is_some()
            || it.keeps_slot()
            || after.is_none()
    };
    // Only the next in line says who holds the slots.
    let goes_ahead =
        |it: &NodeRepair| it.state().queued_for.is_some() && slots::is_ahead(it, repair);
    // Only those that queue, or two repairs that each take and yield a slot would wake each other for ever.
    let waits_its_turn = repair.state().queued_for.is_some()
        && (before.is_some_and(frees_room) || after.is_some_and(goes_ahead));
    let may_yield = repair.state().slot.is_some()
        && repair.phase() == Phase::Draining
        && after.is_some_and(NodeRepair::is_urgent_and_waiting);
    same_node || its_surplus || (owner == Owner::Repair && (waits_its_turn || may_yield))
}
