//! A rolling reboot, at two sizes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use noderepair_sandbox::worker_set;
use serde_json::json;

use crate::meter::Meter;
use crate::recording::Recording;
use crate::report;
use crate::stage;

const SECOND: Duration = Duration::from_secs(1);
/// 5% at a time.
const WAVES: u32 = 20;

pub async fn measure() -> Result<()> {
    let (small, large) = (roll(100).await?, roll(1000).await?);
    report::heading("From 100 to 1,000 nodes");
    for (what, small, large) in [
        ("overhead grows", small.0, large.0),
        ("requests grow", small.1, large.1),
    ] {
        report::judged(&format!("a node's {what}"), large / small, "times", 1.25);
    }
    Ok(())
}

/// Gives the seconds of overhead and the requests, for each node.
async fn roll(nodes: usize) -> Result<(f64, f64)> {
    report::heading(format_args!(
        "A rolling reboot of {nodes} nodes, 5% at a time"
    ));
    let sb = &stage::calm_cluster().workers(nodes).start().await?;
    // An hour's allowance lasts for about 900 reboots, which take minutes here and hours in life.
    sb.cloud().lift_rate_limit();
    sb.apply(worker_set(json!({
        "health": stage::health(Duration::from_secs(3600), SECOND),
        "limits": {"maxConcurrent": {"live": "5%"}},
    })))
    .await?;
    let operator = stage::proxied_operator(sb).await?;
    stage::until_set_is_ready(sb).await?;
    let (meter, mut repairs) = (Meter::of(&operator)?, Recording::repairs(sb).await?);

    let (started, cpu) = (Instant::now(), meter.cpu()?);
    let order = json!({"spec": {"maintenance": {"reboot": "now"}}});
    sb.patch("nodeset", "workers", order).await?;
    let mut rebooted = HashSet::new();
    let ended = repairs.until("every node to be rebooted", |repair| {
        rebooted.extend((repair.phase() == "Succeeded").then(|| repair.node().to_owned()));
        rebooted.len() == nodes
    });
    let took = ended.await?.at - started;

    stage::until_quiet(&operator).await?;
    // Each wave takes the cloud's action, a boot and `stableFor`.
    let own = (sb.cloud().action_delay() + 2 * SECOND) * WAVES;
    let each = |total: f64| total / nodes as f64;
    let overhead = each(took.saturating_sub(own).as_secs_f64());
    let requests = each(stage::requests(&operator, started).len() as f64);
    let cpu = each(meter.cpu()?.saturating_sub(cpu).as_secs_f64());
    report::figure("in all", took.as_secs_f64(), "s");
    report::figure("overhead for each node", overhead, "s");
    report::figure("API requests for each node", requests, "");
    report::figure("CPU time for each node", cpu, "s");
    report::figure("peak memory", meter.peak_mebibytes()?, "MiB");
    Ok((overhead, requests))
}
