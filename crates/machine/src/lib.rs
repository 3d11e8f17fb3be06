//! The machine controller: it reboots, fences, launches and deletes machines, and releases the pods
//! of a fenced one.
//!
//! It owns the conditions `Rebooted`, `Fenced`, `PodsReleased`, `ReplacementReady`, `MachineDeleted`
//! and `MachineKept`. Its finalizer `noderepair.dev/machine` stays until the power is restored and any
//! surplus machine is given back. Releasing pods is here, in the same queue as the power, so that a
//! force-delete cannot race the power-on of a cancel.

mod act;
mod decide;
mod note;
#[cfg(test)]
mod tests;

use kube::Resource;
use noderepair_api::{MachineProgress, NodeRepair, NodeRepairStatus, Reason};
use noderepair_cloud::PowerAction;
use noderepair_lifecycle::{Context, Facts, PatchRequest, RepairController, Reply};
use noderepair_pods::PodRef;
use noderepair_provisioning::{Failure, launch};
use noderepair_runtime::Events;

pub struct MachineController;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    PatchNode(PatchRequest),
    /// Deletes the pods of a fenced node at once.
    Release(Vec<PodRef>),
    /// The same, ahead of the stages, for a machine that was found off or gone.
    ReleaseEarly(Vec<PodRef>),
    /// Has another etcd member lead, before this one loses its power.
    MoveLeader(u64),
    /// Ends a Reboot's wait: a reboot, a reset, or power for a machine that is off.
    Restart(PowerAction),
    CreateRebootPod,
    DeleteRebootPod,
    PowerOff,
    PowerOn,
    DeleteMachine,
    /// Deletes a machine that will not stop.
    ForceDelete,
    SuspendAutoHealing(bool),
    /// Grows the group to this size.
    ResizeGroup(u32),
    /// Takes back a growth that launched nothing.
    ShrinkGroup(u32),
    LeaveGroup {
        shrink: bool,
    },
    /// About the launch with this token.
    Launch(String, launch::Action),
}

type Draft<'a> = noderepair_lifecycle::Draft<'a, MachineController>;
type Flow<T = ()> = noderepair_lifecycle::Flow<Action, T>;

impl RepairController for MachineController {
    type Progress = MachineProgress;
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

    fn note(status: &mut NodeRepairStatus, facts: &mut Facts, reply: &Reply<Action>) {
        note::note(status, facts, reply);
    }

    fn announce(events: &Events, before: &NodeRepair, after: &NodeRepair) {
        let failed = |it: &NodeRepair| {
            it.state()
                .machine
                .reboot_pod
                .clone()
                .filter(|it| it.failed_at.is_some())
        };
        if let (None, Some(pod)) = (failed(before), failed(after)) {
            let message = format!("Pod {} did not reboot the node: {}", pod.name, pod.message);
            tracing::warn!(repair = after.name(), "{message}");
            events.warning(after.object_ref(&()), "RebootPodFailed", &message);
        }
        let released = |it: &NodeRepair| it.state().attempts.last()?.machine.released_early_at;
        if released(before).is_none() && released(after).is_some() {
            let message = "The machine is off or gone, so the node's pods are deleted, and free to start elsewhere.";
            tracing::info!(repair = after.name(), "{message}");
            events.normal(after.object_ref(&()), "PodsReleased", message);
        }
        for launch in after.launches().iter().filter(|it| !it.kept.is_empty()) {
            if (before.launches().iter())
                .any(|was| was.token == launch.token && was.kept.is_empty())
            {
                let message = format!(
                    "The unwanted machine {} is not deleted, because {}.",
                    launch.name, launch.kept
                );
                tracing::warn!(repair = after.name(), "{message}");
                events.warning(after.object_ref(&()), Reason::Kept, &message);
            }
        }
    }
}
