//! A repair's Events and log lines.

use kube::Resource;
use noderepair_api::{NodeRepair, Reason, conditions};
use noderepair_runtime::Events;

/// Tells of each new step, phase and obstacle, in the log and as an Event.
pub(crate) fn announce(events: &Events, before: &NodeRepair, after: &NodeRepair) {
    let (was, is) = (before.state(), after.state());
    let Some(condition) = conditions::find(&is.conditions, conditions::SUCCEEDED) else {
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
    let new_reason = conditions::find(&was.conditions, conditions::SUCCEEDED)
        .is_none_or(|was| was.reason != condition.reason);
    let reason = match is.phase {
        phase if phase != was.phase => format!("{phase:?}"),
        _ if new_reason && condition.reason != Reason::Progressing.to_string() => {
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
