//! A client that keeps writing, to show that no acknowledged write is lost.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinHandle;

use super::Etcd;
use crate::objects::elements;
use crate::wait::eventually;

const PAUSE: Duration = Duration::from_millis(100);

/// Writes a new key ten times a second, until it is verified or dropped.
pub struct Writer {
    etcd: Arc<Etcd>,
    prefix: String,
    /// In base64, as the gateway wants them.
    acknowledged: Arc<Mutex<Vec<String>>>,
    task: JoinHandle<()>,
}

impl Etcd {
    /// Starts a writer, and returns once its first write is acknowledged.
    pub async fn start_writer(self: &Arc<Self>) -> Result<Writer> {
        let prefix = format!("/sandbox/{:x}", rand::random::<u64>());
        let acknowledged = Arc::<Mutex<Vec<String>>>::default();
        let (etcd, stem, record) = (self.clone(), prefix.clone(), acknowledged.clone());
        let task = self.runtime.spawn(async move {
            for serial in 0_u64.. {
                let key = BASE64_STANDARD.encode(format!("{stem}/{serial}"));
                if etcd.call_any("kv/put", json!({"key": key})).await.is_ok() {
                    record.lock().push(key);
                }
                tokio::time::sleep(PAUSE).await;
            }
        });
        let writer = Writer {
            etcd: self.clone(),
            prefix,
            acknowledged,
            task,
        };
        writer.next_write().await?;
        Ok(writer)
    }
}

impl Writer {
    /// Waits for one more write, stops, and fails unless every voter holds every acknowledged
    /// write. Returns their number.
    pub async fn verify(self) -> Result<usize> {
        self.next_write().await?;
        self.task.abort();
        let acknowledged = self.acknowledged.lock().clone();
        let [key, end] =
            ['/', '0'].map(|it| BASE64_STANDARD.encode(format!("{}{it}", self.prefix)));
        let range = json!({"key": key, "range_end": end});
        let members = eventually("etcd lists its members", async || {
            self.etcd.members().await.map(Some)
        });
        for voter in members.await?.iter().filter(|it| !it.is_learner) {
            let reply = eventually(&format!("{} serves a read", voter.name), async || {
                self.etcd
                    .call(&voter.client_url, "kv/range", range.clone())
                    .await
                    .map(Some)
            })
            .await?;
            let held: HashSet<_> = elements(&reply["kvs"])
                .filter_map(|it| it["key"].as_str())
                .collect();
            let lost = acknowledged
                .iter()
                .filter(|key| !held.contains(key.as_str()))
                .count();
            ensure!(
                lost == 0,
                "{} lacks {lost} of {} acknowledged writes",
                voter.name,
                acknowledged.len()
            );
        }
        Ok(acknowledged.len())
    }

    async fn next_write(&self) -> Result<()> {
        let count = || self.acknowledged.lock().len();
        let before = count();
        eventually("etcd acknowledges a write", async || Ok(count() > before)).await
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
