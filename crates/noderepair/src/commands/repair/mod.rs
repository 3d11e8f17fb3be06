//! `noderepair repair`.

mod follow;
mod request;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use noderepair_api::conditions::some_of;
use noderepair_api::{Duration, NodeRepair, Phase, Step, keys};
use noderepair_fleet::NodeView;
use noderepair_runtime::Collection;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::follow::{follow, lead, progress, verdict};
use self::request::Request;
use super::Session;
use super::cancel::{self, Standing};
use super::output::{Exit, remark};
use super::presence::Presence;
use super::snapshot::Snapshot;

const PLAN_TIMEOUT: Duration = Duration::minutes(1);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("following").args(["wait", "dry_run"]).multiple(true))]
pub struct Options {
    /// The Nodes' names.
    #[arg(value_name = "NODE", required_unless_present = "selector", value_parser = super::node_name)]
    nodes: Vec<String>,
    /// Repair the Nodes that this label selector matches, such as pool=workers.
    #[arg(short = 'l', long, conflicts_with = "nodes", value_parser = selector)]
    selector: Option<String>,
    /// Why, for the record.
    #[arg(long, value_parser = super::reason)]
    reason: Option<String>,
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

/// An empty one, as from a shell variable that is not set, would match every node.
fn selector(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty())
        .then(|| text.into())
        .ok_or("the selector is empty")
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let nodes = nodes(session, &options).await?;
    // The shape of the result follows the command line, not the number of matches.
    let several = options.nodes.len() != 1;
    let snapshot = Snapshot::read(session).await?;
    let requests = prepare(session, &snapshot, &options, &nodes)?;
    if let Some(absence) = Presence::absence(session).await {
        remark(format_args!("warning: {absence}"));
    }
    if let Some(pause) = &snapshot.pause {
        remark(format_args!("warning: {pause}"));
    }
    // Set up first, so that an interrupt never leaves a dry run behind.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let follows = options.wait || options.dry_run;
    let timeout = options.timeout.or(options.dry_run.then_some(PLAN_TIMEOUT));
    let timeout = timeout.map_or(std::time::Duration::MAX, Duration::to_std);
    let mut repairs = Vec::new();
    let mut ended = open(session, requests, &mut repairs).await;
    if ended.is_ok() && follows {
        ended = tokio::select! {
            ended = follow(session, &mut repairs, several) => ended,
            () = tokio::time::sleep(timeout) => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
    }
    for repair in repairs.iter().filter(|_| options.dry_run) {
        ended = ended.and(discard(session, repair).await);
    }
    ended?;

    let mut lines = Vec::new();
    for repair in &repairs {
        let lead = lead(repair, several);
        let own = repair.state().plan.iter().cloned();
        let own = own.chain(last_line(session, repair, follows));
        lines.extend(own.map(|line| format!("{lead}{line}")));
    }
    match &repairs[..] {
        [repair] if !several => session.output.result(repair, &lines)?,
        _ => {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": repairs});
            session.output.result(&list, &lines)?;
        }
    }
    let followed = repairs.iter().filter(|_| follows);
    Ok(Exit::worst(
        followed.map(|it| verdict(it).unwrap_or(Exit::Unknown)),
    ))
}

async fn nodes(session: &Session, options: &Options) -> Result<Vec<String>> {
    let Some(selector) = &options.selector else {
        return Ok(super::distinct(options.nodes.clone()));
    };
    let nodes = Collection::<NodeView>::all::<Node>(&session.client).labels(selector);
    let nodes = nodes.list().await?;
    ensure!(!nodes.is_empty(), "no Node matches {selector}");
    Ok(nodes.into_iter().map(|node| node.name).collect())
}

/// For every node or for none.
fn prepare(
    session: &Session,
    snapshot: &Snapshot,
    options: &Options,
    nodes: &[String],
) -> Result<Vec<Request>> {
    let (mut requests, mut refusals) = (Vec::new(), Vec::new());
    for node in nodes {
        match request::prepare(session, snapshot, options, node) {
            Ok(request) => requests.push(request),
            Err(refusal) if nodes.len() == 1 => return Err(refusal),
            Err(refusal) => {
                remark(format_args!("{node}: {refusal}"));
                refusals.push(node);
            }
        }
    }
    ensure!(
        refusals.is_empty(),
        "no repair was created, because of {}",
        some_of(refusals)
    );
    Ok(requests)
}

/// Adds each to `repairs` as it is created, so that the caller knows of them after an error too.
async fn open(
    session: &Session,
    requests: Vec<Request>,
    repairs: &mut Vec<NodeRepair>,
) -> Result<()> {
    let user = session.user().await;
    let mut former = Vec::new();
    for Request {
        mut repair,
        takes_over,
    } in requests
    {
        let asker = user.clone().map(|it| (keys::REQUESTED_BY.to_owned(), it));
        repair.annotations_mut().extend(asker);
        let repair = session.all::<NodeRepair>().create("", &repair).await?;
        if !repair.spec.dry_run {
            let name = repair.name();
            let cancel = session.command(&format!("cancel {name}"));
            let created = format!("Created NodeRepair {name}. To cancel it: {cancel}");
            session.output.progress(&created)?;
        }
        former.extend(takes_over.into_iter().map(|other| (repair.clone(), other)));
        repairs.push(repair);
    }
    let who = user.as_deref().unwrap_or("somebody");
    let taken = former
        .iter_mut()
        .map(|(ours, other)| take_over(session, ours, other, who));
    let mut errors = join_all(taken).await.into_iter().filter_map(Result::err);
    let first = errors.next();
    errors.for_each(|error| remark(format_args!("error: {error:#}")));
    first.map_or(Ok(()), Err)
}

/// Comes after the new repair exists, so that the node is never left with none.
async fn take_over(
    session: &Session,
    ours: &NodeRepair,
    other: &mut NodeRepair,
    who: &str,
) -> Result<()> {
    let (name, other_name) = (ours.name(), other.name_any());
    if !other.state().started() {
        // The operator may open another at once. Repairs queue by their age in whole seconds.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    let why = format!("{who} took over with NodeRepair {name}");
    let cancelled = async {
        cancel::request(session, other, &why).await?;
        ensure!(
            Standing::of(other) != Standing::TooLate,
            "it has just committed or succeeded"
        );
        anyhow::Ok(())
    };
    if let Err(error) = cancelled.await {
        let failure = format!("cannot take over from NodeRepair {other_name}");
        let discarded = discard(session, ours).await;
        discarded.with_context(|| format!("{failure} ({error}), and {name} waits behind it"))?;
        return Err(error.context(format!("{failure}, so {name} was deleted again")));
    }
    let taken =
        format!("NodeRepair {name} takes over from {other_name}, which is being cancelled.");
    session.output.progress(&taken)
}

async fn discard(session: &Session, repair: &NodeRepair) -> Result<()> {
    let (repairs, uid) = (
        session.all::<NodeRepair>(),
        repair.uid().unwrap_or_default(),
    );
    Ok(repairs.delete(repair.name(), &uid, None).await?)
}

fn last_line(session: &Session, repair: &NodeRepair, followed: bool) -> Option<String> {
    let explain = session.command(&format!("explain {}", repair.node_name()));
    let cancel = session.command(&format!("cancel {}", repair.name()));
    Some(match (verdict(repair), repair.phase()) {
        _ if !followed => format!("To follow it: {explain}"),
        (None, _) if repair.spec.dry_run => "No plan came from the operator.".into(),
        (Some(Exit::Good), _) if repair.spec.dry_run => {
            "This was a dry run: nothing was touched.".into()
        }
        _ if repair.spec.dry_run => progress(repair),
        (_, Phase::Drained) => format!("To uncordon it: {cancel}"),
        (_, Phase::Failed) if !repair.state().is_over() => format!("To let the node go: {cancel}"),
        (_, phase) if phase.is_final() => return None,
        _ => format!("The repair is still open, and goes on when it can. See: {explain}"),
    })
}
