//! One reconcile of one repair by one controller: what the shared loop needs to decide, store, read
//! and act.
//!
//! It starts from the cached Node and set, so that a wake-up that changes nothing need not read them.
//! They are read afresh before anything is done, and before a decision is stored. A report, or the
//! result of a call, is no decision.

use std::sync::Arc;

use futures::future::join_all;
use kube::{Resource, ResourceExt};
use noderepair_api::{Duration, NodeRepair, NodeRepairStatus, Reason, Time, keys};
use noderepair_fleet::{Fleet, Wait};
use noderepair_provisioning::{Failure, from_api};
use noderepair_runtime::{ApiError, Effect, Next, Reconciler, Tried, again, is_newer};
use serde_json::json;

use crate::admissions::Listed;
use crate::owner::{Progress, spares_cleanup};
use crate::{
    Context, Decision, Draft, Facts, Owner, Query, RepairController, Reply, Snapshot, Stage,
    Update, read, wake,
};

/// An admission that was assumed and then not stored wakes nobody, so those that saw it look again.
const AFTER_ASSUMED: Duration = Duration::seconds(1);

pub(crate) async fn run<C: RepairController>(
    context: Arc<Context>,
    cached: Arc<NodeRepair>,
) -> Option<Wait> {
    let (cluster, name) = (&context.cluster, cached.name());
    let stored = cluster.latest_repairs.get(name)?;
    if !wake::is_open(C::Progress::OWNER, &stored) || cluster.not_ready_reason().is_some() {
        context.drains.end(name);
        return None;
    }
    let mut reconciler = RepairReconciler::<C> {
        context: &context,
        working: stored.clone(),
        stored,
        facts: Facts::default(),
        tried: Tried::default(),
        from_cache: true,
        unconfirmed: Vec::new(),
        is_outdated: false,
        reads_watches: false,
        listed: None,
    };
    let wait = noderepair_runtime::reconcile(cluster, &mut reconciler).await;
    if !reconciler.reads_watches {
        context.drains.end(name);
    }
    match wait {
        Ok(wait) => wait.or(reconciler.is_outdated.then(again)),
        Err(error) if error.is_not_found() => None,
        Err(error) => Some(Wait::api_unavailable(error)),
    }
}

struct RepairReconciler<'a, C: RepairController> {
    context: &'a Context,
    /// The repair as the API server has it, as far as is known.
    stored: Arc<NodeRepair>,
    /// The same, with the results of actions that have not been stored yet.
    working: Arc<NodeRepair>,
    facts: Facts,
    tried: Tried<C::Action>,
    /// Whether Nodes and sets are still taken from the cache.
    from_cache: bool,
    /// The Nodes and sets in `facts` that are from the cache, or from before the last action.
    unconfirmed: Vec<Query>,
    /// Whether the repair is gone, or a former leader has written this controller's fields.
    is_outdated: bool,
    reads_watches: bool,
    listed: Option<Listed>,
}

impl<C: RepairController> Drop for RepairReconciler<'_, C> {
    fn drop(&mut self) {
        self.end_admission();
    }
}

impl<C: RepairController> Reconciler for RepairReconciler<'_, C> {
    type Status = Update;
    type Query = Query;
    type Action = C::Action;

    fn decide(&mut self) -> Option<Decision<C::Action>> {
        self.catch_up();
        let Some(listed) = &self.listed else {
            return self.decide_from_facts();
        };
        let cluster = &self.context.cluster;
        let mut admissions = self.context.admissions.lock();
        admissions.forget(self.stored.name());
        self.facts.repairs = admissions.repairs(listed, cluster).map(Ok);
        let mut decision = self.decide_from_facts()?;
        match &mut decision.next {
            Some(Next::Read(_)) => return Some(decision),
            Some(Next::Wait(wait)) if admissions.any_assumed() => {
                *wait = wait.clone().until(cluster.now() + AFTER_ASSUMED);
            }
            _ => {}
        }
        if decision.status.status.slot.is_some() {
            admissions.assume(self.with_status(decision.status.status.clone()));
        }
        Some(decision)
    }

    fn results(&self) -> Option<Update> {
        (self.working.status != self.stored.status).then(|| Update {
            status: self.working.state().clone(),
            finalized: false,
        })
    }

    fn is_report(&self, update: &Update) -> bool {
        self.is_stored(update) || (self.from_cache && self.decides_nothing(update))
    }

    fn debounce(&self, update: &Update) -> Option<Time> {
        let can_wait = self.working.status == self.stored.status
            && !self.is_stored(update)
            && self.decides_nothing(update)
            && C::is_progress(self.stored.state(), &update.status);
        let cluster = &self.context.cluster;
        can_wait.then(|| cluster.debounce(&cluster.latest_repairs, self.stored.name()))?
    }

    /// An action with no intent to store must not miss a cancel either, so the repair is read too.
    async fn refresh(&mut self, effect: Effect) -> Result<Vec<Query>, ApiError> {
        let (context, repair) = (self.context, self.stored.clone());
        let queries = std::mem::take(&mut self.unconfirmed);
        let read = async |query| {
            let mut facts = Facts::default();
            read::read(context, &repair, query, &mut facts).await;
            (facts.nodes, facts.sets)
        };
        let reread = async {
            if effect == Effect::Action {
                self.reread().await
            } else {
                Ok(())
            }
        };
        let (answers, reread) = futures::join!(join_all(queries.iter().map(&read)), reread);
        for (nodes, sets) in answers {
            self.facts.nodes.extend(nodes);
            self.facts.sets.extend(sets);
        }
        self.from_cache = false;
        reread.map(|()| queries)
    }

    async fn store(&mut self, update: Update) -> Result<bool, ApiError> {
        let cluster = &self.context.cluster;
        let has_record = || {
            Self::OWNER != Owner::Repair
                || (self.stored.new_record(&update.status).is_none()
                    && self.stored.new_labels(&update.status).is_empty())
        };
        let written = if self.is_stored(&update) && has_record() {
            Ok(true)
        } else {
            let _guard = cluster.latest_repairs.lock(self.stored.name()).await;
            if self.catch_up() || self.is_outdated || cluster.not_ready_reason().is_some() {
                Ok(false)
            } else {
                self.write(&update).await.map(|()| true)
            }
        };
        if self.listed.is_some() && written.as_ref().is_err_and(|it| !it.is_conflict()) {
            self.context.admissions.lock().note_lost_write();
        }
        self.end_admission();
        match written {
            // An intent is decided again, and a result is applied to the newer object.
            Err(error) if error.is_conflict() => self.reread().await.map(|()| false),
            written => written,
        }
    }

    async fn read(&mut self, query: &Query, update: Update) {
        if *query == Query::Repairs {
            self.end_admission();
            let lost_writes = self.context.admissions.lock().lost_writes();
            match self.context.cluster.current_repairs().await {
                Ok(repairs) => {
                    self.listed = Some(Listed {
                        lost_writes,
                        repairs,
                    })
                }
                failed => self.facts.repairs = from_api(failed),
            }
            return;
        }
        self.reads_watches |= matches!(query, Query::Workload | Query::Attached(_));
        let asking = self.with_status(update.status);
        read::read(self.context, &asking, query, &mut self.facts).await;
    }

    fn forget(&mut self, query: &Query) {
        if *query == Query::Repairs {
            self.end_admission();
        }
        self.facts.forget(query);
    }

    async fn act(&mut self, action: C::Action) {
        let mut repair = NodeRepair::clone(&self.working);
        let result = C::act(self.context, &mut repair, &action, &mut self.facts).await;
        self.keep_result(repair.status.unwrap_or_default(), action, result);
    }

    fn skip(&mut self, action: C::Action, why: Wait) {
        self.keep_result(self.working.state().clone(), action, Err(why.into()));
    }
}

impl<C: RepairController> RepairReconciler<'_, C> {
    const OWNER: Owner = C::Progress::OWNER;

    fn decide_from_facts(&mut self) -> Option<Decision<C::Action>> {
        let cluster = &self.context.cluster;
        let (repairs, fleet) = (cluster.cached_repairs(), cluster.fleet());
        // Nearly every decision begins with these two.
        if self.facts.nodes.is_empty() {
            self.take_cached(&fleet, &Query::Node(self.stored.node_name().into()));
            if !self.stored.set_name().is_empty() {
                self.take_cached(&fleet, &Query::Set(self.stored.set_name().into()));
            }
        }
        while !self.is_outdated {
            let snapshot = Snapshot {
                object: &self.working,
                fleet: &fleet,
                repairs: &repairs,
                facts: &self.facts,
                now: cluster.now(),
                own_node: cluster.leadership.node.as_deref(),
                entropy: cluster.entropy(),
            };
            let decision = Draft::<C>::decide(snapshot, &self.tried);
            match &decision.next {
                Some(Next::Read(query)) if self.take_cached(&fleet, query) => {}
                _ => return Some(decision),
            }
        }
        None
    }

    /// Says whether the cache may answer this.
    fn take_cached(&mut self, fleet: &Fleet, query: &Query) -> bool {
        match query {
            Query::Node(name) if self.from_cache => {
                let node = fleet.node(name).map(|it| it.as_ref().clone());
                self.facts.nodes.insert(name.clone(), Ok(node));
            }
            Query::Set(name) if self.from_cache => {
                let set = self.context.cluster.latest_sets.get(name);
                let set = set.map(Arc::unwrap_or_clone);
                self.facts.sets.insert(name.clone(), Ok(set));
            }
            _ => return false,
        }
        self.unconfirmed.push(query.clone());
        true
    }

    fn with_status(&self, status: NodeRepairStatus) -> NodeRepair {
        NodeRepair {
            metadata: self.working.metadata.clone(),
            spec: self.working.spec.clone(),
            status: Some(status),
        }
    }

    fn is_stored(&self, update: &Update) -> bool {
        *self.stored.state() == update.status && self.finalizers(update) == self.stored.finalizers()
    }

    fn keep_result(
        &mut self,
        mut status: NodeRepairStatus,
        action: C::Action,
        result: Result<(), Failure>,
    ) {
        let at = self.context.cluster.now();
        let reply = Reply { action, result, at };
        C::note(&mut status, &mut self.facts, &reply);
        let working = Arc::make_mut(&mut self.working);
        Self::OWNER.apply(&status, working.status.get_or_insert_default());
        let failure = reply.result.err().map(|it| it.wait);
        // A person may change a Node or a set at any moment, to stop the next side effect.
        if let Some(patched) = self.facts.patched.take() {
            let others = self.facts.nodes.keys().filter(|it| **it != patched.name);
            let sets = self.facts.sets.keys().cloned().map(Query::Set);
            self.unconfirmed = others.cloned().map(Query::Node).chain(sets).collect();
            (self.facts.nodes).insert(patched.name.clone(), Ok(Some(patched)));
            self.from_cache = true;
        } else {
            (self.facts.nodes, self.facts.sets, self.unconfirmed) = Default::default();
            // A result is stored whatever the Node and the set now say, so it does not wait for them.
            self.from_cache =
                self.working.status != self.stored.status || C::leaves_node_alone(&reply.action);
        }
        self.tried.note(reply.action, failure);
        // A reading of etcd, or of a group, authorizes one action.
        (self.facts.etcd, self.facts.group) = (None, None);
    }

    fn decides_nothing(&self, update: &Update) -> bool {
        let (was, is) = (self.working.state(), &update.status);
        !Self::OWNER.has_changed(was, is)
            && was.target == is.target
            && (was.slot, was.queued_for, &was.plan) == (is.slot, is.queued_for, &is.plan)
            && self.finalizers(update) == self.stored.finalizers()
    }

    fn end_admission(&mut self) {
        if self.listed.take().is_some() {
            self.facts.repairs = None;
            self.context.admissions.lock().forget(self.stored.name());
        }
    }

    /// Takes up what the other controllers have written meanwhile. Says whether there was anything.
    fn catch_up(&mut self) -> bool {
        let latest = self.context.cluster.latest_repairs.get(self.stored.name());
        let newer = latest.filter(|it| is_newer(&**it, &self.stored));
        newer.map(|it| self.rebase(it)).is_some()
    }

    async fn reread(&mut self) -> Result<(), ApiError> {
        let cluster = &self.context.cluster;
        let Some(fresh) = cluster.api.get_repair(self.stored.name()).await? else {
            self.is_outdated = true;
            return Ok(());
        };
        cluster.latest_repairs.note(&fresh);
        if fresh.resource_version() != self.stored.resource_version() {
            self.rebase(Arc::new(fresh));
        }
        Ok(())
    }

    fn rebase(&mut self, newer: Arc<NodeRepair>) {
        let with_ours = |ours: &NodeRepair| {
            let mut status = newer.state().clone();
            Self::OWNER.apply(ours.state(), &mut status);
            status
        };
        // Fields of ours that we did not write mean another leader, whose record is the one to trust.
        self.is_outdated |= newer.uid() != self.stored.uid()
            || Self::OWNER.has_changed(&with_ours(&self.stored), newer.state());
        self.working = if self.working.status == self.stored.status {
            newer.clone()
        } else {
            Arc::new(NodeRepair {
                status: Some(with_ours(&self.working)),
                ..NodeRepair::clone(&newer)
            })
        };
        self.stored = newer;
    }

    /// Kubernetes refuses new finalizers on an object that is being deleted, so the repair controller
    /// adds all four on admission. Each controller removes its own, unless cleanup is spared that, and the
    /// repair controller's goes last.
    fn finalizers(&self, update: &Update) -> Vec<String> {
        let (stored, mut finalizers) = (&self.stored, self.stored.finalizers().to_vec());
        let is_repair = Self::OWNER == Owner::Repair;
        if update.finalized {
            finalizers.retain(|it| it != Owner::Cleanup.finalizer() || !spares_cleanup(stored));
            let holds = |owner: &Owner| finalizers.iter().any(|it| it == owner.finalizer());
            if !is_repair || !Owner::WORKERS.iter().any(holds) {
                finalizers.retain(|it| it != Self::OWNER.finalizer());
            }
        } else if is_repair
            && update.status.started()
            && stored.state().outcome.is_none()
            && !stored.is_deleting()
        {
            let missing = keys::FINALIZERS.map(String::from).into_iter();
            finalizers.extend(missing.filter(|it| !stored.finalizers().contains(it)));
        }
        finalizers
    }

    /// Finalizers go on before the status that needs them, and come off after the one that does not.
    async fn write(&mut self, update: &Update) -> Result<(), ApiError> {
        if !update.finalized && update.status.started() {
            self.write_metadata(update).await?;
        }
        if *self.stored.state() != update.status {
            let cluster = &self.context.cluster;
            let mut wanted = NodeRepair {
                status: Some(update.status.clone()),
                ..NodeRepair::clone(&self.stored)
            };
            // The API server keeps its own, and they are half of the object.
            wanted.metadata.managed_fields = None;
            let after = cluster.replace_repair_status(&wanted).await?;
            if after.state().controllers != update.status.controllers {
                let advice = "The NodeRepair CRD is older than the operator. Run: noderepair crds | kubectl apply --server-side -f -";
                tracing::warn!("{advice}");
                let about = after.object_ref(&());
                cluster.events.warning(about, Reason::InvalidObject, advice);
            }
            self.announce(&after);
            let after = Arc::new(after);
            (self.working, self.stored) = (after.clone(), after);
        }
        self.write_metadata(update).await
    }

    /// Sets the finalizers, the labels, and the record that stands in for status in a backup.
    async fn write_metadata(&mut self, update: &Update) -> Result<(), ApiError> {
        let finalizers = self.finalizers(update);
        let record = self.stored.new_record(&update.status);
        let labels = self.stored.new_labels(&update.status);
        if finalizers == self.stored.finalizers() && record.is_none() && labels.is_empty() {
            return Ok(());
        }
        let version = self.stored.resource_version();
        let mut patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
        for (key, value) in labels {
            patch["metadata"]["labels"][key] = json!(value);
        }
        if let Some(record) = record {
            patch["metadata"]["annotations"][keys::RECORD] = json!(record);
        }
        let cluster = &self.context.cluster;
        let patched = cluster.api.patch_repair(self.stored.name(), patch).await?;
        cluster.latest_repairs.note(&patched);
        self.rebase(Arc::new(patched));
        Ok(())
    }

    fn announce(&self, after: &NodeRepair) {
        let events = &self.context.cluster.events;
        for stage in Stage::ALL.iter().filter(|it| it.owner() == Self::OWNER) {
            let holds = |status| stage.condition(status).filter(|it| it.status == "True");
            if let (None, Some(passed)) = (holds(self.stored.state()), holds(after.state())) {
                let (repair, message) = (after.name(), &passed.message);
                tracing::info!(repair, condition = stage.name(), "{message}");
                events.normal(after.object_ref(&()), stage.name(), message);
            }
        }
        C::announce(events, &self.stored, after);
    }
}
