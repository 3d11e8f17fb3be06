//! The machine controller's stages, and how it takes back what it did. No I/O and no clock.

mod auto_healing;
mod baseline;
mod by_hand;
mod disposal;
mod early_release;
mod fence;
mod growth;
mod launches;
mod membership;
mod power;
mod reboot;
mod reboot_pod;
mod replace;

use std::ops::ControlFlow::{Break, Continue};

use noderepair_fleet::Wait;
use noderepair_lifecycle::Stage;
use noderepair_lifecycle::checks::{node, restart};
use noderepair_runtime::{both, unless};

use crate::{Action, Draft, Flow};

pub fn decide(draft: &mut Draft) -> Flow {
    if !draft.object.is_acting() {
        return Continue(());
    }
    draft.identify()?;
    both(auto_healing::resume_if_due(draft), || {
        reboot_pod::recall(draft)?;
        draft.unless_stopped()?;
        if draft.status.outcome.is_some() {
            return undo(draft);
        }
        reboot_pod::delete_if_unwanted(draft)?;
        early_release::undo_if_back(draft)?;
        if !draft.attempt.given_up.is_empty() {
            return Continue(());
        }
        // The repair controller goes on to the next step.
        unless(restart::refusal(draft).map(|_| Wait::silent()))?;
        node::confirm_cordoned(draft)?;
        let later = early_release::release(draft)?;
        let stages = draft.run_stages(|draft, stage| match stage {
            Stage::ReplacementReady => replace::replacement_ready(draft),
            Stage::Fenced => fence::fenced(draft),
            Stage::PodsReleased => fence::pods_released(draft),
            Stage::Rebooted => reboot::rebooted(draft),
            Stage::MachineDeleted => disposal::machine_deleted(draft),
            other => Break(other.unimplemented().into()),
        });
        both(stages.map_continue(|()| draft.end_wait()), || unless(later))
    })
}

/// Leaves nothing behind, however the repair ends. No gate delays this.
fn undo(draft: &mut Draft) -> Flow {
    power::untaint(draft)?;
    let is_cancelled = restart::is_cancelled(draft);
    if is_cancelled {
        (draft.machines().launches.iter_mut()).for_each(|launch| launch.unwanted = true);
        power::restore(draft)?;
        restart::await_lost_restart(draft)?;
    }
    reboot_pod::delete_at_the_end(draft)?;
    if draft.status.machine.auto_healing_suspended.is_some() {
        return draft.act(Action::SuspendAutoHealing(false));
    }
    if is_cancelled {
        growth::undo(draft)?;
    }
    launches::discard_unwanted(draft)?;
    (draft.machines().group.iter_mut()).for_each(|group| group.members.clear());
    Continue(())
}
