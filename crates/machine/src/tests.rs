mod groups;

use noderepair_api::{NodeRepair, Reason, keys};
use noderepair_cloud::MachineState::{Changing, Off};
use noderepair_cloud::{Error, ErrorKind, PowerAction};
use noderepair_fleet::Wait;
use noderepair_lifecycle::Reply;
use noderepair_lifecycle::Stage::{Drained, Fenced, PodsReleased};
use noderepair_lifecycle::scene::{Scene, at, check};
use noderepair_provisioning::Failure;
use noderepair_runtime::Next;
use noderepair_teardown::ceph;
use serde_json::{Value, from_value, json};

use crate::MachineController;

fn removal() -> Scene {
    Scene::committed("Remove")
}

fn accepted(minute: i64) -> Value {
    json!({"requestedAt": at(minute), "acceptedAt": at(minute)})
}

fn not_found(scene: Scene) -> Scene {
    scene.read(|it| (it.machine, it.any_seen) = (Some(Ok(None)), Some(Ok(false))))
}

fn provider_fails(scene: Scene) -> Scene {
    scene.read(|it| it.machine = Some(Err(Wait::blocked(Reason::ProviderThrottled, "", "wait"))))
}

#[test]
fn pods_are_released_only_from_a_machine_that_this_reconcile_has_seen_off() {
    let unanswered = json!({"requestedAt": at(0)});
    check::<MachineController>([
        (
            "not drained",
            Scene::new("Remove").with("/decision", "Committed"),
            "done",
        ),
        (
            "not committed",
            Scene::new("Remove").passed(&[Drained]),
            "done",
        ),
        (
            "not cordoned",
            removal().node(|it| it.unschedulable = false),
            "stand by",
        ),
        (
            "live again, with a pod",
            removal().live().done(&["drainedAt"]),
            "the drain controller",
        ),
        ("running", removal(), "PowerOff"),
        (
            "stopping",
            removal().machine(Changing("stopping".into())),
            "PowerOff",
        ),
        ("off", removal().machine(Off), "add [OutOfService]"),
        (
            "released, and found not off since",
            removal()
                .machine(Changing("paused".into()))
                .done(&["fencedAt", "releasedAt"]),
            "PowerOff",
        ),
        (
            "the launch does not wait for a second drain",
            Scene::new("Replace").with("/decision", "Committed"),
            "StepUnsupported",
        ),
        (
            "running, whatever the condition says",
            removal().passed(&[Fenced]).done(&["fencedAt"]),
            "PowerOff",
        ),
        (
            "an unanswered deletion",
            not_found(removal()).with("/attempts/0/delete", unanswered),
            "MachineNotFound",
        ),
    ]);
}

#[test]
fn a_reboot_is_sent_once() {
    let reboot = || Scene::new("Reboot").passed(&[Drained]);
    let asked = |request| reboot().with("/attempts/0/reboot", request);
    let lost = |minute| json!({"requestedAt": at(minute)});
    check::<MachineController>([
        ("unreachable", reboot(), "Restart(Reset)"),
        ("off", reboot().machine(Off), "Restart(On)"),
        (
            "a late pod",
            reboot().live().done(&["drainedAt"]),
            "the drain controller",
        ),
        ("no slot", reboot().with("/slot", ()), "stand by"),
        ("accepted", asked(accepted(60)), "AwaitingReboot"),
        ("overdue", asked(accepted(0)), "done"),
        (
            "overdue, and no answer",
            provider_fails(asked(accepted(0))),
            "ProviderThrottled",
        ),
        (
            "lost, with no record",
            asked(lost(0)),
            "RebootOutcomeUnknown",
        ),
        (
            "lost, and cancelled",
            Scene::cancelled("Reboot").with("/attempts/0/reboot", lost(60)),
            "AwaitingReboot",
        ),
    ]);
}

#[test]
fn a_reboot_that_the_provider_keeps_refusing_is_not_sent_for_ever() {
    let refused = |count, minutes| {
        let refusals =
            json!({"count": count, "firstAt": at(0), "lastAt": at(minutes), "message": "no"});
        Scene::new("Reboot")
            .passed(&[Drained])
            .with("/attempts/0/refusals", refusals)
    };
    check::<MachineController>([
        ("twice", refused(2, 10), "Restart"),
        ("often, but only for a moment", refused(9, 1), "Restart"),
        ("for good", refused(3, 2), "stand by"),
    ]);
}

#[test]
fn only_an_answer_about_the_action_itself_counts_as_a_refusal() {
    use ErrorKind::*;
    for kind in [
        Rejected,
        Conflict,
        Locked,
        Credentials,
        Throttled,
        Unavailable,
        Unknown,
    ] {
        let mut status = from_value(Scene::new("Reboot").status).unwrap();
        let reply = Reply {
            action: crate::Action::Restart(PowerAction::Reset),
            result: Err(Failure::of_provider(Error::new(kind, "no"), at(1))),
            at: at(1),
        };
        crate::note::note(&mut status, &mut Default::default(), &reply);
        let counts = status.attempts[0].machine.refusals.is_some();
        assert_eq!(counts, [Rejected, Conflict].contains(&kind), "{kind:?}");
    }
}

#[test]
fn assume_powered_off_fences_a_silent_machine_that_does_not_stop() {
    let stuck = |scene: Scene, assumed: bool| {
        let scene = scene
            .done(&["stoppingSince"])
            .with("/attempts/0/powerOff", accepted(60));
        let mut scene = scene.read(|it| it.lease = Some(Ok(None)));
        scene.spec = json!({"assumePoweredOff": assumed});
        scene
    };
    let asked = || removal().with("/attempts/0/askedToConfirm", true);
    for assumed in [false, true] {
        let status = stuck(removal(), assumed)
            .decide::<MachineController>()
            .status
            .status;
        assert_eq!(status.attempts[0].machine.asked_to_confirm, !assumed);
    }
    for (case, scene, is_asked) in [
        (
            "the provider fails",
            provider_fails(stuck(removal(), false)),
            true,
        ),
        ("the kubelet is back", stuck(asked().live(), true), false),
        ("it is seen off", stuck(asked().machine(Off), true), false),
    ] {
        let status = scene.decide::<MachineController>().status.status;
        assert_eq!(
            status.attempts[0].machine.asked_to_confirm, is_asked,
            "{case}"
        );
    }
    let mut unasked = removal();
    unasked.spec = json!({"assumePoweredOff": true});
    check::<MachineController>([
        ("not assumed off", stuck(removal(), false), "PowerOffStuck"),
        (
            "assumed off in advance",
            stuck(removal(), true),
            "PowerOffStuck",
        ),
        (
            "assumed off when asked",
            stuck(asked(), true),
            "add [OutOfService]",
        ),
        (
            "its kubelet reports",
            stuck(asked().live(), true),
            "PowerOffStuck",
        ),
        ("it has not been asked to stop", unasked, "PowerOff"),
        (
            "assumed off in advance, and a failed read",
            provider_fails(stuck(removal(), true)),
            "ProviderThrottled",
        ),
        (
            "assumed off when asked, and a failed read",
            provider_fails(stuck(asked(), true)),
            "add [OutOfService]",
        ),
    ]);
}

#[test]
fn a_lost_reboot_is_not_sent_again_while_a_former_leader_may_have_it_on_its_way() {
    let lost = |leading_since| {
        let scene = Scene::new("Reboot").passed(&[Drained]);
        let scene = scene.with("/attempts/0/reboot", json!({"requestedAt": at(1)}));
        let mut scene = scene.read(|it| it.power_history = Some(Ok(Some(Vec::new()))));
        scene.fleet.take_over(at(leading_since));
        scene
    };
    check::<MachineController>([
        ("long since", lost(0), "store"),
        ("just now", lost(60), "ProviderUnavailable"),
    ]);
}

#[test]
fn of_two_repairs_that_were_both_admitted_only_one_goes_on() {
    let beside = |name: &str, attempt: Value| {
        let scene = Scene::new("Reboot").passed(&[Drained]);
        let mut rival = NodeRepair::new(name, Default::default());
        rival.status = from_value(scene.status.clone()).ok();
        rival.status.as_mut().unwrap().attempts = vec![from_value(attempt).unwrap()];
        Scene {
            peers: vec![rival.into()],
            ..scene
        }
    };
    let begun = || json!({"step": "PowerCycle", "startedAt": at(0)});
    let stopped = json!({"step": "PowerCycle", "startedAt": at(0), "powerOff": accepted(1)});
    check::<MachineController>([
        ("an older one", beside("a", begun()), "OtherRepairActive"),
        ("a younger one", beside("z", begun()), "Restart"),
        (
            "one that has cut the power",
            beside("z", stopped),
            "OtherRepairActive",
        ),
    ]);
}

#[test]
fn a_group_is_not_grown_for_a_machine_that_it_has_lost() {
    let replace = |member: &str| {
        Scene::new("Replace").live().in_group(3).read(|facts| {
            facts.bootstrap = Some(Ok(()));
            if let Some(Ok(Some(group))) = &mut facts.group {
                (group.members, group.max) = (vec![member.into()], 9);
            }
        })
    };
    check::<MachineController>([
        ("a member", replace("cloud://1"), "ResizeGroup(4)"),
        ("lost", replace("cloud://2"), "NotInGroup"),
    ]);
}

#[test]
fn a_group_gives_up_only_a_machine_that_is_surely_ours_and_can_be_fenced() {
    let asked = |desired| removal().in_group(desired).with("/group/asked", true);
    let left = json!({"id": "g", "removal": {"requestedAt": at(0)}, "leftAt": at(0)});
    let mut shared = removal().in_group(3);
    let twin = json!({"metadata": {"name": "twin"}, "spec": {"providerID": "cloud://1"}});
    shared.fleet.update_node(from_value(twin).unwrap(), at(0));
    let spot = removal().in_group(3).read(|facts| {
        if let Some(Ok(Some(machine))) = &mut facts.machine {
            machine.cannot_stop = Some("it is a Spot instance".into());
        }
        let volume = json!({"name": "v", "claimNamespace": "a", "claimName": "c", "claimUID": "u"});
        facts.local_volumes = Some(Ok(vec![from_value(volume).unwrap()]));
    });
    check::<MachineController>([
        ("not shrunk", asked(3), "LeaveGroup { shrink: true }"),
        ("shrunk already", asked(2), "LeaveGroup { shrink: false }"),
        (
            "detached and not found",
            not_found(removal().in_group(3)).with("/group", left),
            "MachineNotFound",
        ),
        ("another Node names it", shared, "ProviderIdUnusable"),
        ("it cannot stop, and holds data", spot, "HoldsData"),
        (
            "no answer",
            provider_fails(removal().in_group(3)),
            "ProviderThrottled",
        ),
    ]);
}

#[test]
fn a_machine_is_deleted_only_once_ceph_has_been_asked_and_a_successor_is_on_its_way() {
    let stuck = || {
        let mut scene = removal()
            .done(&["stoppingSince"])
            .with("/attempts/0/powerOff", accepted(60));
        scene.provider =
            json!({"openstack": {"secretRef": {"name": "cloud"}, "forceDeleteAfter": "10m"}});
        scene
    };
    let released = |step| {
        let taint = json!([{"key": keys::OUT_OF_SERVICE, "effect": "NoExecute"}]);
        let scene = Scene::committed(step)
            .machine(Off)
            .node(|it| it.taints = from_value(taint).unwrap());
        scene
            .passed(&[Fenced, PodsReleased])
            .done(&["fencedAt", "releasedAt"])
    };
    let no_room = |secret: &str| {
        let provider = json!({"hetzner": {"secretRef": {"name": secret}}});
        let launch = json!({"unwanted": true, "noRoom": true, "failedAt": at(1), "discardedAt": at(1), "provider": provider});
        Scene {
            new_provider: Some(provider),
            ..released("Replace").with("/launches", json!([launch]))
        }
    };
    let unasked = |scene: Scene| scene.read(|it| it.ceph = ceph::Facts::default());
    check::<MachineController>([
        ("it will not stop", stuck(), "ForceDelete"),
        (
            "it will not stop, and Ceph is unasked",
            unasked(stuck()),
            "read Ceph",
        ),
        ("released", released("Remove"), "DeleteMachine"),
        (
            "released, and Ceph is unasked",
            unasked(released("Remove")),
            "read Ceph",
        ),
        (
            "no room in its own project",
            no_room("cloud"),
            "DeleteMachine",
        ),
        (
            "no room in another project",
            no_room("other"),
            "StepUnsupported",
        ),
    ]);
}

#[test]
fn a_repeated_power_off_of_a_stopping_machine_remembers_that_the_first_was_taken() {
    let scene = removal().machine(Changing("stopping".into()));
    let scene = scene.with("/attempts/0/powerOff", json!({"requestedAt": at(1)}));
    let decision = scene.decide::<MachineController>();
    assert_eq!(decision.next, Some(Next::Act(crate::Action::PowerOff)));
    let request = decision.status.status.attempts[0].machine.power_off.clone();
    assert_eq!(request.unwrap().accepted_at, Some(at(1)));
}

#[test]
fn fenced_is_no_longer_true_from_the_write_that_powers_the_machine_on() {
    let scene = Scene::cancelled("PowerCycle")
        .machine(Off)
        .passed(&[Fenced])
        .done(&["fencedAt"]);
    let decision = scene
        .with("/attempts/0/powerOff", accepted(0))
        .decide::<MachineController>();
    assert_eq!(decision.next, Some(Next::Act(crate::Action::PowerOn)));
    assert_eq!(
        Fenced.condition(&decision.status.status).unwrap().status,
        "False"
    );
    assert!(!decision.status.finalized);
}

#[test]
fn a_group_that_stays_grown_after_its_new_machine_has_gone_is_not_grown_again() {
    let resumes = |member: &str| {
        let launch = json!({"token": "t", "group": "g", "groupSize": 1, "unwanted": true, "providerID": "cloud://2"});
        let scene = Scene::cancelled("Replace")
            .in_group(2)
            .with("/launches", json!([launch]));
        let scene = scene
            .with("/group", json!({"id": "g", "desired": 1, "grew": true}))
            .read(|facts| {
                let Some(Ok(Some(group))) = &mut facts.group else {
                    return;
                };
                group.members.push(member.into());
                let launch = facts.launches.entry("t".into()).or_default();
                (launch.node, launch.machine) = (Some(Ok(None)), Some(Ok(None)));
                launch.group = Some(Ok(group.clone()));
            });
        let decision = scene.decide::<MachineController>();
        decision.next == Some(Next::Store)
            && decision
                .status
                .status
                .machine
                .group
                .unwrap()
                .growth
                .is_some()
    };
    assert!(resumes("cloud://3"));
    assert!(!resumes("cloud://2"));
}
