//! Running hooks: one Job for each hook and step, recorded before it is made.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::HookPoint::{BeforeDrain, BeforeReturn};
use noderepair_api::conditions::moment;
use noderepair_api::{
    Hook, HookRun, JobState, NodeRepair, NodeRepairStatus, OnFailure, Phase, Reason, Severity,
};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::{hooks, node};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_lifecycle::stages::Row;
use noderepair_lifecycle::{Context, Facts, Query, Repair, Reply, Stage};
use noderepair_pods::hook::{State, job_name};
use noderepair_provisioning::Failure;
use noderepair_runtime::{Next, audit};

use crate::{Action, Flow, Tried};

/// Runs the hooks that come before the drain and the power, as the step reaches them.
pub fn before_power(repair: &mut Repair, tried: &Tried) -> Flow {
    if repair.policy.hooks.is_empty() {
        return Continue(());
    }
    let is_overdue = hooks::is_overdue(repair);
    let points = match Row::of(repair)? {
        _ if is_overdue => hooks::before_power(repair),
        _ if hooks::is_past(repair) || node::cordon(repair).is_some() => &[],
        row if !row.is_due(Stage::Drained, repair) => &[],
        _ if Stage::Drained.is_passed(repair) => hooks::before_power(repair),
        _ => &[BeforeDrain],
    };
    let Some(hook) = hooks::next(repair, points).cloned() else {
        return Continue(());
    };
    if !is_overdue && repair.attempt.hooks.iter().all(|it| it.name != hook.name) {
        gates::check(repair, Checkpoint::Hook)?;
    }
    run(repair, tried, &hook).map_break(|next| {
        // Until the node is dealt with, the hook holds nothing, and the repair keeps its slot.
        let is_urgent = !repair.is_live() && !hooks::last_urgent_stage(repair).is_passed(repair);
        match next {
            Next::Wait(_) if is_urgent && hooks::is_overdue(repair) => Wait::silent().poll().into(),
            next => next,
        }
    })
}

/// Comes before a Reboot or PowerCycle succeeds.
pub fn before_return(repair: &mut Repair, tried: &Tried) -> Flow {
    let overdue = hooks::next(repair, hooks::before_power(repair));
    if let Some(overdue) = overdue.filter(|_| hooks::is_overdue(repair)) {
        return Break(hooks::wait(overdue).into());
    }
    let hook = hooks::next(repair, &[BeforeReturn]).cloned();
    hook.map_or(Continue(()), |hook| run(repair, tried, &hook))
}

pub fn before_uncordon(repair: &mut Repair, tried: &Tried) -> Flow {
    let Some(hook) = hooks::before_uncordon(repair) else {
        return Continue(());
    };
    repair.status.slot = None;
    run(repair, tried, &hook)
}

/// Never done: passing a hook is stored, and the next is then looked for.
fn run(repair: &mut Repair, tried: &Tried, hook: &Hook) -> Flow {
    let (now, is_live, facts) = (repair.now, repair.is_live(), repair.facts);
    let (runs, create) = (&mut repair.attempt.hooks, Action::CreateJob(hook.clone()));
    let Some(index) = runs.iter().position(|it| it.name == hook.name) else {
        let job = job_name(repair.object, &hook.name);
        repair.attempt.hooks.push(HookRun {
            name: hook.name.clone(),
            at: hook.at,
            job,
            job_state: JobState::Requested,
            started_at: now,
            passed_at: None,
            failure: String::new(),
            overdue: false,
        });
        return tried.act(create);
    };
    let run = &mut runs[index];
    let Some(seen) = facts.jobs.get(&run.job) else {
        return Break(Next::Read(Query::Job(run.job.clone())));
    };
    let may_fail = hook.on_failure == OnFailure::Continue;
    match seen {
        Ok((_, Some(State::Succeeded))) => {
            (run.job_state, run.passed_at) = (JobState::Succeeded, Some(now));
            return Break(Next::Store);
        }
        Ok((_, Some(State::Failed(_)))) => run.job_state = JobState::Failed,
        Ok((_, Some(State::Running))) => run.job_state = JobState::Running,
        // Somebody has deleted it, to have it run again.
        Ok((_, None)) if run.job_state != JobState::Requested => {
            run.job_state = JobState::Requested;
            run.started_at = if may_fail { run.started_at } else { now };
        }
        _ => {}
    }
    let deadline = run.started_at + hook.timeout;
    let is_late = now >= deadline;
    run.overdue |= is_late && !may_fail && !is_live && hook.at != BeforeReturn;

    let (name, job, timeout) = (&hook.name, &run.job, hook.timeout);
    let (failure, cure) = match seen {
        Ok((namespace, Some(state))) => {
            let cure = format!(
                " See: kubectl -n {namespace} logs job/{job}. To run it again: kubectl -n {namespace} delete job {job}"
            );
            match state {
                State::Failed(why) => (format!("Job {job} has failed: {why}"), cure),
                _ if is_late => (format!("Job {job} has not finished within {timeout}"), cure),
                _ => {
                    let message = format!(
                        "Job {namespace}/{job} of hook {name} has until {} to succeed.",
                        moment(deadline)
                    );
                    return Break(
                        Wait {
                            message,
                            ..hooks::wait(hook)
                        }
                        .poll()
                        .ends_at(deadline)
                        .into(),
                    );
                }
            }
        }
        Ok((_, None)) if is_late && may_fail => {
            (format!("no Job was made within {timeout}"), String::new())
        }
        unmade => {
            let wait = match (unmade, tried.first(create)) {
                (Err(wait), _) => wait.clone(),
                (_, Continue(create)) => return Break(Next::Act(create)),
                (_, Break(Next::Wait(wait))) => wait,
                (_, Break(next)) => return Break(next),
            };
            if wait.reason != Reason::HookFailed && !(is_late && may_fail) {
                return Break(wait.until((!is_late).then_some(deadline)).into());
            }
            (wait.message, " Run: noderepair check".into())
        }
    };
    let failure = failure.trim_end_matches('.');
    if may_fail {
        (run.passed_at, run.failure) = (Some(now), failure.into());
        return Break(Next::Store);
    }
    let message = format!("Hook {name} has failed: {failure}.{cure}");
    let wait = Wait::stalled(Reason::HookFailed, format!("hook {name}"), message);
    Break(wait.poll().until((!is_late).then_some(deadline)).into())
}

/// A Job that nothing waits for must not act late. One that has succeeded stays until the repair ends,
/// and one that has failed for as long as the repair's record, so that their logs can be read.
pub fn delete_jobs(repair: &Repair, tried: &Tried, is_ending: bool) -> Flow {
    let attempts = repair.status.attempts.iter().rev().enumerate();
    let mut runs = attempts.flat_map(|(age, it)| it.hooks.iter().map(move |run| (age, run)));
    let is_unwanted = |(age, run): &(usize, &HookRun)| {
        let is_cut_short = repair.status.outcome.is_some() && run.at != BeforeReturn;
        let is_listed = repair.policy.hooks.iter().any(|it| it.name == run.name);
        // The node of a Failed repair may yet come back, and its hook must not run twice.
        let is_failing = !repair.status.phase.is_final()
            && (repair.status.outcome.iter()).any(|it| it.phase == Phase::Failed);
        match run.job_state {
            JobState::Failed | JobState::Deleted => false,
            _ if is_failing && *age == 0 && run.at == BeforeReturn && run.passed_at.is_none() => {
                false
            }
            JobState::Succeeded => is_ending,
            _ => is_ending || *age > 0 || run.passed_at.is_some() || is_cut_short || !is_listed,
        }
    };
    let unwanted = runs.find(is_unwanted);
    unwanted.map_or(Continue(()), |(_, run)| {
        tried.act(Action::DeleteJob(run.job.clone()))
    })
}

pub async fn create_job(
    context: &Context,
    repair: &NodeRepair,
    hook: &Hook,
) -> Result<(), Failure> {
    let created = match context.machines.backends.jobs.create(repair, hook).await {
        Ok(None) => Ok(()),
        Ok(Some(why)) => Err(Wait::failed(
            Severity::Stalled,
            Reason::HookFailed,
            "a hook",
            why,
        )),
        Err(error) => Err(Wait::api_unavailable(error)),
    };
    let told = created.as_ref().map_err(|it| &it.message);
    audit(
        repair.name(),
        "create job",
        &job_name(repair, &hook.name),
        &told,
    );
    Ok(created?)
}

pub async fn delete_job(context: &Context, repair: &NodeRepair, job: &str) -> Result<(), Failure> {
    let deleted = context.machines.backends.jobs.delete(job).await;
    audit(repair.name(), "delete job", job, &deleted);
    match deleted {
        // It goes with the repair then, which must not be kept from ending.
        Err(error) if error.is_refusal() => Ok(()),
        deleted => Ok(deleted?),
    }
}

pub fn note(status: &mut NodeRepairStatus, facts: &mut Facts, reply: &Reply<Action>) {
    let mut runs = status
        .attempts
        .iter_mut()
        .rev()
        .flat_map(|it| &mut it.hooks);
    let (run, state) = match &reply.action {
        _ if reply.result.is_err() => return,
        Action::CreateJob(hook) => (runs.find(|it| it.name == hook.name), JobState::Running),
        Action::DeleteJob(job) => (runs.find(|it| it.job == *job), JobState::Deleted),
        Action::StepDown | Action::SaveEvidence => return,
    };
    if let Some(run) = run {
        run.job_state = state;
        facts.jobs.remove(&run.job);
    }
}
