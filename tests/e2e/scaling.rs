//! A set grows and shrinks to `replicas`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{
    Fault, Image, NodeSpec, Sandbox, Workload, condition, consistently, eventually,
    eventually_within, has_taint,
};
use serde_json::{Value, json};

use crate::control_plane::{restart_from, servers};
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, manual, workers};

/// Several machines may have to join and leave, one after another.
const CONVERGENCE: Duration = Duration::from_secs(300);
pub const A_WHILE: Duration = Duration::from_secs(3);

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub async fn members(sb: &Sandbox, set: &str) -> Result<Vec<String>> {
    let nodes = sb.select("nodes", &format!("pool={set}")).await?;
    Ok(nodes
        .iter()
        .map(|node| text(&node["metadata"]["name"]))
        .collect())
}

/// Waits until `Converged` gives the reason for the present spec, and returns the set.
pub async fn stands(sb: &Sandbox, name: &str, reason: &str) -> Result<Value> {
    eventually_within(
        CONVERGENCE,
        &format!("{name} gives the reason {reason}"),
        async || {
            let set = sb.get("nodeset", name).await?;
            let converged = condition(&set, "Converged");
            ensure!(
                converged["reason"] == reason
                    && converged["observedGeneration"] == set["metadata"]["generation"],
                "{converged}"
            );
            Ok(Some(set))
        },
    )
    .await
}

/// Waits until the set has converged, and returns its nodes, which must be this many.
pub async fn converges(sb: &Sandbox, name: &str, size: usize) -> Result<Vec<String>> {
    stands(sb, name, "Converged").await?;
    let nodes = members(sb, name).await?;
    ensure!(nodes.len() == size, "{name} has converged on {nodes:?}");
    Ok(nodes)
}

pub async fn launched(sb: &Sandbox, count: usize) -> Result<()> {
    eventually(&format!("{count} machines are launched"), async || {
        Ok(sb.cloud().launches().len() >= count)
    })
    .await
}

async fn scale(sb: &Sandbox, set: &str, replicas: u32) -> Result<()> {
    let replicas = format!("--replicas={replicas}");
    sb.kubectl(&["scale", "nodeset", set, &replicas])
        .await
        .map(drop)
}

/// The locations of the machines that were launched and still exist, sorted.
fn locations(sb: &Sandbox) -> Vec<String> {
    let launches = sb.cloud().launches();
    let alive = launches.iter().filter(|it| !it.machine.is_deleted());
    let mut locations: Vec<_> = alive.map(|it| text(&it.request["location"])).collect();
    locations.sort();
    locations
}

#[tokio::test]
async fn workers_go_from_none_to_five_to_two_evenly_across_crashes() -> Result<()> {
    Sandbox::builder()
        .run(async |sb| {
            let mut set = workers(json!({"replicas": 0, "template": {"locations": ["fsn1", "nbg1"]}}));
            set["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "tracked", "kustomize.toolkit.fluxcd.io/name": "tracked"});
            set["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "tracked"});
            apply_ready(sb, set).await?;
            converges(sb, "workers", 0).await?;

            let third = sb.cloud().inject(Fault::HangAfter.on("POST /servers").after(2));
            scale(sb, "workers", 5).await?;
            third.arrived().await?;
            restart_from(sb, third).await?;
            converges(sb, "workers", 5).await?;
            assert_eq!(locations(sb), ["fsn1", "fsn1", "fsn1", "nbg1", "nbg1"]);
            let scale_status = sb.kubectl(&["get", "nodeset", "workers", "--subresource=scale", "-o=jsonpath={.status.replicas} {.status.selector}"]).await?;
            assert_eq!(scale_status.trim(), "5 pool=workers");

            let second = sb.cloud().inject(Fault::HangAfter.on("DELETE /servers/*").after(1));
            scale(sb, "workers", 2).await?;
            second.arrived().await?;
            restart_from(sb, second).await?;
            converges(sb, "workers", 2).await?;
            assert_eq!(locations(sb), ["fsn1", "nbg1"]);
            assert_eq!(sb.cloud().launches().len(), 5);
            let repairs = sb.list("noderepairs").await?;
            assert_eq!(repairs.len(), 3);
            for repair in &repairs {
                assert_eq!(repair["spec"]["trigger"], "ScaleDown");
                assert_eq!(repair["status"]["phase"], "Succeeded");
            }

            let requests = sb.cloud().launches().into_iter().map(|it| it.request);
            for made in repairs.into_iter().chain(sb.list("nodes").await?).chain(requests) {
                assert!(!made.to_string().contains("tracked"), "a tracking label was copied");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_control_plane_goes_from_one_to_three_to_one_across_crashes() -> Result<()> {
    Sandbox::builder()
        .control_plane(1)
        .run(async |sb| {
            let taints = json!([{"key": "own", "effect": "NoSchedule"}]);
            apply_ready(
                sb,
                servers(json!({"mode": "Observe", "replicas": 2, "template": {"taints": taints}})),
            )
            .await?;
            sb.wait_for_condition("nodeset", "control-plane", "EvenEtcdMembers", "True")
                .await?;
            let writer = sb.etcd().start_writer().await?;

            let first = sb.cloud().inject(Fault::HangAfter.on("POST /servers"));
            sb.apply(servers(
                json!({"replicas": 3, "template": {"taints": taints}}),
            ))
            .await?;
            first.arrived().await?;
            restart_from(sb, first).await?;
            launched(sb, 2).await?;
            let name = sb.cloud().launches()[0].machine.name().to_owned();
            let node = sb
                .find("node", &name)
                .await?
                .context("two machines were joining at once")?;
            assert!(has_taint(&node, "own"));
            let nodes = converges(sb, "control-plane", 3).await?;
            assert_eq!(sb.etcd().wait_for_voters(3).await?, nodes);
            assert!(
                condition(
                    &sb.get("nodeset", "control-plane").await?,
                    "EvenEtcdMembers"
                )
                .is_null()
            );

            let first = sb.cloud().inject(Fault::HangAfter.on("DELETE /servers/*"));
            scale(sb, "control-plane", 1).await?;
            first.arrived().await?;
            restart_from(sb, first).await?;
            let last = converges(sb, "control-plane", 1).await?;
            assert_eq!(sb.etcd().wait_for_voters(1).await?, last);

            scale(sb, "control-plane", 0).await?;
            stands(sb, "control-plane", "LastControlPlane").await?;
            assert_eq!(sb.list("noderepairs").await?.len(), 2);
            assert_eq!(
                (sb.cloud().launches().len(), sb.cloud().machines().len()),
                (2, 1)
            );
            writer.verify().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn replicas_may_change_halfway_through_a_repair() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let set =
                |replicas| workers(json!({"replicas": replicas, "repair": {"steps": ["Replace"]}}));
            apply_ready(sb, set(3)).await?;
            for (victim, replicas, launches) in [("worker-1", 4, 2), ("worker-2", 2, 3)] {
                let launch = sb.cloud().inject(Fault::HangAfter.on("POST /servers"));
                sb.machine(victim)?.break_for_good();
                launch.arrived().await?;
                sb.operator()?.kill();
                sb.apply(set(replicas)).await?;
                restart_from(sb, launch).await?;

                sb.wait_until_gone("node", victim).await?;
                eventually("every repair has ended", async || {
                    let repairs = sb.list("noderepairs").await?;
                    Ok(repairs
                        .iter()
                        .all(|it| it["status"]["finishedAt"].is_string()))
                })
                .await?;
                converges(sb, "workers", replicas).await?;
                assert_eq!(sb.cloud().launches().len(), launches);
                assert_eq!(sb.cloud().machines().len(), replicas);
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_sold_out_location_is_passed_over_and_stuck_machines_stop_launching() -> Result<()> {
    Sandbox::builder()
        .run(async |sb| {
            let set = |replicas, image, join_timeout| {
                workers(json!({
                    "replicas": replicas,
                    "provider": {"hetzner": {"server": {"image": image}}},
                    "repair": {"joinTimeout": join_timeout},
                    "limits": {"maxFailedLaunches": 2},
                    "template": {"locations": ["fsn1", "nbg1"]},
                }))
            };
            sb.cloud().set_sold_out("fsn1", true);
            apply_ready(sb, set(2, "ubuntu-24.04", "60s")).await?;
            converges(sb, "workers", 2).await?;
            assert_eq!(locations(sb), ["nbg1", "nbg1"]);

            sb.cloud().set_image("stuck", Image::NeverJoins);
            sb.apply(set(3, "stuck", "3s")).await?;
            let stalled = stands(sb, "workers", "LaunchesStopped").await?;
            assert!(text(&condition(&stalled, "Stalled")["message"]).contains("did not register"));
            eventually("the stuck machines are deleted", async || {
                Ok(sb.cloud().machines().len() == 2)
            })
            .await?;
            assert_eq!(sb.cloud().launches().len(), 4);

            sb.apply(set(3, "misspelt", "3s")).await?;
            let ready = sb
                .wait_for_condition("nodeset", "workers", "Ready", "False")
                .await?;
            assert!(
                text(&ready["message"]).contains("no image \"misspelt\""),
                "{ready}"
            );
            // That holds up no reboot.
            let machine = sb.cloud().machines().remove(0);
            sb.apply(manual(machine.name(), json!({"steps": ["Reboot"]})))
                .await?;
            in_phase(sb, machine.name(), "Succeeded").await?;

            // A machine that has not joined is the first to go.
            sb.apply(set(3, "stuck", "1h")).await?;
            launched(sb, 5).await?;
            sb.apply(set(2, "stuck", "1h")).await?;
            converges(sb, "workers", 2).await?;
            assert!(sb.cloud().launches()[4].machine.is_deleted());
            assert_eq!(sb.list("noderepairs").await?.len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn twenty_launches_that_get_503_cost_few_calls_and_show_the_answer() -> Result<()> {
    Sandbox::builder()
        .run(async |sb| {
            let outage = sb
                .cloud()
                .inject(Fault::Error(503, "unavailable").on("POST /servers"));
            apply_ready(sb, workers(json!({"replicas": 20}))).await?;
            eventually("a launch is tried after the first pause", async || {
                Ok(outage.hits() > 2)
            })
            .await?;
            let set = stands(sb, "workers", "ProviderUnavailable").await?;
            let message = text(&condition(&set, "Converged")["message"]);
            assert!(message.contains("HTTP 503"), "{message}");
            let calls = sb.cloud().calls("*");
            assert!(calls.len() < 40, "{calls:#?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn observe_shows_the_victims_that_active_removes_and_holds_are_kept() -> Result<()> {
    Sandbox::builder()
        .node(NodeSpec::worker("a-held").annotation("noderepair.dev/hold", "mine"))
        .node(NodeSpec::worker("b-alone").zone("nbg1"))
        .node(NodeSpec::worker("c-crowded"))
        .node(
            NodeSpec::worker("d-outdated")
                .zone("hel1")
                .annotation("noderepair.dev/template", "older"),
        )
        .node(NodeSpec::worker("e-unhealthy").zone("hel1"))
        .run(async |sb| {
            let rule = json!({"type": "DiskPressure", "statuses": ["True"], "for": "1h"});
            let set = |mode, replicas| {
                workers(
                    json!({"mode": mode, "replicas": replicas, "health": {"conditions": [rule]}}),
                )
            };
            sb.machine("e-unhealthy")?
                .set_condition("DiskPressure", "True");
            apply_ready(sb, set("Observe", 6)).await?;
            sb.wait_for("nodeset", "workers", "/status/unhealthyNodes", 1)
                .await?;
            let observed = stands(sb, "workers", "Observing").await?;
            assert_eq!(
                observed["status"]["plan"],
                json!(["launch a machine in fsn1"])
            );

            sb.apply(set("Observe", 2)).await?;
            let plan = stands(sb, "workers", "Observing").await?["status"]["plan"].take();
            for (index, victim) in ["e-unhealthy", "d-outdated", "c-crowded"]
                .iter()
                .enumerate()
            {
                assert!(
                    text(&plan[index]).starts_with(&format!("remove node {victim}:")),
                    "{plan}"
                );
            }
            assert!(sb.list("noderepairs").await?.is_empty());
            assert!(sb.cloud().calls("WRITE /servers").is_empty());

            sb.apply(set("Active", 2)).await?;
            assert_eq!(converges(sb, "workers", 2).await?, ["a-held", "b-alone"]);
            sb.apply(set("Active", 0)).await?;
            sb.wait_until_gone("node", "b-alone").await?;
            let held = stands(sb, "workers", "Held").await?;
            assert!(text(&condition(&held, "Converged")["message"]).contains("a-held"));
            consistently(A_WHILE, "the held node stays", async || {
                Ok(members(sb, "workers").await? == ["a-held"])
            })
            .await
        })
        .await
}

#[tokio::test]
async fn raising_replicas_again_takes_back_a_removal_that_has_not_committed() -> Result<()> {
    Sandbox::builder()
        .workers(1)
        .run(async |sb| {
            sb.apply(Workload::bare_pod("precious")).await?;
            sb.wait_for_pods("precious", 1).await?;
            apply_ready(sb, workers(json!({"replicas": 0}))).await?;
            gives_reason(sb, "worker-1", "PodBlocksDrain").await?;
            scale(sb, "workers", 1).await?;
            in_phase(sb, "worker-1", "Cancelled").await?;
            assert_eq!(converges(sb, "workers", 1).await?, ["worker-1"]);
            assert!(is_restored(sb, "worker-1").await?);
            assert!(sb.cloud().launches().is_empty());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_size_that_cannot_be_kept_is_refused_at_apply() -> Result<()> {
    Sandbox::builder()
        .without_operator()
        .run(async |sb| {
            let expression = json!([{"key": "disk", "operator": "Exists"}]);
            for (changes, expected) in [
                (json!({"replicas": -1}), "spec.replicas"),
                (
                    json!({"replicas": 1, "template": null}),
                    "replicas needs template",
                ),
                (
                    json!({"replicas": 1, "provider": null}),
                    "replicas needs a provider",
                ),
                (
                    json!({"replicas": 1, "provider": {"hetzner": {"server": null}}}),
                    "replicas needs a provider",
                ),
                (
                    json!({"rollout": {"strategy": "Rolling"}, "template": null}),
                    "Rolling needs template",
                ),
                (
                    json!({"template": {"labels": {"pool": "other"}}}),
                    "selector.matchLabels",
                ),
                (
                    json!({"selector": {"matchExpressions": expression}}),
                    "selector.matchExpressions",
                ),
                (
                    json!({"template": {"version": "latest"}}),
                    "spec.template.version",
                ),
            ] {
                let refusal = sb
                    .apply(workers(changes))
                    .await
                    .err()
                    .context(expected)?
                    .to_string();
                assert!(refusal.contains(expected), "{refusal}");
            }
            sb.apply(workers(json!({"template": null}))).await?;
            assert!(
                scale(sb, "workers", 3).await.is_err(),
                "a set with no template was scaled"
            );
            Ok(())
        })
        .await
}
