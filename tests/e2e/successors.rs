//! A launch counts only if it gives the set a new, working member.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::{
    Fault, Forger, Image, Machine, PowerAction, Sandbox, condition, consistently, eventually,
    has_taint,
};
use serde_json::{Value, json};

use crate::drain::ask;
use crate::scaling::{A_WHILE, converges};
use crate::support::{
    Pool, annotate, ends, gives_reason, is_deleted_soon, is_restored, label, repairs_of,
    stay_untouched, together,
};

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const POOL: &str = "/metadata/labels/pool";

/// Waits until the set has given up after this many launches, and has taken them all back.
async fn stops_launching(pool: &Pool<'_>, count: usize) -> Result<()> {
    eventually("launching to stop", async || {
        let set = json!({"status": pool.status().await?});
        let stopped = condition(&set, "Stalled")["reason"] == "LaunchesStopped";
        ensure!(
            stopped || pool.launched().len() > count,
            "{}",
            condition(&set, "Converged")
        );
        Ok(())
    })
    .await?;
    pool.ensure_launches(count)?;
    for machine in pool.launched() {
        is_deleted_soon(&machine).await?;
    }
    consistently(A_WHILE, "launching has stopped", async || {
        pool.ensure_launches(count)
    })
    .await
}

#[tokio::test]
async fn neither_an_uninitialized_node_nor_an_existing_one_is_a_successor() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (rolling, [old]) = Pool::start(sb, "rolling", json!({})).await?;
        sb.shape_new_nodes(|node| node.taint(UNINITIALIZED, "NoSchedule"));
        together!(
            a_rollout_waits_for_the_cloud_controller(sb, &rolling, &old),
            an_uninitialized_node_is_a_failed_launch(sb),
        )
        .await?;
        sb.shape_new_nodes(|node| node);
        the_provider_answers_with_an_existing_machine(sb).await
    };
    Sandbox::builder().run(test).await
}

async fn a_rollout_waits_for_the_cloud_controller(
    sb: &Sandbox,
    pool: &Pool<'_>,
    old: &Machine,
) -> Result<()> {
    let taints = json!([{"key": "dedicated", "effect": "NoSchedule"}]);
    annotate(sb, "node", old.name(), "noderepair.dev/template", "older").await?;
    pool.edit(json!({
        "replicas": 1,
        "rollout": {"strategy": "Rolling"},
        "repair": {"joinTimeout": "1h"},
        "template": {"taints": taints},
    }))
    .await?;
    let new = pool.launch(0).await?;
    eventually(
        "the new node to lack only its cloud controller",
        async || {
            let node = sb.get("node", new.name()).await?;
            Ok(node.pointer(POOL).is_some() && !has_taint(&node, "node.kubernetes.io/not-ready"))
        },
    )
    .await?;
    stay_untouched(&[old]).await?;
    gives_reason(sb, old.name(), "AwaitingJoin").await?;

    sb.patch("node", new.name(), json!({"spec": {"taints": taints}}))
        .await?;
    ends(sb, old.name(), "Succeeded").await?;
    pool.ensure_launches(1)
}

async fn an_uninitialized_node_is_a_failed_launch(sb: &Sandbox) -> Result<()> {
    let changes =
        json!({"replicas": 1, "repair": {"joinTimeout": "8s"}, "limits": {"maxFailedLaunches": 1}});
    let (pool, []) = Pool::start(sb, "uninitialized", changes).await?;
    stops_launching(&pool, 1).await
}

/// Puts this server's ID in the answer to a launch.
#[derive(Debug)]
struct Existing(u64);

impl Forger for Existing {
    fn forge(&self, body: &str) -> String {
        let mut reply: Value = serde_json::from_str(body).unwrap_or_default();
        reply["server"]["id"] = json!(self.0);
        reply.to_string()
    }
}

async fn the_provider_answers_with_an_existing_machine(sb: &Sandbox) -> Result<()> {
    sb.cloud().set_image("ubuntu-24.04", Image::NeverJoins);
    let changes = json!({"limits": {"maxFailedLaunches": 1}});
    let (_, [old, bystander]) = Pool::start(sb, "mixed-up", changes).await?;
    let forger = Box::leak(Box::new(Existing(bystander.id())));
    let forged = sb.cloud().inject(Fault::Forged(forger).on("POST /servers"));
    ask(sb, old.name(), "Replace").await?;
    forged.arrived().await?;

    stay_untouched(&[&old, &bystander]).await?;
    gives_reason(sb, old.name(), "LaunchesStopped").await?;
    annotate(
        sb,
        "noderepair",
        old.name(),
        "noderepair.dev/cancel",
        "mine",
    )
    .await?;
    ends(sb, old.name(), "Cancelled").await?;
    ensure!(old.power_log().is_empty() && bystander.power_log().is_empty());
    ensure!(repairs_of(sb, bystander.name()).await?.is_empty());
    ensure!(is_restored(sb, bystander.name()).await?);
    let node = sb.get("node", bystander.name()).await?;
    ensure!(node["metadata"]["annotations"]["noderepair.dev/launch"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_launched_machine_stays_a_member_or_is_taken_back() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.shape_new_nodes(|node| {
            if node.name().starts_with("born-excluded") {
                node.label("spare", "true")
            } else {
                node
            }
        });
        together!(
            new_nodes_register_with_an_excluded_label(sb),
            new_nodes_get_an_excluded_label_after_joining(sb),
            a_node_loses_its_label(sb),
            a_node_registers_again(sb),
            a_node_is_held_or_given_to_another_set(sb),
        )
        .await
    };
    Sandbox::builder().run(test).await
}

fn without_spares(join_timeout: &str) -> Value {
    json!({
        "replicas": 1,
        "selector": {"matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}]},
        "repair": {"joinTimeout": join_timeout},
        "limits": {"maxFailedLaunches": 2},
    })
}

async fn new_nodes_register_with_an_excluded_label(sb: &Sandbox) -> Result<()> {
    let (pool, []) = Pool::start(sb, "born-excluded", without_spares("8s")).await?;
    stops_launching(&pool, 2).await
}

async fn new_nodes_get_an_excluded_label_after_joining(sb: &Sandbox) -> Result<()> {
    let (pool, []) = Pool::start(sb, "excluded", without_spares("1h")).await?;
    for index in 0..2 {
        let new = pool.launch(index).await?;
        eventually("the new node to join", async || {
            let status = pool.status().await?;
            let mut launches = status["launches"].as_array().into_iter().flatten();
            Ok(launches.any(|it| it["name"] == new.name() && it["joinedAt"].is_string()))
        })
        .await?;
        label(sb, new.name(), "spare", "true").await?;
    }
    stops_launching(&pool, 2).await
}

/// With custom user data a kubelet knows none of the template's labels.
fn labelled_by_the_operator(replicas: u32) -> Value {
    json!({
        "replicas": replicas,
        "repair": {"steps": ["Reboot"]},
        "template": {"bootstrap": {"kubeadm": null, "custom": {"userData": "join"}}},
    })
}

async fn is_labelled_again(sb: &Sandbox, pool: &Pool<'_>, name: &str, node: &str) -> Result<()> {
    sb.wait_for("node", node, POOL, name).await?;
    consistently(A_WHILE, "nothing else is launched", async || {
        pool.ensure_launches(1)
    })
    .await?;
    ensure!(converges(sb, name, 1).await? == [node]);
    Ok(())
}

async fn a_node_loses_its_label(sb: &Sandbox) -> Result<()> {
    let (pool, []) = Pool::start(sb, "unlabelled", labelled_by_the_operator(1)).await?;
    let node = converges(sb, "unlabelled", 1).await?.remove(0);
    label(sb, &node, "pool", Value::Null).await?;
    is_labelled_again(sb, &pool, "unlabelled", &node).await
}

async fn a_node_registers_again(sb: &Sandbox) -> Result<()> {
    let (pool, []) = Pool::start(sb, "reborn", labelled_by_the_operator(1)).await?;
    let node = converges(sb, "reborn", 1).await?.remove(0);
    let machine = pool.launch(0).await?;
    sb.delete("node", &node).await?;
    machine.set_boot_delay(Duration::ZERO);
    machine.power(PowerAction::Reboot);
    is_labelled_again(sb, &pool, "reborn", &node).await
}

async fn a_node_is_held_or_given_to_another_set(sb: &Sandbox) -> Result<()> {
    let (pool, []) = Pool::start(sb, "giver", labelled_by_the_operator(2)).await?;
    let (_, []) = Pool::start(sb, "taker", json!({})).await?;
    converges(sb, "giver", 2).await?;
    let (held, given) = (pool.launch(0).await?, pool.launch(1).await?);
    annotate(sb, "node", held.name(), "noderepair.dev/hold", "mine").await?;
    label(sb, held.name(), "pool", Value::Null).await?;
    label(sb, given.name(), "pool", "taker").await?;

    stay_untouched(&[&held, &given]).await?;
    ensure!(sb.get("node", held.name()).await?.pointer(POOL).is_none());
    ensure!(sb.get("node", given.name()).await?.pointer(POOL) == Some(&json!("taker")));

    // Its place has been taken, so it is not brought back, but neither is it forgotten.
    pool.launch(3).await?;
    converges(sb, "giver", 2).await?;
    let unheld = json!({"metadata": {"annotations": {"noderepair.dev/hold": null}}});
    sb.patch("node", held.name(), unheld).await?;
    eventually("the set names the node", async || {
        let set = json!({"status": pool.status().await?});
        let stalled = condition(&set, "Stalled");
        Ok(stalled["reason"] == "NodesExcluded"
            && stalled["message"].to_string().contains(held.name()))
    })
    .await
}
