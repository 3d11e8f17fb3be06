//! Repairs of a real kubeadm cluster, whose hosts are made of namespaces. `run` starts this.

mod balancer;
mod census;
mod etcd;
mod founding;
mod gateway;
mod hosts;
mod lab;
mod operator;
mod scenarios;
mod shell;
mod user_data;
mod writer;

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::lab::Lab;
use crate::scenarios::{SCENARIOS, Scenario};

#[tokio::main]
async fn main() -> Result<()> {
    ensure!(
        env::var_os("LAB_SOURCE").is_some(),
        "this runs only inside the lab's namespaces: use tests/lab/run"
    );
    #[allow(deprecated, reason = "ring is what kube uses")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    let chosen = choose(&env::args().skip(1).collect::<Vec<_>>())?;

    let lab = timed("the cluster is founded", Lab::found()).await?;
    let outcome = async {
        timed("the operator is installed", operator::install(&lab)).await?;
        for (name, scenario) in chosen {
            timed(name, async {
                scenario(&lab).await?;
                lab.at_full_strength().await
            })
            .await?;
        }
        Ok(())
    }
    .await;
    lab.save_objects().await;
    outcome
}

fn choose(filters: &[String]) -> Result<Vec<Scenario>> {
    let names = SCENARIOS.map(|(name, _)| name);
    for filter in filters {
        ensure!(
            names.iter().any(|name| name.contains(filter)),
            "no scenario matches {filter:?}; they are {names:#?}"
        );
    }
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
    Ok(SCENARIOS.into_iter().filter(|it| is_chosen(it.0)).collect())
}

async fn timed<T>(name: &str, step: impl Future<Output = Result<T>>) -> Result<T> {
    println!("== {name}");
    let start = Instant::now();
    let value = step.await;
    let value = value.with_context(|| format!("FAILED: {name}; the logs are in target/lab"))?;
    println!("ok, in {:.0?}", start.elapsed());
    Ok(value)
}
