use std::sync::Arc;

use noderepair_api::{Duration, NodeSet, Time, keys};
use noderepair_cloud::{Machine, MachineState};
use noderepair_fleet::Fleet;
use serde_json::{Value, from_value, json};

use super::*;
use crate::decide::{Decision, Facts, Snapshot, decide};

fn at(minutes: i64) -> Time {
    Time::default() + Duration::minutes(1000 + minutes)
}

fn set(name: &str, mut spec: Value) -> Arc<NodeSet> {
    spec["selector"] = json!({"matchLabels": {"pool": "a"}});
    Arc::new(NodeSet::new(name, from_value(spec).unwrap()))
}

fn report_ready(fleet: &mut Fleet, name: &str, ready: &str) {
    let node = json!({
        "metadata": {"name": name, "uid": name, "labels": {"pool": "a"}},
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    });
    fleet.update_node(from_value(node).unwrap(), at(0));
}

/// The set `s`, with the healthy nodes `n0` to `n2`.
fn fleet(spec: Value) -> Fleet {
    let mut fleet = Fleet::default();
    fleet.update_set(set("s", spec), at(0));
    for name in ["n0", "n1", "n2"] {
        report_ready(&mut fleet, name, "True");
    }
    fleet
}

fn decision(
    set: &NodeSet,
    fleet: &Fleet,
    flaw: Option<&Wait>,
    facts: &Facts,
    now: Time,
) -> Decision {
    let state = fleet.set("s").unwrap();
    decide(&Snapshot {
        set,
        state,
        fleet,
        repairs: &[],
        flaw,
        mistake: None,
        facts,
        now,
        entropy: 7,
    })
}

fn report(fleet: &Fleet, flaw: Option<&Wait>) -> NodeSetStatus {
    let set = &fleet.set("s").unwrap().object;
    decision(set, fleet, flaw, &Facts::default(), at(1)).status
}

/// A condition as `STATUS REASON`, or `absent`.
fn told(status: &NodeSetStatus, type_: &str) -> String {
    conditions::find(&status.conditions, type_)
        .map_or("absent".into(), |it| format!("{} {}", it.status, it.reason))
}

#[test]
fn a_set_stays_ready_while_its_nodes_trip_the_breaker() {
    let mut fleet = fleet(json!({}));
    report_ready(&mut fleet, "n0", "False");
    fleet.remove_node("n1", at(0));
    let status = report(&fleet, None);
    assert_eq!((status.desired_nodes, status.nodes), (3, 2));
    assert_eq!((status.ready_nodes, status.unhealthy_nodes), (1, 2));
    assert_eq!(status.vanished[0].node_name, "n1");
    assert_eq!(told(&status, "Ready"), "True Usable");
    assert_eq!(told(&status, "NodesHealthy"), "False NodesUnhealthy");
    assert_eq!(told(&status, "BreakerOpen"), "True TooManyUnhealthy");

    report_ready(&mut fleet, "n0", "True");
    assert_eq!(
        told(&report(&fleet, None), "BreakerOpen"),
        "False CoolingDown"
    );
}

#[test]
fn only_a_flaw_that_needs_a_person_stalls_the_set() {
    let fleet = fleet(json!({}));
    let passing = report(
        &fleet,
        Some(&Wait::blocked(Reason::ProviderUnavailable, "", "")),
    );
    assert_eq!(told(&passing, "Ready"), "False ProviderUnavailable");
    assert_eq!(told(&passing, "Reconciling"), "True ProviderUnavailable");
    assert_eq!(told(&passing, "Stalled"), "absent");

    let lasting = report(
        &fleet,
        Some(&Wait::stalled(Reason::ProviderCredentials, "", "")),
    );
    assert_eq!(told(&lasting, "Reconciling"), "absent");
    assert_eq!(told(&lasting, "Stalled"), "True ProviderCredentials");
}

#[test]
fn a_step_that_the_set_cannot_do_stalls_it_wherever_it_is_named() {
    let rule = json!({"type": "Ready", "statuses": ["False"], "steps": ["Reboot"]});
    for spec in [
        json!({"repair": {"steps": ["Reboot"]}}),
        json!({"health": {"conditions": [rule]}}),
    ] {
        assert_eq!(
            told(&report(&fleet(spec), None), "Stalled"),
            "True StepUnsupported"
        );
    }
}

#[test]
fn an_overlap_stalls_the_set_until_the_rival_goes() {
    let mut fleet = fleet(json!({}));
    fleet.update_set(set("rival", json!({})), at(0));
    assert_eq!(told(&report(&fleet, None), "Stalled"), "True Overlap");
    fleet.remove_set("rival");
    assert_eq!(told(&report(&fleet, None), "Stalled"), "absent");
}

#[test]
fn the_passing_of_time_alone_changes_no_status() {
    let mut fleet = fleet(json!({}));
    report_ready(&mut fleet, "n0", "False");
    let (state, first) = (fleet.set("s").unwrap(), report(&fleet, None));
    let stored = NodeSet {
        status: Some(first.clone()),
        ..NodeSet::clone(&state.object)
    };
    assert_eq!(
        decision(&stored, &fleet, None, &Facts::default(), at(90)).status,
        first
    );
}

#[test]
fn the_list_of_vanished_members_is_bounded_but_their_count_is_not() {
    let mut fleet = fleet(json!({}));
    for name in (0..30).map(|index| format!("gone{index}")) {
        report_ready(&mut fleet, &name, "True");
        fleet.remove_node(&name, at(0));
    }
    let status = report(&fleet, None);
    assert_eq!(
        (status.vanished.len(), status.unhealthy_nodes),
        (LISTED, 30)
    );
}

#[test]
fn status_stays_small_with_5000_nodes_and_every_list_overflowing() {
    let mut fleet = fleet(json!({
        "replicas": 10_000,
        "provider": {"hetzner": {"secretRef": {"name": "a"}, "server": {"type": "a", "image": "a"}}},
        "template": {"labels": {"pool": "a"}, "bootstrap": {"kubeadm": {}}},
    }));
    for index in 3..5000 {
        let name = format!("a-node-with-quite-a-long-name-{index}");
        let node = json!({
            "metadata": {"name": name, "uid": name, "labels": {"pool": "a"}, "annotations":
                if index % 50 == 0 { json!({keys::HOLD: "why ".repeat(500)}) } else { json!({}) }},
            "status": {"conditions": [{"type": "Ready", "status": if index % 50 == 1 { "False" } else { "True" }}]},
        });
        fleet.update_node(from_value(node).unwrap(), at(0));
        if index % 50 == 2 {
            fleet.remove_node(&name, at(0));
        }
    }
    let stray = |index| Machine {
        name: format!("stray-{index}"),
        provider_id: format!("hcloud://{index}"),
        state: MachineState::Running,
        location: None,
        addresses: Vec::new(),
        labels: Default::default(),
        created_at: None,
        cannot_stop: None,
        node_name: None,
    };
    let facts = Facts {
        repairs: Some(Ok(Vec::new())),
        launchable: Some(Ok(())),
        machines: Some(Ok(Arc::new((0..500).map(stray).collect()))),
        fresh_machines: true,
        ..Facts::default()
    };
    let mut set = NodeSet::clone(&fleet.set("s").unwrap().object);
    let observed = decision(&set, &fleet, None, &facts, at(1)).status;
    assert_eq!((observed.nodes, observed.leaked_machines), (4901, 500));
    assert_eq!(
        [
            observed.held.len(),
            observed.vanished.len(),
            observed.leaks.len(),
            observed.plan.len() - 1
        ],
        [LISTED; 4]
    );

    set.spec.mode = Mode::Active;
    set.status = Some(observed);
    let active = decision(&set, &fleet, None, &facts, at(1)).status;
    assert_eq!(active.launches.len(), LISTED);
    let size = json!(active).to_string().len();
    assert!(size < 24_000, "{size} bytes");
}
