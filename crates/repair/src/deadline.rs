//! When a repair that waits is Stalled.
//!
//! The reason of each wait allows it a time, counted from the end of any timer of its own, or from
//! the repair's last progress. A repair that goes to and fro between two reasons stalls all the
//! same, since they share a clock if they allow the same time, or if one is a call that failed.

use noderepair_api::conditions::{LONGEST_MESSAGE, from_k8s, moment, shorten};
use noderepair_api::{NodeRepair, Reason, Time};
use noderepair_fleet::{Severity, Wait};
use noderepair_lifecycle::{Repair, Stage};

/// The waits that end when another repair gets on.
const BEHIND_OTHERS: [Reason; 6] = [
    Reason::ConcurrencyLimit,
    Reason::OtherRepairActive,
    Reason::ControlPlaneBusy,
    Reason::GroupBusy,
    Reason::CephNotOkToStop,
    Reason::RemovingSurplus,
];

/// These interrupt another wait, rather than end it.
const UNANSWERED: [Reason; 5] = [
    Reason::ApiUnavailable,
    Reason::ProviderUnavailable,
    Reason::ProviderThrottled,
    Reason::EtcdUnavailable,
    Reason::CephUnavailable,
];

/// Records `status.stallsAt`, and makes the wait a stalled one from then on.
pub fn apply(repair: &mut Repair, wait: Wait) -> Wait {
    let (since, stalls_at) = clock(repair, &wait).unzip();
    (repair.status.waiting_since, repair.status.stalls_at) = (since, stalls_at);
    let Some(time) = stalls_at.filter(|it| repair.now >= *it) else {
        return wait;
    };
    let cure = wait.reason.deadline().cure;
    let cure = cure
        .replace("NAME", repair.name())
        .replace("NODE", repair.node_name());
    let advice = format!("This should have ended by {}. {cure}", moment(time));
    let cause = shorten(
        &wait.message,
        LONGEST_MESSAGE.saturating_sub(advice.len() + 2),
    );
    Wait {
        severity: Severity::Stalled,
        message: format!("{}. {advice}", cause.strip_suffix('.').unwrap_or(&cause)),
        ..wait
    }
}

/// The stored start and deadline, if this reason shares their clock.
fn running_clock(repair: &NodeRepair, reason: Reason) -> Option<(Time, Time)> {
    let status = repair.state();
    let last = status.reason()?;
    let is_shared = last.deadline().after == reason.deadline().after
        || [last, reason].iter().any(|it| UNANSWERED.contains(it));
    status
        .waiting_since
        .zip(status.stalls_at)
        .filter(|_| is_shared)
}

/// From when the wait counts, and when it stalls.
fn clock(repair: &Repair, wait: &Wait) -> Option<(Time, Time)> {
    let is_idle =
        repair.status.phase.is_final() || repair.object.spec.dry_run || wait.reason.is_at_rest();
    if is_idle || wait.severity == Severity::Stalled {
        return None;
    }
    let (allowed, now) = (wait.reason.deadline().after, repair.now);
    let (since, before) = running_clock(repair.object, wait.reason).unwrap_or((now, now));
    let since = wait.ends_at.into_iter().fold(since.min(now), Time::max);
    // A call that fails late in a longer wait gets its own time, as far as that wait has any left.
    let stalls_at = (since + allowed).max(before.min(now + allowed));
    // Progress is looked for only now, or each stage and each peer would cost a write.
    if now >= stalls_at
        && let Some(progress) = progressed_at(repair, wait).filter(|it| now < *it + allowed)
    {
        return Some((progress, progress + allowed));
    }
    Some((since, stalls_at))
}

fn progressed_at(repair: &Repair, wait: &Wait) -> Option<Time> {
    let status = &repair.status;
    let stages = Stage::ALL.iter().filter_map(|it| it.condition(status));
    let passed = stages.filter(|it| it.status == "True");
    let own = passed.map(|it| from_k8s(&it.last_transition_time));
    let is_related = |peer: &&NodeRepair| {
        peer.set_name() == status.node_set
            || peer.state().target.overlaps(&status.target)
            || (peer.state().target.control_plane && status.target.control_plane)
    };
    let ahead =
        (repair.peers().filter(is_related)).filter(|_| BEHIND_OTHERS.contains(&wait.reason));
    let ahead = ahead.filter_map(|peer| {
        let has_time = peer.state().stalls_at.is_some_and(|it| repair.now < it);
        let is_moving = peer.is_acting() && has_time && !peer.waits_for(&BEHIND_OTHERS);
        peer.state().finished_at.or(is_moving.then_some(repair.now))
    });
    own.chain(repair.attempt.started_at).chain(ahead).max()
}
