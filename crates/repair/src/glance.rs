//! A drain is woken several times for each pod. The caches can tell which of those change nothing.

use noderepair_api::NodeRepair;
use noderepair_fleet::Wait;
use noderepair_runtime::Next;

use crate::controller::Context;
use crate::decide::{Decision, Facts, Query};
use crate::observe::observe;

/// The wait that a draining repair's status already shows, if the caches lead to it again. Only
/// doing nothing is ever decided here: a cache that is behind wakes the repair when it catches up.
pub(crate) async fn unchanged_wait(context: &Context, repair: &NodeRepair) -> Option<Wait> {
    let (cluster, mut facts) = (&context.cluster, Facts::default());
    loop {
        let Decision { status, next } = context.decide(repair, &facts);
        match next? {
            Next::Observe(Query::Node(name)) => {
                let node = cluster.fleet().node(&name)?.as_ref().clone();
                facts.nodes.insert(name, Ok(Some(node)));
            }
            Next::Observe(Query::Set(name)) => {
                let set = cluster.fleet().set(&name)?.object.as_ref().clone();
                facts.sets.insert(name, Ok(Some(set)));
            }
            Next::Observe(query @ Query::Workload) => {
                observe(context, repair, &query, &mut facts).await
            }
            Next::Wait(wait) if facts.workload.is_some() && status == *repair.state() => {
                return Some(wait);
            }
            _ => return None,
        }
    }
}
