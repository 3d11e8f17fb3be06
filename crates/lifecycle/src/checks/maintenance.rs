//! Planned work: its window, and what it gives way to.

use noderepair_api::{NodeRepair, Reason, Time, Trigger};
use noderepair_fleet::maintenance::Standing;
use noderepair_fleet::{Wait, planned_work, window};

use super::{restart, storage};
use crate::Repair;

/// `None` for a repair that needs no window.
pub fn window(repair: &Repair) -> Option<window::State> {
    let is_planned = [Trigger::Maintenance, Trigger::Rollout].contains(&repair.object.spec.trigger);
    let set = repair.set.filter(|_| is_planned)?;
    Some(window::state(&set.spec.maintenance.windows, repair.now))
}

/// Why a Maintenance repair must wait, windows aside, if it must.
pub fn obstacle(repair: &Repair) -> Option<Wait> {
    let set = repair
        .set_state()
        .filter(|_| repair.object.is_maintenance())?;
    planned_work::obstacle(set, repair.repairs, repair.now).or_else(|| behind_sick_peer(repair))
}

/// When [`obstacle`] may next change with no event.
pub fn next_review(repair: &Repair) -> Option<Time> {
    let set = repair.set_state()?;
    (repair.object.is_maintenance()).then(|| set.next_review(repair.now))?
}

/// The control plane and Ceph each take one repair at a time, from whichever set.
fn behind_sick_peer(repair: &Repair) -> Option<Wait> {
    let target = &repair.status.target;
    let needs_our_turn = |peer: &&NodeRepair| {
        peer.is_urgent_and_waiting()
            && ((target.control_plane && peer.waits_for(&[Reason::ControlPlaneBusy]))
                || (storage::has_daemons(target) && peer.waits_for(&[Reason::CephNotOkToStop])))
    };
    let node = repair.peers().find(needs_our_turn)?.node_name();
    let message = format!("Planned work waits until the unhealthy node {node} has had its repair.");
    Some(Wait::blocked(Reason::NodesUnhealthy, format!("node {node}"), message).back_off())
}

/// Whether it has done nothing that it could not take back and try again later.
fn can_be_postponed(repair: &Repair) -> bool {
    repair.status.attempts.len() <= 1
        && repair.status.decision.is_none()
        && repair.status.outcome.is_none()
        && repair.attempt.given_up.is_empty()
        && !repair.power_touched()
        && repair.attempt.machine.fenced_at.is_none()
}

/// When a repair that has begun, and waits for this reason, is undone for want of a window.
pub fn overruns_at(repair: &Repair, reason: Reason) -> Option<Time> {
    let awaits_go_ahead =
        reason == Reason::AwaitingHook && repair.attempt.drain.draining_since.is_none();
    let applies = (reason.is_obstacle() || awaits_go_ahead)
        && repair.status.started()
        && !repair.is_drained()
        && !restart::is_by_hand(repair);
    match window(repair).filter(|_| applies && can_be_postponed(repair))? {
        window::State::Open { until } => until,
        _ => Some(repair.now),
    }
}

/// Why planned work is to be cancelled, if it is. Its set opens no other while the same holds.
pub fn cancellation(repair: &Repair) -> Option<(Reason, String)> {
    let (object, name) = (repair.object, repair.node_name());
    // Nobody would open a person's own again, so it waits for as long as it has not begun.
    let is_own = object.cause().is_some();
    if !can_be_postponed(repair) || object.spec.dry_run || !(is_own || repair.status.started()) {
        return None;
    }
    let postponed = |why: &str| {
        Some((
            Reason::Postponed,
            format!("The work on node {name} is put off. {why}"),
        ))
    };
    if let Some(summary) = object.state().summary()
        && let Some(reason) = Reason::parse(&summary.reason)
        && object.state().started()
        && overruns_at(repair, reason).is_some_and(|it| repair.now >= it)
    {
        return postponed(&format!(
            "Its window closed while it was blocked: {}",
            summary.message
        ));
    }
    let has_node = |peer: &&NodeRepair| {
        let is_in_the_way = match object.spec.trigger {
            Trigger::Maintenance => !peer.is_maintenance() && !repair.is_drained(),
            Trigger::Rollout => peer.has_drained_for_work() && !repair.status.started(),
            _ => false,
        };
        is_in_the_way && peer.node_name() == name && !peer.phase().is_final() && !peer.spec.dry_run
    };
    if let Some(peer) = repair.peers().find(has_node).map(NodeRepair::name) {
        return postponed(&format!("NodeRepair {peer} goes first."));
    }
    let policy = &repair
        .set
        .filter(|_| object.is_maintenance())?
        .spec
        .maintenance;
    let Some(node) = repair.node else {
        return Some((Reason::NodeGone, format!("Node {name} was deleted.")));
    };
    if restart::is_by_hand(repair) {
        return None;
    }
    let steps = object.spec.steps.as_deref().unwrap_or_default();
    if is_own && !Standing::of(policy, node).calls_for(policy, steps) {
        return Some((
            Reason::Withdrawn,
            format!("Node {name} no longer needs this work."),
        ));
    }
    match repair.fleet.hold(node, repair.now) {
        _ if repair.is_drained() => None,
        Some(hold) => postponed(&format!("It is {}.", hold.why)),
        None if !node.is_ready() => postponed("It is not Ready."),
        None => postponed(
            &obstacle(repair)
                .filter(|_| repair.status.started())?
                .message,
        ),
    }
}
