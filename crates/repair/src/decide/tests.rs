//! Single decisions, from a stored status and what the reconcile has read.

use std::sync::Arc;

use noderepair_api::{
    Duration, LocalVolumePolicy, NodeRepair, NodeRepairStatus, NodeSet, Reason, Status, Steps,
    Time, keys,
};
use noderepair_cloud::{Group, Machine, MachineState};
use noderepair_fleet::{Fleet, NodeView, Wait};
use noderepair_pods::Pod;
use noderepair_runtime::Next;
use noderepair_teardown::ceph;
use serde_json::{Value, from_value, json};

use super::{Action, Decision, Facts, Query, Snapshot, decide};

fn at(minutes: i64) -> Time {
    Time::default() + Duration::minutes(minutes)
}

/// A started repair of the silent, cordoned node `n`, whose machine is running.
struct Scene {
    provider: Value,
    /// The set's provider, if it is no longer the recorded one.
    new_provider: Option<Value>,
    /// Whether the repair comes from a backup of that status.
    restored: bool,
    status: Value,
    facts: Facts,
    fleet: Fleet,
}

impl Scene {
    fn new(step: &str) -> Self {
        let node: NodeView = from_value(json!({
            "metadata": {"name": "n", "uid": "u", "labels": {"pool": "a"}},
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
            power_history: Some(Ok(None)),
            ceph: ceph::Facts::without_rook(),
            ..Facts::default()
        };
        let status = json!({
            "phase": "Fencing", "nodeSet": "s", "slot": "Unreachable", "steps": [step, "Replace"],
            "target": {"nodeName": "n", "nodeUID": "u", "providerID": "cloud://1"},
            "attempts": [{"step": step, "startedAt": at(0), "bootID": "old"}],
        });
        Self {
            provider: json!({"hetzner": {"secretRef": {"name": "cloud"}}}),
            new_provider: None,
            restored: false,
            status,
            facts,
            fleet: Fleet::default(),
        }
        .machine(MachineState::Running)
    }

    fn committed_removal() -> Self {
        let mut scene = Self::new("Remove");
        scene.status["decision"] = json!("Committed");
        scene
    }

    fn machine(mut self, state: MachineState) -> Self {
        let machine = Machine {
            provider_id: "cloud://1".into(),
            name: "n".into(),
            state,
            location: None,
            addresses: Vec::new(),
            labels: [].into(),
            created_at: None,
            cannot_stop: None,
        };
        self.facts.machine = Some(Ok(Some(machine)));
        self
    }

    /// The decision an hour after the repair began.
    fn decide(mut self) -> Decision {
        let provider = self.new_provider.as_ref().unwrap_or(&self.provider);
        let spec = json!({"selector": {"matchLabels": {"pool": "a"}}, "provider": provider});
        self.facts.sets.insert(
            "s".into(),
            Ok(Some(NodeSet::new("s", from_value(spec).unwrap()))),
        );
        self.status["policy"]["provider"] = self.provider;
        let mut repair = NodeRepair::new("n", Default::default());
        let status: NodeRepairStatus = from_value(self.status).unwrap();
        if self.restored {
            let record = repair.new_record(&status).unwrap();
            repair.spec.steps = Some(Steps(status.steps.clone()));
            repair.metadata.annotations = Some([(keys::RECORD.into(), record)].into());
        } else {
            repair.status = Some(status);
        }
        let snapshot = Snapshot {
            repair: &repair,
            fleet: &self.fleet,
            repairs: &[],
            facts: &self.facts,
            now: at(60),
            own_node: None,
            entropy: 0,
        };
        decide(&snapshot)
    }

    fn next(self) -> Next<Query, Action> {
        self.decide().next.unwrap()
    }

    fn reason(self) -> Reason {
        match self.next() {
            Next::Wait(wait) => wait.reason,
            other => panic!("expected a wait, not {other:?}"),
        }
    }
}

#[test]
fn only_a_machine_that_is_off_has_its_node_marked_out_of_service() {
    assert_eq!(
        Scene::committed_removal().next(),
        Next::Act(Action::PowerOff)
    );
    let stopping = MachineState::Changing("stopping".into());
    assert_eq!(
        Scene::committed_removal().machine(stopping).next(),
        Next::Act(Action::PowerOff)
    );
    let next = Scene::committed_removal().machine(MachineState::Off).next();
    assert!(
        matches!(&next, Next::Act(Action::PatchNode { patch, .. }) if patch.to_string().contains("out-of-service")),
        "{next:?}"
    );
}

#[test]
fn a_reboot_whose_outcome_cannot_be_learnt_is_neither_repeated_nor_escalated() {
    let mut scene = Scene::new("Reboot");
    scene.status["attempts"][0]["reboot"] = json!({"requestedAt": at(0)});
    assert_eq!(scene.reason(), Reason::RebootOutcomeUnknown);
}

#[test]
fn a_cancelled_repair_holds_its_node_while_a_lost_reboot_may_arrive() {
    let mut scene = Scene::new("Reboot");
    scene.status["decision"] = json!("Cancelled");
    scene.status["outcome"] = json!({"phase": "Cancelled", "reason": "Withdrawn", "message": ""});
    scene.status["attempts"][0]["reboot"] = json!({"requestedAt": at(60)});
    assert_eq!(scene.reason(), Reason::AwaitingReboot);
}

#[test]
fn a_missed_deadline_escalates_only_while_the_provider_answers() {
    let overdue = || {
        let mut scene = Scene::new("Reboot");
        scene.status["attempts"][0]["reboot"] = json!({"requestedAt": at(0), "acceptedAt": at(0)});
        scene
    };
    assert_eq!(overdue().next(), Next::Save);
    let mut scene = overdue();
    scene.facts.machine = Some(Err(Wait::blocked(Reason::ProviderUnavailable, "", "")));
    assert_eq!(scene.reason(), Reason::ProviderUnavailable);
}

#[test]
fn a_detached_machine_that_is_not_found_is_not_taken_to_be_gone() {
    let mut scene = Scene::committed_removal();
    scene.provider = json!({"aws": {"region": "eu-central-1"}});
    scene.status["group"] = json!({"id": "g", "removal": {"requestedAt": at(0)}, "leftAt": at(0)});
    (scene.facts.machine, scene.facts.any_seen) = (Some(Ok(None)), Some(Ok(false)));
    assert_eq!(scene.reason(), Reason::MachineNotFound);
}

#[test]
fn a_group_that_has_shrunk_but_kept_the_machine_is_not_shrunk_again() {
    let asking = |desired| {
        let mut scene = Scene::committed_removal();
        scene.provider = json!({"aws": {"region": "eu-central-1"}});
        scene.status["group"] = json!({"id": "g", "desired": 3, "asked": true});
        scene.facts.group = Some(Ok(Some(Group {
            id: "g".into(),
            desired,
            members: vec!["cloud://1".into()],
            ..Group::default()
        })));
        scene.next()
    };
    assert_eq!(asking(3), Next::Act(Action::LeaveGroup { shrink: true }));
    assert_eq!(asking(2), Next::Act(Action::LeaveGroup { shrink: false }));
}

#[test]
fn a_group_is_not_asked_to_give_up_a_machine_that_another_node_names() {
    let mut scene = Scene::committed_removal();
    scene.provider = json!({"aws": {"region": "eu-central-1"}});
    scene.status["group"] = json!({"id": "g", "desired": 3});
    scene.facts.group = Some(Ok(Some(Group {
        id: "g".into(),
        desired: 3,
        members: vec!["cloud://1".into()],
        ..Group::default()
    })));
    let twin = json!({"metadata": {"name": "twin"}, "spec": {"providerID": "cloud://1"}});
    scene.fleet.update_node(from_value(twin).unwrap(), at(0));
    assert_eq!(scene.reason(), Reason::ProviderIdUnusable);
}

#[test]
fn a_machine_that_will_not_stop_is_deleted_only_once_ceph_has_been_asked() {
    let stuck = || {
        let mut scene = Scene::committed_removal();
        scene.provider =
            json!({"openstack": {"secretRef": {"name": "cloud"}, "forceDeleteAfter": "10m"}});
        let attempt = &mut scene.status["attempts"][0];
        attempt["stoppingSince"] = json!(at(0));
        attempt["powerOff"] = json!({"requestedAt": at(60), "acceptedAt": at(60)});
        scene
    };
    assert_eq!(stuck().next(), Next::Act(Action::ForceDelete));
    let mut scene = stuck();
    scene.facts.ceph = ceph::Facts::default();
    assert!(matches!(scene.next(), Next::Observe(Query::Ceph(_))));
}

#[test]
fn a_forced_deletion_with_no_answer_and_no_witness_is_no_fence() {
    let mut scene = Scene::committed_removal();
    scene.status["attempts"][0]["delete"] = json!({"requestedAt": at(0)});
    (scene.facts.machine, scene.facts.any_seen) = (Some(Ok(None)), Some(Ok(false)));
    assert_eq!(scene.reason(), Reason::MachineNotFound);
}

#[test]
fn a_deletion_that_was_the_fence_is_followed_by_the_cleanup_all_the_same() {
    let mut scene = Scene::committed_removal();
    scene.status["target"]["k3s"] = json!(true);
    let attempt = &mut scene.status["attempts"][0];
    attempt["delete"] = json!({"requestedAt": at(1), "acceptedAt": at(1)});
    (attempt["fencedAt"], attempt["releasedAt"]) = (json!(at(2)), json!(at(2)));
    scene.facts.machine = Some(Ok(None));
    assert_eq!(scene.next(), Next::Act(Action::Deregister));
}

#[test]
fn a_set_that_keeps_data_after_the_commit_is_recorded_and_so_outlasts_the_node() {
    let mut scene = Scene::committed_removal();
    scene.status["policy"] = json!({"cleanup": {"localVolumes": "Discard"}});
    let recorded = scene.decide().status.policy.unwrap().cleanup;
    assert_eq!(recorded.local_volumes, LocalVolumePolicy::Keep);
}

#[test]
fn a_quota_frees_the_old_machine_only_in_its_own_project() {
    let after_refusal = |secret: &str| {
        let mut scene = Scene::new("Replace").machine(MachineState::Off);
        let provider = json!({"hetzner": {"secretRef": {"name": secret}}});
        scene.status["decision"] = json!("Committed");
        let attempt = &mut scene.status["attempts"][0];
        (attempt["releasedAt"], attempt["deregisteredAt"]) = (json!(at(1)), json!(at(1)));
        scene.status["launches"] = json!([{
            "unwanted": true, "noRoom": true, "failedAt": at(1), "discardedAt": at(1), "provider": provider,
        }]);
        scene.new_provider = Some(provider);
        scene.facts.pods = Some(Ok(Vec::new()));
        scene.facts.cache_current = Some(Ok(()));
        if let Some(Ok(Some(node))) = scene.facts.nodes.get_mut("n") {
            let taint = json!({"key": keys::OUT_OF_SERVICE, "effect": "NoExecute"});
            node.taints = from_value(json!([taint])).unwrap();
            let shield = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
            node.annotations = vec![(shield.into(), "true".into())];
        }
        scene.next() == Next::Act(Action::DeleteMachine)
    };
    assert!(after_refusal("cloud"));
    assert!(!after_refusal("another-project"));
}

#[test]
fn after_the_commit_the_machine_is_looked_for_with_the_recorded_secret() {
    let secret_of = |mut scene: Scene| {
        scene.new_provider = Some(json!({"hetzner": {"secretRef": {"name": "other"}}}));
        let provider = scene.decide().status.policy.unwrap().provider.unwrap();
        provider.secret_name().unwrap().to_owned()
    };
    assert_eq!(secret_of(Scene::new("Remove")), "other");
    assert_eq!(secret_of(Scene::committed_removal()), "cloud");
}

#[test]
fn a_restored_repair_does_not_delete_the_machine_that_its_original_kept() {
    let mut scene = Scene::committed_removal().machine(MachineState::Off);
    scene.status["attempts"][0]["machineKept"] = json!("it holds local volumes");
    scene.restored = true;
    let status = scene.decide().status;
    assert!(
        status.committed() && status.attempts[0].disposed_at.is_some(),
        "{status:?}"
    );
}

#[test]
fn a_machine_that_can_no_longer_be_fenced_stays_in_its_group() {
    let mut scene = Scene::committed_removal();
    scene.provider = json!({"aws": {"region": "eu-central-1"}});
    scene.status["group"] = json!({"id": "g", "desired": 3});
    if let Some(Ok(Some(machine))) = &mut scene.facts.machine {
        machine.cannot_stop = Some("it is a Spot instance".into());
    }
    let volume = json!({"name": "v", "claimNamespace": "a", "claimName": "c", "claimUID": "u"});
    scene.facts.local_volumes = Some(Ok(vec![from_value(volume).unwrap()]));
    assert_eq!(scene.reason(), Reason::HoldsData);

    let mut scene = Scene::committed_removal();
    scene.provider = json!({"aws": {"region": "eu-central-1"}});
    scene.status["group"] = json!({"id": "g", "desired": 3});
    scene.facts.machine = Some(Err(Wait::blocked(Reason::ProviderThrottled, "", "")));
    assert_eq!(scene.reason(), Reason::ProviderThrottled);
}

#[test]
fn a_repeated_power_off_of_a_stopping_machine_remembers_that_the_first_was_taken() {
    let mut scene = Scene::committed_removal().machine(MachineState::Changing("stopping".into()));
    scene.status["attempts"][0]["powerOff"] = json!({"requestedAt": at(1)});
    let Decision { status, next } = scene.decide();
    assert_eq!(next, Some(Next::Act(Action::PowerOff)));
    let request = status.attempts[0].power_off.as_ref().unwrap();
    assert_eq!(request.accepted_at, Some(at(1)));
}

#[test]
fn a_restored_drain_is_resumed_only_if_no_step_could_have_followed_it() {
    let is_resumed = |steps: Value| {
        let mut scene = Scene::new("Drain");
        (scene.status["steps"], scene.restored) = (steps, true);
        if let Some(Ok(Some(node))) = scene.facts.nodes.get_mut("n") {
            node.annotations = vec![("noderepair.dev/cordoned-by".into(), "n".into())];
        }
        scene.decide().status.outcome.is_none()
    };
    assert!(is_resumed(json!(["Drain"])));
    assert!(!is_resumed(json!(["Drain", "Reboot"])));
}

#[test]
fn a_group_that_stays_grown_after_its_new_machine_has_gone_is_not_grown_again() {
    let resumes = |members: &[&str]| {
        let mut scene = Scene::new("Replace");
        scene.provider = json!({"aws": {"region": "eu-central-1"}});
        scene.status["decision"] = json!("Cancelled");
        scene.status["outcome"] =
            json!({"phase": "Cancelled", "reason": "Withdrawn", "message": ""});
        scene.status["group"] = json!({"id": "g", "desired": 1, "grew": true});
        scene.status["launches"] =
            json!([{"token": "t", "group": "g", "groupSize": 1, "unwanted": true}]);
        scene.status["launches"][0]["providerID"] = json!("cloud://2");

        let group = Group {
            id: "g".into(),
            desired: 2,
            members: members.iter().map(|it| (*it).into()).collect(),
            ..Group::default()
        };
        let launch = scene.facts.launches.entry("t".into()).or_default();
        (launch.node, launch.machine) = (Some(Ok(None)), Some(Ok(None)));
        launch.group = Some(Ok(group.clone()));
        scene.facts.group = Some(Ok(Some(group)));
        let Decision { status, next } = scene.decide();
        next == Some(Next::Save) && status.group.unwrap().growth.is_some()
    };
    assert!(resumes(&["cloud://1", "cloud://3"]));
    assert!(!resumes(&["cloud://1", "cloud://2"]));
}

#[test]
fn a_node_that_reports_again_has_its_silence_forgotten() {
    let remembers = |ready: Status| {
        let mut scene = Scene::new("Remove");
        scene.status["lease"] = json!({"seenAt": at(0)});
        if let Some(Ok(Some(node))) = scene.facts.nodes.get_mut("n") {
            node.conditions = vec![("Ready".into(), ready)];
        }
        scene.decide().status.lease.is_some()
    };
    assert!(remembers(Status::Unknown));
    assert!(!remembers(Status::False));
}
