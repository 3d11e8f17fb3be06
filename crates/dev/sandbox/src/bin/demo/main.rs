//! `cargo demo`: the real operator repairs two broken workers on a real control plane.

mod command_line;
mod console;
mod narrator;
mod story;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use noderepair_sandbox::Sandbox;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout_at};

/// Counted from when everything is built and installed.
const TIME_LIMIT: Duration = Duration::from_secs(120);
/// With the default `maxUnhealthy` of 33%, two of six may be broken and a third opens the breaker.
const WORKERS: usize = 6;

/// Breaks two workers of a local cluster, and shows noderepair repairing them.
#[derive(Parser)]
#[command(bin_name = "cargo demo")]
struct Options {
    /// Stay up afterwards, until Ctrl-C, for use with kubectl.
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    println!("Building the operator, and looking for etcd and Kubernetes.");
    Sandbox::prepare().await?;

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stopped = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let mut repaired = false;
    tokio::select! {
        biased;
        () = stopped => {}
        result = run(&options, &mut repaired) => return result,
    }
    if !repaired {
        bail!("stopped before the repairs had ended");
    }
    println!("\nThe cluster is gone.");
    Ok(())
}

async fn run(options: &Options, repaired: &mut bool) -> Result<()> {
    let started = Instant::now();
    let deadline = started + TIME_LIMIT;
    let too_slow = || format!("the demo did not end within {TIME_LIMIT:?}");

    println!("Starting a control plane, {WORKERS} simulated workers and the operator.");
    // Outside a pod, its Lease is all that shows the command line that an operator runs.
    let cluster = Sandbox::builder()
        .workers(WORKERS)
        .operator_args(&["--leader-elect=true"]);
    let starting = timeout_at(deadline, cluster.start());
    let sandbox = starting.await.with_context(too_slow)??;

    let told = timeout_at(deadline, story::tell(&sandbox)).await;
    let narrator = match told.with_context(too_slow).flatten() {
        Ok(narrator) => narrator,
        Err(error) => {
            eprintln!("{}", sandbox.diagnostics().await);
            return Err(error);
        }
    };
    *repaired = true;
    println!("Both repairs Succeeded, in {:.0?}.", started.elapsed());

    if options.keep {
        console::serve(&sandbox, narrator).await?;
    }
    Ok(())
}
