//! Which machines make up the control plane, and how their installer laid them out.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ring::digest::{SHA256, digest};

use super::etcd::Site;
use crate::host::network::machine_address;
use crate::node_spec::NodeSpec;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// They are the sandbox's first machines, `cp-1` and on.
    pub founders: u32,
    pub k3s: bool,
    pub external_etcd: bool,
    pub etcd_proxy: bool,
    pub cluster_status: bool,
    pub ipv6_node: Option<String>,
    pub member_names: BTreeMap<String, String>,
}

impl Topology {
    /// Each founder's name and address.
    pub fn machines(&self, host: Ipv4Addr) -> impl Iterator<Item = (String, Ipv4Addr)> {
        (0..self.founders)
            .map(move |serial| (format!("cp-{}", serial + 1), machine_address(host, serial)))
    }

    pub fn founding_nodes(&self, host: Ipv4Addr) -> Vec<NodeSpec> {
        let node = |(name, address)| {
            NodeSpec::new(name)
                .label("pool", "control-plane")
                .into_server(self, address)
        };
        self.machines(host).map(node).collect()
    }

    pub fn founding_members(&self, host: Ipv4Addr) -> Vec<Site> {
        let stacked = self.machines(host).filter(|_| !self.external_etcd);
        stacked
            .map(|(name, address)| self.site(&name, address))
            .collect()
    }

    pub fn site(&self, node: &str, address: Ipv4Addr) -> Site {
        let name = match self.member_names.get(node) {
            Some(name) => name.clone(),
            None if self.k3s => {
                let unique = digest(&SHA256, &address.octets());
                format!("{node}-{}", hex::encode(&unique.as_ref()[..4]))
            }
            None => node.into(),
        };
        let listen = match &self.ipv6_node {
            Some(name) if name == node => IpAddr::from(Ipv6Addr::LOCALHOST),
            _ => address.into(),
        };
        let site = Site::on_machine(name, address, listen);
        if self.etcd_proxy {
            site.behind_proxy()
        } else {
            site
        }
    }
}

impl NodeSpec {
    /// Marks the Node as the installer marks one of the control plane.
    pub(crate) fn into_server(self, topology: &Topology, address: Ipv4Addr) -> Self {
        if !topology.k3s {
            return self
                .label(CONTROL_PLANE, "")
                .taint(CONTROL_PLANE, "NoSchedule");
        }
        let node = self.label(CONTROL_PLANE, "true");
        if topology.external_etcd {
            // k3s masks the endpoint, so an external etcd looks like an SQL database.
            let arguments = r#"["server","--datastore-endpoint","********"]"#;
            return node
                .annotation("k3s.io/node-args", arguments)
                .annotation("k3s.io/node-env", "{}");
        }
        let site = topology.site(&node.name, address);
        node.label("node-role.kubernetes.io/etcd", "true")
            .annotation("etcd.k3s.cattle.io/node-name", &site.name)
            .annotation(
                "etcd.k3s.cattle.io/node-address",
                &site.peer.ip().to_string(),
            )
    }
}
