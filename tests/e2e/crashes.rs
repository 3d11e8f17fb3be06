//! The operator is killed around each of its writes, and the repair ends as if it had not been.
//!
//! Proxies stop whatever it writes to Kubernetes, the cloud or etcd, so a new write is covered with
//! no change here. `just test-crash` runs the ignored tests too.

mod lost_requests;
mod points;
mod rolling_upgrade;
mod scenario;
mod stepper;
mod sweep;

use anyhow::{Context, Result, ensure};
use noderepair_api::Step;
use noderepair_sandbox::{Destination, Sandbox};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use self::points::{Point, Side, Write};
use self::scenario::{Outcome, Role, Scenario, State};

const SEED: &str = "NODEREPAIR_CRASH_SEED";

fn seed() -> Result<u64> {
    let seed = std::env::var(SEED).map_or(Ok(1), |seed| seed.parse());
    seed.with_context(|| format!("{SEED} must be a number"))
}

/// Repairs a first node in peace, and gives the outcome and the points that it passed.
async fn undisturbed(sb: &Sandbox, scenario: Scenario) -> Result<(Outcome, Vec<Point>)> {
    scenario.apply_set(sb).await?;
    let run = scenario.prepare(sb, 1).await?;
    let trace = sweep::crash_at(&run, &[]).await?;
    println!("undisturbed: {}", trace.summary());
    Ok((run.sound_outcome().await?, Point::around(&trace.writes)))
}

/// One repair, crashed before and after each of its writes in turn.
async fn crash_at_every_write(scenario: Scenario) -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (expected, points) = undisturbed(sb, scenario).await?;
        let run = scenario.prepare(sb, 2).await?;
        let trace = sweep::crash_throughout(&run).await?;
        println!("disturbed: {}", trace.summary());
        run.ends_as(&expected).await?;
        for point in points.iter().filter(|it| it.write.is_in_every_run()) {
            ensure!(trace.crashes.contains(point), "no crash came at {point}");
        }
        Ok(())
    };
    scenario.sandbox().run(test).await
}

/// A repair for each point, on a fresh node, with that one crash.
async fn crash_once_each(scenario: Scenario, choose: impl FnOnce(&mut Vec<Point>)) -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (expected, mut points) = undisturbed(sb, scenario).await?;
        choose(&mut points);
        let mut reached = 0;
        for (index, point) in points.iter().enumerate() {
            let crash = async {
                let run = scenario.prepare(sb, index + 2).await?;
                let trace = sweep::crash_at(&run, std::slice::from_ref(point)).await?;
                let may_miss = !point.write.is_in_every_run();
                ensure!(may_miss || !trace.crashes.is_empty(), "it never came");
                reached += trace.crashes.len();
                run.ends_as(&expected).await?;
                run.clear_away().await
            };
            crash
                .await
                .with_context(|| format!("with a crash at {point}"))?;
        }
        println!("disturbed: {reached} of {} lone crashes", points.len());
        ensure!(reached > 0, "none of {points:?} was reached");
        Ok(())
    };
    scenario.sandbox().run(test).await
}

/// Lone crashes at the points that `choose` leaves, which it gets in an order that the seed settles.
async fn crash_at_sample(scenario: Scenario, choose: impl FnOnce(&mut Vec<Point>)) -> Result<()> {
    let seed = seed()?;
    crash_once_each(scenario, |points| {
        points.shuffle(&mut StdRng::seed_from_u64(seed));
        choose(points);
    })
    .await
    .with_context(|| format!("with {SEED}={seed}"))
}

#[tokio::test]
async fn a_seeded_sample_of_lone_crashes_changes_nothing() -> Result<()> {
    let scenario = Scenario::new(Role::Worker, State::Live, Step::Replace);
    crash_at_sample(scenario, |points| {
        // A lost reply from the cloud is the likeliest to be acted on twice, so one is always in.
        let lost_reply = |it: &Point| it.write.to == Destination::Cloud && it.side == Side::After;
        if let Some(index) = points.iter().position(lost_reply) {
            points.swap(0, index);
        }
        points.truncate(3);
    })
    .await
}

#[tokio::test]
async fn a_seeded_crash_at_a_write_to_etcd_changes_nothing() -> Result<()> {
    let scenario = Scenario::new(Role::ControlPlane, State::Live, Step::Remove);
    crash_at_sample(scenario.with_servers(3), |points| {
        points.retain(|it| it.write.to == Destination::Etcd);
        points.truncate(1);
    })
    .await
}

#[tokio::test]
#[ignore]
async fn planned_work_on_a_worker_is_done_once() -> Result<()> {
    crash_at_every_write(Scenario::new(Role::Worker, State::Live, Step::Reboot).planned()).await
}

#[tokio::test]
#[ignore]
async fn planned_work_on_a_server_is_done_once() -> Result<()> {
    crash_at_every_write(Scenario::new(Role::ControlPlane, State::Live, Step::Reboot).planned())
        .await
}

#[tokio::test]
#[ignore]
async fn a_lone_crash_at_a_pod_a_job_or_a_node_repeats_no_planned_work() -> Result<()> {
    let scenario = Scenario::new(Role::Worker, State::Live, Step::Reboot).planned();
    let is_new = |it: &Point| {
        [
            "POST pods",
            "POST jobs",
            "POST noderepairs",
            "PATCH nodes/*",
        ]
        .contains(&&*it.write.call)
    };
    crash_once_each(scenario, |points| points.retain(is_new)).await
}

#[tokio::test]
#[ignore]
async fn a_surge_and_the_load_balancers_label_leave_nothing_behind() -> Result<()> {
    crash_at_every_write(Scenario::new(Role::Worker, State::Live, Step::Reboot).surging()).await
}

#[tokio::test]
#[ignore]
async fn a_lone_crash_at_a_surge_or_a_label_changes_nothing() -> Result<()> {
    let scenario = Scenario::new(Role::Worker, State::Live, Step::Reboot).surging();
    let is_new =
        |it: &Point| ["PATCH pods/*", "PATCH nodes/*", "POST secrets"].contains(&&*it.write.call);
    crash_once_each(scenario, |points| points.retain(is_new)).await
}

/// Elsewhere there is no election, since each crash would cost a whole Lease.
#[tokio::test]
#[ignore]
async fn crashes_around_renewing_and_taking_the_lease_change_nothing() -> Result<()> {
    let write = Write {
        to: Destination::Kubernetes,
        call: "PATCH leases/*".into(),
    };
    // The first write after a crash takes the Lease over, so 1 and 2 do, and 0 and 3 renew it.
    let points = [
        (0, Side::After),
        (1, Side::Before),
        (1, Side::After),
        (3, Side::Before),
    ];
    let points = points.map(|(earlier, side)| Point {
        write: write.clone(),
        earlier,
        side,
    });
    let scenario = Scenario::new(Role::Worker, State::Live, Step::Replace);
    let test = async |sb: &Sandbox| {
        let (expected, _) = undisturbed(sb, scenario).await?;
        let run = scenario.prepare(sb, 2).await?;
        let trace = sweep::crash_at(&run, &points).await?;
        println!("disturbed: {}", trace.summary());
        assert_eq!(trace.crashes, points);
        run.ends_as(&expected).await
    };
    let elected = ["--leader-elect=true", "--lease-duration=3s"];
    scenario.sandbox().operator_args(&elected).run(test).await
}

macro_rules! scenarios {
    ($test:ident; $($(#[$mark:meta])* $name:ident: $role:ident $state:ident $step:ident,)*) => {$(
        #[tokio::test]
        $(#[$mark])*
        async fn $name() -> Result<()> {
            $test(Scenario::new(Role::$role, State::$state, Step::$step)).await
        }
    )*};
}

use scenarios;

mod at_every_write {
    use super::*;

    scenarios! { crash_at_every_write;
        #[ignore] a_live_worker_is_drained_and_restored: Worker Live Drain,
        #[ignore] a_live_worker_is_rebooted_once: Worker Live Reboot,
        #[ignore] a_live_worker_is_power_cycled_once: Worker Live PowerCycle,
        #[ignore] a_live_worker_is_replaced_once: Worker Live Replace,
        #[ignore] a_live_worker_is_removed: Worker Live Remove,
        #[ignore] a_dead_worker_is_drained_and_restored: Worker Dead Drain,
        #[ignore] a_dead_worker_is_reset_once: Worker Dead Reboot,
        #[ignore] a_dead_worker_is_power_cycled_once: Worker Dead PowerCycle,
        #[ignore] a_dead_worker_is_replaced_once: Worker Dead Replace,
        a_dead_worker_is_removed: Worker Dead Remove,
        #[ignore] a_live_server_is_drained_and_restored: ControlPlane Live Drain,
        #[ignore] a_live_server_is_rebooted_once: ControlPlane Live Reboot,
        #[ignore] a_live_server_is_power_cycled_once: ControlPlane Live PowerCycle,
        #[ignore] a_live_server_is_replaced_once: ControlPlane Live Replace,
        #[ignore] a_live_server_is_removed: ControlPlane Live Remove,
        #[ignore] a_dead_server_is_drained_and_restored: ControlPlane Dead Drain,
        #[ignore] a_dead_server_is_reset_once: ControlPlane Dead Reboot,
        #[ignore] a_dead_server_is_power_cycled_once: ControlPlane Dead PowerCycle,
        #[ignore] a_dead_server_is_replaced_once: ControlPlane Dead Replace,
        #[ignore] a_dead_server_is_removed: ControlPlane Dead Remove,
    }
}

mod at_one_write {
    use super::*;

    async fn at_each_point(scenario: Scenario) -> Result<()> {
        crash_once_each(scenario, |_| {}).await
    }

    scenarios! { at_each_point;
        #[ignore] a_live_worker_is_drained_and_restored: Worker Live Drain,
        #[ignore] a_live_worker_is_rebooted_once: Worker Live Reboot,
        #[ignore] a_live_worker_is_power_cycled_once: Worker Live PowerCycle,
        #[ignore] a_live_worker_is_replaced_once: Worker Live Replace,
        #[ignore] a_dead_worker_is_removed: Worker Dead Remove,
    }

    #[tokio::test]
    #[ignore]
    async fn the_leader_of_etcd_is_removed() -> Result<()> {
        let scenario = Scenario::new(Role::ControlPlane, State::Live, Step::Remove);
        crash_once_each(scenario.with_servers(6), |points| {
            points.retain(|it| it.write.to == Destination::Etcd);
            assert_eq!(points.len(), 4, "each needs a server: {points:?}");
        })
        .await
    }
}
