//! One pass over one set: decide, store, do one thing, and again, until there is only waiting.

mod act;
mod announce;
mod observe;

use std::sync::Arc;
use std::time::Instant;

use kube::ResourceExt;
use noderepair_api::{NodeSet, NodeSetStatus, Reason};
use noderepair_fleet::Wait;
use noderepair_machine::Order;
use noderepair_runtime::{ApiError, Next, Readings};

use crate::controller::Context;
use crate::decide::{Decision, Facts, Query, Snapshot, decide};

/// Reaching this hands the rest to the next pass.
const MOST_TURNS: usize = 400;

pub(crate) async fn run(context: Arc<Context>, cached: Arc<NodeSet>) -> Option<Wait> {
    let name = cached.name_any();
    match Pass::run(&context, &name, &cached).await {
        Ok(wait) => wait,
        Err(error) if error.is_conflict() => Some(again()),
        Err(error) if error.is_not_found() => None,
        Err(error) => {
            tracing::warn!(set = name, %error, "the pass was cut short");
            Some(Wait::api_unavailable(error))
        }
    }
}

fn again() -> Wait {
    Wait::progress(Reason::Progressing, "", "").poll()
}

struct Pass<'a> {
    context: &'a Context,
    name: &'a str,
    /// The status as the API server has it.
    stored: Option<NodeSetStatus>,
    /// The set, with the results of actions that have not been stored yet.
    set: NodeSet,
    facts: Facts,
    readings: Readings<Query>,
}

impl<'a> Pass<'a> {
    async fn run(
        context: &'a Context,
        name: &'a str,
        cached: &NodeSet,
    ) -> Result<Option<Wait>, ApiError> {
        let cluster = &context.cluster;
        if cluster.doubt().is_some() {
            return Ok(None);
        }
        // Every write names its version, and every action reads the set for itself.
        let set = if context.settled.take(cached) {
            Some(cached.clone())
        } else {
            cluster.node_sets().get(name).await?
        };
        let Some(set) = set else {
            return Ok(None);
        };
        let check = context
            .readiness
            .of(&set, &context.machines, cluster.now())
            .await;
        let mut pass = Self {
            context,
            name,
            stored: set.status.clone(),
            set,
            facts: Facts::default(),
            readings: Readings::default(),
        };
        for _ in 0..MOST_TURNS {
            // Until the model has this spec, its counts are another's. Its arrival wakes the set.
            let Some(Decision { status, next }) = pass
                .decide(check.flaw.as_ref())
                .filter(|_| cluster.doubt().is_none())
            else {
                return Ok(None);
            };
            if matches!(next, Some(Next::Act(_) | Next::Save)) {
                match pass.readings.take_expired(Instant::now()) {
                    Ok(expired) if expired.is_empty() => {}
                    Ok(expired) => {
                        expired.iter().for_each(|query| pass.facts.forget(query));
                        continue;
                    }
                    Err(wait) => {
                        tracing::warn!(set = name, "{}", wait.message);
                        pass.store(pass.set.status.clone().unwrap_or_default())
                            .await?;
                        return Ok(Some(wait));
                    }
                }
            }
            let changed = Some(&status) != pass.stored.as_ref();
            if !cluster.clear_turn(next.as_ref(), changed).await? {
                continue;
            }
            if !matches!(next, Some(Next::Observe(_))) {
                pass.store(status).await?;
            }
            let wait = match next {
                Some(Next::Observe(query)) => {
                    pass.observe(query.clone()).await;
                    pass.readings.note(query, Instant::now());
                    continue;
                }
                Some(Next::Act(action)) => {
                    let Some(acted) = cluster.leadership.guard(pass.act(action)).await else {
                        return Ok(None);
                    };
                    acted?;
                    continue;
                }
                Some(Next::Save) => continue,
                Some(Next::Wait(wait)) => wait,
                None => Wait::progress(Reason::Converged, "", ""),
            };
            context.settled.note(&pass.set);
            let next_scan = context
                .scans
                .expiry(name)
                .filter(|_| pass.facts.machines.is_some());
            let next_review = cluster
                .fleet()
                .set(name)
                .and_then(|state| state.next_review(cluster.now()));
            return Ok(Some(
                wait.until(check.expires)
                    .until(next_scan)
                    .until(next_review),
            ));
        }
        Ok(Some(again()))
    }

    fn decide(&self, flaw: Option<&Wait>) -> Option<Decision> {
        let cluster = &self.context.cluster;
        cluster.review();
        let (repairs, fleet) = (cluster.repairs.state(), cluster.fleet());
        let state = fleet
            .set(self.name)
            .filter(|state| state.object.spec == self.set.spec)?;
        Some(decide(&Snapshot {
            set: &self.set,
            state,
            fleet: &fleet,
            repairs: &repairs,
            flaw,
            facts: &self.facts,
            now: cluster.now(),
            entropy: rand::random(),
        }))
    }

    async fn store(&mut self, status: NodeSetStatus) -> Result<(), ApiError> {
        self.set.status = Some(status);
        if self.set.status != self.stored {
            self.set = self
                .context
                .cluster
                .node_sets()
                .replace_status(self.name, &self.set)
                .await?;
            self.announce();
            self.stored.clone_from(&self.set.status);
        }
        Ok(())
    }
}

fn order<'a>(name: &'a str, set: &'a NodeSet) -> Order<'a> {
    Order {
        by: name,
        set_name: name,
        set: Some(set),
        provider: set.spec.provider.as_ref(),
        replaces: None,
    }
}
