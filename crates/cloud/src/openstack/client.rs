//! One call to a service of one cloud: its token, its endpoint and its rate limit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::SemaphorePermit;

use super::credentials::Credentials;
use super::keystone::{Service, Token, log_in};
use super::refusal::refusal;
use crate::http::{Http, Lane, Operation, Reply, Trust, path_of, scrub};
use crate::throttle::{Allowance, Throttle};
use crate::{Error, ErrorKind, Result};

type Answer<T> = crate::http::Answer<T, StatusCode>;

pub(super) struct Client {
    credentials: Credentials,
    trust: Trust,
    /// Locked during a login, so that callers who need one together share it.
    token: tokio::sync::Mutex<Option<Arc<Token>>>,
    /// The latest token, to hide in text while a login holds the lock above.
    issued: Mutex<SecretString>,
    endpoints: Mutex<HashMap<Url, Arc<Http>>>,
    throttle: Throttle,
    /// When Magnum was last asked for a lower count. Locked during that and during a health report.
    pub shrunk_at: tokio::sync::Mutex<Option<Instant>>,
}

pub(super) struct Call<'a> {
    client: &'a Client,
    service: Service,
    operation: Operation,
    method: Method,
    /// `None` if one of its names cannot be put in a URL.
    path: Option<String>,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
    microversion: Option<&'static str>,
}

impl Client {
    pub fn new(credentials: Credentials, trust: Trust) -> Self {
        Self {
            credentials,
            trust,
            token: tokio::sync::Mutex::default(),
            issued: Mutex::default(),
            endpoints: Mutex::default(),
            throttle: Throttle::default(),
            shrunk_at: tokio::sync::Mutex::default(),
        }
    }

    pub fn region(&self) -> Option<&str> {
        self.credentials.region.as_deref()
    }

    /// A GET, unless it is made a `change`.
    pub fn call(&self, service: Service, purpose: &str, path: &[&str]) -> Call<'_> {
        Call {
            client: self,
            service,
            operation: Operation::new(format!("OpenStack: {purpose}"), &[&self.credentials.secret])
                .at(service.catalog_type()),
            method: Method::GET,
            path: path_of(path),
            query: Vec::new(),
            body: None,
            microversion: service.microversion(),
        }
    }

    /// A call about Nova's servers, at a path below theirs.
    pub fn servers_call(&self, purpose: &str, path: &[&str]) -> Call<'_> {
        self.call(Service::Nova, purpose, &[&["servers"], path].concat())
    }

    pub async fn begin_launch(&self, purpose: &str) -> Result<SemaphorePermit<'_>> {
        let operation = self.servers_call(purpose, &[]).operation;
        self.throttle.begin_launch(operation).await
    }

    /// Makes text from a successful reply fit to show.
    pub fn scrub(&self, text: &str) -> String {
        let token = self.issued.lock();
        scrub(text, &[&self.credentials.secret, token.expose_secret()])
    }

    fn http(&self, base: Url) -> Arc<Http> {
        let open = |base: &Url| Arc::new(Http::new(base.clone(), self.trust.clone()));
        let mut endpoints = self.endpoints.lock();
        endpoints.entry(base).or_insert_with_key(open).clone()
    }

    async fn token(&self, refused: Option<&Arc<Token>>) -> Result<Arc<Token>> {
        let mut held = self.token.lock().await;
        held.take_if(|token| {
            Instant::now() >= token.renew_at || refused.is_some_and(|it| Arc::ptr_eq(it, token))
        });
        if let Some(token) = &*held {
            return Ok(token.clone());
        }
        let keystone = self.http(self.credentials.auth_url.clone());
        let login = log_in(&keystone, &self.credentials).await;
        // Whatever became of the login, the call that needed it was not sent.
        let token = login.map_err(Error::without_effect)?;
        *self.issued.lock() = token.value.clone();
        Ok(held.insert(Arc::new(token)).clone())
    }
}

impl Call<'_> {
    pub fn change(mut self, method: Method, body: impl Into<Option<Value>>) -> Self {
        (self.method, self.body) = (method, body.into());
        self.operation.lane = Lane::Change;
        self
    }

    pub fn launch(self, body: Value) -> Self {
        self.post_in(Lane::Launch, body)
    }

    pub fn post_in(self, lane: Lane, body: Value) -> Self {
        let mut call = self.change(Method::POST, body);
        call.operation.lane = lane;
        call
    }

    pub fn query(mut self, key: &'static str, value: impl ToString) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    pub fn microversion(mut self, version: &'static str) -> Self {
        self.microversion = Some(version);
        self
    }

    pub fn hiding(mut self, secret: &str) -> Self {
        self.operation = self.operation.hiding(secret);
        self
    }

    pub async fn read<T: DeserializeOwned>(self) -> Answer<T> {
        let reply = self.send().await?;
        Ok(self.decode(&reply)?)
    }

    /// For a reply whose body says nothing. Any other success comes from something in between.
    pub async fn answered_with(self, status: StatusCode) -> Answer<()> {
        let reply = self.send().await?;
        if reply.status == status {
            return Ok(());
        }
        let cause = format!("HTTP {}, where the API answers {status}", reply.status);
        Err(self.operation.error(ErrorKind::Unknown, &cause).into())
    }

    /// For a reply of 200 whose body says nothing, which a web page in between would fail.
    pub async fn answered_without_page(self) -> Answer<()> {
        let reply = self.send().await?;
        if !reply.body.is_empty() {
            self.decode::<Value>(&reply)?;
        }
        Ok(())
    }

    fn decode<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        let token = self.client.issued.lock().clone();
        reply.json(&self.operation.clone().hiding(token.expose_secret()))
    }

    async fn send(&self) -> Answer<Reply> {
        let throttle = &self.client.throttle;
        throttle.admit(&self.operation, "the API's rate limit is spent")?;
        throttle.note(
            &self.operation,
            self.send_logged_in().await,
            Allowance::Untold,
        )
    }

    /// A token is refused before the service sees the call, so even a change may be sent again.
    async fn send_logged_in(&self) -> Answer<Reply> {
        let mut token = self.client.token(None).await?;
        let mut reply = self.send_with(&token).await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            token = self.client.token(Some(&token)).await?;
            reply = self.send_with(&token).await?;
        }
        let operation = self.operation.clone().hiding(token.value.expose_secret());
        reply.success_or(|reply| refusal(&operation, reply))
    }

    async fn send_with(&self, token: &Token) -> Result<Reply> {
        let operation = &self.operation;
        let path = self.path.as_ref().ok_or_else(|| {
            let cause = "not sent: a name or ID in its path is empty, or only dots";
            operation.error(ErrorKind::Rejected, cause)
        })?;
        let base = token.endpoint(self.service, &self.client.credentials);
        let base = base.map_err(|cause| operation.error(ErrorKind::Credentials, &cause))?;
        let prepare = |request: RequestBuilder| {
            let request = request
                .header("X-Auth-Token", token.value.expose_secret())
                .header(ACCEPT, "application/json")
                .query(&self.query);
            match self.microversion {
                Some(version) => request.header("OpenStack-API-Version", version),
                None => request,
            }
        };
        let (http, body) = (self.client.http(base), self.body.as_ref());
        let reply = http.send(operation, self.method.clone(), path, body, prepare);
        reply.await
    }
}
