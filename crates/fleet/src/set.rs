//! One NodeSet's members, and what holds its repairs back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use itertools::Itertools;
use noderepair_api::conditions::{self, moment};
use noderepair_api::{Duration, EndpointRule, Launch, Mode, NodeSet, Reason, Target, Time, keys};

use crate::endpoints::Endpoints;
use crate::maintenance::{Reboot, Standing};
use crate::member::Member;
use crate::tally::Tally;
use crate::zones::Zones;
use crate::{Finding, NodeView, Probe, Wait};

/// A set that only observes forgets a vanished member after this long, so that turning it Active
/// months later does not replace a node that somebody removed on purpose.
const OBSERVED_VANISHING: Duration = Duration::minutes(60);

pub struct SetState {
    pub object: Arc<NodeSet>,
    members: HashMap<String, Member>,
    /// A sum over the members of what [`Membership`] depends on.
    digest: u64,
    troubled: BTreeSet<String>,
    held: BTreeSet<String>,
    /// The nodes that the set launched, and that its selector does not match.
    unselected: BTreeMap<String, Arc<NodeView>>,
    /// The members with planned work to do, to record or to report.
    maintenance: BTreeMap<String, Standing>,
    rebooted: usize,
    watched_since: Time,
    ready: usize,
    pub(crate) zones: Zones,
    /// The templates that the members were made from; none for an adopted one.
    pub(crate) templates: Tally<Option<String>>,
    /// Members whose Node was deleted by something else, and since when.
    vanished: BTreeMap<String, (Target, Time)>,
    /// New machines whose health is their launcher's business, by launcher. A sick one must not hold
    /// open the breaker that would keep it from being taken back.
    on_trial: BTreeMap<String, Vec<Launch>>,
    /// The nodes of the whole cluster that may be down as planned.
    pub(crate) planned_downtime: Vec<Target>,
    breaker: Option<Wait>,
    restarted_at: Option<Time>,
    cooling_until: Option<Time>,
}

/// Differs whenever a set's watched or vanished members may, and is cheap at any size.
#[derive(PartialEq)]
pub struct Membership {
    digest: u64,
    on_trial: BTreeMap<String, Vec<Launch>>,
    vanished: Vec<Target>,
    /// The UIDs or names of the nodes that may go.
    excused: BTreeSet<String>,
}

fn digest(node: &NodeView) -> u64 {
    let (is_server, may_go) = (node.is_control_plane(), node.may_be_deleted());
    let mut hasher = DefaultHasher::new();
    (&node.uid, &node.provider_id, is_server, may_go).hash(&mut hasher);
    hasher.finish()
}

impl SetState {
    /// Takes up what an earlier process left in status.
    pub(crate) fn new(object: Arc<NodeSet>, now: Time) -> Self {
        let status = object.status.clone().unwrap_or_default();
        let breaker = conditions::find(&status.conditions, conditions::BREAKER_OPEN);
        let held_back = breaker
            .is_some_and(|it| it.status == "True" || it.reason == Reason::CoolingDown.to_string());
        let mut set = Self {
            object,
            members: HashMap::new(),
            digest: 0,
            troubled: BTreeSet::new(),
            held: BTreeSet::new(),
            unselected: BTreeMap::new(),
            maintenance: BTreeMap::new(),
            rebooted: 0,
            watched_since: now,
            ready: 0,
            zones: Zones::default(),
            templates: Tally::default(),
            vanished: status
                .vanished
                .into_iter()
                .map(|target| (target.node_name.clone(), (target, now)))
                .collect(),
            on_trial: BTreeMap::new(),
            planned_downtime: Vec::new(),
            breaker: None,
            restarted_at: None,
            cooling_until: None,
        };
        if held_back {
            set.cool_down(now);
        }
        set
    }

    /// Takes in a node's new state, and says whether that concerns the set.
    pub(crate) fn update(&mut self, node: &Arc<NodeView>, now: Time) -> bool {
        let returned = self.forget_vanished(|target| {
            target.node_name == node.name
                || (!node.provider_id.is_empty() && target.provider_id == node.provider_id)
        });
        let before = self.remove(&node.name);
        if !self.object.spec.selector.matches(&node.labels) {
            let launched_here =
                node.annotation(keys::NODE_SET) == self.object.metadata.name.as_deref();
            if launched_here {
                self.unselected.insert(node.name.clone(), node.clone());
            }
            return returned || launched_here || before.is_some();
        }
        let policy = &self.object.spec.health;
        let mut member = before.unwrap_or_else(|| Member::new(node.clone(), now));
        member.update(node.clone(), policy, now);
        if member.is_troubled(policy) {
            self.troubled.insert(node.name.clone());
        }
        if node.hold().is_some() {
            self.held.insert(node.name.clone());
        }
        let standing = Standing::of(&self.object.spec.maintenance, node);
        member.is_rebooted = standing.reboot == Reboot::Done;
        self.rebooted += usize::from(member.is_rebooted);
        if !standing.is_idle() {
            self.maintenance.insert(node.name.clone(), standing);
        }
        self.ready += usize::from(node.is_ready());
        self.digest = self.digest.wrapping_add(digest(node));
        self.zones.add(node);
        self.templates.add(node.template().map(Into::into));
        self.members.insert(node.name.clone(), member);
        true
    }

    /// Takes in a probe, and returns the member if that changed it. A probe of an earlier Node,
    /// boot or rule says nothing of the present one.
    pub(crate) fn record(
        &mut self,
        rule: &EndpointRule,
        probe: &Probe,
        now: Time,
    ) -> Option<Arc<NodeView>> {
        if !self.probes(rule) {
            return None;
        }
        let (policy, name) = (&self.object.spec.health, &probe.node.name);
        let member = self.members.get_mut(name)?;
        if !member.node.same_boot(&probe.node) || !member.record(rule, &probe.outcome, policy, now)
        {
            return None;
        }
        if member.is_troubled(policy) {
            self.troubled.insert(name.clone());
        } else {
            self.troubled.remove(name);
        }
        Some(member.node.clone())
    }

    pub(crate) fn probes(&self, rule: &EndpointRule) -> bool {
        let rules = &self.object.spec.health.endpoints;
        rules.iter().any(|own| own.same_probe(rule))
    }

    /// What is known of a member's endpoints, if the model has seen this boot.
    pub(crate) fn endpoints(&self, node: &NodeView) -> Option<&Endpoints> {
        let member = self.members.get(&node.name)?;
        member.node.same_boot(node).then_some(&member.endpoints)
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Member> {
        self.unselected.remove(name);
        let member = self.members.remove(name)?;
        self.troubled.remove(name);
        self.held.remove(name);
        self.maintenance.remove(name);
        self.rebooted -= usize::from(member.is_rebooted);
        self.ready -= usize::from(member.node.is_ready());
        self.digest = self.digest.wrapping_sub(digest(&member.node));
        self.zones.remove(&member.node);
        self.templates
            .remove(member.node.template().map(Into::into));
        Some(member)
    }

    pub(crate) fn put_on_trial<'a>(
        &mut self,
        launcher: &str,
        launches: impl Iterator<Item = &'a Launch>,
    ) {
        let launches: Vec<_> = launches.cloned().collect();
        self.forget_vanished(|target| {
            let made = |launch: &Launch| launch.made(&target.node_name, &target.provider_id);
            launches.iter().any(made)
        });
        if launches.is_empty() {
            self.on_trial.remove(launcher);
        } else {
            self.on_trial.insert(launcher.into(), launches);
        }
    }

    pub(crate) fn membership(&self, excused: BTreeSet<String>) -> Membership {
        Membership {
            digest: self.digest,
            on_trial: self.on_trial.clone(),
            vanished: self.vanished().cloned().collect(),
            excused,
        }
    }

    pub fn is_on_trial(&self, node: &NodeView) -> bool {
        let mut launches = self.on_trial.values().flatten();
        launches.any(|launch| launch.made(&node.name, &node.provider_id))
    }

    pub(crate) fn note_vanished(&mut self, target: Target, now: Time) {
        let mut launches = self.on_trial.values().flatten();
        if !launches.any(|launch| launch.made(&target.node_name, &target.provider_id)) {
            (self.vanished.entry(target.node_name.clone())).or_insert((target, now));
        }
    }

    pub(crate) fn forget_vanished(&mut self, which: impl Fn(&Target) -> bool) -> bool {
        let before = self.vanished.len();
        self.vanished.retain(|_, (target, _)| !which(target));
        self.vanished.len() != before
    }

    pub(crate) fn forget_failures(&mut self, name: &str) {
        if let Some(member) = self.members.get_mut(name) {
            member.forget_failures();
        }
    }

    pub(crate) fn restart_timers_of(&mut self, name: &str, now: Time) {
        if let Some(member) = self.members.get_mut(name) {
            member.restart_timers(now);
        }
    }

    pub(crate) fn restart_timers(&mut self, now: Time) {
        self.restarted_at = Some(now);
        self.members.values_mut().for_each(Member::forget_failures);
    }

    pub(crate) fn cool_down(&mut self, now: Time) {
        self.restart_timers(now);
        self.cooling_until = Some(now + self.object.spec.limits.cooldown);
    }

    /// Opens or closes the breaker, and says whether that changed it.
    pub(crate) fn review(&mut self, cluster: &Zones, now: Time) -> bool {
        if self.object.spec.mode == Mode::Observe {
            self.vanished
                .retain(|_, (_, since)| now < *since + OBSERVED_VANISHING);
        }
        let breaker = self.trip(cluster, now);
        if self.breaker.is_some() && breaker.is_none() {
            self.cool_down(now);
        }
        let changed = self.breaker != breaker;
        self.breaker = breaker;
        changed
    }

    /// The next time at which the breaker could change with no event.
    pub fn next_review(&self, now: Time) -> Option<Time> {
        let policy = &self.object.spec.health;
        let members = self.troubled.iter().filter_map(|it| self.members.get(it));
        let flapping = members.clone().filter_map(|it| it.flapping_until(policy));
        let judged = members.map(|it| it.judged_from(policy));
        let forgotten = self.vanished.values().map(|it| it.1 + OBSERVED_VANISHING);
        let times = itertools::chain!(flapping, judged, forgotten, self.cooling_until);
        times.filter(|time| *time > now).min()
    }

    /// Why no repair may open, start, escalate or commit now, unless a person made it.
    pub fn circuit_breaker(&self, now: Time) -> Option<Wait> {
        self.breaker.clone().or_else(|| {
            let until = self.cooling_until.filter(|until| now < *until)?;
            let message = format!(
                "The breaker has closed or the API server has returned; limits.cooldown holds repairs back until {}.",
                moment(until)
            );
            Some(Wait::blocked(Reason::CoolingDown, "cooldown", message).ends_at(until))
        })
    }

    pub fn is_breaker_open(&self) -> bool {
        self.breaker.is_some()
    }

    /// When a breaker, pause or outage last ended. Every timer runs from then at the earliest.
    pub fn restarted_at(&self) -> Option<Time> {
        self.restarted_at
    }

    /// When a hold on a member, or a cancelled repair of it, last ended. Its timers run from then.
    pub fn node_restarted_at(&self, name: &str) -> Option<Time> {
        self.members.get(name)?.restarted_at
    }

    pub fn is_failing(&self, name: &str) -> bool {
        self.members.get(name).is_some_and(Member::is_failing)
    }

    /// The nodes that the set launched, and that its selector does not match.
    pub fn unselected(&self) -> impl Iterator<Item = &Arc<NodeView>> {
        self.unselected.values()
    }

    /// The members with planned work to do, to record or to report, by name.
    pub fn maintenance(&self) -> impl Iterator<Item = (&NodeView, &Standing)> {
        (self.maintenance.iter()).filter_map(|(name, it)| Some((self.node(name)?.as_ref(), it)))
    }

    /// How many members have been rebooted for the present value of `maintenance.reboot`.
    pub fn rebooted(&self) -> usize {
        self.rebooted
    }

    /// The Node's own timestamp decides only for a time at which this process was not watching.
    pub fn joined_after(&self, node: &NodeView, time: Time) -> bool {
        match self.members.get(&node.name) {
            Some(member) if self.watched_since <= time => member.first_seen > time,
            _ => node.created_at > time,
        }
    }

    /// The number of members, vanished ones included.
    pub fn size(&self) -> usize {
        self.members.len() + self.vanished.len()
    }

    pub fn ready(&self) -> usize {
        self.ready
    }

    pub fn node(&self, name: &str) -> Option<&Arc<NodeView>> {
        self.members.get(name).map(|member| &member.node)
    }

    /// The members that have a Node, in no order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Arc<NodeView>> {
        self.members.values().map(|member| &member.node)
    }

    /// A few machines of the set, other than this one, that working credentials should see.
    pub fn sibling_machines(
        &self,
        other_than: &str,
        id_of: impl Fn(&Target) -> String,
    ) -> Vec<String> {
        self.nodes()
            .filter(|node| !node.is_machine(other_than))
            .sorted_by_key(|node| (!node.is_ready(), &node.name))
            .map(|node| id_of(&node.target()))
            .filter(|id| !id.is_empty())
            .take(3)
            .collect()
    }

    pub fn vanished(&self) -> impl Iterator<Item = &Target> {
        self.vanished.values().map(|(target, _)| target)
    }

    /// The names that count toward the breaker.
    pub fn unhealthy(&self, now: Time) -> impl Iterator<Item = &str> {
        let policy = &self.object.spec.health;
        let unhealthy = move |name: &&String| {
            self.members.get(*name).is_some_and(|member| {
                member.is_unhealthy(policy, now)
                    && !self.is_on_trial(&member.node)
                    && !self
                        .planned_downtime
                        .iter()
                        .any(|it| it.node_uid == member.node.uid)
            })
        };
        self.troubled
            .iter()
            .filter(unhealthy)
            .chain(self.vanished.keys())
            .map(String::as_str)
    }

    /// The names of the members that carry a hold, or another tool's mark.
    pub(crate) fn marked(&self) -> impl Iterator<Item = &str> {
        self.held.iter().map(String::as_str)
    }

    /// What is wrong with a member, most telling first.
    pub fn findings(&self, name: &str, now: Time) -> Vec<Finding> {
        let policy = &self.object.spec.health;
        if let Some(member) = self.members.get(name) {
            return member.findings(policy, self.restarted_at, now);
        }
        let Some(&(_, since)) = self.vanished.get(name) else {
            return Vec::new();
        };
        // A vanished Node is timed like a silent one.
        let rule = policy.conditions.iter().find(|rule| {
            rule.type_ == "Ready"
                && rule.reasons.is_empty()
                && rule.statuses.contains(&noderepair_api::Status::Unknown)
        });
        let patience = rule.map_or(Duration::minutes(5), |rule| rule.for_);
        vec![Finding {
            cause: format!("the Node was deleted, and stayed away for {patience}"),
            since,
            due: self.restarted_at.map_or(since, |it| it.max(since)) + patience,
            steps: rule.and_then(|rule| rule.steps.clone()),
        }]
    }

    /// Until when a member counts as flapping, which may be in the past.
    pub fn flapping_until(&self, name: &str) -> Option<Time> {
        let policy = &self.object.spec.health;
        self.members.get(name)?.flapping_until(policy)
    }
}
