//! The API server with its etcd: the part of a sandbox that is costly to start.

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::Handle;

use super::access::{Endpoint, Tokens};
use super::etcd::Etcd;
use super::go_command;
use super::pki::{Authority, Identity};
use super::seed::Seed;
use super::topology::Topology;
use crate::host::Background;
use crate::host::network::{API_SERVER_PORT, Network};
use crate::host::process::{Daemon, Supervisor};
use crate::host::programs::{EtcdVersion, Programs};
use crate::rest::Rest;

const FLAGS: &[&str] = &[
    "--authorization-mode=RBAC",
    "--enable-bootstrap-token-auth",
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=127.15.0.0/24",
    "--service-account-issuer=noderepair-sandbox",
    "--allow-privileged",
    "--profiling=false",
    "--enable-priority-and-fairness=false",
    "--etcd-count-metric-poll-period=0",
    "--etcd-db-metric-poll-interval=0",
    "--runtime-config=autoscaling/v1=false,autoscaling/v2=false,certificates.k8s.io/v1=false,\
     flowcontrol.apiserver.k8s.io/v1=false,node.k8s.io/v1=false",
    "--disable-admission-plugins=ServiceAccount,RuntimeClass,LimitRanger,ResourceQuota",
];

pub struct ApiServer {
    // Dropped in this order: the processes before their folder, and the addresses last.
    daemon: Daemon,
    pub etcd: Arc<Etcd>,
    pub tokens: Tokens,
    pub service_accounts: Identity,
    authority: Arc<Authority>,
    background: Background,
    pub supervisor: Arc<Supervisor>,
    pub network: Network,
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        self.daemon.kill();
        // Background tasks may hold the members for a moment longer.
        self.etcd.stop();
    }
}

impl ApiServer {
    /// Returns once it is ready.
    pub async fn start(
        programs: &Programs,
        network: Network,
        topology: &Topology,
        seed: Option<&Seed>,
    ) -> Result<Self> {
        let (host, background) = (network.host(), Background::start()?);
        let supervisor = Arc::new(Supervisor::start()?);
        let founders = topology.founding_members(host);
        let etcd = Etcd::start(&supervisor, programs, host, founders, &background.handle).await?;
        if let Some(seed) = seed {
            seed.write_to(&etcd).await?;
        }
        let tokens = Tokens::generate();
        let authority = Arc::new(Authority::new("kubernetes")?);
        let serving = authority
            .issue("kube-apiserver", host)?
            .write(&supervisor, "apiserver")?;
        let service_accounts = authority.issue("service-accounts", host)?;
        let signing = service_accounts.write(&supervisor, "sa")?;

        let mut command = go_command(&supervisor, &programs.folder.join("kube-apiserver"));
        command.args(FLAGS).args([
            format!("--bind-address={host}"),
            format!("--advertise-address={host}"),
            format!("--secure-port={API_SERVER_PORT}"),
            // As in any real cluster. Without it nothing answers the end of a TLS handshake, so each new
            // connection's first request waits 40 ms for a delayed ACK.
            format!(
                "--client-ca-file={}",
                supervisor.write("ca.crt", &authority.pem())?
            ),
            format!("--tls-cert-file={}", serving.certificate),
            format!("--tls-private-key-file={}", serving.key),
            format!("--service-account-key-file={}", signing.certificate),
            format!("--service-account-signing-key-file={}", signing.key),
            format!(
                "--token-auth-file={}",
                supervisor.write("tokens.csv", &tokens.csv())?
            ),
        ]);
        command.args(etcd.api_server_flags()?);
        if programs.etcd_version == EtcdVersion::V3_4 {
            // Both need progress notifications that etcd 3.4.16 cannot give.
            command.arg("--feature-gates=WatchList=false,SizeBasedListCostEstimate=false");
        }
        let server = Self {
            daemon: supervisor.daemon("kube-apiserver", command)?,
            etcd,
            tokens,
            service_accounts,
            authority,
            background,
            supervisor,
            network,
        };
        server.restart().await?;
        Ok(server)
    }

    /// Starts the process after [`ApiServer::stop`], and waits until it is ready.
    pub async fn restart(&self) -> Result<()> {
        self.daemon.start()?;
        let admin = self.admin()?;
        let ready = async || {
            for path in [
                "/readyz",
                "/api/v1/namespaces/kube-public",
                "/api/v1/namespaces/kube-node-lease",
            ] {
                admin.get_text(path).await?;
            }
            Ok(())
        };
        self.daemon.wait_until(ready).await
    }

    pub fn stop(&self) {
        self.daemon.kill();
    }

    pub fn is_running(&self) -> bool {
        self.daemon.is_running()
    }

    /// For clients whose tasks run on `runtime`.
    pub fn endpoint(&self, runtime: &Handle) -> Endpoint {
        Endpoint {
            address: (self.network.host(), API_SERVER_PORT).into(),
            authority: self.authority.clone(),
            runtime: runtime.clone(),
        }
    }

    /// A new client with full rights.
    pub fn admin(&self) -> Result<Rest> {
        self.endpoint(&self.background.handle)
            .client(Some(&self.tokens.admin))
    }
}
