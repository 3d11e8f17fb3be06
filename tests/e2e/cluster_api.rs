//! Cluster API, whose controllers are simulated. Its only fence is the deletion of a Machine.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction::Delete;
use noderepair_sandbox::{
    ClusterApi, Fault, Sandbox, Workload, condition, consistently, eventually, has_taint,
};
use serde_json::{Value, json};

use crate::cli;
use crate::drain::{ask, side_by_side};
use crate::support::{
    REBOOT_PODS, apply_ready, bind_local_volume, delete_repair, gives_reason, in_phase, merge,
    says, store_secret,
};

fn set(provider: Value) -> Value {
    let mut set = side_by_side(json!({"repair": {"softReboot": "Pod"}}));
    merge(
        &mut set["spec"],
        json!({"provider": {"hetzner": null, "clusterApi": provider}, "template": null}),
    );
    set
}

async fn beside(model: &ClusterApi, test: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        outcome = test => outcome,
        never = model.run() => match never {},
    }
}

#[tokio::test]
async fn a_dead_nodes_pods_are_released_only_once_its_machine_is_gone() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (model, operator) = (ClusterApi::start(sb, "v1beta2").await?, sb.operator()?);
        beside(&model, async {
            apply_ready(sb, set(json!({}))).await?;
            cli::says(
                sb,
                "check --reboot-namespace=noderepair-reboot --reboot-image=simulated",
                0,
                &["each of its 3 nodes has a machine", "Cluster API"],
            )
            .await?;
            sb.apply(Workload::stateful_set("db", 1).prefer_node("worker-1"))
                .await?;
            assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
            let (dead, pod) = (sb.machine("worker-1")?, sb.get("pod", "db-0").await?);

            // Cluster API is replacing another Machine, which must not hold up a dead node's pods.
            let marked =
                json!({"status": {"conditions": [{"type": "OwnerRemediated", "status": "False"}]}});
            sb.patch("machine", "m-worker-3", marked).await?;
            model.set_stuck(true);
            let held = operator
                .proxy()
                .inject(Fault::HangAfter.on("DELETE /**/machines/*").times(1));
            dead.break_for_good();
            held.arrived().await?;
            operator.restart().await?;
            gives_reason(sb, "worker-1", "DeletingMachine").await?;
            consistently(Duration::from_secs(2), "no release", async || {
                ensure!(!has_taint(
                    &sb.get("node", "worker-1").await?,
                    "node.kubernetes.io/out-of-service"
                ));
                ensure!(sb.get("pod", "db-0").await?["metadata"]["uid"] == pod["metadata"]["uid"]);
                Ok(())
            })
            .await?;

            model.set_stuck(false);
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(condition(&repair, "Succeeded")["reason"], "Replaced");
            assert_ne!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
            assert_eq!(
                (dead.power_log(), model.machines().len()),
                (vec![Delete], 4)
            );
            assert_eq!(operator.proxy().calls("DELETE /**/machines/*").len(), 1);

            // A health check must not take the reboot for a failure.
            let skip = operator.proxy().inject(
                Fault::HangAfter
                    .on("PATCH /**/machines/m-worker-2")
                    .times(1),
            );
            let skips = async || {
                anyhow::Ok(
                    sb.get("machine", "m-worker-2")
                        .await?
                        .to_string()
                        .contains(r#"skip-remediation":"true"#),
                )
            };
            ask(sb, "worker-2", "Reboot").await?;
            skip.arrived().await?;
            assert!(skips().await? && sb.machine("worker-2")?.boots() == 1);
            skip.clear();
            in_phase(sb, "worker-2", "Succeeded").await?;
            assert!(!skips().await? && sb.machine("worker-2")?.boots() == 2);
            Ok(())
        })
        .await
    };
    Sandbox::builder()
        .workers(3)
        .operator_args(REBOOT_PODS)
        .run(test)
        .await
}

#[tokio::test]
async fn through_a_kubeconfig_a_machine_goes_only_past_every_guard_and_etcd_is_left_alone()
-> Result<()> {
    let test = async |sb: &Sandbox| {
        let (model, (management, kubeconfig)) =
            (ClusterApi::start(sb, "v1beta1").await?, sb.add_proxy()?);
        beside(&model, async {
            store_secret(sb, "management", json!({"kubeconfig": kubeconfig})).await?;
            let mut set = set(json!({"secretRef": {"name": "management"}, "namespace": "default"}));
            set["spec"]["selector"] =
                json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
            apply_ready(sb, set).await?;

            bind_local_volume(sb, "worker-1").await?;
            sb.patch(
                "machine",
                "m-worker-2",
                json!({"status": {"nodeRef": {"name": "other"}}}),
            )
            .await?;
            for (node, step, reason, words) in [
                ("worker-1", "Replace", "HoldsData", "local volumes"),
                (
                    "worker-2",
                    "Remove",
                    "ProviderIdUnusable",
                    "machine of node other",
                ),
                ("cp-1", "Remove", "GroupLimit", "KubeadmControlPlane"),
                (
                    "cp-2",
                    "PowerCycle",
                    "StepUnsupported",
                    "no control of power",
                ),
            ] {
                ask(sb, node, step).await?;
                says(sb, node, reason, words).await?;
                delete_repair(sb, node).await?;
            }
            assert!(management.calls("WRITE").is_empty());

            sb.patch(
                "machine",
                "m-worker-2",
                json!({"status": {"nodeRef": {"name": "worker-2"}}}),
            )
            .await?;
            ask(sb, "worker-2", "Remove").await?;
            in_phase(sb, "worker-2", "Succeeded").await?;
            assert_eq!(
                sb.get("machinedeployment", "workers").await?["spec"]["replicas"],
                1
            );
            assert!(sb.machine("worker-2")?.is_deleted() && !sb.machine("worker-1")?.is_deleted());

            ask(sb, "cp-3", "Replace").await?;
            eventually("only the successor is missing", async || {
                let repair = sb.get("noderepair", "cp-3").await?;
                Ok(["EtcdMemberRemoved", "MachineDeleted"]
                    .iter()
                    .all(|it| condition(&repair, it)["status"] == "True"))
            })
            .await?;
            assert_eq!(sb.etcd().wait_for_voters(2).await?, ["cp-1", "cp-2"]);
            let operator = sb.operator()?;
            assert!(
                !operator.log().contains("remove etcd member")
                    && operator.proxy().calls("* /**/machines/**").is_empty()
            );
            Ok(())
        })
        .await
    };
    Sandbox::builder()
        .control_plane(3)
        .workers(2)
        .run(test)
        .await
}
