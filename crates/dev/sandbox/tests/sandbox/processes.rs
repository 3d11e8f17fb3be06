use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::eventually;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::bare;

/// Set for the copy of this program that is to be killed.
const VICTIM: &str = "NODEREPAIR_SANDBOX_VICTIM";

/// The command lines that mention the folder, as all of its sandbox's processes do.
fn processes_of(folder: &Path) -> Result<Vec<String>> {
    Ok(fs::read_dir("/proc")?
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok())
        .filter(|command| command.contains(&*folder.to_string_lossy()))
        .collect())
}

async fn all_is_gone(folder: &Path) -> Result<()> {
    eventually("the sandbox is gone", async || {
        let left = processes_of(folder)?;
        ensure!(left.is_empty(), "still running: {left:?}");
        Ok(!folder.exists())
    })
    .await
}

#[tokio::test]
async fn nothing_survives_a_dropped_sandbox() -> Result<()> {
    let sandbox = bare().start().await?;
    let folder = sandbox.folder().to_owned();
    assert!(processes_of(&folder)?.len() >= 4);
    drop(sandbox);
    all_is_gone(&folder).await
}

#[tokio::test]
async fn nothing_survives_sigkill() -> Result<()> {
    if env::var_os(VICTIM).is_some() {
        let sandbox = bare().start().await?;
        println!("\n{VICTIM}={}", sandbox.folder().display());
        // Standard input ends only if the real test dies first.
        return Ok(
            tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new()))
                .await?
                .map(drop)?,
        );
    }

    let mut victim = Command::new(env::current_exe()?)
        .args([
            "--exact",
            "processes::nothing_survives_sigkill",
            "--nocapture",
        ])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(victim.stdout.take().context("no output")?).lines();
    let folder = loop {
        let line = lines
            .next_line()
            .await?
            .context("the sandbox did not start")?;
        if let Some((VICTIM, folder)) = line.split_once('=') {
            break PathBuf::from(folder);
        }
    };
    assert!(processes_of(&folder)?.len() >= 4);
    victim.kill().await?;
    all_is_gone(&folder).await
}
