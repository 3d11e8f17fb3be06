//! Repairs that would otherwise wait or repeat in silence, and the trail that they leave.

use anyhow::{Result, ensure};
use noderepair_sandbox::{NodeSpec, Sandbox, Workload, budget_min_available, eventually};
use serde_json::{Value, json};

use crate::drain::{ask, pinned_by_budget};
use crate::support::{
    Pool, annotate, ends, gives_reason, in_phase, is_restored, manual, repairs_of, together,
};

/// Waits for an Event of this reason about the object, and returns its message.
async fn told(sb: &Sandbox, kind: &str, name: &str, reason: &str) -> Result<String> {
    eventually(&format!("the Event {reason} about {name}"), async || {
        let is_it = |it: &&Value| {
            let about = &it["involvedObject"];
            about["kind"] == kind && about["name"] == name && it["reason"] == reason
        };
        let events = sb.list("events").await?;
        Ok(events
            .iter()
            .find(is_it)
            .map(|it| it["message"].to_string()))
    })
    .await
}

#[tokio::test]
async fn drains_end_and_leave_a_trail() -> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            a_pod_that_is_put_straight_back_is_left_as_its_budget_allows(sb),
            a_sick_node_does_not_wait_out_a_long_grace_period(sb),
            a_node_that_dies_under_a_blocked_drain_is_repaired(sb),
            a_drained_node_stays_drained_until_its_repair_is_cancelled(sb),
            a_mark_from_days_ago_does_not_keep_a_dead_node_from_its_repair(sb),
        )
        .await?;
        a_reset_that_keeps_failing_leads_to_the_next_step(sb).await?;
        a_node_that_is_deleted_while_no_operator_runs_is_missed(sb).await
    };
    let spare = NodeSpec::new("spare");
    Sandbox::builder().node(spare).run(test).await
}

async fn a_pod_that_is_put_straight_back_is_left_as_its_budget_allows(sb: &Sandbox) -> Result<()> {
    let (_, [machine]) = Pool::start(sb, "pinned", json!({})).await?;
    let pinned = Workload::deployment("pinned", 1).pod_spec("nodeName", json!("pinned-1"));
    sb.apply(pinned).await?;
    sb.wait_for_pods("pinned", 1).await?;
    ask(sb, "pinned-1", "Drain").await?;
    in_phase(sb, "pinned-1", "Drained").await?;
    let calls = sb
        .operator()?
        .proxy()
        .calls("POST /api/v1/namespaces/*/pods/*/eviction");
    let evictions = calls.iter().filter(|it| it.path.contains("/pinned-"));
    let (tried, real): (Vec<_>, Vec<_>) = evictions.partition(|it| it.query.contains("dryRun"));
    ensure!(real.len() <= 3 && !tried.is_empty(), "{real:?} {tried:?}");

    sb.apply(budget_min_available("pinned", 1)).await?;
    sb.wait_for("pdb", "pinned", "/status/currentHealthy", 1)
        .await?;
    sb.apply(manual(
        "reboot",
        json!({"nodeName": "pinned-1", "steps": ["Reboot"]}),
    ))
    .await?;
    gives_reason(sb, "pinned-1", "BudgetExhausted").await?;
    ensure!(machine.power_log().is_empty());
    sb.delete("pdb", "pinned").await?;
    let repair = in_phase(sb, "pinned-1", "Succeeded").await?;
    ensure!(repair["status"]["attempts"][0]["rebootKind"] == "Soft");
    ensure!(
        repair["status"]["obstacles"]
            .to_string()
            .contains("budget default/pinned")
    );
    Ok(())
}

async fn a_sick_node_does_not_wait_out_a_long_grace_period(sb: &Sandbox) -> Result<()> {
    let drain = json!({"timeout": "2s", "onTimeout": "Force"});
    let (_, [machine]) = Pool::start(sb, "slow", json!({"repair": {"drain": drain}})).await?;
    let app = pinned_by_budget(sb, "slow-1").await?;
    machine.set_pods_never_stop(true);
    machine.set_condition("Ready", "False");
    ends(sb, "slow-1", "Succeeded").await?;
    let note = told(sb, "Pod", &format!("{app}-0"), "ForceDeleted").await?;
    ensure!(note.contains("onTimeout is Force"), "{note}");
    told(sb, "Node", "slow-1", "RepairSucceeded").await?;
    let described = sb.kubectl(&["describe", "node", "slow-1"]).await?;
    ensure!(described.contains("RepairStarted"), "{described}");
    Ok(())
}

async fn a_node_that_dies_under_a_blocked_drain_is_repaired(sb: &Sandbox) -> Result<()> {
    let (_, [machine]) = Pool::start(sb, "dying", json!({})).await?;
    pinned_by_budget(sb, "dying-1").await?;
    ask(sb, "dying-1", "Drain").await?;
    gives_reason(sb, "dying-1", "BudgetExhausted").await?;
    machine.hang();
    gives_reason(sb, "dying-1", "Superseded").await?;
    in_phase(sb, "dying-1", "Succeeded").await.map(drop)
}

async fn a_drained_node_stays_drained_until_its_repair_is_cancelled(sb: &Sandbox) -> Result<()> {
    let (pool, [_]) = Pool::start(sb, "kept", json!({"limits": {"minReady": "0%"}})).await?;
    let name = "a".repeat(253);
    sb.apply(manual(
        &name,
        json!({"nodeName": "kept-1", "steps": ["Drain"]}),
    ))
    .await?;
    in_phase(sb, "kept-1", "Drained").await?;
    let selector = "noderepair.dev/node=kept-1,noderepair.dev/node-set=kept";
    ensure!(sb.select("noderepairs", selector).await?.len() == 1);

    sb.kubectl(&["uncordon", "kept-1"]).await?;
    told(sb, "Node", "kept-1", "CordonedAgain").await?;
    told(sb, "NodeRepair", &name, "CordonedAgain").await?;
    let late = Workload::bare_pod("late").pod_spec("nodeName", json!("kept-1"));
    sb.apply(late).await?;
    gives_reason(sb, "kept-1", "PodBlocksDrain").await?;
    in_phase(sb, "kept-1", "Draining").await?;
    sb.kubectl(&["label", "pod", "late", "noderepair.dev/drain=evict"])
        .await?;
    told(sb, "Pod", "late", "Evicted").await?;
    in_phase(sb, "kept-1", "Drained").await?;

    annotate(sb, "noderepair", &name, "noderepair.dev/cancel", "done").await?;
    ends(sb, "kept-1", "Cancelled").await?;
    ensure!(is_restored(sb, "kept-1").await?);
    pool.edit(json!({"paused": true})).await?;
    let table = sb.kubectl(&["get", "nodeset", "kept"]).await?;
    ensure!(
        table.contains("STATE") && table.contains("Paused"),
        "{table}"
    );
    Ok(())
}

async fn a_mark_from_days_ago_does_not_keep_a_dead_node_from_its_repair(
    sb: &Sandbox,
) -> Result<()> {
    let (_, [machine]) = Pool::start(sb, "marked", json!({})).await?;
    let key = "weave.works/kured-reboot-in-progress";
    annotate(sb, "node", "marked-1", key, "2025-01-01T00:00:00Z").await?;
    machine.hang();
    ends(sb, "marked-1", "Succeeded").await.map(drop)
}

async fn a_reset_that_keeps_failing_leads_to_the_next_step(sb: &Sandbox) -> Result<()> {
    let repair = json!({"rebootTimeout": "1s", "steps": ["Reboot"]});
    let (_, [machine]) = Pool::start(sb, "refused", json!({"repair": repair})).await?;
    sb.cloud().set_actions_fail(true);
    machine.hang();
    let repair = ends(sb, "refused-1", "Failed").await?;
    sb.cloud().set_actions_fail(false);
    let attempt = &repair["status"]["attempts"][0];
    ensure!(attempt["refusals"]["count"] == 3, "{attempt}");
    ensure!(
        attempt["givenUp"]
            .to_string()
            .contains("refused it 3 times"),
        "{attempt}"
    );

    // Trying again keeps the record.
    let name = repair["metadata"]["name"].as_str().unwrap_or_default();
    sb.patch(
        "nodeset",
        "refused",
        json!({"spec": {"repair": {"rebootTimeout": "60s"}}}),
    )
    .await?;
    annotate(sb, "noderepair", name, "noderepair.dev/cancel", "mended").await?;
    in_phase(sb, "refused-1", "Succeeded").await?;
    ensure!(repairs_of(sb, "refused-1").await?.len() == 2);
    Ok(())
}

async fn a_node_that_is_deleted_while_no_operator_runs_is_missed(sb: &Sandbox) -> Result<()> {
    let (_, [machine, _]) = Pool::start(sb, "lost", json!({"mode": "Observe"})).await?;
    eventually("the members are recorded", async || {
        let records = sb
            .select("configmaps", "noderepair.dev/node-set=lost")
            .await?;
        Ok(json!(records).to_string().contains("lost-1"))
    })
    .await?;
    sb.operator()?.terminate().await?;
    machine.break_for_good();
    sb.delete("node", "lost-1").await?;
    sb.operator()?.start().await?;
    let repair = in_phase(sb, "lost-1", "Planned").await?;
    ensure!(repair["status"]["target"]["providerID"] == machine.provider_id());
    Ok(())
}
