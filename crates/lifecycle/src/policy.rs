//! Whose settings a repair obeys.
//!
//! Until the commit, the Node's present set and that set's present spec decide. After it, they can
//! only pause the repair or keep the machine.

use std::ops::ControlFlow::Continue;

use noderepair_api::{Mode, NodeSet, Policy, ProviderSpec, RepairPolicy, Step, Trigger};
use noderepair_cloud::capabilities;

use crate::checks::group;
use crate::{Flow, Repair};

impl Repair<'_> {
    /// Moves a person's repair to the set that its Node has been relabelled into. One that cannot
    /// move, like any that the former set opened, is cancelled by `set_change`.
    pub fn follow_node<A>(&mut self) -> Flow<A> {
        let former = &self.status.node_set;
        let present = match self.selecting_sets()[..] {
            [] => "",
            [name] => name,
            _ => return Continue(()),
        };
        if present == former
            || self.node.is_none()
            || self.object.spec.trigger != Trigger::Manual
            || self.status.decision.is_some()
        {
            return Continue(());
        }
        // A deleted set cancels its repairs, and the cache may be behind on one that still has the node.
        let selects = |set| self.is_selected_by(set);
        if !former.is_empty() && self.read_set(former)?.is_none_or(selects) {
            return Continue(());
        }
        let provider = (self.read_set(present)?).and_then(|set| set.spec.provider.as_ref());
        let same_provider = self.provider_name() == provider.map(ProviderSpec::name);
        let has_launched = !self.status.machine.launches.is_empty() || group::has_surge(self);
        if (same_provider || !self.needs_provider()) && !has_launched {
            self.status.node_set = present.into();
            self.policy = Policy {
                provider: self.policy.provider.take().filter(|_| same_provider),
                ..Policy::default()
            };
            // It takes its turn under the new set's limits, unless it is too late to wait.
            if !self.power_touched() {
                self.status.slot = None;
            }
        }
        Continue(())
    }

    fn provider_name(&self) -> Option<&'static str> {
        self.policy.provider.as_ref().map(ProviderSpec::name)
    }

    fn needs_provider(&self) -> bool {
        self.policy.provider.is_some() && self.status.steps != [Step::Drain]
    }

    /// Follows the set while it exists, so that mending it unblocks a running repair.
    pub fn follow_policy(&mut self) {
        if self.status.committed() {
            // Recorded, as a set that keeps the data is out of sight once the Node has been deleted.
            for set in self.set.iter().chain(&self.other_sets) {
                self.policy.cleanup = self.policy.cleanup.and(set.spec.cleanup);
            }
        }
        let Some(set) = self.set.map(|set| &set.spec) else {
            return;
        };
        let recorded = std::mem::take(&mut self.policy);
        // The recorded provider ID means nothing to another provider, and another Secret may be for
        // a project in which a retired machine would seem gone. A surplus is where it was launched.
        let keeps = |recorded: &&ProviderSpec| {
            self.status.surplus
                || set.provider.as_ref().is_none_or(|now| {
                    now.name() != recorded.name()
                        || (self.status.committed() && now.secret_name() != recorded.secret_name())
                })
        };
        let provider = recorded.provider.as_ref().filter(keeps);
        self.policy = Policy {
            provider: provider.or(set.provider.as_ref()).cloned(),
            health: set.health.clone(),
            repair: set.repair.clone(),
            cleanup: set.cleanup,
            hooks: set.hooks.clone(),
        };
        if self.status.committed() {
            if recorded.provider.is_none() {
                self.policy.provider = None;
            }
            self.policy.cleanup = recorded.cleanup;
            self.policy.repair = RepairPolicy {
                drain: recorded.repair.drain,
                assume_powered_off_after: recorded.repair.assume_powered_off_after,
                ..set.repair.clone()
            };
        }
        if let Some(provider) = &self.policy.provider
            && (!self.status.started() || recorded.provider.is_none())
        {
            self.status.target.provider_id = capabilities(provider).machine_id(&self.status.target);
        }
        if self.status.started() && self.status.outcome.is_none() && self.follows_set_steps() {
            let tried: Vec<_> = self.status.attempts.iter().map(|it| it.step).collect();
            self.status.steps = steps_after(tried, &set.steps());
        }
    }

    fn follows_set_steps(&self) -> bool {
        self.object.spec.steps.is_none() && !self.status.committed()
    }

    /// Why the repair may no longer run under its set, if it may not.
    pub fn set_change(&self) -> Option<String> {
        let (name, spec, node) = (&self.status.node_set, &self.object.spec, self.node_name());
        let started = self.status.started();
        let Some(set) = self.set else {
            let needs_set = spec.trigger != Trigger::Manual || (started && !name.is_empty());
            return needs_set.then(|| match name.as_str() {
                "" => format!("No NodeSet selects node {node}."),
                name => format!("NodeSet {name} was deleted."),
            });
        };
        let has_left = self.node.is_some() && !self.is_selected_by(set);
        if self.status.surplus {
            let owner = self.other_sets.first().filter(|_| has_left)?;
            let owner = owner.metadata.name.as_deref().unwrap_or_default();
            return Some(format!(
                "Node {node} now belongs to NodeSet {owner}, so it is kept."
            ));
        }
        if has_left && (started || self.is_unattended()) {
            return Some(format!("NodeSet {name} no longer selects node {node}."));
        }
        if let Some(what) = self.dropped_by(set).filter(|_| started) {
            return Some(format!("NodeSet {name} no longer has {what}."));
        }
        match set.spec.mode {
            _ if !self.is_unattended() => None,
            Mode::Observe if !spec.dry_run => Some(format!("NodeSet {name} is in Observe mode.")),
            Mode::Active if spec.dry_run && self.object.cause().is_some() => Some(format!(
                "NodeSet {name} is now Active, so a real repair takes the place of this plan."
            )),
            _ => None,
        }
    }

    /// What the running step needs, and the set has given up. A restart that was sent is seen through.
    fn dropped_by(&self, set: &NodeSet) -> Option<String> {
        let step = self.attempt.step;
        if self.power_touched() {
            None
        } else if self.needs_provider() && set.spec.provider.is_none() {
            Some("a provider".into())
        } else if step == Step::Reboot && set.spec.obstacle(step).is_some() {
            Some("a way to reboot".into())
        } else {
            let runs = self.follows_set_steps() && self.attempt.given_up.is_empty();
            (runs && !set.spec.steps().contains(&step)).then(|| format!("the step {step}"))
        }
    }
}

/// The steps that were tried, and then those that `listed` puts after all of them.
fn steps_after(mut tried: Vec<Step>, listed: &[Step]) -> Vec<Step> {
    let last = listed.iter().rposition(|step| tried.contains(step));
    tried.extend(&listed[last.map_or(0, |index| index + 1)..]);
    tried
}

#[cfg(test)]
mod tests {
    use super::*;
    use Step::{Drain, PowerCycle, Reboot, Remove, Replace};

    #[test]
    fn an_edit_changes_only_the_steps_that_are_still_to_come() {
        for (listed, expected) in [
            (vec![Reboot, Replace], vec![Reboot, Replace]),
            (vec![Reboot], vec![Reboot]),
            (vec![Remove], vec![Reboot, Remove]),
            (vec![Drain, Reboot, PowerCycle], vec![Reboot, PowerCycle]),
            (vec![], vec![Reboot]),
        ] {
            assert_eq!(steps_after(vec![Reboot], &listed), expected);
        }
    }
}
