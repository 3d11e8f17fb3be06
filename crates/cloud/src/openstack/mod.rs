//! OpenStack. Nova powers every server; Nova, Magnum or Heat replaces it.

mod catalog;
mod client;
mod collateral;
mod credentials;
mod group;
mod heat;
mod keystone;
mod magnum;
mod nova;
mod rebuild;
mod refusal;
mod server;
mod stack;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::{OpenStackSpec, ProviderSpec};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use client::Client;
use credentials::Clouds;
use heat::Heat;
use magnum::Magnum;
use nova::Nova;

use crate::driver::{Connect, Driver, unknown_provider};
use crate::http::{Lane, Trust};
use crate::{
    Capabilities, Error, ErrorKind, Lifecycle, Machine, MachineState, PowerAction, PowerRecord,
    Provider, Result, SecretData, secret,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "openstack",
    secret_keys: "clouds.yaml or cloud.conf and, optionally, ca.crt",
    capabilities: |spec| {
        let spec = spec.openstack.as_ref();
        Capabilities {
            reports_health: spec.is_some_and(|it| it.magnum.is_some()),
            force_delete_after: spec.and_then(|it| it.force_delete_after),
            ..Capabilities::default()
        }
    },
    open: |secret, _| open(secret),
};

struct OpenStack {
    client: Arc<Client>,
    owner: Owner,
}

/// The service that makes and deletes the servers.
enum Owner {
    Nova(Nova),
    Magnum(Magnum),
    Heat(Heat),
}

impl Owner {
    fn of(spec: OpenStackSpec, client: Arc<Client>) -> Self {
        if let Some(cluster) = spec.magnum.map(|it| it.cluster) {
            Self::Magnum(Magnum { client, cluster })
        } else if let Some(stack) = spec.heat.map(|it| it.stack) {
            Self::Heat(Heat { client, stack })
        } else {
            let server = spec.server;
            Self::Nova(Nova { client, server })
        }
    }
}

#[async_trait]
impl Provider for OpenStack {
    async fn check(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(rename = "servers")]
            _servers: Vec<IgnoredAny>,
        }
        let call = self.client.servers_call("check the credentials", &[]);
        call.query("limit", 1).read::<Page>().await?;
        match &self.owner {
            Owner::Nova(_) => Ok(()),
            Owner::Magnum(magnum) => magnum.cluster().await.map(drop),
            Owner::Heat(heat) => self.client.find_stack(&heat.stack).await.map(drop),
        }
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let id = self.client.server_id(provider_id)?;
        let server = self.client.server(id).await?;
        Ok(server.map(|server| self.client.machine(server)))
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        self.client.named(node_name).await
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        let id = self.client.server_id(provider_id)?;
        let (verb, body) = match action {
            PowerAction::Reboot => ("reboot", json!({"reboot": {"type": "SOFT"}})),
            PowerAction::Reset => ("reset", json!({"reboot": {"type": "HARD"}})),
            PowerAction::Off => ("stop", json!({"os-stop": null})),
            PowerAction::On => ("start", json!({"os-start": null})),
        };
        let purpose = format!("{verb} server {id}");
        let call = self.client.servers_call(&purpose, &[id, "action"]);
        let call = call.change(Method::POST, body);
        match call.answered_with(StatusCode::ACCEPTED).await {
            Err(failure) if failure.is(StatusCode::CONFLICT) => {
                self.judge_conflict(id, action, failure.error).await
            }
            // No quota applies to power, so this is about permissions, however it is worded.
            Err(failure) if failure.is(StatusCode::FORBIDDEN) => {
                Err(failure.error.with_kind(ErrorKind::Credentials))
            }
            other => Ok(other?),
        }
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            instance_actions: Vec<InstanceAction>,
        }
        #[derive(Deserialize)]
        struct InstanceAction {
            request_id: String,
            action: String,
            /// Set only by a failure.
            message: Option<String>,
        }
        let id = self.client.server_id(provider_id)?;
        let purpose = format!("list the actions of server {id}");
        let path = [id, "os-instance-actions"];
        let call = self.client.servers_call(&purpose, &path);
        let Reply { instance_actions } = call.query("limit", 50).read().await?;
        let records = instance_actions.into_iter().filter_map(|entry| {
            let action = match entry.action.as_str() {
                // Nova does not record whether it was soft or hard.
                "reboot" => PowerAction::Reboot,
                "stop" => PowerAction::Off,
                "start" => PowerAction::On,
                _ => return None,
            };
            let failure = entry.message.filter(|message| !message.is_empty());
            Some(PowerRecord {
                id: entry.request_id,
                action,
                failure: failure.map(|message| self.client.scrub(&message)),
            })
        });
        Ok(Some(records.collect()))
    }

    async fn check_server(&self, locations: &[String]) -> Result<Vec<String>> {
        match &self.owner {
            Owner::Nova(
                nova @ Nova {
                    server: Some(server),
                    ..
                },
            ) => nova.mistakes(server, locations).await,
            _ => Ok(Vec::new()),
        }
    }

    async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        let server = self
            .client
            .server(self.client.server_id(provider_id)?)
            .await?;
        let is_locked = server.is_some_and(|it| it.locked == true);
        Ok(Vec::from_iter(is_locked.then(|| "it is locked".into())))
    }

    async fn console_log(&self, provider_id: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Console {
            output: Option<String>,
        }
        let id = self.client.server_id(provider_id)?;
        let call = self
            .client
            .servers_call(&format!("read the console of server {id}"), &[id, "action"]);
        let call = call.post_in(Lane::Log, json!({"os-getConsoleOutput": {"length": 1000}}));
        Ok(call.read::<Console>().await?.output)
    }

    async fn healing_forbidden(&self) -> Result<Option<String>> {
        match &self.owner {
            Owner::Magnum(magnum) => magnum.healing_forbidden().await,
            _ => Ok(None),
        }
    }

    async fn report_health(&self, unhealthy: &BTreeMap<String, String>) -> Result<()> {
        match &self.owner {
            Owner::Magnum(magnum) => magnum.report_health(unhealthy).await,
            _ => Ok(()),
        }
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        match &self.owner {
            Owner::Nova(nova) => Lifecycle::Direct(nova),
            Owner::Magnum(magnum) => Lifecycle::Group(magnum),
            Owner::Heat(heat) => Lifecycle::Group(heat),
        }
    }
}

impl OpenStack {
    /// Nova also refuses to bring a server into the state that it is in, or on its way to.
    async fn judge_conflict(&self, id: &str, action: PowerAction, refusal: Error) -> Result<()> {
        // Only the words tell a lock from a state.
        let is_locked = refusal.message.contains("is locked");
        let refusal = refusal.with_kind(if is_locked {
            ErrorKind::Locked
        } else {
            ErrorKind::Conflict
        });
        let Ok(Some(server)) = self.client.server(id).await else {
            return Err(refusal);
        };
        match (action, self.client.state(&server), server.task.as_deref()) {
            (PowerAction::Off, MachineState::Off, _)
            | (PowerAction::Off, _, Some("powering-off")) => Ok(()),
            (PowerAction::On, MachineState::Running, _)
            | (PowerAction::On, _, Some("powering-on")) => Ok(()),
            _ if is_locked || server.locked == true => Err(refusal.with_kind(ErrorKind::Locked)),
            (_, MachineState::Broken(_), _) => Err(refusal.with_kind(ErrorKind::Rejected)),
            _ => Err(refusal),
        }
    }
}

/// An error that this side found, so that `cause` holds no credential.
fn error(kind: ErrorKind, purpose: &str, cause: &str) -> Error {
    Error::new(kind, format!("OpenStack: {purpose}: {cause}"))
}

/// Accepts only the one spelling of each ID, so that equal servers have equal provider IDs.
fn is_uuid(text: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-');
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.bytes().all(is_allowed)
}

/// A Secret's clouds, with a client for each that is in use.
struct Account {
    clouds: Clouds,
    trust: Trust,
    clients: Mutex<HashMap<Option<String>, Arc<Client>>>,
}

fn open(secret: &SecretData) -> Result<Arc<dyn Connect>> {
    Ok(Arc::new(Account {
        clouds: Clouds::read(secret)?,
        trust: secret::trust(secret)?,
        clients: Mutex::default(),
    }))
}

impl Account {
    fn client(&self, cloud: &Option<String>) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(cloud) {
            return Ok(client.clone());
        }
        let has_ca = matches!(self.trust, Trust::Only(_));
        let credentials = self.clouds.credentials(cloud.as_deref(), has_ca)?;
        let client = Arc::new(Client::new(credentials, self.trust.clone()));
        clients.insert(cloud.clone(), client.clone());
        Ok(client)
    }
}

impl Connect for Account {
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let spec = spec.openstack.clone().ok_or_else(unknown_provider)?;
        let client = self.client(&spec.cloud)?;
        let owner = Owner::of(spec, client.clone());
        Ok(Arc::new(OpenStack { client, owner }))
    }
}
