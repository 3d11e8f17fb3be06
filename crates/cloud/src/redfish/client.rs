//! One call to one BMC: credentials, links, and what a refusal means.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder};
use secrecy::ExposeSecret;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::inventory::Entry;
use super::wire::ErrorReply;
use crate::http::{Http, Operation, Reply};
use crate::throttle::Throttle;
use crate::{Error, ErrorKind, Result};

pub struct Bmc {
    pub node: String,
    pub entry: Entry,
    http: Http,
    throttle: Mutex<Throttle>,
}

impl Bmc {
    pub fn new(node: String, entry: Entry) -> Self {
        Self {
            node,
            http: Http::new(entry.origin.clone()).trusting(entry.trust.clone()),
            entry,
            throttle: Mutex::default(),
        }
    }

    /// A failed read has changed nothing, so its error is never `Unknown`.
    pub async fn get<T: DeserializeOwned>(&self, link: &str) -> Result<T> {
        let reply = self.send(Method::GET, link, None).await;
        let read = reply.and_then(|reply| self.parse(link, &reply));
        read.map_err(|error| match error.kind {
            ErrorKind::Unknown => Error {
                kind: ErrorKind::Unavailable,
                ..error
            },
            _ => error,
        })
    }

    pub async fn post(&self, link: &str, body: &Value) -> Result<()> {
        let reply = self.send(Method::POST, link, Some(body)).await?;
        if reply.body.trim_ascii().is_empty() {
            return Ok(());
        }
        // A login page, too, comes with status 200.
        self.parse::<IgnoredAny>(link, &reply).map(drop)
    }

    /// An error about this BMC. `cause` may hold anything that it sent.
    pub fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        let (name, secrets) = (self.name(), self.secrets());
        let secrets = &secrets.each_ref().map(String::as_str);
        Operation {
            name: &name,
            secrets,
        }
        .error(kind, cause)
    }

    fn name(&self) -> String {
        let host = self.entry.origin.authority();
        format!("Redfish: node {} at {host}", self.node)
    }

    /// The password, and the form in which it travels.
    fn secrets(&self) -> [String; 2] {
        let password = self.entry.password.expose_secret();
        let login = format!("{}:{password}", self.entry.username);
        [password.into(), BASE64_STANDARD.encode(login)]
    }

    fn parse<T: DeserializeOwned>(&self, link: &str, reply: &Reply) -> Result<T> {
        serde_json::from_slice(&reply.body).map_err(|cause| {
            let cause = format!(
                "{link}: HTTP {} with an unreadable reply: {cause}",
                reply.status
            );
            self.error(ErrorKind::Unknown, &cause)
        })
    }

    /// The path that a link names on this BMC. The credentials go nowhere else.
    fn resolve(&self, link: &str) -> Result<String> {
        let origin = &self.entry.origin;
        let url = origin.join(link).ok();
        let Some(url) = url.filter(|url| url.origin() == origin.origin()) else {
            let cause = format!("the link {link} leads away from the BMC, and is not followed");
            return Err(self.error(ErrorKind::Rejected, &cause));
        };
        let path = url.path().trim_start_matches('/');
        Ok(url
            .query()
            .map_or(path.into(), |query| format!("{path}?{query}")))
    }

    async fn send(&self, method: Method, link: &str, body: Option<&Value>) -> Result<Reply> {
        let path = self.resolve(link)?;
        if let Some(pause) = self.throttle.lock().paused_for(Instant::now()) {
            let mut error = self.error(ErrorKind::Throttled, "not sent: it asked for fewer calls");
            error.retry_after = Some(pause);
            return Err(error);
        }
        let (name, secrets) = (self.name(), self.secrets());
        let operation = Operation {
            name: &name,
            secrets: &secrets.each_ref().map(String::as_str),
        };
        let prepare = |request: RequestBuilder| {
            let request = request
                .basic_auth(
                    &self.entry.username,
                    Some(self.entry.password.expose_secret()),
                )
                .header(ACCEPT, "application/json")
                .header("OData-Version", "4.0");
            match body {
                Some(body) => request.json(body),
                None => request,
            }
        };
        let reply = self.http.send(&operation, method, &path, prepare).await?;
        let (mut throttle, now) = (self.throttle.lock(), Instant::now());
        if reply.status.is_success() {
            throttle.refilled(now);
            return Ok(reply);
        }
        let mut error = self.refusal(link, &reply);
        if error.kind == ErrorKind::Throttled {
            throttle.spent(now);
            error.retry_after = throttle.paused_for(now);
        }
        Err(error)
    }

    fn refusal(&self, link: &str, reply: &Reply) -> Error {
        let explanation = serde_json::from_slice::<ErrorReply>(&reply.body).ok();
        let kind = match (reply.status.as_u16(), &explanation) {
            (401 | 403, _) => ErrorKind::Credentials,
            (429, _) => ErrorKind::Throttled,
            (408, _) => ErrorKind::Unknown,
            (409, _) | (503, Some(_)) => ErrorKind::Unavailable,
            (400..=499 | 501, _) => ErrorKind::Rejected,
            _ => ErrorKind::Unknown,
        };
        let words = explanation.map(|it| format!(": {}", it.error));
        let cause = format!("{link}: HTTP {}{}", reply.status, words.unwrap_or_default());
        self.error(kind, &cause)
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, mutated};

    use super::*;

    #[test]
    fn no_link_leads_away_from_the_bmc() {
        let list = "nodes: {a: {address: a.example, username: u, password: p}}";
        let secret = [("bmcs.yaml".into(), list.into())].into();
        let (node, entry) = super::super::inventory::read(&secret)
            .unwrap()
            .pop_first()
            .unwrap();
        let bmc = Bmc::new(node, entry);
        let origin = &bmc.entry.origin;
        let valid = [
            "/redfish/v1/Systems?$skip=2",
            "https://a.example/x",
            "//b.example/x",
        ];
        check(mutated(&valid), |link| match bmc.resolve(&link) {
            Ok(path) => {
                assert_eq!(
                    origin.join(&link).unwrap().authority().rsplit('@').next(),
                    Some("a.example")
                );
                assert!(path.bytes().all(|byte| byte.is_ascii_graphic()), "{path}");
            }
            Err(error) => assert_tame(&error.message),
        });
    }
}
