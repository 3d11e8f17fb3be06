//! Wires the repair's reconciler to the queue and the caches.

use std::sync::Arc;

use noderepair_api::NodeRepair;
use noderepair_pods::Drains;
use noderepair_provisioning::Machines;
use noderepair_runtime::{Change, Cluster, Controller, Queue, Settled};

use crate::decide::{Decision, Facts, Snapshot, decide};
use crate::{reconciler, wake};

pub(crate) struct Context {
    pub cluster: Arc<Cluster>,
    pub machines: Arc<Machines>,
    pub drains: Drains,
    pub settled: Settled<NodeRepair>,
    /// Held from listing the other repairs until the slot is stored, so that no two take the last one.
    pub admission: Arc<tokio::sync::Mutex<()>>,
}

impl Context {
    pub fn decide(&self, repair: &NodeRepair, facts: &Facts) -> Decision {
        let repairs = self.cluster.cached_repairs();
        decide(&Snapshot {
            repair,
            fleet: &self.cluster.fleet(),
            repairs: &repairs,
            facts,
            now: self.cluster.now(),
            own_node: self.cluster.leadership.node.as_deref(),
            entropy: self.cluster.entropy(),
        })
    }
}

pub fn controller(cluster: Arc<Cluster>, machines: Arc<Machines>) -> Controller<NodeRepair> {
    let queue = Queue::default();
    let waker = queue.waker();
    let drains = Drains::new(
        cluster.clone(),
        machines.backends.pods.clone(),
        queue.waker(),
    );
    let context = Arc::new(Context {
        cluster: cluster.clone(),
        machines,
        drains,
        settled: Settled::new(cluster.repairs.clone()),
        admission: Arc::default(),
    });
    let listener = Arc::downgrade(&context);
    cluster.listen(move |cluster, change| {
        if let (
            Change::Repair {
                before: Some(gone),
                after: None,
            },
            Some(context),
        ) = (change, listener.upgrade())
        {
            context.drains.end(gone.name());
        }
        wake::affected(cluster, change)
            .iter()
            .for_each(|repair| waker.wake(repair.name()));
    });
    let reconcile = move |repair| reconciler::run(context.clone(), repair);
    Controller::new(
        queue,
        cluster.repairs.clone(),
        cluster.clock.clone(),
        reconcile,
    )
}
