//! Every node and every set.

mod former;
mod health;
mod holds;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::{
    Decision, Duration, EndpointRule, Launch, NodeRepair, NodeSet, Phase, Reason, Step, Target,
    Time, keys,
};

pub use holds::{Hold, KuredLock};

use crate::index::Index;
use crate::{Membership, NodeView, Probe, SetState, Wait};

/// How far the API server's clock, or a provider's, may be behind the operator's.
pub const CLOCK_SKEW: Duration = Duration::minutes(1);

/// How long after a request, or after giving up on its answer, its effect is sure to show, if it had any.
pub const SETTLE: Duration = Duration::seconds(15);

#[derive(Default)]
pub struct Fleet {
    /// Why the whole cluster is paused, if it is.
    pause: Option<String>,
    /// When this process first had the whole picture.
    watching_since: Option<Time>,
    /// When it took over from the last leader.
    leading_since: Time,
    nodes: HashMap<String, Tracked>,
    sets: BTreeMap<String, SetState>,
    index: Index,
    /// Counts the changes to which Nodes exist, and to which machine and launch each belongs.
    lineage: u64,
    /// Nodes that more than one set selects.
    contested: BTreeSet<String>,
    /// UIDs of Nodes whose deletion is no incident: a repair has committed to it, or has given up.
    may_go: HashSet<String>,
    /// The nodes that may be down as planned, by the name of their repair. Each set has a copy.
    planned_downtime: BTreeMap<String, Target>,
    former: former::FormerNodes,
    kured: Vec<KuredLock>,
}

struct Tracked {
    view: Arc<NodeView>,
    /// When this process first saw the Node.
    first_seen: Time,
    /// When this boot was first seen, or contact with the API server last returned.
    watched_since: Time,
    /// When each condition last changed since then, on the operator's clock.
    changed_at: Vec<(String, Time)>,
}

/// What an event changed.
#[derive(Debug, Default, PartialEq)]
pub struct Touched {
    /// The sets whose members or counts changed.
    pub sets: Vec<String>,
    /// The sets whose breaker changed.
    pub breakers: Vec<String>,
}

impl Fleet {
    /// Returns `None` if nothing that the operator reads has changed, as with most status reports.
    pub fn update_node(&mut self, mut view: NodeView, now: Time) -> Option<Touched> {
        let mut touched = Touched::default();
        if let Some(tracked) = self.nodes.get_mut(&view.name) {
            let known_version = tracked.view.resource_version.clone();
            let version = std::mem::replace(&mut view.resource_version, known_version);
            if *tracked.view == view {
                return None;
            }
            view.resource_version = version;
            if tracked.view.uid != view.uid {
                touched = self.remove_node(&view.name, now);
            }
        }
        if self.node(&view.name).map(|known| lineage(known)) != Some(lineage(&view)) {
            self.lineage += 1;
        }
        let first_seen = self.nodes.get(&view.name).map_or(now, |it| it.first_seen);
        let view = Arc::new(view);
        let (watched_since, changed_at) = match self.unindex(&view.name) {
            Some(before) if before.view.boot_id == view.boot_id => {
                let mut changed_at = before.changed_at;
                for (type_, _) in view.conditions.iter().chain(&before.view.conditions) {
                    if view.condition(type_) != before.view.condition(type_)
                        || view.reason(type_) != before.view.reason(type_)
                    {
                        changed_at.retain(|(known, _)| known != type_);
                        changed_at.push((type_.to_string(), now));
                    }
                }
                (before.watched_since, changed_at)
            }
            _ => (now, Vec::new()),
        };
        self.index.add(&view);
        for (name, set) in &mut self.sets {
            if set.update(&view, now) {
                touched.sets.push(name.clone());
            }
        }
        self.note_contest(&view.name);
        let tracked = Tracked {
            view,
            first_seen,
            watched_since,
            changed_at,
        };
        self.nodes.insert(tracked.view.name.clone(), tracked);
        touched.breakers.extend(self.review(now));
        Some(touched)
    }

    pub fn remove_node(&mut self, name: &str, now: Time) -> Touched {
        let mut touched = Touched::default();
        let Some(Tracked { view, .. }) = self.unindex(name) else {
            return touched;
        };
        self.lineage += 1;
        self.former.note(&view.target());
        // Before that, its set may not be known yet.
        if self.watching_since.is_some() {
            self.former.note_deletion(&view.uid);
        }
        let expected = self.is_expected_to_go(&view);
        self.contested.remove(name);
        self.may_go.remove(&view.uid);
        for (set_name, set) in &mut self.sets {
            if set.remove(name).is_some() {
                touched.sets.push(set_name.clone());
                if !expected {
                    set.note_vanished(view.target(), now);
                }
            }
        }
        touched.breakers = self.review(now);
        touched
    }

    fn unindex(&mut self, name: &str) -> Option<Tracked> {
        let tracked = self.nodes.remove(name)?;
        self.index.remove(&tracked.view);
        Some(tracked)
    }

    fn is_contested(&self, node: &str) -> bool {
        self.sets_of(node).nth(1).is_some()
    }

    fn note_contest(&mut self, node: &str) {
        if self.is_contested(node) {
            self.contested.insert(node.into());
        } else {
            self.contested.remove(node);
        }
    }

    pub fn update_set(&mut self, object: Arc<NodeSet>, now: Time) {
        let name = object.name_any();
        let known = self.sets.remove(&name);
        let known = known.filter(|known| known.object.metadata.uid == object.metadata.uid);
        let same_spec = known.as_ref().map(|known| &known.object.spec) == Some(&object.spec);
        let mut set = known.unwrap_or_else(|| {
            let mut set = SetState::new(object.clone(), now);
            set.planned_downtime = self.planned_downtime.values().cloned().collect();
            set.vanished().for_each(|target| self.former.note(target));
            set
        });
        if set.object.spec.paused && !object.spec.paused {
            set.restart_timers(now);
        }
        let in_flight = object.launches().iter().filter(|launch| launch.in_flight());
        // No repair can have an empty name.
        set.put_on_trial("", in_flight);
        set.object = object;
        if !same_spec {
            for tracked in self.nodes.values() {
                set.update(&tracked.view, now);
            }
            set.review(&self.index.zones, now);
        }
        self.sets.insert(name, set);
        if !same_spec {
            self.recount_contests();
        }
    }

    pub fn remove_set(&mut self, name: &str) {
        self.sets.remove(name);
        self.recount_contests();
    }

    fn recount_contests(&mut self) {
        let contested = self.nodes.keys().filter(|node| self.is_contested(node));
        self.contested = contested.cloned().collect();
    }

    /// Takes in what a repair means for its node. `before` is the phase in which it was last seen.
    pub fn note_repair(&mut self, repair: &NodeRepair, before: Option<Phase>) {
        let (uid, phase) = (repair.node_uid(), repair.phase());
        // A new machine belongs to the repair that launched it, until that repair depends on it.
        let on_trial = repair.launches().iter().filter(|launch| {
            !phase.is_final() && (launch.in_flight() || !repair.state().committed())
        });
        if let Some(set) = self.sets.get_mut(repair.set_name()) {
            set.put_on_trial(repair.name(), on_trial);
        }
        self.plan_downtime(repair, repair.expects_downtime());
        // Failed planned work leaves its node to be repaired like any other.
        let given_up = phase == Phase::Failed
            && repair.state().released_at.is_none()
            && !repair.is_maintenance();
        if repair.state().committed() || given_up {
            self.dismiss_vanished(uid);
            let node = self.node(repair.node_name());
            if node.is_some_and(|node| node.uid == uid) {
                self.may_go.insert(uid.into());
            }
        } else if phase == Phase::Failed {
            self.may_go.remove(uid);
        }
        if phase == Phase::Succeeded && before.is_some_and(|before| before != phase) {
            self.sets
                .values_mut()
                .for_each(|set| set.forget_failures(repair.node_name()));
        }
    }

    fn plan_downtime(&mut self, repair: &NodeRepair, is_planned: bool) {
        let (name, target) = (repair.name(), &repair.state().target);
        let before = match is_planned {
            true => self.planned_downtime.insert(name.into(), target.clone()),
            false => self.planned_downtime.remove(name),
        };
        if before.as_ref() != is_planned.then_some(target) {
            for set in self.sets.values_mut() {
                set.planned_downtime = self.planned_downtime.values().cloned().collect();
            }
        }
    }

    /// A repair that is cancelled, as a Drain is, may leave its node in the middle of a boot.
    pub fn note_cancellation(&mut self, repair: &NodeRepair, before: Option<Phase>, now: Time) {
        let status = repair.state();
        // An unfinished Drain or planned work has restarted nothing, and gives way to a repair that
        // is due already.
        let is_superseded =
            (status.outcome.as_ref()).is_some_and(|it| it.reason == Reason::Superseded.to_string());
        let gave_way = is_superseded
            && (status.attempts.iter())
                .all(|it| it.step == Step::Drain && it.drain.drained_at.is_none());
        // Its node has had its time since the work ended.
        let has_waited = repair.has_drained_for_work() && before == Some(Phase::CleaningUp);
        let gave_way = gave_way
            || (repair.is_maintenance()
                && !repair.has_drained_for_work()
                && status.attempts.iter().all(|it| !it.machine.touched_power()));
        let was_acting =
            before.is_some_and(|phase| !phase.is_final()) && status.started() && !gave_way;
        if was_acting && !has_waited && repair.state().decision == Some(Decision::Cancelled) {
            for set in self.sets.values_mut() {
                set.restart_timers_of(repair.node_name(), now);
            }
        }
    }

    /// Takes in one round of probes at once, so that the breaker sees all of its failures before a
    /// timer sees any. Returns the nodes that changed, and the sets whose breaker did.
    pub fn record_probes(
        &mut self,
        set: &str,
        rule: &EndpointRule,
        round: &[Probe],
        now: Time,
    ) -> (Vec<Arc<NodeView>>, Vec<String>) {
        let Some(set) = self.sets.get_mut(set) else {
            return Default::default();
        };
        let changed = round.iter().filter_map(|it| set.record(rule, it, now));
        (changed.collect(), self.review(now))
    }

    pub fn forget_repair(&mut self, repair: &NodeRepair) {
        self.plan_downtime(repair, false);
        self.sets
            .values_mut()
            .for_each(|set| set.put_on_trial(repair.name(), [].iter()));
    }

    /// The members whose deletion would be an incident.
    pub fn watched_members<'a>(&'a self, set: &'a SetState) -> impl Iterator<Item = &'a NodeView> {
        set.nodes()
            .map(Arc::as_ref)
            .filter(|node| !self.is_expected_to_go(node) && !set.is_on_trial(node))
    }

    pub fn membership(&self, set: &str) -> Option<Membership> {
        let excused = self.may_go.iter().chain(&self.contested).cloned();
        Some(self.set(set)?.membership(excused.collect()))
    }

    fn is_expected_to_go(&self, node: &NodeView) -> bool {
        self.may_go.contains(&node.uid)
            || node.may_be_deleted()
            || self.contested.contains(&node.name)
    }

    /// Takes in a member that an earlier process recorded, and says whether its Node has gone since.
    /// One whose deletion this process saw was judged then, from newer labels than the record's.
    pub fn recall_member(&mut self, set: &str, target: Target, now: Time) -> bool {
        let is_known = self.node(&target.node_name).is_some()
            || self.nodes_of_machine(&target.provider_id).next().is_some()
            || self.former.was_seen_to_go(&target.node_uid);
        let Some(set) = self.sets.get_mut(set).filter(|_| !is_known) else {
            return false;
        };
        self.former.note(&target);
        set.note_vanished(target, now);
        true
    }

    /// Stops counting a vanished Node as a member.
    pub fn dismiss_vanished(&mut self, uid: &str) {
        for set in self.sets.values_mut() {
            set.forget_vanished(|target| target.node_uid == uid);
        }
    }

    /// Says whether that changes anything. Timers start again when a pause ends.
    pub fn set_pause(&mut self, reason: Option<String>, now: Time) -> bool {
        if self.pause.is_some() && reason.is_none() {
            self.sets
                .values_mut()
                .for_each(|set| set.restart_timers(now));
        }
        std::mem::replace(&mut self.pause, reason) != self.pause
    }

    pub fn is_paused(&self, set: &NodeSet) -> bool {
        self.paused(Some(set)).is_some()
    }

    /// The pause that stops a set, or a repair that has none.
    pub fn paused(&self, set: Option<&NodeSet>) -> Option<Wait> {
        if let Some(reason) = &self.pause {
            let message = format!(
                "Every repair in the cluster is paused ({reason}). To go on: noderepair resume"
            );
            return Some(Wait::blocked(Reason::Paused, "noderepair resume", message));
        }
        let name = set.filter(|set| set.spec.paused)?.name_any();
        let message = format!("NodeSet {name} is paused. Set its spec.paused to false to go on.");
        let brief = format!("NodeSet {name} to resume");
        Some(Wait::blocked(Reason::Paused, brief, message))
    }

    pub fn start(&mut self, now: Time) {
        self.watching_since = Some(now);
    }

    pub fn take_over(&mut self, now: Time) {
        self.leading_since = now;
    }

    /// When a request that got no answer can no longer take effect. A former leader may have sent
    /// it any time until this process took over.
    pub fn request_expires_at(&self, requested_at: Time) -> Time {
        requested_at.max(self.leading_since) + SETTLE
    }

    /// When a timer of a set that began at `since` ends. A breaker, pause or outage starts it again.
    ///
    /// A restart of the operator does not, but it may follow an outage that it cannot know of, so a
    /// new process watches for a little while before any deadline passes.
    pub fn deadline(&self, set: &str, since: Time, timeout: Duration) -> Time {
        let restarted = self.set(set).and_then(SetState::restarted_at);
        let since = restarted.map_or(since, |restarted| restarted.max(since));
        let first_look = (timeout.to_std() / 4).min(std::time::Duration::from_secs(60));
        let looked = self.watching_since.map(|start| start + first_look);
        (since + timeout).max(looked.unwrap_or(since))
    }

    /// After an outage nothing is known of the time between, so every timer starts again.
    pub fn resume(&mut self, now: Time) {
        self.sets.values_mut().for_each(|set| set.cool_down(now));
        self.nodes
            .values_mut()
            .for_each(|tracked| tracked.watched_since = now);
    }

    /// Brings every breaker up to `now`, and names the sets whose breaker changed.
    pub fn review(&mut self, now: Time) -> Vec<String> {
        let zones = &self.index.zones;
        self.sets
            .iter_mut()
            .filter_map(|(name, set)| set.review(zones, now).then(|| name.clone()))
            .collect()
    }

    pub fn node(&self, name: &str) -> Option<&Arc<NodeView>> {
        self.nodes.get(name).map(|tracked| &tracked.view)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Arc<NodeView>> {
        self.nodes.values().map(|tracked| &tracked.view)
    }

    pub fn nodes_of_machine(&self, provider_id: &str) -> impl Iterator<Item = &Arc<NodeView>> {
        let names = self.index.of_machine(provider_id);
        names.iter().filter_map(|name| self.node(name))
    }

    /// Whether the Node was there before `time`. Its own timestamp is on another clock, and decides
    /// only by a margin.
    pub fn existed_before(&self, node: &NodeView, time: Time) -> bool {
        let seen_before = |it: &Tracked| it.view.uid == node.uid && it.first_seen < time;
        self.nodes.get(&node.name).is_some_and(seen_before) || node.created_at + CLOCK_SKEW < time
    }

    pub fn awaiting_match(&self) -> impl Iterator<Item = &Arc<NodeView>> {
        let names = &self.index.awaiting_match;
        names.iter().filter_map(|name| self.node(name))
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &Arc<NodeView>> {
        let names = &self.index.control_plane;
        names.iter().filter_map(|name| self.node(name))
    }

    /// Each combination of labels and taints that a set has given to some node, as annotated.
    pub fn given_by<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a str> {
        let all = self.index.given.iter();
        all.filter(move |((by, _), _)| by == set)
            .map(|((_, given), _)| given.as_str())
    }

    /// Changes whenever a Node comes or goes, or names another machine or launch.
    pub fn lineage(&self) -> u64 {
        self.lineage
    }

    /// The Node that a launched machine has registered.
    pub fn node_of_launch(&self, launch: &Launch) -> Option<&Arc<NodeView>> {
        let is_made = |node: &&Arc<NodeView>| launch.made(&node.name, &node.provider_id);
        // A machine that has registered again under another name has left a stale Node behind.
        self.nodes_of_machine(&launch.provider_id)
            .min_by_key(|node| (!node.is_ready(), node.uid != launch.node_uid))
            .or_else(|| self.node(&launch.name).filter(is_made))
    }

    pub fn set(&self, name: &str) -> Option<&SetState> {
        self.sets.get(name)
    }

    pub fn sets(&self) -> impl Iterator<Item = (&str, &SetState)> {
        self.sets.iter().map(|(name, set)| (name.as_str(), set))
    }

    /// The sets that select a node.
    pub fn sets_of(&self, node: &str) -> impl Iterator<Item = &str> {
        self.sets()
            .filter(move |(_, set)| set.node(node).is_some())
            .map(|(name, _)| name)
    }

    /// The nodes that more than one set selects.
    pub fn contested(&self) -> &BTreeSet<String> {
        &self.contested
    }

    /// A vanished member of that name, and its set.
    pub fn vanished(&self, node: &str) -> Option<(&str, &Target)> {
        self.sets().find_map(|(name, set)| {
            let target = set.vanished().find(|target| target.node_name == node)?;
            Some((name, target))
        })
    }
}

fn lineage(node: &NodeView) -> (&str, Option<&str>) {
    (&node.provider_id, node.annotation(keys::LAUNCH))
}
