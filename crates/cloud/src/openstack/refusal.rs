//! What a refusal means. Every service words its errors differently.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;

use crate::http::{Operation, Reply};
use crate::{Error, ErrorKind};

const LONGEST_RETRY_AFTER_SECONDS: u64 = 600;

pub(super) type Failure = crate::http::Failure<StatusCode>;

pub(super) fn refusal(operation: &Operation<'_>, reply: &Reply) -> Failure {
    let body = serde_json::from_slice(&reply.body).unwrap_or_default();
    let mut failure = match explanation(&body) {
        Some(message) => {
            let kind = kind_of(reply.status, &body, message);
            let cause = format!("HTTP {}: {message}", reply.status.as_u16());
            Failure {
                error: operation.error(kind, &cause),
                code: Some(reply.status),
            }
        }
        None => reply.unexplained(operation).into(),
    };
    if failure.error.kind == ErrorKind::Throttled {
        let seconds = reply.numeric_header("Retry-After");
        let seconds = seconds.map(|seconds| seconds.min(LONGEST_RETRY_AFTER_SECONDS));
        failure.error.retry_after = seconds.map(Duration::from_secs);
    }
    failure
}

/// Magnum lists its errors. The others wrap one in an object whose key varies.
fn explanation(body: &Value) -> Option<&str> {
    let wrapped = || {
        let mut values = body.as_object()?.values();
        values.find_map(|inner| inner["message"].as_str())
    };
    body["errors"][0]["detail"].as_str().or_else(wrapped)
}

fn kind_of(status: StatusCode, body: &Value, message: &str) -> ErrorKind {
    match status.as_u16() {
        429 => ErrorKind::Throttled,
        413 if body["overLimit"].get("retryAfter").is_some() => ErrorKind::Throttled,
        401 => ErrorKind::Credentials,
        403 if message.to_lowercase().contains("policy") => ErrorKind::Credentials,
        409 => ErrorKind::Unavailable,
        408 => ErrorKind::Unknown,
        400..=499 => ErrorKind::Rejected,
        _ => ErrorKind::Unknown,
    }
}

/// Tells a quota that a deletion eases from Nova's other refusals to create a server.
pub(super) fn of_launch(failure: Failure) -> Error {
    let is_limit = failure.is(StatusCode::FORBIDDEN) || failure.is(StatusCode::PAYLOAD_TOO_LARGE);
    let mut error = failure.error;
    if is_limit && error.kind == ErrorKind::Rejected && wants_room(&error.message) {
        error.kind = ErrorKind::NoRoom;
    }
    error
}

/// Nova has no code for it. Quotas on a server's metadata and files are not shared with others.
fn wants_room(message: &str) -> bool {
    const SHARED: [&str; 7] = [
        "Quota exceeded for instances",
        "Quota exceeded for cores",
        "Quota exceeded for ram",
        "Quota exceeded for resources",
        "too many servers in group",
        "Maximum number of ports exceeded",
        "is over a limit",
    ];
    SHARED.iter().any(|it| message.contains(it)) && never_fits(message) != Some(true)
}

/// Reads "Requested 8, 4096, but already used 4, 2048 of 6, 5120 cores, ram".
fn never_fits(message: &str) -> Option<bool> {
    let (requested, rest) = message.split_once("Requested ")?.1.split_once(", but")?;
    let allowed = rest.split_once(" of ")?.1;
    let numbers = |text: &str| -> Vec<u64> {
        let words = text.split([',', ' ']);
        words.filter_map(|it| it.parse().ok()).collect()
    };
    let mut pairs = numbers(requested).into_iter().zip(numbers(allowed));
    Some(pairs.any(|(requested, allowed)| requested > allowed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quota_that_a_deletion_can_ease_wants_room() {
        let quota = |requested| {
            format!(
                "Quota exceeded for cores, ram: Requested {requested}, 4096, \
                 but already used 20, 51200 of 20, 51200 cores, ram"
            )
        };
        assert!(wants_room(&quota(4)) && wants_room("Maximum number of ports exceeded"));
        assert!(!wants_room(&quota(64)));
        assert!(!wants_room("Quota exceeded for metadata items"));
    }
}
