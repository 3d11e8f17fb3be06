//! What it costs to watch many nodes, and how soon a failure among them gets its repair.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use noderepair_sandbox::{Operator, Sandbox, eventually, worker_set};
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::meter::Meter;
use crate::recording::{Recording, Sighting};
use crate::report;
use crate::{idle, stage};

const REPORTS: usize = 500;
/// What 5,000 kubelets send, each reporting every five minutes.
const REPORTS_A_SECOND: u32 = 17;
const FAILURES: usize = 10;
const PATIENCE: Duration = Duration::from_secs(3);
/// One start can cost a third more CPU than the next, so the median counts.
const START_UPS: usize = 5;
const CHANGES: usize = 100;

struct Cost {
    peak_mebibytes: f64,
    cpu: Duration,
    per_report: Duration,
    per_change: Duration,
    draining: Duration,
}

pub async fn measure() -> Result<()> {
    let (small, large) = (at_size(500).await?, at_size(5000).await?);
    report::heading("From 500 to 5,000 nodes");
    let memory = large.peak_mebibytes / small.peak_mebibytes;
    report::judged("memory grows", memory, "times", 10.0);
    let cpu = large.cpu.div_duration_f64(small.cpu);
    report::judged("CPU time grows", cpu, "times", 10.0);
    for (what, small, large) in [
        (
            "work for one status report",
            small.per_report,
            large.per_report,
        ),
        (
            "work for one changed Node",
            small.per_change,
            large.per_change,
        ),
        ("time for the 10 drains", small.draining, large.draining),
    ] {
        // Two runs at one size differ by up to a quarter.
        let what = format!("the {what} grows");
        let growth = large.div_duration_f64(small);
        report::judged(&what, growth, "times", 1.25);
    }
    Ok(())
}

async fn at_size(nodes: usize) -> Result<Cost> {
    report::heading(format_args!("{nodes} Nodes of 50 images each"));
    let sb = &stage::calm_cluster().start().await?;
    stage::add_bare_nodes(sb, 0..nodes).await?;
    let set = worker_set(json!({
        // Opens repairs and plans them. Carrying them out is counted apart.
        "mode": "Observe",
        "replicas": nodes,
        "health": stage::health(PATIENCE, Duration::from_secs(60)),
        "repair": {"steps": ["Drain"]},
    }));
    let start = async || {
        sb.apply(&set).await?;
        let operator = stage::direct_operator(sb).await?;
        stage::until_set_is_ready(sb).await?;
        let cpu = Meter::of(&operator)?.cpu()?;
        anyhow::Ok((operator, cpu))
    };
    let mut start_ups = Vec::new();
    for _ in 1..START_UPS {
        let (operator, cpu) = start().await?;
        start_ups.push(cpu);
        operator.terminate().await?;
        sb.delete("nodeset", "workers").await?;
    }
    let (operator, last_start_up) = start().await?;
    start_ups.push(last_start_up);
    let meter = Meter::of(&operator)?;

    let report = async |index| stage::set_ready(sb, &stage::bare_node_name(index), "True").await;
    let per_report = cost_of_each(&meter, REPORTS, report).await?;
    let delays = fail_nodes(sb).await?;
    let (peak_mebibytes, cpu) = (meter.peak_mebibytes()?, meter.cpu()?);
    let relabel = async |index| {
        let patch = json!({"metadata": {"labels": {"changed": "yes"}}});
        let node = stage::bare_node_name(FAILURES + index);
        sb.patch("node", &node, patch).await
    };
    let per_change = cost_of_each(&meter, CHANGES, relabel).await?;

    let memory = 36.0;
    report::judged("peak memory", peak_mebibytes, "MiB", memory);
    let start_up = Duration::from_secs_f64(report::timing("CPU time to start", &start_ups));
    let cpu = cpu.saturating_sub(last_start_up) + start_up;
    report::judged("CPU time, with that", cpu.as_secs_f64(), "s", 0.6);
    let milliseconds = |time: Duration| time.as_secs_f64() * 1000.0;
    report::figure("CPU for one status report", milliseconds(per_report), "ms");
    report::figure("CPU for one changed Node", milliseconds(per_change), "ms");
    report::timing("from a node's deadline to its repair", &delays);
    let slowest = report::slowest(&delays);
    report::judged("  the slowest", slowest, "s", 0.1);
    let draining = drain_failed_nodes(sb, &meter).await?;
    operator.terminate().await?;

    let operator = stage::proxied_operator(sb).await?;
    idle::count_writes(&operator, Duration::from_secs(15)).await?;
    let relisted = peak_after_outage(&operator).await?;
    report::figure(
        "peak memory if an outage forces a new list",
        relisted,
        "MiB",
    );
    Ok(Cost {
        peak_mebibytes,
        cpu,
        per_report,
        per_change,
        draining,
    })
}

/// The old cache stands until the new list is whole, which sets the chart's memory limit.
async fn peak_after_outage(operator: &Operator) -> Result<f64> {
    operator.proxy().go_down();
    let unready = async || Ok(operator.http_get("/readyz").await?.0 != 200);
    eventually("the operator notices", unready).await?;
    // Long enough for every watch to have failed.
    sleep(Duration::from_secs(1)).await;
    operator.proxy().come_back();
    operator.wait_until_ready().await?;
    Meter::of(operator)?.peak_mebibytes()
}

async fn cost_of_each(
    meter: &Meter,
    count: usize,
    change: impl AsyncFn(usize) -> Result<()>,
) -> Result<Duration> {
    let mut pace = interval(Duration::from_secs(1) / REPORTS_A_SECOND);
    let before = meter.cpu()?;
    for index in 0..count {
        pace.tick().await;
        change(index).await?;
    }
    pace.tick().await;
    Ok(meter.cpu()?.saturating_sub(before) / u32::try_from(count)?)
}

/// A deadline is counted from before the failure is even sent, so each delay is an upper bound.
async fn fail_nodes(sb: &Sandbox) -> Result<Vec<Duration>> {
    let mut repairs = Recording::repairs(sb).await?;
    let mut deadlines = HashMap::new();
    let mut pace = interval(Duration::from_secs(1));
    for index in 0..FAILURES {
        pace.tick().await;
        deadlines.insert(stage::bare_node_name(index), Instant::now() + PATIENCE);
        stage::set_ready(sb, &stage::bare_node_name(index), "Unknown").await?;
    }
    let mut delays = Vec::new();
    let note_delay = |repair: &Sighting| {
        if let Some(deadline) = deadlines.remove(repair.node()) {
            delays.push(repair.at.checked_duration_since(deadline));
        }
    };
    until_all_are(&mut repairs, "Planned", note_delay).await?;
    let delays: Option<_> = delays.into_iter().collect();
    delays.context("a repair was opened before its deadline")
}

async fn drain_failed_nodes(sb: &Sandbox, meter: &Meter) -> Result<Duration> {
    let mut repairs = Recording::repairs(sb).await?;
    let (started, before) = (Instant::now(), meter.cpu()?);
    sb.patch("nodeset", "workers", json!({"spec": {"mode": "Active"}}))
        .await?;
    let mut ended = started;
    until_all_are(&mut repairs, "Drained", |repair| ended = repair.at).await?;
    let (took, cpu) = (ended - started, meter.cpu()?.saturating_sub(before));
    report::figure(
        "once Active, draining the 10 nodes",
        took.as_secs_f64(),
        "s",
    );
    report::figure("  CPU time", cpu.as_secs_f64(), "s");
    Ok(took)
}

async fn until_all_are(
    repairs: &mut Recording,
    phase: &str,
    mut note: impl FnMut(&Sighting),
) -> Result<()> {
    let mut nodes = HashSet::new();
    let all = |repair: &Sighting| {
        note(repair);
        nodes.extend((repair.phase() == phase).then(|| repair.node().to_owned()));
        nodes.len() == FAILURES
    };
    let what = format!("every failed node's repair to be {phase}");
    repairs.until(&what, all).await?;
    // What follows from the last one counts too.
    sleep(Duration::from_secs(1)).await;
    Ok(())
}
