//! Getting a Deployment one more pod, where its budget blocks an eviction for want of one.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use noderepair_api::Time;
use noderepair_lifecycle::Query;
use noderepair_lifecycle::checks::node;
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_pods::surge::{self, Verdict};
use noderepair_pods::{Plan, Pod, Workload};
use noderepair_runtime::known;

use crate::{Action, Draft, Flow};

fn is_allowed(draft: &Draft) -> bool {
    draft.drain_policy().surge && draft.is_live() && !draft.attempt.drain.surge_given_up
}

/// When the new pod must be Ready. A surge may begin late, as when a person turns it on for a stalled drain.
fn deadline(draft: &Draft) -> Option<Time> {
    Some(draft.deadline(draft.attempt.drain.surged_at?, draft.drain_policy().timeout))
}

/// What came of looking for a surge that would help.
#[derive(Default)]
pub struct Outlook {
    /// Sentences for the message of the blocked drain.
    pub remarks: Vec<String>,
    /// No watch tells when a Deployment's pods have turned Ready.
    pub may_change: bool,
    pub until: Option<Time>,
}

/// Starts one surge at a time under each budget. Without the setting, it only gives advice.
pub fn start(draft: &mut Draft, workload: &Workload, plan: &Plan) -> Flow<Outlook> {
    let (is_allowed, mut outlook) = (is_allowed(draft), Outlook::default());
    for budget in &workload.budgets {
        let Some((_, held)) = plan.budgets.get(&budget.to_string()) else {
            continue;
        };
        let mut covered = workload.pods.iter().filter(|it| budget.covers(it));
        if let Some(pod) = covered.clone().find(|it| surge::is_surged(it)) {
            outlook.remarks.push(format!(
                "A pod to take the place of {} is starting elsewhere.",
                pod.id
            ));
            outlook.until = deadline(draft);
            continue;
        }
        let is_leaving = covered.clone().any(|it| plan.terminating.contains(&it.id));
        let pod = covered.find(|it| held.contains(&it.id) && surge::might_help(it, budget));
        let Some(pod) = pod.filter(|_| !is_leaving && (is_allowed || budget.never_allows())) else {
            continue;
        };
        let owner = draft.facts.owners.get(&pod.id.uid);
        // Advice must not hide what the drain is waiting for.
        if !is_allowed && owner.is_some_and(Result::is_err) {
            continue;
        }
        let Some(owner) = known(owner, Query::Owner(pod.clone()))? else {
            continue;
        };
        match owner.verdict(budget) {
            Verdict::Helps if is_allowed => {
                draft.pass_gates(Checkpoint::Evict)?;
                draft.progress().surged_at = Some(draft.now);
                return draft.act(Action::Surge(pod.clone()));
            }
            Verdict::Helps if draft.attempt.drain.surge_given_up => outlook
                .remarks
                .push("A surge was given up, as its new pod was not Ready in time.".into()),
            Verdict::Helps => outlook.remarks.push(owner.advice(&pod.id.namespace)),
            Verdict::Forbidden(why) => outlook.remarks.push(format!(
                "No second pod may run, as Deployment {} {why}.",
                owner.name
            )),
            Verdict::NotYet => outlook.may_change = true,
            Verdict::Useless => {}
        }
    }
    Continue(outlook)
}

/// A forced drain deletes the pod instead.
pub fn end_if_unwanted(draft: &mut Draft, workload: &Workload) -> Flow {
    let is_late = deadline(draft).is_some_and(|it| draft.now >= it);
    draft.progress().surge_given_up |= is_late && surged(&workload.pods).is_some();
    match is_allowed(draft) || node::drain_rules(draft).force {
        true => Continue(()),
        false => restore(draft, &workload.pods),
    }
}

/// The policy counts too, as a repair that was restored from a backup has no record of its surge.
pub fn undo(draft: &Draft) -> Flow {
    let may_have_surged = draft.drain_policy().surge
        || draft
            .status
            .attempts
            .iter()
            .any(|it| it.drain.surged_at.is_some());
    if !may_have_surged || draft.node.is_none() {
        return Continue(());
    }
    restore(draft, known(draft.facts.pods.as_ref(), Query::Pods)?)
}

fn surged(pods: &[Arc<Pod>]) -> Option<&Arc<Pod>> {
    pods.iter()
        .find(|it| surge::is_surged(it) && it.deletion_due.is_none())
}

fn restore(draft: &Draft, pods: &[Arc<Pod>]) -> Flow {
    draft.act_on(surged(pods).cloned().map(Action::EndSurge))
}
