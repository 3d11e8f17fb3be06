//! A failed call to the API server.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use kube::core::Status;
use kube_runtime::watcher;

/// Its text is complete, causes included, because conditions and Events show nothing else.
#[derive(Clone, Debug)]
pub struct ApiError {
    message: String,
    source: Option<Arc<kube::Error>>,
}

impl ApiError {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            source: None,
        }
    }

    /// The API server's answer, if it gave one.
    pub fn status(&self) -> Option<&Status> {
        match self.source.as_deref()? {
            kube::Error::Api(status) => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A failed precondition, or an object that already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// A create that was refused because the kind's CRD is being deleted. Older API servers answer
    /// 405. Newer ones answer 403 with no cause, so that only its words tell it from RBAC's refusal.
    pub fn is_kind_terminating(&self) -> bool {
        self.status().is_some_and(|status| {
            status.code == 405 || (status.code == 403 && status.message.ends_with("is terminating"))
        })
    }

    /// Whether a write was turned down, as by RBAC or an admission webhook, and so had no effect.
    pub fn is_refusal(&self) -> bool {
        let is_webhook = |it: &Status| it.message.contains("failed calling webhook");
        matches!(self.code(), Some(400 | 403 | 422)) || self.status().is_some_and(is_webhook)
    }

    pub fn context(self, operation: impl fmt::Display) -> Self {
        Self {
            message: format!("cannot {operation}: {}", self.message),
            ..self
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A derived `source` would be the `Arc`, which cannot be downcast to the error in it.
impl Error for ApiError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl PartialEq for ApiError {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message && self.status() == other.status()
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        Self {
            message: describe(&error),
            source: Some(Arc::new(error)),
        }
    }
}

impl From<watcher::Error> for ApiError {
    fn from(error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
            watcher::Error::NoResourceVersion => Self::new(error.to_string()),
        }
    }
}

/// The error and its sources on one line, without those that an outer one has already quoted.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let mut message = String::new();
    for cause in std::iter::successors(Some(error), |&it| it.source()) {
        // kube prints a refusal twice, with all its fields.
        let (text, is_last) = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => (status.message.trim().into(), true),
            _ => (cause.to_string(), false),
        };
        if message.is_empty() {
            message = text;
        } else if !message.contains(&text) {
            message = format!("{message}: {text}");
        }
        if is_last {
            break;
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_names_each_cause_once() {
        let refusal = kube::Error::Api(Status::failure("no way", "Forbidden").boxed());
        let error = ApiError::from(refusal).context("get nodes a");
        assert_eq!(describe(&error), "cannot get nodes a: no way");

        let broken = kube::Error::ReadEvents(std::io::Error::other("reset"));
        let error = ApiError {
            message: "cannot list".into(),
            source: Some(Arc::new(broken)),
        };
        let chain = describe(&error);
        assert!(chain.starts_with("cannot list: "), "{chain}");
        assert_eq!(chain.matches("reset").count(), 1, "{chain}");
    }
}
