//! Starts a fleet, and the software that runs on each of its machines.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::fleet::Fleet;
use super::view::View;
use super::{Image, Machine, PowerAction, csi, guard, kubelet};
use crate::control_plane::ControlPlane;
use crate::host::network::machine_address;
use crate::node_spec::NodeSpec;
use crate::objects::Objects;

/// Beyond 32 bits, as real IDs may be.
const FIRST_ID: u64 = 5_000_000_001;
/// Each call in flight takes a connection, and a thousand kubelets must not open one each.
const CONCURRENT_CALLS: usize = 24;

impl Fleet {
    pub async fn start(
        control_plane: &ControlPlane,
        objects: &Objects,
        host: Ipv4Addr,
        node_grace: Duration,
    ) -> Result<Arc<Self>> {
        let fleet = Arc::new(Self {
            host,
            machines: Mutex::default(),
            endpoint: control_plane.endpoint.clone(),
            etcd: control_plane.api_server.etcd.clone(),
            installation: control_plane.installation.clone(),
            fail_next_join: AtomicBool::new(false),
            half_joined_register: AtomicBool::new(false),
            k3s_provider_ids: AtomicBool::new(false),
            shape: Mutex::new(Arc::new(|node| node)),
            rest: control_plane.admin.clone(),
            view: View::default(),
            node_grace,
            turns: Semaphore::new(CONCURRENT_CALLS),
        });
        objects.apply(guard::start(&fleet, host)?).await?;
        objects.apply(csi::driver()).await?;
        let shared = fleet.clone();
        fleet.endpoint.runtime.spawn(async move {
            tokio::join!(
                shared.view.follow(&shared.rest.0),
                csi::attach_and_detach(&shared)
            )
        });
        Ok(fleet)
    }

    /// Adds a machine that is off. On its first boot it will run `user_data` and join.
    pub fn add(self: &Arc<Self>, node: NodeSpec, image: Image, user_data: &str) -> Machine {
        let mut machines = self.machines.lock();
        let serial = machines.len() as u32;
        let address = machine_address(self.host, serial);
        let machine = Machine::new(FIRST_ID + u64::from(serial), address, node);
        machines.push(machine.clone());
        if let Some(member) = self.etcd.member_on(address) {
            // A founder has been on since its member started.
            machine.power(PowerAction::PowerOn);
            self.attach(&machine, member);
        }
        if image == Image::NeverReady {
            machine.set_lasting_condition("Ready", "False");
        }
        if image != Image::NeverJoins {
            let shape = self.shape.lock().clone();
            let kubelet = kubelet::run(self.clone(), machine.clone(), user_data.to_owned(), shape);
            self.endpoint.runtime.spawn(kubelet);
        }
        machine
    }
}
