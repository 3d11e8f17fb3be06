//! Whether a provider's group could give the machine up, and launch another.
//!
//! One repair changes a group at a time, so a new member is that repair's.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{NodeRepair, Reason, Step};
use noderepair_cloud::Group;
use noderepair_fleet::Wait;
use noderepair_provisioning::launch::group::{has, unless_busy};
use noderepair_runtime::known;

use super::machine::{self, Presence};
use super::{retention, successor};
use crate::{Flow, Query, Repair};

/// The group as it is now; `None` if the machine had left it before the repair first looked.
pub fn find<'a, A>(repair: &Repair<'a>) -> Flow<A, Option<&'a Group>> {
    match repair
        .status
        .machine
        .group
        .as_ref()
        .map(|record| record.id.as_str())
    {
        Some("") => Continue(None),
        id => known(
            repair.facts.group.as_ref(),
            Query::Group(id.map(Into::into)),
        )
        .map_continue(Option::as_ref),
    }
}

/// Whether the group has grown for this repair.
pub fn has_surge(repair: &Repair) -> bool {
    let record = repair.status.machine.group.as_ref();
    record
        .is_some_and(|record| record.growth.is_some() || (record.grew && successor::exists(repair)))
}

/// A word that the node is off is no word on whose machine the group would give up.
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
            return Break(
                Wait::stalled(Reason::NotInGroup, "the machine's group", message)
                    .back_off()
                    .into(),
            );
        }

        return Continue(());
    };

    if repair.group_deletes() {
        retention::check_group_may_delete(repair)?;
        can_follow(repair, group, step)?;
        unless_it_harms_others(repair)?;
    }
    let limit = |message: String| {
        Break(
            Wait::stalled(Reason::GroupLimit, "room in the group", message)
                .back_off()
                .into(),
        )
    };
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

/// Such a group launches only once the old machine has gone, so it must look able to beforehand.
fn can_follow<A>(repair: &Repair, group: &Group, step: Step) -> Flow<A> {
    unless_busy(group)?;
    if step != Step::Replace || !repair.is_live() {
        return Continue(());
    }
    if let Some(why) = &group.failure {
        let message = format!(
            "The last change of group {} failed, so it may launch no successor for a node that still serves: {why}",
            group.id
        );
        return Break(
            Wait::stalled(Reason::ProviderRefused, "a mended group", message)
                .back_off()
                .into(),
        );
    }
    if repair.status.target.osds.is_empty() {
        return Continue(());
    }
    let message = format!(
        "Group {} launches a successor only after node {} has gone, but Ceph may need one before its OSDs can go. Grow the group by one, and use Remove.",
        group.id,
        repair.node_name()
    );
    Break(
        Wait::stalled(Reason::HoldsData, "a larger group", message)
            .back_off()
            .into(),
    )
}

/// Giving a machine up updates the whole stack, which rebuilds whatever else in it has failed.
fn unless_it_harms_others<A>(repair: &Repair) -> Flow<A> {
    if !find(repair)?.is_some_and(|it| has(it, &repair.status.target.provider_id)) {
        return Continue(());
    }
    match known(repair.facts.collateral.as_ref(), Query::Collateral)? {
        Some(harm) => Break(
            Wait::stalled(Reason::ProviderRefused, "a mended group", harm)
                .back_off()
                .into(),
        ),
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
    if (repair.status.machine.group.as_ref()).is_none_or(|it| it.left_at.is_some()) {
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

pub fn check_turn<A>(repair: &Repair, peers: &[&NodeRepair]) -> Flow<A> {
    let recorded = repair.status.machine.group.as_ref().map(|it| &it.id);
    let read = repair
        .facts
        .group
        .iter()
        .flatten()
        .flatten()
        .map(|it| &it.id);
    let ours = recorded.into_iter().chain(read).next();
    let Some(ours) = ours.filter(|id| !id.is_empty() && !repair.status.surplus) else {
        return Continue(());
    };
    let changes_it = |peer: &&&NodeRepair| {
        let state = peer.state();
        let theirs = state
            .machine
            .group
            .as_ref()
            .filter(|theirs| theirs.id == *ours && peer.is_acting() && !state.surplus);
        theirs.is_some_and(|theirs| {
            // What is left after that, such as waiting for Ceph, may depend on another repair.
            let has_successor = state.step == Some(Step::Remove)
                || state.machine.launches.iter().any(|launch| !launch.unwanted);
            let done = theirs.left_at.is_some() && has_successor;
            let is_shrinking = state
                .machine
                .launches
                .iter()
                .any(|it| it.unwanted && it.in_flight());
            !done
                && (state.slot.is_some()
                    || state.committed()
                    || theirs.growth.is_some()
                    || is_shrinking)
        })
    };
    match peers
        .iter()
        .find(changes_it)
        .filter(|_| !repair.status.committed())
    {
        Some(peer) => {
            let message = format!(
                "NodeRepair {} is changing group {ours}, which changes for one repair at a time.",
                peer.name()
            );
            Break(
                Wait::blocked(
                    Reason::GroupBusy,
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
