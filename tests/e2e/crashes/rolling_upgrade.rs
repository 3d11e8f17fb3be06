//! The last release and this build take turns at one repair, as replicas can during a rollout.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use noderepair_api::{Step, keys};
use noderepair_sandbox::Sandbox;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::points::Side;
use super::scenario::{Role, Scenario, State};
use super::stepper::step_through;
use super::{scenarios, seed, undisturbed};

/// The release removes only its own finalizer, and leaves the others to the next new replica.
fn awaits_new_build(repair: &Value) -> bool {
    let finalizers = repair["metadata"]["finalizers"].as_array();
    finalizers.is_some_and(|it| !it.contains(&json!(keys::FINALIZERS[0])))
}

async fn take_turns(scenario: Scenario) -> Result<()> {
    let released = std::env::var_os("NODEREPAIR_RELEASED_BIN").map(PathBuf::from);
    let released = released.context("run this with `just test-upgrade`")?;
    let test = async |sb: &Sandbox| {
        let (expected, _) = undisturbed(sb, scenario).await?;
        let run = scenario.prepare(sb, 2).await?;
        let mut coin = StdRng::seed_from_u64(seed()?);
        let mut idle = released.clone();
        let trace = step_through(&run, async |point| {
            if point.side == Side::Before || point.write.call == "POST events" {
                return Ok(false);
            }
            let swaps = match run.repair().await {
                Ok(Some(repair)) if awaits_new_build(&repair) => idle != released,
                _ => coin.random(),
            };
            if swaps {
                idle = sb.operator()?.swap_binary(&idle)?;
            }
            Ok(swaps)
        })
        .await?;
        println!("disturbed: {}", trace.summary());
        ensure!(trace.crashes.len() > 1, "the builds did not take turns");
        run.ends_as(&expected).await
    };
    scenario.sandbox().run(test).await
}

scenarios! { take_turns;
    #[ignore] a_live_worker_is_drained_and_restored: Worker Live Drain,
    #[ignore] a_live_worker_is_rebooted_once: Worker Live Reboot,
    #[ignore] a_live_worker_is_power_cycled_once: Worker Live PowerCycle,
    #[ignore] a_live_worker_is_replaced_once: Worker Live Replace,
    #[ignore] a_dead_worker_is_reset_once: Worker Dead Reboot,
    #[ignore] a_dead_worker_is_replaced_once: Worker Dead Replace,
    #[ignore] a_dead_worker_is_removed: Worker Dead Remove,
    #[ignore] a_live_server_is_replaced_once: ControlPlane Live Replace,
    #[ignore] a_dead_server_is_replaced_once: ControlPlane Dead Replace,
}
