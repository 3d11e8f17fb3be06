//! Having Longhorn move a node's replicas away before the node is retired.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{LonghornPolicy, Reason, Step};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::{longhorn, successor};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_runtime::unless;
use noderepair_teardown::longhorn::Host;

use crate::{Action, Draft, Flow};

pub fn evacuate(draft: &mut Draft) -> Flow {
    if !draft.attempt.step.retires() || !longhorn::awaits_evacuation(draft) {
        return Continue(());
    }
    let (host, node, now) = (longhorn::host(draft)?, draft.node_name(), draft.now);
    confirm_readable(host)?;
    // Such a group launches the successor last, so there may be nowhere for the other replicas to go.
    let is_enough = draft.group_deletes()
        && draft.attempt.step == Step::Replace
        && longhorn::replicas_to_keep(draft)?.is_none();
    // Even an empty node is closed to new replicas.
    if let Some(request) = host.evacuate(draft.name()).filter(|_| !is_enough) {
        successor::confirm_ready(draft)?;
        draft.pass_gates(Checkpoint::Evict)?;
        draft.progress().evacuating = true;
        return draft.act(Action::Longhorn(request));
    }
    if is_enough || host.replicas.is_empty() {
        draft.progress().evacuated_at = Some(now);
        return Continue(());
    }
    let message = format!(
        "Waiting for Longhorn to move the replicas of {} away from node {node}.",
        host.volumes()
    );
    Break(
        Wait::progress(Reason::EvacuatingReplicas, "Longhorn's replicas", message)
            .poll()
            .into(),
    )
}

/// The policy counts too, as a repair that was restored from a backup has no record of its request.
pub fn take_back(draft: &Draft) -> Flow {
    let may_have_asked = draft.attempt.drain.evacuating
        || (draft.attempt.step.retires()
            && draft.cleanup_policy().longhorn == LonghornPolicy::Evacuate);
    if !may_have_asked || draft.status.committed() {
        return Continue(());
    }
    let host = longhorn::host(draft)?;
    if draft.attempt.drain.evacuating {
        confirm_readable(host)?;
    }
    draft.act_on(host.take_back(draft.name()).map(Action::Longhorn))
}

fn confirm_readable(host: &Host) -> Flow {
    unless(host.unreadable.as_ref().map(|why| {
        let message =
            format!("cleanup.longhorn is Evacuate, but Longhorn's objects cannot be read: {why}");
        Wait::blocked(Reason::ApiUnavailable, "Longhorn's replicas", message).back_off()
    }))
}
