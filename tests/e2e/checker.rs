//! Repairs that are made as medik8s Node Health Check makes them, and with its rights.

use std::time::Duration;

use anyhow::Result;
use noderepair_sandbox::{Image, Sandbox, condition, consistently};
use serde_json::{Value, json};

use crate::cli::says;
use crate::detection::{counts_unhealthy, fail, stays_quiet};
use crate::install::{deploy, install_checker_kind};
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, merge, workers};

const TEMPLATE: &str = "reboot-or-replace";

async fn prepare(sb: &Sandbox, mut changes: Value) -> Result<()> {
    let role = "--clusterrole=noderepair-node-health-check";
    sb.kubectl(&["create", "clusterrolebinding", "nhc", role, "--user=nhc"])
        .await?;
    let template = std::fs::read_to_string(deploy("examples/repair-template.yaml"))?;
    sb.apply(template).await?;
    merge(&mut changes, json!({"health": {"openRepairs": false}}));
    apply_ready(sb, workers(changes)).await
}

async fn as_checker(sb: &Sandbox, args: &[&str]) -> Result<String> {
    sb.kubectl(&[&["--as=nhc"], args].concat()).await
}

/// Copies the template's spec into a repair with a generated name, and returns that.
async fn remediate(sb: &Sandbox, node: &str) -> Result<String> {
    let template = as_checker(sb, &["get", "noderepairtemplate", TEMPLATE, "-ojson"]).await?;
    let template: Value = serde_json::from_str(&template)?;
    let repair = json!({
        "apiVersion": template["apiVersion"],
        "kind": "NodeRepair",
        "metadata": {
            "generateName": format!("{node}-"),
            "annotations": {"remediation.medik8s.io/node-name": node},
        },
        "spec": template["spec"]["template"]["spec"],
    });
    std::fs::write(sb.folder().join("repair.json"), repair.to_string())?;
    let name = "-ojsonpath={.metadata.name}";
    as_checker(sb, &["create", "-f", "repair.json", name]).await
}

#[tokio::test]
async fn a_checkers_repair_obeys_the_mode_and_the_breaker_and_reports_its_end() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let changes = json!({"mode": "Observe", "repair": {"rebootTimeout": "3s"}});
            prepare(sb, changes).await?;
            sb.machine("worker-1")?.break_for_good();
            counts_unhealthy(sb, 1).await?;
            let name = remediate(sb, "worker-1").await?;
            let refused = in_phase(sb, "worker-1", "Cancelled").await?;
            assert_eq!(refused["spec"]["trigger"], "External");
            assert_eq!(condition(&refused, "Succeeded")["reason"], "NodeSetChanged");
            as_checker(sb, &["delete", "noderepair", &name]).await?;

            sb.patch("nodeset", "workers", json!({"spec": {"mode": "Active"}}))
                .await?;
            stays_quiet(sb, 3).await?;
            fail(sb, "worker-2")?;
            counts_unhealthy(sb, 2).await?;
            let name = remediate(sb, "worker-1").await?;
            gives_reason(sb, "worker-1", "TooManyUnhealthy").await?;
            sb.wait_for_condition("noderepair", &name, "Processing", "True")
                .await?;
            consistently(Duration::from_secs(2), "the breaker holds", async || {
                Ok(sb.cloud().calls("WRITE").is_empty())
            })
            .await?;

            sb.machine("worker-2")?.clear_condition("Ready");
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            let types = ["Succeeded", "Processing", "PermanentNodeDeletionExpected"];
            let statuses = types.map(|type_| condition(&repair, type_)["status"].clone());
            assert_eq!(statuses, ["True", "False", "True"]);
            assert!(sb.machine("worker-1")?.is_deleted());
            Ok(())
        })
        .await
}

async fn check_warns_of_a_checker_that_gives_up_early(sb: &Sandbox) -> Result<()> {
    install_checker_kind(sb).await?;
    let example = std::fs::read_to_string(deploy("examples/node-health-check.yaml"))?;
    sb.apply(example).await?;
    let found = says(sb, "check", 0, &["has this operator repair them"]).await?;
    assert!(!found.contains("gives up"));
    let lone = json!({"escalatingRemediations": null, "remediationTemplate": {"kind": "NodeRepairTemplate"}});
    sb.patch("nodehealthcheck", "workers", json!({"spec": lone}))
        .await?;
    says(sb, "check", 0, &["gives up after 30m"])
        .await
        .map(drop)
}

#[tokio::test]
async fn a_repair_that_its_checker_times_out_is_taken_back() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            sb.cloud().set_image("ubuntu-24.04", Image::NeverJoins);
            prepare(sb, json!({})).await?;
            check_warns_of_a_checker_that_gives_up_early(sb).await?;
            let steps = json!({"spec": {"template": {"spec": {"steps": ["Replace"]}}}});
            sb.patch("noderepairtemplate", TEMPLATE, steps).await?;
            fail(sb, "worker-1")?;
            let name = remediate(sb, "worker-1").await?;
            gives_reason(sb, "worker-1", "AwaitingJoin").await?;

            let timed_out = "remediation.medik8s.io/nhc-timed-out=2026-01-01T00:00:00Z";
            as_checker(sb, &["annotate", "noderepair", &name, timed_out]).await?;
            let repair = in_phase(sb, "worker-1", "Cancelled").await?;
            assert_eq!(condition(&repair, "Processing")["status"], "False");
            assert!(is_restored(sb, "worker-1").await?);
            let mut machines = sb.cloud().machines();
            machines.retain(|machine| !machine.is_deleted());
            assert_eq!(machines.len(), 3);
            Ok(())
        })
        .await
}
