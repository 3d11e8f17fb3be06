//! Authentication, systems, and their reset action.

use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, extract};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{HeaderName, StatusCode};
use serde_json::{Value, json};

use super::{Bmc, State, USERNAME};
use crate::fault::segments;
use crate::machine::PowerAction;

const SYSTEMS: &str = "/redfish/v1/Systems";
const PAGE_SIZE: usize = 2;

pub fn router(bmc: Bmc) -> Router {
    Router::new().fallback(handle).with_state(bmc)
}

async fn handle(extract::State(bmc): extract::State<Bmc>, request: Parts, body: Bytes) -> Response {
    let effect = async { route(&bmc, &request, &body) };
    let refuse = |status, code: Option<&str>| {
        refusal(status, code.unwrap_or("ServiceTemporarilyUnavailable"))
    };
    let traffic = &bmc.0.traffic;
    traffic
        .answer(&request.method, &request.uri, effect, refuse)
        .await
}

fn refusal(status: StatusCode, code: &str) -> Response {
    let detail =
        json!({"MessageId": format!("Base.1.8.{code}"), "Message": format!("Refused: {code}.")});
    let error = json!({"code": "Base.1.8.GeneralError", "message": "See the details.", "@Message.ExtendedInfo": [detail]});
    (status, Json(json!({"error": error}))).into_response()
}

fn route(bmc: &Bmc, request: &Parts, body: &[u8]) -> Response {
    let mut state = bmc.0.state.lock();
    let has =
        |name: HeaderName, value: &str| request.headers.get(name).is_some_and(|it| it == value);
    let login = BASE64_STANDARD.encode(format!("{USERNAME}:{}", bmc.password()));
    if state.revoked || !has(AUTHORIZATION, &format!("Basic {login}")) {
        return refusal(StatusCode::UNAUTHORIZED, "NoValidSession");
    }
    if let Some((status, prefix)) = &state.redirect
        && !request.uri.path().ends_with('/')
    {
        let query = request.uri.query().map(|it| format!("?{it}"));
        let location = format!(
            "{prefix}{}/{}",
            request.uri.path(),
            query.unwrap_or_default()
        );
        return (*status, [(LOCATION, location)]).into_response();
    }
    let missing = || refusal(StatusCode::NOT_FOUND, "ResourceMissingAtURI");
    let path = segments(request.uri.path());
    let (id, rest) = match path.as_slice() {
        ["redfish", "v1", "Systems"] => {
            return Json(state.page(request.uri.query())).into_response();
        }
        ["redfish", "v1", "Systems", id, rest @ ..] => (id.parse::<usize>().unwrap_or(0), rest),
        _ => return missing(),
    };
    if !(1..=state.systems.len()).contains(&id) {
        return missing();
    }
    match (request.method.as_str(), rest) {
        ("GET", []) => Json(state.describe(id)).into_response(),
        ("GET", ["LogServices", rest @ ..]) => {
            let link = |to: &str| json!({"@odata.id": format!("{SYSTEMS}/{id}/LogServices/{to}")});
            let console = state.systems[id - 1].machine.console();
            let entries = console
                .lines()
                .map(|it| json!({"Severity": "Critical", "Message": it}));
            Json(match rest {
                [] => json!({"Members": [link("SEL")]}),
                [_] => json!({"Entries": link("SEL/Entries")}),
                _ => json!({"Members": Vec::from_iter(entries)}),
            })
            .into_response()
        }
        ("GET", ["ResetActionInfo"]) => {
            let parameter = json!({"Name": "ResetType", "AllowableValues": state.reset_types});
            Json(json!({"Parameters": [parameter]})).into_response()
        }
        ("POST", _) if !has(CONTENT_TYPE, "application/json") => {
            refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "HeaderInvalid")
        }
        ("POST", ["Actions", "ComputerSystem.Reset"]) => reset(&mut state, id - 1, body),
        _ => missing(),
    }
}

fn reset(state: &mut State, index: usize, body: &[u8]) -> Response {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let offered = state
        .reset_types
        .iter()
        .find(|it| body["ResetType"] == **it);
    let action = match offered.map(String::as_str) {
        Some("On" | "ForceOn") => PowerAction::PowerOn,
        Some("ForceOff") => PowerAction::PowerOff,
        Some("GracefulRestart") => PowerAction::Reboot,
        Some("ForceRestart" | "PowerCycle") => PowerAction::Reset,
        _ => return refusal(StatusCode::BAD_REQUEST, "ActionParameterValueNotInList"),
    };
    let system = &mut state.systems[index];
    // As the stricter BMCs do: only a machine that is off can be started, and nothing else.
    if system.pending.is_some() || system.machine.is_on() == (action == PowerAction::PowerOn) {
        return refusal(StatusCode::CONFLICT, "ResourceInUse");
    }
    system.machine.log_power_action(action);
    system.pending = Some(action);
    state.finish_actions();
    StatusCode::NO_CONTENT.into_response()
}

impl State {
    pub(super) fn finish_actions(&mut self) {
        for system in self.systems.iter_mut().filter(|_| !self.stuck) {
            if let Some(action) = system.pending.take() {
                system.machine.power(action);
            }
        }
    }

    fn page(&self, query: Option<&str>) -> Value {
        let skip = query.and_then(|query| query.strip_prefix("$skip=")?.parse().ok());
        let (skip, count) = (skip.unwrap_or(0), self.systems.len());
        let base = format!("{}{SYSTEMS}", self.link_prefix);
        let ids = (1..=count).skip(skip).take(PAGE_SIZE);
        let members: Vec<_> = ids
            .map(|id| json!({"@odata.id": format!("{base}/{id}")}))
            .collect();
        let mut page = json!({"Members": members, "Members@odata.count": count});
        if skip + PAGE_SIZE < count {
            page["Members@odata.nextLink"] = json!(format!("{base}?$skip={}", skip + PAGE_SIZE));
        }
        page
    }

    fn describe(&self, id: usize) -> Value {
        let system = &self.systems[id - 1];
        let power_state = match system.pending {
            Some(PowerAction::PowerOff) => "PoweringOff",
            Some(PowerAction::PowerOn) => "PoweringOn",
            _ if system.machine.is_on() => "On",
            _ => "Off",
        };
        let link = format!("{}{SYSTEMS}/{id}", self.link_prefix);
        let mut reset = json!({"target": format!("{link}/Actions/ComputerSystem.Reset")});
        if self.uses_action_info {
            reset["@Redfish.ActionInfo"] = json!(format!("{link}/ResetActionInfo"));
        } else {
            reset["ResetType@Redfish.AllowableValues"] = json!(self.reset_types);
        }
        json!({
            "@odata.id": link,
            "Id": id.to_string(),
            "UUID": system.uuid,
            "PowerState": power_state,
            "LogServices": {"@odata.id": format!("{link}/LogServices")},
            "Actions": {"#ComputerSystem.Reset": reset},
        })
    }
}
