//! Redfish: the power of bare-metal machines, each through its own BMC.

mod client;
mod inventory;
mod log;
mod system;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::ProviderSpec;

use client::Bmc;
use inventory::KEY;

use crate::driver::{Connect, Driver};
use crate::http::scrub;
use crate::{
    Capabilities, Error, ErrorKind, Lifecycle, Machine, MachineState, PowerAction, PowerRecord,
    Provider, Result, SecretData, name,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "redfish",
    secret_keys: KEY,
    capabilities: |_| Capabilities {
        node_name_prefix: Some(ID_PREFIX),
        ..Capabilities::default()
    },
    open,
};

/// Followed by a Node's name, it names the machine that the Secret lists for that Node.
const ID_PREFIX: &str = "redfish://";
/// How many BMCs a check tries. One that works is enough: a dead machine's may well be dead too.
const CHECKED_BMCS: usize = 3;

/// The BMCs by node name.
struct Redfish(BTreeMap<String, Bmc>);

fn open(secret: &SecretData) -> Result<Arc<dyn Connect>> {
    let entries = inventory::read(secret)?.into_iter();
    let bmcs = entries.map(|(node, entry)| (node.clone(), Bmc::new(node, entry)));
    Ok(Arc::new(Redfish(bmcs.collect())))
}

impl Connect for Redfish {
    fn provider(self: Arc<Self>, _: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        Ok(self)
    }
}

impl Redfish {
    fn bmc(&self, provider_id: &str) -> Result<&Bmc> {
        let Some(node) = provider_id.strip_prefix(ID_PREFIX) else {
            let shown = scrub(provider_id, &[]);
            let message = format!("\"{shown}\" does not have the form {ID_PREFIX}<node>");
            return Err(Error::new(ErrorKind::ForeignId, message));
        };
        // Not `ForeignId`: mending the Secret mends this, so it is worth asking again.
        self.0.get(node).ok_or_else(|| {
            let node = scrub(node, &[]);
            Error::credentials(format!("Redfish: the Secret's {KEY} lists no node {node}"))
        })
    }
}

#[async_trait]
impl Provider for Redfish {
    async fn check(&self) -> Result<()> {
        // Spread out, since neighbours in the list are often neighbours in a rack.
        let stride = (self.0.len() / CHECKED_BMCS).max(1);
        let mut first_error = None;
        for bmc in self.0.values().step_by(stride).take(CHECKED_BMCS) {
            match bmc.system().await {
                Ok(_) => return Ok(()),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        first_error.map_or(Ok(()), Err)
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let bmc = self.bmc(provider_id)?;
        let state = match bmc.system().await?.power_state.as_deref() {
            Some("On") => MachineState::Running,
            Some("Off") => MachineState::Off,
            Some(word @ ("PoweringOn" | "PoweringOff" | "Paused")) => {
                MachineState::Changing(word.into())
            }
            _ => MachineState::Changing("unknown".into()),
        };
        Ok(Some(Machine {
            provider_id: provider_id.into(),
            name: bmc.node.clone(),
            state,
            location: None,
            addresses: Vec::new(),
            labels: BTreeMap::new(),
            created_at: None,
            cannot_stop: None,
        }))
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        let mut found = Vec::new();
        for node in self.0.keys().filter(|it| name::could_be(node_name, it)) {
            found.extend(self.describe(&format!("{ID_PREFIX}{node}")).await?);
        }
        Ok(found)
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        self.bmc(provider_id)?.power(action).await
    }

    async fn power_history(&self, _provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        Ok(None)
    }

    async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        self.bmc(provider_id)?.limitations().await
    }

    async fn console_log(&self, provider_id: &str) -> Result<Option<String>> {
        self.bmc(provider_id)?.event_log().await
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle::PowerOnly
    }
}
