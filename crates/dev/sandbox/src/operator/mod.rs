//! Runs the real operator, as a black box.

pub(crate) mod binary;
pub(crate) mod proxy;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use self::proxy::Proxy;
use crate::control_plane::ControlPlane;
use crate::control_plane::access::kubeconfig;
use crate::hetzner::Cloud;
use crate::host::network::FIRST_OPERATOR_PORT;
use crate::host::process::{Daemon, Supervisor};
use crate::manifests::{NAMESPACE, list};
use crate::wait::eventually;

/// One replica of the operator, with a proxy of its own. Its log carries on across restarts.
pub struct Operator {
    daemon: Daemon,
    proxy: Proxy,
    address: SocketAddr,
    kubeconfig: String,
    /// A link to the binary, so that the next start can run another.
    program: PathBuf,
}

impl Operator {
    pub(crate) fn prepare(
        supervisor: &Supervisor,
        control_plane: &ControlPlane,
        binary: &Path,
        host: Ipv4Addr,
        index: u16,
        extra_args: &[String],
    ) -> Result<Self> {
        let name = format!("operator-{index}");
        let address = SocketAddr::from((host, FIRST_OPERATOR_PORT + index));
        let proxy = Proxy::start(
            &control_plane.endpoint,
            host,
            &control_plane.endpoint.runtime,
        )?;
        // With no authority named, every start would read all of the system's.
        let mut cluster = control_plane.endpoint.cluster();
        cluster["server"] = json!(proxy.url());
        let kubeconfig = kubeconfig(&cluster, &control_plane.api_server.tokens.operator);
        let kubeconfig = supervisor.write(&format!("{name}.kubeconfig"), &kubeconfig)?;

        let program = supervisor.folder().join(&name);
        symlink(binary, &program)?;
        let mut command = supervisor.command(&program);
        command
            .env("KUBECONFIG", &kubeconfig)
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("HOSTNAME", &name)
            .env("NO_COLOR", "1")
            .envs(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)))
            .args([
                "run",
                "--namespace",
                NAMESPACE,
                "--listen",
                &address.to_string(),
            ]);
        if !extra_args
            .iter()
            .any(|arg| arg.starts_with("--leader-elect="))
        {
            command.arg("--leader-elect=false");
        }
        command.args(extra_args);
        Ok(Self {
            daemon: supervisor.daemon(&name, command)?,
            proxy,
            address,
            kubeconfig,
            program,
        })
    }

    /// Has it run this binary from its next start, and returns the one that it had.
    pub fn swap_binary(&self, binary: &Path) -> Result<PathBuf> {
        let former = fs::read_link(&self.program)?;
        fs::remove_file(&self.program)?;
        symlink(binary, &self.program)?;
        Ok(former)
    }

    /// Starts it and waits until `/readyz` answers 200.
    pub async fn start(&self) -> Result<()> {
        self.spawn()?;
        self.wait_until_ready().await
    }

    /// Starts it without waiting.
    pub fn spawn(&self) -> Result<()> {
        self.daemon.start()
    }

    /// Waits until `/readyz` answers 200; fails at once if the process ends.
    pub async fn wait_until_ready(&self) -> Result<()> {
        self.daemon
            .wait_until(async || {
                let (status, body) = self.http_get("/readyz").await?;
                ensure!(status == 200, "/readyz answers {status}: {body}");
                Ok(())
            })
            .await
    }

    /// Sends SIGKILL and returns once the process is gone.
    pub fn kill(&self) {
        self.daemon.kill();
    }

    /// Sends SIGTERM and waits for the process to end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.daemon.signal(Signal::TERM)?;
        self.wait_for_exit().await
    }

    /// Waits for the process to end.
    pub async fn wait_for_exit(&self) -> Result<ExitStatus> {
        eventually("the operator exits", async || Ok(self.daemon.exit_status())).await
    }

    /// [`Operator::kill`], then [`Operator::start`].
    pub async fn restart(&self) -> Result<()> {
        self.kill();
        self.start().await
    }

    /// Restarts it with this `PATH`. It has none otherwise.
    pub async fn restart_with_path(&self, path: &str) -> Result<()> {
        self.daemon.set_env("PATH", path);
        self.restart().await
    }

    /// Restarts it with this `RUST_LOG`.
    pub async fn restart_logging(&self, filter: &str) -> Result<()> {
        self.daemon.set_env("RUST_LOG", filter);
        self.restart().await
    }

    /// Whether the process is alive.
    pub fn is_running(&self) -> bool {
        self.daemon.is_running()
    }

    /// The ID of its process, while it runs.
    pub fn process_id(&self) -> Option<u32> {
        self.daemon.process_id()
    }

    /// Everything that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        self.daemon.log()
    }

    /// The proxy through which it reaches the API server.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// The kubeconfig that it runs with.
    pub fn kubeconfig(&self) -> &Path {
        Path::new(&self.kubeconfig)
    }

    /// Fetches a path such as `/healthz` from it, and returns the status and body.
    pub async fn http_get(&self, path: &str) -> Result<(u16, String)> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let request = client.get(format!("http://{}{path}", self.address));
        let response = request.send().await.context("calling the operator")?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    pub(crate) fn log_tail(&self, lines: usize) -> String {
        self.daemon.log_tail(lines)
    }
}

/// The chart's RBAC, with every switch on.
const RIGHTS: [&str; 12] = [
    include_str!("../../../../../deploy/rbac/cluster-api.yaml"),
    include_str!("../../../../../deploy/manifests/rbac.yaml"),
    include_str!("../../../../../deploy/rbac/bootstrap.yaml"),
    include_str!("../../../../../deploy/rbac/ceph.yaml"),
    include_str!("../../../../../deploy/rbac/control-plane.yaml"),
    include_str!("../../../../../deploy/rbac/discard-volumes.yaml"),
    include_str!("../../../../../deploy/rbac/hooks.yaml"),
    include_str!("../../../../../deploy/rbac/surge.yaml"),
    include_str!("../../../../../deploy/rbac/evidence.yaml"),
    include_str!("../../../../../deploy/rbac/k3s.yaml"),
    include_str!("../../../../../deploy/rbac/node-health-check.yaml"),
    include_str!("../../../../../deploy/rbac/reboot-pods.yaml"),
];

/// The operator's namespace and its rights.
pub(crate) fn prerequisites() -> String {
    // The Roles need their namespaces, and the API server makes its own a moment after it starts.
    let namespaces = [NAMESPACE, "kube-node-lease", "rook-ceph"]
        .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    format!("{}\n{}", list(namespaces), RIGHTS.concat())
}

/// The Secret that leads the operator to the emulated cloud.
pub(crate) fn credentials(cloud: &Cloud) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "hcloud", "namespace": NAMESPACE},
        "stringData": {"token": cloud.token(), "endpoint": cloud.endpoint()},
    })
}
