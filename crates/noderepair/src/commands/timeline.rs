//! What a repair has done, and when its present wait ends, read from its status.

use noderepair_api::conditions::from_k8s;
use noderepair_api::{Attempt, NodeRepair, Phase, Request, Step, Time};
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
        None => format!("created ({:?})", repair.spec.trigger),
    };
    let mut events = vec![(
        repair.metadata.creation_timestamp.as_ref().map(from_k8s),
        opened,
    )];
    for attempt in &status.attempts {
        let step = attempt.step;
        events.extend(milestones(attempt).map(|(at, what)| (at, format!("{step}: {what}"))));
    }
    for launch in &status.machine.launches {
        let name = &launch.name;
        events.extend([
            (launch.requested_at, format!("machine {name} was asked for")),
            (launch.joined_at, format!("machine {name} had joined")),
            (
                launch.failed_at,
                format!("machine {name} failed: {}", launch.message),
            ),
            (
                launch.discarded_at,
                format!("machine {name} was taken back"),
            ),
        ]);
    }
    if let Some(outcome) = &status.outcome {
        events.push((
            status.finished_at,
            format!("{:?}: {}", outcome.phase, outcome.message),
        ));
    }
    let entry = |(at, what): (Option<Time>, String)| {
        Some(Entry {
            at: at?,
            what: format!("{}: {what}", repair.name()),
        })
    };
    events.into_iter().filter_map(entry).collect()
}

fn milestones(attempt: &Attempt) -> impl Iterator<Item = (Option<Time>, &'static str)> {
    let asked = |request: &Option<Request>| request.as_ref().map(|it| it.requested_at);
    let disposal = if attempt.machine.machine_kept.is_empty() {
        "the machine was dealt with"
    } else {
        "the machine was kept"
    };
    [
        (attempt.started_at, "began"),
        (attempt.drain.draining_since, "the drain began"),
        (attempt.drain.drained_at, "the node was drained"),
        (asked(&attempt.machine.reboot), "a reboot was asked for"),
        (
            attempt.cleanup.member_removed_at,
            "the etcd member was gone",
        ),
        (
            asked(&attempt.machine.power_off),
            "a power-off was asked for",
        ),
        (attempt.machine.fenced_at, "the machine was fenced"),
        (attempt.machine.released_at, "the pods were released"),
        (attempt.cleanup.purged_at, "the OSDs were purged"),
        (asked(&attempt.machine.power_on), "a power-on was asked for"),
        (
            asked(&attempt.machine.delete),
            "the machine's deletion was asked for",
        ),
        (attempt.machine.disposed_at, disposal),
        (attempt.cleanup.retired_at, "the node was retired"),
    ]
    .into_iter()
}

/// The earliest time-out that is running. A pause, breaker or outage moves it later.
pub fn deadline(repair: &NodeRepair) -> Option<Entry> {
    let status = repair.state();
    let policy = &status
        .policy
        .as_ref()
        .filter(|_| repair.is_acting())?
        .repair;
    let attempt = status.attempts.last()?;
    let power = attempt
        .machine
        .power_on
        .as_ref()
        .or(attempt.machine.reboot.as_ref());
    let booting = power
        .and_then(|it| it.accepted_at)
        .filter(|_| status.phase == Phase::Rebooting);
    let has_next = status.steps.last() != Some(&Step::Drain);
    let resting = attempt
        .drain
        .drained_at
        .filter(|_| status.phase == Phase::Drained && has_next);
    let draining = attempt
        .drain
        .draining_since
        .filter(|_| status.phase == Phase::Draining);
    let joining = status
        .machine
        .launches
        .iter()
        .find(|it| it.in_flight() && !it.unwanted);
    let drain = repair.spec.drain.over(policy.drain);
    [
        (
            booting.or(resting),
            policy.reboot_timeout,
            "rebootTimeout ends",
        ),
        (draining, drain.timeout, "drain.timeout ends"),
        (
            joining.and_then(|it| it.waiting_since),
            policy.join_timeout,
            "joinTimeout ends",
        ),
    ]
    .into_iter()
    .filter_map(|(since, timeout, what)| {
        Some(Entry {
            at: since? + timeout,
            what: what.into(),
        })
    })
    .min_by_key(|entry| entry.at)
}
