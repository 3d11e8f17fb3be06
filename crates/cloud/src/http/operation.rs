//! What a call is for, and what its errors must not reveal.

use secrecy::{ExposeSecret, SecretString};

use super::scrub;
use crate::{Error, ErrorKind};

#[derive(Clone)]
pub(crate) struct Operation {
    /// Such as "OpenStack: stop server 42".
    name: String,
    secrets: Vec<SecretString>,
}

impl Operation {
    pub fn new(name: impl Into<String>, secrets: &[&str]) -> Self {
        let (name, secrets) = (name.into(), secrets.iter().map(|&it| it.into()).collect());
        Self { name, secrets }
    }

    pub fn hiding(mut self, secret: &str) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// Makes text from a reply fit to show.
    pub fn scrub(&self, text: &str) -> String {
        let secrets: Vec<_> = self.secrets.iter().map(|it| it.expose_secret()).collect();
        scrub(text, &secrets)
    }

    /// An error of this operation. `cause` may hold anything that the provider sent.
    pub fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, format!("{}: {}", self.name, self.scrub(cause)))
    }
}
