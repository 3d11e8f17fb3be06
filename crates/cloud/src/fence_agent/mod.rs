//! ClusterLabs' fence agents: the power of any machine that one of them can switch.

mod allowed;
mod device;
mod inventory;
mod process;

use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::ProviderSpec;
use tokio::sync::Semaphore;

use device::Device;

use crate::driver::{Connect, Driver};
use crate::inventory::{Inventory, Layout};
use crate::{
    Capabilities, Environment, Error, ErrorKind, Lifecycle, Machine, Naming, PowerAction,
    PowerRecord, Provider, Result, SecretData,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "fenceAgent",
    secret_keys: LAYOUT.key,
    capabilities: |_| Capabilities {
        naming: Naming::NodeName(LAYOUT.prefix),
        cannot_restart: true,
        ..Capabilities::default()
    },
    open,
};

const LAYOUT: Layout = Layout {
    key: "agents.yaml",
    prefix: "fence://",
};
/// Each is a Python process.
const RUNS_AT_ONCE: usize = 8;

struct FenceAgents(Inventory<Device>);

fn open(secret: &SecretData, environment: &Environment) -> Result<Arc<dyn Connect>> {
    let turns = Arc::new(Semaphore::new(RUNS_AT_ONCE));
    let device = |node, entry| Device::new(node, entry, environment.path.clone(), turns.clone());
    Ok(Arc::new(FenceAgents(Inventory::read(
        LAYOUT,
        secret,
        inventory::parse,
        device,
    )?)))
}

impl Connect for FenceAgents {
    fn provider(self: Arc<Self>, _: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        Ok(self)
    }
}

#[async_trait]
impl Provider for FenceAgents {
    async fn check(&self) -> Result<()> {
        for device in self.0.devices.values() {
            device.program()?;
        }
        self.0.check(Device::status).await
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let device = self.0.get(provider_id)?;
        Ok(Some(Machine::bare(
            provider_id,
            &device.node,
            device.status().await?,
        )))
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        let mut found = Vec::new();
        for id in self.0.named(node_name) {
            found.extend(self.describe(&id).await?);
        }
        Ok(found)
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        let device = self.0.get(provider_id)?;
        match action {
            PowerAction::Off => device.switch("off").await,
            PowerAction::On => device.switch("on").await,
            // An agent's own `reboot` succeeds even if the power never went, or never came back.
            PowerAction::Reboot | PowerAction::Reset => Err(Error::new(
                ErrorKind::Rejected,
                "a fence agent only switches power off and on",
            )),
        }
    }

    async fn power_history(&self, _provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        Ok(None)
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle::PowerOnly
    }
}
