//! Proxmox VE, with a Node of each kind of providerID.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::PowerAction::{Delete, PowerOff, PowerOn, Reboot, Reset};
use noderepair_sandbox::{
    Builder, Fault, NodeSpec, Proxmox, Sandbox, condition, consistently, eventually, has_taint,
};
use serde_json::{Value, json};

use crate::cli;
use crate::drain::{ask, side_by_side};
use crate::support::{apply_ready, in_phase, merge, says, store_secret};

fn vms() -> Builder {
    Sandbox::builder()
        .node(NodeSpec::worker("worker-1").provider_id("proxmox://lab/100"))
        .node(NodeSpec::worker("worker-2").without_provider_id())
        .node(NodeSpec::worker("worker-3").provider_id("k3s://worker-3"))
}

async fn set_up(sb: &Sandbox, changes: Value) -> Result<Proxmox> {
    let pve = Proxmox::start(sb)?;
    store_secret(
        sb,
        "pve",
        json!({"endpoint": pve.endpoint(), "token": pve.token()}),
    )
    .await?;
    let mut set = side_by_side(json!({"template": {"locations": ["pve1", "pve2"]}}));
    set["spec"]["provider"] = Proxmox::provider();
    merge(&mut set["spec"], changes);
    apply_ready(sb, set).await?;
    Ok(pve)
}

#[tokio::test]
async fn a_backup_and_a_lost_host_are_waited_out_and_named() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let pve = set_up(sb, json!({"repair": {"steps": ["PowerCycle"]}})).await?;
        cli::says(sb, "check", 0, &["each of its 3 nodes has a machine"]).await?;
        let machines = pve.machines();
        pve.change_vm(102, |vm| vm.set("lock", "backup"));
        ask(sb, "worker-3", "Reboot").await?;
        says(sb, "worker-3", "ProviderRefused", "locked (backup)").await?;
        pve.change_vm(102, |vm| drop(vm.config.remove("lock")));

        for vmid in [100, 101] {
            pve.change_vm(vmid, |vm| {
                (vm.host, vm.ha_state) = ("pve2".into(), Some("started".into()))
            });
        }
        pve.set_lost_host(Some("pve2"));
        machines[..2].iter().for_each(|it| it.hang());
        for node in ["worker-1", "worker-2"] {
            says(sb, node, "ProviderUnavailable", "host pve2 does not answer").await?;
        }
        eventually("the set names the host", async || {
            let set = sb.get("nodeset", "workers").await?;
            Ok(condition(&set, "NodesHealthy")
                .to_string()
                .contains("Every unreachable node is on host pve2"))
        })
        .await?;
        consistently(Duration::from_secs(1), "no release", async || {
            ensure!(
                !sb.list("nodes")
                    .await?
                    .iter()
                    .any(|it| has_taint(it, "node.kubernetes.io/out-of-service"))
            );
            Ok(())
        })
        .await?;

        pve.set_lost_host(None);
        for (machine, expected) in
            machines
                .iter()
                .zip([&[PowerOff, PowerOn][..], &[PowerOff, PowerOn], &[Reboot]])
        {
            in_phase(sb, machine.name(), "Succeeded").await?;
            assert_eq!(machine.power_log(), expected);
        }
        Ok(())
    };
    vms().run(test).await
}

#[tokio::test]
async fn a_launch_that_crashes_cut_short_is_finished_and_leaves_no_user_data() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (pve, operator) = (set_up(sb, json!({})).await?, sb.operator()?);
        // As the cloud controller would, and before the operator sees the Node.
        sb.shape_new_nodes({
            let pve = pve.clone();
            move |node| {
                let vmid = pve
                    .vms()
                    .iter()
                    .find(|it| it.1.get("name") == node.name())
                    .map_or(0, |it| it.0);
                node.provider_id(&format!("proxmox://lab/{vmid}"))
            }
        });
        let crashes = ["POST /**/clone", "POST /**/upload", "PUT /**/config"];
        let held = crashes.map(|it| pve.inject(Fault::HangAfter.on(it).times(1)));
        ask(sb, "worker-1", "Replace").await?;
        for held in held {
            held.arrived().await?;
            operator.restart().await?;
        }
        in_phase(sb, "worker-1", "Succeeded").await?;
        let (machines, (_, new)) = (pve.machines(), pve.vms().pop().context("no VM")?);
        assert_eq!(machines[0].power_log(), [PowerOff, Delete]);
        assert_eq!((pve.vms().len(), pve.calls("POST /**/clone").len()), (3, 1));
        assert_eq!(
            (pve.images(), new.get("ide0")),
            (vec![], "none,media=cdrom")
        );

        machines[3].hang();
        in_phase(sb, machines[3].name(), "Succeeded").await?;
        assert_eq!(machines[3].power_log(), [PowerOn, Reset]);
        assert!(!operator.log().contains(&pve.token()));
        Ok(())
    };
    vms().run(test).await
}
