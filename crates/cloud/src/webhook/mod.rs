//! A service of the user's own, behind a small HTTP contract.

mod client;
mod contract;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::{ProviderSpec, keys};
use reqwest::RequestBuilder;
use ring::digest::{SHA256, digest};
use secrecy::ExposeSecret;
use serde_json::json;

use client::{Call, Client};
use contract::{Accepted, Capabilities, Described, Page, PowerRequest, Route, State};

use crate::driver::{Connect, Driver, unknown_provider};
use crate::http::Pages;
use crate::{
    Error, ErrorKind, LaunchRequest, Launcher, Lifecycle, Machine, MachineState, PowerAction,
    PowerRecord, Provider, Result, SecretData, name, time,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "webhook",
    secret_keys: "endpoint, token and, optionally, ca.crt",
    capabilities: |_| Default::default(),
    open,
};

const MAX_PAGES: usize = 100;
const MAX_ID_BYTES: usize = 253;

struct Webhook {
    client: Arc<Client>,
    server: Option<BTreeMap<String, String>>,
}

fn open(secret: &SecretData) -> Result<Arc<dyn Connect>> {
    Ok(Arc::new(Client::new(secret)?))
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
        let call = Call::new(Route::Capabilities, "read the service's capabilities");
        self.client.call(&call, |request| request).await?
    }

    /// The inner error means that there is no such machine.
    async fn read(&self, call: &Call<'_>, id: &str) -> Result<Result<Described>> {
        let reply = self.client.call::<Described>(call, about(id)?).await?;
        if let Ok(machine) = &reply {
            self.check_subject(call, id, &machine.id)?;
        }
        Ok(reply)
    }

    /// Catches a service that ignores the ID, and answers for some other machine.
    fn check_subject(&self, call: &Call<'_>, asked: &str, answered: &str) -> Result<()> {
        if asked == answered {
            return Ok(());
        }
        let cause = format!("the reply is about machine {answered}");
        Err(self.client.breach(call, &cause))
    }

    fn machine(&self, call: &Call<'_>, machine: Described) -> Result<Machine> {
        if !is_id(&machine.id) {
            let cause =
                format!("a machine's id must be 1 to {MAX_ID_BYTES} visible ASCII characters");
            return Err(self.client.breach(call, &cause));
        }
        let shown = |text: &str| self.client.scrub(text, call);
        let message = |default| shown(machine.message.as_deref().unwrap_or(default));
        Ok(Machine {
            state: match machine.state {
                State::Running => MachineState::Running,
                State::Off => MachineState::Off,
                State::Changing => MachineState::Changing(message("changing")),
                State::Broken => MachineState::Broken(message("the service calls it broken")),
            },
            name: shown(&machine.name),
            location: machine.location.as_deref().map(shown),
            addresses: machine.addresses.unwrap_or_default(),
            labels: machine.labels.unwrap_or_default(),
            created_at: machine.created_at.as_str().and_then(time),
            cannot_stop: None,
            provider_id: machine.id,
        })
    }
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

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let call = Call::new(Route::Describe, &format!("read machine {provider_id}"));
        let found = self.read(&call, provider_id).await?.ok();
        found.map(|it| self.machine(&call, it)).transpose()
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
        let call = Call::new(
            Route::Power,
            &format!("power action {action:?} on machine {provider_id}"),
        );
        let about = about(provider_id)?;
        let prepare = |request| about(request).json(&PowerRequest { action });
        let Accepted { id } = self.client.call(&call, prepare).await??;
        self.check_subject(&call, provider_id, &id)
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        let call = Call::new(
            Route::Describe,
            &format!("read the power log of machine {provider_id}"),
        );
        let log = self.read(&call, provider_id).await??.power_log;
        let record = |entry: contract::Logged| PowerRecord {
            id: match self.client.scrub(&entry.id, &call) {
                shown if shown == entry.id => shown,
                // Hidden IDs must still differ, or a lost reboot would be sent again.
                _ => hex::encode(digest(&SHA256, entry.id.as_bytes())),
            },
            action: entry.action,
            failure: entry.failure.map(|text| self.client.scrub(&text, &call)),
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
        let call = Call {
            user_data: launch.user_data.expose_secret(),
            ..Call::new(Route::Launch, &format!("launch machine {}", launch.name))
        };
        let mut body = json!({
            "name": launch.name,
            "labels": launch.labels,
            "userData": call.user_data,
            "server": self.server,
        });
        if let Some(location) = &launch.location {
            body["location"] = json!(location);
        }
        let key = launch.labels.get(keys::LAUNCH).unwrap_or(&launch.name);
        let prepare = |request: RequestBuilder| request.header("Idempotency-Key", key).json(&body);
        let machine = self.machine(&call, self.client.call(&call, prepare).await??)?;
        // A machine that is adopted here may be deleted later.
        if !carries(&machine, &launch.labels) {
            let cause = format!("machine {} lacks this launch's labels", machine.provider_id);
            return Err(self.client.breach(&call, &cause));
        }
        Ok(machine)
    }

    async fn list(&self, labels: &BTreeMap<String, String>) -> Result<Vec<Machine>> {
        let call = Call::new(Route::List, "list machines");
        let filter = labels
            .iter()
            .map(|(key, value)| ("label", format!("{key}={value}")));
        let filter: Vec<_> = filter.collect();
        let (mut found, mut token) = (BTreeMap::new(), None);
        let mut pages = Pages::at_most(MAX_PAGES);
        let endless = |cause: String| self.client.breach(&call, &cause);
        loop {
            pages.advance(found.len()).map_err(endless)?;
            let position = token.map(|token: String| ("pageToken", token));
            let prepare =
                |request: RequestBuilder| request.query(&filter).query(position.as_slice());
            let page: Page = self.client.call(&call, prepare).await??;
            for described in page.machines {
                let machine = self.machine(&call, described)?;
                if carries(&machine, labels) {
                    found.insert(machine.provider_id.clone(), machine);
                }
            }
            token = page.next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(found.into_values().collect());
            }
        }
    }

    async fn delete(&self, provider_id: &str) -> Result<()> {
        let call = Call::new(Route::Delete, &format!("delete machine {provider_id}"));
        match self.client.call(&call, about(provider_id)?).await? {
            Ok(Accepted { id }) => self.check_subject(&call, provider_id, &id),
            Err(_not_found) => Ok(()),
        }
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

fn carries(machine: &Machine, labels: &BTreeMap<String, String>) -> bool {
    let mut labels = labels.iter();
    labels.all(|(key, value)| machine.labels.get(key) == Some(value))
}
