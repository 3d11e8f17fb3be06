//! Keeping Longhorn's data.

use std::ops::ControlFlow::Continue;

use noderepair_api::LonghornPolicy;
use noderepair_provisioning::deletion::is_in_service;
use noderepair_runtime::known;
use noderepair_teardown::longhorn::Host;

use crate::{Flow, Query, Repair};

pub fn host<'a, A>(repair: &Repair<'a>) -> Flow<A, &'a Host> {
    known(repair.facts.longhorn.as_ref(), Query::Longhorn)
}

/// Why the machine's replicas forbid deleting it, if they do. A copy on a node that is being retired
/// too does not count, or each of the two would be deleted for the other's sake.
pub fn replicas_to_keep<A>(repair: &Repair) -> Flow<A, Option<String>> {
    let is_retiring = |node: &str| {
        repair
            .peers()
            .any(|it| it.node_name() == node && it.is_acting() && it.state().committed())
    };
    Continue(
        host(repair)?
            .reason_to_keep(|node| is_in_service(repair.fleet, node) && !is_retiring(node)),
    )
}

/// Whether the node's replicas are yet to be moved away, if it is retired. Longhorn moves none from a
/// node that is not Ready.
pub fn awaits_evacuation(repair: &Repair) -> bool {
    repair.cleanup_policy().longhorn == LonghornPolicy::Evacuate
        && repair.node.is_some_and(|it| it.is_ready())
        && !repair.status.committed()
        && repair.attempt.drain.evacuated_at.is_none()
}
