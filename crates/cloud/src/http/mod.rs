//! The HTTP client under every provider: bounded in time and size, with no redirect and no retry.

mod failure;
mod operation;
mod pages;
mod path;

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

pub(crate) use crate::scrub::scrub;
pub(crate) use crate::trust::Trust;
pub(crate) use failure::{Answer, Failure, found};
pub(crate) use operation::{Lane, Operation};
pub(crate) use pages::Pages;
pub(crate) use path::path_of;

use crate::error::root_cause;
use crate::secret::is_loopback;
use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const TOTAL_TIMEOUT: Duration = Duration::from_secs(15);
/// Short, because a change sent down a connection that has silently died has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
pub(crate) const MAX_REPLY_BYTES: usize = 4 << 20;

/// Calls below one base URL.
pub(crate) struct Http {
    base: Url,
    timeout: Duration,
    trust: Trust,
    returns_redirects: bool,
    /// Built on first use, since that reads the system's CA certificates.
    client: OnceCell<Client>,
}

/// A complete answer.
pub(crate) struct Reply {
    pub status: StatusCode,
    /// What the status line says, if that is not the usual text.
    pub reason: Option<String>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(base: Url, trust: Trust) -> Self {
        Self {
            base,
            timeout: TOTAL_TIMEOUT,
            trust,
            returns_redirects: false,
            client: OnceCell::new(),
        }
    }

    /// For a caller that decides for itself which redirects to follow.
    pub fn returning_redirects(self) -> Self {
        Self {
            returns_redirects: true,
            ..self
        }
    }

    /// Sends one request, to which `prepare` adds credentials, query and any body but `json`.
    pub async fn send(
        &self,
        operation: &Operation,
        method: Method,
        path: &str,
        json: Option<&Value>,
        prepare: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply> {
        let failed = |error| self.transport_error(operation, error);
        let client = self.client.get_or_try_init(|| async { self.build() });
        let url = format!("{}/{path}", self.base.as_str().trim_end_matches('/'));
        let mut request = prepare(client.await.map_err(failed)?.request(method, url));
        if let Some(json) = json {
            request = request.json(json);
        }
        let response = request.send().await;
        crate::calls::count(response.as_ref().ok().map(reqwest::Response::status));
        let mut response = response.map_err(failed)?;

        let status = response.status();
        if status.is_redirection() && !self.returns_redirects {
            let cause = format!("HTTP {status}: redirects are not followed; check the endpoint");
            return Err(operation.error(ErrorKind::Unknown, &cause));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                let cause = format!("the reply is larger than {} MiB", MAX_REPLY_BYTES >> 20);
                return Err(operation.error(ErrorKind::Unknown, &cause));
            }
            body.extend_from_slice(&chunk);
        }
        let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
        Ok(Reply {
            status,
            reason: reason.map(|it| String::from_utf8_lossy(it.as_bytes()).into()),
            headers: std::mem::take(response.headers_mut()),
            body,
        })
    }

    fn build(&self) -> reqwest::Result<Client> {
        // Fails only if a provider is installed already, which serves as well.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is what kube uses"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("noderepair/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(self.timeout)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        if is_loopback(&self.base) || self.base.scheme() == "http" {
            // A proxy would carry plain-text credentials off this host.
            builder = builder.no_proxy();
        }
        if self.base.scheme() == "http" {
            // Works on a host that has no CA certificates.
            builder = builder.tls_certs_only([]);
        }
        match &self.trust {
            Trust::System => builder.build(),
            Trust::Anyone => builder.tls_danger_accept_invalid_certs(true).build(),
            Trust::Only(authorities) => builder.tls_certs_only(authorities.clone()).build(),
        }
    }

    fn transport_error(&self, operation: &Operation, error: reqwest::Error) -> Error {
        let host = self.base.authority();
        let error = error.without_url();
        let cause = root_cause(&error);
        let (kind, text) = if error.is_connect() || error.is_builder() {
            let text = format!("cannot connect to {host}: {cause}");
            (ErrorKind::Unavailable, text)
        } else if error.is_timeout() {
            let text = format!("no answer from {host} within {:?}", self.timeout);
            (ErrorKind::Unknown, text)
        } else {
            let text = format!("the answer from {host} broke off: {cause}");
            (ErrorKind::Unknown, text)
        };
        operation.error(kind, &text).caused_by(error)
    }
}

impl Reply {
    /// The reply if it is a success, or else what `refusal` makes of it.
    pub fn success_or<C>(self, refusal: impl FnOnce(&Self) -> Failure<C>) -> Answer<Self, C> {
        if self.status.is_success() {
            return Ok(self);
        }
        let mut failure = refusal(&self);
        failure.error.is_outage |= self.status.is_server_error();
        Err(failure)
    }

    pub fn json<T: DeserializeOwned>(&self, operation: &Operation) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|cause| operation.error(ErrorKind::Unknown, &self.unreadable(cause)))
    }

    pub fn unreadable(&self, cause: impl std::fmt::Display) -> String {
        format!("HTTP {} with an unreadable reply: {cause}", self.status)
    }

    pub fn numeric_header(&self, name: &str) -> Option<u64> {
        self.headers.get(name)?.to_str().ok()?.parse().ok()
    }

    /// The error for a failure whose body is not the API's own. It may come from any proxy on the
    /// way, so few statuses prove anything, and the body is not shown.
    pub fn unexplained(&self, operation: &Operation) -> Error {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => ErrorKind::Credentials,
            StatusCode::TOO_MANY_REQUESTS => ErrorKind::Throttled,
            _ => ErrorKind::Unknown,
        };
        let cause = format!("HTTP {}, with no error code from the API", self.status);
        operation.error(kind, &cause)
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;

    /// Calls a port that this test owns, and that accepts connections only if `listening`.
    async fn call_silent_port(listening: bool, timeout: Duration) -> Error {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let base = format!("http://{}", socket.local_addr().unwrap());
        let _listener = if listening {
            Some(socket.listen(1).unwrap())
        } else {
            None
        };
        let http = Http {
            timeout,
            ..Http::new(base.parse().unwrap(), Trust::System)
        };
        let operation = Operation::new("poke", &[]);
        let reply = http.send(&operation, Method::POST, "x", None, |request| request);
        reply.await.err().unwrap()
    }

    #[tokio::test]
    async fn a_refused_connection_had_no_effect() {
        let error = call_silent_port(false, TOTAL_TIMEOUT).await;
        assert_eq!(error.kind, ErrorKind::Unavailable);
        assert!(error.message.starts_with("poke: cannot connect"), "{error}");
        assert!(std::error::Error::source(&error).is_some());
    }

    #[tokio::test]
    async fn silence_leaves_the_outcome_unknown() {
        let error = call_silent_port(true, Duration::from_millis(200)).await;
        assert_eq!(error.kind, ErrorKind::Unknown);
        assert!(error.message.starts_with("poke: no answer"), "{error}");
    }
}
