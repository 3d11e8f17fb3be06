//! Hands the API server of a test that has passed on to the next, with etcd's keys as they were at first.
//!
//! Starting one and installing the CRDs takes more CPU than most tests do. All else is new for each
//! test, the controller manager and scheduler included, since they remember what they have seen.

use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::api_server::ApiServer;
use super::etcd::Contents;

const DEFINITIONS: &[u8] = b"/registry/apiextensions.k8s.io/";

/// Their watchdogs end them when this process ends.
static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

pub struct Pooled {
    pub server: Arc<ApiServer>,
    original: Contents,
}

impl Pooled {
    /// Notes what etcd holds now, which is what each later user will find.
    pub async fn new(server: Arc<ApiServer>) -> Result<Self> {
        let original = server.etcd.contents().await?;
        Ok(Self { server, original })
    }

    pub fn take() -> Option<Self> {
        IDLE.lock().pop()
    }

    /// Its clients must have ended. One that cannot be made as new is ended too.
    pub async fn give_back(self) {
        if self.reset().await.is_ok() {
            IDLE.lock().push(self);
        }
    }

    async fn reset(&self) -> Result<()> {
        let etcd = &self.server.etcd;
        ensure!(self.server.is_running() && etcd.has_only_had_one_member());
        // A request that was under way may write after the first round.
        for _ in 0..5 {
            let present = etcd.contents().await?;
            if present == self.original {
                return Ok(());
            }
            for (key, value) in &self.original {
                if present.get(key) != Some(value) {
                    // The API server would take a while to serve a definition that was put back.
                    ensure!(!key.starts_with(DEFINITIONS));
                    etcd.put(key, value).await?;
                }
            }
            for key in present.keys().filter(|it| !self.original.contains_key(*it)) {
                etcd.delete(key).await?;
            }
        }
        anyhow::bail!("something still writes to it")
    }
}
