//! Emptying a node while its budgets hold.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{OnTimeout, Reason, Step, Time};
use noderepair_fleet::{Severity, Wait};
use noderepair_lifecycle::checks::{node, successor};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Owner, Passed, Query, Stage};
use noderepair_pods::{Plan, Rules, plan};
use noderepair_runtime::known;

use crate::{Action, Draft, Flow};

const PODS_ARE_LEAVING: &str = "Waiting for the evicted pods to stop.";

pub fn drained(draft: &mut Draft) -> Flow<Passed> {
    let is_due = match draft.attempt.step {
        Step::Drain => draft.node.is_some() && draft.attempt.drain.drained_at.is_none(),
        _ => node::needs_drain(draft),
    };
    if is_due {
        drain(draft)?;
    }
    Continue(match draft.attempt.drain.drained_at {
        Some(_) => Passed::Done("The pods that a drain moves have left the node.".into()),
        None if draft.node.is_none() => Passed::not_needed("The Node is gone."),
        None => Passed::not_needed("The node is unreachable, so its pods cannot be evicted."),
    })
}

fn drain(draft: &mut Draft) -> Flow {
    let now = draft.now;
    let started_at = *draft.progress().draining_since.get_or_insert(now);
    let policy = draft.drain_policy();
    let deadline = draft.deadline(started_at, policy.timeout);
    let rules = Rules {
        policy,
        force: now >= deadline && policy.on_timeout == OnTimeout::Force,
        started_at,
    };

    let watched = known(draft.facts.workload.as_ref(), Query::Workload)?;
    let plan = plan(watched, &rules, now);
    if !plan.is_done() {
        return carry_out(draft, plan, watched.answers.debounce_until(now), deadline);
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
    if !confirmed.is_done() {
        let message = "Waiting for the last pods to leave.";
        return Break(evicting(message).back_off().into());
    }
    let emptied_at = *draft.progress().emptied_at.get_or_insert(now);
    // Without a fence, a silent node's volumes do not detach.
    if draft.is_live() && draft.attempt.drain.drained_at.is_none() {
        node::await_detachment(draft, emptied_at, confirmed.staying)?;
    }
    draft.progress().drained_at.get_or_insert(now);
    Continue(())
}

fn carry_out(draft: &mut Draft, plan: Plan, debounce_until: Option<Time>, deadline: Time) -> Flow {
    successor::confirm_ready(draft)?;
    if !plan.evict.is_empty() {
        draft.pass_gates(Checkpoint::Evict)?;
        return draft.act(Action::Evict(plan.evict));
    }
    if !plan.delete.is_empty() {
        draft.pass_gates(Checkpoint::OverrideBudgets)?;
        return draft.act(Action::DeletePods(plan.delete));
    }
    let wait = match debounce_until.filter(|until| *until < deadline) {
        Some(until) => evicting(PODS_ARE_LEAVING).until(until),
        None => describe(&plan),
    };
    let (mut wait, policy) = (wait.until(plan.until), draft.drain_policy());
    if wait.severity > Severity::Progress && draft.now < deadline {
        let then = match policy.on_timeout {
            OnTimeout::Wait => "the drain is reported as stalled",
            OnTimeout::Force => "the remaining pods are deleted",
        };
        wait.message += &format!(" At {} {then}.", moment(deadline));
        wait = wait.until(deadline);
    } else if wait.severity > Severity::Progress {
        let (timeout, name) = (policy.timeout, draft.name());
        let patch = r#"{"spec":{"drain":{"onTimeout":"Force"}}}"#;
        wait.message = format!(
            "The drain has run past its timeout of {timeout}. {} To delete these pods regardless: kubectl patch noderepair {name} --type merge -p '{patch}'",
            wait.message
        );
        (wait.severity, wait.reason) = (Severity::Stalled, Reason::DrainTimedOut);
    }
    Break(wait.into())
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
