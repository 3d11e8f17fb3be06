//! A set's Events and log lines.

use kube::Resource;
use noderepair_api::conditions;

use super::SetReconciler;

impl SetReconciler<'_> {
    /// Tells of each failed launch and new leak, and of each condition that has turned bad, or good again.
    pub(super) fn announce(&self) {
        let (before, Some(status)) = (self.stored.clone().unwrap_or_default(), &self.set.status)
        else {
            return;
        };
        let events = &self.context.cluster.events;
        let warn = |reason: &str, message: &str| {
            tracing::warn!(set = self.name, reason, "{message}");
            events.warning(self.set.object_ref(&()), reason, message);
        };
        for launch in status
            .launches
            .iter()
            .filter(|launch| launch.failed_at.is_some())
        {
            if before
                .launches
                .iter()
                .any(|was| was.token == launch.token && was.failed_at.is_none())
            {
                warn(
                    "LaunchFailed",
                    &format!("Machine {} failed: {}", launch.name, launch.message),
                );
            }
        }
        for launch in status.launches.iter().filter(|it| !it.kept.is_empty()) {
            if !before
                .launches
                .iter()
                .any(|was| was.token == launch.token && !was.kept.is_empty())
            {
                warn(
                    "Kept",
                    &format!(
                        "The unwanted machine {} is not deleted, because {}.",
                        launch.name, launch.kept
                    ),
                );
            }
        }
        for leak in status.leaks.iter().filter(|leak| {
            before
                .leaks
                .iter()
                .all(|was| was.provider_id != leak.provider_id)
        }) {
            warn(
                "MachineLeaked",
                &format!(
                    "Machine {} ({}) belongs to no Node, launch or repair.",
                    leak.name, leak.provider_id
                ),
            );
        }
        let watched = [
            (conditions::READY, "False"),
            (conditions::STALLED, "True"),
            (conditions::BREAKER_OPEN, "True"),
            (conditions::EVEN_ETCD_MEMBERS, "True"),
        ];
        for (type_, bad) in watched {
            let (was, Some(is)) = (
                conditions::find(&before.conditions, type_),
                conditions::find(&status.conditions, type_),
            ) else {
                continue;
            };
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
