//! Creating, listing and deleting servers.

use std::collections::BTreeMap;

use async_trait::async_trait;
use noderepair_api::{HetznerServer, NameOrId};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::client::{MAINTENANCE, NOT_FOUND};
use super::placement::is_group_full;
use super::wire::{ActionReply, Named, Server, ServerPage, ServerReply};
use super::{Hetzner, PAGE_SIZE, error, server_id};
use crate::http::{Answer, Failure, Pages, found};
use crate::{ErrorKind, LaunchRequest, Launcher, Machine, Result};

const MAX_USER_DATA_BYTES: usize = 32 * 1024;
const MAX_PAGES: usize = 100;
const QUOTA_SPENT: &str = "resource_limit_exceeded";

#[async_trait]
impl Launcher for Hetzner {
    async fn launch(&self, request: &LaunchRequest) -> Result<Machine> {
        let purpose = format!("create server {}", request.name);
        let _turn = self.client.begin_launch(&purpose).await?;
        // Look first: a repeat could be refused for its quota or location before its name.
        if let Some(machine) = self.launched_earlier(request, &purpose).await? {
            return Ok(machine);
        }
        let body = self.create_body(request, &purpose).await?;
        let failure = match self.create(request, &purpose, &body).await {
            Ok(ServerReply { server }) => return Ok(self.machine(server)),
            Err(failure) => failure,
        };
        let kind = match failure.code.as_deref() {
            Some("uniqueness_error") => match self.launched_earlier(request, &purpose).await {
                Ok(Some(machine)) => return Ok(machine),
                Err(taken) if taken.kind == ErrorKind::Rejected => return Err(taken),
                // The name's holder may be this launch, so the caller must not give it up.
                Ok(None) => ErrorKind::Unknown,
                Err(unread) => return Err(unread.with_kind(ErrorKind::Unknown)),
            },
            Some("resource_unavailable" | "placement_error") => ErrorKind::SoldOut,
            Some(MAINTENANCE) => ErrorKind::Conflict,
            Some(QUOTA_SPENT) if self.makes_room(request, &body, &failure).await => {
                ErrorKind::NoRoom
            }
            Some(QUOTA_SPENT) => ErrorKind::OverQuota,
            _ if is_group_full(&failure) => ErrorKind::Rejected,
            _ => failure.error.kind,
        };
        Err(failure.error.with_kind(kind))
    }

    async fn list(&self, labels: &BTreeMap<String, String>) -> Result<Vec<Machine>> {
        let purpose = "list servers";
        let selector = selector(labels)?;
        let per_page = PAGE_SIZE.to_string();
        let mut found = BTreeMap::new();
        let (mut page, mut pages) = (1, Pages::at_most(MAX_PAGES));
        let endless = |cause: String| error(ErrorKind::Unknown, purpose, &cause);
        loop {
            pages.advance(found.len()).map_err(endless)?;
            let number = page.to_string();
            let mut query = vec![("page", number.as_str()), ("per_page", &per_page)];
            query.push(("sort", "id:asc"));
            if !selector.is_empty() {
                query.push(("label_selector", &selector));
            }
            let ServerPage { servers, meta } = self.client.get(purpose, "servers", &query).await?;
            let full = servers.len() >= PAGE_SIZE;
            let machines = servers.into_iter().map(|it| (it.id, self.machine(it)));
            found.extend(machines.filter(|(_, machine)| machine.carries(labels)));
            match meta.map(|meta| meta.pagination.next_page) {
                Some(Some(next)) if next > page => page = next,
                Some(None) => return Ok(found.into_values().collect()),
                None if !full => return Ok(found.into_values().collect()),
                _ => return Err(endless(format!("the list breaks off at page {page}"))),
            }
        }
    }

    async fn delete(&self, provider_id: &str) -> Result<()> {
        let id = server_id(provider_id)?;
        let (purpose, path) = (format!("delete server {id}"), format!("servers/{id}"));
        let call = self.client.call(&purpose, Method::DELETE, &path, &[], None);
        found::<ActionReply, _, _>(call.await, NOT_FOUND).map(drop)
    }
}

impl Hetzner {
    /// In a full placement group, a successor takes the place of the server that it replaces.
    async fn create(
        &self,
        request: &LaunchRequest,
        purpose: &str,
        body: &Value,
    ) -> Answer<ServerReply> {
        let send = || {
            self.client
                .call(purpose, Method::POST, "servers", &[], Some(body))
        };
        let old = request.replaces.as_ref().and_then(|it| server_id(it).ok());
        let Some((old, group)) = old.zip(body["placement_group"].as_u64()) else {
            return send().await;
        };
        let _placing = self.client.placing.lock().await;
        let answer = send().await;
        if answer.as_ref().is_err_and(is_group_full) && self.vacate(old, group).await? {
            return send().await;
        }
        answer
    }

    /// Whether deleting the server that the launch is to replace eases the limit that it has met.
    async fn makes_room(&self, request: &LaunchRequest, body: &Value, limit: &Failure) -> bool {
        let wanted = &body["server_type"];
        let same =
            |old: Server| [&old.server_type["name"], &old.server_type["id"]].contains(&wanted);
        let counts_cores = limit.error.message.to_lowercase().contains("core limit");
        !counts_cores || self.replaced(request).await.is_some_and(same)
    }

    /// The server that the launch is to replace, if it can be read.
    async fn replaced(&self, request: &LaunchRequest) -> Option<Server> {
        let id = server_id(request.replaces.as_ref()?).ok()?;
        self.read_server(id).await.ok()
    }

    /// The server that this very request made. Names are unique in a project, which stands in for
    /// the idempotency key that the API lacks.
    async fn launched_earlier(
        &self,
        request: &LaunchRequest,
        purpose: &str,
    ) -> Result<Option<Machine>> {
        let query = [("name", request.name.as_str())];
        let ServerPage { servers, .. } = self.client.get(purpose, "servers", &query).await?;
        let Some(server) = servers.into_iter().find(|s| s.name == request.name) else {
            return Ok(None);
        };
        let (id, machine) = (server.id, self.machine(server));
        if request.labels.is_empty() || !machine.carries(&request.labels) {
            let cause = format!("server {id} has that name and is not this launch's");
            return Err(error(ErrorKind::Rejected, purpose, &cause));
        }
        Ok(Some(machine))
    }

    async fn create_body(&self, request: &LaunchRequest, purpose: &str) -> Result<Value> {
        let Some(server) = &self.server else {
            let cause = "spec.provider.hetzner.server is not set";
            return Err(error(ErrorKind::Rejected, purpose, cause));
        };
        let user_data = request.user_data.expose_secret();
        if user_data.len() > MAX_USER_DATA_BYTES {
            let size = user_data.len();
            let cause = format!("user data has {size} bytes; the limit is {MAX_USER_DATA_BYTES}");
            return Err(error(ErrorKind::Rejected, purpose, &cause));
        }

        let mut labels = server.labels.clone();
        labels.extend(request.labels.clone());
        let mut body = json!({
            "name": request.name,
            "server_type": name_or_id(&server.server_type),
            // Left as a name, so that Hetzner picks the image for the type's architecture.
            "image": name_or_id(&server.image),
            "labels": labels,
            "user_data": user_data,
            "start_after_create": true,
            "public_net": {
                "enable_ipv4": server.public_ipv4.unwrap_or(true),
                "enable_ipv6": server.public_ipv6.unwrap_or(true),
            },
        });
        if let Some(location) = &request.location {
            body["location"] = json!(location);
        }
        self.add_attachments(server, &mut body).await?;
        Ok(body)
    }

    async fn add_attachments(&self, server: &HetznerServer, body: &mut Value) -> Result<()> {
        for (collection, references) in [
            ("networks", &server.networks),
            ("ssh_keys", &server.ssh_keys),
            ("firewalls", &server.firewalls),
        ] {
            let mut entries = Vec::new();
            for reference in references {
                let id = self.resolve(collection, reference).await?;
                entries.push(match collection {
                    "firewalls" => json!({ "firewall": id }),
                    _ => json!(id),
                });
            }
            if !entries.is_empty() {
                body[collection] = entries.into();
            }
        }
        if let Some(group) = &server.placement_group {
            body["placement_group"] = self.resolve("placement_groups", group).await?.into();
        }
        Ok(())
    }

    async fn resolve(&self, collection: &str, reference: &NameOrId) -> Result<u64> {
        if let Some(id) = reference.id() {
            return Ok(id);
        }
        let name = reference.to_string();
        let purpose = format!("find {name:?} in {collection}");
        let query = [("name", name.as_str())];
        let mut reply: BTreeMap<String, Value> =
            self.client.get(&purpose, collection, &query).await?;
        let entries = reply.remove(collection).unwrap_or_default();
        let entries: Vec<Named> = serde_json::from_value(entries)
            .map_err(|_| error(ErrorKind::Unknown, &purpose, "the reply holds no such list"))?;
        let entry = entries.iter().find(|entry| entry.name == name);
        let cause = "the project has none of that name; check spec.provider.hetzner.server";
        let id = entry.map(|entry| entry.id);
        id.ok_or_else(|| error(ErrorKind::Rejected, &purpose, cause))
    }
}

fn name_or_id(reference: &NameOrId) -> Value {
    reference.id().map_or_else(|| json!(reference), Value::from)
}

/// Selectors have no quoting, so a stray comma or operator would change what is selected.
fn selector(labels: &BTreeMap<String, String>) -> Result<String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let mut terms = Vec::new();
    for (key, value) in labels {
        if key.is_empty() || !key.chars().chain(value.chars()).all(plain) {
            let cause = format!("{key:?}: {value:?} is not a valid label");
            return Err(error(ErrorKind::Rejected, "list servers", &cause));
        }
        terms.push(format!("{key}={value}"));
    }
    Ok(terms.join(","))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, mutated};

    use super::*;

    #[test]
    fn a_label_is_one_term_of_the_selector_or_refused() {
        check(
            (mutated(&["a.b/c"]), mutated(&["d"])),
            |(key, value)| match selector(&[(key.clone(), value.clone())].into()) {
                Ok(term) => {
                    assert!(term.split('=').eq([&key, &value]));
                    assert!(!term.contains([',', '!', '(', ' ']), "{term}");
                }
                Err(error) => assert_tame(&error.message),
            },
        );
    }
}
