//! One decision in the making: all of the repair to read, and one controller's fields to write.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::Builder;
use noderepair_api::{
    Attempt, CleanupProgress, ControllerStatus, MachineProgress, MachineStatus, NodeRepair,
    NodeRepairStatus, Reason, Target, Time, Waiting,
};
use noderepair_fleet::Wait;
use noderepair_provisioning::Failure;
use noderepair_runtime::{Events, Next, Tried, both, unless};

use crate::checks::slots;
use crate::gates::{self, Checkpoint};
use crate::owner::Progress;
use crate::stages::{self, Row};
use crate::{Context, Facts, Flow, Owner, Query, Repair, Snapshot, Stage, cancellation};

/// What tells one of the four controllers from the others.
pub trait RepairController: Sized + 'static {
    /// The fields of an attempt that it owns, which also say which controller it is.
    type Progress: Progress;
    type Action: Clone + std::fmt::Debug + PartialEq + Send + Sync;

    /// Works out the next thing to do. No I/O and no clock.
    fn decide(draft: &mut Draft<'_, Self>) -> Flow<Self::Action>;

    /// Makes the call, and no choice of its own. Only the controller's own fields are kept.
    fn act(
        context: &Context,
        repair: &mut NodeRepair,
        action: &Self::Action,
        facts: &mut Facts,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Records what came of an action, and forgets the readings that it outdates. One that was not
    /// sent after all counts as having failed with no effect.
    fn note(_: &mut NodeRepairStatus, _: &mut Facts, _: &Reply<Self::Action>) {}

    /// Whether the cached Node is as good after this action as it was before.
    fn leaves_node_alone(_: &Self::Action) -> bool {
        false
    }

    /// Whether the change tells only how far the work has come, which nobody waits for.
    fn is_progress(_was: &NodeRepairStatus, _is: &NodeRepairStatus) -> bool {
        false
    }

    /// Tells of what a write has changed, beyond the stages that it has passed.
    fn announce(_: &Events, _before: &NodeRepair, _after: &NodeRepair) {}
}

/// What came of an action, and when.
pub struct Reply<Action> {
    pub action: Action,
    pub result: Result<(), Failure>,
    pub at: Time,
}

pub type Decision<Action> = noderepair_runtime::Decision<Update, Query, Action>;

/// What a decision has stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub status: NodeRepairStatus,
    /// Whether the controller has nothing left to undo or finish, so that its finalizer can go.
    pub finalized: bool,
}

/// How a stage was passed, with the message of its condition.
pub enum Passed {
    Done(String),
    /// The condition is False, with a final reason.
    Skipped(Reason, String),
}

impl Passed {
    pub fn not_needed(why: &str) -> Self {
        Self::Skipped(Reason::NotNeeded, why.into())
    }
}

pub struct Draft<'a, C: RepairController> {
    repair: Repair<'a>,
    pub tried: &'a Tried<C::Action>,
    needs_slot: bool,
}

impl<'a, C: RepairController> std::ops::Deref for Draft<'a, C> {
    type Target = Repair<'a>;

    fn deref(&self) -> &Repair<'a> {
        &self.repair
    }
}

impl<'a, C: RepairController<Progress = Attempt>> Draft<'a, C> {
    pub fn repair(&mut self) -> &mut Repair<'a> {
        &mut self.repair
    }
}

impl<C: RepairController<Progress = MachineProgress>> Draft<'_, C> {
    pub fn machines(&mut self) -> &mut MachineStatus {
        &mut self.repair.status.machine
    }
}

impl<C: RepairController<Progress = CleanupProgress>> Draft<'_, C> {
    /// For its OSDs and local volumes.
    pub fn target(&mut self) -> &mut Target {
        &mut self.repair.status.target
    }
}

impl<'a, C: RepairController> Draft<'a, C> {
    const OWNER: Owner = C::Progress::OWNER;

    /// The controller's decision. No I/O and no clock.
    pub fn decide(snapshot: Snapshot<'a>, tried: &'a Tried<C::Action>) -> Decision<C::Action> {
        let mut draft = Self {
            repair: Repair::new(snapshot),
            tried,
            needs_slot: false,
        };
        let stored = snapshot.object.state();
        let (is_current, finalizing) = (Self::OWNER.is_current(stored), stored.outcome.is_some());
        if Self::OWNER != Owner::Repair {
            // Only what was passed in the last attempt stays, as the repair's record.
            (draft.repair.status.conditions).retain(|it| {
                !Self::OWNER.owns(it) || (is_current && (!finalizing || stages::is_passed(it)))
            });
            let entry = ControllerStatus {
                attempt: stored.attempts.len().checked_sub(1),
                finalizing,
                ..Self::OWNER.report(stored).cloned().unwrap_or_default()
            };
            Self::OWNER.set_entry(&mut draft.repair.status, entry);
        }

        let next = C::decide(&mut draft).break_value();
        draft.repair.store_attempt();
        draft.report(next.as_ref());
        draft.repair.status.bound_text();
        let decided = draft.repair.status;
        let status = if matches!(next, Some(Next::Read(_))) {
            // A read goes by what has been worked out so far, which is not stored.
            NodeRepairStatus {
                policy: Some(draft.repair.policy),
                ..decided
            }
        } else if decided == *stored {
            decided
        } else {
            let mut status = stored.clone();
            Self::OWNER.apply(&decided, &mut status);
            status
        };
        let object = snapshot.object;
        let finalized = match Self::OWNER {
            Owner::Repair => status.is_over(),
            // The finalizers go on just before the write that starts a repair.
            _ if !status.started() && status.outcome.is_none() => {
                object.is_deleting() && object.restored_from().is_none()
            }
            _ => status.outcome.is_some() && next.is_none(),
        };
        Decision {
            status: Update { status, finalized },
            next,
        }
    }

    /// Fills in the controller's entry in `status.controllers`. Between two actions the last wait
    /// stands, or every retry would rewrite it.
    fn report(&mut self, next: Option<&Next<Query, C::Action>>) {
        let status = &mut self.repair.status;
        let Some(mut entry) = Self::OWNER.entry(status).cloned() else {
            return;
        };
        match next {
            Some(Next::Wait(wait)) if wait.is_silent() => {}
            Some(Next::Wait(wait)) => {
                entry.waiting = Some(Waiting {
                    brief: wait.brief.clone(),
                    severity: wait.severity,
                    reason: wait.reason.to_string(),
                    message: wait.message.clone(),
                    ends_at: wait.ends_at,
                });
            }
            None => entry.waiting = None,
            Some(_) => self.needs_slot |= entry.needs_slot,
        }
        let is_acting = !matches!(next, None | Some(Next::Wait(_)));
        entry.needs_slot = self.needs_slot && (is_acting || status.slot.is_none());
        // With no wait to tell of, saying so would cost a write for nothing.
        entry.finalizing &= entry.waiting.is_some();
        let has_conditions = status.conditions.iter().any(|it| Self::OWNER.owns(it));
        if entry.waiting.is_none() && !entry.needs_slot && !has_conditions {
            entry.attempt = None;
        }
        Self::OWNER.set_entry(status, entry);
    }

    pub fn progress(&mut self) -> &mut C::Progress {
        C::Progress::of(&mut self.repair.attempt)
    }

    pub fn act<T>(&self, action: C::Action) -> Flow<C::Action, T> {
        self.tried.act(action)
    }

    /// Done if there is nothing to do.
    pub fn act_on(&self, action: Option<C::Action>) -> Flow<C::Action> {
        action.map_or(Continue(()), |action| self.act(action))
    }

    /// Finds the Node and the set, and waits until the repair controller has recorded what follows
    /// from them. So nothing is done under a policy, or to a machine, that the status does not name.
    pub fn identify(&mut self) -> Flow<C::Action> {
        self.repair.identify()?;
        let (stored, found) = (self.object.state(), &self.status);
        let is_recorded = stored.policy.as_ref() == Some(&self.policy)
            && stored.node_set == found.node_set
            && stored.target.node_uid == found.target.node_uid
            && stored.target.provider_id == found.target.provider_id;
        unless((!is_recorded && !stored.phase.is_final()).then(|| Wait::silent().back_off()))
    }

    /// Stands still under a pause, and while the repair is about to be cancelled. The repair
    /// controller reports both.
    pub fn unless_stopped(&self) -> Flow<C::Action> {
        unless(cancellation::reason(self).map(|_| Wait::silent().back_off()))?;
        let paused = gates::check::<C::Action>(self, Checkpoint::Reconcile).is_break();
        unless(paused.then(Wait::silent))
    }

    /// Comes before every side effect that takes a repair further: the gates, and then a slot.
    pub fn pass_gates(&mut self, checkpoint: Checkpoint) -> Flow<C::Action> {
        gates::check(self, checkpoint)?;
        if !slots::is_needed(self) {
            return Continue(());
        }
        // The repair controller may be about to give the slot up for the wait that has just ended.
        // Asking for it is a write, so only one of the two gets through.
        let last_wait = Self::OWNER.wait(&self.status);
        self.needs_slot |= self.status.slot.is_none()
            || last_wait.is_some_and(|wait| slots::is_given_up_for(self, &wait));
        unless(self.status.slot.is_none().then(Wait::silent))
    }

    /// Runs this controller's stages whose turn has come, and sets their conditions.
    pub fn run_stages(
        &mut self,
        run: fn(&mut Self, Stage) -> Flow<C::Action, Passed>,
    ) -> Flow<C::Action> {
        let row = Row::of(self)?;
        let mut flow = Continue(());
        for &stage in row.stages.iter().filter(|it| it.owner() == Self::OWNER) {
            flow = both(flow, || {
                if row.is_due(stage, self) {
                    return self.run_stage(stage, run);
                }
                let conditions = &mut self.repair.status.conditions;
                conditions.retain(|it| it.type_ != stage.name() || stages::is_passed(it));
                Continue(())
            });
        }
        // An empty stage costs no write of its own: its condition comes with the next.
        let is_real = |it: &&Stage| !it.is_empty(self) && it.condition(&self.status).is_some();
        let mut ours = row.stages.iter().filter(|it| it.owner() == Self::OWNER);
        if !ours.any(|it| is_real(&it)) {
            let conditions = &mut self.repair.status.conditions;
            conditions.retain(|it| !Self::OWNER.owns(it));
        }
        // The other controller has seen something that this one has not, and may go on seeing it.
        both(flow, || {
            let is_awaited = Self::OWNER.is_awaited(&self.status);
            let has_wait = Self::OWNER.wait(&self.status).is_some();
            unless((is_awaited && !has_wait).then(|| Wait::silent().back_off()))
        })
    }

    fn run_stage(
        &mut self,
        stage: Stage,
        run: fn(&mut Self, Stage) -> Flow<C::Action, Passed>,
    ) -> Flow<C::Action> {
        let was_passed = stage.condition(&self.status).is_some_and(stages::is_passed);
        let flow = match gates::check(self, Checkpoint::Enter(stage)) {
            Break(next) if !was_passed => Break(next),
            _ => run(self, stage),
        };
        match &flow {
            Continue(passed) => {
                if !was_passed {
                    let told = stage.condition(&self.status).map(|it| it.message.clone());
                    self.end_wait_if(|it| Some(&it.message) == told.as_ref());
                }
                self.set_stage(stage, passed);
            }
            Break(Next::Wait(wait)) if !wait.is_silent() => {
                self.set_condition(stage.name(), false, wait.reason, &wait.message);
            }
            Break(_) if was_passed => {
                let message = "It is under way again.";
                self.set_condition(stage.name(), false, Reason::Progressing, message);
            }
            Break(_) => {}
        }
        flow.map_continue(drop)
    }

    /// For a controller that has nothing to wait for, and is only to look again later.
    pub fn end_wait(&mut self) {
        self.end_wait_if(|_| true);
    }

    fn end_wait_if(&mut self, is_over: impl FnOnce(&mut Waiting) -> bool) {
        let mut entry = Self::OWNER.entry(&self.status).cloned().unwrap_or_default();
        entry.waiting.take_if(is_over);
        Self::OWNER.set_entry(&mut self.repair.status, entry);
    }

    pub fn set_stage(&mut self, stage: Stage, passed: &Passed) {
        let (status, reason, message) = match passed {
            // These two reasons are older than the rest.
            Passed::Done(message) if stage == Stage::Drained => (true, Reason::Drained, message),
            Passed::Done(message) if stage == Stage::Fenced => (true, Reason::Fenced, message),
            Passed::Done(message) => (true, Reason::Done, message),
            Passed::Skipped(reason, message) => (false, *reason, message),
        };
        self.set_condition(stage.name(), status, reason, message);
    }

    pub fn set_condition(&mut self, type_: &str, status: bool, reason: Reason, message: &str) {
        let generation = self.object.metadata.generation.unwrap_or_default();
        let mut builder = Builder::new(&self.status.conditions, generation, self.now);
        builder.set(type_, status, reason, message);
        let condition = builder.finish();
        let conditions = &mut self.repair.status.conditions;
        let at = conditions.iter().position(|it| it.type_ == type_);
        let end = conditions.len();
        conditions.splice(at.map_or(end..end, |at| at..at + 1), condition);
    }
}
