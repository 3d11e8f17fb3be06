use noderepair_api::{
    LocalVolumePolicy, NodeRepair, NodeRepairStatus, NodeSet, Phase, Reason, conditions, keys,
};
use noderepair_cloud::MachineState::Off;
use noderepair_fleet::Wait;
use noderepair_lifecycle::Stage::{Drained, Rebooted, ReplacementReady};
use noderepair_lifecycle::scene::{Scene, at, check};
use noderepair_pods::{Budget, Pod};
use noderepair_runtime::Next;
use serde_json::{Value, json};

use crate::Controller;

fn decided(scene: Scene) -> NodeRepairStatus {
    scene.decide::<Controller>().status.status
}

fn reported(severity: &str, reason: &str, needs_slot: bool) -> Value {
    let waiting = json!({"for": "it", "severity": severity, "reason": reason, "message": "Why."});
    json!({"machine": {"attempt": 0, "waiting": waiting, "needsSlot": needs_slot}})
}

#[test]
fn a_condition_leads_to_a_commit_or_an_escalation_only_if_a_fresh_read_agrees() {
    let drained = |step| Scene::new(step).passed(&[Drained]);
    let overdue = || {
        let request = json!({"requestedAt": at(0), "acceptedAt": at(0)});
        drained("Reboot")
            .passed(&[Rebooted])
            .with("/attempts/0/reboot", request)
    };
    let down = Wait::blocked(Reason::ProviderUnavailable, "", "down");
    let ill = json!([{"name": "new", "joinedAt": at(1)}]);
    check::<Controller>([
        ("not drained", Scene::new("Remove"), "stand by"),
        ("drained", drained("Remove"), "store"),
        (
            "a late pod",
            drained("Remove").live().done(&["drainedAt"]),
            "the drain controller",
        ),
        (
            "uncordoned",
            drained("Remove").node(|it| it.unschedulable = false),
            "stand by",
        ),
        (
            "the replacement has fallen ill",
            drained("Replace")
                .live()
                .passed(&[ReplacementReady])
                .with("/launches", ill),
            "the machine controller",
        ),
        (
            "never restarted",
            drained("Reboot").passed(&[Rebooted]),
            "the machine controller",
        ),
        ("overdue", overdue(), "store"),
        (
            "overdue, and no answer",
            overdue().read(|it| it.machine = Some(Err(down))),
            "ProviderUnavailable",
        ),
    ]);
}

#[test]
fn a_cancelled_repair_ends_after_the_others_even_where_their_finalizers_are_missing() {
    let only_ours = || Scene {
        finalizers: vec![keys::FINALIZERS[0]],
        ..Scene::cancelled("Replace")
    };
    let cordoned =
        only_ours().node(|it| it.annotations.push((keys::CORDONED_BY.into(), "n".into())));
    check::<Controller>([
        ("with finalizers", Scene::cancelled("Replace"), "stand by"),
        ("still cordoned", cordoned, "stand by"),
        (
            "still off",
            only_ours().with("/attempts/0/powerOff", json!({"requestedAt": at(0)})),
            "stand by",
        ),
        (
            "with a surplus machine",
            only_ours().with("/launches", json!([{"name": "new"}])),
            "stand by",
        ),
        ("nothing left", only_ours(), "done"),
    ]);
}

#[test]
fn another_controllers_wait_is_summed_up_and_decides_who_has_the_slot() {
    for (severity, reason, needs_slot, is_stalled, keeps_slot) in [
        ("Progress", "AwaitingReboot", false, false, true),
        ("Stalled", "ProviderRefused", false, true, false),
        ("Stalled", "ProviderRefused", true, true, true),
    ] {
        let status = decided(
            Scene::new("Reboot").with("/controllers", reported(severity, reason, needs_slot)),
        );
        assert_eq!(status.conditions[0].reason, reason);
        assert_eq!(
            conditions::is_true(&status.conditions, conditions::STALLED),
            is_stalled
        );
        assert_eq!(status.slot.is_some(), keeps_slot, "{reason} {needs_slot}");
    }
}

/// A Reboot that last said `before`, was to stall at that minute, and is now told `reason`.
fn waiting(before: &str, stalls_at: i64, reason: &str) -> Scene {
    let succeeded = json!({"type": "Succeeded", "status": "Unknown", "reason": before, "message": "Why.", "lastTransitionTime": at(0)});
    Scene::new("Reboot")
        .with("/conditions", json!([succeeded]))
        .with(
            "/waitingSince",
            json!(at(stalls_at) - Reason::parse(before).unwrap().deadline().after.to_std()),
        )
        .with("/stallsAt", json!(at(stalls_at)))
        .with("/controllers", reported("Blocked", reason, false))
}

#[test]
fn a_wait_that_outlasts_its_deadline_stalls_the_repair() {
    const DOWN: &str = "ProviderUnavailable";
    let beside = |stalls_at: i64| {
        let mut peer = NodeRepair::new("peer", Default::default());
        let status = json!({"nodeSet": "s", "phase": "Draining", "stallsAt": at(stalls_at), "attempts": [{"step": "Reboot", "startedAt": at(0)}]});
        peer.status = serde_json::from_value(status).ok();
        Scene {
            peers: vec![peer.into()],
            ..waiting("GroupBusy", 60, "GroupBusy")
        }
    };
    for (case, scene, expected) in [
        ("new", waiting("Paused", 10, "QuorumAtRisk"), 90),
        (
            "late in a longer wait",
            waiting("CephNotSafeToDestroy", 300, "CephUnavailable"),
            75,
        ),
        (
            "at the end of one",
            waiting("QuorumAtRisk", 65, "EtcdUnavailable"),
            65,
        ),
        (
            "back in the longer wait",
            waiting("CephUnavailable", 75, "CephNotSafeToDestroy")
                .with("/waitingSince", json!(at(-420))),
            300,
        ),
        ("in time", waiting(DOWN, 70, DOWN), 70),
        ("overdue", waiting(DOWN, 50, DOWN), 50),
        (
            "under another reason",
            waiting("ProviderThrottled", 50, DOWN),
            50,
        ),
        (
            "with a timer of its own",
            waiting(DOWN, 50, DOWN).with("/controllers/machine/waiting/endsAt", json!(at(600))),
            615,
        ),
        (
            "after some progress",
            waiting(DOWN, 50, DOWN).with("/attempts/0/startedAt", json!(at(55))),
            70,
        ),
        ("behind a repair that is on its way", beside(70), 120),
        ("behind a stalled one", beside(50), 60),
    ] {
        let decision = scene.decide::<Controller>();
        let status = decision.status.status;
        assert_eq!(status.stalls_at, Some(at(expected)), "{case}");
        let stall = conditions::find(&status.conditions, conditions::STALLED);
        assert_eq!(stall.is_some(), expected <= 60, "{case}");
        assert!(
            stall.is_none_or(|it| it.message.to_lowercase().contains("run: ")),
            "{stall:?}"
        );
        let is_woken = |wait: &Wait| wait.until == Some(at(expected)) || stall.is_some();
        assert!(
            matches!(&decision.next, Some(Next::Wait(wait)) if is_woken(wait)),
            "{case}"
        );
        assert_eq!(status.obstacles.len(), 1, "{case}");
    }
}

#[test]
fn a_stall_lasts_through_a_decision_to_act() {
    let mut scene = waiting("HandingOver", 50, "HandingOver").with("/phase", "Draining");
    let stall = json!({"type": "Stalled", "status": "True", "reason": "HandingOver", "message": "Why.", "lastTransitionTime": at(50)});
    scene.status["conditions"]
        .as_array_mut()
        .unwrap()
        .push(stall);
    scene.own_node = Some("n");
    let decision = scene.decide::<Controller>();
    assert!(
        matches!(decision.next, Some(Next::Act(_))),
        "{:?}",
        decision.next
    );
    let status = decision.status.status;
    assert_eq!(status.stalls_at, Some(at(50)));
    assert!(conditions::is_true(&status.conditions, conditions::STALLED));
}

#[test]
fn a_lasting_refusal_ends_the_step_and_only_a_sick_node_goes_on_to_the_next() {
    let refusals =
        json!({"count": 3, "firstAt": at(0), "lastAt": at(5), "message": "no such action"});
    let refused = || Scene::new("Reboot").with("/attempts/0/refusals", refusals.clone());
    assert!(
        decided(refused()).attempts[0]
            .given_up
            .ends_with("3 times: no such action")
    );
    assert_eq!(
        decided(refused().live()).outcome.unwrap().phase,
        Phase::Failed
    );
    for was_unhealthy in [false, true] {
        let left_off = Scene::new("PowerCycle")
            .machine(Off)
            .done(&["fencedAt"])
            .with("/nodeWasUnhealthy", was_unhealthy)
            .with(
                "/attempts/0/powerOff",
                json!({"requestedAt": at(0), "acceptedAt": at(0)}),
            )
            .with("/attempts/0/refusals", refusals.clone());
        assert_eq!(
            decided(left_off).attempts[0].given_up.is_empty(),
            !was_unhealthy
        );
    }
}

#[test]
fn an_unfinished_drain_of_a_dead_node_gives_way_to_whoever_would_repair_it() {
    for (trigger, step, was_unhealthy, gives_way) in [
        ("Health", "Reboot", false, true),
        ("External", "Reboot", false, true),
        ("Manual", "Reboot", true, true),
        ("Manual", "Drain", true, false),
        ("Rollout", "Replace", false, false),
    ] {
        let waiting = json!({"type": "Succeeded", "status": "Unknown", "reason": "OtherRepairActive", "message": "", "lastTransitionTime": at(0)});
        let peer = json!({
            "metadata": {"name": "peer"},
            "spec": {"nodeName": "n", "nodeUID": "u", "trigger": trigger, "steps": [step]},
            "status": {"nodeWasUnhealthy": was_unhealthy, "conditions": [waiting]},
        });
        let mut scene = Scene::new("Drain").with("/steps", json!(["Drain"]));
        scene.spec = json!({"steps": ["Drain"]});
        scene.peers = vec![serde_json::from_value(peer).unwrap()];
        let reason = decided(scene).outcome.map(|it| it.reason);
        assert_eq!(
            reason.as_deref(),
            gives_way.then_some("Superseded"),
            "{trigger}"
        );
    }
}

#[test]
fn outside_text_is_stored_short_and_printable() {
    let mut scene = Scene::new("Reboot");
    scene.annotations = json!({keys::CANCEL: "\u{1b}[2J\n".repeat(40_000)});
    let message = decided(scene).outcome.unwrap().message;
    assert!(message.len() <= conditions::LONGEST_MESSAGE && !message.contains(char::is_control));
}

#[test]
fn a_cancel_frees_a_failed_repairs_node_and_is_too_late_after_the_commit() {
    let cancelled = |mut scene: Scene| {
        scene.annotations = json!({keys::CANCEL: "again"});
        decided(scene)
    };
    let failed = || Scene::new("Reboot").with("/phase", "Failed");
    assert!(decided(failed()).released_at.is_none());
    assert!(cancelled(failed()).released_at.is_some());
    let status = cancelled(Scene::committed("Remove"));
    let committed = conditions::find(&status.conditions, "Committed").unwrap();
    assert!(committed.message.starts_with(crate::summary::TOO_LATE));
}

#[test]
fn a_dry_run_says_that_a_budget_will_never_let_its_drain_end() {
    let plan = |needed, budgets: usize| {
        let pod = Pod {
            ready: true,
            controller: Some("ReplicaSet".into()),
            ..Pod::default()
        };
        let budget = Budget {
            name: "web".into(),
            selector: Some(Default::default()),
            needed,
            expected: 2,
            ..Budget::default()
        };
        let mut scene = Scene::new("Drain").live().read(|facts| {
            facts.pods = Some(Ok(vec![pod.into()]));
            facts.budgets = Some(Ok(vec![budget; budgets]));
        });
        (scene.spec, scene.status) = (
            json!({"dryRun": true, "steps": ["Drain"]}),
            json!({"nodeSet": "s"}),
        );
        decided(scene).plan.join("\n")
    };
    assert!(
        plan(2, 1)
            .contains("web never lets go (it needs 2 of 2 pods), so the drain will never end")
    );
    assert!(plan(1, 2).contains("more than one PodDisruptionBudget (/web, /web)"));
    assert!(plan(1, 1).contains("evict") && !plan(1, 1).contains("never"));
}

#[test]
fn after_the_commit_the_set_can_keep_data_but_not_change_the_secret() {
    let discarding =
        Scene::committed("Remove").with("/policy", json!({"cleanup": {"localVolumes": "Discard"}}));
    assert_eq!(
        decided(discarding).policy.unwrap().cleanup.local_volumes,
        LocalVolumePolicy::Keep
    );
    let secret_of = |scene| {
        let new_provider = Some(json!({"hetzner": {"secretRef": {"name": "other"}}}));
        let provider = decided(Scene {
            new_provider,
            ..scene
        })
        .policy
        .unwrap()
        .provider;
        provider.unwrap().secret_name().unwrap().to_owned()
    };
    assert_eq!(secret_of(Scene::new("Remove")), "other");
    assert_eq!(secret_of(Scene::committed("Remove")), "cloud");
}

#[test]
fn a_restored_repair_does_not_delete_the_machine_that_its_original_kept() {
    let scene = Scene::committed("Remove")
        .machine(Off)
        .with("/attempts/0/machineKept", "it holds local volumes");
    let status = decided(Scene {
        restored: true,
        ..scene
    });
    assert!(
        status.committed() && status.attempts[0].machine.disposed_at.is_some(),
        "{status:?}"
    );
}

#[test]
fn a_restored_drain_is_resumed_only_if_no_step_could_have_followed_it() {
    let is_resumed = |steps: Value| {
        let scene = Scene::new("Drain").with("/steps", steps);
        let scene = scene.node(|it| it.annotations = vec![(keys::CORDONED_BY.into(), "n".into())]);
        decided(Scene {
            restored: true,
            ..scene
        })
        .outcome
        .is_none()
    };
    assert!(is_resumed(json!(["Drain"])));
    assert!(!is_resumed(json!(["Drain", "Reboot"])));
}

#[test]
fn a_repair_from_a_backup_older_than_its_start_takes_back_its_cordon() {
    let is_undone = |annotations| {
        let scene = Scene::new("Drain").node(|it| it.annotations = annotations);
        let status = json!({"phase": "Pending"});
        let status = decided(Scene {
            restored: true,
            status,
            ..scene
        });
        assert_eq!(status.outcome.as_ref().unwrap().reason, "Restored");
        status.started() && status.target.node_uid == "u"
    };
    assert!(is_undone(vec![(keys::CORDONED_BY.into(), "n".into())]));
    assert!(!is_undone(Vec::new()));
}

#[test]
fn the_slot_goes_in_the_write_that_lets_another_repair_take_the_node() {
    let mut scene = Scene::new("Drain").passed(&[Drained]).done(&["drainedAt"]);
    scene.set["paused"] = json!(true);
    let status = decided(scene);
    assert_eq!((status.phase, status.slot), (Phase::Drained, None));
}

#[test]
fn the_lease_is_timed_for_a_fence_even_if_a_worse_wait_is_shown() {
    let fenced = json!({"type": "Fenced", "status": "False", "reason": "KubeletAlive", "message": "", "lastTransitionTime": at(0)});
    let mut scene = Scene::committed("Replace").with("/conditions", json!([fenced]));
    scene.status["controllers"] = reported("Stalled", "ProviderCredentials", false);
    scene.status["policy"] = json!({"repair": {"assumePoweredOffAfter": "10m"}});
    assert_eq!(scene.outcome::<Controller>(), "read Lease");
}

#[test]
fn a_node_that_reports_again_has_its_silence_forgotten() {
    let silent = || Scene::new("Remove").with("/lease", json!({"seenAt": at(0)}));
    assert!(decided(silent()).lease.is_some());
    assert!(decided(silent().live()).lease.is_none());
}

fn is_cancelled_as_planned_work(mut scene: Scene) -> bool {
    scene.spec["trigger"] = "Maintenance".into();
    let spec = json!({"selector": {"matchLabels": {"pool": "a"}}});
    let set = NodeSet::new("s", serde_json::from_value(spec).unwrap());
    scene.fleet.update_set(set.into(), at(0));
    scene.set["mode"] = "Active".into();
    let outcome = decided(scene).outcome;
    assert!(
        outcome.iter().all(|it| it.reason == "Postponed"),
        "{outcome:?}"
    );
    outcome.is_some()
}

#[test]
fn planned_work_gives_way_to_a_sick_node_unless_a_person_is_restarting_it() {
    let behind_us = |scene: Scene, reason: &str| {
        let waits = json!({"type": "Succeeded", "status": "Unknown", "reason": reason, "message": "", "lastTransitionTime": at(0)});
        let status = json!({"nodeSet": "other", "nodeWasUnhealthy": true, "conditions": [waits]});
        let mut peer = NodeRepair::new("peer", Default::default());
        peer.status = serde_json::from_value(status).ok();
        let peers = vec![peer.into()];
        Scene { peers, ..scene }
    };
    let live = || Scene::new("Reboot").live();
    let by_hand = Scene {
        provider: Value::Null,
        set: json!({"repair": {"softReboot": "Pod"}}),
        ..Scene::new("Reboot")
    };
    let (server, storage) = (
        || live().with("/target/controlPlane", true),
        || {
            live()
                .with("/target/portableOsds", true)
                .read(|it| it.ceph = Default::default())
        },
    );
    for (case, scene, expected) in [
        ("all is well", live(), false),
        ("its own node is down", Scene::new("Reboot"), true),
        ("a person has taken it down", by_hand, false),
        (
            "the control plane is needed",
            behind_us(server(), "ControlPlaneBusy"),
            true,
        ),
        (
            "Ceph is needed",
            behind_us(storage(), "CephNotOkToStop"),
            true,
        ),
        (
            "it has no part in Ceph",
            behind_us(live(), "CephNotOkToStop"),
            false,
        ),
    ] {
        assert_eq!(is_cancelled_as_planned_work(scene), expected, "{case}");
    }
}

#[test]
fn a_drain_for_work_that_is_cancelled_just_as_it_finishes_gives_up_its_slot() {
    for (done, has_slot) in [(&["drainedAt"][..], false), (&[], true)] {
        let scene = Scene::cancelled("Drain")
            .with("/steps", json!(["Drain"]))
            .done(done);
        let scene = scene.node(|it| it.annotations.push((keys::CORDONED_BY.into(), "n".into())));
        assert_eq!(decided(scene).slot.is_some(), has_slot, "{done:?}");
    }
}
