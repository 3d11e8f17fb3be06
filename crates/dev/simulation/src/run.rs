//! The clock, and the order in which things happen.

use std::collections::BTreeMap;
use std::num::NonZero;

use anyhow::{Result, anyhow};
use chrono::TimeDelta;
use noderepair_api::{Reason, Time};
use noderepair_fleet::HOUR;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::faults::Fault;
use crate::operator::Operator;
use crate::overlap::Deposed;
use crate::rest;
use crate::scenario::{Options, Scenario};
use crate::world::promises::{Breach, Promise};
use crate::world::{WATCHES, World, seconds};

/// Longer than every timer of a scenario's set.
const QUIET_SECONDS: i64 = 660;
/// Longer than the default drain timeout, which a repair that started with no set keeps.
const QUIET_SECONDS_WITHOUT_SET: i64 = 1860;
/// Far more than any scenario needs.
const MOST_STEPS: u64 = 200_000;

pub struct Simulator {
    options: Options,
}

#[derive(Debug, PartialEq)]
pub struct Report {
    pub breach: Option<Breach>,
    pub trace: Vec<String>,
    pub steps: u64,
    /// How many calls of a deposed leader arrived after its successor had started.
    pub late_calls: u64,
    /// How each repair that is left ended, or what it waits for.
    pub outcomes: Vec<Reason>,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub breaches: BTreeMap<u64, Breach>,
    pub steps: u64,
    pub late_calls: u64,
    pub outcomes: BTreeMap<String, u64>,
}

impl Simulator {
    pub fn new(options: Options) -> Self {
        Self { options }
    }

    pub fn run(&self, seed: u64) -> Result<Report> {
        let mut rng = StdRng::seed_from_u64(seed);
        let scenario = Scenario::draw(seed, &mut rng)?;
        let mut world = World::new(scenario, self.options, rng);
        let (scenario, spec) = (&world.scenario, &world.scenario.set.spec);
        world.log(format!(
            "{} nodes, control plane: {}, Ceph: {}, {} of {} pods needed, set: {}",
            scenario.nodes,
            scenario.control_plane,
            scenario.ceph,
            scenario.min_available,
            scenario.pods,
            json!(spec),
        ));
        let own_node = world.rng.random_bool(0.3).then(|| "node-0".into());
        let mut run = Run {
            leader: Operator::start(&mut world, own_node),
            deposed: None,
            world,
            steps: 0,
        };
        run.suffer();
        run.come_to_rest();
        let repairs = run.world.repairs.values();
        Ok(Report {
            outcomes: repairs.filter_map(|repair| rest::reason(repair)).collect(),
            breach: run.world.ledger.breach,
            trace: run.world.trace,
            steps: run.steps,
            late_calls: run.world.late_calls,
        })
    }

    /// Runs the seeds on every core.
    pub fn run_all(&self, seeds: impl Iterator<Item = u64> + Send) -> Result<Summary> {
        let seeds = Mutex::new(seeds);
        let work = || {
            let claim = || seeds.lock().next();
            let run = |seed| Ok((seed, self.run(seed)?));
            std::iter::from_fn(claim)
                .map(run)
                .collect::<Result<Vec<_>>>()
        };
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            let mut summary = Summary::default();
            for worker in workers {
                let results = worker.join().map_err(|_| anyhow!("a seed panicked"))??;
                for (seed, report) in results {
                    summary.breaches.extend(report.breach.map(|it| (seed, it)));
                    summary.steps += report.steps;
                    summary.late_calls += report.late_calls;
                    for outcome in report.outcomes {
                        *summary.outcomes.entry(outcome.to_string()).or_default() += 1;
                    }
                }
            }
            Ok(summary)
        })
    }
}

struct Run {
    world: World,
    leader: Operator,
    deposed: Option<Deposed>,
    steps: u64,
}

impl Run {
    fn suffer(&mut self) {
        for _ in 0..self.world.scenario.faults {
            let fault = Fault::draw(&mut self.world);
            self.inflict(fault);
            // The next comes at a time, or between two steps, where it is more likely to hurt.
            let rng = &mut self.world.rng;
            let (pause, steps) = (rng.random_range(1..=300), rng.random_range(1..=600));
            let (until, last_step) = (self.world.now + seconds(pause), self.steps + steps);
            while self.steps < last_step && self.step(until) {}
        }
        let until = self.world.now + seconds(self.world.rng.random_range(0..=400));
        while self.step(until) {}
    }

    fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::Crash => self.restart(self.leader.own_node.clone()),
            Fault::SilentWatch => {
                let (watch, until) = (
                    self.world.rng.random_range(0..WATCHES),
                    self.world.later(5..=90),
                );
                self.world
                    .log(format!("FAULT watch {watch} is silent until {until}"));
                self.leader.watches.silence(watch, self.world.now, until);
            }
            // No operator runs while its objects are restored.
            Fault::RepairRestored | Fault::SetRestored if self.deposed.is_some() => {}
            Fault::RepairRestored | Fault::SetRestored => {
                self.world.suffer(fault);
                self.inflict(Fault::Crash);
            }
            other => self.world.suffer(other),
        }
    }

    fn restart(&mut self, own_node: Option<String>) {
        self.world.log("the operator starts again");
        self.leader = Operator::start(&mut self.world, own_node);
    }

    /// Takes one step, or moves the clock to the next. Returns false at `until`, or after a breach.
    fn step(&mut self, until: Time) -> bool {
        let world = &mut self.world;
        world.settle();
        if self.steps >= MOST_STEPS && world.ledger.breach.is_none() {
            world.breach(
                Promise::ComesToRest,
                "the operator never stops working".into(),
            );
        }
        if world.now >= until || world.ledger.breach.is_some() {
            return false;
        }
        self.deposed.take_if(|it| it.is_over(world.now));
        let first = world.rng.random_range(0..2);
        let advance = |index| match (index + first) % 2 {
            0 => self.leader.step(world),
            _ => self.deposed.as_mut().is_some_and(|it| it.0.step(world)),
        };
        if !(0..2).any(advance) {
            let steps = self.deposed.iter().filter_map(|it| it.0.next_step(world));
            world.now = steps
                .chain(self.leader.next_step(world))
                .chain(world.next_alarm())
                .fold(until, Time::min)
                .max(world.now);
            return true;
        }
        self.steps += 1;
        world.now += TimeDelta::milliseconds(3);
        // A crash is most telling right after a write or a side effect.
        let just_changed = world.now - world.changed_at < TimeDelta::milliseconds(4);
        // A late call can stop the machine that the successor runs on.
        let struck = world.late_calls > 0 && self.leader.has_lost_its_machine(world);
        if self.leader.cluster.leadership.wants_to_step_down() || struck {
            self.restart(None);
        } else if just_changed
            && !world.calm
            && world.rng.random_bool(world.scenario.flakiness / 3.0)
        {
            self.inflict(Fault::Crash);
        } else if world.scenario.overlaps && !world.calm && self.deposed.is_none() {
            let chance = if self.leader.is_calling() { 0.2 } else { 0.004 };
            if world.rng.random_bool(chance) {
                self.deposed = Some(Deposed::replace(&mut self.leader, world));
            }
        }
        true
    }

    fn quiet_seconds(&self) -> i64 {
        let mut repairs = self.world.repairs.values();
        if self.world.set.is_none() || repairs.any(|it| it.state().node_set.is_empty()) {
            QUIET_SECONDS_WITHOUT_SET
        } else {
            QUIET_SECONDS
        }
    }

    /// Not just as an entry of the set's history expires, which is a write that nothing has missed.
    fn rested_at(&self) -> Time {
        let time = self.world.changed_at + seconds(self.quiet_seconds());
        let history = self.world.set.iter().flat_map(|it| &it.status);
        let expiries = history
            .flat_map(|it| &it.history.replacements)
            .map(|it| it.started_at + HOUR + seconds(1));
        expiries
            .filter(|it| *it < time + seconds(5))
            .fold(time, Time::max)
    }

    fn come_to_rest(&mut self) {
        self.world.calm_down();
        while self.step(self.rested_at()) {}
        let rested_at = self.world.changed_at;
        let waiting = self.world.waiting_repairs().count();
        self.leader.wake_all();
        let until = self.world.now + seconds(2);
        while self.step(until) {}
        // A deadline may pass just now.
        let restless =
            self.world.changed_at != rested_at && self.world.waiting_repairs().count() == waiting;
        self.world.forbid(
            restless,
            Promise::ComesToRest,
            "a further reconcile",
            "wrote something",
        );
        if self.world.ledger.breach.is_none() {
            self.world.check_rest();
            self.outlast_deadlines();
        }
    }

    /// Every repair that still waits is Stalled in the end. One behind another has its own deadline
    /// after that one's, and may take as long again to notice.
    fn outlast_deadlines(&mut self) {
        let allowed = |repair| Some(rest::reason(repair)?.deadline().after.to_std());
        let longest = self.world.waiting_repairs().filter_map(allowed).max();
        let until = self.world.now + longest.unwrap_or_default() + HOUR.to_std() * 2;
        while self.world.waiting_repairs().next().is_some() && self.step(until) {}
        let silent = self.world.waiting_repairs().next();
        if let Some(what) =
            silent.map(|it| format!("{} waits in silence: {:?}", it.name(), rest::reason(it)))
        {
            self.world.breach(Promise::NoSilentWait, what);
        }
    }
}
