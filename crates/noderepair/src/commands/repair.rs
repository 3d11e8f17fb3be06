//! `noderepair repair`.

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{
    Duration, NodeRepair, NodeRepairSpec, Phase, Reason, Step, Steps, Trigger, keys,
};
use tokio::signal::unix::{SignalKind, signal};

use super::Session;
use super::output::{Exit, remark};
use super::presence::Presence;
use super::snapshot::{Snapshot, is_stalled, last_word};

/// Polling outlasts a restart of the API server, which repairing a control plane causes.
const POLL: std::time::Duration = std::time::Duration::from_millis(500);
const PLAN_TIMEOUT: Duration = Duration::minutes(1);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("following").args(["wait", "dry_run"]).multiple(true))]
pub struct Options {
    /// The Node's name.
    #[arg(value_parser = super::node_name)]
    node: String,
    /// The steps to try in order, in place of the NodeSet's: Drain, Reboot, PowerCycle, Replace, Remove.
    #[arg(long, value_delimiter = ',', value_parser = step)]
    steps: Vec<Step>,
    /// Print the operator's plan, and touch nothing.
    #[arg(long)]
    dry_run: bool,
    /// Show progress until the repair ends or needs a person.
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long; the repair goes on. By default never, or 1m for a dry run.
    #[arg(long, requires = "following")]
    timeout: Option<Duration>,
}

fn step(text: &str) -> Result<Step, String> {
    crate::STEPS
        .into_iter()
        .find(|step| step.to_string().eq_ignore_ascii_case(text.trim()))
        .ok_or_else(|| "the steps are Drain, Reboot, PowerCycle, Replace and Remove".into())
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let snapshot = Snapshot::read(session).await?;
    let request = request(session, &snapshot, &options)?;
    if let Some(absence) = Presence::absence(session).await {
        remark(format_args!("warning: {absence}"));
    }
    if let Some(pause) = &snapshot.pause {
        remark(format_args!("warning: {pause}"));
    }
    // Set up first, so that an interrupt never leaves a dry run behind.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let repairs = session.all::<NodeRepair>();
    let mut repair = repairs.create("", &request).await?;
    let (name, output) = (repair.name_any(), session.output);
    let explain = session.command(&format!("explain {}", options.node));
    if !options.dry_run {
        let cancel = format!("kubectl annotate noderepair {name} {}=REASON", keys::CANCEL);
        let created = format!("Created NodeRepair {name}. To cancel it: {cancel}");
        output.progress(&created)?;
        if !options.wait {
            output.result(&repair, &[format!("To follow it: {explain}")])?;
            return Ok(Exit::Good);
        }
    }
    let timeout = options.timeout.or(options.dry_run.then_some(PLAN_TIMEOUT));
    let timeout = timeout.map_or(std::time::Duration::MAX, Duration::to_std);
    let exit = tokio::select! {
        ended = follow(session, &mut repair) => ended,
        () = tokio::time::sleep(timeout) => Ok(Exit::Unknown),
        _ = interrupt.recv() => Ok(Exit::Unknown),
    };
    if options.dry_run {
        let uid = repair.uid().unwrap_or_default();
        repairs.delete(&name, &uid, None).await?;
    }
    let exit = exit?;
    let mut lines = repair.state().plan.clone();
    lines.extend(match exit {
        Exit::Unknown if options.dry_run => Some("No plan came from the operator.".into()),
        Exit::Good if options.dry_run => Some("This was a dry run: nothing was touched.".into()),
        _ if options.dry_run => Some(progress(&repair)),
        _ if repair.phase() == Phase::Drained => {
            Some(format!("To uncordon it: kubectl delete noderepair {name}"))
        }
        _ if repair.phase().is_final() => None,
        _ => Some(format!(
            "The repair is still open, and goes on when it can. See: {explain}"
        )),
    });
    output.result(&repair, &lines)?;
    Ok(exit)
}

/// Refuses what would only leave a repair waiting, or repair the node twice.
fn request(session: &Session, snapshot: &Snapshot, options: &Options) -> Result<NodeRepair> {
    let (node, steps, fleet) = (&options.node, &options.steps, &snapshot.fleet);
    let vanished = || fleet.vanished(node).map(|(_, target)| &target.node_uid);
    let uid = fleet.node(node).map(|view| &view.uid).or_else(vanished);
    let uid = uid.with_context(|| format!("there is no Node {node}"))?;
    match snapshot.sets_of(node)[..] {
        [] => {
            let needs_set = |step: &Step| !matches!(step, Step::Drain | Step::Remove);
            if steps.is_empty() || steps.iter().any(needs_set) {
                bail!("no NodeSet selects node {node}, so only --steps Drain or Remove can work");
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
    let in_the_way = |other: &&NodeRepair| {
        let queued = other.spec.trigger == Trigger::Manual && other.phase() == Phase::Pending;
        !other.spec.dry_run && (queued || (other.is_acting() && other.phase() != Phase::Drained))
    };
    if let Some(other) = snapshot.repairs_of(node).into_iter().find(in_the_way)
        && !options.dry_run
    {
        let explain = session.command(&format!("explain {node}"));
        let other = other.name();
        bail!("node {node} already has the repair {other}; see: {explain}");
    }
    let spec = NodeRepairSpec {
        node_name: node.clone(),
        node_uid: uid.clone(),
        steps: (!steps.is_empty()).then(|| Steps(steps.clone())),
        dry_run: options.dry_run,
        ..NodeRepairSpec::default()
    };
    let mut repair = NodeRepair::new("", spec);
    let host = node.split('.').next().unwrap_or(node);
    (repair.metadata.name, repair.metadata.generate_name) =
        (None, Some(format!("{host:.48}-manual-")));
    Ok(repair)
}

/// Keeps `repair` current, so that a caller who stops waiting has the latest that was seen.
async fn follow(session: &Session, repair: &mut NodeRepair) -> Result<Exit> {
    let (name, mut told) = (repair.name_any(), String::new());
    loop {
        let (news, exit) = match session.all::<NodeRepair>().get(&name).await {
            Ok(Some(latest)) if latest.uid() == repair.uid() => {
                *repair = latest;
                (progress(repair), verdict(repair))
            }
            Ok(_) => bail!("NodeRepair {name} was deleted before its end was seen"),
            Err(error) if matches!(error.code(), Some(401 | 403)) => {
                return Err(error).context("the repair goes on, but cannot be followed");
            }
            Err(error) => (format!("Still trying: {error}"), None),
        };
        if news != told && !repair.spec.dry_run {
            let now = moment(chrono::Utc::now());
            session.output.progress(&format!("{now}  {news}"))?;
        }
        told = news;
        match exit {
            Some(exit) => return Ok(exit),
            None => tokio::time::sleep(POLL).await,
        }
    }
}

fn progress(repair: &NodeRepair) -> String {
    match last_word(repair) {
        Some(word) => format!("{:?} ({}): {}", repair.phase(), word.reason, word.message),
        None => "Pending: the operator has not yet seen the repair.".into(),
    }
}

/// How the wait ends, if it ends here.
fn verdict(repair: &NodeRepair) -> Option<Exit> {
    let reason = last_word(repair).and_then(|word| Reason::parse(&word.reason));
    match repair.phase() {
        Phase::Succeeded => Some(Exit::Good),
        Phase::Failed | Phase::Cancelled => Some(Exit::Bad),
        Phase::Drained if repair.state().steps.last() == Some(&Step::Drain) => Some(Exit::Good),
        Phase::Planned if reason == Some(Reason::Planned) => Some(Exit::Good),
        Phase::Planned if reason.is_some_and(Reason::is_obstacle) => Some(Exit::Bad),
        _ => is_stalled(repair).then_some(Exit::Bad),
    }
}
