//! Runs many seeds of the simulation, or replays one.

use anyhow::{Result, bail};
use clap::Parser;
use noderepair_simulation::{Options, Simulator};

/// A quarter of the time would go to glibc's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the operator's decisions against a model world, and checks the safety promises.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run.
    #[arg(long, default_value_t = 100_000)]
    seeds: usize,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// The distance between them. Every fifth has planned work, and every third overlapping leaders.
    #[arg(long, default_value = "1")]
    every: std::num::NonZeroUsize,
    /// Runs this seed alone, and prints its trace.
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let simulator = Simulator::new(Options {
        trace: arguments.replay.is_some(),
        lie: None,
    });
    if let Some(seed) = arguments.replay {
        let report = simulator.run(seed)?;
        println!("{}", report.trace.join("\n"));
        return match report.breach {
            Some(breach) => bail!("{:?}: {}", breach.promise, breach.what),
            None => Ok(()),
        };
    }
    let seeds = (arguments.from..=u64::MAX).step_by(arguments.every.get());
    let summary = simulator.run_all(seeds.take(arguments.seeds))?;
    println!(
        "{} seeds, {} steps, {} late calls. Repairs: {:?}",
        arguments.seeds, summary.steps, summary.late_calls, summary.outcomes
    );
    for (seed, breach) in &summary.breaches {
        println!("seed {seed}: {:?}: {}", breach.promise, breach.what);
    }
    if let Some(seed) = summary.breaches.keys().next() {
        let count = summary.breaches.len();
        bail!("{count} seeds failed. To see the first: just simulate --replay {seed}");
    }
    Ok(())
}
