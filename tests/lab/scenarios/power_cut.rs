//! A worker loses power.

use anyhow::{Result, bail, ensure};
use noderepair_sandbox::{PowerAction, has_taint};

use super::ledger::Ledger;
use crate::lab::{Lab, eventually};
use crate::shell::line;

pub async fn run(lab: &Lab) -> Result<()> {
    let ledger = Ledger::start(lab).await?;
    let earlier = lab.cloud.launches().len();
    lab.cloud
        .machine(&ledger.node)?
        .power(PowerAction::PowerOff);

    lab.replaced(&ledger.node).await?;
    ledger.ensure_moved(lab).await?;
    let launches = lab.cloud.launches().split_off(earlier);
    let [launch] = &launches[..] else {
        bail!("{} servers were launched", launches.len());
    };
    let successor = launch.machine.name();
    ensure!(
        lab.pool("workers").await?.iter().any(|it| it == successor),
        "{successor} is not in the pool"
    );

    let node = lab.get("node", successor).await?;
    ensure!(
        has_taint(&node, "lab") && node["status"]["capacity"]["pods"] == "50",
        "{successor} lacks the template's taint or kubelet flag"
    );

    // Its kubelet runs a pod, and the API server reaches it for the log.
    let placed = format!(r#"{{"spec":{{"nodeName":"{successor}"}}}}"#);
    line(&format!(
        "kubectl run hello --image=lab.invalid/busybox:lab --restart=Never --overrides={placed} -- echo hello"
    ))
    .await?;
    eventually("the new worker runs a pod", async || {
        Ok(line("kubectl logs hello").await? == "hello\n")
    })
    .await?;
    lab.delete("pod", "hello").await
}
