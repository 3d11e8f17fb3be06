//! One call to the Hetzner Cloud API: credentials, the rate limit, and what a refusal means.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::wire::ErrorReply;
use crate::http::{Failure, Http, Operation, Reply, scrub};
use crate::throttle::Throttle;
use crate::{ErrorKind, Machine, Result, SecretData, secret};

pub(super) const NOT_FOUND: &str = "not_found";
const DEFAULT_ENDPOINT: &str = "https://api.hetzner.cloud/v1";
const DEFAULT_HOURLY_LIMIT: u64 = 3600;
/// The share of the project's allowance that is left to its cloud controller and CSI driver.
const RESERVE_PERCENT: u64 = 1;

pub(crate) struct Client {
    http: Http,
    token: SecretString,
    throttle: Mutex<Throttle>,
    /// The last list of the whole project, and when it was made.
    pub(super) all_servers: Mutex<Option<(Instant, Arc<[Machine]>)>>,
}

pub(super) struct Call<'a> {
    /// What the call is for, such as "reset server 42".
    pub purpose: &'a str,
    pub method: Method,
    pub path: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    pub body: Option<&'a Value>,
}

impl<'a> Call<'a> {
    pub fn new(purpose: &'a str, method: Method, path: &'a str) -> Self {
        Self {
            purpose,
            method,
            path,
            query: &[],
            body: None,
        }
    }

    pub fn get(purpose: &'a str, path: &'a str, query: &'a [(&'a str, &'a str)]) -> Self {
        Self {
            query,
            ..Self::new(purpose, Method::GET, path)
        }
    }
}

impl Client {
    pub fn new(secret: &SecretData) -> Result<Self> {
        Ok(Self {
            token: secret::token(secret, "token")?,
            all_servers: Mutex::default(),
            http: Http::new(secret::endpoint(secret, "endpoint", DEFAULT_ENDPOINT)?),
            throttle: Mutex::default(),
        })
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
    ) -> std::result::Result<T, Failure> {
        let token = self.token.expose_secret();
        let user_data = call.body.and_then(|body| body["user_data"].as_str());
        let operation = Operation {
            name: &format!("Hetzner: {}", call.purpose),
            secrets: &[token, user_data.unwrap_or_default()],
        };
        if let Some(pause) = self.throttle.lock().paused_for(Instant::now()) {
            let cause = "not sent: the project's API rate limit is spent, or nearly";
            let mut error = operation.error(ErrorKind::Throttled, cause);
            error.retry_after = Some(pause);
            return Err(error.into());
        }

        let prepare = |request: RequestBuilder| {
            let request = request.bearer_auth(token).query(call.query);
            match call.body {
                Some(body) => request.json(body),
                None => request,
            }
        };
        let reply = self.http.send(&operation, call.method, call.path, prepare);
        let reply = reply.await?;
        if reply.status.is_success() {
            self.note_allowance(&reply, false);
            return Ok(reply.json(&operation)?);
        }

        let mut failure = refusal(&operation, &reply);
        let throttled = failure.error.kind == ErrorKind::Throttled;
        self.note_allowance(&reply, throttled);
        if throttled {
            failure.error.retry_after = self.throttle.lock().paused_for(Instant::now());
        }
        Err(failure)
    }

    /// Makes text from a successful reply fit to show.
    pub(super) fn scrub(&self, text: &str) -> String {
        scrub(text, &[self.token.expose_secret()])
    }

    /// `RateLimit-Reset` is of no use here: it tells when the allowance will be full, up to an hour
    /// after the next call is allowed.
    fn note_allowance(&self, reply: &Reply, throttled: bool) {
        let limit = reply.numeric_header("RateLimit-Limit");
        let reserve = limit.unwrap_or(DEFAULT_HOURLY_LIMIT) / 100 * RESERVE_PERCENT;
        let remaining = reply.numeric_header("RateLimit-Remaining");
        let mut throttle = self.throttle.lock();
        if throttled || remaining.is_some_and(|left| left <= reserve) {
            throttle.spent(Instant::now());
        } else if remaining.map_or(reply.status.is_success(), |left| left > 2 * reserve) {
            throttle.refilled(Instant::now());
        }
    }
}

fn refusal(operation: &Operation<'_>, reply: &Reply) -> Failure {
    let Ok(ErrorReply { error }) = serde_json::from_slice(&reply.body) else {
        return reply.unexplained(operation).into();
    };
    let kind = kind_of(reply.status, &error.code);
    Failure {
        error: operation.error(kind, &error.to_string()),
        code: (kind != ErrorKind::Unknown).then_some(error.code),
    }
}

fn kind_of(status: StatusCode, code: &str) -> ErrorKind {
    match (status.as_u16(), code) {
        (429, _) | (_, "rate_limit_exceeded") => ErrorKind::Throttled,
        (401, _) | (_, "unauthorized" | "token_readonly" | "forbidden") => ErrorKind::Credentials,
        (_, "locked" | "conflict" | "maintenance" | "resource_unavailable" | "placement_error") => {
            ErrorKind::Unavailable
        }
        (404, NOT_FOUND) => ErrorKind::Rejected,
        (408, _) | (_, NOT_FOUND | "timeout") => ErrorKind::Unknown,
        (_, "service_error" | "server_error" | "unknown_error") => ErrorKind::Unknown,
        (400..=499, _) => ErrorKind::Rejected,
        _ => ErrorKind::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_a_successful_reply_quotes_is_hidden() {
        let token = "canary-0123456789abcdef";
        let secret = [("token", token), ("endpoint", "http://127.0.0.1:1")];
        let secret = secret.map(|(key, value)| (key.into(), value.into()));
        let client = Client::new(&secret.into()).unwrap();
        let shown = client.scrub(&format!("the reset by {token} failed"));
        assert_eq!(shown, "the reset by [redacted] failed");
    }
}
