//! A kind of repair, one run of it, and what the run leaves behind.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_api::Step;
use noderepair_sandbox::{
    Builder, Gate, Machine, NodeSpec, PowerAction, Sandbox, Workload, budget_min_available,
    condition, eventually, hook_cron_job,
};
use serde_json::{Value, json};

use crate::control_plane::servers;
use crate::scaling::text;
use crate::support::{REBOOT_PODS, apply_ready, is_patched, manual, merge, repairs_of, workers};

const RUNNER: &str = "runner";
const WORK_NEEDED: &str = "WorkNeeded";
const HOOKS: [&str; 3] = ["BeforeDrain", "BeforePower", "BeforeReturn"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Worker,
    ControlPlane,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// A live control-plane node also leads etcd, which costs one more write.
    Live,
    Dead,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    role: Role,
    state: State,
    step: Step,
    servers: u32,
    /// Whether a condition asks for it as planned work, with hooks, and with a pod to reboot.
    is_planned: bool,
    /// Whether the pod is a Deployment's only one, under a budget, and evidence is saved.
    surges: bool,
}

impl Scenario {
    pub fn new(role: Role, state: State, step: Step) -> Self {
        let servers = match (state, step) {
            // Both runs' servers stay dead members.
            (State::Dead, Step::Drain) => 5,
            (_, Step::Remove) => 4,
            _ => 3,
        };
        Self {
            role,
            state,
            step,
            servers,
            is_planned: false,
            surges: false,
        }
    }

    /// Each run on the control plane takes a server of its own, and `cp-1` is never taken.
    pub fn with_servers(self, servers: u32) -> Self {
        Self { servers, ..self }
    }

    pub fn planned(self) -> Self {
        Self {
            is_planned: true,
            ..self
        }
    }

    pub fn surging(self) -> Self {
        Self {
            surges: true,
            ..self
        }
    }

    pub fn sandbox(self) -> Builder {
        // A short grace saves time where many nodes must go silent, and a long one saves heartbeats.
        let grace = match self.state {
            State::Dead if self.role == Role::Worker && !self.is_detected() => 2,
            State::Dead => 8,
            State::Live => 20,
        };
        let builder = Sandbox::builder().node_grace(Duration::from_secs(grace));
        let builder = builder.operator_args(if self.is_planned { REBOOT_PODS } else { &[] });
        match self.role {
            Role::Worker => builder.workers(2),
            Role::ControlPlane => builder
                .control_plane(self.servers)
                .cluster_status()
                .etcd_proxy(),
        }
    }

    /// Whether the operator opens the repair by itself.
    fn is_detected(self) -> bool {
        self.is_planned
            || (self.state == State::Dead && !matches!(self.step, Step::Remove | Step::Drain))
    }

    /// With no fence, the pod of a dead node is evicted but never stops.
    fn strands_pod(self) -> bool {
        self.state == State::Dead && self.step == Step::Drain
    }

    pub async fn apply_set(self, sb: &Sandbox) -> Result<()> {
        let timer = if self.is_detected() { "1s" } else { "1h" };
        let mut spec = json!({
            "health": {"conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": timer}]},
            "repair": {"rebootTimeout": "20m", "joinTimeout": "20m"},
        });
        if self.is_detected() {
            merge(&mut spec, json!({"repair": {"steps": [self.step]}}));
        }
        if self.surges {
            merge(
                &mut spec,
                json!({"repair": {"evidence": true, "drain": {"surge": true, "loadBalancerDelay": "1s"}}}),
            );
        }
        if self.is_planned {
            sb.add_node(NodeSpec::new(RUNNER)).await?;
            sb.apply(hook_cron_job("works", RUNNER, Some(0))).await?;
            let hooks =
                HOOKS.map(|at| json!({"name": at.to_lowercase(), "at": at, "cronJob": "works"}));
            let rule = json!({"type": WORK_NEEDED, "statuses": ["True"], "steps": [self.step]});
            let timer = json!([{"type": "Ready", "statuses": ["Unknown"], "for": "1h"}]);
            merge(
                &mut spec,
                json!({
                    "health": {"conditions": timer},
                    "repair": {"softReboot": "Pod", "approval": [self.step]},
                    "maintenance": {"conditions": [rule], "windows": [{"start": "00:00", "duration": "24h"}]},
                    "hooks": hooks,
                }),
            );
        }
        let set = match self.role {
            Role::Worker => workers(spec),
            Role::ControlPlane => servers(spec),
        };
        apply_ready(sb, set).await
    }

    /// Readies the node of the `number`th run: a new worker with a pod, or the next server.
    pub async fn prepare(self, sb: &Sandbox, number: usize) -> Result<Run<'_>> {
        let machine = match self.role {
            Role::ControlPlane => {
                // From the last one down, so that the API server keeps its member.
                let name = format!("cp-{}", self.servers as usize + 1 - number);
                let is_live = self.state == State::Live;
                sb.etcd()
                    .move_leader(if is_live { &name } else { "cp-1" })
                    .await?;
                sb.machine(&name)?
            }
            Role::Worker => {
                let name = format!("patient-{number}");
                let machine = sb.add_node(NodeSpec::worker(&name)).await?;
                let workload = if self.surges {
                    Workload::deployment(&name, 1)
                } else {
                    Workload::stateful_set(&name, 1)
                };
                sb.apply(workload.prefer_node(&name).grace_seconds(1))
                    .await?;
                if self.surges {
                    sb.apply(budget_min_available(&name, 1)).await?;
                    sb.wait_for("pdb", &name, "/status/currentHealthy", 1)
                        .await?;
                }
                assert_eq!(sb.wait_for_pods(&name, 1).await?, [name.as_str()]);
                machine
            }
        };
        Ok(Run {
            sb,
            scenario: self,
            machine,
            before: census(sb).await?,
            withdrawn: Cell::new(false),
        })
    }
}

/// What a run changed, in terms that are the same from node to node.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// The phase and the steps tried, of each repair of the node.
    repairs: Vec<(String, Vec<String>)>,
    power: Vec<PowerAction>,
    is_on: bool,
    boots: usize,
    has_node: bool,
    has_member: bool,
    in_cluster_status: bool,
    growth: Census,
    leftovers: Vec<String>,
}

#[derive(Debug, PartialEq)]
struct Census {
    launches: isize,
    machines: isize,
    nodes: isize,
    members: isize,
    hooks: isize,
}

async fn census(sb: &Sandbox) -> Result<Census> {
    let members = eventually("etcd lists its members", async || {
        sb.etcd().members().await.map(Some)
    });
    Ok(Census {
        hooks: sb
            .machine(RUNNER)
            .map_or(0, |it| it.ended_pods().len())
            .try_into()?,
        members: members.await?.len().try_into()?,
        launches: sb.cloud().launches().len().try_into()?,
        machines: sb.cloud().machines().len().try_into()?,
        nodes: sb.list("nodes").await?.len().try_into()?,
    })
}

pub struct Run<'a> {
    pub sb: &'a Sandbox,
    scenario: Scenario,
    machine: Machine,
    before: Census,
    withdrawn: Cell<bool>,
}

impl Run<'_> {
    /// Sets the repair going, with its writes held from the first.
    pub async fn begin(&self) -> Result<Gate> {
        let Scenario { state, step, .. } = self.scenario;
        let (sb, node) = (self.sb, self.machine.name());
        if self.scenario.is_detected() {
            let gate = sb.hold_writes()?;
            match self.scenario.is_planned {
                true => self.machine.set_condition(WORK_NEEDED, "True"),
                false => self.machine.hang(),
            }
            return Ok(gate);
        }
        if state == State::Dead {
            self.machine.hang();
            sb.wait_for_condition("node", node, "Ready", "Unknown")
                .await?;
        }
        let gate = sb.hold_writes()?;
        sb.apply(manual(node, json!({"steps": [step]}))).await?;
        Ok(gate)
    }

    pub async fn repair(&self) -> Result<Option<Value>> {
        let node = self.machine.name();
        if self.scenario.is_detected() {
            Ok(repairs_of(self.sb, node).await?.pop())
        } else {
            self.sb.find("noderepair", node).await
        }
    }

    /// A Drain has no end of its own, so it is deleted once Drained, and ends when it is gone.
    pub async fn has_ended(&self) -> Result<bool> {
        let Some(repair) = self.repair().await? else {
            return Ok(self.withdrawn.get());
        };
        let phase = text(&repair["status"]["phase"]);
        if condition(&repair, "Succeeded")["reason"] == "AwaitingApproval" {
            let name = text(&repair["metadata"]["name"]);
            self.sb
                .patch("noderepair", &name, json!({"spec": {"approved": true}}))
                .await?;
        }
        if phase == "Drained" && !self.withdrawn.get() {
            self.sb.delete("noderepair", self.machine.name()).await?;
            self.withdrawn.set(true);
        }
        Ok(
            ["Succeeded", "Failed", "Cancelled"].contains(&phase.as_str())
                && repair["metadata"]["finalizers"].is_null(),
        )
    }

    /// Takes away what a run on a worker leaves, which would slow every later one.
    pub async fn clear_away(self) -> Result<()> {
        let (sb, patient) = (self.sb, self.machine.name());
        if self.scenario.role == Role::ControlPlane {
            return Ok(());
        }
        sb.delete(
            if self.scenario.surges {
                "deployment"
            } else {
                "statefulset"
            },
            patient,
        )
        .await?;
        for repair in repairs_of(sb, patient).await? {
            sb.delete("noderepair", &text(&repair["metadata"]["name"]))
                .await?;
        }
        let launched = sb.cloud().launches().pop().map(|launch| launch.machine);
        let survivor = launched.unwrap_or(self.machine.clone());
        if !survivor.is_deleted() {
            // It leaves the set first, or its loss would be an incident.
            let unlabel = json!({"metadata": {"labels": {"pool": null}}});
            sb.patch("node", survivor.name(), unlabel).await?;
            sb.cloud().delete_server(survivor.name())?;
            sb.delete("node", survivor.name()).await?;
        }
        // An operator that crashed before it recorded that would hold planned work back for the loss.
        eventually("the set forgets the node", async || {
            let records = Value::from(sb.list("configmaps").await?).to_string();
            Ok(!self.scenario.is_planned || !records.contains(&format!(r#"\"{patient}\""#)))
        })
        .await
    }

    async fn has_member(&self) -> Result<bool> {
        let members = self.sb.etcd().members().await?;
        Ok(members.iter().any(|it| it.name == self.machine.name()))
    }

    /// The outcome, which must be right in itself if others are to be held against it.
    pub async fn sound_outcome(&self) -> Result<Outcome> {
        let step = self.scenario.step;
        let outcome = eventually("nothing is left over", async || {
            let outcome = self.outcome().await?;
            ensure!(outcome.leftovers.is_empty(), "{outcome:?}");
            Ok(Some(outcome))
        });
        let outcome = outcome.await?;
        if step != Step::Drain {
            let success = ("Succeeded".to_owned(), vec![step.to_string()]);
            assert_eq!(outcome.repairs, [success]);
        }
        if self.scenario.is_planned {
            assert_eq!((outcome.boots, outcome.growth.hooks), (2, 3));
        }
        assert_eq!(outcome.has_node, !step.retires());
        assert_eq!(outcome.growth.launches, isize::from(step == Step::Replace));
        assert_eq!(outcome.growth.machines, -isize::from(step == Step::Remove));
        Ok(outcome)
    }

    pub async fn ends_as(&self, expected: &Outcome) -> Result<()> {
        eventually("the outcome is that of the undisturbed run", async || {
            let outcome = self.outcome().await?;
            ensure!(outcome == *expected, "{outcome:?}\nis not\n{expected:?}");
            Ok(())
        })
        .await
    }

    async fn outcome(&self) -> Result<Outcome> {
        let (sb, node) = (self.sb, self.machine.name());
        if self.scenario.role == Role::Worker && !self.scenario.strands_pod() {
            let pods = sb.ready_pod_nodes(node).await?;
            ensure!(pods.len() == 1, "the node's pod runs on {pods:?}");
        }
        let summary = |repair: &Value| {
            let attempts = repair["status"]["attempts"].as_array().into_iter();
            let steps = attempts.flatten().map(|it| text(&it["step"])).collect();
            (text(&repair["status"]["phase"]), steps)
        };
        let config = sb.find("configmap", "kube-system/kubeadm-config").await?;
        let cluster_status = text(&config.unwrap_or_default()["data"]["ClusterStatus"]);
        let now = census(sb).await?;
        Ok(Outcome {
            repairs: repairs_of(sb, node).await?.iter().map(summary).collect(),
            power: self.machine.power_log(),
            is_on: self.machine.is_on(),
            boots: self.machine.boots(),
            has_node: sb.find("node", node).await?.is_some(),
            has_member: self.has_member().await?,
            in_cluster_status: cluster_status.contains(&format!("{node}:")),
            growth: Census {
                launches: now.launches - self.before.launches,
                machines: now.machines - self.before.machines,
                nodes: now.nodes - self.before.nodes,
                members: now.members - self.before.members,
                hooks: now.hooks - self.before.hooks,
            },
            leftovers: leftovers(sb).await?,
        })
    }
}

async fn leftovers(sb: &Sandbox) -> Result<Vec<String>> {
    let name = |object: &Value| text(&object["metadata"]["name"]);
    let mut found = Vec::new();
    for node in sb.list("nodes").await? {
        if is_patched(&node) {
            found.push(format!("a patch left on {}", name(&node)));
        }
    }
    for secret in sb.list("secrets").await?.iter().map(name) {
        if secret.starts_with("bootstrap-token-") || secret == "kubeadm-certs" {
            found.push(format!("the Secret {secret}"));
        }
    }
    for (kind, label) in [
        ("pods", "noderepair.dev/reboot"),
        ("jobs", "noderepair.dev/hook"),
        ("pods", "noderepair.dev/pod-template-hash"),
        (
            "nodes",
            "pool=workers,node.kubernetes.io/exclude-from-external-load-balancers",
        ),
    ] {
        found.extend(sb.select(kind, label).await?.iter().map(name));
    }
    for repair in sb.list("noderepairs").await? {
        if !repair["metadata"]["finalizers"].is_null() {
            found.push(format!("a finalizer on {}", name(&repair)));
        }
    }
    Ok(found)
}
