//! Making sure that a machine is off, and only then releasing its pods.

use noderepair_api::conditions::moment;
use noderepair_api::{Attempt, Duration, Reason, Request, Time};
use noderepair_cloud::{Machine, MachineState, capabilities};
use noderepair_fleet::Wait;
use noderepair_pods::marks::Mark;
use noderepair_provisioning::launch::SETTLE;
use noderepair_runtime::{Next, known};
use noderepair_teardown::etcd::Disruption;

use super::presence::Presence;
use super::{Action, Flow, Query, Repair};

/// An accepted request that has changed nothing after this long is sent again.
pub(super) const PATIENCE: Duration = Duration::seconds(90);

pub(super) fn unless_unstoppable(machine: &Machine) -> Flow {
    machine.cannot_stop.as_ref().map_or(Ok(()), |why| {
        let message = format!(
            "Machine {} cannot be powered off and on again, since {why}. Use Reboot or Replace.",
            machine.provider_id
        );
        Err(Wait::stalled(Reason::StepUnsupported, "other steps", message).into())
    })
}

impl Repair<'_> {
    /// Verifies that a fence is possible, touching nothing.
    pub(super) fn check_fence(&mut self) -> Flow {
        match self.presence()? {
            Presence::Unknown(why) => self.vouched_for(why),
            _ => self.machine().map(drop),
        }
    }

    /// Done only if this very reconcile has seen the machine off or gone, or vouched for.
    pub(super) fn fence(&mut self) -> Flow {
        match self.presence()? {
            Presence::Gone => {}
            Presence::Unknown(why) => self.vouched_for(why)?,
            Presence::Here(machine) if machine.state != MachineState::Off => {
                return self.power_off(machine);
            }
            // If we did not power it off and its kubelet reports, it may be another node's machine.
            Presence::Here(machine) if self.attempt.power_off.is_none() && self.is_live() => {
                let message = format!(
                    "Machine {} is off, but node {} has not been seen to go silent yet.",
                    machine.provider_id,
                    self.node_name()
                );
                return Err(Wait::blocked(
                    Reason::KubeletAlive,
                    "the kubelet to go silent",
                    message,
                )
                .back_off()
                .into());
            }
            Presence::Here(_) => {}
        }
        self.attempt.fenced_at.get_or_insert(self.now);
        self.attempt.stopping_since = None;
        Ok(())
    }

    fn power_off(&mut self, machine: &Machine) -> Flow {
        // Somebody has started the fenced machine again.
        let restarted =
            machine.state == MachineState::Running && self.attempt.fenced_at.take().is_some();
        let message = format!(
            "Waiting for the provider to confirm that machine {} is off.",
            machine.provider_id
        );
        let wait = Wait::progress(Reason::AwaitingPowerOff, "power-off", message);
        if self.attempt.delete.is_some() {
            self.await_request(self.attempt.delete.as_ref(), wait.clone())?;
        }
        if let Some(why) = machine
            .cannot_stop
            .as_ref()
            .filter(|_| self.status.committed())
        {
            self.check_deletion_as_fence(machine, why)?;
            self.may_act()?;
            self.check_storage()?;
            return self.request(Action::DeleteMachine, |attempt| &mut attempt.delete);
        }
        unless_unstoppable(machine)?;
        let wait = match self.attempt.stopping_since.filter(|_| !restarted) {
            Some(since) => self.judge_slow_stop(machine, since, wait)?,
            None => wait,
        };
        if !restarted {
            self.await_request(self.attempt.power_off.as_ref(), wait)?;
        }
        // The request came to nothing, so a node that is live by now is owed its drain.
        if machine.state == MachineState::Running && self.attempt.power_off.take().is_some() {
            self.attempt.boot_id.clear();
            return Err(Next::Save);
        }
        // The machine is stopping, so a refusal of the repeat must not erase the first request.
        if let Some(request) = &mut self.attempt.power_off {
            request.accepted_at.get_or_insert(request.requested_at);
        }
        if !self.status.committed() {
            self.may_escalate()?;
        }
        self.may_act()?;
        self.check_storage()?;
        self.prepare_control_plane(Disruption::Stop)?;
        self.shelter()?;
        self.note_boot();
        self.attempt.stopping_since.get_or_insert(self.now);
        self.request(Action::PowerOff, |attempt| &mut attempt.power_off)
    }

    /// A machine that will not stop blocks, unless it is to be deleted anyway and the set allows force.
    fn judge_slow_stop(&mut self, machine: &Machine, since: Time, wait: Wait) -> Flow<Wait> {
        let patience = self
            .policy
            .provider
            .as_ref()
            .and_then(|provider| capabilities(provider).force_delete_after);
        let force_at = patience
            .filter(|_| self.status.committed())
            .map(|patience| self.deadline(since, patience));
        if force_at.is_some_and(|time| self.now >= time)
            && self.obstacle_to_deletion_as_fence(machine)?.is_none()
        {
            return self.request(Action::ForceDelete, |attempt| &mut attempt.delete);
        }
        let wait = wait.until(force_at.filter(|time| self.now < *time));
        if self.now < since + PATIENCE {
            return Ok(wait);
        }
        let message = format!(
            "{} It was first asked to stop at {}. No pod is released until it has.",
            wait.message,
            moment(since)
        );
        Ok(Wait {
            severity: noderepair_fleet::Severity::Stalled,
            reason: Reason::PowerOffStuck,
            message,
            ..wait
        })
    }

    /// Waits while a request that is safe to repeat may still take effect.
    pub(super) fn await_request(&self, request: Option<&Request>, wait: Wait) -> Flow {
        let expiry = request.map(|request| {
            request.requested_at
                + if request.accepted_at.is_some() {
                    PATIENCE
                } else {
                    SETTLE
                }
        });
        match expiry {
            Some(expiry) if self.now < expiry => Err(wait.poll().until(expiry).into()),
            _ => Ok(()),
        }
    }

    /// Records the intent, and then has the provider called.
    pub(super) fn request<T>(
        &mut self,
        action: Action,
        slot: fn(&mut Attempt) -> &mut Option<Request>,
    ) -> Flow<T> {
        let action = self.facts.tried.first(action)?;
        let slot = slot(&mut self.attempt);
        let accepted_at = slot.as_ref().and_then(|earlier| earlier.accepted_at);
        *slot = Some(Request {
            requested_at: self.now,
            accepted_at,
            after: String::new(),
        });
        Err(Next::Act(action))
    }

    /// Fences, frees the node's pods, and gives their volumes a bounded time to detach.
    pub(super) fn fence_and_release(&mut self) -> Flow {
        if self.attempt.released_at.is_none() {
            self.fence()?;
            if let Some(node) = self.node {
                self.mark(node, &[Mark::OutOfService])?;
            }
            // Pods name their node by name only, so under a namesake they are the namesake's.
            let pods = if self.namesake.is_none() {
                known(self.facts.pods.as_ref(), Query::Pods)?.as_slice()
            } else {
                &[]
            };
            let pods: Vec<_> = pods
                .iter()
                .filter(|pod| !pod.is_node_bound())
                .map(|pod| pod.id.clone())
                .collect();
            if !pods.is_empty() {
                return self.act(Action::Release(pods));
            }
        }
        let released_at = *self.attempt.released_at.get_or_insert(self.now);
        if self.status.committed() {
            self.deregister()?;
        }
        // The taint is what lets volumes detach at once, and it goes with the Node.
        if self.node.is_some() {
            let staying = known(self.facts.pods.as_ref(), Query::Pods)?
                .iter()
                .filter(|pod| pod.is_node_bound())
                .cloned()
                .collect();
            self.await_detachment(released_at, staying)?;
        }
        Ok(())
    }

    /// Gives the time at which the provider accepted the power-on.
    pub(super) fn cycle_power(&mut self) -> Flow<Time> {
        if self.attempt.power_on.is_none() {
            if self.machine()?.is_none() {
                return self.give_up("the machine no longer exists".into());
            }
            if self.attempt.fenced_at.is_none() && self.attempt.power_off.is_none() {
                self.may_escalate()?;
                self.may_act()?;
                self.note_boot();
            }
            self.fence_and_release()?;
        }
        self.power_on()
    }

    pub(super) fn power_on(&mut self) -> Flow<Time> {
        if let Some(accepted_at) = self
            .attempt
            .power_on
            .as_ref()
            .and_then(|request| request.accepted_at)
        {
            return Ok(accepted_at);
        }
        let state = self.machine()?.map(|machine| &machine.state);
        if matches!(state, Some(MachineState::Running) | None) {
            let requested_at = self
                .attempt
                .power_on
                .as_ref()
                .map_or(self.now, |request| request.requested_at);
            self.attempt.power_on = Some(Request {
                requested_at,
                accepted_at: Some(requested_at),
                after: String::new(),
            });
            return Ok(requested_at);
        }
        let message = format!(
            "Waiting for machine {} to be powered on.",
            self.status.target.provider_id
        );
        self.await_request(
            self.attempt.power_on.as_ref(),
            Wait::progress(Reason::AwaitingReboot, "power-on", message),
        )?;
        self.request(Action::PowerOn, |attempt| &mut attempt.power_on)
    }
}
