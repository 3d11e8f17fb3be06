//! Nova's servers, and how they are read.

use std::collections::BTreeMap;

use noderepair_api::printable;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::client::Client;
use super::{error, is_uuid};
use crate::http::{Pages, found};
use crate::{Error, ErrorKind, Machine, MachineState, Result, name, time};

const ID_PREFIX: &str = "openstack://";
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 200;

#[derive(Deserialize)]
pub(super) struct Server {
    pub id: String,
    pub name: String,
    status: String,
    created: Option<String>,
    /// Set while an action runs, during which `status` may not change.
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub task: Option<String>,
    #[serde(rename = "OS-SRV-USG:launched_at")]
    launched_at: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<String>,
    #[serde(default)]
    addresses: BTreeMap<String, Vec<Address>>,
    metadata: BTreeMap<String, String>,
    /// An empty string for a server that boots from a volume.
    #[serde(default)]
    image: Value,
    #[serde(default)]
    pub flavor: Value,
    #[serde(default)]
    pub locked: Value,
    fault: Option<Fault>,
    #[serde(rename = "os-extended-volumes:volumes_attached", default)]
    pub volumes: Vec<Volume>,
}

#[derive(Deserialize)]
struct Address {
    addr: String,
}

#[derive(Deserialize)]
struct Fault {
    message: String,
}

#[derive(Deserialize)]
pub(super) struct Volume {
    pub id: String,
    #[serde(default)]
    pub delete_on_termination: bool,
}

impl Server {
    pub fn carries(&self, labels: &BTreeMap<String, String>) -> bool {
        let carried =
            |(key, value): (&String, _)| self.metadata.get(&metadata_key(key)) == Some(value);
        labels.iter().all(carried)
    }

    fn is_deleted(&self) -> bool {
        matches!(self.status.as_str(), "DELETED" | "SOFT_DELETED")
    }
}

impl Client {
    /// The UUID in a provider ID, which may or may not name the region.
    pub fn server_id<'a>(&self, provider_id: &'a str) -> Result<&'a str> {
        let parts = provider_id.strip_prefix(ID_PREFIX);
        let problem = match (parts.and_then(|it| it.split_once('/')), self.region()) {
            (Some((theirs, _)), Some(ours)) if !theirs.is_empty() && theirs != ours => {
                format!("is not in the credentials' region, {ours}")
            }
            (Some((_, id)), _) if is_uuid(id) => return Ok(id),
            _ => format!("is not an OpenStack server's, which has the form {ID_PREFIX}/<UUID>"),
        };
        Err(Error::foreign_id(provider_id, &problem))
    }

    pub async fn server(&self, id: &str) -> Result<Option<Server>> {
        #[derive(Deserialize)]
        struct Reply {
            server: Server,
        }
        let purpose = format!("read server {id}");
        let answer = self.servers_call(&purpose, &[id]).read().await;
        let Some(Reply { server }) = found(answer, StatusCode::NOT_FOUND)? else {
            return Ok(None);
        };
        if server.id != id {
            let cause = "the reply describes another server";
            return Err(error(ErrorKind::Unknown, &purpose, cause));
        }
        Ok(Some(server).filter(|it| !it.is_deleted()))
    }

    /// The project's servers whose names match a regular expression. Nova cannot filter by metadata.
    pub async fn servers(&self, name_pattern: Option<&str>) -> Result<Vec<Server>> {
        #[derive(Deserialize)]
        struct Page {
            servers: Vec<Server>,
            #[serde(default)]
            servers_links: Vec<Value>,
        }
        let purpose = "list servers";
        let mut found: Vec<Server> = Vec::new();
        let mut pages = Pages::at_most(MAX_PAGES);
        let endless = |cause: String| error(ErrorKind::Unknown, purpose, &cause);
        loop {
            pages.advance(found.len()).map_err(endless)?;
            let mut call = self.servers_call(purpose, &["detail"]);
            call = call.query("limit", PAGE_SIZE);
            if let Some(pattern) = name_pattern {
                call = call.query("name", pattern);
            }
            // The link itself is not followed, since the token must go nowhere but to the endpoint.
            if let Some(last) = found.last() {
                call = call.query("marker", &last.id);
            }
            let page: Page = call.read().await?;
            let more = page.servers_links.iter().any(|link| link["rel"] == "next");
            found.extend(page.servers);
            if !more {
                found.retain(|server| !server.is_deleted());
                return Ok(found);
            }
        }
    }

    /// The volume that the server boots from, if it boots from one.
    pub async fn root_volume(&self, server: &Server) -> Result<Option<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            volume_attachments: Vec<Attachment>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Attachment {
            volume_id: String,
            device: Option<String>,
        }
        if server.image.is_object() || server.volumes.is_empty() {
            return Ok(None);
        }
        let purpose = format!("list the volumes of server {}", server.id);
        let path = [&server.id, "os-volume_attachments"];
        let reply: Reply = self.servers_call(&purpose, &path).read().await?;
        // Only administrators are told the root device's name.
        let first_disks = ["/dev/vda", "/dev/sda", "/dev/xvda", "/dev/hda"];
        let is_root = |it: &Attachment| first_disks.contains(&it.device.as_deref().unwrap_or(""));
        let mut roots = reply.volume_attachments.into_iter().filter(is_root);
        let root = roots.next().filter(|_| roots.next().is_none());
        Ok(root.map(|root| root.volume_id))
    }

    pub fn state(&self, server: &Server) -> MachineState {
        let fault = server.fault.as_ref();
        let reason = fault.map_or("Nova gives no reason", |fault| &fault.message);
        let fault = || self.scrub(&format!("ERROR: {reason}"));
        match (server.status.as_str(), &server.task) {
            // One that has booted before may still be running, and a reset may bring it back.
            ("ERROR", _) if server.launched_at.is_none() => MachineState::Broken(fault()),
            (_, Some(task)) => MachineState::Changing(self.scrub(task)),
            ("ERROR", None) => MachineState::Changing(fault()),
            ("ACTIVE", None) => MachineState::Running,
            ("SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED", None) => MachineState::Off,
            (other, None) => MachineState::Changing(self.scrub(other)),
        }
    }

    pub fn machine(&self, server: Server) -> Machine {
        let addresses = server.addresses.values().flatten();
        let zone = server.zone.as_ref().filter(|it| !it.is_empty());
        Machine {
            provider_id: provider_id(&server.id),
            state: self.state(&server),
            addresses: addresses.filter_map(|it| it.addr.parse().ok()).collect(),
            name: printable(&server.name),
            location: zone.map(|it| printable(it)),
            labels: (server.metadata.into_iter())
                .map(|(key, value)| (key.replacen(':', "/", 1), value))
                .collect(),
            created_at: server.created.as_deref().and_then(time),
            cannot_stop: None,
            node_name: None,
        }
    }

    pub async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        // Whether the filter heeds case depends on Nova's database.
        let either_case = |c: char| match c {
            'a'..='z' => format!("[{c}{}]", c.to_ascii_uppercase()),
            '0'..='9' => c.into(),
            _ => ".".into(),
        };
        let pattern: String = name::stem(node_name).chars().map(either_case).collect();
        let servers = self.servers(Some(&format!("^{pattern}"))).await?;
        let named = (servers.into_iter()).filter(|it| name::could_be(node_name, &it.name));
        Ok(named.map(|it| self.machine(it)).collect())
    }
}

pub(super) fn provider_id(server_id: &str) -> String {
    format!("{ID_PREFIX}/{server_id}")
}

/// Nova allows no slash in a key, and a label has no colon.
pub(super) fn metadata_key(label: &str) -> String {
    label.replacen('/', ":", 1)
}
