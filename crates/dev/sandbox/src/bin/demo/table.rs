//! Showing what kubectl prints.

use std::time::Duration;

use anyhow::Result;
use noderepair_sandbox::Sandbox;
use serde_json::Value;
use tokio::time::Instant;

/// How often the cluster is looked at.
pub const REFRESH: Duration = Duration::from_millis(200);

/// The output of `kubectl get noderepairs`, printed whenever it changes.
pub struct Table {
    started: Instant,
    versions: Vec<Value>,
    rows: Vec<String>,
}

impl Table {
    pub fn new(started: Instant) -> Self {
        Self {
            started,
            versions: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Returns the repairs, as of just before what it printed.
    pub async fn refresh(&mut self, sandbox: &Sandbox) -> Result<Vec<Value>> {
        let repairs = sandbox.list("noderepairs").await?;
        let versions: Vec<_> = repairs
            .iter()
            .map(|repair| repair["metadata"]["resourceVersion"].clone())
            .collect();
        // Starting kubectl costs far more than a list does.
        if versions != self.versions {
            let output = sandbox.kubectl(&["get", "noderepairs"]).await?;
            let rows: Vec<_> = output.lines().map(without_age).collect();
            if rows != self.rows {
                let seconds = self.started.elapsed().as_secs();
                print!("\n$ kubectl get noderepairs   # at {seconds}s\n{output}");
            }
            (self.versions, self.rows) = (versions, rows);
        }
        Ok(repairs)
    }
}

fn without_age(row: &str) -> String {
    let mut words: Vec<_> = row.split_whitespace().collect();
    words.pop();
    words.join(" ")
}

/// Prints a kubectl command and its output.
pub async fn show(sandbox: &Sandbox, command: &str) -> Result<()> {
    let args: Vec<_> = command.split(' ').collect();
    print!("\n$ kubectl {command}\n{}", sandbox.kubectl(&args).await?);
    Ok(())
}
