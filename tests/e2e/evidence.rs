//! What is kept to explain a failure: the evidence, the machine, and the condition's reason.

use anyhow::{Result, ensure};
use noderepair_sandbox::{Fault, NodeSpec, PowerAction, Sandbox, Workload, condition, eventually};
use serde_json::{Value, json};

use crate::cli;
use crate::scaling::text;
use crate::support::{
    Pool, apply_ready, delete_repair, ends, is_deleted_soon, manual, stay_untouched, together,
    workers,
};

async fn evidence_is_saved_before_the_drain_and_goes_with_its_repair(sb: &Sandbox) -> Result<()> {
    let cloud = sb.start_openstack().await?;
    let [_, mute] = ["nova-1", "nova-2"].map(|name| cloud.add_server(NodeSpec::worker(name)));
    sb.apply(Workload::stateful_set("witness", 1).require_node("nova-1"))
        .await?;
    sb.wait_for_pods("witness", 1).await?;
    let server = json!({"flavor": "m1.medium", "image": "kubernetes", "networks": ["cluster"]});
    let provider = json!({"hetzner": null, "openstack": {"secretRef": {"name": "openstack"}, "server": server}});
    let spec = json!({"provider": provider, "template": {"locations": ["nova"]}, "repair": {"evidence": true}, "limits": {"maxFailedLaunches": 1}});
    apply_ready(sb, workers(spec)).await?;

    sb.apply(manual("nova-1", json!({"steps": ["Reboot"]})))
        .await?;
    ends(sb, "nova-1", "Succeeded").await?;
    let parts = [
        "before the step Reboot",
        "Ready  True",
        "RegisteredNode",
        "default/witness-0  Running",
        "nova-1 booted",
        "--token [redacted]",
    ];
    cli::says(sb, "evidence nova-1", 0, &parts).await?;
    delete_repair(sb, "nova-1").await?;
    eventually("the evidence goes", async || {
        Ok(sb
            .select("secrets", "noderepair.dev/evidence=nova-1")
            .await?
            .is_empty())
    })
    .await?;
    cli::says(sb, "evidence nova-1", 1, &["no evidence"]).await?;

    let console = format!(
        "POST /compute/v2.1/servers/{}/action",
        cloud.server_id(&mute)?
    );
    cloud.inject(Fault::HangBefore.on(&console).times(1));
    sb.apply(manual("nova-2", json!({"steps": ["Reboot"]})))
        .await?;
    ends(sb, "nova-2", "Succeeded").await?;
    cli::says(
        sb,
        "evidence nova-2",
        0,
        &["Ready  True", "no answer within"],
    )
    .await?;

    cloud.set_launch_fault(Some("No valid host was found."));
    sb.patch("nodeset", "workers", json!({"spec": {"replicas": 3}}))
        .await?;
    let failed = eventually("a launch", async || Ok(cloud.machines().get(2).cloned()))
        .await?
        .1;
    is_deleted_soon(&failed).await?;
    let console = format!("{} booted", failed.name());
    cli::says(
        sb,
        &format!("evidence {}", failed.name()),
        0,
        &["never joined", &console],
    )
    .await
    .map(drop)
}

async fn a_failed_machine_stays_off_for_its_time_and_outlasts_its_repair(
    sb: &Sandbox,
) -> Result<()> {
    let spec = json!({"repair": {"steps": ["Replace"]}, "cleanup": {"keepFailedFor": "20s"}, "leakedMachines": "Delete"});
    let (pool, [dead, _]) = Pool::start(sb, "keep", spec).await?;
    dead.hang();
    let repair = ends(sb, "keep-1", "Succeeded").await?;
    ensure!(condition(&repair, "MachineKept")["status"] == "True");
    let until: chrono::DateTime<chrono::Utc> =
        text(&repair["status"]["attempts"][0]["keptUntil"]).parse()?;
    let status = pool.status().await?;
    let is_listed =
        status["keptMachines"][0]["providerID"] == dead.provider_id() && status["leaks"].is_null();
    ensure!(is_listed || chrono::Utc::now() >= until, "{status}");
    delete_repair(sb, &text(&repair["metadata"]["name"])).await?;
    is_deleted_soon(&dead).await?;
    ensure!(
        chrono::Utc::now() >= until
            && dead.power_log() == [PowerAction::PowerOff, PowerAction::Delete]
    );
    sb.wait_for("nodeset", "keep", "/status/keptMachines", Value::Null)
        .await?;

    // Neither a healthy machine nor one that a person asks for again is kept.
    pool.edit(json!({"cleanup": {"keepFailedFor": "1h"}}))
        .await?;
    sb.apply(manual("keep-2", json!({"steps": ["Remove"]})))
        .await?;
    ensure!(condition(&ends(sb, "keep-2", "Succeeded").await?, "MachineKept").is_null());
    let successor = pool.launch(0).await?;
    successor.set_lasting_condition("Ready", "False");
    ends(sb, successor.name(), "Succeeded").await?;
    ensure!(pool.status().await?["keptMachines"][0]["name"] == successor.name());
    sb.apply(manual(
        "keep-now",
        json!({"nodeName": successor.name(), "steps": ["Remove"]}),
    ))
    .await?;
    is_deleted_soon(&successor).await?;
    sb.wait_for("nodeset", "keep", "/status/keptMachines", Value::Null)
        .await
        .map(drop)
}

async fn a_conditions_reason_picks_the_steps(sb: &Sandbox) -> Result<()> {
    let rule = |reason: &str, step: &str| json!({"type": "KernelReady", "statuses": ["False"], "reasons": [reason], "for": "1s", "steps": [step]});
    let spec = json!({"health": {"conditions": [rule("SoftLockup", "Reboot"), rule("BadMemory", "Replace")]}});
    let (_, [machine]) = Pool::start(sb, "why", spec).await?;
    let report = async |reason: &str| {
        let patch = json!({"status": {"conditions": [{"type": "KernelReady", "status": "False", "reason": reason}]}});
        sb.kubectl(&[
            "patch",
            "node",
            "why-1",
            "--subresource=status",
            "-p",
            &patch.to_string(),
        ])
        .await
    };
    report("Harmless").await?;
    stay_untouched(&[&machine]).await?;
    report("BadMemory").await?;
    let repair = ends(sb, "why-1", "Succeeded").await?;
    ensure!(repair["status"]["steps"] == json!(["Replace"]));
    ensure!(text(&repair["metadata"]["annotations"]["noderepair.dev/cause"]).contains("BadMemory"));
    Ok(())
}

#[tokio::test]
async fn what_could_explain_a_failure_is_kept() -> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            evidence_is_saved_before_the_drain_and_goes_with_its_repair(sb),
            a_failed_machine_stays_off_for_its_time_and_outlasts_its_repair(sb),
            a_conditions_reason_picks_the_steps(sb),
        )
        .await
    };
    Sandbox::builder().run(test).await
}
