//! What a refusal means. Every service words its errors differently.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;

use crate::ErrorKind;
use crate::http::{Operation, Reply};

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
