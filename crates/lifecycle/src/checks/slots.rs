//! Whose turn it is under `maxConcurrent`.
//!
//! Repairs of unhealthy nodes go first. Those of healthy nodes must not add up to an outage, so a
//! healthy node that one of them has left out of service goes on counting against the rest.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{Launch, Limits, NodeRepair, Reason, Slot};
use noderepair_fleet::{Severity, Wait};

use crate::{Flow, Repair};

pub fn wanted(repair: &Repair) -> Slot {
    if repair.is_live() {
        Slot::Live
    } else {
        Slot::Unreachable
    }
}

/// A committed repair needs its slot back only to have a machine join the control plane, and a
/// drained one needs none to keep its cordon.
pub fn is_needed(repair: &Repair) -> bool {
    (!repair.status.committed() || repair.status.target.control_plane) && !repair.is_drained()
}

pub fn check_concurrency<A>(repair: &Repair, siblings: &[&NodeRepair], limits: &Limits) -> Flow<A> {
    let slot = wanted(repair);
    let (field, limit) = match slot {
        Slot::Live => ("live", limits.max_concurrent.live),
        Slot::Unreachable => ("unreachable", limits.max_concurrent.unreachable),
    };
    let allowed = limit.of(repair.set_state().map_or(0, |set| set.size()));
    let ours = repair.as_stored();
    let (mut holders, mut queued, mut left_down) = (Vec::new(), 0, false);
    for peer in siblings {
        match precedence(peer, &ours, slot) {
            Some(Precedence::Running) => holders.push(peer.name()),
            Some(Precedence::KeepsSlot) => {
                holders.push(peer.name());
                left_down = true;
            }
            Some(Precedence::Queued) => queued += 1,
            None => {}
        }
    }
    if holders.len() + queued < allowed {
        return Continue(());
    }
    holders.sort_unstable();

    // Only the next in line gives names, or each change of slots would rewrite every queued repair.
    let holders = if (queued == 0 || left_down) && !holders.is_empty() {
        format!(" ({})", some_of(holders))
    } else {
        String::new()
    };
    let advice = if left_down {
        " A repair that has left a healthy node down or cordoned keeps its slot until the node is back. To free it: noderepair cancel REPAIR"
    } else {
        ""
    };
    let message = format!(
        "limits.maxConcurrent.{field} of NodeSet {} allows {allowed} at once, and that many are running or ahead in the queue{holders}.{advice}",
        repair.status.node_set
    );
    Break(Wait::blocked(Reason::ConcurrencyLimit, "a free slot", message).into())
}

/// Whether the repair lets another have its slot while it waits for this.
pub fn is_given_up_for(repair: &Repair, wait: &Wait) -> bool {
    // The control plane has one slot in all, and a dead member's repair may be what this one awaits.
    if repair.status.target.control_plane
        && [Reason::QuorumAtRisk, Reason::RemovingSurplus].contains(&wait.reason)
    {
        return !repair.launches().iter().any(Launch::is_joining)
            && (!repair.power_touched() || repair.attempt.machine.released_at.is_some());
    }
    wait.severity > Severity::Progress && !has_something_in_flight(repair, wait)
}

/// Whether the repair has begun a disruption that its slot must go on accounting for.
fn has_something_in_flight(repair: &Repair, wait: &Wait) -> bool {
    let is_growing = repair.group().is_some_and(|it| it.growth.is_some());
    if is_growing || repair.launches().iter().any(Launch::in_flight) {
        return true;
    }
    if repair.status.committed() {
        // What remains after the release, such as waiting for Ceph, may depend on another repair.
        return repair.attempt.machine.released_at.is_none();
    }
    // Letting the next repair start while this drain waits would cordon one node after another.
    let awaits_others = [
        Reason::DrainTimedOut,
        Reason::FenceNeeded,
        Reason::RebootNeeded,
        Reason::HookFailed,
        Reason::Held,
        Reason::CephNotOkToStop,
        Reason::LastControlPlane,
    ]
    .contains(&wait.reason);
    let draining = repair.attempt.drain.draining_since.is_some()
        && repair.attempt.given_up.is_empty()
        && !awaits_others;
    (draining && !yields_to_unhealthy_node(repair, wait))
        || (repair.power_touched()
            && ![Reason::RebootOutcomeUnknown, Reason::HookFailed].contains(&wait.reason))
}

/// Whether this is a blocked drain, and the repair of an unhealthy node may be waiting for it.
fn yields_to_unhealthy_node(repair: &Repair, wait: &Wait) -> bool {
    let behind_us = |peer: &NodeRepair| {
        peer.is_urgent_and_waiting()
            && (peer.state().queued_for.is_none() || peer.set_name() == repair.status.node_set)
    };
    [Reason::BudgetExhausted, Reason::PodBlocksDrain].contains(&wait.reason)
        && repair.peers().any(behind_us)
}

#[derive(Debug, PartialEq)]
enum Precedence {
    Running,
    KeepsSlot,
    Queued,
}

/// One that keeps its slot waits neither for its like nor for those that wait for it.
fn rank(repair: &NodeRepair) -> (bool, bool) {
    (!repair.is_urgent(), !repair.keeps_slot())
}

/// Whether `peer` would be ahead of `ours` in a queue.
pub(crate) fn is_ahead(peer: &NodeRepair, ours: &NodeRepair) -> bool {
    (rank(peer), peer.seniority()) < (rank(ours), ours.seniority())
}

/// Why `peer` comes before `ours` for a slot of this kind, if it does.
fn precedence(peer: &NodeRepair, ours: &NodeRepair, slot: Slot) -> Option<Precedence> {
    if peer.is_maintenance() && ours.is_urgent() {
        None
    } else if peer.state().slot == Some(slot) {
        Some(Precedence::Running)
    } else if peer.keeps_slot() && rank(ours) == (true, true) && peer.node_uid() != ours.node_uid()
    {
        Some(Precedence::KeepsSlot)
    } else {
        (peer.state().queued_for == Some(slot) && is_ahead(peer, ours))
            .then_some(Precedence::Queued)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::Precedence::{KeepsSlot, Queued, Running};
    use super::*;

    fn repair(name: &str, mut status: Value) -> NodeRepair {
        status["target"] = json!({"nodeUID": name});
        NodeRepair {
            status: from_value(status).unwrap(),
            ..NodeRepair::new(name, Default::default())
        }
    }

    #[test]
    fn unhealthy_nodes_go_first_and_a_node_left_down_holds_back_only_healthy_ones() {
        let time = "2026-01-01T00:00:00Z";
        let rebooted =
            json!([{"step": "Reboot", "startedAt": time, "reboot": {"requestedAt": time}}]);
        let draining = json!([{"step": "Reboot", "startedAt": time, "drainingSince": time}]);
        let healthy = json!({"queuedFor": "Live"});
        let sick = json!({"queuedFor": "Live", "nodeWasUnhealthy": true});
        let failed = json!({"phase": "Failed", "attempts": rebooted});
        let back = json!({"phase": "Failed", "attempts": rebooted, "releasedAt": time});
        let incurable = json!({"phase": "Failed", "attempts": rebooted, "nodeWasUnhealthy": true});
        let blocked = json!({"phase": "Draining", "attempts": draining});
        let drained = json!({"phase": "Drained", "attempts": draining});
        for (senior, junior, expected) in [
            (&json!({"slot": "Live"}), &sick, Some(Running)),
            (&healthy, &healthy, Some(Queued)),
            (&healthy, &sick, None),
            (&sick, &sick, Some(Queued)),
            (&failed, &healthy, Some(KeepsSlot)),
            (&failed, &sick, None),
            (&back, &healthy, None),
            (&incurable, &healthy, None),
            (&blocked, &healthy, Some(KeepsSlot)),
            (&blocked, &sick, None),
            (&blocked, &blocked, None),
            (&healthy, &blocked, None),
            (&drained, &healthy, None),
        ] {
            let (peer, ours) = (repair("a", senior.clone()), repair("b", junior.clone()));
            assert_eq!(
                precedence(&peer, &ours, Slot::Live),
                expected,
                "{senior} {junior}"
            );
        }
        let (peer, ours) = (repair("b", sick), repair("a", healthy));
        assert_eq!(precedence(&peer, &ours, Slot::Live), Some(Queued));
    }
}
