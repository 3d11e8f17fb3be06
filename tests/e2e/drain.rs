//! How pods and volumes leave a node: by eviction while it lives, and after a fence once it is dead.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::{
    Fault, Sandbox, Workload, budget_max_unavailable, budget_min_available, condition,
    consistently, eventually, has_taint,
};
use serde_json::{Value, json};

use crate::support::{apply_ready, gives_reason, in_phase, manual, merge, repairs_of, workers};

const EVICTIONS: &str = "POST /api/v1/namespaces/*/pods/*/eviction";
const DRAIN_LABEL: &str = "noderepair.dev/drain";

/// The set `workers`, with limits that let every node be repaired at once.
pub fn side_by_side(changes: Value) -> Value {
    let mut spec = json!({"limits": {
        "maxConcurrent": {"live": "100%", "unreachable": "100%"},
        "maxUnhealthy": "100%",
    }});
    merge(&mut spec, changes);
    workers(spec)
}

/// Asks for one step, in a repair that has the node's name.
pub async fn ask(sb: &Sandbox, node: &str, step: &str) -> Result<()> {
    sb.apply(manual(node, json!({"steps": [step]}))).await
}

/// Puts a pod on the node that its budget will not let go, and returns the name of both.
pub async fn pinned_by_budget(sb: &Sandbox, node: &str) -> Result<String> {
    let app = format!("on-{node}");
    sb.apply(
        Workload::stateful_set(&app, 1)
            .prefer_node(node)
            .grace_seconds(600),
    )
    .await?;
    sb.apply(budget_min_available(&app, 1)).await?;
    assert_eq!(sb.wait_for_pods(&app, 1).await?, [node]);
    sb.wait_for("pdb", &app, "/status/currentHealthy", 1)
        .await?;
    Ok(app)
}

/// Whether this very pod exists and has not been asked to stop.
pub async fn is_undisturbed(sb: &Sandbox, pod: &Value) -> Result<bool> {
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    Ok(sb.find("pod", name).await?.is_some_and(|now| {
        now["metadata"]["uid"] == pod["metadata"]["uid"]
            && now["metadata"]["deletionTimestamp"].is_null()
    }))
}

#[tokio::test]
async fn a_dead_nodes_budget_does_not_hold_once_it_is_fenced() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({"repair": {"steps": ["Remove"]}}))).await?;
        let app = pinned_by_budget(sb, "worker-1").await?;
        ask(sb, "worker-1", "Remove").await?;
        gives_reason(sb, "worker-1", "BudgetExhausted").await?;

        let machine = sb.machine("worker-1")?;
        machine.break_for_good();
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert!(machine.is_deleted());
        assert_ne!(sb.wait_for_pods(&app, 1).await?, ["worker-1"]);
        assert_eq!(repairs_of(sb, "worker-1").await?.len(), 1);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_volume_leaves_a_dead_machine_after_the_fence_and_not_before() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({"repair": {"steps": ["Replace"]}}))).await?;
        sb.apply(Workload::stateful_set_with_volumes("db", 1).prefer_node("worker-1"))
            .await?;
        assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
        let (pod, machine) = (sb.get("pod", "db-0").await?, sb.machine("worker-1")?);
        let refusal = Fault::Error(423, "locked").on("POST /servers/*/actions/poweroff");
        let refusal = sb.cloud().inject(refusal);
        machine.break_for_good();

        refusal.arrived().await?;
        consistently(Duration::from_secs(2), "nothing is released", async || {
            let node = sb.get("node", "worker-1").await?;
            ensure!(!has_taint(&node, "node.kubernetes.io/out-of-service"));
            is_undisturbed(sb, &pod).await
        })
        .await?;

        refusal.clear();
        in_phase(sb, "worker-1", "Succeeded").await?;
        let new_home = sb.wait_for_pods("db", 1).await?.remove(0);
        assert_ne!(new_home, "worker-1");
        let attachments = sb.list("volumeattachments").await?;
        let attached_to: Vec<_> = attachments
            .iter()
            .map(|it| &it["spec"]["nodeName"])
            .collect();
        assert_eq!(attached_to, [&json!(new_home)]);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_pod_re_created_elsewhere_under_the_same_name_is_not_evicted() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.apply(Workload::stateful_set("db", 1).prefer_node("worker-1"))
            .await?;
        assert_eq!(sb.wait_for_pods("db", 1).await?, ["worker-1"]);
        let operator = sb.operator()?;
        let outage = operator
            .proxy()
            .inject(Fault::Error(500, "InternalError").on(EVICTIONS));
        ask(sb, "worker-1", "Drain").await?;
        gives_reason(sb, "worker-1", "PodBlocksDrain").await?;

        // The operator tries again while it still believes in the old db-0.
        operator.proxy().silence_watches();
        sb.delete("pod", "db-0").await?;
        let successor = sb
            .wait_for("pod", "db-0", "/spec/nodeName", "worker-2")
            .await?;
        outage.clear();
        eventually("the stale eviction is turned away", async || {
            let evictions = operator.proxy().calls(EVICTIONS);
            Ok(evictions.iter().any(|call| call.status == Some(409)))
        })
        .await?;

        operator.restart().await?;
        in_phase(sb, "worker-1", "Drained").await?;
        assert!(is_undisturbed(sb, &successor).await?);
        Ok(())
    };
    Sandbox::builder()
        .workers(2)
        .operator_args(&["--watch-period=280s"])
        .run(test)
        .await
}

#[tokio::test]
async fn a_failed_watch_of_budgets_is_reported_until_it_is_mended() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.apply(Workload::deployment("web", 1).require_node("worker-1"))
            .await?;
        sb.apply(budget_min_available("web", 1)).await?;
        sb.wait_for("pdb", "web", "/status/currentHealthy", 1)
            .await?;
        ask(sb, "worker-1", "Drain").await?;
        gives_reason(sb, "worker-1", "BudgetExhausted").await?;

        let operator = sb.operator()?;
        let budgets = "GET /apis/policy/v1/poddisruptionbudgets";
        let outage = (operator.proxy()).inject(Fault::Error(500, "InternalError").on(budgets));
        let message = gives_reason(sb, "worker-1", "ApiUnavailable").await?;
        assert!(message.contains(" poddisruptionbudgets: "), "{message}");
        eventually("the failure is logged", async || {
            let log = operator.log();
            Ok(log.lines().any(|line| {
                line.contains("waiting after a failed call")
                    && line.contains("cannot list poddisruptionbudgets")
            }))
        })
        .await?;

        // Only a new list can show this.
        sb.delete("pdb", "web").await?;
        outage.clear();
        in_phase(sb, "worker-1", "Drained").await?;
        Ok(())
    };
    Sandbox::builder()
        .workers(1)
        .operator_args(&["--watch-period=2s"])
        .run(test)
        .await
}

#[tokio::test]
async fn a_budget_holds_is_named_and_is_not_polled() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.apply(Workload::deployment("web", 3).require_node("worker-1"))
            .await?;
        sb.apply(budget_min_available("web", 2)).await?;
        sb.wait_for("pdb", "web", "/status/currentHealthy", 3)
            .await?;
        ask(sb, "worker-1", "Drain").await?;
        eventually("the budget's arithmetic", async || {
            let message = gives_reason(sb, "worker-1", "BudgetExhausted").await?;
            ensure!(message.contains("default/web"), "{message}");
            ensure!(
                message.contains("2 pods are healthy and it needs 2"),
                "{message}"
            );
            Ok(())
        })
        .await?;

        let operator = sb.operator()?;
        let asked = operator.proxy().calls(EVICTIONS).len();
        ensure!(
            asked == 1,
            "a budget that allowed one was sent {asked} evictions"
        );
        // Longer than the pause after which any other refusal is retried.
        consistently(
            Duration::from_secs(6),
            "the drain waits in silence",
            async || {
                ensure!(
                    operator.proxy().calls(EVICTIONS).len() == asked,
                    "it asked again"
                );
                Ok(sb.ready_pod_nodes("web").await?.len() == 2)
            },
        )
        .await?;

        sb.apply(budget_min_available("web", 0)).await?;
        in_phase(sb, "worker-1", "Drained").await?;
        assert!(sb.ready_pod_nodes("web").await?.is_empty());
        Ok(())
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn each_eviction_that_a_budget_lets_through_follows_reads_of_its_own() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        sb.apply(Workload::deployment("web", 4).prefer_node("worker-1"))
            .await?;
        assert_eq!(sb.wait_for_pods("web", 4).await?, ["worker-1"; 4]);
        sb.apply(budget_max_unavailable("web", 1)).await?;
        sb.wait_for("pdb", "web", "/status/currentHealthy", 4)
            .await?;
        ask(sb, "worker-1", "Drain").await?;
        in_phase(sb, "worker-1", "Drained").await?;

        let calls = sb.operator()?.proxy().calls("*");
        let mut rounds: Vec<_> = calls.split(|call| call.matches(EVICTIONS)).collect();
        rounds.pop();
        assert!(rounds.len() >= 4, "{} evictions", rounds.len());
        for (index, round) in rounds.iter().enumerate() {
            for read in [
                "READ /api/v1/nodes/worker-1",
                "READ /**/configmaps/noderepair-pause",
                "READ /**/noderepairs/worker-1",
                "READ /**/nodesets/workers",
                "READ /**/leases/noderepair",
            ] {
                let is_read = round.iter().any(|call| call.matches(read));
                assert!(is_read, "no {read} before eviction {index}");
            }
        }
        Ok(())
    };
    Sandbox::builder()
        .workers(2)
        .operator_args(&["--leader-elect=true"])
        .run(test)
        .await
}

#[tokio::test]
async fn pods_are_listed_again_after_many_evictions_and_then_watched_as_before() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.apply(Workload::deployment("web", 30).require_node("worker-1"))
            .await?;
        sb.wait_for_pods("web", 30).await?;
        let app = pinned_by_budget(sb, "worker-1").await?;
        ask(sb, "worker-1", "Drain").await?;
        gives_reason(sb, "worker-1", "BudgetExhausted").await?;

        let calls = sb.operator()?.proxy().calls("*");
        let mut since = calls.iter().skip_while(|call| !call.matches(EVICTIONS));
        assert!(since.any(|call| call.matches("READ /api/v1/pods")));

        // Only a watch of the pods can tell of this.
        let skip = json!({"metadata": {"labels": {DRAIN_LABEL: "skip"}}});
        sb.patch("pod", &format!("{app}-0"), skip).await?;
        in_phase(sb, "worker-1", "Drained").await?;
        assert!(sb.ready_pod_nodes("web").await?.is_empty());
        Ok(())
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn changes_that_alter_no_decision_cost_no_request() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        let app = pinned_by_budget(sb, "worker-1").await?;
        ask(sb, "worker-1", "Drain").await?;
        gives_reason(sb, "worker-1", "BudgetExhausted").await?;

        let operator = sb.operator()?;
        let reads = || operator.proxy().calls("READ /apis/noderepair.dev/**").len();
        // Until the caches show the operator's own last writes, it still has to read.
        eventually("a round of changes with no request", async || {
            let before = reads();
            let change =
                json!({"metadata": {"labels": {"round": format!("{}", rand::random::<u32>())}}});
            sb.patch("pod", &format!("{app}-0"), change.clone()).await?;
            sb.patch("node", "worker-1", change).await?;
            let unread = async || Ok(reads() == before);
            consistently(Duration::from_secs(1), "nothing is read", unread).await
        })
        .await?;

        let hold = json!({"metadata": {"annotations": {"noderepair.dev/hold": "stay"}}});
        sb.patch("node", "worker-1", hold).await?;
        sb.apply(budget_min_available(&app, 0)).await?;
        gives_reason(sb, "worker-1", "Held").await.map(drop)
    };
    Sandbox::builder().workers(2).run(test).await
}

#[tokio::test]
async fn a_superseded_drain_leaves_the_cordon_of_a_node_that_a_person_keeps_from_scale_down()
-> Result<()> {
    const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        let scale_down_disabled =
            json!({"metadata": {"annotations": {SCALE_DOWN_DISABLED: "true"}}});
        sb.patch("node", "worker-1", scale_down_disabled).await?;
        ask(sb, "worker-1", "Drain").await?;
        in_phase(sb, "worker-1", "Drained").await?;
        let again = json!({"nodeName": "worker-1", "steps": ["Drain"]});
        sb.apply(manual("again", again)).await?;
        sb.wait_for("noderepair", "worker-1", "/status/phase", "Cancelled")
            .await?;

        let node = sb.get("node", "worker-1").await?;
        let annotations = &node["metadata"]["annotations"];
        assert_eq!(node["spec"]["unschedulable"], true);
        assert_eq!(annotations["noderepair.dev/cordoned-by"], "again");
        assert_eq!(annotations["noderepair.dev/cancelled-by"], Value::Null);
        assert_eq!(annotations[SCALE_DOWN_DISABLED], "true");
        Ok(())
    };
    Sandbox::builder().workers(2).run(test).await
}

#[tokio::test]
async fn a_timed_out_drain_waits_until_forced_and_then_keeps_the_pods_grace() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({"repair": {"drain": {"timeout": "1s"}}}))).await?;
        let name = format!("{}-0", pinned_by_budget(sb, "worker-1").await?);
        let (pod, machine) = (sb.get("pod", &name).await?, sb.machine("worker-1")?);
        machine.set_pods_never_stop(true);
        ask(sb, "worker-1", "Drain").await?;
        let message = gives_reason(sb, "worker-1", "DrainTimedOut").await?;
        assert!(message.contains("default/on-worker-1"), "{message}");
        sb.wait_for_condition("noderepair", "worker-1", "Stalled", "True")
            .await?;
        consistently(Duration::from_secs(1), "the pod stays", async || {
            is_undisturbed(sb, &pod).await
        })
        .await?;

        let force = json!({"spec": {"drain": {"onTimeout": "Force"}}});
        sb.patch("noderepair", "worker-1", force).await?;
        sb.wait_for("pod", &name, "/metadata/deletionGracePeriodSeconds", 600)
            .await?;
        eventually("the stall to name the grace period", async || {
            let message = gives_reason(sb, "worker-1", "DrainTimedOut").await?;
            ensure!(message.contains("grace period ends"), "{message}");
            Ok(())
        })
        .await?;
        machine.set_pods_never_stop(false);
        let repair = in_phase(sb, "worker-1", "Drained").await?;
        assert_ne!(condition(&repair, "Stalled")["status"], "True");
        Ok(())
    };
    Sandbox::builder().workers(2).run(test).await
}

#[tokio::test]
async fn each_kind_of_pod_is_evicted_left_or_waited_for_as_the_policy_says() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let one = |name| Workload::stateful_set(name, 1);
        let mirror = Workload::bare_pod("mirror")
            .annotation("kubernetes.io/config.mirror", "hash")
            .pod_spec("nodeName", json!("worker-1"));
        let workloads = [
            ("daemon", Workload::daemon_set("daemon")),
            ("mirror", mirror),
            ("skipped", one("skipped").label(DRAIN_LABEL, "skip")),
            ("awaited", one("awaited").label(DRAIN_LABEL, "wait")),
            ("bare", Workload::bare_pod("bare")),
            ("scratch", one("scratch").empty_dir()),
            (
                "willing",
                Workload::bare_pod("willing").label(DRAIN_LABEL, "evict"),
            ),
        ];
        for (_, workload) in &workloads {
            sb.apply(workload).await?;
        }
        for (app, _) in &workloads {
            sb.wait_for_pods(app, 1).await?;
        }
        let mut staying = sb.select("pods", "app=daemon").await?;
        staying.extend([
            sb.get("pod", "mirror").await?,
            sb.get("pod", "skipped-0").await?,
        ]);
        let blocked_by = async |pods: &[&str]| {
            eventually(&format!("the drain to name just {pods:?}"), async || {
                let message = gives_reason(sb, "worker-1", "PodBlocksDrain").await?;
                ensure!(
                    message.matches("Pod default/").count() == pods.len(),
                    "{message}"
                );
                ensure!(
                    pods.iter()
                        .all(|pod| message.contains(&format!("default/{pod}"))),
                    "{message}"
                );
                Ok(())
            })
            .await
        };
        let allow = async |drain| {
            sb.patch("noderepair", "worker-1", json!({"spec": {"drain": drain}}))
                .await
        };

        sb.apply(manual(
            "worker-1",
            json!({"steps": ["Drain"], "drain": {"emptyDir": "Block"}}),
        ))
        .await?;
        blocked_by(&["awaited-0", "bare", "scratch-0"]).await?;
        sb.wait_until_gone("pod", "willing").await?;
        allow(json!({"emptyDir": null})).await?;
        sb.wait_for_pods("scratch", 0).await?;
        blocked_by(&["awaited-0", "bare"]).await?;
        allow(json!({"barePods": "Evict"})).await?;
        sb.wait_until_gone("pod", "bare").await?;
        blocked_by(&["awaited-0"]).await?;
        sb.delete("pod", "awaited-0").await?;

        in_phase(sb, "worker-1", "Drained").await?;
        for pod in &staying {
            assert!(
                is_undisturbed(sb, pod).await?,
                "{}",
                pod["metadata"]["name"]
            );
        }
        Ok(())
    };
    Sandbox::builder().workers(1).run(test).await
}

#[tokio::test]
async fn a_drain_waits_for_volumes_to_detach_but_not_for_ever() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(
            sb,
            side_by_side(json!({"repair": {"drain": {"volumeTimeout": "10m"}}})),
        )
        .await?;
        let cases = [("worker-1", "slow"), ("worker-2", "stuck")];
        for (node, app) in cases {
            sb.apply(Workload::stateful_set_with_volumes(app, 1).require_node(node))
                .await?;
            sb.machine(node)?.set_detach_stalled(true);
        }
        for (node, app) in cases {
            sb.wait_for_pods(app, 1).await?;
            ask(sb, node, "Drain").await?;
            let message = gives_reason(sb, node, "DetachingVolumes").await?;
            assert!(message.contains(&format!("data-{app}-0")), "{message}");
        }

        sb.machine("worker-1")?.set_detach_stalled(false);
        in_phase(sb, "worker-1", "Drained").await?;
        assert_eq!(
            sb.get("noderepair", "worker-2").await?["status"]["phase"],
            "Draining"
        );

        let shorter = json!({"spec": {"repair": {"drain": {"volumeTimeout": "4s"}}}});
        sb.patch("nodeset", "workers", shorter).await?;
        in_phase(sb, "worker-2", "Drained").await?;
        assert_eq!(sb.list("volumeattachments").await?.len(), 1);
        Ok(())
    };
    Sandbox::builder().workers(2).run(test).await
}
