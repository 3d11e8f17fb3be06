//! Which hook a repair has to pass next. The repair controller runs it, and a gate holds the others.

use noderepair_api::HookPoint::{self, BeforeDrain, BeforePower, BeforeReturn};
use noderepair_api::{Hook, OnFailure, Phase, Reason, Step};
use noderepair_fleet::Wait;
use noderepair_pods::node_patch::NodePatch;

use crate::{Repair, Stage};

/// The first hook at these points that the running step has not passed. Taking back an unwanted
/// machine is undoing, which no hook may hold up.
pub fn next<'r>(repair: &'r Repair, points: &[HookPoint]) -> Option<&'r Hook> {
    let is_passed = |hook: &Hook| {
        (repair.attempt.hooks.iter()).any(|it| it.name == hook.name && it.passed_at.is_some())
    };
    let at = |point: &HookPoint| {
        (repair.policy.hooks.iter()).find(|it| it.at == *point && !is_passed(it))
    };
    points
        .iter()
        .find_map(at)
        .filter(|_| !repair.status.surplus)
}

/// Whether a hook has timed out while the node was unreachable.
pub fn is_overdue(repair: &Repair) -> bool {
    repair.attempt.hooks.iter().any(|it| it.overdue)
}

/// Whether the step has done what its hooks come before, so that one added now is too late.
pub fn is_past(repair: &Repair) -> bool {
    repair.status.committed()
        || repair.power_touched()
        || repair.attempt.machine.fenced_at.is_some()
        || repair.is_drained()
}

pub fn before_power(repair: &Repair) -> &'static [HookPoint] {
    match repair.attempt.step {
        Step::Drain => &[BeforeDrain],
        _ => &[BeforeDrain, BeforePower],
    }
}

/// The last stage that an unreachable node goes through regardless of an overdue hook.
pub fn last_urgent_stage(repair: &Repair) -> Stage {
    match repair.attempt.step {
        Step::Drain => Stage::Drained,
        Step::Reboot => Stage::Rebooted,
        _ => Stage::PodsReleased,
    }
}

/// The hook that holds this stage back, if one does.
pub fn before<'r>(repair: &'r Repair, stage: Stage) -> Option<&'r Hook> {
    use Stage::*;
    let is_urgent = [
        Drained,
        Committed,
        EtcdMemberRemoved,
        Fenced,
        last_urgent_stage(repair),
    ]
    .contains(&stage);
    let holds = match stage {
        ReplacementReady => false,
        _ if is_urgent => !is_past(repair) && (repair.is_live() || !is_overdue(repair)),
        _ => is_overdue(repair),
    };
    let points = if stage == Drained {
        &[BeforeDrain]
    } else {
        before_power(repair)
    };
    next(repair, points).filter(|_| holds)
}

/// Whether the node is cordoned, and no other repair has taken that over.
pub fn has_cordon(repair: &Repair) -> bool {
    let is_ours = |node| {
        NodePatch::Cordon
            .owner(node)
            .is_none_or(|it| it == repair.name())
    };
    repair
        .node
        .is_some_and(|node| node.unschedulable && is_ours(node))
}

/// The hook that comes before the uncordon of a repair that has been ended.
///
/// That is how a Drain returns its node, and a Failed repair one that has come back late. A cancel
/// runs them only to take back what earlier hooks did, and then no failure holds the node.
pub fn before_uncordon(repair: &Repair) -> Option<Hook> {
    let (node, outcome) = (repair.node?, repair.status.outcome.as_ref()?);
    let hook = next(repair, &[BeforeReturn])
        .filter(|_| has_cordon(repair) && !repair.status.committed())?;
    let is_back =
        repair.stable_at(node).is_some() || (repair.object.awaits_return() && node.is_ready());
    // The repair that is waiting for a sick node must not be delayed, and runs the same hooks.
    let is_awaited = repair
        .peers()
        .any(|it| it.node_uid() == node.uid && !it.phase().is_final() && !it.spec.dry_run);
    let undoing = (!repair.attempt.hooks.is_empty() && (is_back || !is_awaited)).then(|| Hook {
        on_failure: OnFailure::Continue,
        ..hook.clone()
    });
    match outcome.phase {
        Phase::Failed if !repair.status.phase.is_final() || repair.object.is_deleting() => None,
        Phase::Failed if repair.object.is_cancel_asked() => undoing,
        Phase::Failed => repair
            .recovered_at()
            .filter(|it| repair.now >= *it)
            .map(|_| hook.clone()),
        _ if is_back && repair.is_drained() => Some(hook.clone()),
        Phase::Cancelled if !repair.object.awaits_return() => undoing,
        _ => None,
    }
}

pub fn wait(hook: &Hook) -> Wait {
    let Hook { name, at, .. } = hook;
    Wait::progress(
        Reason::AwaitingHook,
        format!("hook {name}"),
        format!("Waiting for the {at} hook {name}."),
    )
}
