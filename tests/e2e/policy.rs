//! A running repair obeys its Node's present set, as that set is now.

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction::{PowerOff, Reboot};
use noderepair_sandbox::{Fault, Image, Machine, Sandbox, Webhook, condition};
use serde_json::{Value, json};

use crate::drain::{ask, pinned_by_budget};
use crate::support::{
    Pool, annotate, bind_local_volume, ends, gives_reason, is_deleted_soon, is_restored, label,
    manual, stay_untouched, together,
};

#[tokio::test]
async fn a_step_that_is_taken_out_of_the_set_is_not_run_unless_the_repair_names_it() -> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            replace_is_dropped_during_the_reboot(sb),
            replace_is_dropped_before_its_commit(sb),
            the_repair_names_its_own_steps(sb),
        )
        .await
    };
    Sandbox::builder().run(test).await
}

/// Starts a set whose one node is in a Reboot that will not cure it, with Replace to follow.
async fn rebooting_in_vain<'a>(sb: &'a Sandbox, name: &'a str) -> Result<(Pool<'a>, Machine)> {
    let changes = json!({"repair": {"steps": ["Reboot", "Replace"], "rebootTimeout": "1h"}});
    let (pool, [sick]) = Pool::start(sb, name, changes).await?;
    sick.set_lasting_condition("Ready", "False");
    gives_reason(sb, sick.name(), "AwaitingReboot").await?;
    Ok((pool, sick))
}

async fn replace_is_dropped_during_the_reboot(sb: &Sandbox) -> Result<()> {
    let (pool, sick) = rebooting_in_vain(sb, "rebooting").await?;
    pool.edit(json!({"repair": {"steps": ["Reboot"], "rebootTimeout": "1s"}}))
        .await?;
    ends(sb, sick.name(), "Failed").await?;
    ensure!(sick.power_log() == [Reboot]);
    pool.ensure_launches(0)
}

/// Has a repair reach the drain of its Replace, takes that step out of the set, and frees the drain.
async fn drop_replace<'a>(
    sb: &'a Sandbox,
    name: &'a str,
    spec: Value,
) -> Result<(Pool<'a>, Machine)> {
    let (pool, [old]) = Pool::start(sb, name, json!({"repair": {"steps": ["Replace"]}})).await?;
    let app = pinned_by_budget(sb, old.name()).await?;
    sb.apply(manual(old.name(), spec)).await?;
    gives_reason(sb, old.name(), "BudgetExhausted").await?;
    pool.edit(json!({"repair": {"steps": ["Reboot"]}})).await?;
    sb.delete("pdb", &app).await?;
    Ok((pool, old))
}

async fn replace_is_dropped_before_its_commit(sb: &Sandbox) -> Result<()> {
    let (pool, old) = drop_replace(sb, "replacing", json!({})).await?;
    let repair = ends(sb, old.name(), "Cancelled").await?;
    ensure!(condition(&repair, "Succeeded")["reason"] == "NodeSetChanged");
    ensure!(old.power_log().is_empty() && is_restored(sb, old.name()).await?);
    is_deleted_soon(&pool.launch(0).await?).await
}

async fn the_repair_names_its_own_steps(sb: &Sandbox) -> Result<()> {
    let (pool, old) = drop_replace(sb, "named", json!({"steps": ["Replace"]})).await?;
    ends(sb, old.name(), "Succeeded").await?;
    ensure!(old.is_deleted());
    pool.ensure_launches(1)
}

#[tokio::test]
async fn the_present_set_decides_about_data_and_after_the_commit_can_only_keep_it() -> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            the_node_moves_to_a_paused_set(sb),
            the_policy_changes_after_the_commit(sb, "to-keep", "Discard", "Keep"),
            the_policy_changes_after_the_commit(sb, "to-discard", "Keep", "Discard"),
        )
        .await
    };
    Sandbox::builder().run(test).await
}

fn local_volumes(policy: &str) -> Value {
    json!({"cleanup": {"localVolumes": policy}})
}

async fn ends_keeping(sb: &Sandbox, machine: &Machine, claim: &str) -> Result<()> {
    let repair = ends(sb, machine.name(), "Succeeded").await?;
    ensure!(
        machine.power_log() == [PowerOff],
        "{:?}",
        machine.power_log()
    );
    ensure!(condition(&repair, "MachineKept")["status"] == "True");
    ensure!(sb.get("pvc", claim).await?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}

async fn the_node_moves_to_a_paused_set(sb: &Sandbox) -> Result<()> {
    let (_, [moved]) = Pool::start(sb, "former", local_volumes("Discard")).await?;
    let (present, []) = Pool::start(sb, "present", local_volumes("Keep")).await?;
    present.edit(json!({"paused": true})).await?;
    let claim = bind_local_volume(sb, moved.name()).await?;
    let app = pinned_by_budget(sb, moved.name()).await?;
    ask(sb, moved.name(), "Remove").await?;
    gives_reason(sb, moved.name(), "BudgetExhausted").await?;

    label(sb, moved.name(), "pool", "present").await?;
    sb.delete("pdb", &app).await?;
    stay_untouched(&[&moved]).await?;
    gives_reason(sb, moved.name(), "Paused").await?;
    present.edit(json!({"paused": false})).await?;
    ends_keeping(sb, &moved, &claim).await
}

async fn the_policy_changes_after_the_commit(
    sb: &Sandbox,
    name: &str,
    from: &str,
    to: &str,
) -> Result<()> {
    let (pool, [machine]) = Pool::start(sb, name, local_volumes(from)).await?;
    let claim = bind_local_volume(sb, machine.name()).await?;
    let power_off = format!("POST /servers/{}/actions/poweroff", machine.id());
    let locked = sb
        .cloud()
        .inject(Fault::Error(423, "locked").on(&power_off));
    ask(sb, machine.name(), "Remove").await?;
    locked.arrived().await?;

    pool.edit(local_volumes(to)).await?;
    locked.clear();
    ends_keeping(sb, &machine, &claim).await
}

#[tokio::test]
async fn machines_are_launched_at_the_present_provider_and_taken_back_at_their_own() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (cloud, service) = (sb.cloud(), Webhook::start(sb)?);
        cloud.set_image("stuck", Image::NeverJoins);
        for (name, endpoint, token) in [
            ("webhook", service.endpoint(), service.token()),
            (
                "other-project",
                cloud.endpoint(),
                cloud.other_project_token(),
            ),
        ] {
            sb.apply(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name, "namespace": "noderepair"},
                "stringData": {"endpoint": endpoint, "token": token},
            }))
            .await?;
        }
        together!(
            the_provider_changes_before_the_launch(sb, &service),
            the_secret_changes_after_a_repairs_launch(sb),
            the_provider_changes_after_a_sets_launch(sb),
        )
        .await
    };
    Sandbox::builder().run(test).await
}

fn webhook() -> Value {
    json!({"hetzner": null, "webhook": {"secretRef": {"name": "webhook"}, "server": {}}})
}

fn never_joining() -> Value {
    json!({"provider": {"hetzner": {"server": {"image": "stuck"}}}, "repair": {"joinTimeout": "1h"}})
}

async fn the_provider_changes_before_the_launch(sb: &Sandbox, service: &Webhook) -> Result<()> {
    let (pool, sick) = rebooting_in_vain(sb, "moving").await?;
    pool.edit(json!({"provider": webhook(), "repair": {"rebootTimeout": "1s"}}))
        .await?;
    let repair = ends(sb, sick.name(), "Succeeded").await?;
    pool.ensure_launches(0)?;
    ensure!(service.launches().len() == 1 && sick.is_deleted());
    let launch = &repair["status"]["launches"][0];
    ensure!(launch["provider"]["webhook"].is_object(), "{launch}");
    Ok(())
}

async fn the_secret_changes_after_a_repairs_launch(sb: &Sandbox) -> Result<()> {
    let (pool, [old]) = Pool::start(sb, "rekeyed", never_joining()).await?;
    ask(sb, old.name(), "Replace").await?;
    let new = pool.launch(0).await?;
    gives_reason(sb, old.name(), "AwaitingJoin").await?;

    pool.edit(json!({"provider": {"hetzner": {"secretRef": {"name": "other-project"}}}}))
        .await?;
    annotate(
        sb,
        "noderepair",
        old.name(),
        "noderepair.dev/cancel",
        "mine",
    )
    .await?;
    let repair = ends(sb, old.name(), "Cancelled").await?;
    ensure!(new.is_deleted(), "{new:?} was left behind");
    ensure!(old.power_log().is_empty());
    let launch = &repair["status"]["launches"][0];
    ensure!(
        launch["provider"]["hetzner"]["secretRef"]["name"] == "hcloud",
        "{launch}"
    );
    Ok(())
}

async fn the_provider_changes_after_a_sets_launch(sb: &Sandbox) -> Result<()> {
    let (pool, []) = Pool::start(sb, "shrinking", never_joining()).await?;
    pool.edit(json!({"replicas": 1})).await?;
    let new = pool.launch(0).await?;
    pool.edit(json!({"provider": webhook(), "replicas": 0}))
        .await?;
    is_deleted_soon(&new).await
}
