//! A failed call, as a decision needs it: what may be concluded, and what to say.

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
        let message = error.message;
        let wait = match error.kind {
            ErrorKind::Credentials => {
                Wait::stalled(Reason::ProviderCredentials, "provider credentials", message)
                    .back_off()
            }
            ErrorKind::ForeignId => {
                Wait::stalled(Reason::ProviderIdUnusable, "a usable providerID", message)
            }
            ErrorKind::NoRoom | ErrorKind::OverQuota => {
                Wait::stalled(Reason::ProviderRefused, "more quota", message).back_off()
            }
            // Asking before the pause has ended would only repeat the reads that come first.
            ErrorKind::Unavailable if error.retry_after.is_some() => {
                Wait::blocked(Reason::ProviderUnavailable, "the provider", message)
            }
            ErrorKind::Rejected | ErrorKind::Locked => {
                Wait::stalled(Reason::ProviderRefused, "the provider", message).back_off()
            }
            ErrorKind::Throttled => {
                let brief = "the provider's rate limit";
                Wait::blocked(Reason::ProviderThrottled, brief, message).back_off()
            }
            ErrorKind::Unavailable
            | ErrorKind::Conflict
            | ErrorKind::SoldOut
            | ErrorKind::Unknown => {
                Wait::blocked(Reason::ProviderUnavailable, "the provider", message).back_off()
            }
        };
        Self {
            kind: error.kind,
            wait: wait.until(error.retry_after.map(|pause| now + pause)),
        }
    }

    /// Tells a refusal, as by RBAC or by an admission webhook that is down, from an outage.
    pub fn of_write(error: ApiError) -> Self {
        let kind = match error.code() {
            Some(400 | 403 | 422) => ErrorKind::Rejected,
            Some(500) if error.to_string().contains("failed calling webhook") => {
                ErrorKind::Rejected
            }
            _ => ErrorKind::Unavailable,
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
