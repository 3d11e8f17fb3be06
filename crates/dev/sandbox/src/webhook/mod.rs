//! A service that implements the webhook contract, over simulated machines.

mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use parking_lot::Mutex;
use serde_json::Value;

use crate::control_plane::access::random_token;
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::hetzner::Launch;
use crate::host::network::listen;
use crate::machine::Machine;
use crate::machine::rack::Rack;
use crate::sandbox::Sandbox;
use crate::serve;

const ID_PREFIX: &str = "vm://lab/";

/// The service. Its actions take effect at once, and it lists two machines to a page. The Nodes of
/// the machines that it launches register with no providerID.
#[derive(Clone)]
pub struct Webhook(Arc<Shared>);

struct Shared {
    endpoint: String,
    token: String,
    rack: Rack,
    traffic: Traffic,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Every machine there has been.
    history: Vec<Entry>,
    /// Each idempotency key's place in the history.
    keys: BTreeMap<String, usize>,
    sold_out: BTreeSet<String>,
    machine_limit: Option<usize>,
    power_only: bool,
    lists_anyway: bool,
    k3s_ids: bool,
    revoked: bool,
}

#[derive(Clone)]
struct Entry {
    machine: Machine,
    /// Null for a machine that was not launched through the service.
    request: Value,
    created_at: DateTime<Utc>,
}

impl Webhook {
    /// Starts on the current runtime, in charge of the sandbox's present machines. Their Nodes
    /// should have the providerIDs that [`Webhook::id_of`] gives.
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
        let taken_over = |machine| Entry {
            machine,
            request: Value::Null,
            // Their Nodes exist already, and must not be older.
            created_at: Utc::now() - TimeDelta::hours(1),
        };
        let webhook = Self(Arc::new(Shared {
            endpoint: format!("http://{address}/hook"),
            token: random_token(),
            rack,
            traffic: Traffic::default(),
            state: Mutex::new(State {
                history: machines.into_iter().map(taken_over).collect(),
                ..State::default()
            }),
        }));
        let router = routes::router(webhook.clone());
        tokio::spawn(serve::accept(listener, move |stream| {
            serve::connection(stream, router.clone())
        }));
        Ok(webhook)
    }

    /// The ID of the machine with this name.
    pub fn id_of(name: &str) -> String {
        format!("{ID_PREFIX}{name}")
    }

    /// The URL that `/v1` follows.
    pub fn endpoint(&self) -> &str {
        &self.0.endpoint
    }

    /// Its bearer token.
    pub fn token(&self) -> &str {
        &self.0.token
    }

    /// Every machine there has been, oldest first.
    pub fn machines(&self) -> Vec<Machine> {
        let state = self.0.state.lock();
        state.history.iter().map(|it| it.machine.clone()).collect()
    }

    /// Every launch, oldest first.
    pub fn launches(&self) -> Vec<Launch> {
        let history = self.0.state.lock().history.clone().into_iter();
        let launched = history.filter(|it| !it.request.is_null());
        launched
            .map(
                |Entry {
                     machine, request, ..
                 }| Launch { machine, request },
            )
            .collect()
    }

    /// Puts a fault in force. Paths in its pattern begin with `/v1`.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The calls so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    /// Refuses its token from now on.
    pub fn revoke(&self) {
        self.0.state.lock().revoked = true;
    }

    /// Refuses launches in this location from now on.
    pub fn sell_out(&self, location: &str) {
        self.0.state.lock().sold_out.insert(location.into());
    }

    /// From now on has no routes to launch, list or delete.
    pub fn make_power_only(&self) {
        self.0.state.lock().power_only = true;
    }

    /// From now on lists its machines even if it is power-only, and says so.
    pub fn offer_list(&self) {
        self.0.state.lock().lists_anyway = true;
    }

    /// From now on calls its machines `k3s://NAME`.
    pub fn use_k3s_ids(&self) {
        self.0.state.lock().k3s_ids = true;
    }

    /// While this many machines exist, a launch is refused with `noRoom`.
    pub fn set_machine_limit(&self, limit: usize) {
        self.0.state.lock().machine_limit = Some(limit);
    }
}
