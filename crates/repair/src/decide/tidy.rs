//! Leaving nothing behind, however the repair ends.

use std::collections::BTreeSet;

use noderepair_api::{Phase, Reason};
use noderepair_cloud::MachineState;
use noderepair_fleet::Wait;
use noderepair_pods::marks::Mark;

use super::{Action, Flow, Repair};

/// The marks that a repair takes off every node, however it ends.
const PASSING: &[Mark] = &[Mark::Shield, Mark::Cancelling];

impl Repair<'_> {
    /// Takes the repair from its settled outcome to its final phase. No limit delays this.
    pub(super) fn tidy_up(&mut self) -> Flow {
        let phase = self
            .status
            .outcome
            .as_ref()
            .map_or(Phase::Failed, |outcome| outcome.phase);
        self.unmark(self.node, &[Mark::OutOfService])?;
        if phase == Phase::Cancelled {
            self.status
                .launches
                .iter_mut()
                .for_each(|launch| launch.unwanted = true);
            self.restore_power()?;
            self.await_lost_restart()?;
        }
        // A node that no step could cure stays cordoned.
        self.unmark(
            self.node,
            if phase == Phase::Failed {
                PASSING
            } else {
                &Mark::ALL
            },
        )?;
        // A repair that was restored from a backup may have marked nodes that status knows nothing of.
        let launched = self.status.launches.iter().map(|launch| &launch.node_name);
        let others: BTreeSet<_> = launched
            .chain(self.marked_nodes().map(|node| &node.name))
            .collect();
        for name in others.into_iter().filter(|name| !name.is_empty()) {
            self.unmark(self.read_node(name)?, PASSING)?;
        }
        if self.status.shelter.is_some() {
            return self.act(Action::Shelter(false));
        }
        self.status.slot = None;
        if phase == Phase::Cancelled {
            self.undo_growth()?;
        }
        self.discard_unwanted()?;
        self.await_history()?;
        self.status
            .group
            .iter_mut()
            .for_each(|group| group.members.clear());
        self.status.phase = phase;
        self.status.finished_at = Some(self.now);
        if phase == Phase::Failed {
            Err(noderepair_runtime::Next::Save)
        } else {
            Ok(())
        }
    }

    fn restore_power(&mut self) -> Flow {
        // Two machines must not answer to one node's name.
        let superseded = self
            .namesake
            .is_some_and(|node| !self.is_same_machine(node));
        let Some(power_off) = self.attempt.power_off.clone().filter(|_| !superseded) else {
            return Ok(());
        };
        let seen_off = self.attempt.fenced_at.is_some() || self.attempt.power_on.is_some();
        if !seen_off
            && self
                .machine()?
                .is_some_and(|machine| machine.state != MachineState::Off)
        {
            let message =
                "Waiting for the power-off that was under way to end, so that it can be undone.";
            self.await_request(
                Some(&power_off),
                Wait::progress(Reason::AwaitingPowerOff, "power-off, to undo it", message),
            )?;
        }
        self.power_on().map(drop)
    }

    /// A restart that got no answer may still arrive, and must not find pods back on the node.
    fn await_lost_restart(&self) -> Flow {
        let lost = self.attempt.reboot.as_ref();
        let message = "The request to restart the machine got no answer, and may yet arrive.";
        self.await_request(
            lost.filter(|request| request.accepted_at.is_none()),
            Wait::progress(Reason::AwaitingReboot, "a restart that may arrive", message),
        )
    }

    /// A Failed repair holds its node until the node recovers or goes, or a person steps in.
    pub(super) fn let_go(&mut self) -> Flow {
        if self.status.phase != Phase::Failed || self.status.released_at.is_some() {
            return Ok(());
        }
        self.identify()?;
        let holding = Wait::stalled(Reason::StepsExhausted, "", "");
        // Another repair's efforts do not bring back a healthy node that this one has left down.
        let is_relieved = self.superseded_by().is_some() && !self.object.keeps_slot();
        if !self.object.is_deleting() && !is_relieved {
            match (self.node, self.recovered_at()) {
                // Until the cache has the failure, the vanished Node would be a new incident.
                (None, _) if self.world.fleet.vanished(self.node_name()).is_some() => {
                    return Err(holding.back_off().into());
                }
                (None, _) => {}
                (Some(_), Some(recovered)) if self.now >= recovered => self.unless_paused()?,
                (Some(_), recovered) => return Err(holding.until(recovered).into()),
            }
        }
        self.unmark(self.node, &Mark::ALL)?;
        self.status.released_at = Some(self.now);
        Ok(())
    }
}
