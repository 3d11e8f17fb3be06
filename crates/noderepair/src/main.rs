//! The `noderepair` binary: the command line, and the wiring of the controllers.
//!
//! `run` starts the operator: its watches, the election, the six controllers, and the server for
//! probes and metrics. Each other subcommand is a module of `commands`, and needs only a kubeconfig.

mod commands;
mod connect;
mod host;
mod logging;
mod metrics;
mod run;
mod serve;

use std::path::Path;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::output::{Exit, Output, describe, remark};
use commands::{
    Session, approve, cancel, check, cleanup, evidence, explain, history, import, pause, repair,
    status,
};
use noderepair_api::Step::{self, Drain, PowerCycle, Reboot, Remove, Replace};

/// Every step, for the command line and for the metrics' labels.
const STEPS: [Step; 5] = [Drain, Reboot, PowerCycle, Replace, Remove];

const EXIT_CODES: &str = "Exit codes:
  0  done, and all is well
  1  the command was refused, or could not be carried out
  2  the command line is wrong
  3  the command ran, and the answer is bad: a check or repair failed, a cancel came too late,
     or a person is needed
  4  the answer is not known: a wait was cut short, or a check could not be made";

/// Finds broken Kubernetes nodes, and reboots, drains, fences or replaces them.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Cli {
    #[command(flatten, next_help_heading = "Global options")]
    cluster: connect::Choice,
    /// The operator's own namespace.
    #[arg(short, long, global = true, default_value = "noderepair", value_parser = commands::name)]
    namespace: String,
    /// How the result is printed.
    #[arg(short, long, global = true, value_enum, default_value = "text")]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Verify, changing nothing, that the nodes could be repaired if they broke.
    Check(check::Options),
    /// Show the operator, the sets, and the repairs that are not over.
    Status,
    /// Say why a node is or is not being repaired, and what would unblock it.
    Explain(explain::Options),
    /// Repair nodes now, or see what that would do.
    Repair(repair::Options),
    /// Let repairs take the steps that their NodeSet lists in repair.approval.
    Approve(approve::Options),
    /// Cancel repairs, end a Drain, or let the node of a Failed repair go. The records are kept.
    Cancel(cancel::Options),
    /// Tell what each repair did, why, and what stood in its way.
    History(history::Options),
    /// Show the conditions, Events, pods and console log that a repair saved.
    Evidence(evidence::Options),
    /// Stop repairs before their next change to a node or machine. One that is deleted is still undone.
    Pause(pause::Options),
    /// End the cluster-wide pause.
    Resume,
    /// List, or remove, what an uninstalled operator has left behind.
    Cleanup(cleanup::Options),
    /// Turn another healer's configuration into NodeSets in Observe mode.
    Import(import::Options),
    /// Print the CustomResourceDefinitions, for `kubectl apply --server-side -f -`.
    Crds,
    /// Print a script that completes this command in a shell.
    Completions { shell: clap_complete::Shell },
    /// Run the operator, on the usual kubeconfig or in-cluster credentials.
    // So that an overlay can append a flag that the manifests already give.
    #[command(args_override_self = true)]
    Run(run::Options),
    /// What a reboot pod runs on its node.
    #[command(hide = true)]
    RebootHost(host::reboot::Options),
    /// What the chart's optional DaemonSet runs on each node.
    #[command(hide = true)]
    ReportRebootRequired(host::reboot_required::Options),
}

/// The name of the file that was run, and what a person types to run it.
fn names() -> (&'static str, &'static str) {
    let called = std::env::args_os().next().unwrap_or_default();
    match Path::new(&called).file_stem() {
        Some(stem) if stem == "kubectl-noderepair" => ("kubectl-noderepair", "kubectl noderepair"),
        _ => ("noderepair", "noderepair"),
    }
}

fn parse() -> Result<Cli, clap::Error> {
    let mut command = Cli::command().bin_name(names().1);
    let matches = command.try_get_matches_from_mut(std::env::args_os())?;
    let cli = Cli::from_arg_matches(&matches)?;
    let has_no_result = matches!(cli.command, Command::Run(_) | Command::Completions { .. });
    if has_no_result && cli.output == Output::Json {
        let message = "this command has no JSON result; for JSON logs, use run --log-format json";
        return Err(command.error(ErrorKind::ArgumentConflict, message));
    }
    Ok(cli)
}

async fn dispatch(cli: Cli) -> anyhow::Result<Exit> {
    let output = cli.output;
    let session = async || {
        anyhow::Ok(Session {
            client: connect::client(&cli.cluster).await?,
            namespace: cli.namespace,
            program: names().1,
            output,
        })
    };
    match cli.command {
        Command::Check(options) => check::run(&session().await?, options).await,
        Command::Status => status::run(&session().await?).await,
        Command::Explain(options) => explain::run(&session().await?, options).await,
        Command::Repair(options) => repair::run(&session().await?, options).await,
        Command::Approve(options) => approve::run(&session().await?, options).await,
        Command::Cancel(options) => cancel::run(&session().await?, options).await,
        Command::History(options) => history::run(&session().await?, options).await,
        Command::Evidence(options) => evidence::run(&session().await?, options).await,
        Command::Pause(options) => pause::pause(&session().await?, options).await,
        Command::Resume => pause::resume(&session().await?).await,
        Command::Cleanup(options) => cleanup::run(&session().await?, options).await,
        Command::Import(options) => import::run(output, &options),
        Command::RebootHost(options) => host::reboot::run(&options).map(|()| Exit::Good),
        Command::ReportRebootRequired(options) => host::reboot_required::run(&cli.cluster, options)
            .await
            .map(|()| Exit::Good),
        Command::Crds => {
            let crds = noderepair_api::crds().into_iter().map(|(_, crd)| crd);
            output.manifests(&crds.collect::<Vec<_>>())?;
            Ok(Exit::Good)
        }
        Command::Completions { shell } => {
            // The generator panics if it cannot write, as on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), names().0, &mut script);
            output.line(String::from_utf8_lossy(&script).trim_end())?;
            Ok(Exit::Good)
        }
        Command::Run(options) => run::run(&cli.cluster, options).await.map(|()| Exit::Good),
    }
}

// The work is waiting for replies. More threads would only add memory for each core of the node.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    connect::choose_cryptography();
    match dispatch(parse().unwrap_or_else(|error| error.exit())).await {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) => {
            remark(format_args!("error: {}", describe(&error)));
            ExitCode::FAILURE
        }
    }
}
