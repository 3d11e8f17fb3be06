//! Child processes and scratch files that cannot outlive the sandbox.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::wait::{STARTUP_TIMEOUT, poll};

/// Learns the process group, then waits for the end of its input, which comes however the
/// sandbox's process ends.
const WATCHDOG: &str = r#"
read -r group && { read -r _; kill -s KILL -- "-$group"; }
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"#;

/// A scratch folder and a process group, both removed by a watchdog process.
pub struct Supervisor {
    folder: PathBuf,
    watchdog: Child,
    /// Leads the group for as long as the watchdog lives, so that its ID cannot be reused.
    leader: Child,
}

impl Supervisor {
    pub fn start() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("noderepair-sandbox-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(scratch_root())
            .context("creating the sandbox's folder")?;
        let mut watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "sandbox-watchdog"])
            .arg(folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("starting the watchdog")?;
        let leader = Command::new("/bin/sh")
            .args(["-c", "read -r _", "sandbox-group"])
            .arg(folder.path())
            .process_group(0)
            .stdin(
                watchdog
                    .stdout
                    .take()
                    .context("the watchdog has no output")?,
            )
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("starting the process group")?;
        writeln!(
            watchdog
                .stdin
                .as_mut()
                .context("the watchdog has no input")?,
            "{}",
            leader.id()
        )?;
        Ok(Self {
            folder: folder.keep(),
            watchdog,
            leader,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes a file into the scratch folder and returns its path.
    pub fn write(&self, name: &str, content: &str) -> Result<String> {
        let path = self.folder.join(name);
        fs::write(&path, content).with_context(|| format!("writing {}", path.display()))?;
        Ok(path.display().to_string())
    }

    /// A command in the watchdog's care, with none of the user's environment.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.folder)
            .current_dir(&self.folder)
            .process_group(self.leader.id().cast_signed())
            .stdin(Stdio::null());
        command
    }

    /// Prepares a long-running program, logging to `NAME.log`. It is not started yet.
    pub fn daemon(&self, name: &str, mut command: Command) -> Result<Daemon> {
        let log = self.folder.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        command.stdout(file.try_clone()?).stderr(file);
        Ok(Daemon {
            name: name.into(),
            log,
            command: Mutex::new(command),
            child: Mutex::new(None),
        })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Waiting closes the watchdog's input first.
        let _ = self.watchdog.wait();
        let _ = self.leader.wait();
    }
}

/// Prefers memory, where etcd's syncs cost nothing, unless it is as small as a container's.
fn scratch_root() -> PathBuf {
    const MEMORY: &str = "/dev/shm";
    const ROOM: u64 = 2 << 30;
    match rustix::fs::statvfs(MEMORY) {
        Ok(space) if space.f_bavail.saturating_mul(space.f_frsize) >= ROOM => MEMORY.into(),
        _ => std::env::temp_dir(),
    }
}

/// A program that can be stopped and started again.
pub struct Daemon {
    name: String,
    log: PathBuf,
    command: Mutex<Command>,
    child: Mutex<Option<Child>>,
}

impl Daemon {
    pub fn start(&self) -> Result<()> {
        if self.is_running() {
            bail!("{} is already running", self.name);
        }
        let child = self
            .command
            .lock()
            .spawn()
            .with_context(|| format!("starting {}", self.name))?;
        *self.child.lock() = Some(child);
        Ok(())
    }

    /// Takes effect at the next start.
    pub fn set_env(&self, name: &str, value: &str) {
        self.command.lock().env(name, value);
    }

    /// Polls `check` until it passes, giving up at once if the program exits.
    pub async fn wait_until(&self, check: impl AsyncFn() -> Result<()>) -> Result<()> {
        let outcome = poll(STARTUP_TIMEOUT, async || match self.exit_status() {
            Some(status) => Ok(Some(status)),
            None => check().await.map(|()| None),
        })
        .await;
        let problem = match outcome {
            Ok(None) => return Ok(()),
            Ok(Some(status)) => format!("ended with {status}"),
            Err(error) => format!("did not become ready: {error:#}"),
        };
        bail!("{} {problem}\n{}", self.name, self.log_tail(20))
    }

    /// Sends SIGKILL and returns once the process is gone.
    pub fn kill(&self) {
        if let Some(child) = self.child.lock().as_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child.lock();
        if let Some(child) = child.as_mut()
            && child.try_wait()?.is_none()
        {
            return Ok(kill_process(Pid::from_child(child), signal)?);
        }
        bail!("{} is not running", self.name)
    }

    pub fn is_running(&self) -> bool {
        self.child
            .lock()
            .as_mut()
            .is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    pub fn process_id(&self) -> Option<u32> {
        let running = self.is_running();
        self.child
            .lock()
            .as_ref()
            .filter(|_| running)
            .map(Child::id)
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().as_mut()?.try_wait().ok()?
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
