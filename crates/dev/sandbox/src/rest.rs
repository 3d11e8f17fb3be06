//! Untyped calls to the API server.

use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{SecondsFormat, Utc};
use http::{Method, Request, header::CONTENT_TYPE};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The API server's refusal, in its own words.
#[derive(Debug)]
struct Refusal {
    code: u16,
    message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// Turns a refusal with this HTTP status into `None`.
pub fn tolerate<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if error
                .downcast_ref::<Refusal>()
                .is_some_and(|it| it.code == code) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// The present, as Kubernetes and Hetzner write times.
pub fn timestamp() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Writes return the reply unparsed, as most callers have no use for it.
#[derive(Clone)]
pub struct Rest(pub kube::Client);

impl Rest {
    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get_text(path).await?)?)
    }

    pub async fn get_text(&self, path: &str) -> Result<String> {
        self.send(Request::get(path).body(Vec::new())?).await
    }

    pub async fn create(&self, path: &str, body: &Value) -> Result<String> {
        self.write(Method::POST, path, "json", body).await
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<String> {
        self.write(Method::DELETE, path, "json", options).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<String> {
        self.write(Method::PATCH, path, "merge-patch+json", patch)
            .await
    }

    /// Merges lists by their keys, such as conditions by type.
    pub async fn merge_by_key(&self, path: &str, patch: &Value) -> Result<String> {
        self.write(Method::PATCH, path, "strategic-merge-patch+json", patch)
            .await
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Result<String> {
        let path = format!("{path}?fieldManager=sandbox&force=true&fieldValidation=Strict");
        self.write(Method::PATCH, &path, "apply-patch+yaml", object)
            .await
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: &Value,
    ) -> Result<String> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, format!("application/{format}"))
            .body(serde_json::to_vec(body)?)?;
        self.send(request).await
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<String> {
        tokio::time::timeout(TIMEOUT, self.0.request_text(request))
            .await
            .context("the API server did not answer")?
            .map_err(|error| match error {
                kube::Error::Api(status) => Refusal {
                    code: status.code,
                    message: status.message,
                }
                .into(),
                other => other.into(),
            })
    }
}
