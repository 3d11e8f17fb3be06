//! Which pods really run, told from the processes of all hosts and not from Kubernetes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

const INTERVAL: Duration = Duration::from_millis(100);
/// A count that takes longer could miss both a pod that ended and the one that replaced it.
const LONGEST_COUNT: Duration = Duration::from_secs(1);

/// Pods, by the variable `POD` that the lab's workloads set to `NODE/UID`.
pub type Pods = BTreeSet<String>;

pub struct Census {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Result<Vec<Pods>>>,
}

impl Census {
    /// Follows the processes that have this word among their arguments.
    pub fn start(word: &'static str) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut history = vec![count(word)?];
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                history.push(count(word)?);
            }
            history.push(count(word)?);
            history.dedup();
            Ok(history)
        });
        Self { stop, thread }
    }

    /// Each state that was seen, in order.
    pub fn finish(self) -> Result<Vec<Pods>> {
        drop(self.stop);
        self.thread
            .join()
            .map_err(|_| anyhow!("the census panicked"))?
    }
}

fn count(word: &str) -> Result<Pods> {
    loop {
        let start = Instant::now();
        // Listed first, so that two processes are counted only if both existed at one moment.
        let processes: Vec<PathBuf> = fs::read_dir("/proc")?
            .flatten()
            .map(|it| it.path())
            .collect();
        let pods = processes.iter().filter_map(|it| pod_of(it, word)).collect();
        if start.elapsed() < LONGEST_COUNT {
            return Ok(pods);
        }
    }
}

fn pod_of(process: &Path, word: &str) -> Option<String> {
    let read = |file| fs::read_to_string(process.join(file)).ok();
    read("cmdline")?.split('\0').find(|it| *it == word)?;
    let environment = read("environ")?;
    let pod = environment
        .split('\0')
        .find_map(|it| it.strip_prefix("POD="));
    pod.map(String::from)
}
