//! Making sure that a machine is off, only then releasing its pods, and powering it on again.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Reason, Request, Step, Time};
use noderepair_cloud::{Machine, MachineState, capabilities};
use noderepair_fleet::{Severity, Wait};
use noderepair_lifecycle::checks::restart::{self, PATIENCE, await_request};
use noderepair_lifecycle::checks::{group, machine, node, quorum, retention};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Owner, Passed, Query, Stage};
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::{Next, known};

use super::{auto_healing, membership, patch_node, reboot, request};
use crate::{Action, Draft, Flow};

fn powered_on() -> Passed {
    Passed::Skipped(
        Reason::PoweredOn,
        "The machine is being powered on again, or has been.".into(),
    )
}

pub fn fenced(draft: &mut Draft) -> Flow<Passed> {
    let record = &draft.attempt.machine;
    if record.power_on.is_some() {
        return Continue(powered_on());
    }
    // After the release, the machine is looked at again only if cleanup has found it running.
    let is_behind_us = record.released_at.is_some()
        && match record.disposed_at {
            Some(_) if draft.node.is_none() || record.machine_kept.is_empty() => true,
            None if draft.is_disposing() => true,
            _ => {
                Stage::Fenced.is_passed(draft)
                    && record.fenced_at.is_some()
                    && !Owner::Machine.is_awaited(&draft.status)
            }
        };
    if draft.attempt.step == Step::PowerCycle {
        if machine::find(draft)?.is_none() {
            return Continue(reboot::machine_gone());
        }
        if record.fenced_at.is_none() && record.power_off.is_none() {
            node::confirm_drained(draft)?;
            draft.pass_gates(Checkpoint::Fence)?;
            reboot::note_boot(draft);
        }
    } else if !is_behind_us {
        group::confirm_retirable(draft)?;
        // A node that has come back since the commit gets its drain after all.
        node::confirm_drained(draft)?;
        quorum::confirm_removed(draft)?;
        // A group would delete a member that it found stopped, data and all.
        if !draft.group_deletes() {
            membership::leave(draft)?;
        }
    }
    if !is_behind_us {
        fence(draft)?;
    }
    Continue(Passed::Done(
        "The machine is off or gone, or is assumed to be powered off.".into(),
    ))
}

/// Done only if this very reconcile has seen the machine off or gone, or may assume so.
pub fn fence(draft: &mut Draft) -> Flow {
    if let Some(machine) = machine::unfenced(draft)? {
        return power_off(draft, machine);
    }
    let now = draft.now;
    draft.progress().fenced_at.get_or_insert(now);
    draft.progress().stopping_since = None;
    Continue(())
}

fn power_off(draft: &mut Draft, machine: &Machine) -> Flow {
    let (is_running, now) = (machine.state == MachineState::Running, draft.now);
    // Somebody has started the fenced machine again.
    let restarted = is_running && draft.progress().fenced_at.take().is_some();
    let message = format!(
        "Waiting for the provider to confirm that machine {} is off.",
        machine.provider_id
    );
    let wait = Wait::progress(Reason::AwaitingPowerOff, "power-off", message);
    if restarted {
        draft.set_condition(Stage::Fenced.name(), false, wait.reason, &wait.message);
    }
    await_request(draft, draft.attempt.machine.delete.as_ref(), wait.clone())?;
    if let Some(why) = machine
        .cannot_stop
        .as_ref()
        .filter(|_| draft.status.committed())
    {
        retention::check_deletion_as_fence(draft, machine, why)?;
        draft.pass_gates(Checkpoint::Power)?;
        return request(draft, Action::DeleteMachine, |it| &mut it.delete);
    }
    machine::can_stop(machine)?;
    let wait = match draft.attempt.machine.stopping_since.filter(|_| !restarted) {
        Some(since) => judge_slow_stop(draft, machine, since, wait)?,
        None => wait,
    };
    if !restarted {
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
    reboot::note_boot(draft);
    draft.progress().stopping_since.get_or_insert(now);
    request(draft, Action::PowerOff, |it| &mut it.power_off)
}

/// Comes last before a machine is rebooted or powered off.
pub fn prepare_to_stop(draft: &mut Draft) -> Flow {
    node::confirm_drained(draft)?;
    draft.pass_gates(Checkpoint::Power)?;
    if let Some(transferee) = quorum::transferee(draft)? {
        return draft.act(Action::MoveLeader(transferee));
    }
    auto_healing::suspend(draft)
}

/// A machine that will not stop blocks, unless it is to be deleted anyway and the set allows force.
fn judge_slow_stop(draft: &mut Draft, machine: &Machine, since: Time, wait: Wait) -> Flow<Wait> {
    let patience = draft
        .policy
        .provider
        .as_ref()
        .and_then(|it| capabilities(it).force_delete_after);
    let force_at = patience
        .filter(|_| draft.status.committed())
        .map(|it| draft.deadline(since, it));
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
        "{} It was first asked to stop at {}. No pod is released until it has.",
        wait.message,
        moment(since)
    );
    Continue(Wait {
        severity: Severity::Stalled,
        reason: Reason::PowerOffStuck,
        message,
        ..wait
    })
}

pub fn pods_released(draft: &mut Draft) -> Flow<Passed> {
    let (facts, now) = (draft.facts, draft.now);

    if draft.attempt.machine.released_at.is_none() {
        if draft.attempt.step == Step::PowerCycle && machine::find(draft)?.is_none() {
            return Continue(reboot::machine_gone());
        }
        fence(draft)?;
        patch_node(
            draft,
            draft
                .node
                .and_then(|it| node::apply_patches(draft, it, &[NodePatch::OutOfService])),
        )?;
        // Pods name their node by name only, so under a re-created Node they are that one's.
        if draft.recreated_node.is_none() {
            let pods = known(facts.pods.as_ref(), Query::Pods)?.iter();
            let pods: Vec<_> = pods
                .filter(|pod| !pod.is_node_bound())
                .map(|pod| pod.id.clone())
                .collect();
            if !pods.is_empty() {
                return draft.act(Action::Release(pods));
            }
        }
    }
    draft.progress().released_at.get_or_insert(now);
    Continue(Passed::Done(
        "The node's pods are deleted, and free to start elsewhere.".into(),
    ))
}

/// Done once the provider has accepted the power-on.
pub fn power_on(draft: &mut Draft) -> Flow {
    let (earlier, now) = (draft.attempt.machine.power_on.clone(), draft.now);
    if earlier.as_ref().is_some_and(|it| it.accepted_at.is_some()) {
        return Continue(());
    }
    let is_on = machine::find(draft)?.is_none_or(|it| it.state == MachineState::Running);
    let message = format!(
        "Waiting for machine {} to be powered on.",
        draft.status.target.provider_id
    );
    if !is_on {
        await_request(
            draft,
            earlier.as_ref(),
            Wait::progress(Reason::AwaitingReboot, "power-on", message),
        )?;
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

pub fn restore_power(draft: &mut Draft) -> Flow {
    let Some(power_off) = restart::power_off_to_undo(draft) else {
        return Continue(());
    };
    let seen_off =
        draft.attempt.machine.fenced_at.is_some() || draft.attempt.machine.power_on.is_some();
    if !seen_off && machine::find(draft)?.is_some_and(|it| it.state != MachineState::Off) {
        let message =
            "Waiting for the power-off that was under way to end, so that it can be undone.";
        await_request(
            draft,
            Some(power_off),
            Wait::progress(Reason::AwaitingPowerOff, "power-off, to undo it", message),
        )?;
    }
    power_on(draft)
}
