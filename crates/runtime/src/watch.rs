//! List, then watch, and say when the result can no longer be trusted.
//!
//! kube-runtime's watcher reconnects after silence without telling anyone. Here silence has to
//! stop repairs and restart their timers, so the loop is our own.

use std::time::Duration;

use futures::StreamExt;
use kube::api::{WatchEvent, WatchParams};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{ApiError, Collection, Named, bounded};

/// How long past the agreed end of a watch the API server may stay silent.
const MARGIN: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// The pause before a new list. There is none after a watch that lasted.
pub(crate) struct BackOff {
    started: Instant,
    pause: Duration,
}

impl BackOff {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    pub async fn pause(&mut self) {
        if self.started.elapsed() > 2 * LONGEST_PAUSE {
            self.pause = FIRST_PAUSE;
        } else {
            sleep(self.pause).await;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
        self.started = Instant::now();
    }
}

/// What a watch reports.
pub enum Update<T> {
    /// Everything that exists, as of this version.
    Listed(Vec<T>, String),
    Changed(T),
    Deleted(T),
    /// Changes may be going unseen, until the next `Listed`.
    Lost(ApiError),
}

impl<T: Named, const METADATA: bool> Collection<T, METADATA> {
    /// Runs for ever. The API server ends each watch after `period`, which is the sign of life;
    /// `distrust` declares the watch silent without waiting for that.
    pub(crate) async fn follow(
        &self,
        period: Duration,
        distrust: &Notify,
        mut report: impl FnMut(Update<T>),
    ) {
        let mut back_off = BackOff::new();
        loop {
            match self.list_with_version().await {
                Ok((items, version)) => {
                    report(Update::Listed(items, version.clone()));
                    let silent = tokio::select! {
                        silent = self.watch(version, period, &mut report) => silent,
                        () = distrust.notified() => true,
                    };
                    if silent {
                        report(Update::Lost(ApiError::new(format!(
                            "the watch of {} went silent",
                            self.resource.plural
                        ))));
                    }
                }
                Err(error) => report(Update::Lost(error)),
            }
            back_off.pause().await;
        }
    }

    /// Returns when a fresh list is needed, and says whether that is because of silence.
    async fn watch(
        &self,
        mut version: String,
        period: Duration,
        report: &mut impl FnMut(Update<T>),
    ) -> bool {
        let api = self.api::<T>();
        let params = WatchParams {
            label_selector: self.filter.label_selector.clone(),
            field_selector: self.filter.field_selector.clone(),
            timeout: u32::try_from(period.as_secs()).ok(),
            ..WatchParams::default()
        };
        loop {
            let started = Instant::now();
            let mut events = match bounded(api.watch(&params, &version)).await {
                Ok(events) => events.boxed(),
                Err(error) => {
                    // A refusal that a list does not share would otherwise repeat unseen.
                    if error.code() == Some(403) {
                        report(Update::Lost(
                            error.context(format!("watch {}", self.resource.plural)),
                        ));
                    }
                    return false;
                }
            };
            loop {
                let patience = (period + MARGIN)
                    .saturating_sub(started.elapsed())
                    .max(MARGIN);
                match timeout(patience, events.next()).await {
                    Err(_) => return true,
                    Ok(None) => break,
                    Ok(Some(Ok(WatchEvent::Added(item) | WatchEvent::Modified(item)))) => {
                        item.view.version().clone_into(&mut version);
                        report(Update::Changed(item.view));
                    }
                    Ok(Some(Ok(WatchEvent::Deleted(item)))) => {
                        item.view.version().clone_into(&mut version);
                        report(Update::Deleted(item.view));
                    }
                    Ok(Some(Ok(WatchEvent::Bookmark(bookmark)))) => {
                        version = bookmark.metadata.resource_version
                    }
                    Ok(Some(Ok(WatchEvent::Error(_)) | Err(_))) => return false,
                }
            }
            // A server that ends every watch at once must not be hammered.
            sleep_until(started + Duration::from_millis(500)).await;
        }
    }
}
