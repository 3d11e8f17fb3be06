//! A repair's Events and log lines.

use kube::Resource;
use noderepair_api::{Attempt, NodeRepair, Phase, Reason, conditions};
use noderepair_lifecycle::Stage;
use noderepair_runtime::{Events, core_object};

use crate::summary::TOO_LATE;

/// Tells of each new step, phase and obstacle, in the log and as an Event.
pub(crate) fn announce(events: &Events, before: &NodeRepair, after: &NodeRepair) {
    let (was, is) = (before.state(), after.state());
    let Some(condition) = is.summary() else {
        return;
    };
    let repair = after.name();
    let stalled = conditions::is_true(&is.conditions, conditions::STALLED);
    if let (Some(was), Some(is)) = (was.attempts.last(), is.attempts.last())
        && was.given_up.is_empty()
        && !is.given_up.is_empty()
        && is.started_at.is_some()
    {
        tracing::warn!(repair, step = %is.step, "the step did not help: {}", is.given_up);
        let message = format!("{} did not help: {}.", is.step, is.given_up);
        events.warning(after.object_ref(&()), "StepFailed", &message);
    }
    let failed_hooks = |it: &NodeRepair| {
        let runs = it.state().attempts.iter().flat_map(|it| &it.hooks);
        Vec::from_iter(runs.filter(|it| !it.failure.is_empty()).map(|it| {
            format!(
                "Hook {} has failed, and the repair goes on: {}.",
                it.name, it.failure
            )
        }))
    };
    for message in failed_hooks(after).iter().skip(failed_hooks(before).len()) {
        tracing::warn!(repair, "{message}");
        events.warning(after.object_ref(&()), Reason::HookFailed, message);
    }
    let too_late = |status| {
        Stage::Committed
            .condition(status)
            .filter(|it| it.message.starts_with(TOO_LATE))
    };
    if let (None, Some(committed)) = (too_late(was), too_late(is)) {
        events.warning(after.object_ref(&()), "CancelTooLate", &committed.message);
    }
    let has_stalled = stalled && !conditions::is_true(&was.conditions, conditions::STALLED);
    tell_node(events, before, after, has_stalled, &condition.message);
    let new_reason = was
        .summary()
        .is_none_or(|was| was.reason != condition.reason);
    let reason = match is.phase {
        phase if phase != was.phase => format!("{phase:?}"),
        _ if has_stalled || (new_reason && condition.reason != Reason::Progressing.to_string()) => {
            condition.reason.clone()
        }
        _ => return,
    };
    tracing::info!(repair, phase = ?is.phase, reason = condition.reason, "{}", condition.message);
    if stalled {
        events.warning(after.object_ref(&()), reason, &condition.message);
    } else {
        events.normal(after.object_ref(&()), reason, &condition.message);
    }
}

/// `kubectl describe node` shows each step's start, each stall, and the end.
fn tell_node(
    events: &Events,
    before: &NodeRepair,
    after: &NodeRepair,
    has_stalled: bool,
    message: &str,
) {
    let (was, is, name) = (before.state(), after.state(), after.name());
    if after.node_uid().is_empty() || after.spec.dry_run {
        return;
    }
    let node = core_object("Node", "", after.node_name(), after.node_uid());
    let has_begun = |it: &&Attempt| {
        it.started_at.is_some() && (!was.started() || is.attempts.len() > was.attempts.len())
    };
    let note = format!("NodeRepair {name}: {message}");
    match is.phase {
        Phase::Failed if was.phase != Phase::Failed => events.warning(node, "RepairFailed", &note),
        phase if phase.is_final() && phase != was.phase => {
            events.normal(node, format!("Repair{phase:?}"), &note)
        }
        _ if has_stalled => events.warning(node, "RepairStalled", &note),
        _ => {
            if let Some(Attempt { step, .. }) = is.attempts.last().filter(has_begun) {
                let why = after
                    .cause()
                    .or(Some(&*after.spec.reason).filter(|it| !it.is_empty()));
                let why = why.map(|it| format!(": {it}")).unwrap_or_default();
                events.normal(
                    node,
                    "RepairStarted",
                    &format!("NodeRepair {name} has begun a {step}{why}."),
                );
            }
        }
    }
}
