//! Which provider runs a set's machines, and what it should launch.

mod aws;
mod cluster_api;
mod fence_agent;
mod hetzner;
mod openstack;
mod proxmox;
mod redfish;
mod webhook;

use std::borrow::Cow;

use derive_more::Display;
use itertools::Itertools;
use kube::KubeSchema;
use kube::core::Rule;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Makes [`ProviderSpec`] from one line for each provider: its module and field, its name in a
/// manifest, and its settings.
macro_rules! providers {
    ($($(#[$doc:meta])* $field:ident $name:literal: $settings:ident,)*) => {
        $(pub use $field::*;)*

        /// The service that runs the machines. Set exactly one field.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
        #[serde(rename_all = "camelCase")]
        #[x_kube(validation = exactly_one())]
        pub struct ProviderSpec {
            $(
                $(#[$doc])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $field: Option<$settings>,
            )*
        }

        /// Each provider's name, and whether it has the field `server`.
        fn known() -> Vec<(&'static str, bool)> {
            vec![$(($name, $settings::has_server())),*]
        }

        impl ProviderSpec {
            fn chosen(&self) -> Option<(&'static str, &dyn Settings)> {
                $(if let Some(settings) = &self.$field {
                    return Some(($name, settings));
                })*
                None
            }
        }
    };
}

providers! {
    /// AWS Auto Scaling groups, for Nodes whose providerID is `aws:///<zone>/<instance ID>`.
    aws "aws": AwsSpec,
    /// Cluster API, for Nodes whose providerID is that of a Machine.
    cluster_api "clusterApi": ClusterApiSpec,
    /// ClusterLabs' fence agents, as for IPMI. Power only; machines are found by their Node's name.
    fence_agent "fenceAgent": FenceAgentSpec,
    /// Hetzner Cloud, for Nodes whose providerID is `hcloud://<server ID>`.
    hetzner "hetzner": HetznerSpec,
    /// OpenStack's Nova, Magnum or Heat, for Nodes whose providerID is `openstack:///<server UUID>`.
    openstack "openstack": OpenStackSpec,
    /// Proxmox VE. VMs are found by their Node's system UUID.
    proxmox "proxmox": ProxmoxSpec,
    /// Bare metal with Redfish BMCs. Power only; machines are found by their Node's name.
    redfish "redfish": RedfishSpec,
    /// A service of your own, for Nodes with any providerID that it knows.
    webhook "webhook": WebhookSpec,
}

fn exactly_one() -> Rule {
    let names = || known().into_iter().map(|(name, _)| name);
    let tests = names().map(|name| format!("has(self.{name})")).join(", ");
    let message = format!("provider must set exactly one of: {}", names().join(", "));
    Rule::new(format!("[{tests}].exists_one(set, set)")).message(message.as_str())
}

/// In CEL, for a NodeSet's spec: whether its provider has what it needs to launch single machines.
pub(crate) fn launches() -> String {
    let direct = known().into_iter().filter(|(_, has_server)| *has_server);
    direct
        .map(|(name, _)| format!("has(self.provider.{name}) && has(self.provider.{name}.server)"))
        .join(" || ")
}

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

    /// Whether the settings have a field `server` at all.
    fn has_server() -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Whether it can reset a machine and switch it off and on.
    fn has_power(&self) -> bool {
        true
    }
}

impl ProviderSpec {
    fn settings(&self) -> Option<&dyn Settings> {
        self.chosen().map(|(_, settings)| settings)
    }

    /// A spec that names no provider known to this version can replace nothing.
    pub fn kind(&self) -> ProviderKind {
        self.settings()
            .map_or(ProviderKind::PowerOnly, Settings::kind)
    }

    pub fn has_power(&self) -> bool {
        self.settings().is_none_or(Settings::has_power)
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
