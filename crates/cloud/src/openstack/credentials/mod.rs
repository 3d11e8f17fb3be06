//! Credentials as users already have them. No error repeats a secret.

mod cloud_conf;
mod clouds_yaml;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use noderepair_api::yaml;
use reqwest::Url;
use serde_json::{Value, json};

use crate::secret::fit_for_credentials;
use crate::{Error, Result, SecretData};

/// One cloud's settings, under the names that `clouds.yaml` gives them.
type Settings = BTreeMap<String, String>;

/// Every cloud that a Secret describes.
pub(super) enum Clouds {
    Named(BTreeMap<String, Settings>),
    Single(Settings),
}

/// How to log in, and which of the catalog's endpoints to use.
pub(super) struct Credentials {
    /// Ends in `/v3`.
    pub auth_url: Url,
    /// The body of a request for a token.
    pub login: Value,
    /// The password, or the application credential's secret.
    pub secret: String,
    pub region: Option<String>,
    pub interface: String,
}

impl Clouds {
    pub fn read(secret: &SecretData) -> Result<Self> {
        if let Some(public) = text(secret, "clouds.yaml")? {
            let secure = text(secret, "secure.yaml")?;
            return clouds_yaml::parse(&public, secure.as_deref()).map(Self::Named);
        }
        match text(secret, "cloud.conf")? {
            Some(text) => cloud_conf::parse(&text).map(Self::Single),
            None => Err(Error::credentials(
                "key \"clouds.yaml\" or \"cloud.conf\" is needed, and both are missing or empty",
            )),
        }
    }

    pub fn credentials(&self, cloud: Option<&str>, has_ca: bool) -> Result<Credentials> {
        let (file, settings) = match (self, cloud) {
            (Self::Single(settings), None) => ("cloud.conf", settings),
            (Self::Single(_), Some(_)) => {
                return Err(Error::credentials(
                    "spec.provider.openstack.cloud names an entry of clouds.yaml, \
                     but the Secret has only cloud.conf",
                ));
            }
            (Self::Named(clouds), _) => ("clouds.yaml", choose(clouds, cloud)?),
        };
        Entry { file, settings }.credentials(has_ca)
    }
}

fn choose<'a>(clouds: &'a BTreeMap<String, Settings>, name: Option<&str>) -> Result<&'a Settings> {
    let chosen = match name {
        Some(name) => clouds.get(name),
        None => clouds.values().next().filter(|_| clouds.len() == 1),
    };
    chosen.ok_or_else(|| {
        let names: Vec<_> = clouds.keys().map(String::as_str).collect();
        Error::credentials(format!(
            "spec.provider.openstack.cloud must name one of the clouds in clouds.yaml: {}",
            crate::http::scrub(&names.join(", "), &[])
        ))
    })
}

struct Entry<'a> {
    file: &'static str,
    settings: &'a Settings,
}

impl Entry<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// `problem` names settings with underscores, which `cloud.conf` spells with dashes.
    fn invalid(&self, problem: &str) -> Error {
        let problem = match self.file {
            "cloud.conf" => problem.replace('_', "-").replace("project-", "tenant-"),
            _ => problem.into(),
        };
        Error::credentials(format!("key \"{}\": {problem}", self.file))
    }

    fn require(&self, key: &str) -> Result<&str> {
        self.get(key)
            .ok_or_else(|| self.invalid(&format!("{key} is missing")))
    }

    fn credentials(&self, has_ca: bool) -> Result<Credentials> {
        let mut auth_url = safe_url(self.require("auth_url")?)
            .map_err(|problem| self.invalid(&format!("auth_url {problem}")))?;
        let root = auth_url.path().trim_end_matches('/');
        let root = root.trim_end_matches("/v3").trim_end_matches("/v2.0");
        auth_url.set_path(&format!("{root}/v3"));

        let unverified = self.get("verify").is_some_and(|it| !is_true(it))
            || self.get("insecure").is_some_and(is_true);
        if unverified && !has_ca && auth_url.scheme() == "https" {
            return Err(self.invalid(
                "it turns off TLS verification, which is always on; \
                 remove that setting, or put the cloud's CA in the Secret's key ca.crt",
            ));
        }
        let interface = self.get("interface").unwrap_or("public").to_lowercase();
        let interface = interface.trim_end_matches("url");
        if !["public", "internal", "admin"].contains(&interface) {
            return Err(self.invalid("the endpoint interface must be public, internal or admin"));
        }
        let (login, secret) = self.login()?;
        Ok(Credentials {
            auth_url,
            login: json!({ "auth": login }),
            secret: secret.into(),
            region: self.get("region_name").map(Into::into),
            interface: interface.into(),
        })
    }

    fn login(&self) -> Result<(Value, &str)> {
        let is_application = |key: &String| key.starts_with("application_credential");
        let by_application = match self.get("auth_type").map(str::to_lowercase).as_deref() {
            None => self.settings.keys().any(is_application),
            Some("password" | "v3password") => false,
            Some("v3applicationcredential" | "applicationcredential") => true,
            Some(_) => {
                return Err(self.invalid("auth_type must be password or v3applicationcredential"));
            }
        };
        if by_application {
            let secret = self.require("application_credential_secret")?;
            let credential = match self.get("application_credential_name") {
                Some(name) if self.get("application_credential_id").is_none() => {
                    json!({"name": name, "user": self.user()?, "secret": secret})
                }
                _ => json!({"id": self.require("application_credential_id")?, "secret": secret}),
            };
            // It carries its own scope, and Keystone refuses any other.
            let identity = json!({
                "methods": ["application_credential"],
                "application_credential": credential,
            });
            return Ok((json!({ "identity": identity }), secret));
        }
        let (mut user, password) = (self.user()?, self.require("password")?);
        user["password"] = password.into();
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        let login = json!({"identity": identity, "scope": self.scope()?});
        Ok((login, password))
    }

    fn user(&self) -> Result<Value> {
        match (self.get("user_id"), self.get("username")) {
            (Some(id), _) => Ok(json!({ "id": id })),
            (None, Some(name)) => Ok(json!({"name": name, "domain": self.domain("user_domain")})),
            (None, None) => Err(self.invalid(
                "username, user_id or application_credential_id is needed, and all are missing",
            )),
        }
    }

    fn scope(&self) -> Result<Value> {
        if let Some(id) = self.get("trust_id") {
            return Ok(json!({"OS-TRUST:trust": {"id": id}}));
        }
        if let Some(id) = self.get("project_id") {
            return Ok(json!({"project": {"id": id}}));
        }
        let missing = "project_id, project_name or trust_id is needed, and all are missing";
        let name = self.get("project_name");
        let name = name.ok_or_else(|| self.invalid(missing))?;
        Ok(json!({"project": {"name": name, "domain": self.domain("project_domain")}}))
    }

    fn domain(&self, own: &str) -> Value {
        let named = [own, "domain", "default_domain"]
            .into_iter()
            .flat_map(|prefix| [(prefix, "id"), (prefix, "name")])
            .find_map(|(prefix, by)| Some(json!({ by: self.get(&format!("{prefix}_{by}"))? })));
        named.unwrap_or_else(|| json!({"id": "default"}))
    }
}

/// A URL to which a password or a token may be sent.
pub(super) fn safe_url(text: &str) -> std::result::Result<Url, &'static str> {
    fit_for_credentials(Url::parse(text).map_err(|_| "is not a URL")?)
}

pub(super) fn is_true(text: &str) -> bool {
    ["true", "yes", "on", "1"].contains(&text.trim().to_lowercase().as_str())
}

/// The one name of a setting, whichever file and spelling it comes in.
fn setting_name(key: &str) -> String {
    let key = key.trim().to_lowercase().replace('-', "_");
    match key.as_str() {
        "region" => "region_name".into(),
        "endpoint_type" | "os_endpoint_type" => "interface".into(),
        "tls_insecure" => "insecure".into(),
        "user_name" => "username".into(),
        "default_domain" => "default_domain_id".into(),
        _ => key.replace("tenant_", "project_"),
    }
}

/// A file's text with plain line ends, unless it is blank.
fn text(secret: &SecretData, key: &str) -> Result<Option<String>> {
    let text = yaml::text(secret.get(key).map(Vec::as_slice).unwrap_or_default());
    let text = text.map_err(|error| Error::credentials(format!("key \"{key}\": {error}")))?;
    let text = text.replace("\r\n", "\n");
    Ok(Some(text.replace('\r', "\n")).filter(|text| !text.trim().is_empty()))
}
