//! The running lab, and the questions that every scenario asks of it.

use std::fs;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use noderepair_sandbox::{Cloud, Objects, Outcome, condition, eventually_within};
use serde_json::{Value, json};

use crate::founding::{self, CONTROL_PLANE, WORKERS};
use crate::hosts::Hosts;
use crate::shell::{LOGS, SOURCE, STATE, line, run};
use crate::{balancer, gateway};

/// Five hosts may share two cores with a compiler.
const PATIENCE: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_millis(800);

/// Dereferences to the cluster's objects.
pub struct Lab {
    objects: Objects,
    pub cloud: Cloud,
}

impl Deref for Lab {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

/// Polls more slowly, and for longer, than a sandbox does.
pub async fn eventually<O: Outcome>(
    what: &str,
    mut check: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    eventually_within(PATIENCE, what, async || {
        tokio::time::sleep(PAUSE).await;
        check().await
    })
    .await
}

/// The text at a JSON pointer; empty if there is none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

impl Lab {
    pub async fn found() -> Result<Self> {
        let cloud = Cloud::over(Arc::new(Hosts::default()))?;
        let authority = format!("{STATE}/cloud.crt");
        fs::write(&authority, gateway::start(&cloud).await?)?;
        run(&["bake"]).await?;
        balancer::start(cloud.clone()).await?;
        founding::found(&cloud).await?;

        let file = Kubeconfig::read_from(format!("{STATE}/admin.conf"))?;
        let config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        let objects = Objects::through(config.try_into()?);
        for (pool, names) in [("control-plane", &CONTROL_PLANE[..]), ("workers", &WORKERS)] {
            for name in names {
                // As a cloud controller would. The nodes that the operator launches get no such help.
                let provider_id = cloud.machine(name)?.provider_id();
                let patch = json!({"metadata": {"labels": {"pool": pool}}, "spec": {"providerID": provider_id}});
                objects.patch("node", name, patch).await?;
            }
        }
        Ok(Self { objects, cloud })
    }

    /// Applies a file of `manifests/`.
    pub async fn apply_file(&self, name: &str) -> Result<()> {
        self.apply(fs::read_to_string(format!("{SOURCE}/manifests/{name}"))?)
            .await
    }

    /// The names of a pool's nodes.
    pub async fn pool(&self, pool: &str) -> Result<Vec<String>> {
        let nodes = self.select("nodes", &format!("pool={pool}")).await?;
        Ok(nodes
            .iter()
            .map(|it| text(it, "/metadata/name").into())
            .collect())
    }

    /// Waits until an app has this many ready pods, and returns their nodes.
    pub async fn ready_pods(&self, app: &str, count: usize) -> Result<Vec<String>> {
        eventually(&format!("{app} has {count} ready pods"), async || {
            let nodes = self.ready_pod_nodes(app).await?;
            ensure!(nodes.len() == count, "they are on {nodes:?}");
            Ok(Some(nodes))
        })
        .await
    }

    /// Asks for a node to be replaced, as a person would. The repair has the node's name.
    pub async fn request_replacement(&self, node: &str) -> Result<()> {
        self.apply(json!({
            "apiVersion": "noderepair.dev/v1alpha1",
            "kind": "NodeRepair",
            "metadata": {"name": node},
            "spec": {"nodeName": node, "steps": ["Replace"]},
        }))
        .await
    }

    /// Waits for the node's one repair to succeed, printing its progress, and checks that the
    /// node and its server are gone.
    pub async fn replaced(&self, node: &str) -> Result<()> {
        let mut shown = String::new();
        let repairs = eventually(&format!("the repair of {node} ends"), async || {
            let mut repairs = self.list("noderepairs").await?;
            repairs.retain(|it| it["spec"]["nodeName"] == node);
            let repair = repairs.first().context("none has been opened")?;
            let outcome = condition(repair, "Succeeded");
            let progress = format!(
                "{} ({})",
                text(repair, "/status/phase"),
                text(outcome, "/reason")
            );
            if progress != shown {
                println!("   {node}: {progress} {}", text(outcome, "/message"));
                shown = progress;
            }
            ensure!(
                matches!(text(outcome, "/status"), "True" | "False"),
                "it says {outcome}"
            );
            Ok(Some(repairs))
        })
        .await?;
        let phases: Vec<_> = repairs.iter().map(|it| text(it, "/status/phase")).collect();
        ensure!(
            phases == ["Succeeded"],
            "the repairs of {node} are {phases:?}"
        );
        ensure!(
            self.find("node", node).await?.is_none(),
            "the Node {node} is left"
        );
        ensure!(
            self.cloud.machine(node)?.is_deleted(),
            "the server {node} is left"
        );
        Ok(())
    }

    /// Waits until every server is a Ready Node of its pool, with nothing under way or left over.
    pub async fn at_full_strength(&self) -> Result<()> {
        eventually("the cluster is at full strength", async || {
            for (pool, size) in [
                ("control-plane", CONTROL_PLANE.len()),
                ("workers", WORKERS.len()),
            ] {
                let nodes = self.select("nodes", &format!("pool={pool}")).await?;
                ensure!(nodes.len() == size, "{pool} has {} nodes", nodes.len());
                for node in &nodes {
                    let name = text(node, "/metadata/name");
                    ensure!(
                        condition(node, "Ready")["status"] == "True",
                        "{name} is not Ready"
                    );
                    ensure!(node["spec"]["unschedulable"] != true, "{name} is cordoned");
                    let server = self.cloud.machine(name)?.provider_id();
                    ensure!(
                        node["spec"]["providerID"] == server,
                        "{name} is not {server}"
                    );
                }
                let set = self.get("nodeset", pool).await?;
                for type_ in ["Ready", "Converged"] {
                    let found = condition(&set, type_);
                    ensure!(found["status"] == "True", "{type_} of {pool} is {found}");
                }
            }
            let servers = self.cloud.machines();
            ensure!(
                servers.len() == CONTROL_PLANE.len() + WORKERS.len(),
                "the servers are {servers:?}"
            );
            let operator = self
                .select("pods", "app.kubernetes.io/name=noderepair")
                .await?;
            let ready = operator
                .iter()
                .filter(|it| condition(it, "Ready")["status"] == "True");
            ensure!(ready.count() == 2, "the operator lacks a replica");
            Ok(())
        })
        .await
    }

    /// Adds what the API server knows to the hosts' logs.
    pub async fn save_objects(&self) {
        for (file, query) in [
            ("repairs.yaml", "noderepairs,nodesets -o yaml"),
            ("nodes-and-pods.txt", "nodes,pods -A -o wide"),
            (
                "events.txt",
                "events -A --sort-by=.metadata.creationTimestamp",
            ),
        ] {
            let printed = line(&format!("kubectl get --request-timeout=20s {query}")).await;
            let printed = printed.unwrap_or_else(|error| format!("{error:#}"));
            if let Err(error) = fs::write(format!("{LOGS}/{file}"), printed) {
                eprintln!("cannot write {file}: {error}");
            }
        }
    }
}
