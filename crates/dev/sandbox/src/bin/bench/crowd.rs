//! Many repairs at once.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use noderepair_sandbox::{Call, Sandbox, worker_set};
use serde_json::json;

use crate::meter::Meter;
use crate::recording::Recording;
use crate::report;
use crate::stage;

const NODES: usize = 1000;
const REPAIRS_AT_ONCE: usize = 100;

pub async fn measure() -> Result<()> {
    report::heading("100 of 1,000 nodes fail together, and are rebooted at once");
    let measure = async |sb: &Sandbox| {
        sb.apply(worker_set(json!({
            "health": stage::health(Duration::from_secs(1), Duration::from_secs(1)),
            "repair": {"steps": ["Reboot"]},
            "limits": {"maxConcurrent": {"live": REPAIRS_AT_ONCE}},
        })))
        .await?;
        let operator = stage::proxied_operator(sb).await?;
        stage::until_set_is_ready(sb).await?;
        let meter = Meter::of(&operator)?;
        let mut repairs = Recording::repairs(sb).await?;

        let (started, cpu) = (Instant::now(), meter.cpu()?);
        for number in 1..=REPAIRS_AT_ONCE {
            let machine = sb.machine(&format!("worker-{number}"))?;
            machine.set_condition("Ready", "False");
        }
        let mut mended = HashSet::new();
        let ended = repairs.until("every repair to succeed", |repair| {
            if repair.phase() == "Succeeded" {
                mended.insert(repair.node().to_owned());
            }
            mended.len() == REPAIRS_AT_ONCE
        });
        let took = ended.await?.at - started;

        // Events may still be on their way.
        stage::until_quiet(&operator).await?;

        let what = "from the failures to the last success";
        report::judged(what, took.as_secs_f64(), "s", 10.0);
        let cpu = meter.cpu()?.saturating_sub(cpu);
        report::figure("CPU time", cpu.as_secs_f64(), "s");
        report::figure("peak memory", meter.peak_mebibytes()?, "MiB");
        let each = |count: usize| count as f64 / REPAIRS_AT_ONCE as f64;
        let cloud = sb.cloud().calls("*");
        let cloud = cloud.iter().filter(|call| call.at >= started).count();
        report::figure("cloud calls for each repair", each(cloud), "");
        let requests = stage::requests(&operator, started);
        report::judged(
            "API requests for each repair",
            each(requests.len()),
            "",
            60.0,
        );
        for (kind, count) in by_kind(&requests) {
            report::figure(&format!("  {kind}"), each(count), "");
        }
        let conflicts = requests
            .iter()
            .filter(|call| call.matches("WRITE /**/status") && call.status == Some(409));
        report::figure("status conflicts in all", conflicts.count() as f64, "");
        Ok(())
    };
    stage::calm_cluster().workers(NODES).run(measure).await
}

/// Counts requests by what they do to which resource, such as `list nodes`.
fn by_kind(requests: &[Call]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for call in requests {
        let segments: Vec<_> = call.path.split('/').collect();
        let version = segments.iter().position(|it| it.starts_with("v1"));
        let (resource, named) = match &segments[version.map_or(0, |index| index + 1)..] {
            ["namespaces", _, resource, name @ ..] | [resource, name @ ..] => {
                (*resource, !name.is_empty())
            }
            [] => ("", false),
        };
        let verb = match call.matches("WRITE") {
            true => "write",
            false if call.is_watch() => "watch",
            false if named => "get",
            false => "list",
        };
        *counts.entry(format!("{verb} {resource}")).or_default() += 1;
    }
    counts
}
