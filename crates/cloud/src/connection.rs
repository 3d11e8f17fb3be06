//! From a spec and its Secret to a provider.

use std::sync::Arc;

use noderepair_api::ProviderSpec;

use crate::driver::Connect;
use crate::registry::driver;
use crate::{Environment, Provider, Result, SecretData};

/// A provider with a connection of its own. Does no I/O.
pub fn connect(spec: &ProviderSpec, secret: &SecretData) -> Result<Arc<dyn Provider>> {
    Connection::new(spec, secret, &Environment::default())?.provider(spec)
}

/// What specs with the same credentials should share: sockets, tokens and the rate limit's state.
#[derive(Clone)]
pub struct Connection(Arc<dyn Connect>);

impl Connection {
    /// Checks the Secret's content, which is empty where the spec names none. Does no I/O.
    pub fn new(
        spec: &ProviderSpec,
        secret: &SecretData,
        environment: &Environment,
    ) -> Result<Self> {
        (driver(spec)?.open)(secret, environment).map(Self)
    }

    /// A provider that does what `spec` describes, over this connection.
    pub fn provider(&self, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        self.0.clone().provider(spec)
    }
}
