//! Tasks. A request only starts one, and a lock or a lack of memory shows in how it ends.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde::Deserialize;

use super::client::{Client, Params, kind_of};
use super::vms::{Resource, Vm};
use crate::{Error, ErrorKind, PowerAction, PowerRecord, Result};

/// How long a call waits for its task. One that fails later shows in the history.
pub const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);
const MOST_TRIES: usize = 3;
/// Proxmox's own 60 s would leave a guest that shuts down slowly stopped.
const SHUTDOWN_SECONDS: &str = "180";

#[derive(Deserialize)]
struct Status {
    status: String,
    #[serde(default)]
    exitstatus: String,
}

#[derive(Deserialize)]
struct Listed {
    upid: String,
    #[serde(rename = "type")]
    kind: String,
    endtime: Option<u64>,
    /// How it ended.
    status: Option<String>,
}

fn is_success(exit_status: &str) -> bool {
    exit_status == "OK" || exit_status.starts_with("WARNINGS")
}

/// Repeats a step that is safe to repeat, for as long as `has_begun` says that giving up would leave
/// something half done. An error then proves nothing.
pub async fn persist<T, Step: Future<Output = Result<T>>>(
    has_begun: impl Fn() -> bool,
    step: impl Fn() -> Step,
) -> Result<T> {
    let (started, mut tries) = (Instant::now(), 1);
    loop {
        match step().await {
            Err(error) if has_begun() => {
                let pause = error.retry_after.unwrap_or(POLL);
                if tries == MOST_TRIES || started.elapsed() + pause > PATIENCE {
                    return Err(error.with_kind(ErrorKind::Unknown));
                }
                tries += 1;
                tokio::time::sleep(pause).await;
            }
            result => return result,
        }
    }
}

impl Client {
    /// Whether the task has succeeded within [`PATIENCE`]. An error that had no effect is its failure.
    pub async fn follow(&self, purpose: &str, upid: &str) -> Result<bool> {
        let host = upid
            .strip_prefix("UPID:")
            .and_then(|it| it.split(':').next());
        let host =
            host.ok_or_else(|| self.error(ErrorKind::Unknown, purpose, "the reply names no task"))?;
        let (started, path) = (Instant::now(), ["nodes", host, "tasks", upid, "status"]);
        let read = || async {
            self.get::<Status>(purpose, &path, &[])
                .await
                .map_err(Error::from)
        };
        while started.elapsed() < PATIENCE {
            match persist(|| true, read).await? {
                task if task.status != "stopped" => tokio::time::sleep(POLL).await,
                task if is_success(&task.exitstatus) => return Ok(true),
                task => {
                    let kind = kind_of(&task.exitstatus).unwrap_or(ErrorKind::Rejected);
                    return Err(self.error(
                        kind,
                        purpose,
                        &format!("its task failed: {}", task.exitstatus),
                    ));
                }
            }
        }
        Ok(false)
    }

    /// For a step that the next one builds on.
    pub async fn finish(&self, purpose: &str, upid: &str) -> Result<()> {
        let is_done = self.follow(purpose, upid).await?;
        is_done
            .then_some(())
            .ok_or_else(|| self.error(ErrorKind::Unknown, purpose, "its task is still running"))
    }

    pub fn unless_locked(&self, purpose: &str, vm: &Vm) -> Result<()> {
        match vm.text("lock") {
            "" => Ok(()),
            lock => Err(self.error(
                ErrorKind::Locked,
                purpose,
                &format!("VM is locked ({lock})"),
            )),
        }
    }

    /// Under HA, the task of a stop or a start ends as soon as the request is queued.
    pub async fn power(&self, vm: &Vm, action: PowerAction) -> Result<()> {
        let (verb, params): (_, Params) = match action {
            PowerAction::Reboot => ("reboot", &[("timeout", SHUTDOWN_SECONDS)]),
            PowerAction::Reset => ("reset", &[]),
            PowerAction::Off => ("stop", &[]),
            PowerAction::On => ("start", &[]),
        };
        let purpose = format!("{verb} VM {}", vm.id);
        self.unless_locked(&purpose, vm)?;
        let upid: String = self
            .call(&purpose, Method::POST, &vm.path(&["status", verb]), params)
            .await?;
        self.follow(&purpose, &upid).await.map(drop)
    }

    /// Newest first. Without `Sys.Audit`, a token sees only its own.
    async fn tasks(&self, vm: &Resource, source: &str) -> Result<Vec<Listed>> {
        let (id, path) = (vm.vmid.to_string(), ["nodes", &vm.host, "tasks"]);
        Ok(self
            .get(
                &format!("list the tasks of VM {id}"),
                &path,
                &[("vmid", &id), ("source", source)],
            )
            .await?)
    }

    pub async fn is_busy(&self, vm: &Resource, kinds: &[&str]) -> Result<bool> {
        let tasks = self.tasks(vm, "active").await?;
        Ok(tasks
            .iter()
            .any(|it| it.endtime.is_none() && kinds.contains(&it.kind.as_str())))
    }

    pub async fn power_history(&self, vm: &Vm) -> Result<Vec<PowerRecord>> {
        let record = |task: Listed| {
            let action = match task.kind.as_str() {
                "qmreboot" => PowerAction::Reboot,
                "qmreset" => PowerAction::Reset,
                "qmstop" | "hastop" => PowerAction::Off,
                "qmstart" | "hastart" => PowerAction::On,
                _ => return None,
            };
            let failure = task
                .status
                .filter(|it| task.endtime.is_some() && !is_success(it));
            Some(PowerRecord {
                id: task.upid,
                action,
                failure: failure.map(|it| self.scrub(&it)),
            })
        };
        Ok(self
            .tasks(&vm.listed, "all")
            .await?
            .into_iter()
            .filter_map(record)
            .collect())
    }
}
