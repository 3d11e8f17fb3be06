//! Watching repairs until each ends or needs a person.

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use noderepair_api::conditions::moment;
use noderepair_api::{NodeRepair, Phase, Reason, Step};

use crate::commands::output::Exit;
use crate::commands::snapshot::is_stalled;
use crate::commands::{POLL, Session};

/// Keeps `repairs` current, so that a caller who stops waiting has the latest that was seen.
pub async fn follow(session: &Session, repairs: &mut [NodeRepair], several: bool) -> Result<()> {
    let mut told = vec![String::new(); repairs.len()];
    loop {
        let open = repairs.iter_mut().zip(&mut told);
        for (repair, told) in open.filter(|(repair, _)| verdict(repair).is_none()) {
            let name = repair.name_any();
            let news = match session.all::<NodeRepair>().get(&name).await {
                Ok(Some(latest)) if latest.uid() == repair.uid() => {
                    *repair = latest;
                    progress(repair)
                }
                Ok(_) => bail!("NodeRepair {name} was deleted before its end was seen"),
                Err(error) if matches!(error.code(), Some(401 | 403)) => {
                    return Err(error).context("the repair goes on, but cannot be followed");
                }
                Err(error) => format!("Still trying: {error}"),
            };
            if news != *told && !repair.spec.dry_run {
                let (now, lead) = (moment(chrono::Utc::now()), lead(repair, several));
                session.output.progress(&format!("{now}  {lead}{news}"))?;
            }
            *told = news;
        }
        if repairs.iter().all(|it| verdict(it).is_some()) {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}

/// What tells one node's lines from another's.
pub fn lead(repair: &NodeRepair, several: bool) -> String {
    if several {
        format!("{}: ", repair.node_name())
    } else {
        String::new()
    }
}

pub fn progress(repair: &NodeRepair) -> String {
    match repair.state().summary() {
        Some(summary) => format!(
            "{:?} ({}): {}",
            repair.phase(),
            summary.reason,
            summary.message
        ),
        None => "Pending: the operator has not yet seen the repair.".into(),
    }
}

/// How the wait ends, if it ends here.
pub fn verdict(repair: &NodeRepair) -> Option<Exit> {
    let reason = repair.state().reason();
    match repair.phase() {
        Phase::Succeeded => Some(Exit::Good),
        Phase::Failed | Phase::Cancelled => Some(Exit::Bad),
        Phase::Drained if repair.state().steps.last() == Some(&Step::Drain) => Some(Exit::Good),
        Phase::Planned if reason == Some(Reason::Planned) => Some(Exit::Good),
        Phase::Planned if reason.is_some_and(Reason::is_obstacle) => Some(Exit::Bad),
        _ => is_stalled(repair).then_some(Exit::Bad),
    }
}
