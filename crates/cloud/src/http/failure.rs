//! A failed call, with what the API itself called the failure.

use crate::{Error, Result};

pub(crate) type Answer<T, Code = String> = std::result::Result<T, Failure<Code>>;

pub(crate) struct Failure<Code = String> {
    pub error: Error,
    /// `None` unless the API explained itself: any proxy or wrong address can send a bare status.
    pub code: Option<Code>,
}

impl<Code> Failure<Code> {
    pub fn is<Given>(&self, code: Given) -> bool
    where
        Code: PartialEq<Given>,
    {
        self.code.as_ref().is_some_and(|own| *own == code)
    }
}

/// `None` only if the API itself refused with `missing`, its code for a thing that is not there.
pub(crate) fn found<T, C: PartialEq<G>, G>(answer: Answer<T, C>, missing: G) -> Result<Option<T>> {
    match answer {
        Err(failure) if failure.is(missing) => Ok(None),
        other => Ok(Some(other?)),
    }
}

impl<Code> From<Error> for Failure<Code> {
    fn from(error: Error) -> Self {
        Self { error, code: None }
    }
}

impl<Code> From<Failure<Code>> for Error {
    fn from(failure: Failure<Code>) -> Self {
        failure.error
    }
}
