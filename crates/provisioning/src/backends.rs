//! Everything outside the process that a repair reads or changes, beyond Nodes and our own kinds.

use std::sync::Arc;

use noderepair_pods::hook::Jobs;
use noderepair_pods::reboot::{self, KubeRebootPods, RebootPods};
use noderepair_pods::{KubePods, Pods};
use noderepair_runtime::Kube;
use noderepair_teardown::Leftovers;
use noderepair_teardown::ceph::Rook;
use noderepair_teardown::etcd::{ClusterEtcd, Credentials, Etcd};
use noderepair_teardown::longhorn::Longhorn;

use crate::bootstrap::{Bootstrap, Bootstrapper};
use crate::evidence::Archive;
use crate::providers::{Providers, SecretProviders};

/// The simulation puts its model in the place of each.
pub struct Backends {
    pub providers: Arc<dyn Providers>,
    pub bootstrap: Arc<dyn Bootstrap>,
    pub pods: Arc<dyn Pods>,
    pub reboot_pods: Arc<dyn RebootPods>,
    pub jobs: Arc<dyn Jobs>,
    pub leftovers: Arc<dyn Leftovers>,
    pub etcd: Arc<dyn Etcd>,
    pub rook: Arc<dyn Rook>,
    pub longhorn: Arc<dyn Longhorn>,
    pub evidence: Arc<dyn Archive>,
}

impl Backends {
    pub fn connect(kube: &Kube, etcd: Credentials, reboot: reboot::Settings) -> Self {
        Self {
            providers: Arc::new(SecretProviders::new(kube)),
            bootstrap: Arc::new(Bootstrapper::new(kube)),
            pods: Arc::new(KubePods::new(kube.clone())),
            reboot_pods: Arc::new(KubeRebootPods::new(kube.clone(), reboot)),
            jobs: Arc::new(kube.clone()),
            leftovers: Arc::new(kube.clone()),
            etcd: Arc::new(ClusterEtcd::new(kube.clone(), etcd)),
            rook: Arc::new(kube.clone()),
            longhorn: Arc::new(kube.clone()),
            evidence: Arc::new(kube.clone()),
        }
    }
}
