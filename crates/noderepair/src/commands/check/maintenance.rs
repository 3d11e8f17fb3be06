//! What reboot pods, hooks and notifications need: a namespace, an image, CronJobs and Secrets.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::Api;
use kube::api::{DynamicObject, PostParams};
use kube::discovery::ApiResource;
use noderepair_api::{NodeRepair, NodeRepairSpec, SoftReboot};
use noderepair_pods::reboot::{KubeRebootPods, OPERATOR_LABEL, Settings};
use noderepair_runtime::{ApiError, Collection, Kube, bounded};
use serde_json::Value;

use super::{Report, Session, Snapshot};

/// What was given, or else what the operator's Deployment gives it.
pub async fn reboot_settings(
    session: &Session,
    namespace: Option<String>,
    image: Option<String>,
) -> Settings {
    let deployments = session
        .own::<Deployment>()
        .labels(OPERATOR_LABEL)
        .list()
        .await;
    let pods = deployments
        .into_iter()
        .flatten()
        .filter_map(|it| it.spec?.template.spec);
    let arguments = pods
        .flat_map(|it| it.containers)
        .flat_map(|it| it.args)
        .flatten();
    let words: Vec<String> = arguments
        .flat_map(|it| Vec::from_iter(it.splitn(2, '=').map(Into::into)))
        .collect();
    let flag = |name: &str| Some(words.windows(2).rfind(|it| it[0] == name)?[1].clone());
    Settings {
        namespace: (namespace.or(flag("--reboot-namespace"))).unwrap_or(session.namespace.clone()),
        image: image.or(flag("--reboot-image")),
    }
}

pub async fn check(kube: &Kube, snapshot: &Snapshot, reboot: Settings, report: &mut Report) {
    let specs = || snapshot.sets().map(|set| &set.spec);
    if specs().any(|it| it.repair.soft_reboot == SoftReboot::Pod) {
        let made = reboot_pod(kube, reboot, report.on("reboot")).await;
        report.unless_made(made);
    }
    let cron_jobs = specs().flat_map(|it| &it.hooks).map(|it| &it.cron_job);
    for name in BTreeSet::from_iter(cron_jobs) {
        let made = cron_job(kube, name, report.on("hooks")).await;
        report.unless_made(made);
    }
    let secrets = specs()
        .flat_map(|it| &it.notifications)
        .map(|it| &it.secret_ref.name);
    for name in BTreeSet::from_iter(secrets) {
        let report = report.on("notifications");
        match noderepair_notifications::address(kube, name).await {
            Ok(Ok(_)) => report.ok(format!(
                "Secret {}/{name} holds a URL. Nothing was sent to it.",
                kube.namespace
            )),
            Ok(Err(why)) => report.fail(format!("{why}.")),
            Err(error) => report.unless_made(Err(error)),
        }
    }
}

/// Has the API server judge the very pod, in a dry run, so that Pod Security and any webhook have their say.
async fn reboot_pod(kube: &Kube, settings: Settings, report: &mut Report) -> Result<(), ApiError> {
    let namespace = settings.namespace.clone();
    let spec = NodeRepairSpec {
        node_name: "any-node".into(),
        ..NodeRepairSpec::default()
    };
    let mut repair = NodeRepair::new("check", spec);
    repair.metadata.uid = Some("check".into());
    let pods = KubeRebootPods::new(kube.clone(), settings);
    let pod = match pods.manifest(&repair, "none").await? {
        Ok(pod) => pod,
        Err(why) => {
            report.fail(format!("No image is known for reboot pods: {why}."));
            return Ok(());
        }
    };
    let api = Api::<DynamicObject>::namespaced_with(
        kube.client.clone(),
        &namespace,
        &ApiResource::erase::<Pod>(&()),
    );
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let object = serde_json::from_value(pod.clone()).map_err(kube::Error::SerdeError)?;
    match bounded(api.create(&params, &object)).await {
        Ok(_) => {
            let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
            report.ok(format!("Namespace {namespace} admits a reboot pod of the image {image}."));
        }
        Err(error) if error.is_not_found() => {
            report.fail(format!("Namespace {namespace} does not exist. Install the chart with rebootPods.enabled."));
        }
        // The person's own rights say nothing of the operator's, which are checked apart.
        Err(error) if !error.is_refusal() || error.to_string().contains("cannot create resource") => {
            return Err(error.context(format!("try a reboot pod in namespace {namespace}")));
        }
        Err(error) => report.fail(format!(
            "Namespace {namespace} refuses a reboot pod. Its Pod Security level must be privileged, as rebootPods.enabled arranges: {error}"
        )),
    }
    let secrets = Collection::<Value>::within::<Secret>(&kube.client, &namespace).metadata_only();
    let names = pod["spec"]["imagePullSecrets"]
        .as_array()
        .into_iter()
        .flatten();
    for name in names.filter_map(|it| it["name"].as_str()) {
        if secrets.get(name).await?.is_none() {
            report.fail(format!("The operator's image needs the pull Secret {name}, which namespace {namespace} lacks."));
        }
    }
    Ok(())
}

async fn cron_job(kube: &Kube, name: &str, report: &mut Report) -> Result<(), ApiError> {
    let cron_jobs = Collection::<CronJob>::within::<CronJob>(&kube.client, &kube.namespace);
    let shown = format!("CronJob {}/{name}", kube.namespace);
    match cron_jobs.get(name).await? {
        None => report.fail(format!("{shown} does not exist, so its hook would fail.")),
        Some(found) if found.spec.iter().any(|it| it.suspend == Some(true)) => {
            report.ok(format!("{shown} exists, and is suspended."))
        }
        Some(_) => report.fail(format!(
            "{shown} is not suspended, so it also runs on its schedule. Set its spec.suspend."
        )),
    }
    Ok(())
}
