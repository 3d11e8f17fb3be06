//! Creating, listing and deleting single servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use noderepair_api::OpenStackServer;
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Call, Client};
use super::keystone::Service;
use super::refusal::{counts_servers, is_over_quota};
use super::server::{Server, Volume, metadata_key, provider_id};
use super::{error, is_uuid};
use crate::http::found;
use crate::{Error, ErrorKind, LaunchRequest, Launcher, Machine, MachineState, Result};

const MAX_ENCODED_USER_DATA_BYTES: usize = 65_535;
/// The first that takes a volume type. Older clouds serve everything else.
const VOLUME_TYPE_MICROVERSION: &str = "compute 2.67";

pub(super) struct Nova {
    pub client: Arc<Client>,
    pub server: Option<OpenStackServer>,
}

#[async_trait]
impl Launcher for Nova {
    async fn launch(&self, request: &LaunchRequest) -> Result<Machine> {
        #[derive(Deserialize)]
        struct Reply {
            server: Created,
        }
        #[derive(Deserialize)]
        struct Created {
            id: String,
        }
        let purpose = format!("create server {}", request.name);
        let rejected = |cause: &str| error(ErrorKind::Rejected, &purpose, cause);
        if request.labels.is_empty() {
            let cause = "a repeat could not recognize a server without labels";
            return Err(rejected(cause));
        }
        let _turn = self.client.begin_launch(&purpose).await?;
        if let Some(server) = self.launched_earlier(request).await? {
            return Ok(self.client.machine(server));
        }
        let spec = self.server.as_ref();
        let spec = spec.ok_or_else(|| rejected("spec.provider.openstack.server is not set"))?;
        let user_data = request.user_data.expose_secret();
        let encoded = BASE64_STANDARD.encode(user_data);
        if encoded.len() > MAX_ENCODED_USER_DATA_BYTES {
            return Err(rejected(&format!(
                "user data has {} bytes in base64; the limit is {MAX_ENCODED_USER_DATA_BYTES}",
                encoded.len()
            )));
        }
        // Nothing has been created yet, whatever became of a look-up.
        let body = self.create_body(spec, request).await;
        let mut body = body.map_err(Error::without_effect)?;
        body["user_data"] = encoded.as_str().into();

        let mut call = (self.client.servers_call(&purpose, &[]))
            .launch(json!({ "server": body }))
            .hiding(user_data)
            .hiding(&encoded);
        if spec.root_volume.iter().any(|it| it.volume_type.is_some()) {
            call = call.microversion(VOLUME_TYPE_MICROVERSION);
        }
        let server = match call.read().await {
            Ok(Reply { server }) => server,
            Err(mut failure) => {
                if is_over_quota(&failure) {
                    let makes_room = counts_servers(&failure.error.message)
                        || self.replaces_same_flavor(request, spec).await == Some(true);
                    failure.error.kind = if makes_room {
                        ErrorKind::NoRoom
                    } else {
                        ErrorKind::OverQuota
                    };
                }
                return Err(failure.into());
            }
        };
        if !is_uuid(&server.id) {
            let cause = "the new server's ID is no UUID";
            return Err(error(ErrorKind::Unknown, &purpose, cause));
        }
        Ok(Machine {
            provider_id: provider_id(&server.id),
            name: request.name.clone(),
            state: MachineState::Changing("BUILD".into()),
            location: request.location.clone(),
            addresses: Vec::new(),
            labels: request.labels.clone(),
            created_at: None,
            cannot_stop: None,
            node_name: None,
        })
    }

    async fn list(&self, labels: &BTreeMap<String, String>) -> Result<Vec<Machine>> {
        let servers = self.client.servers(None).await?.into_iter();
        let matching = servers.filter(|server| server.carries(labels));
        Ok(matching.map(|it| self.client.machine(it)).collect())
    }

    async fn delete(&self, provider_id: &str) -> Result<()> {
        let id = self.client.server_id(provider_id)?;
        let Some(server) = self.client.server(id).await? else {
            return Ok(());
        };
        // A running server could be writing to them. Its deletion frees them once it is destroyed.
        if self.client.state(&server) == MachineState::Off {
            self.detach_data_volumes(&server).await?;
        }
        let purpose = format!("delete server {id}");
        let call = self.client.servers_call(&purpose, &[id]);
        unless_gone(call.change(Method::DELETE, None), StatusCode::NO_CONTENT).await
    }

    async fn force_delete(&self, provider_id: &str) -> Result<()> {
        self.client.force_delete(provider_id).await
    }
}

impl Client {
    pub async fn force_delete(&self, provider_id: &str) -> Result<()> {
        let id = self.server_id(provider_id)?;
        let purpose = format!("force-delete server {id}");
        let call = self.servers_call(&purpose, &[id, "action"]);
        let call = call.change(Method::POST, json!({"forceDelete": null}));
        unless_gone(call, StatusCode::ACCEPTED).await
    }
}

impl Nova {
    /// Names may repeat and there is no idempotency key, so the metadata decides.
    async fn launched_earlier(&self, request: &LaunchRequest) -> Result<Option<Server>> {
        let special = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        let pattern = format!("^{}$", request.name.replace(special, "."));
        let mut servers = self.client.servers(Some(&pattern)).await?.into_iter();
        Ok(servers.rfind(|it| it.name == request.name && it.carries(&request.labels)))
    }

    /// `None` if that cannot be read.
    async fn replaces_same_flavor(
        &self,
        request: &LaunchRequest,
        spec: &OpenStackServer,
    ) -> Option<bool> {
        let id = self.client.server_id(request.replaces.as_ref()?).ok()?;
        let old = self.client.server(id).await.ok()??;
        let name = old.flavor["original_name"].as_str()?;
        let resolve = async |flavor| self.resolve(Service::Nova, "flavors", flavor).await.ok();
        Some(name == spec.flavor || resolve(name).await? == resolve(&spec.flavor).await?)
    }

    /// Nova makes the ports and the root volume itself, so it also deletes them, however the
    /// launch ends.
    async fn create_body(&self, spec: &OpenStackServer, request: &LaunchRequest) -> Result<Value> {
        let labels = request.labels.iter();
        let metadata: BTreeMap<_, _> = labels.map(|(key, it)| (metadata_key(key), it)).collect();
        let mut body = json!({
            "name": request.name,
            "flavorRef": self.resolve(Service::Nova, "flavors", &spec.flavor).await?,
            "networks": "auto",
            "metadata": metadata,
        });
        let image = self.resolve(Service::Glance, "images", &spec.image).await?;
        if let Some(volume) = &spec.root_volume {
            let mut disk = json!({
                "boot_index": 0,
                "source_type": "image",
                "uuid": image,
                "destination_type": "volume",
                "volume_size": volume.size_gib,
                "delete_on_termination": true,
            });
            if let Some(volume_type) = &volume.volume_type {
                disk["volume_type"] = json!(volume_type);
            }
            body["block_device_mapping_v2"] = json!([disk]);
        } else {
            body["imageRef"] = image.into();
        }
        let mut networks = Vec::new();
        for network in &spec.networks {
            let id = self.resolve(Service::Neutron, "networks", network).await?;
            networks.push(json!({ "uuid": id }));
        }
        if !networks.is_empty() {
            body["networks"] = networks.into();
        }
        if !spec.security_groups.is_empty() {
            let groups = spec.security_groups.iter();
            body["security_groups"] = groups.map(|it| json!({ "name": it })).collect();
        }
        if let Some(key) = &spec.key_name {
            body["key_name"] = json!(key);
        }
        if let Some(zone) = &request.location {
            body["availability_zone"] = json!(zone);
        }
        Ok(body)
    }

    async fn detach_data_volumes(&self, server: &Server) -> Result<()> {
        let root = self.client.root_volume(server).await?;
        let is_data = |it: &&Volume| !it.delete_on_termination && root.as_ref() != Some(&it.id);
        for volume in server.volumes.iter().filter(is_data) {
            let purpose = format!("detach volume {} from server {}", volume.id, server.id);
            let path = [&server.id, "os-volume_attachments", &volume.id];
            let call = self.client.servers_call(&purpose, &path);
            let call = call.change(Method::DELETE, None);
            match call.answered_with(StatusCode::ACCEPTED).await {
                // The CSI driver is detaching it too, or has done so.
                Err(failure) if failure.is(StatusCode::BAD_REQUEST) => {}
                Err(failure) if failure.is(StatusCode::NOT_FOUND) => {}
                other => other?,
            }
        }
        Ok(())
    }
}

async fn unless_gone(call: Call<'_>, status: StatusCode) -> Result<()> {
    found(call.answered_with(status).await, StatusCode::NOT_FOUND).map(drop)
}
