//! A simulated Rook: its objects in the API server, and a Ceph behind its toolbox.

mod manifests;
mod model;
mod real;
mod toolbox;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::model::Model;
use self::real::RealCeph;
pub use self::toolbox::ToolboxFault;
use self::toolbox::{Output, Toolbox};
use crate::machine::random_uuid;
use crate::objects::elements;
use crate::{Cloud, Sandbox, eventually};

const NAMESPACE: &str = "rook-ceph";
const CLUSTER: &str = "rook-ceph/rook-ceph";

/// A Rook cluster in the namespace `rook-ceph`. A daemon runs while its pod is on a machine that
/// has power. No Rook operator runs: a test adds the daemons that Rook would.
///
/// The operator's proxy answers an exec in the toolbox, since simulated kubelets have no endpoint.
/// Operators that are added later are not served.
pub struct Rook<'a> {
    sandbox: &'a Sandbox,
    ceph: Arc<Ceph>,
    toolbox: Arc<Toolbox>,
    /// The deployments whose daemons run whatever becomes of their pods.
    kept_running: Arc<Mutex<BTreeSet<String>>>,
    hostname_label: &'static str,
}

enum Ceph {
    Model(Mutex<Model>),
    Real(RealCeph),
}

impl Ceph {
    async fn run(&self, arguments: &[String]) -> Result<Output> {
        match self {
            Self::Model(model) => Ok(model.lock().run(arguments)),
            Self::Real(real) => real.run("ceph", arguments).await,
        }
    }

    /// `running` holds the names of Deployments.
    fn set_running(&self, running: &BTreeSet<String>) {
        match self {
            Self::Model(model) => model.lock().set_running(running),
            Self::Real(real) => real.set_running(running),
        }
    }
}

fn osd_deployment(id: u32) -> String {
    format!("rook-ceph-osd-{id}")
}

fn monitor_deployment(name: &str) -> String {
    format!("rook-ceph-mon-{name}")
}

impl<'a> Rook<'a> {
    /// With a model of Ceph, whose data wants copies on three hosts and is available with two.
    pub async fn with_model(sandbox: &'a Sandbox) -> Result<Self> {
        Self::install(sandbox, Ceph::Model(Mutex::default())).await
    }

    /// With a real monitor named `a`, a real manager and real OSDs, from the programs on `PATH`.
    pub async fn with_real_ceph(sandbox: &'a Sandbox) -> Result<Self> {
        let real = RealCeph::start(sandbox.supervisor.clone(), sandbox.host()).await?;
        Self::install(sandbox, Ceph::Real(real)).await
    }

    async fn install(sandbox: &'a Sandbox, ceph: Ceph) -> Result<Self> {
        sandbox.apply(manifests::prerequisites()).await?;
        eventually("the CephCluster is accepted", async || {
            sandbox.apply(manifests::cluster()).await
        })
        .await?;
        let ceph = Arc::new(ceph);
        let toolbox = Arc::new(Toolbox::new(ceph.clone(), sandbox.client()));
        for operator in sandbox.operators.lock().iter() {
            operator.proxy().answer_exec(toolbox.clone());
        }
        let rook = Self {
            sandbox,
            ceph,
            toolbox,
            kept_running: Arc::default(),
            hostname_label: manifests::HOSTNAME,
        };
        sandbox.control_plane.endpoint.runtime.spawn(follow_pods(
            Api::namespaced(sandbox.client(), NAMESPACE),
            sandbox.cloud().clone(),
            rook.ceph.clone(),
            rook.kept_running.clone(),
        ));
        Ok(rook)
    }

    /// Names hosts by this label from now on, as under `ROOK_CUSTOM_HOSTNAME_LABEL`.
    pub fn hostname_label(self, hostname_label: &'static str) -> Self {
        Self {
            hostname_label,
            ..self
        }
    }

    /// What Rook calls the node, and the node selector that says so.
    async fn host(&self, node: &str) -> Result<(String, Value)> {
        let (key, object) = (self.hostname_label, self.sandbox.get("node", node).await?);
        let host = object["metadata"]["labels"][key].as_str();
        let host = host.with_context(|| format!("node {node} has no label {key}"))?;
        Ok((host.into(), json!({key: host})))
    }

    /// Deploys the toolbox, on this node while it can be.
    pub async fn add_toolbox(&self, node: &str) -> Result<()> {
        self.sandbox.apply(manifests::toolbox(node)).await?;
        self.sandbox
            .wait_for_pods("rook-ceph-tools", 1)
            .await
            .map(drop)
    }

    /// Adds an OSD on the node's own disk, with the lowest free number, and lists the node in the
    /// CephCluster. Returns once it is up.
    pub async fn add_osd(&self, node: &str) -> Result<u32> {
        let mut nodes = self.storage_nodes().await?;
        let (host, selector) = self.host(node).await?;
        if !nodes.contains(&host) {
            nodes.push(host.clone());
            let nodes: Vec<_> = nodes
                .iter()
                .map(|name| json!({"name": name, "deviceFilter": "^sd[b-z]"}))
                .collect();
            let patch = json!({"spec": {"storage": {"nodes": nodes}}});
            self.sandbox.patch("cephcluster", CLUSTER, patch).await?;
        }
        self.deploy_osd(node, &host.replace('.', "-"), Some(selector))
            .await
    }

    /// Adds an OSD on a network volume, whose pod starts on this node but can move.
    pub async fn add_portable_osd(&self, node: &str, claim: &str) -> Result<u32> {
        self.deploy_osd(node, claim, None).await
    }

    /// Makes an OSD one of a `storageClassDeviceSet` with `portable: false`. Its pod mounts nothing.
    pub async fn put_on_claims(&self, id: u32) -> Result<()> {
        self.sandbox.apply(manifests::claims(id)).await?;
        let name = format!("{NAMESPACE}/{}", osd_deployment(id));
        let patch =
            json!({"metadata": {"labels": {"ceph.rook.io/pvc": manifests::data_claim(id)}}});
        self.sandbox.patch("deployment", &name, patch).await?;
        Ok(())
    }

    async fn deploy_osd(&self, node: &str, host: &str, selector: Option<Value>) -> Result<u32> {
        let uuid = random_uuid();
        let id = match &*self.ceph {
            Ceph::Model(model) => model.lock().add_osd(&uuid, node, host),
            Ceph::Real(real) => real.add_osd(&uuid, node, host).await?,
        };
        self.sandbox
            .apply(manifests::osd(id, &uuid, node, host, selector))
            .await?;
        self.await_pod(&format!("ceph-osd-id={id}"), node).await?;
        eventually(&format!("osd.{id} is up"), async || {
            Ok(self.osd(id).await?["up"] == 1)
        })
        .await?;
        Ok(id)
    }

    /// Adds a monitor, and returns once it is in quorum.
    pub async fn add_monitor(&self, name: &str, node: &str) -> Result<()> {
        match &*self.ceph {
            Ceph::Model(model) => model.lock().add_monitor(name),
            Ceph::Real(_) => ensure!(name == real::MONITOR, "the real Ceph has one monitor"),
        }
        let (_, selector) = self.host(node).await?;
        self.sandbox
            .apply(manifests::monitor(name, selector))
            .await?;
        self.await_pod(&format!("mon={name}"), node).await?;
        eventually(&format!("mon.{name} is in quorum"), async || {
            let status = self.ceph("quorum_status").await?;
            Ok(elements(&status["quorum_names"]).any(|it| it == name))
        })
        .await
    }

    /// Ends a failover, by dropping the old monitor.
    pub async fn remove_monitor(&self, name: &str) -> Result<()> {
        self.ceph(&format!("mon remove {name}")).await?;
        let deployment = format!("{NAMESPACE}/{}", monitor_deployment(name));
        self.sandbox.delete("deployment", &deployment).await
    }

    async fn await_pod(&self, selector: &str, node: &str) -> Result<()> {
        eventually(
            &format!("a pod with {selector} is Ready on {node}"),
            async || {
                let pods = self.sandbox.select("pods", selector).await?;
                Ok(pods.iter().any(|pod| {
                    pod["spec"]["nodeName"] == node
                        && crate::condition(pod, "Ready")["status"] == "True"
                }))
            },
        )
        .await
    }

    /// Runs an OSD outside its pod, as a person might, or stops doing so.
    pub fn keep_running(&self, id: u32, keep: bool) {
        let mut kept = self.kept_running.lock();
        if keep {
            kept.insert(osd_deployment(id));
        } else {
            kept.remove(&osd_deployment(id));
        }
    }

    /// While set, the model does not notice that a daemon has stopped.
    pub fn set_lagging(&self, lagging: bool) -> Result<()> {
        self.model()?.lock().lagging = lagging;
        Ok(())
    }

    /// While set, the model cannot rebuild the data of an OSD that is down, as if it were the last copy.
    pub fn set_recovery_stalled(&self, stalled: bool) -> Result<()> {
        self.model()?.lock().recovery_stalled = stalled;
        Ok(())
    }

    fn model(&self) -> Result<&Mutex<Model>> {
        match &*self.ceph {
            Ceph::Model(model) => Ok(model),
            Ceph::Real(_) => bail!("only the model of Ceph can be told that"),
        }
    }

    /// Runs `ceph` as a person would, unlogged. Output that is not JSON gives `Value::Null`.
    pub async fn ceph(&self, command: &str) -> Result<Value> {
        let words = command.split(' ').chain(["--format=json"]);
        let output = self
            .ceph
            .run(&words.map(Into::into).collect::<Vec<_>>())
            .await?;
        let stdout = output
            .success()
            .with_context(|| format!("ceph {command}"))?;
        Ok(serde_json::from_slice(&stdout).unwrap_or_default())
    }

    /// Runs `rados` against the real Ceph, in the sandbox's folder.
    pub async fn rados(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let Ceph::Real(real) = &*self.ceph else {
            bail!("the model of Ceph stores no objects");
        };
        real.run("rados", arguments).await?.success()
    }

    /// An OSD's `uuid`, `up` and `in`, or `Value::Null` if Ceph has none of this number.
    pub async fn osd(&self, id: u32) -> Result<Value> {
        let osds = self.ceph("osd info").await?;
        Ok(elements(&osds)
            .find(|osd| osd["osd"] == id)
            .cloned()
            .unwrap_or_default())
    }

    /// The numbers of Ceph's OSDs.
    pub async fn osd_ids(&self) -> Result<Vec<u64>> {
        let osds = self.ceph("osd info").await?;
        Ok(elements(&osds)
            .filter_map(|osd| osd["osd"].as_u64())
            .collect())
    }

    /// The host buckets of the CRUSH map, sorted.
    pub async fn crush_hosts(&self) -> Result<Vec<String>> {
        let tree = self.ceph("osd tree").await?;
        let mut hosts = names(elements(&tree["nodes"]).filter(|it| it["type"] == "host"));
        hosts.sort();
        Ok(hosts)
    }

    /// The names in the CephCluster's `spec.storage.nodes`.
    pub async fn storage_nodes(&self) -> Result<Vec<String>> {
        let cluster = self.sandbox.get("cephcluster", CLUSTER).await?;
        Ok(names(elements(&cluster["spec"]["storage"]["nodes"])))
    }

    /// Whether the OSD has a Deployment.
    pub async fn is_deployed(&self, id: u32) -> Result<bool> {
        let name = format!("{NAMESPACE}/{}", osd_deployment(id));
        Ok(self.sandbox.find("deployment", &name).await?.is_some())
    }

    /// The commands run in the toolbox that start with `prefix`, without `ceph` and its options.
    pub fn commands(&self, prefix: &str) -> Vec<String> {
        self.toolbox.commands(prefix)
    }

    /// Spoils the toolbox's commands that start with `prefix`, in place of any earlier fault.
    pub fn inject(&self, prefix: &str, fault: ToolboxFault) {
        self.toolbox.set_fault(Some((prefix.into(), fault)));
    }

    /// Ends the fault.
    pub fn clear_fault(&self) {
        self.toolbox.set_fault(None);
    }
}

fn names<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<String> {
    objects
        .filter_map(|it| Some(it["name"].as_str()?.to_owned()))
        .collect()
}

async fn follow_pods(
    pods: Api<Pod>,
    cloud: Cloud,
    ceph: Arc<Ceph>,
    kept_running: Arc<Mutex<BTreeSet<String>>>,
) {
    let deployment_if_running = |pod: &Pod| {
        let machine = cloud.machine(pod.spec.as_ref()?.node_name.as_ref()?).ok()?;
        let started = pod.status.as_ref()?.phase.as_deref() == Some("Running");
        let labels = pod.labels();
        let name = format!("{}-{}", labels.get("app")?, labels.get("ceph_daemon_id")?);
        (started && machine.is_on()).then_some(name)
    };
    let mut latest = Vec::new();
    loop {
        if let Ok(list) = pods.list(&Default::default()).await {
            latest = list.items;
        }
        let mut running = kept_running.lock().clone();
        running.extend(latest.iter().filter_map(deployment_if_running));
        ceph.set_running(&running);
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
