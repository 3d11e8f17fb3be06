//! What the end-to-end tests share: a quick NodeSet, and ways to ask after repairs.

use anyhow::{Context, Result};
pub use noderepair_sandbox::merge;
use noderepair_sandbox::{Sandbox, condition, eventually, worker_set};
use serde_json::{Value, json};

/// The Active set `workers`, with timers of seconds, and with `changes` merged over its spec.
pub fn workers(changes: Value) -> Value {
    let timers = json!({
        "health": {
            "conditions": [{"type": "Ready", "statuses": ["False", "Unknown"], "for": "1s"}],
            "newNodeGrace": "0s",
            "stableFor": "1s",
        },
        "repair": {"rebootTimeout": "60s", "joinTimeout": "60s"},
        "limits": {"cooldown": "1s"},
    });
    let mut set = worker_set(timers);
    merge(&mut set["spec"], changes);
    set
}

/// Applies a set, and waits until the operator finds it usable.
pub async fn apply_ready(sb: &Sandbox, set: Value) -> Result<()> {
    let name = set["metadata"]["name"]
        .as_str()
        .context("a set needs a name")?
        .to_owned();
    sb.apply(set).await?;
    sb.wait_for_condition("nodeset", &name, "Ready", "True")
        .await
        .map(drop)
}

/// A NodeRepair as a person writes one.
pub fn manual(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "noderepair.dev/v1alpha1", "kind": "NodeRepair", "metadata": {"name": name}, "spec": spec})
}

/// The repairs of one node, oldest first.
pub async fn repairs_of(sb: &Sandbox, node: &str) -> Result<Vec<Value>> {
    let mut repairs = sb.list("noderepairs").await?;
    repairs.retain(|repair| {
        repair["spec"]["nodeName"] == node || repair["status"]["target"]["nodeName"] == node
    });
    repairs.sort_by_key(|repair| repair["metadata"]["creationTimestamp"].to_string());
    Ok(repairs)
}

/// Waits until a repair of the node is in the phase, and returns it.
pub async fn in_phase(sb: &Sandbox, node: &str, phase: &str) -> Result<Value> {
    eventually(&format!("a repair of {node} to be {phase}"), async || {
        Ok(repairs_of(sb, node)
            .await?
            .into_iter()
            .find(|repair| repair["status"]["phase"] == phase))
    })
    .await
}

/// Waits until a repair of the node gives the reason, and returns its message.
pub async fn gives_reason(sb: &Sandbox, node: &str, reason: &str) -> Result<String> {
    eventually(
        &format!("a repair of {node} to give the reason {reason}"),
        async || {
            let repairs = repairs_of(sb, node).await?;
            let mut conditions = repairs.iter().map(|repair| condition(repair, "Succeeded"));
            Ok(conditions
                .find(|it| it["reason"] == reason)
                .map(|it| it["message"].as_str().unwrap_or_default().to_owned()))
        },
    )
    .await
}

/// Waits until a repair of the node gives the reason, with these words in its message.
pub async fn says(sb: &Sandbox, node: &str, reason: &str, words: &str) -> Result<()> {
    eventually(&format!("the repair to say {words:?}"), async || {
        let message = gives_reason(sb, node, reason).await?;
        anyhow::ensure!(message.contains(words), "it says: {message}");
        Ok(())
    })
    .await
}

/// Whether the Node carries no cordon, taint or annotation of a repair.
pub async fn is_unmarked(sb: &Sandbox, node: &str) -> Result<bool> {
    Ok(!has_marks(&sb.get("node", node).await?))
}

/// The opposite of [`is_unmarked`], for a Node that has been read.
pub fn has_marks(node: &Value) -> bool {
    let mut annotations = node["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys());
    node["spec"]["unschedulable"] == true
        || noderepair_sandbox::has_taint(node, "node.kubernetes.io/out-of-service")
        || annotations.any(|key| {
            (key.starts_with("noderepair.dev/") && key.ends_with("-by"))
                || key.ends_with("/scale-down-disabled")
        })
}
