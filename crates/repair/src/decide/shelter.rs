//! Keeping a group from replacing a machine while it is restarted, and for no longer.
//!
//! The group checks none of its machines meanwhile, so not even a pause prolongs that.

use noderepair_api::{Request, Time};
use noderepair_cloud::capabilities;
use noderepair_runtime::Next;

use super::fence::PATIENCE;
use super::{Action, Flow, Repair};

impl Repair<'_> {
    /// Comes before the power of a machine that is to stay is touched.
    pub(super) fn shelter(&mut self) -> Flow {
        let needed = self
            .policy
            .provider
            .as_ref()
            .is_some_and(|it| capabilities(it).suspends_auto_healing)
            && !self.attempt.step.retires();
        if !needed
            || self
                .status
                .shelter
                .as_ref()
                .is_some_and(|request| request.accepted_at.is_some())
        {
            return Ok(());
        }
        let action = self.facts.tried.first(Action::Shelter(true))?;
        self.status.shelter.get_or_insert(Request::at(self.now));
        Err(Next::Act(action))
    }

    /// When the group gets its health checks back, unless the repair ends first.
    pub(super) fn shelter_ends_at(&self) -> Option<Time> {
        let (shelter, attempt) = (self.status.shelter.as_ref()?, &self.attempt);
        let timeout = self.policy.repair.reboot_timeout;
        match attempt.reboot.as_ref().or(attempt.power_on.as_ref()) {
            _ if self.status.outcome.is_some() => None,
            _ if !attempt.given_up.is_empty() || attempt.step.retires() => Some(self.now),
            Some(_) if self.rebooted_node().is_some() => Some(self.now),
            Some(restart) => Some(restart.requested_at + timeout),
            // The group would terminate a machine that it found stopped.
            None if attempt.power_off.is_some() || attempt.fenced_at.is_some() => None,
            None => Some(shelter.requested_at + timeout.max(PATIENCE)),
        }
    }

    pub(super) fn end_shelter_if_due(&self) -> Flow {
        match self.shelter_ends_at() {
            Some(time) if self.now >= time => self.act(Action::Shelter(false)),
            _ => Ok(()),
        }
    }
}
