//! What a call is for, and what its errors must not reveal.

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};

use super::scrub;
use crate::{Error, ErrorKind};

/// Calls that fail together. Each lane backs off by itself, so that no launch holds up a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Read,
    Change,
    Launch,
    /// Console logs, which no repair needs.
    Log,
}

impl Lane {
    pub fn of(method: &Method) -> Self {
        if method == Method::GET {
            Self::Read
        } else {
            Self::Change
        }
    }
}

#[derive(Clone)]
pub(crate) struct Operation {
    /// Such as "OpenStack: stop server 42".
    pub name: String,
    pub lane: Lane,
    /// Set where one client calls several services, of which one may fail alone.
    pub service: &'static str,
    secrets: Vec<SecretString>,
}

impl Operation {
    pub fn new(name: impl Into<String>, secrets: &[&str]) -> Self {
        let (name, secrets) = (name.into(), secrets.iter().map(|&it| it.into()).collect());
        Self {
            name,
            lane: Lane::Read,
            service: "",
            secrets,
        }
    }

    pub fn in_lane(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }

    pub fn at(self, service: &'static str) -> Self {
        Self { service, ..self }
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
