//! `health.poweredOffFor`: a machine that is off or gone needs no fence, so its pods are released
//! ahead of the step's own stages. Those still run, and look at the machine again.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::Step;
use noderepair_fleet::Wait;
use noderepair_lifecycle::Stage;
use noderepair_lifecycle::checks::{node, timer};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_runtime::{Next, unless};

use super::{fence, power};
use crate::{Action, Draft, Flow};

/// Whether the step has gone so far that releasing is left to its own stages.
fn is_too_late(draft: &Draft) -> bool {
    let record = &draft.attempt.machine;
    draft.status.committed() || record.touched_power() || record.fenced_at.is_some()
}

/// Somebody has started the machine, and the taint would keep the node's own daemons away.
pub fn undo_if_back(draft: &mut Draft) -> Flow {
    if draft.is_live() && !is_too_late(draft) {
        power::untaint(draft)?;
        draft.progress().released_early_at = None;
    }
    Continue(())
}

/// Also says when to look again.
pub fn release(draft: &mut Draft) -> Flow<Option<Wait>> {
    if is_too_late(draft) {
        return Continue(None);
    }
    if draft.attempt.machine.released_early_at.is_none() {
        let due = timer::early_release_at(draft);
        let Some(due) = due.filter(|_| gates::open_breaker(draft).is_none()) else {
            return Continue(None);
        };
        if draft.now < due {
            return Continue(Some(Wait::silent().until(due)));
        }
        match timer::is_off_or_gone(draft)? {
            Ok(true) => {}
            Ok(false) => return Continue(None),
            Err(_) => return Continue(Some(Wait::silent().back_off())),
        }
        // The evidence and the hooks that come before a drain come before this too.
        let is_held_back = gates::check::<Action>(draft, Checkpoint::Enter(Stage::Drained));
        unless(is_held_back.is_break().then(Wait::silent))?;
        draft.pass_gates(Checkpoint::Fence)?;
        fence::release(draft, Action::ReleaseEarly)?;
        draft.progress().released_early_at = Some(draft.now);
        return Break(Next::Store);
    }
    if draft.attempt.step == Step::Reboot {
        node::await_released_volumes(draft)?;
    }
    Continue(None)
}
