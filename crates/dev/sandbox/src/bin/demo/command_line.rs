//! The `noderepair` command, for the demo's cluster.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use noderepair_sandbox::Sandbox;
use tokio::process::Command;

/// Gives the operator's binary its usual name, and returns the folder to put on the PATH.
pub fn install(sandbox: &Sandbox) -> Result<PathBuf> {
    let folder = sandbox.folder().join("command-line");
    fs::create_dir(&folder)?;
    symlink(
        sandbox.folder().join("operator-0"),
        folder.join("noderepair"),
    )?;
    Ok(folder)
}

/// The commands that the demo suggests would otherwise all warn that there is no operator.
pub async fn confirm_sees_operator(sandbox: &Sandbox) -> Result<()> {
    let status = Command::new(sandbox.folder().join("operator-0"))
        .env_clear()
        .arg("--kubeconfig")
        .arg(sandbox.kubeconfig())
        .arg("status")
        .kill_on_drop(true)
        .output()
        .await?;
    let said = [status.stdout, status.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    ensure!(
        said.starts_with("The operator runs"),
        "noderepair status says: {said}"
    );
    Ok(())
}
