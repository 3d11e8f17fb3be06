//! One reconcile of one repair: what the shared loop needs to decide, store, read and act.

use std::sync::Arc;

use noderepair_api::{NodeRepair, NodeRepairStatus, Phase, keys};
use noderepair_fleet::Wait;
use noderepair_runtime::{ApiError, Reconciler};
use serde_json::json;
use tokio::sync::OwnedMutexGuard;

use crate::announce::announce;
use crate::controller::Context;
use crate::decide::{Action, Decision, Facts, Query, needs_finalizer};
use crate::{act, glance, observe, wake};

pub(crate) async fn run(context: Arc<Context>, cached: Arc<NodeRepair>) -> Option<Wait> {
    if !wake::is_open(&cached) || context.cluster.doubt().is_some() {
        return None;
    }
    if context.settled.take(&cached)
        && let Some(wait) = glance::unchanged_wait(&context, &cached).await
    {
        context.settled.note(&cached);
        return Some(wait);
    }
    match reconcile(&context, cached.name()).await {
        Ok(wait) => wait,
        Err(error) if error.is_not_found() => None,
        Err(error) => {
            tracing::warn!(repair = cached.name(), %error, "the reconcile was cut short");
            Some(Wait::api_unavailable(error))
        }
    }
}

async fn reconcile(context: &Context, name: &str) -> Result<Option<Wait>, ApiError> {
    let Some(stored) = context.cluster.api.get_repair(name).await? else {
        return Ok(None);
    };
    let mut reconciler = RepairReconciler {
        context,
        working: stored.clone(),
        stored,
        facts: Facts::default(),
        admission: None,
    };
    let wait = noderepair_runtime::reconcile(&context.cluster, &mut reconciler).await;
    let RepairReconciler { stored, facts, .. } = reconciler;
    let read_watches = facts.workload.is_some() || facts.attached.is_some();
    if !read_watches || stored.phase().is_final() || stored.phase() == Phase::Drained {
        context.drains.end(name);
    } else if matches!(wait, Ok(Some(_))) {
        context.settled.note(&stored);
    }
    wait
}

struct RepairReconciler<'a> {
    context: &'a Context,
    /// The repair as the API server has it.
    stored: NodeRepair,
    /// The same, with the results of actions that have not been stored yet.
    working: NodeRepair,
    facts: Facts,
    /// Held from listing the other repairs until whatever was decided from the list is stored.
    admission: Option<OwnedMutexGuard<()>>,
}

impl Reconciler for RepairReconciler<'_> {
    type Status = NodeRepairStatus;
    type Query = Query;
    type Action = Action;

    fn decide(&self) -> Option<Decision> {
        Some(self.context.decide(&self.working, &self.facts))
    }

    fn results(&self) -> NodeRepairStatus {
        self.working.state().clone()
    }

    fn is_stored(&self, status: &NodeRepairStatus) -> bool {
        self.stored.state() == status
    }

    async fn store(&mut self, status: NodeRepairStatus) -> Result<bool, ApiError> {
        let written = self.write(status).await;
        self.end_admission();
        match written {
            Ok(()) => {
                self.working = self.stored.clone();
                Ok(true)
            }
            Err(error) if error.is_conflict() => {
                let fresh = self
                    .context
                    .cluster
                    .api
                    .get_repair(self.stored.name())
                    .await?;
                // A status that we did not write means another writer, whose record is the one to trust.
                let fresh = fresh.filter(|fresh| {
                    fresh.metadata.uid == self.stored.metadata.uid
                        && fresh.status == self.stored.status
                });
                self.stored = fresh.ok_or(error)?;
                self.working = NodeRepair {
                    status: self.working.status.take(),
                    ..self.stored.clone()
                };
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    async fn read(&mut self, query: &Query, status: NodeRepairStatus) {
        self.end_admission();
        if *query == Query::Repairs {
            self.admission = Some(self.context.admission.clone().lock_owned().await);
        }
        let asking = NodeRepair {
            metadata: self.working.metadata.clone(),
            spec: self.working.spec.clone(),
            status: Some(status),
        };
        observe::observe(self.context, &asking, query, &mut self.facts).await;
    }

    fn forget(&mut self, query: &Query) {
        self.facts.forget(query);
    }

    async fn act(&mut self, action: Action) {
        act::act(self.context, &mut self.working, action, &mut self.facts).await;
    }

    fn skip(&mut self, action: Action, why: Wait) {
        act::refuse(
            self.context,
            &mut self.working,
            action,
            &mut self.facts,
            why.into(),
        );
    }
}

impl RepairReconciler<'_> {
    fn end_admission(&mut self) {
        if self.admission.take().is_some() {
            self.facts.repairs = None;
        }
    }

    async fn write(&mut self, status: NodeRepairStatus) -> Result<(), ApiError> {
        let wanted = needs_finalizer(&status);
        if wanted {
            self.write_metadata(true, self.stored.new_record(&status))
                .await?;
        }
        if !self.is_stored(&status) {
            let cluster = &self.context.cluster;
            let update = NodeRepair {
                status: Some(status),
                ..self.stored.clone()
            };
            let after = cluster.replace_repair_status(&update).await?;
            announce(&cluster.events, &self.stored, &after);
            self.stored = after;
        }
        self.write_metadata(wanted, self.stored.new_record(self.stored.state()))
            .await
    }

    /// Sets the finalizer, and the record that stands in for status in a backup.
    async fn write_metadata(
        &mut self,
        wanted: bool,
        record: Option<String>,
    ) -> Result<(), ApiError> {
        let all = self
            .stored
            .metadata
            .finalizers
            .iter()
            .flatten()
            .map(String::as_str);
        let (ours, mut finalizers): (Vec<_>, Vec<_>) =
            all.partition(|finalizer| *finalizer == keys::FINALIZER);
        if ours.is_empty() == wanted || record.is_some() {
            finalizers.extend(wanted.then_some(keys::FINALIZER));
            let mut patch = json!({"metadata": {"resourceVersion": self.stored.metadata.resource_version, "finalizers": finalizers}});
            if let Some(record) = record {
                patch["metadata"]["annotations"][keys::RECORD] = json!(record);
            }
            self.stored = self
                .context
                .cluster
                .api
                .patch_repair(self.stored.name(), patch)
                .await?;
        }
        Ok(())
    }
}
