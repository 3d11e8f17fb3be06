//! A client of the Deployment `served`, for which every request counts.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use noderepair_sandbox::condition;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::lab::{Lab, text};

const PAUSE: Duration = Duration::from_millis(100);

/// Fails if a request does while `work` runs.
pub async fn throughout(lab: &Lab, work: impl Future<Output = Result<()>>) -> Result<()> {
    let (served, backends) = (Cell::new(0), RefCell::new(ready_addresses(lab).await?));
    tokio::select! {
        ended = work => ended?,
        Err(error) = request(&backends, &served) => return Err(error),
        never = follow_endpoints(lab, &backends) => match never {},
    }
    println!("   {} requests, none of which failed", served.get());
    Ok(())
}

async fn ready_addresses(lab: &Lab) -> Result<Vec<String>> {
    let pods = lab.select("pods", "app=served").await?;
    let serves = |pod: &&Value| {
        pod["metadata"]["deletionTimestamp"].is_null()
            && condition(pod, "Ready")["status"] == "True"
    };
    Ok(pods
        .iter()
        .filter(serves)
        .map(|it| text(it, "/status/podIP").into())
        .collect())
}

/// As kube-proxy does, which the lab lacks: the last list stands while the API server is away.
async fn follow_endpoints(lab: &Lab, backends: &RefCell<Vec<String>>) -> Infallible {
    loop {
        if let Ok(Ok(addresses)) = timeout(Duration::from_secs(2), ready_addresses(lab)).await {
            backends.replace(addresses);
        }
        sleep(5 * PAUSE).await;
    }
}

/// Ends at the first request that fails. None is tried twice.
async fn request(backends: &RefCell<Vec<String>>, served: &Cell<usize>) -> Result<Infallible> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let client = client
        .pool_max_idle_per_host(0)
        .timeout(Duration::from_secs(10))
        .build()?;
    loop {
        let address = backends.borrow().iter().cycle().nth(served.get()).cloned();
        let url = format!(
            "http://{}:8080/hostname",
            address.context("no pod is ready")?
        );
        client.get(url).send().await?.error_for_status()?;
        served.set(served.get() + 1);
        sleep(PAUSE).await;
    }
}
