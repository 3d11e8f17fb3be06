//! The workers' template changes.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::census::{Census, Pods};
use crate::lab::Lab;

/// As in `web.yaml`. Two workers cannot hold four pods without one of them holding too many to
/// evict at once.
const REPLICAS: usize = 4;
const MIN_AVAILABLE: usize = 3;

pub async fn run(lab: &Lab) -> Result<()> {
    lab.apply_file("web.yaml").await?;
    lab.ready_pods("web", REPLICAS).await?;
    let (old, earlier) = (lab.pool("workers").await?, lab.cloud.launches().len());
    let census = Census::start("httpd");
    let change = json!({"spec": {
        "provider": {"hetzner": {"server": {"image": "debian-13"}}},
        "rollout": {"strategy": "Rolling", "replaceAdopted": true},
    }});
    lab.patch("nodeset", "workers", change).await?;

    futures::future::try_join_all(old.iter().map(|node| lab.replaced(node))).await?;
    let nodes = lab.ready_pods("web", REPLICAS).await?;
    ensure!(
        !nodes.iter().any(|it| old.contains(it)),
        "the pods are on {nodes:?}"
    );
    let launches = lab.cloud.launches().split_off(earlier);
    let images: Vec<_> = launches.iter().map(|it| &it.request["image"]).collect();
    ensure!(
        images == ["debian-13", "debian-13"],
        "the launches were of {images:?}"
    );

    let history = census.finish()?;
    let fewest = history
        .iter()
        .map(Pods::len)
        .min()
        .context("nothing was counted")?;
    ensure!(
        fewest >= MIN_AVAILABLE,
        "the serving pods were, in turn: {history:#?}"
    );
    println!(
        "   at least {fewest} of {REPLICAS} pods served throughout, in {} states",
        history.len()
    );
    Ok(())
}
