//! Redfish: the power of bare-metal machines, each through its own BMC.

mod client;
mod inventory;
mod log;
mod system;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::ProviderSpec;

use client::Bmc;

use crate::driver::{Connect, Driver};
use crate::inventory::{Inventory, Layout};
use crate::{
    Capabilities, Lifecycle, Machine, MachineState, Naming, PowerAction, PowerRecord, Provider,
    Result,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "redfish",
    secret_keys: LAYOUT.key,
    capabilities: |_| Capabilities {
        naming: Naming::NodeName(LAYOUT.prefix),
        ..Capabilities::default()
    },
    open: |secret, _| {
        Ok(Arc::new(Redfish(Inventory::read(
            LAYOUT,
            secret,
            inventory::parse,
            Bmc::new,
        )?)))
    },
};

const LAYOUT: Layout = Layout {
    key: "bmcs.yaml",
    prefix: "redfish://",
};

struct Redfish(Inventory<Bmc>);

impl Connect for Redfish {
    fn provider(self: Arc<Self>, _: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        Ok(self)
    }
}

#[async_trait]
impl Provider for Redfish {
    async fn check(&self) -> Result<()> {
        self.0.check(Bmc::system).await
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let bmc = self.0.get(provider_id)?;
        let state = match bmc.system().await?.power_state.as_deref() {
            Some("On") => MachineState::Running,
            Some("Off") => MachineState::Off,
            Some(word @ ("PoweringOn" | "PoweringOff" | "Paused")) => {
                MachineState::Changing(word.into())
            }
            _ => MachineState::Changing("unknown".into()),
        };
        Ok(Some(Machine::bare(provider_id, &bmc.node, state)))
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        let mut found = Vec::new();
        for id in self.0.named(node_name) {
            found.extend(self.describe(&id).await?);
        }
        Ok(found)
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        self.0.get(provider_id)?.power(action).await
    }

    async fn power_history(&self, _provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        Ok(None)
    }

    async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        self.0.get(provider_id)?.limitations().await
    }

    async fn console_log(&self, provider_id: &str) -> Result<Option<String>> {
        self.0.get(provider_id)?.event_log().await
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle::PowerOnly
    }
}
