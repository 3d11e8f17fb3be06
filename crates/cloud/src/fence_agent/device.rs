//! One node's agent: running it, and what its answers prove.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::inventory::Entry;
use super::process::{Output, Run};
use crate::http::{Lane, Operation};
use crate::outage::Outages;
use crate::{Error, ErrorKind, MachineState, Result};

/// ipmitool takes 20 s to give up on a silent BMC.
const STATUS_LIMIT: Duration = Duration::from_secs(30);
/// Shorter, so that a leader which has lost its Lease is done before the next one relies on that.
/// A slow switch still shows in the status.
const SWITCH_LIMIT: Duration = Duration::from_secs(20);
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_secs(2);

pub struct Device {
    pub node: String,
    entry: Entry,
    path: OsString,
    turns: Arc<Semaphore>,
    /// A BMC locks an account whose wrong password is tried often.
    outages: Mutex<Outages>,
}

impl Device {
    pub fn new(node: String, entry: Entry, path: OsString, turns: Arc<Semaphore>) -> Self {
        Self {
            node,
            entry,
            path,
            turns,
            outages: Mutex::default(),
        }
    }

    pub fn program(&self) -> Result<PathBuf> {
        let agent = self.entry.agent;
        let folders = std::env::split_paths(&self.path).filter(|it| it.is_absolute());
        folders.map(|it| it.join(agent)).find(|it| it.is_file()).ok_or_else(|| {
            Error::credentials(format!(
                "the fence agent {agent} is not installed where noderepair runs; for the operator, set the chart's value image.fenceAgents"
            ))
        })
    }

    pub async fn status(&self) -> Result<MachineState> {
        self.run("status", Lane::Read, STATUS_LIMIT, state)
            .await
            .map_err(Error::without_effect)
    }

    pub async fn switch(&self, action: &str) -> Result<()> {
        let is_done = |it: &Output| {
            it.code == Some(0) && it.stdout.lines().any(|it| it.starts_with("Success: "))
        };
        self.run(action, Lane::Change, SWITCH_LIMIT, |it| {
            is_done(it).then_some(())
        })
        .await
    }

    async fn run<T>(
        &self,
        action: &str,
        lane: Lane,
        limit: Duration,
        judge: impl Fn(&Output) -> Option<T>,
    ) -> Result<T> {
        let secrets: Vec<_> = self
            .entry
            .secrets
            .iter()
            .map(|it| it.expose_secret())
            .collect();
        let name = format!("{} {action} for node {}", self.entry.agent, self.node);
        let (operation, program) = (
            Operation::new(name, &secrets).in_lane(lane),
            self.program()?,
        );
        self.outages.lock().admit(&operation, Instant::now())?;
        let Ok(_turn) = timeout(LONGEST_WAIT_FOR_A_TURN, self.turns.acquire()).await else {
            return Err(operation.error(
                ErrorKind::Unavailable,
                "not run: other agents have yet to end",
            ));
        };
        let run = Run::start(&program, &self.path);
        let run = run.map_err(|cause| {
            operation.error(ErrorKind::Unavailable, &format!("cannot start it: {cause}"))
        })?;
        let input = format!("{}action={action}\n", self.entry.input.expose_secret());
        let output = run
            .finish(&input, limit)
            .await
            .map_err(|cause| cause.to_string());
        let result = output.and_then(|it| judge(&it).ok_or_else(|| complaint(&it)));
        // An agent ends alike for a wrong password, a silent device and power that stays on.
        let result = result.map_err(|cause| operation.error(ErrorKind::Unknown, &cause));
        match &result {
            Ok(_) => self.outages.lock().end(&operation),
            Err(error) => self.outages.lock().fail(&operation, error, Instant::now()),
        }
        result
    }
}

/// The code alone proves nothing: Python also ends with 2 if it cannot open a script.
fn state(output: &Output) -> Option<MachineState> {
    let said: Vec<_> = output
        .stdout
        .lines()
        .filter(|it| it.starts_with("Status:"))
        .collect();
    match (output.code, said.as_slice()) {
        (Some(0), ["Status: ON"]) => Some(MachineState::Running),
        (Some(2), ["Status: OFF"]) => Some(MachineState::Off),
        _ => None,
    }
}

/// The last lines say the most. Their timestamps would change the repair's status at every try.
fn complaint(output: &Output) -> String {
    let lines = output.stdout.lines().chain(output.stderr.lines());
    let lines = lines.map(|it| {
        it.split_once(" ERROR: ")
            .map_or(it, |(_, words)| words)
            .trim()
    });
    let lines: Vec<_> = lines.filter(|it| !it.is_empty()).collect();
    let end = output.code.map_or("a signal ended it".into(), |code| {
        format!("exit code {code}")
    });
    format!(
        "{end}: {}",
        lines[lines.len().saturating_sub(3)..].join(" ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_takes_both_the_code_and_the_words() {
        for (code, stdout, expected) in [
            (Some(2), "Status: OFF\n", Some(MachineState::Off)),
            (Some(0), "Status: ON\r\n", Some(MachineState::Running)),
            (Some(2), "", None),
            (Some(2), "Status: ON\n", None),
            (Some(2), "Status: ON\nStatus: OFF\n", None),
            (Some(2), "usage: Status: OFF\n", None),
            (Some(0), "Status: OFF\n", None),
            (Some(1), "Status: OFF\n", None),
            (None, "Status: OFF\n", None),
        ] {
            let output = Output {
                code,
                stdout: stdout.into(),
                stderr: "Status: OFF".into(),
            };
            assert_eq!(state(&output), expected, "{code:?} {stdout}");
        }
    }
}
