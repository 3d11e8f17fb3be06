//! Whose turn it is under `maxConcurrent`.
//!
//! Repairs of unhealthy nodes go first. Those of healthy nodes must not add up to an outage, so a
//! healthy node that one of them has left out of service goes on counting against the rest.

use noderepair_api::conditions::some_of;
use noderepair_api::{Limits, NodeRepair, Reason, Slot};
use noderepair_fleet::Wait;

use super::{Flow, Repair};

impl Repair<'_> {
    pub(super) fn wanted_slot(&self) -> Slot {
        if self.is_live() {
            Slot::Live
        } else {
            Slot::Unreachable
        }
    }

    /// Stored rather than looked up, so that repairs in a queue agree on their order.
    pub(super) fn note_node_health(&mut self) {
        let troubled = self
            .set_state()
            .is_some_and(|set| set.is_failing(self.node_name()));
        self.status.node_was_unhealthy = troubled || !self.node.is_some_and(|node| node.is_ready());
    }

    /// Whoever takes over a node that a repair has left down takes over its slot too.
    pub(super) fn inherit_slot(&mut self) {
        let uid = &self.status.target.node_uid;
        if self
            .peers()
            .any(|peer| peer.node_uid() == uid && peer.keeps_slot())
        {
            self.status.node_was_unhealthy = false;
        }
    }

    pub(super) fn check_concurrency(&mut self, siblings: &[&NodeRepair], limits: &Limits) -> Flow {
        let slot = self.wanted_slot();
        let (field, limit) = match slot {
            Slot::Live => ("live", limits.max_concurrent.live),
            Slot::Unreachable => ("unreachable", limits.max_concurrent.unreachable),
        };
        let allowed = limit.of(self.set_state().map_or(0, |set| set.size()));
        let ours = self.as_stored();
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
            return Ok(());
        }
        holders.sort_unstable();
        self.status.queued_for = Some(slot);
        // Names are given only when few, or each change of slots would rewrite every queued repair.
        let holders = if (allowed <= 3 || left_down) && !holders.is_empty() {
            format!(" ({})", some_of(holders))
        } else {
            String::new()
        };
        let advice = if left_down {
            " A repair that has left a healthy node down or cordoned keeps its slot until the node is back or the repair is deleted."
        } else {
            ""
        };
        let message = format!(
            "limits.maxConcurrent.{field} of NodeSet {} allows {allowed} at once, and that many are running or ahead in the queue{holders}.{advice}",
            self.status.node_set
        );
        Err(Wait::blocked(Reason::ConcurrencyLimit, "a free slot", message).into())
    }

    /// Whether this is a blocked drain, and the repair of an unhealthy node may be waiting for it.
    pub(super) fn yields_to_unhealthy_node(&self, wait: &Wait) -> bool {
        let behind_us = |peer: &NodeRepair| {
            peer.is_urgent_and_waiting()
                && (peer.state().queued_for.is_none() || peer.set_name() == self.status.node_set)
        };
        [Reason::BudgetExhausted, Reason::PodBlocksDrain].contains(&wait.reason)
            && self.peers().any(behind_us)
    }
}

#[derive(Debug, PartialEq)]
enum Precedence {
    Running,
    KeepsSlot,
    Queued,
}

/// Why `peer` comes before `ours` for a slot of this kind, if it does.
fn precedence(peer: &NodeRepair, ours: &NodeRepair, slot: Slot) -> Option<Precedence> {
    // One that keeps its slot waits neither for its like nor for those that wait for it.
    let rank = |it: &NodeRepair| (!it.is_urgent(), !it.keeps_slot());
    let is_ahead = (rank(peer), peer.seniority()) < (rank(ours), ours.seniority());
    if peer.state().slot == Some(slot) {
        Some(Precedence::Running)
    } else if peer.keeps_slot() && rank(ours) == (true, true) && peer.node_uid() != ours.node_uid()
    {
        Some(Precedence::KeepsSlot)
    } else {
        (peer.state().queued_for == Some(slot) && is_ahead).then_some(Precedence::Queued)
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
