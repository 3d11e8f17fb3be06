//! The repair controller: it admits a NodeRepair, picks its step, runs its hooks, commits or cancels
//! it, and sums up what the drain, machine and cleanup controllers report.
//!
//! It touches no node and no machine. It owns the conditions `Admitted`, `Committed`, `Succeeded`,
//! `Ready`, `Stalled` and `Reconciling`, and those for Node Health Check. Its finalizer
//! `noderepair.dev/repair` guards the outcome, and goes last.

mod admission;
mod announce;
mod deadline;
mod finish;
mod hooks;
mod plan;
mod restore;
mod steps;
mod summary;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::{Break, Continue};

use kube::Resource;
use noderepair_api::{Attempt, Hook, NodeRepair, NodeRepairStatus, Reason};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_lifecycle::{Context, Facts, Owner, RepairController, Reply, provider_of};
use noderepair_provisioning::Failure;
use noderepair_provisioning::evidence::Subject;
use noderepair_runtime::{Events, Next};

pub struct Controller;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Asks for a standby on another node to take the lead.
    StepDown,
    CreateJob(Hook),
    DeleteJob(String),
    SaveEvidence,
}

type Draft<'a> = noderepair_lifecycle::Draft<'a, Controller>;
type Tried = noderepair_runtime::Tried<Action>;
type Flow<T = ()> = noderepair_lifecycle::Flow<Action, T>;

impl RepairController for Controller {
    type Progress = Attempt;
    type Action = Action;

    fn decide(draft: &mut Draft) -> Flow {
        draft.repair().status.queued_for = None;
        let mut flow = run(draft);
        if let Break(Next::Wait(wait)) = &flow {
            let reported = Owner::WORKERS.map(|it| it.wait(&draft.status));
            let is_asked = (reported.iter().flatten().chain([wait]))
                .any(|it| it.reason == Reason::HandingOver);
            // After the commit, a worse wait may hide that one.
            let is_in_the_way = draft.own_node == Some(draft.node_name())
                && draft.recreated_node.is_none()
                && (draft.status.committed() || is_asked);
            if is_in_the_way && let Continue(action) = draft.tried.first::<()>(Action::StepDown) {
                flow = Break(Next::Act(action));
            }
        }
        summary::sum_up(draft, flow)
    }

    async fn act(
        context: &Context,
        repair: &mut NodeRepair,
        action: &Action,
        _: &mut Facts,
    ) -> Result<(), Failure> {
        match action {
            Action::StepDown => context.cluster.leadership.ask_to_step_down(),
            Action::SaveEvidence => save_evidence(context, repair).await,
            Action::CreateJob(hook) => hooks::create_job(context, repair, hook).await?,
            Action::DeleteJob(job) => hooks::delete_job(context, repair, job).await?,
        }
        Ok(())
    }

    fn note(status: &mut NodeRepairStatus, facts: &mut Facts, reply: &Reply<Action>) {
        hooks::note(status, facts, reply);
    }

    fn is_progress(was: &NodeRepairStatus, is: &NodeRepairStatus) -> bool {
        summary::is_under_way(was) && summary::is_under_way(is)
    }

    fn announce(events: &Events, before: &NodeRepair, after: &NodeRepair) {
        announce::announce(events, before, after);
    }
}

async fn save_evidence(context: &Context, repair: &mut NodeRepair) {
    let (machines, status) = (&context.machines, repair.state());
    let Some(attempt) = status.attempts.last() else {
        return;
    };
    let subject = Subject {
        owner: repair.owner_ref(&()),
        id: status.attempts.len().to_string(),
        node: repair.node_name(),
        provider_id: &status.target.provider_id,
        occasion: format!("the step {}", attempt.step),
    };
    machines
        .save_evidence(subject, &machines.at(provider_of(repair), repair.name()))
        .await;
    if let Some(attempt) = repair.status.get_or_insert_default().attempts.last_mut() {
        attempt.evidence_at = Some(context.cluster.now());
    }
}

fn run(draft: &mut Draft) -> Flow {
    if draft.status.phase.is_final() {
        let tried = draft.tried;
        return finish::release_failed_node(draft.repair(), tried);
    }
    restore::restore(draft.repair())?;
    let tried = draft.tried;
    let repair = draft.repair();
    repair.identify()?;
    if !repair.status.started() {
        admission::note_node_health(repair);
    }
    finish::cancel_if_called_for(repair)?;
    gates::check(repair, Checkpoint::Reconcile)?;
    hooks::delete_jobs(repair, tried, false)?;
    if repair.status.outcome.is_none() {
        if repair.object.spec.dry_run {
            return plan::plan(repair);
        }
        steps::advance(repair, tried)?;
    }
    finish::finish(repair, tried)
}
