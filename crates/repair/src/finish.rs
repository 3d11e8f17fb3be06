//! How a repair ends: its outcome is settled, the other controllers take back what they did, and only
//! then does it reach its final phase.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Decision, Duration, Launch, NodeSet, Outcome, Phase, Reason};
use noderepair_fleet::{Wait, is_in_history};
use noderepair_lifecycle::checks::{node, restart};
use noderepair_lifecycle::{Owner, Repair, cancellation};
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::{Next, unless};

use crate::{Flow, Tried, hooks};

/// The other controllers report what they wait for. The retry is for what no event marks, and reads
/// only the caches.
pub fn others() -> Wait {
    Wait::silent().back_off()
}

pub fn conclude(repair: &mut Repair, phase: Phase, reason: Reason, message: String) {
    repair.status.outcome = Some(Outcome {
        phase,
        reason: reason.to_string(),
        message,
    });
}

pub fn cancel_if_called_for(repair: &mut Repair) -> Flow {
    let Some((reason, message)) = cancellation::reason(repair) else {
        return Continue(());
    };
    if reason == Reason::Recovered && repair.is_drained() {
        conclude(repair, Phase::Succeeded, reason, message);
    } else {
        repair.status.decision = Some(Decision::Cancelled);
        conclude(repair, Phase::Cancelled, reason, message);
    }
    Break(Next::Store)
}

/// Goes by the other finalizers, and also by what they guard, as a repair of 0.1.0 may lack them.
pub fn finish(repair: &mut Repair, tried: &Tried) -> Flow {
    let phase = (repair.status.outcome.as_ref()).map_or(Phase::Failed, |it| it.phase);
    if repair.status.started() {
        // The others go by the stored outcome.
        if repair.object.state().outcome.is_none() {
            return Break(Next::Store);
        }
        restart::confirm_restored(repair)?;
        hooks::before_uncordon(repair, tried)?;
        let machine = &repair.status.machine;
        let is_draining = phase != Phase::Failed && Owner::Drain.holds(repair.object);
        unless((is_draining || machine.auto_healing_suspended.is_some()).then(others))?;
        unless(node::leftover_patch(repair)?.map(|_| others()))?;
        let is_cancelled = phase == Phase::Cancelled;
        let is_left = |it: &Launch| (it.unwanted || is_cancelled) && it.discarded_at.is_none();
        let has_surplus = machine.launches.iter().any(is_left)
            || (is_cancelled && machine.group.as_ref().is_some_and(|it| it.growth.is_some()));
        // Removing a surplus node is another repair, which may need the slot.
        repair.status.slot = None;
        unless((has_surplus || Owner::Machine.holds(repair.object)).then(others))?;
        hooks::delete_jobs(repair, tried, true)?;
        await_history(repair)?;
    }
    repair.status.phase = phase;
    repair.status.finished_at = Some(repair.now);
    if phase == Phase::Failed {
        Break(Next::Store)
    } else {
        Continue(())
    }
}

/// A repair may be deleted as soon as it ends, so it ends only once its set has counted it.
fn await_history(repair: &Repair) -> Flow {
    let stored = repair.as_stored();
    let launches = repair.launches().iter();
    let ends = launches.filter_map(|it| it.failed_at.or(it.joined_at));
    let latest = ends
        .chain(repair.attempt.started_at)
        .chain(
            repair
                .attempt
                .cleanup
                .retired_at
                .filter(|_| repair.attempt.machine.kept_until.is_some()),
        )
        .max()
        .unwrap_or_default();
    // A set that has not done so by then cannot, as when its CRD has not been upgraded.
    let lists_machine = |set: &NodeSet| {
        set.status
            .iter()
            .flat_map(|it| &it.kept_machines)
            .any(|it| it.provider_id == repair.status.target.provider_id)
    };
    let is_counted = |set| {
        is_in_history(set, &stored, repair.repairs, repair.now)
            && (repair.attempt.machine.kept_until.is_none() || lists_machine(set))
    };
    if repair.now >= repair.deadline(latest, Duration::minutes(1))
        || repair.set.is_none_or(is_counted)
    {
        return Continue(());
    }
    let set = &repair.status.node_set;
    let message = format!("Waiting for NodeSet {set} to record this repair in its status.");
    let wait = Wait::progress(Reason::Progressing, "its NodeSet", message);
    Break(wait.poll().into())
}

/// The drain controller lifts the cordon of a Failed repair on the same condition.
pub fn release_failed_node(repair: &mut Repair, tried: &Tried) -> Flow {
    if repair.status.is_over() {
        return Continue(());
    }
    repair.identify()?;
    cancellation::may_release_node(repair)?;
    hooks::before_uncordon(repair, tried)?;
    unless(repair.has_patched_target(&NodePatch::ALL).then(others))?;
    hooks::delete_jobs(repair, tried, true)?;
    repair.status.released_at = Some(repair.now);
    Continue(())
}
