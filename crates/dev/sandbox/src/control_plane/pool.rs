//! Hands the API server of a test that has passed on to the next, with etcd's keys as they were at first.
//!
//! Starting one and installing the CRDs takes more CPU than most tests do. All else is new for each
//! test, the controller manager and scheduler included, since they remember what they have seen.

use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::api_server::ApiServer;
use super::etcd::{Contents, Revisions};
use super::seed::DEFINITIONS;

/// Their watchdogs end them when this process ends.
static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

pub struct Pooled {
    pub server: Arc<ApiServer>,
    original: Contents,
    /// When each key was last given its original value.
    revisions: Revisions,
}

impl Pooled {
    /// Notes what etcd holds now, which is what each later user will find.
    pub async fn new(server: Arc<ApiServer>) -> Result<Self> {
        let revisions = server.etcd.revisions().await?;
        let original = server.etcd.contents().await?;
        Ok(Self {
            server,
            original,
            revisions,
        })
    }

    pub fn take() -> Option<Self> {
        IDLE.lock().pop()
    }

    /// Its clients must have ended. One that cannot be made as new is ended too.
    pub async fn give_back(mut self) {
        if self.reset().await.is_ok() {
            IDLE.lock().push(self);
        }
    }

    async fn reset(&mut self) -> Result<()> {
        let etcd = &self.server.etcd;
        ensure!(self.server.is_running() && etcd.has_only_had_one_member());
        // A request that was under way may write after the first round.
        for _ in 0..5 {
            let present = etcd.revisions().await?;
            let originals = self.original.keys();
            let changed = originals.filter(|key| present.get(*key) != self.revisions.get(*key));
            let added = present
                .keys()
                .filter(|key| !self.original.contains_key(*key));
            let changes = Vec::from_iter(
                changed
                    .chain(added)
                    .map(|key| (key, self.original.get(key))),
            );
            if changes.is_empty() {
                return Ok(());
            }
            // The API server would take a while to serve a definition that was put back.
            ensure!(
                !changes
                    .iter()
                    .any(|(key, value)| value.is_some() && key.starts_with(DEFINITIONS))
            );
            self.revisions.extend(etcd.write(&changes).await?);
        }
        anyhow::bail!("something still writes to it")
    }
}
