//! Logging in, and finding services in the catalog.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use reqwest::{Method, Url};
use secrecy::SecretString;
use serde::Deserialize;

use super::credentials::{Credentials, safe_url};
use super::refusal::refusal;
use crate::http::{Http, Operation};
use crate::{ErrorKind, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Nova,
    Glance,
    Neutron,
    Heat,
    Magnum,
}

impl Service {
    pub fn catalog_type(self) -> &'static str {
        match self {
            Self::Nova => "compute",
            Self::Glance => "image",
            Self::Neutron => "network",
            Self::Heat => "orchestration",
            Self::Magnum => "container-infra",
        }
    }

    /// The last part of the path, where catalogs may or may not include it.
    fn version_path(self) -> Option<&'static str> {
        match self {
            Self::Glance => Some("/v2"),
            Self::Neutron => Some("/v2.0"),
            Self::Magnum => Some("/v1"),
            Self::Nova | Self::Heat => None,
        }
    }

    /// Each service refuses the others' values.
    pub fn microversion(self) -> Option<&'static str> {
        match self {
            Self::Nova => Some("compute 2.60"),
            Self::Magnum => Some("container-infra 1.9"),
            Self::Glance | Self::Neutron | Self::Heat => None,
        }
    }
}

pub(super) struct Token {
    pub value: SecretString,
    pub renew_at: Instant,
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct TokenReply {
    token: TokenBody,
}

#[derive(Deserialize)]
struct TokenBody {
    issued_at: DateTime<Utc>,
    expires_at: DateTime<Utc>,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct CatalogEntry {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    url: String,
}

pub(super) async fn log_in(keystone: &Http, credentials: &Credentials) -> Result<Token> {
    let operation = Operation::new("OpenStack: log in", &[&credentials.secret]);
    let asked_at = Instant::now();
    let login = Some(&credentials.login);
    let reply = keystone.send(&operation, Method::POST, "auth/tokens", login, |it| it);
    let reply = reply.await?;
    if !reply.status.is_success() {
        let mut error = refusal(&operation, &reply).error;
        error.is_outage = reply.status.is_server_error();
        if error.kind == ErrorKind::Rejected {
            error.kind = ErrorKind::Credentials;
        }
        return Err(error);
    }
    let TokenReply { token } = reply.json(&operation)?;
    let value = reply.headers.get("X-Subject-Token");
    let value = value.and_then(|value| value.to_str().ok());
    let value = value.ok_or_else(|| operation.error(ErrorKind::Unknown, "no token came back"))?;
    // Both times are Keystone's, so its clock need not agree with ours.
    let life = (token.expires_at - token.issued_at).to_std();
    let life = life.unwrap_or_default().min(Duration::from_hours(24));
    Ok(Token {
        value: value.into(),
        renew_at: asked_at + life * 4 / 5,
        catalog: token.catalog,
    })
}

impl Token {
    /// The service's base URL, or what is wrong with the catalog.
    pub fn endpoint(
        &self,
        service: Service,
        credentials: &Credentials,
    ) -> std::result::Result<Url, String> {
        let (kind, interface) = (service.catalog_type(), &credentials.interface);
        let wanted = &credentials.region;
        let offered: Vec<_> = (self.catalog.iter())
            .filter(|entry| entry.kind == kind)
            .flat_map(|entry| &entry.endpoints)
            .filter(|endpoint| endpoint.interface == *interface)
            .collect();
        let regions: BTreeSet<_> = offered.iter().flat_map(|it| &it.region).collect();
        if wanted.is_none() && regions.len() > 1 {
            return Err(format!(
                "the credentials must name one of the regions {regions:?}"
            ));
        }
        let found = offered
            .iter()
            .find(|endpoint| wanted.is_none() || endpoint.region == *wanted);
        let found = found.ok_or_else(|| match wanted {
            Some(region) if !regions.is_empty() => format!(
                "the catalog has no {interface} {kind} endpoint in region {region}, only in {regions:?}"
            ),
            _ => format!("the catalog has no {interface} {kind} endpoint"),
        })?;
        let mut url = safe_url(&found.url)
            .map_err(|problem| format!("the catalog's {interface} {kind} endpoint {problem}"))?;
        if let Some(version) = service.version_path() {
            let root = url.path().trim_end_matches('/').trim_end_matches(version);
            url.set_path(&format!("{root}{version}"));
        }
        Ok(url)
    }
}
