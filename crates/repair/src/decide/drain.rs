//! Emptying a node while its budgets hold.

use std::sync::Arc;

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{DrainPolicy, OnTimeout, Reason, Time};
use noderepair_fleet::{Severity, Wait};
use noderepair_pods::{Plan, Pod, Rules, Workload, plan};
use noderepair_runtime::known;

use super::{Action, Flow, Query, Repair};

impl Repair<'_> {
    pub(super) fn drain_policy(&self) -> DrainPolicy {
        self.object.spec.drain.over(self.policy.repair.drain)
    }

    /// Runs up to the moment the power is touched, so that a pod that arrives late is not missed.
    pub(super) fn drain_if_live(&mut self) -> Flow {
        if self.is_live() && !self.power_touched() && self.attempt.fenced_at.is_none() {
            self.drain()
        } else {
            Ok(())
        }
    }

    pub(super) fn drain(&mut self) -> Flow {
        let started_at = *self.attempt.draining_since.get_or_insert(self.now);
        let policy = self.drain_policy();
        let deadline = self.deadline(started_at, policy.timeout);
        let rules = Rules {
            policy,
            force: self.now >= deadline && policy.on_timeout == OnTimeout::Force,
            started_at,
        };

        let watched = known(self.facts.workload.as_ref(), Query::Workload)?;
        let brisk_until = watched.answers.brisk_until(self.now);
        self.carry_out(plan(watched, &rules, self.now), brisk_until, deadline)?;
        // The watch says that the node is empty. Only the API server can confirm it.
        let pods = known(self.facts.pods.as_ref(), Query::Pods)?.clone();
        let confirmed = plan(
            &Workload {
                pods,
                ..watched.clone()
            },
            &rules,
            self.now,
        );
        if !confirmed.is_done() {
            return Err(Wait::progress(
                Reason::Evicting,
                "pods to leave",
                "Waiting for the last pods to leave.",
            )
            .back_off()
            .into());
        }

        let emptied_at = *self.attempt.emptied_at.get_or_insert(self.now);
        // Without a fence, a silent node's volumes do not detach.
        if self.is_live() && self.attempt.drained_at.is_none() {
            self.await_detachment(emptied_at, confirmed.staying)?;
        }
        self.attempt.drained_at.get_or_insert(self.now);
        Ok(())
    }

    fn carry_out(&mut self, plan: Plan, brisk_until: Option<Time>, deadline: Time) -> Flow {
        if plan.is_done() {
            return Ok(());
        }
        if !plan.evict.is_empty() || !plan.delete.is_empty() {
            self.check_storage()?;
        }
        if !plan.evict.is_empty() {
            self.check_min_ready(&self.peers().collect::<Vec<_>>(), self.attempt.step)?;
            self.may_act()?;
            return self.act(Action::Evict(plan.evict));
        }
        if !plan.delete.is_empty() {
            // Overriding budgets is an escalation.
            self.may_escalate()?;
            self.may_act()?;
            return self.act(Action::DeletePods(plan.delete));
        }
        let wait = match brisk_until.filter(|until| *until < deadline) {
            Some(until) => pods_are_leaving().until(until),
            None => describe(&plan),
        }
        .until(plan.until);
        Err(if wait.severity == Severity::Progress {
            wait
        } else if self.now < deadline {
            let then = match self.drain_policy().on_timeout {
                OnTimeout::Wait => "the drain is reported as stalled",
                OnTimeout::Force => "the remaining pods are deleted",
            };
            Wait { message: format!("{} At {} {then}.", wait.message, moment(deadline)), ..wait }.until(deadline)
        } else {
            let message = format!(
                "The drain has run past its timeout of {}. {} To delete these pods regardless: kubectl patch noderepair {} --type merge -p '{}'",
                self.drain_policy().timeout,
                wait.message,
                self.name(),
                r#"{"spec":{"drain":{"onTimeout":"Force"}}}"#,
            );
            Wait { severity: Severity::Stalled, reason: Reason::DrainTimedOut, message, ..wait }
        }
        .into())
    }

    /// Waits at most `volumeTimeout` from `since`.
    pub(super) fn await_detachment(&self, since: Time, staying: Vec<Arc<Pod>>) -> Flow {
        let deadline = since + self.drain_policy().volume_timeout;
        if self.now >= deadline {
            return Ok(());
        }
        let volumes = known(self.facts.attached.as_ref(), Query::Attached(staying))?;
        if volumes.is_empty() {
            return Ok(());
        }
        let message = format!(
            "Waiting until {} at most for volumes to detach: {}.",
            moment(deadline),
            some_of(volumes)
        );
        Err(
            Wait::progress(Reason::DetachingVolumes, "volumes to detach", message)
                .until(deadline)
                .into(),
        )
    }
}

fn pods_are_leaving() -> Wait {
    let message = "Waiting for the evicted pods to stop.";
    Wait::progress(Reason::Evicting, "pods to leave", message)
}

fn describe(plan: &Plan) -> Wait {
    let budgets = plan.budgets.iter().take(3).map(|(budget, (arithmetic, pods))| {
        format!("PodDisruptionBudget {budget} allows no disruption ({arithmetic}), which holds back {}.", some_of(pods))
    });
    let pods = plan
        .blocked
        .iter()
        .take(3)
        .map(|(pod, why)| format!("Pod {pod} {}.", why.trim_end_matches('.')));
    let message = budgets.chain(pods).collect::<Vec<_>>().join(" ");
    match (plan.budgets.keys().next(), plan.blocked.first()) {
        (Some(budget), _) => {
            Wait::blocked(Reason::BudgetExhausted, format!("budget {budget}"), message)
        }
        (None, Some((pod, _))) => {
            Wait::blocked(Reason::PodBlocksDrain, format!("pod {pod}"), message)
        }
        // Naming the last few only keeps a large drain from rewriting status for every pod.
        (None, None) if plan.terminating.len() > 3 => pods_are_leaving(),
        (None, None) => Wait::progress(
            Reason::Evicting,
            "pods to leave",
            format!("Waiting for {} to stop.", some_of(&plan.terminating)),
        ),
    }
}
