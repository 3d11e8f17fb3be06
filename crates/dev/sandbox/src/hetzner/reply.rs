//! Replies in the API's format.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

pub type Reply = Result<(StatusCode, Value), Refusal>;

pub struct Refusal {
    status: StatusCode,
    error: Value,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, message: &str) -> Self {
        Self {
            status,
            error: json!({"code": code, "message": message, "details": null}),
        }
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "not_found",
            &format!("{what} not found"),
        )
    }

    pub fn rate_limited() -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "rate_limit_exceeded",
            "limit of 3600 requests per hour reached",
        )
    }

    pub fn invalid(field: &str, problem: &str) -> Self {
        let message = format!("invalid input in field '{field}'");
        let mut refusal = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_input", &message);
        refusal.error["details"] = json!({"fields": [{"name": field, "messages": [problem]}]});
        refusal
    }

    pub fn name_taken() -> Self {
        let mut refusal = Self::new(
            StatusCode::CONFLICT,
            "uniqueness_error",
            "server name is already used",
        );
        refusal.error["details"] = json!({"fields": [{"name": "name"}]});
        refusal
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.error}))).into_response()
    }
}
