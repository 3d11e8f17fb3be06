//! Waiting as an outcome: what for, how serious it is, and when to look again.
//!
//! No wait is silent. Each has a [`Retry`], which says what wakes it, and a [`Reason`], which gives
//! it a deadline. Past that its repair is Stalled.

use std::error::Error;
use std::sync::Arc;

pub use noderepair_api::Severity;
use noderepair_api::{Reason, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub severity: Severity,
    pub reason: Reason,
    /// A few words for a table's column.
    pub brief: String,
    /// What is awaited, by name and with the arithmetic, and what would unblock it.
    pub message: String,
    pub retry: Retry,
    /// Look again at this time, whatever else happens.
    pub until: Option<Time>,
    /// When a timer of its own ends. The reason's deadline counts from then.
    pub ends_at: Option<Time>,
    /// The error of the call that failed, if one did. The work queue logs it with its sources.
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn Error + Send + Sync>);

impl Cause {
    pub fn error(&self) -> &(dyn Error + 'static) {
        &*self.0
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

/// How the end of a wait is noticed, from least to most eager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    /// A watch will tell.
    OnChange,
    /// Ask again, rarely at first and more rarely later.
    BackOff,
    /// Ask again soon: the change is expected any moment.
    Poll,
}

impl Wait {
    fn new(severity: Severity, reason: Reason, brief: String, message: String) -> Self {
        Self {
            severity,
            reason,
            brief,
            message,
            retry: Retry::OnChange,
            until: None,
            ends_at: None,
            cause: None,
        }
    }

    pub fn progress(reason: Reason, brief: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Severity::Progress, reason, brief.into(), message.into())
    }

    pub fn blocked(reason: Reason, brief: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Severity::Blocked, reason, brief.into(), message.into())
    }

    pub fn stalled(reason: Reason, brief: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Severity::Stalled, reason, brief.into(), message.into())
    }

    /// A wait that is not reported, so that the status keeps what it last said.
    pub fn silent() -> Self {
        Self::progress(Reason::Progressing, "", "")
    }

    pub fn is_silent(&self) -> bool {
        self.message.is_empty()
    }

    pub fn api_unavailable(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::failed(
            Severity::Blocked,
            Reason::ApiUnavailable,
            "the API server",
            error,
        )
        .back_off()
    }

    /// How a failed call becomes status text. The error itself goes along.
    pub fn failed(
        severity: Severity,
        reason: Reason,
        brief: &str,
        error: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        let error = error.into();
        Self::new(severity, reason, brief.into(), error.to_string()).caused_by(error)
    }

    pub fn caused_by(self, error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self {
            cause: Some(Cause(error.into().into())),
            ..self
        }
    }

    /// A deadline has passed, but nothing is known yet of the node's endpoints.
    pub fn unprobed(node: &str) -> Self {
        let message = format!(
            "Node {node} cannot be judged until its health.endpoints have been probed. The NodeSet's Events say if they cannot be."
        );
        Self::blocked(Reason::Stabilizing, "a first probe", message).back_off()
    }

    pub fn poll(self) -> Self {
        Self {
            retry: Retry::Poll,
            ..self
        }
    }

    pub fn back_off(self) -> Self {
        Self {
            retry: Retry::BackOff,
            ..self
        }
    }

    /// Looks again at `time`, unless an earlier time is already set.
    pub fn until(self, time: impl Into<Option<Time>>) -> Self {
        Self {
            until: self.until.into_iter().chain(time.into()).min(),
            ..self
        }
    }

    /// For a wait that is expected to last until `time`.
    pub fn ends_at(self, time: Time) -> Self {
        Self {
            ends_at: Some(time),
            ..self
        }
        .until(time)
    }

    /// Two waits at once: tells of the more serious, and wakes for either.
    pub fn and(self, other: Self) -> Self {
        let (told, silent) = if other.severity > self.severity || self.is_silent() {
            (other, self)
        } else {
            (self, other)
        };
        Self {
            retry: told.retry.max(silent.retry),
            cause: told.cause.or(silent.cause),
            ..told
        }
        .until(silent.until)
    }
}
