//! Polling with deadlines.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Generous, because tests share their cores with each other and with compilers.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(180);
pub(crate) const STARTUP_TIMEOUT: Duration = Duration::from_secs(240);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// What a check may return inside `Ok`: `()` passes, as do `true` and `Some`.
pub trait Outcome {
    /// What a passing check yields.
    type Value;
    /// The value if the check passed.
    fn passed(self) -> Option<Self::Value>;
}

impl Outcome for () {
    type Value = ();
    fn passed(self) -> Option<()> {
        Some(())
    }
}

impl Outcome for bool {
    type Value = ();
    fn passed(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn passed(self) -> Self {
        self
    }
}

/// Repeats `check` until it passes, for up to 3 minutes. Errors are retried, and the last one is
/// reported, so `ensure!` makes for a better failure than `false` does.
pub async fn eventually<O: Outcome>(
    what: &str,
    check: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    eventually_within(TIMEOUT, what, check).await
}

/// [`eventually`] with a deadline of your own.
pub async fn eventually_within<O: Outcome>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    poll(limit, async || {
        check().await?.passed().context("it was not so")
    })
    .await
    .with_context(|| format!("waited {limit:?} for: {what}"))
}

/// Repeats `check` for `duration`, and fails the first time that it does not pass.
pub async fn consistently<O: Outcome>(
    duration: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<O>,
) -> Result<()> {
    let start = Instant::now();
    loop {
        let last_round = start.elapsed() >= duration;
        check()
            .await
            .and_then(|outcome| outcome.passed().context("it was not so"))
            .with_context(|| format!("stopped holding after {:.1?}: {what}", start.elapsed()))?;
        if last_round {
            return Ok(());
        }
        sleep(LONGEST_PAUSE).await;
    }
}

/// Retries `attempt` until it succeeds, or returns its last error at the deadline.
pub(crate) async fn poll<T>(
    limit: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut last_error = anyhow!("the check never returned");
    let mut pause = FIRST_PAUSE;
    while let Ok(result) = timeout_at(deadline, attempt()).await {
        match result {
            Ok(value) => return Ok(value),
            Err(error) => last_error = error,
        }
        if Instant::now() >= deadline {
            break;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Err(last_error)
}
