//! Planned work on healthy nodes, and when it may begin.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{Duration, Status, Step, Steps, Time, is_default};

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Maintenance {
    /// When Maintenance and Rollout repairs may begin. With none, they may at any time.
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// Any text. Each new value, the first included, reboots every member once.
    #[schemars(length(max = 253))]
    pub reboot: String,
    /// Node conditions that ask for planned work. They do not make a node unhealthy.
    #[schemars(length(max = 16))]
    pub conditions: Vec<MaintenanceRule>,
}

impl Maintenance {
    pub fn asks_for_work(&self) -> bool {
        !self.reboot.is_empty() || !self.conditions.is_empty()
    }

    /// Every step that it may ask for.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let by_rule = self
            .conditions
            .iter()
            .flat_map(|it| it.steps.iter().copied());
        by_rule.chain((!self.reboot.is_empty()).then_some(Step::Reboot))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.duration) >= duration('1s') && duration(self.duration) <= duration('168h')",
    "message": "duration must be from 1s to 168h",
}]))]
pub struct Window {
    /// The days on which the window opens; every day if left out. It may close on a later one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Vec<Day>,
    /// When it opens, on a 24-hour clock, such as "22:00".
    #[schemars(pattern("^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// How long it stays open, whatever daylight saving does meanwhile.
    pub duration: Duration,
    /// An IANA time zone, such as Europe/Berlin.
    #[serde(default = "utc")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
}

fn utc() -> String {
    "UTC".into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl Day {
    pub const ALL: [Self; 7] = [
        Self::Mon,
        Self::Tue,
        Self::Wed,
        Self::Thu,
        Self::Fri,
        Self::Sat,
        Self::Sun,
    ];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!self.type.matches('(?i)^ *(not ?)?ready *$')",
    "message": "Ready belongs in health.conditions: planned work is for healthy nodes",
}, {
    "rule": "!('Drain' in self.steps) || size(self.steps) == 1",
    "message": "Drain must be the only step: a healthy node stays drained until the work is ended",
}]))]
pub struct MaintenanceRule {
    /// The Node condition's type, such as RebootRequired. On AWS, the types ScheduledReboot,
    /// ScheduledHostMaintenance and ScheduledRetirement stand for EC2's scheduled events.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub type_: String,
    /// The statuses that ask for the work. Quote "True" and "False", or YAML reads them as booleans.
    #[schemars(length(min = 1, max = 3))]
    pub statuses: Vec<Status>,
    /// The work. A later step follows only if the node does not come back from an earlier one.
    #[serde(default = "reboot")]
    pub steps: Steps,
}

fn reboot() -> Steps {
    Steps(vec![Step::Reboot])
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MaintenanceStatus {
    /// In a few words, such as "7 of 40, next window Sat 22:00 Europe/Berlin".
    pub progress: String,
    /// The value of `maintenance.reboot` that is being carried out, or has been.
    pub reboot: String,
    /// When the operator first saw that value. Nodes that joined later are not rebooted for it.
    pub requested_at: Option<Time>,
    /// How many nodes have been rebooted for it.
    pub rebooted_nodes: u32,
    /// How many nodes have planned work due or under way, for it or for a condition.
    pub pending_nodes: u32,
    /// When the next window opens, while work waits for one.
    pub next_window: Option<Time>,
}
