use noderepair_api::{Status, Target};
use noderepair_cloud::Error;
use serde_json::{from_value, json};

use super::*;

fn set() -> NodeSet {
    let template = json!({"locations": ["a", "b"], "bootstrap": {"kubeadm": {}}});
    let spec = json!({"selector": {"matchLabels": {"pool": "a"}}, "template": template});
    NodeSet::new("s", from_value(spec).unwrap())
}

/// One reconcile, with a provider that fails every launch. Gives its calls, and how it ends.
fn reconcile(launch: &mut Launch, kind: ErrorKind, second: i64) -> (Vec<String>, Option<Wait>) {
    let (set, fleet, mut facts) = (set(), Fleet::default(), Facts::default());
    let (now, mut calls) = (Time::default() + Duration::seconds(second), Vec::new());
    while !launch.unwanted {
        let snapshot = Snapshot {
            set: Some(&set),
            health: &set.spec.health,
            join_timeout: set.spec.repair.join_timeout,
            circuit_breaker: None,
            has_grown: false,
            fleet: &fleet,
            facts: &facts,
            now,
        };
        match snapshot.join(launch) {
            Break(Next::Act(action)) => {
                calls.push(launch.location.clone());
                let failure = Failure::of_provider(Error::new(kind, "its own words"), now);
                note(launch, &mut facts, action, Err(failure), now);
            }
            Break(Next::Read(Query::Machine)) => {
                calls.push("look".into());
                facts.machine = Some(Ok(None));
            }
            Break(Next::Read(Query::Node)) => facts.node = Some(Ok(None)),
            Break(Next::Wait(wait)) => return (calls, Some(wait)),
            other => assert_eq!(other, Break(Next::Store)),
        }
    }
    (calls, None)
}

#[test]
fn a_refusal_decides_where_a_launch_goes_and_whether_it_fails() {
    for (kind, pinned, tried, fails, over_quota) in [
        (ErrorKind::SoldOut, false, "a b", true, false),
        (ErrorKind::Conflict, false, "a b", false, false),
        (ErrorKind::Conflict, true, "a", false, false),
        (ErrorKind::Unavailable, false, "a", false, false),
        (ErrorKind::Rejected, false, "a", true, false),
        (ErrorKind::NoRoom, false, "a", true, true),
        (ErrorKind::OverQuota, false, "a", true, true),
    ] {
        let mut launch = Launch {
            pinned,
            ..record(&set(), "a".into(), 1)
        };
        let (calls, wait) = reconcile(&mut launch, kind, 0);
        let outcome = (calls.join(" "), wait.is_none(), launch.over_quota);
        assert_eq!(outcome, (tried.into(), fails, over_quota), "{kind:?}");
        assert!(launch.message.contains("its own words"), "{kind:?}");
    }
}

#[test]
fn a_request_that_may_have_worked_keeps_its_answer_and_is_looked_up_twice() {
    let mut launch = record(&set(), "a".into(), 1);
    for (second, expected) in [(0, "a look"), (1, ""), (14, ""), (15, "look a look")] {
        let (calls, wait) = reconcile(&mut launch, ErrorKind::Unknown, second);
        assert_eq!(calls.join(" "), expected, "{second}");
        assert!(wait.unwrap().message.starts_with("its own words"));
    }
}

#[test]
fn a_zone_needs_the_successor_only_if_no_other_node_there_takes_pods() {
    let target = Target {
        zone: "a".into(),
        ..Target::default()
    };
    for (zone, unschedulable, is_sole) in
        [("a", false, false), ("a", true, true), ("b", false, true)]
    {
        let node = NodeView {
            name: "other".into(),
            uid: "other".into(),
            labels: [(keys::ZONE, zone)].into_iter().collect(),
            conditions: vec![("Ready".into(), Status::True)],
            unschedulable,
            ..NodeView::default()
        };
        let mut fleet = Fleet::default();
        fleet.update_node(node, Time::default());
        assert_eq!(sole_places(&set(), &fleet, &target) == ["a"], is_sole);
    }
}
