//! Control-plane machines are replaced, with real etcd members under the API server.

mod guards;
mod layouts;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::Api;
use noderepair_api::NodeRepair;
use noderepair_sandbox::{Fault, Injected, Sandbox, condition, eventually, eventually_within};
use serde_json::{Value, json};

use crate::controllers::history;
use crate::support::{apply_ready, gives_reason, manual, merge, repairs_of, workers};

/// A replacement takes several of etcd's five-second waits, and may queue behind another.
const REPLACEMENT: Duration = Duration::from_secs(240);
const CONFIG: &str = "kube-system/kubeadm-config";

/// The set `control-plane`, which replaces its unhealthy nodes, with `changes` merged over its spec.
pub fn servers(changes: Value) -> Value {
    let mut set = workers(json!({
        "selector": {"matchLabels": {"pool": "control-plane"}},
        "repair": {"steps": ["Replace"], "joinTimeout": "120s"},
        "template": {
            "role": "ControlPlane",
            "labels": {"pool": "control-plane"},
            "bootstrap": {"kubeadm": {"certificatesSecretRef": {"name": "certificates"}}},
        },
    }));
    merge(
        &mut set,
        json!({"metadata": {"name": "control-plane"}, "spec": changes}),
    );
    set
}

/// The same set, acting only when a person asks.
pub fn on_request() -> Value {
    servers(json!({"mode": "Observe", "health": {
        "conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": "1h"}],
    }}))
}

pub async fn request(sb: &Sandbox, node: &str, step: &str) -> Result<()> {
    sb.apply(manual(node, json!({"steps": [step]}))).await
}

pub async fn withdraw(sb: &Sandbox, repair: &str) -> Result<()> {
    sb.delete("noderepair", repair).await?;
    sb.wait_until_gone("noderepair", repair).await
}

pub async fn succeeds(sb: &Sandbox, node: &str) -> Result<Value> {
    eventually_within(
        REPLACEMENT,
        &format!("the repair of {node} succeeds"),
        async || {
            let repair = repairs_of(sb, node).await?.pop().context("none is open")?;
            ensure!(
                repair["status"]["phase"] == "Succeeded",
                "{}",
                condition(&repair, "Succeeded")
            );
            Ok(Some(repair))
        },
    )
    .await
}

pub fn last_launched(sb: &Sandbox) -> Result<String> {
    let launch = sb
        .cloud()
        .launches()
        .pop()
        .context("nothing was launched")?;
    Ok(launch.machine.name().to_owned())
}

async fn cluster_status(sb: &Sandbox) -> Result<String> {
    let config = sb.get("configmap", CONFIG).await?;
    let text = config["data"]["ClusterStatus"].as_str();
    Ok(text.context("there is no ClusterStatus")?.to_owned())
}

/// Frees the operator from a call that a fault holds.
pub async fn restart_from(sb: &Sandbox, held: Injected) -> Result<()> {
    sb.operator()?.kill();
    held.clear();
    sb.operator()?.start().await
}

#[tokio::test]
async fn the_first_of_three_dies_and_no_acknowledged_write_is_lost() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .cluster_status()
        .run(async |sb| {
            apply_ready(sb, servers(json!({}))).await?;
            sb.etcd().move_leader("cp-1").await?;
            let member = sb.etcd().member("cp-1").await?;
            let writer = sb.etcd().start_writer().await?;
            let launch = sb.cloud().inject(Fault::HangBefore.on("POST /servers"));
            sb.machine("cp-1")?.break_for_good();

            // Whatever would hang the join is gone before the machine is even asked for.
            launch.arrived().await?;
            assert_eq!(sb.etcd().wait_for_voters(2).await?, ["cp-2", "cp-3"]);
            let status = cluster_status(sb).await?;
            assert!(
                !status.contains("cp-1:") && status.contains("cp-2:") && status.contains("cp-3:"),
                "{status}"
            );
            let upload = sb.get("secret", "kube-system/kubeadm-certs").await?;
            let token = upload["metadata"]["ownerReferences"][0]["name"]
                .as_str()
                .context("the upload has no owner")?;
            let token = sb.get("secret", &format!("kube-system/{token}")).await?;
            restart_from(sb, launch).await?;
            let launched = eventually("the launch is repeated", async || {
                Ok(sb.cloud().launches().pop())
            })
            .await?;
            let kept = sb
                .get(
                    "secret",
                    &format!(
                        "kube-system/{}",
                        token["metadata"]["name"].as_str().unwrap_or_default()
                    ),
                )
                .await?;
            assert!(kept["data"]["certificate-key"].is_string());
            assert!(kept["data"]["certificate-key"] == token["data"]["certificate-key"]);

            let repair = succeeds(sb, "cp-1").await?;
            let new = launched.machine.name();
            assert_eq!(sb.etcd().wait_for_voters(3).await?, [new, "cp-2", "cp-3"]);
            writer.verify().await?;
            assert_eq!(
                repair["status"]["target"]["etcdMemberID"],
                format!("{:x}", member.id)
            );
            assert!(sb.machine("cp-1")?.is_deleted());
            assert_eq!(sb.cloud().launches().len(), 1);
            let roles = "pool=control-plane,node-role.kubernetes.io/control-plane";
            assert_eq!(sb.select("nodes", roles).await?.len(), 3);
            assert!(!launched.user_data().contains("PRIVATE KEY"));
            sb.wait_until_gone("secret", "kube-system/kubeadm-certs")
                .await
        })
        .await
}

#[tokio::test]
async fn the_only_member_is_never_removed_but_can_be_replaced() -> Result<()> {
    Sandbox::builder()
        .control_plane(1)
        .cluster_status()
        .run(async |sb| {
            apply_ready(sb, on_request()).await?;
            let writer = sb.etcd().start_writer().await?;
            request(sb, "cp-1", "Remove").await?;
            let message = gives_reason(sb, "cp-1", "QuorumAtRisk").await?;
            assert!(message.contains("last one"), "{message}");
            withdraw(sb, "cp-1").await?;

            let repairs = Api::<NodeRepair>::all(sb.client());
            let since = repairs.list(&Default::default()).await?.metadata.resource_version;
            request(sb, "cp-1", "Replace").await?;
            succeeds(sb, "cp-1").await?;
            let expected = "Admitted ReplacementReady Drained Committed EtcdMemberRemoved Fenced PodsReleased ClusterStatusPruned MachineDeleted NodeDeleted Succeeded";
            assert_eq!(history(sb, &since.context("no version")?).await?.0.join(" "), expected);
            assert_eq!(sb.etcd().wait_for_voters(1).await?, [last_launched(sb)?]);
            writer.verify().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn one_of_two_is_never_rebooted_and_its_replacement_joins_first() -> Result<()> {
    Sandbox::builder()
        .control_plane(2)
        .run(async |sb| {
            apply_ready(sb, on_request()).await?;
            let writer = sb.etcd().start_writer().await?;
            request(sb, "cp-1", "Reboot").await?;
            let message = gives_reason(sb, "cp-1", "QuorumAtRisk").await?;
            assert!(message.contains("quorum needs 2"), "{message}");
            withdraw(sb, "cp-1").await?;
            assert_eq!(sb.machine("cp-1")?.power_log(), []);

            request(sb, "cp-1", "Replace").await?;
            let remaining = eventually_within(REPLACEMENT, "cp-1 leaves etcd", async || {
                let members = sb.etcd().members().await?;
                Ok(members
                    .iter()
                    .all(|it| it.name != "cp-1")
                    .then_some(members))
            })
            .await?;
            assert!(
                remaining.len() == 2 && remaining.iter().all(|it| !it.is_learner),
                "{remaining:?}"
            );
            succeeds(sb, "cp-1").await?;
            assert_eq!(
                sb.etcd().wait_for_voters(2).await?,
                [&last_launched(sb)?, "cp-2"]
            );
            writer.verify().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn two_of_five_die_together_and_both_are_replaced() -> Result<()> {
    Sandbox::builder()
        .control_plane(5)
        .run(async |sb| {
            apply_ready(sb, servers(json!({"limits": {"maxUnhealthy": 2}}))).await?;
            let writer = sb.etcd().start_writer().await?;
            sb.machine("cp-4")?.break_for_good();
            sb.machine("cp-5")?.break_for_good();

            succeeds(sb, "cp-4").await?;
            succeeds(sb, "cp-5").await?;
            assert_eq!(
                sb.etcd().wait_for_voters(5).await?[2..],
                ["cp-1", "cp-2", "cp-3"]
            );
            assert_eq!(sb.cloud().launches().len(), 2);
            writer.verify().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_leader_whose_kubelet_is_dead_hands_over_before_it_goes() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .run(async |sb| {
            apply_ready(sb, servers(json!({}))).await?;
            sb.cloud().set_launch_boot_delay(Duration::from_secs(3));
            sb.machine("cp-2")?.stop_kubelet();
            eventually("a replacement is launched", async || {
                last_launched(sb).map(drop)
            })
            .await?;
            sb.etcd().move_leader("cp-2").await?;

            succeeds(sb, "cp-2").await?;
            assert_eq!(
                sb.etcd().wait_for_voters(3).await?,
                [&last_launched(sb)?, "cp-1", "cp-3"]
            );
            let log = sb.operator()?.log();
            let moved = log
                .find("move etcd leadership")
                .context("leadership was not moved")?;
            assert!(Some(moved) < log.find("remove etcd member"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_learner_of_a_failed_join_is_removed_before_the_next_try() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .run(async |sb| {
            apply_ready(sb, servers(json!({"repair": {"joinTimeout": "30s"}}))).await?;
            sb.cloud().fail_next_etcd_join();
            let second = sb
                .cloud()
                .inject(Fault::HangAfter.on("POST /servers").after(1));
            sb.machine("cp-3")?.break_for_good();
            let learner = eventually("a nameless learner is listed", async || {
                Ok(sb
                    .etcd()
                    .members()
                    .await?
                    .into_iter()
                    .find(|it| it.is_learner && it.name.is_empty()))
            })
            .await?;

            // The operator is held in the call, so it cannot have removed the learner since.
            eventually_within(REPLACEMENT, "a second launch", async || {
                Ok(second.hits() > 0)
            })
            .await?;
            assert!(!sb.etcd().members().await?.contains(&learner));
            second.clear();
            succeeds(sb, "cp-3").await?;
            assert_eq!(
                sb.etcd().wait_for_voters(3).await?,
                [&last_launched(sb)?, "cp-1", "cp-2"]
            );
            assert!(sb.cloud().launches()[0].machine.is_deleted());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_crash_straight_after_the_removal_costs_no_second_member() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .run(async |sb| {
            apply_ready(sb, on_request()).await?;
            sb.machine("cp-3")?.break_for_good();
            sb.wait_for_condition("node", "cp-3", "Ready", "Unknown")
                .await?;
            let operator = sb.operator()?;
            operator.kill();
            request(sb, "cp-3", "Remove").await?;

            // Each life gets one status write, so the last one dies before it can record the removal.
            let writes = "WRITE /apis/noderepair.dev/v1alpha1/noderepairs/cp-3/status";
            eventually_within(REPLACEMENT, "the member is removed", async || {
                let held = operator
                    .proxy()
                    .inject(Fault::HangBefore.on(writes).after(1));
                operator.spawn()?;
                let arrived = held.arrived().await;
                operator.kill();
                held.clear();
                arrived?;
                Ok(sb.etcd().members().await?.len() < 3)
            })
            .await?;
            let status = &sb.get("noderepair", "cp-3").await?["status"];
            assert!(
                status["attempts"][0].is_object()
                    && status["attempts"][0]["memberRemovedAt"].is_null(),
                "{status}"
            );

            operator.start().await?;
            succeeds(sb, "cp-3").await?;
            assert_eq!(sb.etcd().wait_for_voters(2).await?, ["cp-1", "cp-2"]);
            Ok(())
        })
        .await
}
