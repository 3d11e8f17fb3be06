//! Fault injection and call logs, shared by the cloud and the operator's API proxy.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::serve::{hang_up, is_hang_up};
use crate::wait::eventually;

/// What goes wrong with a call.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Refused with this HTTP status and error code (for Kubernetes, reason).
    Error(u16, &'static str),
    /// Refused with 429; from the cloud, with the headers of an exhausted allowance.
    RateLimited,
    /// Takes effect, and the connection closes with no reply.
    LostReply,
    /// Never takes effect. It hangs until the fault is cleared, and then the connection closes.
    HangBefore,
    /// Takes effect, and the reply is held back until the fault is cleared.
    HangAfter,
    /// Takes no effect, and is answered 200 with a body that is not JSON.
    Garbage,
    /// Takes effect, and 8 MiB of blanks follow the reply, which leaves it valid JSON or XML.
    Oversized,
    /// Takes no effect, and is answered 200 with blanks that never end, as fast as they are read.
    Flood,
    /// The same, with a blank now and then.
    Trickle,
    /// Takes effect, and the reply's body is rewritten.
    Forged(&'static dyn Forger),
}

/// Rewrites replies, for [`Fault::Forged`].
pub trait Forger: std::fmt::Debug + Sync {
    /// What is sent in place of `body`.
    fn forge(&self, body: &str) -> String;
}

impl Fault {
    /// Applies to the calls that match a pattern (see [`Call::matches`]), until cleared.
    pub fn on(self, pattern: &str) -> Rule {
        Rule {
            fault: self,
            pattern: pattern.into(),
            skip: 0,
            times: usize::MAX,
        }
    }
}

/// A fault and the calls that it strikes.
#[derive(Clone, Debug)]
pub struct Rule {
    fault: Fault,
    pattern: String,
    skip: usize,
    times: usize,
}

impl Rule {
    /// Strikes only this many calls.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Lets this many matching calls through first.
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }
}

/// A rule in force. Dropping the handle leaves it in force.
#[derive(Clone)]
pub struct Injected {
    pattern: String,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Progress {
    hits: usize,
    cleared: bool,
}

impl Injected {
    /// How many calls have been struck.
    pub fn hits(&self) -> usize {
        self.progress.borrow().hits
    }

    /// Waits until a call has been struck, and has taken effect if it is going to.
    pub async fn arrived(&self) -> Result<()> {
        eventually(&format!("a call to {}", self.pattern), async || {
            Ok(self.hits() > 0)
        })
        .await
    }

    /// Ends the fault, and lets go of the calls that it holds.
    pub fn clear(&self) {
        self.progress
            .send_modify(|progress| progress.cleared = true);
    }

    fn hit(&self) {
        self.progress.send_modify(|progress| progress.hits += 1);
    }

    async fn cleared(&self) {
        let _ = self
            .progress
            .subscribe()
            .wait_for(|progress| progress.cleared)
            .await;
    }
}

/// A request that was received.
#[derive(Clone, Debug)]
pub struct Call {
    /// When it arrived.
    pub at: Instant,
    /// Its HTTP method.
    pub method: Method,
    /// Its path; for the cloud, without `/v1`.
    pub path: String,
    /// Its query string, undecoded.
    pub query: String,
    /// The HTTP status of the reply, once there is one.
    pub status: Option<u16>,
}

impl Call {
    /// Whether this opens a Kubernetes watch.
    pub fn is_watch(&self) -> bool {
        asks_for_watch(&self.query)
    }

    /// Matches a pattern such as `POST /servers/*/actions/reset`. The method may also be `*`,
    /// `WRITE` (anything but GET), `WATCH`, or `READ` (a GET that is no watch). In the path, `*`
    /// stands for one segment and `**` for any number. With no path, every path matches.
    pub fn matches(&self, pattern: &str) -> bool {
        let (method, path) = pattern.split_once(' ').unwrap_or((pattern, "/**"));
        let method_matches = match method {
            "*" => true,
            "WRITE" => self.method != Method::GET,
            "WATCH" => self.is_watch(),
            "READ" => self.method == Method::GET && !self.is_watch(),
            exact => self.method == exact,
        };
        method_matches && glob(&segments(path), &segments(&self.path))
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mark = if self.query.is_empty() { "" } else { "?" };
        let status = self
            .status
            .map_or("no reply".into(), |status| status.to_string());
        write!(
            formatter,
            "{} {}{mark}{}: {status}",
            self.method, self.path, self.query
        )
    }
}

pub(crate) fn asks_for_watch(query: &str) -> bool {
    query
        .split('&')
        .any(|pair| pair == "watch=true" || pair == "watch=1")
}

pub(crate) fn segments(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|segment| !segment.is_empty())
        .collect()
}

fn glob(pattern: &[&str], path: &[&str]) -> bool {
    match (pattern, path) {
        ([], []) => true,
        (["**", rest @ ..], _) => (0..=path.len()).any(|skipped| glob(rest, &path[skipped..])),
        ([expected, rest @ ..], [actual, tail @ ..]) => {
            (*expected == "*" || expected == actual) && glob(rest, tail)
        }
        _ => false,
    }
}

async fn rewritten(response: Response, rewrite: impl FnOnce(&str) -> String) -> Response {
    let (mut head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    head.headers.remove(CONTENT_LENGTH);
    if head.status == StatusCode::NO_CONTENT {
        head.status = StatusCode::OK;
    }
    Response::from_parts(head, rewrite(&String::from_utf8_lossy(&body)).into())
}

fn endless(bytes: usize, pause: Duration) -> Response {
    let chunks = futures::stream::repeat(()).then(move |()| async move {
        tokio::time::sleep(pause).await;
        Ok::<_, Infallible>(" ".repeat(bytes))
    });
    Response::new(Body::from_stream(chunks))
}

/// The calls that a server receives: their log, and the faults that await them.
#[derive(Clone, Default)]
pub(crate) struct Traffic {
    rules: Arc<Mutex<Vec<(Rule, Injected)>>>,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Traffic {
    /// Puts a rule in force. Where several match a call, the earliest wins.
    pub fn inject(&self, rule: Rule) -> Injected {
        let injected = Injected {
            pattern: rule.pattern.clone(),
            progress: watch::Sender::default(),
        };
        self.rules.lock().push((rule, injected.clone()));
        injected
    }

    /// The calls so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.calls
            .lock()
            .iter()
            .filter(|call| call.matches(pattern))
            .cloned()
            .collect()
    }

    /// Logs a call and answers it by `effect`, unless a fault steps in. `refuse` words an error
    /// in the server's own format.
    pub(crate) async fn answer(
        &self,
        method: &Method,
        uri: &http::Uri,
        effect: impl Future<Output = Response>,
        refuse: impl FnOnce(StatusCode, Option<&str>) -> Response,
    ) -> Response {
        let call = Call {
            at: Instant::now(),
            method: method.clone(),
            path: uri.path().into(),
            query: uri.query().unwrap_or_default().into(),
            status: None,
        };
        let struck = self.strike(&call);
        let index = {
            let mut calls = self.calls.lock();
            calls.push(call);
            calls.len() - 1
        };
        let response = match struck {
            None => Some(effect.await),
            Some((fault, injected)) => {
                let response = match fault {
                    Fault::Error(status, code) => {
                        let status = StatusCode::from_u16(status);
                        Some(refuse(
                            status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
                            Some(code),
                        ))
                    }
                    Fault::RateLimited => Some(refuse(StatusCode::TOO_MANY_REQUESTS, None)),
                    Fault::Garbage => {
                        Some(([(CONTENT_TYPE, "text/html")], "<html>").into_response())
                    }
                    Fault::Oversized => {
                        let pad = |body: &str| body.to_owned() + &" ".repeat(8 << 20);
                        Some(rewritten(effect.await, pad).await)
                    }
                    Fault::Flood => Some(endless(1 << 20, Duration::ZERO)),
                    Fault::Trickle => Some(endless(1, Duration::from_millis(200))),
                    Fault::Forged(forger) => {
                        Some(rewritten(effect.await, |body| forger.forge(body)).await)
                    }
                    Fault::HangBefore => None,
                    Fault::HangAfter => Some(effect.await),
                    Fault::LostReply => {
                        effect.await;
                        None
                    }
                };
                injected.hit();
                if matches!(fault, Fault::HangBefore | Fault::HangAfter) {
                    injected.cleared().await;
                }
                response
            }
        };
        let reply = response.as_ref().filter(|it| !is_hang_up(it));
        self.calls.lock()[index].status = reply.map(|it| it.status().as_u16());
        response.unwrap_or_else(hang_up)
    }

    fn strike(&self, call: &Call) -> Option<(Fault, Injected)> {
        for (rule, injected) in self.rules.lock().iter_mut() {
            if rule.times == 0 || injected.progress.borrow().cleared || !call.matches(&rule.pattern)
            {
                continue;
            }
            if rule.skip > 0 {
                rule.skip -= 1;
                continue;
            }
            rule.times -= 1;
            return Some((rule.fault, injected.clone()));
        }
        None
    }
}
