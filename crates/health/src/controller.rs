//! Checks each verdict against the API server, and opens the repair.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::Break;
use std::sync::Arc;

use futures::future::join_all;
use kube::ResourceExt;
use noderepair_api::{NodeRepair, NodeSet, Reason, keys};
use noderepair_fleet::{NodeView, Wait};
use noderepair_provisioning::Machines;
use noderepair_runtime::{
    ApiError, Change, Cluster, Controller, Decision, Expires, Fact, Flow, Lifetime, Next, Queue,
    Reconciler, again, known, reconcile,
};
use parking_lot::Mutex;

use crate::decide::{Silent, Verdict, decide};
use crate::powered_off::{self, Asked};

/// The set is judged again after this many, as the breaker may have opened meanwhile.
const OPENED_AT_ONCE: usize = 20;

pub fn controller(cluster: Arc<Cluster>, machines: Arc<Machines>) -> Controller<NodeSet> {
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
    let context = Arc::new(Context {
        cluster: cluster.clone(),
        machines,
        asked: Mutex::default(),
    });
    let reconcile = move |set| run(context.clone(), set);
    Controller::new("health", &cluster, queue, cluster.sets.clone(), reconcile)
}

struct Context {
    cluster: Arc<Cluster>,
    machines: Arc<Machines>,
    asked: Mutex<Asked>,
}

async fn run(context: Arc<Context>, set: Arc<NodeSet>) -> Option<Wait> {
    let cluster = &context.cluster;
    if cluster.not_ready_reason().is_some() {
        return None;
    }
    let mut reconciler = HealthReconciler {
        context: &context,
        set: &set,
        watching: None,
        stopped: None,
        tried: BTreeSet::new(),
        must_retry: false,
    };
    reconcile(cluster, &mut reconciler)
        .await
        .unwrap_or_else(|error| Some(Wait::api_unavailable(error)))
}

#[derive(PartialEq)]
enum Query {
    /// Proof that the watch of Nodes is not silent, which would hide the failures that trip the
    /// breaker. It may write to this Node, which is about to be repaired.
    Watching(Option<String>),
    /// Which of these nodes' machines are off or gone.
    Machines(Vec<String>),
}

impl Expires for Query {
    fn lifetime(&self) -> Lifetime {
        Lifetime::Other
    }
}

struct HealthReconciler<'a> {
    context: &'a Context,
    set: &'a NodeSet,
    watching: Fact<()>,
    /// The nodes whose machines are `off` or `gone`, once the provider has been asked.
    stopped: Option<BTreeMap<String, &'static str>>,
    /// The nodes that this reconcile has dealt with, whatever came of it.
    tried: BTreeSet<String>,
    must_retry: bool,
}

/// It has no status to store: the repairs that it opens are its record.
impl Reconciler for HealthReconciler<'_> {
    type Status = ();
    type Query = Query;
    type Action = Vec<NodeRepair>;

    fn decide(&mut self) -> Option<Decision<(), Query, Vec<NodeRepair>>> {
        Some(Decision {
            status: (),
            next: self.next().break_value(),
        })
    }

    fn results(&self) -> Option<()> {
        None
    }

    fn is_report(&self, (): &()) -> bool {
        true
    }

    async fn store(&mut self, (): ()) -> Result<bool, ApiError> {
        Ok(true)
    }

    async fn read(&mut self, query: &Query, (): ()) {
        match query {
            Query::Watching(node) => {
                let confirmed = self.context.cluster.confirm_watching(node.as_deref()).await;
                self.watching = Some(confirmed.map_err(Wait::api_unavailable));
            }
            Query::Machines(nodes) => {
                self.context
                    .asked
                    .lock()
                    .note(nodes, self.context.cluster.now());
                let answers = join_all(nodes.iter().map(|node| self.ask(node))).await;
                self.stopped = Some(answers.into_iter().flatten().collect());
            }
        }
    }

    fn forget(&mut self, query: &Query) {
        match query {
            Query::Watching(_) => self.watching = None,
            Query::Machines(_) => self.stopped = Some(BTreeMap::new()),
        }
    }

    async fn act(&mut self, repairs: Vec<NodeRepair>) {
        let opened = join_all(repairs.iter().map(|repair| self.open(repair))).await;
        for (repair, opened) in repairs.iter().zip(opened) {
            self.tried.insert(repair.node_name().into());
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
    fn next(&self) -> Flow<(), Query, Vec<NodeRepair>> {
        let (cluster, set) = (&self.context.cluster, self.set.name_any());
        cluster.review();
        let repairs = cluster.cached_repairs();
        let Verdict {
            mut open,
            silent,
            next,
        } = decide(&set, &cluster.fleet(), &repairs, cluster.now());
        open.extend(silent.iter().filter_map(|it| self.if_stopped(it)));
        open.retain(|repair| !self.tried.contains(repair.node_name()));
        open.truncate(OPENED_AT_ONCE);
        if let Some(first) = open.first() {
            let node = (!first.spec.dry_run).then(|| first.node_name().into());
            known(self.watching.as_ref(), Query::Watching(node))?;
            return Break(Next::Act(open));
        }
        let (nodes, ask_at) = self.context.asked.lock().choose(&silent, cluster.now());
        if !nodes.is_empty() {
            return Break(match self.stopped {
                None => Next::Read(Query::Machines(nodes)),
                Some(_) => again().into(),
            });
        }
        let wait = Wait::progress(Reason::TimerRunning, "", "")
            .until(next)
            .until(ask_at);
        if self.must_retry {
            return Break(wait.back_off().into());
        }
        Break(wait.into())
    }

    async fn ask(&self, node: &str) -> Option<(String, &'static str)> {
        let answer = powered_off::ask(
            &self.context.cluster,
            &self.context.machines,
            self.set,
            node,
        )
        .await;
        if let Err(failure) = &answer {
            let (set, error) = (self.set.name_any(), &failure.wait.message);
            tracing::warn!(
                set,
                node,
                error,
                "cannot tell whether a silent node's machine is off"
            );
        }
        Some((node.into(), answer.ok()??))
    }

    fn if_stopped(&self, silent: &Silent) -> Option<NodeRepair> {
        let state = self.stopped.as_ref()?.get(silent.node())?;
        let cause = format!("Ready was Unknown, and the provider showed its machine {state}");
        let mut repair = silent.repair.clone();
        repair.annotations_mut().insert(keys::CAUSE.into(), cause);
        Some(repair).filter(|_| silent.from <= self.context.cluster.now())
    }

    /// Returns false if the cache turned out to be behind, or kured has the node.
    async fn open(&self, repair: &NodeRepair) -> Result<bool, ApiError> {
        let (api, name, set_name) = (
            &self.context.cluster.api,
            repair.node_name(),
            self.set.name_any(),
        );
        let (node, set, locks) = tokio::try_join!(
            api.get_node(name),
            api.get_set(&set_name),
            api.kured_locks()
        )?;
        let cached = self.context.cluster.fleet().node(name).cloned();
        let hold = |node| {
            (self.context.cluster.fleet()).hold_under(&locks, node, self.context.cluster.now())
        };
        let evidence = |node: &NodeView| (node.uid.clone(), node.conditions.clone());
        let confirmed = node.as_ref().map(evidence) == cached.as_deref().map(evidence)
            && set.is_some_and(|it| {
                it.spec == self.set.spec && it.metadata.deletion_timestamp.is_none()
            })
            && node.as_ref().and_then(hold).is_none();
        if confirmed {
            self.context.cluster.open(&set_name, repair).await?;
        }
        Ok(confirmed)
    }
}
