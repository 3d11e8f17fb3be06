//! One run of an agent, bounded in time and output, that leaves no process behind.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

const MAX_OUTPUT_BYTES: usize = 64 << 10;

pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// An agent and its helpers, such as ipmitool. They are killed too if the caller goes away.
pub struct Run(Child);

impl Run {
    /// With any argument, an agent would ignore its standard input.
    pub fn start(program: &Path, path: &OsStr) -> io::Result<Self> {
        let mut command = Command::new(program);
        command
            .env("PATH", path)
            .process_group(0)
            .kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.spawn().map(Self)
    }

    pub async fn finish(mut self, input: &str, limit: Duration) -> io::Result<Output> {
        let outcome = tokio::time::timeout(limit, self.talk(input)).await;
        self.kill();
        self.0.wait().await?;
        outcome.map_err(|_| io::Error::other(format!("it did not end within {limit:?}")))?
    }

    async fn talk(&mut self, input: &str) -> io::Result<Output> {
        if let Some(mut stdin) = self.0.stdin.take() {
            // An agent that ends without reading says why in its output.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        let (stdout, stderr) =
            tokio::try_join!(read(self.0.stdout.take()), read(self.0.stderr.take()))?;
        Ok(Output {
            code: self.0.wait().await?.code(),
            stdout,
            stderr,
        })
    }

    /// The group's ID is ours only until its leader has been reaped.
    fn kill(&self) {
        if let Some(group) = self.0.id().and_then(|it| Pid::from_raw(it.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .await?;
    }
    if bytes.len() > MAX_OUTPUT_BYTES {
        return Err(io::Error::other(format!(
            "it wrote more than {} KiB",
            MAX_OUTPUT_BYTES >> 10
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use rustix::process::test_kill_process;

    use super::*;

    #[tokio::test]
    async fn a_run_that_overstays_is_reaped_and_takes_its_helpers_along() {
        for (script, limit, expected) in [
            ("sleep 600 & wait", 1, "did not end within 1s"),
            ("sleep 600 & yes", 600, "more than 64 KiB"),
        ] {
            let mut run = Run::start(Path::new("/bin/sh"), OsStr::new("/usr/bin:/bin")).unwrap();
            let agent = Pid::from_raw(run.0.id().unwrap().cast_signed()).unwrap();
            // The helper holds this pipe open for as long as it lives.
            let inherited = run.0.stderr.take();
            let error = run
                .finish(script, Duration::from_secs(limit))
                .await
                .err()
                .unwrap();
            assert!(error.to_string().contains(expected), "{error}");
            assert!(test_kill_process(agent).is_err());
            tokio::time::timeout(Duration::from_secs(60), read(inherited))
                .await
                .unwrap()
                .unwrap();
        }
    }
}
