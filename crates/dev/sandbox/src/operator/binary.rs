//! Finds the operator's binary, building it once per process.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::host::workspace_root;

const OVERRIDE: &str = "NODEREPAIR_BIN";

/// What cargo sets for a program that it runs. Build scripts watch some of these, so passing
/// them on would rebuild their crates, now and again at the next plain build.
const SET_BY_CARGO: [&str; 6] = [
    "CARGO_PKG_",
    "CARGO_MANIFEST_",
    "CARGO_BIN_",
    "CARGO_CRATE_",
    "CARGO_PRIMARY_",
    "OUT_DIR",
];

pub async fn locate() -> Result<PathBuf> {
    static BUILT: LazyLock<Result<PathBuf>> = LazyLock::new(build);
    if let Some(path) = env::var_os(OVERRIDE).filter(|path| !path.is_empty()) {
        // Cargo runs each test in its own package's folder, which is not where the user stood.
        let path = workspace_root().join(path);
        ensure!(
            path.is_file(),
            "{OVERRIDE} names {}, which is not a file",
            path.display()
        );
        return Ok(path);
    }
    tokio::task::spawn_blocking(|| {
        BUILT
            .as_ref()
            .cloned()
            .map_err(|error| anyhow!("{error:#}"))
    })
    .await?
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // With the whole workspace selected, features resolve as they did for the tests.
    cargo
        .current_dir(workspace_root())
        .args(["build", "--workspace", "--bin", "noderepair"]);
    cargo.arg("--message-format=json-render-diagnostics");
    if cfg!(release) {
        cargo.arg("--release");
    }
    for (name, _) in env::vars_os() {
        if SET_BY_CARGO
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .output()
        .context("running cargo to build the operator")?;
    ensure!(
        output.status.success(),
        "building the operator failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .rev()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo reported no executable")
}
