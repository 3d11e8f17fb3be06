//! Creating, listing and deleting servers.

use std::collections::BTreeMap;

use async_trait::async_trait;
use noderepair_api::{HetznerServer, NameOrId};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::client::{Call, NOT_FOUND};
use super::wire::{ActionReply, Named, Server, ServerPage, ServerReply};
use super::{Hetzner, PAGE_SIZE, error, server_id};
use crate::http::Pages;
use crate::{Error, ErrorKind, LaunchRequest, Launcher, Machine, Result};

const MAX_USER_DATA_BYTES: usize = 32 * 1024;
const MAX_PAGES: usize = 100;
const QUOTA_SPENT: &str = "resource_limit_exceeded";
const GROUP_FULL: &str = "placement_group_member_limit_reached";

#[async_trait]
impl Launcher for Hetzner {
    async fn launch(&self, request: &LaunchRequest) -> Result<Machine> {
        let purpose = format!("create server {}", request.name);
        // Look first: a repeat could be refused for its quota or location before its name.
        if let Some(machine) = self.launched_earlier(request, &purpose).await? {
            return Ok(machine);
        }
        let body = self.create_body(request, &purpose).await?;
        let call = Call {
            body: Some(&body),
            ..Call::new(&purpose, Method::POST, "servers")
        };
        match self.client.call(call).await {
            Ok(ServerReply { server }) => Ok(self.machine(server)),
            Err(failure) if failure.is("uniqueness_error") => {
                match self.launched_earlier(request, &purpose).await {
                    Ok(Some(machine)) => Ok(machine),
                    Err(taken) if taken.kind == ErrorKind::Rejected => Err(taken),
                    // The name's holder may be this launch, so the caller must not give it up.
                    Ok(None) => Err(with_kind(ErrorKind::Unknown, failure.error)),
                    Err(unread) => Err(with_kind(ErrorKind::Unknown, unread)),
                }
            }
            Err(failure) if failure.is("resource_unavailable") || failure.is("placement_error") => {
                Err(with_kind(ErrorKind::SoldOut, failure.error))
            }
            Err(failure) if failure.is(QUOTA_SPENT) || failure.is(GROUP_FULL) => {
                let eased = if failure.is(GROUP_FULL) {
                    let same = |old: Server| old.placement_group["id"] == body["placement_group"];
                    self.replaced(request).await.is_some_and(same)
                } else if failure.error.message.to_lowercase().contains("core limit") {
                    let same = |old: Server| {
                        let names = [&old.server_type["name"], &old.server_type["id"]];
                        names.contains(&&body["server_type"])
                    };
                    self.replaced(request).await.is_some_and(same)
                } else {
                    true
                };
                let kind = if eased {
                    ErrorKind::NoRoom
                } else {
                    ErrorKind::Rejected
                };
                Err(with_kind(kind, failure.error))
            }
            Err(failure) => Err(failure.into()),
        }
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
            let call = Call::get(purpose, "servers", &query);
            let ServerPage { servers, meta } = self.client.call(call).await?;
            let full = servers.len() >= PAGE_SIZE;
            let matching = servers.into_iter().filter(|server| server.carries(labels));
            found.extend(matching.map(|server| (server.id, self.machine(server))));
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
        let call = Call::new(&purpose, Method::DELETE, &path);
        match self.client.call::<ActionReply>(call).await {
            Err(failure) if !failure.is(NOT_FOUND) => Err(failure.into()),
            _ => Ok(()),
        }
    }
}

impl Hetzner {
    /// The server that the launch is to replace, if it can be read.
    async fn replaced(&self, request: &LaunchRequest) -> Option<Server> {
        let id = server_id(request.replaces.as_ref()?).ok()?;
        let (purpose, path) = (format!("read server {id}"), format!("servers/{id}"));
        let ServerReply { server } = self
            .client
            .call(Call::get(&purpose, &path, &[]))
            .await
            .ok()?;
        Some(server)
    }

    /// The server that this very request made. Names are unique in a project, which stands in for
    /// the idempotency key that the API lacks.
    async fn launched_earlier(
        &self,
        request: &LaunchRequest,
        purpose: &str,
    ) -> Result<Option<Machine>> {
        let query = [("name", request.name.as_str())];
        let call = Call::get(purpose, "servers", &query);
        let ServerPage { servers, .. } = self.client.call(call).await?;
        let Some(server) = servers.into_iter().find(|s| s.name == request.name) else {
            return Ok(None);
        };
        if request.labels.is_empty() || !server.carries(&request.labels) {
            let cause = format!(
                "server {} has that name and is not this launch's",
                server.id
            );
            return Err(error(ErrorKind::Rejected, purpose, &cause));
        }
        Ok(Some(self.machine(server)))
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
        let call = Call::get(&purpose, collection, &query);
        let mut reply: BTreeMap<String, Value> = self.client.call(call).await?;
        let entries = reply.remove(collection).unwrap_or_default();
        let entries: Vec<Named> = serde_json::from_value(entries)
            .map_err(|_| error(ErrorKind::Unknown, &purpose, "the reply holds no such list"))?;
        let entry = entries.iter().find(|entry| entry.name == name);
        let cause = "the project has none of that name; check spec.provider.hetzner.server";
        let id = entry.map(|entry| entry.id);
        id.ok_or_else(|| error(ErrorKind::Rejected, &purpose, cause))
    }
}

fn with_kind(kind: ErrorKind, error: Error) -> Error {
    Error { kind, ..error }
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
