//! Actions: accepted at once, they lock their server for a while and then take effect.

use std::sync::{Arc, OnceLock};

use http::StatusCode;
use serde_json::{Value, json};

use super::project::{Project, Server};
use super::reply::Refusal;
use crate::machine::{Machine, PowerAction};
use crate::rest::timestamp;

const FIRST_ID: u64 = 9_000_000_001;

#[derive(Clone, Copy)]
pub enum Command {
    Create,
    LeavePlacementGroup,
    Power(PowerAction),
}

impl Command {
    pub fn from_verb(verb: &str) -> Option<Self> {
        Some(Self::Power(match verb {
            "reboot" => PowerAction::Reboot,
            "shutdown" => PowerAction::Shutdown,
            "reset" => PowerAction::Reset,
            "poweroff" => PowerAction::PowerOff,
            "poweron" => PowerAction::PowerOn,
            "remove_from_placement_group" => return Some(Self::LeavePlacementGroup),
            _ => return None,
        }))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Create => "create_server",
            Self::LeavePlacementGroup => "remove_from_placement_group",
            Self::Power(PowerAction::Reboot) => "reboot_server",
            Self::Power(PowerAction::Shutdown) => "shutdown_server",
            Self::Power(PowerAction::Reset) => "reset_server",
            Self::Power(PowerAction::PowerOff) => "stop_server",
            Self::Power(PowerAction::PowerOn) => "start_server",
            Self::Power(PowerAction::Delete) => "delete_server",
        }
    }
}

pub struct Action {
    pub id: u64,
    pub server: u64,
    command: Command,
    fails: bool,
    started: String,
    finished: Arc<OnceLock<String>>,
}

impl Action {
    /// The status that the server shows while this runs, if it is a special one.
    pub fn server_status(&self) -> Option<&'static str> {
        match self.command {
            Command::Create => Some("initializing"),
            Command::Power(PowerAction::PowerOn) => Some("starting"),
            Command::Power(PowerAction::PowerOff) => Some("stopping"),
            Command::Power(PowerAction::Delete) => Some("deleting"),
            Command::Power(_) | Command::LeavePlacementGroup => None,
        }
    }

    pub fn describe(&self) -> Value {
        let finished = self.finished.get();
        let status = match finished {
            None => "running",
            Some(_) if self.fails => "error",
            Some(_) => "success",
        };
        json!({
            "id": self.id,
            "command": self.command.name(),
            "status": status,
            "progress": if finished.is_some() { 100 } else { 0 },
            "started": self.started,
            "finished": finished,
            "resources": [{"id": self.server, "type": "server"}],
            "error": (status == "error").then(|| json!({"code": "action_failed", "message": "Action failed"})),
        })
    }
}

impl Project {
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
            id: FIRST_ID + self.actions.len() as u64,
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
