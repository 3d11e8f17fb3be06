//! Drains that drop no request: load balancers, the order of pods, and surges.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{
    Sandbox, Workload, budget_max_unavailable, budget_min_available, consistently, csi_volume,
    eventually,
};
use serde_json::{Value, json};

use crate::cli;
use crate::support::{
    Pool, annotate, ends, gives_reason, in_phase, label, manual, says, stay_untouched, together,
};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

async fn exclusion(sb: &Sandbox, node: &str) -> Result<Value> {
    Ok(sb.get("node", node).await?["metadata"]["labels"][EXCLUDED].take())
}

/// One replica on `POOL-1`, which can move within the pool.
async fn single(sb: &Sandbox, pool: &str, workload: Workload, budget: Value) -> Result<Value> {
    let workload = workload.prefer_node(&format!("{pool}-1"));
    sb.apply(workload.pod_spec("nodeSelector", json!({"pool": pool})))
        .await?;
    sb.apply(budget).await?;
    sb.wait_for("pdb", pool, "/status/currentHealthy", 1)
        .await?;
    sb.select("pods", &format!("app={pool}"))
        .await?
        .pop()
        .context("no pod")
}

async fn a_node_leaves_the_load_balancers_before_it_loses_power(sb: &Sandbox) -> Result<()> {
    let spec = json!({"repair": {"drain": {"loadBalancerDelay": "1h"}}});
    let (pool, [ours, theirs]) = Pool::start(sb, "lb", spec).await?;
    label(sb, "lb-2", EXCLUDED, "").await?;
    sb.apply(manual("lb-2", json!({"steps": ["Reboot"]})))
        .await?;
    ends(sb, "lb-2", "Succeeded").await?;
    ensure!(exclusion(sb, "lb-2").await? == "" && theirs.boots() == 2);

    sb.apply(manual("lb-1", json!({"steps": ["Reboot"]})))
        .await?;
    gives_reason(sb, "lb-1", "LeavingLoadBalancers").await?;
    sb.wait_for_condition("noderepair", "lb-1", "Drained", "True")
        .await?;
    stay_untouched(&[&ours]).await?;
    ensure!(exclusion(sb, "lb-1").await? == "true");
    pool.edit(json!({"repair": {"drain": {"loadBalancerDelay": "5s"}}}))
        .await?;
    ends(sb, "lb-1", "Succeeded").await?;
    ensure!(exclusion(sb, "lb-1").await?.is_null());
    Ok(())
}

async fn storage_stays_until_its_users_have_stopped(sb: &Sandbox) -> Result<()> {
    Pool::start::<1>(sb, "order", json!({})).await?;
    let pod = |name| Workload::stateful_set(name, 1).require_node("order-1");
    sb.apply(pod("user").never_stops().grace_seconds(600))
        .await?;
    sb.apply(pod("storage").pod_spec("priorityClassName", json!("system-node-critical")))
        .await?;
    sb.apply(
        pod("late")
            .label("noderepair.dev/drain-order", "5")
            .annotation("karpenter.sh/do-not-disrupt", "true"),
    )
    .await?;
    for app in ["user", "storage", "late"] {
        sb.wait_for_pods(app, 1).await?;
    }
    sb.apply(manual("order-1", json!({"steps": ["Drain"]})))
        .await?;
    says(
        sb,
        "order-1",
        "PodBlocksDrain",
        "karpenter.sh/do-not-disrupt",
    )
    .await?;
    annotate(
        sb,
        "pod",
        "late-0",
        "karpenter.sh/do-not-disrupt",
        Value::Null,
    )
    .await?;
    says(
        sb,
        "order-1",
        "Evicting",
        "and then the system-critical pods of drain-order 0",
    )
    .await?;
    ensure!(
        sb.ready_pod_nodes("storage").await?.len() + sb.ready_pod_nodes("late").await?.len() == 2
    );
    sb.kubectl(&["delete", "pod", "user-0", "--force"]).await?;
    in_phase(sb, "order-1", "Drained").await.map(drop)
}

async fn a_single_replica_moves_without_a_gap_or_a_write_to_its_deployment(
    sb: &Sandbox,
) -> Result<()> {
    let (pool, _) = Pool::start::<2>(sb, "one", json!({})).await?;
    single(
        sb,
        "one",
        Workload::deployment("one", 1),
        budget_min_available("one", 1),
    )
    .await?;
    sb.apply(manual("one-1", json!({"steps": ["Drain"]})))
        .await?;
    says(sb, "one-1", "BudgetExhausted", "repair.drain.surge").await?;
    let explained = cli::says(sb, "explain one-1", 0, &["rollout restart deployment/one"]).await?;
    ensure!(explained.find("drain.surge") < explained.find("Force"));
    cli::says(sb, "check", 3, &["rollout restart deployment/one"]).await?;

    pool.edit(json!({"repair": {"drain": {"surge": true}}}))
        .await?;
    let moved = eventually("the pod has moved, or there is a gap", async || {
        let nodes = sb.ready_pod_nodes("one").await?;
        Ok((!nodes.contains(&"one-1".into())).then_some(nodes))
    });
    ensure!(moved.await? == ["one-2"]);
    in_phase(sb, "one-1", "Drained").await?;
    ensure!(sb.get("deployment", "one").await?["metadata"]["generation"] == 1);
    Ok(())
}

async fn a_surge_that_is_cancelled_or_never_ready_leaves_the_workload_as_it_was(
    sb: &Sandbox,
) -> Result<()> {
    let (pool, [_, other]) =
        Pool::start(sb, "back", json!({"repair": {"drain": {"surge": true}}})).await?;
    other.set_pods_never_ready(true);
    let pod = single(
        sb,
        "back",
        Workload::deployment("back", 1),
        budget_min_available("back", "50%"),
    )
    .await?;
    let is_as_it_was = async || {
        let pods = sb.select("pods", "app=back").await?;
        let is_same = |key: &str| {
            pods.iter()
                .all(|it| it["metadata"][key] == pod["metadata"][key])
        };
        Ok(pods.len() == 1
            && ["uid", "labels", "ownerReferences"]
                .into_iter()
                .all(is_same))
    };
    sb.apply(manual("back-1", json!({"steps": ["Drain"]})))
        .await?;
    says(sb, "back-1", "BudgetExhausted", "is starting elsewhere").await?;
    annotate(sb, "noderepair", "back-1", "noderepair.dev/cancel", "no").await?;
    ends(sb, "back-1", "Cancelled").await?;
    eventually("the cancel is undone", &is_as_it_was).await?;

    sb.apply(manual(
        "back-again",
        json!({"nodeName": "back-1", "steps": ["Drain"]}),
    ))
    .await?;
    says(sb, "back-1", "BudgetExhausted", "is starting elsewhere").await?;
    pool.edit(json!({"repair": {"drain": {"timeout": "1s"}}}))
        .await?;
    gives_reason(sb, "back-1", "DrainTimedOut").await?;
    eventually("the surge is given up", &is_as_it_was).await
}

async fn no_surge(sb: &Sandbox, pool: &'static str, change: Value, words: &str) -> Result<()> {
    Pool::start::<2>(sb, pool, json!({"repair": {"drain": {"surge": true}}})).await?;
    let (mut workload, mut budget) = (Workload::deployment(pool, 1), budget_min_available(pool, 1));
    match pool {
        "volume" => {
            sb.apply(csi_volume("only-one")).await?;
            workload = workload.claim("only-one")
        }
        "never" => budget = budget_max_unavailable(pool, 0),
        _ => {}
    }
    single(sb, pool, workload, budget).await?;
    sb.patch("deployment", pool, json!({"spec": change}))
        .await?;
    let node = format!("{pool}-1");
    sb.apply(manual(&node, json!({"steps": ["Drain"]}))).await?;
    says(sb, &node, "BudgetExhausted", words).await?;
    consistently(Duration::from_secs(2), "there is one pod", async || {
        Ok(sb.select("pods", &format!("app={pool}")).await?.len() == 1)
    })
    .await
}

#[tokio::test]
async fn a_drain_keeps_its_workload_serving() -> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            a_node_leaves_the_load_balancers_before_it_loses_power(sb),
            storage_stays_until_its_users_have_stopped(sb),
            a_single_replica_moves_without_a_gap_or_a_write_to_its_deployment(sb),
            a_surge_that_is_cancelled_or_never_ready_leaves_the_workload_as_it_was(sb),
            no_surge(
                sb,
                "recreate",
                json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}),
                "strategy Recreate"
            ),
            no_surge(
                sb,
                "zero",
                json!({"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}}),
                "maxSurge of 0"
            ),
            no_surge(sb, "volume", json!({}), "ReadWriteOnce claim only-one"),
            no_surge(sb, "never", json!({}), "allows no disruption"),
        )
        .await
    };
    Sandbox::builder()
        .node_grace(Duration::from_secs(20))
        .run(test)
        .await
}
