//! The reconcile loop of every controller: decide, store, do one thing, and decide again, until
//! there is only waiting.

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

    /// The status as the actions so far have left it, with no further decision in it.
    fn results(&self) -> Self::Status;

    /// Whether storing this would change nothing that authorizes an action.
    fn is_report(&self, status: &Self::Status) -> bool;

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

    /// Comes between storing the intent and acting. False has the decision made again.
    fn is_current(&mut self) -> impl Future<Output = Result<bool, ApiError>> + Send {
        async { Ok(true) }
    }

    /// Keeps the result for the next decision.
    fn act(&mut self, action: Self::Action) -> impl Future<Output = ()> + Send;

    /// Takes back the stored intent of an action that was not sent after all.
    fn skip(&mut self, action: Self::Action, why: Wait);
}

/// Returns what the object waits for. The rules that make an action safe are all here: its intent
/// is stored first, its readings are recent, the cluster is not paused, and this replica leads.
pub async fn reconcile<R: Reconciler>(
    cluster: &Cluster,
    reconciler: &mut R,
) -> Result<Option<Wait>, ApiError> {
    let mut readings = Readings::default();
    for _ in 0..MOST_DECISIONS {
        let Some(Decision { status, next }) = reconciler.decide() else {
            return Ok(None);
        };
        let is_intent = matches!(next, Some(Next::Act(_) | Next::Store));
        let stores_nothing = reconciler.is_report(&status);
        match next {
            Some(Next::Act(_)) if !stores_nothing && !cluster.pre_action_check().await? => continue,
            Some(Next::Act(_) | Next::Read(_)) => {}
            _ if is_intent || !stores_nothing => cluster.confirm_lead().await?,
            _ => {}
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
                    for _ in 0..MOST_CONFLICTS {
                        if reconciler.store(reconciler.results()).await? {
                            break;
                        }
                    }
                    return Ok(Some(wait));
                }
            }
        }
        if !reconciler.store(status).await? {
            continue;
        }
        match next {
            Some(Next::Act(action)) => {
                // With no intent to store between them, neither check need wait for the other.
                let is_allowed = async { Ok(!stores_nothing || cluster.pre_action_check().await?) };
                if tokio::try_join!(is_allowed, reconciler.is_current())? != (true, true) {
                    continue;
                }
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

/// Has the object reconciled again at once.
pub fn again() -> Wait {
    Wait::silent().poll()
}
