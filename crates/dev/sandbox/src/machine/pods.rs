//! A simulated kubelet's dealings with its pods and their volumes.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::fleet::Fleet;
use super::view::View;
use super::{Machine, PowerAction};
use crate::manifests::{EXIT_CODE, NEVER_READY, NEVER_STOPS};
use crate::rest::timestamp;

/// A real kubelet has a worker for each pod.
const PODS_AT_ONCE: usize = 16;

pub async fn synchronize(fleet: &Fleet, machine: &Machine, node: &Node) {
    let tend = |pod: Arc<Pod>| async move {
        let _ = match pod.metadata.deletion_timestamp {
            _ if !machine.is_reporting() => Ok(()),
            Some(_) => stop(fleet, machine, &pod).await,
            None if is_finished(&pod) => Ok(()),
            None if pod.labels().contains_key("noderepair.dev/reboot") => {
                reboot(fleet, machine, &pod).await
            }
            None if pod.annotations().contains_key(EXIT_CODE) => exit(fleet, machine, &pod).await,
            None => run(fleet, machine, node, &pod).await,
        };
    };
    stream::iter(fleet.view.pods.all(&node.name_any()))
        .for_each_concurrent(PODS_AT_ONCE, tend)
        .await;
}

/// The CSI volumes of the node's pods, by the names that the attach/detach controller uses.
pub fn volumes_in_use(view: &View, node: &str) -> BTreeSet<String> {
    let pods = view.pods.all(node);
    let running = pods.iter().filter(|pod| !is_finished(pod));
    running
        .filter_map(|pod| csi_volumes(view, pod))
        .flatten()
        .collect()
}

async fn stop(fleet: &Fleet, machine: &Machine, pod: &Pod) -> Result<()> {
    let stuck =
        machine.read(|it| it.pods_never_stop) || pod.annotations().contains_key(NEVER_STOPS);
    let only_finalizers_remain = pod.metadata.deletion_grace_period_seconds == Some(0);
    if !stuck && !only_finalizers_remain {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}});
        fleet.rest.delete(&path(pod), &options).await?;
    }
    Ok(())
}

async fn reboot(fleet: &Fleet, machine: &Machine, pod: &Pod) -> Result<()> {
    if machine.read(|it| it.rejects_reboot_pods) {
        let status =
            json!({"phase": "Failed", "reason": "OutOfpods", "message": "the node is full"});
        return report(fleet, pod, status).await;
    }
    exit(fleet, machine, pod).await?;
    let containers = pod.spec.iter().flat_map(|it| &it.containers);
    let mut arguments = containers.flat_map(|it| it.args.iter().flatten());
    if arguments.any(|it| it.strip_prefix("--boot-id=") == Some(&machine.boot_id())) {
        machine.power(PowerAction::Reboot);
    }
    Ok(())
}

async fn exit(fleet: &Fleet, machine: &Machine, pod: &Pod) -> Result<()> {
    let code = pod
        .annotations()
        .get(EXIT_CODE)
        .map_or(Ok(0), |it| it.parse::<u8>())?;
    report(
        fleet,
        pod,
        json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }}),
    )
    .await?;
    machine.change(|state| state.ended_pods.push(pod.clone()));
    Ok(())
}

async fn report(fleet: &Fleet, pod: &Pod, status: Value) -> Result<()> {
    let patch =
        json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status});
    let path = format!("{}/status", path(pod));
    fleet.rest.merge_by_key(&path, &patch).await.map(drop)
}

async fn run(fleet: &Fleet, machine: &Machine, node: &Node, pod: &Pod) -> Result<()> {
    let started = phase(pod) == "Running";
    if !(started || volumes_are_attached(&fleet.view, node, pod)) {
        return Ok(());
    }
    let ready =
        !machine.read(|it| it.pods_never_ready) && !pod.annotations().contains_key(NEVER_READY);
    let readiness = if ready { "True" } else { "False" };
    let mut reported = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    if started && reported.any(|it| it.type_ == "Ready" && it.status == readiness) {
        return Ok(());
    }

    let now = timestamp();
    let start_time = pod
        .status
        .as_ref()
        .and_then(|status| status.start_time.as_ref());
    let start_time = start_time.map_or(json!(now), |time| json!(time));
    let conditions = [
        ("Initialized", "True"),
        ("ContainersReady", readiness),
        ("Ready", readiness),
    ]
    .map(|(type_, status)| json!({"type": type_, "status": status, "lastTransitionTime": now}));
    let containers: Vec<_> = (pod.spec.iter().flat_map(|spec| &spec.containers))
        .map(|container| {
            json!({
                "name": container.name,
                "image": container.image,
                "imageID": "",
                "ready": ready,
                "started": true,
                "restartCount": 0,
                "state": {"running": {"startedAt": start_time}},
            })
        })
        .collect();
    let status = json!({
        "phase": "Running",
        "hostIP": machine.address(),
        "startTime": start_time,
        "conditions": conditions,
        "containerStatuses": containers,
    });
    report(fleet, pod, status).await
}

/// As a real kubelet, mounts a volume only once it is attached and the Node says it is in use.
fn volumes_are_attached(view: &View, node: &Node, pod: &Pod) -> bool {
    let (Some(volumes), Some(status)) = (csi_volumes(view, pod), &node.status) else {
        return false;
    };
    volumes.iter().all(|volume| {
        status
            .volumes_attached
            .iter()
            .flatten()
            .any(|attached| attached.name == *volume)
            && status
                .volumes_in_use
                .iter()
                .flatten()
                .any(|used| used == volume)
    })
}

/// `None` while one of the pod's claims is not bound.
fn csi_volumes(view: &View, pod: &Pod) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let volumes = pod.spec.as_ref()?.volumes.iter().flatten();
    for source in volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
        let claim = view
            .claims
            .one(&format!("{}/{}", pod.namespace()?, source.claim_name))?;
        let volume = view
            .volumes
            .one(claim.spec.as_ref()?.volume_name.as_ref()?)?;
        if let Some(csi) = &volume.spec.as_ref()?.csi {
            names.push(format!(
                "kubernetes.io/csi/{}^{}",
                csi.driver, csi.volume_handle
            ));
        }
    }
    Some(names)
}

fn phase(pod: &Pod) -> &str {
    pod.status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or_default()
}

fn is_finished(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

fn path(pod: &Pod) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}",
        pod.namespace().unwrap_or_default(),
        pod.name_any()
    )
}
