//! One call to the cluster that holds the Machines, in whichever version it serves them.

use std::collections::HashMap;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use noderepair_api::yaml;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::error::root_cause;
use crate::http::{
    Answer, Failure, Lane, MAX_REPLY_BYTES, Operation, Reply, TOTAL_TIMEOUT, path_of,
};
use crate::throttle::{Allowance, Throttle};
use crate::{Environment, Error, ErrorKind, Result, SecretData, secret};

pub const CORE: &str = "cluster.x-k8s.io";
/// The code for an object that does not exist, of a kind that does.
pub const NOT_FOUND: &str = "NotFound";
pub const KEY: &str = "kubeconfig";
/// The newest first.
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];

type Places = HashMap<String, (String, String)>;

pub struct Client {
    kubeconfig: Option<Kubeconfig>,
    cluster: OnceCell<kube::Client>,
    secrets: Vec<SecretString>,
    throttle: Throttle,
    version: Mutex<Option<&'static str>>,
    /// For each spec's scope, the namespace and name under which a provider ID was last listed.
    pub known: Mutex<HashMap<String, Places>>,
}

/// A collection, or something in it.
pub struct Place<'a> {
    pub group: &'a str,
    pub namespace: Option<&'a str>,
    /// The plural, and then any name and subresource.
    pub path: &'a [&'a str],
}

#[derive(Deserialize)]
struct Discovery {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

impl Client {
    pub fn new(secret: &SecretData, environment: &Environment) -> Result<Self> {
        let kubeconfig = (!secret.is_empty())
            .then(|| read_kubeconfig(secret))
            .transpose()?;
        let users = kubeconfig
            .iter()
            .flat_map(|it| &it.auth_infos)
            .filter_map(|it| it.auth_info.as_ref());
        let secrets = users
            .flat_map(|it| [&it.token, &it.password, &it.client_key_data])
            .flatten()
            .cloned()
            .collect();
        Ok(Self {
            cluster: OnceCell::new_with(
                environment.cluster.clone().filter(|_| kubeconfig.is_none()),
            ),
            kubeconfig,
            secrets,
            throttle: Throttle::default(),
            version: Mutex::default(),
            known: Mutex::default(),
        })
    }

    pub fn has_kubeconfig(&self) -> bool {
        self.kubeconfig.is_some()
    }

    pub fn operation(&self, purpose: &str) -> Operation {
        let secrets: Vec<_> = self.secrets.iter().map(|it| it.expose_secret()).collect();
        Operation::new(
            format!("Cluster API: {}", crate::http::scrub(purpose, &secrets)),
            &secrets,
        )
    }

    /// Makes text from a successful reply fit to show.
    pub fn scrub(&self, text: &str) -> String {
        self.operation("").scrub(text)
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        purpose: &str,
        method: Method,
        place: Place<'_>,
        query: &str,
        body: Option<Value>,
    ) -> Answer<T> {
        let mut path = vec!["apis", place.group, self.version().await?];
        path.extend(
            place
                .namespace
                .into_iter()
                .flat_map(|it| ["namespaces", it]),
        );
        path.extend(place.path);
        let operation = self.operation(purpose).in_lane(Lane::of(&method));
        let path = path_of(&path)
            .ok_or_else(|| operation.error(ErrorKind::Rejected, "a name is empty"))?;
        self.send(&operation, method, &format!("/{path}?{query}"), body)
            .await
    }

    async fn version(&self) -> Result<&'static str> {
        if let Some(version) = *self.version.lock() {
            return Ok(version);
        }
        let operation = self.operation("find its version");
        let served = self
            .send::<Discovery>(&operation, Method::GET, &format!("/apis/{CORE}"), None)
            .await;
        let served = served.map_err(|it| it.error.without_effect())?;
        let version = VERSIONS
            .into_iter()
            .find(|known| served.versions.iter().any(|it| it.version == *known));
        *self.version.lock() = version;
        version.ok_or_else(|| {
            operation.error(
                ErrorKind::Credentials,
                "the cluster serves neither v1beta2 nor v1beta1",
            )
        })
    }

    async fn send<T: DeserializeOwned>(
        &self,
        operation: &Operation,
        method: Method,
        uri: &str,
        body: Option<Value>,
    ) -> Answer<T> {
        self.throttle
            .admit(operation, "the API server is overloaded")?;
        let cluster = self.cluster.get_or_try_init(|| self.connect()).await;
        let cluster = cluster.map_err(|cause| {
            operation.error(
                ErrorKind::Credentials,
                &format!("cannot use the kubeconfig: {cause}"),
            )
        })?;
        let format = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let exchange = async {
            let body = body
                .map(|it| it.to_string().into_bytes())
                .unwrap_or_default();
            let request = Request::builder()
                .method(method)
                .uri(uri)
                .header(CONTENT_TYPE, format)
                .body(body.into())?;
            let (head, body) = cluster.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES)
                .collect()
                .await?
                .to_bytes()
                .into();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Reply {
                status: head.status,
                reason: None,
                headers: head.headers,
                body,
            })
        };
        let reply = match tokio::time::timeout(TOTAL_TIMEOUT, exchange).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(format!(
                "the reply is larger than {} MiB",
                MAX_REPLY_BYTES >> 20
            )),
            Ok(Err(cause)) => Err(root_cause(&*cause)),
            Err(_) => Err(format!("no answer within {TOTAL_TIMEOUT:?}")),
        };
        crate::calls::count(reply.as_ref().ok().map(|it| it.status));
        let reply = reply.map_err(|cause| operation.error(ErrorKind::Unknown, &cause))?;
        let answer = reply.success_or(|it| self.refusal(operation, it));
        Ok(self
            .throttle
            .note(operation, answer, Allowance::Untold)?
            .json(operation)?)
    }

    /// The error is only text, which can be scrubbed, since it may quote the kubeconfig.
    async fn connect(&self) -> std::result::Result<kube::Client, String> {
        let kubeconfig = self.kubeconfig.clone().ok_or("there is none")?;
        let config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.map_err(|cause| cause.to_string())?;
        // Only the caller knows whether a change may be sent twice.
        config.default_retry = false;
        config
            .try_into()
            .map_err(|cause: kube::Error| cause.to_string())
    }

    fn refusal(&self, operation: &Operation, reply: &Reply) -> Failure {
        let status: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let (code, is_about_object) =
            (reply.status.as_u16(), status["details"]["name"].is_string());
        if code == 404 && !is_about_object {
            // An upgrade may have ended the version.
            *self.version.lock() = None;
            return operation
                .error(
                    ErrorKind::Credentials,
                    "the cluster does not serve that kind; is it the management cluster?",
                )
                .into();
        }
        let Some(message) = status["message"].as_str() else {
            return reply.unexplained(operation).into();
        };
        let kind = match code {
            401 | 403 => ErrorKind::Credentials,
            409 => ErrorKind::Conflict,
            429 => ErrorKind::Throttled,
            400..500 => ErrorKind::Rejected,
            _ => ErrorKind::Unknown,
        };
        Failure {
            error: operation.error(kind, message),
            code: status["reason"]
                .as_str()
                .filter(|_| code < 500)
                .map(Into::into),
        }
    }
}

/// A kubeconfig can run programs and send the operator's own files, so it must hold all that it needs.
fn read_kubeconfig(secret: &SecretData) -> Result<Kubeconfig> {
    let invalid = |problem: &str| Error::credentials(format!("key \"{KEY}\": {problem}"));
    let bytes = secret.get(KEY).map(Vec::as_slice).unwrap_or_default();
    let config = yaml::document::<Kubeconfig>(bytes).map_err(|it| invalid(&it.to_string()))?;
    let config = config.ok_or_else(|| invalid("it is missing or empty"))?;
    for user in config
        .auth_infos
        .iter()
        .filter_map(|it| it.auth_info.as_ref())
    {
        if user.exec.is_some() || user.auth_provider.is_some() {
            return Err(invalid(
                "exec and auth-provider are not allowed; use a token or a client certificate",
            ));
        }
        if user.token_file.is_some()
            || user.client_certificate.is_some()
            || user.client_key.is_some()
        {
            return Err(invalid(
                "it must name no file; make it with kubectl config view --flatten",
            ));
        }
    }
    for cluster in config.clusters.iter().filter_map(|it| it.cluster.as_ref()) {
        if cluster.certificate_authority.is_some() {
            return Err(invalid(
                "it must name no file; make it with kubectl config view --flatten",
            ));
        }
        secret::parse_endpoint(
            cluster.server.as_deref().unwrap_or_default(),
            KEY,
            "https://management.example.com:6443",
        )?;
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_runs_nothing_and_reads_no_file() {
        let read = |cluster: &str, user: &str| {
            let text = format!(
                "\u{feff}clusters: [{{name: c, cluster: {{{cluster}}}}}]\r\nusers: [{{name: u, user: {{{user}}}}}]\r\n"
            );
            read_kubeconfig(&[(KEY.into(), text.into())].into()).map(drop)
        };
        let server = "server: 'https://m.example'";
        assert_eq!(read(server, "token: hush"), Ok(()));
        for (cluster, user, expected) in [
            (server, "exec: {command: hush}", "not allowed"),
            (server, "auth-provider: {name: hush}", "not allowed"),
            (server, "tokenFile: /hush", "no file"),
            (server, "client-key: /hush", "no file"),
            ("certificate-authority: /hush", "", "no file"),
            ("server: 'http://hush.example'", "", "https://"),
            (server, "token: [hush", "line 2"),
        ] {
            let error = read(cluster, user).unwrap_err().message;
            assert!(
                error.contains(expected) && !error.contains("hush"),
                "{error}"
            );
        }
    }
}
