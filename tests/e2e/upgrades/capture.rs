//! Records this version's objects from real repairs, for later versions to be tested against.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use noderepair_api::keys;
use noderepair_sandbox::{Builder, Fault, NodeSpec, Sandbox, Workload, eventually};
use serde_json::{Value, json};

use super::released;
use crate::scaling::text;
use crate::support::{apply_ready, in_phase, manual, merge, repairs_of, workers};

/// Each phase, the step that leads through it, and a field of status to wait for within it.
const SCENES: [(&str, &str, &str); 10] = [
    ("Pending", "Reboot", "/waitingFor"),
    ("Planned", "Replace", "/plan"),
    ("Draining", "Reboot", "/attempts/0/drainingSince"),
    ("Drained", "Drain", "/phase"),
    ("Rebooting", "Reboot", "/attempts/0/reboot/acceptedAt"),
    ("Fencing", "Remove", "/attempts/0/powerOff"),
    ("Replacing", "Replace", "/launches/0/providerID"),
    ("CleaningUp", "Remove", "/phase"),
    ("Succeeded", "Reboot", "/finishedAt"),
    ("Cancelled", "Drain", "/finishedAt"),
];

pub fn sandbox() -> Builder {
    Sandbox::builder()
        .workers(1)
        .node_grace(Duration::from_secs(8))
}

fn set(changes: Value) -> Value {
    let mut set = workers(json!({
        "health": {"conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": "1h"}]},
        "repair": {"rebootTimeout": "10m", "joinTimeout": "10m"},
        "limits": {"maxConcurrent": {"live": 10}},
    }));
    merge(&mut set, changes);
    set
}

#[tokio::test]
#[ignore = "writes tests/released; run it once for each release"]
async fn this_release_is_recorded() -> Result<()> {
    sandbox()
        .run(async |sb| {
            apply_ready(sb, set(json!({}))).await?;
            let idle = sb.get("nodeset", "workers").await?;
            save("nodeset-idle", json!({"object": idle}))?;
            for (phase, step, field) in SCENES {
                record_repair(sb, phase, step, field).await?;
            }
            record_failure(sb).await?;
            record_launch(sb).await
        })
        .await
}

async fn record_repair(sb: &Sandbox, phase: &str, step: &str, field: &str) -> Result<()> {
    let name = phase.to_lowercase();
    let mut node = NodeSpec::worker(&name);
    if phase == "Pending" {
        node = node.annotation(keys::HOLD, "under inspection");
    }
    sb.add_node(node).await?;
    sb.apply(Workload::stateful_set(&name, 1).prefer_node(&name))
        .await?;
    sb.wait_for_pods(&name, 1).await?;
    let repair = manual(
        &name,
        json!({"steps": [step], "dryRun": phase == "Planned"}),
    );
    let begin = async {
        if phase != "Cancelled" {
            return sb.apply(repair).await;
        }
        let cancel = json!({"metadata": {"annotations": {keys::CANCEL: "true"}}});
        sb.patch("noderepair", &name, cancel).await
    };
    if phase == "Cancelled" {
        sb.apply(manual(&name, json!({"steps": [step]}))).await?;
        in_phase(sb, &name, "Drained").await?;
    }
    let is_there = |status: &Value| status["phase"] == phase && status.pointer(field).is_some();
    let record = step_until(sb, "noderepairs", &name, begin, is_there).await?;
    save(&format!("repair-{name}"), record)
}

/// This one is opened by the operator itself.
async fn record_failure(sb: &Sandbox) -> Result<()> {
    let machine = sb.add_node(NodeSpec::worker("failed")).await?;
    let impatient = json!({"spec": {
        "health": {"conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": "1s"}]},
        "repair": {"steps": ["Reboot"], "rebootTimeout": "2s"},
    }});
    sb.apply(set(impatient)).await?;
    machine.break_for_good();
    in_phase(sb, "failed", "Failed").await?;
    let repair = repairs_of(sb, "failed").await?.pop().unwrap_or_default();
    save("repair-failed", with_surroundings(sb, repair).await?)
}

async fn record_launch(sb: &Sandbox) -> Result<()> {
    let labels = json!({"pool": "growing"});
    let growing = set(json!({"metadata": {"name": "growing"}, "spec": {
        "replicas": 1, "selector": {"matchLabels": labels}, "template": {"labels": labels},
    }}));
    let is_launching = |status: &Value| status["launches"][0]["providerID"].is_string();
    let record = step_until(sb, "nodesets", "growing", sb.apply(growing), is_launching).await?;
    save("nodeset-launching", record)
}

/// Stops the operator after each write of the object's status, until `is_there`.
async fn step_until(
    sb: &Sandbox,
    kind: &str,
    name: &str,
    begin: impl Future<Output = Result<()>>,
    is_there: impl Fn(&Value) -> bool,
) -> Result<Value> {
    let (operator, writes) = (sb.operator()?, format!("WRITE /**/{kind}/{name}/status"));
    let hold = || operator.proxy().inject(Fault::HangAfter.on(&writes));
    let mut held = hold();
    begin.await?;
    let record = eventually(&format!("{name} comes to its scene"), async || {
        held.arrived().await?;
        let object = sb.get(kind, name).await?;
        if is_there(&object["status"]) {
            return with_surroundings(sb, object).await.map(Some);
        }
        std::mem::replace(&mut held, hold()).clear();
        Ok(None)
    })
    .await;
    held.clear();
    record
}

/// Adds what a repair has put on its Node, and what has been done to its machine.
async fn with_surroundings(sb: &Sandbox, object: Value) -> Result<Value> {
    if object["kind"] == "NodeSet" {
        return Ok(json!({"object": object}));
    }
    let name = text(&object["status"]["target"]["nodeName"]);
    let (node, machine) = (sb.get("node", &name).await?, sb.machine(&name)?);
    let mut annotations = node["metadata"]["annotations"].clone();
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.remove(keys::HOLD);
    }
    let mut taints = super::elements(&node["spec"]["taints"]);
    let out_of_service = taints.find(|taint| taint["key"] == keys::OUT_OF_SERVICE);
    let power = machine.power_log();
    let power: Vec<_> = power.iter().map(|action| format!("{action:?}")).collect();
    Ok(json!({
        "object": object,
        "node": {
            "metadata": {"name": name, "annotations": annotations},
            "spec": {
                "unschedulable": node["spec"]["unschedulable"],
                "taints": Vec::from_iter(out_of_service),
            },
        },
        "power": power,
    }))
}

fn save(name: &str, mut record: Value) -> Result<()> {
    merge(
        &mut record,
        json!({"object": {"metadata": {"managedFields": null}}}),
    );
    let folder = released().join(env!("CARGO_PKG_VERSION")).join("objects");
    fs::create_dir_all(&folder)?;
    let content = serde_json::to_string_pretty(&record)? + "\n";
    Ok(fs::write(folder.join(format!("{name}.json")), content)?)
}
