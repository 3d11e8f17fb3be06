//! One call to the Proxmox API: its endpoints, its token, and what a refusal means.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use reqwest::header::AUTHORIZATION;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::http::{Answer, Failure, Http, Lane, Operation, Reply, path_of, scrub};
use crate::throttle::{Allowance, Throttle};
use crate::{Error, ErrorKind, Result, SecretData, secret};

/// The code of a call that was to be forwarded to a host, and could not be.
pub const NO_ROUTE: &str = "no route to the host";
const ROOT: &str = "/api2/json";

pub type Params<'a> = &'a [(&'a str, &'a str)];

pub struct Client {
    endpoints: Vec<Http>,
    /// Grows by one to pass over an endpoint.
    preferred: AtomicUsize,
    token: SecretString,
    pub throttle: Throttle,
    /// By each VM's ID and name. It only says where to look: a VM is read again before it counts.
    pub known: Mutex<HashMap<(u32, String), Known>>,
    /// Held during a clone. It has the tasks that outlasted their call, by launch token.
    pub cloning: tokio::sync::Mutex<HashMap<String, String>>,
}

#[derive(Clone)]
pub struct Known {
    pub uuid: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Data<T> {
    data: T,
}

impl Client {
    pub fn new(secret: &SecretData) -> Result<Self> {
        let token = secret::token(secret, "token")?;
        let token = token.expose_secret().trim_start_matches("PVEAPIToken=");
        if !token
            .split_once('=')
            .is_some_and(|(id, value)| id.contains('@') && id.contains('!') && !value.is_empty())
        {
            return Err(secret::invalid(
                "token",
                "must have the form user@realm!name=secret",
            ));
        }
        let trust = secret::trust(secret)?;
        let mut endpoints = Vec::new();
        for text in secret::required(secret, "endpoint")?
            .replace(',', " ")
            .split_whitespace()
        {
            let mut url =
                secret::parse_endpoint(text, "endpoint", "https://pve1.example.com:8006")?;
            url.set_path(&format!(
                "{}{ROOT}",
                url.path().trim_end_matches('/').trim_end_matches(ROOT)
            ));
            endpoints.push(Http::new(url, trust.clone()));
        }
        if endpoints.is_empty() {
            return Err(secret::invalid("endpoint", "holds no URL"));
        }
        Ok(Self {
            endpoints,
            preferred: AtomicUsize::new(0),
            token: token.into(),
            throttle: Throttle::default(),
            known: Mutex::default(),
            cloning: tokio::sync::Mutex::default(),
        })
    }

    fn secret(&self) -> &str {
        self.token
            .expose_secret()
            .split_once('=')
            .unwrap_or_default()
            .1
    }

    /// Makes text from a successful reply fit to show.
    pub fn scrub(&self, text: &str) -> String {
        scrub(text, &[self.secret()])
    }

    pub fn operation(&self, purpose: &str) -> Operation {
        Operation::new(
            format!("Proxmox: {}", self.scrub(purpose)),
            &[self.secret()],
        )
    }

    pub fn error(&self, kind: ErrorKind, purpose: &str, cause: &str) -> Error {
        self.operation(purpose).error(kind, cause)
    }

    /// Has the next call go to another host, which may see more of the cluster.
    pub fn pass_over_endpoint(&self) {
        self.preferred.fetch_add(1, Ordering::Relaxed);
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        purpose: &str,
        path: &[&str],
        query: Params<'_>,
    ) -> Answer<T> {
        self.call(purpose, Method::GET, path, query).await
    }

    /// A DELETE with a body is refused.
    pub async fn call<T: DeserializeOwned>(
        &self,
        purpose: &str,
        method: Method,
        path: &[&str],
        params: Params<'_>,
    ) -> Answer<T> {
        let has_body = [Method::POST, Method::PUT].contains(&method);
        let prepare = |request: RequestBuilder| {
            if has_body {
                request.form(params)
            } else {
                request.query(params)
            }
        };
        self.send(purpose, method, path, prepare).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        purpose: &str,
        method: Method,
        path: &[&str],
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Answer<T> {
        let lane = if path.ends_with(&["clone"]) {
            Lane::Launch
        } else {
            Lane::of(&method)
        };
        let operation = self.operation(purpose).in_lane(lane);
        let path = path_of(path).ok_or_else(|| {
            operation.error(ErrorKind::Unavailable, "a name in its path is empty")
        })?;
        self.throttle
            .admit(&operation, "the API's rate limit is spent")?;
        let header = format!("PVEAPIToken={}", self.token.expose_secret());
        let (first, mut tried) = (self.preferred.load(Ordering::Relaxed), 0);
        let reply = loop {
            let endpoint = &self.endpoints[first.wrapping_add(tried) % self.endpoints.len()];
            let prepare = |request: RequestBuilder| prepare(request.header(AUTHORIZATION, &header));
            tried += 1;
            match endpoint
                .send(&operation, method.clone(), &path, None, prepare)
                .await
            {
                Ok(reply) => break reply,
                Err(error) => {
                    self.preferred
                        .store(first.wrapping_add(tried), Ordering::Relaxed);
                    if !error.had_no_effect() || tried == self.endpoints.len() {
                        return Err(error.into());
                    }
                }
            }
        };
        let answer = reply.success_or(|reply| refusal(&operation, reply));
        let reply = self.throttle.note(&operation, answer, Allowance::Untold)?;
        Ok(reply.json::<Data<T>>(&operation)?.data)
    }
}

/// Older versions give their reason only in the status line.
fn refusal(operation: &Operation, reply: &Reply) -> Failure {
    let (status, body) = (
        reply.status.as_u16(),
        serde_json::from_slice::<Value>(&reply.body).unwrap_or_default(),
    );
    let is_own = body.get("data").is_some() || status >= 595;
    let said = body["message"].as_str().or(reply.reason.as_deref());
    let Some(said) = said
        .or((status == 595).then_some(NO_ROUTE))
        .filter(|_| is_own)
    else {
        return reply.unexplained(operation).into();
    };
    let mut text = said.trim().to_owned();
    for (field, problem) in body["errors"].as_object().into_iter().flatten() {
        text += &format!(" {field}: {}", problem.as_str().unwrap_or_default().trim());
    }
    let kind = match status {
        401 | 403 => ErrorKind::Credentials,
        429 => ErrorKind::Throttled,
        400 => ErrorKind::Rejected,
        500 => kind_of(&text).unwrap_or(ErrorKind::Unavailable),
        595 => ErrorKind::Unavailable,
        _ => ErrorKind::Unknown,
    };
    Failure {
        error: operation.error(kind, &format!("HTTP {status}: {text}")),
        code: if status == 595 {
            Some(NO_ROUTE.into())
        } else {
            (status <= 500).then_some(text)
        },
    }
}

/// Most failures, of requests and of tasks alike, are told only in words.
pub fn kind_of(words: &str) -> Option<ErrorKind> {
    let kinds: [(&[&str], _); 6] = [
        (
            &[
                "can't lock file",
                "no quorum",
                "cluster not ready",
                "configuration file",
            ],
            ErrorKind::Unavailable,
        ),
        (&["is locked", "protection mode"], ErrorKind::Locked),
        (
            &[
                "not running",
                "already running",
                "is running",
                "is paused",
                "already exists",
            ],
            ErrorKind::Conflict,
        ),
        (
            &["no space left", "insufficient free space", "out of space"],
            ErrorKind::NoRoom,
        ),
        (&["timeout", "timed out"], ErrorKind::Unknown),
        (
            &[
                "does not exist",
                "no such",
                "can't clone",
                "can't upload",
                "does not support",
                "not supported",
                "is disabled",
                "not available",
            ],
            ErrorKind::Rejected,
        ),
    ];
    let words = words.to_lowercase();
    kinds
        .iter()
        .find(|(signs, _)| signs.iter().any(|it| words.contains(it)))
        .map(|it| it.1)
}
