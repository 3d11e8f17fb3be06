//! The stages Fenced and PodsReleased: no pod is released until the machine is off.

use std::ops::ControlFlow::Continue;

use noderepair_api::Step;
use noderepair_lifecycle::checks::{group, machine, node, quorum};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Owner, Passed, Query, Stage};
use noderepair_pods::PodRef;
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::known;

use super::{membership, power};
use crate::{Action, Draft, Flow};

pub fn fenced(draft: &mut Draft) -> Flow<Passed> {
    let record = &draft.attempt.machine;
    if record.power_on.is_some() {
        return Continue(power::powered_on());
    }
    // After the release, the machine is looked at again only if cleanup has found it running.
    let is_past = record.released_at.is_some()
        && match record.disposed_at {
            Some(_) if draft.node.is_none() || record.machine_kept.is_empty() => true,
            None if draft.is_disposing() => true,
            _ => {
                Stage::Fenced.is_passed(draft)
                    && record.fenced_at.is_some()
                    && !Owner::Machine.is_awaited(&draft.status)
            }
        };
    if draft.attempt.step == Step::PowerCycle {
        if machine::is_gone(draft)? {
            return Continue(power::machine_gone());
        }
        if record.fenced_at.is_none() && record.power_off.is_none() {
            node::confirm_drained(draft)?;
            // No slot is taken while it waits for a person.
            machine::can_fence(draft)?;
            draft.pass_gates(Checkpoint::Fence)?;
            power::note_boot(draft);
        }
    } else if !is_past {
        group::confirm_retirable(draft)?;
        // A node that has come back since the commit gets its drain after all.
        node::confirm_drained(draft)?;
        if !draft.status.target.fence_first {
            quorum::confirm_removed(draft)?;
        }
        // A group would delete a member that it found stopped, data and all.
        if !draft.group_deletes() {
            membership::leave(draft, power::fence)?;
        }
    }
    if !is_past {
        power::fence(draft)?;
    }
    let message = "The machine is off or gone, or is assumed to be powered off.";
    Continue(Passed::Done(message.into()))
}

pub fn pods_released(draft: &mut Draft) -> Flow<Passed> {
    let now = draft.now;
    if draft.attempt.machine.released_at.is_none() {
        if draft.attempt.step == Step::PowerCycle && machine::is_gone(draft)? {
            return Continue(power::machine_gone());
        }
        power::fence(draft)?;
        release(draft, Action::Release)?;
    }
    draft.progress().released_at.get_or_insert(now);
    let message = "The node's pods are deleted, and free to start elsewhere.";
    Continue(Passed::Done(message.into()))
}

/// The caller has seen the machine off or gone in this reconcile, or may assume so.
pub fn release(draft: &Draft, action: fn(Vec<PodRef>) -> Action) -> Flow {
    let taint = node::apply_patches(draft, draft.node, &[NodePatch::OutOfService]);
    draft.act_on(taint.map(Action::PatchNode))?;
    // Pods name their node by name only, so under a re-created Node they are that one's.
    if draft.recreated_node.is_none() {
        let pods = known(draft.facts.pods.as_ref(), Query::Pods)?.iter();
        let movable = pods.filter(|pod| !pod.is_node_bound());
        let pods: Vec<_> = movable.map(|pod| pod.id.clone()).collect();
        draft.act_on((!pods.is_empty()).then(|| action(pods)))?;
    }
    Continue(())
}

#[cfg(test)]
mod tests {
    use noderepair_api::Target;
    use noderepair_lifecycle::scene::{Scene, check, healthy_etcd};
    use noderepair_teardown::etcd::MemberHealth;

    use super::*;
    use crate::MachineController;

    /// Healthy voters, of which the first is the node's and the last leads.
    fn etcd(voters: u64) -> MemberHealth {
        let mut etcd = healthy_etcd(voters);
        (etcd.member_list.cluster_id, etcd.member_list.leader) = (7, Some(voters));
        etcd
    }

    fn server(voters: u64, fence_first: bool) -> Scene {
        Scene::committed("Remove")
            .with("/target/controlPlane", true)
            .with("/target/etcdMemberID", "1")
            .with("/target/etcdClusterID", "7")
            .with("/target/fenceFirst", fence_first)
            .read(|facts| facts.etcd = Some(Ok(etcd(voters))))
    }

    #[test]
    fn only_a_k3s_server_that_quorum_can_spare_is_fenced_first() {
        for (k3s, member, voters, expected) in [
            (true, "1", 3, true),
            (true, "1", 4, true),
            (true, "1", 2, false),
            (true, "", 3, false),
            (false, "1", 3, false),
        ] {
            let target = Target {
                k3s,
                etcd_member_id: member.into(),
                ..Target::default()
            };
            let found = quorum::fences_first(&target, &etcd(voters).member_list);
            assert_eq!(found, expected, "{k3s} {member} {voters}");
        }
    }

    #[test]
    fn a_member_loses_power_only_in_the_recorded_order_and_with_quorum_to_spare() {
        let off = noderepair_cloud::MachineState::Off;
        check::<MachineController>([
            ("fence first", server(3, true), "PowerOff"),
            ("etcd has shrunk since", server(2, true), "QuorumAtRisk"),
            ("the release waits", server(3, true).machine(off), "done"),
            ("removal first", server(3, false), "done"),
            (
                "a condition alone",
                server(3, false).passed(&[Stage::EtcdMemberRemoved]),
                "the cleanup controller",
            ),
        ]);
    }
}
