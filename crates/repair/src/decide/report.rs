//! The phase and conditions that a person sees. All are derived, so none can contradict the record.

use noderepair_api::conditions::{self, Builder, shorten};
use noderepair_api::{Launch, NodeRepairStatus, Phase, Reason, Status, Step, Trigger};
use noderepair_fleet::{Severity, Wait};
use noderepair_runtime::Next;

use super::{Action, Query, Repair};

impl Repair<'_> {
    pub(super) fn report(mut self, next: Option<&Next<Query, Action>>) -> NodeRepairStatus {
        self.store_attempt();
        let wait = match next {
            Some(Next::Wait(wait)) => Some(wait),
            _ => None,
        };
        if wait.is_some_and(|wait| self.gives_way(wait)) {
            self.status.slot = None;
        }
        // The reconciler needs the provider to answer a query, even before the repair has started.
        let asking = matches!(next, Some(Next::Observe(_)));
        if asking || (self.status.started() && !self.object.phase().is_final()) {
            self.status.policy = Some(self.policy.clone());
        }
        self.status.observed_generation = self.object.metadata.generation.unwrap_or_default();
        self.status.phase = self.phase();
        // Between two actions the last word stands, or every retry would rewrite the conditions.
        if wait.is_some()
            || next.is_none()
            || self.status.decision != self.object.state().decision
            || self.status.phase != self.object.phase()
            || self.status.conditions.is_empty()
        {
            self.describe_state(wait);
        }
        self.status
    }

    fn gives_way(&self, wait: &Wait) -> bool {
        // The control plane has one slot in all, and a dead member's repair may be what this one awaits.
        if self.status.target.control_plane
            && [Reason::QuorumAtRisk, Reason::RemovingSurplus].contains(&wait.reason)
        {
            let joining =
                |launch: &Launch| launch.in_flight() && !launch.is_unsent() && !launch.unwanted;
            return !self.status.launches.iter().any(joining)
                && (!self.power_touched() || self.attempt.released_at.is_some());
        }
        wait.severity > Severity::Progress && !self.has_something_in_flight(wait)
    }

    /// Whether the repair has begun a disruption that its slot must go on accounting for.
    fn has_something_in_flight(&self, wait: &Wait) -> bool {
        if self.status.launches.iter().any(Launch::in_flight)
            || self
                .status
                .group
                .as_ref()
                .is_some_and(|group| group.growth.is_some())
        {
            return true;
        }
        if self.status.committed() {
            // What remains after the release, such as waiting for Ceph, may depend on another repair.
            return self.attempt.released_at.is_none();
        }
        // Letting the next repair start while this drain waits would cordon one node after another.
        let awaits_others = [
            Reason::DrainTimedOut,
            Reason::FenceNeeded,
            Reason::Held,
            Reason::CephNotOkToStop,
            Reason::LastControlPlane,
        ]
        .contains(&wait.reason);
        let draining = self.attempt.draining_since.is_some()
            && self.attempt.given_up.is_empty()
            && !awaits_others;
        (draining && !self.yields_to_unhealthy_node(wait))
            || (self.power_touched() && wait.reason != Reason::RebootOutcomeUnknown)
    }

    fn phase(&self) -> Phase {
        let (status, attempt) = (&self.status, &self.attempt);
        let past_drain = !self.is_live() || attempt.drained_at.is_some() || self.power_touched();
        match attempt.step {
            _ if status.phase.is_final() => status.phase,
            _ if self.object.spec.dry_run => Phase::Planned,
            _ if !status.started() => Phase::Pending,
            _ if status
                .outcome
                .as_ref()
                .is_some_and(|outcome| outcome.phase == Phase::Cancelled) =>
            {
                Phase::CleaningUp
            }
            // Without the Node, nothing new can be said of where the repair stands.
            _ if status.outcome.is_some()
                || !self
                    .facts
                    .nodes
                    .get(self.node_name())
                    .is_some_and(Result::is_ok) =>
            {
                status.phase
            }
            Step::Drain if self.is_drained() => Phase::Drained,
            Step::Drain => Phase::Draining,
            Step::Reboot if past_drain => Phase::Rebooting,
            Step::PowerCycle if attempt.power_on.is_some() => Phase::Rebooting,
            Step::Replace if attempt.retired_at.is_some() => Phase::Replacing,
            Step::Replace | Step::Remove if attempt.released_at.is_some() => Phase::CleaningUp,
            _ if past_drain => Phase::Fencing,
            Step::Replace if attempt.draining_since.is_none() => Phase::Replacing,
            _ => Phase::Draining,
        }
    }

    fn describe_state(&mut self, wait: Option<&Wait>) {
        let (status, attempt) = (&self.status, &self.attempt);
        let underway = Wait::progress(
            Reason::Progressing,
            "",
            format!("The repair of node {} is under way.", self.node_name()),
        );
        let wait = wait.unwrap_or(&underway);
        let (reason, message) = match status.outcome.as_ref().filter(|_| status.phase.is_final()) {
            Some(outcome) => (outcome.reason.clone(), outcome.message.as_str()),
            None => (wait.reason.to_string(), wait.message.as_str()),
        };
        let stalled = status.phase == Phase::Failed
            || (!status.phase.is_final() && wait.severity == Severity::Stalled);
        let at_rest =
            status.phase.is_final() || matches!(status.phase, Phase::Planned | Phase::Drained);
        let succeeded = if status.phase.is_final() {
            Status::from(status.phase == Phase::Succeeded)
        } else {
            Status::Unknown
        };

        let mut report = Builder::new(&status.conditions, status.observed_generation, self.now);
        report.set(conditions::SUCCEEDED, succeeded, &reason, message);
        report.set(conditions::READY, at_rest && !stalled, &reason, message);
        if stalled {
            report.set(conditions::STALLED, true, &reason, message);
        } else if !at_rest {
            report.set(conditions::RECONCILING, true, &reason, message);
        }
        if attempt.drained_at.is_some() {
            report.set(
                conditions::DRAINED,
                true,
                Reason::Drained,
                "The pods that a drain moves have left the node.",
            );
        }
        if attempt.fenced_at.is_some() && attempt.power_on.is_none() {
            report.set(
                conditions::FENCED,
                true,
                Reason::Fenced,
                "The machine is off or gone, or has been vouched for.",
            );
        }
        if !attempt.machine_kept.is_empty() {
            report.set(
                conditions::MACHINE_KEPT,
                true,
                Reason::Kept,
                &format!(
                    "The machine was not deleted, because {}.",
                    attempt.machine_kept
                ),
            );
        }
        if !attempt.cluster_status_flaw.is_empty() {
            let message = format!(
                "ClusterStatus in kube-system/kubeadm-config was left untouched: {}",
                attempt.cluster_status_flaw
            );
            report.set(
                conditions::CLUSTER_STATUS_PRUNED,
                false,
                Reason::ClusterStatusUnparsable,
                &message,
            );
        }
        if self.object.spec.trigger == Trigger::External {
            report.set(
                conditions::PROCESSING,
                !status.phase.is_final(),
                &reason,
                message,
            );
            if status.committed() {
                let message = "The Node will be deleted, and will not come back.";
                report.set(
                    conditions::NODE_DELETION_EXPECTED,
                    true,
                    Reason::DeletingNode,
                    message,
                );
            }
        }
        let conditions = report.finish();
        self.status.waiting_for = if self.status.phase.is_final() {
            String::new()
        } else {
            shorten(&wait.brief, 80)
        };
        self.status.conditions = conditions;
    }
}
