//! Version 1 of the contract, which docs/webhook.openapi.yaml describes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ErrorKind, PowerAction};

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Capabilities,
    Describe,
    Power,
    Launch,
    List,
    Delete,
}

impl Route {
    pub fn request_line(self) -> (Method, &'static str) {
        match self {
            Self::Capabilities => (Method::GET, "v1/capabilities"),
            Self::Describe => (Method::GET, "v1/machine"),
            Self::Power => (Method::POST, "v1/machine/power"),
            Self::Launch => (Method::POST, "v1/machines"),
            Self::List => (Method::GET, "v1/machines"),
            Self::Delete => (Method::DELETE, "v1/machine"),
        }
    }
}

pub const NOT_FOUND: &str = "machineNotFound";

/// Each kind of error, the one status that it comes with, and what it means.
pub const ERRORS: [(&str, u16, ErrorKind); 11] = [
    ("invalidId", 400, ErrorKind::ForeignId),
    ("unauthorized", 401, ErrorKind::Credentials),
    (NOT_FOUND, 404, ErrorKind::Rejected),
    ("soldOut", 409, ErrorKind::SoldOut),
    ("noRoom", 409, ErrorKind::NoRoom),
    ("conflict", 409, ErrorKind::Conflict),
    ("rejected", 422, ErrorKind::Rejected),
    ("locked", 423, ErrorKind::Locked),
    ("throttled", 429, ErrorKind::Throttled),
    ("unknown", 500, ErrorKind::Unknown),
    ("unavailable", 503, ErrorKind::Unavailable),
];

#[derive(Deserialize)]
pub struct ErrorReply {
    pub error: Refusal,
}

#[derive(Deserialize)]
pub struct Refusal {
    pub kind: String,
    pub message: Option<String>,
}

#[derive(Deserialize)]
pub struct Capabilities {
    pub launch: bool,
    /// Read loosely, like `createdAt`: an earlier service may use the name for something else.
    #[serde(default)]
    pub list: Value,
}

#[derive(Deserialize)]
pub struct Accepted {
    pub id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub machines: Vec<Described>,
    pub next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Described {
    pub id: String,
    pub name: String,
    pub state: State,
    pub message: Option<String>,
    pub location: Option<String>,
    pub addresses: Option<Vec<IpAddr>>,
    pub labels: Option<BTreeMap<String, String>>,
    pub power_log: Option<Vec<Logged>>,
    #[serde(default)]
    pub created_at: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Running,
    Off,
    Changing,
    Broken,
}

#[derive(Deserialize)]
pub struct Logged {
    pub id: String,
    #[serde(with = "Action")]
    pub action: PowerAction,
    pub failure: Option<String>,
}

#[derive(Serialize)]
pub struct PowerRequest {
    #[serde(with = "Action")]
    pub action: PowerAction,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PowerAction", rename_all = "camelCase")]
enum Action {
    Reboot,
    Reset,
    Off,
    On,
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{from_value, json};

    use super::*;

    fn document() -> Value {
        serde_saphyr::from_str(include_str!("../../../../docs/webhook.openapi.yaml")).unwrap()
    }

    #[test]
    fn the_openapi_file_has_exactly_the_clients_routes() {
        use Route::*;
        let mut documented = BTreeSet::new();
        for (path, operations) in document()["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let id = operation["operationId"].as_str().unwrap();
                documented.insert(format!("{id} {method} {path}"));
            }
        }
        let used = [Capabilities, Describe, Power, Launch, List, Delete].map(|route| {
            let (method, path) = route.request_line();
            format!("{route:?} {method} /{path}").to_lowercase()
        });
        assert_eq!(documented, used.into());
    }

    #[test]
    fn the_openapi_file_has_exactly_the_clients_errors_and_actions() {
        use PowerAction::*;
        let schemas = &document()["components"]["schemas"];
        assert_eq!(schemas["ErrorKind"]["enum"], json!(ERRORS.map(|it| it.0)));
        for (kind, status, _) in ERRORS {
            let table = schemas["ErrorKind"]["description"].as_str().unwrap();
            assert!(
                table.contains(&format!("| `{kind}` | {status} |")),
                "{kind}"
            );
        }
        let sent =
            [Reboot, Reset, Off, On].map(|action| json!(PowerRequest { action })["action"].clone());
        assert_eq!(schemas["PowerAction"]["enum"], json!(sent));
    }

    #[test]
    fn the_client_reads_the_openapi_files_example_and_states() {
        let schemas = &document()["components"]["schemas"];
        let machine: Described = from_value(schemas["Machine"]["example"].clone()).unwrap();
        assert_eq!(machine.power_log.unwrap()[0].action, PowerAction::Reset);
        let states: Vec<State> =
            from_value(schemas["Machine"]["properties"]["state"]["enum"].clone()).unwrap();
        assert_eq!(states.len(), 4);
    }
}
