//! Rebooting a live node from inside. The Node's boot ID says whether that worked, and the pod only
//! whether it was tried.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Duration, Reason, RebootKind, RebootPod, Request, Time};
use noderepair_fleet::Wait;
use noderepair_lifecycle::Query;
use noderepair_lifecycle::checks::{quorum, restart};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_pods::reboot::{self, State};
use noderepair_runtime::{Next, known};
use noderepair_teardown::etcd::Disruption;

use super::power;
use crate::{Action, Draft, Flow};

/// A pod may start just as it is deleted. Its node would have gone silent after this long.
const LAST_START: Duration = Duration::minutes(1);

/// The message of a pod that was taken back through no fault of its own, so that another may be sent.
const RECALLED: &str = "the reboot was no longer allowed";

/// Done when there is nothing more to do or learn about a pod.
pub fn reboot(draft: &mut Draft) -> Flow {
    match (
        draft.attempt.machine.reboot.clone(),
        restart::deadline(draft),
    ) {
        (None, _) if restart::needs_pod(draft) && !restart::is_done_by_hand(draft) => create(draft),
        _ if !restart::is_by_pod(draft) => Continue(()),
        (Some(request), None) => resolve_lost(draft, request),
        (_, Some(deadline)) if draft.rebooted_node().is_none() => follow(draft, deadline),
        _ => Continue(()),
    }
}

fn create(draft: &mut Draft) -> Flow {
    // With no provider to take over, a refused pod is tried again. A person may reboot it meanwhile.
    if draft.tried.first::<()>(Action::CreateRebootPod).is_break()
        && (draft.status.machine.reboot_pod.iter()).any(|it| !it.message.is_empty())
    {
        return Break(restart::needs_a_person(draft).back_off().into());
    }
    let action = draft.tried.first(Action::CreateRebootPod)?;
    power::prepare_to_stop(draft)?;
    draft.machines().reboot_pod = Some(RebootPod {
        name: reboot::name(draft.object),
        ..RebootPod::default()
    });
    let request = Request::at(draft.now);
    let record = draft.progress();
    (record.reboot, record.reboot_kind) = (Some(request), Some(RebootKind::Pod));
    record.boot_id.clear();
    power::note_boot(draft);
    Break(Next::Act(action))
}

fn resolve_lost(draft: &mut Draft, request: Request) -> Flow {
    let has_arrived = draft.rebooted_node().is_some()
        || known(draft.facts.reboot_pod.as_ref(), Query::RebootPod)?.is_some();
    if has_arrived {
        let accepted_at = Some(request.requested_at);
        draft.progress().reboot = Some(Request {
            accepted_at,
            ..request
        });
        return Break(Next::Store);
    }
    let message =
        "The request to create the reboot pod got no answer. Waiting to learn whether it arrived.";
    let wait = Wait::progress(Reason::AwaitingReboot, "the reboot pod", message);
    restart::await_request(draft, Some(&request), wait)?;
    withdraw(draft)
}

/// The request came to nothing, so the node is drained again before the next.
fn withdraw(draft: &mut Draft) -> Flow {
    (draft.progress().reboot, draft.progress().reboot_kind) = (None, None);
    Break(Next::Store)
}

fn follow(draft: &mut Draft, deadline: Time) -> Flow {
    let (now, wait) = (draft.now, restart::await_healthy_boot(draft, deadline));
    let failed_at = (draft.status.machine.reboot_pod.as_ref()).and_then(|it| it.failed_at);
    if let Some(proven_at) = failed_at.map(|it| deadline.min(it + LAST_START)) {
        let changed_at = draft.node.and_then(|it| draft.fleet.ready_changed_at(it));
        return match now < proven_at {
            true => Break(wait.until(proven_at).into()),
            // A node that is rebooting is unreachable too, or says that it is shutting down.
            false if draft.is_live() && changed_at <= failed_at => {
                let pod = &mut draft.machines().reboot_pod;
                pod.take_if(|it| it.deleted && it.message == RECALLED);
                withdraw(draft)
            }
            false => Continue(()),
        };
    }
    let halfway = deadline - draft.policy.repair.reboot_timeout.to_std() / 2;
    let has_provider = draft.policy.provider.is_some();
    match &draft.facts.reboot_pod {
        None => Break(Next::Read(Query::RebootPod)),
        Some(Ok(Some(State::Failed(why)))) => {
            fail(draft, why);
            withdraw(draft)
        }
        // It must not start hours later, when nothing checks the quorum.
        Some(Ok(Some(State::Pending { why, is_stuck })))
            if now >= halfway || (*is_stuck && has_provider) =>
        {
            fail(draft, why);
            Break(Next::Store)
        }
        Some(Ok(Some(State::Ended) | None)) => Continue(()),
        Some(_) if now < deadline => Break(
            wait.poll()
                .until(Some(halfway).filter(|it| now < *it))
                .into(),
        ),
        Some(_) => Continue(()),
    }
}

/// A pod that has yet to start would reboot the node whenever it does. Deleting it is undoing, so no
/// pause delays this.
pub fn recall(draft: &mut Draft) -> Flow {
    let Some(pod) = &draft.status.machine.reboot_pod else {
        return Continue(());
    };
    if pod.failed_at.is_some() {
        return delete_if_unwanted(draft);
    }
    if !is_awaited(draft) || restart::deadline(draft).is_none() || draft.rebooted_node().is_some() {
        return Continue(());
    }
    match &draft.facts.reboot_pod {
        None => return Break(Next::Read(Query::RebootPod)),
        Some(Ok(Some(State::Pending { .. }))) => {}
        Some(_) => return Continue(()),
    }
    let is_stopped = gates::check::<Action>(draft, Checkpoint::Reconcile).is_break()
        || draft.node.is_some_and(|it| it.hold().is_some());
    if !is_stopped {
        match quorum::check(draft, Disruption::Stop) {
            Break(Next::Wait(it)) if it.reason == Reason::QuorumAtRisk => {}
            Break(Next::Wait(_)) => return Continue(()),
            other => return other,
        }
    }
    fail(draft, RECALLED);
    Break(Next::Store)
}

/// A cancelled repair waits from now for a pod that may just have started.
pub fn delete_at_the_end(draft: &mut Draft) -> Flow {
    let is_out = |it: &RebootPod| !it.deleted && it.failed_at.is_none();
    if restart::is_cancelled(draft) && draft.status.machine.reboot_pod.iter().any(is_out) {
        fail(draft, RECALLED);
    }
    delete_if_unwanted(draft)
}

fn fail(draft: &mut Draft, why: &str) {
    let now = draft.now;
    if let Some(pod) = &mut draft.machines().reboot_pod {
        (pod.failed_at, pod.message) = (Some(now), why.into());
    }
}

fn is_awaited(draft: &Draft) -> bool {
    restart::is_by_pod(draft) && draft.status.outcome.is_none() && draft.attempt.given_up.is_empty()
}

pub fn delete_if_unwanted(draft: &Draft) -> Flow {
    let is_unwanted =
        |it: &&RebootPod| !it.deleted && (it.failed_at.is_some() || !is_awaited(draft));
    let unwanted = draft.status.machine.reboot_pod.as_ref().filter(is_unwanted);
    draft.act_on(unwanted.map(|_| Action::DeleteRebootPod))
}

#[cfg(test)]
mod tests {
    use noderepair_api::keys;
    use noderepair_lifecycle::Stage::Drained;
    use noderepair_lifecycle::scene::{Scene, at, check, healthy_etcd};
    use noderepair_teardown::etcd::Health;
    use serde_json::json;

    use super::*;
    use crate::MachineController;

    fn sent(state: State) -> Scene {
        let request = json!({"requestedAt": at(60), "acceptedAt": at(60)});
        (Scene::new("Reboot").live().passed(&[Drained]))
            .with("/attempts/0/reboot", request)
            .with("/attempts/0/rebootKind", "Pod")
            .with("/rebootPod", json!({"name": "pod"}))
            .read(|it| it.reboot_pod = Some(Ok(Some(state))))
    }

    fn pending() -> Scene {
        let (why, is_stuck) = ("ContainerCreating".into(), false);
        sent(State::Pending { why, is_stuck })
    }

    fn paused(mut scene: Scene) -> Scene {
        scene.set["paused"] = true.into();
        scene
    }

    fn among_three(other: Health) -> Scene {
        let mut etcd = healthy_etcd(3);
        etcd.member_list.members[1].health = other;
        (pending().with("/target/controlPlane", true))
            .with("/target/etcdMemberID", "1")
            .with("/target/etcdClusterID", "0")
            .read(|it| it.etcd = Some(Ok(etcd)))
    }

    #[test]
    fn a_pod_that_has_not_started_is_deleted_once_the_reboot_is_no_longer_allowed() {
        let held = pending().node(|it| it.annotations.push((keys::HOLD.into(), "wait".into())));
        let recalled = pending().with("/rebootPod/failedAt", json!(at(60)));
        check::<MachineController>([
            ("allowed", pending(), "AwaitingReboot"),
            ("paused", paused(pending()), "store"),
            ("paused too late", paused(sent(State::Running)), "stand by"),
            ("held", held, "store"),
            (
                "quorum holds",
                among_three(Health::Healthy),
                "AwaitingReboot",
            ),
            (
                "another member has died",
                among_three(Health::Unwell("no answer".into())),
                "store",
            ),
            ("under the pause", paused(recalled), "DeleteRebootPod"),
        ]);
    }

    #[test]
    fn only_a_pod_that_was_recalled_is_followed_by_another() {
        for (message, is_forgotten) in [(RECALLED, true), ("ImagePullBackOff", false)] {
            let pod =
                json!({"name": "pod", "failedAt": at(58), "message": message, "deleted": true});
            let decision = pending()
                .with("/rebootPod", pod)
                .decide::<MachineController>();
            let status = decision.status.status;
            assert_eq!(status.attempts[0].machine.reboot, None);
            assert_eq!(status.machine.reboot_pod.is_none(), is_forgotten);
        }
    }

    #[test]
    fn nobody_is_asked_to_reboot_a_member_that_etcd_cannot_spare() {
        let by_hand = |other| {
            let pod = json!({"name": "pod", "failedAt": at(1), "message": "full", "deleted": true});
            let mut scene = among_three(other)
                .with("/rebootPod", pod)
                .with("/attempts/0/reboot", ());
            (scene.provider, scene.set) = (json!(null), json!({"repair": {"softReboot": "Pod"}}));
            scene
        };
        check::<MachineController>([
            ("quorum holds", by_hand(Health::Healthy), "RebootNeeded"),
            (
                "a member is down",
                by_hand(Health::Unwell(String::new())),
                "QuorumAtRisk",
            ),
        ]);
    }
}
