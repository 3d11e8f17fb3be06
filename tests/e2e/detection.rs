//! Which nodes get a repair, and which are left alone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use noderepair_sandbox::{
    NodeSpec, PowerAction, Sandbox, Workload, condition, consistently, eventually,
};
use serde_json::{Value, json};

use crate::support::{apply_ready, in_phase, is_restored, merge, repairs_of, workers};

/// The set `workers`, for which a node is unhealthy once it has not been Ready for `seconds`.
pub fn timed(seconds: u64, changes: Value) -> Value {
    let rule =
        json!({"type": "Ready", "statuses": ["False", "Unknown"], "for": format!("{seconds}s")});
    let mut spec = json!({"health": {"conditions": [rule]}});
    merge(&mut spec, changes);
    workers(spec)
}

/// Makes a live node report that it is not Ready, until it is rebooted.
pub fn fail(sb: &Sandbox, node: &str) -> Result<()> {
    sb.machine(node)?.set_condition("Ready", "False");
    Ok(())
}

pub async fn counts_unhealthy(sb: &Sandbox, count: usize) -> Result<Value> {
    sb.wait_for("nodeset", "workers", "/status/unhealthyNodes", count)
        .await
}

/// Checks that no repair opens and the cloud is asked for no change, for `seconds`.
pub async fn stays_quiet(sb: &Sandbox, seconds: u64) -> Result<()> {
    consistently(Duration::from_secs(seconds), "all is quiet", async || {
        ensure!(sb.list("noderepairs").await?.is_empty(), "a repair opened");
        ensure!(
            sb.cloud().calls("WRITE").is_empty(),
            "a machine was touched"
        );
        Ok(())
    })
    .await
}

/// Checks that the node's first repair opens no sooner than `seconds` after `start`, and succeeds.
pub async fn repaired_after(sb: &Sandbox, node: &str, start: Instant, seconds: u64) -> Result<()> {
    eventually(&format!("a repair of {node} to open"), async || {
        Ok(!repairs_of(sb, node).await?.is_empty())
    })
    .await?;
    let waited = start.elapsed();
    ensure!(waited.as_secs() >= seconds, "it opened after {waited:?}");
    in_phase(sb, node, "Succeeded").await.map(drop)
}

/// Waits for an Event with this reason about the object of this name.
pub async fn event(sb: &Sandbox, name: &str, reason: &str) -> Result<Value> {
    eventually(&format!("an Event {reason} about {name}"), async || {
        let mut events = sb.list("events").await?.into_iter();
        Ok(events.find(|it| it["involvedObject"]["name"] == name && it["reason"] == reason))
    })
    .await
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}

#[tokio::test]
async fn when_every_node_goes_silent_nothing_is_touched_and_timers_restart() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, timed(5, json!({}))).await?;
            sb.cloud().machines().iter().for_each(|it| it.partition());
            counts_unhealthy(sb, 3).await?;
            let breaker = sb
                .wait_for_condition("nodeset", "workers", "BreakerOpen", "True")
                .await?;
            assert_mentions(&breaker["message"], &["3 of 3", "maxUnhealthy"]);
            assert_eq!(
                event(sb, "workers", "TooManyUnhealthy").await?["type"],
                "Warning"
            );
            stays_quiet(sb, 6).await?;

            let returned = Instant::now();
            sb.machine("worker-1")?.hang();
            sb.cloud().machines().iter().for_each(|it| it.heal());
            repaired_after(sb, "worker-1", returned, 5).await?;
            assert_eq!(sb.list("noderepairs").await?.len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn one_failure_is_repaired_under_any_breaker_and_events_tell_of_it() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, workers(json!({"limits": {"maxUnhealthy": "20%"}}))).await?;
            sb.machine("worker-1")?.hang();

            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(sb.machine("worker-1")?.power_log(), [PowerAction::Reset]);
            let name = repair["metadata"]["name"].as_str().context("no name")?;
            assert_mentions(
                event(sb, name, "Opened").await?,
                &["worker-1", "Ready was Unknown"],
            );
            for phase in ["Rebooting", "Succeeded"] {
                assert_eq!(event(sb, name, phase).await?["type"], "Normal");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_node_that_flaps_inside_its_timer_is_repaired() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let flapping = json!({"health": {"flapping": {"failures": 3, "within": "30m"}}});
            apply_ready(sb, timed(300, flapping)).await?;
            let machine = sb.machine("worker-1")?;
            for _ in 0..2 {
                fail(sb, "worker-1")?;
                counts_unhealthy(sb, 1).await?;
                machine.clear_condition("Ready");
                counts_unhealthy(sb, 0).await?;
            }
            stays_quiet(sb, 1).await?;

            fail(sb, "worker-1")?;
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert_mentions(&repair["metadata"]["annotations"], &["3 times within 30m"]);
            counts_unhealthy(sb, 0).await?;
            assert_eq!(repairs_of(sb, "worker-1").await?.len(), 1);
            assert_eq!(machine.power_log(), [PowerAction::Reboot]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_silent_zone_is_waited_for_and_named() -> Result<()> {
    let far = |name| NodeSpec::worker(name).zone("hel1");
    Sandbox::builder()
        .workers(2)
        .node(far("far-1"))
        .node(far("far-2"))
        .run(async |sb| {
            apply_ready(sb, timed(4, json!({"limits": {"maxUnhealthy": 3}}))).await?;
            sb.machine("far-1")?.hang();
            sb.machine("far-2")?.partition();
            let breaker = sb
                .wait_for_condition("nodeset", "workers", "BreakerOpen", "True")
                .await?;
            assert_eq!(breaker["reason"], "ZoneUnreachable");
            assert_mentions(&breaker["message"], &["hel1"]);
            stays_quiet(sb, 5).await?;

            sb.machine("far-2")?.heal();
            in_phase(sb, "far-1", "Succeeded").await?;
            assert!(repairs_of(sb, "far-2").await?.is_empty());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn nodes_under_a_hold_kured_or_an_autoscaler_are_left_alone() -> Result<()> {
    let held = NodeSpec::worker("held").annotation("noderepair.dev/hold", "new firmware");
    let leaving = NodeSpec::worker("leaving").taint("ToBeDeletedByClusterAutoscaler", "NoSchedule");
    Sandbox::builder().workers(2).node(held).node(leaving).run(async |sb| {
        let lock = |holder: Value| json!({"metadata": {"annotations": {"weave.works/kured-node-lock": holder}}});
        let mut kured: Value = serde_json::from_str(&Workload::daemon_set("nightly-kured").to_string())?;
        merge(&mut kured, lock(json!(r#"{"nodeID":"worker-1"}"#)));
        sb.apply(kured).await?;
        apply_ready(sb, workers(json!({"limits": {"maxUnhealthy": "100%"}}))).await?;

        sb.machine("held")?.hang();
        fail(sb, "leaving")?;
        fail(sb, "worker-1")?;
        let set = counts_unhealthy(sb, 3).await?;
        assert_mentions(&set["status"]["held"], &["new firmware", "leaving", "autoscaler", "kured"]);
        stays_quiet(sb, 3).await?;

        sb.patch("daemonset", "nightly-kured", lock(Value::Null)).await?;
        let lifted = json!({"metadata": {"annotations": {"noderepair.dev/hold": null}}});
        sb.patch("node", "held", lifted).await?;
        in_phase(sb, "held", "Succeeded").await?;
        in_phase(sb, "worker-1", "Succeeded").await?;

        // The autoscaler finishes its work, which is no incident either.
        sb.machine("leaving")?.power(PowerAction::Delete);
        sb.delete("node", "leaving").await?;
        let set = sb.wait_for("nodeset", "workers", "/status/nodes", 3).await?;
        assert_eq!(set["status"]["vanished"], Value::Null);
        assert!(repairs_of(sb, "leaving").await?.is_empty());
        Ok(())
    }).await
}

#[tokio::test]
async fn a_condition_takes_its_own_steps_once_the_node_is_past_its_grace() -> Result<()> {
    Sandbox::builder().workers(1).run(async |sb| {
        let rule = json!({"type": "KernelDeadlock", "statuses": ["True"], "for": "1s", "steps": ["Drain"]});
        apply_ready(sb, workers(json!({"health": {"conditions": [rule], "newNodeGrace": "6s"}}))).await?;
        let machine = sb.add_node(NodeSpec::worker("young")).await?;
        machine.set_condition("KernelDeadlock", "True");

        let repair = in_phase(sb, "young", "Drained").await?;
        let created = |object: &Value| serde_json::from_value::<DateTime<Utc>>(object["metadata"]["creationTimestamp"].clone());
        let age = created(&repair)? - created(&sb.get("node", "young").await?)?;
        // Timestamps are whole seconds, and the API server's clock is not the operator's.
        assert!(age >= TimeDelta::seconds(5), "judged at the age of {age}");

        machine.clear_condition("KernelDeadlock");
        in_phase(sb, "young", "Succeeded").await?;
        assert!(is_restored(sb, "young").await?);
        assert_eq!(machine.power_log(), []);
        Ok(())
    }).await
}

#[tokio::test]
async fn a_set_that_observes_only_plans_until_it_turns_active() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, workers(json!({"mode": null}))).await?;
            sb.apply(Workload::stateful_set("db", 1).prefer_node("worker-1"))
                .await?;
            assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
            let machine = sb.machine("worker-1")?;
            fail(sb, "worker-1")?;

            let plan = eventually("a plan", async || {
                let mut repair = in_phase(sb, "worker-1", "Planned").await?;
                Ok(Some(repair["status"]["plan"].take()).filter(Value::is_array))
            })
            .await?;
            let reboot = format!("reboot machine {}", machine.provider_id());
            assert_mentions(
                plan,
                &["cordon node worker-1", "db-0", &reboot, "launch a machine"],
            );
            consistently(
                Duration::from_secs(2),
                "there is only the plan",
                async || {
                    Ok(is_restored(sb, "worker-1").await?
                        && sb.list("noderepairs").await?.len() == 1
                        && sb.cloud().calls("WRITE").is_empty())
                },
            )
            .await?;

            sb.apply(workers(json!({}))).await?;
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert_eq!(repair["spec"]["dryRun"], false);
            assert_eq!(
                in_phase(sb, "worker-1", "Cancelled").await?["spec"]["dryRun"],
                true
            );
            assert_eq!(machine.power_log(), [PowerAction::Reboot]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_vanished_member_is_replaced_even_across_a_restart() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let vanish = async |node: &str| {
                sb.machine(node)?.power(PowerAction::Delete);
                sb.delete("node", node).await
            };
            apply_ready(sb, timed(3600, json!({}))).await?;
            vanish("worker-1").await?;
            sb.wait_for(
                "nodeset",
                "workers",
                "/status/vanished/0/nodeName",
                "worker-1",
            )
            .await?;
            sb.operator()?.restart().await?;
            sb.apply(timed(1, json!({}))).await?;
            in_phase(sb, "worker-1", "Succeeded").await?;

            vanish("worker-2").await?;
            in_phase(sb, "worker-2", "Succeeded").await?;
            let set = counts_unhealthy(sb, 0).await?;
            assert_eq!(set["status"]["vanished"], Value::Null);
            assert_eq!(sb.cloud().launches().len(), 2);
            assert_eq!(sb.select("nodes", "pool=workers").await?.len(), 3);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_node_that_two_sets_select_is_repaired_by_neither() -> Result<()> {
    let shared = NodeSpec::worker("shared").label("gpu", "yes");
    Sandbox::builder()
        .workers(2)
        .node(shared)
        .run(async |sb| {
            apply_ready(sb, workers(json!({}))).await?;
            let mut gpus =
                workers(json!({"selector": {"matchLabels": {"gpu": "yes"}}, "template": null}));
            gpus["metadata"]["name"] = json!("gpus");
            sb.apply(gpus).await?;
            for (set, rival) in [("workers", "gpus"), ("gpus", "workers")] {
                let stalled = sb
                    .wait_for_condition("nodeset", set, "Stalled", "True")
                    .await?;
                assert_mentions(stalled, &["Overlap", rival, "shared"]);
            }
            fail(sb, "shared")?;
            counts_unhealthy(sb, 1).await?;
            stays_quiet(sb, 3).await?;

            sb.delete("nodeset", "gpus").await?;
            in_phase(sb, "shared", "Succeeded").await?;
            let set = sb.get("nodeset", "workers").await?;
            assert_eq!(condition(&set, "Ready")["status"], "True");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_silent_watch_cannot_hide_that_other_nodes_were_deleted() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .operator_args(&["--watch-period=290s"])
        .run(async |sb| {
            apply_ready(sb, timed(5, json!({}))).await?;
            fail(sb, "worker-1")?;
            counts_unhealthy(sb, 1).await?;

            // A list shows no trace of a deletion, so the versions in it prove nothing.
            sb.operator()?.proxy().silence_watches();
            sb.delete("node", "worker-2").await?;
            sb.delete("node", "worker-3").await?;
            sb.wait_for_condition("nodeset", "workers", "BreakerOpen", "True")
                .await?;
            stays_quiet(sb, 1).await
        })
        .await
}
