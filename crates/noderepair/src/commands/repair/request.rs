//! The repair to create for one node, and the automatic ones that it takes over from.

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use noderepair_api::conditions::some_of;
use noderepair_api::{NodeRepair, NodeRepairSpec, Phase, Steps, Trigger};

use super::{Options, Session, Snapshot};

pub struct Request {
    pub repair: NodeRepair,
    pub takes_over: Vec<NodeRepair>,
}

/// What a new repair does about another of the same node.
#[derive(Debug, PartialEq)]
enum Course {
    Ignore,
    TakeOver,
    Refuse,
}

/// Refuses what would only leave a repair waiting, or repair the node twice.
pub fn prepare(
    session: &Session,
    snapshot: &Snapshot,
    options: &Options,
    node: &str,
) -> Result<Request> {
    let (steps, fleet) = (&options.steps, &snapshot.fleet);
    let vanished = || fleet.vanished(node).map(|(_, target)| &target.node_uid);
    let uid = fleet.node(node).map(|view| &view.uid).or_else(vanished);
    let uid = uid.with_context(|| format!("there is no Node {node}"))?;
    match snapshot.sets_of(node)[..] {
        [] => {
            if steps.is_empty() || !steps.iter().all(|step| step.needs_no_set()) {
                bail!(
                    "no NodeSet selects node {node}, so only --steps Drain, PowerCycle or Remove can work"
                );
            }
        }
        [set] => {
            let name = set.name_any();
            if let Some(why) = steps.iter().find_map(|step| set.spec.obstacle(*step)) {
                bail!("NodeSet {name} cannot do that: {why}");
            }
            if steps.is_empty() && set.spec.steps().is_empty() {
                bail!("NodeSet {name} has no steps; give --steps, or give the set a provider");
            }
        }
        ref sets => {
            let names = some_of(sets.iter().map(|set| set.name_any()));
            bail!("NodeSets {names} all select node {node}, so none may repair it");
        }
    }
    let mut takes_over = Vec::new();
    for other in snapshot
        .repairs_of(node)
        .into_iter()
        .filter(|_| !options.dry_run)
    {
        match course(other) {
            Course::Ignore => {}
            Course::TakeOver => takes_over.push(other.clone()),
            Course::Refuse => {
                let name = other.name();
                let advice = if other.state().committed() || other.state().surplus {
                    let explain = session.command(&format!("explain {node}"));
                    format!(", which is removing it; see: {explain}")
                } else {
                    format!(
                        "; to end it: {}",
                        session.command(&format!("cancel {name}"))
                    )
                };
                bail!("node {node} already has the repair {name}{advice}");
            }
        }
    }
    let spec = NodeRepairSpec {
        node_name: node.into(),
        node_uid: uid.clone(),
        steps: (!steps.is_empty()).then(|| Steps(steps.clone())),
        dry_run: options.dry_run,
        reason: options.reason.clone().unwrap_or_default(),
        ..NodeRepairSpec::default()
    };
    let mut repair = NodeRepair::new("", spec);
    let host = node.split('.').next().unwrap_or(node);
    (repair.metadata.name, repair.metadata.generate_name) =
        (None, Some(format!("{host:.48}-manual-")));
    Ok(Request { repair, takes_over })
}

fn course(other: &NodeRepair) -> Course {
    let status = other.state();
    let is_ending = status.outcome.is_some() || other.withdrawal().is_some() || other.is_deleting();
    match status.phase {
        phase if phase.is_final() || other.spec.dry_run => Course::Ignore,
        _ if status.committed() || status.surplus => Course::Refuse,
        // The operator hands this cordon over, where a cancel would lift it for a moment.
        Phase::Drained => Course::Ignore,
        _ if is_ending => Course::Ignore,
        _ if other.spec.trigger == Trigger::Manual => Course::Refuse,
        _ => Course::TakeOver,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Course::*;
    use super::*;
    use crate::commands::fixtures::repair;

    #[test]
    fn only_an_automatic_repair_that_has_not_committed_is_taken_over() {
        let cancelled = json!({"phase": "Cancelled", "reason": "", "message": ""});
        for (trigger, status, expected) in [
            ("Health", json!({"phase": "Pending"}), TakeOver),
            ("Health", json!({"phase": "Rebooting"}), TakeOver),
            ("External", json!({"phase": "Draining"}), TakeOver),
            ("Rollout", json!({"phase": "Replacing"}), TakeOver),
            (
                "Health",
                json!({"phase": "Fencing", "decision": "Committed"}),
                Refuse,
            ),
            (
                "ScaleDown",
                json!({"phase": "Draining", "surplus": true}),
                Refuse,
            ),
            ("Manual", json!({"phase": "Pending"}), Refuse),
            ("Manual", json!({"phase": "Draining"}), Refuse),
            (
                "Manual",
                json!({"phase": "CleaningUp", "outcome": cancelled}),
                Ignore,
            ),
            ("Health", json!({"phase": "Drained"}), Ignore),
            ("Health", json!({"phase": "Failed"}), Ignore),
            ("Manual", json!({"phase": "Succeeded"}), Ignore),
        ] {
            assert_eq!(
                course(&repair(trigger, status.clone())),
                expected,
                "{trigger} {status}"
            );
        }
    }
}
