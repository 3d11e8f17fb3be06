//! Servers and agents of a cluster that is laid out as k3s does.

use anyhow::Result;
use noderepair_sandbox::{Fault, Sandbox};
use serde_json::{Value, json};

use crate::control_plane::{
    last_launched, on_request, request, restart_from, servers, succeeds, withdraw,
};
use crate::support::{apply_ready, gives_reason, merge, workers};

fn with_k3s(mut set: Value, changes: Value) -> Value {
    let mut k3s = json!({"secretRef": {"name": "k3s"}});
    set["spec"]["template"]["version"] = json!("v1.34.3+k3s1");
    merge(&mut k3s, changes);
    set["spec"]["template"]["bootstrap"] = json!({"k3s": k3s});
    set
}

async fn has_password(sb: &Sandbox, node: &str) -> Result<bool> {
    let name = format!("kube-system/{node}.node-password.k3s");
    Ok(sb.find("secret", &name).await?.is_some())
}

#[tokio::test]
async fn the_first_server_leaves_nothing_behind_and_its_replacement_joins() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .stock_k3s()
        .run(async |sb| {
            apply_ready(sb, with_k3s(servers(json!({})), json!({}))).await?;
            let before = sb.etcd().wait_for_voters(3).await?;
            let writer = sb.etcd().start_writer().await?;
            assert!(has_password(sb, "cp-1").await?);
            let launch = sb.cloud().inject(Fault::HangBefore.on("POST /servers"));
            let refusal = Fault::Error(423, "locked").on("POST /servers/*/actions/poweroff");
            let refusal = sb.cloud().inject(refusal);
            sb.machine("cp-1")?.break_for_good();
            sb.delete("node", "cp-1").await?;

            // A server that still has power could restart as a cluster of its own.
            refusal.arrived().await?;
            assert_eq!(sb.etcd().members().await?.len(), 3);
            refusal.clear();

            launch.arrived().await?;
            assert_eq!(sb.etcd().wait_for_voters(2).await?, before[1..]);
            assert!(!has_password(sb, "cp-1").await? && has_password(sb, "cp-2").await?);
            restart_from(sb, launch).await?;

            succeeds(sb, "cp-1").await?;
            let after = sb.etcd().wait_for_voters(3).await?;
            assert!(
                after[0].starts_with(&last_launched(sb)?) && after[1..] == before[1..],
                "{after:?}"
            );
            assert!(
                !sb.cloud().launches()[0]
                    .user_data()
                    .contains("cluster-init")
            );
            writer.verify().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_server_on_sql_needs_no_etcd_and_one_on_sqlite_is_never_replaced() -> Result<()> {
    Sandbox::builder()
        .control_plane(1)
        .stock_k3s()
        .external_etcd()
        .run(async |sb| {
            apply_ready(sb, with_k3s(on_request(), json!({}))).await?;
            sb.delete("secret", "noderepair/etcd").await?;
            let ask = async |arguments: &str, step: &str| {
                let patch = json!({"metadata": {"annotations": {"k3s.io/node-args": arguments}}});
                sb.patch("node", "cp-1", patch).await?;
                request(sb, "cp-1", step).await
            };
            let sql = r#"["server","--datastore-endpoint","********"]"#;
            for (arguments, step, reason, words) in [
                ("[", "Replace", "EtcdAccess", "server cp-1 lacks"),
                (r#"["server"]"#, "Replace", "LastControlPlane", "SQLite"),
                (sql, "Reboot", "LastControlPlane", "other than cp-1"),
            ] {
                ask(arguments, step).await?;
                let message = gives_reason(sb, "cp-1", reason).await?;
                assert!(message.contains(words), "{message}");
                withdraw(sb, "cp-1").await?;
            }
            assert!(sb.cloud().launches().is_empty());

            ask(sql, "Replace").await?;
            succeeds(sb, "cp-1").await?;
            assert!(sb.machine("cp-1")?.is_deleted());
            assert!(has_password(sb, &last_launched(sb)?).await?);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_agent_is_replaced_and_settings_that_cannot_join_are_refused() -> Result<()> {
    Sandbox::builder()
        .control_plane(1)
        .workers(2)
        .stock_k3s()
        .run(async |sb| {
            let founding = with_k3s(servers(json!({})), json!({"config": "cluster-init: true"}));
            let refusal = sb.apply(founding).await.unwrap_err().to_string();
            assert!(refusal.contains("always joins"), "{refusal}");
            let both = workers(
                json!({"template": {"bootstrap": {"k3s": {"secretRef": {"name": "k3s"}}}}}),
            );
            let refusal = sb.apply(both).await.unwrap_err().to_string();
            assert!(
                refusal.contains("exactly one of: kubeadm, k3s, custom"),
                "{refusal}"
            );

            let url = sb.get("secret", "noderepair/k3s").await?["data"]["url"].take();
            sb.apply(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "agents", "namespace": "noderepair"},
                "data": {"url": url},
                "stringData": {"token": "abcdef.0123456789abcdef"},
            }))
            .await?;
            sb.apply(with_k3s(
                servers(json!({})),
                json!({"secretRef": {"name": "agents"}}),
            ))
            .await?;
            let ready = sb
                .wait_for_condition("nodeset", "control-plane", "Ready", "False")
                .await?;
            assert_eq!(ready["reason"], "BootstrapUnusable");
            assert!(
                ready["message"].to_string().contains("agents only"),
                "{ready}"
            );

            let agents = workers(json!({"repair": {"steps": ["Replace"]}}));
            apply_ready(
                sb,
                with_k3s(agents, json!({"config": "node-label: [disk=ssd]"})),
            )
            .await?;
            sb.machine("worker-1")?.break_for_good();
            succeeds(sb, "worker-1").await?;
            assert!(!has_password(sb, "worker-1").await?);
            assert!(sb.cloud().launches()[0].user_data().contains("disk=ssd"));
            assert_eq!(sb.select("nodes", "pool=workers").await?.len(), 2);
            sb.etcd().wait_for_voters(1).await.map(drop)
        })
        .await
}
