//! The limits that repairs share: one to a node, slots, the hourly cap and the floor of Ready nodes.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use noderepair_api::conditions::moment;
use noderepair_api::{Amount, Attempt, NodeRepair, NodeSet, Phase, Reason, Step};
use noderepair_fleet::{HOUR, Wait, history};
use noderepair_runtime::unless;

use super::{group, quorum, slots, storage};
use crate::{Flow, Repair};

/// Whether there is room among `repairs` for this one to begin `step`, or to go on with its own.
pub fn check<A>(repair: &Repair, repairs: &[Arc<NodeRepair>], step: Option<Step>) -> Flow<A> {
    let peers = repairs.iter().map(AsRef::as_ref);
    let peers: Vec<_> = peers.filter(|it| it.name() != repair.name()).collect();
    rivals(repair, &peers)?;
    quorum::check_one_at_a_time(repair, &peers)?;
    storage::check_one_at_a_time(repair, &peers)?;
    group::check_one_at_a_time(repair, &peers)?;
    if let Some(step) = step.filter(|step| *step != Step::Replace) {
        min_ready(repair, &peers, step)?;
    }
    let Some(set) = repair.set.filter(|_| !repair.status.surplus) else {
        return Continue(());
    };
    let is_sibling =
        |peer: &&NodeRepair| peer.set_name() == repair.status.node_set && !peer.state().surplus;
    let siblings: Vec<_> = peers.into_iter().filter(is_sibling).collect();
    if step == Some(Step::Replace) && repair.is_unattended() {
        hourly_cap(repair, &siblings, set)?;
    }
    if repair.status.slot.is_none() {
        slots::check_concurrency(repair, &siblings, &set.spec.limits)?;
    }
    Continue(())
}

/// Whether it is drained, or waits to begin the step after its Drain. Another repair may take the
/// node meanwhile, and the two must not wait for each other.
fn only_holds_cordon(repair: &NodeRepair) -> bool {
    let status = repair.state();

    let is_drained = |it: &Attempt| it.step == Step::Drain && it.drain.drained_at.is_some();
    // The phase is Draining again while a pod that has arrived since is evicted.
    let has_let_go = |it: &Attempt| !it.given_up.is_empty() || status.slot.is_none();
    let last = status.attempts.last().filter(|_| status.outcome.is_none());
    status.phase == Phase::Drained
        || repair.awaits_return()
        || last.is_some_and(|it| is_drained(it) && has_let_go(it))
}

/// Which of two repairs of one machine goes on. Both have started only if a former leader's
/// admission arrived late.
pub fn outranks(repair: &NodeRepair, other: &NodeRepair) -> bool {
    let progress = |it: &NodeRepair| {
        let touched_power = (it.state().attempts.iter()).any(|it| it.machine.touched_power());
        (it.state().committed(), it.state().surplus, touched_power)
    };
    let is_ahead = (progress(repair), other.seniority()) > (progress(other), repair.seniority());
    is_ahead && repair.is_acting() && !only_holds_cordon(repair)
}

/// At most one repair acts on a node.
pub fn rivals<A>(repair: &Repair, peers: &[&NodeRepair]) -> Flow<A> {
    let target = &repair.status.target;
    let rival = peers.iter().find(|peer| {
        let (state, theirs) = (peer.state(), &peer.state().target);
        // One with no slot may be waiting for this one, or for the repair that awaits this removal.
        let goes_first =
            repair.status.surplus || (state.outcome.is_none() && outranks(repair.object, peer));
        let gives_way = goes_first && state.slot.is_none() && !state.committed();
        let acting =
            peer.is_acting() && !only_holds_cordon(peer) && !gives_way && theirs.overlaps(target);
        // One that was restored from a backup may turn out to be halfway through its work.
        let may_resume = peer.node_name() == target.node_name
            && peer
                .restored_from()
                .is_some_and(|it| it.status.started() && it.status.outcome.is_none())
            && repair.object.restored_from().is_none();
        // The cache has yet to show that the node is retired, which will cancel this repair.
        let has_retired_it = state.committed()
            && theirs.node_uid == target.node_uid
            && !target.node_uid.is_empty()
            && !repair.follows_up(peer);
        acting || may_resume || has_retired_it
    });
    unless(rival.map(|rival| {
        let (name, node) = (rival.name(), &target.node_name);
        let message =
            format!("NodeRepair {name} is acting on node {node}. This one waits for it to end.");
        Wait::blocked(Reason::OtherRepairActive, format!("repair {name}"), message)
    }))
}

/// Rebooting or replacing a node that is not Ready can only help, and is never held back.
pub fn min_ready<A>(repair: &Repair, peers: &[&NodeRepair], step: Step) -> Flow<A> {
    let Some(set) = repair.set_state().filter(|_| !repair.status.surplus) else {
        return Continue(());
    };
    // A node and its successor count once, or a Replace would raise the limit that it has to meet.
    let is_doubled = |it: &&NodeRepair| {
        it.set_name() == repair.status.node_set
            && it.is_acting()
            && set.node(it.node_name()).is_some()
            && it
                .launches()
                .iter()
                .any(|it| it.joined_at.is_some() && set.node(&it.node_name).is_some())
    };
    let doubled = peers
        .iter()
        .copied()
        .chain([repair.object])
        .filter(is_doubled)
        .count();
    let size =
        (set.object.spec.replicas).map_or(set.size().saturating_sub(doubled), |it| it as usize);
    let needed = set.object.spec.limits.least_ready(size);
    let is_ready = |name: &str| set.node(name).is_some_and(|node| node.is_ready());
    if needed == 0 || !(is_ready(repair.node_name()) || step == Step::Remove) {
        return Continue(());
    }
    // A Replace that is still waiting for its new node has taken nothing away yet.
    let disrupts = |peer: &&&NodeRepair| {
        let has_joined = peer.launches().iter().any(|it| it.joined_at.is_some());
        peer.is_acting() && (peer.state().step != Some(Step::Replace) || has_joined)
    };
    let others = peers.iter().filter(disrupts).map(|peer| peer.node_name());
    let leaving: BTreeSet<_> = others.chain([repair.node_name()]).collect();
    let leaving = leaving.into_iter().filter(|name| is_ready(name)).count();
    let remaining = set.ready().saturating_sub(leaving);
    if remaining >= needed {
        return Continue(());
    }
    let message = format!(
        "{remaining} Ready nodes would remain in NodeSet {}, and its limits.minReady is {}. Add or mend a node, or lower the limit.",
        repair.status.node_set,
        match set.object.spec.limits.min_ready {
            Amount::Count(_) => needed.to_string(),
            share => format!("{share}, which is {needed}"),
        }
    );
    let brief = format!("{needed} other Ready nodes");
    let wait = Wait::blocked(Reason::TooFewReady, brief, message);
    Break(wait.back_off().into())
}

fn hourly_cap<A>(repair: &Repair, siblings: &[&NodeRepair], set: &NodeSet) -> Flow<A> {
    let started = history(set, siblings.iter().copied(), repair.now).replacements;
    let expiries: Vec<_> = started.iter().map(|it| it.started_at + HOUR).collect();
    let cap = set.spec.limits.max_replacements_per_hour as usize;
    let oldest_counted = expiries.len().checked_sub(cap);
    let Some(&free_at) = oldest_counted.and_then(|index| expiries.get(index)) else {
        return Continue(());
    };
    let message = format!(
        "{} replacements started in the last hour, and limits.maxReplacementsPerHour of NodeSet {} is {cap}. The next may start at {}.",
        expiries.len(),
        repair.status.node_set,
        moment(free_at)
    );
    let wait = Wait::blocked(Reason::HourlyLimit, "the hourly limit", message);
    Break(wait.back_off().ends_at(free_at).into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use noderepair_api::Time;
    use noderepair_fleet::Fleet;
    use serde_json::{from_value, json};

    use super::*;
    use crate::{Facts, Snapshot};

    #[test]
    fn a_percentage_of_ready_nodes_leaves_out_the_node_that_is_one_too_many() {
        let now = Time::default();
        let joined = json!([{"nodeName": "d", "joinedAt": now}]);
        for (step, replicas, launches, passes) in [
            (Step::Replace, None, joined, true),
            (Step::Remove, Some(3), json!([]), true),
            (Step::Remove, None, json!([]), false),
        ] {
            let (mut fleet, labels) = (Fleet::default(), json!({"pool": "a"}));
            let spec = json!({"selector": {"matchLabels": labels}, "replicas": replicas, "limits": {"minReady": "80%"}});
            fleet.update_set(Arc::new(NodeSet::new("s", from_value(spec).unwrap())), now);
            for name in ["a", "b", "c", "d"] {
                let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
                let node = json!({"metadata": {"name": name, "uid": name, "labels": labels}, "status": ready});
                fleet.update_node(from_value(node).unwrap(), now);
            }
            let status = json!({"phase": "Draining", "nodeSet": "s", "target": {"nodeName": "a"}, "attempts": [{"step": step, "startedAt": now}], "launches": launches});
            let object =
                json!({"metadata": {"name": "a"}, "spec": {"nodeName": "a"}, "status": status});
            let (object, facts) = (from_value(object).unwrap(), Facts::default());
            let repair = Repair::new(Snapshot {
                object: &object,
                fleet: &fleet,
                repairs: &[],
                facts: &facts,
                now,
                own_node: None,
                entropy: 0,
            });
            let flow = min_ready::<()>(&repair, &[], step);
            assert_eq!(flow.is_continue(), passes, "{step} {replicas:?}");
        }
    }
}
