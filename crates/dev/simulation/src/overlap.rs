//! Two leaders at once, as it can come about in spite of the Lease.
//!
//! A leader is frozen, cut off or steps down, and another takes over. The calls that it had already
//! sent arrive late. If its clock stood still, it then goes on until its renew deadline.

use chrono::TimeDelta;
use noderepair_api::Time;
use rand::Rng;
use rand::seq::IteratorRandom;

use crate::operator::Operator;
use crate::world::{WATCHES, World, seconds};

/// The default of `--lease-duration`.
const LEASE_SECONDS: i64 = 15;

pub struct Deposed(pub Operator);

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
        let goes_on = rng.random_range(-5..=LEASE_SECONDS * 2 / 3).max(0);
        let thaws_at = now + TimeDelta::milliseconds(frozen);

        let mut operator = std::mem::replace(leader, Operator::start(world, home));
        leader.asleep_until = now + TimeDelta::milliseconds(vacant);
        (operator.frozen_at, operator.asleep_until) = (Some(now), thaws_at);
        operator
            .cluster
            .leadership
            .set_renew_deadline(Some(thaws_at + seconds(goes_on)));
        for watch in 0..WATCHES {
            let until = thaws_at + seconds(world.rng.random_range(0..=2));
            operator.watches.silence(watch, thaws_at, until);
        }
        world.log(format_args!(
            "FAULT the leader freezes for {frozen} ms and then goes on for {goes_on} s; in {vacant} ms one on {:?} leads",
            leader.own_node
        ));
        Self(operator)
    }

    pub fn is_over(&self, now: Time) -> bool {
        let Self(operator) = self;
        let has_stopped = !operator.cluster.leadership.leads()
            || now > operator.asleep_until + seconds(LEASE_SECONDS);
        has_stopped && !operator.is_calling()
    }
}
