//! Hetzner Cloud.

mod catalog;
mod client;
mod launcher;
mod placement;
mod wire;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use noderepair_api::{HetznerServer, ProviderSpec};
use reqwest::Method;

use client::{Client, NOT_FOUND};
use wire::{ActionPage, ActionReply, Server, ServerPage, ServerReply};

use crate::driver::{Connect, Driver, unknown_provider};
use crate::http::{Answer, found};
use crate::{
    Error, ErrorKind, Launcher, Lifecycle, Machine, PowerAction, PowerRecord, Provider, Result,
    name,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "hetzner",
    secret_keys: "token and, optionally, endpoint",
    capabilities: |_| Default::default(),
    open: |secret, _| Ok(Arc::new(Client::new(secret)?)),
};

const ID_PREFIX: &str = "hcloud://";
/// The most that the API returns at once.
const PAGE_SIZE: usize = 50;
/// A set's Nodes are matched one after another. A list for each would spend the project's allowance.
const LIST_SERVES: Duration = Duration::from_secs(1);

struct Hetzner {
    client: Arc<Client>,
    server: Option<HetznerServer>,
}

impl Hetzner {
    async fn read_server(&self, id: u64) -> Answer<Server> {
        let (purpose, path) = (format!("read server {id}"), format!("servers/{id}"));
        let ServerReply { server } = self.client.get(&purpose, &path, &[]).await?;
        Ok(server)
    }

    fn machine(&self, server: Server) -> Machine {
        server.into_machine(|text| self.client.scrub(text))
    }
}

#[async_trait]
impl Provider for Hetzner {
    async fn check(&self) -> Result<()> {
        let (purpose, query) = ("check the token", [("per_page", "1")]);
        match self.client.get(purpose, "servers", &query).await {
            Ok(ServerPage { .. }) => Ok(()),
            Err(failure) if failure.is(NOT_FOUND) => {
                let message = format!("{}; key \"endpoint\" should end in /v1", failure.error);
                Err(Error::credentials(message))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let id = server_id(provider_id)?;
        match found(self.read_server(id).await, NOT_FOUND)? {
            Some(other) if other.id != id => {
                let purpose = format!("read server {id}");
                let cause = format!("the reply describes server {}", other.id);
                Err(error(ErrorKind::Unknown, &purpose, &cause))
            }
            server => Ok(server.map(|server| self.machine(server))),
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
        let is_named = |it: &&Machine| name::could_be(node_name, &it.name);
        Ok(machines.iter().filter(is_named).cloned().collect())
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
        let call = self.client.call(&purpose, Method::POST, &path, &[], None);
        // Reading the action proves that the API answered, and not something in front of it.
        let ActionReply { action } = call.await?;
        tracing::debug!(server = id, action = action.id, verb, "Hetzner accepted");
        Ok(())
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        let id = server_id(provider_id)?;
        let purpose = format!("list the actions of server {id}");
        let path = format!("servers/{id}/actions");
        let query = [("sort", "id:desc"), ("per_page", &PAGE_SIZE.to_string())];
        let ActionPage { mut actions } = self.client.get(&purpose, &path, &query).await?;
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

    async fn check_server(&self, locations: &[String]) -> Result<Vec<String>> {
        match &self.server {
            Some(server) => self.mistakes(server, locations).await,
            None => Ok(Vec::new()),
        }
    }

    async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        let server = found(self.read_server(server_id(provider_id)?).await, NOT_FOUND)?;
        let is_protected = server.is_some_and(|it| it.protection["delete"] == true);
        Ok(Vec::from_iter(
            is_protected.then(|| "it has deletion protection".into()),
        ))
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
    let id = id.filter(|id| *id > 0 && id.to_string() == digits);
    let problem =
        format!("is not a Hetzner Cloud server's, which has the form {ID_PREFIX}<number>");
    id.ok_or_else(|| Error::foreign_id(provider_id, &problem))
}

impl Connect for Client {
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let settings = spec.hetzner.as_ref().ok_or_else(unknown_provider)?;
        Ok(Arc::new(Hetzner {
            client: self,
            server: settings.server.clone(),
        }))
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
