//! Puts a recorded object into a sandbox. Only its UIDs, IDs, addresses and times are changed.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use noderepair_sandbox::{NodeSpec, PowerAction, Sandbox};
use serde_json::{Value, json};

use super::{elements, lost_fields};
use crate::scaling::text;

struct Rebinding {
    identities: HashMap<String, String>,
    age: TimeDelta,
}

impl Rebinding {
    fn bind(&mut self, old: &Value, new: impl ToString) {
        if let Some(old) = old.as_str() {
            self.identities.insert(old.into(), new.to_string());
        }
    }

    fn apply(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.apply(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (key, self.apply(field)))
                .collect(),
            Value::String(old) => match old.parse::<DateTime<Utc>>() {
                Ok(time) => json!((time + self.age).to_rfc3339_opts(SecondsFormat::AutoSi, true)),
                Err(_) => json!(self.identities.get(old).unwrap_or(old)),
            },
            other => other.clone(),
        }
    }
}

fn latest_time(value: &Value) -> Option<DateTime<Utc>> {
    match value {
        Value::Array(items) => items.iter().filter_map(latest_time).max(),
        Value::Object(fields) => fields.values().filter_map(latest_time).max(),
        other => other.as_str()?.parse().ok(),
    }
}

pub async fn restore(sb: &Sandbox, record: &Value) -> Result<()> {
    let object = &record["object"];
    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
    let age = Utc::now() - latest_time(object).unwrap_or_default();
    let mut rebinding = Rebinding {
        identities: HashMap::new(),
        age: TimeDelta::seconds(age.num_seconds()),
    };
    let node = record["node"]["metadata"]["name"].as_str();
    if let Some(node) = node {
        let (target, machine) = (
            &object["status"]["target"],
            sb.add_node(NodeSpec::worker(node)).await?,
        );
        let uid = text(&sb.get("node", node).await?["metadata"]["uid"]);
        rebinding.bind(&target["nodeUID"], uid);
        rebinding.bind(&target["providerID"], machine.provider_id());
        rebinding.bind(&target["bootID"], machine.boot_id());
        rebinding.bind(&target["addresses"][0], machine.address());
        for action in elements(&record["power"]) {
            machine.power(power_action(action)?);
        }
    }
    for launch in elements(&object["status"]["launches"]) {
        let mut node = NodeSpec::new(text(&launch["name"]));
        if let Some(version) = launch["version"].as_str() {
            node = node.version(version);
        }
        let machine = sb.cloud().add_server(node)?;
        rebinding.bind(&launch["providerID"], machine.provider_id());
        rebinding.bind(&launch["addresses"][0], machine.address());
    }

    let mut manifest = rebinding.apply(object);
    let server_side = json!({"status": null, "metadata": {
        "uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null,
    }});
    crate::support::merge(&mut manifest, server_side);
    sb.apply(&manifest).await?;
    let uid = text(&sb.get(&kind, &name).await?["metadata"]["uid"]);
    rebinding.bind(&object["metadata"]["uid"], uid);
    manifest["status"] = rebinding.apply(&object["status"]);
    let patch = format!("--patch={}", json!({"status": manifest["status"]}));
    let how = ["--subresource=status", "--type=merge", &patch];
    sb.kubectl(&[&["patch", &kind, &name], &how[..]].concat())
        .await?;
    let pruned = lost_fields(&manifest, &sb.get(&kind, &name).await?, &name);
    ensure!(pruned.is_empty(), "the API server lost {pruned:#?}");

    match node {
        Some(node) => {
            let patch = rebinding.apply(&record["node"]);
            sb.patch("node", node, patch).await
        }
        None => Ok(()),
    }
}

fn power_action(name: &Value) -> Result<PowerAction> {
    Ok(match name.as_str() {
        Some("Reboot") => PowerAction::Reboot,
        Some("Shutdown") => PowerAction::Shutdown,
        Some("Reset") => PowerAction::Reset,
        Some("PowerOff") => PowerAction::PowerOff,
        Some("PowerOn") => PowerAction::PowerOn,
        Some("Delete") => PowerAction::Delete,
        _ => bail!("{name} is no power action"),
    })
}
