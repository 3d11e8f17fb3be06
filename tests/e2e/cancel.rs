//! A repair that is called off takes back what it did, or finishes if it has committed.

use anyhow::Result;
use noderepair_sandbox::PowerAction::{Delete, PowerOff, PowerOn, Reboot};
use noderepair_sandbox::{Fault, Image, NodeSpec, Sandbox, Workload, eventually, has_taint};
use serde_json::json;

use crate::drain::{ask, is_undisturbed, pinned_by_budget, side_by_side};
use crate::replace::{join_tokens, launch};
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, manual, workers};

/// Deletes the node's repair in this phase, and checks that it leaves the Node as it was.
async fn delete_in_phase(sb: &Sandbox, node: &str, phase: &str) -> Result<()> {
    in_phase(sb, node, phase).await?;
    sb.delete("noderepair", node).await?;
    sb.wait_until_gone("noderepair", node).await?;
    assert!(
        is_restored(sb, node).await?,
        "patches are left from {phase}"
    );
    Ok(())
}

#[tokio::test]
async fn a_repair_deleted_in_any_phase_before_it_commits_is_undone() -> Result<()> {
    let test = async |sb: &Sandbox| {
        // Only a custom condition counts, so that no Health repair follows the deleted ones.
        let conditions = json!([{"type": "KernelDeadlock", "statuses": ["True"], "for": "1h"}]);
        let set = json!({"health": {"conditions": conditions, "stableFor": "1h"}});
        apply_ready(sb, side_by_side(set)).await?;
        let (node, machine) = ("worker-1", sb.machine("worker-1")?);

        sb.apply(manual(node, json!({"steps": ["Replace"], "dryRun": true})))
            .await?;
        delete_in_phase(sb, node, "Planned").await?;

        let hold = |reason| json!({"metadata": {"annotations": {"noderepair.dev/hold": reason}}});
        sb.patch("node", node, hold(Some("maintenance"))).await?;
        ask(sb, node, "Reboot").await?;
        delete_in_phase(sb, node, "Pending").await?;
        sb.patch("node", node, hold(None)).await?;

        let app = pinned_by_budget(sb, node).await?;
        ask(sb, node, "Remove").await?;
        gives_reason(sb, node, "BudgetExhausted").await?;
        delete_in_phase(sb, node, "Draining").await?;
        sb.delete("pdb", &app).await?;

        ask(sb, node, "Drain").await?;
        delete_in_phase(sb, node, "Drained").await?;

        sb.cloud().set_image("ubuntu-24.04", Image::NeverJoins);
        ask(sb, node, "Replace").await?;
        let surplus = launch(sb, 0).await?.machine;
        delete_in_phase(sb, node, "Replacing").await?;
        assert!(surplus.is_deleted());
        assert!(join_tokens(sb).await?.is_empty());
        assert_eq!(machine.power_log(), []);

        ask(sb, node, "Reboot").await?;
        gives_reason(sb, node, "Stabilizing").await?;
        delete_in_phase(sb, node, "Rebooting").await?;
        assert_eq!(machine.power_log(), [Reboot]);

        // A volume that will not detach keeps the repair in Fencing, with the machine off.
        sb.apply(Workload::stateful_set_with_volumes("db", 1).require_node("worker-2"))
            .await?;
        sb.wait_for_pods("db", 1).await?;
        let fenced = sb.machine("worker-2")?;
        fenced.set_detach_stalled(true);
        fenced.hang();
        sb.wait_for_condition("node", "worker-2", "Ready", "Unknown")
            .await?;
        ask(sb, "worker-2", "PowerCycle").await?;
        gives_reason(sb, "worker-2", "DetachingVolumes").await?;
        assert!(has_taint(
            &sb.get("node", "worker-2").await?,
            "node.kubernetes.io/out-of-service"
        ));
        delete_in_phase(sb, "worker-2", "Fencing").await?;
        sb.wait_for_condition("node", "worker-2", "Ready", "True")
            .await?;
        assert_eq!(fenced.power_log(), [PowerOff, PowerOn]);

        let impatient = json!({"spec": {"repair": {"rebootTimeout": "1s"}}});
        sb.patch("nodeset", "workers", impatient).await?;
        sb.machine("worker-3")?
            .set_lasting_condition("KernelDeadlock", "True");
        sb.wait_for_condition("node", "worker-3", "KernelDeadlock", "True")
            .await?;
        ask(sb, "worker-3", "Reboot").await?;
        delete_in_phase(sb, "worker-3", "Failed").await?;
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_repair_deleted_in_any_phase_after_it_commits_finishes() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        for (node, phase, call) in [
            ("worker-1", "Fencing", "POST /servers/*/actions/poweroff"),
            ("worker-2", "CleaningUp", "DELETE /servers/*"),
        ] {
            let refusal = sb.cloud().inject(Fault::Error(423, "locked").on(call));
            ask(sb, node, "Remove").await?;
            refusal.arrived().await?;
            in_phase(sb, node, phase).await?;
            sb.delete("noderepair", node).await?;
            refusal.clear();
            sb.wait_until_gone("noderepair", node).await?;
            assert_eq!(sb.machine(node)?.power_log(), [PowerOff, Delete]);
            assert!(sb.find("node", node).await?.is_none());
        }

        ask(sb, "worker-4", "Reboot").await?;
        delete_in_phase(sb, "worker-4", "Succeeded").await?;
        assert_eq!(sb.machine("worker-4")?.power_log(), [Reboot]);

        sb.cloud().set_image("ubuntu-24.04", Image::NeverReady);
        ask(sb, "worker-3", "Replace").await?;
        let new = launch(sb, 0).await?.machine;
        sb.machine("worker-3")?.break_for_good();
        sb.wait_until_gone("node", "worker-3").await?;
        in_phase(sb, "worker-3", "Replacing").await?;
        sb.delete("noderepair", "worker-3").await?;
        new.clear_condition("Ready");
        sb.wait_until_gone("noderepair", "worker-3").await?;
        assert!(is_restored(sb, new.name()).await?);
        assert_eq!(sb.cloud().machines().len(), 2);
        assert!(sb.list("noderepairs").await?.is_empty());
        Ok(())
    };
    Sandbox::builder().workers(4).run(test).await
}

#[tokio::test]
async fn a_node_that_recovers_is_kept_and_its_surplus_replacement_taken_back() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({"repair": {"steps": ["Replace"]}}))).await?;
        for (index, (node, image, waiting)) in [
            ("worker-1", Image::NeverJoins, "AwaitingJoin"),
            ("worker-2", Image::Working, "PodBlocksDrain"),
        ]
        .into_iter()
        .enumerate()
        {
            sb.apply(Workload::bare_pod(node).require_node(node))
                .await?;
            sb.wait_for_pods(node, 1).await?;
            let (pod, machine) = (sb.get("pod", node).await?, sb.machine(node)?);
            sb.cloud().set_image("ubuntu-24.04", image);
            machine.set_condition("Ready", "False");
            gives_reason(sb, node, waiting).await?;

            machine.clear_condition("Ready");
            in_phase(sb, node, "Cancelled").await?;
            assert!(launch(sb, index).await?.machine.is_deleted());
            assert_eq!(sb.list("nodes").await?.len(), 3);
            assert_eq!(machine.power_log(), []);
            assert!(is_restored(sb, node).await?);
            assert!(is_undisturbed(sb, &pod).await?);
            assert!(join_tokens(sb).await?.is_empty());
        }
        // The one that had joined left by a full Remove.
        assert_eq!(launch(sb, 1).await?.machine.power_log(), [PowerOff, Delete]);
        assert_eq!(sb.cloud().launches().len(), 2);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_successor_of_the_same_name_is_never_touched() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        sb.apply(Workload::bare_pod("blocker").require_node("worker-1"))
            .await?;
        sb.wait_for_pods("blocker", 1).await?;
        ask(sb, "worker-1", "Remove").await?;
        gives_reason(sb, "worker-1", "PodBlocksDrain").await?;
        let refusal = Fault::Error(423, "locked").on("POST /servers/*/actions/poweroff");
        let refusal = sb.cloud().inject(refusal);
        ask(sb, "worker-2", "Remove").await?;
        refusal.arrived().await?;

        sb.operator()?.kill();
        refusal.clear();
        let mut successors = Vec::new();
        for node in ["worker-1", "worker-2"] {
            sb.cloud().delete_server(node)?;
            sb.delete("node", node).await?;
            let machine = sb.add_node(NodeSpec::worker(node)).await?;
            sb.apply(Workload::bare_pod(node).require_node(node))
                .await?;
            sb.wait_for_pods(node, 1).await?;
            successors.push((machine, sb.get("pod", node).await?));
        }
        sb.operator()?.start().await?;

        in_phase(sb, "worker-1", "Cancelled").await?;
        in_phase(sb, "worker-2", "Succeeded").await?;
        for (machine, pod) in successors {
            assert_eq!(machine.power_log(), []);
            assert!(is_restored(sb, machine.name()).await?);
            assert!(is_undisturbed(sb, &pod).await?);
        }
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

/// Runs `remove` while a Health repair drains one node and a Replace drains another.
async fn leaves_every_node_in_service(
    remove: impl AsyncFnOnce(&Sandbox) -> Result<()>,
) -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        for node in ["worker-1", "worker-2"] {
            sb.apply(Workload::bare_pod(node).require_node(node))
                .await?;
            sb.wait_for_pods(node, 1).await?;
        }
        sb.machine("worker-1")?.set_condition("Ready", "False");
        ask(sb, "worker-2", "Replace").await?;
        gives_reason(sb, "worker-1", "PodBlocksDrain").await?;
        gives_reason(sb, "worker-2", "PodBlocksDrain").await?;

        remove(sb).await?;
        let machines = sb.cloud().machines();
        assert_eq!(machines.len(), 4);
        for machine in machines {
            let node = machine.name();
            eventually(&format!("{node} is restored"), async || {
                is_restored(sb, node).await
            })
            .await?;
            assert_eq!(machine.power_log(), []);
        }
        assert!(sb.operator()?.is_running());
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn deleting_the_set_retires_nothing_and_leaves_no_cordon() -> Result<()> {
    leaves_every_node_in_service(async |sb| {
        sb.delete("nodeset", "workers").await?;
        in_phase(sb, "worker-1", "Cancelled").await?;
        in_phase(sb, "worker-2", "Cancelled").await?;
        assert_eq!(sb.list("noderepairs").await?.len(), 2);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deleting_the_crds_retires_nothing_and_leaves_no_cordon() -> Result<()> {
    leaves_every_node_in_service(async |sb| {
        for crd in ["noderepairs.noderepair.dev", "nodesets.noderepair.dev"] {
            sb.delete("crd", crd).await?;
            sb.wait_until_gone("crd", crd).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_repair_whose_cordon_is_refused_can_still_be_deleted() -> Result<()> {
    Sandbox::builder()
        .workers(1)
        .run(async |sb| {
            let refusal = noderepair_sandbox::Fault::Error(403, "Forbidden");
            let cordon = (sb.operator()?.proxy()).inject(refusal.on("PATCH /api/v1/nodes/*"));
            let drain = crate::support::manual("worker-1", json!({"steps": ["Drain"]}));
            sb.apply(drain).await?;
            cordon.arrived().await?;
            sb.delete("noderepair", "worker-1").await?;
            sb.wait_until_gone("noderepair", "worker-1").await
        })
        .await
}
