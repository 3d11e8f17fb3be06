//! What is read afresh between a decision and its effect.

use super::Cluster;
use crate::ApiError;

impl Cluster {
    /// Comes before each side effect, and before storing anything but a report. The clock of a
    /// machine that was suspended has stood still, so its renew deadline can outlast its Lease.
    pub async fn confirm_lead(&self) -> Result<(), ApiError> {
        let Some(identity) = &self.leadership.identity else {
            return Ok(());
        };
        match self.api.leader().await? {
            Some(leader) if leader != *identity => {
                self.leadership.set_renew_deadline(None);
                Err(ApiError::new("another replica has taken the Lease"))
            }
            _ => Ok(()),
        }
    }

    /// Fails if another replica leads, and returns false if the pause has changed.
    pub async fn pre_action_check(&self) -> Result<bool, ApiError> {
        let (pause_changed, ()) = tokio::try_join!(self.reread_pause(), self.confirm_lead())?;
        Ok(!pause_changed)
    }
}
