//! A set with no provider reboots its hosts by real pods.

use std::cell::RefCell;
use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::{PowerAction, condition};
use serde_json::json;
use tokio::time::sleep;

use super::client;
use crate::etcd;
use crate::lab::{Lab, eventually};
use crate::shell::{STATE, line, run as run_words};

const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(lab: &Lab) -> Result<()> {
    for set in ["workers", "control-plane"] {
        lab.delete("nodeset", set).await?;
    }
    lab.apply_file("no-provider.yaml").await?;
    lab.apply_file("served.yaml").await?;
    lab.patch("deployment", "served", json!({"spec": {"replicas": 2}}))
        .await?;
    lab.ready_pods("served", 2).await?;
    let operator = std::env::var("LAB_OPERATOR")?;
    print!("{}", run_words(&[&operator, "check"]).await?);

    let (servers, workers) = (lab.pool("control-plane").await?, lab.pool("workers").await?);
    // The first by name, which would otherwise go first.
    etcd::move_leader(lab, &servers[0]).await?;
    let rebooted = RefCell::default();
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
        ended = client::throughout(lab, work) => ended?,
        Err(error) = reboot_on_signal(lab, &rebooted) => return Err(error),

    }
    let expected = [&workers[..], &servers[1..], &servers[..1], &workers[..1]].concat();
    ensure!(
        *rebooted.borrow() == expected,
        "the hosts were rebooted in the order {rebooted:?}"
    );
    etcd::ensure_voters(lab, &servers).await?;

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
