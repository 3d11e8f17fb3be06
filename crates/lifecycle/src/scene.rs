//! A fixture for testing single decisions, from a stored status and what the reconcile has read.

#![allow(clippy::unwrap_used, clippy::panic)]

use std::sync::Arc;

use noderepair_api::{
    Duration, NodeRepair, NodeRepairStatus, NodeSet, Reason, Status, Steps, Time, keys,
};
use noderepair_cloud::{Group, Machine, MachineState};
use noderepair_fleet::{Fleet, NodeView};
use noderepair_pods::Pod;
use noderepair_runtime::{Next, Tried};
use noderepair_teardown::ceph;
use noderepair_teardown::etcd::{Datastore, Health, Member, MemberHealth};
use serde_json::{Value, from_value, json};

use crate::{Decision, Draft, Facts, Query, Repair, RepairController, Snapshot, Stage};

pub fn at(minutes: i64) -> Time {
    Time::default() + Duration::minutes(minutes)
}

/// An etcd of healthy voters with the IDs 1 and up.
pub fn healthy_etcd(voters: u64) -> MemberHealth {
    let member = |id| Member {
        id,
        name: format!("server-{id}"),
        peer_urls: Vec::new(),
        client_urls: Vec::new(),
        learner: false,
        answered: true,
        version: String::new(),
        health: Health::Healthy,
    };
    let mut etcd = MemberHealth::without_etcd(Datastore::Sqlite);
    etcd.member_list.members = (1..=voters).map(member).collect();
    etcd
}

/// A started repair of the silent, cordoned node `n`, whose machine is running.
pub struct Scene {
    pub provider: Value,
    /// The set's provider, if it is no longer the recorded one.
    pub new_provider: Option<Value>,
    /// More of the set's spec.
    pub set: Value,
    /// Whether the repair comes from a backup of that status.
    pub restored: bool,
    /// The repair's own spec, and its annotations.
    pub spec: Value,
    pub annotations: Value,
    pub finalizers: Vec<&'static str>,
    pub status: Value,
    pub facts: Facts,
    pub fleet: Fleet,
    /// The other repairs.
    pub peers: Vec<Arc<NodeRepair>>,
    /// The node that the operator runs on.
    pub own_node: Option<&'static str>,
}

impl Scene {
    pub fn new(step: &str) -> Self {
        let node: NodeView = from_value(json!({
            "metadata": {"name": "n", "uid": "u", "labels": {"pool": "a"}, "annotations": {keys::SCALE_DOWN_DISABLED: "true", keys::DO_NOT_DISRUPT: "true"}},
            "spec": {"providerID": "cloud://1", "unschedulable": true},
            "status": {"conditions": [{"type": "Ready", "status": "Unknown"}], "nodeInfo": {"bootID": "old"}},
        }))
        .unwrap();
        let facts = Facts {
            nodes: [("n".into(), Ok(Some(node)))].into(),
            kured: Some(Ok(Vec::new())),
            pods: Some(Ok(vec![Arc::new(Pod::default())])),
            attached: Some(Ok(Vec::new())),
            local_volumes: Some(Ok(Vec::new())),
            longhorn: Some(Ok(Default::default())),
            power_history: Some(Ok(None)),
            ceph: ceph::Facts::without_rook(),
            ..Facts::default()
        };
        let status = json!({
            "phase": "Fencing", "nodeSet": "s", "slot": "Unreachable", "steps": [step, "Replace"],
            "target": {"nodeName": "n", "nodeUID": "u", "providerID": "cloud://1"},
            "attempts": [{"step": step, "startedAt": at(0), "bootID": "old"}], "conditions": [],
        });
        Self {
            provider: json!({"hetzner": {"secretRef": {"name": "cloud"}}}),
            new_provider: None,
            set: json!({"repair": {"steps": [step]}}),
            restored: false,
            spec: json!({}),
            annotations: Value::Null,
            finalizers: keys::FINALIZERS.into(),
            status,
            facts,
            fleet: Fleet::default(),
            peers: Vec::new(),
            own_node: None,
        }
        .machine(MachineState::Running)
    }

    pub fn committed(step: &str) -> Self {
        Self::new(step)
            .with("/decision", "Committed")
            .passed(&[Stage::Drained])
    }

    pub fn cancelled(step: &str) -> Self {
        let outcome = json!({"phase": "Cancelled", "reason": "Withdrawn", "message": ""});
        Self::new(step)
            .with("/decision", "Cancelled")
            .with("/outcome", outcome)
    }

    /// Sets a field of the status, whose parent exists.
    pub fn with(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        self.status.pointer_mut(parent).unwrap()[field] = value.into();
        self
    }

    /// Records these fields of the attempt as having happened a minute after it began.
    pub fn done(self, fields: &[&str]) -> Self {
        let set = |scene: Self, field| scene.with(&format!("/attempts/0/{field}"), json!(at(1)));
        fields.iter().fold(self, set)
    }

    pub fn passed(mut self, stages: &[Stage]) -> Self {
        let conditions = stages.iter().map(|stage| {
            json!({"type": stage.name(), "status": "True", "reason": "Done", "message": "", "lastTransitionTime": at(0)})
        });
        self.status["conditions"]
            .as_array_mut()
            .unwrap()
            .extend(conditions);
        self
    }

    pub fn node(mut self, edit: impl FnOnce(&mut NodeView)) -> Self {
        if let Some(Ok(Some(node))) = self.facts.nodes.get_mut("n") {
            edit(node);
        }
        self
    }

    pub fn live(self) -> Self {
        self.node(|node| node.conditions = vec![("Ready".into(), Status::True)])
    }

    pub fn read(mut self, edit: impl FnOnce(&mut Facts)) -> Self {
        edit(&mut self.facts);
        self
    }

    pub fn machine(self, state: MachineState) -> Self {
        let machine = Machine {
            provider_id: "cloud://1".into(),
            name: "n".into(),
            state,
            location: None,
            addresses: Vec::new(),
            labels: [].into(),
            created_at: None,
            cannot_stop: None,
            node_name: None,
        };
        self.read(|facts| facts.machine = Some(Ok(Some(machine))))
    }

    /// Puts the machine in an AWS group, which had three members and is to have `desired`.
    pub fn in_group(mut self, desired: u32) -> Self {
        self.provider = json!({"aws": {"region": "eu-central-1"}});
        let group = Group {
            id: "g".into(),
            desired,
            members: vec!["cloud://1".into()],
            ..Group::default()
        };
        self.with("/group", json!({"id": "g", "desired": 3}))
            .read(|facts| facts.group = Some(Ok(Some(group))))
    }

    /// The decision an hour after the repair began.
    pub fn decide<C: RepairController>(mut self) -> Decision<C::Action> {
        self.set["selector"] = json!({"matchLabels": {"pool": "a"}});
        self.set["provider"] = self.new_provider.unwrap_or(self.provider.clone());
        let set = NodeSet::new("s", from_value(self.set).unwrap());
        self.facts.sets.insert("s".into(), Ok(Some(set)));
        self.status["policy"]["provider"] = self.provider;
        let mut repair = NodeRepair::new("n", from_value(self.spec).unwrap());
        repair.metadata.annotations = from_value(self.annotations).unwrap();
        repair.metadata.finalizers = Some(self.finalizers.into_iter().map(Into::into).collect());
        let status: NodeRepairStatus = from_value(self.status).unwrap();
        if self.restored {
            let record = repair.new_record(&status).unwrap();
            repair.spec.steps = Some(Steps(status.steps.clone()));
            repair.metadata.annotations = Some([(keys::RECORD.into(), record)].into());
        } else {
            repair.status = Some(status);
        }
        let snapshot = Snapshot {
            object: &repair,
            fleet: &self.fleet,
            repairs: &self.peers,
            facts: &self.facts,
            now: at(60),
            own_node: self.own_node,
            entropy: 0,
        };
        // The other controllers find the policy as the repair controller has recorded it.
        let (mut view, mut recorded) = (Repair::new(snapshot), repair.clone());
        if !self.restored && view.identify::<()>().is_continue() {
            recorded.status.get_or_insert_default().policy = Some(view.policy);
        }
        Draft::<C>::decide(
            Snapshot {
                object: &recorded,
                ..snapshot
            },
            &Tried::default(),
        )
    }

    /// The decision in a few words, to compare in a table: an action, a read, the reason of a wait,
    /// or the controller that is waited for.
    pub fn outcome<C: RepairController>(self) -> String {
        let text = match self.decide::<C>().next {
            None => "done".into(),
            Some(Next::Store) => "store".into(),
            Some(Next::Act(action)) => format!("{action:?}"),
            Some(Next::Read(Query::Ceph(_))) => "read Ceph".into(),
            Some(Next::Read(query)) => format!("read {query:?}"),
            Some(Next::Wait(wait)) if wait.is_silent() => "stand by".into(),
            Some(Next::Wait(wait)) if wait.reason == Reason::Progressing => wait.brief,
            Some(Next::Wait(wait)) => wait.reason.to_string(),
        };
        match text.split_once("what: \"") {
            Some((_, what)) => what.split('"').next().unwrap_or_default().into(),
            None => text,
        }
    }
}

/// Checks a table of cases, each with the start of its expected [`Scene::outcome`].
pub fn check<C: RepairController>(
    cases: impl IntoIterator<Item = (&'static str, Scene, &'static str)>,
) {
    let wrong = cases.into_iter().filter_map(|(case, scene, expected)| {
        let outcome = scene.outcome::<C>();
        (!outcome.starts_with(expected))
            .then(|| format!("{case}: expected {expected}, not {outcome}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}
