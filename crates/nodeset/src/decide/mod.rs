//! What a set does next. No I/O and no clock.

mod facts;
mod kept;
mod launches;
mod leaks;
mod maintenance;
mod members;
pub mod planner;
mod report;
mod version;

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use noderepair_api::{
    Launch, MaintenanceStatus, Mode, NodeRepair, NodeRepairSpec, NodeSet, NodeSetSpec,
    NodeSetStatus, Reason, Record, Step, Steps, Time, Trigger,
};
use noderepair_fleet::{Fleet, SetState, Wait, history, incident_name};
use noderepair_runtime::{Cluster, Next, known, unless};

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
    /// What the template names that does not exist.
    pub mistake: Option<&'a Wait>,
    pub facts: &'a Facts,
    pub now: Time,
    /// Random bits, for naming machines.
    pub entropy: u128,
}

pub type Decision = noderepair_runtime::Decision<NodeSetStatus, Query, Action>;

pub fn decide(snapshot: &Snapshot<'_>) -> Decision {
    let Snapshot {
        set,
        state,
        fleet,
        now,
        ..
    } = *snapshot;
    let repairs = match &snapshot.facts.repairs {
        Some(Ok(fresh)) => fresh,
        _ => snapshot.repairs,
    };
    let mut set = Set {
        object: set,
        spec: &set.spec,
        name: set.metadata.name.as_deref().unwrap_or_default(),
        state,
        fleet,
        flaw: snapshot.flaw,
        mistake: snapshot.mistake,
        facts: snapshot.facts,
        repairs,
        now,
        entropy: snapshot.entropy,
        plan: planner::plan(set, state, fleet, repairs, now),
        status: set.status.clone().unwrap_or_default(),
        waits: Vec::new(),
        side_waits: Vec::new(),
        maintenance_waits: Vec::new(),
    };
    let next = set.run().break_value();
    Decision {
        status: set.report(next.as_ref()),
        next,
    }
}

/// Whether the change is only in what the set counts, and in the messages that quote it.
pub fn is_progress(was: &NodeSetStatus, is: &NodeSetStatus) -> bool {
    let rest = |status: &NodeSetStatus| {
        let mut rest = NodeSetStatus {
            ready_nodes: 0,
            unhealthy_nodes: 0,
            repairing_nodes: 0,
            maintenance: MaintenanceStatus {
                reboot: status.maintenance.reboot.clone(),
                requested_at: status.maintenance.requested_at,
                ..MaintenanceStatus::default()
            },
            ..status.clone()
        };
        rest.conditions.iter_mut().for_each(|it| it.message.clear());
        rest
    };
    rest(was) == rest(is)
}

/// One decision in the making.
struct Set<'a> {
    object: &'a NodeSet,
    spec: &'a NodeSetSpec,
    name: &'a str,
    state: &'a SetState,
    fleet: &'a Fleet,
    flaw: Option<&'a Wait>,
    mistake: Option<&'a Wait>,
    facts: &'a Facts,
    /// Fresh if this reconcile has listed them, and otherwise cached.
    repairs: &'a [Arc<NodeRepair>],
    now: Time,
    entropy: u128,
    plan: Plan,
    status: NodeSetStatus,
    /// What keeps the set from its size and template. No track waits for another.
    waits: Vec<Wait>,
    /// Waits that say nothing about that.
    side_waits: Vec<Wait>,
    /// What keeps it from opening its planned work.
    maintenance_waits: Vec<Wait>,
}

/// Whether the machine is on its way in.
fn is_joining(launch: &Launch) -> bool {
    launch.in_flight() && !launch.unwanted
}

/// The launches of every set, and of every repair that has not ended.
fn all_launches<'a>(
    fleet: &'a Fleet,
    repairs: &'a [Arc<NodeRepair>],
) -> impl Iterator<Item = &'a Launch> {
    let by_sets = fleet.sets().flat_map(|(_, set)| set.object.launches());
    let open = repairs.iter().filter(|repair| !repair.phase().is_final());
    by_sets.chain(open.flat_map(|repair| repair.launches()))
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
        self.list_kept_machines();
        let leaks = self.find_leaks();
        track(&mut self.side_waits, leaks)?;
        let noted = self.note_reboot_request();
        track(&mut self.maintenance_waits, noted)?;
        self.side_waits.extend(self.next_window_change());
        if let Some(pause) = self.fleet.paused(Some(self.object)) {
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

                for stage in [Self::record_work, Self::open_work] {
                    let flow = stage(self);
                    track(&mut self.maintenance_waits, flow)?;
                }
                for stage in [Self::delete_leaks, Self::delete_kept_machines] {
                    let flow = stage(self);
                    track(&mut self.side_waits, flow)?;
                }
            }
        }
        let waits = self
            .waits
            .iter()
            .chain(&self.side_waits)
            .chain(&self.maintenance_waits);
        unless(waits.cloned().reduce(Wait::and))
    }

    fn is_active(&self) -> bool {
        self.spec.mode == Mode::Active
            && !self.fleet.is_paused(self.object)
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
        let plan = &self.plan;
        if plan.launch.is_empty() && plan.remove.is_empty() && plan.replace.is_empty() {
            unless(plan.obstacle.clone())?;
            return self.unless_excluded();
        }
        unless(self.any_flaw())?;
        if !plan.launch.is_empty() {
            return self.record_launches();
        }
        unless(self.state.circuit_breaker(self.now))?;
        if !plan.replace.is_empty() {
            self.check_launch()?;
        }
        self.confirm()?;
        let remove = |victim| self.repair(victim, Trigger::ScaleDown, &[Step::Remove]);
        let replace = |victim| self.repair(victim, Trigger::Rollout, &[Step::Replace]);
        let removals = plan.remove.iter().map(remove);
        let repairs = removals.chain(plan.replace.iter().map(replace)).collect();
        self.facts.tried.act(Action::Open(repairs))
    }

    fn repair(&self, victim: &Victim, trigger: Trigger, steps: &[Step]) -> NodeRepair {
        let spec = NodeRepairSpec {
            node_name: victim.name.clone(),
            node_uid: victim.uid.clone(),
            trigger,
            steps: Some(Steps(steps.into())),
            ..NodeRepairSpec::default()
        };
        let name = incident_name(&victim.name, &victim.uid, self.repairs);
        NodeRepair::opened(&name, spec, self.name, &victim.why)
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
