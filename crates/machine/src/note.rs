//! Records what came of a call, beside the intent that was stored before it.

use noderepair_api::{NodeRepairStatus, Request, Time};
use noderepair_cloud::ErrorKind;
use noderepair_lifecycle::{Facts, Reply};
use noderepair_provisioning::{Failure, launch};

use crate::Action;

pub fn note(status: &mut NodeRepairStatus, facts: &mut Facts, reply: &Reply<Action>) {
    let (action, result, now) = (&reply.action, &reply.result, reply.at);
    let may_escalate = status.decision.is_none() && status.outcome.is_none();
    let Some(attempt) = status.attempts.last_mut().map(|it| &mut it.machine) else {
        return;
    };
    let suspension = &mut status.machine.auto_healing_suspended;
    let answer = |slot: &mut Option<Request>| answer(slot, result, now);
    match (action, status.machine.group.as_mut()) {
        (Action::Restart(_) | Action::CreateRebootPod, _) => answer(&mut attempt.reboot),
        (Action::PowerOff, _) => answer(&mut attempt.power_off),
        (Action::PowerOn, _) => answer(&mut attempt.power_on),
        (Action::DeleteMachine | Action::ForceDelete, _) => answer(&mut attempt.delete),
        (Action::Release(_), _) if result.is_ok() => attempt.released_at = Some(now),
        (Action::ReleaseEarly(_), _) if result.is_ok() => attempt.released_early_at = Some(now),
        (Action::SuspendAutoHealing(true), _) if result.is_ok() => answer(suspension),
        (Action::SuspendAutoHealing(false), _) if result.is_ok() => *suspension = None,
        (Action::ResizeGroup(_), Some(group)) => answer(&mut group.growth),
        (Action::ShrinkGroup(_), Some(group)) if result.is_ok() => group.growth = None,
        (Action::LeaveGroup { .. }, Some(group)) => answer(&mut group.removal),
        _ => {}
    }
    let has_provider = status.policy.iter().any(|it| it.provider.is_some());
    match (action, result, &mut status.machine.reboot_pod) {
        (Action::DeleteRebootPod, Ok(()), Some(pod)) => pod.deleted = true,
        (Action::CreateRebootPod, Err(failure), Some(pod)) if failure.was_refused() => {
            pod.message.clone_from(&failure.wait.message);
            (pod.failed_at, pod.deleted) = (has_provider.then_some(now), true);
        }
        _ => {}
    }
    // A lock, and a failure of credentials, rate or network, say nothing of the action itself.
    match (action, result) {
        (Action::PowerOff, Ok(())) => attempt.refusals = None,
        (Action::Restart(_) | Action::PowerOff | Action::PowerOn, Err(failure))
            if may_escalate
                && [ErrorKind::Rejected, ErrorKind::Conflict].contains(&failure.kind) =>
        {
            attempt.note_refusal(&failure.wait.message, now)
        }
        _ => {}
    }
    match action {
        Action::Release(_) | Action::ReleaseEarly(_) => facts.pods = None,
        Action::CreateRebootPod | Action::DeleteRebootPod => facts.reboot_pod = None,
        Action::Restart(_)
        | Action::PowerOff
        | Action::PowerOn
        | Action::DeleteMachine
        | Action::ForceDelete
        | Action::LeaveGroup { .. }
            if !result.as_ref().is_err_and(Failure::had_no_effect) =>
        {
            (facts.machine, facts.power_history) = (None, None);
        }
        // A launch that was sent has recorded its own result.
        Action::Launch(token, action) => {
            let mut launches = status.machine.launches.iter_mut();
            if let (Err(why), Some(launch)) = (result, launches.find(|it| it.token == *token)) {
                let facts = facts.launch(token);
                launch::note(launch, facts, action.clone(), Err(why.clone()), now);
            }
        }
        _ => {}
    }
}

fn answer(slot: &mut Option<Request>, result: &Result<(), Failure>, now: Time) {
    match (slot.as_mut(), result) {
        (Some(request), Ok(())) => request.accepted_at = Some(now),
        // A plain refusal leaves nothing to look up or take back.
        (Some(request), Err(failure))
            if failure.had_no_effect() && request.accepted_at.is_none() =>
        {
            *slot = None
        }
        // The provider may still be working on a call that has only now timed out.
        (Some(request), Err(failure)) if !failure.had_no_effect() => request.requested_at = now,
        _ => {}
    }
}
