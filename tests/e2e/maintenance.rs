//! Planned work: rolling reboots by pods, windows, and drains for work.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Utc};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config};
use noderepair_sandbox::{
    Machine, NodeSpec, PowerAction, Sandbox, Workload, budget_min_available, condition,
    consistently, eventually, has_taint,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::cli;
use crate::control_plane::servers;
use crate::detection::{assert_mentions, event};
use crate::install::deploy;
use crate::scaling::text;
use crate::support::{
    Pool, REBOOT_PODS, annotate, apply_ready, delete_repair, ends, gives_reason, in_phase,
    is_restored, manual, no_provider, repairs_of, says, together,
};

const CANCEL: &str = "noderepair.dev/cancel";

async fn progresses_to(sb: &Sandbox, set: &str, progress: &str) -> Result<Value> {
    sb.wait_for("nodeset", set, "/status/maintenance/progress", progress)
        .await
}

async fn keep_their_boots(machines: &[Machine], boots: &[usize]) -> Result<()> {
    consistently(Duration::from_secs(3), "no further reboot", async || {
        let counts: Vec<_> = machines.iter().map(Machine::boots).collect();
        ensure!(counts == boots, "{machines:?} have booted {counts:?} times");
        Ok(())
    })
    .await
}

/// A node that is still Ready at its deadline fails its repair without escalating, so the deadline
/// must not come before Kubernetes has noticed the silence.
async fn time_out_once_silent(sb: &Sandbox, pool: &Pool<'_>, node: &str) -> Result<()> {
    sb.wait_for_condition("node", node, "Ready", "Unknown")
        .await?;
    pool.edit(json!({"repair": {"rebootTimeout": "1s"}})).await
}

/// Opens this many hours from now, for two hours.
fn window(hours: i64) -> Value {
    let start = (Utc::now() + TimeDelta::hours(hours))
        .format("%H:%M")
        .to_string();
    json!({"maintenance": {"windows": [{"start": start, "duration": "2h"}]}})
}

async fn a_roll_reboots_each_node_once_whatever_is_forgotten(sb: &Sandbox) -> Result<()> {
    let spec = no_provider(json!({"mode": "Observe", "maintenance": {"reboot": "k1"}}));
    let (pool, machines) = Pool::start::<2>(sb, "roll", spec).await?;
    let plan = progresses_to(sb, "roll", "0 of 2").await?["status"]["plan"].take();
    ensure!(
        plan[0] == r#"reboot node roll-1: maintenance.reboot is "k1""#,
        "{plan}"
    );
    let late = sb
        .add_node(NodeSpec::new("roll-late").label("pool", "roll"))
        .await?;
    pool.edit(json!({"mode": "Active"})).await?;
    let set = progresses_to(sb, "roll", "2 of 2").await?;

    let (first, second) = (
        ends(sb, "roll-1", "Succeeded").await?,
        ends(sb, "roll-2", "Succeeded").await?,
    );
    ensure!(first["spec"]["trigger"] == "Maintenance");
    ensure!(
        text(&first["status"]["finishedAt"]) <= text(&second["status"]["attempts"][0]["startedAt"])
    );
    let pod = json!(machines[0].ended_pods().first().context("no pod ran")?);
    let (spec, rights) = (
        &pod["spec"],
        &pod["spec"]["containers"][0]["securityContext"],
    );
    ensure!(
        spec["hostPID"] == true && spec["automountServiceAccountToken"] == false,
        "{pod}"
    );
    ensure!(
        rights["capabilities"] == json!({"drop": ["ALL"], "add": ["KILL"]})
            && rights["privileged"].is_null(),
        "{pod}"
    );
    ensure!(
        sb.find(
            "pod",
            &format!("noderepair-reboot/{}", text(&pod["metadata"]["name"]))
        )
        .await?
        .is_none()
    );

    for repair in [first, second] {
        delete_repair(sb, &text(&repair["metadata"]["name"])).await?;
    }
    sb.delete("nodeset", "roll").await?;
    let restored = json!({"apiVersion": set["apiVersion"], "kind": "NodeSet", "metadata": {"name": "roll"}, "spec": set["spec"]});
    apply_ready(sb, restored).await?;
    progresses_to(sb, "roll", "2 of 2").await?;
    keep_their_boots(&[&machines[..], &[late]].concat(), &[2, 2, 1]).await
}

async fn a_node_that_does_not_come_back_stops_the_roll_even_once_replaced(
    sb: &Sandbox,
) -> Result<()> {
    let repair = json!({"steps": ["Replace"], "softReboot": "Pod"});
    let (pool, [first, second]) = Pool::start(sb, "stop", json!({"repair": repair})).await?;
    first.set_boot_delay(Duration::from_secs(3600));
    pool.edit(json!({"maintenance": {"reboot": "k1"}})).await?;
    time_out_once_silent(sb, &pool, "stop-1").await?;
    let failed = in_phase(sb, "stop-1", "Failed").await?;
    ensure!(failed["status"]["attempts"][0]["rebootKind"] == "Pod");
    in_phase(sb, "stop-1", "Succeeded").await?;
    ensure!(
        first.power_log() == [PowerAction::PowerOff, PowerAction::Delete],
        "{:?}",
        first.power_log()
    );

    keep_their_boots(std::slice::from_ref(&second), &[1]).await?;
    let stall = sb
        .wait_for_condition("nodeset", "stop", "Stalled", "True")
        .await?;
    assert_mentions(stall, &["MaintenanceStopped", "node stop-1"]);
    pool.edit(json!({"repair": {"rebootTimeout": "60s"}}))
        .await?;
    annotate(
        sb,
        "noderepair",
        &text(&failed["metadata"]["name"]),
        CANCEL,
        "understood",
    )
    .await?;
    ends(sb, "stop-2", "Succeeded").await.map(drop)
}

async fn a_blocked_drain_is_undone_when_its_window_closes(sb: &Sandbox) -> Result<()> {
    let (pool, [machine]) = Pool::start(sb, "window", no_provider(window(6))).await?;
    sb.apply(Workload::deployment("pinned", 1).require_node("window-1"))
        .await?;
    sb.apply(budget_min_available("pinned", 1)).await?;
    sb.wait_for("pdb", "pinned", "/status/currentHealthy", 1)
        .await?;
    pool.edit(json!({"maintenance": {"reboot": "k1"}})).await?;
    gives_reason(sb, "window-1", "OutsideWindow").await?;
    assert_mentions(
        &pool.status().await?["maintenance"]["progress"],
        &["0 of 1, next window ", " UTC"],
    );

    pool.edit(window(-1)).await?;
    gives_reason(sb, "window-1", "BudgetExhausted").await?;
    pool.edit(window(6)).await?;
    says(sb, "window-1", "Postponed", "PodDisruptionBudget").await?;
    gives_reason(sb, "window-1", "OutsideWindow").await?;
    ensure!(is_restored(sb, "window-1").await?);

    let mistyped = json!([{"start": "00:00", "duration": "24h", "timeZone": "Europe/Berln"}]);
    pool.edit(json!({"maintenance": {"windows": mistyped}}))
        .await?;
    let unready = sb
        .wait_for_condition("nodeset", "window", "Ready", "False")
        .await?;
    assert_mentions(unready, &["Europe/Berln"]);
    gives_reason(sb, "window-1", "WindowInvalid").await?;

    // A person's reboot needs no window, and is the one that the node was owed.
    sb.delete("deployment", "pinned").await?;
    sb.apply(manual("window-1", json!({"steps": ["Reboot"]})))
        .await?;
    in_phase(sb, "window-1", "Succeeded").await?;
    pool.edit(window(-1)).await?;
    progresses_to(sb, "window", "1 of 1").await?;
    keep_their_boots(&[machine], &[2]).await
}

async fn a_condition_on_every_node_opens_no_breaker_and_causes_no_loop(sb: &Sandbox) -> Result<()> {
    let rules = json!([{"type": "RebootRequired", "statuses": ["True"]}]);
    let spec =
        no_provider(json!({"limits": {"maxUnhealthy": 1}, "maintenance": {"conditions": rules}}));
    let (_, machines) = Pool::start::<2>(sb, "asks", spec).await?;
    machines[0].set_lasting_condition("RebootRequired", "True");
    machines[1].set_condition("RebootRequired", "True");
    for node in ["asks-1", "asks-2"] {
        ends(sb, node, "Succeeded").await?;
    }
    keep_their_boots(&machines, &[2, 2]).await?;
    let done = sb
        .wait_for_condition("nodeset", "asks", "Maintained", "True")
        .await?;
    assert_mentions(done, &["RebootRequired on asks-1"]);

    sb.wait_for(
        "node",
        "asks-2",
        "/metadata/annotations/noderepair.dev~1maintenance",
        Value::Null,
    )
    .await?;
    machines[1].set_condition("RebootRequired", "True");
    eventually(
        "a new request is met",
        async || Ok(machines[1].boots() == 3),
    )
    .await
}

async fn planned_work_gives_way_to_an_unhealthy_node(sb: &Sandbox) -> Result<()> {
    let (pool, [_, sick]) = Pool::start(sb, "yield", json!({})).await?;
    sb.apply(Workload::bare_pod("blocker").require_node("yield-1"))
        .await?;
    sb.wait_for_pods("blocker", 1).await?;
    pool.edit(json!({"maintenance": {"reboot": "k1"}})).await?;
    gives_reason(sb, "yield-1", "PodBlocksDrain").await?;
    sick.set_condition("Ready", "False");
    says(sb, "yield-1", "Postponed", "yield-2").await?;
    ensure!(in_phase(sb, "yield-2", "Succeeded").await?["spec"]["trigger"] == "Health");
    sb.delete("pod", "blocker").await?;
    progresses_to(sb, "yield", "2 of 2").await?;
    ensure!(sick.boots() == 2);
    Ok(())
}

async fn the_provider_takes_over_from_a_pod_that_never_ran(sb: &Sandbox) -> Result<()> {
    let spec = json!({"repair": {"softReboot": "Pod"}});
    let (_, [full, dead]) = Pool::start(sb, "over", spec).await?;
    full.set_rejects_reboot_pods(true);
    sb.apply(manual("over-1", json!({"steps": ["Reboot"]})))
        .await?;
    dead.hang();
    for (machine, action) in [(full, PowerAction::Reboot), (dead, PowerAction::Reset)] {
        ends(sb, machine.name(), "Succeeded").await?;
        ensure!(machine.power_log() == [action] && machine.ended_pods().is_empty());
    }
    assert_mentions(
        event(sb, "over-1", "RebootPodFailed").await?,
        &["OutOfpods"],
    );
    Ok(())
}

async fn a_person_fences_and_restarts_a_node_with_no_provider(sb: &Sandbox) -> Result<()> {
    let (_, [machine]) = Pool::start(sb, "hand", no_provider(json!({}))).await?;
    sb.apply(Workload::stateful_set("db", 1).require_node("hand-1"))
        .await?;
    sb.wait_for_pods("db", 1).await?;
    let uid = sb.get("node", "hand-1").await?["metadata"]["uid"].take();
    machine.power(PowerAction::PowerOff);
    says(sb, "hand-1", "RebootNeeded", "--steps PowerCycle").await?;

    sb.apply(manual("hand-1", json!({"steps": ["PowerCycle"]})))
        .await?;
    gives_reason(sb, "hand-1", "FenceNeeded").await?;
    ensure!(sb.get("pod", "db-0").await?["spec"]["nodeName"] == "hand-1");
    sb.patch(
        "noderepair",
        "hand-1",
        json!({"spec": {"assumePoweredOff": true}}),
    )
    .await?;
    sb.wait_for_condition("noderepair", "hand-1", "PodsReleased", "True")
        .await?;
    ensure!(has_taint(
        &sb.get("node", "hand-1").await?,
        "node.kubernetes.io/out-of-service"
    ));

    machine.power(PowerAction::PowerOn);
    sb.wait_for("noderepair", "hand-1", "/status/phase", "Succeeded")
        .await?;
    ensure!(
        is_restored(sb, "hand-1").await?
            && sb.get("node", "hand-1").await?["metadata"]["uid"] == uid
    );
    keep_their_boots(&[machine], &[2]).await
}

async fn a_machine_that_a_person_restarts_is_not_rebooted_as_it_comes_up(
    sb: &Sandbox,
) -> Result<()> {
    let (_, [machine]) = Pool::start(sb, "slow", no_provider(json!({}))).await?;
    machine.power(PowerAction::PowerOff);
    gives_reason(sb, "slow-1", "RebootNeeded").await?;
    machine.set_lasting_condition("Ready", "False");
    machine.power(PowerAction::PowerOn);
    says(sb, "slow-1", "AwaitingReboot", "reports again").await?;
    machine.set_lasting_condition("Ready", "True");
    ends(sb, "slow-1", "Cancelled").await?;
    keep_their_boots(&[machine], &[2]).await
}

async fn a_rule_that_replaces_a_node_that_did_not_come_back_stops_the_roll(
    sb: &Sandbox,
) -> Result<()> {
    let rule =
        json!({"type": "RebootRequired", "statuses": ["True"], "steps": ["Reboot", "Replace"]});
    let spec = json!({"maintenance": {"conditions": [rule]}});
    let (pool, [machine, _]) = Pool::start(sb, "lost", spec).await?;
    machine.set_boot_delay(Duration::from_secs(3600));
    machine.set_condition("RebootRequired", "True");
    time_out_once_silent(sb, &pool, "lost-1").await?;
    says(sb, "lost-1", "StepsExhausted", "has joined").await?;
    let stall = sb
        .wait_for_condition("nodeset", "lost", "Stalled", "True")
        .await?;
    assert_mentions(stall, &["MaintenanceStopped"]);
    Ok(())
}

async fn a_node_that_is_drained_for_work_may_be_off(sb: &Sandbox) -> Result<()> {
    let spec = json!({"health": {"conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": "1h"}]}});
    let (pool, [machine]) = Pool::start(sb, "disk", spec).await?;
    sb.apply(manual("disk-1", json!({"steps": ["Drain"]})))
        .await?;
    in_phase(sb, "disk-1", "Drained").await?;
    machine.power(PowerAction::PowerOff);
    let set = sb
        .wait_for("nodeset", "disk", "/status/readyNodes", 0)
        .await?;
    ensure!(set["status"]["unhealthyNodes"] == 0, "{}", set["status"]);

    annotate(sb, "noderepair", "disk-1", CANCEL, "done").await?;
    gives_reason(sb, "disk-1", "NodeNotReady").await?;
    ensure!(!is_restored(sb, "disk-1").await?);
    eventually("it counts again", async || {
        Ok(pool.status().await?["unhealthyNodes"] == 1)
    })
    .await?;
    machine.power(PowerAction::PowerOn);
    ends(sb, "disk-1", "Cancelled").await?;
    ensure!(is_restored(sb, "disk-1").await?);
    Ok(())
}

async fn so_may_a_sick_node_that_a_person_has_drained(sb: &Sandbox) -> Result<()> {
    let rules = json!([
        {"type": "Ready", "statuses": ["Unknown"], "for": "1h"},
        {"type": "DiskFailing", "statuses": ["True"], "for": "1s"},
    ]);
    let spec = json!({"health": {"conditions": rules}, "repair": {"steps": ["Replace"], "approval": ["Replace"]}});
    let (pool, [machine]) = Pool::start(sb, "sick", spec).await?;
    machine.set_condition("DiskFailing", "True");
    gives_reason(sb, "sick-1", "AwaitingApproval").await?;
    sb.apply(manual("sick-1", json!({"steps": ["Drain"]})))
        .await?;
    says(sb, "sick-1", "Superseded", "for work").await?;
    machine.power(PowerAction::PowerOff);
    sb.wait_for("nodeset", "sick", "/status/readyNodes", 0)
        .await?;
    ensure!(pool.status().await?["unhealthyNodes"] == 0);
    annotate(sb, "noderepair", "sick-1", CANCEL, "done").await?;
    gives_reason(sb, "sick-1", "NodeNotReady").await.map(drop)
}

async fn a_planned_reboot_that_a_person_carries_out_is_seen_through(sb: &Sandbox) -> Result<()> {
    let patient = json!({"conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": "1h"}]});
    let (pool, [machine]) =
        Pool::start(sb, "help", no_provider(json!({"health": patient}))).await?;
    machine.set_rejects_reboot_pods(true);
    pool.edit(json!({"maintenance": {"reboot": "k1"}})).await?;
    gives_reason(sb, "help-1", "RebootNeeded").await?;
    machine.power(PowerAction::PowerOff);
    sb.wait_for("nodeset", "help", "/status/readyNodes", 0)
        .await?;
    machine.power(PowerAction::PowerOn);
    ends(sb, "help-1", "Succeeded").await?;
    ensure!(repairs_of(sb, "help-1").await?.len() == 1);
    Ok(())
}

async fn a_rollout_waits_for_its_window(sb: &Sandbox) -> Result<()> {
    let mut spec = window(6);
    spec["rollout"] = json!({"strategy": "Rolling", "replaceAdopted": true});
    let (pool, [_]) = Pool::start(sb, "image", spec).await?;
    gives_reason(sb, "image-1", "OutsideWindow").await?;
    pool.ensure_launches(0)?;
    pool.edit(window(-1)).await?;
    pool.launch(0).await.map(drop)
}

/// Runs the reporter with the token that a pod on its node would have.
async fn the_reporter_sets_its_own_nodes_condition_and_no_other(sb: &Sandbox) -> Result<()> {
    sb.add_nodes(["reporter-1", "reporter-2"].map(NodeSpec::new))
        .await?;
    let manifests = std::fs::read_to_string(deploy("reboot-required.yaml"))?;
    sb.apply(manifests.replace("kubernetes.io/os: linux", "pool: none"))
        .await?;
    let request = "create token noderepair-reboot-required -n noderepair-reboot --bound-object-kind=Node --bound-object-name=reporter-1";
    let token = sb.kubectl(&Vec::from_iter(request.split(' '))).await?;
    let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(sb.kubeconfig())?)?;
    config["users"][0]["user"] = json!({"token": token.trim()});
    let root = tempfile::tempdir()?;
    let kubeconfig = root.path().join("kubeconfig");
    std::fs::write(&kubeconfig, config.to_string())?;
    let config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(&kubeconfig)?, &Default::default())
            .await?;
    let nodes = Api::<Node>::all(Client::try_from(config)?);

    let required =
        json!({"status": {"conditions": [{"type": "RebootRequired", "status": "True"}]}});
    for (node, patch, refusal) in [
        ("reporter-2", required, "only on the node"),
        (
            "reporter-1",
            json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
            "only the condition",
        ),
        (
            "reporter-1",
            json!({"metadata": {"labels": {"pool": "other"}}}),
            "only the condition",
        ),
        (
            "reporter-1",
            json!({"status": {"nodeInfo": {"bootID": "other"}}}),
            "only the condition",
        ),
    ] {
        eventually(&format!("{patch} on {node} to be refused"), async || {
            let dry_run = PatchParams::default().dry_run();
            let answer = nodes
                .patch_status(node, &dry_run, &Patch::Strategic(&patch))
                .await;
            ensure!(
                answer
                    .as_ref()
                    .is_err_and(|it| it.to_string().contains(refusal)),
                "{answer:?}"
            );
            Ok(())
        })
        .await?;
    }

    std::fs::create_dir(root.path().join("run"))?;
    let _reporter = Command::new(cli::binary().await?)
        .env_clear()
        .env("KUBECONFIG", &kubeconfig)
        .args([
            "report-reboot-required",
            "--node-name=reporter-1",
            "--interval=1s",
            "--host-root",
        ])
        .arg(root.path())
        .kill_on_drop(true)
        .spawn()?;
    sb.wait_for_condition("node", "reporter-1", "RebootRequired", "False")
        .await?;
    std::fs::write(root.path().join("run/reboot-required"), "")?;
    sb.wait_for_condition("node", "reporter-1", "RebootRequired", "True")
        .await
        .map(drop)
}

#[tokio::test]
async fn planned_work_is_done_safely_with_or_without_a_provider() -> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            a_roll_reboots_each_node_once_whatever_is_forgotten(sb),
            a_node_that_does_not_come_back_stops_the_roll_even_once_replaced(sb),
            a_blocked_drain_is_undone_when_its_window_closes(sb),
            a_condition_on_every_node_opens_no_breaker_and_causes_no_loop(sb),
            planned_work_gives_way_to_an_unhealthy_node(sb),
            the_provider_takes_over_from_a_pod_that_never_ran(sb),
            a_person_fences_and_restarts_a_node_with_no_provider(sb),
            a_node_that_is_drained_for_work_may_be_off(sb),
            so_may_a_sick_node_that_a_person_has_drained(sb),
            a_planned_reboot_that_a_person_carries_out_is_seen_through(sb),
            a_rollout_waits_for_its_window(sb),
            a_machine_that_a_person_restarts_is_not_rebooted_as_it_comes_up(sb),
            a_rule_that_replaces_a_node_that_did_not_come_back_stops_the_roll(sb),
            the_reporter_sets_its_own_nodes_condition_and_no_other(sb),
        )
        .await?;
        cli::says(sb, "status", 3, &["Maintenance of roll: 2 of 2"])
            .await
            .map(drop)
    };
    Sandbox::builder()
        .operator_args(REBOOT_PODS)
        .run(test)
        .await
}

#[tokio::test]
async fn the_control_plane_is_rebooted_one_at_a_time_with_etcds_leader_last() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.etcd().move_leader("cp-1").await?;
        let spec = json!({"repair": {"steps": ["Reboot"]}, "limits": {"maxConcurrent": {"live": 3}}, "maintenance": {"reboot": "k1"}});
        apply_ready(sb, servers(no_provider(spec))).await?;
        let mut free_from = String::new();
        for node in ["cp-2", "cp-3", "cp-1"] {
            let repair = in_phase(sb, node, "Succeeded").await?;
            let started_at = text(&repair["status"]["attempts"][0]["startedAt"]);
            ensure!(
                free_from <= started_at,
                "{node} began at {started_at}, before {free_from}"
            );
            free_from = text(&repair["status"]["finishedAt"]);
            ensure!(
                sb.machine(node)?.boots() == 2
                    && condition(&repair, "Rebooted")["status"] == "True"
            );
            ensure!(repairs_of(sb, node).await?.len() == 1);
        }
        Ok(())
    };
    let sandbox = Sandbox::builder()
        .control_plane(3)
        .node_grace(Duration::from_secs(20));
    sandbox.operator_args(REBOOT_PODS).run(test).await
}
