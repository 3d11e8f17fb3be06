//! A set with no provider reboots its hosts by real pods.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{PowerAction, condition};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::etcd;
use crate::lab::{Lab, eventually, text};
use crate::shell::{STATE, line, run as run_words};

const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(lab: &Lab) -> Result<()> {
    for set in ["workers", "control-plane"] {
        lab.delete("nodeset", set).await?;
    }
    lab.apply_file("no-provider.yaml").await?;
    lab.ready_pods("served", 2).await?;
    let operator = std::env::var("LAB_OPERATOR")?;
    print!("{}", run_words(&[&operator, "check"]).await?);

    let (servers, workers) = (lab.pool("control-plane").await?, lab.pool("workers").await?);
    // The first by name, which would otherwise go first.
    etcd::move_leader(lab, &servers[0]).await?;
    let (rebooted, served, backends) = (
        RefCell::default(),
        Cell::new(0),
        RefCell::new(ready_addresses(lab).await?),
    );
    let work = async {
        a_pod_of_another_boot_does_nothing(lab, &workers[0]).await?;
        let edit = json!({"spec": {"maintenance": {"reboot": "kernel-2"}}});
        lab.patch("nodeset", "all", edit).await?;
        for count in 1..=5 {
            let done = async || {
                Ok(
                    lab.get("nodeset", "all").await?["status"]["maintenance"]["rebootedNodes"]
                        .as_u64()
                        >= Some(count),
                )
            };
            eventually(&format!("{count} nodes are rebooted"), done).await?;
        }
        line(&format!(
            "host run {} touch /run/reboot-required",
            workers[0]
        ))
        .await?;
        eventually("the sentinel is acted on", async || {
            Ok(Vec::len(&rebooted.borrow()) > 5)
        })
        .await?;
        eventually("nothing is due", async || {
            let (set, node) = (
                lab.get("nodeset", "all").await?,
                lab.get("node", &workers[0]).await?,
            );
            Ok(condition(&set, "Maintained")["status"] == "True"
                && condition(&node, "RebootRequired")["status"] == "False")
        })
        .await
    };
    tokio::select! {
        ended = work => ended?,
        Err(error) = reboot_on_signal(lab, &rebooted) => return Err(error),
        Err(error) = request(&backends, &served) => return Err(error),
        never = follow_endpoints(lab, &backends) => match never {},
    }
    let expected = [&workers[..], &servers[1..], &servers[..1], &workers[..1]].concat();
    ensure!(
        *rebooted.borrow() == expected,
        "the hosts were rebooted in the order {rebooted:?}"
    );
    etcd::ensure_voters(lab, &servers).await?;
    println!("   {} requests, none of which failed", served.get());

    lab.delete("nodeset", "all").await?;
    lab.delete("deployment", "served").await?;
    lab.apply_file("nodesets.yaml").await
}

async fn a_pod_of_another_boot_does_nothing(lab: &Lab, node: &str) -> Result<()> {
    let container = json!({"name": "reboot", "image": "lab.invalid/noderepair:lab", "args": ["reboot-host", "--boot-id=earlier"], "securityContext": {"runAsUser": 0}});
    let spec = json!({"nodeName": node, "hostPID": true, "restartPolicy": "Never", "containers": [container]});
    lab.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "late"}, "spec": spec}),
    )
    .await?;
    eventually("the late pod does nothing", async || {
        Ok(line("kubectl logs late").await?.contains("nothing is done"))
    })
    .await?;
    lab.delete("pod", "late").await
}

/// Stands in for systemd, whose signal each host's init only notes.
async fn reboot_on_signal(lab: &Lab, rebooted: &RefCell<Vec<String>>) -> Result<Infallible> {
    loop {
        for machine in lab.cloud.machines() {
            if fs::remove_file(format!("{STATE}/volume/reboot-{}", machine.name())).is_ok() {
                rebooted.borrow_mut().push(machine.name().into());
                tokio::task::spawn_blocking(move || machine.power(PowerAction::Reboot)).await?;
            }
        }
        sleep(PAUSE).await;
    }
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
