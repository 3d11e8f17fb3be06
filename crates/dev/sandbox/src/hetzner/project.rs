//! The state of one project.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use serde_json::{Value, json};

use super::actions::{Action, Command};
use super::catalog::Catalog;
use super::reply::Refusal;
use crate::machine::fleet::BOOT_DELAY;
use crate::machine::{Machine, PowerAction};
use crate::objects::elements;
use crate::rest::timestamp;

/// Requests per hour, which come back at one a second.
pub const RATE_LIMIT: u32 = 3600;
const FIRST_ACTION_ID: u64 = 9_000_000_001;

pub struct Project {
    /// Every server there has been, deleted ones too.
    pub history: Vec<Server>,
    pub actions: Vec<Action>,
    pub catalog: Catalog,
    pub action_delay: Duration,
    pub actions_fail: bool,
    pub boot_delay: Duration,
    pub provider_ids: bool,
    pub max_page_size: usize,
    pub server_limit: usize,
    pub is_rate_limited: bool,
    /// When the allowance will be whole again.
    refilled_at: Instant,
}

pub struct Server {
    pub machine: Machine,
    /// The create request, if it came through the API.
    pub request: Option<Value>,
    pub is_protected: bool,
    created: String,
}

impl Server {
    pub fn new(machine: Machine, request: Option<Value>) -> Self {
        Self {
            machine,
            request,
            is_protected: false,
            created: timestamp(),
        }
    }
}

impl Project {
    pub fn new() -> Self {
        Self {
            history: Vec::new(),
            actions: Vec::new(),
            catalog: Catalog::new(),
            action_delay: Duration::from_millis(300),
            actions_fail: false,
            boot_delay: BOOT_DELAY,
            provider_ids: true,
            max_page_size: 50,
            server_limit: usize::MAX,
            is_rate_limited: true,
            refilled_at: Instant::now(),
        }
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.history
            .iter()
            .filter(|server| !server.machine.is_deleted())
    }

    pub fn server(&self, id: &str) -> Result<&Server, Refusal> {
        let id = id.parse().ok();
        self.servers()
            .find(|it| Some(it.machine.id()) == id)
            .ok_or_else(|| Refusal::not_found("server"))
    }

    pub fn has_server_named(&self, name: &str) -> bool {
        self.servers().any(|server| server.machine.name() == name)
    }

    /// Takes one request from the allowance and returns what is left, or `None` if it was empty.
    pub fn spend_request(&mut self) -> Option<u32> {
        if !self.is_rate_limited {
            return Some(RATE_LIMIT);
        }
        let now = Instant::now();
        let refilled_at = self.refilled_at.max(now) + Duration::from_secs(1);
        let remaining = RATE_LIMIT.checked_sub((refilled_at - now).as_secs_f64().ceil() as u32)?;
        self.refilled_at = refilled_at;
        Some(remaining)
    }

    pub fn describe(&self, server: &Server) -> Value {
        let machine = &server.machine;
        let request = server.request.as_ref().unwrap_or(&Value::Null);
        let running = self.running_action(machine);
        let settled = if machine.is_on() { "running" } else { "off" };
        let private_net: Vec<_> = elements(&request["networks"])
            .map(|network| json!({"network": network, "ip": machine.address(), "alias_ips": []}))
            .collect();
        json!({
            "id": machine.id(),
            "name": machine.name(),
            "status": running.and_then(Action::server_status).unwrap_or(settled),
            "locked": running.is_some(),
            "created": server.created,
            "labels": request["labels"].as_object().cloned().unwrap_or_default(),
            "server_type": {"name": request["server_type"].as_str().unwrap_or("cx33")},
            "placement_group": self.placement_group(server).map(|id| json!({"id": id})),
            "image": {"name": request["image"].as_str().unwrap_or("ubuntu-24.04")},
            "location": {"name": machine.zone()},
            "public_net": {"ipv4": {"ip": machine.address()}, "ipv6": null, "floating_ips": []},
            "private_net": private_net,
            "protection": {"delete": server.is_protected, "rebuild": server.is_protected},
            "volumes": [],
        })
    }

    pub fn running_action(&self, machine: &Machine) -> Option<&Action> {
        self.actions
            .iter()
            .rfind(|it| it.server == machine.id() && it.finished.get().is_none())
    }

    pub fn placement_group<'a>(&self, server: &'a Server) -> Option<&'a Value> {
        let has_left = self.actions.iter().any(|it| {
            it.server == server.machine.id()
                && matches!(it.command, Command::LeavePlacementGroup)
                && it.finished.get().is_some()
                && !it.fails
        });
        server
            .request
            .as_ref()?
            .get("placement_group")
            .filter(|_| !has_left)
    }

    /// Starts an action and returns its description.
    pub fn begin(&mut self, machine: Machine, command: Command) -> Result<Value, Refusal> {
        if self.running_action(&machine).is_some() {
            let message = "there is already an action running on this server";
            return Err(Refusal::new(StatusCode::LOCKED, "locked", message));
        }
        let effect = match command {
            Command::Create => Some(PowerAction::PowerOn),
            Command::LeavePlacementGroup => None,
            Command::Power(action) => {
                machine.log_power_action(action);
                Some(action)
            }
        };
        let action = Action {
            id: FIRST_ACTION_ID + self.actions.len() as u64,
            server: machine.id(),
            command,
            fails: self.actions_fail,
            started: timestamp(),
            finished: Arc::default(),
        };
        let description = action.describe();
        let (delay, fails, finished) = (self.action_delay, action.fails, action.finished.clone());
        self.actions.push(action);
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            if let Some(effect) = effect.filter(|_| !fails) {
                machine.power(effect);
            }
            finished.get_or_init(timestamp);
        });
        Ok(description)
    }
}
