//! Keeps load from passing for node failure.
//!
//! The grace period is seconds long, so a busy computer can delay a heartbeat past it. The
//! controller manager still decides when a Node is Unknown, but this admission webhook refuses
//! that write for as long as the Node's kubelet is in fact reporting.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::{Json, Router, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fleet::Fleet;
use crate::control_plane::access::CONTROLLER_MANAGER;
use crate::host::network::listen;
use crate::objects::condition;
use crate::serve;

/// Serves the webhook, and returns the object that puts it in force.
pub fn start(fleet: &Arc<Fleet>, host: Ipv4Addr) -> Result<Value> {
    let authority = &fleet.endpoint.authority;
    let tls = authority.issue("heartbeat-guard", host)?.server_config()?;
    let router = Router::new()
        .route("/", post(review))
        .with_state(fleet.clone());
    let (listener, address) = listen(host)?;
    fleet
        .endpoint
        .runtime
        .spawn(serve::https(listener, tls, router));
    Ok(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "sandbox-heartbeat-guard"},
        "webhooks": [{
            "name": "heartbeat.sandbox.noderepair.dev",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": format!("https://{address}/"),
                "caBundle": BASE64_STANDARD.encode(authority.pem()),
            },
            "rules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["nodes/status"],
                "operations": ["UPDATE"],
            }],
            "matchConditions": [{
                "name": "from-the-controller-manager",
                "expression": format!("request.userInfo.username == '{CONTROLLER_MANAGER}'"),
            }],
        }],
    }))
}

async fn review(State(fleet): State<Arc<Fleet>>, Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let is_unknown = |version: &str| condition(&request[version], "Ready")["status"] == "Unknown";
    let machine = request["name"]
        .as_str()
        .and_then(|name| fleet.behind_node(name));
    let mistaken = is_unknown("object")
        && !is_unknown("oldObject")
        && machine.is_some_and(|it| it.is_reporting());
    Json(json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {
            "uid": request["uid"],
            "allowed": !mistaken,
            "status": mistaken.then(|| json!({"message": "the kubelet is alive; its heartbeat is only late"})),
        },
    }))
}
