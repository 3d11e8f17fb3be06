//! The counts and conditions that a person sees.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::conditions::{self, Builder, some_of};
use noderepair_api::{
    HeldNode, Mode, NodeRepair, NodeSet, NodeSetStatus, Phase, Reason, Strategy, Trigger,
};
use noderepair_fleet::{Fleet, SetState, Severity, Wait};
use noderepair_runtime::Next;

use super::{Action, Query, Set};

#[cfg(test)]
mod tests;

const LISTED: usize = 20;

impl Set<'_> {
    pub(super) fn report(mut self, next: Option<&Next<Query, Action>>) -> NodeSetStatus {
        // Halfway through a reconcile only the records change, so that conditions do not flicker.
        if !matches!(next, None | Some(Next::Wait(_))) {
            return self.status;
        }
        let (spec, state) = (&self.object.spec, self.world.state);
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let acting = self
            .repairs
            .iter()
            .filter(|repair| repair.set_name() == self.name && repair.is_acting());
        self.status.observed_generation = self.object.metadata.generation.unwrap_or_default();
        NodeSetStatus {
            nodes: count(state.nodes().len()),
            desired_nodes: spec.replicas.unwrap_or(count(self.plan.size)),
            ready_nodes: count(state.ready()),
            unhealthy_nodes: count(state.unhealthy(self.now).count()),
            repairing_nodes: count(
                acting
                    .filter(|repair| repair.phase() != Phase::Drained)
                    .count(),
            ),
            outdated_nodes: count(self.plan.outdated),
            steps: spec.steps(),
            selector: spec.selector.to_query(),
            held: state
                .held()
                .take(LISTED)
                .map(|(name, reason)| HeldNode {
                    name: name.into(),
                    reason,
                })
                .collect(),
            vanished: state.vanished().take(LISTED).cloned().collect(),
            failed_launches: self.streak().failures,
            plan: if spec.mode == Mode::Observe {
                self.describe_plan()
            } else {
                Vec::new()
            },
            conditions: self.conditions(),
            ..self.status
        }
    }

    fn describe_plan(&self) -> Vec<String> {
        let (plan, spec) = (&self.plan, &self.object.spec);
        let launches = plan.launch.iter().map(|location| {
            if location.is_empty() {
                "launch a machine".into()
            } else {
                format!("launch a machine in {location}")
            }
        });
        let removals = plan
            .remove
            .iter()
            .map(|victim| format!("remove node {}: {}", victim.name, victim.why));
        let replacements = plan
            .replace
            .iter()
            .map(|victim| format!("replace node {}: {}", victim.name, victim.why));
        let mut lines: Vec<_> = launches.chain(removals).chain(replacements).collect();
        let resized = spec
            .replicas
            .map_or(0, |replicas| plan.size.abs_diff(replicas as usize));
        let rolled = if spec.rollout.strategy == Strategy::Rolling {
            plan.outdated
        } else {
            0
        };
        lines.extend((resized + rolled > lines.len()).then(|| {
            format!(
                "then go on until the set has {} nodes, and {rolled} outdated ones are gone",
                spec.replicas.unwrap_or(plan.size as u32)
            )
        }));
        lines.extend(
            plan.obstacle
                .as_ref()
                .map(|obstacle| format!("blocked: {}", obstacle.message)),
        );
        lines
    }

    /// How the set differs from its spec, and what it is waiting for; `None` if it does not.
    fn divergence(&self) -> Option<Wait> {
        let (spec, size) = (&self.object.spec, self.plan.size);
        let joining = self
            .status
            .launches
            .iter()
            .filter(|launch| launch.in_flight() && !launch.unwanted)
            .count();
        let opened = |repair: &&Arc<NodeRepair>| {
            repair.set_name() == self.name
                && !repair.phase().is_final()
                && matches!(repair.spec.trigger, Trigger::Rollout | Trigger::ScaleDown)
        };
        let repair = self.repairs.iter().filter(opened).min_by_key(|repair| {
            (
                !conditions::is_true(&repair.state().conditions, conditions::STALLED),
                repair.seniority(),
            )
        });
        let wanted = spec.replicas.map_or(size, |replicas| replicas as usize);
        let (reason, gap) = match repair.map(|repair| repair.spec.trigger) {
            _ if size < wanted || joining > 0 => (
                Reason::ScalingUp,
                format!(
                    "The set has {} of {wanted} nodes.",
                    size.saturating_sub(joining)
                ),
            ),
            _ if size > wanted => (
                Reason::ScalingDown,
                format!("The set has {size} nodes, and replicas is {wanted}."),
            ),
            _ if spec.rollout.strategy == Strategy::Rolling && self.plan.outdated > 0 => (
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
            None if self.status.launches.iter().any(|launch| launch.in_flight()) => (
                Reason::ScalingDown,
                "An unwanted machine is being taken back.".into(),
            ),
            None => {
                let mut waits = self.waits.iter();
                return waits.find(|it| it.reason == Reason::NodesExcluded).cloned();
            }
        };
        if spec.mode == Mode::Observe {
            return Some(Wait::progress(
                Reason::Observing,
                "",
                format!("{gap} status.plan lists what Active mode would do."),
            ));
        }
        let stalled_repair = repair.and_then(|repair| {
            let stall = conditions::find(&repair.state().conditions, conditions::STALLED)?;
            Some(Wait::stalled(
                reason,
                "",
                format!("NodeRepair {} is stalled: {}", repair.name(), stall.message),
            ))
        });
        Some(
            match self
                .waits
                .iter()
                .cloned()
                .chain(stalled_repair)
                .reduce(Wait::and)
            {
                Some(wait) if wait.severity == Severity::Progress => {
                    Wait::progress(reason, "", format!("{gap} {}", wait.message))
                }
                Some(wait) => Wait {
                    message: format!("{gap} {}", wait.message),
                    ..wait
                },
                None => Wait::progress(reason, "", gap),
            },
        )
    }

    fn conditions(&self) -> Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition> {
        let (set, state) = (self.object, self.world.state);
        let flaw = spec_flaw(set, state, self.world.fleet).or(self.world.flaw.cloned());
        let divergence = self.divergence();
        let mut report = Builder::new(
            &self.status.conditions,
            self.status.observed_generation,
            self.now,
        );
        match &flaw {
            Some(flaw) => report.set(conditions::READY, false, flaw.reason, &flaw.message),
            None if set.spec.steps().is_empty() => report.set(
                conditions::READY,
                true,
                Reason::Usable,
                "The set is usable, but has no provider and names no steps.",
            ),
            None => report.set(
                conditions::READY,
                true,
                Reason::Usable,
                "The spec and the provider are usable.",
            ),
        }
        let pursued = divergence.as_ref().filter(|_| self.is_active());
        match flaw
            .iter()
            .chain(&self.streak().stop(set))
            .chain(pursued)
            .cloned()
            .reduce(Wait::and)
        {
            Some(wait) if wait.severity == Severity::Stalled => {
                report.set(conditions::STALLED, true, wait.reason, &wait.message)
            }
            Some(wait) => report.set(conditions::RECONCILING, true, wait.reason, &wait.message),
            None => {}
        }
        match &divergence {
            Some(wait) => report.set(conditions::CONVERGED, false, wait.reason, &wait.message),
            None => report.set(
                conditions::CONVERGED,
                true,
                Reason::Converged,
                "No machine has to be launched, removed or rolled.",
            ),
        }
        match state.unhealthy(self.now).count() {
            0 => report.set(
                conditions::NODES_HEALTHY,
                true,
                Reason::AllHealthy,
                "No node is unhealthy.",
            ),
            count => {
                let message = format!(
                    "{count} of {} nodes are unhealthy: {}.",
                    state.size(),
                    some_of(state.unhealthy(self.now))
                );
                report.set(
                    conditions::NODES_HEALTHY,
                    false,
                    Reason::NodesUnhealthy,
                    &message,
                );
            }
        }
        match state.circuit_breaker(self.now) {
            Some(circuit_breaker) => report.set(
                conditions::BREAKER_OPEN,
                state.is_breaker_open(),
                circuit_breaker.reason,
                &circuit_breaker.message,
            ),
            None => report.set(
                conditions::BREAKER_OPEN,
                false,
                Reason::WithinLimits,
                "Nothing holds repairs back.",
            ),
        }
        if let Some(members) = self
            .control_plane_size()
            .filter(|members| *members > 0 && members % 2 == 0)
        {
            let message = format!(
                "The control plane will have {members} nodes. With an etcd member on each, that survives no more failures than {} would.",
                members - 1
            );
            report.set(
                conditions::EVEN_ETCD_MEMBERS,
                true,
                Reason::EvenEtcdMembers,
                &message,
            );
        }
        report.finish()
    }

    /// How many control-plane nodes the cluster will have, if this set sizes any.
    fn control_plane_size(&self) -> Option<usize> {
        let replicas = self
            .object
            .spec
            .replicas
            .filter(|_| self.object.spec.launches_control_plane())?;
        let elsewhere = self.world.fleet.control_plane().filter(|node| {
            self.world.state.node(&node.name).is_none() && !self.world.state.is_on_trial(node)
        });
        Some(replicas as usize + elsewhere.count())
    }
}

/// What is wrong with the spec, beyond what its schema can tell.
pub(super) fn spec_flaw(set: &NodeSet, state: &SetState, fleet: &Fleet) -> Option<Wait> {
    let (spec, name) = (&set.spec, set.name_any());
    let by_rule = spec
        .health
        .conditions
        .iter()
        .map(|rule| &rule.steps)
        .chain(spec.health.endpoints.iter().map(|endpoint| &endpoint.steps));
    let mut steps = spec
        .steps()
        .into_iter()
        .chain(by_rule.flatten().flat_map(|steps| steps.iter().copied()));
    if let Some(why) = steps.find_map(|step| spec.obstacle(step)) {
        return Some(Wait::stalled(
            Reason::StepUnsupported,
            "",
            format!("{why}."),
        ));
    }
    let nodes: Vec<_> = fleet
        .contested()
        .iter()
        .filter(|node| state.node(node).is_some())
        .collect();
    let rivals: BTreeSet<_> = nodes
        .iter()
        .flat_map(|node| fleet.sets_of(node))
        .filter(|set| *set != name)
        .collect();
    let message = format!(
        "NodeSet {} also selects {}, which neither set repairs. Narrow a selector.",
        some_of(rivals),
        some_of(&nodes)
    );
    (!nodes.is_empty()).then(|| Wait::stalled(Reason::Overlap, "", message))
}
