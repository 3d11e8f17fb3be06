//! Two leaders at once, as it can come about in spite of the Lease.
//!
//! A leader is frozen, cut off or relieved, and another takes over. The calls that it had already
//! let go arrive late. If its clock stood still, it then goes on until its licence ends.

use chrono::TimeDelta;
use noderepair_api::Time;
use rand::Rng;
use rand::seq::IteratorRandom;

use crate::operator::Operator;
use crate::world::{World, seconds};

/// The default of `--lease-duration`.
const LEASE_SECONDS: i64 = 15;

pub struct Deposed {
    operator: Operator,
    /// When it froze, until its calls have arrived.
    frozen_at: Option<Time>,
    licensed_until: Time,
}

impl Deposed {
    /// Freezes the leader, and puts a successor in its place.
    pub fn replace(leader: &mut Operator, world: &mut World) -> Self {
        let (now, hosts) = (world.now, world.hosts.iter());
        let homes = hosts.filter(|host| host.answers(now));
        let home = homes.choose(&mut world.rng).map(|host| host.name.clone());
        let rng = &mut world.rng;
        let home = home.filter(|_| rng.random_bool(0.5));
        let longest = if rng.random_bool(0.5) { 14 } else { 180 };
        let frozen = rng.random_range(500..=longest * 1000);
        // A Lease that is given up changes hands at once.
        let vacant = rng.random_range(0..frozen.min(LEASE_SECONDS * 1000));
        let licence = rng.random_range(-5..=LEASE_SECONDS * 2 / 3).max(0);
        let thaws_at = now + TimeDelta::milliseconds(frozen);

        let mut operator = std::mem::replace(leader, Operator::start(world, None));
        (leader.own_node, leader.asleep_until) = (home, now + TimeDelta::milliseconds(vacant));
        (operator.holds_lease, operator.asleep_until) = (false, thaws_at);
        for watch in &mut operator.watches {
            watch.silent_until = thaws_at + seconds(world.rng.random_range(0..=2));
        }
        world.log(format_args!(
            "FAULT the leader freezes for {frozen} ms and then goes on for {licence} s; in {vacant} ms one on {:?} leads",
            leader.own_node
        ));
        Self {
            operator,
            frozen_at: Some(now),
            licensed_until: thaws_at + seconds(licence),
        }
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.frozen_at.is_none() && (now >= self.licensed_until || self.operator.has_stood_down)
    }

    pub fn next_turn(&self, world: &World) -> Option<Time> {
        match self.frozen_at {
            Some(_) => Some(self.operator.asleep_until),
            None => self.operator.next_turn(world),
        }
    }

    /// Takes one turn, and says whether there was one to take.
    pub fn turn(&mut self, world: &mut World) -> bool {
        let thawed = world.now >= self.operator.asleep_until;
        let Some(frozen_at) = self.frozen_at.take_if(|_| thawed) else {
            return self.operator.turn(world);
        };
        world.log("the old leader's calls arrive");
        world.ledger.sent_at = Some(frozen_at);
        world.late_calls += self.operator.land_calls(world);
        world.ledger.sent_at = None;
        true
    }
}
