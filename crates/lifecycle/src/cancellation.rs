//! When an uncommitted repair is to be cancelled, and when a failed one lets its node go.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{NodeRepair, Reason, Step, Trigger};
use noderepair_fleet::{Wait, launch_streak};
use noderepair_pods::node_patch::NodePatch;

use crate::checks::{maintenance, successor};
use crate::gates::{self, Checkpoint};
use crate::{Flow, Repair};

/// Why the repair is to be cancelled, if it still can be.
pub fn reason(repair: &Repair) -> Option<(Reason, String)> {
    if repair.status.decision.is_some() || repair.status.outcome.is_some() {
        return None;
    }
    let (node, trigger) = (repair.node_name(), repair.object.spec.trigger);
    if repair.object.is_deleting() {
        let message = "The repair was deleted before it committed.";
        return Some((Reason::Deleted, message.into()));
    }
    if let Some(why) = repair.object.withdrawal() {
        let message = format!("The repair was withdrawn before it committed: {why}");
        return Some((Reason::Withdrawn, message));
    }
    let has_rebooted = |node| repair.is_same_machine(node) && repair.power_touched();
    if repair.recreated_node.is_some_and(|it| !has_rebooted(it)) {
        let message =
            format!("Node {node} is gone, and the Node that has its name now is another one.");
        return Some((Reason::NodeGone, message));
    }
    if repair.node.is_none() && repair.is_drained() && !repair.is_health() {
        return Some((Reason::NodeGone, format!("Node {node} was deleted.")));
    }
    if let Some(successor) = superseded_by(repair) {
        let message = format!("NodeRepair {successor} has taken over node {node}.");
        return Some((Reason::Superseded, message));
    }
    let waits_to_repair_it = |peer: &&NodeRepair| {
        // Another Drain would cure nothing.
        let only_drains = peer.spec.trigger == Trigger::Manual
            && peer.spec.steps.as_deref() == Some(&[Step::Drain]);
        peer.is_urgent()
            && !only_drains
            && peer.node_uid() == repair.object.node_uid()
            && peer.seniority().0 >= repair.object.seniority().0
            && peer.waits_for(&[Reason::OtherRepairActive])
    };
    if !repair.is_live()
        && repair.object.is_unfinished_drain()
        && let Some(successor) = repair
            .peers()
            .find(waits_to_repair_it)
            .map(NodeRepair::name)
    {
        let message = format!(
            "Node {node} became unreachable before it was drained, so NodeRepair {successor} takes over. Drain it again afterwards, if you still need to."
        );
        return Some((Reason::Superseded, message));
    }
    // A node that the set is removing anyway needs no cure, and no replacement.
    let removes_it = |peer: &&NodeRepair| {
        peer.spec.trigger == Trigger::ScaleDown
            && peer.node_uid() == repair.object.node_uid()
            && !peer.phase().is_final()
            && peer.withdrawal().is_none()
            && !peer.awaits_approval()
            && !peer.spec.dry_run
    };
    if matches!(trigger, Trigger::Health | Trigger::Rollout)
        && !repair.power_touched()
        && let Some(removal) = repair.peers().find(removes_it).map(NodeRepair::name)
    {
        let message = format!("NodeRepair {removal} removes node {node}, as its set is shrinking.");
        return Some((Reason::Superseded, message));
    }
    // Somebody may have their hands in the machine.
    let is_for_work = |peer: &&NodeRepair| {
        peer.node_uid() == repair.object.node_uid()
            && peer.has_drained_for_work()
            && peer.state().outcome.is_none()
    };
    if trigger == Trigger::Health
        && !repair.status.started()
        && let Some(drain) = repair.peers().find(is_for_work).map(NodeRepair::name)
    {
        let message = format!("NodeRepair {drain} has drained node {node} for work.");
        return Some((Reason::Superseded, message));
    }
    let stop = |set| launch_streak(set, repair.repairs, repair.launches()).stop(set);
    if trigger == Trigger::Rollout
        && !repair.findings().is_empty()
        && !successor::exists(repair)
        && repair.set.and_then(stop).is_some()
    {
        let message = format!(
            "The rollout has stalled and node {node} is unhealthy, so it is left to a repair that can reboot it."
        );
        return Some((Reason::Superseded, message));
    }
    if let Some(change) = repair.set_change() {
        return Some((Reason::NodeSetChanged, change));
    }
    if let Some(cancellation) = maintenance::cancellation(repair) {
        return Some(cancellation);
    }
    let recovered = repair.is_health()
        && !repair.power_touched()
        && repair.recovered_at().is_some_and(|time| repair.now >= time);
    recovered.then(|| (Reason::Recovered, format!("Node {node} has recovered.")))
}

/// The repair that has retired the node, or taken it over from this one once this one was idle.
fn superseded_by<'a>(repair: &Repair<'a>) -> Option<&'a str> {
    let uid = &repair.status.target.node_uid;
    let drained_at = (repair.attempt.drain.drained_at).filter(|_| repair.is_drained());
    let idle_since = repair.status.finished_at.or(drained_at);
    // Handing the cordon over, rather than lifting it, leaves no moment in which pods can arrive.
    let holds_cordon = repair.has_patched_target(&[NodePatch::Cordon]);
    let successor = repair.peers().find(|peer| {
        let state = peer.state();
        let retired = state.committed() && state.phase.is_final() && !repair.follows_up(peer);
        let started_at = state.attempts.iter().find_map(|it| it.started_at);
        let took_over = idle_since.is_some() && started_at >= idle_since && !holds_cordon;
        !uid.is_empty() && peer.node_uid() == uid && (retired || took_over)
    });
    successor.map(|peer| peer.name())
}

/// A Failed repair holds its node until the node recovers or goes, or a person steps in.
pub fn may_release_node<A>(repair: &Repair) -> Flow<A> {
    // Another repair's efforts do not bring back a healthy node that this one has left down.
    if repair.object.is_deleting()
        || repair.object.is_cancel_asked()
        || (superseded_by(repair).is_some() && !repair.object.keeps_slot())
    {
        return Continue(());
    }
    // What has cost one node would cost the next, so replacing the node does not let the work go on.
    let has_rebooted = (repair.node).is_some_and(|it| it.boot_id != repair.status.target.boot_id);
    if repair.object.is_maintenance() && repair.set.is_some() && !has_rebooted {
        return Break(Wait::silent().into());
    }
    match (repair.node, repair.recovered_at()) {
        // Until the cache has the failure, the vanished Node would be a new incident.
        (None, _) if repair.fleet.vanished(repair.node_name()).is_some() => {
            Break(Wait::silent().back_off().into())
        }
        (None, _) => Continue(()),
        (Some(_), Some(recovered)) if repair.now >= recovered => {
            gates::check(repair, Checkpoint::Reconcile)
        }
        (Some(_), recovered) => Break(Wait::silent().until(recovered).into()),
    }
}
