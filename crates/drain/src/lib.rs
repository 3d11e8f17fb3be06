//! The drain controller: it cordons a repair's node, evicts its pods within their budgets, and lifts
//! the cordon when the repair ends.
//!
//! It owns the condition `Drained`, and the finalizer `noderepair.dev/drain`, which stays until its
//! cordon, its label and its annotations are off every Node, and any surge or evacuation is taken back.

mod cordon;
mod evacuate;
mod evict;
mod load_balancers;
mod surge;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use kube::Resource;
use noderepair_api::{DrainProgress, NodeRepair, NodeRepairStatus};
use noderepair_fleet::Wait;
use noderepair_lifecycle::{Context, Facts, PatchRequest, RepairController, Reply};
use noderepair_pods::{Eviction, Pod, PodRef};
use noderepair_provisioning::Failure;
use noderepair_runtime::{audit, both, core_object};
use noderepair_teardown::longhorn;

pub struct DrainController;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    PatchNode(PatchRequest),
    /// Cordons a node that somebody has uncordoned.
    CordonAgain(PatchRequest),
    Evict(Vec<Vec<Eviction>>),
    /// Deletes pods past their budgets, each with its own grace period.
    DeletePods(Vec<PodRef>),
    /// Takes the pod from its ReplicaSet, which starts another.
    Surge(Arc<Pod>),
    EndSurge(Arc<Pod>),
    Longhorn(longhorn::Action),
}

type Draft<'a> = noderepair_lifecycle::Draft<'a, DrainController>;
type Flow<T = ()> = noderepair_lifecycle::Flow<Action, T>;

impl RepairController for DrainController {
    type Progress = DrainProgress;
    type Action = Action;

    fn decide(draft: &mut Draft) -> Flow {
        if !draft.status.started() {
            return Continue(());
        }
        if draft.status.is_over() {
            return cordon::clean_up_after_older_replica(draft);
        }
        draft.identify()?;
        if draft.status.phase.is_final() {
            return both(surge::undo(draft), || cordon::release_failed_node(draft));
        }
        evict::notice_uncordon(draft);
        draft.unless_stopped()?;
        if draft.status.outcome.is_some() {
            return cordon::undo(draft);
        }
        if !draft.attempt.given_up.is_empty() {
            return Continue(());
        }
        cordon::cordon(draft)?;
        cordon::protect_successor(draft)?;
        draft.run_stages(|draft, _| evict::drained(draft))
    }

    async fn act(
        context: &Context,
        repair: &mut NodeRepair,
        action: &Action,
        facts: &mut Facts,
    ) -> Result<(), Failure> {
        let backends = &context.machines.backends;
        let session = || context.drains.session(repair.name(), repair.node_name());
        match action {
            Action::PatchNode(patch) => context.patch_node(repair.name(), patch, facts).await?,
            Action::CordonAgain(patch) => {
                context.patch_node(repair.name(), patch, facts).await?;
                let (name, node) = (repair.name(), repair.node_name());
                let note = format!(
                    "Node {node} was uncordoned, and NodeRepair {name} has cordoned it again. To end the repair: noderepair cancel {name}"
                );
                for about in [
                    repair.object_ref(&()),
                    core_object("Node", "", node, repair.node_uid()),
                ] {
                    context
                        .cluster
                        .events
                        .warning(about, "CordonedAgain", &note);
                }
            }
            Action::Surge(pod) | Action::EndSurge(pod) => {
                let (what, patch) = match action {
                    Action::Surge(_) => (
                        "take pod from its ReplicaSet",
                        noderepair_pods::surge::release(pod),
                    ),
                    _ => (
                        "give pod back to its ReplicaSet",
                        noderepair_pods::surge::restore(pod),
                    ),
                };
                let patched = backends.pods.patch(&pod.id, patch).await;
                audit(repair.name(), what, &pod.id.to_string(), &patched);
                match patched {
                    // The pod has changed, and its watch wakes the drain.
                    Err(error) if error.is_conflict() || error.is_not_found() => {
                        return Err(Wait::silent().poll().into());
                    }
                    patched => patched?,
                }
            }
            Action::Longhorn(action) => backends.longhorn.change(repair.name(), action).await?,
            Action::Evict(lanes) => {
                let session = session();
                session.evict(lanes).await;
                // A drain reports only when it waits, so one that is due to report must not settle.
                if let Some(until) = repair.state().attempts.last().and_then(evict::told_at) {
                    session.settle(until).await;
                }
            }
            Action::DeletePods(pods) => session().delete(pods).await?,
        }
        Ok(())
    }

    fn leaves_node_alone(action: &Action) -> bool {
        matches!(action, Action::Evict(_))
    }

    fn note(_: &mut NodeRepairStatus, facts: &mut Facts, reply: &Reply<Action>) {
        let failure = reply.result.as_ref().err();
        match &reply.action {
            Action::PatchNode(patch) | Action::CordonAgain(patch)
                if failure.is_none_or(Failure::was_refused) =>
            {
                facts.answered_nodes.insert(patch.name.clone());
            }
            Action::PatchNode(patch) | Action::CordonAgain(patch) => {
                facts.answered_nodes.remove(&patch.name);
            }
            Action::Longhorn(_) => facts.longhorn = None,
            Action::Evict(_) | Action::DeletePods(_) | Action::Surge(_) | Action::EndSurge(_) => {
                (facts.workload, facts.pods) = (None, None)
            }
        }
    }
}
