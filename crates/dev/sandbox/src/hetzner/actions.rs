//! Actions: accepted at once, they lock their server for a while and then take effect.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use crate::machine::PowerAction;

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
    pub command: Command,
    pub fails: bool,
    pub started: String,
    pub finished: Arc<OnceLock<String>>,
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
