//! One call to the Hetzner Cloud API: credentials, the rate limit, and what a refusal means.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::SemaphorePermit;

use super::wire::ErrorReply;
use crate::http::{Answer, Failure, Http, Lane, Operation, Reply, Trust, scrub};
use crate::throttle::{Allowance, Throttle};
use crate::{ErrorKind, Machine, Result, SecretData, secret};

pub(super) const NOT_FOUND: &str = "not_found";
pub(super) const MAINTENANCE: &str = "maintenance";
const DEFAULT_ENDPOINT: &str = "https://api.hetzner.cloud/v1";
const DEFAULT_HOURLY_LIMIT: u64 = 3600;
/// The share of the project's allowance that is left to its cloud controller and CSI driver.
const RESERVE_PERCENT: u64 = 1;

pub(super) struct Client {
    http: Http,
    token: SecretString,
    throttle: Throttle,
    /// The last list of the whole project, and when it was made.
    pub all_servers: Mutex<Option<(Instant, Arc<[Machine]>)>>,
    /// Held while a successor is put in a placement group, so that no other takes its place.
    pub placing: tokio::sync::Mutex<()>,
}

type Query<'a> = &'a [(&'a str, &'a str)];

impl Client {
    pub fn new(secret: &SecretData) -> Result<Self> {
        let token = secret::token(secret, "token")?;
        let endpoint = secret::endpoint(secret, "endpoint", DEFAULT_ENDPOINT)?;
        Ok(Self {
            token,
            all_servers: Mutex::default(),
            placing: tokio::sync::Mutex::default(),
            http: Http::new(endpoint, Trust::System),
            throttle: Throttle::default(),
        })
    }

    pub async fn begin_launch(&self, purpose: &str) -> Result<SemaphorePermit<'_>> {
        let operation = Operation::new(format!("Hetzner: {purpose}"), &[]);
        self.throttle.begin_launch(operation).await
    }

    pub async fn get<T>(&self, purpose: &str, path: &str, query: Query<'_>) -> Answer<T>
    where
        T: DeserializeOwned,
    {
        self.call(purpose, Method::GET, path, query, None).await
    }

    /// `purpose` says what the call is for, such as "reset server 42".
    pub async fn call<T: DeserializeOwned>(
        &self,
        purpose: &str,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Answer<T> {
        let token = self.token.expose_secret();
        let user_data = body.and_then(|body| body["user_data"].as_str());
        let secrets = [token, user_data.unwrap_or_default()];
        let lane = match (Lane::of(&method), path) {
            (Lane::Change, "servers") => Lane::Launch,
            (lane, _) => lane,
        };
        let operation = Operation::new(format!("Hetzner: {purpose}"), &secrets).in_lane(lane);
        let why = "the project's API rate limit is spent, or nearly";
        self.throttle.admit(&operation, why)?;
        let prepare = |request: RequestBuilder| request.bearer_auth(token).query(query);
        let reply = self.http.send(&operation, method, path, body, prepare);
        let reply = reply.await?;
        let left = allowance(&reply);
        let answer = reply.success_or(|reply| refusal(&operation, reply));
        Ok(self
            .throttle
            .note(&operation, answer, left)?
            .json(&operation)?)
    }

    /// Makes text from a successful reply fit to show.
    pub fn scrub(&self, text: &str) -> String {
        scrub(text, &[self.token.expose_secret()])
    }
}

/// `RateLimit-Reset` is of no use here: it tells when the allowance will be full, up to an hour
/// after the next call is allowed.
fn allowance(reply: &Reply) -> Allowance {
    let limit = reply.numeric_header("RateLimit-Limit");
    let reserve = limit.unwrap_or(DEFAULT_HOURLY_LIMIT) / 100 * RESERVE_PERCENT;
    match reply.numeric_header("RateLimit-Remaining") {
        None => Allowance::Untold,
        Some(left) if left <= reserve => Allowance::Spent,
        Some(left) if left <= 2 * reserve => Allowance::Low,
        Some(_) => Allowance::Ample,
    }
}

fn refusal(operation: &Operation, reply: &Reply) -> Failure {
    let Ok(ErrorReply { error }) = serde_json::from_slice(&reply.body) else {
        return reply.unexplained(operation).into();
    };
    let kind = kind_of(reply.status, &error.code);
    let cause = match reply.status.as_u16() {
        status @ 500.. => format!("HTTP {status}: {error}"),
        _ => error.to_string(),
    };
    let mut refused = operation.error(kind, &cause);
    // It comes with status 403.
    refused.is_outage = error.code == MAINTENANCE;
    Failure {
        error: refused,
        code: (kind != ErrorKind::Unknown).then_some(error.code),
    }
}

fn kind_of(status: StatusCode, code: &str) -> ErrorKind {
    match (status.as_u16(), code) {
        (429, _) | (_, "rate_limit_exceeded") => ErrorKind::Throttled,
        (401, _) | (_, "unauthorized" | "token_readonly" | "forbidden") => ErrorKind::Credentials,
        (_, "protected") => ErrorKind::Locked,
        // `locked` means only that an action is running.
        (_, "locked" | "conflict" | MAINTENANCE | "resource_unavailable" | "placement_error") => {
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
