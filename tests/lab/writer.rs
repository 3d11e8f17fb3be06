//! A client that keeps writing through the load balancer, and remembers what was acknowledged.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::etcd;
use crate::lab::{Lab, eventually};

const PAUSE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(5);
const KEYS: &str = "/registry/configmaps/default/";

pub struct Writer {
    acknowledged: watch::Receiver<Vec<String>>,
    task: JoinHandle<()>,
}

impl Writer {
    /// Returns once some writes have been acknowledged.
    pub async fn start(lab: &Lab) -> Result<Self> {
        let maps = Api::<ConfigMap>::namespaced(lab.client(), "default");
        let (record, acknowledged) = watch::channel(Vec::new());
        let task = tokio::spawn(async move {
            loop {
                let name = format!("write-{:x}", rand::random::<u64>());
                let mut map = ConfigMap::default();
                map.metadata.name = Some(name.clone());
                if let Ok(Ok(_)) =
                    timeout(PATIENCE, maps.create(&PostParams::default(), &map)).await
                {
                    record.send_modify(|names| names.push(name));
                }
                sleep(PAUSE).await;
            }
        });
        let writer = Self { acknowledged, task };
        writer.more_writes().await?;
        Ok(writer)
    }

    /// Stops after some more writes, and fails unless each host's own copy of etcd's data holds
    /// them all. Returns their number.
    pub async fn verify(self, lab: &Lab, hosts: &[String]) -> Result<usize> {
        self.more_writes().await?;
        self.task.abort();
        let names = self.acknowledged.borrow().clone();
        for host in hosts {
            // A member answers a read from its own data, once it has caught up.
            let keys = etcd::ask(lab, host, &format!("get {KEYS} --prefix --keys-only")).await?;
            let held: HashSet<_> = keys
                .lines()
                .filter_map(|it| it.strip_prefix(KEYS))
                .collect();
            let lost = names
                .iter()
                .filter(|it| !held.contains(it.as_str()))
                .count();
            ensure!(
                lost == 0,
                "{host} lacks {lost} of {} acknowledged writes",
                names.len()
            );
        }
        Ok(names.len())
    }

    async fn more_writes(&self) -> Result<()> {
        let count = || self.acknowledged.borrow().len();
        let wanted = count() + 10;
        eventually("writes are acknowledged", async || Ok(count() >= wanted)).await
    }
}
