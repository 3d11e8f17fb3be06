//! Following the running step: committing it, and judging whether it has helped.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Decision, Launch, Phase, Reason, Step};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::{
    group, machine, node, powered_off, restart, retention, successor,
};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_lifecycle::stages::Row;
use noderepair_lifecycle::{Owner, Repair, Stage};
use noderepair_runtime::{Next, both, unless};

use crate::finish::{conclude, others};
use crate::{Action, Flow, Tried, admission, hooks};

/// Done once the outcome is settled.
pub fn advance(repair: &mut Repair, tried: &Tried) -> Flow {
    if !repair.status.started() || !repair.attempt.given_up.is_empty() {
        return admission::begin_next_step(repair);
    }
    if let Some(why) = restart::refusal(repair) {
        return end_restart(repair, why.clone(), why);
    }
    if repair.awaits_evidence() {
        return tried.act(Action::SaveEvidence);
    }
    if Owner::any_needs_slot(&repair.status) {
        admission::resume(repair)?;
    }
    let hooks = hooks::before_power(repair, tried);
    both(both(hooks, || watch_lease(repair)), || {
        let row = Row::of(repair)?;
        if row.stages.contains(&Stage::Committed) && row.is_due(Stage::Committed, repair) {
            commit(repair)?;
        }
        unless((!row.is_done(repair)).then(others))?;
        match repair.attempt.step {
            Step::Drain => hold_drained(repair),
            Step::Reboot | Step::PowerCycle => judge_reboot(repair, tried),
            Step::Replace | Step::Remove => conclude_retirement(repair),
        }
    })
}

/// Times the kubelet's silence for a controller that is waiting to assume the machine off.
fn watch_lease(repair: &Repair) -> Flow {
    let conditions = (Stage::ALL.iter()).filter_map(|it| it.condition(&repair.status));
    let mut reasons = conditions.filter_map(|it| Reason::parse(&it.reason));
    let may_assume = repair.object.spec.assume_powered_off
        || repair.policy.repair.assume_powered_off_after.is_some();
    let is_timed = |reason| [Reason::KubeletAlive, Reason::FenceNeeded].contains(&reason);
    if !may_assume || repair.is_live() || !reasons.any(is_timed) {
        return Continue(());
    }
    let quiet_at = Some(powered_off::lease_quiet_at(repair)?).filter(|it| repair.now < *it);
    Break(others().until(quiet_at).into())
}

/// The point of no return, stored before the first irreversible act.
fn commit(repair: &mut Repair) -> Flow {
    if repair.status.committed() {
        return Continue(());
    }
    node::confirm_cordoned(repair)?;
    gates::check(repair, Checkpoint::Enter(Stage::Committed))?;
    successor::confirm_ready(repair)?;
    node::confirm_drained(repair)?;
    if let Some(launch) = repair.launches().iter().find(|it| !it.unwanted) {
        let has_left = group::has_lost(repair, launch)?;
        // The machine controller sees to it now only if the replacement comes first.
        unless((has_left && successor::comes_first(repair)?).then(successor::await_another))?;
    }
    repair.status.target.local_volumes = retention::local_volumes(repair)?;
    gates::check(repair, Checkpoint::Commit)?;
    admission::resume(repair)?;
    admission::record_group(repair)?;
    repair.status.decision = Some(Decision::Committed);
    Break(Next::Store)
}

/// Ends the running step, so that the next may begin.
fn give_up(repair: &mut Repair, why: String) -> Flow {
    let unprobed =
        (repair.node).filter(|node| repair.fleet.awaits_probe(node, &repair.policy.health));
    unless(unprobed.map(|node| Wait::unprobed(&node.name)))?;
    gates::check(repair, Checkpoint::GiveUp)?;
    repair.attempt.given_up = why;
    Break(Next::Store)
}

/// The Drain step never ends by itself, unless a later step is waiting behind it.
fn hold_drained(repair: &mut Repair) -> Flow {
    let Some(node) = repair.node else {
        return give_up(repair, "the Node is gone".into());
    };
    let Some(drained_at) = repair.attempt.drain.drained_at else {
        return Break(others().into());
    };
    let (name, recovers) = (
        &node.name,
        if repair.is_health() {
            "it recovers, "
        } else {
            ""
        },
    );
    let message = format!(
        "Node {name} is drained, and stays cordoned until {recovers}another repair takes over or you run: noderepair cancel {}",
        repair.name()
    );
    let mut wait = Wait::progress(Reason::Drained, "", message);
    let later_step = repair.status.steps.get(repair.status.attempts.len());
    let (Some(later), None) = (later_step, repair.stable_at(node)) else {
        return Break(wait.into());
    };
    let timeout = repair.policy.repair.reboot_timeout;
    let deadline = repair.deadline(drained_at, timeout);
    if repair.now < deadline {
        let at = moment(deadline);
        wait.message += &format!(". If it is still unhealthy at {at}, {later} follows.");
        return Break(wait.until(deadline).into());
    }
    let why = format!("the node was still unhealthy {timeout} after the drain");
    give_up(repair, why)
}

/// Asks the provider and the Node again, whatever the Rebooted condition says.
fn judge_reboot(repair: &mut Repair, tried: &Tried) -> Flow {
    let (name, step) = (repair.node_name(), repair.attempt.step);
    let timeout = repair.policy.repair.reboot_timeout;
    let restart_it = || Owner::Machine.must("restart the machine");
    let Some(deadline) = restart::deadline(repair) else {
        unless((!machine::is_gone(repair)?).then(restart_it))?;
        return give_up(repair, "the machine no longer exists".into());
    };
    if let Some(stable_at) = repair.rebooted_node().and_then(|it| repair.stable_at(it)) {
        if repair.now >= stable_at {
            hooks::before_return(repair, tried)?;
            let message = format!("Node {name} is healthy after a {step}.");
            conclude(repair, Phase::Succeeded, Reason::Rebooted, message);
            return Continue(());
        }
        let message = format!(
            "Node {name} has rebooted, and counts as recovered once healthy for {}.",
            repair.policy.health.stable_for
        );
        let wait = Wait::progress(Reason::Stabilizing, "the node to stay healthy", message);
        return Break(wait.ends_at(stable_at).into());
    }
    if repair.now < deadline {
        return Break(restart::await_healthy_boot(repair, deadline).into());
    }
    if repair.rebooted_node().is_some() {
        let why = format!("the node rebooted, but was not healthy within {timeout}");
        return give_up(repair, why);
    }
    unless(restart::failure(repair)?.map(|_| restart_it()))?;
    let if_unhealthy = format!("the node did not come back within {timeout}");
    let if_healthy = format!("node {name} is healthy, but showed no new boot within {timeout}");
    end_restart(repair, if_unhealthy, if_healthy)
}

/// Only an unhealthy node escalates. A Health repair of a healthy one is then free to be cancelled.
fn end_restart(repair: &mut Repair, if_unhealthy: String, if_healthy: String) -> Flow {
    if repair.node.and_then(|it| repair.stable_at(it)).is_none() {
        return give_up(repair, if_unhealthy);
    }
    if repair.is_health() {
        repair.attempt.given_up = if_healthy;
        return Break(Next::Store);
    }
    let message = format!("The {} had no effect: {if_healthy}.", repair.attempt.step);
    conclude(repair, Phase::Failed, Reason::StepsExhausted, message);
    Continue(())
}

fn conclude_retirement(repair: &mut Repair) -> Flow {
    unless(repair.attempt.cleanup.retired_at.is_none().then(others))?;
    let kept = repair.launches().iter().filter(|it| !it.kept.is_empty());
    let kept = kept.map(|Launch { name, kept, .. }| {
        format!(" The unwanted machine {name} was not deleted, because {kept}.")
    });
    let mut message = retirement_summary(repair) + &kept.collect::<String>();
    let (phase, reason) = match repair.launches().iter().find(|it| !it.unwanted) {
        _ if repair.attempt.step == Step::Remove => (Phase::Succeeded, Reason::Removed),
        Some(successor) => {
            message = format!("Node {} has joined. {message}", successor.node_name);
            (Phase::Succeeded, Reason::Replaced)
        }
        None if repair.has_groups() => {
            message += " Its group was left to decide whether it needs a successor.";
            (Phase::Succeeded, Reason::Removed)
        }
        None => {
            message +=
                " No replacement was launched, as the NodeSet or this repair was deleted first.";
            (Phase::Failed, Reason::StepsExhausted)
        }
    };
    // What has cost this node would cost the next, so the set's planned work must stop.
    if repair.object.is_maintenance() && repair.status.attempts.len() > 1 {
        let message = format!(
            "The node did not come back from its planned work. {message} {}",
            admission::way_on(repair)
        );
        conclude(repair, Phase::Failed, Reason::StepsExhausted, message);
    } else {
        conclude(repair, phase, reason, message);
    }
    Continue(())
}

fn retirement_summary(repair: &Repair) -> String {
    let (node, machine) = (repair.node_name(), &repair.status.target.provider_id);
    match repair.attempt.machine.machine_kept.as_str() {
        "" => format!("Node {node} and its machine {machine} are gone."),
        why if machine.is_empty() => {
            format!("Node {node} is gone. Its machine was not deleted, because {why}.")
        }
        why => format!(
            "Node {node} is gone. Its machine {machine} is off but was not deleted, because {why}."
        ),
    }
}
