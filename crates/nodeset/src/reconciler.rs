//! One reconcile of one set: what the shared loop needs to decide, store, read and act.

mod act;
mod announce;
mod observe;

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use noderepair_api::{NodeSet, NodeSetStatus, Reason, Time};
use noderepair_fleet::{HOUR, Wait};
use noderepair_provisioning::Order;
use noderepair_runtime::{ApiError, Effect, Next, Reconciler, again};

use crate::context::Context;
use crate::decide::{Action, Decision, Facts, Query, Snapshot, decide, is_progress};
use crate::readiness::Check;

pub(crate) async fn run(context: Arc<Context>, cached: Arc<NodeSet>) -> Option<Wait> {
    let name = cached.name_any();
    match reconcile(&context, &name).await {
        Ok(wait) => wait,
        Err(error) if error.is_conflict() => Some(again()),
        Err(error) if error.is_not_found() => None,
        Err(error) => Some(Wait::api_unavailable(error)),
    }
}

async fn reconcile(context: &Context, name: &str) -> Result<Option<Wait>, ApiError> {
    let cluster = &context.cluster;
    if cluster.not_ready_reason().is_some() {
        return Ok(None);
    }
    // Every write names its version, and every action reads the set for itself.
    let Some(set) = cluster.latest_sets.get(name).map(Arc::unwrap_or_clone) else {
        return Ok(None);
    };
    let lost = context
        .lost_hosts
        .of(name, &set, cluster, &context.machines)
        .await;
    let check = context.readiness.of(&set, &context.machines, cluster.now());
    let mut reconciler = SetReconciler {
        context,
        name,
        check: check.await,
        stored: set.status.clone(),
        set,
        facts: Facts {
            lost_host: lost.as_ref().and_then(|it| it.host.clone()),
            ..Facts::default()
        },
        is_outdated: false,
    };
    let wait = noderepair_runtime::reconcile(cluster, &mut reconciler).await?;
    let wait = wait.map(|wait| wait.until(lost.map(|it| it.expires)));
    Ok(wait.or(reconciler.is_outdated.then(again)))
}

struct SetReconciler<'a> {
    context: &'a Context,
    name: &'a str,
    check: Check,
    /// The status as the API server has it.
    stored: Option<NodeSetStatus>,
    /// The set, with the results of actions that have not been stored yet.
    set: NodeSet,
    facts: Facts,
    /// Whether the API server has a newer version of the set.
    is_outdated: bool,
}

impl Reconciler for SetReconciler<'_> {
    type Status = NodeSetStatus;
    type Query = Query;
    type Action = Action;

    fn decide(&mut self) -> Option<Decision> {
        if self.is_outdated {
            return None;
        }
        let cluster = &self.context.cluster;
        cluster.review();
        let expiry = self.context.scans.expiry(self.name);
        let next_scan = expiry.filter(|_| self.facts.machines.is_some());
        let (repairs, fleet, now) = (cluster.cached_repairs(), cluster.fleet(), cluster.now());
        // Until the cache has this spec, its counts are another's. Its arrival wakes the set.
        let state = fleet
            .set(self.name)
            .filter(|state| state.object.spec == self.set.spec)?;
        let Decision { status, next } = decide(&Snapshot {
            set: &self.set,
            state,
            fleet: &fleet,
            repairs: &repairs,
            flaw: self.check.flaw.as_ref(),
            mistake: self.check.mistake.as_ref(),
            facts: &self.facts,
            now,
            entropy: cluster.entropy(),
        });
        let oldest_replacement = status.history.replacements.first();
        let next = match next.unwrap_or_else(|| Wait::progress(Reason::Converged, "", "").into()) {
            Next::Wait(wait) => Next::Wait(
                wait.until(self.check.expires)
                    .until(next_scan)
                    .until(oldest_replacement.map(|it| it.started_at + HOUR))
                    .until(state.next_review(now)),
            ),
            next => next,
        };
        Some(Decision {
            status,
            next: Some(next),
        })
    }

    fn results(&self) -> Option<NodeSetStatus> {
        (self.set.status.clone()).filter(|_| self.set.status != self.stored)
    }

    fn is_report(&self, status: &NodeSetStatus) -> bool {
        self.stored.as_ref() == Some(status)
    }

    fn debounce(&self, status: &NodeSetStatus) -> Option<Time> {
        let stored = self.stored.as_ref().filter(|it| *it != status)?;
        let can_wait = self.set.status == self.stored && is_progress(stored, status);
        let cluster = &self.context.cluster;
        can_wait.then(|| cluster.debounce(&cluster.latest_sets, self.name))?
    }

    async fn store(&mut self, status: NodeSetStatus) -> Result<bool, ApiError> {
        self.set.status = Some(status);
        if self.set.status != self.stored {
            self.set = self.context.cluster.replace_set_status(&self.set).await?;
            self.announce();
            self.stored.clone_from(&self.set.status);
        }
        Ok(true)
    }

    async fn read(&mut self, query: &Query, _: NodeSetStatus) {
        self.observe(query.clone()).await;
    }

    fn forget(&mut self, query: &Query) {
        self.facts.forget(query);
    }

    /// A person may have paused or changed the set since it was read.
    async fn refresh(&mut self, effect: Effect) -> Result<Vec<Query>, ApiError> {
        if effect == Effect::Write {
            return Ok(Vec::new());
        }
        let fresh = self.context.cluster.api.get_set(self.name).await?;
        if let Some(fresh) = &fresh {
            self.context.cluster.latest_sets.note(fresh);
        }
        self.is_outdated =
            fresh.is_none_or(|it| it.resource_version() != self.set.resource_version());
        Ok(Vec::new())
    }

    async fn act(&mut self, action: Action) {
        self.send(action).await;
    }

    fn skip(&mut self, action: Action, why: Wait) {
        self.refuse(action, why);
    }
}

fn order<'a>(name: &'a str, set: &'a NodeSet) -> Order<'a> {
    Order {
        by: name,
        owner: set.owner_ref(&()),
        set_name: name,
        set: Some(set),
        provider: set.spec.provider.as_ref(),
        replaces: None,
    }
}
