//! `noderepair cancel`.

use anyhow::{Context, Result};
use kube::ResourceExt;
use noderepair_api::{Duration, NodeRepair, Phase, Reason, Trigger, keys};
use serde::Serialize;
use serde_json::json;

use super::output::{Exit, remark};
use super::presence::Presence;
use super::snapshot;
use super::{POLL, Session, TRIES};

#[derive(clap::Args)]
pub struct Options {
    /// The NodeRepairs' names.
    #[arg(required = true, value_name = "NAME", value_parser = super::repair_name)]
    names: Vec<String>,
    /// Why, for the record.
    #[arg(long, value_parser = super::reason)]
    reason: Option<String>,
    /// Stop waiting for the operator after this long; the request stands.
    #[arg(long, default_value = "30s")]
    timeout: Duration,
}

/// How far a cancel has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Standing {
    /// The operator has yet to act on it.
    Requested,
    Undoing,
    Cancelled,
    /// The repair had failed, and no longer holds its node.
    Released,
    TooLate,
}

impl Standing {
    pub fn of(repair: &NodeRepair) -> Self {
        let status = repair.state();
        let outcome = status.outcome.as_ref().map_or(status.phase, |it| it.phase);
        match outcome {
            Phase::Failed if status.is_over() => Self::Released,
            Phase::Failed => Self::Requested,
            Phase::Cancelled if status.is_over() => Self::Cancelled,
            Phase::Cancelled => Self::Undoing,
            Phase::Succeeded => Self::TooLate,
            _ if status.committed() => Self::TooLate,
            _ => Self::Requested,
        }
    }

    fn exit(self) -> Exit {
        match self {
            Self::Requested => Exit::Unknown,
            Self::TooLate => Exit::Bad,
            Self::Undoing | Self::Cancelled | Self::Released => Exit::Good,
        }
    }
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let mut repairs = snapshot::named_repairs(session, options.names).await?;
    if let Some(absence) = Presence::absence(session).await {
        remark(format_args!("warning: {absence}"));
    }
    let who = session.user().await.unwrap_or_else(|| "somebody".into());
    let why = super::with_reason(format!("{who} cancelled it"), options.reason.as_deref());
    for repair in &mut repairs {
        request(session, repair, &why).await?;
    }
    let deadline = tokio::time::Instant::now() + options.timeout.to_std();
    for repair in &mut repairs {
        while !is_answered(repair) && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
            let followed = refresh(session, repair).await;
            followed.context("the cancel stands, but cannot be followed")?;
        }
    }
    let lines: Vec<_> = repairs.iter().map(describe).collect();
    let entry = |(repair, message): (&NodeRepair, &String)| {
        let (name, node) = (repair.name(), repair.node_name());
        json!({"name": name, "node": node, "result": Standing::of(repair), "message": message})
    };
    let entries: Vec<_> = repairs.iter().zip(&lines).map(entry).collect();
    let result = json!({"repairs": entries});
    session.output.result(&result, &lines)?;
    Ok(Exit::worst(
        repairs.iter().map(|it| Standing::of(it).exit()),
    ))
}

/// Annotates only the version that it has judged, so a commit cannot slip in between the two.
/// Leaves `repair` current.
pub async fn request(session: &Session, repair: &mut NodeRepair, why: &str) -> Result<()> {
    let mut tries = 1;
    while Standing::of(repair) == Standing::Requested
        && !repair.annotations().contains_key(keys::CANCEL)
    {
        let version = repair.resource_version();
        let patch =
            json!({"metadata": {"resourceVersion": version, "annotations": {keys::CANCEL: why}}});
        let repairs = session.all::<NodeRepair>();
        let patched = repairs.patch(repair.name(), patch).await;
        match patched {
            Ok(patched) => {
                *repair = patched;
                break;
            }
            Err(error) if error.is_conflict() && tries < TRIES => tries += 1,
            Err(error) => return Err(error.into()),
        }
        refresh(session, repair).await?;
    }
    Ok(())
}

async fn refresh(session: &Session, repair: &mut NodeRepair) -> Result<()> {
    let latest = session.all::<NodeRepair>().get(repair.name()).await?;
    let latest = latest.filter(|it| it.uid() == repair.uid());
    *repair = latest.with_context(|| format!("NodeRepair {} was deleted", repair.name()))?;
    Ok(())
}

/// Undoing is worth waiting for, unless something holds it up.
fn is_answered(repair: &NodeRepair) -> bool {
    let reason = repair.state().reason();
    match Standing::of(repair) {
        Standing::Requested => false,
        Standing::Undoing => reason.is_some_and(Reason::is_obstacle),
        _ => true,
    }
}

fn describe(repair: &NodeRepair) -> String {
    let (name, node) = (repair.name(), repair.node_name());
    let message = repair.state().summary().map_or("", |it| &it.message);
    let next = match repair.spec.trigger {
        Trigger::Manual => "",
        Trigger::Health => " If the node stays unhealthy, another repair opens.",
        Trigger::ScaleDown | Trigger::Rollout => " Its NodeSet may open another.",
        Trigger::Maintenance => {
            " If the work is still due, its NodeSet opens another. To keep that off a node, annotate it with noderepair.dev/hold."
        }
        Trigger::External => " Its checker opens no other until the node has recovered.",
    };
    let text = match Standing::of(repair) {
        Standing::Requested => {
            format!(
                "NodeRepair {name} is marked to be cancelled, but the operator has not done so yet."
            )
        }
        Standing::Undoing => {
            format!("NodeRepair {name} is cancelled, and is undoing its changes. {message}")
        }
        Standing::Cancelled => format!("NodeRepair {name} is cancelled.{next}"),
        Standing::Released => {
            format!("NodeRepair {name} had failed, and has let node {node} go.{next}")
        }
        Standing::TooLate if repair.state().outcome.is_some() || repair.phase().is_final() => {
            format!("Too late: NodeRepair {name} has already succeeded.")
        }
        Standing::TooLate => format!(
            "Too late: NodeRepair {name} has committed to retiring node {node}, and will finish."
        ),
    };
    text.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{TIME, repair};
    use super::Standing::*;
    use super::*;

    #[test]
    fn the_status_alone_says_what_came_of_a_cancel() {
        let outcome = |phase: &str| json!({"phase": phase, "reason": "", "message": ""});
        for (status, standing, exit, words) in [
            (json!({"phase": "Drained"}), Requested, 4, "not done so yet"),
            (
                json!({"phase": "CleaningUp", "outcome": outcome("Cancelled")}),
                Undoing,
                0,
                "undoing",
            ),
            (
                json!({"phase": "Cancelled"}),
                Cancelled,
                0,
                "another repair opens",
            ),
            (
                json!({"phase": "Fencing", "decision": "Committed"}),
                TooLate,
                3,
                "has committed",
            ),
            (
                json!({"phase": "Rebooting", "outcome": outcome("Succeeded")}),
                TooLate,
                3,
                "succeeded",
            ),
            (
                json!({"phase": "Succeeded", "decision": "Committed"}),
                TooLate,
                3,
                "succeeded",
            ),
            (
                json!({"phase": "Failed", "decision": "Committed"}),
                Requested,
                4,
                "marked",
            ),
            (
                json!({"phase": "Failed", "releasedAt": TIME}),
                Released,
                0,
                "let node n go",
            ),
        ] {
            // The annotation proves nothing: the repair may have got ahead of it.
            let mut repair = repair("Health", status.clone());
            repair
                .annotations_mut()
                .insert(keys::CANCEL.into(), "why".into());
            assert_eq!(Standing::of(&repair), standing, "{status}");
            assert_eq!(standing.exit() as u8, exit, "{status}");
            assert!(describe(&repair).contains(words), "{status}");
        }
    }
}
