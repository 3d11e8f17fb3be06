//! What is read afresh between a decision and its effect.

use super::Cluster;
use crate::{ApiError, Next, writes};

impl Cluster {
    /// Comes before a turn of a pass stores its status and goes on to `next`. Returns false if the
    /// decision has to be made again.
    pub async fn clear_turn<Q, A>(
        &self,
        next: Option<&Next<Q, A>>,
        status_changed: bool,
    ) -> Result<bool, ApiError> {
        match next {
            Some(Next::Act(_)) => self.clear_action().await,
            _ if writes(next, status_changed) => self.confirm_lead().await.map(|()| true),
            _ => Ok(true),
        }
    }

    /// Fails if another replica leads, and returns false if the pause has changed.
    pub(super) async fn clear_action(&self) -> Result<bool, ApiError> {
        let (pause_changed, ()) = tokio::try_join!(self.reread_pause(), self.confirm_lead())?;
        Ok(!pause_changed)
    }
}
