//! Keeping etcd's majority.
//!
//! Every check here goes by a reading of this very reconcile, in which each voter was asked afresh.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{Launch, NodeRepair, Reason, Step, Target};
use noderepair_fleet::Wait;
use noderepair_provisioning::launch;
use noderepair_runtime::{known, or_wait, unless};
use noderepair_teardown::etcd::{Datastore, Disruption, Match, Member, MemberHealth, MemberList};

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
    let (target, members) = (&repair.status.target, &member_health.member_list);
    let cluster_id = format!("{:x}", members.cluster_id);
    let unmatched = |message: String| {
        let wait = Wait::stalled(Reason::MemberUnmatched, "one matching etcd member", message);
        Break(wait.back_off().into())
    };
    if let Ok(id) = u64::from_str_radix(&target.etcd_member_id, 16) {
        if target.etcd_cluster_id != cluster_id {
            let now = match member_health.other_datastore() {
                Some(_) => "no k3s server shows an etcd now".into(),
                None => format!("cluster {cluster_id} answers now"),
            };
            return unmatched(format!(
                "Node {name} was a member of etcd cluster {}, but {now}.",
                target.etcd_cluster_id
            ));
        }
        return Continue(members.member(id).or_else(|| rejoined(repair, members)));
    }
    match members.matching(name, &target.addresses) {
        // A member that was not there at the commit is some successor's.
        _ if repair.status.committed() => Continue(None),
        Match::One(id) => Continue(members.member(id)),
        Match::Ambiguous(why) => unmatched(format!(
            "The etcd member of node {name} is in doubt: {why}. Check the members with etcdctl, and remove one only if it is dead."
        )),
        Match::None if should_have_member(repair, member_health) => {
            let members: Vec<_> = members.members.iter().map(Member::label).collect();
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
fn rejoined<'a>(repair: &Repair<'a>, members: &'a MemberList) -> Option<&'a Member> {
    let still_ours = repair.status.committed()
        && repair.attempt.cleanup.deregistered_at.is_none()
        && repair.recreated_node.is_none();
    let name = repair.node_name();
    match members.matching(name, &repair.status.target.addresses) {
        Match::One(id) if still_ours => members.member(id).filter(|it| it.name.starts_with(name)),
        _ => None,
    }
}

fn should_have_member(repair: &Repair, member_health: &MemberHealth) -> bool {
    // k3s removes the member with the Node, and a new machine may never have added one.
    !repair.status.surplus && (repair.node).is_some_and(|it| member_health.expects_member_on(it))
}

/// Whether the machine is to be off before its member is removed. A k3s server restarts when it is
/// removed, and one that has no `--server` to join may found a cluster of its own. With two voters,
/// stopping either would end the quorum that the removal needs.
pub fn fences_first(target: &Target, members: &MemberList) -> bool {
    let id = u64::from_str_radix(&target.etcd_member_id, 16).ok();
    target.k3s && id.is_some() && members.check(id, Disruption::Stop).is_ok()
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
            _ => {
                check_not_sqlite(repair)?;
                check_majority(repair)
            }
        },
    }
}

fn check_not_sqlite<A>(repair: &Repair) -> Flow<A> {
    let is_sqlite = repair.status.target.control_plane
        && member_health(repair)?.other_datastore() == Some(Datastore::Sqlite)
        // A Node that is gone is not the server that answers.
        && repair.node.is_some();
    unless(is_sqlite.then(|| {
        let message = format!(
            "Node {} is the only k3s server, and its SQLite file is the only copy of the cluster's data. No other server can join it. Repair it by hand, or restart k3s with --cluster-init and add servers.",
            repair.node_name()
        );
        Wait::stalled(Reason::LastControlPlane, "a shared datastore", message).back_off()
    }))
}

fn check_majority<A>(repair: &Repair) -> Flow<A> {
    member(repair)?;
    check_members(repair, None, Disruption::Stop)
}

pub fn check<A>(repair: &Repair, disruption: Disruption) -> Flow<A> {
    let member = member(repair)?;
    check_members(repair, member, disruption)?;
    check_not_sqlite(repair)?;
    let name = repair.node_name();
    let others = || (repair.fleet.nodes()).filter(|it| it.name != name && it.runs_api_server());
    // If this node is the only one that may be answering, it is the one answering us.
    let is_last = repair.node.is_some_and(|node| node.runs_api_server())
        && !others().any(|node| node.is_ready());
    unless(is_last.then(|| {
        let mut unready: Vec<_> = others().map(|node| &node.name).collect();
        unready.sort();
        let cure = match unready.is_empty() {
            true => "Add one".into(),
            false => format!("Mend {}", some_of(unready)),
        };
        let message = format!(
            "No control-plane node other than {name} is Ready. {cure}, or use the step Replace."
        );
        Wait::stalled(
            Reason::LastControlPlane,
            "another control-plane node",
            message,
        )
        .back_off()
    }))
}

fn check_members<A>(repair: &Repair, member: Option<&Member>, disruption: Disruption) -> Flow<A> {
    if !repair.status.target.control_plane {
        return Continue(());
    }
    let health = member_health(repair)?;
    // An SQL database has no quorum that a node could break.
    if health.other_datastore().is_some() {
        return Continue(());
    }
    let verdict = (health.member_list).check(member.map(|member| member.id), disruption);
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
    let members = &member_health(repair)?.member_list;
    let leads = members.leader == Some(member.id);
    let is_left_to_provider =
        repair.attempt.step.retires() && repair.provider_can(|it| it.removes_etcd_member);
    Continue(
        members
            .transferee(member.id)
            .filter(|_| leads && !is_left_to_provider),
    )
}

/// Whether a new control-plane machine could join now.
pub fn check_join<A>(repair: &Repair) -> Flow<A> {
    if !repair.status.target.control_plane {
        return Continue(());
    }
    check_not_sqlite(repair)?;
    if repair.status.committed() && repair.attempt.cleanup.deregistered_at.is_none() {
        let message = format!(
            "The replacement joins once node {} has left the control plane.",
            repair.node_name()
        );
        return Break(Wait::progress(Reason::Launching, "the old node to leave", message).into());
    }
    // A second join would replace the uploaded certificates under the first.
    let acting = repair.peers().filter(|peer| peer.is_acting());
    await_join(launches_of_sets(repair).chain(acting.flat_map(NodeRepair::launches)))?;
    or_wait(launch::check_join(member_health(repair)?))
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
    if repair.attempt.cleanup.deregistered_at.is_some() {
        return Continue(());
    }
    let task = |it: &Member| Owner::Cleanup.must(format!("remove etcd member {}", it.label()));
    unless(member(repair)?.map(task))
}

/// One control-plane node at a time, whichever set it is in.
pub fn check_one_at_a_time<A>(repair: &Repair, peers: &[&NodeRepair]) -> Flow<A> {
    let (target, is_surplus) = (&repair.status.target, repair.status.surplus);
    if !target.control_plane {
        return Continue(());
    }
    // A join waits for a dead member, so the repair of an unreachable node does not wait for the join.
    if repair.is_live() && repair.status.slot.is_none() && !is_surplus {
        await_join(launches_of_sets(repair))?;
    }
    let is_target = |launch: &Launch| launch.unwanted && launch.node_uid == target.node_uid;
    let busy = peers.iter().find(|peer| {
        let launched_it = is_surplus && peer.launches().iter().any(is_target);
        peer.state().slot.is_some() && peer.state().target.control_plane && !launched_it
    });
    unless(busy.map(|peer| {
        let (name, node) = (peer.name(), peer.node_name());
        let message = format!(
            "NodeRepair {name} is acting on control-plane node {node}, and only one is repaired at a time."
        );
        Wait::blocked(Reason::ControlPlaneBusy, format!("repair {name}"), message).back_off()
    }))
}

fn launches_of_sets<'a>(repair: &Repair<'a>) -> impl Iterator<Item = &'a Launch> {
    let sets = repair.fleet.sets();
    sets.flat_map(|(_, set)| set.object.launches())
}

fn await_join<'a, A>(mut launches: impl Iterator<Item = &'a Launch>) -> Flow<A> {
    let joining = launches.find(|it| it.control_plane && it.is_joining());
    unless(joining.map(|Launch { name, .. }| {
        let message = format!(
            "Machine {name} is joining the control plane, which changes by one node at a time."
        );
        Wait::blocked(Reason::ControlPlaneBusy, format!("{name} to join"), message).back_off()
    }))
}
