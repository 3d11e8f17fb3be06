//! Checks each verdict against the API server, and opens the repair.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Break;
use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::{NodeRepair, NodeSet, Reason};
use noderepair_fleet::{NodeView, Wait};
use noderepair_runtime::{
    ApiError, Change, Cluster, Controller, Decision, Expires, Fact, Flow, Lifetime, Next, Queue,
    Reconciler, known, reconcile,
};

use crate::decide::{Verdict, decide};

/// The set is judged again after this many, as the breaker may have opened meanwhile.
const OPENED_AT_ONCE: usize = 20;

pub fn controller(cluster: Arc<Cluster>) -> Controller<NodeSet> {
    let queue = Queue::default();
    let waker = queue.waker();
    cluster.listen(move |cluster, change| match change {
        Change::Node { sets, .. } => sets.iter().for_each(|set| waker.wake(set)),
        Change::Breaker(set) => waker.wake(set),
        Change::Secret => {}
        Change::Everything | Change::Repair { .. } => {
            for set in cluster.sets.state() {
                waker.wake(&set.name_any());
            }
        }
    });
    let (sets, context) = (cluster.sets.clone(), cluster.clone());
    Controller::new("health", &cluster, queue, sets, move |set| {
        run(context.clone(), set)
    })
}

async fn run(cluster: Arc<Cluster>, set: Arc<NodeSet>) -> Option<Wait> {
    if cluster.not_ready_reason().is_some() {
        return None;
    }
    let mut reconciler = HealthReconciler {
        cluster: &cluster,
        set: &set,
        watching: None,
        tried: BTreeSet::new(),
        must_retry: false,
    };
    reconcile(&cluster, &mut reconciler)
        .await
        .unwrap_or_else(|error| Some(Wait::api_unavailable(error)))
}

/// Proof that the watch of Nodes is not silent, which would hide the failures that trip the breaker.
#[derive(PartialEq)]
struct Watching;

impl Expires for Watching {
    fn lifetime(&self) -> Lifetime {
        Lifetime::Other
    }
}

struct HealthReconciler<'a> {
    cluster: &'a Cluster,
    set: &'a NodeSet,
    watching: Fact<()>,
    /// The nodes that this reconcile has dealt with, whatever came of it.
    tried: BTreeSet<String>,
    must_retry: bool,
}

/// It has no status to store: the repairs that it opens are its record.
impl Reconciler for HealthReconciler<'_> {
    type Status = ();
    type Query = Watching;
    type Action = Vec<NodeRepair>;

    fn decide(&mut self) -> Option<Decision<(), Watching, Vec<NodeRepair>>> {
        Some(Decision {
            status: (),
            next: self.next().break_value(),
        })
    }

    fn results(&self) {}

    fn is_report(&self, (): &()) -> bool {
        true
    }

    async fn store(&mut self, (): ()) -> Result<bool, ApiError> {
        Ok(true)
    }

    async fn read(&mut self, _: &Watching, (): ()) {
        let confirmed = self.cluster.confirm_watching().await;
        self.watching = Some(confirmed.map_err(Wait::api_unavailable));
    }

    fn forget(&mut self, _: &Watching) {
        self.watching = None;
    }

    async fn act(&mut self, repairs: Vec<NodeRepair>) {
        for (index, repair) in repairs.iter().enumerate() {
            // The loop checks the pause and the Lease again before it goes on with the rest.
            if index > 0 && self.cluster.pre_action_check().await != Ok(true) {
                return;
            }
            self.tried.insert(repair.node_name().into());
            let opened = self.open(repair).await;
            if let Err(error) = &opened {
                let (set, node) = (self.set.name_any(), repair.node_name());
                tracing::warn!(set, node, %error, "no repair was opened");
            }
            self.must_retry |= opened != Ok(true);
        }
    }

    fn skip(&mut self, _: Vec<NodeRepair>, why: Wait) {
        self.watching = Some(Err(why));
    }
}

impl HealthReconciler<'_> {
    fn next(&self) -> Flow<(), Watching, Vec<NodeRepair>> {
        let (cluster, set) = (self.cluster, self.set.name_any());
        cluster.review();
        let repairs = cluster.cached_repairs();
        let Verdict { mut open, next } = decide(&set, &cluster.fleet(), &repairs, cluster.now());
        open.retain(|repair| !self.tried.contains(repair.node_name()));
        open.truncate(OPENED_AT_ONCE);
        if !open.is_empty() {
            known(self.watching.as_ref(), Watching)?;
            return Break(Next::Act(open));
        }
        let wait = Wait::progress(Reason::TimerRunning, "", "").until(next);
        if self.must_retry {
            return Break(wait.back_off().into());
        }
        Break(wait.into())
    }

    /// Returns false if the cache turned out to be behind, or kured has the node.
    async fn open(&self, repair: &NodeRepair) -> Result<bool, ApiError> {
        let (api, name, set_name) = (&self.cluster.api, repair.node_name(), self.set.name_any());
        let (node, set, locks) = tokio::try_join!(
            api.get_node(name),
            api.get_set(&set_name),
            api.kured_locks()
        )?;
        let cached = self.cluster.fleet().node(name).cloned();
        let hold = |node| (self.cluster.fleet()).hold_under(&locks, node, self.cluster.now());
        let evidence = |node: &NodeView| (node.uid.clone(), node.conditions.clone());
        let confirmed = node.as_ref().map(evidence) == cached.as_deref().map(evidence)
            && set.is_some_and(|it| {
                it.spec == self.set.spec && it.metadata.deletion_timestamp.is_none()
            })
            && node.as_ref().and_then(hold).is_none();
        if confirmed {
            self.cluster.open(&set_name, repair).await?;
        }
        Ok(confirmed)
    }
}
