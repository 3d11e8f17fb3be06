//! The node's health timer, which a repair may have been opened ahead of, and `health.poweredOffFor`.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Reason, Time, Trigger};
use noderepair_cloud::MachineState;
use noderepair_fleet::Wait;

use super::machine::{self, Presence};
use crate::{Flow, Repair};

/// Waits for the timer. Work that `is_hastened` need not, once the provider shows the machine off or gone.
pub fn check<A>(repair: &Repair, is_hastened: bool) -> Flow<A> {
    let (restarted, first) = (restarted_timer(repair), repair.object.timer_ends_at());
    let Some(due) = restarted.max(first).filter(|due| repair.now < *due) else {
        return Continue(());
    };
    let message = match first.is_some_and(|it| due <= it) {
        true => format!(
            "Node {} has until {} to come back. Before then, only the pods of a machine that is off or gone are released, and its power restored.",
            repair.node_name(),
            moment(due)
        ),
        false => format!(
            "The node's health timer started again after a breaker, pause, outage, hold or drain, and runs until {}.",
            moment(due)
        ),
    };
    let wait = Wait::blocked(Reason::TimerRunning, "the health timer", message).ends_at(due);
    let wait = match early_release_at(repair).filter(|_| is_hastened) {
        None => wait,
        Some(time) if repair.now < time => wait.until(time),
        Some(_) => match is_off_or_gone(repair)? {
            Ok(true) => return Continue(()),
            Ok(false) => wait,
            Err(why) => why.back_off().until(due),
        },
    };
    Break(wait.into())
}

/// When the node's health timer ends, if something has started it again.
fn restarted_timer(repair: &Repair) -> Option<Time> {
    let (set, findings) = (repair.set_state()?, repair.findings());
    let of_node = set.node_restarted_at(repair.node_name());
    let restarted_at = match repair.object.spec.trigger {
        Trigger::Health => set.restarted_at().max(of_node)?,
        // An outside checker keeps its own timer, but knows nothing of holds and drains.
        Trigger::External => of_node?,
        _ => return None,
    };
    let was_cut_short =
        set.restarted_at().is_some() || findings.iter().any(|it| it.since <= restarted_at);
    let due = findings.iter().map(|it| it.due).min();
    due.filter(|_| was_cut_short)
}

/// From when the node's pods are released whatever the step, if its machine is off or gone.
pub fn early_release_at(repair: &Repair) -> Option<Time> {
    let node = repair.node.filter(|_| repair.object.is_urgent())?;
    let patience = repair.policy.health.powered_off_for?;
    repair.fleet.silent_for(repair.set_state()?, node, patience)
}

/// Goes by the provider alone, and never by a person's word. `Err` says why it cannot tell.
pub fn is_off_or_gone<A>(repair: &Repair) -> Flow<A, Result<bool, Wait>> {
    Continue(match machine::presence(repair)? {
        Presence::Here(machine) => Ok(machine.state == MachineState::Off),
        Presence::Gone => Ok(true),
        Presence::Unknown(why) => Err(why),
    })
}
