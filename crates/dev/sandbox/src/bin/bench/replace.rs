//! The time that the operator adds between a machine's own steps.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{Sandbox, Workload, worker_set};
use serde_json::json;

use crate::recording::Recording;
use crate::report;
use crate::stage;

/// How long each of the cloud's actions, a boot and `stableFor` take.
const STEP: Duration = Duration::from_secs(1);

/// From the provider's first answer that a dead node is off, to its StatefulSet's next pod.
pub async fn release(rounds: usize) -> Result<()> {
    report::heading("Release a fenced node's StatefulSet pod");
    let measure = async |sb: &Sandbox| {
        let health = stage::health(Duration::from_secs(3600), STEP);
        sb.apply(worker_set(json!({"health": health}))).await?;
        stage::direct_operator(sb).await?;
        sb.apply(Workload::stateful_set("db", 1)).await?;
        let (mut created, mut running) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            let (to_created, to_running) = release_once(sb).await?;
            created.push(to_created);
            running.push(to_running);
        }
        report::timing("from a confirmed power-off to the new pod", &created);
        report::timing("to that pod running", &running);
        let slowest = report::slowest(&running);
        report::judged("  the slowest", slowest, "s", 1.0);
        Ok(())
    };
    let cluster = Sandbox::builder()
        .fresh()
        .without_operator()
        .workers(rounds + 2);
    cluster.run(measure).await
}

async fn release_once(sb: &Sandbox) -> Result<(Duration, Duration)> {
    let node = sb.wait_for_pods("db", 1).await?.concat();
    let old = sb.get("pod", "db-0").await?["metadata"]["uid"].clone();
    let machine = sb.machine(&node)?;
    machine.hang();
    sb.wait_for_condition("node", &node, "Ready", "Unknown")
        .await?;
    let mut pods = Recording::pods(sb).await?;
    let mut repairs = Recording::repairs(sb).await?;
    sb.apply(stage::repair(&node, "Remove")).await?;
    let deleted = pods.until("the old pod to go", |pod| pod.deleted).await?;
    let created = pods.until("a new pod", |pod| pod.object["metadata"]["uid"] != old);
    let created = created.await?;
    let running = pods.until("it to run", |pod| pod.phase() == "Running");
    let running = running.await?;
    repairs.until_phase(&node, "Succeeded").await?;

    // The first look at the machine after its power went is the one that confirms.
    let server = format!("/servers/{}", machine.id());
    let orders = sb.cloud().calls(&format!("POST {server}/actions/poweroff"));
    let off = orders.first().context("nothing was powered off")?.at + sb.cloud().action_delay();
    let looks = sb.cloud().calls(&format!("GET {server}"));
    let mut looks = looks.iter().map(|call| call.at);
    let confirmed = looks.find(|at| (off..deleted.at).contains(at));
    let confirmed = confirmed.context("the pod went before the power-off was confirmed")?;
    Ok((created.at - confirmed, running.at - confirmed))
}

/// From creating the NodeRepair of a live node with pods to Succeeded.
pub async fn overhead(rounds: usize) -> Result<()> {
    // One after another: create, boot, stay healthy, power off, delete.
    const MACHINES_OWN: Duration = STEP.saturating_mul(5);
    report::heading("Replace a live node that runs 10 pods");
    let measure = async |sb: &Sandbox| {
        sb.cloud().set_action_delay(STEP);
        sb.cloud().set_launch_boot_delay(STEP);
        let health = stage::health(Duration::from_secs(3600), STEP);
        sb.apply(worker_set(json!({"health": health}))).await?;
        stage::direct_operator(sb).await?;
        stage::until_set_is_ready(sb).await?;
        let mut repairs = Recording::repairs(sb).await?;
        let mut totals = Vec::new();
        for round in 1..=rounds {
            let (node, app) = (format!("worker-{round}"), format!("web-{round}"));
            sb.apply(Workload::deployment(&app, 10).prefer_node(&node))
                .await?;
            let nodes = sb.wait_for_pods(&app, 10).await?;
            ensure!(nodes.iter().all(|it| *it == node), "pods went to {nodes:?}");
            let started = Instant::now();
            sb.apply(stage::repair(&node, "Replace")).await?;
            totals.push(repairs.until_phase(&node, "Succeeded").await? - started);
            sb.delete("deployment", &app).await?;
        }
        let total = report::timing("in all", &totals);
        let own = MACHINES_OWN.as_secs_f64();
        report::figure("the machines' own time, and stableFor", own, "s");
        report::judged("added", total - own, "s", 2.0);
        Ok(())
    };
    stage::calm_cluster().workers(rounds + 1).run(measure).await
}
