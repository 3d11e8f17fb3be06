//! What a set does next about its planned work.

use std::sync::Arc;

use noderepair_api::{Duration, NodeRepair, NodeSet, Time, conditions, keys};
use noderepair_fleet::Fleet;
use noderepair_runtime::Next;
use noderepair_teardown::etcd::{Datastore, Health, Member, MemberHealth};
use serde_json::{Value, from_value, json};

use crate::decide::{Action, Decision, Facts, Query, Snapshot, decide, is_progress};

fn at(minutes: i64) -> Time {
    Time::default() + Duration::minutes(minutes)
}

/// An Active set whose value `v` was first seen at minute 10, and that allows two at once.
struct Scene {
    spec: Value,
    status: Value,
    nodes: Vec<Value>,
    repairs: Vec<Arc<NodeRepair>>,
    etcd_leader: Option<&'static str>,
}

fn node(name: &str, recorded_boot: Option<&str>) -> Value {
    let record = recorded_boot.map(|it| {
        json!({"reboot": {"value": "v", "requestedAt": at(10), "bootID": it}}).to_string()
    });
    let mut node = json!({
        "metadata": {"name": name, "uid": name, "labels": {"pool": "a"}, "annotations": {}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "this"}},
    });
    if let Some(record) = record {
        node["metadata"]["annotations"][keys::MAINTENANCE] = record.into();
    }
    if name.starts_with("cp") {
        node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
    }
    node
}

fn led_by(name: &str) -> MemberHealth {
    let mut etcd = MemberHealth::without_etcd(Datastore::Sql);
    etcd.member_list.leader = Some(1);
    etcd.member_list.members = vec![Member {
        id: 1,
        name: name.into(),
        peer_urls: vec!["https://127.0.0.1:2380".into()],
        client_urls: Vec::new(),
        learner: false,
        answered: true,
        version: String::new(),
        health: Health::Healthy,
    }];
    etcd
}

fn due(names: &[&str]) -> Scene {
    Scene {
        spec: json!({
            "selector": {"matchLabels": {"pool": "a"}},
            "mode": "Active",
            "repair": {"softReboot": "Pod"},
            "limits": {"maxConcurrent": {"live": 2}, "maxUnhealthy": "100%"},
            "maintenance": {"reboot": "v"},
        }),
        status: json!({"maintenance": {"reboot": "v", "requestedAt": at(10)}}),
        nodes: names.iter().map(|it| node(it, Some("this"))).collect(),
        repairs: Vec::new(),
        etcd_leader: None,
    }
}

impl Scene {
    fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    fn repair(mut self, node: &str, trigger: &str, mut status: Value) -> Self {
        status["nodeSet"] = "s".into();
        let spec = json!({"nodeName": node, "nodeUID": node, "trigger": trigger});
        let mut repair = NodeRepair::new(node, from_value(spec).unwrap());
        repair.status = from_value(status).unwrap();
        self.repairs.push(Arc::new(repair));
        self
    }

    /// At minute 30, by a process that started at minute 20.
    fn decide(self) -> Decision {
        let mut set = NodeSet::new("s", from_value(self.spec).unwrap());
        set.status = from_value(self.status).unwrap();
        let mut fleet = Fleet::default();
        fleet.update_set(Arc::new(set.clone()), at(20));
        for node in self.nodes {
            fleet.update_node(from_value(node).unwrap(), at(20));
        }
        let facts = Facts {
            repairs: Some(Ok(self.repairs)),
            etcd: self.etcd_leader.map(|it| Ok(led_by(it))),
            ..Facts::default()
        };
        decide(&Snapshot {
            set: &set,
            state: fleet.set("s").unwrap(),
            fleet: &fleet,
            repairs: &[],
            flaw: None,
            mistake: None,
            facts: &facts,
            now: at(30),
            entropy: 0,
        })
    }

    fn outcome(self) -> String {
        let Decision { status, next } = self.decide();
        match next {
            Some(Next::Act(Action::Open(repairs))) => format!(
                "open {}",
                conditions::some_of(repairs.iter().map(NodeRepair::node_name))
            ),
            Some(Next::Act(Action::RecordWork(patches))) => {
                let is_skipped = patches[0].1.iter().any(|it| it.contains(r#"bootID":"""#));
                format!(
                    "{} {}",
                    if is_skipped { "skip" } else { "record" },
                    patches[0].0.name
                )
            }
            Some(Next::Read(Query::Etcd)) => "read etcd".into(),
            Some(Next::Store) => format!(
                "asked at {:?}",
                status
                    .maintenance
                    .requested_at
                    .map(|it| it.timestamp() / 60)
            ),
            _ => {
                let reason = &conditions::find(&status.conditions, conditions::MAINTAINED)
                    .unwrap()
                    .reason;
                format!(
                    "{reason}: {} ({})",
                    status.maintenance.progress, status.state
                )
            }
        }
    }
}

#[test]
fn planned_work_opens_in_order_and_within_its_limits() {
    let started = json!([{"step": "Reboot", "startedAt": at(25)}]);
    let running = json!({"phase": "Draining", "attempts": started});
    let put_off = json!({"phase": "Cancelled", "attempts": started, "finishedAt": at(26)});
    let failed =
        json!({"phase": "Failed", "outcome": {"phase": "Failed", "reason": "", "message": ""}});
    let unapproved = json!({"conditions": [{"type": "Succeeded", "status": "Unknown", "reason": "AwaitingApproval", "message": "", "lastTransitionTime": at(0)}]});
    let hold = |it: &mut Scene| it.nodes[0]["metadata"]["annotations"][keys::HOLD] = "".into();
    let closed = json!([{"days": ["Sat"], "start": "22:00", "duration": "1h"}]);
    let joined = |minute| {
        due(&["a"]).with(|it| {
            it.nodes.push(node("new", None));
            it.nodes[1]["metadata"]["creationTimestamp"] = json!(at(minute));
        })
    };
    #[rustfmt::skip]
    let cases = [
        ("a new value", due(&["a"]).with(|it| it.spec["maintenance"]["reboot"] = "w".into()), "asked at Some(30)"),
        ("a restored set", due(&["a"]).with(|it| it.status = json!({})), "asked at Some(10)"),
        ("a node that was there", joined(9), "record new"),
        ("a node that joined later", joined(11), "skip new"),
        ("two at once", due(&["a", "b", "c"]), "open a, b"),
        ("one is running", due(&["a", "b", "c"]).repair("a", "Maintenance", running.clone()), "open b"),
        ("one awaits approval", due(&["a", "b", "c"]).repair("a", "Maintenance", unapproved.clone()), "open b, c"),
        ("one was put off", due(&["a", "b", "c"]).repair("a", "Maintenance", put_off), "open b, c"),
        ("one has another repair", due(&["a", "b", "c"]).repair("a", "Manual", running.clone()), "open b, c"),
        ("one is held", due(&["a", "b"]).with(hold), "open b"),
        ("the last is held", due(&["a"]).with(hold), "Held: 0 of 1 (OK)"),
        ("workers first", due(&["cp", "z"]), "open z"),
        ("the control plane waits for them", due(&["cp", "z"]).repair("z", "Maintenance", running.clone()), "Maintaining: 0 of 2 (OK)"),
        ("one server at a time", due(&["cp1", "cp2"]).repair("cp1", "Maintenance", running), "Maintaining: 0 of 2 (OK)"),
        ("the leader is looked up", due(&["cp1", "cp2"]), "read etcd"),
        ("the leader goes last", due(&["cp1", "cp2"]).with(|it| it.etcd_leader = Some("cp1")), "open cp2"),
        ("even if the other cannot begin", due(&["cp1", "cp2"]).with(|it| it.etcd_leader = Some("cp1")).repair("cp2", "Maintenance", unapproved), "Maintaining: 0 of 2 (OK)"),
        ("one is unhealthy", due(&["a", "b"]).with(|it| it.nodes[1]["status"]["conditions"][0]["status"] = "False".into()), "NodesUnhealthy: 0 of 2 (OK)"),
        ("one has failed", due(&["a", "b"]).repair("a", "Maintenance", failed), "MaintenanceStopped: 0 of 2, stopped at a (Stalled)"),
        ("no window is open", due(&["a"]).repair("a", "Maintenance", json!({})).with(|it| it.spec["maintenance"]["windows"] = closed), "OutsideWindow: 0 of 1, next window Sat 22:00 UTC (OK)"),
        ("it only observes", due(&["a"]).with(|it| it.spec["mode"] = "Observe".into()), "Observing: 0 of 1 (OK)"),
        ("it cannot reboot", due(&["a"]).with(|it| it.spec["repair"] = json!({})), "StepUnsupported: 0 of 1 (Stalled)"),
        ("all is done", due(&[]).with(|it| it.nodes = vec![node("a", Some("earlier")), node("b", Some(""))]), "NothingDue: 1 of 1 (OK)"),
    ];
    for (case, scene, expected) in cases {
        assert_eq!(scene.outcome(), expected, "{case}");
    }
}

#[test]
fn only_repairs_that_have_not_begun_count_toward_a_batch() {
    let names = Vec::from_iter((10..31).map(|it| it.to_string()));
    let running =
        json!({"phase": "Draining", "attempts": [{"step": "Reboot", "startedAt": at(25)}]});
    for (status, expected) in [
        (running, "open 30"),
        (json!({}), "Maintaining: 0 of 21 (OK)"),
    ] {
        let scene = due(&Vec::from_iter(names.iter().map(String::as_str)))
            .with(|it| it.spec["limits"]["maxConcurrent"]["live"] = 50.into());
        let open = |scene: Scene, name: &String| scene.repair(name, "Maintenance", status.clone());
        assert_eq!(names[..20].iter().fold(scene, open).outcome(), expected);
    }
}

#[test]
fn only_a_change_of_counts_is_mere_progress() {
    let status = |scene: Scene| scene.decide().status;
    let opened = |names| {
        due(names)
            .repair("a", "Maintenance", json!({}))
            .repair("b", "Maintenance", json!({}))
    };
    let was = status(opened(&["a", "b", "c"]));
    let rebooted = opened(&["a", "b"]).with(|it| it.nodes.push(node("c", Some("earlier"))));
    let paused = opened(&["a", "b", "c"]).with(|it| it.spec["paused"] = true.into());
    for (scene, expected) in [
        (rebooted, true),
        (paused, false),
        (opened(&["a", "b"]), false),
    ] {
        let is = status(scene);
        assert_ne!(was, is);
        assert_eq!(is_progress(&was, &is), expected, "{is:?}");
    }
}
