//! Describing a sandbox, and starting it.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::control_plane::api_server::ApiServer;
use crate::control_plane::pool::Pooled;
use crate::control_plane::seed::Seed;
use crate::control_plane::topology::Topology;
use crate::control_plane::{ControlPlane, crypto_provider};
use crate::hetzner::Cloud;
use crate::host::network::Network;
use crate::host::process::Supervisor;
use crate::host::{Background, programs};
use crate::machine::fleet::Fleet;
use crate::node_spec::NodeSpec;
use crate::objects::Objects;
use crate::operator::{self, binary};
use crate::sandbox::Sandbox;

/// Starting an API server keeps a core busy, so more at once only starves the running sandboxes.
static STARTUPS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// A sandbox uses CPU just by running, and more for each etcd member. Past this much of that, tests
/// only slow each other down, and the whole run takes longer. The unit is a sandbox with one member.
static LOAD: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(4 * std::thread::available_parallelism().map_or(1, usize::from))
});

/// What a sandbox starts with: by default the CRDs, a ready operator and no nodes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    nodes: Vec<NodeSpec>,
    topology: Topology,
    k3s_provider_ids: bool,
    crds: bool,
    operator: bool,
    operator_args: Vec<String>,
    node_grace: Duration,
    version: Option<String>,
    fresh: bool,
}

impl Sandbox {
    /// Builds the operator and installs etcd and Kubernetes now, rather than at the first start.
    pub async fn prepare() -> Result<()> {
        tokio::try_join!(binary::locate(), programs::locate()).map(drop)
    }

    /// Begins the description of a sandbox.
    pub fn builder() -> Builder {
        Builder {
            nodes: Vec::new(),
            topology: Topology::default(),
            k3s_provider_ids: false,
            crds: true,
            operator: true,
            operator_args: Vec::new(),
            node_grace: Duration::from_secs(4),
            version: None,
            fresh: false,
        }
    }
}

impl Builder {
    /// Adds `worker-1` to `worker-COUNT`, labelled `pool=workers`, in zone `fsn1`.
    pub fn workers(mut self, count: usize) -> Self {
        self.nodes
            .extend((1..=count).map(|number| NodeSpec::worker(format!("worker-{number}"))));
        self
    }

    /// Adds `cp-1` to `cp-COUNT`, labelled `pool=control-plane` and laid out as by kubeadm. Each
    /// runs a real member of the API server's etcd. The Secret `noderepair/etcd` gives access to
    /// those, and `noderepair/certificates` holds what a new one needs to join.
    pub fn control_plane(mut self, count: u32) -> Self {
        self.topology.founders = count;
        self
    }

    /// Lays the cluster out as k3s does, with `noderepair/k3s` holding its URL and token. None of
    /// k3s's controllers runs, so a deleted Node leaves its member and its password behind.
    pub fn k3s(mut self) -> Self {
        self.topology.k3s = true;
        self
    }

    /// [`Builder::k3s`] with its own cloud controller, as it is installed by default: on any cloud,
    /// a Node's providerID is `k3s://NAME`. A launched machine gets the cloud's ID only if its
    /// config has `disable-cloud-controller`, or the kubelet argument `cloud-provider=external`.
    pub fn stock_k3s(mut self) -> Self {
        self.k3s_provider_ids = true;
        self.k3s()
    }

    /// Runs etcd apart from the machines, and names it in the key `endpoints` of `noderepair/etcd`.
    pub fn external_etcd(mut self) -> Self {
        self.topology.external_etcd = true;
        self
    }

    /// Has each control-plane machine's member advertise a proxy, at which
    /// [`Sandbox::hold_writes`] stops the operator's writes. The API server goes round it.
    pub fn etcd_proxy(mut self) -> Self {
        self.topology.etcd_proxy = true;
        self
    }

    /// Keeps a ClusterStatus in kubeadm-config, as kubeadm did before 1.22.
    pub fn cluster_status(mut self) -> Self {
        self.topology.cluster_status = true;
        self
    }

    /// Gives this control-plane node the second address `::1`, and its member that one alone.
    pub fn ipv6_member(mut self, node: &str) -> Self {
        self.topology.ipv6_node = Some(node.into());
        self
    }

    /// Names this control-plane node's member otherwise than its installer would.
    pub fn member_name(mut self, node: &str, name: &str) -> Self {
        self.topology.member_names.insert(node.into(), name.into());
        self
    }

    /// Sets the version that the first nodes' kubelets report, unless they have their own.
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Adds a node.
    pub fn node(mut self, node: NodeSpec) -> Self {
        self.nodes.push(node);
        self
    }

    /// Leaves the CRDs out. The operator is then started but not waited for.
    pub fn without_crds(self) -> Self {
        Self {
            crds: false,
            ..self
        }
    }

    /// Neither builds nor starts the operator; see [`Sandbox::add_operator`].
    pub fn without_operator(self) -> Self {
        Self {
            operator: false,
            ..self
        }
    }

    /// Appends arguments to `noderepair run`.
    pub fn operator_args(mut self, args: &[&str]) -> Self {
        self.operator_args
            .extend(args.iter().map(ToString::to_string));
        self
    }

    /// Sets how long a silent node takes to go Unknown; four seconds by default. Kubelets renew
    /// their Leases four times as often, so raise it for hundreds of nodes.
    pub fn node_grace(self, node_grace: Duration) -> Self {
        Self { node_grace, ..self }
    }

    /// Starts a new API server even for [`Builder::run`], as a measurement needs.
    pub fn fresh(self) -> Self {
        Self {
            fresh: true,
            ..self
        }
    }

    /// Starts the sandbox and runs a test in it. If the test fails or panics, prints
    /// [`Sandbox::diagnostics`]. With the CRDs and no control-plane machine, the API server may be
    /// that of an earlier test, emptied.
    pub async fn run(self, test: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
        let _share = LOAD
            .acquire_many((1 + self.topology.founders / 2).min(3))
            .await?;
        let is_pooled = self.crds && self.topology.founders == 0 && !self.fresh;
        let (sandbox, pooled) = if is_pooled {
            let pooled = match Pooled::take() {
                Some(pooled) => pooled,
                None => Pooled::new(self.start_api_server().await?).await?,
            };
            let supervisor = Arc::new(Supervisor::start()?);
            (
                self.start_on(pooled.server.clone(), supervisor).await?,
                Some(pooled),
            )
        } else {
            (self.start().await?, None)
        };
        let outcome = AssertUnwindSafe(test(&sandbox)).catch_unwind().await;
        if !matches!(outcome, Ok(Ok(()))) {
            eprintln!("{}", sandbox.diagnostics().await);
        } else if let Some(pooled) = pooled {
            drop(sandbox);
            pooled.give_back().await;
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Starts the sandbox, and returns once its nodes take pods and its operator is ready.
    pub async fn start(self) -> Result<Sandbox> {
        let server = self.start_api_server().await?;
        let supervisor = server.supervisor.clone();
        self.start_on(server, supervisor).await
    }

    /// Also installs what is the same in every sandbox.
    async fn start_api_server(&self) -> Result<Arc<ApiServer>> {
        let _already_installed = crypto_provider().install_default();
        if self.operator {
            binary::locate().await?;
        }
        let programs = programs::locate().await?;
        let mut network = Network::claim()?;
        if self.topology.ipv6_node.is_some() {
            network.claim_ipv6().await?;
        }
        let _turn = STARTUPS.acquire().await?;
        let seed = Seed::get().filter(|_| self.crds);
        let server = ApiServer::start(&programs, network, &self.topology, seed).await?;
        let objects = Objects::new(server.admin()?);
        objects.apply(operator::prerequisites()).await?;
        if seed.is_some() {
            objects.wait_for_crds().await?;
        } else if self.crds {
            objects.install_crds().await?;
            Seed::take_from(&server.etcd).await?;
        }
        Ok(Arc::new(server))
    }

    async fn start_on(
        self,
        server: Arc<ApiServer>,
        supervisor: Arc<Supervisor>,
    ) -> Result<Sandbox> {
        let sandbox = self.start_cluster(server, supervisor).await?;
        // The founders come first, since their members already run on the first addresses.
        let founders = self.topology.founding_nodes(sandbox.host());
        let mut nodes = [founders, self.nodes].concat();
        for node in nodes.iter_mut().filter(|node| node.version.is_none()) {
            node.version.clone_from(&self.version);
        }
        sandbox.add_nodes(nodes).await?;
        if self.operator {
            let args: Vec<_> = self.operator_args.iter().map(String::as_str).collect();
            let operator = sandbox.add_operator(&args).await?;
            operator.spawn()?;
            if self.crds {
                operator.wait_until_ready().await?;
            }
        }
        Ok(sandbox)
    }

    async fn start_cluster(
        &self,
        server: Arc<ApiServer>,
        supervisor: Arc<Supervisor>,
    ) -> Result<Sandbox> {
        ensure!(
            self.node_grace >= Duration::from_secs(1),
            "node_grace must be at least a second"
        );
        let programs = programs::locate().await?.folder;
        let host = server.network.host();
        let background = Background::start()?;
        let control_plane = ControlPlane::start(
            server,
            &supervisor,
            &programs,
            self.node_grace,
            &self.topology,
            &background.handle,
        )?;
        let objects = Objects::new(control_plane.admin.clone());
        let fleet = Fleet::start(&control_plane, &objects, host, self.node_grace).await?;
        fleet
            .k3s_provider_ids
            .store(self.k3s_provider_ids, Ordering::Relaxed);
        let cloud = Cloud::start(fleet.clone(), host, &background.handle)?;
        objects.apply(control_plane.cluster_info()?).await?;
        objects.apply(operator::credentials(&cloud)).await?;
        let (endpoint, etcd) = (&control_plane.endpoint, &control_plane.api_server.etcd);
        objects
            .apply(control_plane.installation.objects(endpoint, etcd, host)?)
            .await?;
        control_plane.controllers_running().await?;
        Ok(Sandbox {
            operators: Mutex::default(),
            _background: background,
            objects,
            cloud,
            fleet,
            control_plane,
            programs,
            supervisor,
        })
    }
}
