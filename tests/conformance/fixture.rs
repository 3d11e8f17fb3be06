//! What the suite needs from each provider's emulator.

use std::sync::Arc;

use anyhow::Result;
use noderepair_api::ProviderSpec;
use noderepair_cloud::{Connection, Environment, Provider};
use noderepair_sandbox::{Call, Fault, FenceDevice, Injected, Machine, Rule};
use serde_json::Value;

/// One provider's emulator, running with no Kubernetes. The suite starts hundreds, so it is cheap.
pub trait Fixture: Sized {
    /// False where a machine that is not found must be an error, because it cannot be gone.
    const MACHINES_VANISH: bool = true;

    /// Starts on the test's own runtime, with three running machines. With a group provider they
    /// make up one group that may shrink and grow by one. Actions take a few milliseconds, and lists
    /// come in pages of two.
    fn start() -> Result<Self>;

    /// A NodeSet's `spec.provider`, with all that a launch needs.
    fn spec(&self) -> Value;

    /// The keys and values of its Secret.
    fn secret(&self) -> Vec<(&'static str, String)>;

    /// The Secret's passwords and tokens, which no error may show.
    fn credentials(&self) -> Vec<String>;

    /// Every machine there has been, with its provider ID, oldest first.
    fn machines(&self) -> Vec<(String, Machine)>;

    /// A well-formed provider ID of no machine.
    fn missing_id(&self) -> String;

    /// How many requests to change a machine or a group have been accepted, finished or not.
    fn changes(&self) -> usize;

    /// Puts a fault in force. The suite's patterns are all `*`, and must strike logins too.
    fn inject(&self, rule: Rule) -> Injected;

    /// Every request so far.
    fn calls(&self) -> Vec<Call>;

    /// Ends the tokens that logins have issued, where there are any. A new login works.
    fn expire_tokens(&self) {}

    /// Refuses launches while this many machines exist, where the provider launches single ones.
    fn limit_machines(&self, _limit: usize) {}

    /// From now on refuses the Secret's credentials, and every token issued for them.
    fn revoke(&self) {
        self.inject(Fault::Error(401, "Unauthorized").on("*"));
    }

    /// A provider with a new connection: no token, and no pause left from throttling.
    fn connect(&self) -> Result<Arc<dyn Provider>> {
        self.connect_as(self.spec())
    }

    fn connect_as(&self, spec: Value) -> Result<Arc<dyn Provider>> {
        let secret = self.secret().into_iter();
        let secret = secret.map(|(key, value)| (key.into(), value.into_bytes()));
        let spec = serde_json::from_value(spec)?;
        let environment = Environment {
            path: FenceDevice::PATH.into(),
            cluster: None,
        };
        Ok(Connection::new(&spec, &secret.collect(), &environment)?.provider(&spec)?)
    }

    fn settings(&self) -> Result<ProviderSpec> {
        Ok(serde_json::from_value(self.spec())?)
    }
}
