//! Actions: accepted at once, they lock their server for a while and then take effect.

use std::sync::{Arc, OnceLock};

use http::StatusCode;
use serde_json::{Value, json};

use super::project::Project;
use super::reply::Refusal;
use crate::machine::{Machine, PowerAction};
use crate::rest::timestamp;

const FIRST_ID: u64 = 9_000_000_001;

#[derive(Clone, Copy)]
pub enum Command {
    Create,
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
            _ => return None,
        }))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Create => "create_server",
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
            Command::Power(_) => None,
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

    /// Starts an action and returns its description.
    pub fn begin(&mut self, machine: Machine, command: Command) -> Result<Value, Refusal> {
        if self.running_action(&machine).is_some() {
            let message = "there is already an action running on this server";
            return Err(Refusal::new(StatusCode::LOCKED, "locked", message));
        }
        let effect = match command {
            Command::Create => PowerAction::PowerOn,
            Command::Power(action) => {
                machine.log_power_action(action);
                action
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
            if !fails {
                machine.power(effect);
            }
            finished.get_or_init(timestamp);
        });
        Ok(description)
    }
}
