//! Whether, and when, the machine of a retired node is deleted.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{ProviderKind, Reason, Step, conditions};
use noderepair_cloud::Group;
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::machine::{self, Presence};
use noderepair_lifecycle::checks::restart::await_request;
use noderepair_lifecycle::checks::{group, node, retention, storage, successor};
use noderepair_lifecycle::{Owner, Passed};
use noderepair_teardown::longhorn;

use super::{membership, power, replace};
use crate::{Action, Draft, Flow};

pub fn machine_deleted(draft: &mut Draft) -> Flow<Passed> {
    if draft.attempt.machine.disposed_at.is_none() {
        if !draft.is_disposing() {
            node::await_released_volumes(draft)?;
            storage::confirm_released(draft)?;
            if draft.group_deletes() {
                retention::check_group_may_delete(draft)?;
                if draft.node.is_some() {
                    return Break(Owner::Cleanup.must("delete the Node").into());
                }
            }
        }
        membership::leave(draft, power::fence)?;
        dispose(draft)?;
        draft.progress().disposed_at = Some(draft.now);
    }
    let id = &draft.status.target.provider_id;
    Continue(match draft.attempt.machine.machine_kept.as_str() {
        "" => Passed::Done(format!("Machine {id} is gone.")),
        why => {
            let message = format!("The machine was not deleted, because {why}.");
            let reason = if longhorn::is_cause(why) {
                Reason::LastReplica
            } else {
                Reason::Kept
            };
            draft.set_condition(conditions::MACHINE_KEPT, true, reason, &message);
            Passed::Skipped(Reason::Kept, message)
        }
    })
}

fn dispose(draft: &mut Draft) -> Flow {
    let unknowable = [
        Reason::FenceNeeded,
        Reason::ProviderIdUnusable,
        Reason::MachineNotFound,
    ];
    let machine = match machine::presence(draft)? {
        Presence::Gone => return Continue(()),
        Presence::Here(machine) => machine,
        // Only `assumePoweredOff` has got the repair this far, and no provider will ever know more.
        Presence::Unknown(why) if unknowable.contains(&why.reason) => {
            power::fence(draft)?;
            draft.progress().machine_kept = "no provider knows it".into();
            return Continue(());
        }
        Presence::Unknown(why) => return Break(why.into()),
    };
    let id = &machine.provider_id;
    let message = format!("Waiting for the provider to delete machine {id}.");
    let wait = Wait::progress(Reason::DeletingMachine, "the machine's deletion", message);
    await_request(draft, draft.attempt.machine.delete.as_ref(), wait)?;
    if draft.group_deletes() {
        return membership::await_deletion(draft);
    }
    if draft.attempt.machine.delete.is_none() {
        power::fence(draft)?;
    }
    let power_only =
        (draft.policy.provider.as_ref()).is_some_and(|it| it.kind() == ProviderKind::PowerOnly);
    let kept = match retention::reason_to_keep(draft, machine)? {
        None if power_only => Some("its provider deletes no machines".into()),
        None => await_accepted_launch(draft)?,
        kept => kept,
    };
    // A successor that needs the machine's quota does not wait for it.
    let may_stay = draft.attempt.machine.delete.is_none() && !replace::lacks_room(draft);
    match (
        kept,
        retention::keeps_failed_for(draft).filter(|_| may_stay),
    ) {
        (Some(why), _) => draft.progress().machine_kept = why,
        (None, Some(time)) => {
            let until = draft.now + time;
            draft.progress().kept_until = Some(until);
            draft.progress().machine_kept = format!(
                "cleanup.keepFailedFor keeps it until {}",
                conditions::moment(until)
            );
        }
        (None, None) => power::request(draft, Action::DeleteMachine, |it| &mut it.delete)?,
    }
    Continue(())
}

/// A machine that is off can still be mended, so it stays until a successor is on its way, or
/// is refused for want of the room that it takes. Gives the reason to keep it for good, if any.
fn await_accepted_launch(draft: &mut Draft) -> Flow<Option<String>> {
    if draft.attempt.step != Step::Replace
        || draft.attempt.machine.delete.is_some()
        || successor::exists(draft)
        || replace::lacks_room(draft)
    {
        return Continue(None);
    }
    replace::replacement(draft)?;
    // A group that is not short of a machine has been shrunk on purpose.
    let is_short = |group: &Group| group.members.len() < group.desired as usize;
    let is_wanted = !draft.has_groups() || group::find(draft)?.is_some_and(is_short);
    Continue(is_wanted.then(|| "no successor was launched".into()))
}
