//! A Reboot or PowerCycle with no provider, in which a person starts the machine.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Reason, Request, Step};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::{node, quorum, restart};
use noderepair_teardown::etcd::Disruption;

use super::power;
use crate::{Draft, Flow};

/// No timer runs until the node is back, as a person may take days over the machine.
pub fn await_return(draft: &mut Draft) -> Flow {
    let started = Some(Request {
        accepted_at: Some(draft.now),
        ..Request::at(draft.now)
    });
    match draft.attempt.step {
        Step::Reboot if restart::is_done_by_hand(draft) => {
            (draft.progress().reboot, draft.progress().reboot_kind) = (started, None)
        }
        Step::Reboot => {
            power::note_boot(draft);
            // A person is not asked to do what the operator may not.
            if draft.is_live() {
                quorum::check(draft, Disruption::Stop)?;
            }
            return Break(restart::needs_a_person(draft).into());
        }
        _ if draft.is_live() || restart::is_done_by_hand(draft) => {
            draft.progress().power_on = started;
            return Break(noderepair_runtime::Next::Store);
        }
        _ => {
            node::await_released_volumes(draft)?;
            let message = format!(
                "The pods of node {} are released. Power its machine on when it is fit, and the repair ends by itself.",
                draft.node_name()
            );
            let brief = "a person to power it on";
            return Break(Wait::stalled(Reason::RebootNeeded, brief, message).into());
        }
    }
    Continue(())
}
