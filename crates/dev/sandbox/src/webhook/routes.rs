//! The contract's routes.

use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, extract};
use chrono::Utc;
use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};

use super::{Entry, ID_PREFIX, State, Webhook};
use crate::machine::fleet::BOOT_DELAY;
use crate::machine::{Image, PowerAction};
use crate::node_spec::NodeSpec;

const PAGE_SIZE: usize = 2;
const ACTIONS: [(&str, PowerAction); 4] = [
    ("reboot", PowerAction::Reboot),
    ("reset", PowerAction::Reset),
    ("off", PowerAction::PowerOff),
    ("on", PowerAction::PowerOn),
];

/// A status, and the kind of error.
type Refusal = (StatusCode, &'static str);
const REJECTED: Refusal = (StatusCode::UNPROCESSABLE_ENTITY, "rejected");

pub fn router(webhook: Webhook) -> Router {
    Router::new().nest_service("/hook", Router::new().fallback(handle).with_state(webhook))
}

async fn handle(
    extract::State(webhook): extract::State<Webhook>,
    request: Parts,
    body: Bytes,
) -> Response {
    let refuse = |status, kind: Option<&str>| {
        let error = json!({"kind": kind.unwrap_or("throttled"), "message": "the lab says no"});
        (status, Json(json!({"error": error}))).into_response()
    };
    let effect = async {
        route(&webhook, &request, &body).unwrap_or_else(|(status, kind)| refuse(status, Some(kind)))
    };
    let traffic = &webhook.0.traffic;
    traffic
        .answer(&request.method, &request.uri, effect, refuse)
        .await
}

fn route(webhook: &Webhook, request: &Parts, body: &[u8]) -> Result<Response, Refusal> {
    let mut state = webhook.0.state.lock();
    let header = |name: &str| request.headers.get(name).and_then(|it| it.to_str().ok());
    if state.revoked || header("authorization") != Some(&format!("Bearer {}", webhook.token())) {
        return Err((StatusCode::UNAUTHORIZED, "unauthorized"));
    }
    let extract::Query(query): extract::Query<Vec<(String, String)>> =
        extract::Query::try_from_uri(&request.uri).map_err(|_| REJECTED)?;
    let values = |key: &'static str| {
        query
            .iter()
            .filter(move |it| it.0 == key)
            .map(|it| it.1.as_str())
    };
    let id = values("id").next().unwrap_or_default();
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let accepted = || Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))).into_response());
    let reply = match (request.method.as_str(), request.uri.path()) {
        ("GET", "/v1/capabilities") if state.lists_anyway => {
            json!({"launch": !state.power_only, "list": true})
        }
        ("GET", "/v1/capabilities") => json!({"launch": !state.power_only}),
        ("GET", "/v1/machine") => state.describe(state.find(id)?),
        ("POST", "/v1/machine/power") => {
            let action = ACTIONS.iter().find(|it| body["action"] == it.0);
            state.find(id)?.machine.obey(action.ok_or(REJECTED)?.1);
            return accepted();
        }
        ("GET", "/v1/machines") if state.lists_anyway || !state.power_only => {
            let from = values("pageToken").next().map_or(Ok(0), str::parse);
            state.page(
                &values("label").collect::<Vec<_>>(),
                from.map_err(|_| REJECTED)?,
            )
        }
        _ if state.power_only => return Ok(StatusCode::NOT_FOUND.into_response()),
        ("DELETE", "/v1/machine") => {
            state.find(id)?.machine.obey(PowerAction::Delete);
            return accepted();
        }
        ("POST", "/v1/machines") => {
            let key = header("idempotency-key").ok_or(REJECTED)?;
            let place = launch(webhook, &mut state, key, body)?;
            state.describe(&state.history[place])
        }
        _ => return Ok(StatusCode::NOT_FOUND.into_response()),
    };
    Ok(Json(reply).into_response())
}

/// Returns the machine's place in the history.
fn launch(webhook: &Webhook, state: &mut State, key: &str, body: Value) -> Result<usize, Refusal> {
    if let Some(place) = state.keys.get(key) {
        return Ok(*place);
    }
    let text = |field: &str| body[field].as_str().ok_or(REJECTED);
    let (name, location) = (text("name")?, text("location").unwrap_or("rack-a"));
    let is_taken = state.history.iter().any(|it| it.machine.name() == name);
    if is_taken || !body["server"].is_object() || !body["labels"].is_object() {
        return Err(REJECTED);
    }
    if state
        .machine_limit
        .is_some_and(|limit| state.existing().count() >= limit)
    {
        return Err((StatusCode::CONFLICT, "noRoom"));
    }
    if state.sold_out.contains(location) {
        return Err((StatusCode::CONFLICT, "soldOut"));
    }
    let node = NodeSpec::new(name).zone(location).without_provider_id();
    let machine = webhook.0.rack.add(node, Image::Working, text("userData")?);
    machine.set_boot_delay(BOOT_DELAY);
    machine.power(PowerAction::PowerOn);
    let place = state.history.len();
    state.history.push(Entry {
        machine,
        request: body,
        created_at: Utc::now(),
    });
    state.keys.insert(key.into(), place);
    Ok(place)
}

impl State {
    fn id_prefix(&self) -> &str {
        if self.k3s_ids { "k3s://" } else { ID_PREFIX }
    }

    fn existing(&self) -> impl Iterator<Item = &Entry> {
        self.history.iter().filter(|it| !it.machine.is_deleted())
    }

    fn describe(&self, entry: &Entry) -> Value {
        let machine = &entry.machine;
        let log = machine.power_log().into_iter().enumerate().rev();
        let log = log.filter_map(|(serial, action)| {
            let (word, _) = ACTIONS.iter().find(|it| it.1 == action)?;
            Some(json!({"id": serial.to_string(), "action": word}))
        });
        json!({
            "id": format!("{}{}", self.id_prefix(), machine.name()),
            "name": machine.name(),
            "state": if machine.is_on() { "running" } else { "off" },
            "location": machine.zone(),
            "createdAt": entry.created_at,
            "addresses": [machine.address()],
            "labels": entry.request["labels"].as_object().cloned().unwrap_or_default(),
            "powerLog": log.collect::<Vec<_>>(),
        })
    }

    fn find(&self, id: &str) -> Result<&Entry, Refusal> {
        let name = id
            .strip_prefix(self.id_prefix())
            .ok_or((StatusCode::BAD_REQUEST, "invalidId"))?;
        self.existing()
            .find(|it| it.machine.name() == name)
            .ok_or((StatusCode::NOT_FOUND, "machineNotFound"))
    }

    /// A token is a place in the history, so deletions do not shift later pages.
    fn page(&self, labels: &[&str], from: usize) -> Value {
        let carries = |request: &Value, label: &str| {
            label
                .split_once('=')
                .is_some_and(|(key, value)| request["labels"][key] == value)
        };
        let mut matching = self.history.iter().enumerate().skip(from).filter(
            |(
                _,
                Entry {
                    machine, request, ..
                },
            )| {
                !machine.is_deleted() && labels.iter().all(|label| carries(request, label))
            },
        );
        let machines: Vec<_> = matching
            .by_ref()
            .take(PAGE_SIZE)
            .map(|(_, it)| self.describe(it))
            .collect();
        let next = matching.next().map(|(place, _)| place.to_string());
        json!({"machines": machines, "nextPageToken": next.unwrap_or_default()})
    }
}
