//! Telling what the repairs do, in one line for each thing that happens.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use noderepair_sandbox::{Sandbox, condition};
use serde_json::Value;
use tokio::time::Instant;

/// How often the cluster is looked at.
pub const REFRESH: Duration = Duration::from_millis(200);

pub struct Narrator {
    started: Instant,
    /// Each line so far, with the UID of its repair.
    told: HashSet<(String, String)>,
}

impl Narrator {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            told: HashSet::new(),
        }
    }

    pub fn say(&self, node: &str, what: &str) {
        println!("{:3}s  {node}  {what}", self.started.elapsed().as_secs());
    }

    /// Tells what is new, and returns the repairs.
    pub async fn refresh(&mut self, sandbox: &Sandbox) -> Result<Vec<Value>> {
        let repairs = sandbox.list("noderepairs").await?;
        for repair in repairs.iter().filter(|it| it["spec"]["dryRun"] != true) {
            let node = repair["status"]["target"]["nodeName"].as_str();
            let Some(node) = node.filter(|it| !it.is_empty()) else {
                continue;
            };
            let uid = text(&repair["metadata"]["uid"]);
            for line in lines(repair) {
                if self.told.insert((uid.into(), line.clone())) {
                    self.say(node, &line);
                }
            }
        }
        Ok(repairs)
    }
}

/// The repair's story so far.
fn lines(repair: &Value) -> Vec<String> {
    let (metadata, status) = (&repair["metadata"], &repair["status"]);
    let cause = metadata["annotations"]["noderepair.dev/cause"].as_str();
    let (name, cause) = (text(&metadata["name"]), cause.unwrap_or("somebody asked"));
    let mut lines = vec![format!("Repair {name} opens: {cause}.")];
    for obstacle in items(&status["obstacles"]) {
        lines.push(format!("Waiting for {}.", text(&obstacle["for"])));
    }
    for attempt in items(&status["attempts"]) {
        if attempt["drainedAt"].is_string() {
            lines.push("Drained.".into());
        }
        if attempt["reboot"]["acceptedAt"].is_string() {
            let is_hard = attempt["rebootKind"] == "Hard";
            lines.push(
                if is_hard {
                    "Resetting the machine."
                } else {
                    "Rebooting."
                }
                .into(),
            );
        }
        if attempt["releasedAt"].is_string() {
            lines.push("The machine is off, so its pods may start elsewhere.".into());
        }
        if let Some(why) = attempt["givenUp"].as_str() {
            lines.push(format!("{} did not help: {why}.", text(&attempt["step"])));
        }
    }
    if status["finishedAt"].is_string() {
        let message = text(&condition(repair, "Succeeded")["message"]);
        lines.push(format!("{}. {message}", text(&status["phase"])));
    }
    lines
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
