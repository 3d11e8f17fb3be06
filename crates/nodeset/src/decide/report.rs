//! The counts and conditions that a person sees.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use noderepair_api::conditions::{
    self, BREAKER_OPEN, Builder, CONVERGED, EVEN_ETCD_MEMBERS, MAINTAINED, NODES_HEALTHY, READY,
    RECONCILING, STALLED, some_of,
};
use noderepair_api::{HeldNode, Mode, NodeRepair, NodeSetStatus, Phase, Reason, Strategy, Trigger};
use noderepair_fleet::{Severity, Wait};
use noderepair_runtime::Next;

use super::{Action, Query, Set, is_joining};

#[cfg(test)]
mod tests;

const LISTED: usize = 20;

impl Set<'_> {
    pub(super) fn report(mut self, next: Option<&Next<Query, Action>>) -> NodeSetStatus {
        // Halfway through a reconcile only the records change, so that conditions do not flicker.
        if !matches!(next, None | Some(Next::Wait(_))) {
            return self.status;
        }
        let (spec, state) = (self.spec, self.state);
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let own = self.repairs.iter().filter(|it| it.set_name() == self.name);
        let repairing = own.filter(|it| it.is_acting() && it.phase() != Phase::Drained);
        let held = self
            .fleet
            .held(state, self.now)
            .map(|(name, hold)| HeldNode {
                name: name.into(),
                reason: match hold.until {
                    Some(until) => format!("{}, until {}", hold.why, conditions::moment(until)),
                    None => hold.why,
                },
            });
        for launch in &mut self.status.launches {
            launch.message = conditions::shorten(&launch.message, conditions::LONGEST_MESSAGE);
        }
        self.status.observed_generation = self.object.metadata.generation.unwrap_or_default();
        self.status.maintenance = self.maintenance_status();
        let conditions = self.conditions();
        NodeSetStatus {
            state: self.state_in_brief(&conditions),
            nodes: count(state.nodes().len()),
            desired_nodes: spec.replicas.unwrap_or(count(self.plan.size)),
            ready_nodes: count(state.ready()),
            unhealthy_nodes: count(state.unhealthy(self.now).count()),
            repairing_nodes: count(repairing.count()),
            outdated_nodes: count(self.plan.outdated),
            steps: spec.steps(),
            selector: spec.selector.to_query(),
            held: held.take(LISTED).collect(),
            vanished: state.vanished().take(LISTED).cloned().collect(),
            failed_launches: self.streak().failures,
            plan: self.describe_plan(),
            conditions,
            ..self.status
        }
    }

    /// For a column of `kubectl get`.
    fn state_in_brief(&self, conditions: &[Condition]) -> String {
        let (is_stalled, is_open) = (
            conditions::is_true(conditions, STALLED),
            self.state.is_breaker_open(),
        );
        let states = [
            ("Stalled", is_stalled),
            (
                "NotReady",
                !is_stalled && !conditions::is_true(conditions, READY),
            ),
            ("Paused", self.fleet.is_paused(self.object)),
            ("BreakerOpen", is_open),
            (
                "CoolingDown",
                !is_open && self.state.circuit_breaker(self.now).is_some(),
            ),
        ];
        let holding = states
            .into_iter()
            .filter_map(|(state, holds)| holds.then_some(state));
        match Vec::from_iter(holding).as_slice() {
            [] => "OK".into(),
            states => states.join(","),
        }
    }

    fn describe_plan(&self) -> Vec<String> {
        let (plan, spec, mut lines) = (&self.plan, self.spec, Vec::new());
        if spec.mode != Mode::Observe {
            return lines;
        }
        lines.extend(plan.launch.iter().map(|location| match location.as_str() {
            "" => "launch a machine".into(),
            _ => format!("launch a machine in {location}"),
        }));
        for (verb, victims) in [("remove", &plan.remove), ("replace", &plan.replace)] {
            for victim in victims {
                lines.push(format!("{verb} node {}: {}", victim.name, victim.why));
            }
        }
        let (wanted, rolled) = (self.plan.wanted, self.to_roll());
        if plan.size.abs_diff(wanted) + rolled > lines.len() {
            lines.push(format!(
                "then go on until the set has {wanted} nodes, and {rolled} outdated ones are gone"
            ));
        }
        if let Some(obstacle) = &plan.obstacle {
            lines.push(format!("blocked: {}", obstacle.message));
        }
        lines.extend(self.describe_work());
        lines
    }

    /// How many nodes a rollout has yet to replace.
    fn to_roll(&self) -> usize {
        match self.spec.rollout.strategy {
            Strategy::Rolling => self.plan.outdated,
            Strategy::None => 0,
        }
    }

    /// How the set differs from its spec, and what it is waiting for; `None` if it does not.
    fn divergence(&self) -> Option<Wait> {
        let (size, wanted, launches) = (self.plan.size, self.plan.wanted, &self.status.launches);
        let joining = launches.iter().filter(|it| is_joining(it)).count();
        let opened = |repair: &&Arc<NodeRepair>| {
            repair.set_name() == self.name
                && !repair.phase().is_final()
                && matches!(repair.spec.trigger, Trigger::Rollout | Trigger::ScaleDown)
        };
        let repair = self.repairs.iter().filter(opened).min_by_key(|repair| {
            let is_stalled = conditions::is_true(&repair.state().conditions, STALLED);
            (!is_stalled, repair.seniority())
        });
        let joined = size.saturating_sub(joining);
        let (reason, gap) = match repair.map(|repair| repair.spec.trigger) {
            _ if size < wanted || joining > 0 => (
                Reason::ScalingUp,
                format!("The set has {joined} of {wanted} nodes."),
            ),
            _ if size > wanted => (
                Reason::ScalingDown,
                format!("The set has {size} nodes, and replicas is {wanted}."),
            ),
            _ if self.to_roll() > 0 => (
                Reason::RollingOut,
                format!("{} of {size} nodes are outdated.", self.plan.outdated),
            ),
            Some(Trigger::Rollout) => (
                Reason::RollingOut,
                "The last outdated node is leaving.".into(),
            ),
            Some(_) => (
                Reason::ScalingDown,
                "The last surplus node is leaving.".into(),
            ),
            None if launches.iter().any(|launch| launch.in_flight()) => (
                Reason::ScalingDown,
                "An unwanted machine is being taken back.".into(),
            ),
            None => {
                let mut waits = self.waits.iter();
                return waits.find(|it| it.reason == Reason::NodesExcluded).cloned();
            }
        };
        if self.spec.mode == Mode::Observe {
            let message = format!("{gap} status.plan lists what Active mode would do.");
            return Some(Wait::progress(Reason::Observing, "", message));
        }
        let stalled_repair = repair.and_then(|repair| {
            let stall = conditions::find(&repair.state().conditions, STALLED)?;
            let message = format!("NodeRepair {} is stalled: {}", repair.name(), stall.message);
            Some(Wait::stalled(reason, "", message))
        });
        let is_waiting = repair.is_some_and(|it| it.waits_for(&[Reason::OutsideWindow]));
        let stalled_repair =
            stalled_repair.or_else(|| is_waiting.then(|| self.window().obstacle())?);
        let waits = self.waits.iter().cloned().chain(stalled_repair);
        let Some(wait) = waits.reduce(Wait::and) else {
            return Some(Wait::progress(reason, "", gap));
        };
        let message = format!("{gap} {}", wait.message);
        Some(match wait.severity {
            Severity::Progress => Wait::progress(reason, "", message),
            _ => Wait { message, ..wait },
        })
    }

    fn conditions(&self) -> Vec<Condition> {
        let (status, state) = (&self.status, self.state);
        let bad_window = self
            .window()
            .obstacle()
            .filter(|it| it.reason == Reason::WindowInvalid);
        let flaw = self.any_flaw().or(bad_window).or(self.mistake.cloned());
        let (divergence, work) = (self.divergence(), self.unfinished_work());
        let mut report = Builder::new(&status.conditions, status.observed_generation, self.now);
        if let Some(flaw) = &flaw {
            report.set(READY, false, flaw.reason, &flaw.message);
        } else if self.spec.steps().is_empty() {
            let message = "The set is usable, but has no provider and names no steps.";
            report.set(READY, true, Reason::Usable, message);
        } else {
            let message = "The spec and the provider are usable.";
            report.set(READY, true, Reason::Usable, message);
        }
        let stop = self.streak().stop(self.object);
        let pursued = divergence.clone().filter(|_| self.is_active());
        // Work that may take weeks must not keep a GitOps tool waiting for the set.
        let stalled_work = work.clone().filter(|it| it.severity == Severity::Stalled);
        match [flaw, stop, pursued, stalled_work]
            .into_iter()
            .flatten()
            .reduce(Wait::and)
        {
            Some(wait) if wait.severity == Severity::Stalled => {
                report.set(STALLED, true, wait.reason, &wait.message)
            }
            Some(wait) => report.set(RECONCILING, true, wait.reason, &wait.message),
            None => {}
        }
        if let Some(wait) = divergence {
            report.set(CONVERGED, false, wait.reason, &wait.message);
        } else {
            let message = "No machine has to be launched, removed or rolled.";
            report.set(CONVERGED, true, Reason::Converged, message);
        }
        if let Some(wait) = work {
            report.set(MAINTAINED, false, wait.reason, &wait.message);
        } else if self.spec.maintenance.asks_for_work() {
            report.set(MAINTAINED, true, Reason::NothingDue, &self.nothing_due());
        }

        let lost = self
            .facts
            .lost_host
            .as_ref()
            .map(|host| {
                format!(" Every unreachable node is on host {host}, which the provider has lost.")
            })
            .unwrap_or_default();
        let count = state.unhealthy(self.now).count();
        if count == 0 {
            let message = "No node is unhealthy.";
            report.set(NODES_HEALTHY, true, Reason::AllHealthy, message);
        } else {
            let (size, names) = (state.size(), some_of(state.unhealthy(self.now)));
            let message = format!("{count} of {size} nodes are unhealthy: {names}.{lost}");
            report.set(NODES_HEALTHY, false, Reason::NodesUnhealthy, &message);
        }
        if let Some(wait) = state.circuit_breaker(self.now) {
            let is_open = state.is_breaker_open();
            report.set(BREAKER_OPEN, is_open, wait.reason, &(wait.message + &lost));
        } else {
            let message = "Nothing holds repairs back.";
            report.set(BREAKER_OPEN, false, Reason::WithinLimits, message);
        }
        if let Some(members @ 1..) = self.control_plane_size()
            && members % 2 == 0
        {
            let message = format!(
                "The control plane will have {members} nodes. With an etcd member on each, that survives no more failures than {} would.",
                members - 1
            );
            report.set(EVEN_ETCD_MEMBERS, true, Reason::EvenEtcdMembers, &message);
        }
        report.finish()
    }

    /// How many control-plane nodes the cluster will have, if this set sizes any.
    fn control_plane_size(&self) -> Option<usize> {
        let (spec, state) = (self.spec, self.state);
        let replicas = spec.replicas.filter(|_| spec.launches_control_plane())?;
        let nodes = self.fleet.control_plane();
        let elsewhere = nodes.filter(|it| state.node(&it.name).is_none() && !state.is_on_trial(it));
        Some(replicas as usize + elsewhere.count())
    }

    /// What is wrong with the spec, beyond what its schema can tell, or else with the provider or
    /// the bootstrap data.
    pub(super) fn any_flaw(&self) -> Option<Wait> {
        let (spec, fleet) = (self.spec, self.fleet);
        if let Some(why) = spec.any_obstacle() {
            let message = format!("{why}.");
            return Some(Wait::stalled(Reason::StepUnsupported, "", message));
        }
        let mut nodes = Vec::from_iter(fleet.contested());
        nodes.retain(|node| self.state.node(node).is_some());
        if nodes.is_empty() {
            return self.flaw.cloned();
        }
        let sets = nodes.iter().flat_map(|node| fleet.sets_of(node));
        let rivals: BTreeSet<_> = sets.filter(|set| *set != self.name).collect();
        let message = format!(
            "NodeSet {} also selects {}, which neither set repairs. Narrow a selector.",
            some_of(rivals),
            some_of(&nodes)
        );
        Some(Wait::stalled(Reason::Overlap, "", message))
    }
}
