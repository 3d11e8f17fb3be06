//! The part of the API that the operator calls.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, extract};
use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::Proxmox;
use super::state::{HOSTS, State, Task};
use crate::fault::segments;

type Params = BTreeMap<String, String>;

pub fn router(proxmox: Proxmox) -> Router {
    Router::new().nest_service(
        "/api2/json",
        Router::new().fallback(handle).with_state(proxmox),
    )
}

async fn handle(
    extract::State(proxmox): extract::State<Proxmox>,
    request: Parts,
    body: Bytes,
) -> Response {
    let refuse = |status, message: Option<&str>| {
        (status, Json(json!({"data": null, "message": message}))).into_response()
    };
    let effect = async {
        let mut state = proxmox.0.state.lock();
        let header = request
            .headers
            .get("authorization")
            .and_then(|it| it.to_str().ok());
        if state.is_revoked || header != Some(&format!("PVEAPIToken={}", proxmox.token())) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let decode = |it: &&str| {
            form_urlencoded::parse(it.as_bytes())
                .map(|(text, _)| text)
                .collect::<String>()
        };
        let path: Vec<_> = segments(request.uri.path()).iter().map(decode).collect();
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        if matches!(path[..], ["nodes", host, ..] if state.lost_host.as_deref() == Some(host)) {
            return StatusCode::from_u16(595)
                .unwrap_or_default()
                .into_response();
        }
        let query = request.uri.query().map_or(&body[..], str::as_bytes);
        let params = form_urlencoded::parse(query).into_owned().collect();
        match route(&mut state, request.method.as_str(), &path, &params, &body) {
            Ok(data) => Json(json!({"data": data})).into_response(),
            Err(message) => refuse(StatusCode::INTERNAL_SERVER_ERROR, Some(&message)),
        }
    };
    proxmox
        .0
        .traffic
        .answer(&request.method, &request.uri, effect, refuse)
        .await
}

fn route(
    state: &mut State,
    method: &str,
    path: &[&str],
    params: &Params,
    body: &[u8],
) -> Result<Value, String> {
    Ok(match (method, path) {
        ("GET", ["cluster", "resources"]) => resources(state),
        ("GET", ["nodes", host, "tasks"]) => {
            let source = params.get("source").map_or("archive", String::as_str);
            let is_wanted = |it: &&Task| {
                it.host == *host
                    && params.get("vmid") == Some(&it.vmid.to_string())
                    && (source == "all" || (source == "active") == it.exit_status.is_none())
            };
            let entry = |it: &Task| json!({"upid": it.upid, "type": it.kind, "status": it.exit_status, "endtime": it.exit_status.as_ref().map(|_| 1)});
            state
                .tasks
                .iter()
                .rev()
                .filter(is_wanted)
                .map(entry)
                .collect()
        }
        ("GET", ["nodes", host, "tasks", upid, "status"]) => {
            let task = state
                .tasks
                .iter()
                .find(|it| it.upid == *upid && it.host == *host);
            match &task.ok_or("no such task")?.exit_status {
                Some(exit_status) => json!({"status": "stopped", "exitstatus": exit_status}),
                None => json!({"status": "running"}),
            }
        }
        (_, ["nodes", host, "storage", "local", rest @ ..]) => {
            storage(state, method, host, rest, body)?
        }
        (_, ["nodes", _, "storage", name, ..]) => {
            return Err(format!("storage '{name}' does not exist"));
        }
        (_, ["nodes", host, "qemu", id, rest @ ..]) => {
            let vmid = id.parse().unwrap_or_default();
            let vm = state.vms.get(&vmid).filter(|it| it.host == *host).cloned();
            let mut vm = vm.ok_or(format!(
                "Configuration file 'nodes/{host}/qemu-server/{id}.conf' does not exist"
            ))?;
            match (method, rest) {
                ("GET", ["config"]) => json!(vm.config),
                ("PUT", ["config"]) => {
                    vm.config.extend(params.clone());
                    state.vms.insert(vmid, vm);
                    Value::Null
                }
                ("GET", ["status", "current"]) => {
                    json!({"status": if vm.is_running() { "running" } else { "stopped" }, "ha": {"state": vm.ha_state}})
                }
                ("POST", ["status", verb]) => state.power(vmid, vm, verb)?.into(),
                ("POST", ["clone"]) => state.clone_vm(vmid, vm, params)?.into(),
                ("DELETE", []) => state
                    .destroy(vmid, vm, params.contains_key("purge"))?
                    .into(),
                _ => return Err("not implemented".into()),
            }
        }
        _ => return Err("not implemented".into()),
    })
}

fn resources(state: &State) -> Value {
    let is_lost = |host: &str| state.lost_host.as_deref() == Some(host);
    let hosts = HOSTS.map(|it| json!({"type": "node", "node": it, "status": if is_lost(it) { "offline" } else { "online" }}));
    let vms = state.vms.iter().map(|(vmid, vm)| {
        let status = match vm.is_running() {
            _ if is_lost(&vm.host) => "unknown",
            true => "running",
            false => "stopped",
        };
        json!({"type": "qemu", "vmid": vmid, "node": vm.host, "name": vm.get("name"), "status": status, "template": u8::from(vm.is_template)})
    });
    hosts.into_iter().chain(vms).collect()
}

fn storage(
    state: &mut State,
    method: &str,
    host: &str,
    path: &[&str],
    body: &[u8],
) -> Result<Value, String> {
    let after = |from: usize, mark: &[u8]| {
        body[from..]
            .windows(mark.len())
            .position(|it| it == mark)
            .map(|at| from + at + mark.len())
            .ok_or("bad upload")
    };
    let kind = match (method, path) {
        ("GET", ["content"]) => {
            return Ok(state
                .images
                .keys()
                .filter(|it| it.0 == host)
                .map(|it| json!({"volid": it.1}))
                .collect());
        }
        ("POST", ["upload"]) => {
            let name = after(
                after(0, b"name=\"content\"\r\n\r\niso\r\n")?,
                b"filename=\"",
            )?;
            let volume = format!(
                "local:iso/{}",
                String::from_utf8_lossy(&body[name..after(name, b"\"")? - 1])
            );
            state.images.insert(
                (host.into(), volume),
                body[after(name, b"\r\n\r\n")?..].into(),
            );
            "imgcopy"
        }
        ("DELETE", ["content", volume]) => {
            state.images.remove(&(host.into(), (*volume).into()));
            "imgdel"
        }
        _ => return Err("not implemented".into()),
    };
    Ok(state.add_task(host, kind, 0, Some("OK")).into())
}
