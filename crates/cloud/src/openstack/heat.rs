//! A Heat stack as a group provider: each of its resource groups is a group of fixed size.

use std::sync::Arc;

use async_trait::async_trait;

use super::client::Client;
use super::collateral::Removal;
use super::error;
use super::group::{is_busy, is_failed, still_to_remove};
use super::stack::Stack;
use crate::{ErrorKind, Group, Grouper, Result};

pub(super) struct Heat {
    pub client: Arc<Client>,
    pub stack: String,
}

#[async_trait]
impl Grouper for Heat {
    async fn group_of(&self, provider_id: &str) -> Result<Option<Group>> {
        let id = self.client.server_id(provider_id)?;
        let stack = self.client.stack(&self.stack).await?;
        let mut members = stack.servers().filter(|it| it.member().is_some());
        let server = members.find(|it| it.is(id));
        Ok(server.map(|server| self.group_in(&stack, &server.group)))
    }

    async fn group(&self, id: &str) -> Result<Group> {
        let stack = self.client.stack(&self.stack).await?;
        Ok(self.group_in(&stack, path(id)))
    }

    async fn collateral(&self, _group: &Group, provider_id: &str) -> Result<Option<String>> {
        let id = self.client.server_id(provider_id)?;
        let stack = self.client.stack(&self.stack).await?;
        self.client.collateral(&stack, id, Removal::Rebuild).await
    }

    async fn remove(&self, group: &Group, provider_id: &str, shrink: bool) -> Result<()> {
        let id = self.client.server_id(provider_id)?;
        if shrink {
            let cause = "its size is set by its template";
            let purpose = format!("shrink {}", group.id);
            return Err(error(ErrorKind::Rejected, &purpose, cause));
        }
        let stack = self.client.stack(&self.stack).await?;
        if still_to_remove(group, &self.group_in(&stack, path(&group.id)), id)? {
            self.client.replace_in_stack(&stack, id).await?;
        }
        Ok(())
    }

    async fn force_delete(&self, provider_id: &str) -> Result<()> {
        let id = self.client.server_id(provider_id)?;
        let stack = self.client.stack(&self.stack).await?;
        // Once the server has gone, Nova no longer tells which volume it booted from.
        self.client.mark_root_volume(&stack, id).await?;
        self.client.force_delete(provider_id).await
    }
}

impl Heat {
    /// Servers that are in no resource group form a group together, whose path is empty.
    fn group_in(&self, stack: &Stack, path: &str) -> Group {
        let servers: Vec<_> = stack.servers().filter(|it| it.group == path).collect();
        let size = u32::try_from(servers.len()).unwrap_or(u32::MAX);
        let reason = stack.reason.as_deref().unwrap_or(&stack.status);
        let id = format!("{}/{path}", stack.name);
        Group {
            id: id.trim_end_matches('/').into(),
            desired: size,
            min: size,
            max: size,
            members: servers.iter().filter_map(|it| it.member()).collect(),
            busy: is_busy(&stack.status),
            failure: is_failed(&stack.status).then(|| self.client.scrub(reason)),
        }
    }
}

fn path(group_id: &str) -> &str {
    group_id.split_once('/').map_or("", |(_, path)| path)
}
