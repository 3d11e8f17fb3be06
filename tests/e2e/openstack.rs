//! Repairs on OpenStack: Nova's own servers, Magnum's node groups and Heat's stacks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::PowerAction::{Delete, PowerOff, Reset};
use noderepair_sandbox::{Fault, Machine, NodeSpec, OpenStack, Sandbox, consistently, eventually};
use serde_json::{Value, json};

use crate::support::{apply_ready, gives_reason, in_phase, is_restored, manual, merge, workers};
use crate::webhook::{is_rebooted_and_replaced, k3s_template};

const RESIZE: &str = "POST /magnum/v1/clusters/*/actions/resize";

fn set(mut openstack: Value, changes: Value) -> Value {
    openstack["secretRef"] = json!({"name": "openstack"});
    let launches = openstack.get("server").is_some();
    let template = launches.then(|| json!({"locations": ["nova"]}));
    let provider = json!({"hetzner": null, "openstack": openstack});
    let mut set = workers(json!({"provider": provider, "template": template}));
    merge(&mut set["spec"], changes);
    set
}

fn server() -> Value {
    json!({
        "flavor": "m1.medium",
        "image": "kubernetes",
        "networks": ["cluster"],
        "rootVolume": {"sizeGiB": 40, "type": "ssd"},
    })
}

/// Adds `worker-1` to `worker-3`, and waits for their Nodes.
async fn add_workers(sb: &Sandbox, add: impl Fn(NodeSpec) -> Machine) -> Result<[Machine; 3]> {
    let machines = [1, 2, 3].map(|number| add(NodeSpec::worker(format!("worker-{number}"))));
    for machine in &machines {
        sb.wait_for_condition("node", machine.name(), "Ready", "True")
            .await?;
    }
    Ok(machines)
}

async fn replace(sb: &Sandbox, node: &str) -> Result<()> {
    sb.apply(manual(node, json!({"steps": ["Replace"]})))
        .await
        .map(drop)
}

fn resizes(cloud: &OpenStack) -> Vec<Value> {
    let mut changes = cloud.changes();
    changes.retain(|change| change.get("node_count").is_some());
    changes
}

#[tokio::test]
async fn nova_resets_a_server_in_error_and_replaces_one_for_good() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let both = json!({"server": server(), "heat": {"stack": "k8s-stack"}});
        let refusal = sb
            .apply(set(both, json!({})))
            .await
            .err()
            .context("accepted")?;
        assert!(
            format!("{refusal:#}").contains("at most one of"),
            "{refusal:#}"
        );

        let cloud = sb.start_openstack().await?;
        let [crashed, old, _] = add_workers(sb, |node| cloud.add_server(node)).await?;
        apply_ready(sb, set(json!({"server": server()}), json!({}))).await?;
        cloud.crash(&crashed, "the guest panicked")?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(crashed.power_log(), [Reset]);

        let volume = cloud.attach_volume(&old)?;
        cloud.expire_tokens();
        let lost = cloud.inject(Fault::LostReply.on("POST /compute/v2.1/servers").times(1));
        replace(sb, "worker-2").await?;
        in_phase(sb, "worker-2", "Succeeded").await?;
        assert_eq!((lost.hits(), cloud.machines().len()), (1, 4));
        assert_eq!(old.power_log(), [PowerOff, Delete]);
        assert!(cloud.changes().contains(&json!({ "detach": volume })));
        assert_eq!(cloud.live_detachments(), 0);
        assert!(cloud.volumes().contains(&volume));
        assert!(!sb.operator()?.log().contains(&cloud.secret()));
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_launch_that_ends_in_error_is_explained_and_leaves_nothing() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.start_openstack().await?;
        let [old, ..] = add_workers(sb, |node| cloud.add_server(node)).await?;
        let limits = json!({"limits": {"maxFailedLaunches": 1}});
        apply_ready(sb, set(json!({"server": server()}), limits)).await?;
        cloud.set_launch_fault(Some("No valid host was found."));
        replace(sb, "worker-1").await?;

        eventually("the failed server is deleted", async || {
            Ok(cloud
                .machines()
                .get(3)
                .is_some_and(|(_, it)| it.is_deleted()))
        })
        .await?;
        let status = sb.get("noderepair", "worker-1").await?["status"].to_string();
        assert!(status.contains("No valid host was found."), "{status}");
        assert_eq!(cloud.volumes(), [""; 0]);
        // A port of the operator's own making would outlive the server.
        assert!(cloud.calls("WRITE /network/**").is_empty());
        assert_eq!(old.power_log(), []);

        // The old server's zone is not listed, so the first one is tried first.
        cloud.set_launch_fault(None);
        let zones = json!({"template": {"locations": ["full", "nova:host-7"]}});
        apply_ready(sb, set(json!({"server": server()}), zones)).await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        let changes = cloud.changes();
        let zones: Vec<_> = changes
            .iter()
            .filter_map(|it| it["server"]["availability_zone"].as_str())
            .collect();
        assert_eq!(zones, ["nova", "full", "nova:host-7"]);
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_server_that_will_not_stop_blocks_unless_it_may_be_force_deleted() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.start_openstack().await?;
        let [forced, stuck, _] = add_workers(sb, |node| cloud.add_server(node)).await?;
        let remove = async |machine: &Machine, openstack| {
            apply_ready(sb, set(openstack, json!({"mode": "Observe"}))).await?;
            cloud.lose_host(machine)?;
            sb.apply(manual(machine.name(), json!({"steps": ["Remove"]})))
                .await
        };
        remove(&forced, json!({"forceDeleteAfter": "2s"})).await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(
            cloud.changes(),
            [json!({"os-stop": null}), json!({"forceDelete": null})]
        );

        remove(&stuck, json!({})).await?;
        gives_reason(sb, "worker-2", "AwaitingPowerOff").await?;
        consistently(Duration::from_secs(4), "the node stays", async || {
            Ok(!stuck.is_deleted() && sb.find("node", "worker-2").await?.is_some())
        })
        .await
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn magnum_heals_in_the_nodes_own_group_when_the_cluster_allows_it() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.start_openstack().await?;
        cloud.add_member("default-worker", NodeSpec::new("other"));
        let [dead, ..] = add_workers(sb, |node| cloud.add_member("large", node)).await?;
        cloud.set_cluster_label("auto_healing_enabled", "false");
        let steps = json!({"repair": {"steps": ["Replace"]}});
        apply_ready(sb, set(json!({"magnum": {"cluster": "k8s"}}), steps)).await?;
        dead.break_for_good();
        gives_reason(sb, "worker-1", "HealingDisabled").await?;
        eventually("Magnum hears of the node", async || {
            let (status, reason) = cloud.cluster_health();
            Ok(status == "UNHEALTHY" && reason.get("worker-1").is_some())
        })
        .await?;
        assert!(cloud.changes().is_empty());

        cloud.inject(Fault::Error(500, "down").on("PATCH /magnum/**"));
        cloud.set_cluster_status("UPDATE_IN_PROGRESS");
        cloud.set_cluster_label("auto_healing_enabled", "true");
        gives_reason(sb, "worker-1", "GroupBusy").await?;
        assert!(cloud.calls(RESIZE).is_empty());

        cloud.inject(Fault::LostReply.on(RESIZE).times(1));
        cloud.set_cluster_status("UPDATE_COMPLETE");
        in_phase(sb, "worker-1", "Succeeded").await?;
        let resizes = resizes(&cloud);
        assert_eq!(resizes.len(), 1);
        assert_eq!(resizes[0]["node_count"], 3);
        assert_eq!(
            resizes[0]["nodes_to_remove"],
            json!([cloud.server_id(&dead)?])
        );
        let machines = cloud.machines().into_iter();
        let left: Vec<_> = machines.map(|(_, it)| it).filter(Machine::is_on).collect();
        let left: Vec<_> = left.iter().map(Machine::name).collect();
        assert_eq!(left, ["other", "worker-2", "worker-3", "large-3"]);
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn magnum_is_never_asked_about_a_stranger_and_its_202_proves_nothing() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.start_openstack().await?;
        let stranger = cloud.add_server(NodeSpec::worker("stranger"));
        let [old, ..] = add_workers(sb, |node| cloud.add_member("default-worker", node)).await?;
        sb.wait_for_condition("node", "stranger", "Ready", "True")
            .await?;
        apply_ready(sb, set(json!({"magnum": {"cluster": "k8s"}}), json!({}))).await?;
        replace(sb, "stranger").await?;
        gives_reason(sb, "stranger", "NotInGroup").await?;
        assert!(cloud.changes().is_empty() && stranger.is_on());

        cloud.drop_resizes(1);
        replace(sb, "worker-1").await?;
        eventually("a resize", async || Ok(!resizes(&cloud).is_empty())).await?;
        gives_reason(sb, "worker-1", "DeletingMachine").await?;
        consistently(Duration::from_secs(3), "the repair waits", async || {
            let repair = sb.get("noderepair", "worker-1").await?;
            Ok(repair["status"]["phase"] != "Succeeded" && !old.is_deleted())
        })
        .await
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn heat_brings_a_node_back_under_its_name_on_a_new_root_volume() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.start_openstack().await?;
        let [old, ..] = add_workers(sb, |node| cloud.add_member("default-master", node)).await?;
        let old_volume = cloud.volumes().remove(0);
        let heat = json!({"heat": {"stack": "k8s-stack"}});
        apply_ready(sb, set(heat.clone(), json!({}))).await?;
        // The operator dies between marking the resources and updating the stack.
        let held = cloud.inject(Fault::HangBefore.on("PATCH /heat/v1/*/stacks/*/*").times(1));
        replace(sb, "worker-1").await?;
        held.arrived().await?;
        sb.operator()?.restart().await?;

        in_phase(sb, "worker-1", "Succeeded").await?;
        let machines = cloud.machines();
        assert_eq!(machines.len(), 4);
        assert!(old.is_deleted() && !cloud.volumes().contains(&old_volume));
        let node = sb.get("node", "worker-1").await?;
        assert_eq!(node["spec"]["providerID"], machines[3].0);
        assert_eq!(machines[3].1.power_log(), []);

        // On a dead hypervisor, Nova deletes the server, and the stack's update follows.
        let mut impatient = heat;
        impatient["forceDeleteAfter"] = json!("1s");
        apply_ready(sb, set(impatient, json!({}))).await?;
        cloud.lose_host(&machines[1].1)?;
        let before = cloud.changes().len();
        replace(sb, "worker-2").await?;
        in_phase(sb, "worker-2", "Succeeded").await?;
        assert_eq!(
            cloud.changes()[before..],
            [
                json!({"os-stop": null}),
                json!({"forceDelete": null}),
                json!({"update": "k8s-stack"})
            ]
        );
        let node = sb.get("node", "worker-2").await?;
        assert_eq!(node["spec"]["providerID"], cloud.machines()[4].0);
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn nothing_is_fenced_while_the_stacks_update_would_rebuild_another_node() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.start_openstack().await?;
        let [old, marked, _] =
            add_workers(sb, |node| cloud.add_member("default-worker", node)).await?;
        apply_ready(sb, set(json!({"magnum": {"cluster": "k8s"}}), json!({}))).await?;
        cloud.mark_unhealthy(&marked, "member")?;
        replace(sb, "worker-1").await?;
        let repair = eventually("the repair names the other node, or goes on", async || {
            let status = sb.get("noderepair", "worker-1").await?["status"].to_string();
            let is_decided = status.contains("kube_minions/1") || old.is_deleted();
            Ok(is_decided.then_some(status))
        })
        .await?;
        ensure!(!marked.is_deleted(), "another node was rebuilt");
        assert!(repair.contains("mark unhealthy --reset"), "{repair}");
        assert!(old.power_log().is_empty() && is_restored(sb, "worker-1").await?);

        cloud.mark_healthy(&marked)?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert!(old.is_deleted() && !marked.is_deleted());
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_stock_k3s_node_is_rebooted_and_replaced() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let cloud = sb.start_openstack().await?;
        // As Nova's metadata service names a host.
        sb.shape_new_nodes(|node| node.rename(|name| format!("{name}.novalocal")));
        let old = cloud.add_server(NodeSpec::worker("worker-1"));
        let node = "worker-1.novalocal";
        sb.wait_for_condition("node", node, "Ready", "True").await?;
        sb.shape_new_nodes(|node| node);
        apply_ready(sb, set(json!({"server": server()}), k3s_template())).await?;
        is_rebooted_and_replaced(sb, node, &old, &cloud.machines()[0].0).await?;
        assert_eq!(cloud.machines().len(), 2);
        Ok(())
    };
    Sandbox::builder()
        .control_plane(1)
        .stock_k3s()
        .run(test)
        .await
}
