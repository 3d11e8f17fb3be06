//! The promises about planned work, approval and hooks.

use noderepair_api::{HookPoint, NodeRepair, OnFailure, Trigger};
use noderepair_fleet::window::{self, State};
use noderepair_pods::hook::job_name;

use super::{Effect, Promise, RACE_SECONDS};
use crate::world::{World, seconds};

impl World {
    /// Comes before a repair begins a step.
    pub(super) fn check_planned_start(&mut self, repair: &NodeRepair) {
        let (name, status, spec) = (repair.name(), repair.state(), &self.scenario.set.spec);
        if status.node_set.is_empty() || status.surplus || repair.spec.trigger == Trigger::Manual {
            return;
        }
        let unapproved = status
            .step
            .is_some_and(|it| spec.repair.approval.contains(&it))
            && !repair.spec.approved;
        let is_first = status.attempts.len() == 1;
        let is_closed = |time| {
            matches!(
                window::state(&spec.maintenance.windows, time),
                State::Closed { .. }
            )
        };
        let decided_at =
            self.caller.sent_at.unwrap_or(self.now) - seconds(RACE_SECONDS) - self.caller.slowness;
        let is_planned =
            is_first && (repair.is_maintenance() || repair.spec.trigger == Trigger::Rollout);
        let outside =
            is_planned && is_closed(self.now) && is_closed(decided_at) && !self.caller.is_deposed;
        let is_stopped = is_first
            && repair.is_maintenance()
            && self.ledger.stopped_since.is_some_and(|it| self.is_old(it));
        self.forbid(
            unapproved,
            Promise::ApprovalAndHooksHold,
            name,
            "began a step that nobody had approved",
        );
        self.forbid(
            outside,
            Promise::PlannedWorkWaits,
            name,
            "began outside its window",
        );
        self.forbid(
            is_stopped,
            Promise::PlannedWorkWaits,
            name,
            "began after a node had not come back",
        );
    }

    /// Comes as the repair of this UID restarts its machine.
    pub(super) fn check_roll(&mut self, uid: &Option<String>) {
        let repair = self
            .repairs
            .values()
            .find(|it| it.metadata.uid == *uid && it.is_maintenance());
        let Some(repair) = repair.filter(|it| it.state().attempts.len() == 1).cloned() else {
            return;
        };
        let Some(cause) = repair
            .cause()
            .filter(|it| it.starts_with("maintenance.reboot"))
        else {
            return;
        };
        let entry = (repair.node_uid().to_owned(), cause.to_owned());
        // A cancel, or a restore, may end a repair before its reboot has shown.
        let is_cut_short =
            self.ledger.has_restored || self.ledger.has_cancelled || self.ledger.has_deleted_set;
        let again = self.ledger.rolled.contains(&entry)
            && !is_cut_short
            && !self.ledger.overdue_pods.contains(uid);
        self.forbid(
            again,
            Promise::EachEffectOnce,
            repair.name(),
            "rebooted its node twice for one value",
        );
        self.ledger.rolled.push(entry);
    }

    /// A node that has answered throughout is not drained or restarted past a hook that is to be waited for.
    pub(super) fn check_hooks(&mut self, repair: &NodeRepair, host: usize, effect: Effect<'_>) {
        let point = match effect {
            Effect::Evict(_) => HookPoint::BeforeDrain,
            Effect::Restart(_) | Effect::PowerOff(_) => HookPoint::BeforePower,
            _ => return,
        };
        let (status, hooks) = (repair.state(), self.scenario.set.spec.hooks.iter());
        let was_silent = status
            .attempts
            .last()
            .is_none_or(|it| it.started_at <= Some(self.hosts[host].reported_at))
            || self.node_of(host).is_none_or(|it| it.is_unreachable());
        let is_exempt = was_silent
            || status.surplus
            || status.node_set.is_empty()
            || self.ledger.has_restored
            || self.ledger.has_left_set;
        let mut awaited = hooks.filter(|it| it.at == point && it.on_failure == OnFailure::Wait);
        let skipped = awaited.any(|it| !self.has_succeeded(&job_name(repair, &it.name)));
        self.forbid(
            skipped && !is_exempt,
            Promise::ApprovalAndHooksHold,
            repair.name(),
            "went on past a hook",
        );
    }
}
