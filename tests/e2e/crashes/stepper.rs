//! Takes a repair through its writes one at a time, and kills the operator where it is told to.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use noderepair_sandbox::{Destination, Gate, HeldWrite, eventually};
use tokio::time::timeout;

use super::lost_requests;
use super::points::{Point, Side, Write};
use super::scenario::Run;

/// For a repair to come to its end or to the next crash.
const PATIENCE: TimeDelta = TimeDelta::seconds(240);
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
    let mut stepper = Stepper {
        run,
        gate: run.begin().await?,
        trace: Trace::default(),
        born_at: Utc::now(),
        quiet_since: Instant::now(),
        life: Life::Started,
        has_waited: false,
    };
    loop {
        ensure!(
            Utc::now() - stepper.born_at < PATIENCE && stepper.trace.crashes.len() < MOST_CRASHES,
            "the repair makes no headway"
        );
        match timeout(LULL, stepper.gate.next()).await {
            Ok(held) => stepper.step(held?, &mut should_crash).await?,
            Err(_) if stepper.look().await? => return Ok(stepper.trace),
            Err(_) => {}
        }
    }
}

struct Stepper<'a> {
    run: &'a Run<'a>,
    gate: Gate,
    trace: Trace,
    /// The last crash, or else the start of the run.
    born_at: DateTime<Utc>,
    quiet_since: Instant,
    life: Life,
    /// Whether the operator has waited for a lost request since the cloud last changed.
    has_waited: bool,
}

/// How far the present process has come.
#[derive(PartialEq)]
enum Life {
    Started,
    Ready,
    Writing,
}

impl Stepper<'_> {
    async fn step(
        &mut self,
        held: HeldWrite,
        should_crash: &mut impl AsyncFnMut(&Point) -> Result<bool>,
    ) -> Result<()> {
        let write = Write::of(&held);
        let mut point = Point::following(&self.trace.writes, &write, Side::Before);
        let mut crash = should_crash(&point).await?;
        if !crash && held.take_effect().await {
            self.has_waited &= write.to != Destination::Cloud;
            self.trace.writes.push(write);
            point.side = Side::After;
            crash = should_crash(&point).await?;
        }
        self.life = Life::Writing;
        if crash {
            self.crash(held, point).await?;
        }
        self.quiet_since = Instant::now();
        Ok(())
    }

    async fn crash(&mut self, held: HeldWrite, point: Point) -> Result<()> {
        let operator = self.run.sb.operator()?;
        operator.kill();
        held.cut_off();
        self.gate.cut_off_all();
        (self.born_at, self.life) = (Utc::now(), Life::Started);
        println!("{} crash at {point}", self.born_at.format("%T%.3f"));
        self.trace.crashes.push(point);
        // A launch is lost once for each write on the way to it, and every wait is the same.
        if self.has_waited {
            self.age_lost_requests().await?;
        }
        operator.spawn()
    }

    /// Says whether the run is over.
    async fn look(&mut self) -> Result<bool> {
        if self.life == Life::Started {
            self.run.sb.operator()?.wait_until_ready().await?;
            (self.life, self.quiet_since) = (Life::Ready, Instant::now());
            return Ok(false);
        }
        let is_at_rest = self.quiet_since.elapsed() > REST;
        if is_at_rest && !self.trace.crashes.is_empty() {
            self.has_waited |= self.age_lost_requests().await?;
        }
        // Even after the last write, the next process gets its chance to do harm.
        if !is_at_rest && self.life != Life::Writing {
            return Ok(false);
        }
        let has_ended = async || self.run.has_ended().await.map(Some);
        eventually("the repair can be read", has_ended).await
    }

    async fn age_lost_requests(&self) -> Result<bool> {
        eventually("lost requests are dated back", async || {
            let repair = self.run.repair().await?.unwrap_or_default();
            lost_requests::age(self.run.sb, &repair, self.born_at)
                .await
                .map(Some)
        })
        .await
    }
}
