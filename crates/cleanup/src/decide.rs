//! The cleanup controller's stages. No I/O and no clock.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{CephClusterNodes, CephPolicy, Duration, LocalVolumePolicy, Reason};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::{group, longhorn, machine, node, quorum, retention, storage};
use noderepair_lifecycle::gates::Checkpoint;
use noderepair_lifecycle::{Owner, Passed, Query, Stage};
use noderepair_runtime::Next;
use noderepair_teardown::ceph;

use crate::{Action, Draft, Flow};

const LONGHORN_PATIENCE: Duration = Duration::minutes(5);

pub fn decide(draft: &mut Draft) -> Flow {
    if !draft.status.committed() || draft.status.outcome.is_some() {
        return Continue(());
    }
    draft.identify()?;
    draft.unless_stopped()?;
    node::confirm_cordoned(draft)?;
    draft.run_stages(|draft, stage| match stage {
        Stage::EtcdMemberRemoved => remove_member(draft),
        Stage::ClusterStatusPruned => deregister(draft),
        Stage::StorageReleased => purge_osds(draft),
        Stage::NodeDeleted => delete_node(draft),
        other => Break(other.unimplemented().into()),
    })
}

/// Done once a fresh list no longer has the member. It is looked for until the machine is fenced.
fn remove_member(draft: &mut Draft) -> Flow<Passed> {
    let now = draft.now;
    if draft.status.target.control_plane && draft.attempt.cleanup.deregistered_at.is_none() {
        if let Some(member) = quorum::member(draft)? {
            if draft.provider_can(|it| it.removes_etcd_member) {
                let message = format!(
                    "etcd still has member {}, which the machine's owner should have removed. If the machine is gone, remove the member with etcdctl.",
                    member.label()
                );
                let wait = Wait::blocked(Reason::ControlPlaneBusy, "the member's removal", message);
                return Break(wait.back_off().into());
            }
            if draft.status.target.fence_first {
                machine::confirm_fenced(draft)?;
            }
            group::confirm_retirable(draft)?;
            node::confirm_drained(draft)?;
            draft.pass_gates(Checkpoint::RemoveMember)?;
            let transferee = quorum::transferee(draft)?;
            return draft
                .act(transferee.map_or(Action::RemoveMember(member.id), Action::MoveLeader));
        }
        draft.progress().member_removed_at.get_or_insert(now);
    }
    Continue(match draft.status.target.etcd_member_id.as_str() {
        "" => Passed::not_needed("The node has no etcd member."),
        id => Passed::Done(format!("etcd no longer has member {id}.")),
    })
}

/// Removes what kubeadm and k3s remember of a fenced node. They go by name, so a re-created Node's are left.
fn deregister(draft: &mut Draft) -> Flow<Passed> {
    if Stage::ClusterStatusPruned.is_empty(draft) {
        return Continue(Passed::not_needed("kubeadm keeps no record of a worker."));
    }
    let now = draft.now;
    if draft.attempt.cleanup.deregistered_at.is_none() {
        if draft.attempt.machine.released_at.is_none() {
            return Break(Owner::Machine.must("fence the machine").into());
        }
        if draft.recreated_node.is_none() {
            return draft.act(Action::Deregister);
        }
        draft.progress().deregistered_at = Some(now);
    }
    Continue(match draft.attempt.cleanup.cluster_status_flaw.as_str() {
        "" => Passed::Done("Neither kubeadm nor k3s has a record of the retired node.".into()),
        flaw => Passed::Skipped(
            Reason::ClusterStatusUnparsable,
            format!("ClusterStatus in kube-system/kubeadm-config was left untouched: {flaw}"),
        ),
    })
}

/// Purges the OSDs of a fenced machine, if `cleanup` allows.
fn purge_osds(draft: &mut Draft) -> Flow<Passed> {
    let (facts, policy, now) = (draft.facts, draft.cleanup_policy(), draft.now);
    // A cloud controller may delete the Node as soon as its machine has gone.
    if !Stage::StorageReleased.is_passed(draft) {
        record_volumes(draft)?;
    }
    if policy.ceph != CephPolicy::Keep
        && draft.attempt.cleanup.purged_at.is_none()
        && !draft.is_disposing()
    {
        storage::discover_all_osds(draft)?;
        if !draft.status.target.osds.is_empty() {
            let edit_cluster = policy.ceph_cluster_nodes == CephClusterNodes::Remove
                && draft.recreated_node.is_none();
            let progress = ceph::purge(draft.target(), edit_cluster, &facts.ceph);
            // Waiting for Ceph may take days, and costs the provider nothing. Each change needs a fresh
            // fence, and so does an OSD that is up, as somebody may have started the machine again.
            if matches!(progress, Break(Next::Act(_))) || facts.ceph.sees_up(&draft.status.target) {
                machine::confirm_fenced(draft)?;
            }
            progress.map_break(|next| next.map(Query::Ceph, Action::Ceph))?;
            draft.progress().purged_at = Some(now);
        }
    }
    Continue(match storage::osds_to_keep(draft) {
        _ if draft.attempt.cleanup.purged_at.is_some() => {
            Passed::Done("The node's OSDs are purged from Ceph.".into())
        }
        Some(why) => {
            let message = format!("Nothing is purged from the machine, because {why}.");
            Passed::Skipped(Reason::Kept, message)
        }
        None => Passed::not_needed("The node has no known Ceph OSDs to purge."),
    })
}

fn discards_claims(draft: &Draft) -> bool {
    draft.cleanup_policy().local_volumes == LocalVolumePolicy::Discard
        && draft.attempt.cleanup.claims_deleted_at.is_none()
}

/// Once the Node is gone, a volume under its name may be a successor's.
fn record_volumes(draft: &mut Draft) -> Flow {
    if discards_claims(draft) && draft.node.is_some() {
        draft.target().local_volumes = retention::local_volumes(draft)?;
    }
    Continue(())
}

/// A group that deletes its machines may launch a successor of the same name, which must not inherit
/// the Node. There it goes before the machine, and this stage comes back for the claims.
fn delete_node(draft: &mut Draft) -> Flow<Passed> {
    let passed = Passed::Done(format!("Node {} is gone.", draft.node_name()));
    let (is_disposed, now) = (draft.attempt.machine.disposed_at.is_some(), draft.now);
    if draft.attempt.cleanup.retired_at.is_some() || (draft.is_disposing() && !is_disposed) {
        return Continue(passed);
    }
    if draft.node.is_some() && !is_disposed {
        node::await_released_volumes(draft)?;
        retention::check_group_may_delete(draft)?;
    }
    record_volumes(draft)?;
    if is_disposed && discards_claims(draft) && !draft.status.target.local_volumes.is_empty() {
        return draft.act(Action::DiscardClaims);
    }
    let Some(node) = draft.node else {
        let is_forgotten = forget_longhorn_node(draft)?;
        draft.progress().retired_at = is_disposed.then_some(now);
        return Continue(if is_forgotten {
            passed
        } else {
            Passed::Done(format!(
                "Node {} is gone. Longhorn's Node of that name is left: delete it in Longhorn.",
                draft.node_name()
            ))
        });
    };
    if node.deleting {
        let name = &node.name;
        let message = format!(
            "Node {name} is being deleted, and waits for the finalizers {}.",
            noderepair_api::conditions::some_of(&node.finalizers)
        );
        let wait = Wait::progress(Reason::DeletingNode, "the Node's finalizers", message);
        return Break(wait.into());
    }
    if !is_disposed || !draft.attempt.machine.machine_kept.is_empty() {
        machine::confirm_fenced(draft)?;
    }
    draft.act(Action::DeleteNode)
}

/// Longhorn takes a later node of this name for the same one, and finds its disk changed. The record
/// of a last replica stays, since that is the way back to the data.
fn forget_longhorn_node(draft: &mut Draft) -> Flow<bool> {
    if draft.recreated_node.is_some() {
        return Continue(true);
    }
    let (host, now) = (longhorn::host(draft)?, draft.now);
    if host.node.is_none() || longhorn::replicas_to_keep(draft)?.is_some() {
        return Continue(true);
    }
    // A successor may be waiting for this stage.
    let deadline = *draft.progress().longhorn_since.get_or_insert(now) + LONGHORN_PATIENCE;
    if now >= deadline {
        return Continue(false);
    }
    let refusal = match draft.act_on(host.forget().map(Action::Longhorn)) {
        Break(Next::Wait(refusal)) => refusal.message,
        other => other.map_continue(|()| String::new())?,
    };
    let message = format!(
        "Waiting for Longhorn to remove its own Node {}. {refusal}",
        draft.node_name()
    );
    Break(
        Wait::progress(Reason::DeletingNode, "Longhorn", message.trim_end())
            .poll()
            .ends_at(deadline)
            .into(),
    )
}
