//! The ways in which clusters lay out their control plane, and records of nodes that are lost.

use anyhow::Result;
use noderepair_sandbox::{Sandbox, condition};
use serde_json::{Value, json};

use super::{CONFIG, cluster_status, last_launched, on_request, request, succeeds, withdraw};
use crate::support::{apply_ready, gives_reason, manual};

const LEGACY_STATUS: &str = "\
typemeta: {kind: ClusterStatus, apiversion: kubeadm.k8s.io/v1beta2}
apiendpoints:
  cp-1: {advertiseaddress: 192.0.2.1, bindport: 6443}
  cp-4: {advertiseaddress: 192.0.2.4, bindport: 6443}
apiEndpoints:
  cp-2: {advertiseAddress: 192.0.2.2, bindPort: 6443}
unknownKey: kept
";

#[tokio::test]
#[ignore = "needs the address ::1; .ci/run runs it"]
async fn old_masters_etcd_only_nodes_and_ipv6_members_all_leave_etcd() -> Result<()> {
    // Only its address can match cp-3 to its member.
    let builder = Sandbox::builder()
        .control_plane(5)
        .ipv6_member("cp-3")
        .member_name("cp-3", "third");
    builder
        .run(async |sb| {
            for (node, role) in [("cp-4", "master"), ("cp-5", "etcd")] {
                let labels = json!({
                    "node-role.kubernetes.io/control-plane": null,
                    format!("node-role.kubernetes.io/{role}"): "",
                });
                sb.patch("node", node, json!({"metadata": {"labels": labels}}))
                    .await?;
            }
            apply_ready(sb, on_request()).await?;
            // A healthy member leaves only if all answer, so the first two also dial the third.
            for (node, name) in [("cp-5", "cp-5"), ("cp-4", "cp-4"), ("cp-3", "third")] {
                let member = sb.etcd().member(name).await?;
                if name != node {
                    // An address alone claims only a member that is dead.
                    sb.machine(node)?.break_for_good();
                }
                request(sb, node, "Remove").await?;
                let repair = succeeds(sb, node).await?;
                assert_eq!(
                    repair["status"]["target"]["etcdMemberID"],
                    format!("{:x}", member.id)
                );
            }
            assert_eq!(sb.etcd().wait_for_voters(2).await?, ["cp-1", "cp-2"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_external_etcd_keeps_its_members_and_the_last_api_server_stays() -> Result<()> {
    Sandbox::builder()
        .control_plane(1)
        .external_etcd()
        .run(async |sb| {
            apply_ready(sb, on_request()).await?;
            let members = sb.etcd().members().await?;
            request(sb, "cp-1", "Remove").await?;
            gives_reason(sb, "cp-1", "LastControlPlane").await?;
            withdraw(sb, "cp-1").await?;

            request(sb, "cp-1", "Replace").await?;
            let repair = succeeds(sb, "cp-1").await?;
            assert!(repair["status"]["target"]["etcdMemberID"].is_null());
            assert_eq!(sb.etcd().members().await?, members);
            let servers = sb
                .select("nodes", "node-role.kubernetes.io/control-plane")
                .await?;
            assert_eq!(servers.len(), 1);
            assert_eq!(servers[0]["metadata"]["name"], last_launched(sb)?);
            Ok(())
        })
        .await
}

/// Loses a machine and its Node, and has the operator purge what is left, with no set.
async fn purge(sb: &Sandbox, node: &str, status: &str) -> Result<Value> {
    sb.patch(
        "configmap",
        CONFIG,
        json!({"data": {"ClusterStatus": status}}),
    )
    .await?;
    sb.cloud().delete_server(node)?;
    sb.delete("node", node).await?;
    sb.apply(manual(
        node,
        json!({"steps": ["Remove"], "assumePoweredOff": true}),
    ))
    .await?;
    succeeds(sb, node).await
}

#[tokio::test]
async fn a_vanished_nodes_member_is_purged_whatever_form_cluster_status_has() -> Result<()> {
    Sandbox::builder()
        .control_plane(4)
        .run(async |sb| {
            purge(sb, "cp-4", LEGACY_STATUS).await?;
            assert_eq!(
                sb.etcd().wait_for_voters(3).await?,
                ["cp-1", "cp-2", "cp-3"]
            );
            let status = cluster_status(sb).await?.replace('"', "");
            for kept in [
                "cp-1:",
                "cp-2:",
                "advertiseAddress: 192.0.2.1",
                "kind: ClusterStatus",
                "apiVersion:",
                "unknownKey: kept",
            ] {
                assert!(status.contains(kept), "{kept} is not in {status}");
            }
            for gone in ["cp-4", "typemeta", "apiendpoints"] {
                assert!(!status.contains(gone), "{gone} is in {status}");
            }

            let unparsable = "apiEndpoints: {cp-3: [";
            let repair = purge(sb, "cp-3", unparsable).await?;
            assert_eq!(condition(&repair, "ClusterStatusPruned")["status"], "False");
            assert_eq!(cluster_status(sb).await?, unparsable);
            assert_eq!(sb.etcd().wait_for_voters(2).await?, ["cp-1", "cp-2"]);
            Ok(())
        })
        .await
}
