//! Authentication, routing, and each service's way of wording an error.

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::StatusCode;
use http::request::Parts;
use serde_json::json;

use super::OpenStack;
use super::keystone::PROJECT;
use super::request::{Refusal, Reply, Request, refuse};
use crate::fault::segments;

pub fn router(cloud: OpenStack) -> Router {
    Router::new().fallback(handle).with_state(cloud)
}

async fn handle(State(cloud): State<OpenStack>, head: Parts, body: Bytes) -> Response {
    let path = segments(head.uri.path());
    let service = path.first().copied().unwrap_or_default();
    let effect = async {
        let reply = route(&cloud, &head, &path, &body);
        if head.method != http::Method::GET {
            let (cloud, delay) = (cloud.clone(), cloud.with(|it| it.delay));
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                cloud.with(|it| it.settle());
            });
        }
        reply.unwrap_or_else(|refusal| worded(service, refusal))
    };
    let injected = |status: StatusCode, code: Option<&str>| {
        let message = code.unwrap_or("This request was rate-limited.");
        worded(service, Refusal(status.as_u16(), message.into()))
    };
    (cloud.0.traffic)
        .answer(&head.method, &head.uri, effect, injected)
        .await
}

fn route(cloud: &OpenStack, head: &Parts, path: &[&str], body: &[u8]) -> Reply {
    let header = |name| head.headers.get(name)?.to_str().ok();
    let request = Request {
        method: head.method.as_str(),
        query: Query::try_from_uri(&head.uri)
            .map(|it| it.0)
            .unwrap_or_default(),
        body: serde_json::from_slice(body).unwrap_or_default(),
        microversion: header("OpenStack-API-Version").unwrap_or_default(),
    };
    let mut project = cloud.0.project.lock();
    project.settle();
    match path {
        ["identity", "v3", "auth", "tokens"] if request.method == "POST" => {
            project.log_in(&request)
        }
        _ if !project.keystone.accepts(header("X-Auth-Token")) => {
            refuse(401, "The request you have made requires authentication.")
        }
        ["compute", "v2.1", rest @ ..] => project.nova(&request, rest),
        ["image", "v2", "images"] => super::create::images(&request),
        ["network", "v2.0", "networks"] => super::create::networks(&request),
        ["heat", "v1", PROJECT, "stacks", rest @ ..] => project.heat(&request, rest),
        ["magnum", "v1", "clusters", cluster, rest @ ..] => project.magnum(&request, cluster, rest),
        _ => Ok(StatusCode::NOT_FOUND.into_response()),
    }
}

fn worded(service: &str, Refusal(code, message): Refusal) -> Response {
    let key = match (service, code) {
        ("compute", 400) => "badRequest",
        ("compute", 403) => "forbidden",
        ("compute", 404) => "itemNotFound",
        ("compute", 409) => "conflictingRequest",
        ("compute", 429) => "overLimit",
        ("network", _) => "NeutronError",
        _ => "error",
    };
    let body = match service {
        "magnum" if code != 401 => json!({"errors": [{"status": code, "detail": message}]}),
        _ => json!({key: {"code": code, "message": message}}),
    };
    (StatusCode::from_u16(code).unwrap_or_default(), Json(body)).into_response()
}
