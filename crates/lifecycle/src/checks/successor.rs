//! Whether a replacement can be launched, when, and whether the one that has joined will do.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{Duration, Launch, NodeSet, ProviderKind, Reason, Role, Step, Trigger, keys};
use noderepair_cloud::MachineState;
use noderepair_fleet::{NodeView, Wait, launch_streak};
use noderepair_provisioning::launch;
use noderepair_runtime::{known, unless};
use noderepair_teardown::etcd::{Health, Member};

use super::machine::{self, Presence};
use super::quorum;
use crate::{Flow, Owner, Query, Repair};

/// The index of the launch that is, or is to be, the replacement.
pub fn wanted_launch(repair: &Repair) -> Option<usize> {
    repair.launches().iter().position(|launch| !launch.unwanted)
}

/// Whether the provider has made it.
pub fn exists(repair: &Repair) -> bool {
    let mut launches = repair.launches().iter();
    launches.any(|launch| !launch.unwanted && !launch.provider_id.is_empty())
}

/// `kubeadm join` waits for every member, so a dead one must leave before the replacement joins.
pub fn comes_first<A>(repair: &Repair) -> Flow<A, bool> {
    if repair.group_deletes() {
        return Continue(false);
    }
    // One slow answer must not make a rollout give up a serving node.
    if repair.object.spec.trigger == Trigger::Rollout && repair.is_live() {
        return Continue(true);
    }
    match quorum::member(repair)? {
        None => Continue(repair.is_live()),
        Some(member) if member.health == Health::Healthy => Continue(true),
        Some(member) => confirm_dead(repair, member).map_continue(|()| false),
    }
}

/// A missed probe is no death. Done once the machine is off, or the member has stayed unhealthy.
fn confirm_dead<A>(repair: &Repair, member: &Member) -> Flow<A> {
    let attempt = &repair.attempt;
    if attempt.step != Step::Replace || !attempt.given_up.is_empty() || !repair.status.started() {
        return Continue(());
    }
    match machine::presence(repair)? {
        Presence::Gone => return Continue(()),
        Presence::Here(machine) if machine.state == MachineState::Off => return Continue(()),
        _ => {}
    }
    let since = attempt.member_unhealthy_since.unwrap_or(repair.now);
    let patience = Duration::seconds(if repair.is_live() { 30 } else { 10 });
    let dead_at = repair.deadline(since, patience);
    let message = format!(
        "etcd member {} failed a probe. If it passes none until {}, it is removed before its successor joins.",
        member.label(),
        moment(dead_at)
    );
    let wait = Wait::progress(Reason::Stabilizing, "the etcd member to answer", message);
    unless((repair.now < dead_at).then(|| wait.poll().until(dead_at)))
}

/// The set, if it is able to launch a machine that could join.
pub fn launching_set<'a, A>(repair: &Repair<'a>) -> Flow<A, &'a NodeSet> {
    let refuse = |why: String| {
        let message = format!("NodeSet {} cannot do this: {why}.", repair.status.node_set);
        let brief = "a NodeSet that can do the steps";
        Break(Wait::stalled(Reason::StepUnsupported, brief, message).into())
    };
    let Some(set) = repair.set else {
        return refuse("it has been deleted".into());
    };
    if let Some(why) = set.spec.obstacle(Step::Replace) {
        return refuse(why);
    }
    // A group is resized through the old machine's provider, which must then be the set's.
    let (then, now) = (&repair.policy.provider, &set.spec.provider);
    if let Some((then, now)) = then.as_ref().zip(now.as_ref())
        && [then.kind(), now.kind()].contains(&ProviderKind::Group)
        && (then.name(), then.kind()) != (now.name(), now.kind())
    {
        let (then, now) = (then.name(), now.name());
        return refuse(format!(
            "its provider is now {now}, which cannot replace a machine that was repaired through {then}"
        ));
    }
    let joins_as_worker =
        (set.spec.template.as_ref()).is_some_and(|it| it.role != Role::ControlPlane);
    if repair.status.target.control_plane && joins_as_worker {
        let node = repair.node_name();
        return refuse(format!(
            "node {node} is in the control plane, but spec.template.role is Worker"
        ));
    }
    // Another repair's launch may yet end the streak, and that wakes nobody.
    let stop = launch_streak(set, repair.repairs, repair.launches()).stop(set);
    unless(stop.map(Wait::back_off))?;
    known(repair.facts.bootstrap.as_ref(), Query::Bootstrap)?;
    Continue(set)
}

/// Verifies that a machine could be launched right now.
pub fn check_launch<'a, A>(repair: &Repair<'a>) -> Flow<A, &'a NodeSet> {
    let set = launching_set(repair)?;
    let streak = launch_streak(set, repair.repairs, repair.launches());
    unless(streak.obstacle(set, repair.now))?;
    Continue(set)
}

pub fn is_healthy(repair: &Repair, launch: &Launch) -> bool {
    repair.fleet.node_of_launch(launch).is_some_and(|node| {
        repair.stable_at(node).is_some() && launch::shortfall(repair.set, launch, node).is_none()
    })
}

/// Why the machine will not do where it has joined: volumes would be left with no node to attach to.
pub fn wrong_zone<A>(repair: &Repair, launch: &Launch) -> Flow<A, Option<String>> {
    let (fleet, target) = (repair.fleet, &repair.status.target);
    let Some(successor) = fleet.node_of_launch(launch) else {
        return Continue(None);
    };
    let takes_pods = |node: &NodeView| {
        let is_sibling = (repair.set_state()).is_some_and(|set| set.node(&node.name).is_some());
        node.uid != target.node_uid
            && node.is_ready()
            && !node.unschedulable
            && (is_sibling || node.taints.is_empty())
    };
    for (label, place) in [(keys::ZONE, &target.zone), (keys::REGION, &target.region)] {
        let is_there = |node: &NodeView| node.labels.get(label) == Some(place);
        if place.is_empty()
            || is_there(successor)
            || fleet.nodes().any(|node| is_there(node) && takes_pods(node))
        {
            continue;
        }
        let pinned = repair.facts.pinned_volumes.get(place);
        let volumes = known(pinned, Query::PinnedVolumes(place.clone()))?;
        if !volumes.is_empty() {
            return Continue(Some(format!(
                "it is not in {place}, where node {} is the only one that can attach the volumes {}",
                target.node_name,
                some_of(volumes)
            )));
        }
    }
    Continue(None)
}

/// A serving node is not given up for a replacement that has fallen ill since it joined.
pub fn confirm_ready<A>(repair: &Repair) -> Flow<A> {
    if repair.attempt.step != Step::Replace || repair.status.committed() || !comes_first(repair)? {
        return Continue(());
    }
    let Some(launch) = repair.launches().iter().find(|it| !it.unwanted) else {
        return Continue(());
    };
    let is_ready = launch.joined_at.is_some()
        && is_healthy(repair, launch)
        && wrong_zone(repair, launch)?.is_none();
    unless((!is_ready).then(await_another))
}

pub fn await_another() -> Wait {
    Owner::Machine.must("provide a healthy replacement")
}
