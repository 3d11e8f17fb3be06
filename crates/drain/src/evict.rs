//! Emptying a node while its budgets hold.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{Attempt, Duration, OnTimeout, Reason, Step, Time};
use noderepair_fleet::{Severity, Wait};
use noderepair_lifecycle::checks::{longhorn, node, successor};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Owner, Passed, Query, Stage};
use noderepair_pods::{Plan, Pod, Workload, plan};
use noderepair_runtime::known;

use crate::{Action, Draft, Flow, evacuate, load_balancers, surge};

const PODS_ARE_LEAVING: &str = "Waiting for the evicted pods to stop.";

const EMPTIED: &str = "The pods that a drain moves have left the node.";
/// A drain that is over this soon would spend much of its time on saying that it runs.
const NOT_WORTH_TELLING: Duration = Duration::seconds(2);
/// Pods that are deleted at the timeout get this long to stop, before the drain counts as stalled.
const USUAL_GRACE: Duration = Duration::seconds(60);

/// Even under a pause or a hold, a node that pods can land on is not said to be drained.
pub fn notice_uncordon(draft: &mut Draft) {
    if draft.status.outcome.is_none() && draft.node.is_some_and(|node| !node.unschedulable) {
        reopen(draft, "Somebody has uncordoned the node.");
    }
}

/// A Drain that has more to do gets its whole timeout again.
fn reopen(draft: &mut Draft, why: &str) {
    if draft.is_drained() && Stage::Drained.is_passed(draft) {
        draft.progress().draining_since = Some(draft.now);
        draft.set_condition(Stage::Drained.name(), false, Reason::Progressing, why);
    }
}

pub fn drained(draft: &mut Draft) -> Flow<Passed> {
    let is_due = match draft.attempt.step {
        // Pods may arrive for as long as the node is said to be drained, if its kubelet runs.
        Step::Drain if draft.is_drained() => draft.is_live() || !Stage::Drained.is_passed(draft),
        Step::Drain => true,
        _ => node::needs_drain(draft),
    };
    if is_due && draft.node.is_some() {
        evacuate::evacuate(draft)?;
        load_balancers::exclude(draft)?;
        drain(draft)?;
    }
    Continue(match draft.attempt.drain.drained_at {
        Some(_) => Passed::Done(match draft.attempt.drain.returning_pods.as_slice() {
            [] => EMPTIED.into(),
            origins => format!(
                "{EMPTIED} Those that kept coming back are left in place ({}).",
                some_of(origins)
            ),
        }),
        None if draft.node.is_none() => Passed::not_needed("The Node is gone."),
        None => Passed::not_needed("The node is unreachable, so its pods cannot be evicted."),
    })
}

fn drain(draft: &mut Draft) -> Flow {
    let now = draft.now;
    draft.progress().draining_since.get_or_insert(now);
    let watched = known(draft.facts.workload.as_ref(), Query::Workload)?;
    surge::end_if_unwanted(draft, watched)?;
    let recorded = &mut draft.progress().returning_pods;
    recorded.extend(watched.answers.returning().cloned());
    recorded.sort();
    recorded.dedup();
    if !plan(watched, &node::drain_rules(draft), now).is_done() {
        reopen(draft, "A pod has arrived on the node.");
        let plan = plan(watched, &node::drain_rules(draft), now);
        if !plan.is_done() {
            return carry_out(draft, plan, watched);
        }
    }
    // Whoever acts on a finished drain lists the pods for itself, and says so if it finds one.
    if draft.attempt.drain.drained_at.is_some()
        && Stage::Drained.is_passed(draft)
        && !Owner::Drain.is_awaited(&draft.status)
    {
        return Continue(());
    }
    // The watch says that the node is empty. Only the API server can confirm it.
    let confirmed = node::remaining_drain(draft)?;
    if !confirmed.returning.is_empty() && !confirmed.is_done() && confirmed.evict.is_empty() {
        return Break(
            judge(draft, &confirmed, describe(&confirmed))
                .back_off()
                .into(),
        );
    }
    if !confirmed.is_done() {
        let message = "Waiting for the last pods to leave.";
        return Break(evicting(message).back_off().into());
    }
    let emptied_at = *draft.progress().emptied_at.get_or_insert(now);
    // Without a fence, a silent node's volumes do not detach.
    if draft.is_live() && draft.attempt.drain.drained_at.is_none() {
        node::await_detachment(draft, emptied_at, confirmed.staying)?;
        draft.progress().drained_live = draft.status.steps == [Step::Drain];
    }
    draft.progress().drained_at.get_or_insert(now);
    Continue(())
}

fn carry_out(draft: &mut Draft, plan: Plan, workload: &Workload) -> Flow {
    successor::confirm_ready(draft)?;
    if !plan.evict.is_empty() {
        draft.pass_gates(Checkpoint::Evict)?;
        return draft.act(Action::Evict(plan.evict));
    }
    if !plan.delete.is_empty() {
        draft.pass_gates(Checkpoint::OverrideBudgets)?;
        return draft.act(Action::DeletePods(plan.delete));
    }
    let outlook = surge::start(draft, workload, &plan)?;
    let debounce_until = workload.answers.debounce_until(draft.now);
    let told_at = told_at(&draft.attempt).filter(|it| draft.now < *it);
    let (mut wait, mut remarks) =
        match debounce_until.filter(|until| *until < node::drain_deadline(draft)) {
            Some(until) if told_at.is_some() => {
                return Break(Wait::silent().until(until).until(told_at).into());
            }
            Some(until) => (evicting(PODS_ARE_LEAVING).until(until), Vec::new()),
            None => (
                describe(&plan),
                [
                    outlook.remarks,
                    Vec::from_iter(longhorn_remark(draft, &plan, workload)?),
                ]
                .concat(),
            ),
        };
    remarks.truncate(2);
    remarks.extend(
        plan.groups
            .map(|(first, next)| format!("First {first} leave, and then {next}.")),
    );
    remarks
        .iter()
        .for_each(|it| wait.message += &format!(" {it}"));
    let wait = if outlook.may_change || load_balancers::is_put_off(draft) {
        wait.back_off()
    } else {
        wait
    };
    Break(judge(draft, &plan, wait.until(outlook.until)).into())
}

/// From when even a quick drain says what it waits for.
pub fn told_at(attempt: &Attempt) -> Option<Time> {
    (attempt.drain.draining_since).map(|it| it + NOT_WORTH_TELLING)
}

/// Longhorn's budget does not say which volume it stands for.
fn longhorn_remark(draft: &Draft, plan: &Plan, workload: &Workload) -> Flow<Option<String>> {
    let is_held = |pod: &Pod| {
        plan.budgets
            .values()
            .any(|(_, held)| held.contains(&pod.id))
    };
    if !workload
        .pods
        .iter()
        .any(|it| it.is_instance_manager() && is_held(it))
    {
        return Continue(None);
    }
    let (node, lead) = (
        draft.node_name(),
        "Longhorn's node-drain-policy decides when that budget goes",
    );
    Continue(
        match (
            longhorn::replicas_to_keep(draft)?,
            longhorn::host(draft)?.volumes(),
        ) {
            (Some(why), _) => Some(format!("{lead}. It holds node {node} back because {why}.")),
            (None, volumes) if volumes.is_empty() => None,
            (None, volumes) => Some(format!("{lead}. Node {node} has replicas of {volumes}.")),
        },
    )
}

/// Says what the drain's timeout means for the wait.
fn judge(draft: &Draft, plan: &Plan, wait: Wait) -> Wait {
    let (policy, deadline) = (draft.drain_policy(), node::drain_deadline(draft));
    let (mut wait, is_blocked) = (wait.until(plan.until), plan.is_blocked());
    if draft.now < deadline {
        let then = match policy.on_timeout {
            OnTimeout::Wait => "the drain is reported as stalled",
            OnTimeout::Force => "the remaining pods are deleted",
        };
        if wait.severity > Severity::Progress {
            wait.message += &format!(" At {} {then}.", moment(deadline));
        }
        return wait.ends_at(deadline);
    }
    let (timeout, name) = (policy.timeout, draft.name());
    let patch = r#"{"spec":{"drain":{"onTimeout":"Force"}}}"#;
    let force = format!("kubectl patch noderepair {name} --type merge -p '{patch}'");
    let is_lasting = |end: &Time| *end > deadline + USUAL_GRACE || !draft.is_live();
    let cause = match plan.grace_ends_at.filter(is_lasting) {
        _ if is_blocked => format!("{} To delete these pods regardless: {force}", wait.message),
        Some(end) => format!(
            "Waiting for {} to stop, whose grace period ends at {}. To cut it short: kubectl delete pod --now.{}",
            some_of(&plan.terminating),
            moment(end),
            match policy.on_timeout {
                OnTimeout::Wait => format!(" An unhealthy node goes on regardless after: {force}"),
                OnTimeout::Force => String::new(),
            }
        ),
        None => return wait,
    };
    wait.message = format!("The drain has run past its timeout of {timeout}. {cause}");
    (wait.severity, wait.reason) = (Severity::Stalled, Reason::DrainTimedOut);
    wait
}

fn evicting(message: &str) -> Wait {
    Wait::progress(Reason::Evicting, "pods to leave", message)
}

fn describe(plan: &Plan) -> Wait {
    let budgets = plan.budgets.iter().take(3).map(|(budget, (arithmetic, pods))| {
        format!("PodDisruptionBudget {budget} allows no disruption ({arithmetic}), which holds back {}.", some_of(pods))
    });
    let pods = plan.blocked.iter().take(3);
    let pods = pods.map(|(pod, why)| format!("Pod {pod} {}.", why.trim_end_matches('.')));
    let message = budgets.chain(pods).collect::<Vec<_>>().join(" ");
    match (plan.budgets.keys().next(), plan.blocked.first()) {
        (Some(budget), _) => {
            Wait::blocked(Reason::BudgetExhausted, format!("budget {budget}"), message)
        }
        (None, Some((pod, _))) => {
            Wait::blocked(Reason::PodBlocksDrain, format!("pod {pod}"), message)
        }
        // Naming the last few only keeps a large drain from rewriting status for every pod.
        (None, None) if plan.terminating.len() > 3 => evicting(PODS_ARE_LEAVING),
        (None, None) => evicting(&format!(
            "Waiting for {} to stop.",
            some_of(&plan.terminating)
        )),
    }
}
