//! `just bench`: the operator's speed and cost, measured from outside on the sandbox.

mod crowd;
mod drain;
mod endurance;
mod fleet;
mod idle;
mod meter;
mod queue;
mod recording;
mod recovery;
mod replace;
mod report;
mod roll;
mod stage;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use noderepair_sandbox::Sandbox;

/// Measures the operator, and prints each figure beside its target.
#[derive(Parser)]
#[command(bin_name = "just bench")]
struct Options {
    /// What to measure. With none, everything.
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// How often each drain and replacement is timed. The median is reported.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=100))]
    rounds: u8,
    /// How long an idle operator is watched. Its rarest periodic call comes every 15 minutes.
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    idle_minutes: u16,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// 110 pods, beside kubectl drain.
    Drain,
    /// 10 pods under maxUnavailable: 1, beside kubectl drain.
    Budget,
    /// Memory, CPU and delay at 500 and 5,000 nodes.
    Fleet,
    /// From a power-off to a StatefulSet's new pod.
    Release,
    /// From a dead machine's node turning Unknown to its pod's new place, with poweredOffFor.
    Recovery,
    /// The time that the operator adds to a Replace.
    Replace,
    /// Memory with and without 20,000 pods on other nodes.
    Pods,
    /// 100 repairs at once among 1,000 nodes.
    Crowd,
    /// The requests for one Drain, with 0, 100 and 300 repairs queued.
    Queue,
    /// A rolling reboot of 100 and of 1,000 nodes.
    Roll,
    /// 500 repairs in a row.
    Endurance,
    /// Writes and cloud calls while nothing happens.
    Idle,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let parts = match options.parts.as_slice() {
        [] => Part::value_variants(),
        chosen => chosen,
    };
    let rounds = usize::from(options.rounds);
    let idle_for = Duration::from_secs(u64::from(options.idle_minutes) * 60);
    Sandbox::prepare().await?;
    report::machine()?;
    for part in parts {
        let measured = match part {
            Part::Drain => drain::full_node(rounds).await,
            Part::Budget => drain::under_budget(rounds).await,
            Part::Fleet => fleet::measure().await,
            Part::Release => replace::release(rounds).await,
            Part::Replace => replace::overhead(rounds).await,
            Part::Pods => drain::among_other_pods().await,
            Part::Crowd => crowd::measure().await,
            Part::Recovery => recovery::measure(rounds).await,
            Part::Queue => queue::measure().await,
            Part::Roll => roll::measure().await,
            Part::Endurance => endurance::measure().await,
            Part::Idle => idle::measure(idle_for).await,
        };
        measured.with_context(|| format!("measuring {part:?}"))?;
    }
    Ok(())
}
