//! A control-plane join breaks off after its kubelet has started, and leaves a Ready Node.

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::condition;
use serde_json::{Value, json};

use crate::etcd;
use crate::lab::{Lab, eventually, text};

const CONFIG: &str = "kube-system/kubeadm-config";
const SET: &str = "control-plane";
/// The kubelet then registers through the load balancer, before etcd is joined, as it does by
/// default up to Kubernetes 1.32.
const OLDER_ORDER: &str = "featureGates: {ControlPlaneKubeletLocalMode: false}\n";
const SPOIL_ETCD: &str =
    "echo 'spec: {containers: [{name: etcd, command: [absent]}]}' >/etc/kubeadm/patches/etcd1.yaml";

pub async fn run(lab: &Lab) -> Result<()> {
    let (config, set) = (
        lab.get("configmap", CONFIG).await?,
        lab.get("nodeset", SET).await?,
    );
    let older = text(&config, "/data/ClusterConfiguration").to_owned() + OLDER_ORDER;
    lab.patch(
        "configmap",
        CONFIG,
        json!({"data": {"ClusterConfiguration": older}}),
    )
    .await?;
    let mut spoilt = set["spec"].clone();
    spoilt["limits"]["maxFailedLaunches"] = 1.into();
    spoilt["repair"]["joinTimeout"] = "2m".into();
    let commands = &mut spoilt["template"]["bootstrap"]["kubeadm"]["preJoinCommands"];
    commands
        .as_array_mut()
        .context("the set has no commands")?
        .push(SPOIL_ETCD.into());
    set_spec(lab, &spoilt).await?;

    let (hosts, earlier) = (lab.pool(SET).await?, lab.cloud.launches().len());
    let [target, sibling] = [&hosts[0], &hosts[1]];
    lab.request_replacement(target).await?;
    let machine = eventually("the new Node is Ready", async || {
        let launch = lab.cloud.launches().into_iter().nth(earlier);
        let machine = launch.context("nothing is launched")?.machine;
        let node = lab.get("node", machine.name()).await?;
        Ok((condition(&node, "Ready")["status"] == "True").then_some(machine))
    })
    .await?;
    let voters = eventually("the machine is taken back", async || {
        let voters = etcd::voters(lab, sibling).await?;
        Ok((machine.is_deleted() || voters != hosts).then_some(voters))
    })
    .await?;
    ensure!(
        voters == hosts,
        "a voter was given up, which leaves {voters:?}"
    );
    etcd::ensure_voters(lab, &hosts).await?;
    let repair = lab.get("noderepair", target).await?;
    println!(
        "   the launch failed: {}",
        text(&repair, "/status/launches/0/message")
    );

    lab.delete("noderepair", target).await?;
    eventually("the repair is withdrawn", async || {
        Ok(lab.find("noderepair", target).await?.is_none())
    })
    .await?;
    lab.patch("configmap", CONFIG, json!({"data": config["data"]}))
        .await?;
    set_spec(lab, &set["spec"]).await
}

async fn set_spec(lab: &Lab, spec: &Value) -> Result<()> {
    lab.patch("nodeset", SET, json!({"spec": spec})).await
}
