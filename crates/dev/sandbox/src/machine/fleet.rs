//! All the machines of a sandbox, and what their kubelets share.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Machine;
use super::view::View;
use crate::control_plane::access::Endpoint;
use crate::control_plane::etcd::{Etcd, Member};
use crate::control_plane::installation::Installation;
use crate::node_spec::NodeSpec;
use crate::rest::Rest;

pub const BOOT_DELAY: Duration = Duration::from_secs(1);

/// What an image does to the Node that its user data describes.
pub type Shape = Arc<dyn Fn(NodeSpec) -> NodeSpec + Send + Sync>;

pub struct Fleet {
    pub(super) host: Ipv4Addr,
    pub(super) machines: Mutex<Vec<Machine>>,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) etcd: Arc<Etcd>,
    pub(super) installation: Arc<Installation>,
    pub fail_next_join: AtomicBool,
    pub half_joined_register: AtomicBool,
    pub k3s_provider_ids: AtomicBool,
    pub shape: Mutex<Shape>,
    pub(super) rest: Rest,
    pub(super) view: View,
    pub(super) node_grace: Duration,
    pub(super) turns: Semaphore,
}

impl Fleet {
    /// From now on the member runs whenever the machine does.
    pub(super) fn attach(&self, machine: &Machine, member: Arc<Member>) {
        machine.0.member.get_or_init(|| member);
        self.endpoint.runtime.spawn(machine.clone().tend_member());
    }

    /// The latest machine to go by this Node name.
    pub(super) fn behind_node(&self, name: &str) -> Option<Machine> {
        let machines = self.machines.lock();
        machines
            .iter()
            .rfind(|it| it.read(|state| state.joined && state.node.name == name))
            .cloned()
    }

    pub(super) fn heartbeat_interval(&self) -> Duration {
        self.node_grace / 4
    }
}
