//! Real etcd, API server, controller manager and scheduler, trimmed to start fast and idle cheaply.

pub mod access;
pub mod api_server;
pub mod etcd;
pub mod installation;
pub mod pki;
pub mod pool;
pub mod seed;
pub mod topology;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::access::{Endpoint, kubeconfig};
use self::api_server::ApiServer;
use self::installation::Installation;
pub use self::pki::crypto_provider;
use self::topology::Topology;
use crate::host::process::{Daemon, Supervisor};
use crate::manifests::list;
use crate::rest::Rest;

/// A command for one of the control plane's programs, which are all written in Go.
fn go_command(supervisor: &Supervisor, program: &Path) -> Command {
    let mut command = supervisor.command(program);
    // Spends memory to save the collector's time, which is much of a short life's work.
    command.env("GOGC", "400");
    // Tests share the cores, so more threads only wake each other. Benchmarks are release builds.
    if !cfg!(release) {
        command.env("GOMAXPROCS", "1");
    }
    command
}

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
    pub admin: Rest,
    pub admin_kubeconfig: String,
    scheduler: Daemon,
    controller_manager: Daemon,
    pub installation: Arc<Installation>,
    pub api_server: Arc<ApiServer>,
}

impl ControlPlane {
    /// Starts the controllers without waiting for them; see `controllers_running`.
    pub fn start(
        api_server: Arc<ApiServer>,
        supervisor: &Supervisor,
        programs: &Path,
        node_grace: Duration,
        topology: &Topology,
        runtime: &Handle,
    ) -> Result<Self> {
        let (endpoint, tokens) = (Arc::new(api_server.endpoint(runtime)), &api_server.tokens);
        let daemon = |name: &str, flags: &[String]| {
            let mut command = go_command(supervisor, &programs.join(name));
            command.args(CLIENT_FLAGS).args(flags);
            let daemon = supervisor.daemon(name, command)?;
            daemon.start().map(|()| daemon)
        };
        let write_kubeconfig = |name: &str, token: &str| {
            supervisor.write(
                &format!("{name}.kubeconfig"),
                &kubeconfig(&endpoint.cluster(), token),
            )
        };
        let (etcd, signing) = (&api_server.etcd, &api_server.service_accounts);
        let installation = Installation::new(topology.clone(), &endpoint, etcd, signing)?;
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

        Ok(Self {
            admin: endpoint.client(Some(&tokens.admin))?,
            admin_kubeconfig: write_kubeconfig("admin", &tokens.admin)?,
            scheduler: daemon("kube-scheduler", &scheduler_flags)?,
            controller_manager: daemon("kube-controller-manager", &controller_manager_flags)?,
            installation: Arc::new(installation),
            endpoint,
            api_server,
        })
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
