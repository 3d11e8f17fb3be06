//! How a pure decision asks its reconciler for one thing at a time.
//!
//! A decision reads as a sequence of functions. Each returns `Continue` once it is done, and
//! otherwise `Break` with what must happen next, which `?` hands straight to the reconcile loop. The
//! loop does that one thing and runs the decision again from the top, so resuming after a crash is
//! the normal path.

use std::ops::ControlFlow::{self, Break, Continue};

use noderepair_api::Reason;
use noderepair_fleet::Wait;

pub type Flow<T, Query, Action> = ControlFlow<Next<Query, Action>, T>;

#[derive(Clone, Debug, PartialEq)]
pub enum Next<Query, Action> {
    /// Read this afresh. What the decision changed so far is dropped.
    Read(Query),
    /// Store the status, and only then do this.
    Act(Action),
    /// Store the status.
    Store,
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
            Self::Read(it) => Next::Read(query(it)),
            Self::Act(it) => Next::Act(action(it)),
            Self::Store => Next::Store,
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
        Continue(()) => second(),
        Break(Next::Wait(first)) => Break(match second() {
            Continue(()) => Next::Wait(first),
            Break(Next::Wait(second)) => Next::Wait(first.and(second)),
            Break(next) => next,
        }),
        Break(next) => Break(next),
    }
}

/// Something that a reconcile may have read: not yet, in vain, or with success.
pub type Fact<T> = Option<Result<T, Wait>>;

/// Asks for a fact that has not been read, and waits where reading it failed.
pub fn known<T, Q, A>(fact: Option<&Result<T, Wait>>, query: Q) -> Flow<&T, Q, A> {
    match fact {
        None => Break(Next::Read(query)),
        Some(result) => or_wait(result.as_ref().map_err(Wait::clone)),
    }
}

pub fn or_wait<T, Q, A>(result: Result<T, Wait>) -> Flow<T, Q, A> {
    result.map_or_else(|wait| Break(wait.into()), Continue)
}

/// Goes on unless there is a reason to wait.
pub fn unless<Q, A>(wait: Option<Wait>) -> Flow<(), Q, A> {
    wait.map_or(Continue(()), |wait| Break(wait.into()))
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
            None => Continue(action),
            Some((_, Some(failure))) => Break(failure.clone().into()),
            Some((_, None)) => {
                let wait = Wait::progress(
                    Reason::Progressing,
                    "a change to show",
                    "Waiting for an accepted change to show.",
                );
                Break(wait.poll().into())
            }
        }
    }

    pub fn act<T, Query>(&self, action: Action) -> Flow<T, Query, Action> {
        Break(Next::Act(self.first(action)?))
    }
}
