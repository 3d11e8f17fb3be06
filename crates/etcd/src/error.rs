//! Why an operation failed.

use std::fmt::Display;
use std::sync::Arc;

use crate::vetting::one_line;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The credentials or an endpoint are unusable, and trying again will not help.
    #[error(transparent)]
    Config(Why),
    /// etcd did not answer, or refused. A change may have been made all the same.
    #[error(transparent)]
    Unavailable(Why),
}

/// Its text is complete and fit to show, which its source's need not be.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Why {
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Why {
    /// Worded by the root cause, since tonic's own layers say only "transport error".
    pub(crate) fn of(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        let mut root: &dyn std::error::Error = &source;
        while let Some(deeper) = root.source() {
            root = deeper;
        }
        let message = match root.downcast_ref::<tonic::Status>() {
            Some(status) => one_line(status.message()),
            None => one_line(&root.to_string()),
        };
        Self {
            message,
            source: Some(Arc::new(source)),
        }
    }

    pub(crate) fn context(self, context: impl Display) -> Self {
        Self {
            message: format!("{context}: {}", self.message),
            ..self
        }
    }
}

impl From<String> for Why {
    fn from(message: String) -> Self {
        Self {
            message,
            source: None,
        }
    }
}

impl From<&str> for Why {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}
