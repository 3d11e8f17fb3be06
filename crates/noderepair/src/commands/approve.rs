//! `noderepair approve`.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use noderepair_api::{NodeRepair, Trigger, keys};
use serde_json::json;

use super::Session;
use super::output::{Exit, remark};
use super::presence::Presence;

#[derive(clap::Args)]
pub struct Options {
    /// The NodeRepairs' names.
    #[arg(required = true, value_name = "NAME", value_parser = super::repair_name)]
    names: Vec<String>,
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let repairs = super::snapshot::named_repairs(session, options.names).await?;
    for repair in &repairs {
        let (name, has_ended) = (repair.name(), repair.state().outcome.is_some());
        ensure!(!has_ended, "NodeRepair {name} has ended");
        ensure!(
            repair.spec.trigger != Trigger::Manual && !repair.spec.dry_run,
            "NodeRepair {name} needs no approval, as it is a dry run or a person's own"
        );
    }
    if let Some(absence) = Presence::absence(session).await {
        remark(format_args!("warning: {absence}"));
    }
    let who = session.user().await;
    let (mut lines, mut entries) = (Vec::new(), Vec::new());
    for repair in &repairs {
        let (name, node) = (repair.name(), repair.node_name());
        // The UID keeps the approval from a later repair of the same name.
        let metadata = json!({"uid": repair.uid(), "annotations": {keys::APPROVED_BY: who}});
        let patch = json!({"metadata": metadata, "spec": {"approved": true}});
        let patched = session.all::<NodeRepair>().patch(name, patch).await?;
        patched.spec.approved.then_some(()).context(
            "the NodeRepair CRD has no spec.approved; run: noderepair crds | kubectl apply --server-side -f -",
        )?;
        lines.push(format!("NodeRepair {name} of node {node} is approved."));
        entries.push(json!({"name": name, "node": node}));
    }
    session
        .output
        .result(&json!({"repairs": entries}), &lines)?;
    Ok(Exit::Good)
}
