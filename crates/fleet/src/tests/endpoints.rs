use noderepair_api::{HealthPolicy, Step};

use super::*;
use crate::{Outcome, Probe};

fn spec(port: u16, patience: &str) -> Value {
    json!({"health": {
        "endpoints": [{"name": "api", "port": port, "for": patience, "steps": ["Reboot"]}],
        "flapping": {"failures": 3, "within": "30m"},
    }})
}

fn policy(fleet: &Fleet) -> HealthPolicy {
    fleet.set("s").unwrap().object.spec.health.clone()
}

fn failed() -> Outcome {
    Outcome::Failed("HTTP 500".into())
}

/// Returns how many nodes changed.
fn round(fleet: &mut Fleet, nodes: &[&str], outcome: Outcome, minute: i64) -> usize {
    let probe = |name: &&str| Probe {
        node: Arc::new(node(name, "True", "")),
        outcome: outcome.clone(),
    };
    let probes: Vec<_> = nodes.iter().map(probe).collect();
    let rule = &policy(fleet).endpoints[0];
    fleet.record_probes("s", rule, &probes, at(minute)).0.len()
}

#[test]
fn a_failure_seen_twice_is_a_finding_timed_from_the_first() {
    let mut fleet = fleet(3, spec(1, "2m"));
    round(&mut fleet, &["n0"], failed(), 1);
    assert_eq!(fleet.set("s").unwrap().unhealthy(at(1)).count(), 1);
    assert_eq!(due(&fleet, "n0", at(9)), None);
    round(&mut fleet, &["n0"], failed(), 2);
    let finding = &fleet.set("s").unwrap().findings("n0", at(2))[0];
    assert_eq!(finding.cause, "endpoint api failed for 2m (HTTP 500)");
    assert_eq!(finding.due, at(3));
    assert_eq!(finding.steps.as_deref(), Some(&[Step::Reboot][..]));
    assert!(!fleet.awaits_probe(&node("n0", "True", ""), &policy(&fleet)));
}

#[test]
fn only_news_about_a_member_changes_anything() {
    let mut fleet = fleet(3, spec(1, "2m"));
    let otherwise = Outcome::Failed("HTTP 503".into());
    let outcomes = [
        Outcome::Passed,
        Outcome::Passed,
        failed(),
        failed(),
        otherwise,
    ];
    let changes = outcomes.map(|outcome| round(&mut fleet, &["n0", "stranger"], outcome, 1));
    assert_eq!(changes, [1, 0, 1, 1, 0]);
}

#[test]
fn every_endpoint_failing_opens_the_breaker() {
    let mut fleet = fleet(3, spec(1, "0s"));
    round(&mut fleet, &["n0", "n1", "n2"], failed(), 1);
    assert_eq!(
        circuit_breaker(&fleet, at(1)),
        Some(Reason::TooManyUnhealthy)
    );
    round(&mut fleet, &["n1", "n2"], Outcome::Passed, 9);
    round(&mut fleet, &["n0"], failed(), 9);
    assert_eq!(due(&fleet, "n0", at(9)), Some(at(9)));
}

#[test]
fn a_probe_that_was_not_made_neither_passes_nor_fails() {
    let mut fleet = fleet(3, spec(1, "2m"));
    round(&mut fleet, &["n0"], failed(), 1);
    round(&mut fleet, &["n0"], Outcome::NotMade("no Secret".into()), 2);
    let (view, policy) = (node("n0", "True", ""), policy(&fleet));
    assert_eq!(fleet.set("s").unwrap().unhealthy(at(2)).count(), 0);
    assert_eq!(fleet.healthy_since(&view, &policy, at(2)), None);
    assert!(fleet.awaits_probe(&view, &policy));
}

#[test]
fn a_node_is_healthy_only_once_seen_passing_on_this_boot() {
    let mut fleet = fleet(1, spec(1, "2m"));
    let (first, policy) = (node("n0", "True", ""), policy(&fleet));
    let second = NodeView {
        boot_id: "second".into(),
        ..first.clone()
    };
    assert_eq!(fleet.healthy_since(&first, &policy, at(1)), None);
    round(&mut fleet, &["n0"], Outcome::Passed, 2);
    assert_eq!(fleet.healthy_since(&first, &policy, at(3)), Some(at(2)));
    assert_eq!(fleet.healthy_since(&second, &policy, at(3)), None);

    fleet.update_node(second.clone(), at(4));
    assert_eq!(round(&mut fleet, &["n0"], Outcome::Passed, 5), 0);
    assert_eq!(fleet.healthy_since(&second, &policy, at(5)), None);
    let probe = Probe {
        node: Arc::new(second.clone()),
        outcome: Outcome::Passed,
    };
    fleet.record_probes("s", &policy.endpoints[0], &[probe], at(6));
    assert_eq!(fleet.healthy_since(&second, &policy, at(7)), Some(at(6)));
}

#[test]
fn an_endpoint_that_keeps_failing_and_recovering_flaps() {
    let mut fleet = fleet(3, spec(1, "5m"));
    for minute in 1..=3 {
        assert_eq!(due(&fleet, "n0", at(minute)), None);
        round(&mut fleet, &["n0"], Outcome::Passed, minute);
        round(&mut fleet, &["n0"], failed(), minute);
    }
    assert_eq!(due(&fleet, "n0", at(3)), Some(at(3)));
}

#[test]
fn a_failure_outlasts_an_edit_of_its_timer_but_not_of_its_port() {
    let mut fleet = fleet(3, spec(1, "2m"));
    round(&mut fleet, &["n0"], failed(), 1);
    round(&mut fleet, &["n0"], failed(), 2);
    fleet.update_set(set("s", spec(1, "9m")), at(2));
    assert_eq!(due(&fleet, "n0", at(2)), Some(at(10)));
    fleet.update_set(set("s", spec(2, "9m")), at(2));
    assert_eq!(fleet.set("s").unwrap().unhealthy(at(2)).count(), 0);
}

#[test]
fn the_endpoints_of_a_deleted_set_are_not_waited_for() {
    let mut fleet = fleet(1, spec(1, "2m"));
    let policy = policy(&fleet);
    fleet.remove_set("s");
    assert_eq!(
        fleet.healthy_since(&node("n0", "True", ""), &policy, at(1)),
        Some(at(0))
    );
}
