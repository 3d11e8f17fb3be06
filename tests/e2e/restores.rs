//! Repairs that come back from a backup, which holds no status.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction::{Delete, PowerOff, Reboot, Reset};
use noderepair_sandbox::{Machine, NodeSpec, Sandbox, condition, consistently, eventually};
use serde_json::{Value, json};

use crate::drain::{ask, pinned_by_budget};
use crate::replace::join_tokens;
use crate::scaling::{A_WHILE, text};
use crate::support::{Pool, ends, gives_reason, is_restored, manual, repairs_of, together};

/// What Velero would restore of the node's repair.
async fn back_up(sb: &Sandbox, node: &str) -> Result<Value> {
    // A repair that has not started gets its record a moment after its first status.
    eventually("the repair has its record", async || {
        let annotations = &repairs_of(sb, node).await?.remove(0)["metadata"]["annotations"];
        Ok(annotations["noderepair.dev/record"].is_string())
    })
    .await?;
    let repair = repairs_of(sb, node).await?.remove(0);
    let metadata = &repair["metadata"];
    let mut backup = manual(&text(&metadata["name"]), repair["spec"].clone());
    for field in ["labels", "annotations"] {
        if metadata[field].is_object() {
            backup["metadata"][field] = metadata[field].clone();
        }
    }
    Ok(backup)
}

/// Loses the repair, with no chance for it to finalize, and creates it anew from the backup.
async fn restore(sb: &Sandbox, backup: &Value) -> Result<()> {
    let name = text(&backup["metadata"]["name"]);
    sb.patch(
        "noderepair",
        &name,
        json!({"metadata": {"finalizers": null}}),
    )
    .await?;
    sb.delete("noderepair", &name).await?;
    sb.wait_until_gone("noderepair", &name).await?;
    sb.apply(backup).await
}

/// Waits until the node's repair has succeeded and let go of the object.
async fn finishes(sb: &Sandbox, node: &str) -> Result<()> {
    ends(sb, node, "Succeeded").await?;
    sb.wait_for("noderepair", node, "/metadata/finalizers", Value::Null)
        .await
        .map(drop)
}

/// Checks that the restored repair ends so, leaves the machine alone, and blocks no later one.
async fn is_inert(
    sb: &Sandbox,
    machine: &Machine,
    backup: &Value,
    phase: &str,
    reason: &str,
) -> Result<()> {
    let (node, before) = (machine.name(), machine.power_log());
    restore(sb, backup).await?;
    let repair = ends(sb, node, phase).await?;
    ensure!(
        machine.power_log() == before,
        "{machine:?} got {:?}",
        machine.power_log()
    );
    let outcome = condition(&repair, "Succeeded");
    ensure!(outcome["reason"] == reason, "{outcome}");
    ensure!(is_restored(sb, node).await?);

    machine.set_condition("Ready", "False");
    eventually("a later repair to succeed", async || {
        let repairs = repairs_of(sb, node).await?;
        Ok(repairs
            .iter()
            .any(|it| it["spec"]["trigger"] == "Health" && it["status"]["phase"] == "Succeeded"))
    })
    .await?;
    ensure!(machine.power_log()[before.len()..] == [Reboot]);
    Ok(())
}

#[tokio::test]
async fn a_restored_repair_does_not_act_twice_or_on_a_recreated_node_and_blocks_no_other()
-> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            a_finished_remove_meets_a_recreated_node(sb),
            a_finished_reboot_is_restored(sb),
            a_repair_has_run_since_its_backup(sb),
        )
        .await
    };
    Sandbox::builder().run(test).await
}

async fn a_finished_remove_meets_a_recreated_node(sb: &Sandbox) -> Result<()> {
    let (_, [old]) = Pool::start(sb, "removed", json!({})).await?;
    ask(sb, old.name(), "Remove").await?;
    finishes(sb, old.name()).await?;
    let backup = back_up(sb, old.name()).await?;
    let recreated_node = sb
        .add_node(NodeSpec::new(old.name()).label("pool", "removed"))
        .await?;
    is_inert(sb, &recreated_node, &backup, "Succeeded", "Removed").await
}

async fn a_finished_reboot_is_restored(sb: &Sandbox) -> Result<()> {
    let (_, [machine]) = Pool::start(sb, "rebooted", json!({})).await?;
    ask(sb, machine.name(), "Reboot").await?;
    finishes(sb, machine.name()).await?;
    let backup = back_up(sb, machine.name()).await?;
    is_inert(sb, &machine, &backup, "Succeeded", "Rebooted").await
}

async fn a_repair_has_run_since_its_backup(sb: &Sandbox) -> Result<()> {
    let (pool, [machine]) = Pool::start(sb, "pending", json!({"paused": true})).await?;
    ask(sb, machine.name(), "Reboot").await?;
    gives_reason(sb, machine.name(), "Paused").await?;
    let backup = back_up(sb, machine.name()).await?;
    pool.edit(json!({"paused": false})).await?;
    finishes(sb, machine.name()).await?;
    is_inert(sb, &machine, &backup, "Cancelled", "Restored").await
}

#[tokio::test]
async fn a_half_done_replace_that_is_restored_adopts_its_replacement_and_finishes() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let changes = json!({"repair": {"steps": ["Replace"], "joinTimeout": "1h"}});
        let (draining, [live]) = Pool::start(sb, "draining", changes.clone()).await?;
        let (booting, [dead, _]) = Pool::start(sb, "booting", changes).await?;
        let app = pinned_by_budget(sb, live.name()).await?;
        ask(sb, live.name(), "Replace").await?;
        gives_reason(sb, live.name(), "BudgetExhausted").await?;
        ensure!(!is_restored(sb, draining.launch(0).await?.name()).await?);
        sb.cloud().set_launch_boot_delay(Duration::from_secs(3600));
        dead.break_for_good();
        sb.wait_until_gone("node", dead.name()).await?;
        let slow = booting.launch(0).await?;

        sb.operator()?.kill();
        for old in [&live, &dead] {
            restore(sb, &back_up(sb, old.name()).await?).await?;
        }
        sb.operator()?.start().await?;
        let adopts = async |pool: &Pool<'_>, old: &Machine, reason: &str| {
            consistently(A_WHILE, "no second machine", async || {
                pool.ensure_launches(1)
            })
            .await?;
            gives_reason(sb, old.name(), reason).await.map(drop)
        };
        together!(
            adopts(&draining, &live, "BudgetExhausted"),
            adopts(&booting, &dead, "AwaitingJoin")
        )
        .await?;

        sb.delete("pdb", &app).await?;
        slow.set_boot_delay(Duration::ZERO);
        slow.power(Reset);
        for (pool, old) in [(&draining, &live), (&booting, &dead)] {
            ends(sb, old.name(), "Succeeded").await?;
            ensure!(
                old.power_log() == [PowerOff, Delete],
                "{:?}",
                old.power_log()
            );
            pool.ensure_launches(1)?;
            ensure!(is_restored(sb, pool.launch(0).await?.name()).await?);
        }
        ensure!(join_tokens(sb).await?.is_empty());
        Ok(())
    };
    Sandbox::builder().run(test).await
}
