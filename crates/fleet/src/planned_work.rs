//! What holds back all of a set's planned work.

use std::sync::Arc;

use noderepair_api::conditions::some_of;
use noderepair_api::{NodeRepair, Phase, Reason, Time};

use crate::{SetState, Wait};

/// The Maintenance repair whose failure has stopped the set's planned work, if one has.
pub fn stopped_by<'a>(set: &str, repairs: &'a [Arc<NodeRepair>]) -> Option<&'a NodeRepair> {
    let has_failed = |it: &&NodeRepair| {
        let outcome = it.state().outcome.as_ref().map(|it| it.phase);
        it.is_maintenance()
            && it.set_name() == set
            && outcome == Some(Phase::Failed)
            && !it.state().is_over()
    };
    repairs
        .iter()
        .map(Arc::as_ref)
        .filter(has_failed)
        .min_by_key(|it| it.seniority())
}

/// Why the set's planned work must wait, windows aside, if it must.
pub fn obstacle(set: &SetState, repairs: &[Arc<NodeRepair>], now: Time) -> Option<Wait> {
    let set_name = set.object.metadata.name.as_deref().unwrap_or_default();
    if let Some(failed) = stopped_by(set_name, repairs) {
        let (name, node) = (failed.name(), failed.node_name());
        let message = format!(
            "Planned work has stopped, because node {node} did not come back healthy from a new boot. To see why: noderepair history {node}. To go on with the other nodes: noderepair cancel {name}"
        );
        return Some(Wait::stalled(
            Reason::MaintenanceStopped,
            format!("node {node}"),
            message,
        ));
    }
    set.unhealthy(now).next()?;
    let names = some_of(set.unhealthy(now));
    let message =
        format!("Planned work waits while NodeSet {set_name} has an unhealthy node: {names}.");
    Some(Wait::blocked(
        Reason::NodesUnhealthy,
        "every node to be healthy",
        message,
    ))
}
