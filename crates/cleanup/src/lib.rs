//! The cleanup controller: it removes a retired node from etcd, kubeadm or k3s, Ceph and Kubernetes.
//!
//! It acts only on a committed repair. It owns the conditions `EtcdMemberRemoved`,
//! `ClusterStatusPruned`, `StorageReleased` and `NodeDeleted`, and the finalizer
//! `noderepair.dev/cleanup`, which stays until a committed retirement has finished.

mod act;
mod decide;
#[cfg(test)]
mod tests;

use noderepair_api::{CleanupProgress, NodeRepair, NodeRepairStatus};
use noderepair_lifecycle::{Context, Facts, RepairController, Reply};
use noderepair_provisioning::Failure;
use noderepair_teardown::{ceph, longhorn};

pub struct CleanupController;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    MoveLeader(u64),
    RemoveMember(u64),
    /// Removes the node's entry from kubeadm's ClusterStatus, and its k3s password.
    Deregister,
    Ceph(ceph::Action),
    DiscardClaims,
    DeleteNode,
    Longhorn(longhorn::Action),
}

type Draft<'a> = noderepair_lifecycle::Draft<'a, CleanupController>;
type Flow<T = ()> = noderepair_lifecycle::Flow<Action, T>;

impl RepairController for CleanupController {
    type Progress = CleanupProgress;
    type Action = Action;

    fn decide(draft: &mut Draft) -> Flow {
        decide::decide(draft)
    }

    async fn act(
        context: &Context,
        repair: &mut NodeRepair,
        action: &Action,
        facts: &mut Facts,
    ) -> Result<(), Failure> {
        act::act(context, repair, action, facts).await
    }

    fn note(status: &mut NodeRepairStatus, _: &mut Facts, reply: &Reply<Action>) {
        let Some(attempt) = status.attempts.last_mut().filter(|_| reply.result.is_ok()) else {
            return;
        };
        match reply.action {
            Action::Deregister => attempt.cleanup.deregistered_at = Some(reply.at),
            Action::DiscardClaims => attempt.cleanup.claims_deleted_at = Some(reply.at),
            _ => {}
        }
    }
}
