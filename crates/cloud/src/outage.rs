//! Leaving a provider alone while it answers that it is failing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::http::{Lane, Operation};
use crate::{Error, ErrorKind, Result};

const GROWTH: u32 = 3;

struct Policy {
    /// How many failures in a row start the first pause.
    after: u32,
    first_pause: Duration,
    longest_pause: Duration,
}

impl Policy {
    fn of(lane: Lane) -> Self {
        let (after, first, longest) = match lane {
            // A fence needs both.
            Lane::Read | Lane::Change => (3, 2, 30),
            // A launch takes many calls, and more to learn what came of it.
            Lane::Launch | Lane::Log => (2, 5, 120),
        };
        Self {
            after,
            first_pause: Duration::from_secs(first),
            longest_pause: Duration::from_secs(longest),
        }
    }
}

/// The failures in a row of each service's lanes.
#[derive(Default)]
pub(crate) struct Outages(HashMap<(&'static str, Lane), Streak>);

struct Streak {
    failures: u32,
    /// Set while one operation is the only one to fail. A broken machine then holds up no other.
    only: Option<String>,
    answer: String,
    pause: Duration,
    until: Instant,
}

impl Outages {
    /// Refuses a call during a pause. After it, one call goes through and starts the next.
    pub fn admit(&mut self, operation: &Operation, now: Instant) -> Result<()> {
        let policy = Policy::of(operation.lane);
        let streak = self.0.get_mut(&(operation.service, operation.lane));
        let Some(streak) = streak.filter(|it| {
            it.failures >= policy.after && it.only.iter().all(|name| *name == operation.name)
        }) else {
            return Ok(());
        };
        if now >= streak.until {
            streak.pause = (streak.pause * GROWTH).min(policy.longest_pause);
            streak.until = now + streak.pause;
            return Ok(());
        }
        let message = format!(
            "{}: not sent, as the provider keeps failing. Its last answer was to {}",
            operation.name, streak.answer
        );
        let mut error = Error::new(ErrorKind::Unavailable, message);
        error.retry_after = Some(streak.until - now);
        Err(error)
    }

    /// Replies to calls that were already in flight do not lengthen a pause.
    pub fn fail(&mut self, operation: &Operation, answer: &Error, now: Instant) {
        let policy = Policy::of(operation.lane);
        let streak = self.0.entry((operation.service, operation.lane));
        let streak = streak.or_insert_with(|| Streak {
            failures: 0,
            only: Some(operation.name.clone()),
            answer: String::new(),
            pause: policy.first_pause,
            until: now,
        });
        streak.failures = streak.failures.saturating_add(1);
        streak.only.take_if(|name| *name != operation.name);
        streak.answer.clone_from(&answer.message);
        if streak.failures == policy.after {
            streak.until = now + streak.pause;
        }
    }

    pub fn end(&mut self, operation: &Operation) {
        self.0.remove(&(operation.service, operation.lane));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operation(name: impl ToString, lane: Lane) -> Operation {
        Operation::new(name.to_string(), &[]).in_lane(lane)
    }

    /// The seconds at which a call is sent and fails, if 20 callers ask every second.
    fn sent(outages: &mut Outages, lane: Lane, start: Instant, seconds: u64) -> Vec<u64> {
        let (answer, mut sent) = (Error::new(ErrorKind::Unknown, "HTTP 503"), Vec::new());
        for second in 0..seconds {
            let now = start + Duration::from_secs(second);
            for call in (0..20).map(|caller| operation(caller, lane)) {
                match outages.admit(&call, now) {
                    Ok(()) => {
                        outages.fail(&call, &answer, now);
                        sent.push(second);
                    }
                    Err(error) => assert!(error.had_no_effect() && error.message.ends_with("503")),
                }
            }
        }
        sent
    }

    #[test]
    fn a_failing_lane_is_tried_ever_more_rarely_until_it_answers() {
        for (lane, seconds, expected) in [
            (Lane::Launch, 310, &[0, 0, 5, 20, 65, 185, 305][..]),
            (Lane::Read, 90, &[0, 0, 0, 2, 8, 26, 56, 86][..]),
        ] {
            let (mut outages, now) = (Outages::default(), Instant::now());
            assert_eq!(sent(&mut outages, lane, now, seconds), expected);
            assert!(
                outages
                    .admit(&operation("fence", Lane::Change), now)
                    .is_ok()
            );
            assert!(outages.admit(&operation(0, lane).at("other"), now).is_ok());
            outages.end(&operation(0, lane));
            assert!(outages.admit(&operation(1, lane), now).is_ok());
        }
    }

    #[test]
    fn one_broken_machine_holds_up_no_other() {
        let (mut outages, now) = (Outages::default(), Instant::now());
        let [broken, other] = ["stop 1", "stop 2"].map(|it| operation(it, Lane::Change));
        for _ in 0..3 {
            assert!(outages.admit(&broken, now).is_ok());
            outages.fail(&broken, &Error::new(ErrorKind::Unknown, "HTTP 500"), now);
        }
        assert!(outages.admit(&broken, now).is_err() && outages.admit(&other, now).is_ok());
    }
}
