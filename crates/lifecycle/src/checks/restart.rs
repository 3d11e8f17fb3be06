//! What came of a request to restart a machine, or to change its power.

use std::ops::ControlFlow::Continue;

use noderepair_api::conditions::moment;
use noderepair_api::{
    Duration, Phase, Reason, RebootKind, Refusals, Request, SoftReboot, Step, Time,
};
use noderepair_cloud::{PowerAction, PowerRecord};
use noderepair_fleet::Wait;
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::{known, unless};

use super::machine;
use crate::{Flow, Owner, Query, Repair};

/// An accepted request that has changed nothing after this long is sent again.
pub const PATIENCE: Duration = Duration::seconds(90);

const MOST_TRIES: u32 = 3;

/// Waits while a request that is safe to repeat may still take effect.
pub fn await_request<A>(repair: &Repair, request: Option<&Request>, wait: Wait) -> Flow<A> {
    let expiry = request.map(|it| match it.accepted_at {
        Some(_) => it.requested_at + PATIENCE,
        None => repair.fleet.request_expires_at(it.requested_at),
    });
    let expiry = expiry.filter(|it| repair.now < *it);
    unless(expiry.map(|it| wait.poll().until(it)))
}

/// The request that is to boot the machine.
fn request<'r>(repair: &'r Repair) -> Option<&'r Request> {
    match repair.attempt.step {
        Step::Reboot => repair.attempt.machine.reboot.as_ref(),
        _ => repair.attempt.machine.power_on.as_ref(),
    }
}

/// Whether a Reboot that has sent nothing yet is to make a pod.
pub fn needs_pod(repair: &Repair) -> bool {
    repair.policy.repair.soft_reboot == SoftReboot::Pod
        && repair.is_live()
        && repair.node.is_some_and(|it| !it.boot_id.is_empty())
        && (repair.status.machine.reboot_pod.iter()).all(|it| it.failed_at.is_none())
}

/// Whether the running step has sent a pod to reboot the node.
pub fn is_by_pod(repair: &Repair) -> bool {
    let machine = &repair.attempt.machine;
    machine.reboot.is_some() && machine.reboot_kind == Some(RebootKind::Pod)
}

/// For a Reboot with no provider, that no pod can carry out.
pub fn needs_a_person(repair: &Repair) -> Wait {
    let node = repair.node_name();
    let why = match &repair.status.machine.reboot_pod {
        Some(pod) if !pod.message.is_empty() => format!(
            "The pod that was to reboot node {node} did not run ({}), and there is no provider. Reboot it by hand, or mend that{}; noderepair check may help.",
            pod.message.trim_end_matches('.'),
            // Only a pod that was refused is sent again.
            pod.failed_at.map_or(String::new(), |_| format!(
                " and run noderepair cancel {}",
                repair.name()
            ))
        ),
        _ => format!(
            "No pod can reboot node {node}, and there is no provider. Restart the machine by hand. To release its pods first: noderepair repair {node} --steps PowerCycle"
        ),
    };
    Wait::stalled(Reason::RebootNeeded, "a person to restart it", why)
}

fn was_asked_by_hand(repair: &Repair) -> bool {
    repair.policy.provider.is_none() && !repair.attempt.machine.boot_id.is_empty()
}

/// Whether the node has booted since a person was asked to restart it.
pub fn is_done_by_hand(repair: &Repair) -> bool {
    was_asked_by_hand(repair) && repair.rebooted_node().is_some()
}

/// Whether it has at least gone down.
pub fn is_by_hand(repair: &Repair) -> bool {
    let is_down = repair.node.is_some_and(|it| !it.is_ready());
    is_done_by_hand(repair) || (was_asked_by_hand(repair) && is_down)
}

/// When the node must be back, once the provider has accepted that request.
pub fn deadline(repair: &Repair) -> Option<Time> {
    let accepted_at = request(repair)?.accepted_at?;
    Some(repair.deadline(accepted_at, repair.policy.repair.reboot_timeout))
}

pub fn await_healthy_boot(repair: &Repair, deadline: Time) -> Wait {
    let message = format!(
        "Node {} has until {} to come back healthy from a new boot.{}",
        repair.node_name(),
        moment(deadline),
        (repair.attempt.machine.refusals.as_ref()).map_or(String::new(), |it| format!(
            " An earlier try failed: {}",
            it.message
        ))
    );
    Wait::progress(Reason::AwaitingReboot, "a healthy new boot", message).ends_at(deadline)
}

pub fn power_history<'a, A>(repair: &Repair<'a>) -> Flow<A, Option<&'a [PowerRecord]>> {
    known(repair.facts.power_history.as_ref(), Query::PowerHistory).map_continue(Option::as_deref)
}

/// The provider's records of restarts since the request; `None` if it keeps none.
pub fn restarts_since<'a, A>(
    repair: &Repair<'a>,
    request: &Request,
) -> Flow<A, Option<Vec<&'a PowerRecord>>> {
    // Somebody else's power-on is not our reboot.
    let powers_on =
        repair.attempt.machine.boots_from_off || repair.attempt.step == Step::PowerCycle;
    let is_restart = |it: &&PowerRecord| {
        it.action != PowerAction::Off && (it.action == PowerAction::On) == powers_on
    };
    Continue(power_history(repair)?.map(|records| {
        let since = records.iter().take_while(|it| it.id != request.after);
        since.filter(is_restart).collect()
    }))
}

/// Why the provider failed at an action that it had accepted, which so was never tried on the node.
pub fn failure<'a, A>(repair: &Repair<'a>) -> Flow<A, Option<&'a str>> {
    if is_by_pod(repair) || repair.policy.provider.is_none() {
        return Continue(None);
    }
    let (Some(_), Some(request)) = (machine::find(repair)?, request(repair)) else {
        return Continue(None);
    };
    let restarts = restarts_since(repair, request)?.unwrap_or_default();
    Continue(restarts.first().and_then(|it| it.failure.as_deref()))
}

/// The provider's answer, once it has refused a Reboot or a PowerCycle often enough, and for longer
/// than a machine is busy with another action. Nothing more is sent then.
pub fn refusal(repair: &Repair) -> Option<String> {
    let (machine, step) = (&repair.attempt.machine, repair.attempt.step);
    if repair.lacks_power_control()
        && step == Step::Reboot
        && machine.reboot.is_none()
        && !needs_pod(repair)
    {
        return Some("no pod can reboot the node, and its provider cannot reset it".into());
    }
    let refusals = machine.refusals.as_ref().filter(|_| !step.retires())?;
    let lasting = repair.policy.repair.reboot_timeout.min(PATIENCE);
    let is_stopping = machine.power_off.is_some() && machine.fenced_at.is_none();
    // A node that is down only because we cut its power is not sick, and is owed its power back.
    let owes_power = machine.power_off.is_some() && !repair.object.is_urgent();
    let is_final = refusals.count >= MOST_TRIES
        && refusals.last_at >= refusals.first_at + lasting
        && request(repair).is_none()
        && !is_stopping
        && !owes_power;
    let Refusals { count, message, .. } = refusals;
    is_final.then(|| {
        format!(
            "the provider refused it {count} times: {}",
            message.trim_end_matches('.')
        )
    })
}

/// The power-off that a cancel has to take back. Two machines must not answer to one node's name.
pub fn power_off_to_undo<'r>(repair: &'r Repair) -> Option<&'r Request> {
    let is_superseded = (repair.recreated_node).is_some_and(|node| !repair.is_same_machine(node));
    (repair.attempt.machine.power_off.as_ref()).filter(|_| is_cancelled(repair) && !is_superseded)
}

pub fn is_cancelled(repair: &Repair) -> bool {
    (repair.status.outcome.as_ref()).is_some_and(|it| it.phase == Phase::Cancelled)
}

fn lost_restart<'r>(repair: &'r Repair) -> Option<&'r Request> {
    let request = repair.attempt.machine.reboot.as_ref();
    request.filter(|it| it.accepted_at.is_none() && is_cancelled(repair))
}

/// A restart that got no answer may still arrive, and must not find pods back on the node.
pub fn await_lost_restart<A>(repair: &Repair) -> Flow<A> {
    let message = "The request to restart the machine got no answer, and may yet arrive.";
    let wait = Wait::progress(Reason::AwaitingReboot, "a restart that may arrive", message);
    await_request(repair, lost_restart(repair), wait)
}

/// A node that is going down shows Ready for a while. Ending the repair then would let pods land on
/// it, and the next repair take another node.
fn await_accepted_restart<A>(repair: &Repair) -> Flow<A> {
    let looks_up = repair.node.is_some_and(|it| it.is_ready()) && repair.rebooted_node().is_none();
    let request = repair.attempt.machine.reboot.as_ref();
    let request = request.filter(|it| it.accepted_at.is_some() && looks_up && is_cancelled(repair));
    let message = "The machine has been told to restart, and stays cordoned until that shows.";
    let wait = Wait::progress(Reason::AwaitingReboot, "the restart to show", message);
    // A pod may start at any time until it is deleted.
    let pod = (repair.status.machine.reboot_pod.as_ref()).filter(|_| is_by_pod(repair));
    let sent_at = request.map(|it| pod.and_then(|it| it.failed_at).unwrap_or(it.requested_at));
    let until = sent_at
        .map(|it| it + PATIENCE)
        .filter(|it| repair.now < *it);
    unless(until.map(|it| wait.ends_at(it)))
}

/// Done once the machine controller has taken back its taint, its power-off and its pod. It reports
/// that wait.
pub fn confirm_restored<A>(repair: &Repair) -> Flow<A> {
    let is_on =
        (repair.attempt.machine.power_on.as_ref()).is_some_and(|it| it.accepted_at.is_some());
    let is_tainted = repair.has_patched_target(&[NodePatch::OutOfService]);
    let has_pod = (repair.status.machine.reboot_pod.iter()).any(|it| !it.deleted);
    unless(
        (is_tainted || has_pod || (power_off_to_undo(repair).is_some() && !is_on))
            .then(Wait::silent),
    )?;
    await_lost_restart(repair)?;
    await_accepted_restart(repair)?;
    // The machine controller reports nothing, and keeps its finalizer, while its call is open.
    let may_be_open = lost_restart(repair).is_some()
        && Owner::Machine.holds(repair.object)
        && Owner::Machine.report(&repair.status).is_none();
    unless(may_be_open.then(|| Wait::silent().poll()))
}
