//! Whether memory grows with the number of repairs that are over.

use std::time::{Duration, Instant};

use anyhow::Result;
use noderepair_sandbox::{Sandbox, worker_set};
use serde_json::json;

use crate::meter::Meter;
use crate::recording::Recording;
use crate::report;
use crate::stage;

const NODES: usize = 20;
const IN_A_ROW: usize = 500;
/// The history of 100 repairs is full from here on, and pruning has begun.
const WARM: usize = 200;

pub async fn measure() -> Result<()> {
    report::heading("500 nodes fail, and are rebooted, one after another");
    let measure = async |sb: &Sandbox| {
        sb.cloud().set_action_delay(Duration::ZERO);
        let mut health = stage::health(Duration::ZERO, Duration::ZERO);
        health["conditions"][0]["for"] = json!("1ms");
        let repair = json!({"steps": ["Reboot"], "relapseWindow": "0s"});
        sb.apply(worker_set(json!({"health": health, "repair": repair})))
            .await?;
        let operator = stage::direct_operator(sb).await?;
        stage::until_set_is_ready(sb).await?;
        let meter = Meter::of(&operator)?;
        let mut repairs = Recording::repairs(sb).await?;
        let (started, mut warm) = (Instant::now(), 0.0);
        for count in 1..=IN_A_ROW {
            let machine = sb.machine(&format!("worker-{}", count % NODES + 1))?;
            machine.set_boot_delay(Duration::ZERO);
            machine.set_condition("Ready", "False");
            repairs.until_phase(machine.name(), "Succeeded").await?;
            if count % 100 == 0 {
                let resident = meter.resident_mebibytes()?;
                report::figure(&format!("memory after {count}"), resident, "MiB");
                warm = if count == WARM { resident } else { warm };
            }
        }
        let growth = meter.resident_mebibytes()? - warm;
        report::judged("growth since the 200th", growth, "MiB", 1.0);
        report::figure("in all", started.elapsed().as_secs_f64(), "s");
        Ok(())
    };
    stage::calm_cluster().workers(NODES).run(measure).await
}
