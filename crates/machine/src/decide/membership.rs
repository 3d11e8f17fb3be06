//! Taking the machine out of a group that owns its size.
//!
//! Sizes are absolute and have no precondition, so each change is made from a reading of this very
//! reconcile, and the group is shrunk only back to where it began, whatever an autoscaler has done
//! meanwhile.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Reason, Request};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::group;
use noderepair_lifecycle::checks::restart::await_request;
use noderepair_provisioning::launch::group::has;
use noderepair_runtime::Next;

use super::baseline::{self, record};
use super::growth;
use crate::{Action, Draft, Flow};

/// Done once the group no longer lists the machine. An accepted request proves nothing.
/// `prepare` comes last before a group is asked to delete the machine.
pub fn leave(draft: &mut Draft, prepare: impl FnOnce(&mut Draft) -> Flow) -> Flow {
    if !draft.has_groups() {
        return Continue(());
    }
    if record(draft).left_at.is_some() {
        return growth::undo_needless(draft);
    }
    let machine = draft.status.target.provider_id.clone();
    let Some(group) = group::find(draft)?.filter(|group| has(group, &machine)) else {
        record(draft).left_at = Some(draft.now);
        return Break(Next::Store);
    };
    group::await_rest(draft, group, draft.attempt.step)?;
    let recorded = record(draft).clone();
    let (id, failure) = (&group.id, growth::last_failure(group));
    let message = format!("Waiting for group {id} to give up machine {machine}.{failure}");
    let brief = "the group to drop the machine";
    let wait = Wait::progress(Reason::DeletingMachine, brief, message);
    await_request(draft, recorded.removal.as_ref(), wait)?;
    group::unless_machine_is_shared(draft)?;
    if draft.group_deletes() {
        prepare(draft)?;
    }
    if !recorded.asked && !group::has_surge(draft) {
        baseline::take(draft, group);
    }
    baseline::update(draft)?;
    // Asking a group that has already shrunk to shrink again would cost it a healthy machine.
    let shrink = baseline::size_afterwards(draft, group).is_some_and(|size| group.exceeds(size));
    let action = draft.tried.first(Action::LeaveGroup { shrink })?;
    let accepted_at = recorded.removal.and_then(|earlier| earlier.accepted_at);
    record(draft).removal = Some(Request {
        accepted_at,
        ..Request::at(draft.now)
    });
    record(draft).asked = true;
    Break(Next::Act(action))
}

/// A deletion that fails puts the machine back among the members, to be asked for again.
pub fn await_deletion(draft: &mut Draft) -> Flow {
    let (machine, group) = (draft.status.target.provider_id.clone(), group::find(draft)?);
    if group.is_some_and(|group| has(group, &machine)) {
        record(draft).left_at = None;
        return Break(Next::Store);
    }
    let message = format!("Waiting for the group to delete machine {machine}.");
    let brief = "the machine's deletion";
    let wait = match group.filter(|it| !it.busy && it.failure.is_some()) {
        Some(group) => {
            let message = message + &growth::last_failure(group);
            Wait::stalled(Reason::ProviderRefused, brief, message).back_off()
        }
        None => Wait::progress(Reason::DeletingMachine, brief, message).poll(),
    };
    Break(wait.into())
}
