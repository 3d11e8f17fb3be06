//! Draining a node, beside `kubectl drain` and a bare loop of evictions.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use noderepair_sandbox::{Sandbox, Workload, budget_max_unavailable, eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::meter::Meter;
use crate::recording::Recording;
use crate::report;
use crate::stage;

const NODE: &str = "worker-1";
const APP: &str = "web";
/// Lets the controllers finish with one round before the next is timed.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Drainer {
    Kubectl,
    BareLoop,
    Operator,
}

/// What is on the node.
#[derive(Clone, Copy)]
enum Load {
    /// A Deployment's pods. Their successors compete with the drain for the control plane.
    Recreated(usize),
    /// Pods whose owner does nothing when they go.
    Final(usize),
}

pub async fn full_node(rounds: usize) -> Result<()> {
    for (title, load, limit) in [
        ("that nothing re-creates", Load::Final(110), None),
        (
            "that are re-created meanwhile",
            Load::Recreated(110),
            Some(1.1),
        ),
    ] {
        report::heading(format_args!("Drain 110 pods {title}"));
        let measure = async |sb: &Sandbox| compare(sb, load, rounds, limit).await;
        stage::calm_cluster().workers(3).run(measure).await?;
    }
    Ok(())
}

pub async fn under_budget(rounds: usize) -> Result<()> {
    report::heading("Drain 10 pods under maxUnavailable: 1");
    let measure = async |sb: &Sandbox| {
        sb.apply(budget_max_unavailable(APP, 1)).await?;
        compare(sb, Load::Recreated(10), rounds, Some(1.2)).await?;
        count_requests_while_blocked(sb).await
    };
    stage::calm_cluster().workers(3).run(measure).await
}

/// `limit` is how many times as long as the bare loop the operator may take.
async fn compare(sb: &Sandbox, load: Load, rounds: usize, limit: Option<f64>) -> Result<()> {
    // Its own rate limit sets its pace, so once is enough.
    let kubectl = drain(sb, load, Drainer::Kubectl).await?;
    let (mut bare, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        bare.push(drain(sb, load, Drainer::BareLoop).await?);
        // A real drain finds no connections left open by an earlier one.
        let operator = stage::direct_operator(sb).await?;
        ours.push(drain(sb, load, Drainer::Operator).await?);
        operator.terminate().await?;
    }
    report::figure("kubectl drain", kubectl.as_secs_f64(), "s");
    report::timing("a bare loop of evictions", &bare);
    report::timing("noderepair", &ours);
    // A shared machine's speed drifts, so each drain is compared with the loop just before it.
    let ratios = std::iter::zip(ours, bare).map(|(ours, bare)| ours.div_duration_f64(bare));
    let (what, ratio) = ("as long as the bare loop", report::median_of(ratios));
    match limit {
        Some(limit) => report::judged(what, ratio, "times", limit),
        None => report::figure(what, ratio, "times"),
    }
    Ok(())
}

/// Polling would show as requests while the budget stands still.
async fn count_requests_while_blocked(sb: &Sandbox) -> Result<()> {
    let operator = stage::proxied_operator(sb).await?;
    fill_node(sb, Load::Recreated(10)).await?;
    sb.apply(budget_max_unavailable(APP, 0)).await?;
    sb.wait_for("pdb", APP, "/status/disruptionsAllowed", 0)
        .await?;
    sb.apply(stage::repair(NODE, "Drain")).await?;
    let blocker = format!("budget default/{APP}");
    sb.wait_for("noderepair", NODE, "/status/waitingFor", blocker)
        .await?;
    sleep(SETTLE).await;
    let since = Instant::now();
    sleep(Duration::from_secs(15)).await;
    let requests = stage::requests(&operator, since);
    let polls = requests.iter().filter(|call| !call.is_watch()).count();
    let what = "requests in 15 s while the budget allows nothing";
    report::judged(what, polls as f64, "", 0.0);
    Ok(())
}

pub async fn among_other_pods() -> Result<()> {
    const OTHERS: usize = 20_000;
    const PODS_A_NODE: usize = 100;
    report::heading("Drain 10 pods, with 20,000 pods on other nodes");
    let peak = async |sb: &Sandbox| {
        let operator = stage::direct_operator(sb).await?;
        drain(sb, Load::Recreated(10), Drainer::Operator).await?;
        let peak = Meter::of(&operator)?.peak_mebibytes();
        operator.terminate().await?;
        peak
    };
    let measure = async |sb: &Sandbox| {
        stage::add_bare_nodes(sb, 0..OTHERS / PODS_A_NODE).await?;
        for index in 0..OTHERS / PODS_A_NODE {
            // No kubelet would start a pod that was scheduled there.
            cordon(sb, &stage::bare_node_name(index), true).await?;
        }
        let without = peak(sb).await?;
        let others = (0..OTHERS).map(|index| {
            json!({
                "metadata": {"name": format!("other-{index}")},
                "spec": {
                    "nodeName": stage::bare_node_name(index / PODS_A_NODE),
                    "containers": [{"name": "app", "image": "simulated"}],
                },
            })
        });
        stage::create_all(sb, "/api/v1/namespaces/kube-public/pods", others).await?;
        let with = peak(sb).await?;
        report::figure("peak memory without them", without, "MiB");
        report::figure("peak memory with them", with, "MiB");
        // Two runs of the same work differ by a few hundred KiB.
        report::judged("added", with - without, "MiB", 1.0);
        Ok(())
    };
    stage::calm_cluster().workers(3).run(measure).await
}

/// From the order to the moment at which the last pod has left the API server.
async fn drain(sb: &Sandbox, load: Load, drainer: Drainer) -> Result<Duration> {
    let pods = fill_node(sb, load).await?;
    let mut on_node = Recording::pods_on(sb, NODE).await?;
    let mut repairs = Recording::repairs(sb).await?;
    let started = Instant::now();
    match drainer {
        Drainer::Kubectl => drop(sb.kubectl(&["drain", NODE]).await?),
        Drainer::BareLoop => evict_all(sb, &pods).await?,
        Drainer::Operator => sb.apply(stage::repair(NODE, "Drain")).await?,
    }
    let mut gone = 0;
    let emptied = on_node.until("an empty node", |pod| {
        gone += usize::from(pod.deleted);
        gone == pods.len()
    });
    let took = emptied.await?.at - started;
    if drainer == Drainer::Operator {
        repairs.until_phase(NODE, "Drained").await?;
        sb.delete("noderepair", NODE).await?;
        sb.wait_until_gone("noderepair", NODE).await?;
    }
    cordon(sb, NODE, false).await?;
    Ok(took)
}

/// Gives the names of the pods, once all run on the node.
async fn fill_node(sb: &Sandbox, load: Load) -> Result<Vec<String>> {
    let nodes = match load {
        Load::Recreated(count) => deploy(sb, count).await?,
        Load::Final(count) => create_pods(sb, count).await?,
    };
    ensure!(nodes.iter().all(|it| it == NODE), "pods went to {nodes:?}");
    sleep(SETTLE).await;
    let name = |pod: &Value| Some(pod["metadata"]["name"].as_str()?.to_owned());
    let pods = sb.select("pods", &format!("app={APP}")).await?;
    Ok(pods.iter().filter_map(name).collect())
}

/// Gives each pod's node.
async fn deploy(sb: &Sandbox, count: usize) -> Result<Vec<String>> {
    sb.apply(Workload::deployment(APP, 0)).await?;
    let none_left = async || Ok(sb.select("pods", &format!("app={APP}")).await?.is_empty());
    eventually("the last round's pods are gone", none_left).await?;
    for other in ["worker-2", "worker-3"] {
        cordon(sb, other, true).await?;
    }
    sleep(SETTLE).await;
    sb.apply(Workload::deployment(APP, count.try_into()?))
        .await?;
    let nodes = sb.wait_for_pods(APP, count).await?;
    for other in ["worker-2", "worker-3"] {
        cordon(sb, other, false).await?;
    }
    Ok(nodes)
}

/// Gives each pod's node. Neither kubectl nor the operator would evict a pod that has no owner.
async fn create_pods(sb: &Sandbox, count: usize) -> Result<Vec<String>> {
    sb.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": APP}}))
        .await?;
    let uid = &sb.get("configmap", APP).await?["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": APP, "uid": uid, "controller": true});
    let pod = json!({
        "metadata": {"generateName": APP, "labels": {"app": APP}, "ownerReferences": [owner]},
        "spec": {"nodeName": NODE, "containers": [{"name": "app", "image": "simulated"}]},
    });
    let pods = std::iter::repeat_n(pod, count);
    stage::create_all(sb, "/api/v1/namespaces/default/pods", pods).await?;
    sb.wait_for_pods(APP, count).await
}

async fn cordon(sb: &Sandbox, node: &str, cordoned: bool) -> Result<()> {
    sb.patch("node", node, json!({"spec": {"unschedulable": cordoned}}))
        .await
}

/// The least that any drain has to do. A refused eviction is sent again almost at once.
async fn evict_all(sb: &Sandbox, pods: &[String]) -> Result<()> {
    let has_budget = sb.find("pdb", APP).await?.is_some();
    cordon(sb, NODE, true).await?;
    let evict_in_turn = async |lane: &[String]| {
        for pod in lane {
            let path = format!("/api/v1/namespaces/default/pods/{pod}/eviction");
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            let since = Instant::now();
            while let Err(error) = stage::send(sb, "POST", &path, &eviction).await {
                ensure!(since.elapsed().as_secs() < 60, "evicting {pod}: {error}");
                sleep(Duration::from_millis(10)).await;
            }
        }
        Ok(())
    };
    let lane = if has_budget { pods.len() } else { 4 };
    try_join_all(pods.chunks(lane).map(evict_in_turn))
        .await
        .map(drop)
}
