//! `noderepair status`.

use anyhow::Result;
use kube::ResourceExt;
use noderepair_api::conditions::{BREAKER_OPEN, MAINTAINED, NODES_HEALTHY, READY, STALLED};
use noderepair_api::{NodeRepair, NodeSet};
use serde_json::{Value, json};

use super::Session;
use super::output::{Exit, table};
use super::presence::Presence;
use super::snapshot::{Snapshot, is_open, is_stalled, set_condition};

pub async fn run(session: &Session) -> Result<Exit> {
    let snapshot = Snapshot::read(session).await?;
    let presence = Presence::read(session).await?;
    let sets: Vec<_> = snapshot.sets().collect();
    let repairs: Vec<_> = snapshot.repairs.iter().filter(|it| is_open(it)).collect();

    let mut problems: Vec<_> = sets.iter().flat_map(|set| set_problems(set)).collect();
    let needs_person = |repair: &NodeRepair| is_stalled(repair) && !repair.spec.dry_run;
    for repair in repairs.iter().filter(|it| needs_person(it)) {
        let message = repair
            .state()
            .summary()
            .map_or("", |summary| &summary.message);
        problems.push(format!("NodeRepair {}: {message}", repair.name()));
    }
    let running = presence.runs_here();

    let mut lines = vec![presence.describe()];
    if let Some(pause) = &snapshot.pause {
        lines.push(format!("{pause} To go on: {}", session.command("resume")));
    }
    lines.push(String::new());
    if sets.is_empty() {
        lines.push("There is no NodeSet, so no node is watched.".into());
    } else {
        let head = [
            "SET",
            "MODE",
            "DESIRED",
            "READY",
            "UNHEALTHY",
            "REPAIRING",
            "HEALTH",
        ];
        lines.extend(table(head, sets.iter().map(|set| set_row(set))));
        let planned: Vec<_> = sets.iter().filter_map(|set| maintenance(set)).collect();
        lines.extend(
            planned
                .first()
                .map(|_| String::new())
                .into_iter()
                .chain(planned),
        );
    }
    lines.push(String::new());
    if repairs.is_empty() {
        lines.push("No repair is open.".into());
    } else {
        let head = ["REPAIR", "NODE", "STEP", "PHASE", "WAITING FOR"];
        lines.extend(table(head, repairs.iter().map(|it| repair_row(it))));
    }
    if !problems.is_empty() {
        lines.extend([String::new(), "A person is needed:".into()]);
        lines.extend(problems.iter().map(|problem| format!("  {problem}")));
    }
    let result = json!({
        "operator": {"running": running, "sightings": presence.sightings},
        "pause": snapshot.pause,
        "sets": sets.iter().map(|set| set_json(set)).collect::<Vec<_>>(),
        "repairs": repairs,
        "problems": problems,
    });
    session.output.result(&result, &lines)?;
    let is_well = running && problems.is_empty();
    Ok(if is_well { Exit::Good } else { Exit::Bad })
}

fn set_problems(set: &NodeSet) -> Vec<String> {
    let alarming = [(READY, "False"), (STALLED, "True"), (BREAKER_OPEN, "True")];
    let mut problems: Vec<_> = alarming
        .into_iter()
        .filter_map(|(type_, bad)| set_condition(set, type_).filter(|it| it.status == bad))
        .map(|condition| format!("NodeSet {}: {}", set.name_any(), condition.message))
        .collect();
    problems.dedup();
    problems
}

fn maintenance(set: &NodeSet) -> Option<String> {
    let (condition, name) = (set_condition(set, MAINTAINED)?, set.name_any());
    let progress = &set.status.as_ref()?.maintenance.progress;
    Some(format!(
        "Maintenance of {name}: {progress} ({})",
        condition.reason
    ))
}

/// Without the spec, whose user data may hold secrets.
fn set_json(set: &NodeSet) -> Value {
    json!({"name": set.name_any(), "mode": set.spec.mode, "paused": set.spec.paused, "status": set.status})
}

fn set_row(set: &NodeSet) -> [String; 7] {
    let status = set.status.clone().unwrap_or_default();
    let health = set_condition(set, NODES_HEALTHY);
    let count = |count: u32| health.map_or("-".into(), |_| count.to_string());
    let paused = if set.spec.paused { " (paused)" } else { "" };
    let summary = health.map_or("not yet seen by the operator", |it| &it.message);
    [
        set.name_any(),
        format!("{:?}{paused}", set.spec.mode),
        count(status.desired_nodes),
        count(status.ready_nodes),
        count(status.unhealthy_nodes),
        count(status.repairing_nodes),
        summary.into(),
    ]
}

fn repair_row(repair: &NodeRepair) -> [String; 5] {
    let status = repair.state();
    [
        repair.name().into(),
        repair.node_name().into(),
        status.step.map(|step| step.to_string()).unwrap_or_default(),
        format!("{:?}", status.phase),
        status.waiting_for.clone(),
    ]
}
