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
    if !draft.is_live() {
        return Continue(());
    }
    // A step that cuts the power itself taints a Node that stays Ready for a while.
    let cuts_power = draft.attempt.step != Step::Reboot && draft.attempt.given_up.is_empty();
    if !(cuts_power && is_too_late(draft)) {
        power::untaint(draft)?;
    }
    if !is_too_late(draft) {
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
        let Some(due) = timer::early_release_at(draft) else {
            return Continue(None);
        };
        // The breaker's closing wakes the repair, but the end of its cooldown does not.
        if let Some(breaker) = gates::open_breaker(draft) {
            return Continue(breaker.until.map(|it| Wait::silent().until(it)));
        }
        if draft.now < due {
            return Continue(Some(Wait::silent().until(due)));
        }
        // No event marks a machine that loses its power later.
        if timer::is_off_or_gone(draft)? != Ok(true) {
            return Continue(Some(Wait::silent().back_off()));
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use noderepair_api::{NodeSet, keys};
    use noderepair_cloud::MachineState::{Changing, Off};
    use noderepair_fleet::Taint;
    use noderepair_lifecycle::scene::{Scene, at, check};
    use serde_json::{from_value, json};

    use super::*;
    use crate::MachineController;

    /// Opened early for a node that has been silent since minute 58, so its timer ends at minute 63.
    fn early(step: &str) -> Scene {
        let mut scene = Scene::new(step)
            .passed(&[Stage::Drained])
            .read(|it| it.cache_current = Some(Ok(())));
        scene.set["health"] = json!({"poweredOffFor": "5s"});
        scene.set["mode"] = "Active".into();
        scene.spec["trigger"] = "Health".into();
        scene.annotations = json!({keys::TIMER_ENDS: at(63)});
        let mut spec = scene.set.clone();
        (spec["selector"], spec["limits"]) = (
            json!({"matchLabels": {"pool": "a"}}),
            json!({"maxUnhealthy": 1}),
        );
        scene.fleet.update_set(
            Arc::new(NodeSet::new("s", from_value(spec).unwrap())),
            at(0),
        );
        let node = scene.facts.nodes["n"].clone().unwrap().unwrap();
        scene.fleet.update_node(node, at(58));
        scene
    }

    fn tainted(scene: Scene) -> Scene {
        scene.node(|node| {
            node.annotations.push((keys::TAINTED_BY.into(), "n".into()));
            node.taints.push(Taint {
                key: keys::OUT_OF_SERVICE.into(),
                ..Taint::default()
            });
        })
    }

    #[test]
    fn only_a_machine_that_is_off_is_released_or_restarted_ahead_of_its_timer() {
        let released = |step| tainted(early(step)).done(&["releasedEarlyAt"]);
        let powered_on = || {
            released("Reboot").with(
                "/attempts/0/reboot",
                json!({"requestedAt": at(1), "acceptedAt": at(1)}),
            )
        };
        let mut failed_again = early("Reboot");
        failed_again.annotations = json!({keys::TIMER_ENDS: at(59)});
        check::<MachineController>([
            ("off", early("Drain").machine(Off), "add [OutOfService]"),
            (
                "tainted",
                tainted(early("Remove")).machine(Off),
                "ReleaseEarly",
            ),
            ("released", released("Reboot").machine(Off), "Restart(On)"),
            ("running", early("Reboot"), "TimerRunning"),
            (
                "stopping",
                early("PowerCycle").machine(Changing("stopping".into())),
                "TimerRunning",
            ),
            (
                "failed again since it was opened",
                failed_again,
                "TimerRunning",
            ),
            (
                "started by somebody",
                released("Remove").live(),
                "remove [OutOfService]",
            ),
            (
                "back too late",
                powered_on().with("/attempts/0/givenUp", "late").live(),
                "remove [OutOfService]",
            ),
            (
                "resumed, with no new boot",
                powered_on().live(),
                "remove [OutOfService]",
            ),
        ]);
    }
}
