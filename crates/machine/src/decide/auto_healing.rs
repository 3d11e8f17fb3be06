//! Keeping a group from replacing a machine while it is restarted, and for no longer.
//!
//! The group checks none of its machines meanwhile, so not even a pause prolongs that.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Request, Time};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::restart::PATIENCE;
use noderepair_runtime::Next;

use crate::{Action, Draft, Flow};

/// Comes before the power of a machine that is to stay is touched.
pub fn suspend(draft: &mut Draft) -> Flow {
    let is_needed =
        draft.provider_can(|it| it.suspends_auto_healing) && !draft.attempt.step.retires();
    let suspension = draft.status.machine.auto_healing_suspended.as_ref();
    if !is_needed || suspension.is_some_and(|it| it.accepted_at.is_some()) {
        return Continue(());
    }
    let action = draft.tried.first(Action::SuspendAutoHealing(true))?;
    let request = Request::at(draft.now);
    (draft.machines().auto_healing_suspended).get_or_insert(request);
    Break(Next::Act(action))
}

/// When the group gets its health checks back, unless the repair ends first.
fn resumes_at(draft: &Draft) -> Option<Time> {
    let suspension = draft.status.machine.auto_healing_suspended.as_ref()?;
    let (machine, timeout) = (&draft.attempt.machine, draft.policy.repair.reboot_timeout);
    match machine.reboot.as_ref().or(machine.power_on.as_ref()) {
        _ if draft.status.outcome.is_some() => None,
        _ if !draft.attempt.given_up.is_empty() || draft.attempt.step.retires() => Some(draft.now),
        Some(_) if draft.rebooted_node().is_some() => Some(draft.now),
        Some(restart) => Some(restart.requested_at + timeout),
        // The group would terminate a machine that it found stopped.
        None if machine.power_off.is_some() || machine.fenced_at.is_some() => None,
        None => Some(suspension.requested_at + timeout.max(PATIENCE)),
    }
}

pub fn resume_if_due(draft: &Draft) -> Flow {
    match resumes_at(draft) {
        Some(time) if draft.now >= time => draft.act(Action::SuspendAutoHealing(false)),
        Some(time) => Break(Wait::silent().until(time).into()),
        None => Continue(()),
    }
}
