//! Watches that trail the world, feeding the `Fleet` as the real intake does.

use std::sync::Arc;

use chrono::TimeDelta;
use noderepair_api::{Amount, NodeRepair, NodeSet, Time};
use noderepair_fleet::Wait;
use noderepair_repair::standing;

use super::{Key, Operator};
use crate::scenario::{Lie, SET};
use crate::world::{Event, NODES, REPAIRS, SETS, World};

/// How far each watch trails at best. They differ, so that changes arrive out of order.
const LAG_MILLIS: [i64; 3] = [40, 15, 80];

#[derive(Default)]
pub struct Watch {
    /// How many events it has delivered.
    position: usize,
    pub silent_until: Time,
}

/// The set as the shell shows it to a decision.
pub fn shown(set: &NodeSet, world: &World) -> NodeSet {
    let mut set = set.clone();
    if world.lies(Lie::BreakerHasNoLimit) {
        set.spec.limits.max_unhealthy = Amount::Percent(100);
    }
    if world.lies(Lie::EditedStepsAreHidden) {
        set.spec
            .repair
            .steps
            .clone_from(&world.scenario.set.spec.repair.steps);
    }
    set.spec.paused &= !world.lies(Lie::PauseIsHidden);
    set
}

impl Operator {
    pub(super) fn list(&mut self, world: &World) {
        for node in world.nodes.values() {
            self.fleet.update_node(node.clone(), world.now);
        }
        self.take_set(world.set.clone(), world);
        for (name, repair) in &world.repairs {
            self.take_repair(name, Some(repair.clone()), world.now);
        }
        for (watch, events) in self.watches.iter_mut().zip(&world.events) {
            watch.position = events.len();
        }
        self.fleet.start(world.now);
        self.wake_all(world.now);
    }

    fn delivery(&self, watch: usize, world: &World) -> Option<Time> {
        let (happened, _) = world.events[watch].get(self.watches[watch].position)?;
        let arrives = *happened + TimeDelta::milliseconds(LAG_MILLIS[watch]);
        Some(arrives.max(self.watches[watch].silent_until))
    }

    pub(super) fn next_delivery(&self, world: &World) -> Option<Time> {
        let watches = [NODES, SETS, REPAIRS].into_iter();
        watches.filter_map(|it| self.delivery(it, world)).min()
    }

    /// Takes in the events that have arrived, and after an outage all of them.
    pub(super) fn follow(&mut self, world: &World) {
        let (now, returned) = (world.now, std::mem::take(&mut self.cut_off));
        for watch in [NODES, SETS, REPAIRS] {
            while self
                .delivery(watch, world)
                .is_some_and(|time| returned || time <= now)
            {
                self.deliver(watch, world);
            }
        }
        if returned {
            self.fleet.resume(now);
            self.wake_all(now);
        }
        if std::mem::replace(&mut self.pods_version, world.pods_version) != world.pods_version {
            let draining: Vec<_> = self.answers.keys().cloned().collect();
            self.wake_repairs(now, |repair| draining.iter().any(|it| it == repair.name()));
        }
    }

    /// As with the real check, a deletion that has yet to arrive goes unnoticed.
    pub(super) fn confirm_current(&mut self, world: &World) -> Result<(), Wait> {
        let is_change = |(_, event): &(Time, Event)| matches!(event, Event::Node(_));
        let needed = world.events[NODES].iter().rposition(is_change);
        while needed.is_some_and(|needed| self.watches[NODES].position <= needed) {
            if std::mem::take(&mut self.watches[NODES].silent_until) > world.now {
                return Err(Wait::api_unavailable(
                    "the watch of nodes has fallen behind",
                ));
            }
            self.deliver(NODES, world);
        }
        Ok(())
    }

    fn deliver(&mut self, watch: usize, world: &World) {
        let (now, (_, event)) = (
            world.now,
            &world.events[watch][self.watches[watch].position],
        );
        self.watches[watch].position += 1;
        let (name, touched) = match event {
            Event::Node(node) => (&node.name, self.fleet.update_node((**node).clone(), now)),
            Event::NodeDeleted(name) => (name, Some(self.fleet.remove_node(name, now))),
            Event::Set(set) => return self.take_set(set.clone(), world),
            Event::Repair(name, repair) => return self.take_repair(name, repair.clone(), now),
        };
        let Some(touched) = touched else { return };
        self.wake(Key::Health, now);
        self.wake(Key::Set, now);
        self.wake_repairs(now, |repair| {
            let launched = repair.launches().iter().any(|launch| launch.name == *name);
            repair.node_name() == name || launched || !touched.breakers.is_empty()
        });
    }

    fn take_set(&mut self, set: Option<Arc<NodeSet>>, world: &World) {
        let epoch = |set: &Option<Arc<NodeSet>>| set.as_ref().map(|set| set.launch_epoch());
        if epoch(&set) != epoch(&self.set) {
            self.scan = None;
            self.wake_all(world.now);
        }
        match set {
            Some(set) => {
                let set = Arc::new(shown(&set, world));
                self.fleet.update_set(set.clone(), world.now);
                self.set = Some(set);
            }
            None if world.lies(Lie::DeletedSetLingers) => {}
            None => {
                self.fleet.remove_set(SET);
                self.set = None;
            }
        }
    }

    fn take_repair(&mut self, name: &str, after: Option<Arc<NodeRepair>>, now: Time) {
        let index = self.repairs.iter().position(|it| it.name() == name);
        let before = index.map(|index| self.repairs.remove(index));
        if let Some(repair) = &before
            && !repair.phase().is_final()
            && after.as_ref().is_none_or(|it| it.is_deleting())
        {
            self.fleet.dismiss_vanished(repair.node_uid());
        }
        match (&before, &after) {
            (_, Some(repair)) => {
                let phase = before.as_ref().map(|it| it.phase());
                self.fleet.note_repair(repair, phase);
                self.fleet.note_cancellation(repair, phase, now);
            }
            (Some(repair), None) => self.fleet.forget_repair(repair),
            (None, None) => {}
        }
        self.repairs.extend(after.clone());
        self.review(now);
        self.wake(Key::Health, now);
        self.wake(Key::Set, now);

        // More repairs wake than in the real shell, but none for the mere echo of its own status.
        let intent = |it: &Arc<NodeRepair>| {
            let queues = it.state().queued_for.is_some();
            (it.is_deleting(), it.withdrawal().is_some(), queues)
        };
        let moved = before.as_deref().map(standing) != after.as_deref().map(standing);
        let urges = after.as_ref().is_some_and(|it| it.is_urgent_and_waiting());
        let redirected = before.as_ref().map(intent) != after.as_ref().map(intent);
        let node = after.as_ref().or(before.as_ref()).map(|it| it.node_name());
        self.wake_repairs(now, |repair| {
            let concerned = Some(repair.node_name()) == node
                || repair.state().queued_for.is_some()
                || (urges && repair.state().slot.is_some())
                || repair.launches().iter().any(|it| it.removed_by == name);
            if repair.name() == name {
                redirected
            } else {
                moved && concerned
            }
        });
    }

    pub(super) fn review(&mut self, now: Time) {
        if !self.fleet.review(now).is_empty() {
            self.wake_all(now);
        }
    }
}
