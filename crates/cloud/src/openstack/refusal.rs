//! What a refusal means. Every service words its errors differently.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;

use crate::ErrorKind;
use crate::http::{Operation, Reply};

const LONGEST_RETRY_AFTER_SECONDS: u64 = 600;

const COUNTS: [&str; 2] = [
    "Quota exceeded for instances:",
    "Maximum number of ports exceeded",
];
const SIZES: [&str; 5] = [
    "Quota exceeded for instances,",
    "Quota exceeded for cores",
    "Quota exceeded for ram",
    "Quota exceeded for resources",
    "is over a limit",
];

pub(super) type Failure = crate::http::Failure<StatusCode>;

pub(super) fn refusal(operation: &Operation, reply: &Reply) -> Failure {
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

/// Whether Nova refused to create a server for one of the project's quotas. It has no code for that.
/// Quotas on a server's metadata and files are not shared with others.
pub(super) fn is_over_quota(failure: &Failure) -> bool {
    let is_limit = failure.is(StatusCode::FORBIDDEN) || failure.is(StatusCode::PAYLOAD_TOO_LARGE);
    let mut quotas = COUNTS.iter().chain(&SIZES);
    is_limit
        && failure.error.kind == ErrorKind::Rejected
        && quotas.any(|it| failure.error.message.contains(it))
}

/// Whether the quota is one that any server's deletion eases enough, whatever its flavor.
pub(super) fn counts_servers(message: &str) -> bool {
    COUNTS.iter().any(|it| message.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn quotas_on_the_number_of_servers_are_told_from_those_on_their_size() {
        for (message, over_quota, counted) in [
            ("Quota exceeded for instances: Requested 1", true, true),
            ("Maximum number of ports exceeded", true, true),
            (
                "Quota exceeded for instances, cores: Requested 1, 4",
                true,
                false,
            ),
            (
                "Quota exceeded for cores, ram: Requested 4, 4096",
                true,
                false,
            ),
            ("Quota exceeded for metadata items", false, false),
        ] {
            let failure = Failure {
                error: Error::new(ErrorKind::Rejected, message),
                code: Some(StatusCode::FORBIDDEN),
            };
            let found = (is_over_quota(&failure), counts_servers(message));
            assert_eq!(found, (over_quota, counted), "{message}");
        }
    }
}
