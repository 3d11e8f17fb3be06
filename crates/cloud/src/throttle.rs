//! Leaving a provider alone while its allowance of calls refills, or while it fails.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::http::{Answer, Failure, Lane, Operation, Reply};
use crate::outage::Outages;
use crate::{ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Few, so that a failing provider is found out before every launch has been sent to it.
const LAUNCHES_AT_ONCE: usize = 3;
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_secs(10);

/// What a reply says of the calls that are left.
pub(crate) enum Allowance {
    Untold,
    Spent,
    /// Neither starts a pause nor makes the next one short.
    Low,
    Ample,
}

/// Shared by the calls that count toward one rate limit.
pub(crate) struct Throttle {
    pause: Mutex<Pause>,
    outages: Mutex<Outages>,
    launches: Semaphore,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            pause: Mutex::default(),
            outages: Mutex::default(),
            launches: Semaphore::new(LAUNCHES_AT_ONCE),
        }
    }
}

impl Throttle {
    /// Refuses a call during a pause.
    pub fn admit(&self, operation: &Operation, why: &str) -> Result<()> {
        let now = Instant::now();
        if let Some(left) = self.pause.lock().paused_for(now) {
            let mut error = operation.error(ErrorKind::Throttled, &format!("not sent: {why}"));
            error.retry_after = Some(left);
            return Err(error);
        }
        match operation.lane {
            // It was admitted when it began.
            Lane::Launch => Ok(()),
            _ => self.outages.lock().admit(operation, now),
        }
    }

    /// Comes before a launch's look-ups, which would spend the allowance as well as its request.
    pub async fn begin_launch(&self, operation: Operation) -> Result<SemaphorePermit<'_>> {
        let operation = operation.in_lane(Lane::Launch);
        let Ok(Ok(turn)) = timeout(LONGEST_WAIT_FOR_A_TURN, self.launches.acquire()).await else {
            let cause = "not sent: the provider has yet to answer earlier launches";
            return Err(operation.error(ErrorKind::Unavailable, cause));
        };
        self.outages.lock().admit(&operation, Instant::now())?;
        Ok(turn)
    }

    /// Learns from an answer, and adds to a throttled one how long to wait.
    pub fn note<C>(
        &self,
        operation: &Operation,
        mut answer: Answer<Reply, C>,
        left: Allowance,
    ) -> Answer<Reply, C> {
        let now = Instant::now();
        match &answer {
            Err(Failure { error, .. })
                if error.is_outage
                    && matches!(error.kind, ErrorKind::Unknown | ErrorKind::Unavailable) =>
            {
                self.outages.lock().fail(operation, error, now)
            }
            // It may not have come from the API.
            Err(Failure { code: None, .. }) => {}
            _ => self.outages.lock().end(operation),
        }
        let mut pause = self.pause.lock();
        match (&mut answer, left) {
            (Err(Failure { error, .. }), _) if error.kind == ErrorKind::Throttled => {
                pause.spent(now);
                error.retry_after = error.retry_after.max(pause.paused_for(now));
            }
            (_, Allowance::Spent) => pause.spent(now),
            (_, Allowance::Ample) | (Ok(_), Allowance::Untold) => pause.refilled(now),
            (_, Allowance::Low) | (Err(_), Allowance::Untold) => {}
        }
        answer
    }
}

/// A pause that doubles for as long as the allowance stays spent.
#[derive(Default)]
struct Pause {
    until: Option<Instant>,
    last_pause: Duration,
}

impl Pause {
    /// How much of the current pause is left.
    fn paused_for(&self, now: Instant) -> Option<Duration> {
        let left = self.until?.saturating_duration_since(now);
        (!left.is_zero()).then_some(left)
    }

    /// Starts the next pause. Replies to calls that were already in flight do not lengthen one.
    fn spent(&mut self, now: Instant) {
        if self.paused_for(now).is_none() {
            self.last_pause = (self.last_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.until = Some(now + self.last_pause);
        }
    }

    /// Makes the next pause a short one again.
    fn refilled(&mut self, now: Instant) {
        if self.paused_for(now).is_none() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap_and_start_over_after_a_refill() {
        let (mut pause, mut now) = (Pause::default(), Instant::now());
        for seconds in [2, 4, 8, 16, 32, 64, 120, 120] {
            assert_eq!(pause.paused_for(now), None);
            pause.spent(now);
            assert_eq!(pause.paused_for(now).unwrap().as_secs(), seconds);
            now += Duration::from_secs(seconds);
        }
        pause.refilled(now);
        pause.spent(now);
        assert_eq!(pause.paused_for(now), Some(FIRST_PAUSE));
    }

    #[test]
    fn late_replies_neither_lengthen_nor_end_a_pause() {
        let (mut pause, now) = (Pause::default(), Instant::now());
        pause.spent(now);
        pause.spent(now);
        pause.refilled(now);
        assert_eq!(pause.paused_for(now), Some(FIRST_PAUSE));
    }
}
