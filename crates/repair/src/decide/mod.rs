//! What a repair does next. No I/O and no clock.

mod admission;
mod cancel;
mod disposal;
mod drain;
mod facts;
mod fence;
mod group;
mod limits;
mod plan;
mod policy;
mod presence;
mod quorum;
mod reboot;
mod replace;
mod report;
mod restore;
mod retire;
mod shelter;
mod slots;
mod steps;
mod storage;
mod subject;
mod successor;
#[cfg(test)]
mod tests;
mod tidy;
mod vouch;
mod zone;

use std::sync::Arc;

use noderepair_api::{
    Attempt, Duration, NodeRepair, NodeRepairStatus, NodeSet, Outcome, Phase, Policy, Reason, Step,
    Time, Trigger,
};
use noderepair_fleet::{Fleet, NodeView, SetState, Wait};
use noderepair_runtime::{Next, both};

pub use facts::{Action, Facts, Query, note};

type Flow<T = ()> = noderepair_runtime::Flow<T, Query, Action>;

/// Everything that a decision may know.
pub struct Snapshot<'a> {
    pub repair: &'a NodeRepair,
    pub fleet: &'a Fleet,
    /// Every repair, as cached.
    pub repairs: &'a [Arc<NodeRepair>],
    pub facts: &'a Facts,
    pub now: Time,
    /// The node that the operator itself runs on.
    pub own_node: Option<&'a str>,
    /// Random bits, for naming a machine.
    pub entropy: u128,
}

pub type Decision = noderepair_runtime::Decision<NodeRepairStatus, Query, Action>;

pub fn decide(snapshot: &Snapshot<'_>) -> Decision {
    let status = snapshot.repair.state().clone();
    let mut repair = Repair {
        world: snapshot,
        object: snapshot.repair,
        facts: snapshot.facts,
        now: snapshot.now,
        policy: status.policy.clone().unwrap_or_default(),
        attempt: status
            .attempts
            .last()
            .cloned()
            .unwrap_or(Attempt::new(Step::Drain)),
        status,
        node: None,
        namesake: None,
        set: None,
        other_sets: Vec::new(),
        unmatched: None,
    };
    let next = match repair.run().err() {
        // No event marks these moments.
        Some(Next::Wait(wait)) => {
            let recovered_at = repair.recovered_at().filter(|_| repair.is_health());
            let moments = [recovered_at, repair.shelter_ends_at()]
                .into_iter()
                .flatten();
            Some(Next::Wait(
                wait.until(moments.filter(|time| *time > snapshot.now).min()),
            ))
        }
        next => next,
    };
    Decision {
        status: repair.report(next.as_ref()),
        next,
    }
}

/// Whether a repair in this state has something to undo or finish.
pub fn needs_finalizer(status: &NodeRepairStatus) -> bool {
    let holds_node = status.phase == Phase::Failed && status.released_at.is_none();
    status.started() && (!status.phase.is_final() || holds_node)
}

/// One decision in the making.
struct Repair<'a> {
    world: &'a Snapshot<'a>,
    object: &'a NodeRepair,
    facts: &'a Facts,
    now: Time,
    status: NodeRepairStatus,
    /// The working copy of the last of `status.attempts`.
    attempt: Attempt,
    policy: Policy,
    /// The very Node that the repair is about, freshly read.
    node: Option<&'a NodeView>,
    /// Another Node of the same name, which is never touched.
    namesake: Option<&'a NodeView>,
    set: Option<&'a NodeSet>,
    /// The sets other than `set` that select the Node now.
    other_sets: Vec<&'a NodeSet>,
    /// Why the machine of a stock k3s Node is unknown, if it is.
    unmatched: Option<Wait>,
}

impl<'a> Repair<'a> {
    fn run(&mut self) -> Flow {
        self.status.queued_for = None;
        if self.status.phase.is_final() {
            return self.let_go();
        }
        self.restore()?;
        self.identify()?;
        both(self.end_shelter_if_due(), || self.advance())
    }

    fn advance(&mut self) -> Flow {
        self.cancel_if_called_for()?;
        if !self.object.is_deleting() || self.status.committed() {
            self.unless_paused()?;
        }
        if self.status.outcome.is_none() {
            if self.object.spec.dry_run {
                return self.plan();
            }
            self.work()?;
        }
        self.tidy_up()
    }

    /// Settles how the repair ends. It reaches that phase once it has tidied up.
    fn conclude(&mut self, phase: Phase, reason: Reason, message: String) {
        self.status.outcome = Some(Outcome {
            phase,
            reason: reason.to_string(),
            message,
        });
    }

    fn act<T>(&self, action: Action) -> Flow<T> {
        self.facts.tried.act(action)
    }

    fn name(&self) -> &'a str {
        self.object.name()
    }

    fn node_name(&self) -> &'a str {
        self.object.node_name()
    }

    fn is_live(&self) -> bool {
        self.node.is_some_and(|node| !node.is_unreachable())
    }

    fn is_health(&self) -> bool {
        self.object.spec.trigger == Trigger::Health
    }

    /// Whether the breaker, the hourly cap and the set's mode apply.
    fn is_unattended(&self) -> bool {
        self.object.spec.trigger != Trigger::Manual && !self.status.surplus
    }

    fn set_state(&self) -> Option<&'a SetState> {
        self.world.fleet.set(&self.status.node_set)
    }

    /// Every other repair, as cached.
    fn peers(&self) -> impl Iterator<Item = &'a NodeRepair> + use<'a> {
        others(self.world.repairs, self.name())
    }

    fn deadline(&self, since: Time, timeout: Duration) -> Time {
        let restarted = self
            .set_state()
            .and_then(|set| set.node_restarted_at(self.node_name()));
        let since = restarted.map_or(since, |restarted| restarted.max(since));
        self.world
            .fleet
            .deadline(&self.status.node_set, since, timeout)
    }

    /// The repair as others will see it.
    fn as_stored(&self) -> NodeRepair {
        NodeRepair {
            status: Some(self.status.clone()),
            ..self.object.clone()
        }
    }

    /// When a node that is healthy now will have been so for `stableFor`.
    fn stable_at(&self, node: &NodeView) -> Option<Time> {
        let health = &self.policy.health;
        Some(self.world.fleet.healthy_since(node, health, self.now)? + health.stable_for)
    }

    /// When the node counts as recovered, if it is healthy now.
    fn recovered_at(&self) -> Option<Time> {
        let flapping = self
            .set_state()
            .and_then(|set| set.flapping_until(self.node_name()));
        Some(
            self.stable_at(self.node?)?
                .max(flapping.unwrap_or_default()),
        )
    }

    /// Whether the running step has asked the provider to touch the machine's power.
    fn power_touched(&self) -> bool {
        self.attempt.given_up.is_empty() && self.attempt.touched_power()
    }
}

fn others<'a>(
    repairs: &'a [Arc<NodeRepair>],
    name: &'a str,
) -> impl Iterator<Item = &'a NodeRepair> {
    repairs
        .iter()
        .map(AsRef::as_ref)
        .filter(move |repair| repair.name() != name)
}
