//! A failed call, as a decision needs it: what may be concluded, and a wait that holds the error.

use noderepair_api::Severity::{Blocked, Stalled};
use noderepair_api::{Reason, Time};
use noderepair_cloud::{Error, ErrorKind};
use noderepair_fleet::Wait;
use noderepair_runtime::{ApiError, Fact};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: ErrorKind,
    pub wait: Wait,
}

impl Failure {
    pub fn of_provider(error: Error, now: Time) -> Self {
        let (kind, retry_after) = (error.kind, error.retry_after);
        let (severity, reason, brief) = match kind {
            ErrorKind::Credentials => {
                (Stalled, Reason::ProviderCredentials, "provider credentials")
            }
            ErrorKind::ForeignId => (Stalled, Reason::ProviderIdUnusable, "a usable providerID"),
            ErrorKind::NoRoom | ErrorKind::OverQuota => {
                (Stalled, Reason::ProviderRefused, "more quota")
            }
            ErrorKind::Rejected | ErrorKind::Locked => {
                (Stalled, Reason::ProviderRefused, "the provider")
            }
            ErrorKind::Throttled => (
                Blocked,
                Reason::ProviderThrottled,
                "the provider's rate limit",
            ),
            ErrorKind::Unavailable
            | ErrorKind::Conflict
            | ErrorKind::SoldOut
            | ErrorKind::Unknown => (Blocked, Reason::ProviderUnavailable, "the provider"),
        };
        let wait = Wait::failed(severity, reason, brief, error)
            .until(retry_after.map(|pause| now + pause));
        let wait = match kind {
            ErrorKind::ForeignId => wait,
            // Asking before the pause has ended would only repeat the reads that come first.
            ErrorKind::Unavailable if retry_after.is_some() => wait,
            _ => wait.back_off(),
        };
        Self { kind, wait }
    }

    /// Tells a refusal, as by RBAC or by an admission webhook that is down, from an outage.
    pub fn of_write(error: ApiError) -> Self {
        let kind = match error.is_refusal() {
            true => ErrorKind::Rejected,
            false => ErrorKind::Unavailable,
        };
        Self {
            kind,
            ..error.into()
        }
    }

    /// Whether the call is known to have changed no machine.
    pub fn had_no_effect(&self) -> bool {
        self.kind != ErrorKind::Unknown
    }

    pub fn was_refused(&self) -> bool {
        self.kind == ErrorKind::Rejected
    }
}

pub fn from_api<T>(result: Result<T, ApiError>) -> Fact<T> {
    Some(result.map_err(Wait::api_unavailable))
}

pub fn from_call<T>(result: Result<T>) -> Fact<T> {
    Some(result.map_err(|failure| failure.wait))
}

impl From<Wait> for Failure {
    fn from(wait: Wait) -> Self {
        Self {
            kind: ErrorKind::Unavailable,
            wait,
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Wait::api_unavailable(error).into()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    fn source<T: std::error::Error + 'static>(failure: &Failure) -> Option<&T> {
        let error = failure.wait.cause.as_ref()?.error();
        std::iter::successors(Some(error), |it| it.source()).find_map(|it| it.downcast_ref())
    }

    #[test]
    fn a_failed_write_keeps_its_sources() {
        let error = kube::Error::ReadEvents(io::ErrorKind::BrokenPipe.into());
        let failure = Failure::of_write(ApiError::from(error).context("patch nodes a"));
        assert!(failure.wait.message.starts_with("cannot patch nodes a: "));
        assert!(source::<ApiError>(&failure).is_some());
        assert!(source::<kube::Error>(&failure).is_some());
        assert_eq!(
            source(&failure).map(io::Error::kind),
            Some(io::ErrorKind::BrokenPipe)
        );
    }

    #[test]
    fn a_failed_call_to_a_provider_keeps_its_sources() {
        let error = Error::new(ErrorKind::Unknown, "no answer");
        let error = error.caused_by(io::Error::from(io::ErrorKind::TimedOut));
        let failure = Failure::of_provider(error, Time::default());
        assert_eq!(failure.wait.message, "no answer");
        assert!(source::<Error>(&failure).is_some());
        assert_eq!(
            source(&failure).map(io::Error::kind),
            Some(io::ErrorKind::TimedOut)
        );
    }
}
