//! Storage nodes, with a simulated Rook and a model of Ceph.

use std::time::Duration;

use anyhow::{Context, Result};
use noderepair_sandbox::{
    Fault, Machine, NodeSpec, Rook, Sandbox, ToolboxFault, condition, consistently, eventually,
};
use serde_json::{Value, json};

use crate::support::{
    apply_ready, delete_repair, gives_reason, in_phase, manual, merge, repairs_of, says, workers,
};

/// One OSD on each worker, from osd.0 on worker-1, and the toolbox on the last.
async fn rook_on(sb: &Sandbox, nodes: usize) -> Result<Rook<'_>> {
    let rook = Rook::with_model(sb).await?;
    for index in 1..=nodes {
        rook.add_osd(&format!("worker-{index}")).await?;
    }
    rook.add_toolbox(&format!("worker-{nodes}")).await?;
    Ok(rook)
}

/// A set that purges, and that opens no repair of its own.
async fn purging_set(sb: &Sandbox, changes: Value) -> Result<()> {
    let mut spec = json!({
        "cleanup": {"ceph": "Purge"},
        "health": {"conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": "1h"}]},
    });
    merge(&mut spec, changes);
    apply_ready(sb, workers(spec)).await
}

/// Breaks worker-1, and asks for a step once it is unreachable. Its OSDs run until it is fenced.
async fn lose_first(sb: &Sandbox, step: &str) -> Result<Machine> {
    let machine = sb.machine("worker-1")?;
    machine.break_for_good();
    sb.wait_for_condition("node", "worker-1", "Ready", "Unknown")
        .await?;
    ask(sb, "worker-1", step).await?;
    Ok(machine)
}

async fn ask(sb: &Sandbox, node: &str, step: &str) -> Result<()> {
    sb.apply(manual(node, json!({"steps": [step]}))).await
}

/// Binds a claim of Rook's to a disk of the node, for which its machine would be kept.
async fn bind_locally(sb: &Sandbox, claim: &str, node: &str) -> Result<()> {
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    sb.apply(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": claim},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/dev/sdb"},
            "claimRef": {"namespace": "rook-ceph", "name": claim},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        },
    }))
    .await
}

async fn asked_again(rook: &Rook<'_>, command: &str) -> Result<()> {
    let before = rook.commands(command).len();
    eventually("Ceph to be asked again", async || {
        Ok(rook.commands(command).len() > before)
    })
    .await
}

#[tokio::test]
async fn a_host_that_only_reboots_loses_no_osd() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = rook_on(sb, 4).await?;
            apply_ready(sb, workers(json!({"cleanup": {"ceph": "Purge"}}))).await?;
            sb.machine("worker-1")?.hang();

            in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(sb.machine("worker-1")?.boots(), 2);
            assert!(rook.commands("osd out").is_empty() && rook.commands("osd purge").is_empty());
            assert!(rook.is_deployed(0).await?);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_last_copy_is_never_purged_whatever_the_toolbox_does() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = rook_on(sb, 4).await?;
            rook.set_recovery_stalled(true)?;
            purging_set(sb, json!({})).await?;
            let machine = lose_first(sb, "Remove").await?;
            says(
                sb,
                "worker-1",
                "CephNotSafeToDestroy",
                "does not call osd.0 safe",
            )
            .await?;

            for (fault, words) in [
                (ToolboxFault::Garbage, "not the expected JSON"),
                (ToolboxFault::Disconnect, "closed before the command ended"),
                (ToolboxFault::Flood, "exceeds 16 MiB"),
                (ToolboxFault::Hang, "no answer within"),
            ] {
                rook.inject("osd safe-to-destroy", fault);
                says(sb, "worker-1", "CephUnavailable", words).await?;
            }
            assert!(rook.commands("osd purge").is_empty());
            assert!(!machine.is_on() && !machine.is_deleted());
            assert!(rook.is_deployed(0).await?);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_interrupted_purge_of_three_osds_is_finished() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = rook_on(sb, 4).await?;
            rook.add_osd("worker-1").await?;
            rook.add_osd("worker-1").await?;
            bind_locally(sb, "set1-data-0", "worker-1").await?;
            // The first is the one whose Deployment is deleted just before the restart.
            rook.put_on_claims(0).await?;
            rook.put_on_claims(1).await?;
            eventually("the claim to be bound", async || {
                let volume = sb.get("persistentvolume", "set1-data-0").await?;
                Ok(volume["status"]["phase"] == "Bound")
            })
            .await?;
            purging_set(sb, json!({})).await?;
            let operator = sb.operator()?;
            let held = operator
                .proxy()
                .inject(Fault::HangAfter.on("DELETE /**/deployments/*").times(1));
            let machine = lose_first(sb, "Remove").await?;
            held.arrived().await?;
            operator.restart().await?;

            in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(
                rook.commands("osd purge"),
                ["osd purge 0", "osd purge 4", "osd purge 5"]
            );
            assert_eq!(
                sb.select("deployments", "app=rook-ceph-osd").await?.len(),
                3
            );
            assert_eq!(
                rook.crush_hosts().await?,
                ["worker-2", "worker-3", "worker-4"]
            );
            assert_eq!(
                rook.storage_nodes().await?,
                ["worker-2", "worker-3", "worker-4"]
            );
            let claims = sb
                .select("persistentvolumeclaims", "ceph.rook.io/DeviceSet=set1")
                .await?;
            let names: Vec<_> = claims
                .iter()
                .map(|it| it["metadata"]["name"].clone())
                .collect();
            assert_eq!(names, ["set1-data-1", "set1-wal-1"]);
            assert_eq!(
                sb.select("jobs", "app=rook-ceph-osd-prepare").await?.len(),
                1
            );
            assert!(machine.is_deleted());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_osd_without_a_deployment_is_purged_once_down_and_the_node_list_can_be_kept()
-> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = rook_on(sb, 4).await?;
            let orphan = rook.add_osd("worker-1").await?;
            rook.keep_running(orphan, true);
            sb.delete("deployment", "rook-ceph/rook-ceph-osd-4").await?;
            purging_set(sb, json!({"cleanup": {"cephClusterNodes": "Keep"}})).await?;
            lose_first(sb, "Remove").await?;
            says(
                sb,
                "worker-1",
                "CephNotSafeToDestroy",
                "still sees osd.4 up",
            )
            .await?;
            assert!(rook.commands("osd out").is_empty());

            rook.keep_running(orphan, false);
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(repair["status"]["target"]["osds"][1]["id"], orphan);
            assert_eq!(rook.osd_ids().await?, [1, 2, 3]);
            assert_eq!(rook.storage_nodes().await?.len(), 4);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_second_monitor_waits_until_the_first_has_failed_over() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = Rook::with_model(sb).await?;
            for (name, node) in [("a", "worker-1"), ("b", "worker-2"), ("c", "worker-3")] {
                rook.add_monitor(name, node).await?;
            }
            rook.add_toolbox("worker-4").await?;
            purging_set(sb, json!({})).await?;
            // Every Node stays Ready.
            sb.patch(
                "deployment",
                "rook-ceph/rook-ceph-mon-a",
                json!({"spec": {"replicas": 0}}),
            )
            .await?;
            sb.wait_for_pods("rook-ceph-mon", 2).await?;
            ask(sb, "worker-2", "Reboot").await?;
            says(sb, "worker-2", "CephNotOkToStop", "mon.a is out of quorum").await?;

            rook.add_monitor("d", "worker-4").await?;
            says(sb, "worker-2", "CephNotOkToStop", "2 of 4 monitors").await?;
            assert_eq!(sb.machine("worker-2")?.boots(), 1);
            assert!(sb.operator()?.proxy().calls("POST /**/eviction").is_empty());

            rook.remove_monitor("a").await?;
            in_phase(sb, "worker-2", "Succeeded").await?;
            assert!(!rook.commands("mon ok-to-stop b").is_empty());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_live_node_waits_for_an_osd_whose_loss_ceph_has_not_noticed() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let rook = rook_on(sb, 3).await?;
            let scale = async |replicas: u32| {
                sb.patch(
                    "deployment",
                    "rook-ceph/rook-ceph-osd-1",
                    json!({"spec": {"replicas": replicas}}),
                )
                .await
            };
            rook.set_lagging(true)?;
            scale(0).await?;
            sb.wait_for_pods("rook-ceph-osd", 2).await?;
            rook.ceph("osd ok-to-stop 0").await?;

            ask(sb, "worker-1", "Drain").await?;
            says(sb, "worker-1", "CephNotOkToStop", "counting osd.1 as down").await?;
            assert!(sb.operator()?.proxy().calls("POST /**/eviction").is_empty());
            scale(1).await?;
            in_phase(sb, "worker-1", "Drained").await?;

            // A rolling reboot passes over a host that Ceph cannot spare, and comes back to it.
            let roll = json!({"maintenance": {"reboot": "k1"}});
            delete_repair(sb, "worker-1").await?;
            scale(0).await?;
            sb.wait_for_pods("rook-ceph-osd", 2).await?;
            sb.add_node(NodeSpec::new("worker-4").label("pool", "workers"))
                .await?;
            apply_ready(sb, workers(roll)).await?;
            gives_reason(sb, "worker-1", "CephNotOkToStop").await?;
            in_phase(sb, "worker-4", "Succeeded").await?;
            assert_eq!(sb.machine("worker-1")?.boots(), 1);
            scale(1).await?;
            in_phase(sb, "worker-1", "Succeeded").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn by_default_a_machine_with_osds_is_fenced_and_kept() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = rook_on(sb, 4).await?;
            rook.put_on_claims(0).await?;
            purging_set(sb, json!({"cleanup": null})).await?;
            let machine = lose_first(sb, "Remove").await?;

            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            let message = condition(&repair, "Succeeded")["message"].to_string();
            assert!(message.contains("cleanup.ceph is Keep"), "{message}");
            assert!(!machine.is_on() && !machine.is_deleted());
            assert_eq!(rook.osd(0).await?["in"], 1);
            assert!(
                sb.operator()?
                    .proxy()
                    .calls("DELETE /**/persistentvolumeclaims/*")
                    .is_empty()
            );
            assert!(rook.is_deployed(0).await?);
            assert_eq!(rook.storage_nodes().await?.len(), 4);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_is_kept_for_an_osd_that_only_ceph_knows_of_or_could_rule_out() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = rook_on(sb, 4).await?;
            sb.delete("deployment", "rook-ceph/rook-ceph-osd-0").await?;
            purging_set(sb, json!({"cleanup": null})).await?;
            let machine = lose_first(sb, "Remove").await?;

            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            let message = condition(&repair, "MachineKept")["message"].to_string();
            assert!(message.contains("Ceph OSDs 0"), "{message}");
            assert!(!machine.is_deleted());

            // To Kubernetes, this node now looks like one that never had an OSD.
            sb.delete("deployment", "rook-ceph/rook-ceph-osd-1").await?;
            rook.inject("osd", ToolboxFault::Garbage);
            let spec = json!({"steps": ["Remove"], "cleanup": {"ceph": "Purge"}});
            sb.apply(manual("worker-2", spec)).await?;
            let repair = in_phase(sb, "worker-2", "Succeeded").await?;
            let message = condition(&repair, "MachineKept")["message"].to_string();
            assert!(message.contains("Ceph could not say"), "{message}");
            let machine = sb.machine("worker-2")?;
            assert!(!machine.is_on() && !machine.is_deleted());
            assert!(sb.find("node", "worker-2").await?.is_none());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_portable_osd_counts_for_stopping_but_is_not_purged() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let rook = Rook::with_model(sb).await?;
            rook.add_portable_osd("worker-1", "set1-data-0").await?;
            rook.add_osd("worker-2").await?;
            rook.add_toolbox("worker-3").await?;
            purging_set(sb, json!({})).await?;
            ask(sb, "worker-1", "Remove").await?;
            says(sb, "worker-1", "CephNotOkToStop", "osd.0 on worker-1").await?;

            rook.add_osd("worker-3").await?;
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert!(repair["status"]["target"]["osds"].is_null());
            assert!(sb.machine("worker-1")?.is_deleted());
            assert!(rook.commands("osd out").is_empty());
            sb.wait_for_pods("rook-ceph-osd", 3).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_number_that_has_gone_to_another_osd_is_left_alone() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = rook_on(sb, 4).await?;
            rook.set_recovery_stalled(true)?;
            purging_set(sb, json!({})).await?;
            lose_first(sb, "Remove").await?;
            says(
                sb,
                "worker-1",
                "CephNotSafeToDestroy",
                "does not call osd.0 safe",
            )
            .await?;

            sb.operator()?.kill();
            rook.set_recovery_stalled(false)?;
            rook.ceph("osd purge 0").await?;
            sb.delete("deployment", "rook-ceph/rook-ceph-osd-0").await?;
            assert_eq!(rook.add_osd("worker-2").await?, 0);
            let successor = rook.osd(0).await?;
            sb.operator()?.start().await?;

            in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(rook.osd(0).await?, successor);
            assert!(rook.is_deployed(0).await?);
            assert!(rook.commands("osd purge").is_empty());
            assert_eq!(
                rook.crush_hosts().await?,
                ["worker-2", "worker-3", "worker-4"]
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_missing_toolbox_blocks_a_live_node_and_a_purge_but_no_fence() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = Rook::with_model(sb).await?;
            for node in ["worker-1", "worker-2", "worker-3", "worker-4"] {
                rook.add_osd(node).await?;
            }
            purging_set(sb, json!({})).await?;
            ask(sb, "worker-1", "Remove").await?;
            says(sb, "worker-1", "CephToolboxMissing", "app=rook-ceph-tools").await?;
            assert!(sb.operator()?.proxy().calls("POST /**/eviction").is_empty());

            let machine = sb.machine("worker-1")?;
            machine.break_for_good();
            eventually("the fence", async || Ok(!machine.is_on())).await?;
            gives_reason(sb, "worker-1", "CephToolboxMissing").await?;
            consistently(Duration::from_secs(2), "the machine is kept", async || {
                Ok(!machine.is_deleted())
            })
            .await?;

            rook.add_toolbox("worker-4").await?;
            in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(rook.osd_ids().await?, [1, 2, 3]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_replacement_does_not_wait_for_ceph() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let rook = rook_on(sb, 3).await?;
            purging_set(sb, json!({})).await?;
            let machine = lose_first(sb, "Replace").await?;
            let replacement = eventually("the replacement to join", async || {
                let repairs = repairs_of(sb, "worker-1").await?;
                let repair = repairs.first().context("no repair yet")?;
                Ok(repair["status"]["launches"][0]["nodeName"]
                    .as_str()
                    .map(String::from))
            })
            .await?;
            asked_again(&rook, "osd safe-to-destroy").await?;
            assert!(rook.commands("osd purge").is_empty() && !machine.is_deleted());

            rook.add_osd(&replacement).await?;
            in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(rook.osd_ids().await?, [1, 2, 3]);
            assert!(machine.is_deleted());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn osds_under_a_custom_hostname_label_are_kept_or_purged_with_their_own_node() -> Result<()> {
    const LABEL: &str = "example.com/serial";
    let node =
        |index| NodeSpec::worker(format!("worker-{index}")).label(LABEL, &format!("sn.{index}"));
    (1..=5)
        .fold(Sandbox::builder(), |builder, index| {
            builder.node(node(index))
        })
        .run(async |sb| {
            let rook = Rook::with_model(sb).await?.hostname_label(LABEL);
            for index in 1..=5 {
                rook.add_osd(&format!("worker-{index}")).await?;
            }
            rook.add_toolbox("worker-5").await?;
            let limits = json!({"maxUnhealthy": "100%"});
            purging_set(sb, json!({"cleanup": null, "limits": limits})).await?;

            // Only the Node's label tells whose this OSD is.
            let osd = "rook-ceph/rook-ceph-osd-0";
            sb.patch("deployment", osd, json!({"spec": {"replicas": 0}}))
                .await?;
            sb.wait_for_pods("rook-ceph-osd", 4).await?;
            ask(sb, "worker-1", "Remove").await?;
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert!(!sb.machine("worker-1")?.is_deleted());
            assert_eq!(repair["status"]["target"]["osds"][0]["crushHost"], "sn-1");

            // Only Ceph tells whose this one is, and that the first is not worker-2's too.
            let osd = "rook-ceph/rook-ceph-osd-1";
            sb.patch("deployment", osd, json!({"spec": {"replicas": 0}}))
                .await?;
            sb.wait_for_pods("rook-ceph-osd", 3).await?;
            sb.patch(
                "node",
                "worker-2",
                json!({"metadata": {"labels": {LABEL: null}}}),
            )
            .await?;
            rook.ceph("osd out 0").await?;
            let spec = json!({"steps": ["Remove"], "cleanup": {"ceph": "Purge"}});
            sb.apply(manual("worker-2", spec)).await?;
            in_phase(sb, "worker-2", "Succeeded").await?;
            assert_eq!(rook.commands("osd purge"), ["osd purge 1"]);
            assert!(!rook.is_deployed(1).await? && sb.machine("worker-2")?.is_deleted());
            assert_eq!(rook.crush_hosts().await?, ["sn-1", "sn-3", "sn-4", "sn-5"]);
            assert_eq!(
                rook.storage_nodes().await?,
                ["sn.1", "sn.3", "sn.4", "sn.5"]
            );
            Ok(())
        })
        .await
}
