//! What is really so: machines, Kubernetes and etcd. Nothing here asks a decision.

pub mod api;
mod ceph;
mod etcd;
mod group;
mod hosts;
mod jobs;
mod pods;
pub mod promises;
mod reboot_pods;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use chrono::TimeDelta;
use noderepair_api::{NodeRepair, NodeSet, Time};
use noderepair_fleet::NodeView;
use noderepair_runtime::ApiError;
use rand::Rng;
use rand::rngs::StdRng;

pub use api::{Event, NODES, Object, PAUSES, REPAIRS, SETS, WATCHES};
pub use ceph::{COPIES, MIN_COPIES};
pub use hosts::{Ailment, Host, Power, STALE};

use self::promises::{Caller, Ledger};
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
    pub caller: Caller,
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
    pub group: group::MachineGroup,
    pub ceph: ceph::Ceph,
    pub members: Vec<etcd::Seat>,
    pub pods: Vec<pods::Replica>,
    pub reboot_pods: BTreeMap<String, reboot_pods::RebootPod>,
    pub jobs: BTreeMap<String, jobs::Job>,
    /// Counts changes to pods, and so to their budget.
    pub pods_version: u64,

    pub nodes: BTreeMap<String, NodeView>,
    /// The machine of every Node that there has been, by UID.
    pub host_of: BTreeMap<String, usize>,
    /// That of the last change to any Node.
    pub nodes_version: String,
    pub set: Option<Arc<NodeSet>>,
    /// The set as it was before its deletion.
    former_set: Option<Arc<NodeSet>>,
    /// Whether the whole cluster is paused.
    pub paused: bool,
    /// Who holds the operator's Lease.
    pub leader: String,
    pub repairs: BTreeMap<String, Arc<NodeRepair>>,
    pub backup: BTreeMap<String, Arc<NodeRepair>>,
    /// What each watch has to tell.
    pub events: [Vec<Event>; WATCHES],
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
            caller: Caller::default(),
            group: Default::default(),
            ceph: Default::default(),
            late_calls: 0,
            calm: false,
            hosts: Vec::new(),
            duds: 0,
            wrong_project_until: past,
            members: Vec::new(),
            pods: Vec::new(),
            reboot_pods: BTreeMap::new(),
            jobs: BTreeMap::new(),
            pods_version: 0,
            nodes: BTreeMap::new(),
            host_of: BTreeMap::new(),
            nodes_version: "0".into(),
            set: None,
            former_set: None,
            paused: false,
            leader: String::new(),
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
            if world.scenario.has_group() {
                world.group.members.push(host);
                world.group.desired += 1;
            }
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
            self.run_group();
            self.rescue_quorum();
            if self.api_is_up() {
                (0..self.hosts.len()).for_each(|host| self.run_kubelet(host));
                self.run_pods();
                self.run_reboot_pods();
                if self.scenario.ceph {
                    self.run_ceph();
                }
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

    pub fn read_fails(&mut self) -> bool {
        !self.calm && self.rng.random_bool(self.scenario.flakiness / 4.0)
    }

    /// A read of the API server, which may fail.
    pub fn read<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Result<T, ApiError> {
        if !self.api_is_up() || self.read_fails() {
            return Err(ApiError::new("the read failed"));
        }
        Ok(read(self))
    }

    /// A write to the API server or etcd, which may fail before or after it takes effect.
    pub fn write<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> Result<T, ApiError> {
        let fate = if self.api_is_up() {
            self.fate()
        } else {
            Fate::Refused
        };
        let written = fate.takes_effect().then(|| write(self));
        written
            .filter(|_| fate == Fate::Works)
            .ok_or_else(|| ApiError::new(format!("{fate:?}")))
    }
}
