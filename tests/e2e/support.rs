//! What the end-to-end tests share: a quick NodeSet, and ways to ask after repairs.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Container;
pub use noderepair_sandbox::merge;
use noderepair_sandbox::{
    Launch, Machine, NodeSpec, Sandbox, condition, consistently, eventually, local_volume,
    worker_set,
};
use serde_json::{Value, json};
use tokio::process::Command;

/// The Active set `workers`, with timers of seconds, and with `changes` merged over its spec.
pub fn workers(changes: Value) -> Value {
    let timers = json!({
        "health": {
            "conditions": [{"type": "Ready", "statuses": ["False", "Unknown"], "for": "1s"}],
            "newNodeGrace": "0s",
            "stableFor": "1s",
        },
        "repair": {"rebootTimeout": "60s", "joinTimeout": "60s"},
        "limits": {"cooldown": "1s"},
    });
    let mut set = worker_set(timers);
    merge(&mut set["spec"], changes);
    set
}

/// Applies a set, and waits until the operator finds it usable.
pub async fn apply_ready(sb: &Sandbox, set: Value) -> Result<()> {
    let name = set["metadata"]["name"]
        .as_str()
        .context("a set needs a name")?
        .to_owned();
    sb.apply(set).await?;
    sb.wait_for_condition("nodeset", &name, "Ready", "True")
        .await
        .map(drop)
}

/// The operator's arguments for reboot pods, in the namespace that the chart makes.
pub const REBOOT_PODS: &[&str] = &[
    "--reboot-image=simulated",
    "--reboot-namespace=noderepair-reboot",
];

/// Changes for [`workers`] that leave it no provider, with `changes` merged over them.
pub fn no_provider(changes: Value) -> Value {
    let mut spec = json!({"repair": {"softReboot": "Pod"}});
    merge(&mut spec, changes);
    (spec["provider"], spec["template"]) = (Value::Null, Value::Null);
    spec
}

/// Stores a Secret in the operator's namespace.
pub async fn store_secret(sb: &Sandbox, name: &str, data: Value) -> Result<()> {
    sb.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "noderepair"}, "stringData": data})).await
}

/// A NodeRepair as a person writes one.
pub fn manual(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "noderepair.dev/v1alpha1", "kind": "NodeRepair", "metadata": {"name": name}, "spec": spec})
}

/// The repairs of one node, oldest first.
pub async fn repairs_of(sb: &Sandbox, node: &str) -> Result<Vec<Value>> {
    let mut repairs = sb.list("noderepairs").await?;
    repairs.retain(|repair| {
        repair["spec"]["nodeName"] == node || repair["status"]["target"]["nodeName"] == node
    });
    repairs.sort_by_key(|repair| repair["metadata"]["creationTimestamp"].to_string());
    Ok(repairs)
}

/// Waits until a repair of the node is in the phase, and returns it.
pub async fn in_phase(sb: &Sandbox, node: &str, phase: &str) -> Result<Value> {
    eventually(&format!("a repair of {node} to be {phase}"), async || {
        Ok(repairs_of(sb, node)
            .await?
            .into_iter()
            .find(|repair| repair["status"]["phase"] == phase))
    })
    .await
}

/// Waits until a repair of the node gives the reason, and returns its message.
pub async fn gives_reason(sb: &Sandbox, node: &str, reason: &str) -> Result<String> {
    eventually(
        &format!("a repair of {node} to give the reason {reason}"),
        async || {
            let repairs = repairs_of(sb, node).await?;
            let mut conditions = repairs.iter().map(|repair| condition(repair, "Succeeded"));
            Ok(conditions
                .find(|it| it["reason"] == reason)
                .map(|it| it["message"].as_str().unwrap_or_default().to_owned()))
        },
    )
    .await
}

/// Waits until a repair of the node gives the reason, with these words in its message.
pub async fn says(sb: &Sandbox, node: &str, reason: &str, words: &str) -> Result<()> {
    eventually(&format!("the repair to say {words:?}"), async || {
        let message = gives_reason(sb, node, reason).await?;
        anyhow::ensure!(message.contains(words), "it says: {message}");
        Ok(())
    })
    .await
}

/// Whether the Node carries no cordon, taint or annotation of a repair.
pub async fn is_restored(sb: &Sandbox, node: &str) -> Result<bool> {
    Ok(!is_patched(&sb.get("node", node).await?))
}

/// The opposite of [`is_restored`], for a Node that has been read.
pub fn is_patched(node: &Value) -> bool {
    let mut annotations = node["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys());
    node["spec"]["unschedulable"] == true
        || noderepair_sandbox::has_taint(node, "node.kubernetes.io/out-of-service")
        || annotations.any(|key| {
            (key.starts_with("noderepair.dev/") && key.ends_with("-by"))
                || key.ends_with("/scale-down-disabled")
                || key.ends_with("/do-not-disrupt")
        })
}

/// Waits until the node's latest repair has ended, and returns it. It must end in this phase.
pub async fn ends(sb: &Sandbox, node: &str, phase: &str) -> Result<Value> {
    let repair = eventually(&format!("the repair of {node} to end"), async || {
        let repair = repairs_of(sb, node).await?.pop().context("it has none")?;
        let ended = repair["status"]["finishedAt"].is_string();
        ensure!(ended, "{}", condition(&repair, "Succeeded"));
        Ok(Some(repair))
    })
    .await?;
    let outcome = condition(&repair, "Succeeded");
    ensure!(
        repair["status"]["phase"] == phase,
        "the repair of {node} is not {phase}: {outcome}"
    );
    Ok(repair)
}

/// Deletes a repair, and waits until it has gone.
pub async fn delete_repair(sb: &Sandbox, name: &str) -> Result<()> {
    sb.delete("noderepair", name).await?;
    sb.wait_until_gone("noderepair", name).await
}

/// Sets an annotation, or removes it if the value is null.
pub async fn annotate(
    sb: &Sandbox,
    kind: &str,
    name: &str,
    key: &str,
    value: impl Into<Value>,
) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {key: value.into()}}});
    sb.patch(kind, name, patch).await
}

/// Sets a Node's label, or removes it if the value is null.
pub async fn label(sb: &Sandbox, node: &str, key: &str, value: impl Into<Value>) -> Result<()> {
    let patch = json!({"metadata": {"labels": {key: value.into()}}});
    sb.patch("node", node, patch).await
}

/// Binds a volume on the node's disk, and returns the name of the volume and its claim.
pub async fn bind_local_volume(sb: &Sandbox, node: &str) -> Result<String> {
    let name = format!("disk-of-{node}");
    sb.apply(local_volume(&name, node)).await?;
    sb.wait_for("pvc", &name, "/status/phase", "Bound").await?;
    Ok(name)
}

/// Checks that the provider has been asked to do nothing to the machines, now and for a while.
pub async fn stay_untouched(machines: &[&Machine]) -> Result<()> {
    consistently(
        Duration::from_secs(3),
        "no machine is touched",
        async || {
            for machine in machines {
                let log = machine.power_log();
                ensure!(log.is_empty(), "{machine:?} got {log:?}");
            }
            Ok(())
        },
    )
    .await
}

/// A set with nodes of its own, so that several cases can share a sandbox.
pub struct Pool<'a> {
    sb: &'a Sandbox,
    name: &'a str,
}

impl<'a> Pool<'a> {
    /// Adds the nodes `NAME-1` to `NAME-N`, and a set like [`workers`] whose breaker stays closed.
    pub async fn start<const N: usize>(
        sb: &'a Sandbox,
        name: &'a str,
        changes: Value,
    ) -> Result<(Self, [Machine; N])> {
        let node = |number| NodeSpec::new(format!("{name}-{number}")).label("pool", name);
        let machines = sb.add_nodes((1..=N).map(node)).await?;
        let mut set = workers(json!({
            "selector": {"matchLabels": {"pool": name}},
            "template": {"labels": {"pool": name}},
            "limits": {"maxUnhealthy": "100%"},
        }));
        merge(
            &mut set,
            json!({"metadata": {"name": name}, "spec": changes}),
        );
        apply_ready(sb, set).await?;
        Ok((
            Self { sb, name },
            std::array::from_fn(|index| machines[index].clone()),
        ))
    }

    /// Merges `changes` over the set's spec, and waits until the operator has seen them.
    pub async fn edit(&self, changes: Value) -> Result<()> {
        let (sb, name) = (self.sb, self.name);
        sb.patch("nodeset", name, json!({"spec": changes})).await?;
        let generation = sb.get("nodeset", name).await?["metadata"]["generation"].take();
        sb.wait_for("nodeset", name, "/status/observedGeneration", generation)
            .await
            .map(drop)
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.sb.get("nodeset", self.name).await?["status"].take())
    }

    /// The machines that were launched for the set at Hetzner, oldest first.
    pub fn launched(&self) -> Vec<Machine> {
        let ours =
            |launch: &Launch| launch.request["labels"]["noderepair.dev/node-set"] == self.name;
        let launches = self.sb.cloud().launches().into_iter();
        launches.filter(ours).map(|it| it.machine).collect()
    }

    /// Waits for the launch of this index.
    pub async fn launch(&self, index: usize) -> Result<Machine> {
        eventually(&format!("launch {index} of {}", self.name), async || {
            Ok(self.launched().get(index).cloned())
        })
        .await
    }

    pub fn ensure_launches(&self, count: usize) -> Result<()> {
        let launched = self.launched();
        ensure!(
            launched.len() == count,
            "{} launched {launched:?}, not {count}",
            self.name
        );
        Ok(())
    }
}

pub async fn is_deleted_soon(machine: &Machine) -> Result<()> {
    eventually(&format!("{machine:?} to be deleted"), async || {
        Ok(machine.is_deleted())
    })
    .await
}

/// The command of a CronJob in `deploy/examples`, as its Job would run it for this node and step.
pub fn example_hook(file: &str, cron_job: &str, node: &str, step: &str) -> Result<Command> {
    let path = format!("{}/../deploy/examples/{file}", env!("CARGO_MANIFEST_DIR"));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&std::fs::read_to_string(path)?)?;
    let found = objects.iter().find(|it| it["metadata"]["name"] == cron_job);
    let pod = &found.context("no such CronJob")?["spec"]["jobTemplate"]["spec"]["template"];
    let container: Container = serde_json::from_value(pod["spec"]["containers"][0].clone())?;
    let words = container.command.unwrap_or_default();
    let (program, arguments) = words.split_first().context("it has no command")?;
    let own = container.env.into_iter().flatten();
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .envs(own.filter_map(|it| Some((it.name, it.value?))))
        .envs([
            ("NODE_NAME", node),
            ("REPAIR_STEP", step),
            ("REPAIR_TRIGGER", "Maintenance"),
        ])
        .kill_on_drop(true);
    Ok(command)
}

pub type Case<'a> = (&'a str, Pin<Box<dyn Future<Output = Result<()>> + 'a>>);

/// Runs cases at once, and reports every one that fails.
macro_rules! together {
    ($($case:expr),+ $(,)?) => {
        $crate::support::run_cases(vec![$((stringify!($case), Box::pin($case))),+])
    };
}
pub(crate) use together;

pub async fn run_cases(cases: Vec<Case<'_>>) -> Result<()> {
    let runs = cases.into_iter().map(async |(name, case)| {
        case.await
            .err()
            .map(|error| format!("case {name}: {error:#}"))
    });
    let failures: Vec<_> = join_all(runs).await.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
