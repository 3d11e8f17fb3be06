//! The operator's own clock.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::{SubsecRound, Utc};
use noderepair_api::Time;

/// A clock that never runs backwards.
#[async_trait]
pub trait Clock: Send + Sync {
    fn now(&self) -> Time;
    async fn sleep(&self, duration: Duration);
}

/// Starts at the wall clock and then runs monotonically, so that no step of the system's time can
/// expire a timer.
pub struct SystemClock {
    wall: Time,
    instant: Instant,
}

impl SystemClock {
    pub fn start() -> Self {
        Self {
            wall: Utc::now(),
            instant: Instant::now(),
        }
    }
}

#[async_trait]
impl Clock for SystemClock {
    fn now(&self) -> Time {
        (self.wall + self.instant.elapsed()).trunc_subsecs(3)
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}
