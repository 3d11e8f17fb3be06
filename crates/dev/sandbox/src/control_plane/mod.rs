//! Real etcd, API server, controller manager and scheduler, trimmed to start fast and idle cheaply.

pub mod access;
pub mod etcd;
pub mod installation;
pub mod pki;
pub mod topology;

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::access::{Endpoint, Tokens, kubeconfig};
use self::etcd::Etcd;
use self::installation::Installation;
use self::pki::Authority;
pub use self::pki::crypto_provider;
use self::topology::Topology;
use crate::host::network::API_SERVER_PORT;
use crate::host::process::{Daemon, Supervisor};
use crate::manifests::list;
use crate::rest::Rest;

/// Spends memory to save the collector's time, which is much of a short life's work.
const GOGC: &str = "400";

const API_SERVER_FLAGS: &[&str] = &[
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
    // Both need progress notifications that etcd 3.4.16 cannot give.
    "--feature-gates=WatchList=false,SizeBasedListCostEstimate=false",
    "--runtime-config=autoscaling/v1=false,autoscaling/v2=false,certificates.k8s.io/v1=false,\
     flowcontrol.apiserver.k8s.io/v1=false,node.k8s.io/v1=false",
    "--disable-admission-plugins=ServiceAccount,RuntimeClass,LimitRanger,ResourceQuota",
];

const CLIENT_FLAGS: &[&str] = &[
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=500",
    "--kube-api-burst=1000",
];

const CONTROLLERS: &[&str] = &[
    "bootstrap-signer",
    "daemonset",
    "deployment",
    "disruption",
    "garbage-collector",
    "job",
    "namespace",
    "node-lifecycle",
    "persistentvolume-attach-detach",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "serviceaccount",
    "statefulset",
    "taint-eviction",
    "token-cleaner",
];

pub struct ControlPlane {
    pub endpoint: Arc<Endpoint>,
    pub tokens: Tokens,
    pub admin: Rest,
    pub admin_kubeconfig: String,
    scheduler: Daemon,
    controller_manager: Daemon,
    api_server: Daemon,
    pub etcd: Arc<Etcd>,
    pub installation: Arc<Installation>,
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        // Background tasks may hold the members for a moment longer.
        self.etcd.stop();
    }
}

impl ControlPlane {
    /// Returns once the API server is ready. The controllers follow; see `controllers_running`.
    pub async fn start(
        supervisor: &Arc<Supervisor>,
        programs: &Path,
        host: Ipv4Addr,
        node_grace: Duration,
        topology: &Topology,
        runtime: &Handle,
    ) -> Result<Self> {
        let founders = topology.founding_members(host);
        let etcd = Etcd::start(supervisor, programs, host, founders, runtime).await?;
        let tokens = Tokens::generate();
        let endpoint = Arc::new(Endpoint {
            address: (host, API_SERVER_PORT).into(),
            authority: Authority::new("kubernetes")?,
            runtime: runtime.clone(),
        });
        let daemon = |name: &str, fixed: &[&str], flags: &[String]| {
            let mut command = supervisor.command(&programs.join(name));
            command.env("GOGC", GOGC).args(fixed).args(flags);
            supervisor.daemon(name, command)
        };
        let write_kubeconfig = |name: &str, token: &str| {
            supervisor.write(
                &format!("{name}.kubeconfig"),
                &kubeconfig(&endpoint.cluster(), token),
            )
        };

        let serving = endpoint
            .authority
            .issue("kube-apiserver", host)?
            .write(supervisor, "apiserver")?;
        let signing = endpoint.authority.issue("service-accounts", host)?;
        let installation = Installation::new(topology.clone(), &endpoint, &etcd, &signing)?;
        let signing = signing.write(supervisor, "sa")?;
        let mut api_server_flags = vec![
            format!("--bind-address={host}"),
            format!("--advertise-address={host}"),
            format!("--secure-port={API_SERVER_PORT}"),
            format!("--tls-cert-file={}", serving.certificate),
            format!("--tls-private-key-file={}", serving.key),
            format!("--service-account-key-file={}", signing.certificate),
            format!("--service-account-signing-key-file={}", signing.key),
            format!(
                "--token-auth-file={}",
                supervisor.write("tokens.csv", &tokens.csv())?
            ),
        ];
        api_server_flags.extend(etcd.api_server_flags()?);
        let controllers: Vec<_> = CONTROLLERS
            .iter()
            .map(|name| format!("{name}-controller"))
            .collect();
        let controller_manager_flags = [
            format!(
                "--kubeconfig={}",
                write_kubeconfig("controllers", &tokens.controller_manager)?
            ),
            format!("--controllers={}", controllers.join(",")),
            format!("--node-monitor-period={}ms", (node_grace / 8).as_millis()),
            format!("--node-monitor-grace-period={}ms", node_grace.as_millis()),
            // Its default is a system folder, which the controller manager would create.
            format!(
                "--flex-volume-plugin-dir={}",
                supervisor.folder().join("flex").display()
            ),
            "--pvclaimbinder-sync-period=2s".into(),
        ];
        let scheduler_flags = [format!(
            "--kubeconfig={}",
            write_kubeconfig("scheduler", &tokens.scheduler)?
        )];

        let control_plane = Self {
            admin: endpoint.client(Some(&tokens.admin))?,
            admin_kubeconfig: write_kubeconfig("admin", &tokens.admin)?,
            scheduler: daemon("kube-scheduler", CLIENT_FLAGS, &scheduler_flags)?,
            controller_manager: daemon(
                "kube-controller-manager",
                CLIENT_FLAGS,
                &controller_manager_flags,
            )?,
            api_server: daemon("kube-apiserver", API_SERVER_FLAGS, &api_server_flags)?,
            etcd,
            installation: Arc::new(installation),
            endpoint,
            tokens,
        };
        control_plane.start_api_server().await?;
        control_plane.controller_manager.start()?;
        control_plane.scheduler.start()?;
        Ok(control_plane)
    }

    pub async fn start_api_server(&self) -> Result<()> {
        self.api_server.start()?;
        self.api_server
            .wait_until(async || {
                self.admin.get_text("/readyz").await?;
                self.admin
                    .get_text("/api/v1/namespaces/kube-public")
                    .await?;
                self.admin
                    .get_text("/api/v1/namespaces/kube-node-lease")
                    .await
                    .map(drop)
            })
            .await
    }

    pub fn stop_api_server(&self) {
        self.api_server.kill();
    }

    pub async fn controllers_running(&self) -> Result<()> {
        let first_deed = "/api/v1/namespaces/default/serviceaccounts/default";
        self.controller_manager
            .wait_until(async || self.admin.get_text(first_deed).await.map(drop))
            .await?;
        self.scheduler.wait_until(async || Ok(())).await
    }

    /// What kubeadm publishes for joining machines to read before they have credentials.
    pub fn cluster_info(&self) -> Result<Value> {
        let kubeconfig = serde_saphyr::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "", "cluster": self.endpoint.cluster()}],
            "contexts": null,
            "current-context": "",
            "preferences": {},
            "users": null,
        }))?;
        let role = "kubeadm:bootstrap-signer-clusterinfo";
        Ok(list([
            json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "cluster-info", "namespace": "kube-public"},
                "data": {"kubeconfig": kubeconfig},
            }),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "Role",
                "metadata": {"name": role, "namespace": "kube-public"},
                "rules": [{
                    "apiGroups": [""],
                    "resources": ["configmaps"],
                    "resourceNames": ["cluster-info"],
                    "verbs": ["get"],
                }],
            }),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": role, "namespace": "kube-public"},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
                "subjects": [{"kind": "User", "name": "system:anonymous"}],
            }),
        ]))
    }
}
