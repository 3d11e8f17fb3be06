//! Whether a provider's group could give the machine up, and launch another.
//!
//! One repair changes a group at a time, so a new member is that repair's.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Launch, NodeRepair, Reason, Step};
use noderepair_cloud::Group;
use noderepair_fleet::Wait;
use noderepair_provisioning::launch::group::{has, unless_busy};
use noderepair_runtime::{known, unless};

use super::machine::{self, Presence};
use super::{retention, successor};
use crate::{Flow, Query, Repair};

/// The group as it is now; `None` if the machine had left it before the repair first looked.
pub fn find<'a, A>(repair: &Repair<'a>) -> Flow<A, Option<&'a Group>> {
    let id = repair.group().map(|record| record.id.clone());
    if id.as_deref() == Some("") {
        return Continue(None);
    }
    known(repair.facts.group.as_ref(), Query::Group(id)).map_continue(Option::as_ref)
}

/// Whether the group has grown for this repair.
pub fn has_surge(repair: &Repair) -> bool {
    (repair.group()).is_some_and(|it| it.growth.is_some() || (it.grew && successor::exists(repair)))
}

/// Whether something else, such as an autoscaler, has taken the launched machine away again.
pub fn has_lost<A>(repair: &Repair, launch: &Launch) -> Flow<A, bool> {
    let lacks_it = |it| !has(it, &launch.provider_id);
    Continue(!launch.group.is_empty() && find(repair)?.is_some_and(lacks_it))
}

/// Nothing announces a change to a group, so it is read again and again.
fn stall<A>(reason: Reason, brief: &str, message: String) -> Flow<A> {
    Break(Wait::stalled(reason, brief, message).back_off().into())
}

/// `assumePoweredOff` does not help here, since it does not say which Node the machine belongs to.
pub fn unless_machine_is_shared<A>(repair: &Repair) -> Flow<A> {
    machine::shared(repair).map_or(Continue(()), |why_not| {
            let message = format!(
                "{} Its group is not changed, even with assumePoweredOff. Delete the Node that is stale, and its repair.",
                why_not.message
            );
            Break(Wait { message, ..why_not }.into())
        })
}

/// Verifies that the group could carry the step through, touching nothing.
pub fn check<A>(repair: &Repair, step: Step) -> Flow<A> {
    if !repair.has_groups() {
        return Continue(());
    }
    unless_machine_is_shared(repair)?;
    let machine = repair.status.target.provider_id.clone();
    let Some(group) = find(repair)? else {
        if (step == Step::Replace || repair.group_deletes()) && machine::find(repair)?.is_some() {
            let message = format!(
                "Machine {machine} belongs to no group that the provider knows, so nothing would replace or delete it."
            );
            return stall(Reason::NotInGroup, "the machine's group", message);
        }
        return Continue(());
    };

    if repair.group_deletes() {
        retention::check_group_may_delete(repair)?;
        can_follow(repair, group, step)?;
        unless_it_harms_others(repair)?;
    }
    let limit = |message| stall(Reason::GroupLimit, "room in the group", message);
    match step {
        Step::Remove
            if !repair.status.surplus && has(group, &machine) && group.desired <= group.min =>
        {
            limit(format!(
                "Group {} has {} machines, and its minimum is {}. Lower that, or use Replace.",
                group.id, group.desired, group.min
            ))
        }
        Step::Replace
            if !has_surge(repair)
                && group.desired >= group.max
                && successor::comes_first(repair)? =>
        {
            limit(format!(
                "Group {} has {} machines, and its maximum is {}. Raise that by one, so that the replacement can come first.",
                group.id, group.desired, group.max
            ))
        }
        _ => Continue(()),
    }
}

/// Where only the deletion frees a dead worker's pods, it does not wait for the group's other changes,
/// which may be stuck on the same failure.
pub fn await_rest<A>(repair: &Repair, group: &Group, step: Step) -> Flow<A> {
    let is_urgent = repair.lacks_power_control()
        && step == Step::Replace
        && !repair.is_live()
        && !repair.status.target.control_plane;
    if is_urgent {
        Continue(())
    } else {
        unless_busy(group)
    }
}

/// Such a group launches only once the old machine has gone, so it must look able to beforehand.
fn can_follow<A>(repair: &Repair, group: &Group, step: Step) -> Flow<A> {
    await_rest(repair, group, step)?;
    if step != Step::Replace || !repair.is_live() {
        return Continue(());
    }
    if let Some(why) = &group.failure {
        let message = format!(
            "The last change of group {} failed, so it may launch no successor for a node that still serves: {why}",
            group.id
        );
        return stall(Reason::ProviderRefused, "a mended group", message);
    }
    if repair.status.target.osds.is_empty() {
        return Continue(());
    }
    let message = format!(
        "Group {} launches a successor only after node {} has gone, but Ceph may need one before its OSDs can go. Grow the group by one, and use Remove.",
        group.id,
        repair.node_name()
    );
    stall(Reason::HoldsData, "a larger group", message)
}

/// Giving a machine up updates the whole stack, which rebuilds whatever else in it has failed.
fn unless_it_harms_others<A>(repair: &Repair) -> Flow<A> {
    if !find(repair)?.is_some_and(|it| has(it, &repair.status.target.provider_id)) {
        return Continue(());
    }
    match known(repair.facts.collateral.as_ref(), Query::Collateral)? {
        Some(harm) => stall(Reason::ProviderRefused, "a mended group", harm.clone()),
        None => Continue(()),
    }
}

/// Comes before a committed repair's first irreversible act, as the group or the set may have changed
/// since the commit. A machine that has left its group must be fenced.
pub fn confirm_retirable<A>(repair: &Repair) -> Flow<A> {
    if repair.group_deletes() {
        let is_untouched = repair.attempt.machine.fenced_at.is_none() && !repair.power_touched();
        return if is_untouched {
            unless_it_harms_others(repair)
        } else {
            Continue(())
        };
    }
    if repair.group().is_none_or(|it| it.left_at.is_some()) {
        return Continue(());
    }
    machine::can_fence(repair)?;
    if let Presence::Here(machine) = machine::presence(repair)?
        && let Some(why) = &machine.cannot_stop
    {
        retention::check_deletion_as_fence(repair, machine, why)?;
    }
    Continue(())
}

pub fn check_one_at_a_time<A>(repair: &Repair, peers: &[&NodeRepair]) -> Flow<A> {
    let recorded = repair.group().map(|it| &it.id);
    let ours = recorded.or(repair.facts.group().map(|it| &it.id));
    let takes_part = !repair.status.surplus && !repair.status.committed();
    let Some(ours) = ours.filter(|id| !id.is_empty() && takes_part) else {
        return Continue(());
    };
    unless(peers.iter().find(|it| is_changing(it, ours)).map(|peer| {
        let name = peer.name();
        let message = format!(
            "NodeRepair {name} is changing group {ours}, which changes for one repair at a time."
        );
        Wait::blocked(Reason::GroupBusy, format!("repair {name}"), message).back_off()
    }))
}

fn is_changing(peer: &NodeRepair, id: &str) -> bool {
    let (state, launches) = (peer.state(), peer.launches());
    let Some(group) = state.machine.group.as_ref().filter(|it| it.id == id) else {
        return false;
    };
    let has_successor = state.step == Some(Step::Remove) || launches.iter().any(|it| !it.unwanted);
    // What is left after that, such as waiting for Ceph, may depend on another repair.
    let is_done = group.left_at.is_some() && has_successor;
    let is_shrinking = launches.iter().any(|it| it.unwanted && it.in_flight());
    let has_begun =
        state.slot.is_some() || state.committed() || group.growth.is_some() || is_shrinking;
    peer.is_acting() && !state.surplus && has_begun && !is_done
}
