//! Rook's objects, with the labels and variables that Rook gives them.

use serde_json::{Value, json};

use super::{NAMESPACE, monitor_deployment, osd_deployment};
use crate::manifests::list;

pub const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn prerequisites() -> Value {
    list([
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "cephclusters.ceph.rook.io"},
            "spec": {
                "group": "ceph.rook.io",
                "scope": "Namespaced",
                "names": {"kind": "CephCluster", "plural": "cephclusters"},
                "versions": [{
                    "name": "v1",
                    "served": true,
                    "storage": true,
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        }),
    ])
}

pub fn cluster() -> Value {
    json!({
        "apiVersion": "ceph.rook.io/v1",
        "kind": "CephCluster",
        "metadata": {"name": "rook-ceph", "namespace": NAMESPACE},
        "spec": {"mon": {"count": 3}, "storage": {"useAllNodes": false}},
    })
}

pub fn toolbox(node: &str) -> Value {
    const NAME: &str = "rook-ceph-tools";
    deployment(
        NAME,
        json!({"app": NAME}),
        json!({"name": NAME}),
        preferring(node),
    )
}

/// `selector` ties it to its node. A portable OSD has none.
pub fn osd(id: u32, uuid: &str, node: &str, host: &str, selector: Option<Value>) -> Value {
    let portable = selector.is_none();
    let mut labels = json!({
        "app": "rook-ceph-osd",
        "ceph-osd-id": id.to_string(),
        "ceph_daemon_id": id.to_string(),
        "ceph_daemon_type": "osd",
        "failure-domain": host,
        "osd": id.to_string(),
        "portable": portable.to_string(),
        "rook_cluster": NAMESPACE,
        "topology-location-host": host,
        "topology-location-root": "default",
    });
    if portable {
        labels["ceph.rook.io/pvc"] = host.into();
    }
    let container = json!({"name": "osd", "env": [
        {"name": "ROOK_OSD_UUID", "value": uuid},
        {"name": "ROOK_OSD_ID", "value": id.to_string()},
    ]});
    let place = selector.map_or_else(|| preferring(node), pinned_by);
    deployment(&osd_deployment(id), labels, container, place)
}

pub fn monitor(name: &str, selector: Value) -> Value {
    let labels = json!({
        "app": "rook-ceph-mon",
        "ceph_daemon_id": name,
        "ceph_daemon_type": "mon",
        "mon": name,
        "mon_cluster": NAMESPACE,
        "rook_cluster": NAMESPACE,
    });
    deployment(
        &monitor_deployment(name),
        labels,
        json!({"name": "mon"}),
        pinned_by(selector),
    )
}

fn pinned_by(selector: Value) -> Value {
    json!({"nodeSelector": selector})
}

fn preferring(node: &str) -> Value {
    json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
        "weight": 100,
        "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]},
    }]}}})
}

fn deployment(name: &str, labels: Value, mut container: Value, mut pod: Value) -> Value {
    container["image"] = "ceph".into();
    pod["containers"] = json!([container]);
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels},
        "spec": {
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

/// The data and WAL claims of an OSD in a `storageClassDeviceSet`, and the Job that prepared them.
pub fn claims(id: u32) -> Value {
    let claim = |template: &str| {
        let name = format!("set1-{template}-{id}");
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": NAMESPACE, "labels": {
                "ceph.rook.io/DeviceSet": "set1",
                "ceph.rook.io/DeviceSetPVCId": name,
                "ceph.rook.io/setIndex": id.to_string(),
            }},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        })
    };
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": format!("rook-ceph-osd-prepare-{}", data_claim(id)),
            "namespace": NAMESPACE,
            "labels": {"app": "rook-ceph-osd-prepare", "ceph.rook.io/pvc": data_claim(id)},
        },
        "spec": {"suspend": true, "template": {"spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "provision", "image": "ceph"}],
        }}},
    });
    list([claim("data"), claim("wal"), job])
}

pub fn data_claim(id: u32) -> String {
    format!("set1-data-{id}")
}
