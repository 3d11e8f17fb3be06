//! Which repairs a change concerns.

use std::sync::Arc;

use noderepair_api::{NodeRepair, Phase, keys, same_machine};
use noderepair_runtime::{Change, Cluster};

/// Whether a reconcile could still have anything to do.
pub(crate) fn is_open(repair: &NodeRepair) -> bool {
    if Cluster::is_stand_in(repair) {
        return false;
    }
    let holds_finalizer = repair
        .metadata
        .finalizers
        .iter()
        .flatten()
        .any(|finalizer| finalizer == keys::FINALIZER);
    !repair.phase().is_final()
        || (repair.phase() == Phase::Failed && repair.state().released_at.is_none())
        || holds_finalizer
        || repair.lacks_record()
}

/// Oldest first.
pub(crate) fn affected(cluster: &Cluster, change: &Change<'_>) -> Vec<Arc<NodeRepair>> {
    let mut repairs = cluster
        .repairs
        .state_filter(|repair| is_open(repair) && concerns(repair, change));
    repairs.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
    repairs
}

/// What other repairs depend on.
fn standing(repair: &NodeRepair) -> impl PartialEq + use<> {
    let status = repair.state();
    (
        (
            status.phase.is_final(),
            status.phase == Phase::Drained,
            status.attempts.len(),
        ),
        (status.slot, status.queued_for, repair.keeps_slot()),
        (repair.is_urgent_and_waiting(), repair.set_name().to_owned()),
    )
}

fn concerns(repair: &NodeRepair, change: &Change<'_>) -> bool {
    match *change {
        Change::Everything | Change::Secret => true,
        Change::Breaker(set) => repair.set_name() == set,
        Change::Node { node, .. } => {
            repair.node_name() == node.name
                || same_machine(&repair.state().target.provider_id, &node.provider_id)
                || repair
                    .launches()
                    .iter()
                    .any(|launch| launch.made(&node.name, &node.provider_id))
        }
        Change::Repair { before, after } => {
            let Some(changed) = after.or(before) else {
                return false;
            };
            if changed.name() == repair.name() {
                // Its own status is the echo of a reconcile that has already run to its end.
                let intent = |it: &NodeRepair| {
                    (
                        it.metadata.uid.clone(),
                        it.metadata.generation,
                        it.is_deleting(),
                        it.withdrawal().is_some(),
                    )
                };
                // The slot may have been freed before the cache showed this repair queuing for it.
                let queues = |it: &NodeRepair| it.state().queued_for;
                // Likewise, a rival on its machine may have ended before the cache showed which that is.
                let has_machine = |it: &NodeRepair| !it.state().target.provider_id.is_empty();
                let finds_machine = !before.is_some_and(has_machine)
                    && after.is_some_and(|it| has_machine(it) && !it.state().started());
                return before.map(intent) != after.map(intent)
                    || finds_machine
                    || (after.and_then(queues).is_some() && before.and_then(queues).is_none());
            }
            let same_node = changed.node_name() == repair.node_name()
                || changed.state().target.overlaps(&repair.state().target);
            let its_surplus = repair
                .launches()
                .iter()
                .any(|launch| launch.removed_by == changed.name());
            let frees_room = |it: &NodeRepair| {
                it.state().slot.is_some()
                    || it.state().queued_for.is_some()
                    || it.keeps_slot()
                    || after.is_none()
            };
            // Only those that queue, or two repairs that each take and yield a slot would wake each other for ever.
            let waits_its_turn =
                repair.state().queued_for.is_some() && before.is_some_and(frees_room);
            let may_yield = repair.state().slot.is_some()
                && repair.phase() == Phase::Draining
                && after.is_some_and(NodeRepair::is_urgent_and_waiting);
            before.map(standing) != after.map(standing)
                && (same_node || its_surplus || waits_its_turn || may_yield)
        }
    }
}
