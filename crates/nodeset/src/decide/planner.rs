//! Which machines to launch, and which nodes to remove or replace.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use noderepair_api::conditions::some_of;
use noderepair_api::{
    Launch, NodeRepair, NodeSet, NodeSetSpec, Phase, Reason, Step, Strategy, Time, Trigger, keys,
};
use noderepair_fleet::{Census, Fleet, NodeView, SetState, Wait, launch_streak};

use super::{all_launches, is_joining};

#[cfg(test)]
mod tests;

/// How many launches or removals are under way at most, which keeps status and the queue small.
pub const BATCH: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Counts a node and its replacement once.
    pub size: usize,
    /// `replicas`, or the present size if that is not set.
    pub wanted: usize,
    /// How many nodes were made from an older template.
    pub outdated: usize,
    /// Where each new machine should go; empty text leaves it to the provider.
    pub launch: Vec<String>,
    /// The tokens of launches that are no longer needed.
    pub abandon: Vec<String>,
    pub remove: Vec<Victim>,
    pub replace: Vec<Victim>,
    /// Repairs that are no longer called for, and why.
    pub withdraw: Vec<(String, String)>,
    /// Why the set cannot get any closer to its spec.
    pub obstacle: Option<Wait>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Victim {
    pub name: String,
    pub uid: String,
    pub why: String,
}

struct Planner<'a> {
    set: &'a NodeSet,
    name: &'a str,
    spec: &'a NodeSetSpec,
    launches: &'a [Launch],
    state: &'a SetState,
    fleet: &'a Fleet,
    all_repairs: &'a [Arc<NodeRepair>],
    /// The set's real repairs that have neither ended nor committed.
    undecided: Vec<&'a NodeRepair>,
    census: Census<'a>,
    template: String,
    now: Time,
    plan: Plan,
}

pub fn plan(
    set: &NodeSet,
    state: &SetState,
    fleet: &Fleet,
    repairs: &[Arc<NodeRepair>],
    now: Time,
) -> Plan {
    let name = set.metadata.name.as_deref().unwrap_or_default();
    let own: Vec<_> = repairs
        .iter()
        .map(Arc::as_ref)
        .filter(|repair| repair.set_name() == name && !repair.spec.dry_run)
        .collect();
    let census = Census::take(state, fleet, &own, set.launches());
    let mut undecided = own;
    undecided.retain(|repair| !repair.phase().is_final() && !repair.state().committed());
    undecided.sort_by_key(|repair| repair.seniority());
    let plan = Plan {
        size: census.size(),
        wanted: set.spec.replicas.map_or(census.size(), |it| it as usize),
        ..Plan::default()
    };
    let mut planner = Planner {
        set,
        name,
        spec: &set.spec,
        launches: set.launches(),
        state,
        fleet,
        all_repairs: repairs,
        undecided,
        census,
        template: set.spec.template_hash(),
        now,
        plan,
    };
    let is_outdated = |template: Option<&str>| planner.is_outdated_template(template);
    planner.plan.outdated = planner.census.count_made_from(is_outdated);
    planner.resize();
    planner.roll();
    planner.plan
}

fn is_leaving(repair: &NodeRepair) -> bool {
    repair.withdrawal().is_some() || repair.is_deleting() || repair.state().outcome.is_some()
}

impl<'a> Planner<'a> {
    fn is_outdated(&self, node: &NodeView) -> bool {
        self.is_outdated_template(node.template())
    }

    fn is_outdated_template(&self, made_from: Option<&str>) -> bool {
        let adopted = self.spec.rollout.replace_adopted;
        !self.template.is_empty() && made_from.map_or(adopted, |hash| hash != self.template)
    }

    fn is_control_plane(&self) -> bool {
        let is_ours = |node: &Arc<NodeView>| self.census.node(&node.name).is_some();
        self.spec.launches_control_plane() || self.fleet.control_plane().any(is_ours)
    }

    /// How many of its nodes the set may change at once.
    fn at_once(&self) -> usize {
        if self.is_control_plane() { 1 } else { BATCH }
    }

    fn locations(&self) -> &'a [String] {
        self.spec.template.as_ref().map_or(&[], |it| &it.locations)
    }

    fn counts(&self, repair: &NodeRepair) -> bool {
        let (uid, node) = (repair.node_uid(), self.census.node(repair.node_name()));
        node.is_some_and(|node| node.uid == uid)
            || (self.census.vanished.iter()).any(|target| target.node_uid == uid)
    }

    /// The set's own repairs of this trigger that still stand.
    fn opened(&self, trigger: Trigger) -> Vec<&'a NodeRepair> {
        let stands = |repair: &&NodeRepair| {
            repair.spec.trigger == trigger
                && repair.cause().is_some()
                && !is_leaving(repair)
                && self.counts(repair)
        };
        self.undecided.iter().copied().filter(stands).collect()
    }

    fn withdraw(&mut self, repair: &NodeRepair, why: &str) {
        self.plan.withdraw.push((repair.name().into(), why.into()));
    }

    fn is_held(&self, name: &str) -> bool {
        let is_held = |node: &Arc<NodeView>| node.hold().is_some() || node.deleting;
        self.state.node(name).is_some_and(is_held) || self.fleet.contested().contains(name)
    }

    fn location(&self, node: &'a NodeView) -> &'a str {
        let listed = |location: &&str| self.locations().iter().any(|it| it == location);
        let labelled = [keys::ZONE, keys::REGION]
            .into_iter()
            .filter_map(|key| node.labels.get(key))
            .find(listed);
        node.annotation(keys::LOCATION)
            .or(labelled)
            .or(node.zone())
            .unwrap_or_default()
    }

    fn crowding(&self, nodes: impl Iterator<Item = &'a NodeView>) -> HashMap<&'a str, usize> {
        let joining = self.launches.iter().filter(|it| is_joining(it));
        let joining = joining.map(|launch| launch.location.as_str());
        let mut counts = HashMap::new();
        for location in nodes.map(|node| self.location(node)).chain(joining) {
            *counts.entry(location).or_default() += 1;
        }
        counts
    }

    fn resize(&mut self) {
        let (size, wanted) = (self.plan.size, self.plan.wanted);
        let mut excess = size.saturating_sub(wanted);
        // Machines that have not joined go first, the newest of them first.
        let joining = self.launches.iter().rev().filter(|it| is_joining(it));
        self.plan.abandon = joining.take(excess).map(|it| it.token.clone()).collect();
        excess -= self.plan.abandon.len();

        // A person who removes a node while lowering `replicas` has chosen the victim.
        let removes = |repair: &&&NodeRepair| {
            repair.spec.steps.as_deref() == Some(&[Step::Remove])
                && !is_leaving(repair)
                && self.counts(repair)
        };
        let own = self.opened(Trigger::ScaleDown);
        let chosen = self.undecided.iter().filter(removes);
        let chosen = chosen.filter(|repair| !own.contains(repair));
        let mut doomed: Vec<_> = chosen.map(|repair| repair.node_name()).collect();
        doomed.sort_unstable();
        doomed.dedup();
        excess = excess.saturating_sub(doomed.len());
        for repair in own {
            if self.is_held(repair.node_name()) {
                self.withdraw(repair, "its node is to be left alone");
            } else if excess == 0 || doomed.contains(&repair.node_name()) {
                self.withdraw(repair, "the set is no longer too large");
            } else {
                excess -= 1;
                doomed.push(repair.node_name());
            }
        }
        // A replacement that is still joining may yet be the one to go.
        self.shrink(excess.saturating_sub(self.census.replacing), doomed);
        self.grow(wanted.saturating_sub(size));
    }

    fn grow(&mut self, missing: usize) {
        if missing == 0 {
            return;
        }
        let in_flight = self.launches.iter().filter(|it| it.in_flight()).count();
        let room = self.at_once().saturating_sub(in_flight);
        let mut crowding = self.crowding(self.census.nodes());
        let streak = launch_streak(self.set, self.all_repairs, &[]);
        for _ in 0..missing.min(room) {
            let crowd = |it: &str| crowding.get(it).copied().unwrap_or_default();
            let rank = |it: &&String| (streak.failed_in(it, self.now), crowd(it));
            let emptiest = self.locations().iter().min_by_key(rank);
            let emptiest = emptiest.map_or("", String::as_str);
            *crowding.entry(emptiest).or_default() += 1;
            self.plan.launch.push(emptiest.into());
        }
    }

    fn shrink(&mut self, excess: usize, mut doomed: Vec<&'a str>) {
        let room = self.at_once().saturating_sub(doomed.len());
        if excess == 0 || room == 0 {
            return;
        }
        if self.is_control_plane()
            && let Some(joining) = self.pending_join()
        {
            let message = format!(
                "Machine {joining} is joining, and may depend on any control-plane node. The set shrinks after that."
            );
            self.plan.obstacle =
                Some(Wait::blocked(Reason::ControlPlaneBusy, "", message).back_off());
            return;
        }
        let unhealthy: Vec<_> = self.state.unhealthy(self.now).collect();
        for _ in 0..excess.min(room) {
            let Some((name, uid, rank)) = self.next_victim(&doomed, &unhealthy) else {
                self.plan.obstacle = Some(self.explain_no_victim(&doomed));
                return;
            };
            let why = format!(
                "the set has {} nodes and replicas is {}; this one is {rank}",
                self.plan.size,
                self.spec.replicas.unwrap_or_default()
            );
            self.plan.remove.push(Victim {
                name: name.into(),
                uid: uid.into(),
                why,
            });
            doomed.push(name);
        }
    }

    fn pending_join(&self) -> Option<&'a str> {
        let joining = all_launches(self.fleet, self.all_repairs).find(|it| is_joining(it));
        joining.map(|launch| launch.name.as_str())
    }

    fn next_victim(
        &self,
        doomed: &[&str],
        unhealthy: &[&str],
    ) -> Option<(&'a str, &'a str, &'static str)> {
        let mut vanished = self.census.vanished.iter();
        if let Some(target) = vanished.find(|it| !doomed.contains(&it.node_name.as_str())) {
            return Some((&target.node_name, &target.node_uid, "already gone"));
        }
        let stays = |node: &&NodeView| !doomed.contains(&node.name.as_str());
        let staying = || self.census.nodes().filter(stays);
        let crowding = self.crowding(staying());
        let candidates = staying()
            .filter(|node| !self.is_held(&node.name) && !self.is_last_api_server(node, doomed));
        let is_unhealthy = |node: &NodeView| unhealthy.contains(&node.name.as_str());
        let node = candidates.min_by_key(|node| {
            (
                !is_unhealthy(node),
                !self.is_outdated(node),
                Reverse(crowding.get(self.location(node))),
                node.created_at,
                &node.name,
            )
        })?;
        let rank = match (is_unhealthy(node), self.is_outdated(node)) {
            (true, _) => "unhealthy",
            (false, true) => "outdated",
            (false, false) => "the oldest in the fullest location",
        };
        Some((&node.name, &node.uid, rank))
    }

    fn is_last_api_server(&self, node: &NodeView, doomed: &[&str]) -> bool {
        let serves = |other: &NodeView| {
            other.runs_api_server()
                && other.is_ready()
                && other.name != node.name
                && !doomed.contains(&other.name.as_str())
        };
        node.runs_api_server() && !self.fleet.control_plane().any(|other| serves(other))
    }

    fn explain_no_victim(&self, doomed: &[&str]) -> Wait {
        let mut held: Vec<_> = self.census.nodes().map(|node| node.name.as_str()).collect();
        held.retain(|name| self.is_held(name) && !doomed.contains(name));
        held.sort_unstable();
        if held.is_empty() {
            let message = "The set is too large, but the last API server is never removed. Raise spec.replicas.";
            return Wait::stalled(Reason::LastControlPlane, "", message);
        }
        let held = some_of(held);
        let message =
            format!("The set is too large, but the nodes that could go are left alone: {held}.");
        Wait::blocked(Reason::Held, "", message)
    }

    fn roll(&mut self) {
        let rolling = self.spec.rollout.strategy == Strategy::Rolling;
        for repair in self.opened(Trigger::Rollout) {
            match self.state.node(repair.node_name()) {
                _ if !rolling => self.withdraw(repair, "rollout.strategy is None"),
                Some(node) if !self.is_outdated(node) => {
                    self.withdraw(repair, "its node matches the template again")
                }
                Some(node) if node.hold().is_some() && repair.launches().is_empty() => {
                    self.withdraw(repair, "its node is to be left alone")
                }
                _ => {}
            }
        }
        // Sizing comes first: it may remove an outdated node, or show that the template is bad.
        let at_size = self.plan.wanted == self.plan.size && self.census.joining == 0;
        if !rolling || !at_size || self.plan.outdated == 0 {
            return;
        }
        let surges = |repair: &&Arc<NodeRepair>| {
            let replaces = repair.spec.trigger == Trigger::Rollout || !repair.launches().is_empty();
            repair.set_name() == self.name && !repair.phase().is_final() && replaces
        };
        let allowed = if self.is_control_plane() {
            1
        } else {
            self.spec.rollout.max_surge.of(self.plan.size).min(BATCH)
        };
        let room = allowed.saturating_sub(self.all_repairs.iter().filter(surges).count());
        // A node that is drained or has failed its repair is cordoned and waiting: replacing it is the cure.
        let busy = |node: &NodeView| {
            self.undecided.iter().any(|repair| {
                repair.node_name() == node.name
                    && !(repair.phase() == Phase::Drained && repair.spec.trigger == Trigger::Health)
            })
        };
        let (mut due, skipped): (Vec<&NodeView>, Vec<&NodeView>) = self
            .census
            .nodes()
            .filter(|node| self.is_outdated(node))
            .partition(|node| !self.is_held(&node.name) && !busy(node));
        if due.is_empty() && !skipped.is_empty() && room == allowed {
            let mut names: Vec<_> = skipped.iter().map(|node| &node.name).collect();
            names.sort_unstable();
            let names = some_of(names);
            let message = format!("The outdated nodes are held or under another repair: {names}.");
            self.plan.obstacle = Some(Wait::blocked(Reason::Held, "", message));
        }
        due.sort_by_key(|node| (node.is_ready(), node.created_at, &node.name));
        let victim = |node: &NodeView| {
            let why = if node.template().is_some() {
                "the node was made from an older template"
            } else {
                "the node was adopted, and rollout.replaceAdopted is set"
            };
            Victim {
                name: node.name.clone(),
                uid: node.uid.clone(),
                why: why.into(),
            }
        };
        self.plan.replace = due.into_iter().take(room).map(victim).collect();
    }
}
