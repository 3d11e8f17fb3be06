//! When a node counts as unhealthy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{Duration, SecretRef, Steps, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthPolicy {
    /// Node conditions that make a node unhealthy. By default, Ready is False or Unknown for 5m.
    #[schemars(length(min = 1, max = 32))]
    pub conditions: Vec<ConditionRule>,
    /// HTTP(S) probes of each member, for a server that hangs while its node stays Ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-validations" = [{
        "rule": "self.all(one, self.exists_one(other, other.name == one.name))",
        "message": "endpoints must not repeat a name",
    }]))]
    pub endpoints: Vec<EndpointRule>,
    /// Also repair a node that keeps failing and recovering. Off unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flapping: Option<Flapping>,
    /// Set it to false where another checker, such as medik8s Node Health Check, opens the repairs.
    /// The conditions then only feed the breaker, and say when a node is healthy again.
    pub open_repairs: bool,
    /// A silent node whose machine the provider shows off or gone waits only this long for its pods to
    /// be released, and for a Reboot to power it on. Replace and Remove still wait for the condition's
    /// `for`. Off unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub powered_off_for: Option<Duration>,
    /// A Node younger than this is not judged.
    pub new_node_grace: Duration,
    /// A node that is healthy for this long counts as recovered, or as joined.
    pub stable_for: Duration,
}

impl Default for HealthPolicy {
    fn default() -> Self {
        Self {
            conditions: vec![ConditionRule {
                type_: "Ready".into(),
                statuses: vec![Status::False, Status::Unknown],
                reasons: Vec::new(),
                for_: default_for(),
                steps: None,
            }],
            endpoints: Vec::new(),
            flapping: None,
            open_repairs: true,
            powered_off_for: None,
            new_node_grace: Duration::minutes(10),
            stable_for: Duration::minutes(1),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type != 'Ready' || !('True' in self.statuses)",
    "message": "statuses must not hold True for Ready: that would repair every healthy node",
}, {
    "rule": "self.type.matches('^(Ready|(Memory|Disk|PID)Pressure|NetworkUnavailable)$') || !self.type.matches('(?i)^ *(not ?)?(ready|(memory|disk|pid) ?pressure|network ?unavailable) *$')",
    "message": "type must be spelt as the Node has it: Ready, MemoryPressure, DiskPressure, PIDPressure or NetworkUnavailable",
}]))]
pub struct ConditionRule {
    /// The Node condition's type, such as Ready, DiskPressure or KernelDeadlock.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub type_: String,
    /// The statuses that are unhealthy. Quote "True" and "False", or YAML reads them as booleans.
    #[schemars(length(min = 1, max = 3))]
    pub statuses: Vec<Status>,
    /// Matches only while the condition gives one of these reasons. By default, any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 256)))]
    pub reasons: Vec<String>,
    /// How long the condition must stay unhealthy, timed from when the operator saw it.
    #[serde(rename = "for", default = "default_for")]
    pub for_: Duration,
    /// The steps for this condition, in place of `repair.steps`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
}

pub(crate) fn default_for() -> Duration {
    Duration::minutes(5)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Status {
    True,
    False,
    Unknown,
}

impl From<bool> for Status {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flapping {
    /// How many times a node must turn unhealthy.
    #[schemars(range(min = 2, max = 100))]
    pub failures: u32,
    /// The window in which those failures must fall.
    pub within: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.scheme == 'HTTPS' || !has(self.tls)",
    "message": "tls needs scheme HTTPS: a token is never sent over plain HTTP",
}, {
    "rule": "duration(self.interval) >= duration('1s') && duration(self.interval) <= duration('10m')",
    "message": "interval must be from 1s to 10m",
}, {
    "rule": "duration(self.timeout) >= duration('1s') && duration(self.timeout) <= duration('1m')",
    "message": "timeout must be from 1s to 1m",
}]))]
pub struct EndpointRule {
    /// What repairs and Events call this endpoint.
    #[schemars(
        length(min = 1, max = 63),
        regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    )]
    pub name: String,
    /// HTTPS or HTTP.
    #[serde(default)]
    pub scheme: Scheme,
    /// The port on the node's own address.
    #[schemars(range(min = 1, max = 65535))]
    pub port: u16,
    /// The paths to GET, each with its query if any. All must pass.
    #[serde(default = "default_paths")]
    #[schemars(
        length(min = 1, max = 8),
        inner(length(max = 256), regex(pattern = r"^/[!-~]*$"))
    )]
    pub paths: Vec<String>,
    /// The status codes that pass. A redirect is never followed.
    #[serde(default = "default_codes")]
    #[schemars(length(min = 1, max = 16), inner(range(min = 200, max = 599)))]
    pub codes: Vec<u16>,
    /// How the server is verified. By default, against the cluster's CA and the node's address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<EndpointTls>,
    /// How often each member is probed, from 1s to 10m.
    #[serde(default = "default_interval")]
    pub interval: Duration,
    /// How long one probe may take, all paths together, from 1s to 1m.
    #[serde(default = "default_timeout")]
    pub timeout: Duration,
    /// How long the endpoint must keep failing, timed from when the operator saw it.
    #[serde(rename = "for", default = "default_for")]
    pub for_: Duration,
    /// The steps for this endpoint, in place of `repair.steps`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
}

impl EndpointRule {
    /// Whether a result for one rule holds for the other.
    pub fn same_probe(&self, other: &Self) -> bool {
        self.name == other.name
            && self.scheme == other.scheme
            && self.port == other.port
            && self.paths == other.paths
            && self.codes == other.codes
            && self.tls == other.tls
            && self.timeout == other.timeout
    }
}

fn default_paths() -> Vec<String> {
    vec!["/healthz".into()]
}

fn default_codes() -> Vec<u16> {
    vec![200]
}

fn default_interval() -> Duration {
    Duration::seconds(10)
}

fn default_timeout() -> Duration {
    Duration::seconds(5)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    Http,
    #[default]
    Https,
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.insecureSkipVerify) && self.insecureSkipVerify && has(self.secretRef))",
    "message": "insecureSkipVerify excludes secretRef: a token is sent only over verified TLS",
}, {
    "rule": "!(has(self.sendToken) && self.sendToken) || has(self.secretRef)",
    "message": "sendToken needs secretRef, a Secret with the keys probe-token and probe-ca.crt",
}, {
    "rule": "!(has(self.sendToken) && self.sendToken && has(self.serverName))",
    "message": "sendToken excludes serverName: put the name in the Secret, as probe-server-name",
}]))]
pub struct EndpointTls {
    /// A Secret in the operator's namespace, whose `probe-ca.crt` is trusted in place of the
    /// cluster's CA. It may also hold `probe-token` and `probe-server-name`.
    pub secret_ref: Option<SecretRef>,
    /// The DNS name that the certificate must hold, in place of the node's address. Never looked up.
    #[schemars(
        length(max = 253),
        regex(pattern = r"^([a-z0-9][-a-z0-9]*[.])*[a-z][-a-z0-9]*$")
    )]
    pub server_name: Option<String>,
    /// Send the Secret's `probe-token` as a bearer token.
    pub send_token: bool,
    /// Accept any certificate.
    pub insecure_skip_verify: bool,
}
