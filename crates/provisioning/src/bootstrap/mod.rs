//! The user data by which a launched machine joins the cluster.

mod certificates;
mod cloud_config;
mod cluster_info;
mod k3s;
mod kubeadm_config;
mod prerequisites;
mod stored;
mod token;
mod upload;

use std::time::Instant;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use noderepair_api::{
    CustomBootstrap, K3sBootstrap, KubeadmBootstrap, Reason, Role, SecretRef, Template,
};
use noderepair_fleet::{Severity, Wait, skew};
use noderepair_runtime::ApiError;
use noderepair_runtime::Kube;
use noderepair_teardown::etcd::Etcd;
use parking_lot::Mutex;
use secrecy::SecretString;

use crate::Failure;
use certificates::Certificates;
use cluster_info::ClusterInfo;
use prerequisites::Newcomer;
pub use prerequisites::{Release, oldest_server};
use stored::Stored;
use token::Tokens;

/// Fixed, so that a NodeSet cannot hand a machine some other key, such as a provider's token.
const USER_DATA_KEY: &str = "userData";
/// In custom user data. It means nothing to a shell, Helm or Jinja.
const VERSION_PLACEHOLDER: &str = "@KUBERNETES_VERSION@";

/// Why a machine could not join, and what would mend that. Never holds a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct BootstrapError {
    pub message: String,
    source: Option<ApiError>,
}

impl BootstrapError {
    pub fn new(message: String) -> Self {
        Self {
            message,
            source: None,
        }
    }

    fn caused_by(self, source: &ApiError) -> Self {
        Self {
            source: Some(source.clone()),
            ..self
        }
    }
}

type Result<T, E = BootstrapError> = std::result::Result<T, E>;

impl From<BootstrapError> for Failure {
    fn from(error: BootstrapError) -> Self {
        let wait = Wait::failed(
            Severity::Stalled,
            Reason::BootstrapUnusable,
            "usable bootstrap data",
            error,
        );
        wait.back_off().into()
    }
}

/// One machine that is about to be launched.
#[derive(Clone, Copy, Debug)]
pub struct Join<'a> {
    pub machine_name: &'a str,
    /// 20 characters of `[a-z0-9]`, unique to the launch. Not a secret.
    pub launch_token: &'a str,
    /// When the machine's permission to join runs out.
    pub expires: DateTime<Utc>,
}

/// Makes user data, and the bootstrap tokens that it needs.
#[async_trait]
pub trait Bootstrap: Send + Sync {
    /// Verifies, changing nothing, that user data could be made.
    async fn check(&self, template: &Template, depth: Depth) -> Result<()>;

    /// Verifies, changing nothing, that the cluster is prepared for a machine of this template.
    async fn check_prerequisites(
        &self,
        template: &Template,
        etcd: &dyn Etcd,
        oldest_server: Option<Release>,
    ) -> Result<(), Failure>;

    /// The machine's user data. Repeating the call keeps its token and certificate key, and
    /// extends the token's life.
    async fn user_data(&self, template: &Template, join: &Join<'_>) -> Result<SecretString>;

    /// Deletes that launch's bootstrap token, if there is one.
    async fn revoke(&self, launch_token: &str) -> Result<()>;

    /// The version in kubeadm's ClusterConfiguration, if it is the one that the operator wrote.
    async fn written_version(&self) -> Result<Option<String>>;

    async fn set_version(&self, by: &str, version: &str) -> Result<()>;
}

pub(crate) struct Bootstrapper {
    client: kube::Client,
    namespace: String,
    tokens: Tokens,
    /// The etcd that the members were last found new enough for, and when.
    welcomed: Mutex<Option<(Newcomer, Instant)>>,
}

enum Method<'a> {
    Kubeadm(&'a KubeadmBootstrap),
    K3s(&'a K3sBootstrap),
    Custom(&'a CustomBootstrap),
}

/// How far a check goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Read,
    /// Also sends its writes as dry runs.
    Rehearse,
}

#[async_trait]
impl Bootstrap for Bootstrapper {
    async fn check(&self, template: &Template, depth: Depth) -> Result<()> {
        match method(template)? {
            Method::Kubeadm(kubeadm) => {
                let cluster = ClusterInfo::read(&self.client).await?;
                let certificates = self.certificates(template.role, kubeadm, &cluster).await?;
                if depth == Depth::Read {
                    return Ok(());
                }
                if certificates.is_some() {
                    upload::rehearse(&self.client).await?;
                }
                self.tokens.check().await
            }
            Method::K3s(k3s) => self.k3s(template, k3s).await.map(drop),
            Method::Custom(custom) => self.custom(template, custom).await.map(drop),
        }
    }

    async fn check_prerequisites(
        &self,
        template: &Template,
        etcd: &dyn Etcd,
        oldest_server: Option<Release>,
    ) -> Result<(), Failure> {
        if template.role == Role::Worker {
            return Ok(());
        }
        self.check_control_plane(template, etcd, oldest_server)
            .await
    }

    async fn user_data(&self, template: &Template, join: &Join<'_>) -> Result<SecretString> {
        match method(template)? {
            Method::Kubeadm(kubeadm) => {
                let cluster = ClusterInfo::read(&self.client).await?;
                let certificates = self.certificates(template.role, kubeadm, &cluster).await?;
                let version = self.version(template).await?;
                if template.role == Role::ControlPlane && template.version.is_some() {
                    kubeadm_config::set_version(&self.client, join.machine_name, &version).await?;
                }
                let token = self.tokens.ensure(join).await?;
                let key = match certificates {
                    Some(certificates) => {
                        Some(upload::publish(&self.client, &certificates, &token).await?)
                    }
                    None => None,
                };
                let node = cloud_config::Node {
                    name: join.machine_name,
                    version: &version,
                    taints: &template.taints,
                };
                cloud_config::render(kubeadm, &cluster, &node, &token.text, key)
            }
            Method::K3s(k3s) => self.k3s(template, k3s).await?.render(join.machine_name),
            Method::Custom(custom) => self.custom(template, custom).await,
        }
    }

    async fn revoke(&self, launch_token: &str) -> Result<()> {
        self.tokens.revoke(launch_token).await
    }

    async fn written_version(&self) -> Result<Option<String>> {
        kubeadm_config::written_version(&self.client).await
    }

    async fn set_version(&self, by: &str, version: &str) -> Result<()> {
        kubeadm_config::set_version(&self.client, by, version).await
    }
}

impl Bootstrapper {
    pub fn new(kube: &Kube) -> Self {
        Self {
            tokens: Tokens::new(kube.client.clone()),
            client: kube.client.clone(),
            namespace: kube.namespace.clone(),
            welcomed: Mutex::default(),
        }
    }

    /// The version to join with: it begins with `v1.`, and is safe in a shell command.
    async fn version(&self, template: &Template) -> Result<String> {
        let version = match &template.version {
            Some(version) => format!("v{}", version.trim_start_matches('v')),
            None => cluster_info::server_version(&self.client).await?,
        };
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "+-.".contains(it);
        if skew::minor(&version).is_some() && version.chars().all(is_plain) {
            return Ok(version);
        }
        Err(BootstrapError::new(format!(
            "{version:?} is not a Kubernetes version; set template.version"
        )))
    }

    async fn custom(&self, template: &Template, custom: &CustomBootstrap) -> Result<SecretString> {
        let version = self.version(template).await?;
        let fill = |text: &str| text.replace(VERSION_PLACEHOLDER, &version).into();
        match (&custom.user_data, &custom.user_data_secret_ref) {
            (Some(user_data), None) => Ok(fill(user_data)),
            (None, Some(secret)) => {
                let content = format!("the key {USER_DATA_KEY}");
                let stored = self.stored(secret, &content).await?;
                stored.text(USER_DATA_KEY).map(fill)
            }
            _ => Err(BootstrapError::new(
                "template.bootstrap.custom must set exactly one of: userData, userDataSecretRef"
                    .into(),
            )),
        }
    }

    /// What a machine of this role must be handed beyond its token.
    async fn certificates(
        &self,
        role: Role,
        kubeadm: &KubeadmBootstrap,
        cluster: &ClusterInfo,
    ) -> Result<Option<Certificates>> {
        if role == Role::Worker {
            return Ok(None);
        }
        let Some(secret) = &kubeadm.certificates_secret_ref else {
            let why =
                "the role ControlPlane needs template.bootstrap.kubeadm.certificatesSecretRef";
            return Err(BootstrapError::new(why.into()));
        };
        let content = "the cluster's shared certificates";
        let stored = self.stored(secret, content).await?;
        let (_, configuration) = kubeadm_config::read(&self.client).await?;
        Certificates::verified(&stored, &configuration, &cluster.ca_hashes).map(Some)
    }

    async fn k3s<'a>(
        &self,
        template: &Template,
        k3s: &'a K3sBootstrap,
    ) -> Result<k3s::Installation<'a>> {
        let content = "the keys token and url";
        let stored = self.stored(&k3s.secret_ref, content).await?;
        let version = self.version(template).await?;
        k3s::Installation::new(k3s, template.role, &template.taints, &stored, version)
    }

    async fn stored(&self, secret: &SecretRef, content: &str) -> Result<Stored> {
        Stored::read(&self.client, &self.namespace, &secret.name, content).await
    }
}

fn method(template: &Template) -> Result<Method<'_>> {
    let bootstrap = &template.bootstrap;
    match (&bootstrap.kubeadm, &bootstrap.k3s, &bootstrap.custom) {
        (Some(kubeadm), None, None) => Ok(Method::Kubeadm(kubeadm)),
        (None, Some(k3s), None) => Ok(Method::K3s(k3s)),
        (None, None, Some(custom)) => Ok(Method::Custom(custom)),
        _ => Err(BootstrapError::new(
            "template.bootstrap must set exactly one of: kubeadm, k3s, custom".into(),
        )),
    }
}
