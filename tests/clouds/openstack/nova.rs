//! Servers that stand alone.

use anyhow::{Context, Result};
use noderepair_sandbox::{Sandbox, condition, eventually};
use serde_json::{Value, json};

use super::project::{PASSWORD, Project};
use super::{apply_secret, guests, items, node_set, patiently, repaired, text};
use crate::support::{apply_ready, is_restored, manual};

const VOLUMES: &str = "os-extended-volumes:volumes_attached";

#[tokio::test]
async fn a_password_serves_to_reboot_and_power_cycle_servers() -> Result<()> {
    let project = Project::create("power").await?;
    let (hung, live) = tokio::try_join!(project.boot("hung"), project.boot("live"))?;
    guests::run(&project, async |sb| {
        apply_secret(sb, project.with_password("mistyped-password")).await?;
        sb.apply(node_set(json!({}), json!({}))).await?;
        let refusal = eventually("the set to report Keystone's refusal", async || {
            let ready = condition(&sb.get("nodeset", "workers").await?, "Ready").to_string();
            Ok(Some(ready).filter(|it| it.contains("log in") && it.contains("401")))
        })
        .await?;
        assert!(!(refusal + &sb.operator()?.log()).contains("mistyped-password"));
        apply_secret(sb, project.with_password(PASSWORD)).await?;
        sb.wait_for_condition("nodeset", "workers", "Ready", "True")
            .await?;

        sb.machine("hung")?.hang();
        repaired(sb, "hung", 1).await?;
        assert_eq!(project.actions(&hung).await?, ["create", "reboot"]);
        assert!(is_restored(sb, "hung").await?);

        ask(sb, "live", "Reboot").await?;
        repaired(sb, "live", 1).await?;
        ask(sb, "live", "PowerCycle").await?;
        repaired(sb, "live", 2).await?;
        assert_eq!(
            project.actions(&live).await?,
            ["create", "reboot", "stop", "start"]
        );
        assert!(is_restored(sb, "live").await?);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_application_credential_serves_to_replace_servers_and_data_volumes_survive() -> Result<()>
{
    let project = Project::create("replace").await?;
    let old = project.boot("old").await?;
    let data = attach_volume(&project, &old).await?;
    let group = json!({"name": "workers"});
    project
        .create("neutron/security-groups", "security_group", group)
        .await?;
    project
        .create("nova/os-keypairs", "keypair", json!({"name": "admin"}))
        .await?;
    let server = json!({"server": {
        "flavor": "small", "image": "node", "networks": ["nodes"], "securityGroups": ["workers"],
        "keyName": "admin", "rootVolume": {"sizeGiB": 2, "type": "__DEFAULT__"},
    }});
    let template = json!({"template": {
        "labels": {"pool": "workers"}, "locations": ["nova"], "bootstrap": {"kubeadm": {}},
    }});
    guests::run(&project, async |sb| {
        apply_secret(sb, project.with_application_credential().await?).await?;
        apply_ready(sb, node_set(server, template)).await?;
        ask(sb, "old", "Replace").await?;
        repaired(sb, "old", 1).await?;
        assert_eq!(
            project.actions(&old).await?,
            ["create", "attach_volume", "stop", "detach_volume", "delete"]
        );
        assert!(sb.find("node", "old").await?.is_none());
        project
            .await_status(
                &format!("cinder/volumes/{data}"),
                "/volume/status",
                "available",
            )
            .await?;

        let new = only_server(&project).await?;
        let (id, name) = (text(&new["id"]), text(&new["name"]));
        assert_eq!(new["key_name"], "admin");
        assert_eq!(new["security_groups"], json!([{"name": "workers"}]));
        assert!(new["addresses"]["nodes"].is_array(), "{new}");
        assert_eq!(new["image"], "", "it boots from a volume");
        let root = format!("cinder/volumes/{}", text(&new[VOLUMES][0]["id"]));
        let root = &project.get(&root).await?["volume"];
        assert_eq!(
            (&root["size"], &root["bootable"]),
            (&json!(2), &json!("true"))
        );

        // The successor dies in its turn: its boot volume goes with it, and again the data stays.
        attach(&project, &id, &data).await?;
        sb.patch(
            "nodeset",
            "workers",
            json!({"spec": {"repair": {"steps": ["Replace"]}}}),
        )
        .await?;
        sb.machine(&name)?.break_for_good();
        repaired(sb, &name, 1).await?;
        let newest = only_server(&project).await?;
        assert_ne!(newest["id"], id);
        project
            .await_status(
                &format!("cinder/volumes/{data}"),
                "/volume/status",
                "available",
            )
            .await?;
        patiently("the old boot volume to go", async || {
            let volumes = items(&project.get("cinder/volumes").await?["volumes"]);
            Ok(volumes.iter().all(|volume| volume["id"] != root["id"]))
        })
        .await
    })
    .await
}

pub async fn ask(sb: &Sandbox, node: &str, step: &str) -> Result<()> {
    let name = format!("{node}-{}", step.to_lowercase());
    sb.apply(manual(&name, json!({"nodeName": node, "steps": [step]})))
        .await
}

async fn only_server(project: &Project) -> Result<Value> {
    let mut servers = project.servers().await?;
    assert_eq!(servers.len(), 1, "{servers:?}");
    servers.pop().context("there is no server")
}

async fn attach_volume(project: &Project, server: &str) -> Result<String> {
    let volume = project
        .create("cinder/volumes", "volume", json!({"size": 1}))
        .await?;
    let id = text(&volume["id"]);
    project
        .await_status(
            &format!("cinder/volumes/{id}"),
            "/volume/status",
            "available",
        )
        .await?;
    attach(project, server, &id).await?;
    Ok(id)
}

async fn attach(project: &Project, server: &str, volume: &str) -> Result<()> {
    let path = format!("nova/servers/{server}/os-volume_attachments");
    project
        .create(&path, "volumeAttachment", json!({"volumeId": volume}))
        .await?;
    project
        .await_status(
            &format!("cinder/volumes/{volume}"),
            "/volume/status",
            "in-use",
        )
        .await
}
