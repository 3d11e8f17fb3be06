//! The node of a Deployment's only pod is replaced.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::client;
use crate::lab::Lab;

pub async fn run(lab: &Lab) -> Result<()> {
    lab.apply_file("served.yaml").await?;
    let node = lab.ready_pods("served", 1).await?.pop().context("no pod")?;
    let generation = async || {
        anyhow::Ok(lab.get("deployment", "served").await?["metadata"]["generation"].take())
    };
    let before = generation().await?;
    let spec = json!({"nodeName": node, "steps": ["Replace"], "drain": {"surge": true}});
    let replace = async {
        lab.apply(json!({"apiVersion": "noderepair.dev/v1alpha1", "kind": "NodeRepair", "metadata": {"name": node}, "spec": spec})).await?;
        lab.replaced(&node).await.map(drop)
    };
    client::throughout(lab, replace).await?;
    ensure!(lab.ready_pods("served", 1).await? != [node] && generation().await? == before);
    lab.delete("deployment", "served").await
}
