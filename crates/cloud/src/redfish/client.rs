//! One call to one BMC: credentials, links, and what a refusal means.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{Method, RequestBuilder, Url};
use secrecy::ExposeSecret;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use url::Position;

use super::inventory::Entry;
use super::wire::ErrorReply;
use crate::http::{Failure, Http, Lane, Operation, Reply};
use crate::throttle::{Allowance, Throttle};
use crate::{Error, ErrorKind, Result};

const MOST_REDIRECTS: usize = 3;

pub struct Bmc {
    pub node: String,
    pub entry: Entry,
    http: Http,
    throttle: Throttle,
    operation: Operation,
}

impl Bmc {
    pub fn new(node: String, entry: Entry) -> Self {
        let name = format!("Redfish: node {node} at {}", entry.origin.authority());
        let password = entry.password.expose_secret();
        // The form in which the password travels.
        let login = BASE64_STANDARD.encode(format!("{}:{password}", entry.username));
        Self {
            operation: Operation::new(name, &[password, &login]),
            http: Http::new(entry.origin.clone(), entry.trust.clone()).returning_redirects(),
            throttle: Throttle::default(),
            node,
            entry,
        }
    }

    /// A failed read has changed nothing, so its error is never `Unknown`.
    pub async fn get<T: DeserializeOwned>(&self, link: &str) -> Result<T> {
        let reply = self.send(Method::GET, link, None).await;
        let read = reply.and_then(|reply| self.parse(link, &reply));
        read.map_err(Error::without_effect)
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
        self.operation.error(kind, cause)
    }

    fn parse<T: DeserializeOwned>(&self, link: &str, reply: &Reply) -> Result<T> {
        serde_json::from_slice(&reply.body).map_err(|cause| {
            let cause = format!("{link}: {}", reply.unreadable(cause));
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
        let path = &url[Position::BeforePath..Position::AfterQuery];
        Ok(path.trim_start_matches('/').into())
    }

    async fn send(&self, method: Method, link: &str, body: Option<&Value>) -> Result<Reply> {
        let mut path = self.resolve(link)?;
        let operation = &self.operation.clone().in_lane(Lane::of(&method));
        self.throttle.admit(operation, "it asked for fewer calls")?;
        let password = self.entry.password.expose_secret();
        let prepare = |request: RequestBuilder| {
            request
                .basic_auth(&self.entry.username, Some(password))
                .header(ACCEPT, "application/json")
                .header("OData-Version", "4.0")
        };
        for _ in 0..=MOST_REDIRECTS {
            let reply = self
                .http
                .send(operation, method.clone(), &path, body, prepare);
            let reply = reply.await?;
            let Some(moved_to) = self.redirect(&method, &path, &reply) else {
                let answer = reply.success_or(|it| self.refusal(&method, link, it));
                return Ok(self.throttle.note(operation, answer, Allowance::Untold)?);
            };
            path = self.resolve(moved_to.as_str())?;
        }
        let cause = format!("{link}: more than {MOST_REDIRECTS} redirects");
        Err(self.error(ErrorKind::Rejected, &cause))
    }

    /// Where to send the same request again. After a POST, 302 and 303 may mean that it was done.
    fn redirect(&self, method: &Method, path: &str, reply: &Reply) -> Option<Url> {
        let status = reply.status.as_u16();
        let has_moved = matches!(
            (status, method),
            (301 | 307 | 308, _) | (302 | 303, &Method::GET)
        );
        let location = reply.headers.get(LOCATION).filter(|_| has_moved)?;
        let asked = self.entry.origin.join(&format!("/{path}")).ok()?;
        asked.join(location.to_str().ok()?).ok()
    }

    fn refusal(&self, method: &Method, link: &str, reply: &Reply) -> Failure {
        let explanation = serde_json::from_slice::<ErrorReply>(&reply.body).ok();
        let kind = match (reply.status.as_u16(), &explanation) {
            (401 | 403, _) => ErrorKind::Credentials,
            (429, _) => ErrorKind::Throttled,
            (408, _) => ErrorKind::Unknown,
            (423, _) => ErrorKind::Locked,
            (409, _) if method == Method::POST => ErrorKind::Conflict,
            (409, _) | (503, Some(_)) => ErrorKind::Unavailable,
            (400..=499 | 501, _) => ErrorKind::Rejected,
            _ => ErrorKind::Unknown,
        };
        let words = explanation.map(|it| format!(": {}", it.error));
        let cause = format!("{link}: HTTP {}{}", reply.status, words.unwrap_or_default());
        self.error(kind, &cause).into()
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, mutated};

    use super::*;

    #[test]
    fn no_link_leads_away_from_the_bmc() {
        let list = "nodes: {a: {address: a.example, username: u, password: p}}";
        let (node, entry) = super::super::inventory::parse(list.as_bytes())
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
