//! Each set's machines, listed rarely, and sifted only when the Nodes behind them change.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::{Duration, NodeSet, Time};
use noderepair_cloud::Machine;
use noderepair_fleet::{Fleet, Retry, Wait};
use noderepair_provisioning::Machines;
use noderepair_runtime::Cluster;
use parking_lot::Mutex;

use crate::decide::is_claimed;

const FAILED_SCAN_STANDS: Duration = Duration::seconds(15);

type Unclaimed = Result<Arc<Vec<Machine>>, Wait>;

pub(crate) struct Scans {
    cluster: Arc<Cluster>,
    machines: Arc<Machines>,
    interval: Duration,
    by_set: Mutex<HashMap<String, Scan>>,
}

struct Scan {
    epoch: String,
    machines: Result<Vec<Machine>, Wait>,
    expires: Time,
    /// The unclaimed machines, and the `Fleet::lineage` for which that holds.
    sifted: Option<(u64, Arc<Vec<Machine>>)>,
}

impl Scans {
    pub fn new(cluster: Arc<Cluster>, machines: Arc<Machines>, interval: Duration) -> Self {
        Self {
            cluster,
            machines,
            interval,
            by_set: Mutex::default(),
        }
    }

    pub fn expiry(&self, set: &str) -> Option<Time> {
        self.by_set.lock().get(set).map(|scan| scan.expires)
    }

    /// The set's machines that no launch has given a Node, and whether that answer counts as fresh.
    pub async fn unclaimed(&self, set: &NodeSet, fresh: bool) -> (Unclaimed, bool) {
        let (name, epoch, now) = (set.name_any(), set.launch_epoch(), self.cluster.now());
        if let Some(scan) = self.by_set.lock().get_mut(&name)
            && scan.epoch == epoch
            && now < scan.expires
            && (!fresh || scan.machines.is_err())
        {
            return (scan.unclaimed(&self.cluster.fleet()), fresh);
        }
        let machines = self.machines.of_set(set).await;
        let stands = match machines {
            Ok(_) => self.interval,
            Err(_) => FAILED_SCAN_STANDS.min(self.interval),
        };
        let mut scan = Scan {
            epoch,
            // The scan's own expiry says when to ask again.
            machines: machines.map_err(|failure| Wait {
                retry: Retry::OnChange,
                until: None,
                ..failure.wait
            }),
            expires: now + stands,
            sifted: None,
        };
        let unclaimed = scan.unclaimed(&self.cluster.fleet());
        let mut by_set = self.by_set.lock();
        by_set.retain(|_, scan| now < scan.expires);
        by_set.insert(name, scan);
        (unclaimed, true)
    }
}

impl Scan {
    fn unclaimed(&mut self, fleet: &Fleet) -> Unclaimed {
        let machines = self.machines.as_ref().map_err(Wait::clone)?;
        self.sifted
            .take_if(|(lineage, _)| *lineage != fleet.lineage());
        let (_, unclaimed) = self.sifted.get_or_insert_with(|| {
            let unclaimed = machines.iter().filter(|it| !is_claimed(fleet, it));
            (fleet.lineage(), Arc::new(unclaimed.cloned().collect()))
        });
        Ok(unclaimed.clone())
    }
}
