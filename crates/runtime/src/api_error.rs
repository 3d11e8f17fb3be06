//! A failed call to the API server.

use std::sync::Arc;

use kube::core::Status;

/// Its text is complete, causes included, because conditions and Events show nothing else.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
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

    pub fn context(self, operation: impl std::fmt::Display) -> Self {
        Self {
            message: format!("cannot {operation}: {}", self.message),
            ..self
        }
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

fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.trim().into();
    }
    let mut message = error.to_string();
    let mut source = std::error::Error::source(error);
    while let Some(cause) = source {
        let text = cause.to_string();
        if !message.contains(&text) {
            message = format!("{message}: {text}");
        }
        source = cause.source();
    }
    message
}
