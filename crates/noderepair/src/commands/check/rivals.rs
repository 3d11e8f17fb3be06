//! Other healers, which would act on the same nodes without the operator's knowledge.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use noderepair_api::conditions::some_of;
use noderepair_api::{Duration, Mode, NodeSet, RepairPolicy};
use noderepair_runtime::{ApiError, Collection};
use serde_json::Value;

use super::super::if_installed;
use super::super::import::is_kured;
use super::{Level, Report, Session, Snapshot};

/// Node Health Check's Lease on a node lasts 10m for a lone `remediationTemplate`, and is extended
/// twice. It then times the remediation out.
const LONE_TEMPLATE_TIMEOUT: Duration = Duration::minutes(30);

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    report: &mut Report,
) -> Result<(), ApiError> {
    let list = async |path: &str| {
        let objects = Collection::<Value>::at(&session.client, path, None);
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
        let program = last.split([':', '@']).next().unwrap_or_default();
        match if is_kured(workload, container) { "kured" } else { program } {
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
    for set in sets {
        if let Some(why) = impatience(spec, &set.spec.repair) {
            let set = set.name_any();
            report.warn(format!(
                "NodeHealthCheck {name} may cut a repair of NodeSet {set} short: {why}."
            ));
        }
    }
}

/// Why the checker may time a repair out while the set's own timers still run, if it may.
fn impatience(spec: &Value, policy: &RepairPolicy) -> Option<String> {
    let is_ours = |entry: &&Value| entry["remediationTemplate"]["kind"] == "NodeRepairTemplate";
    let timeouts = items(&spec["escalatingRemediations"]).filter(is_ours);
    let timeouts = timeouts.filter_map(|it| it["timeout"].as_str()?.parse::<Duration>().ok());
    let lone = is_ours(&spec).then_some(LONE_TEMPLATE_TIMEOUT);
    let timeout = timeouts.chain(lone).max()?;
    let timers = [
        policy.drain.timeout,
        policy.reboot_timeout,
        policy.join_timeout,
    ];
    let seconds = timers.iter().map(|it| it.to_std().as_secs()).sum::<u64>();
    let needed = Duration::seconds(seconds.try_into().ok()?);
    (timeout <= needed).then(|| format!(
        "it gives up after {timeout} and opens no other, while drain.timeout, rebootTimeout and joinTimeout add up to {needed}. Name the template under escalatingRemediations, with a timeout such as 24h"
    ))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn shown(object: &Value) -> String {
    let parts = ["namespace", "name"].map(|key| object["metadata"][key].as_str());
    parts.into_iter().flatten().collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_checker_must_outlast_the_sets_timers() {
        let template = |kind: &str| json!({"remediationTemplate": {"kind": kind}});
        let escalating = |timeout: &str| {
            let mut entry = template("NodeRepairTemplate");
            entry["timeout"] = json!(timeout);
            json!({"escalatingRemediations": [entry]})
        };
        for (spec, gives_up_after) in [
            (template("NodeRepairTemplate"), Some("30m")),
            (template("SelfNodeRemediationTemplate"), None),
            (escalating("45m0s"), Some("45m")),
            (escalating("24h0m0s"), None),
        ] {
            let why = impatience(&spec, &RepairPolicy::default());
            let after = why.as_deref().and_then(|it| it.split(' ').nth(4));
            assert_eq!(after, gives_up_after, "{spec}");
        }
    }

    #[test]
    fn kured_is_found_by_its_image_or_as_its_chart_names_it() {
        for (metadata, image, found) in [
            (
                json!({"name": "reboots"}),
                "ghcr.io/kubereboot/kured:1.20.0",
                1,
            ),
            (json!({"name": "base-kured"}), "mirror.example/17", 1),
            (
                json!({"name": "x", "labels": {"app.kubernetes.io/name": "kured"}}),
                "mirror.example/17",
                1,
            ),
            (json!({"name": "x"}), "mirror.example/17", 0),
        ] {
            let pod = json!({"spec": {"containers": [{"image": image}, {"image": "sidecar"}]}});
            let workload = json!({"metadata": metadata, "spec": {"template": pod}});
            let mut report = Report::default();
            judge_workload("DaemonSet", &workload, &[], &mut report);
            assert_eq!(report.count(Level::Ok), found, "{workload}");
        }
    }
}
