//! Cluster API's kinds on the real API server, and what its controllers do with them.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::control_plane::etcd::Etcd;
use crate::machine::rack::Rack;
use crate::machine::{Image, Machine, PowerAction};
use crate::node_spec::NodeSpec;
use crate::rest::{Rest, tolerate};
use crate::sandbox::Sandbox;
use crate::wait::eventually;

const CORE: &str = "cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
const ETCD_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
const KINDS: [(&str, &str, &str); 3] = [
    (CORE, "Machine", "machines"),
    (CORE, "MachineDeployment", "machinedeployments"),
    (CONTROL_PLANE, "KubeadmControlPlane", "kubeadmcontrolplanes"),
];

/// One namespace's Machines, each called `m-` and its Node's name. The MachineDeployment `workers`
/// owns them, and the KubeadmControlPlane `servers` those whose name starts with `cp-`. Only the
/// former launches.
#[derive(Clone)]
pub struct ClusterApi(Arc<Shared>);

struct Shared {
    rest: Rest,
    etcd: Arc<Etcd>,
    rack: Rack,
    version: &'static str,
    namespace: String,
    machines: Mutex<Vec<Machine>>,
    is_stuck: AtomicBool,
}

impl ClusterApi {
    /// Serves the kinds in this version alone. A Machine's status is written with the rest of it.
    pub async fn install(sandbox: &Sandbox, version: &str) -> Result<()> {
        for (group, kind, plural) in KINDS {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let scale = json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
            let versions = [
                json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": scale}),
            ];
            let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
            let metadata = json!({"name": format!("{plural}.{group}")});
            sandbox.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).await?;
            eventually("the kind is served", async || {
                sandbox.list(plural).await.map(drop)
            })
            .await?;
        }
        Ok(())
    }

    /// Installs the kinds, and makes Machines in `default` of the sandbox's present machines.
    pub async fn start(sandbox: &Sandbox, version: &'static str) -> Result<Self> {
        Self::install(sandbox, version).await?;
        Self::adopt(
            sandbox,
            version,
            "default",
            sandbox.cloud().rack(),
            sandbox.cloud().machines(),
        )
        .await
    }

    /// Makes a namespace, with Machines from `worker-1` to `worker-COUNT` that have no Nodes.
    pub async fn alone(
        sandbox: &Sandbox,
        version: &'static str,
        namespace: &str,
        count: usize,
    ) -> Result<Self> {
        sandbox
            .apply(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
            )
            .await?;
        let rack = Rack::alone();
        let machines = rack.add_running_workers(count);
        Self::adopt(sandbox, version, namespace, rack, machines).await
    }

    async fn adopt(
        sandbox: &Sandbox,
        version: &'static str,
        namespace: &str,
        rack: Rack,
        machines: Vec<Machine>,
    ) -> Result<Self> {
        let model = Self(Arc::new(Shared {
            rest: sandbox.control_plane.admin.clone(),
            etcd: sandbox.etcd().clone(),
            rack,
            version,
            namespace: namespace.into(),
            machines: Mutex::default(),
            is_stuck: AtomicBool::new(false),
        }));
        let servers = machines.iter().filter(|it| is_server(it)).count();
        for (kind, name, replicas) in [
            (KINDS[1], "workers", machines.len() - servers),
            (KINDS[2], "servers", servers),
        ] {
            if replicas > 0 {
                model
                    .create(
                        kind,
                        json!({"metadata": {"name": name}, "spec": {"replicas": replicas}}),
                    )
                    .await?;
            }
        }
        for machine in machines {
            model.add(machine).await?;
        }
        Ok(model)
    }

    /// Every machine there has been, oldest first.
    pub fn machines(&self) -> Vec<Machine> {
        self.0.machines.lock().clone()
    }

    /// While set, the infrastructure of a deleted Machine stays.
    pub fn set_stuck(&self, is_stuck: bool) {
        self.0.is_stuck.store(is_stuck, Ordering::Relaxed);
    }

    /// Runs the controllers. A failed round is made up for by the next.
    pub async fn run(&self) -> Infallible {
        loop {
            if let Err(error) = self.reconcile().await {
                eprintln!("Cluster API's model: {error:#}");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn path(&self, (group, _, plural): (&str, &str, &str)) -> String {
        format!(
            "/apis/{group}/{}/namespaces/{}/{plural}",
            self.0.version, self.0.namespace
        )
    }

    async fn create(&self, kind: (&str, &str, &str), mut object: Value) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (
            json!(format!("{}/{}", kind.0, self.0.version)),
            json!(kind.1),
        );
        self.0
            .rest
            .create(&self.path(kind), &object)
            .await
            .map(drop)
    }

    async fn add(&self, machine: Machine) -> Result<()> {
        let mut metadata = json!({"name": format!("m-{}", machine.name()), "finalizers": ["machine.cluster.x-k8s.io/model"]});
        let (kind, name) = if is_server(&machine) {
            metadata["annotations"] = json!({ETCD_HOOK: ""});
            ("KubeadmControlPlane", "servers")
        } else {
            metadata["labels"] = json!({"cluster.x-k8s.io/deployment-name": "workers"});
            ("MachineSet", "workers-1")
        };
        metadata["ownerReferences"] = json!([{"apiVersion": "model/v1", "kind": kind, "name": name, "uid": name, "controller": true}]);
        let object = json!({"metadata": metadata, "spec": {"providerID": machine.provider_id()}, "status": {"nodeRef": {"name": machine.name()}}});
        self.0.machines.lock().push(machine);
        self.create(KINDS[0], object).await
    }

    async fn reconcile(&self) -> Result<()> {
        let (rest, path) = (&self.0.rest, self.path(KINDS[0]));
        let wanted = tolerate(
            404,
            rest.get(&format!("{}/workers", self.path(KINDS[1]))).await,
        )?;
        let wanted = wanted
            .and_then(|it| it["spec"]["replicas"].as_u64())
            .unwrap_or_default();
        let mut objects: Vec<Value> =
            serde_json::from_value(rest.get(&path).await?["items"].take())?;
        let url = |it: &Value| {
            format!(
                "{path}/{}",
                it["metadata"]["name"].as_str().unwrap_or_default()
            )
        };
        let is_deleting = |it: &Value| it["metadata"]["deletionTimestamp"].is_string();
        for object in objects.iter().filter(|it| is_deleting(it)) {
            self.finish_deletion(object, &url(object)).await?;
        }
        // A Machine counts until it has gone.
        objects.retain(|it| it["metadata"]["labels"].is_object());
        let is_marked = |it: &Value| {
            it["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_string()
        };
        objects.sort_by_key(|it| !is_deleting(it) && !is_marked(it));
        for surplus in objects
            .iter()
            .take(objects.len().saturating_sub(wanted as usize))
        {
            tolerate(404, rest.delete(&url(surplus), &json!({})).await)?;
        }
        if objects.len() < wanted as usize {
            let node = NodeSpec::worker(format!("new-{}", self.machines().len()));
            let machine = self.0.rack.add(node, Image::Working, "");
            machine.power(PowerAction::PowerOn);
            self.add(machine).await?;
        }
        Ok(())
    }

    /// The drain, the control plane's hook, the infrastructure, the Node and the finalizer, in that order.
    async fn finish_deletion(&self, object: &Value, url: &str) -> Result<()> {
        let (rest, annotations) = (&self.0.rest, &object["metadata"]["annotations"]);
        let machine = self
            .machines()
            .into_iter()
            .find(|it| object["spec"]["providerID"] == it.provider_id());
        let machine = machine.context("a Machine has no machine")?;
        // Stands for a drain that a dead node or a budget holds up.
        if annotations["machine.cluster.x-k8s.io/exclude-node-draining"].is_null() {
            return Ok(());
        }
        if annotations[ETCD_HOOK].is_string() {
            for member in self
                .0
                .etcd
                .members()
                .await?
                .iter()
                .filter(|it| it.name == machine.name())
            {
                self.0
                    .etcd
                    .call_any(
                        "cluster/member/remove",
                        json!({"ID": member.id.to_string()}),
                    )
                    .await?;
            }
        }
        if self.0.is_stuck.load(Ordering::Relaxed) {
            return Ok(());
        }
        if !machine.is_deleted() {
            machine.obey(PowerAction::Delete);
        }
        tolerate(
            404,
            rest.delete(&format!("/api/v1/nodes/{}", machine.name()), &json!({}))
                .await,
        )?;
        rest.merge(url, &json!({"metadata": {"finalizers": null}}))
            .await
            .map(drop)
    }
}

fn is_server(machine: &Machine) -> bool {
    machine.name().starts_with("cp-")
}
