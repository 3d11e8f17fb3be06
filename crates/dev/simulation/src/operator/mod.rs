//! One operator process: the real controllers, and a scheduler in place of tokio and kube-runtime.
//!
//! Reconciles run side by side, a call at a time. Dropping the process is a crash.

mod task;
mod watches;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::SubsecRound;
use noderepair_api::{Duration, NodeRepair, NodeSet, Time};
use noderepair_lifecycle::controller;
use noderepair_provisioning::Machines;
use noderepair_runtime::{Change, Cluster, Controller, Replica};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::backends::Model;
use crate::scenario::Lie;
use crate::world::World;
use crate::world::promises::Caller;
use task::Task;
pub use watches::Watches;

const LEAK_SCAN_INTERVAL: Duration = Duration::minutes(5);
/// Only the deadlines of waits are further off than this.
const LONG_TIMER: Duration = Duration::minutes(14);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Health,
    Set,
    /// One of a repair's four.
    Repair(usize),
}

/// A controller, and the name of one of its objects.
type Key = (Owner, String);

pub struct Operator {
    /// The node that it runs on, if that is one of the set's.
    pub own_node: Option<String>,
    /// Until then it is frozen, or waits for the Lease.
    pub asleep_until: Time,
    /// When it froze and lost the Lease, if it has.
    pub frozen_at: Option<Time>,
    pub watches: Watches,
    pub cluster: Arc<Cluster>,
    has_led: bool,
    model: Model,
    health: Controller<NodeSet>,
    sets: Controller<NodeSet>,
    repairs: [Controller<NodeRepair>; 4],
    due: BTreeMap<Key, Time>,
    tasks: BTreeMap<Key, Task>,
}

impl Operator {
    /// Takes the Lease, and keeps it until another starts.
    pub fn start(world: &mut World, own_node: Option<String>) -> Self {
        let model = Model::default();
        model.state().now = world.now;
        world.leader = format!("operator-{}", world.serial());
        let replica = Replica {
            identity: Some(world.leader.clone()),
            node: own_node
                .clone()
                .filter(|_| !world.lies(Lie::OwnNodeIsHidden)),
            seed: Some(world.rng.random()),
            is_busy: world.rng.random_bool(0.25),
        };
        let cluster = Cluster::new(Arc::new(model.clone()), Arc::new(model.clone()), replica);
        cluster.leadership.set_renew_deadline(Some(Time::MAX_UTC));
        let machines = Machines::new(cluster.clone(), model.backends());
        Self {
            own_node,
            asleep_until: world.now,
            frozen_at: None,
            has_led: false,
            watches: Watches::default(),
            health: noderepair_health::controller(cluster.clone(), machines.clone()),
            sets: noderepair_nodeset::controller(
                cluster.clone(),
                machines.clone(),
                LEAK_SCAN_INTERVAL,
            ),
            repairs: [
                controller::<noderepair_repair::Controller>,
                controller::<noderepair_drain::DrainController>,
                controller::<noderepair_machine::MachineController>,
                controller::<noderepair_cleanup::CleanupController>,
            ]
            .map(|start| start(cluster.clone(), machines.clone())),
            cluster,
            model,
            due: BTreeMap::new(),
            tasks: BTreeMap::new(),
        }
    }

    pub fn wake_all(&self) {
        self.cluster.announce(&Change::Everything);
    }

    /// When it next has something to do.
    pub fn next_step(&self, world: &World) -> Option<Time> {
        if world.now < self.asleep_until {
            return Some(self.asleep_until);
        }
        let idle = self
            .due
            .iter()
            .filter(|(key, _)| !self.tasks.contains_key(key));
        let running = self.tasks.values().filter_map(Task::next_step);
        running
            .chain(idle.map(|(_, due)| *due))
            .chain(self.watches.next_delivery(world))
            .min()
    }

    /// Takes one step of one reconcile, and says whether there was one to take.
    pub fn step(&mut self, world: &mut World) -> bool {
        let now = world.now;
        if now < self.asleep_until {
            return false;
        }
        self.model.state().now = now;
        if !std::mem::replace(&mut self.has_led, true) {
            self.cluster.take_over();
        }
        self.watches.deliver(&self.cluster, &self.model, world);
        self.take_woken(now);
        let woken = |(key, due): &(&Key, &Time)| **due <= now && !self.tasks.contains_key(key);
        let running = |(_, task): &(&Key, &Task)| task.next_step().is_some_and(|it| it <= now);
        let ready: Vec<_> = (self.due.iter().filter(woken).map(|(key, _)| key))
            .chain(self.tasks.iter().filter(running).map(|(key, _)| key))
            .collect();
        let Some(key) = ready.choose(&mut world.rng).copied().cloned() else {
            return false;
        };
        let Some(mut task) = self.tasks.remove(&key).or_else(|| self.begin(&key)) else {
            return true;
        };
        match task.step(&self.model, self.frozen_at, world) {
            None => drop(self.tasks.insert(key, task)),
            Some(Some(delay))
                if world.lies(Lie::LongTimersNeverFire) && delay > LONG_TIMER.to_std() => {}
            Some(Some(delay)) if !world.lies(Lie::TimersNeverFire) => {
                self.wake(key, (now + delay).round_subsecs(3));
            }
            Some(_) => {}
        }
        true
    }

    pub fn has_lost_its_machine(&self, world: &World) -> bool {
        let mut hosts = world.hosts.iter();
        let runs_on = |name: &String| hosts.any(|it| it.name == *name && it.answers(world.now));
        !self.own_node.as_ref().is_none_or(runs_on)
    }

    /// Whether a side effect has passed every check, and has yet to arrive.
    pub fn is_calling(&self) -> bool {
        self.tasks.values().any(Task::is_calling)
    }

    fn take_woken(&mut self, now: Time) {
        while let Some(key) = (self.health.next_woken().map(|name| (Owner::Health, name)))
            .or_else(|| self.sets.next_woken().map(|name| (Owner::Set, name)))
            .or_else(|| {
                let mut repairs = self.repairs.iter_mut().enumerate();
                repairs.find_map(|(index, it)| Some((Owner::Repair(index), it.next_woken()?)))
            })
        {
            self.wake(key, now);
        }
    }

    fn wake(&mut self, key: Key, time: Time) {
        let due = self.due.entry(key).or_insert(time);
        *due = time.min(*due);
    }

    fn begin(&mut self, key: &Key) -> Option<Task> {
        self.due.remove(key);
        let (owner, name) = key;
        let reconcile = match owner {
            Owner::Health => self.health.reconcile(name),
            Owner::Set => self.sets.reconcile(name),
            Owner::Repair(index) => self.repairs[*index].reconcile(name),
        };
        let caller = Caller {
            name: name.clone(),
            began_with: (self.cluster.latest_repairs.get(name))
                .filter(|_| matches!(owner, Owner::Repair(_)))
                .map(Arc::unwrap_or_clone),
            own_node: self.own_node.clone(),
            ..Caller::default()
        };
        Some(Task::new(reconcile?, caller))
    }
}
