//! Takes a repair through its writes one at a time, and kills the operator where it is told to.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::Utc;
use noderepair_sandbox::{Destination, eventually};
use tokio::time::timeout;

use super::lost_requests;
use super::points::{Point, Side, Write};
use super::scenario::Run;

/// For a repair to come to its end or to the next crash.
const PATIENCE: Duration = Duration::from_secs(240);
/// Far more than any repair needs; reaching it means that the operator goes in circles.
const MOST_CRASHES: usize = 400;
/// The repair is looked at whenever the operator has written nothing for this long.
const LULL: Duration = Duration::from_millis(200);
/// Well over what an action takes in the emulated cloud.
const REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Trace {
    /// Those that took effect.
    pub writes: Vec<Write>,
    pub crashes: Vec<Point>,
}

impl Trace {
    pub fn summary(&self) -> String {
        let share = |to| {
            let writes = self.writes.iter().filter(|it| it.to == to).count();
            let crashes = self.crashes.iter().filter(|it| it.write.to == to).count();
            format!("{to:?} {writes} writes, {crashes} crashes")
        };
        let all = [
            Destination::Kubernetes,
            Destination::Cloud,
            Destination::Etcd,
        ];
        all.map(share).join("; ")
    }
}

/// Runs the repair to its end. A write that the server refuses has no point after it.
pub async fn step_through(
    run: &Run<'_>,
    mut should_crash: impl AsyncFnMut(&Point) -> Result<bool>,
) -> Result<Trace> {
    let operator = run.sb.operator()?;
    let mut gate = run.begin().await?;
    let mut trace = Trace::default();
    let (mut deadline, mut quiet_since) = (Instant::now() + PATIENCE, Instant::now());
    let (mut crashed_at, mut is_starting, mut has_written) = (None, false, false);
    loop {
        ensure!(
            Instant::now() < deadline && trace.crashes.len() < MOST_CRASHES,
            "the repair makes no headway"
        );
        let Ok(held) = timeout(LULL, gate.next()).await else {
            if std::mem::take(&mut is_starting) {
                operator.wait_until_ready().await?;
                quiet_since = Instant::now();
                continue;
            }
            let look = async || {
                let repair = run.repair().await?;
                if let Some((repair, crashed_at)) = repair.as_ref().zip(crashed_at)
                    && quiet_since.elapsed() > REST
                {
                    lost_requests::age(run.sb, repair, crashed_at).await?;
                }
                run.has_ended(repair.as_ref()).await.map(Some)
            };
            // Even after the last write, the next process gets its chance to do harm.
            let had_its_chance = has_written || quiet_since.elapsed() > REST;
            if eventually("the repair can be read", look).await? && had_its_chance {
                return Ok(trace);
            }
            continue;
        };
        let held = held?;
        let write = Write::of(&held);
        let mut point = Point::following(&trace.writes, &write, Side::Before);
        let mut crash = should_crash(&point).await?;
        if !crash && held.take_effect().await {
            trace.writes.push(write);
            point.side = Side::After;
            crash = should_crash(&point).await?;
        }
        if crash {
            operator.kill();
            held.cut_off();
            gate.cut_off_all();
            println!("{} crash at {point:?}", Utc::now().format("%T%.3f"));
            trace.crashes.push(point);
            (crashed_at, is_starting) = (Some(Utc::now()), true);
            deadline = Instant::now() + PATIENCE;
            operator.spawn()?;
        }
        (quiet_since, has_written) = (Instant::now(), !crash);
    }
}
