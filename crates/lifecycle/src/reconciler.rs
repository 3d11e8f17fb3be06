//! One reconcile of one repair by one controller: what the shared loop needs to decide, store, read
//! and act.
//!
//! It starts from the cached Node and set, so that a wake-up that changes nothing need not read them.
//! They are read afresh before anything is done, and before a decision is stored. A report, or the
//! result of a call, is no decision.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use noderepair_api::{NodeRepair, NodeRepairStatus, Reason, keys};
use noderepair_fleet::Wait;
use noderepair_provisioning::{Failure, from_api};
use noderepair_runtime::{ApiError, Next, Reconciler, Tried, again, is_newer};
use serde_json::json;

use crate::admissions::Admission;
use crate::owner::Progress;
use crate::{
    Context, Decision, Draft, Facts, Owner, Query, RepairController, Reply, Snapshot, Stage,
    Update, read, wake,
};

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
        is_confirmed: false,
        is_outdated: false,
        reads_watches: false,
        admission: None,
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
    /// Whether the API server has confirmed `stored` since the last decision.
    is_confirmed: bool,
    /// Whether the repair is gone, or a former leader has written this controller's fields.
    is_outdated: bool,
    reads_watches: bool,
    admission: Option<Admission>,
}

impl<C: RepairController> Reconciler for RepairReconciler<'_, C> {
    type Status = Update;
    type Query = Query;
    type Action = C::Action;

    fn decide(&mut self) -> Option<Decision<C::Action>> {
        self.catch_up();
        self.is_confirmed = false;
        let cluster = &self.context.cluster;
        let (repairs, fleet) = (cluster.cached_repairs(), cluster.fleet());
        if self.from_cache && self.facts.nodes.is_empty() {
            let (node, set) = (self.stored.node_name(), self.stored.set_name());
            self.facts.take_cached_node(&fleet, node);
            self.facts.take_cached_set(cluster, set);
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
                _ if !self.from_cache => return Some(decision),
                Some(Next::Read(Query::Node(name))) => self.facts.take_cached_node(&fleet, name),
                Some(Next::Read(Query::Set(name))) => self.facts.take_cached_set(cluster, name),
                _ if self.may_rest_on_cache(&decision) => return Some(decision),
                _ => {
                    self.from_cache = false;
                    self.facts.forget_intent();
                }
            }
        }
        None
    }

    fn results(&self) -> Update {
        Update {
            status: self.working.state().clone(),
            finalized: false,
        }
    }

    fn is_report(&self, update: &Update) -> bool {
        self.from_cache || self.is_stored(update)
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
        if let (Err(error), Some(admission)) = (&written, &mut self.admission)
            && !error.is_conflict()
        {
            admission.distrust_list();
        }
        self.end_admission();
        match written {
            // An intent is decided again, and a result is applied to the newer object.
            Err(error) if error.is_conflict() => self.reread().await.map(|_| false),
            written => written,
        }
    }

    async fn read(&mut self, query: &Query, update: Update) {
        self.end_admission();
        if *query == Query::Repairs {
            let (admission, repairs) = self.context.admissions.enter(&self.context.cluster).await;
            (self.admission, self.facts.repairs) = (Some(admission), from_api(repairs));
        }
        self.reads_watches |= matches!(query, Query::Workload | Query::Attached(_));
        let asking = NodeRepair {
            metadata: self.working.metadata.clone(),
            spec: self.working.spec.clone(),
            status: Some(update.status),
        };
        read::read(self.context, &asking, query, &mut self.facts).await;
    }

    fn forget(&mut self, query: &Query) {
        self.facts.forget(query);
    }

    /// An action with no intent to store must not miss a cancel either.
    async fn is_current(&mut self) -> Result<bool, ApiError> {
        Ok(self.is_confirmed || !self.reread().await?)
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
        // A result is stored whatever the Node and the set now say, so it does not wait for them.
        self.from_cache =
            self.working.status != self.stored.status || C::leaves_node_alone(&reply.action);
        self.tried.note(reply.action, failure);
        self.facts.forget_intent();
        // A reading of etcd, or of a group, authorizes one action.
        (self.facts.etcd, self.facts.group) = (None, None);
    }

    fn may_rest_on_cache(&self, decision: &Decision<C::Action>) -> bool {
        let (was, is) = (self.working.state(), &decision.status.status);
        match &decision.next {
            // The admission that follows is made from fresh readings, and should not list twice.
            Some(Next::Read(query)) => *query != Query::Repairs,
            Some(Next::Act(_) | Next::Store) => false,
            Some(Next::Wait(_)) | None => {
                !Self::OWNER.has_changed(was, is)
                    && was.target == is.target
                    && (was.slot, was.queued_for, &was.plan) == (is.slot, is.queued_for, &is.plan)
                    && self.finalizers(&decision.status) == self.stored.finalizers()
            }
        }
    }

    fn end_admission(&mut self) {
        if self.admission.take().is_some() {
            self.facts.repairs = None;
        }
    }

    /// Takes up what the other controllers have written meanwhile. Says whether there was anything.
    fn catch_up(&mut self) -> bool {
        let latest = self.context.cluster.latest_repairs.get(self.stored.name());
        let newer = latest.filter(|it| is_newer(&**it, &self.stored));
        newer.map(|it| self.rebase(it)).is_some()
    }

    /// Says whether the repair has changed.
    async fn reread(&mut self) -> Result<bool, ApiError> {
        let cluster = &self.context.cluster;
        let Some(fresh) = cluster.api.get_repair(self.stored.name()).await? else {
            self.is_outdated = true;
            return Ok(true);
        };
        cluster.latest_repairs.note(&fresh);
        let has_changed = fresh.resource_version() != self.stored.resource_version();
        if has_changed {
            self.rebase(Arc::new(fresh));
        }
        Ok(has_changed)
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
    /// adds all four on admission. Each controller removes its own, and the repair controller's goes last.
    fn finalizers(&self, update: &Update) -> Vec<String> {
        let (stored, mut finalizers) = (&self.stored, self.stored.finalizers().to_vec());
        let is_repair = Self::OWNER == Owner::Repair;
        if update.finalized {
            if !is_repair || !Owner::WORKERS.iter().any(|it| it.holds(stored)) {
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
            (self.working, self.stored, self.is_confirmed) = (after.clone(), after, true);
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
