//! The safety promises, judged by what is really so at each write and side effect.

mod effects;
mod planned;

use std::collections::BTreeMap;
use std::fmt::Debug;

use noderepair_api::{NodeRepair, Phase, RebootKind, Step, Time, Trigger};
use noderepair_fleet::SETTLE;

pub use effects::{Caller, Effect};

use crate::scenario::ZONES;
use crate::world::{Power, World, seconds};

/// Nothing can notice a change between its last read and its call. A change excuses it this long,
/// and for as long again as the reconcile's slow calls took. `ReadingsExpire` bounds that.
const RACE_SECONDS: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    OneRepairAtATime,
    EachEffectOnce,
    Identity,
    UnknownIsNotGone,
    NoReleaseWithoutFence,
    BudgetsHold,
    QuorumHolds,
    DataHolds,
    CephStaysAvailable,
    ReadingsExpire,
    BreakerHolds,
    PausesAndHoldsHold,
    UndoesOrFinishes,
    DeletedSetRetiresNothing,
    DoesNotStrandItself,
    PresentPolicyDecides,
    PlannedWorkWaits,
    ApprovalAndHooksHold,
    ComesToRest,
    NoSilentWait,
    /// A decision asked for something that the model lacks.
    Modelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    pub promise: Promise,
    pub what: String,
}

/// What the checkers remember.
#[derive(Default)]
pub struct Ledger {
    pub breach: Option<Breach>,
    /// When a person last changed or deleted the set.
    pub edited_at: Time,
    pub has_edited_cleanup: bool,
    pub has_deleted_set: bool,
    /// The machines that only the status of a restored repair had named.
    pub lost_launches: Vec<String>,
    /// The restored repairs that were deleted before the operator had given them finalizers again.
    pub deleted_as_restored: Vec<String>,
    pub has_spared_surplus: bool,
    has_restored: bool,
    /// Whether a repair has been cancelled after it touched the power.
    has_cancelled: bool,
    /// Whether a repair has run in no set, and so with no hooks.
    has_left_set: bool,
    /// The repairs whose slot a former leader wrote.
    admitted_late: Vec<String>,
    /// Whether a former leader has resized the group, too late for its successor to allow for it.
    pub resized_late: bool,
    pub paused_at: Time,
    /// How many times a person has asked for a Remove.
    pub removals: usize,
    /// The UIDs of the Nodes that a person cordoned.
    pub cordoned_by_hand: Vec<String>,
    /// The repair that last cut each machine's power, unless it has been restored.
    pub stopped_by: BTreeMap<usize, NodeRepair>,
    /// The restarts that reached a machine, by repair UID.
    restarted: Vec<Option<String>>,

    /// The repair UIDs and launch tokens whose restart or launch arrived overdue.
    overdue: Vec<Option<String>>,
    /// The repair UIDs whose reboot pod arrived overdue.
    pub overdue_pods: Vec<Option<String>>,
    /// The Jobs that were deleted after they had succeeded.
    pub succeeded_jobs: Vec<String>,
    pub has_late_job: bool,
    /// Each Node's UID with each value of `maintenance.reboot` that a pod or provider rebooted it for.
    rolled: Vec<(String, String)>,
    /// Since when a failed Maintenance repair has stood.
    stopped_since: Option<Time>,
    /// Since when so much has been wrong that the breaker must be open.
    storm_since: Option<Time>,
}

impl Ledger {
    /// A restored repair learns its provider from its set, and without one cannot undo its calls.
    pub fn may_lack_provider(&self) -> bool {
        self.has_deleted_set && self.has_restored
    }
    /// A restored repair answers for what its original did.
    pub fn note_restore(&mut self, original: &NodeRepair, restored: &NodeRepair) {
        self.has_restored = true;
        let launches = original.launches().iter();
        self.lost_launches
            .extend(launches.map(|it| it.provider_id.clone()));
        for uids in [&mut self.restarted, &mut self.overdue] {
            if uids.contains(&original.metadata.uid) {
                uids.push(restored.metadata.uid.clone());
            }
        }
    }
}

impl World {
    pub fn breach(&mut self, promise: Promise, what: String) {
        self.log(format!("BREACH of {promise:?}: {what}"));
        self.ledger.breach.get_or_insert(Breach { promise, what });
    }

    pub fn unmodelled(&mut self, what: &impl Debug) {
        self.breach(Promise::Modelled, format!("{what:?}"));
    }

    pub fn forbid(&mut self, broken: bool, promise: Promise, who: &str, what: &str) {
        if broken {
            self.breach(promise, format!("{who} {what}"));
        }
    }

    fn is_old(&self, change: Time) -> bool {
        self.caller.sent_at.unwrap_or(self.now)
            > change + seconds(RACE_SECONDS) + self.caller.slowness
    }

    /// Whether the call is so late that its successor was right to take it for lost. No provider
    /// lets a request be withdrawn, so this is a limit of the promises.
    pub fn is_overdue(&self) -> bool {
        let sent_at = self.caller.sent_at.filter(|_| self.caller.is_deposed);
        sent_at.is_some_and(|sent_at| self.now + self.caller.slowness >= sent_at + SETTLE)
    }

    fn is_undisturbed(&self, host: usize) -> bool {
        self.is_old(self.hosts[host].disturbed_at)
    }

    fn is_cluster_paused(&self) -> bool {
        self.paused && self.is_old(self.ledger.paused_at)
    }

    fn is_set_paused(&self) -> bool {
        self.set.as_ref().is_some_and(|set| set.spec.paused) && self.is_old(self.ledger.edited_at)
    }

    /// Counts only the nodes that the set began with, since a new one may be its launcher's business.
    pub fn watch_for_storm(&mut self) {
        let is_stopped = self
            .repairs
            .values()
            .any(|it| it.is_maintenance() && it.phase() == Phase::Failed && holds_node(it));
        self.ledger.stopped_since =
            is_stopped.then(|| self.ledger.stopped_since.unwrap_or(self.now));
        let planned = self.repairs.values().filter(|it| it.expects_downtime());
        let planned: Vec<_> = planned.map(|it| it.node_uid()).collect();
        let founders = (0..self.scenario.nodes).filter_map(|host| self.node_of(host));
        let founders = founders.filter(|it| !planned.contains(&it.uid.as_str()));
        let unhealthy = founders
            .filter(|it| it.created_at.timestamp() < 3600 && !it.is_ready() && self.is_member(it));
        let dark = |zone: &&str| {
            let nodes = || self.nodes.values().filter(|it| it.zone() == Some(zone));
            nodes()
                .filter(|it| !planned.contains(&it.uid.as_str()))
                .count()
                >= 2
                && nodes().all(|it| it.is_unreachable() && self.is_member(it))
        };
        let allowed = self
            .scenario
            .set
            .spec
            .limits
            .max_unhealthy
            .of(self.nodes.len());

        let storm = unhealthy.count() > allowed || ZONES.iter().any(dark);
        self.ledger.storm_since = storm.then(|| self.ledger.storm_since.unwrap_or(self.now));
    }

    /// Comes before each write of a repair, which is out of `repairs` meanwhile.
    pub fn check_record(&mut self, before: Option<&NodeRepair>, after: &NodeRepair, gone: bool) {
        let (name, is) = (after.name(), after.state());
        let was = before.and_then(|it| it.status.clone()).unwrap_or_default();
        let host = self.host_of.get(after.node_uid()).copied();

        // A former leader's admission cannot be withdrawn. Its effects are judged all the same.
        if self.caller.is_deposed && was.slot.is_none() && is.slot.is_some() {
            self.ledger.admitted_late.push(name.into());
        }
        let admitted_late = self.ledger.admitted_late.clone();
        let acts = |it: &NodeRepair| {
            it.is_acting()
                && it.state().slot.is_some()
                && !admitted_late.iter().any(|name| name == it.name())
        };
        let rival = |it: &NodeRepair| acts(it) && self.host_of.get(it.node_uid()).copied() == host;
        let shared = acts(after) && self.repairs.values().any(|it| rival(it));
        let what = "acts on a machine that another repair is acting on";
        self.forbid(shared, Promise::OneRepairAtATime, name, what);
        let takes_turn = |it: &NodeRepair| acts(it) && !it.state().surplus;
        let crowded = self.scenario.control_plane
            && takes_turn(after)
            && self.repairs.values().any(|it| takes_turn(it));
        self.forbid(
            crowded,
            Promise::QuorumHolds,
            name,
            "is a second control-plane repair",
        );

        let rewritten = was.decision.is_some() && was.decision != is.decision;
        self.forbid(
            rewritten,
            Promise::UndoesOrFinishes,
            name,
            "changed its decision",
        );
        let dropped = gone && is.committed() && !is.phase.is_final();
        self.forbid(
            dropped,
            Promise::UndoesOrFinishes,
            name,
            "committed, and went unfinished",
        );

        // At rest this would not show, as a repair of the silent node powers it on.
        let left_off = |host: usize| {
            let stopper = self.ledger.stopped_by.get(&host);
            stopper.is_some_and(|it| it.metadata.uid == after.metadata.uid)
                && self.hosts[host].power == Power::Off
                && self.node_of(host).is_some()
        };
        let ends = is.phase == Phase::Cancelled && was.phase != Phase::Cancelled;
        let by_hand = after.is_deleting() || after.withdrawal().is_some();
        self.forbid(
            ends && host.is_some_and(left_off),
            Promise::UndoesOrFinishes,
            name,
            "was cancelled, and left its machine off",
        );

        self.ledger.has_cancelled |=
            (ends || by_hand) && is.attempts.iter().any(|it| it.machine.touched_power());
        self.ledger.has_left_set |= is.started() && is.node_set.is_empty();
        self.ledger.has_spared_surplus |= by_hand && name.ends_with("-surplus");

        // A restored repair only takes up what its original had begun.
        let is_new = before.is_some_and(|it| it.restored_from().is_none());
        let commits = is_new && is.committed() && !was.committed();
        let starts = is_new && is.started() && is.attempts.len() > was.attempts.len();
        if (commits || starts) && !is.surplus && !is.node_set.is_empty() {
            self.check_policy(after, host);
        }
        if starts {
            self.check_planned_start(after);
        }
        let automatic = after.spec.trigger != Trigger::Manual;
        let unattended = automatic && !name.ends_with("-surplus") && !after.spec.dry_run;
        let storm = self.ledger.storm_since.is_some_and(|it| self.is_old(it));
        let moves = commits || starts || (before.is_none() && after.restored_from().is_none());
        let what = "opened, started, escalated or committed while too many nodes were down";
        self.forbid(
            storm && unattended && moves,
            Promise::BreakerHolds,
            name,
            what,
        );
        let setless = self.set.is_none() && self.is_old(self.ledger.edited_at);
        let what = "committed after its set was deleted";
        self.forbid(
            setless && automatic && commits,
            Promise::DeletedSetRetiresNothing,
            name,
            what,
        );

        let gave_up = is.attempts.last().is_some_and(|it| {
            it.step == Step::Reboot && it.started_at.is_some() && !it.given_up.is_empty()
                // A node that falls silent may be rebooting, whatever its pod last reported.
                && it.machine.reboot_kind != Some(RebootKind::Pod)
        });
        // Where the provider keeps no record, a new boot is the only sign that a lost request arrived.
        let seems_tried = !self.scenario.power_history
            && (host
                .and_then(|host| self.node_of(host))
                .zip(is.attempts.last()))
            .is_some_and(|(node, attempt)| node.boot_id != attempt.machine.boot_id);
        // Nor does any record tell a person's power-on from the one that was asked for.
        let was_started = host.zip(is.attempts.last()).is_some_and(|(host, attempt)| {
            let asked = attempt
                .machine
                .reboot
                .as_ref()
                .filter(|_| attempt.machine.boots_from_off);
            asked.is_some_and(|it| self.hosts[host].started_at >= it.requested_at)
        });
        let untried = !seems_tried
            && !was_started
            && !self.ledger.restarted.contains(&after.metadata.uid)
            && !self.ledger.overdue.contains(&after.metadata.uid)
            && host.is_some_and(|host| self.hosts[host].exists());
        let what = "gave up on a reboot that never reached the machine";
        self.forbid(gave_up && untried, Promise::UnknownIsNotGone, name, what);
    }

    /// Comes before a repair begins a step or commits.
    fn check_policy(&mut self, repair: &NodeRepair, host: Option<usize>) {
        let set = self
            .set
            .as_ref()
            .filter(|_| self.is_old(self.ledger.edited_at));
        let step = repair.state().step.filter(|_| repair.spec.steps.is_none());
        let unlisted = set
            .zip(step)
            .is_some_and(|(set, step)| !set.spec.steps().contains(&step));
        let what = "went on with a step that its set no longer lists";
        self.forbid(unlisted, Promise::PresentPolicyDecides, repair.name(), what);
        let node = host
            .filter(|it| self.is_undisturbed(*it))
            .and_then(|it| self.node_of(it));
        let has_left = node.is_some_and(|it| it.uid == repair.node_uid() && !self.is_member(it));
        let what = "went on under a set that its node has left";
        self.forbid(has_left, Promise::PresentPolicyDecides, repair.name(), what);
    }
}

/// Whether a repair may still have a cordon, label or annotation on its node.
pub fn holds_node(repair: &NodeRepair) -> bool {
    !repair.phase().is_final()
        || (repair.phase() == Phase::Failed && repair.state().released_at.is_none())
}
