//! The reconcile loop of every controller: decide, store, do one thing, and decide again, until
//! there is only waiting.

use noderepair_api::Time;
use noderepair_fleet::Wait;

use crate::readings::Readings;
use crate::{ApiError, Cluster, Expires, Next};

/// Far more than a reconcile needs. Reaching it leaves the rest to the next one.
const MOST_DECISIONS: usize = 400;

/// How often a result is applied again to an object that another controller has changed first.
const MOST_CONFLICTS: usize = 10;

pub struct Decision<Status, Query, Action> {
    pub status: Status,
    /// `None` when there is nothing left to do or wait for.
    pub next: Option<Next<Query, Action>>,
}

/// One reconcile of one object. It holds what has been read so far, and the results of actions
/// until they are stored.
pub trait Reconciler: Send {
    type Status: Send;
    type Query: Expires + Send + Sync;
    type Action: Send;

    /// Does no I/O. `None` ends the reconcile, where a change that is on its way will start another.
    fn decide(&mut self) -> Option<Decision<Self::Status, Self::Query, Self::Action>>;

    /// The status as the actions so far have left it, with no further decision in it, unless that
    /// is stored.
    fn results(&self) -> Option<Self::Status>;

    /// Whether storing this would change nothing that authorizes an action.
    fn is_report(&self, status: &Self::Status) -> bool;

    /// Until when this need not be stored, if it tells only of progress. See [`Cluster::debounce`].
    fn debounce(&self, _: &Self::Status) -> Option<Time> {
        None
    }

    /// Reads from the API server what the last decision took from a cache, and names those readings.
    fn refresh(
        &mut self,
        _: Effect,
    ) -> impl Future<Output = Result<Vec<Self::Query>, ApiError>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Returns false if somebody changed the object first, so that the decision must be made again.
    fn store(
        &mut self,
        status: Self::Status,
    ) -> impl Future<Output = Result<bool, ApiError>> + Send;

    /// `status` is what the decision had reached when it asked. A failed read is an answer too.
    fn read(
        &mut self,
        query: &Self::Query,
        status: Self::Status,
    ) -> impl Future<Output = ()> + Send;

    /// Forgets an answer, so that a decision that needs it asks again.
    fn forget(&mut self, query: &Self::Query);

    /// Keeps the result for the next decision.
    fn act(&mut self, action: Self::Action) -> impl Future<Output = ()> + Send;

    /// Takes back the stored intent of an action that was not sent after all.
    fn skip(&mut self, action: Self::Action, why: Wait);
}

/// What a decision leads to. Each needs all that is read before those above it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Effect {
    /// It needs the Lease.
    Write,
    /// It needs the pause too.
    WriteAndAction,
    /// With no write to show that the object is unchanged, that is read as well.
    Action,
}

/// Returns what the object waits for. The rules that make an action safe are all here: its intent
/// is stored first, its readings are recent, the cluster is not paused, and this replica leads.
pub async fn reconcile<R: Reconciler>(
    cluster: &Cluster,
    reconciler: &mut R,
) -> Result<Option<Wait>, ApiError> {
    let (mut readings, mut checked) = (Readings::default(), None);
    for _ in 0..MOST_DECISIONS {
        let Some(Decision { status, next }) = reconciler.decide() else {
            return Ok(None);
        };
        let is_intent = matches!(next, Some(Next::Act(_) | Next::Store));
        if let Some(Next::Wait(wait)) = &next
            && let Some(until) = reconciler.debounce(&status)
        {
            return Ok(Some(wait.clone().until(until)));
        }
        let effect = match next {
            Some(Next::Read(_)) => None,
            Some(Next::Act(_)) if reconciler.is_report(&status) => Some(Effect::Action),
            Some(Next::Act(_)) => Some(Effect::WriteAndAction),
            _ => (is_intent || !reconciler.is_report(&status)).then_some(Effect::Write),
        };
        // A check counts only for the very next decision, which is made from what it has read.
        if checked.take() < effect
            && let Some(effect) = effect
        {
            let asked_at = cluster.now();
            let check = async {
                match effect {
                    Effect::Write => cluster.confirm_lead().await.map(|()| true),
                    _ => cluster.pre_action_check().await,
                }
            };
            match tokio::try_join!(check, reconciler.refresh(effect)) {
                Ok((is_as_known, read)) => {
                    read.into_iter().for_each(|it| readings.note(it, asked_at));
                    checked = is_as_known.then_some(effect);
                }
                Err(error) => return store_results(cluster, reconciler).await.and(Err(error)),
            }
            continue;
        }
        if cluster.not_ready_reason().is_some() {
            return Ok(None);
        }
        if let Some(Next::Read(query)) = next {
            reconciler.read(&query, status).await;
            readings.note(query, cluster.now());
            continue;
        }
        if is_intent {
            match readings.take_expired(cluster.now()) {
                Ok(expired) if expired.is_empty() => {}
                Ok(expired) => {
                    expired.iter().for_each(|query| reconciler.forget(query));
                    continue;
                }
                Err(wait) => {
                    tracing::warn!("{}", wait.message);
                    store_results(cluster, reconciler).await?;
                    return Ok(Some(wait));
                }
            }
        }
        if !reconciler.store(status).await? {
            continue;
        }
        match next {
            Some(Next::Act(action)) => {
                if let Err(wait) = readings.confirm(cluster.now()) {
                    reconciler.skip(action, wait);
                } else if cluster.not_ready_reason().is_some()
                    || (cluster.leadership.guard(reconciler.act(action)).await).is_none()
                {
                    return Ok(None);
                }
            }
            Some(Next::Wait(wait)) => return Ok(Some(wait)),
            Some(_) => {}
            None => return Ok(None),
        }
    }
    Ok(Some(again()))
}

/// For a reconcile that can go no further, so that no call is taken for unanswered.
async fn store_results(
    cluster: &Cluster,
    reconciler: &mut impl Reconciler,
) -> Result<(), ApiError> {
    for _ in 0..MOST_CONFLICTS {
        match reconciler.results() {
            Some(results) if cluster.not_ready_reason().is_none() => {
                reconciler.store(results).await?
            }
            _ => break,
        };
    }
    Ok(())
}

/// Has the object reconciled again at once.
pub fn again() -> Wait {
    Wait::silent().poll()
}
