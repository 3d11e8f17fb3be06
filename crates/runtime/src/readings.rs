//! How long what a reconcile has read may authorize a change.

use std::time::Duration;

use noderepair_api::{Reason, Time};
use noderepair_fleet::Wait;

/// How often a reconcile reads again for one change, before it waits for better times.
const MOST_RENEWALS: u32 = 4;
/// What storing the intent may add to a reading's age.
const STORING: Duration = Duration::from_secs(5);

/// The kinds of reading, by how soon they expire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    /// A Node or a NodeSet, by which a person stops a repair, or the list that shows a slot free.
    Intent,
    Quorum,
    Other,
}

impl Lifetime {
    /// It grows with each renewal, or two slow reads would expire each other for ever.
    fn after(self, renewals: u32) -> Duration {
        Duration::from_secs(u64::from(match self {
            Self::Intent => 2 * (1 + renewals),
            Self::Quorum => 5 + renewals,
            Self::Other => 10 * (1 + renewals),
        }))
    }
}

pub trait Expires: PartialEq {
    fn lifetime(&self) -> Lifetime;
}

/// When each answer of a reconcile arrived.
pub struct Readings<Query> {
    answered: Vec<(Query, Time)>,
    renewals: u32,
}

impl<Query> Default for Readings<Query> {
    fn default() -> Self {
        Self {
            answered: Vec::new(),
            renewals: 0,
        }
    }
}

impl<Query: Expires> Readings<Query> {
    pub fn note(&mut self, query: Query, now: Time) {
        self.answered.retain(|(known, _)| *known != query);
        self.answered.push((query, now));
    }

    /// Comes before a change is stored. What it returns must be read again first.
    pub fn take_expired(&mut self, now: Time) -> Result<Vec<Query>, Wait> {
        let renewals = self.renewals;
        let is_old = |(query, at): &mut (Query, Time)| now > *at + query.lifetime().after(renewals);
        let expired: Vec<_> = self
            .answered
            .extract_if(.., is_old)
            .map(|(query, _)| query)
            .collect();
        self.renewals += u32::from(!expired.is_empty());
        if self.renewals > MOST_RENEWALS {
            return Err(too_slow());
        }
        Ok(expired)
    }

    /// Comes between storing a change and making it.
    pub fn confirm(&mut self, now: Time) -> Result<(), Wait> {
        let renewals = std::mem::take(&mut self.renewals);
        let holds =
            |(query, at): &(Query, Time)| now <= *at + query.lifetime().after(renewals) + STORING;
        self.answered
            .iter()
            .all(holds)
            .then_some(())
            .ok_or_else(too_slow)
    }
}

fn too_slow() -> Wait {
    let message = "Answers arrive so slowly that they are out of date before they can be acted on.";
    Wait::blocked(Reason::ApiUnavailable, "timely answers", message).back_off()
}

#[cfg(test)]
mod tests {
    use super::Lifetime::{Intent, Other, Quorum};
    use super::*;

    impl Expires for Lifetime {
        fn lifetime(&self) -> Lifetime {
            *self
        }
    }

    fn all_read(at: Time) -> Readings<Lifetime> {
        let mut readings = Readings::default();
        for kind in [Intent, Quorum, Other] {
            readings.note(kind, at);
        }
        readings
    }

    #[test]
    fn every_reading_expires() {
        let start = Time::default();
        for (seconds, expired) in [
            (1, vec![]),
            (3, vec![Intent]),
            (6, vec![Intent, Quorum]),
            (11, vec![Intent, Quorum, Other]),
        ] {
            let now = start + Duration::from_secs(seconds);
            assert_eq!(all_read(start).take_expired(now), Ok(expired));
        }
    }

    #[test]
    fn a_slow_write_of_the_intent_voids_the_action() {
        let start = Time::default();
        assert!(all_read(start).confirm(start + STORING).is_ok());
        assert!(all_read(start).confirm(start + 2 * STORING).is_err());
    }

    #[test]
    fn a_reconcile_whose_readings_keep_expiring_ends() {
        let (mut now, mut readings) = (Time::default(), Readings::default());
        let mut renew = || {
            readings.note(Quorum, now);
            now += Duration::from_secs(10);
            readings.take_expired(now).is_ok()
        };
        assert_eq!([(); 5].map(|()| renew()), [true, true, true, true, false]);
    }
}
