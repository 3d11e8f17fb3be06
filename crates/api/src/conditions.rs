//! Standard conditions, following kstatus.

use std::fmt::Display;

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Condition};
use k8s_openapi::jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

pub use crate::text::shorten;
use crate::{Status, Time};

pub const READY: &str = "Ready";
/// Present only while true, and never beside [`STALLED`].
pub const RECONCILING: &str = "Reconciling";
/// Present only while a person is needed.
pub const STALLED: &str = "Stalled";

pub const SUCCEEDED: &str = "Succeeded";
pub const ADMITTED: &str = "Admitted";
pub const MACHINE_KEPT: &str = "MachineKept";

/// These two are Node Health Check's, and appear on the repairs that it makes.
pub const PROCESSING: &str = "Processing";
pub const NODE_DELETION_EXPECTED: &str = "PermanentNodeDeletionExpected";

pub const NODES_HEALTHY: &str = "NodesHealthy";
pub const BREAKER_OPEN: &str = "BreakerOpen";
pub const CONVERGED: &str = "Converged";
/// Present only on a set that asks for planned work.
pub const MAINTAINED: &str = "Maintained";
pub const EVEN_ETCD_MEMBERS: &str = "EvenEtcdMembers";

pub const LONGEST_MESSAGE: usize = 1000;
/// For a table's column.
pub const LONGEST_BRIEF: usize = 80;

/// Builds an object's conditions afresh, keeping the transition time of those whose status holds.
pub struct Builder<'a> {
    previous: &'a [Condition],
    generation: i64,
    now: Time,
    conditions: Vec<Condition>,
}

impl<'a> Builder<'a> {
    pub fn new(previous: &'a [Condition], generation: i64, now: Time) -> Self {
        Self {
            previous,
            generation,
            now,
            conditions: Vec::new(),
        }
    }

    pub fn set(
        &mut self,
        type_: &str,
        status: impl Into<Status>,
        reason: impl ToString,
        message: &str,
    ) {
        let status = format!("{:?}", status.into());
        let last_transition_time = match find(self.previous, type_) {
            Some(previous) if previous.status == status => previous.last_transition_time.clone(),
            _ => meta::Time(Timestamp::from_second(self.now.timestamp()).unwrap_or_default()),
        };
        self.conditions.push(Condition {
            type_: type_.into(),
            status,
            reason: reason.to_string(),
            message: shorten(message, LONGEST_MESSAGE),
            observed_generation: Some(self.generation),
            last_transition_time,
        });
    }

    pub fn finish(self) -> Vec<Condition> {
        self.conditions
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(|condition| condition.status == "True")
}

pub fn from_k8s(time: &meta::Time) -> Time {
    Time::from_timestamp(time.0.as_second(), 0).unwrap_or_default()
}

/// Names the first few of many things, and counts the rest.
pub fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 5;
    let mut names = names.into_iter();
    let shown = names.by_ref().take(SHOWN).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A deadline as messages give it. Messages hold no countdown, which would cost a write a second.
pub fn moment(time: Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

pub(crate) fn schema(generator: &mut SchemaGenerator) -> Schema {
    let mut condition = Condition::json_schema(generator);
    condition.insert("x-kubernetes-map-type".into(), "atomic".into());
    json_schema!({
        "type": "array",
        "items": condition,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, text};

    use super::*;
    use crate::Duration;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let build = |previous: &[Condition], status: bool, reason: &str, seconds| {
            let mut builder =
                Builder::new(previous, 1, Time::default() + Duration::seconds(seconds));
            builder.set(READY, status, reason, "");
            builder.finish()
        };
        let first = build(&[], false, "A", 10);
        assert_eq!(
            from_k8s(&build(&first, false, "B", 20)[0].last_transition_time).timestamp(),
            10
        );
        assert_eq!(
            from_k8s(&build(&first, true, "B", 20)[0].last_transition_time).timestamp(),
            20
        );
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(shorten("ééééé", 8), "éé...");
        assert_eq!(some_of(1..=7), "1, 2, 3, 4, 5 and 2 more");
    }

    #[test]
    fn any_text_can_be_cut_anywhere_and_made_printable() {
        check((text(), 3..40_usize), |(text, bytes)| {
            let short = shorten(&text, bytes);
            assert!(short.len() <= bytes);
            assert!(crate::printable(&text).starts_with(short.trim_end_matches('.')));
            assert_tame(&short);
        });
    }
}
