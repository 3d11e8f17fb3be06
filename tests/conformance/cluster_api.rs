//! Cluster API, on one real API server that every trial shares. Each has a namespace and a proxy to itself.

#![allow(clippy::expect_used, reason = "a static cannot return an error")]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use noderepair_cloud::{ErrorKind, Lifecycle};
use noderepair_sandbox::{Call, ClusterApi, Injected, Machine, Proxy, Rule, Sandbox, eventually};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::fixture::Fixture;

conformance!(Machines);

/// Apart from the other providers', whose calls would time out while the API server starts.
#[tokio::test]
async fn a_reply_that_is_slow_or_endless_is_given_up() -> Result<()> {
    crate::cases::gives_up_on_a_slow_or_endless_reply::<Machines>().await
}

const VERSION: &str = "v1beta2";

/// Every use of the sandbox's client runs here. A pooled connection is driven by the runtime that opened
/// it, and a test's own runtime stands still during `block_on` and ends with the test.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
/// Its watchdog ends its processes when this one ends.
static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    let started = block_on(async || {
        let sandbox = Sandbox::builder()
            .without_operator()
            .without_crds()
            .start()
            .await?;
        ClusterApi::install(&sandbox, VERSION)
            .await
            .map(|()| sandbox)
    });
    started.expect("an API server")
});
static TRIALS: AtomicUsize = AtomicUsize::new(0);
/// The namespaces of trials that changed nothing, for the next to use.
static UNTOUCHED: Mutex<Vec<(ClusterApi, String)>> = Mutex::new(Vec::new());

/// A runtime cannot be entered from the thread of another.
fn block_on<T: Send>(work: impl AsyncFnOnce() -> Result<T> + Send) -> Result<T> {
    let outcome = std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work())).join());
    outcome.map_err(|_| anyhow!("it panicked"))?
}

pub struct Machines {
    model: ClusterApi,
    namespace: String,
    proxy: Proxy,
    kubeconfig: String,
    controllers: JoinHandle<()>,
    is_patched: bool,
}

impl Drop for Machines {
    fn drop(&mut self) {
        self.controllers.abort();
        if !self.is_patched && self.proxy.calls("WRITE").is_empty() {
            UNTOUCHED
                .lock()
                .expect("no panic")
                .push((self.model.clone(), self.namespace.clone()));
        }
    }
}

impl Fixture for Machines {
    fn start() -> Result<Self> {
        let (sandbox, untouched) = (&*SANDBOX, UNTOUCHED.lock().expect("no panic").pop());
        let (model, namespace) = match untouched {
            Some(untouched) => untouched,
            None => {
                let namespace = format!("trial-{}", TRIALS.fetch_add(1, Ordering::Relaxed));
                (
                    block_on(async || ClusterApi::alone(sandbox, VERSION, &namespace, 3).await)?,
                    namespace,
                )
            }
        };
        let (proxy, kubeconfig) = sandbox.add_proxy()?;
        let (watched, controlled) = (proxy.clone(), model.clone());
        let controllers = RUNTIME.spawn(async move {
            // Most trials change nothing, and need not load the API server.
            while watched.calls("WRITE").is_empty() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            controlled.run().await;
        });
        Ok(Self {
            model,
            namespace,
            proxy,
            kubeconfig,
            controllers,
            is_patched: false,
        })
    }

    fn spec(&self) -> Value {
        json!({"clusterApi": {"secretRef": {"name": "management"}, "namespace": self.namespace}})
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        vec![("kubeconfig", self.kubeconfig.clone())]
    }

    fn credentials(&self) -> Vec<String> {
        let kubeconfig: Value = serde_json::from_str(&self.kubeconfig).unwrap_or_default();
        Vec::from_iter(
            kubeconfig["users"][0]["user"]["token"]
                .as_str()
                .map(Into::into),
        )
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        self.model
            .machines()
            .into_iter()
            .map(|it| (it.provider_id(), it))
            .collect()
    }

    fn missing_id(&self) -> String {
        "hcloud://404".into()
    }

    fn changes(&self) -> usize {
        let calls = ["DELETE", "PATCH /**/scale"]
            .into_iter()
            .flat_map(|it| self.proxy.calls(it));
        calls
            .filter(|it| it.status.is_none_or(|status| status < 300))
            .count()
    }

    fn inject(&self, rule: Rule) -> Injected {
        self.proxy.inject(rule)
    }

    fn calls(&self) -> Vec<Call> {
        self.proxy.calls("*")
    }
}

impl Machines {
    fn patch(&mut self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.is_patched = true;
        block_on(async || {
            SANDBOX
                .patch(kind, &format!("{}/{name}", self.namespace), patch)
                .await
        })
    }
}

#[tokio::test]
async fn a_group_that_cluster_api_is_at_work_on_is_busy_and_is_not_shrunk() -> Result<()> {
    let condition =
        |kind: &str, status: &str| json!({"conditions": [{"type": kind, "status": status}]});
    let newer = json!([{"apiVersion": "model/v1", "kind": "MachineSet", "name": "workers-2", "uid": "2", "controller": true}]);
    for (kind, name, patch) in [
        (
            "machine",
            "m-worker-1",
            json!({"status": condition("OwnerRemediated", "False")}),
        ),
        (
            "machine",
            "m-worker-1",
            json!({"status": {"v1beta2": condition("Paused", "True")}}),
        ),
        (
            "machine",
            "m-worker-1",
            json!({"metadata": {"ownerReferences": newer}}),
        ),
        (
            "machinedeployment",
            "workers",
            json!({"spec": {"paused": true}}),
        ),
    ] {
        let mut machines = Machines::start()?;
        let (provider, (id, _)) = (machines.connect()?, machines.machines().remove(2));
        let Lifecycle::Group(grouper) = provider.lifecycle() else {
            bail!("no groups")
        };
        let before = grouper.group_of(&id).await?.context("no group")?;
        machines.patch(kind, name, patch.clone())?;
        assert!(
            !before.busy && grouper.group(&before.id).await?.busy,
            "{patch}"
        );
        assert_eq!(
            grouper
                .remove(&before, &id, true)
                .await
                .map_err(|it| it.kind),
            Err(ErrorKind::Conflict)
        );
        assert!(machines.proxy.calls("WRITE").is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_shrink_takes_the_named_machine_and_a_shared_id_names_none() -> Result<()> {
    let mut machines = Machines::start()?;
    let (provider, all) = (machines.connect()?, machines.machines());
    let Lifecycle::Group(grouper) = provider.lifecycle() else {
        bail!("no groups")
    };
    let group = grouper.group_of(&all[1].0).await?.context("no group")?;
    grouper.remove(&group, &all[1].0, true).await?;
    eventually("it is gone", async || {
        Ok(provider.describe(&all[1].0).await?.is_none())
    })
    .await?;
    let after = grouper.group(&group.id).await?;
    assert_eq!(
        (after.desired, after.members),
        (2, vec![all[0].0.clone(), all[2].0.clone()])
    );

    machines.patch(
        "machine",
        "m-worker-3",
        json!({"spec": {"providerID": all[0].0}}),
    )?;
    let error = machines.connect()?.describe(&all[0].0).await.unwrap_err();
    assert!(
        error.message.contains("namespace or clusterName"),
        "{error}"
    );
    Ok(())
}
