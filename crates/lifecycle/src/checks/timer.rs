//! The node's health timer, which a repair may have been opened ahead of, and `health.poweredOffFor`.

use std::ops::ControlFlow::Continue;

use noderepair_api::conditions::moment;
use noderepair_api::{Reason, Time, Trigger};
use noderepair_cloud::MachineState;
use noderepair_fleet::Wait;

use super::machine::{self, Presence};
use crate::{Flow, Repair};

/// The timer, if it has yet to end. A repair that was opened early waits for as long as its opening
/// would have, also if the node has come back and failed again since.
pub fn running(repair: &Repair) -> Option<Wait> {
    let present = || repair.findings().into_iter().map(|it| it.due).min();
    let early = (repair.object.timer_ends_at()).map(|first| present().unwrap_or(first).max(first));
    let due = restarted_timer(repair)
        .max(early)
        .filter(|due| repair.now < *due)?;
    let message = match early {
        Some(_) => format!(
            "Node {} has until {} to come back. Before then, only the pods of a machine that is off or gone are released, and its power restored.",
            repair.node_name(),
            moment(due)
        ),
        None => format!(
            "The node's health timer started again after a breaker, pause, outage, hold or drain, and runs until {}.",
            moment(due)
        ),
    };
    Some(Wait::blocked(Reason::TimerRunning, "the health timer", message).ends_at(due))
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

/// Goes by the provider alone, and never by `assumePoweredOff`. `Err` says why it cannot tell.
pub fn is_off_or_gone<A>(repair: &Repair) -> Flow<A, Result<bool, Wait>> {
    Continue(match machine::presence(repair)? {
        Presence::Here(machine) => Ok(machine.state == MachineState::Off),
        Presence::Gone => Ok(true),
        Presence::Unknown(why) => Err(why),
    })
}
