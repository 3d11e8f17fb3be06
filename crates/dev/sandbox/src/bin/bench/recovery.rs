//! How soon the workload of a machine that has lost its power is back, with `health.poweredOffFor`.

use std::time::{Duration, Instant};

use anyhow::Result;
use noderepair_sandbox::{PowerAction, Sandbox, Workload, eventually, worker_set};
use serde_json::json;

use crate::recording::Recording;
use crate::report;
use crate::stage;

pub async fn measure(rounds: usize) -> Result<()> {
    for others in [0, 5000] {
        report::heading(format_args!(
            "A StatefulSet's machine is off, among {others} other nodes"
        ));
        let measure = async |sb: &Sandbox| {
            stage::add_bare_nodes(sb, 0..others).await?;
            let mut health = stage::health(Duration::from_secs(300), Duration::from_secs(1));
            health["poweredOffFor"] = "0s".into();
            // The pod may return to a node, whose second failure would otherwise lead to a Replace.
            sb.apply(worker_set(
                json!({"health": health, "repair": {"relapseWindow": "0s"}}),
            ))
            .await?;
            stage::direct_operator(sb).await?;
            stage::until_set_is_ready(sb).await?;
            // Only the real workers are in this zone, and only they could start the pod.
            let zone = json!({"topology.kubernetes.io/zone": "fsn1"});
            sb.apply(Workload::stateful_set("db", 1).pod_spec("nodeSelector", zone))
                .await?;
            // The API server holds up the first objects of a kind that is less than five seconds old.
            tokio::time::sleep(Duration::from_secs(5)).await;
            let mut times = Vec::new();
            for _ in 0..rounds {
                times.push(recover(sb).await?);
            }
            report::timing(
                "from Ready turning Unknown to the pod being scheduled",
                &times,
            );
            report::judged("  the slowest", report::slowest(&times), "s", 1.0);
            Ok(())
        };
        stage::calm_cluster()
            .workers(rounds + 2)
            .run(measure)
            .await?;
    }
    Ok(())
}

async fn recover(sb: &Sandbox) -> Result<Duration> {
    let node = sb.wait_for_pods("db", 1).await?.concat();
    let machine = sb.machine(&node)?;
    machine.power(PowerAction::PowerOff);
    eventually("it is off", async || Ok(!machine.is_on())).await?;
    let (mut pods, mut repairs) = (Recording::pods(sb).await?, Recording::repairs(sb).await?);

    let started = Instant::now();
    stage::set_ready(sb, &node, "Unknown").await?;
    let moved = pods.until("the pod to move", |pod| !["", &node].contains(&pod.node()));
    let took = moved.await?.at - started;
    repairs.until_phase(&node, "Succeeded").await?;
    Ok(took)
}
