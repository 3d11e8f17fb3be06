//! Errors that this side finds.

use crate::http::scrub;
use crate::{Error, ErrorKind};

pub fn error(kind: ErrorKind, cause: &str) -> Error {
    Error::new(kind, format!("AWS: {}", scrub(cause, &[])))
}
