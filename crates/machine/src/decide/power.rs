//! Making sure that a machine is off, and powering it on again.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{MachineProgress, Reason, Request, Time};
use noderepair_cloud::{Machine, MachineState, capabilities};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::machine::Presence;
use noderepair_lifecycle::checks::restart::{self, PATIENCE, await_request};
use noderepair_lifecycle::checks::{machine, node, powered_off, quorum, retention};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Passed, Stage};
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::Next;

use super::{auto_healing, membership};
use crate::{Action, Draft, Flow};

pub fn powered_on() -> Passed {
    let message = "The machine is being powered on again, or has been.";
    Passed::Skipped(Reason::PoweredOn, message.into())
}

pub fn machine_gone() -> Passed {
    Passed::Skipped(Reason::MachineGone, "The machine no longer exists.".into())
}

/// Records the intent, and then has the provider called.
pub fn request<T>(
    draft: &mut Draft,
    action: Action,
    slot: fn(&mut MachineProgress) -> &mut Option<Request>,
) -> Flow<T> {
    let (action, now) = (draft.tried.first(action)?, draft.now);
    let slot = slot(draft.progress());
    let accepted_at = slot.as_ref().and_then(|earlier| earlier.accepted_at);
    *slot = Some(Request {
        accepted_at,
        ..Request::at(now)
    });
    Break(Next::Act(action))
}

pub fn note_boot(draft: &mut Draft) {
    if draft.attempt.machine.boot_id.is_empty() {
        let recorded = &draft.status.target.boot_id;
        draft.progress().boot_id = draft.node.map_or(recorded, |it| &it.boot_id).clone();
    }
}

pub fn untaint(draft: &Draft) -> Flow {
    let patch = node::revert_patches(draft, draft.node, &[NodePatch::OutOfService]);
    draft.act_on(patch.map(Action::PatchNode))
}

/// Done only if this very reconcile has seen the machine off or gone, or may assume so.
pub fn fence(draft: &mut Draft) -> Flow {
    let is_unknown = matches!(machine::presence(draft)?, Presence::Unknown(_));
    let is_off = matches!(
        draft.facts.machine,
        Some(Ok(Some(Machine {
            state: MachineState::Off,
            ..
        })))
    );
    // While the provider cannot tell, a person who sets the flag knows more than it does.
    if is_unknown
        && draft.attempt.machine.stopping_since.is_some()
        && !draft.object.spec.assume_powered_off
    {
        draft.progress().asked_to_confirm = true;
    }
    if let Some(machine) = machine::unfenced(draft)? {
        return power_off(draft, machine);
    }
    let now = draft.now;
    draft.progress().fenced_at.get_or_insert(now);
    if is_off || !machine::is_assumed_stopped(draft) {
        draft.progress().stopping_since = None;
        draft.progress().asked_to_confirm = false;
    }
    Continue(())
}

fn power_off(draft: &mut Draft, machine: &Machine) -> Flow {
    let (is_running, now) = (machine.state == MachineState::Running, draft.now);
    // Somebody has started the fenced machine again.
    let restarted = is_running && draft.progress().fenced_at.take().is_some();
    let since = draft.attempt.machine.stopping_since;
    let is_overdue = since.is_some_and(|it| now >= it + PATIENCE);
    draft.progress().asked_to_confirm = false;
    let way_out = if is_overdue {
        ask_to_confirm(draft)
    } else {
        String::new()
    };
    let id = &machine.provider_id;
    let message = format!("Waiting for the provider to confirm that machine {id} is off.");
    let wait = Wait::progress(Reason::AwaitingPowerOff, "power-off", message);
    if restarted {
        draft.set_condition(Stage::Fenced.name(), false, wait.reason, &wait.message);
    }
    await_request(draft, draft.attempt.machine.delete.as_ref(), wait.clone())?;
    if draft.lacks_power_control() && draft.status.committed() {
        membership::leave(draft, |draft| {
            retention::check_deletion_as_fence(
                draft,
                machine,
                "its provider has no control of power",
            )?;
            prepare_to_stop(draft)
        })?;
        draft.progress().stopping_since.get_or_insert(now);
        return with_way_out(membership::await_deletion(draft), &way_out);
    }
    if let (Some(why), true) = (&machine.cannot_stop, draft.status.committed()) {
        retention::check_deletion_as_fence(draft, machine, why)?;
        draft.pass_gates(Checkpoint::Power)?;
        return request(draft, Action::DeleteMachine, |it| &mut it.delete);
    }
    machine::can_stop(machine)?;
    if !restarted {
        let wait = match since {
            Some(since) => judge_slow_stop(draft, machine, since, wait, &way_out)?,
            None => wait,
        };
        await_request(draft, draft.attempt.machine.power_off.as_ref(), wait)?;
    }
    // The request came to nothing, so a node that is live by now is owed its drain.
    if is_running && draft.progress().power_off.take().is_some() {
        draft.progress().boot_id.clear();
        return Break(Next::Store);
    }
    // The machine is stopping, so a refusal of the repeat must not erase the first request.
    if let Some(request) = &mut draft.progress().power_off {
        request.accepted_at.get_or_insert(request.requested_at);
    }
    prepare_to_stop(draft)?;
    note_boot(draft);
    draft.progress().stopping_since.get_or_insert(now);
    with_way_out(
        request(draft, Action::PowerOff, |it| &mut it.power_off),
        &way_out,
    )
}

fn with_way_out(flow: Flow, way_out: &str) -> Flow {
    flow.map_break(|next| match next {
        Next::Wait(mut failure) if !way_out.is_empty() => {
            failure.message = format!("{}.{way_out}", failure.message.trim_end_matches('.'));
            Next::Wait(failure)
        }
        next => next,
    })
}

/// How a person can end the wait for a machine that does not stop, as a sentence to end a message with.
fn ask_to_confirm(draft: &mut Draft) -> String {
    if !draft.status.committed() || draft.is_live() {
        return String::new();
    }
    if draft.object.spec.assume_powered_off {
        return machine::OUTDATED_ASSUMPTION.into();
    }
    draft.progress().asked_to_confirm = true;
    powered_off::hint(draft)
}

/// Comes last before a machine is rebooted or powered off.
pub fn prepare_to_stop(draft: &mut Draft) -> Flow {
    node::confirm_drained(draft)?;
    draft.pass_gates(Checkpoint::Power)?;
    draft.act_on(quorum::transferee(draft)?.map(Action::MoveLeader))?;
    auto_healing::suspend(draft)
}

/// A machine that will not stop blocks, unless it is to be deleted anyway and the set allows force.
fn judge_slow_stop(
    draft: &mut Draft,
    machine: &Machine,
    since: Time,
    wait: Wait,
    way_out: &str,
) -> Flow<Wait> {
    let provider = draft.policy.provider.as_ref();
    let patience = provider.and_then(|it| capabilities(it).force_delete_after);
    let patience = patience.filter(|_| draft.status.committed());
    let force_at = patience.map(|it| draft.deadline(since, it));
    if force_at.is_some_and(|time| draft.now >= time)
        && retention::obstacle_to_deletion_as_fence(draft, machine)?.is_none()
    {
        return request(draft, Action::ForceDelete, |it| &mut it.delete);
    }
    let wait = wait.until(force_at.filter(|time| draft.now < *time));
    if draft.now < since + PATIENCE {
        return Continue(wait);
    }
    let message = format!(
        "{} It was first asked to stop at {}. No pod is released until it has.{way_out}",
        wait.message,
        moment(since)
    );
    Continue(Wait::stalled(Reason::PowerOffStuck, wait.brief, message).until(wait.until))
}

/// Done once the provider has accepted the power-on.
pub fn power_on(draft: &mut Draft) -> Flow {
    let (earlier, now) = (draft.attempt.machine.power_on.clone(), draft.now);
    if earlier.as_ref().is_some_and(|it| it.accepted_at.is_some()) {
        return Continue(());
    }
    let is_on = machine::find(draft)?.is_none_or(|it| it.state == MachineState::Running);
    if !is_on {
        let id = &draft.status.target.provider_id;
        let message = format!("Waiting for machine {id} to be powered on.");
        let wait = Wait::progress(Reason::AwaitingReboot, "power-on", message);
        await_request(draft, earlier.as_ref(), wait)?;
        draft.tried.first(Action::PowerOn)?;
    }
    if Stage::Fenced.condition(&draft.status).is_some() {
        draft.set_stage(Stage::Fenced, &powered_on());
    }
    if !is_on {
        return request(draft, Action::PowerOn, |it| &mut it.power_on);
    }
    let requested_at = earlier.map_or(now, |it| it.requested_at);
    draft.progress().power_on = Some(Request {
        accepted_at: Some(requested_at),
        ..Request::at(requested_at)
    });
    Continue(())
}

pub fn restore(draft: &mut Draft) -> Flow {
    let Some(power_off) = restart::power_off_to_undo(draft) else {
        return Continue(());
    };
    let record = &draft.attempt.machine;
    let seen_off = record.fenced_at.is_some() || record.power_on.is_some();
    if !seen_off && machine::find(draft)?.is_some_and(|it| it.state != MachineState::Off) {
        let message =
            "Waiting for the power-off that was under way to end, so that it can be undone.";
        let wait = Wait::progress(Reason::AwaitingPowerOff, "power-off, to undo it", message);
        await_request(draft, Some(power_off), wait)?;
    }
    power_on(draft)
}
