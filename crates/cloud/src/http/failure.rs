//! A failed call, with what the API itself called the failure.

use crate::Error;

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
