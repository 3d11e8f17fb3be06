//! Who may call the API server, and how they reach it.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tower::{BoxError, ServiceBuilder};

use super::pki::Authority;
use crate::rest::Rest;

pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
/// RBAC knows a ServiceAccount by this name, however it authenticated.
const OPERATOR: &str = "system:serviceaccount:noderepair:noderepair";

/// The bearer token of each identity.
pub struct Tokens {
    pub admin: String,
    pub controller_manager: String,
    pub scheduler: String,
    pub operator: String,
}

pub fn random_token() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Tokens {
    pub fn generate() -> Self {
        Self {
            admin: random_token(),
            controller_manager: random_token(),
            scheduler: random_token(),
            operator: random_token(),
        }
    }

    /// The API server's token file. The operator alone gets its rights through RBAC.
    pub fn csv(&self) -> String {
        let Self {
            admin,
            controller_manager,
            scheduler,
            operator,
        } = self;
        format!(
            "{admin},admin,1,system:masters\n\
             {controller_manager},{CONTROLLER_MANAGER},2,system:masters\n\
             {scheduler},system:kube-scheduler,3,system:masters\n\
             {operator},{OPERATOR},4\n"
        )
    }
}

/// The API server's address and the authority that signs its certificate.
pub struct Endpoint {
    pub address: SocketAddr,
    pub authority: Arc<Authority>,
    pub runtime: Handle,
}

impl Endpoint {
    /// A client that never retries. With no token it is anonymous.
    pub fn client(&self, token: Option<&str>) -> Result<Rest> {
        let mut config = kube::Config::new(format!("https://{}", self.address).parse()?);
        config.root_cert = Some(vec![self.authority.der()]);
        config.auth_info.token = token.map(Into::into);
        // kube's own client leaves Nagle's algorithm on, which holds up each new connection by 40 ms.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = config.rustls_https_connector_with_connector(tcp)?;
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .map_err(BoxError::from)
            .service(legacy::Client::builder(TokioExecutor::new()).build(tls));
        let _connections_run_here = self.runtime.enter();
        Ok(Rest(kube::Client::new(service, config.default_namespace)))
    }

    /// The `cluster` entry of a kubeconfig.
    pub fn cluster(&self) -> Value {
        json!({
            "server": format!("https://{}", self.address),
            "certificate-authority-data": BASE64_STANDARD.encode(self.authority.pem()),
        })
    }
}

pub fn kubeconfig(cluster: &Value, token: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    })
    .to_string()
}
