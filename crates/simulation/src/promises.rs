//! The safety promises, judged by what is really so at each write and side effect.

use std::collections::BTreeMap;
use std::fmt::Debug;

use noderepair_api::{
    Launch, LocalVolumePolicy, NodeRepair, NodeSet, OnTimeout, Phase, Step, Time, Trigger, keys,
};
use noderepair_machine::launch::SETTLE;
use noderepair_repair::decide::Action;

use crate::scenario::ZONES;
use crate::world::{Power, World, seconds};

/// Nothing can notice a change between its last read and its call. A change excuses it this long.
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
    BreakerHolds,
    PausesAndHoldsHold,
    UndoesOrFinishes,
    DeletedSetRetiresNothing,
    DoesNotStrandItself,
    PresentPolicyDecides,
    ComesToRest,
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
    /// The UIDs of the Nodes that a person cordoned.
    pub cordoned_by_hand: Vec<String>,
    /// The repair that last cut each machine's power, unless it has been restored.
    pub stopped_by: BTreeMap<usize, NodeRepair>,
    /// The restarts that reached a machine, by repair UID.
    restarted: Vec<Option<String>>,
    /// While a deposed leader's calls arrive: when it let them go.
    pub sent_at: Option<Time>,
    /// The repair UIDs and launch tokens whose restart or launch arrived overdue.
    overdue: Vec<Option<String>>,
    /// Since when so much has been wrong that the breaker must be open.
    storm_since: Option<Time>,
}

impl Ledger {
    /// A restored repair answers for what its original did.
    pub fn note_restore(&mut self, original: &NodeRepair, restored: &NodeRepair) {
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
        self.ledger.sent_at.unwrap_or(self.now) > change + seconds(RACE_SECONDS)
    }

    /// Whether the call is so late that its successor was right to take it for lost. No provider
    /// lets a request be withdrawn, so this is a limit of the promises.
    fn is_overdue(&self) -> bool {
        let sent_at = self.ledger.sent_at;
        sent_at.is_some_and(|sent_at| self.now >= sent_at + SETTLE)
    }

    fn is_undisturbed(&self, host: usize) -> bool {
        self.is_old(self.hosts[host].disturbed_at)
    }

    fn is_paused(&self) -> bool {
        self.set.as_ref().is_some_and(|set| set.spec.paused) && self.is_old(self.ledger.edited_at)
    }

    /// Counts only the nodes that the set began with, since a new one may be its launcher's business.
    pub fn watch_for_storm(&mut self) {
        let founders = (0..self.scenario.nodes).filter_map(|host| self.node_of(host));
        let unhealthy = founders
            .filter(|it| it.created_at.timestamp() < 3600 && !it.is_ready() && self.is_member(it));
        let dark = |zone: &&str| {
            let nodes = || self.nodes.values().filter(|it| it.zone() == Some(zone));
            nodes().count() >= 2 && nodes().all(|it| it.is_unreachable() && self.is_member(it))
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

        let acts = |it: &NodeRepair| it.is_acting() && it.state().slot.is_some();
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
        self.forbid(
            ends && host.is_some_and(left_off),
            Promise::UndoesOrFinishes,
            name,
            "was cancelled, and left its machine off",
        );

        // A restored repair only takes up what its original had begun.
        let is_new = before.is_some_and(|it| it.restored_from().is_none());
        let commits = is_new && is.committed() && !was.committed();
        let starts = is_new && is.started() && is.attempts.len() > was.attempts.len();
        if (commits || starts) && !is.surplus && !is.node_set.is_empty() {
            self.check_policy(after, host);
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
        });
        // Where the provider keeps no record, a new boot is the only sign that a lost request arrived.
        let seems_tried = !self.scenario.power_history
            && (host
                .and_then(|host| self.node_of(host))
                .zip(is.attempts.last()))
            .is_some_and(|(node, attempt)| node.boot_id != attempt.boot_id);
        let untried = !seems_tried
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

    /// Comes before each action of a repair, whatever becomes of the call.
    pub fn check_action(&mut self, repair: &NodeRepair, action: &Action, own_node: Option<&str>) {
        let (name, status) = (repair.name(), repair.state());
        let Some(&host) = self.host_of.get(repair.node_uid()) else {
            return self.breach(Promise::Identity, format!("{name} acts on no known Node"));
        };
        let host_of_pod = |uid: &str| self.pod(uid).map(|pod| pod.host);
        let (mut releases, mut touched) = (false, Vec::new());
        match action {
            Action::PatchNode { name, patch, .. } => {
                if let (Some(was), Some(is)) = (self.nodes.get(name), self.patched(name, patch)) {
                    releases = is.has_taint(keys::OUT_OF_SERVICE) && was.taints.is_empty();
                    let cordons = is.unschedulable && !was.unschedulable;
                    touched.extend(self.host_of.get(&is.uid).filter(|_| releases || cordons));
                }
            }
            Action::Evict(lanes) => {
                touched.extend(
                    lanes
                        .iter()
                        .flatten()
                        .filter_map(|it| host_of_pod(&it.pod.uid)),
                );
            }
            Action::DeletePods(pods) | Action::Release(pods) => {
                releases = matches!(action, Action::Release(_));
                touched.extend(pods.iter().filter_map(|pod| host_of_pod(&pod.uid)));
            }
            Action::RemoveMember(id) => {
                touched.extend(
                    self.members
                        .iter()
                        .filter(|it| it.id == *id)
                        .map(|it| it.host),
                );
            }
            Action::Restart(_) | Action::PowerOff | Action::DeleteMachine => {
                touched.extend(self.visible(&status.target.provider_id));
            }
            Action::DeleteNode => releases = true,
            _ => {}
        }
        let (undisturbed, disrupts) = (self.is_undisturbed(host), !touched.is_empty());

        let stranger = touched.iter().any(|it| *it != host);
        self.forbid(
            stranger,
            Promise::Identity,
            name,
            "touched another machine, or its pods",
        );
        // A release cannot be withdrawn either, if the successor powers the machine on before it arrives.
        let started_at = self.hosts[host].started_at;
        let overtaken = self.ledger.sent_at.is_some_and(|sent| started_at > sent);
        let unfenced = releases && self.hosts[host].runs() && undisturbed && !overtaken;
        self.forbid(
            unfenced,
            Promise::NoReleaseWithoutFence,
            name,
            "released a running machine",
        );
        let forced = matches!(action, Action::DeletePods(_)) && !self.may_force();
        self.forbid(
            forced,
            Promise::BudgetsHold,
            name,
            "deleted pods without Force",
        );
        let irreversible = matches!(
            action,
            Action::RemoveMember(_)
                | Action::DeleteMachine
                | Action::DeleteNode
                | Action::DiscardClaims
        );
        let what = "did something irreversible before it committed";
        self.forbid(
            irreversible && !status.committed(),
            Promise::UndoesOrFinishes,
            name,
            what,
        );
        let discards = *action == Action::DiscardClaims && self.keeps_data();
        self.forbid(
            discards,
            Promise::DataHolds,
            name,
            "deleted claims that are to be kept",
        );
        let held = self.node_of(host).is_some_and(|node| node.hold().is_some());
        // A hold that comes after the power was cut lets the cycle end, rather than leave the machine off.
        let midway = status.committed() || (releases && !self.hosts[host].runs());
        let paused = self.is_paused() && !status.node_set.is_empty();
        let stopped = paused || (held && undisturbed && !midway);
        let what = "went on through a pause or a hold";
        self.forbid(disrupts && stopped, Promise::PausesAndHoldsHold, name, what);
        let strands =
            disrupts && own_node.is_some() && own_node == self.node_of(host).map(|it| &*it.name);
        self.forbid(
            strands,
            Promise::DoesNotStrandItself,
            name,
            "disrupted the leader's node",
        );
    }

    fn may_force(&self) -> bool {
        self.scenario.set.spec.repair.drain.on_timeout == OnTimeout::Force
    }

    fn keeps_data(&self) -> bool {
        let keeps = |set: &NodeSet| set.spec.cleanup.local_volumes == LocalVolumePolicy::Keep;
        if self.ledger.has_edited_cleanup {
            self.set.as_deref().is_some_and(keeps) && self.is_old(self.ledger.edited_at)
        } else {
            keeps(&self.scenario.set)
        }
    }

    /// Comes before each power action that reaches its machine.
    pub fn check_power(&mut self, repair: &NodeRepair, host: usize, action: &Action) {
        let name = repair.name();
        self.ledger.stopped_by.remove(&host);
        if self.is_overdue() {
            // It comes out of the blue, as a person's would.
            self.hosts[host].disturbed_at = self.now;
            if matches!(action, Action::Restart(_)) {
                self.ledger.overdue.push(repair.metadata.uid.clone());
            }
            return;
        }
        match action {
            Action::PowerOn => return,
            Action::PowerOff => drop(self.ledger.stopped_by.insert(host, repair.clone())),
            _ => {
                let again = self.ledger.restarted.contains(&repair.metadata.uid);
                self.forbid(
                    again,
                    Promise::EachEffectOnce,
                    name,
                    "restarted its machine twice",
                );
                self.ledger.restarted.push(repair.metadata.uid.clone());
            }
        }
        self.check_stop(name, host);
    }

    fn check_stop(&mut self, who: &str, host: usize) {
        let live = self.hosts[host].answers(self.now)
            && self
                .node_of(host)
                .is_some_and(|node| !node.is_unreachable())
            && self.is_old(self.hosts[host].reported_at);
        let serves = self
            .pods
            .iter()
            .any(|it| it.host == host && it.stops_at.is_none());
        let what = "stopped a live node that had not been drained";
        self.forbid(
            live && serves && self.is_undisturbed(host),
            Promise::BudgetsHold,
            who,
            what,
        );
        if self.answering_voters().any(|it| it == host) {
            self.check_majority(who, host, self.voters().count());
        }
    }

    fn check_majority(&mut self, who: &str, without: usize, voters: usize) {
        let left = self.answering_voters().filter(|it| *it != without).count();
        let foreseeable = self.voters().all(|host| self.is_undisturbed(host));
        let what = format!("left {left} of {voters} etcd voters answering");
        self.forbid(
            left <= voters / 2 && foreseeable,
            Promise::QuorumHolds,
            who,
            &what,
        );
    }

    pub fn check_member_removal(&mut self, id: u64) {
        if let Some(seat) = self.members.iter().find(|it| it.id == id && !it.learner) {
            self.check_majority("a member's removal", seat.host, self.voters().count() - 1);
        }
    }

    pub fn check_deletion(&mut self, host: usize) {
        let who = format!("the deletion of machine {host}");
        let loses =
            self.hosts[host].volume.is_some() && self.keeps_data() && self.is_undisturbed(host);
        self.forbid(loses, Promise::DataHolds, &who, "lost a local volume");
        self.check_stop(&who, host);
    }

    pub fn check_launch(&mut self, launch: &Launch) {
        let token = Some(launch.token.clone());
        if self.is_overdue() {
            self.ledger.overdue.push(token.clone());
        }
        let again = self.hosts.iter().any(|host| host.name == launch.name)
            && !self.ledger.overdue.contains(&token);
        self.forbid(
            again,
            Promise::EachEffectOnce,
            &launch.name,
            "was launched twice",
        );
        let is_recorded = |id: &str| {
            let mut launches = self.repairs.values().flat_map(|it| it.launches());
            launches.any(|it| it.provider_id == id)
        };
        let forgets = self.hosts.iter().enumerate().any(|(index, host)| {
            let is_rival = host.labels.get(keys::REPLACES) == Some(&launch.replaces)
                && host.name != launch.name;
            let serves = self.node_of(index).is_some_and(|it| it.is_ready());
            is_rival
                && !launch.replaces.is_empty()
                && host.exists()
                && serves
                && !is_recorded(&host.id)
        });
        let what = "was launched beside a replacement that its repair forgot";
        self.forbid(
            forgets && self.ledger.overdue.is_empty(),
            Promise::EachEffectOnce,
            &launch.name,
            what,
        );
        let what = "was launched during a pause";
        self.forbid(
            self.is_paused(),
            Promise::PausesAndHoldsHold,
            &launch.name,
            what,
        );
    }
}

/// Whether a repair may still have marks on its node.
pub fn holds_node(repair: &NodeRepair) -> bool {
    !repair.phase().is_final()
        || (repair.phase() == Phase::Failed && repair.state().released_at.is_none())
}
