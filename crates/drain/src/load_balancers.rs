//! Taking a live node out of external load balancers, which a cordon does not do.

use std::ops::ControlFlow::Continue;

use noderepair_api::Step;
use noderepair_fleet::NodeView;
use noderepair_lifecycle::checks::node;
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_pods::node_patch::NodePatch::ExcludeFromLoadBalancers as Exclude;

use crate::{Action, Draft, Flow};

fn to_exclude<'a>(draft: &Draft<'a>) -> Option<&'a NodeView> {
    (draft.node).filter(|_| draft.attempt.step != Step::Drain && node::needs_drain(draft))
}

/// Whether the label waits for another node to take the traffic, which wakes no repair.
pub fn is_put_off(draft: &Draft) -> bool {
    to_exclude(draft).is_some_and(|it| !Exclude.is_on(it))
}

/// A label that somebody else has set is left as it is, and the last node that takes traffic gets none.
pub fn is_wanted(draft: &Draft) -> bool {
    let Some(node) = to_exclude(draft) else {
        return false;
    };
    // Another repair may be about to exclude its own node.
    let takes_over = |other: &NodeView| {
        other.name != node.name
            && other.is_ready()
            && !Exclude.is_on(other)
            && !draft
                .peers()
                .any(|it| it.is_acting() && it.node_name() == other.name)
    };
    match Exclude.is_on(node) {
        true => Exclude.owner(node).is_some(),
        false => draft.fleet.nodes().any(|it| takes_over(it)),
    }
}

/// The delay runs from when the label is seen on the Node, so it is never short.
pub fn exclude(draft: &mut Draft) -> Flow {
    if draft.attempt.drain.drained_at.is_some() || !is_wanted(draft) {
        return Continue(());
    }
    if let Some(patch) = node::apply_patches(draft, draft.node, &[Exclude]) {
        draft.progress().excluded_at = None;
        draft.pass_gates(Checkpoint::Cordon)?;
        return draft.act(Action::PatchNode(patch));
    }
    let now = draft.now;
    draft.progress().excluded_at.get_or_insert(now);
    Continue(())
}
