//! Provider errors, sorted by what the caller may conclude from them.

use std::sync::Arc;

use noderepair_api::conditions::shorten;

use crate::scrub::scrub;

const LONGEST_MESSAGE: usize = 1000;

pub type Result<T> = std::result::Result<T, Error>;

/// A failed provider call. Its text is complete, and never holds a credential.
#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    /// Names the operation and gives the provider's own words, bounded in length.
    pub message: String,
    /// How long the provider wants to be left alone.
    pub retry_after: Option<std::time::Duration>,
    /// Not scrubbed, so never an error that may quote a reply or a Secret.
    pub source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// The provider answered that it is failing, as with a 5xx status.
    pub(crate) is_outage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The Secret or the settings are unusable, or the provider refuses the credentials.
    Credentials,
    /// The provider ID is malformed or belongs to another provider.
    ForeignId,
    /// The allowance of calls is spent.
    Throttled,
    /// Not now: the service is busy, or could not be reached at all.
    Unavailable,
    /// The state of the machine, or of a launch's location, forbids the action. That may pass.
    Conflict,
    /// A lock or protection, which somebody has put on the machine, forbids the action.
    Locked,
    /// The location has no such machine to give.
    SoldOut,
    /// A launch is refused for want of room that deleting one of the project's machines frees.
    NoRoom,
    /// A launch is refused for a quota that deleting the machine which it replaces would not ease.
    OverQuota,
    /// Refused for a reason that waiting does not mend, such as an unknown image.
    Rejected,
    /// No usable answer came. The call may or may not have taken effect.
    Unknown,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            // Even the operation may be named after something that the provider has named.
            message: shorten(&message.into(), LONGEST_MESSAGE),
            retry_after: None,
            source: None,
            is_outage: false,
        }
    }

    pub(crate) fn credentials(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Credentials, message)
    }

    pub(crate) fn foreign_id(provider_id: &str, problem: &str) -> Self {
        let message = format!("providerID \"{}\" {problem}", scrub(provider_id, &[]));
        Self::new(ErrorKind::ForeignId, message)
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// For the failure of a step that changes nothing, however it ends.
    pub(crate) fn without_effect(self) -> Self {
        match self.kind {
            ErrorKind::Unknown => self.with_kind(ErrorKind::Unavailable),
            _ => self,
        }
    }

    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self {
            source: Some(Arc::new(source)),
            ..self
        }
    }

    /// Whether the call is known to have changed nothing.
    pub fn had_no_effect(&self) -> bool {
        self.kind != ErrorKind::Unknown
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// A derived `source` would be the `Arc`, which cannot be downcast to the error in it.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message, self.retry_after)
            == (other.kind, &other.message, other.retry_after)
    }
}

/// The outer errors of a chain say only that something failed.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
