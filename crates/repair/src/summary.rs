//! The phase, and the conditions that sum up the whole repair.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::{self, Builder, shorten};
use noderepair_api::{NodeRepairStatus, Obstacle, Phase, Reason, Status, Trigger};
use noderepair_fleet::{Severity, Wait};
use noderepair_lifecycle::checks::{maintenance, restart, slots};
use noderepair_lifecycle::{Owner, Repair, Stage, stages};
use noderepair_runtime::Next;

use crate::{Draft, Flow, deadline};

const OBSTACLES_KEPT: usize = 10;
pub const TOO_LATE: &str = "The repair had committed before it was asked to stop.";

pub fn sum_up(draft: &mut Draft, flow: Flow) -> Flow {
    let repair = draft.repair();
    // A read goes by the working copy, and stores nothing.
    if matches!(flow, Break(Next::Read(_))) {
        return flow;
    }
    repair.store_attempt();
    let wait = match &flow {
        Break(Next::Wait(own)) => shown_wait(repair, own),
        _ => None,
    };
    let mut closes_at = None;
    if let Some(wait) = &wait {
        if slots::is_given_up_for(repair, wait) && !Owner::any_needs_slot(&repair.status) {
            repair.status.slot = None;
        }
        if wait.reason == Reason::ConcurrencyLimit {
            repair.status.queued_for = Some(slots::wanted(repair));
            // It leaves the queue when its window closes.
            closes_at = maintenance::window(repair).and_then(|it| it.until());
        }
    }
    if repair.status.started() && !repair.object.phase().is_final() {
        repair.status.policy = Some(repair.policy.clone());
    }
    repair.status.observed_generation = repair.object.metadata.generation.unwrap_or_default();
    repair.status.phase = phase(repair);
    // From this phase on another repair may take the node, so the slot goes in the same write. So
    // it may once the work has ended, even if that came before this phase.
    let awaits_return = repair.status.outcome.is_some() && repair.object.has_drained_for_work();
    if repair.status.phase == Phase::Drained || awaits_return {
        repair.status.slot = None;
    }
    let stored = repair.object.state();
    let has_moved_on =
        repair.status.decision != stored.decision || repair.status.phase != stored.phase;
    // Between two waits the last one stands, or every hand-over would rewrite the conditions.
    let is_idle = matches!(flow, Continue(()) | Break(Next::Wait(_)));
    let last = last_wait(repair)
        .filter(|it| !(has_moved_on || (is_idle && it.severity > Severity::Progress)));
    let under_way = format!("The repair of node {} is under way.", repair.node_name());
    let wait = match (wait, last) {
        // A stall that stands keeps the deadline that led to it.
        (None, Some(last)) if last.severity == Severity::Stalled => last,
        (Some(wait), _) | (None, Some(wait)) => deadline::apply(repair, wait),
        (None, None) => deadline::apply(repair, Wait::progress(Reason::Progressing, "", under_way)),
    };
    let overruns_at = maintenance::overruns_at(repair, wait.reason);
    note_obstacle(repair, &wait);
    describe(repair, wait);
    let stalls_at = repair.status.stalls_at.filter(|it| *it > repair.now);
    // No event marks the moment at which a node has recovered, another stops flapping, or a k3s Node
    // can be matched.
    let recovered_at = (repair.recovered_at()).filter(|it| repair.is_health() && *it > repair.now);
    let review_at = maintenance::next_review(repair);
    let times = [stalls_at, overruns_at, closes_at, recovered_at, review_at];
    let soonest = times.into_iter().flatten().min();
    flow.map_break(|next| match next {
        Next::Wait(wait) if repair.unmatched.is_some() => {
            Next::Wait(wait.back_off().until(soonest))
        }
        Next::Wait(wait) => Next::Wait(wait.until(soonest)),
        next => next,
    })
}

/// Whether the summary shows a running step that nothing holds back.
pub fn is_under_way(status: &NodeRepairStatus) -> bool {
    let reconciling = conditions::find(&status.conditions, conditions::RECONCILING);
    let reason = reconciling.and_then(|it| Reason::parse(&it.reason));
    // The summary is how another controller learns that it has more to do.
    let calls_another = Owner::WORKERS.iter().any(|it| it.is_awaited(status));
    status.started()
        && status.outcome.is_none()
        && !calls_another
        && reason.is_some_and(|it| !it.is_obstacle())
}

/// What stands in this controller's own way, or else the most serious wait of any controller.
fn shown_wait(repair: &Repair, own: &Wait) -> Option<Wait> {
    if own.severity > Severity::Progress {
        return Some(own.clone());
    }
    let is_between_steps = !repair.attempt.given_up.is_empty() && repair.status.outcome.is_none();
    let workers = Owner::WORKERS.iter().filter(|_| !is_between_steps);
    let reported = workers.filter_map(|it| it.wait(&repair.status));
    let wait = reported.fold(own.clone(), Wait::and);
    Some(wait).filter(|it| !it.is_silent())
}

fn last_wait(repair: &Repair) -> Option<Wait> {
    let status = repair.object.state();
    let condition = status.summary()?;
    let reason = Reason::parse(&condition.reason)?;
    let severity = match conditions::is_true(&status.conditions, conditions::STALLED) {
        true => Severity::Stalled,
        false if reason.is_obstacle() => Severity::Blocked,
        false => Severity::Progress,
    };
    Some(Wait {
        severity,
        ends_at: status.waiting_since,
        ..Wait::progress(reason, &status.waiting_for, &condition.message)
    })
}

fn phase(repair: &Repair) -> Phase {
    let status = &repair.status;
    let has_read_node = repair.read_node::<()>(repair.node_name()).is_continue();
    let is_draining_again =
        Stage::Drained.condition(status).is_some() && !Stage::Drained.is_passed(repair);
    match status.phase {
        phase if phase.is_final() => phase,
        _ if repair.object.spec.dry_run => Phase::Planned,
        _ if !status.started() => Phase::Pending,
        _ if restart::is_cancelled(repair) => Phase::CleaningUp,
        // Without the Node, nothing new can be said of where the repair stands.
        phase if status.outcome.is_some() || !has_read_node => phase,
        _ if repair.is_drained() && !is_draining_again => Phase::Drained,
        _ => stages::phase(repair),
    }
}

/// Keeps what has held the repair back, for its record.
fn note_obstacle(repair: &mut Repair, wait: &Wait) {
    let obstacle = Obstacle {
        reason: wait.reason.to_string(),
        brief: shorten(&wait.brief, conditions::LONGEST_BRIEF),
        since: repair.now,
    };
    let (is_real, obstacles) = (
        !repair.object.spec.dry_run && !repair.status.phase.is_final(),
        &mut repair.status.obstacles,
    );
    let is_known = |it: &Obstacle| it.reason == obstacle.reason && it.brief == obstacle.brief;
    if is_real
        && wait.severity > Severity::Progress
        && obstacles.len() < OBSTACLES_KEPT
        && !obstacles.iter().any(is_known)
    {
        obstacles.push(obstacle);
    }
}

fn describe(repair: &mut Repair, wait: Wait) {
    let status = &repair.status;
    let (node, is_final) = (repair.node_name(), status.phase.is_final());
    let (reason, message) = match status.outcome.as_ref().filter(|_| is_final) {
        Some(outcome) => (outcome.reason.clone(), outcome.message.as_str()),
        None => (wait.reason.to_string(), wait.message.as_str()),
    };
    let stalled =
        status.phase == Phase::Failed || (!is_final && wait.severity == Severity::Stalled);
    let at_rest = is_final || matches!(status.phase, Phase::Planned | Phase::Drained);
    let succeeded = match is_final {
        true => Status::from(status.phase == Phase::Succeeded),
        false => Status::Unknown,
    };

    let mut report = Builder::new(&status.conditions, status.observed_generation, repair.now);
    report.set(conditions::SUCCEEDED, succeeded, &reason, message);
    report.set(conditions::READY, at_rest && !stalled, &reason, message);
    if stalled {
        report.set(conditions::STALLED, true, &reason, message);
    } else if !at_rest {
        report.set(conditions::RECONCILING, true, &reason, message);
    }
    if repair.object.spec.trigger == Trigger::External {
        report.set(conditions::PROCESSING, !is_final, &reason, message);
        if status.committed() {
            let message = "The Node will be deleted, and will not come back.";
            let type_ = conditions::NODE_DELETION_EXPECTED;
            report.set(type_, true, Reason::DeletingNode, message);
        }
    }
    if status.started() {
        let message = format!("The step {} has begun.", repair.attempt.step);
        report.set(conditions::ADMITTED, true, Reason::Done, &message);
    } else if !repair.object.spec.dry_run {
        report.set(conditions::ADMITTED, false, &reason, message);
    }
    if status.committed() {
        let message = match repair.object.is_deleting() || repair.object.withdrawal().is_some() {
            true => format!("{TOO_LATE} Node {node} will be retired all the same."),
            false => format!("Node {node} will be retired, even if this repair is deleted."),
        };
        report.set(Stage::Committed.name(), true, Reason::Done, &message);
    }
    let theirs = (status.conditions.iter()).filter(|it| !Owner::Repair.owns(it));
    repair.status.conditions = report.finish().into_iter().chain(theirs.cloned()).collect();
    repair.status.waiting_for = if is_final { String::new() } else { wait.brief };
}
