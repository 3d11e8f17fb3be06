//! Keeps the model paused for as long as the pause exists.

use crate::{ApiError, Change, Cluster, Pause, Update};

impl Cluster {
    fn note_pause(&self, pause: Option<&Pause>) -> bool {
        let reason = pause.map(Pause::reason);
        let changed = self.fleet.write().set_pause(reason.clone(), self.now());
        if changed {
            match reason {
                Some(reason) => tracing::warn!(reason, "the cluster is paused"),
                None => tracing::info!("the cluster has resumed; health timers start again"),
            }
            self.announce(&Change::Everything);
        }
        changed
    }

    pub fn on_pause(&self, update: Update<Pause>) {
        match update {
            Update::Listed(pauses, _) => drop(self.note_pause(pauses.first())),
            Update::Changed(pause) => drop(self.note_pause(Some(&pause))),
            Update::Deleted(_) => drop(self.note_pause(None)),
            // Each side effect reads the pause for itself.
            Update::Lost(_) => {}
        }
    }

    /// An emergency stop must not depend on a watch. Says whether the decision that was just made
    /// missed a change. Another reconcile may bring the model up to date meanwhile.
    pub(crate) async fn reread_pause(&self) -> Result<bool, ApiError> {
        let was_paused = self.fleet().paused(None).is_some();
        let pause = self.api.get_pause().await?;
        Ok(self.note_pause(pause.as_ref()) || was_paused != pause.is_some())
    }
}
