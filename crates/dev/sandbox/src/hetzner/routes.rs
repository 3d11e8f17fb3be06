//! Authentication, rate limiting and routing.

use std::sync::atomic::Ordering;

use axum::body::Bytes;
use axum::extract::{self, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::request::Parts;
use http::{StatusCode, header::AUTHORIZATION};
use serde_json::json;

use super::Cloud;
use super::actions::{Action, Command};
use super::catalog::{LOCATIONS, Resource, SERVER_TYPES, entries};
use super::create::create_server;
use super::project::{Project, RATE_LIMIT};
use super::query::Query;
use super::reply::{Refusal, Reply};
use crate::fault::segments;
use crate::gate::Destination;
use crate::machine::PowerAction;

pub fn router(cloud: Cloud) -> Router {
    Router::new().nest_service("/v1", Router::new().fallback(handle).with_state(cloud))
}

async fn handle(State(cloud): State<Cloud>, request: Parts, body: Bytes) -> Response {
    let effect = async { authenticated(&cloud, &request, &body) };
    let (method, path) = (&request.method, request.uri.path());
    let effect = cloud
        .passage()
        .pass(Destination::Cloud, method, path, effect);
    let refuse = |status, code: Option<&str>| match code {
        Some(code) => {
            Refusal::new(status, code, &format!("injected fault: {code}")).into_response()
        }
        None => with_allowance(0, Err(Refusal::rate_limited())),
    };
    cloud
        .0
        .traffic
        .answer(&request.method, &request.uri, effect, refuse)
        .await
}

fn authenticated(cloud: &Cloud, request: &Parts, body: &[u8]) -> Response {
    let header = request
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let mut project = match header.and_then(|header| header.strip_prefix("Bearer ")) {
        Some(token) if token == cloud.token() && !cloud.0.revoked.load(Ordering::Relaxed) => {
            cloud.0.project.lock()
        }
        Some(token) if token == cloud.other_project_token() => cloud.0.other_project.lock(),
        _ => {
            return Refusal::new(
                StatusCode::UNAUTHORIZED,
                "unauthorized",
                "unable to authenticate",
            )
            .into_response();
        }
    };
    match project.spend_request() {
        Some(remaining) => with_allowance(remaining, route(cloud, &mut project, request, body)),
        None => with_allowance(0, Err(Refusal::rate_limited())),
    }
}

fn with_allowance(remaining: u32, reply: Reply) -> Response {
    let refilled_at = chrono::Utc::now().timestamp() + i64::from(RATE_LIMIT - remaining);
    let headers = [
        ("ratelimit-limit", RATE_LIMIT.to_string()),
        ("ratelimit-remaining", remaining.to_string()),
        ("ratelimit-reset", refilled_at.to_string()),
    ];
    (headers, reply.map(|(status, body)| (status, Json(body)))).into_response()
}

fn route(cloud: &Cloud, project: &mut Project, request: &Parts, body: &[u8]) -> Reply {
    let query = extract::Query::try_from_uri(&request.uri)
        .map(|extract::Query(pairs)| Query {
            pairs,
            max_page_size: project.max_page_size,
        })
        .map_err(|_| Refusal::invalid("query", "is malformed"))?;
    let no_route = || Refusal::not_found("route");
    match (
        request.method.as_str(),
        segments(request.uri.path()).as_slice(),
    ) {
        ("GET", ["servers"]) => {
            query.list("servers", project.servers().map(|it| project.describe(it)))
        }
        ("POST", ["servers"]) => create_server(project, &cloud.0.rack, body),
        ("GET", ["actions", id] | ["servers", "actions", id]) => {
            let action = project
                .actions
                .iter()
                .find(|action| id.parse() == Ok(action.id));
            let action = action.ok_or_else(|| Refusal::not_found("action"))?;
            Ok((StatusCode::OK, json!({"action": action.describe()})))
        }
        ("GET", ["servers", id]) => Ok((
            StatusCode::OK,
            json!({"server": project.describe(project.server(id)?)}),
        )),
        ("DELETE", ["servers", id]) => {
            let server = project.server(id)?;
            if server.is_protected {
                return Err(Refusal::new(
                    StatusCode::LOCKED,
                    "protected",
                    "server is protected",
                ));
            }
            let machine = server.machine.clone();
            let action = project.begin(machine, Command::Power(PowerAction::Delete))?;
            Ok((StatusCode::OK, json!({"action": action})))
        }
        ("GET", ["servers", id, "actions"]) => {
            let id = project.server(id)?.machine.id();
            let actions = project.actions.iter().filter(|action| action.server == id);
            query.list("actions", actions.map(Action::describe))
        }
        ("POST", ["servers", id, "actions", verb]) => {
            let command = Command::from_verb(verb).ok_or_else(no_route)?;
            let machine = project.server(id)?.machine.clone();
            Ok((
                StatusCode::CREATED,
                json!({"action": project.begin(machine, command)?}),
            ))
        }
        ("GET", ["server_types"]) => query.list("server_types", entries(SERVER_TYPES)),
        ("GET", ["locations"]) => query.list("locations", entries(LOCATIONS)),
        ("GET", ["images"]) => query.list("images", entries(project.catalog.images.keys())),
        ("GET", ["images", id]) => {
            // A snapshot has its ID for a name here.
            let image = project.catalog.images.get(*id);
            image.ok_or_else(|| Refusal::not_found("image"))?;
            Ok((
                StatusCode::OK,
                json!({"image": {"id": id.parse::<u64>().ok()}}),
            ))
        }
        ("GET", [collection]) => {
            let kind = Resource::from_collection(collection).ok_or_else(no_route)?;
            query.list(collection, project.catalog.list(kind).cloned())
        }
        _ => Err(no_route()),
    }
}
