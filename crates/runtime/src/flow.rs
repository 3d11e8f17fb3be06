//! How a pure decision asks its reconciler for one thing at a time.
//!
//! A decision reads as a sequence of stages. Each returns `Ok` once it is done, and otherwise what
//! must happen next, which `?` hands straight to the reconcile loop. That does that one thing and runs
//! the decision again from the top, so resuming after a crash is the normal path.

use noderepair_api::Reason;
use noderepair_fleet::Wait;

pub type Flow<T, Query, Action> = Result<T, Next<Query, Action>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Next<Query, Action> {
    /// Read this afresh. What the decision changed so far is dropped.
    Observe(Query),
    /// Store the status, and only then do this.
    Act(Action),
    /// Store the status.
    Save,
    /// Store the status and end the reconcile.
    Wait(Wait),
}

impl<Query, Action> From<Wait> for Next<Query, Action> {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl<Query, Action> Next<Query, Action> {
    pub fn map<Q, A>(
        self,
        query: impl FnOnce(Query) -> Q,
        action: impl FnOnce(Action) -> A,
    ) -> Next<Q, A> {
        match self {
            Self::Observe(it) => Next::Observe(query(it)),
            Self::Act(it) => Next::Act(action(it)),
            Self::Save => Next::Save,
            Self::Wait(wait) => Next::Wait(wait),
        }
    }
}

/// Two tracks, neither of which waits for the other. Done when both are.
pub fn both<Q, A>(
    first: Flow<(), Q, A>,
    second: impl FnOnce() -> Flow<(), Q, A>,
) -> Flow<(), Q, A> {
    match first {
        Ok(()) => second(),
        Err(Next::Wait(first)) => Err(match second() {
            Ok(()) => Next::Wait(first),
            Err(Next::Wait(second)) => Next::Wait(first.and(second)),
            Err(next) => next,
        }),
        Err(next) => Err(next),
    }
}

/// Something that a reconcile may have read: not yet, in vain, or with success.
pub type Fact<T> = Option<Result<T, Wait>>;

/// Asks for a fact that has not been read, and waits where reading it failed.
pub fn known<T, Q, A>(fact: Option<&Result<T, Wait>>, query: Q) -> Flow<&T, Q, A> {
    match fact {
        None => Err(Next::Observe(query)),
        Some(result) => result.as_ref().map_err(|wait| wait.clone().into()),
    }
}

/// The actions of this reconcile, so that none is tried twice without a pause.
#[derive(Clone, Debug)]
pub struct Tried<Action>(Vec<(Action, Option<Wait>)>);

impl<Action> Default for Tried<Action> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Action: PartialEq> Tried<Action> {
    pub fn note(&mut self, action: Action, failure: Option<Wait>) {
        self.0.push((action, failure));
    }

    /// Hands the action back if it is new to this reconcile.
    pub fn first<Query>(&self, action: Action) -> Flow<Action, Query, Action> {
        match self.0.iter().find(|(tried, _)| *tried == action) {
            None => Ok(action),
            Some((_, Some(failure))) => Err(failure.clone().into()),
            Some((_, None)) => {
                let wait = Wait::progress(
                    Reason::Progressing,
                    "a change to show",
                    "Waiting for an accepted change to show.",
                );
                Err(wait.poll().into())
            }
        }
    }

    pub fn act<T, Query>(&self, action: Action) -> Flow<T, Query, Action> {
        Err(Next::Act(self.first(action)?))
    }
}
