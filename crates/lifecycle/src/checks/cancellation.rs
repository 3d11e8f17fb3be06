//! When an uncommitted repair is to be cancelled, and when a failed one lets its node go.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{NodeRepair, Reason, Trigger};
use noderepair_fleet::{Wait, launch_streak};
use noderepair_pods::node_patch::NodePatch;

use super::successor;
use crate::gates::{self, Checkpoint};
use crate::{Flow, Repair};

/// Why the repair is to be cancelled, if it still can be.
pub fn grounds(repair: &Repair) -> Option<(Reason, String)> {
    if repair.status.decision.is_some() || repair.status.outcome.is_some() {
        return None;
    }
    let node = repair.node_name();
    if repair.object.is_deleting() {
        return Some((
            Reason::Deleted,
            "The repair was deleted before it committed.".into(),
        ));
    }
    if let Some(why) = repair.object.withdrawal() {
        return Some((
            Reason::Withdrawn,
            format!("The repair was withdrawn before it committed: {why}"),
        ));
    }
    if repair.recreated_node.is_some_and(|recreated_node| {
        !(repair.is_same_machine(recreated_node) && repair.power_touched())
    }) {
        return Some((
            Reason::NodeGone,
            format!("Node {node} is gone, and the Node that has its name now is another one."),
        ));
    }
    if repair.node.is_none() && repair.is_drained() && !repair.is_health() {
        return Some((Reason::NodeGone, format!("Node {node} was deleted.")));
    }
    if let Some(successor) = superseded_by(repair) {
        return Some((
            Reason::Superseded,
            format!("NodeRepair {successor} has taken over node {node}."),
        ));
    }
    // A node that the set is shedding anyway needs no cure, and no replacement.
    let sheds = |peer: &&NodeRepair| {
        peer.spec.trigger == Trigger::ScaleDown
            && peer.node_uid() == repair.object.node_uid()
            && !peer.phase().is_final()
            && peer.withdrawal().is_none()
            && !peer.spec.dry_run
    };
    if let Some(removal) = repair.peers().find(sheds).filter(|_| {
        matches!(
            repair.object.spec.trigger,
            Trigger::Health | Trigger::Rollout
        ) && !repair.power_touched()
    }) {
        return Some((
            Reason::Superseded,
            format!(
                "NodeRepair {} removes node {node}, as its set is shrinking.",
                removal.name()
            ),
        ));
    }
    let stopped = |set| {
        launch_streak(set, repair.repairs, &repair.status.machine.launches)
            .stop(set)
            .is_some()
    };
    let ailing = repair
        .set_state()
        .is_some_and(|set| !set.findings(node, repair.now).is_empty());
    if repair.object.spec.trigger == Trigger::Rollout
        && ailing
        && !successor::exists(repair)
        && repair.set.is_some_and(stopped)
    {
        return Some((
            Reason::Superseded,
            format!(
                "The rollout has stalled and node {node} is unhealthy, so it is left to a repair that can reboot it."
            ),
        ));
    }
    if let Some(change) = repair.set_change() {
        return Some((Reason::NodeSetChanged, change));
    }
    let recovered = repair.is_health()
        && !repair.power_touched()
        && repair.recovered_at().is_some_and(|time| repair.now >= time);
    recovered.then(|| (Reason::Recovered, format!("Node {node} has recovered.")))
}

/// The repair that has retired the node, or taken it over from this one once this one was idle.
fn superseded_by<'a>(repair: &Repair<'a>) -> Option<&'a str> {
    let uid = &repair.status.target.node_uid;
    let idle_since = repair.status.finished_at.or(repair
        .attempt
        .drain
        .drained_at
        .filter(|_| repair.is_drained()));
    // Handing the cordon over, rather than lifting it, leaves no moment in which pods can arrive.
    let holds_cordon = repair
        .node
        .is_some_and(|node| NodePatch::Cordon.owner(node) == Some(repair.name()));
    let successor = repair
        .peers()
        .filter(|peer| !uid.is_empty() && peer.node_uid() == uid)
        .find(|peer| {
            let retired =
                peer.state().committed() && peer.phase().is_final() && !repair.follows_up(peer);
            let started_at = peer
                .state()
                .attempts
                .iter()
                .find_map(|attempt| attempt.started_at);
            retired || (idle_since.is_some() && started_at >= idle_since && !holds_cordon)
        });
    successor.map(|peer| peer.name())
}

/// A Failed repair holds its node until the node recovers or goes, or a person steps in.
pub fn may_release_node<A>(repair: &Repair) -> Flow<A> {
    // Another repair's efforts do not bring back a healthy node that this one has left down.
    if repair.object.is_deleting()
        || (superseded_by(repair).is_some() && !repair.object.keeps_slot())
    {
        return Continue(());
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
