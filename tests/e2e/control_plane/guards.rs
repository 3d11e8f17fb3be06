//! What blocks a control-plane repair, and that it carries on afterwards.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use noderepair_sandbox::{Image, NodeSpec, Sandbox, consistently, eventually, eventually_within};
use serde_json::json;

use super::{CONFIG, REPLACEMENT, last_launched, on_request, request, succeeds, withdraw};
use crate::cli;
use crate::support::{apply_ready, gives_reason, merge, repairs_of, says};

/// Fails if, within a moment, the machine's power is touched or the repair commits.
async fn is_left_alone(sb: &Sandbox, node: &str) -> Result<()> {
    consistently(
        Duration::from_secs(2),
        &format!("{node} is left alone"),
        async || {
            let repairs = repairs_of(sb, node).await?;
            Ok(sb.machine(node)?.power_log().is_empty()
                && repairs
                    .iter()
                    .all(|it| it["status"]["decision"] != "Committed"))
        },
    )
    .await
}

#[tokio::test]
async fn a_second_node_waits_for_a_dead_member_and_for_its_turn_across_sets() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .run(async |sb| {
            let pool = json!({"pool": "other"});
            sb.patch("node", "cp-2", json!({"metadata": {"labels": pool}}))
                .await?;
            let mut other = on_request();
            merge(
                &mut other,
                json!({
                    "metadata": {"name": "other"},
                    "spec": {"selector": {"matchLabels": pool}, "template": {"labels": pool}},
                }),
            );
            apply_ready(sb, on_request()).await?;
            apply_ready(sb, other).await?;

            sb.machine("cp-3")?.stop_etcd();
            request(sb, "cp-1", "Reboot").await?;
            let message = gives_reason(sb, "cp-1", "QuorumAtRisk").await?;
            assert!(
                message.contains("2 of 3") && message.contains("cp-3"),
                "{message}"
            );
            is_left_alone(sb, "cp-1").await?;

            // The repair of cp-1 lasts for as long as it comes back unready.
            let first = sb.machine("cp-1")?;
            first.set_unready_after_boot(Duration::from_secs(3600));
            sb.machine("cp-3")?.start_etcd();
            eventually("cp-1 boots again", async || Ok(first.boots() == 2)).await?;
            sb.etcd().wait_for_voters(3).await?;
            request(sb, "cp-2", "Reboot").await?;
            let message = gives_reason(sb, "cp-2", "ControlPlaneBusy").await?;
            assert!(message.contains("cp-1"), "{message}");
            is_left_alone(sb, "cp-2").await?;

            first.set_condition("Ready", "True");
            succeeds(sb, "cp-1").await?;
            succeeds(sb, "cp-2").await?;
            sb.etcd().wait_for_voters(3).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn without_etcd_or_certificates_nothing_is_committed_until_they_return() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .run(async |sb| {
            apply_ready(sb, on_request()).await?;
            let access = sb.get("secret", "noderepair/etcd").await?["data"].take();
            let certificates = sb.get("secret", "noderepair/certificates").await?["data"].take();
            let set = async |secret: &str, data| {
                sb.patch(
                    "secret",
                    &format!("noderepair/{secret}"),
                    json!({"data": data}),
                )
                .await
            };
            sb.machine("cp-3")?.break_for_good();
            sb.wait_for_condition("node", "cp-3", "Ready", "Unknown")
                .await?;

            set("etcd", json!({"tls.key": null})).await?;
            request(sb, "cp-3", "Replace").await?;
            let message = gives_reason(sb, "cp-3", "EtcdAccess").await?;
            assert!(message.contains("noderepair/etcd"), "{message}");
            is_left_alone(sb, "cp-3").await?;

            // Well-formed credentials that trust the wrong CA.
            set(
                "etcd",
                json!({"tls.key": access["tls.key"], "ca.crt": certificates["ca.crt"]}),
            )
            .await?;
            gives_reason(sb, "cp-3", "EtcdUnavailable").await?;

            // An endpoint that accepts a connection, and never speaks.
            let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
            let url = BASE64_STANDARD.encode(format!("https://{}", silent.local_addr()?));
            set("etcd", json!({"endpoints": url})).await?;
            says(sb, "cp-3", "EtcdUnavailable", "no answer within 3 s").await?;

            set("certificates", json!({"etcd-ca.key": null})).await?;
            set(
                "etcd",
                json!({"ca.crt": access["ca.crt"], "endpoints": access["endpoints"]}),
            )
            .await?;
            let message = gives_reason(sb, "cp-3", "BootstrapUnusable").await?;
            assert!(message.contains("etcd-ca.key"), "{message}");
            is_left_alone(sb, "cp-3").await?;
            assert_eq!(sb.etcd().members().await?.len(), 3);
            assert!(sb.cloud().launches().is_empty());

            set("certificates", certificates).await?;
            succeeds(sb, "cp-3").await?;
            sb.etcd().wait_for_voters(3).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_node_that_matches_no_member_or_two_is_not_touched() -> Result<()> {
    let memberless = NodeSpec::new("cp-4")
        .label("pool", "control-plane")
        .label("node-role.kubernetes.io/control-plane", "");
    // cp-2 matches one member by name, and another by address.
    let builder = Sandbox::builder()
        .control_plane(3)
        .member_name("cp-1", "cp-2")
        .member_name("cp-2", "second");
    builder
        .node(memberless)
        .run(async |sb| {
            apply_ready(sb, on_request()).await?;
            for (node, expected) in [("cp-4", "No etcd member"), ("cp-2", "second")] {
                request(sb, node, "Remove").await?;
                let message = gives_reason(sb, node, "MemberUnmatched").await?;
                assert!(message.contains(expected), "{message}");
                is_left_alone(sb, node).await?;
                withdraw(sb, node).await?;
            }
            sb.etcd().wait_for_voters(3).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_ready_node_that_never_joined_etcd_replaces_nothing() -> Result<()> {
    Sandbox::builder()
        .control_plane(3)
        .run(async |sb| {
            let mut set = on_request();
            merge(&mut set, json!({"spec": {"repair": {"joinTimeout": "1h"}}}));
            apply_ready(sb, set).await?;
            sb.cloud().fail_next_etcd_join();
            sb.cloud().let_half_joined_machines_register();
            request(sb, "cp-3", "Replace").await?;
            let waits_for = async |what: &str| {
                eventually_within(
                    REPLACEMENT,
                    &format!("the repair waits for {what}"),
                    async || {
                        Ok(gives_reason(sb, "cp-3", "AwaitingJoin")
                            .await?
                            .contains(what))
                    },
                )
                .await
            };
            waits_for("role label").await?;

            // A template may give this label, so it proves nothing about etcd.
            let new = sb.machine(&last_launched(sb)?)?;
            let role = json!({"node-role.kubernetes.io/control-plane": ""});
            sb.patch("node", new.name(), json!({"metadata": {"labels": role}}))
                .await?;
            waits_for("voter").await?;

            sb.cloud().set_image("ubuntu-24.04", Image::NeverJoins);
            let impatient = json!({"spec": {"repair": {"joinTimeout": "1s"}}});
            sb.patch("nodeset", "control-plane", impatient).await?;
            eventually_within(REPLACEMENT, "the machine is taken back", async || {
                Ok(new.is_deleted())
            })
            .await?;
            let repair = repairs_of(sb, "cp-3").await?.remove(0);
            let why = &repair["status"]["launches"][0]["message"];
            assert!(why.to_string().contains("voter"), "{why}");
            assert_eq!(
                sb.etcd().wait_for_voters(3).await?,
                ["cp-1", "cp-2", "cp-3"]
            );
            assert_eq!(sb.machine("cp-3")?.power_log(), []);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_newer_node_is_launched_only_into_a_cluster_that_is_prepared_for_it() -> Result<()> {
    Sandbox::builder()
        .control_plane(1)
        .run(async |sb| {
            let mut set = on_request();
            set["spec"]["template"]["version"] = json!("v1.34.8");
            apply_ready(sb, set).await?;
            let pinned = sb.get("configmap", CONFIG).await?["data"].take();
            let stock = pinned.to_string().replace("imageTag", "formerTag");
            let stock: serde_json::Value = serde_json::from_str(&stock)?;
            sb.patch("configmap", CONFIG, json!({"data": stock}))
                .await?;
            request(sb, "cp-1", "Replace").await?;
            let message = gives_reason(sb, "cp-1", "BootstrapUnusable").await?;
            let cure = message.split_once("Run: kubectl ").context("no cure")?.1;
            cli::says(sb, "check", 3, &[cure]).await?;

            // The rights of an earlier release.
            let role = "noderepair-control-plane";
            let rules = sb.get("clusterrole", role).await?["rules"].take();
            sb.patch("clusterrole", role, json!({"rules": []})).await?;
            says(sb, "cp-1", "BootstrapUnusable", "rbac.controlPlane").await?;
            sb.kubectl(&cure.split(' ').collect::<Vec<_>>()).await?;
            let runs = format!("cp-1 runs {:?}", sb.etcd().version().await?);
            let phrases = ["get clusterrolebindings", &runs];
            cli::says(sb, "check", 3, &phrases).await?;
            sb.patch("clusterrole", role, json!({"rules": rules}))
                .await?;

            says(sb, "cp-1", "VersionSkew", "imageTag to 3.5.32-0").await?;
            assert!(sb.cloud().launches().is_empty());
            sb.patch("configmap", CONFIG, json!({"data": pinned}))
                .await?;
            eventually("a launch", async || Ok(sb.cloud().launches().len() == 1)).await
        })
        .await
}
