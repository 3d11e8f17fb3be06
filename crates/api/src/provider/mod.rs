//! Which provider runs a set's machines, and what it should launch.

mod aws;
mod hetzner;
mod openstack;
mod redfish;
mod webhook;

use std::borrow::Cow;

use derive_more::Display;
use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::apply;

pub use aws::*;
pub use hetzner::*;
pub use openstack::*;
pub use redfish::*;
pub use webhook::*;

/// A Secret in the operator's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(
        length(min = 1, max = 253),
        regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
    )]
    pub name: String,
}

/// The service that runs the machines. Set exactly one field.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.aws), has(self.hetzner), has(self.openstack), has(self.redfish), has(self.webhook)].exists_one(set, set)")
    .message("provider must set exactly one of: aws, hetzner, openstack, redfish, webhook"))]
pub struct ProviderSpec {
    /// AWS Auto Scaling groups, for Nodes whose providerID is `aws:///<zone>/<instance ID>`.
    pub aws: Option<AwsSpec>,
    /// Hetzner Cloud, for Nodes whose providerID is `hcloud://<server ID>`.
    pub hetzner: Option<HetznerSpec>,
    /// OpenStack's Nova, Magnum or Heat, for Nodes whose providerID is `openstack:///<server UUID>`.
    pub openstack: Option<OpenStackSpec>,
    /// Bare metal with Redfish BMCs. Power only; machines are found by their Node's name.
    pub redfish: Option<RedfishSpec>,
    /// A service of your own, for Nodes with any providerID that it knows.
    pub webhook: Option<WebhookSpec>,
}

/// How a provider's machines come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderKind {
    /// Launches and deletes single machines.
    Direct,
    /// Owns the size of its groups and launches for itself.
    Group,
    /// Cannot replace a machine.
    PowerOnly,
}

/// What a set is validated and hashed by. How a provider behaves is for `noderepair_cloud` to say.
trait Settings {
    fn kind(&self) -> ProviderKind;

    fn secret_name(&self) -> Option<&str>;

    /// What shapes a machine that the operator launches, if it is to launch any.
    fn server(&self) -> Option<Value> {
        None
    }
}

impl ProviderSpec {
    fn chosen(&self) -> Option<(&'static str, &dyn Settings)> {
        fn named<'a>(
            name: &'static str,
            settings: &'a Option<impl Settings>,
        ) -> Option<(&'static str, &'a dyn Settings)> {
            Some((name, settings.as_ref()?))
        }
        let all = [
            named("aws", &self.aws),
            named("hetzner", &self.hetzner),
            named("openstack", &self.openstack),
            named("redfish", &self.redfish),
            named("webhook", &self.webhook),
        ];
        all.into_iter().flatten().next()
    }

    fn settings(&self) -> Option<&dyn Settings> {
        self.chosen().map(|(_, settings)| settings)
    }

    /// A spec that names no provider known to this version can replace nothing.
    pub fn kind(&self) -> ProviderKind {
        self.settings()
            .map_or(ProviderKind::PowerOnly, Settings::kind)
    }

    /// The name of the field that is set.
    pub fn name(&self) -> &'static str {
        self.chosen().map_or("none", |(name, _)| name)
    }

    pub fn secret_name(&self) -> Option<&str> {
        self.settings()?.secret_name()
    }

    /// Whether the spec says what kind of machine to launch.
    pub fn can_launch(&self) -> bool {
        self.settings().and_then(Settings::server).is_some()
    }

    /// The settings that shape a launched machine. Rotating credentials does not change them.
    pub fn machine_shape(&self) -> Value {
        self.settings()
            .and_then(Settings::server)
            .map_or(Value::Null, |server| json!({ self.name(): server }))
    }
}

/// A reference to something at a provider.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NameOrId {
    Id(u64),
    Name(String),
}

impl NameOrId {
    /// The ID, quoted or not: templating tools often turn numbers into strings.
    pub fn id(&self) -> Option<u64> {
        match self {
            Self::Id(id) => Some(*id),
            Self::Name(name) if name.bytes().all(|b| b.is_ascii_digit()) => name.parse().ok(),
            Self::Name(_) => None,
        }
    }
}

impl JsonSchema for NameOrId {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "NameOrId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 1,
            "minLength": 1,
            "maxLength": 255,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hetzner(secret: &str, server: Value) -> ProviderSpec {
        let spec = json!({"hetzner": {"secretRef": {"name": secret}, "server": server}});
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn the_machine_shape_follows_the_server_and_not_the_secret() {
        let small = json!({"type": "cx33", "image": 7});
        let shape = hetzner("old", small.clone()).machine_shape();
        assert_eq!(shape, json!({"hetzner": small}));
        assert_eq!(shape, hetzner("new", small).machine_shape());
    }

    #[test]
    fn launching_needs_a_server() {
        assert!(!hetzner("hcloud", Value::Null).can_launch());
        assert!(hetzner("hcloud", json!({"type": "cx33", "image": 7})).can_launch());
    }

    #[test]
    fn only_digits_make_an_id() {
        let id = |value| serde_json::from_value::<NameOrId>(value).unwrap().id();
        assert_eq!(id(json!(42)), Some(42));
        assert_eq!(id(json!("42")), Some(42));
        assert_eq!(id(json!("+42")), None);
        assert_eq!(id(json!("net-42")), None);
    }
}
