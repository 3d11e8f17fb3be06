//! A Magnum cluster as a group provider. Magnum does not list servers; its Heat stacks do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Call, Client};
use super::collateral::Removal;
use super::credentials::is_true;
use super::group::{is_busy, is_failed, still_to_remove};
use super::keystone::Service;
use super::stack::{Resource, Stack};
use super::{error, is_uuid};
use crate::http::Pages;
use crate::{ErrorKind, Group, Grouper, Result};

/// The resource group of the control plane, which shares its stack with the default workers.
const MASTERS: &str = "kube_masters";
const HEALING_LABEL: &str = "auto_healing_enabled";
const MAX_PAGES: usize = 20;
/// Long enough for an accepted resize to show in the cluster's status.
const RESIZE_LAG: Duration = Duration::from_secs(60);

pub(super) struct Magnum {
    pub client: Arc<Client>,
    pub cluster: String,
}

#[derive(Deserialize)]
pub(super) struct Cluster {
    uuid: String,
    status: String,
    status_reason: Option<String>,
    labels: Option<BTreeMap<String, Value>>,
}

/// The list leaves out the bounds and the reason.
#[derive(Deserialize)]
struct NodeGroup {
    uuid: String,
    name: String,
    role: String,
    node_count: u32,
    min_node_count: Option<u32>,
    max_node_count: Option<u32>,
    stack_id: Option<String>,
    status: Option<String>,
    status_reason: Option<String>,
}

impl NodeGroup {
    fn is_control_plane(&self) -> bool {
        self.role == "master"
    }

    fn servers<'a>(&self, stack: &'a Stack) -> impl Iterator<Item = &'a Resource> {
        let masters = self.is_control_plane();
        let servers = stack.servers();
        servers.filter(move |it| !it.group.is_empty() && (it.group == MASTERS) == masters)
    }
}

#[async_trait]
impl Grouper for Magnum {
    async fn group_of(&self, provider_id: &str) -> Result<Option<Group>> {
        let id = self.client.server_id(provider_id)?;
        let cluster = self.cluster().await?;
        let mut by_stack = BTreeMap::<_, Vec<_>>::new();
        for node_group in self.node_groups(&cluster).await? {
            // One that is being created has no stack yet.
            if node_group.stack_id.is_some() {
                let stack_id = stack_id(&node_group)?.to_owned();
                by_stack.entry(stack_id).or_default().push(node_group);
            }
        }
        let mut missing = None;
        let mut stacks = Pages::at_most(by_stack.len());
        let too_slow = |cause: String| error(ErrorKind::Unknown, "read the node groups", &cause);
        for (stack_id, node_groups) in by_stack {
            stacks.advance(0).map_err(too_slow)?;
            let stack = match self.client.stack(&stack_id).await {
                // A node group that has lost its stack must not stop repairs in the others.
                Err(error) if error.kind == ErrorKind::Rejected => {
                    missing = Some(error);
                    continue;
                }
                other => other?,
            };
            let holds = |group: &&NodeGroup| {
                let mut servers = group.servers(&stack);
                servers.any(|it| it.is(id) && it.member().is_some())
            };
            if let Some(listed) = node_groups.iter().find(holds) {
                let node_group = self.node_group(&cluster, &listed.name).await?;
                return Ok(Some(self.group_in(&cluster, &node_group, &stack)));
            }
        }
        missing.map_or(Ok(None), Err)
    }

    async fn group(&self, id: &str) -> Result<Group> {
        let (cluster, node_group, stack) = self.read(id).await?;
        Ok(self.group_in(&cluster, &node_group, &stack))
    }

    async fn collateral(&self, group: &Group, provider_id: &str) -> Result<Option<String>> {
        let id = self.client.server_id(provider_id)?;
        let (_, node_group, stack) = self.read(&group.id).await?;
        let removal = if node_group.is_control_plane() {
            Removal::Rebuild
        } else {
            Removal::Resize
        };
        self.client.collateral(&stack, id, removal).await
    }

    async fn remove(&self, group: &Group, provider_id: &str, shrink: bool) -> Result<()> {
        let id = self.client.server_id(provider_id)?;
        let (cluster, node_group, stack) = self.read(&group.id).await?;
        let fresh = self.group_in(&cluster, &node_group, &stack);
        if !still_to_remove(group, &fresh, id)? {
            return Ok(());
        }
        let purpose = format!("remove server {id} from {}", group.id);
        let rejected = |cause: String| Err(error(ErrorKind::Rejected, &purpose, &cause));
        if shrink && fresh.desired <= fresh.min {
            return rejected(format!("the group is at its minimum of {}", fresh.min));
        }
        if node_group.is_control_plane() {
            return self.client.replace_in_stack(&stack, id).await;
        }
        // Magnum would answer 202, and then drop the request.
        if is_failed(&cluster.status) && cluster.status != "UPDATE_FAILED" {
            let status = self.client.scrub(&cluster.status);
            return rejected(format!("Magnum resizes no cluster that is {status}"));
        }
        if let Some(harm) = self.client.collateral(&stack, id, Removal::Resize).await? {
            return rejected(harm);
        }
        let resize = json!({
            "nodegroup": node_group.uuid,
            "node_count": fresh.desired - u32::from(shrink),
            "nodes_to_remove": [id],
        });
        let mut call = self.call(&purpose, &[&cluster.uuid, "actions", "resize"]);
        if resize["node_count"] == 0 {
            call = call.microversion("container-infra 1.10");
        }
        let call = call.change(Method::POST, resize);
        let mut shrunk_at = self.client.shrunk_at.lock().await;
        if shrink {
            *shrunk_at = Some(Instant::now());
        }
        Ok(call.answered_with(StatusCode::ACCEPTED).await?)
    }

    async fn force_delete(&self, provider_id: &str) -> Result<()> {
        self.client.force_delete(provider_id).await
    }
}

impl Magnum {
    /// A call about clusters, at a path below theirs.
    fn call(&self, purpose: &str, path: &[&str]) -> Call<'_> {
        let path = [&["clusters"], path].concat();
        self.client.call(Service::Magnum, purpose, &path)
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        let purpose = format!("read cluster {}", self.cluster);
        Ok(self.call(&purpose, &[&self.cluster]).read().await?)
    }

    /// A cluster without the label has not said no, and its labels cannot be changed.
    pub async fn healing_forbidden(&self) -> Result<Option<String>> {
        let labels = self.cluster().await?.labels.unwrap_or_default();
        let value = labels.get(HEALING_LABEL);
        let value = value.map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
        Ok(value.filter(|value| !is_true(value)).map(|value| {
            let (cluster, value) = (&self.cluster, self.client.scrub(&value));
            format!("Magnum cluster {cluster} has the label {HEALING_LABEL}={value}")
        }))
    }

    pub async fn report_health(&self, unhealthy: &BTreeMap<String, String>) -> Result<()> {
        let purpose = format!("report the health of cluster {}", self.cluster);
        // With any patch, Magnum's API tells its conductor the count that it has just read. Sent
        // beside a resize, a report would therefore put the old count back.
        let shrunk_at = self.client.shrunk_at.lock().await;
        if shrunk_at.is_some_and(|at| at.elapsed() < RESIZE_LAG) {
            let cause = "not sent: a resize has just been asked for";
            return Err(error(ErrorKind::Unavailable, &purpose, cause));
        }
        let cluster = self.cluster().await?;
        // Magnum would answer 202, and then drop the request.
        if !cluster.status.ends_with("_COMPLETE") {
            let cause = format!("not sent: it is {}", self.client.scrub(&cluster.status));
            return Err(error(ErrorKind::Unavailable, &purpose, &cause));
        }
        let (status, reason) = if unhealthy.is_empty() {
            ("HEALTHY", json!({"nodes": "ok"}))
        } else {
            ("UNHEALTHY", json!(unhealthy))
        };
        let patch = json!([
            {"op": "replace", "path": "/health_status", "value": status},
            {"op": "replace", "path": "/health_status_reason", "value": reason.to_string()},
        ]);
        let call = self.call(&purpose, &[&cluster.uuid]);
        let call = call.change(Method::PATCH, patch);
        Ok(call.answered_with(StatusCode::ACCEPTED).await?)
    }

    async fn node_groups(&self, cluster: &Cluster) -> Result<Vec<NodeGroup>> {
        #[derive(Deserialize)]
        struct Page {
            nodegroups: Vec<NodeGroup>,
            next: Option<String>,
        }
        let purpose = format!("list the node groups of cluster {}", self.cluster);
        let mut found: Vec<NodeGroup> = Vec::new();
        let mut pages = Pages::at_most(MAX_PAGES);
        let endless = |cause: String| error(ErrorKind::Unknown, &purpose, &cause);
        loop {
            pages.advance(found.len()).map_err(endless)?;
            let mut call = self.call(&purpose, &[&cluster.uuid, "nodegroups"]);
            if let Some(last) = found.last() {
                call = call.query("marker", &last.uuid);
            }
            let page: Page = call.read().await?;
            found.extend(page.nodegroups);
            if page.next.is_none() {
                return Ok(found);
            }
        }
    }

    async fn node_group(&self, cluster: &Cluster, name: &str) -> Result<NodeGroup> {
        let purpose = format!("read node group {name}");
        let call = self.call(&purpose, &[&cluster.uuid, "nodegroups", name]);
        Ok(call.read().await?)
    }

    async fn read(&self, group_id: &str) -> Result<(Cluster, NodeGroup, Stack)> {
        let name = group_id.split_once('/').map_or(group_id, |(_, name)| name);
        let cluster = self.cluster().await?;
        let node_group = self.node_group(&cluster, name).await?;
        let stack = self.client.stack(stack_id(&node_group)?).await?;
        Ok((cluster, node_group, stack))
    }

    fn group_in(&self, cluster: &Cluster, node_group: &NodeGroup, stack: &Stack) -> Group {
        let status = node_group.status.as_deref().unwrap_or_default();
        // Magnum learns of its stack's status by polling, so each can be ahead of the other.
        let statuses = [
            (stack.status.as_str(), &stack.reason),
            (status, &node_group.status_reason),
            (cluster.status.as_str(), &cluster.status_reason),
        ];
        let failed = statuses.iter().find(|(status, _)| is_failed(status));
        let fixed_size = Some(node_group.node_count).filter(|_| node_group.is_control_plane());
        let members = node_group.servers(stack).filter_map(Resource::member);
        Group {
            id: format!("{}/{}", cluster.uuid, node_group.name),
            desired: node_group.node_count,
            min: fixed_size.or(node_group.min_node_count).unwrap_or(0),
            max: fixed_size.or(node_group.max_node_count).unwrap_or(u32::MAX),
            members: members.collect(),
            busy: statuses.iter().any(|(status, _)| is_busy(status)),
            failure: failed
                .map(|(status, why)| self.client.scrub(why.as_deref().unwrap_or(status))),
        }
    }
}

fn stack_id(node_group: &NodeGroup) -> Result<&str> {
    let id = node_group.stack_id.as_deref().filter(|id| is_uuid(id));
    let cause = "it has no Heat stack, and only Magnum's Heat driver is supported";
    let purpose = format!("read node group {}", node_group.name);
    id.ok_or_else(|| error(ErrorKind::Rejected, &purpose, cause))
}
