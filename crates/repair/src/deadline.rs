//! When a repair that waits is Stalled.
//!
//! The reason of each wait allows it a time, counted from the end of any timer of its own, or from
//! the repair's last progress. Reasons that allow the same time share one clock, so a repair that
//! goes to and fro between two of them stalls all the same.

use noderepair_api::conditions::{self, LONGEST_MESSAGE, from_k8s, moment, shorten};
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

/// Records `status.stallsAt`, and makes the wait a stalled one from then on.
pub fn apply(repair: &mut Repair, wait: Wait) -> Wait {
    let stalls_at = stalls_at(repair, &wait);
    repair.status.stalls_at = stalls_at;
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

/// From when the stored deadline counts, if this reason shares its clock.
pub fn counted_from(repair: &NodeRepair, reason: Reason) -> Option<Time> {
    let (status, allowed) = (repair.state(), reason.deadline().after);
    let last = Reason::parse(&conditions::find(&status.conditions, conditions::SUCCEEDED)?.reason)?;
    (last.deadline().after == allowed).then_some(status.stalls_at? - allowed.to_std())
}

fn stalls_at(repair: &Repair, wait: &Wait) -> Option<Time> {
    let is_idle =
        repair.status.phase.is_final() || repair.object.spec.dry_run || wait.reason.is_at_rest();
    if is_idle || wait.severity == Severity::Stalled {
        return None;
    }
    let (allowed, now) = (wait.reason.deadline().after, repair.now);
    let since = counted_from(repair.object, wait.reason).map_or(now, |it| it.min(now));
    let mut since = wait.ends_at.map_or(since, |it| it.max(since));
    // Progress is looked for only now, or each stage and each peer would cost a write.
    if now >= since + allowed {
        let progress = progressed_at(repair, wait).filter(|it| now < *it + allowed);
        since = progress.unwrap_or(since);
    }
    Some(since + allowed)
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
