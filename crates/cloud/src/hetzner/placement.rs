//! Making room in a placement group, which holds ten servers.

use std::time::Duration;

use reqwest::Method;

use super::client::NOT_FOUND;
use super::wire::ActionReply;
use super::{Hetzner, error};
use crate::http::{Failure, found};
use crate::{Error, ErrorKind, Result};

const LOOKS: usize = 8;
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// Hetzner also says so under the general code `service_error`.
pub(super) fn is_group_full(failure: &Failure) -> bool {
    let message = &failure.error.message;
    failure.is("placement_group_member_limit_reached")
        || (message.contains("placement group") && message.contains("contains already"))
}

impl Hetzner {
    /// Takes a server out of the group, which leaves it running. False if it was not in it.
    pub(super) async fn vacate(&self, id: u64, group: u64) -> Result<bool> {
        if !self.is_placed(id, group).await? {
            return Ok(false);
        }
        let purpose = format!("take server {id} out of the full placement group {group}");
        let path = format!("servers/{id}/actions/remove_from_placement_group");
        let call = self.client.call(&purpose, Method::POST, &path, &[], None);
        let ActionReply { action } = call.await.map_err(|failure| match failure.error.kind {
            // Its deletion frees the place too.
            ErrorKind::Rejected | ErrorKind::Locked => failure.error.with_kind(ErrorKind::NoRoom),
            // Whatever became of this, nothing has been launched.
            _ => failure.error.without_effect(),
        })?;
        tracing::info!(
            server = id,
            group,
            action = action.id,
            "taking the server out of its full placement group"
        );
        for _ in 0..LOOKS {
            if !self.is_placed(id, group).await? {
                return Ok(true);
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        Err(error(
            ErrorKind::Unavailable,
            &purpose,
            "it has not left yet",
        ))
    }

    async fn is_placed(&self, id: u64, group: u64) -> Result<bool> {
        let server = found(self.read_server(id).await, NOT_FOUND);
        let server = server.map_err(Error::without_effect)?;
        Ok(server.is_some_and(|it| it.placement_group["id"] == group))
    }
}
