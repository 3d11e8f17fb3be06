//! Runs programs, and finds the lab's folders.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Memory that goes with the lab, as `bin/enter` lays it out.
pub const STATE: &str = "/run/lab";
/// This folder.
pub const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab");
/// Outlives the lab.
pub const LOGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/lab");

/// Returns what the program printed. It is ended after ten minutes.
pub fn run_blocking(words: &[&str]) -> Result<String> {
    let mut command = Command::new("timeout");
    // In the foreground, so that a host outlives the script that started it.
    command.args(["--foreground", "600"]).args(words);
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("running {words:?}"))?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{}: {}\n{printed}{}",
        words.join(" "),
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(printed)
}

pub async fn run(words: &[&str]) -> Result<String> {
    let words: Vec<String> = words.iter().map(ToString::to_string).collect();
    let job = move || run_blocking(&words.iter().map(String::as_str).collect::<Vec<_>>());
    tokio::task::spawn_blocking(job).await?
}

/// Runs a command line whose words hold no space.
pub async fn line(text: &str) -> Result<String> {
    run(&text.split_whitespace().collect::<Vec<_>>()).await
}
