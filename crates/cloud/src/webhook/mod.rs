//! A service of the user's own, behind a small HTTP contract.

mod client;
mod contract;

use std::collections::BTreeMap;
use std::convert::identity;
use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::{ProviderSpec, keys};
use reqwest::RequestBuilder;
use ring::digest::{SHA256, digest};
use secrecy::ExposeSecret;
use serde_json::json;

use client::Client;
use contract::{Accepted, Capabilities, Described, NOT_FOUND, Page, PowerRequest, Route, State};

use crate::driver::{Connect, Driver, unknown_provider};
use crate::http::{Answer, Operation, Pages, found};
use crate::{
    Error, ErrorKind, LaunchRequest, Launcher, Lifecycle, Machine, MachineState, PowerAction,
    PowerRecord, Provider, Result, name, time,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "webhook",
    secret_keys: "endpoint, token and, optionally, ca.crt",
    capabilities: |_| Default::default(),
    open: |secret, _| Ok(Arc::new(Client::new(secret)?)),
};

const MAX_PAGES: usize = 100;
const MAX_ID_BYTES: usize = 253;

struct Webhook {
    client: Arc<Client>,
    server: Option<BTreeMap<String, String>>,
}

impl Connect for Client {
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let settings = spec.webhook.as_ref().ok_or_else(unknown_provider)?;
        Ok(Arc::new(Webhook {
            client: self,
            server: settings.server.clone(),
        }))
    }
}

impl Webhook {
    async fn capabilities(&self) -> Result<Capabilities> {
        let call = self.client.operation("read the service's capabilities");
        let reply = self.client.call(&call, Route::Capabilities, identity);
        Ok(reply.await?)
    }

    async fn read(&self, call: &Operation, id: &str) -> Answer<Described> {
        let machine: Described = self.client.call(call, Route::Describe, about(id)?).await?;
        check_subject(call, id, &machine.id)?;
        Ok(machine)
    }
}

/// Catches a service that ignores the ID, and answers for some other machine.
fn check_subject(call: &Operation, asked: &str, answered: &str) -> Result<()> {
    if asked == answered {
        return Ok(());
    }
    let cause = format!("the reply is about machine {answered}");
    Err(call.error(ErrorKind::Unknown, &cause))
}

fn machine(call: &Operation, machine: Described) -> Result<Machine> {
    if !is_id(&machine.id) {
        let cause = format!("a machine's id must be 1 to {MAX_ID_BYTES} visible ASCII characters");
        return Err(call.error(ErrorKind::Unknown, &cause));
    }
    let message = |default| call.scrub(machine.message.as_deref().unwrap_or(default));
    Ok(Machine {
        state: match machine.state {
            State::Running => MachineState::Running,
            State::Off => MachineState::Off,
            State::Changing => MachineState::Changing(message("changing")),
            State::Broken => MachineState::Broken(message("the service calls it broken")),
        },
        name: call.scrub(&machine.name),
        location: machine.location.map(|it| call.scrub(&it)),
        addresses: machine.addresses.unwrap_or_default(),
        labels: machine.labels.unwrap_or_default(),
        created_at: machine.created_at.as_str().and_then(time),
        cannot_stop: None,
        node_name: None,
        provider_id: machine.id,
    })
}

#[async_trait]
impl Provider for Webhook {
    async fn check(&self) -> Result<()> {
        let Capabilities { launch, .. } = self.capabilities().await?;
        if self.server.is_some() && !launch {
            let message =
                "Webhook: the service launches no machines; remove spec.provider.webhook.server";
            return Err(Error::new(ErrorKind::Rejected, message));
        }
        Ok(())
    }

    async fn describe(&self, id: &str) -> Result<Option<Machine>> {
        let call = self.client.operation(&format!("read machine {id}"));
        let described = found(self.read(&call, id).await, NOT_FOUND)?;
        described.map(|it| machine(&call, it)).transpose()
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        match self.describe(&format!("k3s://{node_name}")).await {
            Ok(Some(machine)) => return Ok(vec![machine]),
            Err(error) if !matches!(error.kind, ErrorKind::ForeignId | ErrorKind::Rejected) => {
                return Err(error);
            }
            _ => {}
        }
        let Capabilities { launch, list } = self.capabilities().await?;
        if !launch && list != true {
            return Ok(Vec::new());
        }
        let mut machines = self.list(&BTreeMap::new()).await?;
        machines.retain(|machine| name::could_be(node_name, &machine.name));
        Ok(machines)
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        let purpose = format!("power action {action:?} on machine {provider_id}");
        let (call, about) = (self.client.operation(&purpose), about(provider_id)?);
        let prepare = |request| about(request).json(&PowerRequest { action });
        let Accepted { id } = self.client.call(&call, Route::Power, prepare).await?;
        check_subject(&call, provider_id, &id)
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        let purpose = format!("read the power log of machine {provider_id}");
        let call = self.client.operation(&purpose);
        let log = self.read(&call, provider_id).await?.power_log;
        let record = |entry: contract::Logged| PowerRecord {
            id: match call.scrub(&entry.id) {
                shown if shown == entry.id => shown,
                // Hidden IDs must still differ, or a lost reboot would be sent again.
                _ => hex::encode(digest(&SHA256, entry.id.as_bytes())),
            },
            action: entry.action,
            failure: entry.failure.map(|text| call.scrub(&text)),
        };
        Ok(log.map(|log| log.into_iter().map(record).collect()))
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        match self.server {
            Some(_) => Lifecycle::Direct(self),
            None => Lifecycle::PowerOnly,
        }
    }
}

#[async_trait]
impl Launcher for Webhook {
    async fn launch(&self, launch: &LaunchRequest) -> Result<Machine> {
        let purpose = format!("launch machine {}", launch.name);
        let user_data = launch.user_data.expose_secret();
        let call = self.client.operation(&purpose).hiding(user_data);
        let _turn = self.client.begin_launch(&call).await?;
        let mut body = json!({
            "name": launch.name,
            "labels": launch.labels,
            "userData": user_data,
            "server": self.server,
        });
        if let Some(location) = &launch.location {
            body["location"] = json!(location);
        }
        let key = launch.labels.get(keys::LAUNCH).unwrap_or(&launch.name);
        let prepare = |request: RequestBuilder| request.header("Idempotency-Key", key).json(&body);
        let machine = machine(
            &call,
            self.client.call(&call, Route::Launch, prepare).await?,
        )?;
        // A machine that is adopted here may be deleted later.
        if !machine.carries(&launch.labels) {
            let cause = format!("machine {} lacks this launch's labels", machine.provider_id);
            return Err(call.error(ErrorKind::Unknown, &cause));
        }
        Ok(machine)
    }

    async fn list(&self, labels: &BTreeMap<String, String>) -> Result<Vec<Machine>> {
        let call = self.client.operation("list machines");
        let term = |(key, value)| ("label", format!("{key}={value}"));
        let filter: Vec<_> = labels.iter().map(term).collect();
        let (mut found, mut token) = (BTreeMap::new(), None);
        let mut pages = Pages::at_most(MAX_PAGES);
        let endless = |cause: String| call.error(ErrorKind::Unknown, &cause);
        loop {
            pages.advance(found.len()).map_err(endless)?;
            let position = token.map(|token: String| ("pageToken", token));
            let prepare =
                |request: RequestBuilder| request.query(&filter).query(position.as_slice());
            let page: Page = self.client.call(&call, Route::List, prepare).await?;
            for described in page.machines {
                let machine = machine(&call, described)?;
                if machine.carries(labels) {
                    found.insert(machine.provider_id.clone(), machine);
                }
            }
            token = page.next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(found.into_values().collect());
            }
        }
    }

    async fn delete(&self, id: &str) -> Result<()> {
        let call = self.client.operation(&format!("delete machine {id}"));
        let answer = self.client.call(&call, Route::Delete, about(id)?).await;
        let accepted: Option<Accepted> = found(answer, NOT_FOUND)?;
        accepted.map_or(Ok(()), |it| check_subject(&call, id, &it.id))
    }
}

/// Names the machine in the query, since proxies and routers rewrite the slashes of a path.
fn about(id: &str) -> Result<impl FnOnce(RequestBuilder) -> RequestBuilder> {
    if !is_id(id) {
        let message = format!("a providerID must be 1 to {MAX_ID_BYTES} visible ASCII characters");
        return Err(Error::new(ErrorKind::ForeignId, message));
    }
    Ok(move |request: RequestBuilder| request.query(&[("id", id)]))
}

fn is_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
}
