//! What a repair has done, and when its present wait ends, read from its status.

use kube::ResourceExt;
use noderepair_api::conditions::from_k8s;
use noderepair_api::{Attempt, NodeRepair, Phase, Request, Step, Time, keys};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Entry {
    pub at: Time,
    pub what: String,
}

/// In no particular order.
pub fn of(repair: &NodeRepair) -> Vec<Entry> {
    let status = repair.state();
    let opened = match repair.cause() {
        Some(cause) => format!("opened, because {cause}"),
        None => {
            let user = repair.annotations().get(keys::REQUESTED_BY);
            let by = user.map_or(String::new(), |user| format!(" by {user}"));
            let created = format!("created ({:?}){by}", repair.spec.trigger);
            super::with_reason(created, Some(&repair.spec.reason))
        }
    };
    let mut entries = Vec::new();
    let mut add = |at: Option<Time>, what: String| {
        let what = format!("{}: {what}", repair.name());
        entries.extend(at.map(|at| Entry { at, what }));
    };
    let created = repair.metadata.creation_timestamp.as_ref();
    add(created.map(from_k8s), opened);
    for attempt in &status.attempts {
        for (at, what) in milestones(attempt) {
            add(at, format!("{}: {what}", attempt.step));
        }
    }
    for launch in &status.machine.launches {
        let (name, why) = (&launch.name, &launch.message);
        for (at, what) in [
            (launch.requested_at, "was asked for"),
            (launch.joined_at, "had joined"),
            (launch.failed_at, &format!("failed: {why}")),
            (launch.discarded_at, "was taken back"),
        ] {
            add(at, format!("machine {name} {what}"));
        }
    }
    if let Some(outcome) = &status.outcome {
        let what = format!("{:?}: {}", outcome.phase, outcome.message);
        add(status.finished_at, what);
    }
    entries
}

fn milestones(attempt: &Attempt) -> impl IntoIterator<Item = (Option<Time>, &'static str)> {
    let (drain, machine, cleanup) = (&attempt.drain, &attempt.machine, &attempt.cleanup);
    let asked = |request: &Option<Request>| request.as_ref().map(|it| it.requested_at);
    let disposal = if machine.machine_kept.is_empty() {
        "the machine was dealt with"
    } else {
        "the machine was kept"
    };
    [
        (attempt.started_at, "began"),
        (drain.draining_since, "the drain began"),
        (drain.drained_at, "the node was drained"),
        (asked(&machine.reboot), "a reboot was asked for"),
        (cleanup.member_removed_at, "the etcd member was gone"),
        (asked(&machine.power_off), "a power-off was asked for"),
        (machine.fenced_at, "the machine was fenced"),
        (machine.released_at, "the pods were released"),
        (cleanup.purged_at, "the OSDs were purged"),
        (asked(&machine.power_on), "a power-on was asked for"),
        (
            asked(&machine.delete),
            "the machine's deletion was asked for",
        ),
        (machine.disposed_at, disposal),
        (cleanup.retired_at, "the node was retired"),
    ]
}

/// The earliest time-out that is running. A pause, breaker or outage moves it later.
pub fn deadline(repair: &NodeRepair) -> Option<Entry> {
    let status = repair.state();
    let policy = status.policy.as_ref().filter(|_| repair.is_acting())?;
    let Attempt { drain, machine, .. } = status.attempts.last()?;
    let power = machine.power_on.as_ref().or(machine.reboot.as_ref());
    let (recovering, draining) = match status.phase {
        Phase::Rebooting => (power.and_then(|it| it.accepted_at), None),
        Phase::Drained if status.steps.last() != Some(&Step::Drain) => (drain.drained_at, None),
        Phase::Draining => (None, drain.draining_since),
        _ => (None, None),
    };
    let mut launches = status.machine.launches.iter();
    let launch = launches.find(|it| it.in_flight() && !it.unwanted);
    let joining = launch.and_then(|it| it.waiting_since);
    let drain_timeout = repair.spec.drain.over(policy.repair.drain).timeout;
    [
        (recovering, policy.repair.reboot_timeout, "rebootTimeout"),
        (draining, drain_timeout, "drain.timeout"),
        (joining, policy.repair.join_timeout, "joinTimeout"),
    ]
    .into_iter()
    .filter_map(|(since, timeout, name)| {
        let (at, what) = (since? + timeout, format!("{name} ends"));
        Some(Entry { at, what })
    })
    .min_by_key(|entry| entry.at)
}
