//! A simulated kubelet's dealings with its Node and Lease. A failed call needs no handling: the
//! next round compares everything again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use chrono::{SecondsFormat, Utc};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::fleet::{Fleet, Shape};
use super::{Machine, State, k3s, kubeadm, pods, random_uuid, server};
use crate::host::programs::KUBERNETES_VERSION;
use crate::node_spec::ProviderId;
use crate::rest::{timestamp, tolerate};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const STANDARD_CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];

/// Runs until the machine is deleted.
pub async fn run(fleet: Arc<Fleet>, machine: Machine, user_data: String, shape: Shape) {
    let kubelet = Kubelet {
        fleet: &fleet,
        machine: &machine,
        shape,
        machine_id: random_uuid().replace('-', ""),
    };
    tokio::select! {
        () = kubelet.synchronize(&user_data) => {}
        () = kubelet.heartbeat() => {}
    }
}

struct Kubelet<'a> {
    fleet: &'a Fleet,
    machine: &'a Machine,
    shape: Shape,
    /// As on Hetzner, this says nothing about the server's ID.
    machine_id: String,
}

impl Kubelet<'_> {
    async fn synchronize(&self, user_data: &str) {
        let mut registered_in_boot = 0;
        while !self.machine.is_deleted() {
            if self
                .machine
                .read(|state| state.is_online() && !state.joined)
            {
                self.join(user_data).await;
            }
            if self.machine.is_reporting() {
                let _turn = self.fleet.turns.acquire().await;
                let boot = self.machine.boots();
                if registered_in_boot != boot && self.register().await.is_ok() {
                    registered_in_boot = boot;
                }
                if let Some(node) = self.fleet.view.nodes.one(&self.machine.node_name()) {
                    let _ = self.report_status(&node).await;
                    pods::synchronize(self.fleet, self.machine, &node).await;
                }
            }
            let _ = timeout_at(self.next_round(), self.machine.0.changed.notified()).await;
        }
    }

    fn next_round(&self) -> Instant {
        let now = Instant::now();
        let milestones = self
            .machine
            .read(|state| [state.up_at, Some(state.ready_at)]);
        let upcoming = milestones.into_iter().flatten().filter(|at| *at > now);
        upcoming.fold(now + self.fleet.heartbeat_interval(), Instant::min)
    }

    async fn join(&self, user_data: &str) {
        let mut node = self.machine.read(|state| state.node.clone());
        // As if its commands had installed the version that they are told.
        if let Some((_, rest)) = user_data.split_once("KUBERNETES_VERSION=") {
            node.version = rest.split([';', ' ', '\n']).next().map(Into::into);
        }
        let joined = if self.fleet.installation.topology.k3s {
            k3s::join(self.fleet, self.machine, user_data, node).await
        } else {
            kubeadm::join(self.fleet, self.machine, user_data, node).await
        };
        match joined.map(&*self.shape) {
            Ok(node) => {
                self.fleet
                    .view
                    .subscribe(&node.name, self.machine.0.changed.clone());
                self.machine.change(|state| {
                    state.node = node;
                    state.joined = true;
                    state.join_error = None;
                });
            }
            Err(error) => self.machine.0.state.lock().join_error = Some(format!("{error:#}")),
        }
    }

    /// Creates the Node. One that exists is taken as it is.
    async fn register(&self) -> Result<()> {
        let mut spec = self.machine.read(|state| state.node.clone());
        for (key, value) in [
            ("kubernetes.io/hostname", spec.name.as_str()),
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", "amd64"),
            ("topology.kubernetes.io/zone", spec.zone.as_str()),
        ] {
            spec.labels
                .entry(key.into())
                .or_insert_with(|| value.into());
        }
        let attach_detach = "volumes.kubernetes.io/controller-managed-attach-detach";
        spec.annotations.insert(attach_detach.into(), "true".into());
        let provider_id = match spec.provider_id {
            ProviderId::Own => Some(self.machine.provider_id()),
            ProviderId::K3s => Some(format!("k3s://{}", spec.name)),
            ProviderId::Absent => None,
            ProviderId::Other(id) => Some(id),
        };
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": spec.name, "labels": spec.labels, "annotations": spec.annotations},
            "spec": {"providerID": provider_id, "taints": spec.taints},
            "status": self.status(&Node::default(), &BTreeSet::new()),
        });
        tolerate(409, self.fleet.rest.create("/api/v1/nodes", &node).await)?;
        server::announce(self.fleet, self.machine).await
    }

    async fn report_status(&self, node: &Node) -> Result<()> {
        let name = self.machine.node_name();
        let volumes = pods::volumes_in_use(&self.fleet.view, &name);
        let current = node.status.as_ref().is_some_and(|status| {
            let reported = status.conditions.iter().flatten();
            let reported: BTreeMap<_, _> = reported.map(|it| (&it.type_, &it.status)).collect();
            let conditions = self.machine.read(|state| conditions(state, node));
            conditions
                .iter()
                .all(|(type_, status)| reported.get(type_) == Some(&status))
                && status
                    .node_info
                    .as_ref()
                    .is_some_and(|it| it.boot_id == self.machine.boot_id())
                && status.volumes_in_use.iter().flatten().eq(&volumes)
        });
        if !current && self.machine.is_reporting() {
            let patch = json!({"metadata": {"uid": node.metadata.uid}, "status": self.status(node, &volumes)});
            self.fleet
                .rest
                .merge_by_key(&format!("/api/v1/nodes/{name}/status"), &patch)
                .await?;
        }
        Ok(())
    }

    fn status(&self, node: &Node, volumes: &BTreeSet<String>) -> Value {
        let now = timestamp();
        let reported = node
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let (conditions, boot_id) = self
            .machine
            .read(|it| (conditions(it, node), it.boot_id.clone()));
        let conditions: Vec<_> = conditions
            .into_iter()
            .map(|(type_, status)| {
                let unchanged = reported.clone().find(|it| it.type_ == type_ && it.status == status);
                json!({
                    "type": type_,
                    "status": status,
                    "reason": match (type_.as_str(), status.as_str()) {
                        ("Ready", "True") => "KubeletReady",
                        ("Ready", _) => "KubeletNotReady",
                        _ => SIMULATED,
                    },
                    "message": "reported by the simulated kubelet",
                    "lastHeartbeatTime": now,
                    "lastTransitionTime": unchanged.map_or(json!(now), |it| json!(it.last_transition_time)),
                })
            })
            .collect();
        let version = self.machine.read(|it| it.node.version.clone());
        let build = if self.fleet.installation.topology.k3s {
            "+k3s1"
        } else {
            ""
        };
        let capacity = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
        let second = self.machine.0.member.get().map(|it| it.site.peer.ip());
        let addresses: Vec<_> = std::iter::once(self.machine.address().into())
            .chain(second.filter(IpAddr::is_ipv6))
            .map(|address| json!({"type": "InternalIP", "address": address}))
            .chain([json!({"type": "Hostname", "address": self.machine.node_name()})])
            .collect();
        // A merge by type would fold the two InternalIPs into one.
        let replace = (node.status.is_some()).then(|| json!({"$patch": "replace"}));
        let addresses: Vec<_> = addresses.into_iter().chain(replace).collect();
        json!({
            "conditions": conditions,
            "capacity": capacity,
            "allocatable": capacity,
            "volumesInUse": volumes,
            "addresses": addresses,
            "nodeInfo": {
                "bootID": boot_id,
                "machineID": self.machine_id,
                "systemUUID": self.machine.system_uuid(),
                "kubeletVersion": version.unwrap_or_else(|| format!("v{KUBERNETES_VERSION}{build}")),
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
        })
    }

    async fn heartbeat(&self) {
        loop {
            let mut pause = self.fleet.heartbeat_interval();
            match self.fleet.view.nodes.one(&self.machine.node_name()) {
                Some(node) => drop(self.renew_lease(&node).await),
                // Look again soon, so that a new Node does not go long without a Lease.
                None => pause /= 8,
            }
            sleep(pause).await;
        }
    }

    async fn renew_lease(&self, node: &Node) -> Result<()> {
        let _turn = self.fleet.turns.acquire().await;
        if !self.machine.is_reporting() {
            return Ok(());
        }
        let name = self.machine.node_name();
        let lease = json!({
            "metadata": {
                "name": name,
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid}],
            },
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": self.fleet.node_grace.as_secs().max(1),
                "renewTime": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
            },
        });
        let rest = &self.fleet.rest;
        if tolerate(404, rest.merge(&format!("{LEASES}/{name}"), &lease).await)?.is_none() {
            rest.create(LEASES, &lease).await?;
        }
        Ok(())
    }
}

/// The reason on conditions other than Ready, by which the kubelet knows those it once set.
const SIMULATED: &str = "Simulated";

/// The status that each of the kubelet's conditions should have.
fn conditions(state: &State, node: &Node) -> BTreeMap<String, String> {
    let reported = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let own = reported
        .filter(|it| it.reason.as_deref() == Some(SIMULATED))
        .map(|it| it.type_.as_str());
    let ready = state.ready_at <= Instant::now();
    let usual = own.chain(STANDARD_CONDITIONS).map(|type_| {
        (
            type_,
            if type_ == "Ready" && ready {
                "True"
            } else {
                "False"
            },
        )
    });
    let set = state
        .conditions
        .iter()
        .map(|(type_, it)| (type_.as_str(), it.status.as_str()));
    usual
        .chain(set)
        .map(|(type_, status)| (type_.into(), status.into()))
        .collect()
}
