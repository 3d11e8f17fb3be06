//! Replacing a server in its place in a Heat stack.

use reqwest::{Method, StatusCode};
use serde_json::json;

use super::client::Client;
use super::collateral::Removal;
use super::error;
use super::keystone::Service::Heat;
use super::stack::{Resource, Stack, root_volume_mark};
use crate::{ErrorKind, Result};

impl Client {
    /// Has Heat build a server anew. Marking is safe to repeat, and changes nothing by itself.
    pub async fn replace_in_stack(&self, stack: &Stack, server_id: &str) -> Result<()> {
        let purpose = format!("replace server {server_id} in stack {}", stack.name);
        let rejected = |cause: &str| error(ErrorKind::Rejected, &purpose, cause);
        let server = stack.servers().find(|it| it.is(server_id));
        let server = server.ok_or_else(|| rejected("the stack has no such server"))?;
        if let Some(harm) = self.collateral(stack, server_id, Removal::Rebuild).await? {
            return Err(rejected(&harm));
        }
        // The volume comes first: a new server on the old disk would be the old node again.
        self.mark_root_volume(stack, server_id).await?;
        self.mark(server, &purpose, "Retired by noderepair").await?;
        let update = self.call(Heat, &purpose, &["stacks", &stack.name, &stack.id]);
        let update = update.change(Method::PATCH, json!({}));
        Ok(update.answered_with(StatusCode::ACCEPTED).await?)
    }

    pub async fn mark_root_volume(&self, stack: &Stack, server_id: &str) -> Result<()> {
        let Some(server) = stack.servers().find(|it| it.is(server_id)) else {
            return Ok(());
        };
        let Some(volume) = self.root_volume_in(stack, server, server_id).await? else {
            return Ok(());
        };
        let purpose = format!("mark the root volume of server {server_id}");
        self.mark(volume, &purpose, &root_volume_mark(server_id))
            .await
    }

    async fn mark(&self, resource: &Resource, purpose: &str, reason: &str) -> Result<()> {
        let cause = "Heat does not say which stack holds it";
        let owner = resource.owner();
        let [name, id] = owner.ok_or_else(|| error(ErrorKind::Rejected, purpose, cause))?;
        let path = ["stacks", &name, &id, "resources", &resource.name];
        let mark = json!({"mark_unhealthy": true, "resource_status_reason": reason});
        let call = self.call(Heat, purpose, &path).change(Method::PATCH, mark);
        Ok(call.answered_without_page().await?)
    }
}
