//! Prints figures, and whether they meet their targets.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;

pub fn machine() -> Result<()> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    let load = std::fs::read_to_string("/proc/loadavg")?;
    println!(
        "{} cores of {}; load average {}",
        std::thread::available_parallelism()?,
        model.unwrap_or("an unnamed processor"),
        load.split(' ').next().unwrap_or_default()
    );
    if !cfg!(release) {
        println!("This is a debug build, so its figures mean little.");
    }
    Ok(())
}

pub fn heading(title: impl Display) {
    println!("\n{title}");
}

pub fn figure(what: &str, value: f64, unit: &str) {
    println!("  {what:<58}{:>8} {unit}", rounded(value));
}

/// The target is met at or below `limit`.
pub fn judged(what: &str, value: f64, unit: &str, limit: f64) {
    let verdict = if value <= limit { "met" } else { "MISSED" };
    let unit = format!("{unit:<6} {verdict}: at most {limit}");
    figure(what, value, &unit);
}

/// Prints the median with its range, and gives the median in seconds.
pub fn timing(what: &str, samples: &[Duration]) -> f64 {
    let seconds = |time: Option<&Duration>| rounded(time.map_or(f64::NAN, Duration::as_secs_f64));
    let (least, most) = (seconds(samples.iter().min()), seconds(samples.iter().max()));
    let unit = format!("s      {least} to {most} in {}", samples.len());
    figure(what, median(samples), &unit);
    median(samples)
}

/// In seconds.
pub fn median(samples: &[Duration]) -> f64 {
    median_of(samples.iter().map(Duration::as_secs_f64))
}

/// Of two middle values it takes the larger.
pub fn median_of(values: impl Iterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}

pub fn slowest(samples: &[Duration]) -> f64 {
    samples.iter().max().map_or(f64::NAN, Duration::as_secs_f64)
}

fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        size if size.fract() == 0.0 || size >= 100.0 => 0,
        size if size >= 10.0 => 1,
        size if size >= 1.0 => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
