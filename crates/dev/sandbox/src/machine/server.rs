//! What sets a control-plane machine apart: its etcd member, and the objects that tell of it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::Machine;
use super::fleet::Fleet;
use crate::control_plane::etcd::url;
use crate::node_spec::NodeSpec;
use crate::rest::tolerate;

const KUBE_SYSTEM: &str = "/api/v1/namespaces/kube-system";
const TEND_INTERVAL: Duration = Duration::from_millis(100);

impl Machine {
    /// Silences the kubelet alone, until the next boot. The etcd member runs on.
    pub fn stop_kubelet(&self) {
        self.change(|state| state.kubelet_stopped = true);
    }

    /// Kills the etcd member alone, until the next boot. The Node stays Ready.
    pub fn stop_etcd(&self) {
        self.change(|state| state.etcd_stopped = true);
    }

    /// Undoes [`Machine::stop_etcd`].
    pub fn start_etcd(&self) {
        self.change(|state| state.etcd_stopped = false);
    }

    /// Makes the member's process follow the machine's state.
    pub(super) fn switch_member(&self) {
        if let Some(member) = self.0.member.get() {
            // A start that fails is tried again by `tend_member`.
            let _ = member.run_if(|| self.read(|state| state.is_online() && !state.etcd_stopped));
        }
    }

    /// Starts the member once a boot has ended, which no call marks.
    pub(super) async fn tend_member(self) {
        while !self.is_deleted() {
            tokio::time::sleep(TEND_INTERVAL).await;
            self.switch_member();
        }
    }
}

/// One try at entering etcd as kubeadm and k3s do: as a learner, which is then promoted.
pub async fn join(fleet: &Fleet, machine: &Machine, node: NodeSpec) -> Result<NodeSpec> {
    let (etcd, topology) = (&fleet.etcd, &fleet.installation.topology);
    ensure!(
        topology.founders > 0,
        "this sandbox has no control-plane machines to join"
    );
    if topology.external_etcd {
        return Ok(node.into_server(topology, machine.address()));
    }
    let site = topology.site(&node.name, machine.address());
    let peer_url = url(site.peer);
    if machine.read(|state| state.join_abandoned) {
        let registers = fleet.half_joined_register.load(Ordering::Relaxed);
        ensure!(
            registers,
            "the join broke off after adding a learner at {peer_url}"
        );
        return Ok(node);
    }
    let (own, others): (Vec<_>, Vec<_>) = etcd
        .members()
        .await?
        .into_iter()
        .partition(|it| it.peer_url == peer_url);
    let Some(own) = own.first() else {
        ensure!(
            machine.0.member.get().is_none(),
            "its etcd member was removed"
        );
        etcd.all_healthy(&others).await?;
        let learner = json!({"peerURLs": [peer_url], "isLearner": true});
        etcd.call_any("cluster/member/add", learner).await?;
        bail!("its learner has yet to start");
    };
    let Some(member) = machine.0.member.get() else {
        if fleet.fail_next_join.swap(false, Ordering::Relaxed) {
            machine.change(|state| state.join_abandoned = true);
        } else {
            let peers = others
                .iter()
                .map(|it| format!("{}={}", it.name, it.peer_url));
            let peers: Vec<_> = peers.chain([site.as_peer()]).collect();
            fleet.attach(machine, etcd.prepare(site, &peers, "existing")?);
        }
        bail!("its learner has yet to catch up");
    };
    if own.is_learner {
        etcd.call_any("cluster/member/promote", json!({"ID": own.id.to_string()}))
            .await?;
    }
    member.mark_voter();
    Ok(node.into_server(topology, machine.address()))
}

/// Creates what goes with a registered Node: k3s's password Secret, or kubeadm's mirror pod.
pub async fn announce(fleet: &Fleet, machine: &Machine) -> Result<()> {
    let name = machine.node_name();
    let (collection, object) = if fleet.installation.topology.k3s {
        // With no owner, as in the releases that leave it behind.
        let secret = json!({
            "metadata": {"name": format!("{name}.node-password.k3s")},
            "stringData": {"hash": machine.id().to_string()},
        });
        ("secrets", secret)
    } else if let Some(member) = machine.0.member.get() {
        let node = fleet.rest.get(&format!("/api/v1/nodes/{name}")).await?;
        let pod = json!({
            "metadata": {
                "name": format!("etcd-{name}"),
                "labels": {"component": "etcd", "tier": "control-plane"},
                "annotations": {
                    "kubernetes.io/config.mirror": machine.id().to_string(),
                    "kubeadm.kubernetes.io/etcd.advertise-client-urls": url(member.site.client),
                },
                "ownerReferences": [{
                    "apiVersion": "v1",
                    "kind": "Node",
                    "name": name,
                    "uid": node["metadata"]["uid"],
                    "controller": true,
                }],
            },
            "spec": {
                "nodeName": name,
                "hostNetwork": true,
                "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
                "containers": [{"name": "etcd", "image": "etcd"}],
            },
        });
        ("pods", pod)
    } else {
        return Ok(());
    };
    let created = fleet
        .rest
        .create(&format!("{KUBE_SYSTEM}/{collection}"), &object)
        .await;
    tolerate(409, created).map(drop)
}
