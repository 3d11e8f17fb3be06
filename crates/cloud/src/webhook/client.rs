//! One call to the service: the token, pauses, and what a refusal means.

use reqwest::RequestBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;

use super::contract::{ERRORS, ErrorReply, Route};
use crate::http::{Answer, Failure, Http, Lane, Operation, Reply, scrub};
use crate::throttle::{Allowance, Throttle};
use crate::{Result, SecretData, secret};

pub struct Client {
    http: Http,
    token: SecretString,
    throttle: Throttle,
}

impl Client {
    pub fn new(secret: &SecretData) -> Result<Self> {
        let endpoint = secret::required(secret, "endpoint")?;
        let endpoint = secret::parse_endpoint(endpoint, "endpoint", "https://machines.example")?;
        Ok(Self {
            http: Http::new(endpoint, secret::trust(secret)?),
            token: secret::token(secret, "token")?,
            throttle: Throttle::default(),
        })
    }

    /// `purpose` says what the call is for, such as "read machine vm://7".
    pub fn operation(&self, purpose: &str) -> Operation {
        let name = format!("Webhook: {}", scrub(purpose, &[]));
        Operation::new(name, &[self.token.expose_secret()])
    }

    pub async fn begin_launch(&self, call: &Operation) -> Result<SemaphorePermit<'_>> {
        self.throttle.begin_launch(call.clone()).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        call: &Operation,
        route: Route,
        prepare: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Answer<T> {
        let (method, path) = route.request_line();
        let call = &call.clone().in_lane(match route {
            Route::Launch => Lane::Launch,
            _ => Lane::of(&method),
        });
        let why = "the service asked for fewer calls";
        self.throttle.admit(call, why)?;
        let prepare = |request| prepare(request).bearer_auth(self.token.expose_secret());
        let reply = self.http.send(call, method, path, None, prepare).await?;
        let answer = reply.success_or(|reply| refusal(call, reply));
        Ok(self
            .throttle
            .note(call, answer, Allowance::Untold)?
            .json(call)?)
    }
}

/// A kind counts only together with its own status, which no proxy or unknown route gives by
/// accident.
fn refusal(operation: &Operation, reply: &Reply) -> Failure {
    let Ok(ErrorReply { error }) = serde_json::from_slice(&reply.body) else {
        return reply.unexplained(operation).into();
    };
    let (code, status) = (error.kind, reply.status.as_u16());
    let known = ERRORS.iter().find(|it| it.0 == code && it.1 == status);
    let kind = known.map_or_else(|| reply.unexplained(operation).kind, |it| it.2);
    let message = error.message.unwrap_or_default();
    Failure {
        error: operation.error(kind, &format!("{code} (HTTP {status}): {message}")),
        code: known.is_some().then_some(code),
    }
}
