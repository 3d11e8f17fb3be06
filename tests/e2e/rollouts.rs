//! A set follows its template.

use anyhow::{Result, ensure};
use noderepair_sandbox::{
    Fault, Image, Sandbox, Workload, budget_min_available, condition, consistently, eventually,
    has_taint,
};
use serde_json::{Value, json};

use crate::control_plane::{restart_from, servers};
use crate::scaling::{A_WHILE, converges, launched, members, stands, text};
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, merge, workers};

const CONFIG: &str = "kube-system/kubeadm-config";

fn rolling(replicas: u32, image: &str, changes: Value) -> Value {
    let mut spec = json!({
        "replicas": replicas,
        "rollout": {"strategy": "Rolling"},
        "provider": {"hetzner": {"server": {"image": image}}},
    });
    merge(&mut spec, changes);
    spec
}

async fn cluster_configuration(sb: &Sandbox) -> Result<String> {
    Ok(text(
        &sb.get("configmap", CONFIG).await?["data"]["ClusterConfiguration"],
    ))
}

async fn kubelet_version(sb: &Sandbox, node: &str) -> Result<String> {
    Ok(text(
        &sb.get("node", node).await?["status"]["nodeInfo"]["kubeletVersion"],
    ))
}

#[tokio::test]
async fn a_new_image_rolls_out_within_the_budget_and_the_surge_across_a_crash() -> Result<()> {
    Sandbox::builder()
        .run(async |sb| {
            apply_ready(sb, workers(rolling(2, "ubuntu-24.04", json!({})))).await?;
            let old = converges(sb, "workers", 2).await?;
            sb.apply(Workload::deployment("web", 4)).await?;
            sb.apply(budget_min_available("web", 4)).await?;
            sb.wait_for_pods("web", 4).await?;

            let roll = async {
                sb.cloud().set_image("next", Image::Working);
                sb.apply(workers(rolling(2, "next", json!({})))).await?;
                eventually("the budget stops a drain", async || {
                    let repairs = sb.list("noderepairs").await?;
                    Ok(repairs.iter().any(|it| condition(it, "Succeeded")["reason"] == "BudgetExhausted"))
                })
                .await?;
                assert_eq!(members(sb, "workers").await?.len(), 3);
                sb.operator()?.restart().await?;
                sb.apply(budget_min_available("web", 3)).await?;
                converges(sb, "workers", 2).await
            };
            let watch = consistently(100 * A_WHILE, "the budget and the surge hold", async || {
                let (pods, machines) = (sb.ready_pod_nodes("web").await?, sb.cloud().machines());
                ensure!(pods.len() >= 3 && machines.len() <= 3, "{pods:?} on {machines:?}");
                Ok(())
            });
            let new = tokio::select! {
                new = roll => new?,
                broken = watch => return broken.and(Err(anyhow::anyhow!("the rollout never ended"))),
            };
            assert!(new.iter().all(|node| !old.contains(node)));
            let images: Vec<_> = sb.cloud().launches().iter().map(|it| text(&it.request["image"])).collect();
            assert_eq!(images, ["ubuntu-24.04", "ubuntu-24.04", "next", "next"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_bad_image_stalls_with_every_node_serving_and_its_revert_recovers() -> Result<()> {
    Sandbox::builder()
        .run(async |sb| {
            let good = workers(rolling(2, "ubuntu-24.04", json!({})));
            apply_ready(sb, good.clone()).await?;
            let serving = converges(sb, "workers", 2).await?;

            sb.apply(Workload::deployment("web", 2)).await?;
            let pods = sb.wait_for_pods("web", 2).await?;

            sb.cloud().set_image("bad", Image::NeverReady);
            let impatient =
                json!({"repair": {"joinTimeout": "5s"}, "limits": {"maxFailedLaunches": 2}});
            sb.apply(workers(rolling(2, "bad", impatient))).await?;
            launched(sb, 3).await?;
            sb.operator()?.restart().await?;
            let stalled = sb
                .wait_for_condition("nodeset", "workers", "Stalled", "True")
                .await?;
            assert_eq!(stalled["reason"], "LaunchesStopped");
            eventually("the bad machines are gone", async || {
                Ok(sb.cloud().machines().len() == 2 && members(sb, "workers").await? == serving)
            })
            .await?;
            for node in &serving {
                eventually("it is uncordoned", async || is_restored(sb, node).await).await?;
            }
            assert_eq!(sb.wait_for_pods("web", 2).await?, pods);
            stands(sb, "workers", "LaunchesStopped").await?;

            sb.apply(good).await?;
            assert_eq!(converges(sb, "workers", 2).await?, serving);
            assert!(condition(&sb.get("nodeset", "workers").await?, "Stalled").is_null());
            assert_eq!(sb.cloud().launches().len(), 4);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_cluster_climbs_two_minor_versions_control_plane_first_across_crashes() -> Result<()> {
    Sandbox::builder()
        .version("v1.32.0")
        .control_plane(1)
        .workers(1)
        .run(async |sb| {
            let at = |version| {
                rolling(
                    1,
                    "ubuntu-24.04",
                    json!({"rollout": {"replaceAdopted": true}, "template": {"version": version}}),
                )
            };
            let before = cluster_configuration(sb).await?;
            let writer = sb.etcd().start_writer().await?;
            apply_ready(sb, servers(at("v1.34.0"))).await?;
            let jump = stands(sb, "control-plane", "VersionSkew").await?;
            assert!(text(&condition(&jump, "Stalled")["message"]).contains("go to 1.33 first"));
            assert_eq!(cluster_configuration(sb).await?, before);

            for (round, version) in ["v1.33.0", "v1.34.0"].into_iter().enumerate() {
                sb.apply(workers(at(version))).await?;
                let waiting = stands(sb, "workers", "VersionSkew").await?;
                assert!(condition(&waiting, "Stalled").is_null());
                assert_eq!(sb.cloud().launches().len(), 2 * round);
                let old = members(sb, "control-plane").await?.remove(0);

                let launch = sb.cloud().inject(Fault::HangAfter.on("POST /servers"));
                sb.apply(servers(at(version))).await?;
                launch.arrived().await?;
                let now = cluster_configuration(sb).await?;
                assert!(
                    now.contains(&format!("kubernetesVersion: {version}")),
                    "{now}"
                );
                assert!(before.lines().all(|line| now.contains(line)), "{now}");
                restart_from(sb, launch).await?;

                launched(sb, 2 * round + 2).await?;
                assert!(
                    sb.machine(&old)?.is_deleted(),
                    "a worker overtook an API server"
                );
                sb.operator()?.restart().await?;
                for set in ["control-plane", "workers"] {
                    let nodes = converges(sb, set, 1).await?;
                    assert_eq!(kubelet_version(sb, &nodes[0]).await?, version);
                }
            }
            assert_eq!(sb.cloud().launches().len(), 4);
            assert_eq!(
                sb.etcd().wait_for_voters(1).await?,
                members(sb, "control-plane").await?
            );
            writer.verify().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn reverting_an_upgrade_sets_kubeadms_version_back() -> Result<()> {
    Sandbox::builder()
        .version("v1.33.2")
        .control_plane(1)
        .run(async |sb| {
            sb.cloud().set_image("bad", Image::NeverJoins);
            let upgrade =
                json!({"rollout": {"replaceAdopted": true}, "template": {"version": "1.34.0"}});
            apply_ready(sb, servers(rolling(1, "bad", upgrade))).await?;
            gives_reason(sb, "cp-1", "AwaitingJoin").await?;
            assert!(
                cluster_configuration(sb)
                    .await?
                    .contains("kubernetesVersion: v1.34.0")
            );

            sb.apply(servers(rolling(1, "ubuntu-24.04", json!({}))))
                .await?;
            in_phase(sb, "cp-1", "Cancelled").await?;
            eventually("the version is set back", async || {
                Ok(cluster_configuration(sb)
                    .await?
                    .contains("kubernetesVersion: v1.33.2"))
            })
            .await?;
            assert_eq!(converges(sb, "control-plane", 1).await?, ["cp-1"]);
            assert_eq!(sb.cloud().machines().len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn labels_and_taints_change_in_place_and_adopted_nodes_are_left_as_they_are() -> Result<()> {
    Sandbox::builder()
        .workers(1)
        .run(async |sb| {
            let set = |key: &str| {
                let template = json!({"labels": {key: "yes"}, "taints": [
                    {"key": key, "effect": "NoSchedule"},
                    {"key": "starting", "value": key, "effect": "NoExecute"},
                ]});
                workers(rolling(2, "ubuntu-24.04", json!({"template": template})))
            };
            let adopted = sb.get("node", "worker-1").await?;
            // With the operator stopped short, only the machine itself can have brought the taint.
            let launch = sb.cloud().inject(Fault::HangAfter.on("POST /servers"));
            sb.apply(set("first")).await?;
            launch.arrived().await?;
            sb.operator()?.kill();
            launched(sb, 1).await?;
            let name = sb.cloud().launches()[0].machine.name().to_owned();
            let node = eventually("it registers", async || sb.find("node", &name).await).await?;
            assert!(has_taint(&node, "first") && node["metadata"]["labels"]["pool"].is_null());
            restart_from(sb, launch).await?;
            converges(sb, "workers", 2).await?;

            sb.kubectl(&["taint", "node", &name, "theirs:NoSchedule", "starting-"])
                .await?;
            sb.apply(set("second")).await?;
            sb.wait_for("node", &name, "/metadata/labels/second", "yes")
                .await?;
            let node = sb.get("node", &name).await?;
            assert!(node["metadata"]["labels"]["first"].is_null());
            assert_eq!(
                ["first", "second", "theirs"].map(|key| has_taint(&node, key)),
                [false, true, true]
            );
            assert!(!has_taint(&node, "starting"), "a lifted taint came back");

            let settled = stands(sb, "workers", "Converged").await?;
            sb.apply(set("second")).await?;
            sb.operator()?.restart().await?;
            consistently(A_WHILE, "applying it again changes nothing", async || {
                let now = sb.get("nodeset", "workers").await?;
                ensure!(
                    now == settled,
                    "{} became {}",
                    settled["status"],
                    now["status"]
                );
                Ok(())
            })
            .await?;
            let now = sb.get("node", "worker-1").await?;
            for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
                assert_eq!(now.pointer(part), adopted.pointer(part));
            }
            assert!(sb.list("noderepairs").await?.is_empty());
            assert_eq!(sb.cloud().launches().len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn custom_user_data_gets_the_version_and_a_kubelet_of_another_is_a_failed_launch()
-> Result<()> {
    Sandbox::builder()
        .run(async |sb| {
            let set = |user_data| {
                let bootstrap = json!({"kubeadm": null, "custom": {"userData": user_data}});
                workers(json!({
                    "replicas": 1,
                    "limits": {"maxFailedLaunches": 1},
                    "template": {"version": "1.33.5", "bootstrap": bootstrap},
                }))
            };
            apply_ready(sb, set("./join")).await?;
            let stalled = sb
                .wait_for_condition("nodeset", "workers", "Stalled", "True")
                .await?;
            assert!(
                text(&stalled["message"]).contains("template.version is 1.33.5"),
                "{stalled}"
            );

            sb.apply(set("KUBERNETES_VERSION=@KUBERNETES_VERSION@ ./join"))
                .await?;
            let nodes = converges(sb, "workers", 1).await?;
            assert_eq!(kubelet_version(sb, &nodes[0]).await?, "v1.33.5");
            assert_eq!(sb.cloud().machines().len(), 1);
            Ok(())
        })
        .await
}
