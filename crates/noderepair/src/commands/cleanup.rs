//! `noderepair cleanup`.

use anyhow::{Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use noderepair_api::{Launch, NodeRepair, NodeSet, keys};
use noderepair_fleet::NodeView;
use noderepair_pods::node_patch::{self, NodePatch};
use noderepair_runtime::{ApiError, Collection, PAUSE};
use serde::Serialize;
use serde_json::json;

use super::output::Exit;
use super::pause::Pause;
use super::presence::{LEASE, Presence};
use super::{Session, if_installed};

/// How often an object that keeps changing under a write is read again.
const TRIES: usize = 10;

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
    let presence = if options.yes && !options.force {
        Presence::verify(session).await?
    } else {
        Presence::read(session).await?
    };
    let mut warnings = Vec::new();
    if let Some(operator) = presence.running() {
        let evidence = &operator.evidence;
        if options.yes && !options.force {
            bail!(
                "nothing was removed, as an operator is still running ({evidence}); uninstall it first, or add --force"
            );
        }
        warnings.push(format!(
            "An operator is still running ({evidence}), and may need these."
        ));
    }
    let mut leftovers = patches_on_nodes(session, &mut warnings).await?;
    for repair in if_installed(repairs(session).list().await)? {
        if repair
            .finalizers()
            .iter()
            .any(|it| keys::FINALIZERS.contains(&it.as_str()))
        {
            leftovers.push(Leftover::Finalizer(repair.name_any()));
        }
        warnings.extend(repair.0.iter().flat_map(loose_ends));
    }
    let sets = Collection::<DeserializeGuard<NodeSet>>::all::<NodeSet>(&session.client);
    for set in if_installed(sets.list().await)?
        .iter()
        .flat_map(|set| &set.0)
    {
        warnings.extend(stray_machines(&set.name_any(), set.launches()));
    }
    // An operator that is only scaled down must still find its pause.
    if !presence.0.iter().any(|it| it.running || it.workload) {
        let lease = leases(session).get(LEASE).await?;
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
        lines.push(format!(
            "To remove these: {}",
            session.command("cleanup --yes")
        ));
    }
    session
        .output
        .result(&json!({"leftovers": items, "warnings": warnings}), &lines)?;
    Ok(if items.iter().all(|item| item.removed) {
        Exit::Good
    } else {
        Exit::Bad
    })
}

async fn patches_on_nodes(session: &Session, warnings: &mut Vec<String>) -> Result<Vec<Leftover>> {
    let mut leftovers = Vec::new();
    for node in nodes(session).list().await? {
        let own = NodePatch::ALL
            .into_iter()
            .filter(|change| change.owner(&node).is_some());
        leftovers.extend(own.map(|change| Leftover::NodePatch(node.name.clone(), change)));
        if NodePatch::ALL
            .iter()
            .any(|change| change.owner(&node).is_some())
            && node.is_unreachable()
        {
            let name = &node.name;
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
        warnings.push(format!("Repair {name} suspended the health checks of the group of machine {machine}. Resume its HealthCheck and ReplaceUnhealthy processes, and remove its noderepair.dev tags."));
    }
    if let Some(group) = status
        .machine
        .group
        .as_ref()
        .filter(|group| unfinished && group.grew && group.left_at.is_none())
    {
        warnings.push(format!(
            "Repair {name} may have left group {} one machine above its size of {}.",
            group.id, group.desired
        ));
    }
    let left_off = status
        .attempts
        .iter()
        .rev()
        .find(|it| it.machine.power_off.is_some())
        .is_some_and(|it| {
            let accepted = |request: &noderepair_api::Request| request.accepted_at.is_some();
            !it.machine
                .power_on
                .iter()
                .chain(&it.machine.delete)
                .any(accepted)
        });
    if let Some(why) = status.machine_kept() {
        warnings.push(format!(
            "Repair {name} kept the machine of node {node} ({machine}), powered off: {why}"
        ));
    } else if left_off && unfinished {
        warnings.push(format!("Repair {name} asked for the machine of node {node} ({machine}) to be powered off, and nothing will power it on or delete it."));
    }
    warnings
}

fn stray_machines(by: &str, launches: &[Launch]) -> Vec<String> {
    let stray = launches
        .iter()
        .filter(|it| it.in_flight() && !it.is_unsent());
    stray
        .map(|it| {
            format!(
                "Machine {}, launched by {by}, has neither joined nor been taken back.",
                it.name
            )
        })
        .collect()
}

impl Leftover {
    fn describe(&self, namespace: &str) -> String {
        match self {
            Self::NodePatch(node, NodePatch::Cordon) => format!("the cordon on Node {node}"),
            Self::NodePatch(node, NodePatch::OutOfService) => {
                format!("the out-of-service taint on Node {node}")
            }
            Self::NodePatch(node, NodePatch::Cancelling) => {
                format!("the note of a cancelled repair on Node {node}")
            }
            Self::NodePatch(node, NodePatch::ScaleDownDisabled) => {
                format!("the scale-down-disabled annotation on Node {node}")
            }
            Self::Finalizer(repair) => format!("the finalizer on NodeRepair {repair}"),
            Self::Lease(_) => format!("Lease {namespace}/{LEASE}"),
            Self::Pause(_) => format!("ConfigMap {namespace}/{PAUSE}"),
        }
    }

    async fn remove(&self, session: &Session) -> Result<(), ApiError> {
        let mut result = Ok(());
        for _ in 0..TRIES {
            result = self.try_to_remove(session).await;
            if !result.as_ref().is_err_and(ApiError::is_conflict) {
                break;
            }
        }
        result.or_else(|error| {
            if error.is_not_found() {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    /// Reads afresh, and writes to that version only, so that nobody else's entry is lost.
    async fn try_to_remove(&self, session: &Session) -> Result<(), ApiError> {
        match self {
            Self::NodePatch(name, change) => {
                let node = nodes(session).get(name).await?;
                if let Some(patch) = node
                    .and_then(|node| node_patch::remove(&node, &[*change], change.owner(&node)?))
                {
                    nodes(session).patch(name, patch).await?;
                }
            }
            Self::Finalizer(name) => {
                if let Some(repair) = repairs(session).get(name).await? {
                    let others: Vec<_> = repair
                        .finalizers()
                        .iter()
                        .filter(|it| !keys::FINALIZERS.contains(&it.as_str()))
                        .collect();
                    let metadata =
                        json!({"resourceVersion": repair.resource_version(), "finalizers": others});
                    repairs(session)
                        .patch(name, json!({"metadata": metadata}))
                        .await?;
                }
            }
            Self::Lease(uid) => leases(session).delete(LEASE, uid, None).await?,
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
    Collection::all::<Node>(&session.client)
}

fn repairs(session: &Session) -> Collection<DeserializeGuard<NodeRepair>> {
    Collection::all::<NodeRepair>(&session.client)
}

fn leases(session: &Session) -> Collection<Lease> {
    Collection::within::<Lease>(&session.client, &session.namespace)
}
