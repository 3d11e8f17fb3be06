//! One node's health timers within one set.

use std::sync::Arc;

use noderepair_api::{ConditionRule, Duration, EndpointRule, HealthPolicy, Steps, Time};

use crate::endpoints::Endpoints;
use crate::{NodeView, Outcome};

/// A reason to repair a node, once it is due.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub cause: String,
    /// When the operator first saw the trouble.
    pub since: Time,
    pub due: Time,
    pub steps: Option<Steps>,
}

pub(crate) struct Member {
    pub node: Arc<NodeView>,
    /// Keyed by [`timer`], not by rule, so that False to Unknown does not restart one.
    failing_since: Vec<(String, Time)>,
    pub endpoints: Endpoints,
    /// When the node last turned unhealthy, oldest first; as many as `flapping` needs.
    failures: Vec<Time>,
    was_ready: bool,
    /// When this process first saw it in the set.
    pub first_seen: Time,
    /// Whether it has been rebooted for the present value of `maintenance.reboot`.
    pub is_rebooted: bool,
    /// When a hold on the node was last lifted, or a repair of it cancelled.
    pub restarted_at: Option<Time>,
}

/// The rules that the node breaks. Ready comes first: on a silent node the rest are stale.
pub(crate) fn broken_rules<'a>(
    policy: &'a HealthPolicy,
    node: &'a NodeView,
) -> impl Iterator<Item = &'a ConditionRule> {
    let all = || policy.conditions.iter();
    let rules = |ready: bool| all().filter(move |rule| (rule.type_ == "Ready") == ready);
    rules(true)
        .chain(rules(false))
        .filter(|rule| node.breaks(rule))
}

/// Rules share a timer if they are about the same condition and the same reasons.
fn timer(rule: &ConditionRule) -> String {
    format!("{} {:?}", rule.type_, rule.reasons)
}

impl Member {
    pub fn new(node: Arc<NodeView>, now: Time) -> Self {
        Self {
            node,
            failing_since: Vec::new(),
            endpoints: Endpoints::default(),
            failures: Vec::new(),
            was_ready: false,
            first_seen: now,
            is_rebooted: false,
            restarted_at: None,
        }
    }

    /// Whoever had the node may have restarted it, so it gets its whole time to come back.
    pub fn restart_timers(&mut self, now: Time) {
        self.restarted_at = Some(now);
        self.forget_failures();
    }

    pub fn update(&mut self, node: Arc<NodeView>, policy: &HealthPolicy, now: Time) {
        let was_sound = !self.breaks_a_rule();
        self.endpoints
            .follow(policy, node.boot_id != self.node.boot_id);

        self.failing_since = broken_rules(policy, &node)
            .map(|rule| (timer(rule), self.since(rule).unwrap_or(now)))
            .collect();
        self.note_flap(was_sound, policy, now);
        if self.node.hold().is_some() && node.hold().is_none() {
            self.restart_timers(now);
        }
        self.was_ready |= node.is_ready();
        self.node = node;
    }

    /// Takes in a probe's outcome, and says whether that changed anything.
    pub fn record(
        &mut self,
        rule: &EndpointRule,
        outcome: &Outcome,
        policy: &HealthPolicy,
        now: Time,
    ) -> bool {
        // An endpoint that was not known to pass has not turned unhealthy.
        let was_sound = !self.breaks_a_rule() && self.endpoints.passing_since(rule).is_some();
        let changed = self.endpoints.record(rule, outcome, now);
        self.note_flap(was_sound, policy, now);
        changed
    }

    fn note_flap(&mut self, was_sound: bool, policy: &HealthPolicy, now: Time) {
        match &policy.flapping {
            Some(flapping) if self.was_ready && was_sound && self.breaks_a_rule() => {
                self.failures.push(now);
                let needed = flapping.failures as usize;
                let excess = self.failures.len().saturating_sub(needed);
                self.failures.drain(..excess);
            }
            Some(_) => {}
            None => self.failures.clear(),
        }
    }

    fn since(&self, rule: &ConditionRule) -> Option<Time> {
        let timer = timer(rule);
        let entry = self.failing_since.iter().find(|(it, _)| *it == timer);
        entry.map(|(_, since)| *since)
    }

    fn breaks_a_rule(&self) -> bool {
        !self.failing_since.is_empty() || self.endpoints.any_failing()
    }

    pub fn forget_failures(&mut self) {
        self.failures.clear();
    }

    /// Whether the node may count as unhealthy at some time, with no further event.
    pub fn is_troubled(&self, policy: &HealthPolicy) -> bool {
        self.is_failing() || self.flapping_until(policy).is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.breaks_a_rule() || self.node.is_unreachable()
    }

    pub fn flapping_until(&self, policy: &HealthPolicy) -> Option<Time> {
        let flapping = policy.flapping.as_ref()?;
        let needed = flapping.failures as usize;
        let index = self.failures.len().checked_sub(needed)?;
        Some(*self.failures.get(index)? + flapping.within)
    }

    pub fn judged_from(&self, policy: &HealthPolicy) -> Time {
        self.node.created_at + policy.new_node_grace
    }

    /// Whether the node counts toward the breaker. One that is still starting does not; a young one
    /// that has gone silent does, or a young cluster's outage would look like one failure at a time.
    pub fn is_unhealthy(&self, policy: &HealthPolicy, now: Time) -> bool {
        let starting =
            now < self.judged_from(policy) && !self.was_ready && !self.node.is_unreachable();
        (self.is_failing() && !starting) || self.is_flapping(policy, now)
    }

    fn is_flapping(&self, policy: &HealthPolicy, now: Time) -> bool {
        self.flapping_until(policy).is_some_and(|until| now < until)
    }

    /// Timers run from `restarted` at the earliest.
    pub fn findings(
        &self,
        policy: &HealthPolicy,
        restarted: Option<Time>,
        now: Time,
    ) -> Vec<Finding> {
        let (judged_from, restarted) = (self.judged_from(policy), restarted.max(self.restarted_at));
        let due = |since: Time, patience: Duration| {
            (restarted.map_or(since, |restarted| restarted.max(since)) + patience).max(judged_from)
        };
        let mut findings: Vec<_> = broken_rules(policy, &self.node)
            .filter_map(|rule| {
                let since = self.since(rule)?;
                let status = self.node.condition(&rule.type_)?;
                let reason = match rule.reasons.is_empty() {
                    true => String::new(),
                    false => format!(" with the reason {}", self.node.reason(&rule.type_)),
                };
                Some(Finding {
                    cause: format!("{} was {status:?}{reason} for {}", rule.type_, rule.for_),
                    since,
                    due: due(since, rule.for_),
                    steps: rule.steps.clone(),
                })
            })
            .collect();
        findings.extend(policy.endpoints.iter().filter_map(|rule| {
            let (since, why) = self.endpoints.confirmed_failure(rule)?;
            Some(Finding {
                cause: format!("endpoint {} failed for {} ({why})", rule.name, rule.for_),
                since,
                due: due(since, rule.for_),
                steps: rule.steps.clone(),
            })
        }));
        if let Some(flapping) = &policy.flapping
            && let Some(last) = self.failures.last()
            && self.is_flapping(policy, now)
        {
            let (failures, within) = (flapping.failures, flapping.within);
            findings.push(Finding {
                cause: format!("the node failed {failures} times within {within}"),
                since: *last,
                due: judged_from.max(*last),
                steps: None,
            });
        }
        findings
    }
}
