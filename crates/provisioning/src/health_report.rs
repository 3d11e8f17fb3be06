//! Tells a provider that wants to know, as Magnum does, which nodes are unhealthy.
//!
//! It runs apart from every repair, so that a failure here stops none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use noderepair_api::{Mode, ProviderSpec, Time};
use noderepair_cloud::capabilities;
use noderepair_fleet::Fleet;
use noderepair_runtime::{Cluster, audit};
use tokio::sync::Notify;

use crate::Machines;

const BETWEEN_REPORTS: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(30);

/// What is wrong with each unhealthy node.
type Report = BTreeMap<String, String>;

/// Runs for ever.
pub async fn run(cluster: Arc<Cluster>, machines: Arc<Machines>) {
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    cluster.listen(move |_, _| notifier.notify_one());
    let mut sent = HashMap::<String, Report>::new();
    loop {
        let reports = if cluster.not_ready_reason().is_none() {
            reports(&cluster.fleet(), cluster.now())
        } else {
            HashMap::new()
        };
        sent.retain(|key, _| reports.contains_key(key));
        let mut failed = false;
        for (key, (set, provider, report)) in reports {
            if sent.get(&key) == Some(&report) {
                continue;
            }
            let send = async {
                cluster.confirm_lead().await?;
                let calls = machines.at(Some(&provider), &set);
                calls.answer(calls.provider().await?.report_health(&report).await)
            };
            let result = send.await.map_err(|failure| failure.wait.message);
            audit(&set, "report health", provider.name(), &result);
            match result {
                Ok(()) => drop(sent.insert(key, report)),
                Err(_) => failed = true,
            }
        }
        if failed {
            tokio::time::sleep(AFTER_FAILURE).await;
        } else {
            tokio::time::sleep(BETWEEN_REPORTS).await;
            changed.notified().await;
        }
    }
}

/// Sets with the same provider settings share one report, as they share one cluster.
fn reports(fleet: &Fleet, now: Time) -> HashMap<String, (String, ProviderSpec, Report)> {
    let mut reports = HashMap::new();
    for (name, set) in fleet.sets() {
        let spec = &set.object.spec;
        let is_active = spec.mode == Mode::Active && !fleet.is_paused(&set.object);
        let wants_report = |it: &&ProviderSpec| is_active && capabilities(it).reports_health;
        let Some(provider) = spec.provider.as_ref().filter(wants_report) else {
            continue;
        };
        let (.., report) = reports
            .entry(serde_json::json!(provider).to_string())
            .or_insert_with(|| (name.to_owned(), provider.clone(), Report::new()));
        for node in set.unhealthy(now).take(20) {
            let findings = set.findings(node, now);
            let cause = findings.first().map_or("unreachable", |it| &it.cause);
            report.insert(node.to_owned(), cause.to_owned());
        }
    }
    reports
}
