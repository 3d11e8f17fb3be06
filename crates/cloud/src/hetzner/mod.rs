//! Hetzner Cloud.

mod client;
mod launcher;
mod wire;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use noderepair_api::{HetznerServer, ProviderSpec};
use reqwest::Method;

pub(crate) use client::Client;
use client::{Call, NOT_FOUND};
use wire::{ActionPage, ActionReply, Server, ServerPage, ServerReply};

use crate::driver::{Connect, Driver, unknown_provider};
use crate::http::scrub;
use crate::{
    Error, ErrorKind, Launcher, Lifecycle, Machine, PowerAction, PowerRecord, Provider, Result,
    SecretData, name,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "hetzner",
    secret_keys: "token and, optionally, endpoint",
    capabilities: |_| Default::default(),
    open,
};

const ID_PREFIX: &str = "hcloud://";
/// The most that the API returns at once.
const PAGE_SIZE: usize = 50;
/// A set's Nodes are matched one after another. A list for each would spend the project's allowance.
const LIST_SERVES: Duration = Duration::from_secs(1);

pub(crate) struct Hetzner {
    client: Arc<Client>,
    server: Option<HetznerServer>,
}

impl Hetzner {
    pub fn new(client: Arc<Client>, server: Option<HetznerServer>) -> Self {
        Self { client, server }
    }

    fn machine(&self, server: Server) -> Machine {
        server.into_machine(|text| self.client.scrub(text))
    }
}

#[async_trait]
impl Provider for Hetzner {
    async fn check(&self) -> Result<()> {
        let call = Call::get("check the token", "servers", &[("per_page", "1")]);
        match self.client.call::<ServerPage>(call).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.is(NOT_FOUND) => Err(Error::new(
                ErrorKind::Credentials,
                format!("{}; key \"endpoint\" should end in /v1", failure.error),
            )),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let id = server_id(provider_id)?;
        let (purpose, path) = (format!("read server {id}"), format!("servers/{id}"));
        match self.client.call(Call::get(&purpose, &path, &[])).await {
            Ok(ServerReply { server }) if server.id == id => Ok(Some(self.machine(server))),
            Ok(ServerReply { server }) => {
                let cause = format!("the reply describes server {}", server.id);
                Err(error(ErrorKind::Unknown, &purpose, &cause))
            }
            Err(failure) if failure.is(NOT_FOUND) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    /// The API's own filter takes only a whole name.
    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        let recent = self.client.all_servers.lock().clone();
        let machines = match recent.filter(|(listed, _)| listed.elapsed() < LIST_SERVES) {
            Some((_, machines)) => machines,
            None => {
                let machines = Arc::from(self.list(&BTreeMap::new()).await?);
                *self.client.all_servers.lock() = Some((Instant::now(), Arc::clone(&machines)));
                machines
            }
        };
        let named = machines
            .iter()
            .filter(|it| name::could_be(node_name, &it.name));
        Ok(named.cloned().collect())
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        let id = server_id(provider_id)?;
        let verb = match action {
            PowerAction::Reboot => "reboot",
            PowerAction::Reset => "reset",
            PowerAction::Off => "poweroff",
            PowerAction::On => "poweron",
        };
        let purpose = format!("{verb} server {id}");
        let path = format!("servers/{id}/actions/{verb}");
        let call = Call::new(&purpose, Method::POST, &path);
        // Reading the action proves that the API answered, and not something in front of it.
        let ActionReply { action } = self.client.call(call).await?;
        tracing::debug!(server = id, action = action.id, verb, "Hetzner accepted");
        Ok(())
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        let id = server_id(provider_id)?;
        let purpose = format!("list the actions of server {id}");
        let path = format!("servers/{id}/actions");
        let query = [("sort", "id:desc"), ("per_page", &PAGE_SIZE.to_string())];
        let call = Call::get(&purpose, &path, &query);
        let ActionPage { mut actions } = self.client.call(call).await?;
        actions.sort_by_key(|action| Reverse(action.id));
        let records = actions.iter().filter_map(|action| {
            Some(PowerRecord {
                id: action.id.to_string(),
                action: action.power_action()?,
                failure: action.failure().map(|text| self.client.scrub(&text)),
            })
        });
        Ok(Some(records.collect()))
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle::Direct(self)
    }
}

/// An error that this side found, so that `cause` holds none of Hetzner's words.
fn error(kind: ErrorKind, purpose: &str, cause: &str) -> Error {
    Error::new(kind, format!("Hetzner: {purpose}: {cause}"))
}

/// Accepts only the one spelling of each ID, so that equal servers have equal provider IDs.
fn server_id(provider_id: &str) -> Result<u64> {
    let digits = provider_id.strip_prefix(ID_PREFIX).unwrap_or_default();
    let id = digits.parse::<u64>().ok();
    id.filter(|id| *id > 0 && id.to_string() == digits)
        .ok_or_else(|| {
            let shown = scrub(provider_id, &[]);
            let message = format!(
                "providerID \"{shown}\" is not a Hetzner Cloud server's, \
                 which has the form {ID_PREFIX}<number>"
            );
            Error::new(ErrorKind::ForeignId, message)
        })
}

fn open(secret: &SecretData) -> Result<Arc<dyn Connect>> {
    Ok(Arc::new(Client::new(secret)?))
}

impl Connect for Client {
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let server = spec
            .hetzner
            .as_ref()
            .ok_or_else(unknown_provider)?
            .server
            .clone();
        Ok(Arc::new(Hetzner::new(self, server)))
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, mutated};

    use super::*;

    #[test]
    fn a_server_has_one_provider_id() {
        check(mutated(&["hcloud://42"]), |text| match server_id(&text) {
            Ok(id) => assert_eq!(format!("hcloud://{id}"), text),
            Err(error) => assert_tame(&error.message),
        });
    }
}
