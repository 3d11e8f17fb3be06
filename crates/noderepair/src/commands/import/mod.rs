//! `noderepair import`: another healer's configuration as NodeSets. It talks to no cluster.

mod ekco;
mod kured;
mod magnum;
mod medik8s;
mod settings;

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use noderepair_api::{Duration, NodeSetSpec, Operator, yaml};
use serde_json::{Value, json};

use super::output::{Exit, Output, remark};
pub use kured::is_kured;
use settings::Settings;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";
const STATUSES: [&str; 3] = ["True", "False", "Unknown"];

#[derive(clap::Args)]
pub struct Options {
    /// A magnum-auto-healer or ekco config, or its ConfigMap, medik8s NodeHealthChecks, or kured's
    /// DaemonSet. `-` is standard input.
    file: PathBuf,
}

#[derive(Clone, Default)]
struct Import {
    sets: Vec<Value>,
    /// The settings that have no counterpart. Never their values, which may be secret.
    dropped: Vec<String>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    ControlPlane,
    Worker,
}

pub fn run(output: Output, options: &Options) -> Result<Exit> {
    let mut import = Import::default();
    let file = options.file.display();
    read(options)
        .and_then(|bytes| import.documents(parse(&bytes)?))
        .with_context(|| format!("cannot import {file}"))?;
    for setting in &import.dropped {
        remark(format_args!("no counterpart: {setting}"));
    }
    for note in &import.notes {
        remark(format_args!("note: {note}"));
    }
    ensure!(
        !import.sets.is_empty(),
        "{file} holds no magnum-auto-healer config, ekco config, kured DaemonSet or NodeHealthCheck that checks any node"
    );
    output.manifests(&import.sets)?;
    Ok(Exit::Good)
}

fn read(options: &Options) -> Result<Vec<u8>> {
    if options.file.as_os_str() != "-" {
        return Ok(std::fs::read(&options.file)?);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// JSON objects in a row, as jq and kubectl print them, are no YAML.
fn parse(bytes: &[u8]) -> Result<Vec<Value>> {
    let text = yaml::text(bytes)?;
    let json: Result<_, _> = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .collect();
    Ok(json.or_else(|_| yaml::documents(bytes))?)
}

impl Import {
    fn documents(&mut self, documents: Vec<Value>) -> Result<()> {
        documents.into_iter().try_for_each(|it| self.document(it))
    }

    fn document(&mut self, document: Value) -> Result<()> {
        let is = |kind: &str, name: &str| kind.eq_ignore_ascii_case(name);
        match document["kind"].as_str() {
            Some(kind) if is(kind, "NodeHealthCheck") => medik8s::convert(&document, self)?,
            Some(kind) if kind.ends_with("List") => {
                for mut item in document["items"].as_array().cloned().unwrap_or_default() {
                    // The API server leaves the kind out of the items of a typed list.
                    if let (Some(item), false) = (item.as_object_mut(), kind == "List") {
                        item.entry("kind")
                            .or_insert(kind.trim_end_matches("List").into());
                    }
                    self.document(item)?;
                }
            }
            Some(kind) if is(kind, "DaemonSet") && kured::container(&document).is_some() => {
                kured::convert(&document, self)?
            }
            Some(kind) if is(kind, "ConfigMap") => self.config_map(&document),
            Some(kind) => self.note(format!("a {kind} in the file is ignored.")),
            None if !document.is_object() => {
                self.documents(document.as_array().cloned().unwrap_or_default())?;
            }
            None => {
                let settings = Settings::new("", document)?;
                if magnum::KEYS.iter().any(|key| settings.has(key)) {
                    magnum::convert(settings, self)?;
                } else if ekco::KEYS.iter().any(|key| settings.has(key)) {
                    ekco::convert(settings, self)?;
                }
            }
        }
        Ok(())
    }

    /// Any key may hold a config, beside others that are no YAML at all, such as templates.
    fn config_map(&mut self, map: &Value) {
        let name = map["metadata"]["name"].as_str().unwrap_or_default();
        for (key, text) in map["data"].as_object().into_iter().flatten() {
            let text = text.as_str().unwrap_or_default();
            let mut marks = magnum::KEYS
                .iter()
                .chain(&ekco::KEYS)
                .chain(&["nodehealthcheck"]);

            if !marks.any(|mark| text.to_lowercase().contains(mark)) {
                continue;
            }
            let mut with_it = self.clone();
            match parse(text.as_bytes()).and_then(|it| with_it.documents(it)) {
                Ok(()) => *self = with_it,
                Err(why) => self.note(format!(
                    "data.{key} of ConfigMap {name} is ignored: {why:#}."
                )),
            }
        }
    }

    fn omit(&mut self, setting: &str, why: &str) {
        self.dropped.push(format!("{setting} ({why})"));
    }

    fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn add(&mut self, name: &str, mut spec: Value) -> Result<()> {
        let name = format!("{name:.54}");
        let name = name.trim_end_matches(['-', '.']);
        if let Err(why) = super::name(name) {
            bail!("{name:?} cannot name a NodeSet: {why}");
        }
        let is_taken = self.sets.iter().any(|set| set["metadata"]["name"] == name);
        ensure!(
            !is_taken,
            "two NodeSets would be called {name}; import them one at a time"
        );
        spec["mode"] = json!("Observe");
        let typed: NodeSetSpec = serde_json::from_value(spec.clone())
            .with_context(|| format!("NodeSet {name} would be invalid"))?;
        for it in &typed.selector.match_expressions {
            let takes_values = matches!(it.operator, Operator::In | Operator::NotIn);
            ensure!(
                takes_values != it.values.is_empty(),
                "the selector's values for {} do not suit {:?}",
                it.key,
                it.operator
            );
        }
        self.sets.push(json!({"apiVersion": "noderepair.dev/v1alpha1", "kind": "NodeSet", "metadata": {"name": name}, "spec": spec}));
        Ok(())
    }

    fn add_role(&mut self, role: Role, mut spec: Value) -> Result<()> {
        let label = |key, operator| json!({"key": key, "operator": operator});
        let (name, expressions) = match role {
            Role::Worker => {
                let absent = [CONTROL_PLANE, MASTER].map(|key| label(key, "DoesNotExist"));
                ("workers", absent.to_vec())
            }
            Role::ControlPlane => {
                self.note(format!("control-plane selects {CONTROL_PLANE}; change that if your nodes have only {MASTER}."));
                ("control-plane", vec![label(CONTROL_PLANE, "Exists")])
            }
        };
        spec["selector"] = json!({"matchExpressions": expressions});
        self.add(name, spec)
    }
}

/// One entry of `health.conditions`.
fn condition(type_: &str, statuses: &[String], patience: Duration) -> Result<Value> {
    if let Some(other) = statuses.iter().find(|it| !STATUSES.contains(&it.as_str())) {
        bail!("the status {other:?} of {type_} must be True, False or Unknown");
    }
    ensure!(
        !type_.is_empty() && !statuses.is_empty(),
        "a condition needs a type, and a status that is unhealthy"
    );
    ensure!(
        type_ != "Ready" || statuses.iter().all(|it| it != "True"),
        "Ready=True counts as unhealthy, which would repair every healthy node"
    );
    Ok(json!({"type": type_, "statuses": statuses, "for": patience}))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, damaged, mutated};

    use super::*;

    const SAMPLES: [&str; 3] = [
        include_str!("../../../tests/samples/ekco.yaml"),
        include_str!("../../../tests/samples/magnum-auto-healer.yaml"),
        include_str!("../../../tests/samples/node-health-check.yaml"),
    ];

    fn assert_harmless(documents: Result<Vec<Value>>) {
        let mut import = Import::default();
        let outcome = documents.and_then(|all| import.documents(all));
        for set in &import.sets {
            let spec: NodeSetSpec = serde_json::from_value(set["spec"].clone()).unwrap();
            assert_eq!(spec.mode, noderepair_api::Mode::Observe);
            assert_ne!(spec.selector, noderepair_api::NodeSelector::default());
        }
        let error = outcome.err().map(|error| format!("{error:#}"));
        let told = json!([import.sets, import.dropped, import.notes, error]).to_string();
        assert!(!told.contains("not-to-be-shown"), "{told}");
    }

    #[test]
    fn a_damaged_file_makes_only_sets_that_observe_and_shows_no_password() {
        check(mutated(&SAMPLES), |text| {
            assert_harmless(parse(text.as_bytes()))
        });
        for sample in SAMPLES {
            let valid = parse(sample.as_bytes()).unwrap().remove(0);
            check(damaged(valid), |document| {
                assert_harmless(Ok(vec![document]))
            });
        }
    }
}
