//! A stand-in for `fence_ipmilan` and the BMCs behind it. The agent is a script that asks this server.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use axum::response::{IntoResponse, Response};
use axum::{Router, extract};
use http::StatusCode;
use http::request::Parts;
use serde_json::json;

use crate::control_plane::access::random_token;
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::host::network::listen;
use crate::machine::rack::Rack;
use crate::machine::{Machine, PowerAction};
use crate::serve;

/// Switches machines at once. Each run of the agent is a call such as `POST /status`.
#[derive(Clone)]
pub struct FenceDevice(Arc<Shared>);

struct Shared {
    port: u16,
    password: String,
    machines: Vec<Machine>,
    traffic: Traffic,
    is_stuck: AtomicBool,
}

impl FenceDevice {
    /// A `PATH` on which the agent is found.
    pub const PATH: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src/fence_agent/bin:/usr/bin:/bin"
    );

    /// Starts on the current runtime, in charge of these machines.
    pub fn start(machines: Vec<Machine>) -> Result<Self> {
        let (listener, address) = listen(Ipv4Addr::LOCALHOST)?;
        let device = Self(Arc::new(Shared {
            port: address.port(),
            password: random_token(),
            machines,
            traffic: Traffic::default(),
            is_stuck: AtomicBool::new(false),
        }));
        let router = Router::new().fallback(handle).with_state(device.clone());
        tokio::spawn(serve::accept(listener, move |stream| {
            serve::connection(stream, router.clone())
        }));
        Ok(device)
    }

    /// Starts with no Kubernetes, and with running machines from `worker-1` to `worker-COUNT`.
    pub fn alone(count: usize) -> Result<Self> {
        Self::start(Rack::alone().add_running_workers(count))
    }

    /// An `agents.yaml` that lists every machine.
    pub fn agents(&self) -> String {
        let options =
            json!({"ip": "127.0.0.1", "ipport": self.0.port, "password": self.0.password});
        let mut file = json!({"defaults": {"agent": "fence_ipmilan", "options": options}});
        for machine in &self.0.machines {
            file["nodes"][machine.name()] = json!({"options": {"target": machine.name()}});
        }
        file.to_string()
    }

    /// The password in that file.
    pub fn password(&self) -> &str {
        &self.0.password
    }

    /// The machines that it is in charge of.
    pub fn machines(&self) -> &[Machine] {
        &self.0.machines
    }

    /// Puts a fault in force.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The runs so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    /// While set, power stays as it is, and the agent says that it has timed out.
    pub fn set_stuck(&self, is_stuck: bool) {
        self.0.is_stuck.store(is_stuck, Ordering::Relaxed);
    }

    /// The script ends with 0 for the status 200, with 2 for 202, and otherwise with 1.
    fn run(&self, input: &str) -> (StatusCode, &'static str) {
        let options: HashMap<_, _> = input.lines().filter_map(|it| it.split_once('=')).collect();
        let machine = self
            .0
            .machines
            .iter()
            .find(|it| options.get("target") == Some(&it.name()));
        let Some(machine) = machine.filter(|_| options.get("password") == Some(&self.password()))
        else {
            return (
                StatusCode::FORBIDDEN,
                "Failed: Unable to obtain correct plug status or plug is not available\n",
            );
        };
        let action = match (options.get("action").copied(), machine.is_on()) {
            (Some("status"), true) => return (StatusCode::OK, "Status: ON\n"),
            (Some("status"), false) => return (StatusCode::ACCEPTED, "Status: OFF\n"),
            (Some("on"), true) | (Some("off"), false) => {
                return (StatusCode::OK, "Success: Already so\n");
            }
            (Some("on"), false) => PowerAction::PowerOn,
            (Some("off"), true) => PowerAction::PowerOff,
            _ => return (StatusCode::BAD_REQUEST, "Failed: Unrecognised action\n"),
        };
        if self.0.is_stuck.load(Ordering::Relaxed) {
            return (
                StatusCode::CONFLICT,
                "Failed: Timed out waiting to power OFF\n",
            );
        }
        machine.obey(action);
        (StatusCode::OK, "Success: Powered\n")
    }
}

async fn handle(
    extract::State(device): extract::State<FenceDevice>,
    request: Parts,
    input: String,
) -> Response {
    let effect = async { device.run(&input).into_response() };
    let refuse = |status, words: Option<&str>| {
        (status, format!("Failed: {}\n", words.unwrap_or_default())).into_response()
    };
    device
        .0
        .traffic
        .answer(&request.method, &request.uri, effect, refuse)
        .await
}
