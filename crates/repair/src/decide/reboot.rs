//! Restarting a machine once, and judging what came of it.

use noderepair_api::conditions::moment;
use noderepair_api::{Phase, Reason, Request, Step, Time};
use noderepair_cloud::{MachineState, PowerAction, PowerRecord};
use noderepair_fleet::{NodeView, Wait};
use noderepair_pods::marks::Mark;
use noderepair_provisioning::launch::SETTLE;
use noderepair_runtime::{Next, known};
use noderepair_teardown::etcd::Disruption;

use super::{Action, Flow, Query, Repair};

impl<'a> Repair<'a> {
    /// Gives the time at which the provider accepted the restart.
    pub(super) fn restart(&mut self) -> Flow<Time> {
        match self.attempt.reboot.clone() {
            Some(Request {
                accepted_at: Some(accepted_at),
                ..
            }) => Ok(accepted_at),
            Some(request) => self.resolve_lost_restart(&request),
            None => self.request_restart(),
        }
    }

    fn request_restart(&mut self) -> Flow<Time> {
        self.may_escalate()?;
        self.may_act()?;
        let Some(machine) = self.machine()? else {
            return self.give_up("the machine no longer exists".into());
        };
        let action = self
            .facts
            .tried
            .first(Action::Restart(match machine.state {
                MachineState::Off => PowerAction::On,
                _ if self.is_live() => PowerAction::Reboot,
                _ => PowerAction::Reset,
            }))?;
        let after = self
            .power_history()?
            .and_then(<[_]>::first)
            .map(|record| record.id.clone())
            .unwrap_or_default();
        self.check_storage()?;
        self.prepare_control_plane(Disruption::Stop)?;
        self.shelter()?;
        self.attempt.boots_from_off = action == Action::Restart(PowerAction::On);
        self.attempt.boot_id.clear();
        self.note_boot();
        self.attempt.reboot = Some(Request {
            requested_at: self.now,
            accepted_at: None,
            after,
        });
        Err(Next::Act(action))
    }

    pub(super) fn note_boot(&mut self) {
        if self.attempt.boot_id.is_empty() {
            self.attempt.boot_id.clone_from(
                self.node
                    .map_or(&self.status.target.boot_id, |node| &node.boot_id),
            );
        }
    }

    fn power_history(&self) -> Flow<Option<&'a [PowerRecord]>> {
        known(self.facts.power_history.as_ref(), Query::PowerHistory).map(Option::as_deref)
    }

    /// The provider's records of restarts since the request; `None` if it keeps none.
    fn restarts_since(&self, request: &Request) -> Flow<Option<Vec<&'a PowerRecord>>> {
        // Somebody else's power-on is not our reboot.
        let powers_on = self.attempt.boots_from_off || self.attempt.step == Step::PowerCycle;
        let since = |records: &'a [PowerRecord]| {
            records
                .iter()
                .take_while(|record| record.id != request.after)
        };
        Ok(self.power_history()?.map(|records| {
            since(records)
                .filter(|record| {
                    record.action != PowerAction::Off
                        && (record.action == PowerAction::On) == powers_on
                })
                .collect()
        }))
    }

    /// As `restarts_since`, but a node that is well again does not stay cordoned for as long as the
    /// provider is down.
    fn record_of(&mut self, lost: &Request) -> Flow<Option<Vec<&'a PowerRecord>>> {
        let stable_at = self.rebooted_node().and_then(|node| self.stable_at(node));
        let mended = stable_at.is_some_and(|at| self.now >= at.max(lost.requested_at + SETTLE));
        match self.machine().and_then(|_| self.restarts_since(lost)) {
            Err(Next::Wait(_)) if mended => Ok(None),
            record => record,
        }
    }

    /// A reboot whose outcome cannot be learnt is neither repeated nor escalated.
    fn resolve_lost_restart(&mut self, request: &Request) -> Flow<Time> {
        let machine = self.status.target.provider_id.clone();
        if matches!(self.machine(), Ok(None)) {
            return self.give_up("the machine no longer exists".into());
        }
        match self.record_of(request)? {
            // A new boot may have had another cause, so it decides only where there is no record.
            None if self.rebooted_node().is_some() => {}
            None => {
                let message = format!(
                    "The request to restart machine {machine} got no answer, and the provider keeps no record of it. It is not sent \
                     again. If the node does not come back, delete this repair."
                );
                return Err(
                    Wait::stalled(Reason::RebootOutcomeUnknown, "a new boot", message)
                        .back_off()
                        .into(),
                );
            }
            Some(restarts) if !restarts.is_empty() => {}
            Some(_) if self.now < request.requested_at + SETTLE => {
                let message = format!(
                    "The request to restart machine {machine} got no answer. Waiting to learn whether it arrived."
                );
                return Err(
                    Wait::blocked(Reason::ProviderUnavailable, "the provider", message)
                        .back_off()
                        .until(request.requested_at + SETTLE)
                        .into(),
                );
            }
            Some(_) => {
                self.attempt.reboot = None;
                return Err(Next::Save);
            }
        }
        self.attempt.reboot = Some(Request {
            accepted_at: Some(request.requested_at),
            ..request.clone()
        });
        Ok(request.requested_at)
    }

    /// The machine's Node, once it reports another boot. A kubelet whose Node was deleted makes a new one.
    pub(super) fn rebooted_node(&self) -> Option<&'a NodeView> {
        self.node
            .or(self.namesake)
            .filter(|node| !node.boot_id.is_empty() && node.boot_id != self.attempt.boot_id)
    }

    pub(super) fn await_new_boot(&mut self, accepted_at: Time) -> Flow {
        let (name, step) = (self.node_name(), self.attempt.step);
        if let Some(node) = self.rebooted_node() {
            // The taint is for a machine that is off, and would keep the node's own daemons away.
            self.unmark(self.node, &[Mark::OutOfService])?;
            match self.stable_at(node) {
                Some(stable) if self.now >= stable => {
                    self.conclude(
                        Phase::Succeeded,
                        Reason::Rebooted,
                        format!("Node {name} is healthy after a {step}."),
                    );
                    return Ok(());
                }
                Some(stable) => {
                    let message = format!(
                        "Node {name} has rebooted, and counts as recovered once healthy for {}.",
                        self.policy.health.stable_for
                    );
                    return Err(Wait::progress(
                        Reason::Stabilizing,
                        "the node to stay healthy",
                        message,
                    )
                    .until(stable)
                    .into());
                }
                None => {}
            }
        }
        let timeout = self.policy.repair.reboot_timeout;
        let deadline = self.deadline(accepted_at, timeout);
        if self.now < deadline {
            let message = format!(
                "Node {name} has until {} to come back healthy from a new boot.",
                moment(deadline)
            );
            return Err(
                Wait::progress(Reason::AwaitingReboot, "a healthy new boot", message)
                    .until(deadline)
                    .into(),
            );
        }
        if self.rebooted_node().is_some() {
            return self.give_up(format!(
                "the node rebooted, but was not healthy within {timeout}"
            ));
        }
        self.unless_restart_failed()?;
        if self.node.is_some_and(|node| self.stable_at(node).is_some()) {
            // Only an unhealthy node escalates. A Health repair is now free to be cancelled.
            let why = format!("node {name} is healthy, but showed no new boot within {timeout}");
            if self.is_health() {
                self.attempt.given_up = why;
                return Err(Next::Save);
            }
            self.conclude(
                Phase::Failed,
                Reason::StepsExhausted,
                format!("The {step} had no effect: {why}."),
            );
            return Ok(());
        }
        self.give_up(format!("the node did not come back within {timeout}"))
    }

    /// An action that the provider accepted and then failed at was never tried on the node.
    fn unless_restart_failed(&mut self) -> Flow {
        if self.machine()?.is_none() {
            return Ok(());
        }
        let request = if self.attempt.step == Step::Reboot {
            &self.attempt.reboot
        } else {
            &self.attempt.power_on
        };
        let Some(request) = request else {
            return Ok(());
        };
        let restarts = self.restarts_since(request)?.unwrap_or_default();
        if restarts
            .first()
            .is_some_and(|latest| latest.failure.is_some())
        {
            (self.attempt.reboot, self.attempt.power_on) = (None, None);
            return Err(Next::Save);
        }
        Ok(())
    }
}
