//! Longhorn's kinds on the real API server, and what its controllers and its webhook do with them.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use noderepair_sandbox::{Sandbox, Workload, budget_min_available, condition, eventually};
use serde_json::{Value, json};

use crate::scaling::text;

const SINCE: &str = "2026-01-01T00:00:00Z";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "longhorn.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub async fn install(sb: &Sandbox) -> Result<()> {
    for (kind, plural, short) in [
        ("Node", "nodes", "lhn"),
        ("Replica", "replicas", "lhr"),
        ("Volume", "volumes", "lhv"),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let name = format!("{plural}.longhorn.io");
        sb.apply(json!({
    "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
    "spec": {
        "group": "longhorn.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural, "shortNames": [short]},
        "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
    },
})).await?;
        eventually("the kind is served", async || {
            sb.list(short).await.map(Some)
        })
        .await?;
    }
    // The webhook's rules for a Node. `isRemovable` stands for what it looks up elsewhere.
    let rules = [
        "object == null || !(object.spec.evictionRequested && object.spec.allowScheduling)",
        "object != null || (!oldObject.spec.allowScheduling && oldObject.spec.isRemovable)",
    ];
    let nodes = json!({"apiGroups": ["longhorn.io"], "apiVersions": ["*"], "resources": ["nodes"], "operations": ["UPDATE", "DELETE"]});
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [nodes]}, "validations": rules.map(|it| json!({"expression": it}))}),
        ),
        (
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "longhorn", "validationActions": ["Deny"]}),
        ),
    ] {
        sb.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "longhorn"}, "spec": spec})).await?;
    }
    Ok(())
}

pub async fn add_node(sb: &Sandbox, name: &str) -> Result<()> {
    sb.apply(object(
        "Node",
        name,
        json!({"allowScheduling": true, "evictionRequested": false, "isRemovable": false}),
    ))
    .await
}

pub async fn add_volume(sb: &Sandbox, name: &str, nodes: &[&str]) -> Result<()> {
    let mut volume = object("Volume", name, json!({}));
    volume["status"] =
        json!({"kubernetesStatus": {"namespace": "shop", "pvcName": format!("data-{name}")}});
    sb.apply(volume).await?;
    for node in nodes {
        add_replica(sb, name, node).await?;
    }
    Ok(())
}

pub async fn add_replica(sb: &Sandbox, volume: &str, node: &str) -> Result<()> {
    let spec = json!({"volumeName": volume, "nodeID": node, "healthyAt": SINCE, "lastHealthyAt": SINCE, "failedAt": ""});
    sb.apply(object("Replica", &format!("{volume}-on-{node}"), spec))
        .await
}

pub async fn add_instance_manager(sb: &Sandbox, node: &str) -> Result<()> {
    let name = format!("instance-manager-{node}");
    let pod = Workload::stateful_set(&name, 1).require_node(node);
    sb.apply(pod.label("longhorn.io/component", "instance-manager"))
        .await?;
    sb.apply(budget_min_available(&name, 1)).await?;
    sb.wait_for("pdb", &name, "/status/currentHealthy", 1)
        .await
        .map(drop)
}

pub async fn run(sb: &Sandbox) -> Infallible {
    loop {
        // The next round tries again whatever failed.
        let _ = reconcile(sb).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn reconcile(sb: &Sandbox) -> Result<()> {
    let (hosts, replicas, nodes) = (
        sb.list("lhn").await?,
        sb.list("lhr").await?,
        sb.list("nodes").await?,
    );
    // Replicas move only within a pool, so that cases stay apart.
    let pool = |name: &str| name.split('-').next().map(String::from);
    for host in &hosts {
        let name = text(&host["metadata"]["name"]);
        let node = nodes.iter().find(|it| it["metadata"]["name"] == name);
        let own = Vec::from_iter(replicas.iter().filter(|it| it["spec"]["nodeID"] == name));
        let is_removable = node.is_none() && own.is_empty();
        if host["spec"]["isRemovable"] != is_removable {
            sb.patch("lhn", &name, json!({"spec": {"isRemovable": is_removable}}))
                .await?;
        }
        let Some(node) = node.filter(|it| condition(it, "Ready")["status"] == "True") else {
            continue;
        };
        let elsewhere = hosts.iter().find(|it| {
            it["spec"]["allowScheduling"] == true
                && pool(&text(&it["metadata"]["name"])) == pool(&name)
        });
        if let (Some(replica), Some(to)) = (
            own.first(),
            elsewhere.filter(|_| host["spec"]["evictionRequested"] == true),
        ) {
            add_replica(
                sb,
                &text(&replica["spec"]["volumeName"]),
                &text(&to["metadata"]["name"]),
            )
            .await?;
            sb.delete("lhr", &text(&replica["metadata"]["name"]))
                .await?;
        }
        // The default node-drain-policy, block-if-contains-last-replica.
        let has_copy = |own: &&Value| {
            replicas
                .iter()
                .any(|it| it != *own && it["spec"]["volumeName"] == own["spec"]["volumeName"])
        };
        let budget = format!("instance-manager-{name}");
        if node["spec"]["unschedulable"] == true
            && own.iter().all(has_copy)
            && sb.find("pdb", &budget).await?.is_some()
        {
            sb.delete("pdb", &budget).await?;
        }
    }
    Ok(())
}
