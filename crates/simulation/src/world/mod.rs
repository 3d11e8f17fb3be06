//! What is really so: machines, Kubernetes and etcd. Nothing here asks a decision.

mod api;
mod etcd;
mod hosts;
mod pods;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use chrono::TimeDelta;
use noderepair_api::{NodeRepair, NodeSet, Time};
use noderepair_fleet::{NodeView, Wait};
use rand::Rng;
use rand::rngs::StdRng;

pub use api::{Event, NODES, REPAIRS, SETS};
pub use hosts::{Ailment, Host, Power};

use crate::promises::Ledger;
use crate::scenario::{Lie, Options, Scenario, ZONES};

pub fn seconds(count: i64) -> TimeDelta {
    TimeDelta::seconds(count)
}

/// What becomes of one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Works,
    Refused,
    RequestLost,
    ReplyLost,
}

impl Fate {
    pub fn takes_effect(self) -> bool {
        matches!(self, Self::Works | Self::ReplyLost)
    }
}

pub struct World {
    pub scenario: Scenario,
    pub options: Options,
    pub rng: StdRng,
    pub now: Time,
    pub trace: Vec<String>,
    pub ledger: Ledger,
    /// How many calls of a deposed leader have arrived.
    pub late_calls: u64,
    /// Whether faults have stopped.
    pub calm: bool,

    /// Every machine that there has been.
    pub hosts: Vec<Host>,
    /// The next so many machines never register.
    pub duds: u32,
    /// Until then the credentials are for another project, which has no machines.
    pub wrong_project_until: Time,
    pub members: Vec<etcd::Seat>,
    pub pods: Vec<pods::Replica>,
    /// Counts changes to pods, and so to their budget.
    pub pods_version: u64,

    pub nodes: BTreeMap<String, NodeView>,
    /// The machine of every Node that there has been, by UID.
    pub host_of: BTreeMap<String, usize>,
    pub set: Option<Arc<NodeSet>>,
    pub repairs: BTreeMap<String, Arc<NodeRepair>>,
    pub backup: BTreeMap<String, Arc<NodeRepair>>,
    /// What each of the three watches has to tell, and when it happened.
    pub events: [Vec<(Time, Event)>; 3],
    pub api_down_until: Time,
    /// When anything was last written or done.
    pub changed_at: Time,

    serial: u64,
    alarms: BTreeSet<Time>,
    unsettled: bool,
    leaderless_since: Option<Time>,
}

impl World {
    pub fn new(scenario: Scenario, options: Options, rng: StdRng) -> Self {
        let past = Time::default();
        let mut world = Self {
            scenario,
            options,
            rng,
            now: past,
            trace: Vec::new(),
            ledger: Ledger::default(),
            late_calls: 0,
            calm: false,
            hosts: Vec::new(),
            duds: 0,
            wrong_project_until: past,
            members: Vec::new(),
            pods: Vec::new(),
            pods_version: 0,
            nodes: BTreeMap::new(),
            host_of: BTreeMap::new(),
            set: None,
            repairs: BTreeMap::new(),
            backup: BTreeMap::new(),
            events: Default::default(),
            api_down_until: past,
            changed_at: past,
            serial: 0,
            alarms: BTreeSet::new(),
            unsettled: true,
            leaderless_since: None,
        };
        for index in 0..world.scenario.nodes {
            let name = format!("node-{index}");
            let host = world.add_host(&name, ZONES[index % ZONES.len()], BTreeMap::new());
            if world.rng.random_bool(0.25) {
                world.bind_volume(host);
            }
        }
        while let Some(alarm) = world.next_alarm() {
            world.now = alarm;
            world.settle();
        }
        world.now = past + seconds(3600);
        world.create_set();
        world.trace.clear();
        world
    }

    pub fn is_member(&self, node: &NodeView) -> bool {
        self.scenario.set.spec.selector.matches(&node.labels)
    }

    pub fn lies(&self, lie: Lie) -> bool {
        self.options.lie == Some(lie)
    }

    pub fn log(&mut self, text: impl Display) {
        if !self.options.trace {
            return;
        }
        let millis = self.now.timestamp_millis();
        let (second, milli) = (millis / 1000, millis % 1000);
        let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
        self.trace.push(format!(
            "{hour:02}:{minute:02}:{second:02}.{milli:03} {text}"
        ));
    }

    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A moment so many seconds ahead, at which the world is looked at again.
    pub fn later(&mut self, range: std::ops::RangeInclusive<i64>) -> Time {
        let time = self.now + seconds(self.rng.random_range(range));
        self.alarms.insert(time);
        time
    }

    pub fn touch(&mut self) {
        (self.changed_at, self.unsettled) = (self.now, true);
    }

    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().copied()
    }

    /// Lets machines, kubelets and Kubernetes' own controllers catch up with the clock.
    pub fn settle(&mut self) {
        while self.next_alarm().is_some_and(|alarm| alarm <= self.now) {
            self.alarms.pop_first();
            self.unsettled = true;
        }
        while std::mem::take(&mut self.unsettled) {
            (0..self.hosts.len()).for_each(|host| self.run_host(host));
            self.rescue_quorum();
            if self.api_is_up() {
                (0..self.hosts.len()).for_each(|host| self.run_kubelet(host));
                self.run_pods();
            }
            self.watch_for_storm();
        }
    }

    pub fn api_is_up(&self) -> bool {
        self.now >= self.api_down_until && self.has_quorum()
    }

    pub fn fate(&mut self) -> Fate {
        // Changes are rare beside reads, and it is their failures that matter most.
        if self.calm || !self.rng.random_bool(self.scenario.flakiness * 2.0) {
            return Fate::Works;
        }
        [Fate::Refused, Fate::RequestLost, Fate::ReplyLost][self.rng.random_range(0..3)]
    }

    /// A read of the API server, which may fail.
    pub fn read<T>(&mut self, read: impl FnOnce(&Self) -> T) -> Result<T, Wait> {
        if !self.calm && self.rng.random_bool(self.scenario.flakiness / 4.0) {
            return Err(Wait::api_unavailable("the read failed"));
        }
        Ok(read(self))
    }

    /// A write to the API server or etcd, which may fail before or after it takes effect.
    pub fn write<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> Result<T, Wait> {
        let fate = self.fate();
        let written = fate.takes_effect().then(|| write(self));
        written
            .filter(|_| fate == Fate::Works)
            .ok_or_else(|| Wait::api_unavailable(format!("{fate:?}")))
    }
}
