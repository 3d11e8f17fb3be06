use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::{
    PowerAction, Workload, budget_min_available, condition, consistently, eventually, local_volume,
};
use serde_json::json;

use crate::bare;

#[tokio::test]
async fn a_deployment_runs_and_moves_when_its_node_is_drained() -> Result<()> {
    bare()
        .workers(2)
        .run(async |sandbox| {
            sandbox
                .apply(Workload::deployment("web", 3).prefer_node("worker-1"))
                .await?;
            sandbox.apply(budget_min_available("web", 0)).await?;
            sandbox.apply(local_volume("disk", "worker-2")).await?;
            sandbox
                .apply(Workload::bare_pod("cache").claim("disk"))
                .await?;
            assert_eq!(sandbox.wait_for_pods("web", 3).await?, ["worker-1"; 3]);
            assert_eq!(sandbox.wait_for_pods("cache", 1).await?, ["worker-2"]);

            sandbox.kubectl(&["drain", "worker-1"]).await?;
            assert_eq!(sandbox.wait_for_pods("web", 3).await?, ["worker-2"; 3]);

            let refusal = sandbox
                .apply(budget_min_available("web", -1))
                .await
                .unwrap_err();
            assert!(
                refusal.to_string().contains("spec.minAvailable"),
                "{refusal}"
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_hung_machine_goes_unknown_and_only_a_reset_cures_it() -> Result<()> {
    bare()
        .workers(2)
        .run(async |sandbox| {
            let machine = sandbox.machine("worker-1")?;
            machine.set_condition("KernelDeadlock", "True");
            sandbox
                .wait_for_condition("node", "worker-1", "KernelDeadlock", "True")
                .await?;
            let first_boot = machine.boot_id();
            machine.hang();
            sandbox
                .wait_for_condition("node", "worker-1", "Ready", "Unknown")
                .await?;

            machine.power(PowerAction::Reboot);
            assert_eq!(machine.boot_id(), first_boot);
            machine.power(PowerAction::Reset);
            assert_ne!(machine.boot_id(), first_boot);
            let node = sandbox
                .wait_for(
                    "node",
                    "worker-1",
                    "/status/nodeInfo/bootID",
                    machine.boot_id(),
                )
                .await?;
            assert_eq!(condition(&node, "Ready")["status"], "True");
            assert_eq!(condition(&node, "KernelDeadlock")["status"], "False");

            sandbox.delete("node", "worker-1").await?;
            consistently(
                Duration::from_secs(2),
                "the Node stays deleted",
                async || Ok(sandbox.find("node", "worker-1").await?.is_none()),
            )
            .await?;
            machine.power(PowerAction::Reboot);
            sandbox
                .wait_for_condition("node", "worker-1", "Ready", "True")
                .await
                .map(drop)
        })
        .await
}

#[tokio::test]
async fn a_volume_follows_its_pod_once_it_has_detached() -> Result<()> {
    bare()
        .workers(2)
        .run(async |sandbox| {
            sandbox
                .apply(Workload::stateful_set_with_volumes("db", 1).prefer_node("worker-1"))
                .await?;
            assert_eq!(sandbox.wait_for_pods("db", 1).await?, ["worker-1"]);
            let attachments = sandbox.list("volumeattachments").await?;
            assert_eq!(attachments[0]["status"]["attached"], true);

            let machine = sandbox.machine("worker-1")?;
            machine.set_detach_stalled(true);
            sandbox
                .patch("node", "worker-1", json!({"spec": {"unschedulable": true}}))
                .await?;
            sandbox.delete("pod", "db-0").await?;
            sandbox
                .wait_for("pod", "db-0", "/spec/nodeName", "worker-2")
                .await?;
            consistently(
                Duration::from_secs(2),
                "the pod waits for its volume",
                async || Ok(sandbox.ready_pod_nodes("db").await?.is_empty()),
            )
            .await?;

            machine.set_detach_stalled(false);
            assert_eq!(sandbox.wait_for_pods("db", 1).await?, ["worker-2"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_healthy_node_stays_ready_when_its_heartbeats_are_late() -> Result<()> {
    bare()
        .workers(2)
        .run(async |sandbox| {
            // Refusing every renewal stands in for a computer too busy to deliver them.
            sandbox.apply(REFUSE_LEASES).await?;
            sandbox.machine("worker-2")?.partition();
            let before = sandbox.get("node", "worker-1").await?;
            sandbox
                .wait_for_condition("node", "worker-2", "Ready", "Unknown")
                .await?;
            eventually("the controller manager tries to mark it", async || {
                let log =
                    std::fs::read_to_string(sandbox.folder().join("kube-controller-manager.log"))?;
                Ok(log.contains("heartbeat is only late"))
            })
            .await?;
            let after = sandbox.get("node", "worker-1").await?;
            assert_eq!(condition(&after, "Ready"), condition(&before, "Ready"));

            sandbox.machine("worker-2")?.heal();
            sandbox
                .wait_for_condition("node", "worker-2", "Ready", "True")
                .await
                .map(drop)
        })
        .await
}

const REFUSE_LEASES: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse-leases}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [UPDATE]}
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse-leases}
spec: {policyName: refuse-leases, validationActions: [Deny]}
"#;

#[tokio::test]
async fn the_cluster_carries_on_after_its_api_server_restarts() -> Result<()> {
    bare()
        .workers(1)
        .run(async |sandbox| {
            sandbox.stop_api_server();
            ensure!(
                sandbox.list("nodes").await.is_err(),
                "the API server still answers"
            );
            sandbox.start_api_server().await?;
            sandbox.apply(Workload::deployment("web", 1)).await?;
            sandbox.wait_for_pods("web", 1).await.map(drop)
        })
        .await
}
