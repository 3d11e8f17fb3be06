//! Control-plane machines and their etcd members.

use anyhow::Result;
use noderepair_sandbox::{PowerAction, eventually};
use serde_json::json;

use crate::bare;

#[tokio::test]
async fn members_follow_their_machines_and_the_api_server_carries_on() -> Result<()> {
    let builder = bare().control_plane(3).ipv6_member("cp-2");
    builder
        .run(async |sb| {
            let etcd = sb.etcd();
            assert_eq!(etcd.wait_for_voters(3).await?, ["cp-1", "cp-2", "cp-3"]);
            assert_eq!(etcd.member("cp-2").await?.peer_url, "https://[::1]:2380");
            sb.wait_for("pod", "kube-system/etcd-cp-2", "/status/phase", "Running")
                .await?;
            let writer = etcd.start_writer().await?;

            etcd.move_leader("cp-1").await?;
            sb.machine("cp-1")?.hang();
            eventually("another member leads", async || {
                Ok(etcd.leader().await?.name != "cp-1")
            })
            .await?;
            sb.wait_for_condition("node", "cp-1", "Ready", "Unknown")
                .await?;
            sb.machine("cp-1")?.power(PowerAction::Reset);
            etcd.wait_for_voters(3).await?;

            let dual_stack = sb.machine("cp-2")?;
            dual_stack.stop_kubelet();
            sb.wait_for_condition("node", "cp-2", "Ready", "Unknown")
                .await?;
            etcd.wait_for_voters(3).await?;
            dual_stack.power(PowerAction::Reboot);
            sb.wait_for_condition("node", "cp-2", "Ready", "True")
                .await?;
            let node = sb.get("node", "cp-2").await?;
            assert_eq!(node["status"]["addresses"][1]["address"], "::1");

            let write = json!({"metadata": {"labels": {"written": "yes"}}});
            etcd.set_alarm("cp-3", true).await?;
            assert!(sb.patch("node", "cp-3", write.clone()).await.is_err());
            etcd.set_alarm("cp-3", false).await?;
            sb.patch("node", "cp-3", write).await?;
            assert!(writer.verify().await? > 1);
            Ok(())
        })
        .await
}
