//! What the reconciles of all sets share.

use std::sync::Arc;

use noderepair_provisioning::Machines;
use noderepair_runtime::Cluster;

use crate::lost_hosts::LostHosts;
use crate::readiness::Readiness;
use crate::scans::Scans;

pub(crate) struct Context {
    pub cluster: Arc<Cluster>,
    pub machines: Arc<Machines>,
    pub readiness: Arc<Readiness>,
    pub scans: Scans,
    pub lost_hosts: LostHosts,
}
