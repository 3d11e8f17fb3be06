//! Replace and Remove: launching a machine once, and retiring one only on proof.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use k8s_openapi::api::core::v1::Secret;
use noderepair_sandbox::PowerAction::{Delete, PowerOff};
use noderepair_sandbox::{
    Fault, Image, Launch, Resource, Sandbox, Workload, condition, consistently, eventually,
    local_volume,
};
use serde_json::{Value, json};

use crate::drain::{ask, is_undisturbed, pinned_by_budget, side_by_side};
use crate::support::{
    apply_ready, gives_reason, in_phase, is_restored, manual, repairs_of, says, workers,
};

/// Waits for the cloud's launch of this index.
pub async fn launch(sb: &Sandbox, index: usize) -> Result<Launch> {
    eventually(&format!("launch {index}"), async || {
        Ok(sb.cloud().launches().get(index).cloned())
    })
    .await
}

pub async fn join_tokens(sb: &Sandbox) -> Result<Vec<Value>> {
    let mut secrets = sb.list("secrets").await?;
    secrets.retain(|secret| secret["type"] == "bootstrap.kubernetes.io/token");
    Ok(secrets)
}

async fn wait_until_scale_down_is_disabled(sb: &Sandbox, node: &str) -> Result<()> {
    let scale_down_disabled =
        "/metadata/annotations/cluster-autoscaler.kubernetes.io~1scale-down-disabled";
    sb.wait_for("node", node, scale_down_disabled, "true")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_live_node_is_drained_only_after_its_replacement_has_joined() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let kubeadm = json!({"preJoinCommands": ["modprobe br_netfilter"]});
        apply_ready(
            sb,
            workers(json!({"template": {"bootstrap": {"kubeadm": kubeadm}}})),
        )
        .await?;
        let app = pinned_by_budget(sb, "worker-1").await?;
        let (old, operator) = (sb.machine("worker-1")?, sb.operator()?);
        sb.cloud().set_image("ubuntu-24.04", Image::NeverReady);
        ask(sb, "worker-1", "Replace").await?;

        let new = launch(sb, 0).await?;
        wait_until_scale_down_is_disabled(sb, "worker-1").await?;
        wait_until_scale_down_is_disabled(sb, new.machine.name()).await?;
        assert!(operator.proxy().calls("POST /**/eviction").is_empty());
        assert!(new.user_data().contains("modprobe br_netfilter"));
        let token: Secret =
            serde_json::from_value(join_tokens(sb).await?.pop().context("no join token")?)?;
        let token = token.data.unwrap_or_default();
        let field = |key: &str| String::from_utf8_lossy(&token[key].0).into_owned();
        let expires: DateTime<Utc> = field("expiration").parse()?;
        assert!(expires < Utc::now() + TimeDelta::minutes(10), "{expires}");
        assert!(new.user_data().contains(&field("token-secret")));

        new.machine.clear_condition("Ready");
        gives_reason(sb, "worker-1", "BudgetExhausted").await?;
        assert!(join_tokens(sb).await?.is_empty());
        assert_eq!(old.power_log(), []);

        sb.delete("pdb", &app).await?;
        let repair = in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(old.power_log(), [PowerOff, Delete]);
        assert!(sb.find("node", "worker-1").await?.is_none());
        assert_eq!(sb.wait_for_pods(&app, 1).await?, [new.machine.name()]);
        assert!(is_restored(sb, new.machine.name()).await?);
        for shown in [
            repair.to_string(),
            operator.log(),
            json!(sb.list("events").await?).to_string(),
        ] {
            assert!(!shown.contains(&field("token-secret")));
        }
        Ok(())
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn a_launch_follows_the_template_and_passes_over_a_sold_out_location() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.cloud();
        let network = cloud.add_resource(Resource::Network, "cluster");
        let key = cloud.add_resource(Resource::SshKey, "admin");
        let firewall = cloud.add_resource(Resource::Firewall, "nodes");
        let group = cloud.add_resource(Resource::PlacementGroup, "spread");
        cloud.set_sold_out("fsn1", true);
        cloud.begin_maintenance("hel1");
        // Without an answer, nothing is known to be wrong with the template.
        cloud.inject(Fault::Error(503, "unavailable").on("GET /server_types"));
        cloud.set_provider_ids(false);
        let user_data = "#!/bin/sh\n/opt/join --pool \"$POOL\"\n";
        let set = workers(json!({
            "provider": {"hetzner": {"server": {
                "type": "cax21", "image": "debian-13", "networks": ["cluster"], "sshKeys": ["admin"],
                "firewalls": [firewall], "placementGroup": "spread", "labels": {"team": "data"},
            }}},
            "template": {
                "labels": {"node-role.kubernetes.io/worker": ""},
                "locations": ["fsn1", "hel1", "nbg1"],
                "bootstrap": {"kubeadm": null, "custom": {"userData": user_data}},
            },
        }));
        apply_ready(sb, set).await?;
        ask(sb, "worker-1", "Replace").await?;
        in_phase(sb, "worker-1", "Succeeded").await?;

        assert_eq!(cloud.launches().len(), 1);
        let new = launch(sb, 0).await?;
        for (field, expected) in [
            ("/server_type", json!("cax21")),
            ("/image", json!("debian-13")),
            ("/location", json!("nbg1")),
            ("/networks", json!([network])),
            ("/ssh_keys", json!([key])),
            ("/firewalls", json!([{"firewall": firewall}])),
            ("/placement_group", json!(group)),
            ("/labels/team", json!("data")),
            ("/user_data", json!(user_data)),
        ] {
            assert_eq!(new.request.pointer(field), Some(&expected), "{field}");
        }
        let nodes = sb
            .select("nodes", "pool=workers,node-role.kubernetes.io/worker")
            .await?;
        assert_eq!(nodes.len(), 1);
        assert_eq!(nodes[0]["spec"]["providerID"], new.machine.provider_id());
        Ok(())
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn a_machine_is_launched_once_despite_a_lost_reply_or_a_crash_around_the_call() -> Result<()>
{
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        let cases = [
            ("worker-1", Fault::HangBefore),
            ("worker-2", Fault::HangAfter),
            ("worker-3", Fault::LostReply),
        ];
        for (node, fault) in cases {
            let struck = sb.cloud().inject(fault.on("POST /servers").times(1));
            ask(sb, node, "Replace").await?;
            struck.arrived().await?;
            if !matches!(fault, Fault::LostReply) {
                sb.operator()?.restart().await?;
            }
        }

        for (node, _) in cases {
            in_phase(sb, node, "Succeeded").await?;
        }
        assert_eq!(sb.cloud().launches().len(), 3);
        assert_eq!(sb.cloud().machines().len(), 3);
        assert_eq!(sb.select("nodes", "pool=workers").await?.len(), 3);
        assert!(join_tokens(sb).await?.is_empty());
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_lost_launch_that_left_a_node_is_not_sent_again_when_its_machine_has_gone() -> Result<()>
{
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        let cloud = sb.cloud();
        let held = cloud.inject(Fault::HangAfter.on("POST /servers").times(2));
        let mut lost = Vec::new();
        for (node, has_provider_id) in [("worker-1", true), ("worker-2", false)] {
            cloud.set_provider_ids(has_provider_id);
            ask(sb, node, "Replace").await?;
            lost.push(launch(sb, lost.len()).await?.machine);
        }
        sb.operator()?.kill();
        for machine in &lost {
            sb.wait_for_condition("node", machine.name(), "Ready", "True")
                .await?;
            cloud.delete_server(machine.name())?;
            sb.wait_for_condition("node", machine.name(), "Ready", "Unknown")
                .await?;
        }
        held.clear();
        sb.operator()?.start().await?;

        sb.wait_until_gone("node", lost[0].name()).await?;
        // Nothing can be fenced for a Node that names no machine.
        says(sb, lost[1].name(), "ProviderIdUnusable", "assumePoweredOff").await?;
        for removal in repairs_of(sb, lost[1].name()).await? {
            let name = removal["metadata"]["name"].as_str().unwrap_or_default();
            let assume_powered_off = json!({"spec": {"assumePoweredOff": true}});
            sb.patch("noderepair", name, assume_powered_off).await?;
        }
        sb.wait_until_gone("node", lost[1].name()).await?;
        for index in [2, 3] {
            let next = launch(sb, index).await?.machine;
            assert!(lost.iter().all(|machine| machine.name() != next.name()));
        }
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_bad_image_stops_launching_until_a_reset_and_keeps_the_serving_node() -> Result<()> {
    let test = async |sb: &Sandbox| {
        // Custom user data joins at once, which lets the timeout be short.
        let set = workers(json!({
            "repair": {"joinTimeout": "2s"},
            "limits": {"maxFailedLaunches": 2},
            "template": {"bootstrap": {"kubeadm": null, "custom": {"userData": "join"}}},
        }));
        apply_ready(sb, set).await?;
        sb.apply(Workload::stateful_set("db", 1)).await?;
        sb.wait_for_pods("db", 1).await?;
        let (pod, old) = (sb.get("pod", "db-0").await?, sb.machine("worker-1")?);
        sb.cloud().set_launch_boot_delay(Duration::ZERO);
        sb.cloud().set_image("ubuntu-24.04", Image::NeverReady);
        ask(sb, "worker-1", "Replace").await?;
        launch(sb, 0).await?;
        sb.cloud().set_image("ubuntu-24.04", Image::NeverJoins);

        gives_reason(sb, "worker-1", "LaunchesStopped").await?;
        let stalled = sb
            .wait_for_condition("nodeset", "workers", "Stalled", "True")
            .await?;
        assert_eq!(stalled["reason"], "LaunchesStopped");
        consistently(
            Duration::from_secs(3),
            "launching has stopped",
            async || Ok(sb.cloud().launches().len() == 2),
        )
        .await?;
        assert_eq!(sb.cloud().machines().len(), 1);
        assert_eq!(sb.list("nodes").await?.len(), 1);
        assert_eq!(old.power_log(), []);
        assert!(is_undisturbed(sb, &pod).await?);

        sb.cloud().set_image("ubuntu-24.04", Image::Working);
        let reset = json!({"metadata": {"annotations": {"noderepair.dev/reset-launches": "1"}}});
        sb.patch("nodeset", "workers", reset).await?;
        launch(sb, 2).await?;
        sb.patch(
            "nodeset",
            "workers",
            json!({"spec": {"repair": {"joinTimeout": "60s"}}}),
        )
        .await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(sb.cloud().machines().len(), 1);
        Ok(())
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn remove_deletes_a_machine_with_local_volumes_only_if_told_to_discard_them() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, side_by_side(json!({}))).await?;
        for (node, name) in [("worker-1", "kept"), ("worker-2", "discarded")] {
            sb.apply(local_volume(name, node)).await?;
            sb.apply(Workload::stateful_set(name, 1).claim(name))
                .await?;
            sb.wait_for_pods(name, 1).await?;
        }
        ask(sb, "worker-1", "Remove").await?;
        let discard = json!({"steps": ["Remove"], "cleanup": {"localVolumes": "Discard"}});
        sb.apply(manual("worker-2", discard)).await?;
        ask(sb, "worker-3", "Remove").await?;

        let repair = in_phase(sb, "worker-1", "Succeeded").await?;
        let kept = condition(&repair, "MachineKept")["message"].to_string();
        assert!(kept.contains("default/kept"), "{kept}");
        assert_eq!(sb.machine("worker-1")?.power_log(), [PowerOff]);
        for node in ["worker-2", "worker-3"] {
            in_phase(sb, node, "Succeeded").await?;
            assert_eq!(sb.machine(node)?.power_log(), [PowerOff, Delete]);
        }
        sb.wait_until_gone("pvc", "discarded").await?;
        assert!(sb.get("pvc", "kept").await?["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(sb.list("nodes").await?.len(), 1);
        assert!(sb.cloud().launches().is_empty());
        Ok(())
    };
    Sandbox::builder().workers(4).run(test).await
}

#[tokio::test]
async fn with_no_provider_a_node_is_removed_by_assume_powered_off_once_it_is_silent() -> Result<()>
{
    let test = async |sb: &Sandbox| {
        sb.apply(Workload::stateful_set("db", 1).prefer_node("worker-2"))
            .await?;
        assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-2"]);
        let pod = sb.get("pod", "db-0").await?;
        sb.machine("worker-2")?.power(PowerOff);
        sb.apply(manual(
            "worker-1",
            json!({"steps": ["Remove"], "assumePoweredOff": true}),
        ))
        .await?;
        gives_reason(sb, "worker-1", "KubeletAlive").await?;

        sb.wait_for_condition("node", "worker-2", "Ready", "Unknown")
            .await?;
        ask(sb, "worker-2", "Remove").await?;
        let message = gives_reason(sb, "worker-2", "FenceNeeded").await?;
        assert!(message.contains("assumePoweredOff"), "{message}");
        assert!(is_undisturbed(sb, &pod).await?);
        sb.patch(
            "noderepair",
            "worker-2",
            json!({"spec": {"assumePoweredOff": true}}),
        )
        .await?;
        in_phase(sb, "worker-2", "Succeeded").await?;
        assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-3"]);

        assert!(sb.find("node", "worker-1").await?.is_some());
        sb.machine("worker-1")?.power(PowerOff);
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(sb.list("nodes").await?.len(), 1);
        assert!(sb.cloud().calls("*").is_empty());
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_machine_counts_as_gone_only_if_the_token_sees_its_siblings() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let use_token = async |token: &str| {
            sb.patch(
                "secret",
                "noderepair/hcloud",
                json!({"stringData": {"token": token}}),
            )
            .await
        };
        apply_ready(sb, workers(json!({}))).await?;
        sb.apply(Workload::stateful_set("db", 1).prefer_node("worker-1"))
            .await?;
        assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
        let pod = sb.get("pod", "db-0").await?;
        use_token(sb.cloud().other_project_token()).await?;
        sb.machine("worker-1")?.partition();

        gives_reason(sb, "worker-1", "MachineNotFound").await?;
        consistently(Duration::from_secs(2), "nothing is touched", async || {
            ensure!(sb.cloud().calls("WRITE").is_empty());
            ensure!(is_restored(sb, "worker-1").await?);
            is_undisturbed(sb, &pod).await
        })
        .await?;

        sb.cloud().delete_server("worker-1")?;
        use_token(sb.cloud().token()).await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert!(sb.find("node", "worker-1").await?.is_none());
        assert_eq!(sb.cloud().launches().len(), 1);
        assert_ne!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}
