//! What must be established before any machine is deleted.

use anyhow::{Result, ensure};
use chrono::{TimeDelta, Utc};
use noderepair_sandbox::PowerAction::{Delete, PowerOff, Reset};
use noderepair_sandbox::{Fault, Forger, Machine, Sandbox, Workload, consistently, eventually};
use serde_json::{Value, json};

use crate::drain::{ask, pinned_by_budget};
use crate::scaling::{A_WHILE, converges, text};
use crate::support::{
    Pool, annotate, bind_local_volume, ends, gives_reason, is_deleted_soon, is_restored,
    stay_untouched, together,
};

const MACHINE_ID: &str = "/metadata/annotations/noderepair.dev~1machine-id";

/// Waits until `record` gives the volume as its reason to keep the machine.
async fn is_kept(
    machine: &Machine,
    volume: &str,
    record: impl AsyncFn() -> Result<Value>,
) -> Result<()> {
    eventually("the record to say why the machine is kept", async || {
        let record = record().await?;
        ensure!(
            machine.is_deleted() || text(&record["kept"]).contains(volume),
            "{record}"
        );
        Ok(())
    })
    .await?;
    consistently(A_WHILE, "the machine is kept", async || {
        Ok(!machine.power_log().contains(&Delete))
    })
    .await
}

#[tokio::test]
async fn a_machine_with_data_is_kept_when_its_node_is_deleted_whatever_its_name() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.shape_new_nodes(|node| {
            let is_launched = !node.name().ends_with("-1");
            if is_launched && node.name().starts_with("renamed") {
                node.rename(|name| format!("host-{name}"))
            } else {
                node
            }
        });
        together!(
            a_replacement_loses_its_node(sb, "timed-out", false),
            a_replacement_loses_its_node(sb, "renamed", true),
        )
        .await?;
        a_node_is_deleted_while_no_operator_runs(sb).await
    };
    Sandbox::builder()
        .operator_args(&["--leak-scan-interval", "1s"])
        .run(test)
        .await
}

async fn a_replacement_loses_its_node(sb: &Sandbox, name: &str, cancel: bool) -> Result<()> {
    // Or a repair of the lost Node would reset its machine, which then registers again.
    let changes = json!({"health": {"openRepairs": false}, "limits": {"maxFailedLaunches": 1}});
    let (pool, [old]) = Pool::start(sb, name, changes).await?;
    pinned_by_budget(sb, old.name()).await?;
    ask(sb, old.name(), "Replace").await?;
    gives_reason(sb, old.name(), "BudgetExhausted").await?;
    let new = pool.launch(0).await?;
    let record =
        async || Ok(sb.get("noderepair", old.name()).await?["status"]["launches"][0].clone());
    let node = text(&record().await?["nodeName"]);
    let volume = bind_local_volume(sb, &node).await?;

    sb.delete("node", &node).await?;
    if cancel {
        annotate(
            sb,
            "noderepair",
            old.name(),
            "noderepair.dev/cancel",
            "mine",
        )
        .await?;
    } else {
        pool.edit(json!({"repair": {"joinTimeout": "1s"}})).await?;
    }
    is_kept(&new, &volume, record).await?;
    ensure!(old.power_log().is_empty());
    Ok(())
}

async fn a_node_is_deleted_while_no_operator_runs(sb: &Sandbox) -> Result<()> {
    let changes = json!({"replicas": 1, "leakedMachines": "Delete"});
    let (pool, []) = Pool::start(sb, "renamed-leak", changes).await?;
    let node = converges(sb, "renamed-leak", 1).await?.remove(0);
    let leak = pool.launch(0).await?;
    ensure!(node != leak.name());
    let volume = bind_local_volume(sb, &node).await?;

    // The machine counts as leaked only if the set's record of its members is lost too.
    let of_set = "noderepair.dev/node-set=renamed-leak";
    eventually("the member is recorded", async || {
        let records = sb.select("configmaps", of_set).await?;
        Ok(json!(records).to_string().contains(&node))
    })
    .await?;
    sb.operator()?.kill();
    sb.kubectl(&["delete", "configmaps", "-n", "noderepair", "-l", of_set])
        .await?;
    sb.delete("node", &node).await?;
    sb.operator()?.start().await?;
    pool.edit(json!({"replicas": null, "repair": {"joinTimeout": "1s"}}))
        .await?;
    is_kept(&leak, &volume, async || {
        Ok(pool.status().await?["leaks"][0].clone())
    })
    .await
}

#[tokio::test]
async fn a_dead_machine_is_deleted_once_its_successor_is_accepted_or_needs_its_room() -> Result<()>
{
    let test = async |sb: &Sandbox| {
        the_quota_is_spent(sb).await?;
        the_server_type_is_mistyped(sb).await
    };
    Sandbox::builder().run(test).await
}

async fn the_quota_is_spent(sb: &Sandbox) -> Result<()> {
    let changes = json!({"repair": {"steps": ["Replace"]}});
    let (pool, [dead, _]) = Pool::start(sb, "quota", changes).await?;
    let quota = Fault::Error(403, "resource_limit_exceeded").on("POST /servers");
    let quota = sb.cloud().inject(quota);
    dead.break_for_good();

    quota.arrived().await?;
    is_deleted_soon(&dead).await?;
    quota.clear();
    ends(sb, dead.name(), "Succeeded").await?;
    pool.ensure_launches(1)
}

async fn the_server_type_is_mistyped(sb: &Sandbox) -> Result<()> {
    let server = |type_| json!({"hetzner": {"server": {"type": type_}}});
    let changes = json!({
        "repair": {"steps": ["Replace"]},
        "limits": {"maxFailedLaunches": 1},
    });
    let (pool, [dead, _]) = Pool::start(sb, "typo", changes).await?;
    pool.edit(json!({"provider": server("cx333")})).await?;
    let ready = sb
        .wait_for_condition("nodeset", "typo", "Ready", "False")
        .await?;
    ensure!(ready["message"].to_string().contains("cx333"), "{ready}");
    sb.apply(Workload::stateful_set("db", 1).prefer_node(dead.name()))
        .await?;
    ensure!(sb.wait_for_pods("db", 1).await? == [dead.name()]);
    dead.break_for_good();

    gives_reason(sb, dead.name(), "LaunchesStopped").await?;
    eventually("the pod to move", async || {
        Ok(sb
            .ready_pod_nodes("db")
            .await?
            .iter()
            .any(|node| node != dead.name()))
    })
    .await?;
    consistently(A_WHILE, "the machine and its Node stay", async || {
        ensure!(dead.power_log() == [PowerOff], "{:?}", dead.power_log());
        Ok(sb.find("node", dead.name()).await?.is_some())
    })
    .await?;

    pool.edit(json!({"provider": server("cx33")})).await?;
    ends(sb, dead.name(), "Succeeded").await?;
    ensure!(dead.is_deleted() && sb.find("node", dead.name()).await?.is_none());
    pool.ensure_launches(1)
}

/// Shows `young-1` as made after its Node, and `twin-1` twice, which no Hetzner project could.
#[derive(Debug)]
struct DoubtfulServers;

impl Forger for DoubtfulServers {
    fn forge(&self, body: &str) -> String {
        let mut reply: Value = serde_json::from_str(body).unwrap_or_default();
        if let Some(servers) = reply["servers"].as_array_mut() {
            if let Some(young) = servers.iter_mut().find(|it| it["name"] == "young-1") {
                young["created"] = json!((Utc::now() + TimeDelta::minutes(2)).to_rfc3339());
            }
            if let Some(mut twin) = servers.iter().find(|it| it["name"] == "twin-1").cloned() {
                twin["id"] = json!(42);
                servers.push(twin);
            }
        }
        reply.to_string()
    }
}

fn k3s_agents() -> Value {
    json!({"template": {
        "version": "v1.34.3+k3s1",
        "bootstrap": {"kubeadm": null, "k3s": {"secretRef": {"name": "k3s"}}},
    }})
}

#[tokio::test]
async fn stock_k3s_nodes_are_matched_to_their_machines_ensure_ready() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.cloud()
            .inject(Fault::Forged(&DoubtfulServers).on("GET /servers"));
        // The Node `crossed-1` has one machine's name, and another's address.
        sb.shape_new_nodes(|node| match node.name() {
            "crossed-1" => node.rename(|_| "crossed-2".into()),
            "crossed-2" => node.rename(|_| "crossed-1".into()),
            _ => node,
        });
        together!(
            existing_nodes_are_repaired(sb),
            a_set_grows(sb),
            is_not_matched(sb, "crossed"),
            is_not_matched(sb, "twin"),
            is_not_matched(sb, "young"),
        )
        .await
    };
    Sandbox::builder()
        .control_plane(1)
        .stock_k3s()
        .run(test)
        .await
}

async fn is_matched(sb: &Sandbox, machine: &Machine) -> Result<()> {
    let name = machine.name();
    let node = sb
        .wait_for("node", name, MACHINE_ID, machine.provider_id())
        .await?;
    ensure!(node["spec"]["providerID"] == format!("k3s://{name}"));
    Ok(())
}

async fn existing_nodes_are_repaired(sb: &Sandbox) -> Result<()> {
    let (pool, [hung, old]) = Pool::start(sb, "agents", k3s_agents()).await?;
    hung.hang();
    let repair = ends(sb, hung.name(), "Succeeded").await?;
    ensure!(repair["status"]["target"]["providerID"] == hung.provider_id());
    ensure!(hung.power_log() == [Reset]);
    is_matched(sb, &hung).await?;
    is_matched(sb, &old).await?;

    ask(sb, old.name(), "Replace").await?;
    ends(sb, old.name(), "Succeeded").await?;
    ensure!(old.power_log() == [PowerOff, Delete]);
    let new = pool.launch(0).await?;
    is_matched(sb, &new).await?;
    stay_untouched(&[&new]).await?;
    pool.ensure_launches(1)
}

async fn a_set_grows(sb: &Sandbox) -> Result<()> {
    let (pool, []) = Pool::start(sb, "growing", k3s_agents()).await?;
    pool.edit(json!({"replicas": 2})).await?;
    let new = [pool.launch(0).await?, pool.launch(1).await?];
    for machine in &new {
        is_matched(sb, machine).await?;
    }
    converges(sb, "growing", 2).await?;
    // A machine that was not recognised would now be late, or a leak.
    pool.edit(json!({"repair": {"joinTimeout": "1s"}, "leakedMachines": "Delete"}))
        .await?;
    stay_untouched(&new.each_ref()).await?;
    pool.ensure_launches(2)
}

async fn is_not_matched(sb: &Sandbox, name: &str) -> Result<()> {
    let (pool, [first, second]) = Pool::start(sb, name, k3s_agents()).await?;
    let node = first.name();
    ask(sb, node, "Replace").await?;
    gives_reason(sb, node, "ProviderIdUnusable").await?;
    stay_untouched(&[&first, &second]).await?;
    ensure!(sb.get("node", node).await?.pointer(MACHINE_ID).is_none());
    ensure!(is_restored(sb, node).await?);
    pool.ensure_launches(0)
}
