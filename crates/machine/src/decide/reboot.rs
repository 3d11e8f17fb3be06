//! Restarting a machine once, and waiting for its new boot.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Reason, RebootKind, Request, Step};
use noderepair_cloud::{MachineState, PowerAction};
use noderepair_fleet::Wait;
use noderepair_lifecycle::Passed;
use noderepair_lifecycle::checks::{machine, node, restart};
use noderepair_runtime::Next;

use super::{by_hand, power, reboot_pod};
use crate::{Action, Draft, Flow};

pub fn rebooted(draft: &mut Draft) -> Flow<Passed> {
    let is_power_cycle = draft.attempt.step == Step::PowerCycle;
    if !is_power_cycle {
        reboot_pod::reboot(draft)?;
    }
    if restart::deadline(draft).is_none() && draft.policy.provider.is_none() {
        by_hand::await_return(draft)?;
    }
    if restart::deadline(draft).is_none() {
        // A lost request may be settled by a new boot while the provider is down.
        let is_lost = draft.attempt.machine.reboot.is_some();
        match machine::find(draft) {
            Continue(None) => return Continue(power::machine_gone()),
            Break(Next::Wait(_)) if is_lost => {}
            found => drop(found?),
        }
        match draft.attempt.machine.reboot.clone() {
            _ if is_power_cycle => {
                if draft.attempt.machine.power_on.is_none() {
                    node::await_released_volumes(draft)?;
                }
                power::power_on(draft)?;
            }
            Some(request) => resolve_lost_restart(draft, &request)?,
            None => request_restart(draft)?,
        }
    }
    let name = draft.node_name();
    if draft.rebooted_node().is_some() {
        // The taint is for a machine that is off, and would keep the node's own daemons away.
        power::untaint(draft)?;
        return Continue(Passed::Done(format!("Node {name} reports a new boot.")));
    }
    if let Some(deadline) = restart::deadline(draft).filter(|it| draft.now < *it) {
        return Break(restart::await_healthy_boot(draft, deadline).into());
    }
    if let Some(why) = restart::failure(draft)? {
        let now = draft.now;
        draft.progress().note_refusal(why, now);
        (draft.progress().reboot, draft.progress().power_on) = (None, None);
        return Break(Next::Store);
    }
    let timeout = draft.policy.repair.reboot_timeout;
    let message = format!("Node {name} showed no new boot within {timeout}.");
    Continue(Passed::Skipped(Reason::NoNewBoot, message))
}

fn request_restart(draft: &mut Draft) -> Flow {
    let state = machine::find(draft)?.map(|it| &it.state);
    let has_stopped_it = draft.attempt.machine.power_off.is_some();
    // Each half is recorded, so that neither a crash nor a cancel leaves the machine off.
    if draft.provider_can(|it| it.cannot_restart)
        && (has_stopped_it || state != Some(&MachineState::Off))
    {
        power::fence(draft)?;
    }
    let action = match state {
        Some(MachineState::Off) => PowerAction::On,
        _ if draft.is_live() => PowerAction::Reboot,
        _ => PowerAction::Reset,
    };
    draft.tried.first(Action::Restart(action))?;
    let latest = restart::power_history(draft)?.and_then(<[_]>::first);
    if !has_stopped_it {
        power::prepare_to_stop(draft)?;
    }
    let request = Request {
        after: latest.map(|it| it.id.clone()).unwrap_or_default(),
        ..Request::at(draft.now)
    };
    let record = draft.progress();
    (record.reboot, record.boots_from_off) = (Some(request), action == PowerAction::On);
    record.reboot_kind = match action {
        PowerAction::Reboot => Some(RebootKind::Soft),
        PowerAction::Reset => Some(RebootKind::Hard),
        PowerAction::On | PowerAction::Off => has_stopped_it.then_some(RebootKind::Hard),
    };
    record.boot_id.clear();
    power::note_boot(draft);
    Break(Next::Act(Action::Restart(action)))
}

/// A reboot whose outcome cannot be learnt is neither repeated nor escalated.
fn resolve_lost_restart(draft: &mut Draft, request: &Request) -> Flow {
    let id = &draft.status.target.provider_id;
    let expires_at = draft.fleet.request_expires_at(request.requested_at);
    // A node that is well again does not stay cordoned for as long as the provider is down.
    let stable_at = draft.rebooted_node().and_then(|node| draft.stable_at(node));
    let has_recovered = stable_at.is_some_and(|at| draft.now >= at.max(expires_at));
    let read = || {
        machine::find(draft)?;
        restart::restarts_since(draft, request)
    };
    let restarts = match read() {
        Break(Next::Wait(_)) if has_recovered => None,
        restarts => restarts?,
    };
    match restarts {
        // A new boot may have had another cause, so it decides only where there is no record.
        None if draft.rebooted_node().is_some() => {}
        // Whether a power-on has arrived shows in the machine itself.
        None if draft.attempt.machine.boots_from_off => {
            if machine::find(draft)?.is_some_and(|it| it.state == MachineState::Off) {
                let message = format!("Waiting for machine {id} to be powered on.");
                let wait = Wait::progress(Reason::AwaitingReboot, "power-on", message);
                restart::await_request(draft, Some(request), wait)?;
                draft.progress().reboot = None;
                return Break(Next::Store);
            }
        }
        None => {
            let message = format!(
                "The request to restart machine {id} got no answer, and the provider keeps no record of it. It is not sent \
                 again. If the node does not come back: noderepair cancel {}",
                draft.name()
            );
            let wait = Wait::stalled(Reason::RebootOutcomeUnknown, "a new boot", message);
            return Break(wait.back_off().into());
        }
        Some(restarts) if !restarts.is_empty() => {}
        Some(_) if draft.now < expires_at => {
            let message = format!(
                "The request to restart machine {id} got no answer. Waiting to learn whether it arrived."
            );
            let wait = Wait::blocked(Reason::ProviderUnavailable, "the provider", message);
            return Break(wait.back_off().until(expires_at).into());
        }
        Some(_) => {
            draft.progress().reboot = None;
            return Break(Next::Store);
        }
    }
    draft.progress().reboot = Some(Request {
        accepted_at: Some(request.requested_at),
        ..request.clone()
    });
    Continue(())
}
