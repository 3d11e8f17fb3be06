//! Where a member is.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::url;
use crate::host::network::{ETCD_CLIENT_PORT, ETCD_PEER_PORT};

/// What a member is called, and where it listens.
#[derive(Clone)]
pub struct Site {
    pub name: String,
    pub machine: Ipv4Addr,
    /// What it advertises to clients.
    pub client: SocketAddr,
    /// Where it listens for them. If that is elsewhere, a proxy leads there.
    pub listen: SocketAddr,
    pub peer: SocketAddr,
}

impl Site {
    /// On etcd's usual ports, at `listen`, which is one of the machine's addresses.
    pub fn on_machine(name: String, machine: Ipv4Addr, listen: IpAddr) -> Self {
        Self {
            name,
            machine,
            client: (listen, 2379).into(),
            listen: (listen, 2379).into(),
            peer: (listen, 2380).into(),
        }
    }

    pub(super) fn on_host(host: Ipv4Addr) -> Self {
        Self {
            name: "sandbox".into(),
            machine: host,
            client: (host, ETCD_CLIENT_PORT).into(),
            listen: (host, ETCD_CLIENT_PORT).into(),
            peer: (host, ETCD_PEER_PORT).into(),
        }
    }

    pub fn behind_proxy(mut self) -> Self {
        self.listen.set_port(ETCD_CLIENT_PORT);
        self
    }

    /// Its entry in `--initial-cluster`.
    pub fn as_peer(&self) -> String {
        format!("{}={}", self.name, url(self.peer))
    }
}
