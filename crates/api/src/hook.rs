//! Users' own steps, which run as Jobs.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, Time, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.timeout) >= duration('1s')",
    "message": "timeout must be at least 1s",
}]))]
pub struct Hook {
    /// What repairs call this hook. Its Jobs' names begin with it.
    #[schemars(length(min = 1, max = 50), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// BeforeDrain: before the first eviction. BeforePower: before a reboot or a fence. BeforeReturn:
    /// once the node is healthy, before it is uncordoned.
    pub at: HookPoint,
    /// A suspended CronJob in the operator's namespace, from whose template the Job is made.
    #[schemars(length(min = 1, max = 52), pattern("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub cron_job: String,
    /// How long the Job may take before it counts as failed. An unreachable node is then fenced or
    /// reset, whatever `onFailure` says.
    #[serde(default = "default_timeout")]
    pub timeout: Duration,
    /// Wait: the repair is Stalled, and deleting the Job runs it again. Continue: the failure is noted.
    #[serde(default)]
    pub on_failure: OnFailure,
}

fn default_timeout() -> Duration {
    Duration::minutes(10)
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(
    clippy::enum_variant_names,
    reason = "these are the names that users write"
)]
pub enum HookPoint {
    BeforeDrain,
    BeforePower,
    BeforeReturn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Wait,
    Continue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    /// The hook.
    pub name: String,
    /// Where in the step it runs.
    pub at: HookPoint,
    /// Its Job, in the operator's namespace.
    pub job: String,
    /// What has become of that Job.
    pub job_state: JobState,
    /// When the Job was asked for, from which the timeout runs.
    pub started_at: Time,
    /// When the repair went on from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub passed_at: Option<Time>,
    /// Why it failed, if the repair went on regardless.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: String,
    /// Whether it timed out while the node was unreachable, so that the fence did not wait for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum JobState {
    Requested,
    Running,
    Succeeded,
    Failed,
    Deleted,
}
