//! The parts of Hetzner's replies that matter here.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::Deserialize;
use serde_json::Value;

use crate::{Machine, MachineState, PowerAction, time};

#[derive(Deserialize)]
pub struct ServerReply {
    pub server: Server,
}

#[derive(Deserialize)]
pub struct ServerPage {
    pub servers: Vec<Server>,
    pub meta: Option<Meta>,
}

#[derive(Deserialize)]
pub struct Meta {
    pub pagination: Pagination,
}

#[derive(Deserialize)]
pub struct Pagination {
    pub next_page: Option<u32>,
}

#[derive(Deserialize)]
pub struct Server {
    pub id: u64,
    pub name: String,
    status: String,
    created: Option<String>,
    /// An action is running.
    #[serde(default)]
    locked: bool,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    location: Option<Location>,
    public_net: Option<PublicNet>,
    #[serde(default)]
    private_net: Vec<Address>,
    #[serde(default)]
    pub server_type: Value,
    #[serde(default)]
    pub placement_group: Value,
    #[serde(default)]
    pub protection: Value,
}

#[derive(Deserialize)]
struct Location {
    name: String,
}

#[derive(Deserialize)]
struct PublicNet {
    ipv4: Option<Address>,
    ipv6: Option<Address>,
}

#[derive(Deserialize)]
struct Address {
    ip: Option<String>,
    alias_ips: Option<Vec<String>>,
}

/// Something that a new server refers to, such as a network or a location.
#[derive(Deserialize)]
pub struct Named {
    pub id: u64,
    pub name: String,
}

#[derive(Deserialize)]
pub struct ActionReply {
    pub action: Action,
}

#[derive(Deserialize)]
pub struct ActionPage {
    pub actions: Vec<Action>,
}

#[derive(Deserialize)]
pub struct Action {
    pub id: u64,
    command: String,
    status: String,
    error: Option<ApiError>,
}

#[derive(Deserialize)]
pub struct ErrorReply {
    pub error: ApiError,
}

#[derive(Deserialize)]
pub struct ApiError {
    pub code: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    details: Value,
}

impl Server {
    /// `scrub` makes Hetzner's words fit to show.
    pub fn into_machine(self, scrub: impl Fn(&str) -> String) -> Machine {
        let state = match self.status.as_str() {
            "running" => MachineState::Running,
            // The running action may be about to power it on.
            "off" if self.locked => MachineState::Changing("off, with an action running".into()),
            "off" => MachineState::Off,
            other => MachineState::Changing(scrub(other)),
        };
        let public = self.public_net.iter();
        let public = public.flat_map(|net| net.ipv4.iter().chain(&net.ipv6));
        let addresses = public.chain(&self.private_net).filter_map(Address::host);
        let aliases = self.private_net.iter().flat_map(|net| &net.alias_ips);
        let addresses = addresses.chain(aliases.flatten().filter_map(|it| it.parse().ok()));
        Machine {
            provider_id: format!("{}{}", super::ID_PREFIX, self.id),
            name: scrub(&self.name),
            state,
            addresses: addresses.collect(),
            location: self.location.map(|location| scrub(&location.name)),
            labels: self.labels,
            created_at: self.created.as_deref().and_then(time),
            cannot_stop: None,
            node_name: None,
        }
    }
}

impl Address {
    /// IPv6 is reported as a /64, in which the server takes `::1`.
    fn host(&self) -> Option<IpAddr> {
        let ip = self.ip.as_deref()?;
        let Some((network, _)) = ip.split_once('/') else {
            return ip.parse().ok();
        };
        let network: Ipv6Addr = network.parse().ok()?;
        Some(Ipv6Addr::from_bits(network.to_bits() | 1).into())
    }
}

impl Action {
    pub fn power_action(&self) -> Option<PowerAction> {
        match self.command.as_str() {
            "reboot_server" => Some(PowerAction::Reboot),
            "reset_server" => Some(PowerAction::Reset),
            "stop_server" => Some(PowerAction::Off),
            "start_server" => Some(PowerAction::On),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<String> {
        (self.status == "error").then(|| match &self.error {
            Some(error) => error.to_string(),
            None => "the action failed, with no reason given".into(),
        })
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)?;
        // `invalid_input` explains itself in `fields`, and `resource_limit_exceeded` in `limits`.
        let details = ["fields", "limits"].map(|key| self.details[key].as_array());
        for detail in details.into_iter().flatten().flatten() {
            write!(f, "; {}", detail["name"].as_str().unwrap_or_default())?;
            let messages = detail["messages"].as_array().into_iter().flatten();
            for message in messages.filter_map(Value::as_str) {
                write!(f, ": {message}")?;
            }
        }
        Ok(())
    }
}
