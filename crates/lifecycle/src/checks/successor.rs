//! Whether a replacement can be launched, when, and whether the one that has joined will do.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{Launch, NodeSet, ProviderKind, Reason, Role, Step, Trigger, keys};
use noderepair_fleet::{NodeView, Wait, launch_streak};
use noderepair_provisioning::launch;
use noderepair_runtime::{known, unless};
use noderepair_teardown::etcd::Health;

use super::{group, quorum};
use crate::{Flow, Owner, Query, Repair};

/// The index of the launch that is, or is to be, the replacement.
pub fn wanted_launch(repair: &Repair) -> Option<usize> {
    repair
        .status
        .machine
        .launches
        .iter()
        .position(|launch| !launch.unwanted)
}

/// Whether the provider has made it.
pub fn exists(repair: &Repair) -> bool {
    repair
        .status
        .machine
        .launches
        .iter()
        .any(|launch| !launch.unwanted && !launch.provider_id.is_empty())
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
        Some(member) => quorum::confirm_dead(repair, member).map_continue(|()| false),
    }
}

/// The set, if it is able to launch a machine that could join.
pub fn launching_set<'a, A>(repair: &Repair<'a>) -> Flow<A, &'a NodeSet> {
    let name = &repair.status.node_set;
    let refusal = |why: String| {
        Wait::stalled(
            Reason::StepUnsupported,
            "a NodeSet that can do the steps",
            format!("NodeSet {name} cannot do this: {why}."),
        )
    };
    let Some(set) = repair.set else {
        return Break(refusal("it has been deleted".into()).into());
    };
    if let Some(why) = set.spec.obstacle(Step::Replace) {
        return Break(refusal(why).into());
    }
    // A group is resized through the old machine's provider, which must then be the set's.
    let (then, now) = (&repair.policy.provider, &set.spec.provider);
    if let Some((then, now)) = then.as_ref().zip(now.as_ref())
        && [then.kind(), now.kind()].contains(&ProviderKind::Group)
        && (then.name(), then.kind()) != (now.name(), now.kind())
    {
        return Break(refusal(format!(
        "its provider is now {}, which cannot replace a machine that was repaired through {}", now.name(), then.name()
    )).into());
    }
    let joins_control_plane = set
        .spec
        .template
        .as_ref()
        .is_none_or(|template| template.role == Role::ControlPlane);
    if repair.status.target.control_plane && !joins_control_plane {
        return Break(
            refusal(format!(
                "node {} is in the control plane, but spec.template.role is Worker",
                repair.node_name()
            ))
            .into(),
        );
    }
    if let Some(stop) =
        launch_streak(set, repair.repairs, &repair.status.machine.launches).stop(set)
    {
        // Another repair's launch may yet end the streak, and that wakes nobody.
        return Break(stop.back_off().into());
    }
    known(repair.facts.bootstrap.as_ref(), Query::Bootstrap)?;
    Continue(set)
}

/// Verifies that a machine could be launched right now.
pub fn check_launch<'a, A>(repair: &Repair<'a>) -> Flow<A, &'a NodeSet> {
    let set = launching_set(repair)?;
    let obstacle = launch_streak(set, repair.repairs, &repair.status.machine.launches)
        .obstacle(set, repair.now);
    obstacle.map_or(Continue(set), |obstacle| Break(obstacle.into()))
}

pub fn is_healthy(repair: &Repair, launch: &Launch) -> bool {
    repair.fleet.node_of_launch(launch).is_some_and(|node| {
        repair.stable_at(node).is_some() && launch::shortfall(repair.set, launch, node).is_none()
    })
}

/// Whether something else, such as an autoscaler, has taken the machine away again.
pub fn has_left_group<A>(repair: &Repair, launch: &Launch) -> Flow<A, bool> {
    let lacks_it = |it| !launch::group::has(it, &launch.provider_id);
    Continue(!launch.group.is_empty() && group::find(repair)?.is_some_and(lacks_it))
}

/// Why the machine will not do where it has joined: volumes would be left with no node to attach to.
pub fn wrong_zone<A>(repair: &Repair, launch: &Launch) -> Flow<A, Option<String>> {
    let (fleet, target) = (repair.fleet, &repair.status.target);
    let Some(successor) = fleet.node_of_launch(launch) else {
        return Continue(None);
    };
    let takes_pods = |node: &NodeView| {
        let is_sibling = repair
            .set_state()
            .is_some_and(|set| set.node(&node.name).is_some());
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
        let volumes = known(
            repair.facts.pinned_volumes.get(place),
            Query::PinnedVolumes(place.clone()),
        )?;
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
