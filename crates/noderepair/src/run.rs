//! `noderepair run`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use futures::future::LocalBoxFuture;
use noderepair_api::Duration;
use noderepair_cleanup::CleanupController;
use noderepair_drain::DrainController;
use noderepair_health::{self as health, Retention};
use noderepair_lifecycle::controller;
use noderepair_machine::MachineController;
use noderepair_pods::reboot;
use noderepair_provisioning::{Backends, Machines, health_report, matching, scheduled_events};
use noderepair_repair::Controller as RepairController;
use noderepair_runtime::{Election, Kube, Replica, side_by_side};
use noderepair_teardown::etcd::Credentials;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::{connect, logging, serve};

#[derive(clap::Args)]
pub struct Options {
    /// The operator's own namespace, which holds its Secrets and its Lease.
    #[arg(long, env = "POD_NAMESPACE", default_value = "noderepair")]
    namespace: String,
    /// Where to serve /healthz, /readyz and /metrics.
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// How log lines are written. RUST_LOG sets their level.
    #[arg(long, value_enum, default_value = "text")]
    log_format: logging::Format,
    /// Act only while holding the Lease, so that several replicas can run.
    #[arg(long, default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set)]
    leader_elect: bool,
    /// The node that this process runs on. It hands the lead over before that node is repaired.
    #[arg(long, env = "NODE_NAME")]
    node_name: Option<String>,
    /// How long a leader that has stopped renewing its Lease is waited for.
    #[arg(long, default_value = "15s")]
    lease_duration: Duration,
    /// The Secret with etcd's client credentials: ca.crt, tls.crt, tls.key, and for an external etcd, endpoints.
    #[arg(long, default_value = "etcd")]
    etcd_secret: String,
    /// A folder with etcd's client credentials, in place of the Secret.
    #[arg(long, conflicts_with = "etcd_secret")]
    etcd_cert_dir: Option<PathBuf>,
    /// The image of the pods that reboot nodes from inside. By default, that of the operator's own pod.
    #[arg(long)]
    reboot_image: Option<String>,
    /// The namespace of those pods, whose Pod Security level must be privileged. By default, the operator's.
    #[arg(long, value_parser = crate::commands::name)]
    reboot_namespace: Option<String>,
    /// How long each watch runs. One that stays silent 5s past this is started again.
    #[arg(long, default_value = "30s")]
    watch_period: Duration,
    /// How often each set's machines are listed, to find those that belong to nothing, and those with
    /// scheduled events.
    #[arg(long, default_value = "10m")]
    leak_scan_interval: Duration,
    /// How long the repairs that the operator opened are kept after they end.
    #[arg(long, default_value = "720h")]
    history_age: Duration,
    /// How many of the repairs that the operator opened are kept after they end.
    #[arg(long, default_value_t = 500)]
    history_count: usize,
}

pub async fn run(choice: &connect::Choice, options: Options) -> anyhow::Result<()> {
    ensure!(
        (Duration::seconds(1)..=Duration::seconds(290)).contains(&options.watch_period),
        "--watch-period must be from 1s to 290s"
    );
    ensure!(
        (Duration::seconds(3)..=Duration::minutes(60)).contains(&options.lease_duration),
        "--lease-duration must be from 3s to 1h"
    );
    ensure!(
        options.leak_scan_interval >= Duration::seconds(1),
        "--leak-scan-interval must be at least 1s"
    );
    logging::start(options.log_format);
    let listener = TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (client, namespace) = (connect::client(choice).await?, options.namespace);
    let kube = Kube::new(client, namespace.clone(), options.watch_period.to_std());
    let replica = Replica {
        identity: options.leader_elect.then(Election::new_identity),
        node: options.node_name,
        ..Replica::default()
    };
    let cluster = connect::cluster(&kube, replica);
    let election = Election::new(cluster.clone(), &kube, options.lease_duration.to_std());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace, "starting");

    let controllers = async {
        let secret = Credentials::Secret(options.etcd_secret);
        let etcd = options.etcd_cert_dir.map_or(secret, Credentials::Folder);
        let reboot = reboot::Settings {
            namespace: options.reboot_namespace.unwrap_or(namespace),
            image: options.reboot_image,
        };
        let machines = Machines::new(cluster.clone(), Backends::connect(&kube, etcd, reboot));
        let retention = Retention {
            age: options.history_age,
            count: options.history_count,
        };
        let leak_scans = options.leak_scan_interval;
        let loops: Vec<LocalBoxFuture<()>> = vec![
            Box::pin(health::controller(cluster.clone(), machines.clone()).run()),
            Box::pin(health::run_probes(cluster.clone(), kube.clone())),
            Box::pin(health::run_pruning(cluster.clone(), retention)),
            Box::pin(noderepair_nodeset::record_members(
                cluster.clone(),
                kube.clone(),
            )),
            Box::pin(noderepair_notifications::run(cluster.clone(), kube.clone())),
            Box::pin(health_report::run(cluster.clone(), machines.clone())),
            Box::pin(matching::run(cluster.clone(), machines.clone())),
            Box::pin(scheduled_events::run(
                cluster.clone(),
                machines.clone(),
                leak_scans.to_std(),
            )),
            Box::pin(controller::<RepairController>(cluster.clone(), machines.clone()).run()),
            Box::pin(controller::<DrainController>(cluster.clone(), machines.clone()).run()),
            Box::pin(controller::<MachineController>(cluster.clone(), machines.clone()).run()),
            Box::pin(controller::<CleanupController>(cluster.clone(), machines.clone()).run()),
            Box::pin(noderepair_nodeset::controller(cluster.clone(), machines, leak_scans).run()),
        ];
        side_by_side(loops).await;
    };
    let elect = async {
        match &election {
            Some(election) => election.run().await,
            None => std::future::pending().await,
        }
    };
    // Every intent is stored before its call, so stopping between any two instructions is safe.
    let result = tokio::select! {
        watched = kube.watch(cluster.clone()) => watched.context("the watches have stopped"),
        () = elect => Ok(()),
        () = controllers => Ok(()),
        served = serve::serve(listener, cluster.clone()) => served.context("cannot serve the probes"),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    if let Some(election) = &election {
        election.resign().await;
    }
    result
}
