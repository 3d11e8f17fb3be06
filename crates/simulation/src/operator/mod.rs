//! One operator process: its caches and queues, around the real `Fleet` and decisions.
//!
//! Passes run side by side, a turn at a time. Dropping the process is a crash.

mod caches;
mod calls;
mod repair;
mod set;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::TimeDelta;
use noderepair_api::{NodeRepair, NodeSet, Reason, Time};
use noderepair_cloud::Machine;
use noderepair_drain::Answers;
use noderepair_fleet::{Fleet, NodeView, Retry, Wait};
use rand::seq::IteratorRandom;

use crate::promises::Promise;
use crate::scenario::{Lie, SET};
use crate::world::{World, seconds};

/// The real shells hand the rest to another pass at about this point. No pass here needs to.
const MOST_TURNS: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Health,
    Set,
    Repair(String),
}

enum Pass {
    Set(Box<set::Pass>),
    Repair(Box<repair::Pass>),
}

impl Pass {
    fn is_calling(&self) -> bool {
        match self {
            Self::Set(pass) => pass.pending.is_some(),
            Self::Repair(pass) => pass.pending.is_some(),
        }
    }

    fn turn(&mut self, operator: &mut Operator, world: &mut World) -> Turn {
        match self {
            Self::Set(pass) => pass.turn(operator, world),
            Self::Repair(pass) => pass.turn(operator, world),
        }
    }
}

/// `Break` ends a pass, with what it waits for.
type Turn = std::ops::ControlFlow<Option<Wait>>;

pub struct Operator {
    /// The node that it runs on, if that is one of the set's.
    pub own_node: Option<String>,
    /// Whether it has asked for a replica elsewhere to take over.
    pub wants_relief: bool,
    pub holds_lease: bool,
    /// Whether it has read the Lease, and found it another's.
    pub has_stood_down: bool,
    /// Until then it is frozen, or waits for the Lease.
    pub asleep_until: Time,
    pub watches: [caches::Watch; 3],
    fleet: Fleet,
    set: Option<Arc<NodeSet>>,
    repairs: Vec<Arc<NodeRepair>>,
    pods_version: u64,
    cut_off: bool,

    due: BTreeMap<Key, Time>,
    waiting_since: BTreeMap<Key, (Reason, Time)>,
    passes: BTreeMap<Key, (Pass, usize)>,
    /// The pass that holds the lock on admissions.
    admitting: Option<Key>,
    /// What the Eviction API said, by repair and pod.
    answers: HashMap<String, Answers>,
    /// The last list of the set's machines, and when it expires.
    scan: Option<(Arc<Vec<Machine>>, Time)>,
}

impl Operator {
    pub fn start(world: &World, own_node: Option<String>) -> Self {
        let mut operator = Self {
            own_node,
            wants_relief: false,
            holds_lease: true,
            has_stood_down: false,
            asleep_until: world.now,
            watches: Default::default(),
            fleet: Fleet::default(),
            set: None,
            repairs: Vec::new(),
            pods_version: world.pods_version,
            cut_off: false,
            due: BTreeMap::new(),
            waiting_since: BTreeMap::new(),
            passes: BTreeMap::new(),
            admitting: None,
            answers: HashMap::new(),
            scan: None,
        };
        operator.list(world);
        operator
    }

    fn wake(&mut self, key: Key, time: Time) {
        let due = self.due.entry(key).or_insert(time);
        *due = time.min(*due);
    }

    fn wake_repairs(&mut self, now: Time, which: impl Fn(&NodeRepair) -> bool) {
        let repairs = self.repairs.iter().filter(|repair| which(repair));
        let open = repairs.filter(|repair| repair::is_open(repair));
        self.due
            .extend(open.map(|repair| (Key::Repair(repair.name().into()), now)));
    }

    pub fn wake_all(&mut self, now: Time) {
        self.wake(Key::Health, now);
        self.wake(Key::Set, now);
        self.wake_repairs(now, |_| true);
    }

    /// When it next has something to do.
    pub fn next_turn(&self, world: &World) -> Option<Time> {
        if world.now < self.asleep_until {
            Some(self.asleep_until)
        } else if self.cut_off {
            None
        } else if self.passes.is_empty() {
            let due = self.due.values().copied();
            due.chain(self.next_delivery(world)).min()
        } else {
            Some(world.now)
        }
    }

    /// Takes one turn of one pass, and says whether there was one to take.
    pub fn turn(&mut self, world: &mut World) -> bool {
        if world.now < self.asleep_until {
            return false;
        }
        if !world.api_is_up() {
            (self.cut_off, self.admitting) = (true, None);
            self.passes.clear();
            return false;
        }
        self.follow(world);
        let now = world.now;
        let woken = |(key, due): &(&Key, &Time)| **due <= now && !self.passes.contains_key(key);
        let woken = self.due.iter().filter(woken).map(|(key, _)| key);
        let ready: Vec<_> = woken.chain(self.passes.keys()).collect();
        let Some(key) = ready.into_iter().choose(&mut world.rng).cloned() else {
            return false;
        };
        let turn = match self.passes.remove(&key) {
            Some((_, MOST_TURNS)) => {
                world.breach(
                    Promise::ComesToRest,
                    format!("a pass over {key:?} never ends"),
                );
                Turn::Break(None)
            }
            Some((mut pass, turns)) => {
                let turn = pass.turn(self, world);
                self.passes.insert(key.clone(), (pass, turns + 1));
                turn
            }
            None => self.begin(&key, world),
        };
        if let Turn::Break(wait) = turn {
            self.passes.remove(&key);
            self.admitting.take_if(|holder| *holder == key);
            self.requeue(key, wait, world);
        }
        true
    }

    pub fn has_lost_its_machine(&self, world: &World) -> bool {
        let mut hosts = world.hosts.iter();
        let runs_on = |name: &String| hosts.any(|it| it.name == *name && it.answers(world.now));
        !self.own_node.as_ref().is_none_or(runs_on)
    }

    /// Whether a call has passed every check, and has yet to arrive.
    pub fn is_calling(&self) -> bool {
        self.passes.values().any(|(pass, _)| pass.is_calling())
    }

    /// Lets all such calls arrive, and counts them.
    pub fn land_calls(&mut self, world: &mut World) -> u64 {
        let (mut passes, mut count) = (std::mem::take(&mut self.passes), 0);
        passes.retain(|_, (pass, _)| {
            count += u64::from(pass.is_calling());
            !pass.is_calling() || (world.api_is_up() && pass.turn(self, world).is_continue())
        });
        self.passes = passes;
        count
    }

    /// Reads the Lease, and ends the pass if it is another's.
    fn confirm_lead(&mut self) -> Turn {
        self.has_stood_down = !self.holds_lease;
        if self.has_stood_down {
            Turn::Break(None)
        } else {
            Turn::Continue(())
        }
    }

    fn begin(&mut self, key: &Key, world: &mut World) -> Turn {
        self.due.remove(key);
        let pass = match key {
            Key::Health => return Turn::Break(self.open_repairs(world)),
            Key::Set => world.read(|world| set::Pass::new(world).map(Pass::Set)),
            Key::Repair(name) => {
                world.read(|world| repair::Pass::new(world, name).map(Pass::Repair))
            }
        };
        match pass {
            Ok(Some(pass)) => {
                self.passes.insert(key.clone(), (pass, 0));
                Turn::Continue(())
            }
            other => Turn::Break(other.err()),
        }
    }

    /// Like the real queue, with longer pauses at first, which only spare turns.
    fn requeue(&mut self, key: Key, wait: Option<Wait>, world: &World) {
        let (now, before) = (world.now, self.waiting_since.remove(&key));
        let Some(wait) = wait.filter(|_| !world.lies(Lie::TimersNeverFire)) else {
            return;
        };
        let before = before.filter(|(reason, _)| *reason == wait.reason);
        let since = before.map_or(now, |(_, since)| since);
        let retry = match wait.retry {
            Retry::OnChange => None,
            Retry::Poll => Some((now - since).clamp(seconds(4), seconds(20))),
            Retry::BackOff => Some((now - since).clamp(seconds(4), seconds(120))),
        };
        self.waiting_since.insert(key.clone(), (wait.reason, since));
        let soon = now + TimeDelta::milliseconds(50);
        let until = wait.until.map(|until| until.max(soon));
        if let Some(time) = retry
            .map(|retry| now + retry)
            .into_iter()
            .chain(until)
            .min()
        {
            self.wake(key, time);
        }
    }

    /// The health controller's whole pass.
    fn open_repairs(&mut self, world: &mut World) -> Option<Wait> {
        let set = self.set.clone()?;
        let mut verdict = self.judge(world.now);
        if !verdict.open.is_empty() {
            if let Err(wait) = self.confirm_current(world) {
                return Some(wait);
            }
            if self.confirm_lead().is_break() {
                return None;
            }
            verdict = self.judge(world.now);
        }
        let mut wait = Wait::progress(Reason::TimerRunning, "", "").until(verdict.next);
        for repair in verdict.open {
            let evidence =
                |node: &NodeView| (node.uid.clone(), node.conditions.clone(), node.hold());
            let name = repair.node_name();
            let confirmed = world.nodes.get(name).map(evidence)
                == self.fleet.node(name).map(|node| evidence(node))
                && world.set.as_ref().is_some_and(|it| it.spec == set.spec);
            if !confirmed || world.write(|world| world.create_repair(repair)).is_err() {
                wait = wait.back_off();
            }
        }
        Some(wait)
    }

    fn judge(&mut self, now: Time) -> noderepair_health::decide::Verdict {
        self.review(now);
        noderepair_health::decide::decide(SET, &self.fleet, &self.repairs, now)
    }
}
