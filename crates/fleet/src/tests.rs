mod endpoints;
mod indexes;

use std::sync::Arc;

use noderepair_api::{Duration, NodeSet, Reason, Time};
use serde_json::{Value, json};

use crate::{Fleet, NodeView};

fn at(minutes: i64) -> Time {
    Time::default() + Duration::minutes(1000 + minutes)
}

fn node(name: &str, ready: &str, zone: &str) -> NodeView {
    serde_json::from_value(json!({
        "metadata": {"name": name, "uid": name, "labels": {"pool": "a", "topology.kubernetes.io/zone": zone}},
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    }))
    .unwrap()
}

fn set(name: &str, mut spec: Value) -> Arc<NodeSet> {
    spec["selector"] = json!({"matchLabels": {"pool": "a"}});
    Arc::new(NodeSet::new(name, serde_json::from_value(spec).unwrap()))
}

fn fleet(nodes: usize, spec: Value) -> Fleet {
    let mut fleet = Fleet::default();
    fleet.update_set(set("s", spec), at(0));
    for index in 0..nodes {
        fleet.update_node(node(&format!("n{index}"), "True", ""), at(0));
    }
    fleet
}

fn due(fleet: &Fleet, name: &str, now: Time) -> Option<Time> {
    fleet
        .set("s")
        .unwrap()
        .findings(name, now)
        .iter()
        .map(|finding| finding.due)
        .min()
}

fn circuit_breaker(fleet: &Fleet, now: Time) -> Option<Reason> {
    fleet
        .set("s")
        .unwrap()
        .circuit_breaker(now)
        .map(|wait| wait.reason)
}

#[test]
fn false_to_unknown_does_not_restart_the_timer() {
    let rules = json!([{"type": "Ready", "statuses": ["False"], "for": "10m"}, {"type": "Ready", "statuses": ["Unknown"], "for": "5m"}]);
    let mut fleet = fleet(3, json!({"health": {"conditions": rules}}));
    fleet.update_node(node("n0", "False", ""), at(1));
    assert_eq!(due(&fleet, "n0", at(1)), Some(at(11)));
    fleet.update_node(node("n0", "Unknown", ""), at(4));
    assert_eq!(due(&fleet, "n0", at(4)), Some(at(6)));
}

#[test]
fn a_status_report_that_changes_nothing_touches_nothing() {
    let mut fleet = fleet(1, json!({}));
    let report = NodeView {
        resource_version: "7".into(),
        ..node("n0", "True", "")
    };
    assert_eq!(fleet.update_node(report, at(1)), None);
}

#[test]
fn timers_start_again_when_the_breaker_closes() {
    let mut fleet = fleet(3, json!({"limits": {"cooldown": "2m"}}));
    fleet.update_node(node("n0", "Unknown", ""), at(1));
    assert_eq!(circuit_breaker(&fleet, at(1)), None);
    fleet.update_node(node("n1", "Unknown", ""), at(2));
    assert_eq!(
        circuit_breaker(&fleet, at(30)),
        Some(Reason::TooManyUnhealthy)
    );
    fleet.update_node(node("n1", "True", ""), at(30));
    assert_eq!(circuit_breaker(&fleet, at(31)), Some(Reason::CoolingDown));
    assert_eq!(circuit_breaker(&fleet, at(32)), None);
    assert_eq!(due(&fleet, "n0", at(32)), Some(at(35)));
}

#[test]
fn a_silent_zone_opens_the_breaker_but_a_zone_of_one_does_not() {
    let mut fleet = fleet(10, json!({}));
    fleet.update_node(node("n0", "Unknown", "z"), at(1));
    assert_eq!(circuit_breaker(&fleet, at(1)), None);
    fleet.update_node(node("n1", "Unknown", "z"), at(1));
    assert_eq!(
        circuit_breaker(&fleet, at(1)),
        Some(Reason::ZoneUnreachable)
    );
}

#[test]
fn a_young_node_is_not_judged_but_counts_toward_the_breaker_once_silent() {
    let mut fleet = fleet(2, json!({}));
    let young = |ready| NodeView {
        created_at: at(0),
        ..node("young", ready, "")
    };
    fleet.update_node(young("False"), at(0));
    assert_eq!(due(&fleet, "young", at(0)), Some(at(10)));
    assert_eq!(fleet.set("s").unwrap().unhealthy(at(1)).count(), 0);
    fleet.update_node(young("Unknown"), at(1));
    assert_eq!(fleet.set("s").unwrap().unhealthy(at(1)).count(), 1);
}

#[test]
fn a_flapping_node_is_due_even_while_it_is_ready() {
    let mut fleet = fleet(
        3,
        json!({"health": {"flapping": {"failures": 3, "within": "30m"}}}),
    );
    for round in 0..3 {
        assert_eq!(due(&fleet, "n0", at(round * 4)), None);
        fleet.update_node(node("n0", "False", ""), at(round * 4));
        fleet.update_node(node("n0", "True", ""), at(round * 4 + 2));
    }
    assert_eq!(due(&fleet, "n0", at(11)), Some(at(8)));
    assert_eq!(due(&fleet, "n0", at(30)), None);
}

#[test]
fn a_deleted_member_stays_an_incident_until_it_returns() {
    let mut fleet = fleet(3, json!({"mode": "Active"}));
    fleet.remove_node("n0", at(1));
    assert_eq!(due(&fleet, "n0", at(1)), Some(at(6)));
    assert_eq!(fleet.set("s").unwrap().size(), 3);
    fleet.update_node(
        NodeView {
            uid: "new".into(),
            ..node("n0", "True", "")
        },
        at(2),
    );
    assert_eq!(due(&fleet, "n0", at(2)), None);
}

#[test]
fn a_node_is_contested_only_while_two_sets_select_it() {
    let mut fleet = fleet(1, json!({}));
    fleet.update_set(set("t", json!({})), at(1));
    assert!(fleet.contested().contains("n0"));
    fleet.remove_set("t");
    assert!(fleet.contested().is_empty());
}

#[test]
fn a_new_boot_has_to_prove_itself_again() {
    let mut fleet = fleet(1, json!({}));
    let rebooted = NodeView {
        boot_id: "second".into(),
        ..node("n0", "True", "")
    };
    fleet.update_node(rebooted.clone(), at(5));
    assert_eq!(
        fleet.healthy_since(&rebooted, &Default::default(), at(9)),
        Some(at(5))
    );
}

#[test]
fn a_launch_that_joins_ends_the_run_of_failures_before_it() {
    let set = set("s", json!({}));
    let launch = |minute: i64, failed: bool| noderepair_api::Launch {
        token: minute.to_string(),
        epoch: set.launch_epoch(),
        failed_at: failed.then(|| at(minute)),
        joined_at: (!failed).then(|| at(minute)),
        ..Default::default()
    };
    let failures = |launches: &[_]| crate::launch_streak(&set, &[], launches).failures;
    assert_eq!(failures(&[launch(1, true), launch(2, true)]), 2);
    assert_eq!(
        failures(&[launch(1, true), launch(2, true), launch(3, false)]),
        0
    );
    assert_eq!(
        failures(&[launch(1, true), launch(2, false), launch(3, true)]),
        1
    );
}

#[test]
fn a_recorded_member_has_vanished_unless_it_was_seen_to_leave_its_set() {
    let mut fleet = fleet(2, json!({}));
    fleet.start(at(0));
    let left = NodeView {
        labels: Default::default(),
        ..node("n0", "True", "")
    };
    fleet.update_node(left, at(1));
    fleet.remove_node("n0", at(1));
    for (name, has_vanished) in [("n0", false), ("n1", false), ("unseen", true)] {
        fleet.recall_member("s", node(name, "True", "").target(), at(2));
        assert_eq!(fleet.vanished(name).is_some(), has_vanished, "{name}");
    }
}
