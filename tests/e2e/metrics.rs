//! What the operator tells monitoring: its metrics and its audit lines.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use noderepair_sandbox::{Image, Operator, Sandbox, Workload, eventually};
use serde_json::{Value, json};

use crate::detection::fail;
use crate::install::deploy;
use crate::support::{apply_ready, in_phase, manual, workers};

/// Waits until `/metrics` has this very line.
pub async fn shows(operator: &Operator, sample: &str) -> Result<()> {
    eventually(sample, async || {
        let (_, text) = operator.http_get("/metrics").await?;
        ensure!(text.lines().any(|line| line == sample), "{text}");
        Ok(())
    })
    .await
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
        .filter(|word| word.starts_with("noderepair_"))
        .collect()
}

/// Deleting a set in the middle of a launch leaves a machine that nothing accounts for.
async fn leak_a_machine(sb: &Sandbox) -> Result<()> {
    sb.cloud().set_image("idle", Image::NeverJoins);
    let provider = json!({"hetzner": {"server": {"image": "idle"}}});
    sb.apply(workers(json!({"replicas": 4, "provider": provider})))
        .await?;
    eventually("a launch", async || Ok(sb.cloud().launches().len() == 1)).await?;
    sb.delete("nodeset", "workers").await?;
    sb.wait_until_gone("nodeset", "workers").await?;
    apply_ready(sb, workers(json!({"repair": {"joinTimeout": "2s"}}))).await
}

#[tokio::test]
async fn every_metric_that_the_alerts_and_the_dashboard_name_is_served() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .operator_args(&["--leak-scan-interval=1s"])
        .run(async |sb| {
            let operator = sb.operator()?;
            leak_a_machine(sb).await?;
            sb.apply(manual("worker-1", json!({"steps": ["Reboot"]})))
                .await?;
            in_phase(sb, "worker-1", "Succeeded").await?;

            let hold = json!({"metadata": {"annotations": {"noderepair.dev/hold": "debugging"}}});
            sb.patch("node", "worker-1", hold).await?;
            let drain = |node| json!({"nodeName": node, "steps": ["Drain"]});
            sb.apply(manual("held", drain("worker-1"))).await?;
            sb.apply(manual("typo", drain("worker-9"))).await?;
            let mut unusable = workers(json!({
                "selector": {"matchLabels": {"pool": "other"}},
                "template": {"labels": {"pool": "other"}},
                "provider": {"hetzner": {"secretRef": {"name": "missing"}}},
            }));
            unusable["metadata"]["name"] = json!("other");
            sb.apply(unusable).await?;
            let observe = json!({"spec": {"mode": "Observe"}});
            sb.patch("nodeset", "workers", observe).await?;
            for node in ["worker-2", "worker-3"] {
                fail(sb, node)?;
            }

            for sample in [
                r#"noderepair_repairs_finished_total{step="Reboot",outcome="Succeeded"} 1"#,
                r#"noderepair_repairs_finished_total{step="Replace",outcome="Failed"} 0"#,
                r#"noderepair_phase_duration_seconds_count{phase="Rebooting"} 1"#,
                r#"noderepair_repairs{phase="Pending"} 2"#,
                r#"noderepair_repairs_blocked{reason="Held"} 1"#,
                r#"noderepair_repairs_stalled{reason="NodeNotFound"} 1"#,
                r#"noderepair_nodesets_stalled{reason="ProviderCredentials"} 1"#,
                r#"noderepair_cloud_calls_total{result="error"} 0"#,
                "noderepair_nodes 3",
                "noderepair_unhealthy_nodes 2",
                "noderepair_breakers_open 1",
                "noderepair_leaked_machines 1",
            ] {
                shows(&operator, sample).await?;
            }
            let (_, text) = operator.http_get("/metrics").await?;
            let samples = text.lines().filter(|line| !line.starts_with('#'));
            let served: BTreeSet<_> = samples.flat_map(metric_names).collect();
            for file in ["alerts.yaml", "dashboard.json"] {
                let source =
                    std::fs::read_to_string(deploy(&format!("helm/noderepair/files/{file}")))?;
                let named = metric_names(&source);
                let missing: Vec<_> = named.difference(&served).collect();
                assert!(
                    !named.is_empty() && missing.is_empty(),
                    "{file}: {missing:?}"
                );
            }
            Ok(())
        })
        .await
}

/// The changes that were asked of the cloud and the cluster, but for the operator's own records.
fn side_effects(sb: &Sandbox, operator: &Operator) -> Vec<String> {
    let mut calls = operator.proxy().calls("WRITE");
    calls.retain(|call| {
        let is_record = call.matches("* /apis/noderepair.dev/*/*/*/**")
            || call.matches("* /api/v1/namespaces/noderepair/configmaps/**")
            || call.matches("* /apis/events.k8s.io/**");
        let took_effect = call.status.is_some_and(|status| status < 300);
        // A dry run of a deletion says so only in its body, and finds nothing.
        took_effect && !is_record && !call.query.contains("dryRun")
    });
    calls.extend(sb.cloud().calls("WRITE"));
    calls.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn each_side_effect_is_one_audit_line_of_json() -> Result<()> {
    Sandbox::builder()
        .workers(2)
        .operator_args(&["--log-format=json"])
        .run(async |sb| {
            let operator = sb.operator()?;
            apply_ready(sb, workers(json!({}))).await?;
            sb.apply(Workload::deployment("web", 2).prefer_node("worker-1"))
                .await?;
            sb.wait_for_pods("web", 2).await?;
            sb.apply(manual("worker-1", json!({"steps": ["Replace"]})))
                .await?;
            in_phase(sb, "worker-1", "Succeeded").await?;

            eventually("the log to match what was done", async || {
                let log = operator.log();
                let lines = log.lines().map(serde_json::from_str);
                let mut lines = lines.collect::<Result<Vec<Value>, _>>()?;
                lines.retain(|line| line["target"] == "audit" && line["level"] == "INFO");
                ensure!(lines.iter().all(|line| line["action"].is_string()), "{log}");
                let effects = side_effects(sb, &operator);
                ensure!(lines.len() == effects.len(), "{effects:#?}\n{log}");
                Ok(())
            })
            .await?;
            assert!(!operator.log().contains(sb.cloud().token()));
            Ok(())
        })
        .await
}
