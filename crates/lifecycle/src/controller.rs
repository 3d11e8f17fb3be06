//! Wires one of a repair's controllers to the queue and the caches.

use std::sync::Arc;

use noderepair_api::{NodeRepair, NodeRepairStatus, Time};
use noderepair_pods::Drains;
use noderepair_provisioning::{Failure, Machines};
use noderepair_runtime::{Change, Cluster, Controller, Events, Queue};

use crate::draft::Progress;
use crate::{Draft, Facts, Flow, PatchRequest, reconciler, wake};

/// What tells one of the four controllers from the others.
pub trait RepairController: Sized + 'static {
    /// The fields of an attempt that it owns, which also say which controller it is.
    type Progress: Progress;
    type Action: Clone + std::fmt::Debug + PartialEq + Send + Sync;

    /// Works out the next thing to do. No I/O and no clock.
    fn decide(draft: &mut Draft<'_, Self>) -> Flow<Self::Action>;

    /// Makes the call, and no choice of its own. Only the controller's own fields are kept.
    fn act(
        context: &Context,
        repair: &mut NodeRepair,
        action: &Self::Action,
        facts: &mut Facts,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Records the result of an action, and forgets the readings that it outdates.
    fn note(
        _: &mut NodeRepairStatus,
        _: &mut Facts,
        _: &Self::Action,
        _: &Result<(), Failure>,
        _: Time,
    ) {
    }

    /// Takes back the stored intent of an action that was not sent after all.
    fn skip(
        status: &mut NodeRepairStatus,
        facts: &mut Facts,
        action: &Self::Action,
        why: Failure,
        now: Time,
    ) {
        Self::note(status, facts, action, &Err(why), now);
    }

    /// Tells of what a write has changed, beyond the stages that it has passed.
    fn announce(_: &Events, _before: &NodeRepair, _after: &NodeRepair) {}
}

/// What one controller's reconciles share.
pub struct Context {
    pub cluster: Arc<Cluster>,
    pub machines: Arc<Machines>,
    pub drains: Drains,
    /// Held from listing the other repairs until the slot is stored, so that no two take the last one.
    pub(crate) admission: Arc<tokio::sync::Mutex<()>>,
}

impl Context {
    pub async fn patch_node(&self, by: &str, patch: &PatchRequest) -> Result<(), Failure> {
        let PatchRequest { name, what, patch } = patch;
        let patched = self.cluster.patch_node(by, what, name, patch.clone()).await;
        patched.map_err(Failure::of_write)
    }
}

pub fn controller<C: RepairController>(
    cluster: Arc<Cluster>,
    machines: Arc<Machines>,
) -> Controller<NodeRepair> {
    let (owner, queue) = (C::Progress::OWNER, Queue::default());
    let context = Arc::new(Context {
        cluster: cluster.clone(),
        drains: Drains::new(
            cluster.clone(),
            machines.backends.pods.clone(),
            queue.waker(),
        ),
        machines,
        admission: Arc::default(),
    });
    let (listener, waker) = (Arc::downgrade(&context), queue.waker());
    cluster.listen(move |cluster, change| {
        if let Change::Repair {
            before: Some(gone),
            after: None,
        } = change
            && let Some(context) = listener.upgrade()
        {
            context.drains.end(gone.name());
        }
        let affected = wake::affected(owner, cluster, change);
        affected.iter().for_each(|repair| waker.wake(repair.name()));
    });
    let reconcile = move |repair| reconciler::run::<C>(context.clone(), repair);
    Controller::new(
        owner.name(),
        &cluster,
        queue,
        cluster.repairs.clone(),
        reconcile,
    )
}
