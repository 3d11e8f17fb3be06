//! A running sandbox.

use std::collections::HashSet;
use std::fmt::Write;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use crate::control_plane::ControlPlane;
use crate::control_plane::access::kubeconfig;
use crate::control_plane::etcd::Etcd;
use crate::gate::Gate;
use crate::hetzner::Cloud;
use crate::host::Background;
use crate::host::process::Supervisor;
use crate::machine::Machine;
use crate::machine::fleet::Fleet;
use crate::node_spec::NodeSpec;
use crate::objects::{Objects, condition, has_taint};
use crate::operator::proxy::Proxy;
use crate::operator::{Operator, binary};
use crate::wait::{STARTUP_TIMEOUT, TIMEOUT, eventually_within};

/// A cluster, its cloud and its operator. It dereferences to [`Objects`], for `apply`, `get` and
/// the like. Dropping it ends its processes and removes its files.
pub struct Sandbox {
    // Dropped in this order: clients before servers.
    pub(crate) operators: Mutex<Vec<Arc<Operator>>>,
    pub(crate) _background: Background,
    pub(crate) objects: Objects,
    pub(crate) cloud: Cloud,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) control_plane: ControlPlane,
    pub(crate) programs: PathBuf,
    pub(crate) supervisor: Arc<Supervisor>,
}

impl Deref for Sandbox {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

impl Sandbox {
    pub(crate) fn host(&self) -> Ipv4Addr {
        self.control_plane.api_server.network.host()
    }

    /// The emulated Hetzner Cloud.
    pub fn cloud(&self) -> &Cloud {
        &self.cloud
    }

    /// The etcd cluster under the API server.
    pub fn etcd(&self) -> &Arc<Etcd> {
        &self.control_plane.api_server.etcd
    }

    /// The latest machine of this name, even if it has been deleted.
    pub fn machine(&self, name: &str) -> Result<Machine> {
        self.cloud.machine(name)
    }

    /// The first operator.
    pub fn operator(&self) -> Result<Arc<Operator>> {
        self.operators
            .lock()
            .first()
            .cloned()
            .context("this sandbox has no operator")
    }

    /// Stops each write of the first operator from now on, until the gate is dropped.
    pub fn hold_writes(&self) -> Result<Gate> {
        Ok(Gate::across(&[
            self.operator()?.proxy().passage(),
            self.cloud.passage(),
            &self.etcd().passage,
        ]))
    }

    /// Prepares another operator with these extra arguments. It is not started yet.
    pub async fn add_operator(&self, args: &[&str]) -> Result<Arc<Operator>> {
        let binary = binary::locate().await?;
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        let mut operators = self.operators.lock();
        let operator = Arc::new(Operator::prepare(
            &self.supervisor,
            &self.control_plane,
            &binary,
            self.host(),
            operators.len().try_into()?,
            &args,
        )?);
        operators.push(operator.clone());
        Ok(operator)
    }

    /// Prepares an operator that bypasses its proxy, and speaks TLS to the API server as a Pod does.
    pub async fn add_direct_operator(&self, args: &[&str]) -> Result<Arc<Operator>> {
        let (endpoint, tokens) = (
            &self.control_plane.endpoint,
            &self.control_plane.api_server.tokens,
        );
        let direct = kubeconfig(&endpoint.cluster(), &tokens.operator);
        let path = self.supervisor.write("direct.kubeconfig", &direct)?;
        self.add_operator(&[args, &["--kubeconfig", &path]].concat())
            .await
    }

    /// Starts another proxy to the API server, on the current runtime. Also returns a kubeconfig that
    /// leads through it with the operator's rights.
    pub fn add_proxy(&self) -> Result<(Proxy, String)> {
        let (endpoint, tokens) = (
            &self.control_plane.endpoint,
            &self.control_plane.api_server.tokens,
        );
        let proxy = Proxy::start(endpoint, self.host(), &tokio::runtime::Handle::current())?;
        let mut cluster = endpoint.cluster();
        cluster["server"] = proxy.url().into();
        Ok((proxy, kubeconfig(&cluster, &tokens.operator)))
    }

    /// Adds a machine, and waits until its Node is Ready and takes pods.
    pub async fn add_node(&self, node: NodeSpec) -> Result<Machine> {
        self.add_nodes([node])
            .await?
            .pop()
            .context("no machine was added")
    }

    /// Adds machines, and waits until their Nodes are Ready and take pods.
    pub async fn add_nodes(
        &self,
        nodes: impl IntoIterator<Item = NodeSpec>,
    ) -> Result<Vec<Machine>> {
        let machines = nodes.into_iter().map(|node| self.cloud.add_server(node));
        let machines = machines.collect::<Result<Vec<_>>>()?;
        eventually_within(STARTUP_TIMEOUT, "the new nodes are ready", async || {
            let nodes = self.list("nodes").await?;
            let ready_boots: HashSet<_> = nodes
                .iter()
                .filter(|node| condition(node, "Ready")["status"] == "True")
                .filter(|node| !has_taint(node, "node.kubernetes.io/not-ready"))
                .filter_map(|node| node["status"]["nodeInfo"]["bootID"].as_str())
                .collect();
            let late = machines
                .iter()
                .find(|it| !ready_boots.contains(it.boot_id().as_str()));
            ensure!(late.is_none(), "still waiting for {late:?}");
            Ok(())
        })
        .await?;
        Ok(machines)
    }

    /// Changes the Node of each machine that is made from now on, on any cloud, as an image's own
    /// kubelet settings would. It takes the place of an earlier change.
    pub fn shape_new_nodes(&self, shape: impl Fn(NodeSpec) -> NodeSpec + Send + Sync + 'static) {
        *self.fleet.shape.lock() = Arc::new(shape);
    }

    /// Kills the API server. For an outage that only the operator sees, use its proxy.
    pub fn stop_api_server(&self) {
        self.control_plane.api_server.stop();
    }

    /// Starts the API server again, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.control_plane.api_server.restart().await
    }

    /// Runs kubectl as an administrator and returns its output. The error holds its stderr.
    /// It gets 3 minutes.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut command = self.supervisor.command(&self.kubectl_path());
        command.env("KUBECONFIG", self.kubeconfig()).args(args);
        let mut command = tokio::process::Command::from(command);
        let output = tokio::time::timeout(TIMEOUT, command.kill_on_drop(true).output())
            .await
            .with_context(|| format!("kubectl {} did not finish", args.join(" ")))??;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "kubectl {}: {}",
            args.join(" "),
            stderr.trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// The kubectl that matches the cluster.
    pub fn kubectl_path(&self) -> PathBuf {
        self.programs.join("kubectl")
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        Path::new(&self.control_plane.admin_kubeconfig)
    }

    /// The scratch folder, which holds each program's log.
    pub fn folder(&self) -> &Path {
        self.supervisor.folder()
    }

    /// What it takes to understand a failure: objects, machines, cloud calls and operator logs.
    pub async fn diagnostics(&self) -> String {
        const LINES: usize = 60;
        let mut report = String::new();
        let mut section = |title: &str, body: &str| {
            let _ = writeln!(report, "----- {title} -----\n{}", body.trim_end());
        };
        for query in ["noderepairs,nodesets -o yaml", "nodes", "pods -A -o wide"] {
            let args: Vec<_> = ["get", "--request-timeout=20s"]
                .into_iter()
                .chain(query.split(' '))
                .collect();
            let output = self
                .kubectl(&args)
                .await
                .unwrap_or_else(|error| format!("{error:#}"));
            section(&format!("kubectl get {query}"), &output);
        }
        let machines = self.cloud.machines().into_iter().map(|machine| {
            let power = if machine.is_on() { "on" } else { "off" };
            let join = machine
                .join_error()
                .map(|error| format!(", cannot join: {error}"));
            format!(
                "{machine:?}: {power}, {:?}{}",
                machine.power_log(),
                join.unwrap_or_default()
            )
        });
        section("machines", &last_lines(machines.collect(), LINES));
        if self.control_plane.installation.topology.founders > 0 {
            section(
                "etcd members",
                &format!("{:x?}", self.etcd().members().await),
            );
        }
        let calls = self
            .cloud
            .calls("*")
            .iter()
            .map(ToString::to_string)
            .collect();
        section("latest cloud calls", &last_lines(calls, LINES / 3));
        for (index, operator) in self.operators.lock().iter().enumerate() {
            let state = if operator.is_running() {
                "running"
            } else {
                "not running"
            };
            section(
                &format!("log of operator {index} ({state})"),
                &operator.log_tail(LINES),
            );
        }
        report
    }
}

fn last_lines(lines: Vec<String>, count: usize) -> String {
    lines[lines.len().saturating_sub(count)..].join("\n")
}
