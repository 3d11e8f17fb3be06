//! The Node itself: what the repair has put on it, its pods and its volumes.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{OnTimeout, Phase, Reason, Step, Time};
use noderepair_fleet::{NodeView, Wait};
use noderepair_pods::node_patch::{self, NodePatch};
use noderepair_pods::{Plan, Pod, Rules, Terminating, Workload, plan};
use noderepair_runtime::{Next, known, unless};

use crate::{Flow, Owner, PatchRequest, Query, Repair};

/// What a repair takes off every node, however it ends.
const TEMPORARY: &[NodePatch] = &[
    NodePatch::OutOfService,
    NodePatch::ScaleDownDisabled,
    NodePatch::DoNotDisrupt,
    NodePatch::Cancelling,
];

pub fn apply_patches(
    repair: &Repair,
    node: Option<&NodeView>,
    wanted: &[NodePatch],
) -> Option<PatchRequest> {
    let node = node?;
    Some(PatchRequest {
        name: node.name.clone(),
        what: format!("add {wanted:?} to node"),
        patch: node_patch::add(node, wanted, repair.name())?,
    })
}

pub fn revert_patches(
    repair: &Repair,
    node: Option<&NodeView>,
    unwanted: &[NodePatch],
) -> Option<PatchRequest> {
    let node = node?;
    let ours: Vec<_> = (unwanted.iter())
        .filter(|change| repair.has_patched(node, &[**change]))
        .collect();
    Some(PatchRequest {
        name: node.name.clone(),
        what: format!("remove {ours:?} from node"),
        patch: node_patch::remove(node, unwanted, repair.name())?,
    })
}

pub fn cordon_patches(repair: &Repair) -> &'static [NodePatch] {
    match repair.attempt.step {
        Step::Replace => &[
            NodePatch::Cordon,
            NodePatch::ScaleDownDisabled,
            NodePatch::DoNotDisrupt,
        ],
        _ => &[NodePatch::Cordon],
    }
}

/// The patch that cordons the node, unless it is cordoned.
pub fn cordon(repair: &Repair) -> Option<PatchRequest> {
    apply_patches(repair, repair.node, cordon_patches(repair))
}

/// Nothing is done to a node that new pods may land on. The drain controller says why it is not cordoned.
pub fn confirm_cordoned<A>(repair: &Repair) -> Flow<A> {
    unless(cordon(repair).map(|_| Wait::silent().back_off()))
}

/// The next patch that takes back what a repair with an outcome has put on any Node.
pub fn leftover_patch<A>(repair: &Repair) -> Flow<A, Option<PatchRequest>> {
    // A node that no step could cure stays cordoned.
    let has_failed = (repair.status.outcome.as_ref()).is_none_or(|it| it.phase == Phase::Failed);
    let unwanted = if has_failed {
        TEMPORARY
    } else {
        &NodePatch::ALL
    };
    if let Some(patch) = revert_patches(repair, repair.node, unwanted) {
        return Continue(Some(patch));
    }
    // A repair that was restored from a backup may have patched Nodes that status knows nothing of.
    let launched = repair.launches().iter().map(|launch| &launch.node_name);
    let others: BTreeSet<_> = launched
        .chain(repair.patched_nodes().map(|node| &node.name))
        .collect();
    for name in others.into_iter().filter(|name| !name.is_empty()) {
        let annotations = &[
            NodePatch::ScaleDownDisabled,
            NodePatch::DoNotDisrupt,
            NodePatch::Cancelling,
        ];
        if let Some(patch) = revert_patches(repair, repair.read_node(name)?, annotations) {
            return Continue(Some(patch));
        }
    }
    Continue(None)
}

/// A live node is drained up to the moment its power is touched, so that a late pod is not missed.
pub fn needs_drain(repair: &Repair) -> bool {
    repair.is_live()
        && !repair.power_touched()
        && repair.attempt.machine.fenced_at.is_none()
        && !repair.is_disposing()
}

pub fn drain_deadline(repair: &Repair) -> Time {
    let since = repair.attempt.drain.draining_since.unwrap_or(repair.now);
    repair.deadline(since, repair.drain_policy().timeout)
}

pub fn drain_rules(repair: &Repair) -> Rules {
    let (policy, progress) = (repair.drain_policy(), &repair.attempt.drain);
    let force = policy.on_timeout == OnTimeout::Force && repair.now >= drain_deadline(repair);
    let is_failing = (repair.set_state()).is_some_and(|set| set.is_failing(repair.node_name()));
    let is_unhealthy = is_failing || !repair.node.is_some_and(NodeView::is_ready);
    let terminating = if force && is_unhealthy {
        Terminating::NotAtAll
    } else if !repair.is_live() && !repair.object.is_urgent() && repair.object.is_unfinished_drain()
    {
        // The node has died under the drain. Calling it drained would keep it from its repair.
        Terminating::UntilGone
    } else {
        Terminating::GracePeriod
    };
    Rules {
        policy,
        force,
        started_at: progress.draining_since.unwrap_or(repair.now),
        terminating,
        returning: progress.returning_pods.clone(),
        was_emptied: progress.drained_at.is_some(),
        is_ordered: repair.is_live(),
        is_planned: !repair.object.is_urgent() && !repair.status.surplus && !is_unhealthy,
    }
}

/// What a drain has left to do, going by the API server's own list of the pods.
pub fn remaining_drain<A>(repair: &Repair) -> Flow<A, Plan> {
    let rules = drain_rules(repair);
    let pods = known(repair.facts.pods.as_ref(), Query::Pods)?.clone();
    // A newcomer that tolerates the cordon stays only if no budget covers it.
    let may_stay = |pod: &Arc<Pod>| {
        pod.tolerates_cordon && pod.created_at > rules.started_at && !pod.is_node_bound()
    };
    let mut workload = Workload {
        pods,
        ..Workload::default()
    };
    if workload.pods.iter().any(may_stay) {
        let watched = known(repair.facts.workload.as_ref(), Query::Workload)?;
        workload.budgets.clone_from(&watched.budgets);
    }
    let mut plan = plan(&workload, &rules, repair.now);
    if plan.is_done() && !plan.returning.is_empty() {
        let pods: Vec<_> = plan.returning.iter().map(|pod| pod.id.clone()).collect();
        let Some((_, refusals)) = (repair.facts.unevictable.as_ref()).filter(|it| it.0 == pods)
        else {
            return Break(Next::Read(Query::Unevictable(pods)));
        };
        let budgets = known(repair.facts.budgets.as_ref(), Query::Budgets)?;
        plan.check_returning(budgets, refusals);
    }
    Continue(plan)
}

/// Comes before the commit, and before a live node loses its etcd member or its power.
pub fn confirm_drained<A>(repair: &Repair) -> Flow<A> {
    let has_pods = needs_drain(repair)
        && (repair.attempt.drain.drained_at.is_none() || !remaining_drain(repair)?.is_done());
    unless(has_pods.then(|| Owner::Drain.must(format!("empty node {}", repair.node_name()))))
}

/// Comes before a fenced node is powered on or deleted. The out-of-service taint is what lets the
/// volumes of its released pods detach at once, and it goes then.
pub fn await_released_volumes<A>(repair: &Repair) -> Flow<A> {
    let record = &repair.attempt.machine;
    let (Some(released_at), Some(_)) =
        (record.released_at.or(record.released_early_at), repair.node)
    else {
        return Continue(());
    };
    let pods = known(repair.facts.pods.as_ref(), Query::Pods)?.iter();
    let staying = pods.filter(|pod| pod.is_node_bound()).cloned().collect();
    await_detachment(repair, released_at, staying)
}

/// Waits at most `volumeTimeout` from `since`.
pub fn await_detachment<A>(repair: &Repair, since: Time, staying: Vec<Arc<Pod>>) -> Flow<A> {
    let deadline = since + repair.drain_policy().volume_timeout;
    if repair.now >= deadline {
        return Continue(());
    }
    let volumes = known(repair.facts.attached.as_ref(), Query::Attached(staying))?;
    if volumes.is_empty() {
        return Continue(());
    }
    let message = format!(
        "Waiting until {} at most for volumes to detach: {}.",
        moment(deadline),
        some_of(volumes)
    );
    let wait = Wait::progress(Reason::DetachingVolumes, "volumes to detach", message);
    Break(wait.ends_at(deadline).into())
}
