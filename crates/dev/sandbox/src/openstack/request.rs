//! A request to any of the services, and its reply.

use std::collections::HashMap;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::Value;

pub struct Request<'a> {
    pub method: &'a str,
    pub query: HashMap<String, String>,
    pub body: Value,
    pub microversion: &'a str,
}

/// A status and a message.
pub struct Refusal(pub u16, pub String);

pub type Reply = Result<Response, Refusal>;

pub fn reply(status: u16, body: Value) -> Reply {
    let status = StatusCode::from_u16(status).unwrap_or_default();
    Ok(match body {
        Value::Null => status.into_response(),
        body => (status, Json(body)).into_response(),
    })
}

pub fn refuse<T>(status: u16, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(status, message.into()))
}

impl Request<'_> {
    /// The minor version asked of this service; 1 if none was.
    pub fn minor_version(&self, service: &str) -> u32 {
        let version = self.microversion.strip_prefix(service);
        let minor = version.and_then(|it| it.split_once('.')?.1.parse().ok());
        minor.unwrap_or(1)
    }

    /// The entries after the marker, and whether the page is full.
    pub fn page(
        &self,
        all: Vec<Value>,
        key: &str,
        most: usize,
    ) -> Result<(Vec<Value>, bool), Refusal> {
        let start = match self.query.get("marker") {
            None => 0,
            Some(marker) => match all.iter().position(|it| it[key] == *marker) {
                Some(at) => at + 1,
                None => return refuse(400, format!("marker [{marker}] not found")),
            },
        };
        let limit = self.query.get("limit").and_then(|it| it.parse().ok());
        let limit = limit.unwrap_or(most).min(most);
        let page: Vec<_> = all.into_iter().skip(start).take(limit).collect();
        let full = page.len() == limit;
        Ok((page, full))
    }
}
