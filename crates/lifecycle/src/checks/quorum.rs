//! Keeping etcd's majority.
//!
//! Every check here goes by a reading of this very reconcile, in which each voter was asked afresh.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Duration, Launch, NodeRepair, Reason, Step};
use noderepair_cloud::MachineState;
use noderepair_fleet::Wait;
use noderepair_runtime::{known, or_wait, unless};
use noderepair_teardown::etcd::{Disruption, Match, Member, MemberHealth};

use super::machine::{self, Presence};
use crate::{Flow, Owner, Query, Repair};

pub fn member_health<'a, A>(repair: &Repair<'a>) -> Flow<A, &'a MemberHealth> {
    known(repair.facts.etcd.as_ref(), Query::Etcd)
}

/// The node's member, if it has one. Once recorded, it is known by its ID alone.
pub fn member<'a, A>(repair: &Repair<'a>) -> Flow<A, Option<&'a Member>> {
    if !repair.status.target.control_plane {
        return Continue(None);
    }
    let (member_health, name) = (member_health(repair)?, repair.node_name());
    let (target, cluster_id) = (
        &repair.status.target,
        format!("{:x}", member_health.member_list.cluster_id),
    );
    let unmatched = |message: String| {
        Break(
            Wait::stalled(Reason::MemberUnmatched, "one matching etcd member", message)
                .back_off()
                .into(),
        )
    };
    if let Ok(id) = u64::from_str_radix(&target.etcd_member_id, 16) {
        if target.etcd_cluster_id != cluster_id {
            return unmatched(format!(
                "Node {name} was a member of etcd cluster {}, but cluster {cluster_id} answers now.",
                target.etcd_cluster_id
            ));
        }
        return Continue(
            member_health
                .member_list
                .member(id)
                .or_else(|| rejoined(repair, member_health)),
        );
    }
    match member_health.member_list.matching(name, &target.addresses) {
        // A member that was not there at the commit is some successor's.
        _ if repair.status.committed() => Continue(None),
        Match::One(id) => Continue(member_health.member_list.member(id)),
        Match::Ambiguous(why) => unmatched(format!(
            "The etcd member of node {name} is in doubt: {why}. Check the members with etcdctl, and remove one only if it is dead."
        )),
        Match::None if should_have_member(repair, member_health) => {
            let members: Vec<_> = member_health
                .member_list
                .members
                .iter()
                .map(Member::label)
                .collect();
            unmatched(format!(
                "No etcd member matches node {name} by name or by address ({}). The members are {}. If its member was removed by \
                     hand, delete the Node as well; if etcd is external, give its endpoints beside the etcd credentials.",
                target.addresses.join(", "),
                members.join(", ")
            ))
        }
        Match::None => Continue(None),
    }
}

/// A k3s server whose member is removed while it runs joins again, under a new ID.
fn rejoined<'a>(repair: &Repair<'a>, member_health: &'a MemberHealth) -> Option<&'a Member> {
    let still_ours = repair.status.committed()
        && repair.attempt.cleanup.deregistered_at.is_none()
        && repair.recreated_node.is_none();
    match member_health
        .member_list
        .matching(repair.node_name(), &repair.status.target.addresses)
    {
        Match::One(id) if still_ours => member_health
            .member_list
            .member(id)
            .filter(|member| member.name.starts_with(repair.node_name())),
        _ => None,
    }
}

fn should_have_member(repair: &Repair, member_health: &MemberHealth) -> bool {
    // k3s removes the member with the Node, and a new machine may never have added one.
    repair
        .node
        .is_some_and(|node| !repair.status.surplus && member_health.expects_member_on(node))
}

/// Whether the control plane could bear the step, as far as can be told before it starts.
pub fn check_step<A>(repair: &Repair, step: Step) -> Flow<A> {
    match step {
        Step::Drain => check_majority(repair),
        Step::Reboot | Step::PowerCycle => check(repair, Disruption::Stop),
        Step::Remove => check(repair, Disruption::Remove),
        Step::Replace if repair.group_deletes() => check(repair, Disruption::Remove),
        // The replacement joins first, so that this one is no longer the last when it leaves.
        Step::Replace => match member(repair)? {
            Some(member) if member_health(repair)?.member_list.members.len() > 1 => {
                check_members(repair, Some(member), Disruption::Remove)
            }
            _ => check_majority(repair),
        },
    }
}

fn check_majority<A>(repair: &Repair) -> Flow<A> {
    member(repair)?;
    check_members(repair, None, Disruption::Stop)
}

pub fn check<A>(repair: &Repair, disruption: Disruption) -> Flow<A> {
    let member = member(repair)?;
    check_members(repair, member, disruption)?;
    let name = repair.node_name();
    let serves = |node: &noderepair_fleet::NodeView| node.runs_api_server() && node.is_ready();
    // If this node is the only one that may be answering, it is the one answering us.
    if repair.node.is_some_and(|node| node.runs_api_server())
        && !repair
            .fleet
            .nodes()
            .any(|other| other.name != name && serves(other))
    {
        let message = format!(
            "No control-plane node other than {name} is Ready. Add or mend one, or use the step Replace."
        );
        return Break(
            Wait::stalled(
                Reason::LastControlPlane,
                "another control-plane node",
                message,
            )
            .back_off()
            .into(),
        );
    }
    Continue(())
}

fn check_members<A>(repair: &Repair, member: Option<&Member>, disruption: Disruption) -> Flow<A> {
    if !repair.status.target.control_plane {
        return Continue(());
    }
    let verdict = member_health(repair)?
        .member_list
        .check(member.map(|member| member.id), disruption);
    unless(verdict.err().map(|why| {
        let message = format!("{}.", why.trim_end_matches('.'));
        Wait::blocked(Reason::QuorumAtRisk, "etcd quorum", message).back_off()
    }))
}

/// The member that is to lead etcd, if the node's own leads now and is about to go.
pub fn transferee<A>(repair: &Repair) -> Flow<A, Option<u64>> {
    let Some(member) = member(repair)? else {
        return Continue(None);
    };
    let member_list = &member_health(repair)?.member_list;
    Continue(
        member_list
            .transferee(member.id)
            .filter(|_| member_list.leader == Some(member.id)),
    )
}

/// A missed probe is no death. Done once the machine is off, or the member has stayed unhealthy.
pub fn confirm_dead<A>(repair: &Repair, member: &Member) -> Flow<A> {
    let is_running = repair.attempt.step == Step::Replace
        && repair.attempt.given_up.is_empty()
        && repair.status.started();
    if !is_running {
        return Continue(());
    }
    match machine::presence(repair)? {
        Presence::Gone => return Continue(()),
        Presence::Here(machine) if machine.state == MachineState::Off => return Continue(()),
        _ => {}
    }
    let since = repair.attempt.member_unhealthy_since.unwrap_or(repair.now);
    let dead_at = repair.deadline(
        since,
        Duration::seconds(if repair.is_live() { 30 } else { 10 }),
    );
    let message = format!(
        "etcd member {} failed a probe. If it passes none until {}, it is removed before its successor joins.",
        member.label(),
        moment(dead_at)
    );
    let wait = Wait::progress(Reason::Stabilizing, "the etcd member to answer", message);
    unless((repair.now < dead_at).then(|| wait.poll().until(dead_at)))
}

/// Whether a new control-plane machine could join now.
pub fn check_join<A>(repair: &Repair) -> Flow<A> {
    if !repair.status.target.control_plane {
        return Continue(());
    }
    if repair.status.committed() && repair.attempt.cleanup.deregistered_at.is_none() {
        let message = format!(
            "The replacement joins once node {} has left the control plane.",
            repair.node_name()
        );
        return Break(Wait::progress(Reason::Launching, "the old node to leave", message).into());
    }
    // A second join would replace the uploaded certificates under the first.
    let by_sets = repair
        .fleet
        .sets()
        .flat_map(|(_, set)| set.object.launches());
    let by_peers = repair
        .peers()
        .filter(|peer| peer.is_acting())
        .flat_map(NodeRepair::launches);
    if let Some(launch) = by_sets.chain(by_peers).find(|launch| is_joining(launch)) {
        return Break(wait_for_join(launch).into());
    }
    or_wait(noderepair_provisioning::launch::check_join(member_health(
        repair,
    )?))
}

/// A member that answers contradicts anybody who says that its machine is off.
pub fn member_answers<A>(repair: &Repair) -> Flow<A, bool> {
    Continue(
        repair.attempt.cleanup.deregistered_at.is_none()
            && member(repair)?.is_some_and(|member| member.answered),
    )
}

/// A k3s server may join again, so the member is looked for until the machine is fenced.
pub fn confirm_removed<A>(repair: &Repair) -> Flow<A> {
    let is_member = repair.attempt.cleanup.deregistered_at.is_none() && member(repair)?.is_some();
    unless(is_member.then(|| Owner::Cleanup.must("remove the node's etcd member")))
}

/// One control-plane node at a time, whichever set it is in.
pub fn check_turn<A>(repair: &Repair, peers: &[&NodeRepair]) -> Flow<A> {
    let target = &repair.status.target;
    let launched_it = |peer: &NodeRepair| {
        repair.status.surplus
            && peer
                .launches()
                .iter()
                .any(|launch| launch.unwanted && launch.node_uid == target.node_uid)
    };
    let busy = peers.iter().find(|peer| {
        peer.state().slot.is_some() && peer.state().target.control_plane && !launched_it(peer)
    });
    // A join waits for a dead member, so the repair of an unreachable node does not wait for the join.
    let mut launches = repair
        .fleet
        .sets()
        .flat_map(|(_, set)| set.object.launches());
    if let Some(launch) = launches.find(|launch| is_joining(launch))
        && target.control_plane
        && repair.is_live()
        && repair.status.slot.is_none()
        && !repair.status.surplus
    {
        return Break(wait_for_join(launch).into());
    }
    match busy.filter(|_| target.control_plane) {
        Some(peer) => {
            let message = format!(
                "NodeRepair {} is acting on control-plane node {}, and only one is repaired at a time.",
                peer.name(),
                peer.node_name()
            );
            Break(
                Wait::blocked(
                    Reason::ControlPlaneBusy,
                    format!("repair {}", peer.name()),
                    message,
                )
                .back_off()
                .into(),
            )
        }
        None => Continue(()),
    }
}

fn is_joining(launch: &Launch) -> bool {
    launch.control_plane && launch.in_flight() && !launch.unwanted && !launch.is_unsent()
}

fn wait_for_join(launch: &Launch) -> Wait {
    let message = format!(
        "Machine {} is joining the control plane, which changes by one node at a time.",
        launch.name
    );
    Wait::blocked(
        Reason::ControlPlaneBusy,
        format!("{} to join", launch.name),
        message,
    )
    .back_off()
}
