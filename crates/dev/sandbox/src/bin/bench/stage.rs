//! What the measurements set up: the cluster, the operator, its set, and nodes with no machine.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use noderepair_sandbox::{Builder, Call, Operator, Sandbox};
use serde_json::{Value, json};

/// As the chart runs it.
const ELECTED: &[&str] = &["--leader-elect=true"];
const IMAGES_A_NODE: usize = 50;

/// A cluster whose kubelets are rarely heard from, and whose nodes never go Unknown by themselves.
pub fn calm_cluster() -> Builder {
    Sandbox::builder()
        .fresh()
        .without_operator()
        .node_grace(Duration::from_secs(4 * 3600))
}

/// For timings: nothing stands between it and the API server.
pub async fn direct_operator(sb: &Sandbox) -> Result<Arc<Operator>> {
    lead(sb.add_direct_operator(ELECTED).await?).await
}

/// For counting requests.
pub async fn proxied_operator(sb: &Sandbox) -> Result<Arc<Operator>> {
    lead(sb.add_operator(ELECTED).await?).await
}

async fn lead(operator: Arc<Operator>) -> Result<Arc<Operator>> {
    operator.start().await?;
    let leads = async || Ok(operator.log().contains("leading"));
    noderepair_sandbox::eventually("the operator leads", leads).await?;
    Ok(operator)
}

/// The operator's requests since a moment, but for the read and the write of each Lease renewal.
pub fn requests(operator: &Operator, since: std::time::Instant) -> Vec<Call> {
    let mut calls = operator.proxy().calls("*");
    let (read, write) = ("READ /**/leases/noderepair", "WRITE /**/leases/noderepair");
    calls.retain(|call| call.at >= since);
    let mut unpaired = 0;
    calls.reverse();
    calls.retain(|call| {
        let is_renewal = call.matches(write);
        let is_its_read = unpaired > 0 && call.matches(read);
        unpaired += i32::from(is_renewal) - i32::from(is_its_read);
        !is_renewal && !is_its_read
    });
    calls.reverse();
    calls
}

pub fn health(patience: Duration, stable_for: Duration) -> Value {
    let text = |time: Duration| format!("{}s", time.as_secs());
    json!({
        "conditions": [{"type": "Ready", "statuses": ["False", "Unknown"], "for": text(patience)}],
        "newNodeGrace": "0s",
        "stableFor": text(stable_for),
    })
}

pub async fn until_set_is_ready(sb: &Sandbox) -> Result<()> {
    sb.wait_for_condition("nodeset", "workers", "Ready", "True")
        .await
        .map(drop)
}

pub fn repair(node: &str, step: &str) -> Value {
    json!({
        "apiVersion": "noderepair.dev/v1alpha1",
        "kind": "NodeRepair",
        "metadata": {"name": node},
        "spec": {"nodeName": node, "steps": [step]},
    })
}

pub async fn send(sb: &Sandbox, method: &str, path: &str, body: &Value) -> Result<()> {
    let format = match method {
        "PATCH" => "application/strategic-merge-patch+json",
        _ => "application/json",
    };
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header(http::header::CONTENT_TYPE, format)
        .body(serde_json::to_vec(body)?)?;
    sb.client().request_text(request).await?;
    Ok(())
}

pub async fn create_all(
    sb: &Sandbox,
    path: &str,
    objects: impl Iterator<Item = Value>,
) -> Result<()> {
    stream::iter(objects)
        .map(|object| async move { send(sb, "POST", path, &object).await })
        .buffer_unordered(8)
        .try_collect()
        .await
}

pub fn bare_node_name(index: usize) -> String {
    format!("node-{index:05}.workers.example.org")
}

/// Adds Node objects as full as a real kubelet's, with nothing behind them.
pub async fn add_bare_nodes(sb: &Sandbox, indexes: std::ops::Range<usize>) -> Result<()> {
    create_all(sb, "/api/v1/nodes", indexes.clone().map(bare_node)).await?;
    // The controller manager takes a taint off every new Node, in the order of their creation.
    let Some(last) = indexes.last().map(bare_node_name) else {
        return Ok(());
    };
    sb.wait_for("node", &last, "/spec/taints", Value::Null)
        .await
        .map(drop)
}

fn bare_node(index: usize) -> Value {
    let name = bare_node_name(index);
    let images: Vec<_> = (0..IMAGES_A_NODE)
        .map(|image| {
            let repository = format!("images.example.org/platform/service-{image}");
            let digest = hex::encode(rand::random::<[u8; 32]>());
            json!({
                "names": [format!("{repository}@sha256:{digest}"), format!("{repository}:v1.{image}.0")],
                "sizeBytes": 50_000_000 + image,
            })
        })
        .collect();
    let conditions = [
        ("NetworkUnavailable", "False"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
        ("Ready", "True"),
    ]
    .map(|(type_, status)| node_condition(type_, status));
    let capacity =
        json!({"cpu": "8", "memory": "32Gi", "ephemeral-storage": "160Gi", "pods": "110"});
    let id = || hex::encode(rand::random::<[u8; 18]>());
    json!({
        "metadata": {
            "name": name,
            "labels": {
                "pool": "workers",
                "beta.kubernetes.io/arch": "amd64",
                "beta.kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                "kubernetes.io/hostname": name,
                "node.kubernetes.io/instance-type": "cx33",
                "topology.kubernetes.io/region": "eu-central",
                "topology.kubernetes.io/zone": format!("zone-{}", index % 3),
            },
            "annotations": {
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": format!("hcloud://{}", 7_000_000 + index)},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": conditions,
            "addresses": [
                {"type": "InternalIP", "address": format!("127.200.{}.{}", index / 250, index % 250 + 1)},
                {"type": "Hostname", "address": name},
            ],
            "nodeInfo": {"bootID": id(), "machineID": id(), "systemUUID": id(), "kubeletVersion": "v1.34.3"},
            "images": images,
        },
    })
}

pub fn node_condition(type_: &str, status: &str) -> Value {
    let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    json!({
        "type": type_,
        "status": status,
        "reason": "Reported",
        "message": "the kubelet has posted its status",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    })
}

pub async fn set_ready(sb: &Sandbox, node: &str, status: &str) -> Result<()> {
    let path = format!("/api/v1/nodes/{node}/status");
    let mut condition = node_condition("Ready", status);
    // Times are whole seconds, and a report that changes nothing makes no event.
    condition["message"] = json!("the kubelet has posted its status again");
    let patch = json!({"status": {"conditions": [condition]}});
    send(sb, "PATCH", &path, &patch).await
}

pub async fn until_quiet(operator: &Operator) -> Result<()> {
    noderepair_sandbox::eventually("the operator is quiet", async || {
        let since = std::time::Instant::now();
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok(requests(operator, since).is_empty())
    })
    .await
}
