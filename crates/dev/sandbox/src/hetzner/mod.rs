//! An emulator of Hetzner Cloud's API, which owns the simulated machines.

mod actions;
mod catalog;
mod create;
mod project;
mod query;
mod reply;
mod routes;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Handle;

pub use self::catalog::Resource;
use self::project::{Project, Server};
use crate::control_plane::access::random_token;
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::gate::Passage;
use crate::host::network::listen;
use crate::machine::fleet::{BOOT_DELAY, Fleet};
use crate::machine::hardware::Hardware;
use crate::machine::rack::Rack;
use crate::machine::{Image, Machine, PowerAction};
use crate::node_spec::NodeSpec;
use crate::serve;

/// The emulated cloud: one project that holds every machine, and another that starts empty.
#[derive(Clone)]
pub struct Cloud(Arc<Shared>);

struct Shared {
    endpoint: String,
    token: String,
    other_token: String,
    project: Mutex<Project>,
    other_project: Mutex<Project>,
    traffic: Traffic,
    passage: Passage,
    rack: Rack,
    revoked: AtomicBool,
}

impl Cloud {
    pub(crate) fn start(fleet: Arc<Fleet>, host: Ipv4Addr, runtime: &Handle) -> Result<Self> {
        Self::serve(Rack::Cluster(fleet), host, runtime)
    }

    /// Starts with no Kubernetes, on the current runtime.
    pub fn alone() -> Result<Self> {
        Self::serve(Rack::alone(), Ipv4Addr::LOCALHOST, &Handle::current())
    }

    /// Starts on the current runtime, with real hosts for its servers.
    pub fn over(hardware: Arc<dyn Hardware>) -> Result<Self> {
        Self::serve(
            Rack::Real(hardware),
            Ipv4Addr::LOCALHOST,
            &Handle::current(),
        )
    }

    fn serve(rack: Rack, host: Ipv4Addr, runtime: &Handle) -> Result<Self> {
        let (listener, address) = listen(host)?;
        let cloud = Self(Arc::new(Shared {
            endpoint: format!("http://{address}/v1"),
            token: random_token(),
            other_token: random_token(),
            project: Mutex::new(Project::new()),
            other_project: Mutex::new(Project::new()),
            traffic: Traffic::default(),
            passage: Passage::default(),
            rack,
            revoked: AtomicBool::new(false),
        }));
        let router = routes::router(cloud.clone());
        runtime.spawn(serve::accept(listener, move |stream| {
            serve::connection(stream, router.clone())
        }));
        Ok(cloud)
    }

    /// Where other emulators of the same sandbox get their machines.
    pub(crate) fn rack(&self) -> Rack {
        self.0.rack.clone()
    }

    pub(crate) fn passage(&self) -> &Passage {
        &self.0.passage
    }

    /// The API's URL, ending in `/v1`.
    pub fn endpoint(&self) -> &str {
        &self.0.endpoint
    }

    /// The token of the project that holds the machines.
    pub fn token(&self) -> &str {
        &self.0.token
    }

    /// A valid token of another project, which sees none of them.
    pub fn other_project_token(&self) -> &str {
        &self.0.other_token
    }

    /// Refuses [`Cloud::token`] from now on.
    pub fn revoke_token(&self) {
        self.0.revoked.store(true, Ordering::Relaxed);
    }

    /// Sets the most entries that a page of a list holds. The default is 50.
    pub fn set_max_page_size(&self, size: usize) {
        self.0.project.lock().max_page_size = size;
    }

    /// Puts a fault in force. Paths in its pattern leave out `/v1`.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The calls so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    /// The machines that exist now, oldest first.
    pub fn machines(&self) -> Vec<Machine> {
        self.0
            .project
            .lock()
            .servers()
            .map(|server| server.machine.clone())
            .collect()
    }

    /// The latest machine of this name, even if it has been deleted.
    pub fn machine(&self, name: &str) -> Result<Machine> {
        let project = self.0.project.lock();
        let server = project
            .history
            .iter()
            .rfind(|server| server.machine.name() == name);
        Ok(server
            .with_context(|| format!("there is no machine named {name}"))?
            .machine
            .clone())
    }

    /// Every server created through the API, deleted ones included, oldest first.
    pub fn launches(&self) -> Vec<Launch> {
        let project = self.0.project.lock();
        let launch = |server: &Server| {
            Some(Launch {
                machine: server.machine.clone(),
                request: server.request.clone()?,
            })
        };
        project.history.iter().filter_map(launch).collect()
    }

    /// Adds a running server without a call to the API, and does not wait for its Node.
    pub fn add_server(&self, node: NodeSpec) -> Result<Machine> {
        let mut project = self.0.project.lock();
        ensure!(
            !project.has_server_named(&node.name),
            "a server named {} exists",
            node.name
        );
        let machine = self.0.rack.add(node, Image::Working, "");
        machine.power(PowerAction::PowerOn);
        machine.set_boot_delay(BOOT_DELAY);
        project.history.push(Server::new(machine.clone(), None));
        Ok(machine)
    }

    /// Deletes a server without a call to the API. Its Node stays.
    pub fn delete_server(&self, name: &str) -> Result<()> {
        self.machine(name)
            .map(|machine| machine.power(PowerAction::Delete))
    }

    /// Sets how long later actions run, locking their server, before they take effect. The
    /// default is 300 ms.
    pub fn set_action_delay(&self, delay: Duration) {
        self.0.project.lock().action_delay = delay;
    }

    /// Lets the project make more than its 3,600 requests an hour.
    pub fn lift_rate_limit(&self) {
        self.0.project.lock().is_rate_limited = false;
    }

    /// How long actions run.
    pub fn action_delay(&self) -> Duration {
        self.0.project.lock().action_delay
    }

    /// While set, new actions are accepted but end in `error`, with no effect. A server whose
    /// creation fails stays, powered off.
    pub fn set_actions_fail(&self, enabled: bool) {
        self.0.project.lock().actions_fail = enabled;
    }

    /// Sets how long the servers created from now on take to boot. The default is one second.
    pub fn set_launch_boot_delay(&self, delay: Duration) {
        self.0.project.lock().boot_delay = delay;
    }

    /// Whether the Nodes of servers created from now on get a providerID, as they do by default.
    pub fn set_provider_ids(&self, enabled: bool) {
        self.0.project.lock().provider_ids = enabled;
    }

    /// Makes the next control-plane machine to join break off for good after adding its learner,
    /// which stays nameless.
    pub fn fail_next_etcd_join(&self) {
        if let Rack::Cluster(fleet) = &self.0.rack {
            fleet.fail_next_join.store(true, Ordering::Relaxed);
        }
    }

    /// From now on such a machine registers a Ready Node all the same, with no role. kubeadm starts
    /// the kubelet before it joins etcd.
    pub fn let_half_joined_machines_register(&self) {
        if let Rack::Cluster(fleet) = &self.0.rack {
            fleet.half_joined_register.store(true, Ordering::Relaxed);
        }
    }

    /// Adds an image, or changes how servers created from it from now on will fare.
    pub fn set_image(&self, name: &str, image: Image) {
        self.0
            .project
            .lock()
            .catalog
            .images
            .insert(name.into(), image);
    }

    /// While set, creating a server in this location fails with `resource_unavailable`.
    pub fn set_sold_out(&self, location: &str, sold_out: bool) {
        self.0
            .project
            .lock()
            .catalog
            .sold_out
            .insert(location.into(), sold_out);
    }

    /// From now on, creating a server in this location fails with `maintenance`.
    pub fn begin_maintenance(&self, location: &str) {
        let mut project = self.0.project.lock();
        project.catalog.in_maintenance.insert(location.into());
    }

    /// Gives a server deletion protection.
    pub fn protect(&self, machine: &Machine) {
        for server in &mut self.0.project.lock().history {
            server.is_protected |= server.machine.id() == machine.id();
        }
    }

    /// While this many servers exist, creating another fails with `resource_limit_exceeded`.
    pub fn set_server_limit(&self, limit: usize) {
        self.0.project.lock().server_limit = limit;
    }

    /// Adds a network, firewall, placement group or SSH key, and returns its ID.
    pub fn add_resource(&self, kind: Resource, name: &str) -> u64 {
        self.0.project.lock().catalog.add(kind, name)
    }
}

/// A server that was created through the API.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Its machine.
    pub machine: Machine,
    /// The body of `POST /servers`.
    pub request: Value,
}

impl Launch {
    /// The request's user data; empty if it had none.
    pub fn user_data(&self) -> &str {
        self.request["user_data"].as_str().unwrap_or_default()
    }
}
