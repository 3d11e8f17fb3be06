//! Bad input that no schema can refuse: the cause shows, and the operator carries on once it is mended.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_fuzz::assert_tame;
use noderepair_sandbox::{
    NAMESPACE, NodeSpec, PowerAction, Sandbox, condition, consistently, eventually,
};
use serde_json::{Value, json};

use crate::detection::{assert_mentions, event, fail};
use crate::support::{
    apply_ready, gives_reason, in_phase, is_restored, manual, repairs_of, workers,
};

/// Waits until the operator has logged `words`.
async fn logs(sb: &Sandbox, words: &str) -> Result<()> {
    eventually(&format!("the log to say {words:?}"), async || {
        Ok(sb.operator()?.log().contains(words))
    })
    .await
}

#[tokio::test]
async fn a_repair_names_a_missing_node_or_an_unusable_provider_id() -> Result<()> {
    Sandbox::builder()
        .node(NodeSpec::worker("nameless").without_provider_id())
        .node(NodeSpec::worker("foreign").provider_id("aws:///eu-central-1a/i-0123"))
        .run(async |sb| {
            apply_ready(sb, workers(json!({}))).await?;
            for (node, reason, cause) in [
                ("late", "NodeNotFound", "late"),
                ("nameless", "ProviderIdUnusable", "providerID"),
                (
                    "foreign",
                    "ProviderIdUnusable",
                    "aws:///eu-central-1a/i-0123",
                ),
            ] {
                sb.apply(manual(node, json!({"steps": ["Reboot"]}))).await?;
                assert_mentions(gives_reason(sb, node, reason).await?, &[cause]);
                sb.wait_for_condition("noderepair", node, "Stalled", "True")
                    .await?;
            }
            assert!(sb.cloud().calls("WRITE").is_empty());

            sb.add_node(NodeSpec::worker("late")).await?;
            let id = sb.machine("nameless")?.provider_id();
            sb.patch("node", "nameless", json!({"spec": {"providerID": id}}))
                .await?;
            for node in ["late", "nameless"] {
                in_phase(sb, node, "Succeeded").await?;
                assert_eq!(sb.machine(node)?.power_log(), [PowerAction::Reboot]);
            }
            assert!(is_restored(sb, "foreign").await?);
            assert_eq!(sb.machine("foreign")?.power_log(), []);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_missing_secret_or_key_is_named_and_a_trailing_newline_is_accepted() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let unready_for =
                async |cause: &str| {
                    eventually(&format!("the set to name {cause}"), async || {
                        let set = sb.get("nodeset", "workers").await?;
                        let ready = condition(&set, "Ready");
                        ensure!(
                            ready["message"]
                                .as_str()
                                .is_some_and(|it| it.contains(cause)),
                            "{ready}"
                        );
                        Ok(ready["status"] == "False"
                            && condition(&set, "Stalled")["status"] == "True")
                    })
                    .await
                };
            sb.apply(workers(
                json!({"provider": {"hetzner": {"secretRef": {"name": "late"}}}}),
            ))
            .await?;
            unready_for("Secret noderepair/late does not exist").await?;
            fail(sb, "worker-1")?;
            assert_mentions(
                gives_reason(sb, "worker-1", "ProviderCredentials").await?,
                &["noderepair/late"],
            );

            let (token, endpoint) = (sb.cloud().token(), sb.cloud().endpoint());
            let secret = |key: &str| {
                json!({
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "metadata": {"name": "late", "namespace": NAMESPACE},
                    "stringData": {"endpoint": endpoint, key: format!("{token}\n")},
                })
            };
            sb.apply(secret("misspelt")).await?;
            unready_for("key \"token\"").await?;
            assert!(is_restored(sb, "worker-1").await?);

            sb.apply(secret("token")).await?;
            sb.wait_for_condition("nodeset", "workers", "Ready", "True")
                .await?;
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            let told = json!([repair, sb.list("events").await?, sb.operator()?.log()]);
            assert!(!told.to_string().contains(token));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_operator_waits_for_the_api_server_and_then_for_its_crds() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .without_crds()
        .without_operator()
        .run(async |sb| {
            let operator = sb.add_operator(&["--leader-elect=true"]).await?;
            let unreachable = "until the API server can be watched";
            operator.proxy().go_down();
            operator.spawn()?;
            logs(sb, unreachable).await?;
            assert_ne!(operator.http_get("/readyz").await?.0, 200);

            operator.proxy().come_back();
            let absent = "the nodesets CRD is not installed";
            logs(sb, absent).await?;
            assert_ne!(operator.http_get("/readyz").await?.0, 200);

            sb.install_crds().await?;
            operator.wait_until_ready().await?;
            apply_ready(sb, workers(json!({}))).await?;
            fail(sb, "worker-1")?;
            in_phase(sb, "worker-1", "Succeeded").await?;
            for line in [unreachable, absent] {
                assert_eq!(operator.log().matches(line).count(), 1, "{line}");
            }
            Ok(())
        })
        .await
}

/// Lets the API server store anything as this kind, as a definition of another version might.
async fn drop_schema(sb: &Sandbox, plural: &str) -> Result<()> {
    let name = format!("{plural}.noderepair.dev");
    let mut versions: Value = sb.get("crd", &name).await?["spec"]["versions"].take();
    versions[0]["schema"] = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    sb.patch("crd", &name, json!({"spec": {"versions": versions}}))
        .await
}

#[tokio::test]
async fn a_malformed_object_stops_no_other() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let spares = |cooldown: &str| {
                let mut set = workers(json!({
                    "selector": {"matchLabels": {"pool": "spares"}},
                    "template": null,
                    "limits": {"cooldown": cooldown},
                }));
                set["metadata"]["name"] = json!("spares");
                set
            };
            for (plural, name, object) in [
                ("nodesets", "spares", spares("soon")),
                (
                    "noderepairs",
                    "worker-2",
                    manual("worker-2", json!({"steps": ["Kick"]})),
                ),
            ] {
                drop_schema(sb, plural).await?;
                eventually("the schema to lapse", async || sb.apply(&object).await).await?;
                assert_eq!(event(sb, name, "InvalidObject").await?["type"], "Warning");
            }
            // They have come by a watch, and now come in a list.
            sb.operator()?.restart().await?;
            apply_ready(sb, workers(json!({}))).await?;
            fail(sb, "worker-1")?;
            in_phase(sb, "worker-1", "Succeeded").await?;

            apply_ready(sb, spares("1s")).await?;
            sb.apply(manual("worker-2", json!({"steps": ["Drain"]})))
                .await?;
            in_phase(sb, "worker-2", "Drained").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn an_unreadable_repair_holds_its_node_until_it_is_mended() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            drop_schema(sb, "noderepairs").await?;
            apply_ready(sb, workers(json!({}))).await?;
            let drain = |name, node| {
                manual(
                    name,
                    json!({"nodeName": node, "steps": ["Drain"], "trigger": "Manual"}),
                )
            };
            sb.apply(drain("first", "worker-1")).await?;
            in_phase(sb, "worker-1", "Drained").await?;
            let set_phase = async |phase: &str| {
                let patch = json!({"status": {"phase": phase}}).to_string();
                let status = "--subresource=status";
                sb.kubectl(&[
                    "patch",
                    "noderepair",
                    "first",
                    status,
                    "--type=merge",
                    "-p",
                    &patch,
                ])
                .await
            };
            eventually("the schema to lapse", async || {
                set_phase("Pondering").await.map(drop)
            })
            .await?;
            let told = event(sb, "first", "InvalidObject").await?;
            let stored = sb.get("noderepair", "first").await?;

            fail(sb, "worker-1")?;
            sb.apply(drain("second", "worker-1")).await?;
            let waits = async || {
                let second = sb.get("noderepair", "second").await?;
                let reason = &condition(&second, "Succeeded")["reason"];
                ensure!(reason == "OtherRepairActive", "the second gives {reason}");
                Ok(())
            };
            eventually("the second repair to wait", waits).await?;
            sb.operator()?.restart().await?;
            consistently(Duration::from_secs(3), "no other repair acts", async || {
                waits().await?;
                Ok(repairs_of(sb, "worker-1").await?.len() == 2)
            })
            .await?;
            assert_eq!(sb.get("noderepair", "first").await?, stored);
            assert_eq!(sb.machine("worker-1")?.power_log(), []);
            assert_mentions(
                &told["message"],
                &["status.phase", "kubectl edit", "finalizers"],
            );

            // Mended, it goes on by itself.
            sb.delete("noderepair", "second").await?;
            sb.delete("noderepair", "first").await?;
            set_phase("Drained").await?;
            sb.wait_until_gone("noderepair", "first").await?;
            in_phase(sb, "worker-1", "Succeeded").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn an_annotation_cannot_forge_a_line_of_the_log() -> Result<()> {
    let held =
        NodeSpec::worker("held").annotation("noderepair.dev/hold", "a\nforged\x1b[2J\u{202e}b");
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        sb.apply(manual("held", json!({"steps": ["Reboot"]})))
            .await?;
        logs(sb, "forged").await?;
        for line in sb.operator()?.log().lines() {
            assert_tame(line);
            assert!(!line.starts_with("forged"), "{line}");
        }
        Ok(())
    };
    Sandbox::builder().node(held).run(test).await
}
