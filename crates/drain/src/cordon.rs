//! The cordon, and the annotations that keep autoscalers away: putting them on, and taking them back.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Phase, Reason, keys};
use noderepair_fleet::{NodeView, Wait};
use noderepair_lifecycle::checks::{hooks, node, restart};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_lifecycle::{Owner, PatchRequest, Query, cancellation};
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::{Next, both, unless};

use crate::{Action, Draft, Flow, evacuate, load_balancers, surge};

fn apply(draft: &Draft, patch: Option<PatchRequest>) -> Flow {
    draft.act_on(patch.map(Action::PatchNode))
}

pub fn cordon(draft: &mut Draft) -> Flow {
    if node::cordon(draft).is_none() {
        return Continue(());
    }
    let mut wanted = node::cordon_patches(draft).to_vec();
    let is_drain_next =
        !draft.attempt.step.retires() && draft.policy.hooks.is_empty() && node::needs_drain(draft);
    // One write does for both.
    if is_drain_next && load_balancers::is_wanted(draft) {
        wanted.push(NodePatch::ExcludeFromLoadBalancers);
    }
    let Some(patch) = node::apply_patches(draft, draft.node, &wanted) else {
        return Continue(());
    };
    draft.pass_gates(Checkpoint::Cordon)?;
    let is_cordoned = draft.node.is_some_and(|node| node.unschedulable);
    let had_cordon = draft.has_patched_target(&[NodePatch::Cordon])
        || draft.attempt.drain.draining_since.is_some();
    if had_cordon && !is_cordoned {
        return draft.act(Action::CordonAgain(patch));
    }
    // A drained repair does not take back a cordon that another has taken over.
    if draft.is_drained() {
        return Continue(());
    }
    // The pods are listed while the cordon is on its way, unless it has been held up before.
    let is_retry = Owner::Drain.wait(draft.object.state()).is_some();
    if is_drain_next && !is_retry && !draft.facts.watches_started {
        return Break(Next::Read(Query::StartWatches));
    }
    draft.act(Action::PatchNode(patch))
}

/// An empty new node is just what an autoscaler would remove.
pub fn protect_successor(draft: &Draft) -> Flow {
    let launch = draft.launches().iter().find(|it| !it.unwanted);
    // A repair of the new node itself owns the annotation, and the two must not fight over it.
    let needs_it = |node: &NodeView| {
        !NodePatch::NO_SCALE_DOWN.iter().all(|it| it.is_on(node)) && node.hold().is_none()
    };
    let cached = launch.and_then(|it| draft.fleet.node_of_launch(it));
    let Some(cached) = cached.filter(|it| needs_it(it)) else {
        return Continue(());
    };
    let node = draft.read_node(&cached.name)?;
    let node = node.filter(|node| node.uid == cached.uid && needs_it(node));
    let patch = node::apply_patches(draft, node, &NodePatch::NO_SCALE_DOWN);
    apply(draft, patch)
}

/// Pods may come back only once the machine has its power.
pub fn undo(draft: &Draft) -> Flow {
    restart::confirm_restored(draft)?;
    gates::check(draft, Checkpoint::Uncordon)?;
    void_late_patches(draft)?;
    apply(draft, node::leftover_patch(draft)?)?;
    both(surge::undo(draft), || evacuate::take_back(draft))?;
    match &draft.status.outcome {
        Some(outcome) if outcome.phase == Phase::Failed => Break(Wait::silent().into()),
        _ => Continue(()),
    }
}

/// A patch that was sent and has not shown may still arrive, from a former leader or after a
/// time-out, and nobody would take it back. It applies to one version of its Node, so any write voids
/// it. Where there is nothing to take off, an annotation is put on to be that write.
fn void_late_patches(draft: &Draft) -> Flow {
    let outcome = draft.status.outcome.as_ref();
    if outcome.is_none_or(|it| it.phase == Phase::Failed) || !Owner::Drain.holds(draft.object) {
        return Continue(());
    }
    // A step that ran to its end has seen its cordon, but need not have seen the patch of a new node.
    let has_recovered = outcome.is_some_and(|it| it.reason == Reason::Recovered.to_string());
    let was_cut_short = restart::is_cancelled(draft) || has_recovered;
    let mut nodes = Vec::from_iter(draft.node.filter(|_| was_cut_short));
    let launches = draft.launches().iter();
    for launch in launches.filter(|it| !it.node_name.is_empty()) {
        let node = draft.read_node(&launch.node_name)?;
        nodes.extend(node.filter(|node| node.uid == launch.node_uid));
    }
    for node in nodes {
        // No patch is sent to a held node, so the hold came later, and was itself a write.
        let is_void = node.annotation(keys::HOLD).is_some()
            || draft.facts.answered_nodes.contains(&node.name);
        if !is_void && !draft.has_patched(node, &NodePatch::ALL) {
            let patch = node::apply_patches(draft, Some(node), &[NodePatch::Cancelling]);
            apply(draft, patch)?;
        }
    }
    Continue(())
}

/// A replica of 0.1.0 can end a repair during a rollout, and does not know these patches.
pub fn clean_up_after_older_replica(draft: &mut Draft) -> Flow {
    if !Owner::Drain.holds(draft.object) {
        return Continue(());
    }
    let unknown = [NodePatch::DoNotDisrupt, NodePatch::ExcludeFromLoadBalancers];
    let patch =
        (draft.patched_nodes()).find_map(|it| node::revert_patches(draft, Some(it), &unknown));
    if patch.is_none() {
        return Continue(());
    }
    draft.identify()?;
    draft.unless_stopped()?;
    apply(draft, patch)
}

/// The finalizer stays until the repair controller has seen the cordon gone, and recorded that.
pub fn release_failed_node(draft: &Draft) -> Flow {
    cancellation::may_release_node(draft)?;
    unless(hooks::before_uncordon(draft).map(|_| Wait::silent()))?;
    let patch = node::revert_patches(draft, draft.node, &NodePatch::ALL);
    apply(draft, patch)?;
    Break(Wait::silent().into())
}
