//! Whether a node is healthy, and since when.

use noderepair_api::{Duration, EndpointRule, HealthPolicy, Time};

use super::{Fleet, Tracked};
use crate::member::broken_rules;
use crate::{NodeView, SetState};

impl Tracked {
    /// When such a condition last changed, or else since when the node has been watched.
    fn steady_since(&self, such: impl Fn(&str) -> bool) -> Time {
        let changes = self.changed_at.iter().filter(|(type_, _)| such(type_));
        changes.fold(self.watched_since, |latest, (_, time)| latest.max(*time))
    }
}

impl Fleet {
    /// Since when the node's Ready condition has been what it is, as far as the operator has seen.
    pub fn ready_changed_at(&self, node: &NodeView) -> Option<Time> {
        self.changed_at(node, "Ready")
    }

    /// When an unreachable member will have been so for `patience`. What starts its other timers
    /// again starts this one again.
    pub fn silent_for(&self, set: &SetState, node: &NodeView, patience: Duration) -> Option<Time> {
        let since = self
            .ready_changed_at(node)
            .filter(|_| node.is_unreachable())?;
        let restarted = set.restarted_at().max(set.node_restarted_at(&node.name));
        let judged_from = node.created_at + set.object.spec.health.new_node_grace;
        Some((since.max(restarted.unwrap_or(since)) + patience).max(judged_from))
    }

    /// Since when this condition has been what it is.
    pub fn changed_at(&self, node: &NodeView, type_: &str) -> Option<Time> {
        let same = |tracked: &&Tracked| {
            tracked.view.uid == node.uid && tracked.view.condition(type_) == node.condition(type_)
        };
        let tracked = self.nodes.get(&node.name).filter(same)?;
        Some(tracked.steady_since(|it| it == type_))
    }

    /// Since when this boot of the node has been Ready, broken no rule and passed every probe, if
    /// it is so now.
    ///
    /// `node` may be fresher than the model, which has then not timed it yet.
    pub fn healthy_since(&self, node: &NodeView, policy: &HealthPolicy, now: Time) -> Option<Time> {
        let healthy = |node: &NodeView| meets_conditions(node, policy);
        if !healthy(node) {
            return None;
        }
        let passing_since = |rule| {
            let mut sets = self.sets.values();
            sets.find_map(|set| set.endpoints(node)?.passing_since(rule))
        };
        let passing = self.probed(node, policy).map(passing_since);
        let passing = passing.collect::<Option<Vec<_>>>()?;
        let timed = |tracked: &&Tracked| tracked.view.same_boot(node) && healthy(&tracked.view);
        let Some(tracked) = self.nodes.get(&node.name).filter(timed) else {
            return Some(now);
        };
        let watched = |type_: &str| {
            type_ == "Ready" || policy.conditions.iter().any(|rule| rule.type_ == type_)
        };
        let steady_since = tracked.steady_since(watched);
        passing.into_iter().chain([steady_since]).max()
    }

    /// Whether nothing is known to be wrong with the node, but an endpoint has no result yet. Such
    /// a node is neither healthy nor unhealthy, so no deadline should be held against it.
    pub fn awaits_probe(&self, node: &NodeView, policy: &HealthPolicy) -> bool {
        let fails = |rule| {
            let mut known = self.sets.values().filter_map(|set| set.endpoints(node));
            known.any(|endpoints| endpoints.confirmed_failure(rule).is_some())
        };
        meets_conditions(node, policy)
            && !self.probed(node, policy).any(fails)
            && self.healthy_since(node, policy, Time::default()).is_none()
    }

    /// The policy's endpoints, less those that nothing probes: a repair's copy outlives its set.
    fn probed<'a>(
        &'a self,
        node: &'a NodeView,
        policy: &'a HealthPolicy,
    ) -> impl Iterator<Item = &'a EndpointRule> {
        policy.endpoints.iter().filter(|rule| {
            self.sets.values().any(|set| {
                let mut own = set.object.spec.health.endpoints.iter();
                let edited = set.node(&node.name).is_some() && own.any(|own| own.name == rule.name);
                set.probes(rule) || edited
            })
        })
    }
}

fn meets_conditions(node: &NodeView, policy: &HealthPolicy) -> bool {
    node.is_ready() && broken_rules(policy, node).next().is_none()
}
