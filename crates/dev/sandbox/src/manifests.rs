//! A NodeSet, and workloads, budgets and volumes in the default namespace, to pass to `apply`.

use std::fmt;

use serde_json::{Value, json};

/// The operator's namespace.
pub const NAMESPACE: &str = "noderepair";
pub const CSI_DRIVER: &str = "csi.sandbox.noderepair.dev";
/// A pod with this annotation runs but is not Ready.
pub const NEVER_READY: &str = "sandbox.noderepair.dev/never-ready";
/// A pod with this annotation never finishes terminating.
pub const NEVER_STOPS: &str = "sandbox.noderepair.dev/never-stops";
/// A pod with this annotation ends at once, with that exit code.
pub const EXIT_CODE: &str = "sandbox.noderepair.dev/exit-code";
const HOSTNAME: &str = "kubernetes.io/hostname";

/// A workload whose pods are labelled `app=NAME`.
#[derive(Clone, Debug)]
pub struct Workload {
    kind: Kind,
    name: String,
    template: Value,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Deployment(u32),
    StatefulSet { replicas: u32, volumes: bool },
    DaemonSet,
    Pod,
}

impl Workload {
    /// A Deployment.
    pub fn deployment(name: &str, replicas: u32) -> Self {
        Self::new(Kind::Deployment(replicas), name)
    }

    /// A StatefulSet with no volumes.
    pub fn stateful_set(name: &str, replicas: u32) -> Self {
        Self::new(
            Kind::StatefulSet {
                replicas,
                volumes: false,
            },
            name,
        )
    }

    /// A StatefulSet whose pods each have a ReadWriteOnce CSI volume, `data-NAME-INDEX`.
    pub fn stateful_set_with_volumes(name: &str, replicas: u32) -> Self {
        Self::new(
            Kind::StatefulSet {
                replicas,
                volumes: true,
            },
            name,
        )
    }

    /// A DaemonSet.
    pub fn daemon_set(name: &str) -> Self {
        Self::new(Kind::DaemonSet, name)
    }

    /// A pod with no controller.
    pub fn bare_pod(name: &str) -> Self {
        Self::new(Kind::Pod, name)
    }

    fn new(kind: Kind, name: &str) -> Self {
        let template = json!({
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [{"name": "app", "image": "simulated"}]},
        });
        Self {
            kind,
            name: name.into(),
            template,
        }
    }

    /// Its pods go to this node while they can, and elsewhere otherwise.
    pub fn prefer_node(self, node: &str) -> Self {
        let preference = json!({"weight": 100, "preference": on_node(node)});
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}});
        // A constraint that selects nothing displaces the default spreading, which could outvote this.
        let no_spreading =
            json!([{"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}]);
        self.pod_spec("affinity", affinity)
            .pod_spec("topologySpreadConstraints", no_spreading)
    }

    /// Its pods run on this node or nowhere.
    pub fn require_node(self, node: &str) -> Self {
        self.pod_spec("nodeSelector", json!({HOSTNAME: node}))
    }

    /// Sets the pods' termination grace period, which is 30 seconds otherwise.
    pub fn grace_seconds(self, seconds: u32) -> Self {
        self.pod_spec("terminationGracePeriodSeconds", seconds.into())
    }

    /// Mounts a claim, such as one from [`local_volume`] or [`csi_volume`].
    pub fn claim(self, name: &str) -> Self {
        self.volume(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
    }

    /// Mounts an emptyDir.
    pub fn empty_dir(self) -> Self {
        self.volume(json!({"name": "scratch", "emptyDir": {}}))
    }

    /// Its pods run but are never Ready.
    pub fn never_ready(self) -> Self {
        self.annotation(NEVER_READY, "true")
    }

    /// Its pods never finish terminating.
    pub fn never_stops(self) -> Self {
        self.annotation(NEVER_STOPS, "true")
    }

    /// Labels the pods.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["labels"][key] = value.into();
        self
    }

    /// Annotates the pods.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets any field of the pods' spec.
    pub fn pod_spec(mut self, field: &str, value: Value) -> Self {
        self.template["spec"][field] = value;
        self
    }

    fn volume(mut self, volume: Value) -> Self {
        let name = volume["name"].as_str().unwrap_or_default();
        let mount = json!({"name": name, "mountPath": format!("/{name}")});
        push(
            &mut self.template["spec"]["containers"][0]["volumeMounts"],
            mount,
        );
        push(&mut self.template["spec"]["volumes"], volume);
        self
    }

    fn controller(&self, kind: &str, mut spec: Value) -> Value {
        spec["selector"] = json!({"matchLabels": {"app": self.name}});
        spec["template"] = self.template.clone();
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": self.name}, "spec": spec})
    }

    fn manifest(&self) -> Value {
        match self.kind {
            Kind::Deployment(replicas) => {
                self.controller("Deployment", json!({"replicas": replicas}))
            }
            Kind::DaemonSet => self.controller("DaemonSet", json!({})),
            Kind::Pod => {
                let mut pod = self.template.clone();
                pod["apiVersion"] = "v1".into();
                pod["kind"] = "Pod".into();
                pod["metadata"]["name"] = self.name.as_str().into();
                pod
            }
            Kind::StatefulSet { replicas, volumes } => {
                let spec = json!({"replicas": replicas, "serviceName": self.name, "podManagementPolicy": "Parallel"});
                let mut set = self.controller("StatefulSet", spec);
                if !volumes {
                    return set;
                }
                set["spec"]["volumeClaimTemplates"] =
                    json!([{"metadata": {"name": "data"}, "spec": claim_spec()}]);
                let mounts = &mut set["spec"]["template"]["spec"]["containers"][0]["volumeMounts"];
                push(mounts, json!({"name": "data", "mountPath": "/data"}));
                let names = (0..replicas).map(|index| format!("data-{}-{index}", self.name));
                list(
                    names
                        .map(|name| persistent_volume(&name, csi_source(&name)))
                        .chain([set]),
                )
            }
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.manifest().fmt(formatter)
    }
}

/// The Active NodeSet `workers`, which can replace its nodes, with `changes` merged over its spec.
pub fn worker_set(changes: Value) -> Value {
    let mut spec = json!({
        "selector": {"matchLabels": {"pool": "workers"}},
        "mode": "Active",
        "provider": {"hetzner": {
            "secretRef": {"name": "hcloud"},
            "server": {"type": "cx33", "image": "ubuntu-24.04"},
        }},
        "template": {"labels": {"pool": "workers"}, "locations": ["fsn1"], "bootstrap": {"kubeadm": {}}},
    });
    merge(&mut spec, changes);
    json!({"apiVersion": "noderepair.dev/v1alpha1", "kind": "NodeSet", "metadata": {"name": "workers"}, "spec": spec})
}

/// A suspended CronJob in the operator's namespace, whose pods run on this node. With no exit code
/// they run until they are annotated with one.
pub fn hook_cron_job(name: &str, node: &str, exit_code: Option<u8>) -> Value {
    let annotations = exit_code.map(|code| json!({EXIT_CODE: code.to_string()}));
    let pod = json!({"restartPolicy": "Never", "nodeSelector": {HOSTNAME: node}, "containers": [{"name": "hook", "image": "simulated"}]});
    let job = json!({"backoffLimit": 0, "template": {"metadata": {"annotations": annotations}, "spec": pod}});
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"suspend": true, "schedule": "@yearly", "jobTemplate": {"spec": job}},
    })
}

/// A JSON merge patch: a null removes a key.
pub fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    base.remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), change);
                }
            }
        }
        (base, change) => *base = change,
    }
}

/// A PodDisruptionBudget named `app` that keeps this many, or this percentage, of its pods.
pub fn budget_min_available(app: &str, pods: impl Into<Value>) -> Value {
    budget(app, "minAvailable", pods.into())
}

/// A PodDisruptionBudget named `app` that lets this many, or this percentage, of its pods go.
pub fn budget_max_unavailable(app: &str, pods: impl Into<Value>) -> Value {
    budget(app, "maxUnavailable", pods.into())
}

fn budget(app: &str, field: &str, pods: Value) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app},
        "spec": {"selector": {"matchLabels": {"app": app}}, field: pods},
    })
}

/// A volume on this node's disk and a claim that binds to it, both called `name`.
pub fn local_volume(name: &str, node: &str) -> Value {
    let source = json!({
        "local": {"path": format!("/mnt/{name}")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node(node)]}},
    });
    list([persistent_volume(name, source), claim(name)])
}

/// A ReadWriteOnce CSI volume and a claim that binds to it, both called `name`.
pub fn csi_volume(name: &str) -> Value {
    list([persistent_volume(name, csi_source(name)), claim(name)])
}

fn csi_source(name: &str) -> Value {
    json!({"csi": {"driver": CSI_DRIVER, "volumeHandle": name}})
}

fn persistent_volume(name: &str, mut spec: Value) -> Value {
    spec["accessModes"] = json!(["ReadWriteOnce"]);
    spec["capacity"] = json!({"storage": "1Gi"});
    spec["claimRef"] = json!({"namespace": "default", "name": name});
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
}

fn claim(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": claim_spec()})
}

fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}})
}

fn on_node(node: &str) -> Value {
    json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]})
}

fn push(array: &mut Value, element: Value) {
    match array.as_array_mut() {
        Some(elements) => elements.push(element),
        None => *array = json!([element]),
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}
