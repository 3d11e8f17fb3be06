//! `assumePoweredOff`: taking a person's word, or a set's, that a machine is off.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Duration, Reason, Time};
use noderepair_fleet::Wait;
use noderepair_runtime::known;

use super::quorum;
use crate::{Flow, Query, Repair};

/// Longer than a kubelet takes to make a Lease that was deleted with its Node.
const LEASE_RETURNS_WITHIN: Duration = Duration::seconds(15);

/// A person's word stands in for the provider's, unless the kubelet contradicts it.
pub fn assume<A>(repair: &Repair, why: Wait) -> Flow<A> {
    let assumed_at = assumed_off_at(repair, &why)?;
    if !repair.object.spec.assume_powered_off && assumed_at.is_none_or(|time| repair.now < time) {
        if let Some(time) = assumed_at {
            let message = format!(
                "{} It is taken to be off if still unreachable at {}.",
                why.message,
                moment(time)
            );
            return Break(
                Wait::blocked(Reason::FenceNeeded, "assumePoweredOffAfter", message)
                    .until(time)
                    .into(),
            );
        }
        let advice = format!(
            " If the machine is off, say so: kubectl patch noderepair {} --type merge -p '{}'",
            repair.name(),
            r#"{"spec":{"assumePoweredOff":true}}"#
        );
        let advice = if why.severity == noderepair_fleet::Severity::Stalled {
            advice.as_str()
        } else {
            ""
        };
        return Break(
            Wait {
                message: format!("{}.{advice}", why.message.trim_end_matches('.')),
                ..why
            }
            .into(),
        );
    }
    let alive = |evidence: &str| {
        let message = format!(
            "assumePoweredOff is ignored while the kubelet of node {} {evidence}.",
            repair.node_name()
        );
        Wait::blocked(Reason::KubeletAlive, "the kubelet to go silent", message)
    };
    if repair.is_live()
        || (why.reason == Reason::KubeletAlive
            && repair
                .recreated_node
                .is_some_and(|node| !node.is_unreachable()))
    {
        return Break(alive("reports").into());
    }
    let renewing = alive("may still be renewing its Lease");
    if quorum::member_answers(repair)? {
        let message = format!(
            "Node {} cannot be taken to be off while its etcd member answers.",
            repair.node_name()
        );
        return Break(
            Wait::blocked(
                Reason::KubeletAlive,
                "its etcd member to go silent",
                message,
            )
            .back_off()
            .into(),
        );
    }
    let quiet_at = lease_quiet_at(repair)?;
    if repair.now < quiet_at {
        Break(renewing.until(quiet_at).into())
    } else {
        Continue(())
    }
}

/// When the set's `assumePoweredOffAfter` applies. It does not for a provider that is merely failing.
fn assumed_off_at<A>(repair: &Repair, why: &Wait) -> Flow<A, Option<Time>> {
    let applies = !repair.is_live()
        && [Reason::FenceNeeded, Reason::ProviderIdUnusable].contains(&why.reason);
    let Some(patience) = repair
        .policy
        .repair
        .assume_powered_off_after
        .filter(|_| applies)
    else {
        return Continue(None);
    };
    if let Some(fenced_at) = repair.attempt.machine.fenced_at {
        return Continue(Some(fenced_at));
    }
    lease_quiet_at(repair)?;
    let silent_since = repair
        .status
        .lease
        .as_ref()
        .map_or(repair.now, |lease| lease.seen_at);
    let findings = repair
        .set_state()
        .map(|set| set.findings(repair.node_name(), repair.now))
        .unwrap_or_default();
    // Without a Lease to contradict it, a vanished Node has been unreachable since it vanished.
    let vanished_since = findings
        .first()
        .filter(|_| repair.node.is_none())
        .map(|finding| finding.since);
    let since = repair
        .node
        .and_then(|node| repair.fleet.ready_changed_at(node))
        .or(vanished_since)
        .map_or(silent_since, |since| since.min(silent_since));
    Continue(Some(repair.deadline(since, patience)))
}

/// When the Lease will have gone unrenewed for long enough, timed on the operator's clock.
pub fn lease_quiet_at<A>(repair: &Repair) -> Flow<A, Time> {
    let lease = known(repair.facts.lease.as_ref(), Query::Lease)?.as_ref();
    let seen_at = repair
        .status
        .lease
        .as_ref()
        .map_or(repair.now, |it| it.seen_at);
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
