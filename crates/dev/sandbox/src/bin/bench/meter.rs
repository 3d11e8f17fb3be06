//! What the kernel knows of the operator's process.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use noderepair_sandbox::Operator;

pub struct Meter(PathBuf);

impl Meter {
    pub fn of(operator: &Operator) -> Result<Self> {
        let id = operator.process_id().context("the operator has stopped")?;
        Ok(Self(format!("/proc/{id}").into()))
    }

    /// The largest resident size since the process began, its program's pages included.
    pub fn peak_mebibytes(&self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    pub fn resident_mebibytes(&self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.0.join("status"))?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next())
            .with_context(|| format!("the kernel reports no {field}"))?;
        Ok(kibibytes.parse::<f64>()? / 1024.0)
    }

    /// User and system time since the process began.
    pub fn cpu(&self) -> Result<Duration> {
        // Clock ticks are too coarse for a single event, but the scheduler forgets ended threads.
        Ok(self.time_in_ticks()?.max(self.time_of_threads()?))
    }

    fn time_in_ticks(&self) -> Result<Duration> {
        const TICK: Duration = Duration::from_millis(10);
        let stat = fs::read_to_string(self.0.join("stat"))?;
        let (_, after_name) = stat.rsplit_once(')').context("an unreadable stat file")?;
        let user_and_system = after_name.split_whitespace().skip(11).take(2);
        let ticks = user_and_system.map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }

    fn time_of_threads(&self) -> Result<Duration> {
        let threads = fs::read_dir(self.0.join("task"))?.flatten();
        let nanoseconds = threads.filter_map(|thread| {
            let times = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            times.split(' ').next()?.parse::<u64>().ok()
        });
        Ok(Duration::from_nanos(nanoseconds.sum()))
    }
}
