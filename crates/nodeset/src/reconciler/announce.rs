//! A set's Events and log lines.

use kube::Resource;
use noderepair_api::{Launch, conditions};

use super::SetReconciler;

impl SetReconciler<'_> {
    /// Tells of each failed launch and new leak, and of each condition that has turned bad, or good again.
    pub(super) fn announce(&self) {
        let Some(status) = &self.set.status else {
            return;
        };
        let before = self.stored.clone().unwrap_or_default();
        let events = &self.context.cluster.events;
        let warn = |reason: &str, message: &str| {
            tracing::warn!(set = self.name, reason, "{message}");
            events.warning(self.set.object_ref(&()), reason, message);
        };
        for launch in status.launches.iter().filter(|it| it.failed_at.is_some()) {
            let had_not_failed =
                |was: &Launch| was.token == launch.token && was.failed_at.is_none();
            if before.launches.iter().any(had_not_failed) {
                let message = format!("Machine {} failed: {}", launch.name, launch.message);
                warn("LaunchFailed", &message);
            }
        }
        for launch in status.launches.iter().filter(|it| !it.kept.is_empty()) {
            let was_kept = |was: &Launch| was.token == launch.token && !was.kept.is_empty();
            if !before.launches.iter().any(was_kept) {
                let (name, why) = (&launch.name, &launch.kept);
                let message = format!("The unwanted machine {name} is not deleted, because {why}.");
                warn("Kept", &message);
            }
        }
        for leak in &status.leaks {
            let (name, id) = (&leak.name, &leak.provider_id);
            if before.leaks.iter().all(|was| was.provider_id != *id) {
                let message =
                    format!("Machine {name} ({id}) belongs to no Node, launch or repair.");
                warn("MachineLeaked", &message);
            }
        }
        let watched = [
            (conditions::READY, "False"),
            (conditions::STALLED, "True"),
            (conditions::BREAKER_OPEN, "True"),
            (conditions::EVEN_ETCD_MEMBERS, "True"),
        ];
        for (type_, bad) in watched {
            let Some(is) = conditions::find(&status.conditions, type_) else {
                continue;
            };
            let was = conditions::find(&before.conditions, type_);
            let repeats_ready = type_ == conditions::STALLED
                && !conditions::is_true(&status.conditions, conditions::READY);
            if is.status == bad && was.is_none_or(|was| was.reason != is.reason) && !repeats_ready {
                warn(&is.reason, &is.message);
            } else if is.status != bad && was.is_some_and(|was| was.status == bad) {
                tracing::info!(set = self.name, reason = is.reason, "{}", is.message);
                events.normal(self.set.object_ref(&()), &is.reason, &is.message);
            }
        }
    }
}
