//! The stages Fenced and PodsReleased: no pod is released until the machine is off.

use std::ops::ControlFlow::Continue;

use noderepair_api::Step;
use noderepair_lifecycle::checks::{group, machine, node, quorum};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Owner, Passed, Query, Stage};
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::known;

use super::{membership, power};
use crate::{Action, Draft, Flow};

pub fn fenced(draft: &mut Draft) -> Flow<Passed> {
    let record = &draft.attempt.machine;
    if record.power_on.is_some() {
        return Continue(power::powered_on());
    }
    // After the release, the machine is looked at again only if cleanup has found it running.
    let is_past = record.released_at.is_some()
        && match record.disposed_at {
            Some(_) if draft.node.is_none() || record.machine_kept.is_empty() => true,
            None if draft.is_disposing() => true,
            _ => {
                Stage::Fenced.is_passed(draft)
                    && record.fenced_at.is_some()
                    && !Owner::Machine.is_awaited(&draft.status)
            }
        };
    if draft.attempt.step == Step::PowerCycle {
        if machine::find(draft)?.is_none() {
            return Continue(power::machine_gone());
        }
        if record.fenced_at.is_none() && record.power_off.is_none() {
            node::confirm_drained(draft)?;
            draft.pass_gates(Checkpoint::Fence)?;
            power::note_boot(draft);
        }
    } else if !is_past {
        group::confirm_retirable(draft)?;
        // A node that has come back since the commit gets its drain after all.
        node::confirm_drained(draft)?;
        quorum::confirm_removed(draft)?;
        // A group would delete a member that it found stopped, data and all.
        if !draft.group_deletes() {
            membership::leave(draft)?;
        }
    }
    if !is_past {
        power::fence(draft)?;
    }
    let message = "The machine is off or gone, or is assumed to be powered off.";
    Continue(Passed::Done(message.into()))
}

pub fn pods_released(draft: &mut Draft) -> Flow<Passed> {
    let now = draft.now;
    if draft.attempt.machine.released_at.is_none() {
        if draft.attempt.step == Step::PowerCycle && machine::find(draft)?.is_none() {
            return Continue(power::machine_gone());
        }
        power::fence(draft)?;
        let taint = node::apply_patches(draft, draft.node, &[NodePatch::OutOfService]);
        draft.act_on(taint.map(Action::PatchNode))?;
        // Pods name their node by name only, so under a re-created Node they are that one's.
        if draft.recreated_node.is_none() {
            let pods = known(draft.facts.pods.as_ref(), Query::Pods)?.iter();
            let movable = pods.filter(|pod| !pod.is_node_bound());
            let pods: Vec<_> = movable.map(|pod| pod.id.clone()).collect();
            draft.act_on((!pods.is_empty()).then_some(Action::Release(pods)))?;
        }
    }
    draft.progress().released_at.get_or_insert(now);
    let message = "The node's pods are deleted, and free to start elsewhere.";
    Continue(Passed::Done(message.into()))
}
