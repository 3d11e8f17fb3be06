//! Where an emulator gets its machines.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::fleet::Fleet;
use super::hardware::Hardware;
use super::{Image, Machine, PowerAction};
use crate::host::network::machine_address;
use crate::node_spec::NodeSpec;

#[derive(Clone)]
pub enum Rack {
    /// The machines run kubelets, and join a sandbox's cluster.
    Cluster(Arc<Fleet>),
    /// They have power and nothing else. Holds how many there have been.
    Alone(Arc<AtomicU32>),
    /// They are real hosts.
    Real(Arc<dyn Hardware>),
}

impl Rack {
    pub fn alone() -> Self {
        Self::Alone(Arc::default())
    }

    /// Adds the machines from `worker-1` to `worker-COUNT`, and powers them on.
    pub fn add_running_workers(&self, count: usize) -> Vec<Machine> {
        let add = |number| {
            let node = NodeSpec::new(format!("worker-{number}"));
            let machine = self.add(node, Image::Working, "");
            machine.power(PowerAction::PowerOn);
            machine
        };
        (1..=count).map(add).collect()
    }

    /// Adds a machine that is off.
    pub fn add(&self, node: NodeSpec, image: Image, user_data: &str) -> Machine {
        match self {
            Self::Cluster(fleet) => fleet.add(node, image, user_data),
            Self::Alone(count) => {
                let serial = count.fetch_add(1, Ordering::Relaxed);
                let address = machine_address(Ipv4Addr::LOCALHOST, serial);
                Machine::new(u64::from(serial) + 1, address, node)
            }
            Self::Real(hardware) => {
                let address = hardware.reserve(&node.name, user_data);
                let machine = Machine::new(u32::from(address).into(), address, node);
                machine.0.hardware.get_or_init(|| hardware.clone());
                machine
            }
        }
    }
}
