//! Bare metal: Nodes with no providerID, each behind an emulated BMC.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction::{PowerOff, PowerOn, Reboot, Reset};
use noderepair_sandbox::{
    Bmc, Builder, Fault, NodeSpec, Sandbox, consistently, eventually, has_taint,
};
use serde_json::{Value, json};

use crate::drain::{ask, side_by_side};
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, store_secret};

const NODES: [&str; 3] = ["worker-1", "worker-2", "worker-3"];

pub fn bare_metal() -> Builder {
    let nodes = NODES.map(|name| NodeSpec::worker(name).without_provider_id());
    nodes.into_iter().fold(Sandbox::builder(), Builder::node)
}

async fn store(sb: &Sandbox, nodes: &Value) -> Result<()> {
    store_secret(
        sb,
        "bmcs",
        json!({"bmcs.yaml": json!({"nodes": nodes}).to_string()}),
    )
    .await
}

/// Gives each node a BMC, and applies a set with these steps. Also returns the Secret's nodes.
async fn set_up(sb: &Sandbox, steps: Value) -> Result<(Vec<Bmc>, Value)> {
    let (mut bmcs, mut nodes) = (Vec::new(), json!({}));
    for name in NODES {
        let bmc = Bmc::start([sb.machine(name)?])?;
        nodes[name] = bmc.entry();
        bmcs.push(bmc);
    }
    store(sb, &nodes).await?;
    let set = side_by_side(json!({
        "provider": {"hetzner": null, "redfish": {"secretRef": {"name": "bmcs"}}},
        "template": null,
        "repair": {"steps": steps},
    }));
    apply_ready(sb, set).await?;
    Ok((bmcs, nodes))
}

#[tokio::test]
async fn a_hung_node_is_reset_and_a_live_one_rebooted_once_its_entry_is_right() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (bmcs, mut nodes) = set_up(sb, Value::Null).await?;
        let (hung, live) = (sb.machine("worker-1")?, sb.machine("worker-2")?);
        hung.hang();
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(hung.power_log(), [Reset]);

        nodes["worker-2"]["uuid"] = json!(bmcs[2].systems()[0].0);
        store(sb, &nodes).await?;
        ask(sb, "worker-2", "Reboot").await?;
        let message = gives_reason(sb, "worker-2", "ProviderRefused").await?;
        assert!(message.contains("uuid does not match"), "{message}");
        assert_eq!(live.power_log(), []);

        nodes["worker-2"]["uuid"] = json!(bmcs[1].systems()[0].0);
        store(sb, &nodes).await?;
        in_phase(sb, "worker-2", "Succeeded").await?;
        assert_eq!(live.power_log(), [Reboot]);
        assert!(is_restored(sb, "worker-2").await?);
        let log = sb.operator()?.log();
        assert!(bmcs.iter().all(|bmc| !log.contains(bmc.password())));
        Ok(())
    };
    bare_metal().run(test).await
}

#[tokio::test]
async fn a_power_cycle_releases_nothing_until_the_bmc_reports_off() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (bmcs, _) = set_up(sb, json!(["PowerCycle"])).await?;
        let (bmc, machine) = (&bmcs[0], sb.machine("worker-1")?);
        let released = async || {
            let node = sb.get("node", "worker-1").await?;
            anyhow::Ok(has_taint(&node, "node.kubernetes.io/out-of-service"))
        };
        // Accepted, but the machine stays in PoweringOff for as long as the test likes.
        bmc.set_stuck(true);
        machine.hang();
        gives_reason(sb, "worker-1", "AwaitingPowerOff").await?;
        let polls = bmc.calls("GET").len();
        eventually("the BMC is polled", async || {
            Ok(bmc.calls("GET").len() > polls + 2)
        })
        .await?;
        consistently(Duration::from_secs(1), "no release", async || {
            ensure!(!released().await?);
            Ok(())
        })
        .await?;

        let power_on = bmc.inject(Fault::HangAfter.on("POST").times(1));
        bmc.set_stuck(false);
        power_on.arrived().await?;
        assert!(released().await?);
        power_on.clear();
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(machine.power_log(), [PowerOff, PowerOn]);
        assert!(is_restored(sb, "worker-1").await?);
        Ok(())
    };
    bare_metal().run(test).await
}

#[tokio::test]
async fn replace_is_refused_untouched_and_remove_keeps_the_machine() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (bmcs, _) = set_up(sb, Value::Null).await?;
        ask(sb, "worker-1", "Replace").await?;
        let message = gives_reason(sb, "worker-1", "StepUnsupported").await?;
        assert!(message.contains("redfish"), "{message}");

        ask(sb, "worker-2", "Remove").await?;
        let repair = in_phase(sb, "worker-2", "Succeeded").await?;
        assert!(
            repair.to_string().contains("deletes no machines"),
            "{repair}"
        );
        let machine = sb.machine("worker-2")?;
        assert_eq!(machine.power_log(), [PowerOff]);
        assert!(!machine.is_on() && !machine.is_deleted());
        assert!(sb.find("node", "worker-2").await?.is_none());

        assert!(is_restored(sb, "worker-1").await?);
        assert!(bmcs[0].calls("WRITE").is_empty());
        Ok(())
    };
    bare_metal().run(test).await
}
