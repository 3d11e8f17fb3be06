//! `noderepair cleanup`.

use anyhow::{Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use noderepair_api::{Attempt, Launch, NodeRepair, NodeSet, Request, keys};
use noderepair_fleet::NodeView;
use noderepair_pods::node_patch::{self, NodePatch};
use noderepair_pods::{Pod, PodRef, surge};
use noderepair_runtime::{ApiError, Collection, PAUSE};
use serde::Serialize;
use serde_json::json;

use super::output::Exit;
use super::pause::Pause;
use super::presence::{LEASE, Presence};
use super::{Session, TRIES, if_installed};

#[derive(clap::Args)]
pub struct Options {
    /// Remove what is listed.
    #[arg(long)]
    yes: bool,
    /// Remove it even while an operator runs, which may then put it back or lose track of a repair.
    #[arg(long, requires = "yes")]
    force: bool,
}

enum Leftover {
    NodePatch(String, NodePatch),
    MaintenanceRecord(String),
    Surge(PodRef),
    Finalizer(String),
    Lease(String),
    Pause(Pause),
}

#[derive(Serialize)]
struct Item {
    what: String,
    removed: bool,
    error: Option<String>,
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let must_be_gone = options.yes && !options.force;
    let presence = if must_be_gone {
        Presence::verify(session).await?
    } else {
        Presence::read(session).await?
    };
    let mut warnings = Vec::new();
    if let Some(operator) = presence.running() {
        let evidence = &operator.evidence;
        if must_be_gone {
            bail!(
                "nothing was removed, as an operator is still running ({evidence}); uninstall it first, or add --force"
            );
        }
        warnings.push(format!(
            "An operator is still running ({evidence}), and may need these."
        ));
    }
    let mut leftovers = patches_on_nodes(session, &mut warnings).await?;
    let surged = Collection::<Pod>::all::<core::Pod>(&session.client)
        .labels(keys::SURGED)
        .list()
        .await?;
    leftovers.extend(surged.into_iter().map(|it| Leftover::Surge(it.id)));
    for repair in if_installed(repairs(session).list().await)? {
        if repair.finalizers().iter().any(|it| is_ours(it)) {
            leftovers.push(Leftover::Finalizer(repair.name_any()));
        }
        warnings.extend(repair.0.iter().flat_map(loose_ends));
    }
    let sets = if_installed(session.all::<DeserializeGuard<NodeSet>>().list().await)?;
    for set in sets.iter().flat_map(|set| &set.0) {
        warnings.extend(stray_machines(&set.name_any(), set.launches()));
        let kept = set.status.iter().flat_map(|it| &it.kept_machines);
        warnings.extend(kept.map(|it| {
            format!(
                "Machine {} of node {} is kept powered off, and nothing will delete it.",
                it.provider_id, it.name
            )
        }));
    }
    // An operator that is only scaled down must still find its pause.
    let sightings = &presence.sightings;
    if !sightings.iter().any(|it| it.running || it.workload) {
        let lease = session.own::<Lease>().get(LEASE).await?;
        leftovers.extend(lease.and_then(|it| it.uid()).map(Leftover::Lease));
        leftovers.extend(Pause::read(session).await?.map(Leftover::Pause));
    }

    let mut items = Vec::new();
    for leftover in leftovers {
        let result = if options.yes {
            Some(leftover.remove(session).await)
        } else {
            None
        };
        items.push(Item {
            what: leftover.describe(&session.namespace),
            removed: result == Some(Ok(())),
            error: result.and_then(Result::err).map(|error| error.to_string()),
        });
    }
    let mut lines: Vec<_> = items.iter().map(Item::line).collect();
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    if items.is_empty() {
        lines.push("There is nothing to remove.".into());
    } else if !options.yes {
        let command = session.command("cleanup --yes");
        lines.push(format!("To remove these: {command}"));
    }
    let result = json!({"leftovers": items, "warnings": warnings});
    session.output.result(&result, &lines)?;
    let is_clean = items.iter().all(|item| item.removed);
    Ok(if is_clean { Exit::Good } else { Exit::Bad })
}

fn is_ours(finalizer: &str) -> bool {
    keys::FINALIZERS.contains(&finalizer)
}

async fn patches_on_nodes(session: &Session, warnings: &mut Vec<String>) -> Result<Vec<Leftover>> {
    let mut leftovers = Vec::new();
    for node in nodes(session).list().await? {
        let (name, mut own) = (&node.name, NodePatch::ALL.to_vec());
        own.retain(|change| change.owner(&node).is_some());
        leftovers.extend(own.iter().map(|it| Leftover::NodePatch(name.clone(), *it)));
        leftovers.extend(
            node.annotation(keys::MAINTENANCE)
                .or(node.annotation(keys::SCHEDULED))
                .map(|_| Leftover::MaintenanceRecord(name.clone())),
        );
        if !own.is_empty() && node.is_unreachable() {
            warnings.push(format!(
                "Node {name} is silent in the middle of a repair; its machine may be off."
            ));
        }
    }
    Ok(leftovers)
}

/// What only the operator could finish or take back.
fn loose_ends(repair: &NodeRepair) -> Vec<String> {
    let (status, name, node) = (repair.state(), repair.name(), repair.node_name());
    let (machine, unfinished) = (&status.target.provider_id, !status.phase.is_final());
    let mut warnings = stray_machines(name, repair.launches());
    if unfinished && status.committed() {
        warnings.push(format!(
            "Repair {name} has committed to retiring node {node}, and is unfinished: its machine, Node, etcd member or OSDs may remain. Run the operator again to finish it."
        ));
    }
    if status.machine.auto_healing_suspended.is_some() {
        let provider = status.policy.as_ref().and_then(|it| it.provider.as_ref());
        let cure = match provider.is_some_and(|it| it.cluster_api.is_some()) {
            true => {
                "Remove the annotations cluster.x-k8s.io/skip-remediation and noderepair.dev/skips-remediation from its Machine"
            }
            false => {
                "Resume its HealthCheck and ReplaceUnhealthy processes, and remove its noderepair.dev tags"
            }
        };
        warnings.push(format!(
            "Repair {name} suspended the health checks of the group of machine {machine}. {cure}."
        ));
    }
    let group = status.machine.group.as_ref();
    if let Some(group) = group.filter(|it| unfinished && it.grew && it.left_at.is_none()) {
        warnings.push(format!(
            "Repair {name} may have left group {} one machine above its size of {}.",
            group.id, group.desired
        ));
    }
    if unfinished && !status.committed() && status.attempts.iter().any(|it| it.drain.evacuating) {
        warnings.push(format!("Repair {name} asked Longhorn to move the replicas of node {node} away. Turn off evictionRequested on Longhorn's Node, and allow scheduling again."));
    }
    if let Some(why) = status
        .machine_kept()
        .filter(|_| unfinished || status.kept_until().is_none())
    {
        warnings.push(format!(
            "Repair {name} kept the machine of node {node} ({machine}), powered off: {why}"
        ));
    } else if unfinished && is_left_off(&status.attempts) {
        warnings.push(format!("Repair {name} asked for the machine of node {node} ({machine}) to be powered off, and nothing will power it on or delete it."));
    }
    warnings
}

/// Whether the latest power-off has no accepted power-on or deletion after it.
fn is_left_off(attempts: &[Attempt]) -> bool {
    let accepted = |request: &Request| request.accepted_at.is_some();
    let mut machines = attempts.iter().map(|attempt| &attempt.machine);
    let latest = machines.rfind(|it| it.power_off.is_some());
    latest.is_some_and(|it| !it.power_on.iter().chain(&it.delete).any(accepted))
}

fn stray_machines(by: &str, launches: &[Launch]) -> Vec<String> {
    let is_stray = |launch: &&Launch| launch.in_flight() && !launch.is_unsent();
    let warning = |Launch { name, .. }: &Launch| {
        format!("Machine {name}, launched by {by}, has neither joined nor been taken back.")
    };
    launches.iter().filter(is_stray).map(warning).collect()
}

impl Leftover {
    fn describe(&self, namespace: &str) -> String {
        match self {
            Self::NodePatch(node, change) => {
                let what = match change {
                    NodePatch::Cordon => "cordon",
                    NodePatch::OutOfService => "out-of-service taint",
                    NodePatch::ExcludeFromLoadBalancers => {
                        "label that excludes it from load balancers"
                    }
                    NodePatch::Cancelling => "note of a cancelled repair",
                    NodePatch::ScaleDownDisabled => "scale-down-disabled annotation",
                    NodePatch::DoNotDisrupt => "do-not-disrupt annotation",
                };
                format!("the {what} on Node {node}")
            }
            Self::MaintenanceRecord(node) => format!("the record of planned work on Node {node}"),
            Self::Surge(pod) => format!("the label that keeps Pod {pod} from its ReplicaSet"),
            Self::Finalizer(repair) => format!("the finalizer on NodeRepair {repair}"),
            Self::Lease(_) => format!("Lease {namespace}/{LEASE}"),
            Self::Pause(_) => format!("ConfigMap {namespace}/{PAUSE}"),
        }
    }

    async fn remove(&self, session: &Session) -> Result<(), ApiError> {
        let mut tries = 1;
        loop {
            match self.try_to_remove(session).await {
                Err(error) if error.is_conflict() && tries < TRIES => tries += 1,
                Err(error) if error.is_not_found() => return Ok(()),
                result => return result,
            }
        }
    }

    /// Reads afresh, and writes to that version only, so that nobody else's entry is lost.
    async fn try_to_remove(&self, session: &Session) -> Result<(), ApiError> {
        match self {
            Self::NodePatch(name, change) => {
                let node = nodes(session).get(name).await?;
                let undo = |node| node_patch::remove(node, &[*change], change.owner(node)?);
                if let Some(patch) = node.as_ref().and_then(undo) {
                    nodes(session).patch(name, patch).await?;
                }
            }
            Self::MaintenanceRecord(name) => {
                let patch = json!({"metadata": {"annotations": {keys::MAINTENANCE: null, keys::SCHEDULED: null}}});
                nodes(session).patch(name, patch).await?;
            }
            Self::Surge(pod) => {
                let pods = Collection::<Pod>::within::<core::Pod>(&session.client, &pod.namespace);
                if let Some(surged) = pods.get(&pod.name).await?.filter(surge::is_surged) {
                    pods.patch(&pod.name, surge::restore(&surged)).await?;
                }
            }
            Self::Finalizer(name) => {
                if let Some(repair) = repairs(session).get(name).await? {
                    let mut others = repair.finalizers().to_vec();
                    others.retain(|it| !is_ours(it));
                    let version = repair.resource_version();
                    let patch =
                        json!({"metadata": {"resourceVersion": version, "finalizers": others}});
                    repairs(session).patch(name, patch).await?;
                }
            }
            Self::Lease(uid) => session.own::<Lease>().delete(LEASE, uid, None).await?,
            Self::Pause(pause) => pause.end(session).await?,
        }
        Ok(())
    }
}

impl Item {
    fn line(&self) -> String {
        match &self.error {
            Some(error) => format!("could not remove {}: {error}", self.what),
            None if self.removed => format!("removed {}", self.what),
            None => format!("found {}", self.what),
        }
    }
}

fn nodes(session: &Session) -> Collection<NodeView> {
    Collection::nodes(&session.client)
}

fn repairs(session: &Session) -> Collection<DeserializeGuard<NodeRepair>> {
    Collection::all::<NodeRepair>(&session.client)
}
