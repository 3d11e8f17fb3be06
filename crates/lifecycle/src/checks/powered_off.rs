//! `assumePoweredOff`: treating a machine as off because its NodeRepair or NodeSet says so.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Duration, Reason, Time};
use noderepair_fleet::{Severity, Wait};
use noderepair_runtime::{known, unless};

use super::quorum;
use crate::{Flow, Query, Repair};

/// Longer than a kubelet takes to make a Lease that was deleted with its Node.
const LEASE_RETURNS_WITHIN: Duration = Duration::seconds(15);

/// `assumePoweredOff` takes the place of the provider's answer, unless the kubelet contradicts it.
pub fn assume<A>(repair: &Repair, why: Wait) -> Flow<A> {
    let assumed_at = assumed_off_at(repair, &why)?;
    if !repair.object.spec.assume_powered_off && assumed_at.is_none_or(|time| repair.now < time) {
        return Break(not_assumed(repair, why, assumed_at).into());
    }
    let node = repair.node_name();
    let alive = |evidence: &str| {
        let message =
            format!("assumePoweredOff is ignored while the kubelet of node {node} {evidence}.");
        Wait::blocked(Reason::KubeletAlive, "the kubelet to go silent", message)
    };
    let has_returned = why.reason == Reason::KubeletAlive
        && (repair.recreated_node).is_some_and(|it| !it.is_unreachable());
    unless((repair.is_live() || has_returned).then(|| alive("reports")))?;
    unless(quorum::member_answers(repair)?.then(|| {
        let message =
            format!("Node {node} cannot be taken to be off while its etcd member answers.");
        let brief = "its etcd member to go silent";
        Wait::blocked(Reason::KubeletAlive, brief, message).back_off()
    }))?;
    let quiet_at = lease_quiet_at(repair)?;
    unless(
        (repair.now < quiet_at).then(|| alive("may still be renewing its Lease").until(quiet_at)),
    )
}

/// Adds to `why` when the machine will be assumed to be off, or how a person can say that it is.
fn not_assumed(repair: &Repair, why: Wait, assumed_at: Option<Time>) -> Wait {
    if let Some(time) = assumed_at {
        let (why, at) = (why.message, moment(time));
        let message = format!("{why} It is taken to be off if still unreachable at {at}.");
        return Wait::blocked(Reason::FenceNeeded, "assumePoweredOffAfter", message).ends_at(time);
    }
    let mut message = format!("{}.", why.message.trim_end_matches('.'));
    if why.severity == Severity::Stalled {
        message += &hint(repair);
    }
    Wait { message, ..why }
}

/// A sentence to end a message with.
pub fn hint(repair: &Repair) -> String {
    let (name, patch) = (repair.name(), r#"{"spec":{"assumePoweredOff":true}}"#);
    format!(
        " If the machine is off, say so: kubectl patch noderepair {name} --type merge -p '{patch}'"
    )
}

/// When the set's `assumePoweredOffAfter` applies. It does not for a provider that is merely failing.
fn assumed_off_at<A>(repair: &Repair, why: &Wait) -> Flow<A, Option<Time>> {
    let applies = !repair.is_live()
        && [Reason::FenceNeeded, Reason::ProviderIdUnusable].contains(&why.reason);
    let patience = repair.policy.repair.assume_powered_off_after;
    let Some(patience) = patience.filter(|_| applies) else {
        return Continue(None);
    };
    if let Some(fenced_at) = repair.attempt.machine.fenced_at {
        return Continue(Some(fenced_at));
    }
    lease_quiet_at(repair)?;
    let since = match repair.node {
        Some(node) => repair.fleet.ready_changed_at(node),
        // Without a Lease to contradict it, a vanished Node has been unreachable since it vanished.
        None => repair.findings().first().map(|finding| finding.since),
    };
    let since = since.into_iter().fold(lease_seen_at(repair), Time::min);
    Continue(Some(repair.deadline(since, patience)))
}

fn lease_seen_at(repair: &Repair) -> Time {
    (repair.status.lease.as_ref()).map_or(repair.now, |it| it.seen_at)
}

/// When the Lease will have gone unrenewed for long enough, timed on the operator's clock.
pub fn lease_quiet_at<A>(repair: &Repair) -> Flow<A, Time> {
    let lease = known(repair.facts.lease.as_ref(), Query::Lease)?.as_ref();
    let seen_at = lease_seen_at(repair);
    Continue(match lease.filter(|_| repair.recreated_node.is_none()) {
        // A kubelet renews four times in each duration, so half of one holds two renewals.
        Some(lease) => {
            let seconds = lease.lease_duration_seconds.unwrap_or(40).clamp(2, 600);
            seen_at + Duration::seconds(i64::from(seconds / 2))
        }
        None if repair.node.is_some() => seen_at,
        None => seen_at + LEASE_RETURNS_WITHIN,
    })
}
