//! The webhook provider's settings.

use std::collections::BTreeMap;

use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ProviderKind, SecretRef, Settings};

/// A service of your own that implements noderepair's webhook contract.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookSpec {
    /// A Secret in the operator's namespace, with the keys `endpoint`, `token` and, optionally,
    /// `ca.crt`.
    pub secret_ref: SecretRef,
    /// Parameters of the machines to launch, passed to the service unchanged; it may be `{}`.
    /// Without it, machines are rebooted and fenced, but never launched or deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = {
        "type": "string",
        "maxLength": 4096,
    }))]
    pub server: Option<BTreeMap<String, String>>,
}

impl Settings for WebhookSpec {
    fn kind(&self) -> ProviderKind {
        match self.server {
            Some(_) => ProviderKind::Direct,
            None => ProviderKind::PowerOnly,
        }
    }

    fn secret_name(&self) -> Option<&str> {
        Some(&self.secret_ref.name)
    }

    fn has_server() -> bool {
        true
    }

    fn server(&self) -> Option<Value> {
        self.server.as_ref().map(|server| json!(server))
    }
}
