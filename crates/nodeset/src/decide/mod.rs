//! What a set does next. No I/O and no clock.

mod facts;
mod launches;
mod leaks;
mod members;
pub mod planner;
mod report;
mod version;

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use noderepair_api::{
    Mode, NodeRepair, NodeRepairSpec, NodeSet, NodeSetStatus, Reason, Record, Step, Steps, Time,
    Trigger,
};
use noderepair_fleet::{Fleet, SetState, Wait, history, incident_name};

use noderepair_runtime::{Cluster, Next, known};

pub use facts::{Action, Facts, Query};
pub use leaks::is_claimed;
pub use members::relabelling;
use planner::{Plan, Victim};

type Flow<T = ()> = noderepair_runtime::Flow<T, Query, Action>;

/// Everything that a decision may know.
pub struct Snapshot<'a> {
    /// At least as new as the last reconcile left it.
    pub set: &'a NodeSet,
    /// The model of that same spec.
    pub state: &'a SetState,
    pub fleet: &'a Fleet,
    /// Every repair, as cached.
    pub repairs: &'a [Arc<NodeRepair>],
    /// What is wrong with the provider or the bootstrap data.
    pub flaw: Option<&'a Wait>,
    pub facts: &'a Facts,
    pub now: Time,
    /// Random bits, for naming machines.
    pub entropy: u128,
}

pub type Decision = noderepair_runtime::Decision<NodeSetStatus, Query, Action>;

pub fn decide(snapshot: &Snapshot<'_>) -> Decision {
    let fresh = snapshot
        .facts
        .repairs
        .as_ref()
        .and_then(|repairs| repairs.as_deref().ok());
    let (repairs, status) = (
        fresh.unwrap_or(snapshot.repairs),
        snapshot.set.status.clone().unwrap_or_default(),
    );
    let plan = planner::plan(
        snapshot.set,
        snapshot.state,
        snapshot.fleet,
        repairs,
        snapshot.now,
    );
    let name = snapshot.set.metadata.name.as_deref().unwrap_or_default();
    let mut set = Set {
        world: snapshot,
        object: snapshot.set,
        name,
        facts: snapshot.facts,
        repairs,
        now: snapshot.now,
        plan,
        status,
        waits: Vec::new(),
        side_waits: Vec::new(),
    };
    let next = set.run().break_value();
    Decision {
        status: set.report(next.as_ref()),
        next,
    }
}

/// One decision in the making.
struct Set<'a> {
    world: &'a Snapshot<'a>,
    object: &'a NodeSet,
    name: &'a str,
    facts: &'a Facts,
    /// Fresh if this reconcile has listed them, and otherwise cached.
    repairs: &'a [Arc<NodeRepair>],
    now: Time,
    plan: Plan,
    status: NodeSetStatus,
    /// What keeps the set from its size and template. No track waits for another.
    waits: Vec<Wait>,
    /// Waits that say nothing about that.
    side_waits: Vec<Wait>,
}

/// Notes a track's wait and goes on. Anything else has to happen first.
fn track(waits: &mut Vec<Wait>, flow: Flow) -> Flow {
    match flow {
        Break(Next::Wait(wait)) => waits.push(wait),
        other => other?,
    }
    Continue(())
}

impl Set<'_> {
    fn run(&mut self) -> Flow {
        let repairs = self.repairs.iter().map(Arc::as_ref);
        self.status.history = history(self.object, repairs, self.now);
        // Until then, an old node and its replacement would pass for two members.
        let is_ours = |record: Record| record.status.node_set == self.name;
        let mut repairs = self.repairs.iter().filter(|it| !Cluster::is_stand_in(it));
        if let Some(repair) = repairs.find(|it| it.restored_from().is_some_and(is_ours)) {
            let message = format!(
                "NodeRepair {} was restored from a backup, and has yet to find its place.",
                repair.name()
            );
            let wait = Wait::blocked(Reason::OtherRepairActive, "", message);
            self.waits.push(wait.clone());
            return Break(wait.into());
        }
        let leaks = self.find_leaks();
        track(&mut self.side_waits, leaks)?;
        if let Some(pause) = self.world.fleet.paused(Some(self.object)) {
            self.waits.push(pause);
        } else {
            self.abandon_launches()?;
            self.drive_launches()?;
            if self.is_active() {
                let version = self.set_version_back();
                track(&mut self.side_waits, version)?;
                for stage in [Self::withdraw, Self::resize_and_roll] {
                    let flow = stage(self);
                    track(&mut self.waits, flow)?;
                }

                let leaks = self.delete_leaks();
                track(&mut self.side_waits, leaks)?;
            }
        }
        self.waits
            .iter()
            .chain(&self.side_waits)
            .cloned()
            .reduce(Wait::and)
            .map_or(Continue(()), |wait| Break(wait.into()))
    }

    fn is_active(&self) -> bool {
        self.object.spec.mode == Mode::Active
            && !self.world.fleet.is_paused(self.object)
            && self.object.metadata.deletion_timestamp.is_none()
    }

    /// The caches propose. Only a plan made from a fresh list and a cache proven current is carried out.
    fn confirm(&self) -> Flow {
        known(self.facts.repairs.as_ref(), Query::Confirmation).map_continue(drop)
    }

    fn resize_and_roll(&mut self) -> Flow {
        // First, because a set whose selector changed with its labels has no members until then.
        self.relabel()?;
        self.take_back_excluded()?;
        if self.plan.launch.is_empty()
            && self.plan.remove.is_empty()
            && self.plan.replace.is_empty()
        {
            let obstacle = self.plan.obstacle.clone();
            return obstacle.map_or_else(|| self.unless_excluded(), |it| Break(it.into()));
        }
        if let Some(flaw) = report::spec_flaw(self.object, self.world.state, self.world.fleet)
            .or(self.world.flaw.cloned())
        {
            return Break(flaw.into());
        }
        if !self.plan.launch.is_empty() {
            return self.record_launches();
        }
        if let Some(circuit_breaker) = self.world.state.circuit_breaker(self.now) {
            return Break(circuit_breaker.into());
        }
        if !self.plan.replace.is_empty() {
            self.check_launch()?;
        }
        self.confirm()?;
        let removals = self
            .plan
            .remove
            .iter()
            .map(|victim| self.repair(victim, Trigger::ScaleDown, Step::Remove));
        let replacements = self
            .plan
            .replace
            .iter()
            .map(|victim| self.repair(victim, Trigger::Rollout, Step::Replace));
        self.facts
            .tried
            .act(Action::Open(removals.chain(replacements).collect()))
    }

    fn repair(&self, victim: &Victim, trigger: Trigger, step: Step) -> NodeRepair {
        let spec = NodeRepairSpec {
            node_name: victim.name.clone(),
            node_uid: victim.uid.clone(),
            trigger,
            steps: Some(Steps(vec![step])),
            ..NodeRepairSpec::default()
        };
        NodeRepair::opened(
            &incident_name(&victim.name, &victim.uid, self.repairs),
            spec,
            self.name,
            &victim.why,
        )
    }

    /// Takes back the repairs that the spec no longer calls for. One that has committed ignores this.
    fn withdraw(&mut self) -> Flow {
        // A rollout that can launch nothing would keep a serving node cordoned for nothing.
        let stopped = self.streak().stop(self.object).is_some();
        let stranded = self.repairs.iter().filter(|repair| {
            stopped
                && repair.set_name() == self.name
                && repair.spec.trigger == Trigger::Rollout
                && repair.cause().is_some()
                && repair.withdrawal().is_none()
                && !repair.phase().is_final()
                && !repair.state().committed()
                && repair.launches().iter().all(|launch| launch.unwanted)
        });
        let mut repairs = self.plan.withdraw.clone();
        repairs
            .extend(stranded.map(|repair| (repair.name().into(), "launching has stopped".into())));
        if repairs.is_empty() {
            return Continue(());
        }
        self.confirm()?;
        self.facts.tried.act(Action::Withdraw(repairs))
    }
}
