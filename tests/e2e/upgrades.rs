//! What earlier releases stored still loads and finishes. See `tests/released/README.md`.

mod capture;
mod restore;
mod schema;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use noderepair_api::{NodeRepair, NodeSet, crds};
use noderepair_sandbox::{PowerAction, Sandbox, eventually};
use serde_json::{Value, json};

use crate::scaling::{converges, text};
use crate::support::{in_phase, is_restored};

fn released() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("released")
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))?;
    let paths = entries.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn releases() -> Result<Vec<PathBuf>> {
    let mut releases = entries(&released())?;
    releases.retain(|path| path.is_dir());
    ensure!(!releases.is_empty(), "no release is recorded");
    Ok(releases)
}

fn documents(folder: &Path, extension: &str) -> Result<Vec<Value>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    ensure!(!paths.is_empty(), "{} is empty", folder.display());
    let read = |path: &PathBuf| -> Result<Value> {
        let content = fs::read_to_string(path)?;
        Ok(match extension {
            "json" => serde_json::from_str(&content)?,
            _ => serde_saphyr::from_str(&content)?,
        })
    };
    paths.iter().map(read).collect()
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The fields of `stored` that `kept` lacks or has changed. One that is empty may be left out.
fn lost_fields(stored: &Value, kept: &Value, path: &str) -> Vec<String> {
    match stored {
        Value::Object(fields) if kept.is_object() => fields
            .iter()
            .flat_map(|(key, field)| lost_fields(field, &kept[key], &format!("{path}.{key}")))
            .collect(),
        Value::Array(items) => (0..)
            .zip(items)
            .flat_map(|(at, item): (usize, _)| {
                lost_fields(item, &kept[at], &format!("{path}[{at}]"))
            })
            .collect(),
        _ if stored == kept => vec![],
        _ if kept.is_null() && [json!(false), json!(""), json!({})].contains(stored) => vec![],
        _ => vec![format!("{path} was {stored}, and is {kept}")],
    }
}

#[test]
fn the_crds_accept_what_each_release_accepted() -> Result<()> {
    let current: Value = crds().into_iter().map(|(_, crd)| crd).collect();
    for release in releases()? {
        for old in documents(&release.join("crds"), "yaml")? {
            let name = &old["metadata"]["name"];
            let new = elements(&current).find(|new| new["metadata"]["name"] == *name);
            let breaks = schema::breaks(&old, new.with_context(|| format!("{name} is gone"))?);
            ensure!(breaks.is_empty(), "{name} of {release:?}: {breaks:#?}");
        }
    }
    Ok(())
}

#[test]
fn released_objects_load_without_losing_a_field() -> Result<()> {
    for release in releases()? {
        for record in documents(&release.join("objects"), "json")? {
            let stored = &record["object"];
            let loaded = match stored["kind"].as_str() {
                Some("NodeSet") => json!(serde_json::from_value::<NodeSet>(stored.clone())?),
                _ => json!(serde_json::from_value::<NodeRepair>(stored.clone())?),
            };
            let lost = lost_fields(stored, &loaded, &text(&stored["metadata"]["name"]));
            ensure!(lost.is_empty(), "{release:?}: {lost:#?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn released_objects_finish_what_they_began() -> Result<()> {
    for release in releases()? {
        let records = documents(&release.join("objects"), "json")?;
        let test = async |sb: &Sandbox| {
            sb.operator()?.kill();
            for record in &records {
                restore::restore(sb, record).await?;
            }
            sb.operator()?.start().await?;
            for record in &records {
                finishes(sb, record).await?;
            }
            let launches = sb.cloud().launches();
            ensure!(launches.is_empty(), "a recorded launch was made again");
            Ok(())
        };
        capture::sandbox().run(test).await?;
    }
    Ok(())
}

/// Kubernetes refuses new finalizers on these, so they end with the one that they have.
#[tokio::test]
async fn released_repairs_that_are_being_deleted_finish_or_undo_what_they_began() -> Result<()> {
    for release in releases()? {
        let mut records = documents(&release.join("objects"), "json")?;
        let is_set = |record: &Value| record["object"]["kind"] == "NodeSet";
        records.retain(|it| is_set(it) || it["object"]["metadata"]["finalizers"].is_array());
        let test = async |sb: &Sandbox| {
            sb.operator()?.kill();
            for record in &records {
                restore::restore(sb, record).await?;
                if !is_set(record) {
                    sb.delete("noderepair", &text(&record["object"]["metadata"]["name"]))
                        .await?;
                }
            }
            sb.operator()?.start().await?;
            for record in records.iter().filter(|it| !is_set(it)) {
                let (repair, node) = (&record["object"], text(&record["node"]["metadata"]["name"]));
                sb.wait_until_gone("noderepair", &text(&repair["metadata"]["name"]))
                    .await?;
                let is_committed = repair["status"]["decision"] == "Committed";
                assert_eq!(sb.machine(&node)?.is_deleted(), is_committed, "{node}");
                assert_eq!(
                    sb.find("node", &node).await?.is_none(),
                    is_committed,
                    "{node}"
                );
                assert!(is_committed || is_restored(sb, &node).await?, "{node}");
            }
            Ok(())
        };
        capture::sandbox().run(test).await?;
    }
    Ok(())
}

async fn finishes(sb: &Sandbox, record: &Value) -> Result<()> {
    let object = &record["object"];
    let name = text(&object["metadata"]["name"]);
    if object["kind"] == "NodeSet" {
        if let Some(replicas) = object["spec"]["replicas"].as_u64() {
            let nodes = converges(sb, &name, replicas.try_into()?).await?;
            assert_eq!(nodes, [text(&object["status"]["launches"][0]["name"])]);
        }
        return Ok(());
    }
    let node = text(&record["node"]["metadata"]["name"]);
    let (machine, phase) = (sb.machine(&node)?, text(&object["status"]["phase"]));
    let expected_power = match phase.as_str() {
        "Pending" | "Draining" => vec![PowerAction::Reboot],
        "Replacing" | "Fencing" | "CleaningUp" => {
            in_phase(sb, &node, "Succeeded").await?;
            assert!(machine.is_deleted());
            return sb.wait_until_gone("node", &node).await;
        }
        _ => vec![],
    };
    match phase.as_str() {
        "Pending" | "Draining" | "Rebooting" => drop(in_phase(sb, &node, "Succeeded").await?),
        "Drained" => {
            in_phase(sb, &node, "Drained").await?;
            assert!(!is_restored(sb, &node).await?);
            sb.delete("noderepair", &name).await?;
            sb.wait_until_gone("noderepair", &name).await?;
        }
        at_rest => drop(in_phase(sb, &node, at_rest).await?),
    }
    assert_eq!(machine.power_log(), expected_power, "{node}");
    if phase != "Failed" {
        eventually(&format!("{node} is restored"), async || {
            is_restored(sb, &node).await
        })
        .await?;
    }
    Ok(())
}
