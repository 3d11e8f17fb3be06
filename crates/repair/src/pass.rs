//! One pass over one repair: decide, store, do one thing, and again, until there is only waiting.

use std::sync::Arc;
use std::time::Instant;

use kube::Resource;
use noderepair_api::{NodeRepair, NodeRepairStatus, Phase, Reason, conditions, keys};
use noderepair_fleet::Wait;
use noderepair_runtime::{ApiError, Next, Readings};
use serde_json::json;

use crate::controller::Context;
use crate::decide::{Decision, Facts, Query, needs_finalizer};
use crate::{act, glance, observe, wake};

/// Far more than any pass needs; reaching it hands the rest to the next pass.
const MOST_TURNS: usize = 300;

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
    match Pass::run(&context, cached.name()).await {
        Ok(wait) => wait,
        Err(error) if error.is_not_found() => None,
        Err(error) => {
            tracing::warn!(repair = cached.name(), %error, "the pass was cut short");
            Some(Wait::api_unavailable(error))
        }
    }
}

struct Pass<'a> {
    context: &'a Context,
    /// The repair as the API server has it.
    stored: NodeRepair,
    /// The same, with the results of actions that have not been stored yet.
    working: NodeRepair,
    facts: Facts,
}

impl<'a> Pass<'a> {
    async fn run(context: &'a Context, name: &str) -> Result<Option<Wait>, ApiError> {
        let Some(stored) = context.cluster.node_repairs().get(name).await? else {
            return Ok(None);
        };
        let mut pass = Self {
            context,
            working: stored.clone(),
            stored,
            facts: Facts::default(),
        };
        let wait = pass.turns().await;
        let read_watches = pass.facts.workload.is_some() || pass.facts.attached.is_some();
        if !read_watches || pass.stored.phase().is_final() || pass.stored.phase() == Phase::Drained
        {
            context.drains.end(name);
        } else if matches!(wait, Ok(Some(_))) {
            context.settled.note(&pass.stored);
        }
        wait
    }

    async fn turns(&mut self) -> Result<Option<Wait>, ApiError> {
        let (mut admission, mut readings) = (None, Readings::default());
        for _ in 0..MOST_TURNS {
            let Decision { status, next } = self.context.decide(&self.working, &self.facts);
            if matches!(next, Some(Next::Act(_) | Next::Save)) {
                match readings.take_expired(Instant::now()) {
                    Ok(expired) if expired.is_empty() => {}
                    Ok(expired) => {
                        expired.iter().for_each(|query| self.facts.forget(query));
                        continue;
                    }
                    Err(wait) => {
                        tracing::warn!(repair = self.stored.name(), "{}", wait.message);
                        self.store(self.working.state().clone()).await?;
                        return Ok(Some(wait));
                    }
                }
            }
            let (cluster, changed) = (&self.context.cluster, status != *self.stored.state());
            if !cluster.clear_turn(next.as_ref(), changed).await? {
                continue;
            }
            let (stored, asking) = match next {
                _ if cluster.doubt().is_some() => return Ok(None),
                Some(Next::Observe(_)) => (
                    true,
                    Some(NodeRepair {
                        status: Some(status),
                        ..self.working.clone()
                    }),
                ),
                _ => (self.store(status).await?, None),
            };
            if admission.take().is_some() {
                self.facts.repairs = None;
            }
            match next {
                _ if !stored => {}
                Some(Next::Observe(query)) => {
                    if query == Query::Repairs {
                        admission = Some(self.context.admission.clone().lock_owned().await);
                    }
                    observe::observe(
                        self.context,
                        asking.as_ref().unwrap_or(&self.working),
                        &query,
                        &mut self.facts,
                    )
                    .await;
                    readings.note(query, Instant::now());
                }
                Some(Next::Act(action)) => {
                    if let Err(wait) = readings.confirm(Instant::now()) {
                        act::refuse(
                            self.context,
                            &mut self.working,
                            action,
                            &mut self.facts,
                            wait.into(),
                        );
                        continue;
                    }
                    let act = act::act(self.context, &mut self.working, action, &mut self.facts);
                    if cluster.doubt().is_some() || cluster.leadership.guard(act).await.is_none() {
                        return Ok(None);
                    }
                }
                Some(Next::Save) => {}
                Some(Next::Wait(wait)) => return Ok(Some(wait)),
                None => return Ok(None),
            }
        }
        Ok(Some(Wait::progress(Reason::Progressing, "", "").poll()))
    }

    /// Returns false if somebody changed the repair first, so that the decision must be made again.
    async fn store(&mut self, status: NodeRepairStatus) -> Result<bool, ApiError> {
        match self.write(status).await {
            Ok(()) => {
                self.working = self.stored.clone();
                Ok(true)
            }
            Err(error) if error.is_conflict() => {
                let fresh = self
                    .context
                    .cluster
                    .node_repairs()
                    .get(self.stored.name())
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

    async fn write(&mut self, status: NodeRepairStatus) -> Result<(), ApiError> {
        let wanted = needs_finalizer(&status);
        if wanted {
            self.write_metadata(true, self.stored.new_record(&status))
                .await?;
        }
        if *self.stored.state() != status {
            let update = NodeRepair {
                status: Some(status),
                ..self.stored.clone()
            };
            let after = self
                .context
                .cluster
                .node_repairs()
                .replace_status(update.name(), &update)
                .await?;
            self.announce(&after);
            self.stored = after;
        }
        self.write_metadata(wanted, self.stored.new_record(self.stored.state()))
            .await?;
        Ok(())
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
                .node_repairs()
                .patch(self.stored.name(), patch)
                .await?;
        }
        Ok(())
    }

    /// Tells of each new step, phase and obstacle, in the log and as an Event.
    fn announce(&self, after: &NodeRepair) {
        let (was, is) = (self.stored.state(), after.state());
        let Some(condition) = conditions::find(&is.conditions, conditions::SUCCEEDED) else {
            return;
        };
        let (events, repair) = (&self.context.cluster.events, after.name());
        let stalled = conditions::is_true(&is.conditions, conditions::STALLED);
        if let Some(attempt) = is.attempts.last().filter(|it| {
            !it.given_up.is_empty()
                && it.started_at.is_some()
                && was
                    .attempts
                    .last()
                    .is_some_and(|was| was.given_up.is_empty())
        }) {
            tracing::warn!(repair, step = %attempt.step, "the step did not help: {}", attempt.given_up);
            events.warning(
                after.object_ref(&()),
                "StepFailed",
                &format!("{} did not help: {}.", attempt.step, attempt.given_up),
            );
        }
        if is.committed() && !was.committed() {
            tracing::info!(repair, "committed");
            events.normal(
                after.object_ref(&()),
                "Committed",
                &format!(
                    "Node {} will be retired, even if this repair is deleted.",
                    after.node_name()
                ),
            );
        }
        for launch in is.launches.iter().filter(|it| !it.kept.is_empty()) {
            if was
                .launches
                .iter()
                .any(|was| was.token == launch.token && was.kept.is_empty())
            {
                let message = format!(
                    "The unwanted machine {} is not deleted, because {}.",
                    launch.name, launch.kept
                );
                tracing::warn!(repair, "{message}");
                events.warning(after.object_ref(&()), Reason::Kept, &message);
            }
        }
        let new_reason = conditions::find(&was.conditions, conditions::SUCCEEDED)
            .is_none_or(|was| was.reason != condition.reason);
        let reason = match is.phase {
            phase if phase != was.phase => format!("{phase:?}"),
            _ if new_reason && condition.reason != Reason::Progressing.to_string() => {
                condition.reason.clone()
            }
            _ => return,
        };
        tracing::info!(repair, phase = ?is.phase, reason = condition.reason, "{}", condition.message);
        if stalled {
            events.warning(after.object_ref(&()), reason, &condition.message);
        } else {
            events.normal(after.object_ref(&()), reason, &condition.message);
        }
    }
}
