//! Longhorn's data, against its objects and a model of its controllers.

mod model;

use anyhow::{Result, ensure};
use noderepair_sandbox::{Machine, NodeSpec, Sandbox, condition};
use serde_json::{Value, json};

use crate::cli;
use crate::detection::assert_mentions;
use crate::support::{
    Pool, annotate, apply_ready, ends, gives_reason, manual, says, together, workers,
};

async fn start<const N: usize>(sb: &Sandbox, name: &str, spec: Value) -> Result<[Machine; N]> {
    let (_, machines) = Pool::start::<N>(sb, name, spec).await?;
    for machine in &machines {
        model::add_node(sb, machine.name()).await?;
    }
    Ok(machines)
}

async fn a_dead_machine_is_kept_only_for_a_last_replica(sb: &Sandbox) -> Result<()> {
    let [last, copied, _] = start(sb, "dead", json!({"repair": {"steps": ["Replace"]}})).await?;
    model::add_volume(sb, "lone", &["dead-1"]).await?;
    model::add_volume(sb, "twin", &["dead-1", "dead-2", "dead-3"]).await?;
    last.hang();
    copied.hang();
    let repair = ends(sb, "dead-1", "Succeeded").await?;
    let kept = condition(&repair, "MachineKept");
    assert_mentions(
        kept,
        &["LastReplica", "volume lone (claim shop/data-lone)."],
    );
    ensure!(!last.is_deleted() && !last.is_on());
    ensure!(sb.find("lhr", "lone-on-dead-1").await?.is_some());

    ends(sb, "dead-2", "Succeeded").await?;
    ensure!(copied.is_deleted() && sb.find("lhn", "dead-2").await?.is_none());
    ensure!(sb.find("lhr", "twin-on-dead-3").await?.is_some());
    Ok(())
}

async fn two_nodes_that_go_together_do_not_count_on_each_other(sb: &Sandbox) -> Result<()> {
    let machines = start::<2>(
        sb,
        "pair",
        json!({"limits": {"maxConcurrent": {"live": 2}}}),
    )
    .await?;
    model::add_volume(sb, "shared", &["pair-1", "pair-2"]).await?;
    for node in ["pair-1", "pair-2"] {
        sb.apply(manual(node, json!({"steps": ["Remove"]}))).await?;
    }
    for node in ["pair-1", "pair-2"] {
        ends(sb, node, "Succeeded").await?;
    }
    ensure!(machines.iter().any(|it| !it.is_deleted()));
    Ok(())
}

async fn a_reboot_waits_for_longhorns_budget_and_names_the_volume(sb: &Sandbox) -> Result<()> {
    start::<2>(sb, "boot", json!({})).await?;
    model::add_volume(sb, "single", &["boot-1"]).await?;
    model::add_instance_manager(sb, "boot-1").await?;
    sb.apply(manual("boot-1", json!({"steps": ["Reboot"]})))
        .await?;
    gives_reason(sb, "boot-1", "BudgetExhausted").await?;
    cli::says(
        sb,
        "explain boot-1",
        0,
        &["last replica of Longhorn volume single"],
    )
    .await?;
    model::add_replica(sb, "single", "boot-2").await?;
    ends(sb, "boot-1", "Succeeded").await.map(drop)
}

async fn replicas_are_evacuated_and_a_cancel_takes_that_back(sb: &Sandbox) -> Result<()> {
    let [old] = start(sb, "move", json!({"cleanup": {"longhorn": "Evacuate"}})).await?;
    model::add_volume(sb, "moving", &["move-1"]).await?;
    model::add_instance_manager(sb, "move-1").await?;
    let before = sb.get("lhn", "move-1").await?;
    sb.apply(manual("move-1", json!({"steps": ["Remove"]})))
        .await?;
    says(sb, "move-1", "EvacuatingReplicas", "moving").await?;
    annotate(sb, "noderepair", "move-1", "noderepair.dev/cancel", "no").await?;
    ends(sb, "move-1", "Cancelled").await?;
    let after = sb.get("lhn", "move-1").await?;
    ensure!(
        after["spec"] == before["spec"] && after["metadata"]["annotations"].is_null(),
        "{after}"
    );

    sb.apply(manual(
        "move-again",
        json!({"nodeName": "move-1", "steps": ["Replace"]}),
    ))
    .await?;
    let host = sb
        .wait_for("lhn", "move-1", "/spec/evictionRequested", true)
        .await?;
    let repair = sb.get("noderepair", "move-again").await?;
    ensure!(
        condition(&repair, "ReplacementReady")["status"] == "True",
        "{host}"
    );
    model::add_node(
        sb,
        &crate::scaling::text(&repair["status"]["launches"][0]["nodeName"]),
    )
    .await?;
    sb.wait_for("noderepair", "move-again", "/status/phase", "Succeeded")
        .await?;
    ensure!(old.is_deleted() && sb.find("lhn", "move-1").await?.is_none());
    Ok(())
}

async fn a_group_that_would_delete_the_last_replica_stalls(sb: &Sandbox) -> Result<()> {
    let cloud = sb.start_openstack().await?;
    let machine = cloud.add_member("default-worker", NodeSpec::worker("magnum-1"));
    sb.wait_for_condition("node", "magnum-1", "Ready", "True")
        .await?;
    let provider = json!({"hetzner": null, "openstack": {"secretRef": {"name": "openstack"}, "magnum": {"cluster": "k8s"}}});
    apply_ready(sb, workers(json!({"provider": provider, "template": null}))).await?;
    model::add_volume(sb, "grouped", &["magnum-1"]).await?;
    sb.apply(manual("magnum-1", json!({"steps": ["Replace"]})))
        .await?;
    says(sb, "magnum-1", "LastReplica", "grouped").await?;
    ensure!(machine.power_log().is_empty());
    Ok(())
}

async fn a_machine_is_kept_if_the_replicas_cannot_be_read(sb: &Sandbox) -> Result<()> {
    let [machine] = start(sb, "blind", json!({})).await?;
    let mut rules = sb.get("clusterrole", "noderepair").await?["rules"].take();
    if let Some(rules) = rules.as_array_mut() {
        rules.retain(|it| it["apiGroups"][0] != "longhorn.io");
    }
    sb.patch("clusterrole", "noderepair", json!({"rules": rules}))
        .await?;
    sb.apply(manual("blind-1", json!({"steps": ["Remove"]})))
        .await?;
    let repair = ends(sb, "blind-1", "Succeeded").await?;
    assert_mentions(
        condition(&repair, "MachineKept"),
        &["LastReplica", "cannot be read"],
    );
    ensure!(!machine.is_deleted());
    Ok(())
}

#[tokio::test]
async fn no_repair_loses_a_longhorn_volume() -> Result<()> {
    let test = async |sb: &Sandbox| {
        model::install(sb).await?;
        let cases = together!(
            a_dead_machine_is_kept_only_for_a_last_replica(sb),
            two_nodes_that_go_together_do_not_count_on_each_other(sb),
            a_reboot_waits_for_longhorns_budget_and_names_the_volume(sb),
            replicas_are_evacuated_and_a_cancel_takes_that_back(sb),
            a_group_that_would_delete_the_last_replica_stalls(sb),
        );
        tokio::select! {
            ended = cases => ended?,
            never = model::run(sb) => match never {},
        }
        a_machine_is_kept_if_the_replicas_cannot_be_read(sb).await
    };
    Sandbox::builder().run(test).await
}
