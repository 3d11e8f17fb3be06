use std::sync::Arc;

use noderepair_api::{Status, keys};
use noderepair_lifecycle::scene::{Scene, at, check};
use noderepair_lifecycle::{Owner, Stage};
use noderepair_pods::{Pod, Workload};
use serde_json::json;

use crate::DrainController;

fn with_pods(scene: Scene, watched: usize, listed: usize) -> Scene {
    let pod = Arc::new(Pod {
        finished: true,
        ..Pod::default()
    });
    let pods = |count| vec![pod.clone(); count];
    scene.live().read(|facts| {
        facts.workload = Some(Ok(Workload {
            pods: pods(watched),
            ..Workload::default()
        }));
        facts.pods = Some(Ok(pods(listed)));
    })
}

fn cordoned_by_us(scene: Scene) -> Scene {
    scene.node(|node| {
        node.annotations
            .push((keys::CORDONED_BY.into(), "n".into()))
    })
}

#[test]
fn a_node_is_cordoned_and_then_drained_when_its_turn_has_come() {
    let reboot = || Scene::new("Reboot");
    let live = || reboot().live().node(|it| it.unschedulable = false);
    let wait = json!({"for": "", "severity": "Blocked", "reason": "ApiUnavailable", "message": ""});
    let failed = json!({"drain": {"attempt": 0, "waiting": wait}});
    let held =
        |scene: Scene| scene.node(|node| node.annotations.push((keys::HOLD.into(), "mine".into())));
    check::<DrainController>([
        (
            "not cordoned",
            reboot().node(|it| it.unschedulable = false),
            "add [Cordon]",
        ),
        ("live, and not cordoned", live(), "read StartWatches"),
        (
            "the cordon has failed before",
            live().with("/controllers", failed),
            "add [Cordon",
        ),
        ("unreachable", reboot(), "done"),
        ("a pod", with_pods(reboot(), 1, 1), "Evict"),
        (
            "a pod that only the list has",
            with_pods(reboot(), 0, 1),
            "Evicting",
        ),
        ("empty", with_pods(reboot(), 0, 0), "done"),
        (
            "a late pod",
            with_pods(reboot().done(&["drainedAt"]), 1, 1),
            "Evict",
        ),
        ("held", held(with_pods(reboot(), 1, 1)), "Held"),
        (
            "no slot",
            with_pods(reboot(), 1, 1).with("/slot", ()),
            "stand by",
        ),
        (
            "no replacement yet",
            with_pods(Scene::new("Replace"), 1, 1),
            "done",
        ),
        (
            "a replacement that has fallen ill",
            with_pods(Scene::new("Replace"), 1, 1)
                .passed(&[Stage::ReplacementReady])
                .with("/launches", json!([{"name": "new", "joinedAt": at(1)}])),
            "the machine controller",
        ),
    ]);
}

#[test]
fn the_cordon_is_lifted_only_once_the_machine_has_its_power() {
    let request = json!({"requestedAt": at(0), "acceptedAt": at(0)});
    let cancelled = || cordoned_by_us(Scene::cancelled("PowerCycle"));
    let off = || cancelled().with("/attempts/0/powerOff", request.clone());
    let lost = json!({"requestedAt": at(60)});
    let sent = |minute| {
        let request = json!({"requestedAt": at(minute), "acceptedAt": at(minute)});
        cancelled().with("/attempts/0/reboot", request)
    };
    let failed = json!({"phase": "Failed", "reason": "StepsExhausted", "message": ""});
    check::<DrainController>([
        ("untouched", cancelled(), "remove [Cordon]"),
        ("off", off(), "stand by"),
        (
            "on again",
            off().with("/attempts/0/powerOn", request.clone()),
            "remove [Cordon]",
        ),
        (
            "a lost reboot",
            cancelled().with("/attempts/0/reboot", lost),
            "AwaitingReboot",
        ),
        (
            "a reboot whose call may still be open",
            cancelled().with("/attempts/0/reboot", json!({"requestedAt": at(0)})),
            "stand by",
        ),
        (
            "a reboot whose call has returned, while the provider is down",
            cancelled()
                .with("/attempts/0/reboot", json!({"requestedAt": at(0)}))
                .with("/controllers", json!({"machine": {"finalizing": true}})),
            "remove [Cordon]",
        ),
        (
            "a reboot that has yet to show",
            sent(60).live(),
            "AwaitingReboot",
        ),
        (
            "a reboot that shows as silence",
            sent(60),
            "remove [Cordon]",
        ),
        (
            "a reboot that shows as a new boot",
            sent(60).live().node(|it| it.boot_id = "new".into()),
            "remove [Cordon]",
        ),
        (
            "a reboot that never showed",
            sent(0).live(),
            "remove [Cordon]",
        ),
        (
            "an old reboot pod that has only now been deleted",
            (sent(0).live().with("/attempts/0/rebootKind", "Pod"))
                .with("/rebootPod", json!({"failedAt": at(60), "deleted": true})),
            "AwaitingReboot",
        ),
        (
            "a cordon that may yet arrive",
            Scene::cancelled("Reboot"),
            "add [Cancelling]",
        ),
        (
            "failed",
            cordoned_by_us(Scene::new("Reboot")).with("/outcome", failed),
            "stand by",
        ),
    ]);
}

/// An hour into the drain, with one pod whose grace period lasts another hour.
fn with_slow_pod(step: &str, on_timeout: &str) -> Scene {
    let pod = Pod {
        deletion_due: Some(at(120)),
        ..Pod::default()
    };
    let mut scene = holding(Scene::new(step), pod).done(&["drainingSince"]);
    scene.spec = json!({"drain": {"onTimeout": on_timeout}});
    scene
}

fn holding(scene: Scene, pod: Pod) -> Scene {
    let pods = vec![Arc::new(pod)];
    scene.live().read(|facts| {
        facts.pods = Some(Ok(pods.clone()));
        facts.workload = Some(Ok(Workload {
            pods,
            ..Workload::default()
        }));
    })
}

fn reporting(scene: Scene, ready: Status) -> Scene {
    scene.node(|node| node.conditions = vec![("Ready".into(), ready)])
}

#[test]
fn a_drain_that_outlasts_its_timeout_goes_on_or_stalls() {
    let overdue = Pod {
        deletion_due: Some(at(2)),
        ..Pod::default()
    };
    let overdue = || {
        holding(Scene::new("Drain"), overdue.clone())
            .done(&["drainingSince"])
            .with("/steps", json!(["Drain"]))
    };
    let died = || {
        let mut scene = reporting(overdue(), Status::Unknown);
        scene.spec = json!({"steps": ["Drain"]});
        scene
    };
    check::<DrainController>([
        (
            "forced, and unhealthy",
            reporting(with_slow_pod("Reboot", "Force"), Status::False),
            "done",
        ),
        (
            "forced, and healthy",
            with_slow_pod("Reboot", "Force"),
            "DrainTimedOut",
        ),
        (
            "not forced",
            reporting(with_slow_pod("Reboot", "Wait"), Status::False),
            "DrainTimedOut",
        ),
        ("a pod that its kubelet will not finish", overdue(), "done"),
        ("the node has died since", died(), "DrainTimedOut"),
        (
            "the node was dead already",
            died().with("/nodeWasUnhealthy", true),
            "done",
        ),
    ]);
}

#[test]
fn a_pod_that_keeps_coming_back_is_left_only_after_a_dry_run() {
    let pod = Pod {
        controller: Some("Job".into()),
        ..Pod::default()
    };
    let returning = || {
        holding(Scene::new("Reboot"), pod.clone())
            .with("/attempts/0/returningPods", json!([pod.origin()]))
    };
    let tried = |refusals: &[&str]| {
        returning().read(|facts| {
            let refusals = refusals.iter().map(|why| (pod.id.clone(), why.to_string()));
            facts.unevictable = Some((vec![pod.id.clone()], refusals.collect()));
            facts.budgets = Some(Ok(Vec::new()));
        })
    };
    check::<DrainController>([
        ("untried", returning(), "read Unevictable"),
        ("allowed", tried(&[]), "done"),
        ("refused", tried(&["no"]), "PodBlocksDrain"),
    ]);
}

#[test]
fn a_node_is_said_to_be_drained_only_while_it_is() {
    let drained = || {
        cordoned_by_us(
            Scene::new("Drain")
                .passed(&[Stage::Drained])
                .done(&["drainedAt"]),
        )
    };
    let uncordoned = || with_pods(drained(), 0, 0).node(|it| it.unschedulable = false);
    let mut paused = uncordoned();
    paused.set["paused"] = json!(true);
    for (scene, next, expected) in [
        (with_pods(drained(), 0, 0), "None", "True"),
        (with_pods(drained(), 1, 1), "Evict", "False"),
        (uncordoned(), "CordonAgain", "False"),
        (paused, "Wait", "False"),
    ] {
        let decision = scene.decide::<DrainController>();
        assert!(
            format!("{:?}", decision.next).contains(next),
            "{:?}",
            decision.next
        );
        let condition = Stage::Drained.condition(&decision.status.status).unwrap();
        assert_eq!(condition.status, expected, "{next}");
    }
}

#[test]
fn asking_for_a_slot_is_stored_and_a_drain_that_is_not_needed_is_passed() {
    let waiting = with_pods(Scene::new("Reboot"), 1, 1).with("/slot", ());
    assert!(Owner::Drain.needs_slot(&waiting.decide::<DrainController>().status.status));
    let status = Scene::new("Reboot")
        .decide::<DrainController>()
        .status
        .status;
    let drained = Stage::Drained.condition(&status).unwrap();
    assert_eq!((&*drained.status, &*drained.reason), ("False", "NotNeeded"));
}

#[test]
fn a_node_is_excluded_from_load_balancers_unless_it_is_the_last_in_them() {
    let beside = |step, labels, ready: &str| {
        let mut scene = with_pods(Scene::new(step), 1, 1);
        let other = json!({"metadata": {"name": "other", "labels": labels}, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
        scene
            .fleet
            .update_node(serde_json::from_value(other).unwrap(), at(0));
        scene
    };
    let excluded = json!({keys::EXCLUDE_FROM_LOAD_BALANCERS: ""});
    check::<DrainController>([
        (
            "another takes over",
            beside("Reboot", json!({}), "True"),
            "add [Exclude",
        ),
        (
            "the other is excluded",
            beside("Reboot", excluded, "True"),
            "Evict",
        ),
        (
            "the other is down",
            beside("Reboot", json!({}), "False"),
            "Evict",
        ),
        (
            "it keeps its power",
            beside("Drain", json!({}), "True"),
            "Evict",
        ),
    ]);
}
