//! Other healers, which would act on the same nodes without the operator's knowledge.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use noderepair_api::conditions::some_of;
use noderepair_api::{Mode, NodeSet};
use noderepair_runtime::{ApiError, Collection};
use serde_json::Value;

use super::super::if_installed;
use super::{Level, Report, Session, Snapshot};

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    report: &mut Report,
) -> Result<(), ApiError> {
    let list = async |path: &str| {
        let objects = Collection::<Value>::at(&session.client, format!("/apis/{path}"));
        if_installed(objects.list().await)
    };
    let all: Vec<_> = snapshot.sets().collect();
    for (kind, plural) in [("Deployment", "deployments"), ("DaemonSet", "daemonsets")] {
        for workload in list(&format!("apps/v1/{plural}")).await? {
            if workload["spec"]["replicas"] != 0 {
                judge_workload(kind, &workload, &all, report);
            }
        }
    }
    for check in list("remediation.medik8s.io/v1alpha1/nodehealthchecks").await? {
        judge_node_health_check(&check, snapshot, report);
    }
    for version in ["v1beta2", "v1beta1"] {
        let checks = list(&format!("cluster.x-k8s.io/{version}/machinehealthchecks")).await?;
        if !checks.is_empty() {
            // A management cluster's checks are mostly about other clusters' machines.
            let names = some_of(checks.iter().map(shown));
            report.warn(format!("Cluster API MachineHealthChecks exist ({names}). Make sure that none covers a set's nodes."));
            break;
        }
    }
    report.otherwise("No rival healer was found.");
    Ok(())
}

/// A set that only observes is how a rival is meant to be replaced.
fn gravity(sets: &[&NodeSet]) -> Level {
    if sets.iter().any(|set| set.spec.mode == Mode::Active) {
        Level::Failed
    } else {
        Level::Warning
    }
}

fn judge_workload(kind: &str, workload: &Value, sets: &[&NodeSet], report: &mut Report) {
    let name = shown(workload);
    for container in items(&workload["spec"]["template"]["spec"]["containers"]) {
        let image = container["image"].as_str().unwrap_or_default();
        let last = image.rsplit('/').next().unwrap_or_default();
        let settings = || format!("{}{}", container["env"], container["args"]);
        match last.split([':', '@']).next().unwrap_or_default() {
            rival @ ("magnum-auto-healer" | "draino") => report.add(
                gravity(sets),
                format!("{kind} {name} runs {rival}, which also acts on unhealthy nodes. Stop it before a set is Active."),
            ),
            // It has other duties, and acts on nodes only if its configuration says so.
            "ekco" => report.warn(
                format!("{kind} {name} runs ekco. Turn off its purge_dead_nodes and clear_dead_nodes before a set is Active."),
            ),
            friend @ ("kured" | "cluster-autoscaler") => report.ok(
                format!("{kind} {name} runs {friend}; the nodes that it is at work on are left alone."),
            ),
            _ if image.contains("karpenter") && settings().contains("NodeRepair=true") => report.add(
                gravity(sets),
                format!("{kind} {name} runs Karpenter with NodeRepair=true, which deletes unhealthy nodes. Turn that off before a set is Active."),
            ),
            _ => {}
        }
    }
}

fn judge_node_health_check(check: &Value, snapshot: &Snapshot, report: &mut Report) {
    let (spec, name) = (&check["spec"], shown(check));
    let selector = serde_json::from_value::<LabelSelector>(spec["selector"].clone()).ok();
    let selector = selector
        .and_then(|it| Selector::try_from(it).ok())
        .unwrap_or_default();
    let shared = snapshot.fleet.sets().filter(|(_, set)| {
        set.nodes()
            .any(|node| selector.matches(&node.labels.to_map()))
    });
    let (names, sets): (Vec<_>, Vec<_>) = shared.map(|(name, set)| (name, &*set.object)).unzip();
    if sets.is_empty() {
        return;
    }
    let names = some_of(names);
    let subject = format!("NodeHealthCheck {name} covers nodes of NodeSet {names}");
    let escalating = items(&spec["escalatingRemediations"]).map(|it| &it["remediationTemplate"]);
    let mut kinds = escalating
        .chain([&spec["remediationTemplate"]])
        .filter_map(|it| it["kind"].as_str());
    let (level, verdict) = match kinds.find(|kind| *kind != "NodeRepairTemplate") {
        Some(kind) => (gravity(&sets), format!("remediates them with a {kind}.")),
        None if sets.iter().any(|set| set.spec.health.open_repairs) => (
            Level::Warning,
            "both open repairs. Set health.openRepairs to false.".into(),
        ),
        None => (Level::Ok, "has this operator repair them.".into()),
    };
    report.add(level, format!("{subject}, and {verdict}"));
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn shown(object: &Value) -> String {
    let parts = ["namespace", "name"].map(|key| object["metadata"][key].as_str());
    parts.into_iter().flatten().collect::<Vec<_>>().join("/")
}
