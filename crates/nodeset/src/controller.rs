//! Wires the set's reconciler to the queue and the caches.

use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::{Duration, Launch, NodeSet};
use noderepair_fleet::NodeView;
use noderepair_provisioning::Machines;
use noderepair_runtime::{Change, Cluster, Controller, Queue};

use crate::context::Context;
use crate::readiness::Readiness;
use crate::reconciler;
use crate::scans::Scans;

pub fn controller(
    cluster: Arc<Cluster>,
    machines: Arc<Machines>,
    scan_interval: Duration,
) -> Controller<NodeSet> {
    let (queue, readiness) = (Queue::default(), Arc::<Readiness>::default());
    let context = Arc::new(Context {
        cluster: cluster.clone(),
        scans: Scans::new(cluster.clone(), machines.clone(), scan_interval),
        machines,
        readiness: readiness.clone(),
        lost_hosts: Default::default(),
    });
    let waker = queue.waker();
    cluster.listen(move |cluster, change| {
        let wake = |which: &dyn Fn(&NodeSet) -> bool| {
            for set in cluster.sets.state_filter(which) {
                waker.wake(&set.name_any());
            }
        };
        match change {
            Change::Node { node, sets } => {
                wake(&|set| sets.contains(&set.name_any()) || concerns(set, node))
            }
            Change::Breaker(set) => waker.wake(set),
            Change::Repair { before, after } => before
                .iter()
                .chain(after)
                .for_each(|repair| waker.wake(repair.set_name())),
            Change::Everything => wake(&|_| true),
            Change::Secret => {
                readiness.forget();
                wake(&|_| true);
            }
        }
    });
    let reconcile = move |set| reconciler::run(context.clone(), set);
    Controller::new("nodeset", &cluster, queue, cluster.sets.clone(), reconcile)
}

/// Whether a node that is no member matters to a set: as a machine that it launched, or for version skew.
fn concerns(set: &NodeSet, node: &NodeView) -> bool {
    let launched = node.annotation(noderepair_api::keys::NODE_SET) == set.metadata.name.as_deref()
        || node.name.starts_with(&set.name_any().replace('.', "-"));
    let made = |launch: &Launch| launch.made(&node.name, &node.provider_id);
    set.spec.template.is_some()
        && (launched || node.is_control_plane() || set.launches().iter().any(made))
}
