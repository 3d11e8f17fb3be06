//! Reboot and PowerCycle: once, to the right machine, whatever fails on the way.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction::{Delete, PowerOff, PowerOn, Reboot, Reset};
use noderepair_sandbox::{Fault, NodeSpec, Sandbox, Workload, condition, consistently, eventually};
use serde_json::json;

use crate::drain::{ask, pinned_by_budget, side_by_side};
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, repairs_of, workers};

#[tokio::test]
async fn a_slow_reboot_keeps_one_repair_and_its_deadline_across_a_restart() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({"repair": {"rebootTimeout": "5m"}}))).await?;
        let machine = sb.machine("worker-1")?;
        machine.set_boot_delay(Duration::ZERO);
        machine.set_lasting_condition("Ready", "False");
        let deadline = gives_reason(sb, "worker-1", "AwaitingReboot").await?;

        machine.partition();
        sb.wait_for_condition("node", "worker-1", "Ready", "Unknown")
            .await?;
        machine.heal();
        sb.wait_for_condition("node", "worker-1", "Ready", "False")
            .await?;
        sb.operator()?.restart().await?;
        consistently(Duration::from_secs(3), "the deadline stands", async || {
            let now = gives_reason(sb, "worker-1", "AwaitingReboot").await?;
            ensure!(now == deadline, "{deadline:?} became {now:?}");
            Ok(())
        })
        .await?;

        machine.clear_condition("Ready");
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(repairs_of(sb, "worker-1").await?.len(), 1);
        assert_eq!(machine.power_log(), [Reboot]);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_reboot_that_works_keeps_the_machine_and_a_relapse_replaces_it() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        let machine = sb.machine("worker-1")?;
        machine.hang();
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(machine.power_log(), [Reset]);
        assert!(sb.cloud().launches().is_empty());
        assert!(is_restored(sb, "worker-1").await?);

        machine.hang();
        gives_reason(sb, "worker-1", "Replaced").await?;
        assert_eq!(machine.power_log(), [Reset, PowerOff, Delete]);
        assert_eq!(repairs_of(sb, "worker-1").await?.len(), 2);
        assert_eq!(sb.cloud().launches().len(), 1);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn the_next_operator_finishes_from_status_after_a_power_off_and_the_nodes_deletion()
-> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        let held = sb
            .cloud()
            .inject(Fault::HangAfter.on("POST /servers/*/actions/poweroff"));
        let (replaced, cycled) = (sb.machine("worker-1")?, sb.machine("worker-2")?);
        ask(sb, "worker-1", "Replace").await?;
        eventually("worker-1 is off", async || Ok(!replaced.is_on())).await?;
        ask(sb, "worker-2", "PowerCycle").await?;
        eventually("worker-2 is off", async || Ok(!cycled.is_on())).await?;
        sb.operator()?.kill();
        held.clear();
        sb.delete("node", "worker-1").await?;
        sb.delete("node", "worker-2").await?;

        sb.add_operator(&[]).await?.start().await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        in_phase(sb, "worker-2", "Succeeded").await?;
        assert_eq!(replaced.power_log(), [PowerOff, Delete]);
        assert_eq!(cycled.power_log(), [PowerOff, PowerOn]);
        assert!(is_restored(sb, "worker-2").await?);
        assert_eq!(sb.cloud().launches().len(), 1);
        assert_eq!(sb.list("noderepairs").await?.len(), 2);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_live_node_is_drained_before_a_graceful_reboot_or_a_power_cycle() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        for (node, step, actions) in [
            ("worker-1", "Reboot", [Reboot].as_slice()),
            ("worker-2", "PowerCycle", &[PowerOff, PowerOn]),
        ] {
            let (machine, app) = (sb.machine(node)?, pinned_by_budget(sb, node).await?);
            ask(sb, node, step).await?;
            gives_reason(sb, node, "BudgetExhausted").await?;
            assert_eq!(machine.power_log(), []);

            sb.delete("pdb", &app).await?;
            in_phase(sb, node, "Succeeded").await?;
            assert_eq!(machine.power_log(), actions);
            assert_eq!(machine.boots(), 2);
            assert_ne!(sb.wait_for_pods(&app, 1).await?, [node]);
            assert!(is_restored(sb, node).await?);
        }
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_power_cycle_releases_a_hung_nodes_pods_and_brings_it_back() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({"repair": {"steps": ["PowerCycle"]}}))).await?;
        sb.apply(Workload::stateful_set("db", 1).prefer_node("worker-1"))
            .await?;
        assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
        let machine = sb.machine("worker-1")?;
        machine.hang();

        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(machine.power_log(), [PowerOff, PowerOn]);
        assert_ne!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
        assert!(is_restored(sb, "worker-1").await?);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_reset_whose_reply_is_lost_is_not_repeated() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        let (lost, crashed) = (sb.machine("worker-1")?, sb.machine("worker-2")?);
        let reset = |id| format!("POST /servers/{id}/actions/reset");
        let dropped = sb.cloud().inject(Fault::LostReply.on(&reset(lost.id())));
        let held = sb.cloud().inject(Fault::HangAfter.on(&reset(crashed.id())));
        for machine in [&lost, &crashed] {
            // Silent even after the reset, so that only the provider can tell that it happened.
            machine.partition();
        }
        dropped.arrived().await?;
        held.arrived().await?;
        sb.operator()?.restart().await?;

        for machine in [&lost, &crashed] {
            gives_reason(sb, machine.name(), "AwaitingReboot").await?;
            machine.heal();
        }
        for machine in [&lost, &crashed] {
            in_phase(sb, machine.name(), "Succeeded").await?;
            assert_eq!(sb.cloud().calls(&reset(machine.id())).len(), 1);
            assert_eq!(machine.power_log(), [Reset]);
        }
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn the_provider_id_picks_the_machine_and_a_doubtful_one_blocks() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (patient, bystander) = (sb.machine("worker-1")?, sb.machine("worker-2")?);
        let twin = NodeSpec::worker("twin").provider_id(&bystander.provider_id());
        let nameless = NodeSpec::worker("nameless").without_provider_id();
        let doubtful = [sb.add_node(twin).await?, sb.add_node(nameless).await?];
        doubtful.iter().chain([&patient]).for_each(|it| it.hang());
        sb.wait_for_condition("node", "worker-1", "Ready", "Unknown")
            .await?;
        let misleading = json!({"status": {"nodeInfo": {"machineID": bystander.id().to_string()}}});
        let misleading = misleading.to_string();
        sb.kubectl(&[
            "patch",
            "node",
            "worker-1",
            "--subresource=status",
            "-p",
            &misleading,
        ])
        .await?;
        sb.apply(side_by_side(json!({}))).await?;

        let message = gives_reason(sb, "twin", "ProviderIdUnusable").await?;
        assert!(message.contains("worker-2"), "{message}");
        gives_reason(sb, "nameless", "ProviderIdUnusable").await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(patient.power_log(), [Reset]);
        assert_eq!(sb.cloud().calls("WRITE").len(), 1);
        Ok(())
    };
    Sandbox::builder().workers(2).run(test).await
}

#[tokio::test]
async fn a_spent_api_allowance_means_waiting_and_never_escalating() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({"repair": {"rebootTimeout": "1s"}}))).await?;
        let calls = || sb.cloud().calls("*").len();
        let idle = calls();
        let machine = sb.machine("worker-1")?;
        consistently(
            Duration::from_secs(2),
            "an idle set makes almost no call",
            async || Ok(calls() <= idle + 1),
        )
        .await?;

        let spent = sb.cloud().inject(Fault::RateLimited.on("WRITE"));
        machine.hang();
        gives_reason(sb, "worker-1", "ProviderThrottled").await?;
        consistently(
            Duration::from_secs(3),
            "the step stays Reboot",
            async || {
                let repair = repairs_of(sb, "worker-1").await?.remove(0);
                ensure!(condition(&repair, "Succeeded")["status"] == "Unknown");
                Ok(repair["status"]["step"] == "Reboot")
            },
        )
        .await?;
        let refused = sb.cloud().calls("WRITE");
        for pair in refused.windows(2) {
            assert!(
                pair[1].at - pair[0].at >= Duration::from_secs(1),
                "{refused:?}"
            );
        }

        sb.patch(
            "nodeset",
            "workers",
            json!({"spec": {"repair": {"rebootTimeout": "60s"}}}),
        )
        .await?;
        spent.clear();
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(machine.power_log(), [Reset]);
        assert!(sb.cloud().launches().is_empty());
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}
