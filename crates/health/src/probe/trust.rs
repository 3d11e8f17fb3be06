//! Whom a probe believes, and what it may tell them.
//!
//! A token, its CA and its server name come from one Secret, under keys that neither a provider's
//! nor a service account's Secret has. So no edit of a NodeSet can pair a token with another CA,
//! or send one that was not meant for probes.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use noderepair_api::{EndpointRule, EndpointTls, Scheme};
use noderepair_runtime::{ApiError, Kube, bounded};
use reqwest::Certificate;
use reqwest::header::HeaderValue;

const CA: &str = "probe-ca.crt";
const TOKEN: &str = "probe-token";
const SERVER_NAME: &str = "probe-server-name";
/// Kubernetes publishes this ConfigMap in every namespace.
const CLUSTER_CA: &str = "kube-root-ca.crt";

/// Only a verified connection has room for a token.
pub(super) enum Trust {
    Plain,
    Unverified {
        server_name: Option<String>,
    },
    Verified {
        roots: Vec<Certificate>,
        server_name: Option<String>,
        authorization: Option<HeaderValue>,
    },
}

pub(super) enum Unusable {
    /// The API server gave no answer.
    Unread(String),
    Wrong(String),
}

impl Trust {
    pub async fn read(kube: &Kube, rule: &EndpointRule) -> Result<Self, Unusable> {
        let tls = rule.tls.clone().unwrap_or_default();
        if let Some(flaw) = token_flaw(rule.scheme, &tls) {
            return Err(Unusable::Wrong(flaw.into()));
        }
        if rule.scheme == Scheme::Http {
            return Ok(Self::Plain);
        }
        if tls.insecure_skip_verify {
            return Ok(Self::Unverified {
                server_name: tls.server_name,
            });
        }
        let (client, namespace) = (kube.client.clone(), &kube.namespace);
        if let Some(secret) = &tls.secret_ref {
            let shown = format!("Secret {namespace}/{}", secret.name);
            let secret = bounded(Api::<Secret>::namespaced(client, namespace).get(&secret.name))
                .await
                .map_err(|error| unread(&shown, &error))?;
            return Self::from_secret(&secret, &tls)
                .map_err(|flaw| Unusable::Wrong(format!("{shown} {flaw}")));
        }
        let shown = format!("ConfigMap {namespace}/{CLUSTER_CA}");
        let map = bounded(Api::<ConfigMap>::namespaced(client, namespace).get(CLUSTER_CA))
            .await
            .map_err(|error| unread(&shown, &error))?;
        let roots = map.data.and_then(|data| certificates(data.get("ca.crt")?));
        let missing = || Unusable::Wrong(format!("{shown} has no PEM certificate under ca.crt"));
        Ok(Self::Verified {
            roots: roots.ok_or_else(missing)?,
            server_name: tls.server_name,
            authorization: None,
        })
    }

    fn from_secret(secret: &Secret, tls: &EndpointTls) -> Result<Self, String> {
        let text = |key: &str| {
            let value = str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()?;
            Some(value.trim()).filter(|value| !value.is_empty())
        };
        let roots = text(CA)
            .and_then(certificates)
            .ok_or_else(|| format!("has no PEM certificate under {CA}"))?;
        let authorization = tls.send_token.then(|| {
            text(TOKEN)
                .and_then(bearer)
                .ok_or_else(|| format!("has no one-line token under {TOKEN}"))
        });
        let server_name = tls.server_name.as_deref().or(text(SERVER_NAME));
        Ok(Self::Verified {
            roots,
            server_name: server_name.map(Into::into),
            authorization: authorization.transpose()?,
        })
    }
}

/// The schema refuses these too, but the installed one may not be this version's.
fn token_flaw(scheme: Scheme, tls: &EndpointTls) -> Option<&'static str> {
    let safe = scheme == Scheme::Https
        && !tls.insecure_skip_verify
        && tls.secret_ref.is_some()
        && tls.server_name.is_none();
    (tls.send_token && !safe).then_some(
        "sendToken needs HTTPS and secretRef, and excludes insecureSkipVerify and serverName",
    )
}

fn unread(shown: &str, error: &ApiError) -> Unusable {
    match error.code() {
        Some(404) => Unusable::Wrong(format!("{shown} does not exist")),
        Some(403) => Unusable::Wrong(format!("the operator may not read {shown}")),
        _ => Unusable::Unread(format!("cannot read {shown}: {error}")),
    }
}

fn certificates(pem: &str) -> Option<Vec<Certificate>> {
    Certificate::from_pem_bundle(pem.as_bytes())
        .ok()
        .filter(|roots| !roots.is_empty())
}

fn bearer(token: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_refused_unless_its_secret_alone_decides_who_gets_it() {
        let refused = |scheme, mut tls: serde_json::Value| {
            tls["sendToken"] = true.into();
            token_flaw(scheme, &serde_json::from_value(tls).unwrap()).is_some()
        };
        let secret = json!({"name": "probe"});
        assert!(!refused(Scheme::Https, json!({"secretRef": secret})));
        assert!(refused(Scheme::Http, json!({"secretRef": secret})));
        assert!(refused(Scheme::Https, json!({})));
        assert!(refused(
            Scheme::Https,
            json!({"secretRef": secret, "insecureSkipVerify": true})
        ));
        assert!(refused(
            Scheme::Https,
            json!({"secretRef": secret, "serverName": "other"})
        ));
    }
}
