//! Which nodes of a set need a repair now. No I/O and no clock.

use std::sync::Arc;

use noderepair_api::{
    Decision, Mode, NodeRepair, NodeRepairSpec, Phase, Reason, Time, Trigger, keys,
};
use noderepair_fleet::{Finding, Fleet, incident_name};

#[derive(Debug, Default)]
pub struct Verdict {
    pub open: Vec<NodeRepair>,
    pub silent: Vec<Silent>,
    /// When the next timer ends.
    pub next: Option<Time>,
}

/// A repair to open ahead of its timer, if the provider shows the machine off or gone.
#[derive(Debug)]
pub struct Silent {
    pub repair: NodeRepair,
    /// When `health.poweredOffFor` has passed.
    pub from: Time,
}

impl Silent {
    pub fn node(&self) -> &str {
        self.repair.node_name()
    }
}

pub fn decide(name: &str, fleet: &Fleet, repairs: &[Arc<NodeRepair>], now: Time) -> Verdict {
    let Some(set) = fleet.set(name) else {
        return Verdict::default();
    };
    let mut verdict = Verdict {
        next: set.next_review(now),
        ..Verdict::default()
    };
    if fleet.is_paused(&set.object)
        || !set.object.spec.health.open_repairs
        || set.circuit_breaker(now).is_some()
    {
        return verdict;
    }
    let contested = fleet.contested();
    for node in set.unhealthy(now).filter(|node| !contested.contains(*node)) {
        if let Some(hold) = set.node(node).and_then(|it| fleet.hold(it, now)) {
            verdict.next = hold.until.into_iter().chain(verdict.next).min();
            continue;
        }
        let uid = match (set.node(node), fleet.vanished(node)) {
            (Some(view), _) if !view.deleting => &view.uid,
            (None, Some((_, target))) => &target.node_uid,
            _ => continue,
        };
        let findings = set.findings(node, now);
        let running = findings.iter().map(|it| it.due).filter(|due| *due > now);
        verdict.next = running.chain(verdict.next).min();
        let early = (set.node(node).zip(set.object.spec.health.powered_off_for))
            .and_then(|(view, patience)| fleet.silent_for(set, view, patience));
        let (finding, early) = match (findings.iter().find(|it| it.due <= now), early) {
            (Some(finding), _) => (finding, None),
            (None, Some(from)) if let Some(first) = findings.iter().min_by_key(|it| it.due) => {
                (first, Some(from))
            }
            (None, _) => continue,
        };
        let is_dead = set.node(node).is_none_or(|it| it.is_unreachable());
        let mut others = repairs
            .iter()
            .filter(|it| !(is_dead && it.is_unfinished_drain()));
        if others.any(|it| speaks_for(it, node, uid, finding)) {
            continue;
        }
        let spec = NodeRepairSpec {
            node_name: node.into(),
            node_uid: uid.into(),
            trigger: Trigger::Health,
            steps: finding.steps.clone(),
            dry_run: set.object.spec.mode == Mode::Observe,
            ..NodeRepairSpec::default()
        };
        let incident = incident_name(node, uid, repairs);
        let mut repair = NodeRepair::opened(&incident, spec, name, &finding.cause);
        match early {
            None => verdict.open.push(repair),
            Some(from) => {
                let annotations = repair.metadata.annotations.get_or_insert_default();
                annotations.insert(keys::TIMER_ENDS.into(), finding.due.to_rfc3339());
                verdict.silent.push(Silent { repair, from });
            }
        }
    }
    verdict
}

/// Whether an existing repair already accounts for this trouble with this node.
fn speaks_for(repair: &NodeRepair, node: &str, uid: &str, finding: &Finding) -> bool {
    if repair.node_name() != node {
        return false;
    }
    let by_health = repair.spec.trigger == Trigger::Health;
    let is_cancelled = repair.state().decision == Some(Decision::Cancelled);
    match repair.phase() {
        Phase::Succeeded | Phase::Cancelled => {
            repair.state().committed() && repair.node_uid() == uid
        }
        // It stops the planned work, and leaves the node to be repaired.
        Phase::Failed if repair.is_maintenance() => false,
        Phase::Failed => repair.state().released_at.is_none() && repair.node_uid() == uid,
        // Drained for one condition, the node may go on to fail in a way that calls for more.
        Phase::Drained => !by_health || repair.spec.steps == finding.steps,
        // A person's plan, or a repair that may never get to start, must not hide a failure.
        Phase::Pending | Phase::Planned => {
            by_health
                || (matches!(repair.spec.trigger, Trigger::ScaleDown | Trigger::External)
                    && !repair.spec.dry_run
                    && !repair.awaits_approval())
        }
        // Its hooks, or the person whom it waits for, may take longer than the node's timer.
        Phase::CleaningUp if !by_health && is_cancelled => false,
        _ if repair.is_maintenance() && repair.waits_for(&[Reason::RebootNeeded]) => false,
        _ => !repair.awaits_return(),
    }
}

#[cfg(test)]
mod tests {
    use noderepair_api::Step;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, fleet, held, node, repair, set};

    /// `n0` fails at minute 1, and so is due at minute 6 by default.
    fn failing(spec: Value) -> Fleet {
        let mut fleet = fleet(spec);
        fleet.update_node(node("n0", "Unknown"), at(1));
        fleet
    }

    fn opened(fleet: &Fleet, repairs: &[Arc<NodeRepair>]) -> Vec<NodeRepair> {
        decide("s", fleet, repairs, at(6)).open
    }

    #[test]
    fn a_repair_opens_when_the_timer_ends_and_names_its_node() {
        let fleet = failing(json!({"mode": "Active"}));
        let early = decide("s", &fleet, &[], at(5));
        assert_eq!((early.open.len(), early.next), (0, Some(at(6))));
        let expected = NodeRepairSpec {
            node_name: "n0".into(),
            node_uid: "uid-n0".into(),
            trigger: Trigger::Health,
            ..NodeRepairSpec::default()
        };
        assert_eq!(opened(&fleet, &[])[0].spec, expected);
    }

    #[test]
    fn only_a_silent_node_that_could_be_repaired_is_asked_about_ahead_of_its_timer() {
        let hastened = || json!({"health": {"poweredOffFor": "1m"}});
        let with = |node| {
            let mut fleet = failing(hastened());
            fleet.update_node(node, at(1));
            fleet
        };
        let silent = |fleet: &Fleet, repairs: &[_]| decide("s", fleet, repairs, at(3)).silent;
        let found = silent(&failing(hastened()), &[]);
        assert_eq!(
            (found[0].from, found[0].repair.timer_ends_at()),
            (at(2), Some(at(6)))
        );

        let running = repair("earlier", "Health", json!({"phase": "Rebooting"}));
        assert!(silent(&failing(hastened()), &[running]).is_empty());
        for (case, fleet) in [
            ("not asked for", failing(json!({}))),
            ("its kubelet reports", with(node("n0", "False"))),
            ("held", with(held(node("n0", "Unknown")))),
            ("the breaker is open", with(node("n1", "Unknown"))),
        ] {
            assert!(silent(&fleet, &[]).is_empty(), "{case}");
        }
    }

    #[test]
    fn a_set_that_observes_opens_a_dry_run() {
        assert!(opened(&failing(json!({})), &[])[0].spec.dry_run);
    }

    #[test]
    fn nothing_opens_under_a_pause_breaker_hold_or_overlap() {
        let [mut tripped, mut on_hold, mut contested] = [(); 3].map(|()| failing(json!({})));
        tripped.update_node(node("n1", "False"), at(5));
        on_hold.update_node(held(node("n0", "Unknown")), at(5));
        contested.update_set(set("rival", json!({})), at(5));
        for fleet in [
            failing(json!({"paused": true})),
            tripped,
            on_hold,
            contested,
        ] {
            assert_eq!(opened(&fleet, &[]), []);
        }
    }

    #[test]
    fn a_vanished_member_is_repaired_by_its_last_uid() {
        let mut fleet = fleet(json!({}));
        fleet.remove_node("n0", at(1));
        assert_eq!(opened(&fleet, &[])[0].spec.node_uid, "uid-n0");
    }

    #[test]
    fn only_a_repair_that_accounts_for_the_failure_keeps_another_from_opening() {
        let fleet = failing(json!({}));
        let waiting = |phase, reason| json!({"phase": phase, "conditions": [{"type": "Succeeded", "status": "Unknown", "reason": reason, "message": "", "lastTransitionTime": at(0)}]});
        let ending = |decision| json!({"phase": "CleaningUp", "decision": decision});
        for (trigger, status, opens) in [
            ("Health", json!({"phase": "Pending"}), 0),
            ("Health", json!({"phase": "Planned"}), 0),
            ("Health", json!({"phase": "Drained"}), 0),
            ("Health", json!({"phase": "Failed"}), 0),
            ("Health", json!({"phase": "Failed", "releasedAt": at(0)}), 1),
            (
                "Health",
                json!({"phase": "Failed", "target": {"nodeUID": "earlier"}}),
                1,
            ),
            ("Health", json!({"phase": "Cancelled"}), 1),
            ("Health", json!({"phase": "Succeeded"}), 1),
            (
                "Health",
                json!({"phase": "Succeeded", "decision": "Committed"}),
                0,
            ),
            ("ScaleDown", json!({"phase": "Pending"}), 0),
            ("ScaleDown", waiting("Pending", "AwaitingApproval"), 1),
            ("Maintenance", waiting("Rebooting", "AwaitingReboot"), 0),
            ("Maintenance", waiting("Rebooting", "RebootNeeded"), 1),
            ("Maintenance", ending("Cancelled"), 1),
            ("Maintenance", ending("Committed"), 0),
            ("Health", ending("Cancelled"), 0),
            ("Manual", json!({"phase": "Pending"}), 1),
            ("Manual", json!({"phase": "Planned"}), 1),
            ("Manual", json!({"phase": "Rebooting"}), 0),
            ("Manual", json!({"phase": "Drained"}), 0),
        ] {
            let earlier = repair("earlier", trigger, status.clone());
            assert_eq!(
                opened(&fleet, &[earlier]).len(),
                opens,
                "{trigger} {status}"
            );
        }
    }

    #[test]
    fn a_node_that_dies_during_a_persons_drain_gets_a_repair() {
        for (drained_at, was_unhealthy, opens) in
            [(None, false, 1), (Some(at(0)), false, 0), (None, true, 0)]
        {
            let attempt = json!({"step": "Drain", "startedAt": at(0), "drainedAt": drained_at});
            let status = json!({"phase": "Draining", "steps": ["Drain"], "attempts": [attempt], "nodeWasUnhealthy": was_unhealthy});
            let drain = repair("earlier", "Manual", status);
            assert_eq!(opened(&failing(json!({})), &[drain]).len(), opens);
        }
    }

    #[test]
    fn a_drained_node_gets_another_repair_for_a_condition_with_other_steps() {
        let rule = json!({"type": "Ready", "statuses": ["Unknown"], "steps": ["Remove"]});
        let fleet = failing(json!({"health": {"conditions": [rule]}}));
        let drained = repair("earlier", "Health", json!({"phase": "Drained"}));
        assert_eq!(
            opened(&fleet, &[drained])[0].spec.steps.as_deref(),
            Some(&[Step::Remove][..])
        );
    }

    #[test]
    fn one_incident_has_one_name_and_the_next_has_another() {
        let fleet = failing(json!({}));
        let name = |repairs: &[Arc<NodeRepair>]| opened(&fleet, repairs)[0].name().to_owned();
        let first = name(&[]);
        assert_eq!(name(&[]), first);
        assert_ne!(
            name(&[repair(&first, "Health", json!({"phase": "Succeeded"}))]),
            first
        );
    }
}
