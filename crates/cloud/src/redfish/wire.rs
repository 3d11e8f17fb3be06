//! The parts of Redfish's resources that are read.

use std::fmt;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Collection {
    #[serde(rename = "Members")]
    pub members: Vec<Link>,
    #[serde(rename = "Members@odata.nextLink")]
    pub next: Option<String>,
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(rename = "@odata.id")]
    pub target: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct System {
    pub id: String,
    #[serde(rename = "UUID")]
    pub uuid: Option<String>,
    pub power_state: Option<String>,
    pub actions: Option<Actions>,
    /// Read loosely, as an odd link must not keep the power from being read.
    #[serde(default)]
    pub log_services: serde_json::Value,
    #[serde(default)]
    pub links: serde_json::Value,
}

#[derive(Deserialize)]
pub struct Actions {
    #[serde(rename = "#ComputerSystem.Reset")]
    pub reset: Option<Reset>,
}

#[derive(Deserialize)]
pub struct Reset {
    pub target: String,
    #[serde(rename = "ResetType@Redfish.AllowableValues")]
    pub allowed: Option<Vec<String>>,
    #[serde(rename = "@Redfish.ActionInfo")]
    pub info: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ActionInfo {
    #[serde(default)]
    pub parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Parameter {
    pub name: String,
    pub allowable_values: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct ErrorReply {
    pub error: Explanation,
}

#[derive(Deserialize)]
pub struct Explanation {
    message: Option<String>,
    #[serde(rename = "@Message.ExtendedInfo", default)]
    details: Vec<Detail>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Detail {
    message: Option<String>,
    message_id: Option<String>,
}

/// The outer message often only refers to the details.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut details = self.details.iter();
        let detail = details.find_map(|it| it.message.as_deref().or(it.message_id.as_deref()));
        let reason = detail.or(self.message.as_deref());
        f.write_str(reason.unwrap_or("no reason given"))
    }
}
