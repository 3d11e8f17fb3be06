//! An emulator of a Proxmox VE cluster. As in Proxmox's source, a lock fails the task and not the
//! request, and a clone shows nothing of itself until it has ended.

mod routes;
mod state;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::state::State;
pub use self::state::Vm;
use crate::control_plane::access::random_token;
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::host::network::listen;
use crate::machine::Machine;
use crate::machine::rack::Rack;
use crate::sandbox::Sandbox;
use crate::serve;

/// The hosts `pve1` and `pve2`, with the template `node` on the first. The machines that it starts
/// with are VMs from 100 on, on `pve1`. Tasks end at once.
#[derive(Clone)]
pub struct Proxmox(Arc<Shared>);

struct Shared {
    endpoint: String,
    secret: String,
    traffic: Traffic,
    state: Mutex<State>,
}

impl Proxmox {
    /// Starts on the current runtime, in charge of the sandbox's present machines.
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        Self::serve(sandbox.cloud().rack(), sandbox.cloud().machines())
    }

    /// Starts with no Kubernetes, and with running machines from `worker-1` to `worker-COUNT`.
    pub fn alone(count: usize) -> Result<Self> {
        let rack = Rack::alone();
        let machines = rack.add_running_workers(count);
        Self::serve(rack, machines)
    }

    fn serve(rack: Rack, machines: Vec<Machine>) -> Result<Self> {
        let (listener, address) = listen(Ipv4Addr::LOCALHOST)?;
        let proxmox = Self(Arc::new(Shared {
            endpoint: format!("http://{address}"),
            secret: random_token(),
            traffic: Traffic::default(),
            state: Mutex::new(State::new(rack, machines)),
        }));
        let router = routes::router(proxmox.clone());
        tokio::spawn(serve::accept(listener, move |stream| {
            serve::connection(stream, router.clone())
        }));
        Ok(proxmox)
    }

    /// A NodeSet's `spec.provider`, with all that a launch needs, and the Secret `pve`.
    pub fn provider() -> Value {
        json!({"proxmox": {"secretRef": {"name": "pve"}, "server": {"template": "node"}}})
    }

    /// Its URL, with no path.
    pub fn endpoint(&self) -> &str {
        &self.0.endpoint
    }

    /// Its API token, whole.
    pub fn token(&self) -> String {
        format!("noderepair@pve!operator={}", self.0.secret)
    }

    /// Every machine there has been, oldest first. A VM gets one when it is first started.
    pub fn machines(&self) -> Vec<Machine> {
        self.0.state.lock().machines.clone()
    }

    /// The VMs that exist, but for the template.
    pub fn vms(&self) -> Vec<(u32, Vm)> {
        let vms = self.0.state.lock().vms.clone().into_iter();
        vms.filter(|(_, it)| !it.is_template).collect()
    }

    /// Changes a VM as an administrator would, and makes it first if there is none.
    pub fn change_vm(&self, vmid: u32, change: impl FnOnce(&mut Vm)) {
        change(self.0.state.lock().vms.entry(vmid).or_default());
    }

    /// The volume IDs of the ISO images on any host.
    pub fn images(&self) -> Vec<String> {
        self.0
            .state
            .lock()
            .images
            .keys()
            .map(|(_, volume)| volume.clone())
            .collect()
    }

    /// How many tasks have been started that make, delete or power a VM.
    pub fn changes(&self) -> usize {
        self.0
            .state
            .lock()
            .tasks
            .iter()
            .filter(|it| !it.kind.starts_with("img"))
            .count()
    }

    /// Puts a fault in force. Paths in its pattern leave out `/api2/json`.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The calls so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    /// Refuses its token from now on.
    pub fn revoke(&self) {
        self.0.state.lock().is_revoked = true;
    }

    /// Cuts a host off from the others, or with `None` brings it back.
    pub fn set_lost_host(&self, host: Option<&str>) {
        self.0.state.lock().lost_host = host.map(Into::into);
    }

    /// While this many VMs exist, a clone fails for lack of space.
    pub fn set_vm_limit(&self, limit: usize) {
        self.0.state.lock().vm_limit = Some(limit);
    }

    /// While set, a clone does not end, and the token does not see its VM.
    pub fn set_slow_clones(&self, is_slow: bool) {
        let mut state = self.0.state.lock();
        state.has_slow_clones = is_slow;
        state.finish_clones();
    }

    /// Ends the clones that are running with this error, which takes their VMs away.
    pub fn fail_clones(&self, error: &str) {
        self.0.state.lock().end_clones(error);
    }

    /// Has somebody else take the ID of the next clone, between the request and its task.
    pub fn lose_next_race(&self) {
        self.0.state.lock().loses_next_race = true;
    }
}
