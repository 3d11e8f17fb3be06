//! Wires one of a repair's controllers to the queue and the caches.

use std::sync::Arc;

use noderepair_api::NodeRepair;
use noderepair_pods::Drains;
use noderepair_provisioning::Machines;
use noderepair_runtime::{Change, Cluster, Controller, Queue};

use crate::owner::Progress;
use crate::{Context, RepairController, reconciler, wake};

pub fn controller<C: RepairController>(
    cluster: Arc<Cluster>,
    machines: Arc<Machines>,
) -> Controller<NodeRepair> {
    let (owner, queue) = (C::Progress::OWNER, Queue::default());
    let pods = machines.backends.pods.clone();
    let context = Arc::new(Context {
        cluster: cluster.clone(),
        drains: Drains::new(cluster.clone(), pods, queue.waker()),
        machines,
        admissions: Default::default(),
    });
    let (listener, waker) = (Arc::downgrade(&context), queue.waker());
    cluster.listen(move |cluster, change| {
        if let Change::Repair { before, after } = change
            && let (Some(gone), None, Some(context)) = (before, after, listener.upgrade())
        {
            context.drains.end(gone.name());
        }
        let affected = wake::affected(owner, cluster, change);
        affected.iter().for_each(|repair| waker.wake(repair.name()));
    });
    let reconcile = move |repair| reconciler::run::<C>(context.clone(), repair);
    let store = cluster.repairs.clone();
    Controller::new(owner.name(), &cluster, queue, store, reconcile)
}
