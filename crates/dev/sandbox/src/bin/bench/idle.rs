//! What the operator does while nothing happens.

use std::time::{Duration, Instant};

use anyhow::Result;
use noderepair_sandbox::{Operator, Sandbox, worker_set};
use serde_json::json;
use tokio::time::sleep;

use crate::meter::Meter;
use crate::report;
use crate::stage;

const NODES: usize = 50;

pub async fn measure(period: Duration) -> Result<()> {
    let minutes = period.as_secs() / 60;
    report::heading(format_args!(
        "Idle for {minutes} minutes, with {NODES} nodes"
    ));
    let measure = async |sb: &Sandbox| {
        sb.apply(worker_set(json!({"replicas": NODES}))).await?;
        let operator = stage::proxied_operator(sb).await?;
        stage::until_set_is_ready(sb).await?;
        let meter = Meter::of(&operator)?;
        let (cpu, at_start) = (meter.cpu()?, sb.cloud().calls("*").len());
        count_writes(&operator, period).await?;
        report::figure("cloud calls at start-up", at_start as f64, "");
        let calls = sb.cloud().calls("*").len() - at_start;
        report::figure("cloud calls since", calls as f64, "");
        let hourly = calls as f64 * 60.0 / minutes as f64;
        report::judged("  an hour", hourly, "", 60.0);
        let busy = meter.cpu()?.saturating_sub(cpu).div_duration_f64(period);
        report::figure("CPU", busy * 1000.0, "millicores");
        report::figure("peak memory", meter.peak_mebibytes()?, "MiB");
        Ok(())
    };
    stage::calm_cluster().workers(NODES).run(measure).await
}

pub async fn count_writes(operator: &Operator, period: Duration) -> Result<()> {
    // Starting up is not idling: each set's check rehearses a launch with dry runs.
    sleep(Duration::from_secs(3)).await;
    let since = Instant::now();
    sleep(period).await;
    let requests = stage::requests(operator, since);
    let writes: Vec<_> = requests.iter().filter(|it| it.matches("WRITE")).collect();
    let what = format!(
        "writes but the Lease's in {} idle seconds",
        period.as_secs()
    );
    report::judged(&what, writes.len() as f64, "", 0.0);
    writes.iter().for_each(|write| println!("    {write}"));
    Ok(())
}
