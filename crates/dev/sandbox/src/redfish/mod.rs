//! An emulator of a BMC that speaks Redfish over TLS, and controls simulated machines.

mod routes;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::control_plane::access::random_token;
use crate::control_plane::pki::Authority;
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::host::network::listen;
use crate::machine::rack::Rack;
use crate::machine::{Machine, PowerAction, random_uuid};
use crate::serve;

const USERNAME: &str = "admin";

/// One BMC, with a CA of its own. Its systems have the Ids 1, 2 and so on, listed two to a page.
#[derive(Clone)]
pub struct Bmc(Arc<Shared>);

struct Shared {
    address: SocketAddr,
    ca: String,
    password: String,
    traffic: Traffic,
    state: Mutex<State>,
}

struct State {
    systems: Vec<System>,
    reset_types: Vec<String>,
    uses_action_info: bool,
    link_prefix: String,
    redirect: Option<(http::StatusCode, String)>,
    stuck: bool,
    revoked: bool,
}

struct System {
    machine: Machine,
    uuid: String,
    /// The action that has been accepted, and has yet to take effect.
    pending: Option<PowerAction>,
}

impl Bmc {
    /// Starts on the current runtime, in charge of these machines.
    pub fn start(machines: impl IntoIterator<Item = Machine>) -> Result<Self> {
        let authority = Authority::new("bmc-ca")?;
        let tls = authority
            .issue("bmc", Ipv4Addr::LOCALHOST)?
            .server_config()?;
        let systems = machines.into_iter().map(|machine| System {
            machine,
            uuid: random_uuid(),
            pending: None,
        });
        let reset_types = ["On", "ForceOff", "GracefulRestart", "ForceRestart"];
        let (listener, address) = listen(Ipv4Addr::LOCALHOST)?;
        let bmc = Self(Arc::new(Shared {
            address,
            ca: authority.pem(),
            password: random_token(),
            traffic: Traffic::default(),
            state: Mutex::new(State {
                systems: systems.collect(),
                reset_types: reset_types.map(String::from).into(),
                uses_action_info: false,
                link_prefix: String::new(),
                redirect: None,
                stuck: false,
                revoked: false,
            }),
        }));
        tokio::spawn(serve::https(listener, tls, routes::router(bmc.clone())));
        Ok(bmc)
    }

    /// Starts with no Kubernetes, and with running machines from `worker-1` to `worker-COUNT`.
    pub fn alone(count: usize) -> Result<Self> {
        Self::start(Rack::alone().add_running_workers(count))
    }

    /// Its `https` URL, with no path.
    pub fn address(&self) -> String {
        format!("https://{}", self.0.address)
    }

    /// The fields of an entry in `bmcs.yaml` that lead to it: address, login and CA.
    pub fn entry(&self) -> Value {
        json!({"address": self.address(), "username": USERNAME, "password": self.0.password, "ca": self.0.ca})
    }

    /// Its user's password.
    pub fn password(&self) -> &str {
        &self.0.password
    }

    /// Each system's UUID and machine.
    pub fn systems(&self) -> Vec<(String, Machine)> {
        let state = self.0.state.lock();
        let systems = state.systems.iter();
        systems
            .map(|it| (it.uuid.clone(), it.machine.clone()))
            .collect()
    }

    /// Puts a fault in force.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The calls so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    /// Refuses its password from now on.
    pub fn revoke(&self) {
        self.0.state.lock().revoked = true;
    }

    /// While set, an accepted action stays under way. Otherwise it takes effect at once.
    pub fn set_stuck(&self, stuck: bool) {
        let mut state = self.0.state.lock();
        state.stuck = stuck;
        state.finish_actions();
    }

    /// Sets the reset types that it offers and accepts.
    pub fn set_reset_types(&self, types: &[&str]) {
        self.0.state.lock().reset_types = types.iter().map(ToString::to_string).collect();
    }

    /// Lists the reset types in an ActionInfo resource, and no longer in the system itself.
    pub fn use_action_info(&self) {
        self.0.state.lock().uses_action_info = true;
    }

    /// Redirects each path that lacks a trailing slash to one that has it, after this scheme and host.
    pub fn redirect_to_trailing_slash(&self, status: u16, prefix: &str) -> Result<()> {
        self.0.state.lock().redirect = Some((status.try_into()?, prefix.into()));
        Ok(())
    }

    /// Begins its links with this scheme and host.
    pub fn set_link_prefix(&self, prefix: &str) {
        self.0.state.lock().link_prefix = prefix.into();
    }
}
