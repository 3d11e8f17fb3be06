//! The four controllers of a repair, as a person sees them in its conditions, finalizers and Events.

use std::collections::BTreeSet;
use std::pin::pin;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use noderepair_api::{NodeRepair, keys};
use noderepair_sandbox::{Fault, Sandbox, condition, eventually};
use serde_json::{Value, json};

use crate::drain::{ask, pinned_by_budget};
use crate::scaling::text;
use crate::support::{apply_ready, ends, gives_reason, workers};

/// The conditions in the order of the writes that first made them True, and the finalizers in the
/// order in which they were removed.
pub async fn history(sb: &Sandbox, since: &str) -> Result<(Vec<String>, Vec<String>)> {
    let repairs = Api::<NodeRepair>::all(sb.client());
    let mut events = pin!(repairs.watch(&WatchParams::default(), since).await?);
    let (mut passed, mut removed, mut held) = (Vec::new(), Vec::new(), Vec::new());
    while removed.len() < keys::FINALIZERS.len() {
        let WatchEvent::Modified(repair) = events.try_next().await?.context("the watch ended")?
        else {
            continue;
        };
        for condition in &repair.state().conditions {
            if condition.status == "True" && !passed.contains(&condition.type_) {
                passed.push(condition.type_.clone());
            }
        }
        let now = repair.metadata.finalizers.unwrap_or_default();
        removed.extend(held.into_iter().filter(|it| !now.contains(it)));
        held = now;
    }
    passed.retain(|it| !["Reconciling", "Ready"].contains(&it.as_str()));
    Ok((passed, removed))
}

fn status_writers(repair: &Value) -> BTreeSet<String> {
    let entries = repair["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    let entries = entries.filter(|it| it["subresource"] == "status");
    entries.map(|it| text(&it["manager"])).collect()
}

#[tokio::test]
async fn four_controllers_take_a_replace_through_its_conditions_in_order() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        let app = pinned_by_budget(sb, "worker-1").await?;
        let since = text(&sb.get("nodeset", "workers").await?["metadata"]["resourceVersion"]);
        ask(sb, "worker-1", "Replace").await?;
        gives_reason(sb, "worker-1", "BudgetExhausted").await?;
        let repair = sb.get("noderepair", "worker-1").await?;
        assert_eq!(repair["metadata"]["finalizers"], json!(keys::FINALIZERS));
        assert_eq!(condition(&repair, "Drained")["reason"], "BudgetExhausted");

        // Another controller's finalizer on the Node keeps the repair at its last stage.
        let finalizers = |list: Value| json!({"metadata": {"finalizers": list}});
        sb.patch("node", "worker-1", finalizers(json!(["example.org/keep"])))
            .await?;
        sb.delete("pdb", &app).await?;
        for stage in ["Drained", "Fenced"] {
            let until = format!("--for=condition={stage}");
            sb.kubectl(&["wait", &until, "noderepair/worker-1", "--timeout=90s"])
                .await?;
        }
        gives_reason(sb, "worker-1", "DeletingNode").await?;
        let repair = sb.get("noderepair", "worker-1").await?;
        let names = ["cleanup", "drain", "machine", "repair"];
        assert_eq!(
            status_writers(&repair),
            names.map(|it| format!("noderepair-{it}")).into()
        );
        assert_eq!(
            condition(&repair, "EtcdMemberRemoved")["reason"],
            "NotNeeded"
        );

        sb.patch("node", "worker-1", finalizers(Value::Null))
            .await?;
        ends(sb, "worker-1", "Succeeded").await?;
        let (passed, removed) = history(sb, &since).await?;
        let expected = "Admitted ReplacementReady Drained Committed Fenced PodsReleased MachineDeleted NodeDeleted Succeeded";
        assert_eq!(passed.join(" "), expected);
        assert_eq!(
            removed.last().map(String::as_str),
            Some("noderepair.dev/repair")
        );
        eventually("each controller to have reported an Event", async || {
            let events = sb.list("events").await?;
            let reports = |name| {
                events
                    .iter()
                    .any(|it| it["reportingComponent"] == format!("noderepair.dev/{name}"))
            };
            Ok(names.into_iter().all(reports))
        })
        .await
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn a_cancel_keeps_the_cordon_until_the_power_on_is_accepted() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        let refusal = sb
            .cloud()
            .inject(Fault::Error(423, "locked").on("POST /servers/*/actions/poweron"));
        ask(sb, "worker-1", "PowerCycle").await?;
        refusal.arrived().await?;
        sb.delete("noderepair", "worker-1").await?;
        let held = json!(keys::FINALIZERS[..3]);
        sb.wait_for("noderepair", "worker-1", "/metadata/finalizers", held)
            .await?;
        assert_eq!(
            sb.get("node", "worker-1").await?["spec"]["unschedulable"],
            true
        );

        refusal.clear();
        sb.wait_until_gone("noderepair", "worker-1").await?;
        assert!(sb.get("node", "worker-1").await?["spec"]["unschedulable"].is_null());
        let machine = sb.machine("worker-1")?;
        eventually("the power-on to take effect", async || Ok(machine.is_on())).await
    };
    Sandbox::builder().workers(1).run(test).await
}
