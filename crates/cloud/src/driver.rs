//! What each provider's module gives to the registry.

use std::ffi::OsString;
use std::sync::Arc;

use noderepair_api::ProviderSpec;

use crate::{Capabilities, Error, Provider, Result, SecretData};

pub(crate) struct Driver {
    /// The provider's field in `spec.provider`.
    pub name: &'static str,
    /// The keys of its Secret, worded for a message.
    pub secret_keys: &'static str,
    pub capabilities: fn(&ProviderSpec) -> Capabilities,
    pub open: fn(&SecretData, &Environment) -> Result<Arc<dyn Connect>>,
}

/// What a provider may use beside its Secret.
#[derive(Clone)]
pub struct Environment {
    /// The operator's own cluster.
    pub cluster: Option<kube::Client>,
    /// Where programs are looked for.
    pub path: OsString,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            cluster: None,
            path: std::env::var_os("PATH").unwrap_or_default(),
        }
    }
}

/// One provider's client, with the state that specs with the same credentials share.
pub(crate) trait Connect: Send + Sync {
    /// A provider that does what `spec` describes, over this client.
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>>;
}

pub(crate) fn unknown_provider() -> Error {
    Error::credentials("spec.provider names no provider that this version knows")
}
