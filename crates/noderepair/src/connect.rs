//! The connection to the API server.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use noderepair_runtime::{Cluster, Kube, Replica, SystemClock};
use tower::{BoxError, ServiceBuilder};

/// Which cluster the process talks to.
#[derive(clap::Args)]
pub struct Choice {
    /// The kubeconfig file, in place of $KUBECONFIG, ~/.kube/config or in-cluster credentials.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, in place of its current one.
    #[arg(long, global = true)]
    context: Option<String>,
}

/// For every TLS connection of the process, and so before the first.
pub fn choose_cryptography() {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is what kube uses"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // P-384 would come first. It is slow at both ends, and a drain opens dozens of connections.
    let slow = rustls::NamedGroup::secp384r1;
    provider.kx_groups.sort_by_key(|group| group.name() == slow);
    let _already_installed = provider.install_default();
}

pub async fn client(choice: &Choice) -> anyhow::Result<Client> {
    connect(config(choice).await?).context("cannot use the cluster's credentials")
}

/// `Client::try_from` leaves Nagle's algorithm on, which delays the first request of each new
/// connection by 40 ms. So it is used only to go through a proxy.
fn connect(mut config: Config) -> kube::Result<Client> {
    // kube would retry a 429 for minutes, and a 429 is how a PodDisruptionBudget says no.
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(config.connect_timeout);
    tls.set_write_timeout(config.write_timeout);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Its caches stay empty until `kube` watches for it.
pub fn cluster(kube: &Kube, replica: Replica) -> Arc<Cluster> {
    let clock = Arc::new(SystemClock::start());
    Cluster::new(Arc::new(kube.clone()), clock, replica)
}

/// A named file or context never falls back on another cluster.
async fn config(choice: &Choice) -> anyhow::Result<Config> {
    let file = match (&choice.kubeconfig, &choice.context) {
        (Some(path), _) => Kubeconfig::read_from(path),
        (None, Some(_)) => Kubeconfig::read(),
        (None, None) => {
            let inferred = Config::infer().await;
            return inferred.context("found neither a kubeconfig nor in-cluster credentials");
        }
    };
    let options = KubeConfigOptions {
        context: choice.context.clone(),
        ..KubeConfigOptions::default()
    };
    Config::from_custom_kubeconfig(file.context("cannot read the kubeconfig")?, &options)
        .await
        .context("cannot use the kubeconfig")
}
