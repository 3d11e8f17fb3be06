//! Proxmox VE.

mod client;
mod id;
mod launcher;
mod tasks;
mod user_data;
mod vms;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::{ProviderSpec, Target};

use client::Client;
use id::Id;
use launcher::Cloner;
use vms::{Resource, Vm};

use crate::driver::{Connect, Driver, unknown_provider};
use crate::{
    Capabilities, ErrorKind, Lifecycle, Machine, Naming, PowerAction, PowerRecord, Provider,
    Result, name,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "proxmox",
    secret_keys: "endpoint, token and, optionally, ca.crt",
    capabilities: |_| Capabilities {
        naming: Naming::Derived(id::of_node),
        launches_in_steps: true,
        knows_hosts: true,
        ..Capabilities::default()
    },
    open: |secret, _| Ok(Arc::new(Client::new(secret)?)),
};

struct Proxmox {
    client: Arc<Client>,
    cloner: Option<Cloner>,
}

impl Connect for Client {
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let server = spec
            .proxmox
            .as_ref()
            .ok_or_else(unknown_provider)?
            .server
            .clone();
        let cloner = server.map(|server| Cloner {
            client: self.clone(),
            server,
        });
        Ok(Arc::new(Proxmox {
            client: self,
            cloner,
        }))
    }
}

impl Proxmox {
    async fn find(&self, provider_id: &str) -> Result<Option<Vm>> {
        let id = Id::parse(provider_id)?;
        self.client.find(&self.client.listing().await?, &id).await
    }

    async fn require(&self, provider_id: &str) -> Result<Vm> {
        let missing = || {
            self.client.error(
                ErrorKind::Unavailable,
                &format!("find {provider_id}"),
                "no VM has that UUID",
            )
        };
        self.find(provider_id).await?.ok_or_else(missing)
    }
}

#[async_trait]
impl Provider for Proxmox {
    /// A token without rights is not refused, but shown an empty list.
    async fn check(&self) -> Result<()> {
        let listing = self.client.listing().await?;
        let cause = "the token sees no VM; grant VM.Audit to the token as well as to its user";
        let seen = listing.vms().chain(listing.templates()).next();
        seen.map(drop).ok_or_else(|| {
            self.client
                .error(ErrorKind::Credentials, "check the token", cause)
        })
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let Some(vm) = self.find(provider_id).await? else {
            return Ok(None);
        };
        Ok(self.client.describe(&vm).await?.map(|it| Machine {
            provider_id: provider_id.into(),
            ..it
        }))
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        let (client, mut found) = (&self.client, Vec::new());
        let listing = client.listing().await?;
        for listed in listing
            .vms()
            .filter(|it| name::could_be(node_name, &it.name))
        {
            let vm = client
                .read(&listing, listed)
                .await?
                .ok_or_else(|| client.lost(&listing, listed))?;
            found.extend(client.describe(&vm).await?);
        }
        Ok(found)
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        let vm = self
            .require(provider_id)
            .await
            .map_err(crate::Error::without_effect)?;
        self.client.power(&vm, action).await
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        self.client
            .power_history(&self.require(provider_id).await?)
            .await
            .map(Some)
    }

    async fn check_server(&self, locations: &[String]) -> Result<Vec<String>> {
        match &self.cloner {
            Some(cloner) => cloner.mistakes(locations).await,
            None => Ok(Vec::new()),
        }
    }

    async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        let vm = self.require(provider_id).await?;
        let lock = Some(vm.text("lock")).filter(|it| !it.is_empty());
        let lock = lock.map(|it| format!("it is locked ({})", self.client.scrub(it)));
        let protection =
            (vm.is_protected() && self.cloner.is_some()).then(|| "it has protection".into());
        Ok(lock.into_iter().chain(protection).collect())
    }

    /// A lost host cannot be asked for UUIDs, so this may go by names. It decides nothing.
    async fn lost_host(&self, nodes: &[Target]) -> Result<Option<String>> {
        let listing = self.client.listing().await?;
        let host_of = |node: &Target| {
            let id = Id::parse(&id::of_node(node)).ok()?;
            let is_its = |vm: &&Resource| match (id.vmid, self.client.recall(vm)) {
                (Some(vmid), _) => vm.vmid == vmid,
                (None, Some(known)) => known.uuid == id.uuid,
                (None, None) => name::could_be(&node.node_name, &vm.name),
            };
            listing.vms().find(is_its).map(|it| it.host.as_str())
        };
        Ok(
            match Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(host_of)))[..] {
                [Some(host)] if listing.is_lost(host) => Some(self.client.scrub(host)),
                _ => None,
            },
        )
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        self.cloner
            .as_ref()
            .map_or(Lifecycle::PowerOnly, |it| Lifecycle::Direct(it))
    }
}
