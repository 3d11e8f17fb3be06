//! What a sandbox takes from the computer it runs on: programs, addresses, processes and threads.

pub mod network;
pub mod process;
pub mod programs;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Handle, Runtime};

pub fn workspace_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..")
}

/// The threads that run a sandbox's simulations. They are its own, so that a test which blocks
/// cannot starve them, and dropping this ends every task at once.
pub struct Background {
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl Background {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("sandbox")
            .enable_all()
            .build()
            .context("starting the sandbox's threads")?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
