//! The Job that runs a hook. It is made from a CronJob's template, so a NodeSet's author chooses
//! among Jobs and cannot write one.

use async_trait::async_trait;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use kube::ResourceExt;
use noderepair_api::{Hook, NodeRepair, keys};
use noderepair_runtime::{ApiError, Collection, Kube};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Running,
    Succeeded,
    Failed(String),
}

/// [`Kube`] is the real one, and the simulation has another.
#[async_trait]
pub trait Jobs: Send + Sync {
    fn namespace(&self) -> &str;

    /// Returns why the Job cannot be made, if it cannot. One that exists already is no error.
    async fn create(&self, repair: &NodeRepair, hook: &Hook) -> Result<Option<String>, ApiError>;

    async fn get(&self, name: &str) -> Result<Option<State>, ApiError>;

    async fn delete(&self, name: &str) -> Result<(), ApiError>;
}

/// The same for as long as the step lasts, so that no crash can run a hook twice.
pub fn job_name(repair: &NodeRepair, hook: &str) -> String {
    let (uid, attempt) = (
        repair.uid().unwrap_or_default(),
        repair.state().attempts.len(),
    );
    let hash = ring::digest::digest(&ring::digest::SHA256, format!("{uid}/{attempt}").as_bytes());
    format!("{hook}-{:.10}", hex::encode(hash))
}

fn jobs(kube: &Kube) -> Collection<Value> {
    Collection::within::<Job>(&kube.client, &kube.namespace)
}

#[async_trait]
impl Jobs for Kube {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    async fn create(&self, repair: &NodeRepair, hook: &Hook) -> Result<Option<String>, ApiError> {
        let (namespace, name) = (&self.namespace, &hook.cron_job);
        let made = async {
            let cron_jobs = Collection::<Value>::within::<CronJob>(&self.client, namespace);
            let Some(mut cron_job) = cron_jobs.get(name).await? else {
                return Ok(Some(format!("there is no CronJob {namespace}/{name}")));
            };
            let job = manifest(cron_job["spec"]["jobTemplate"].take(), repair, hook);
            jobs(self)
                .create(&job_name(repair, &hook.name), &job)
                .await?;
            Ok::<_, ApiError>(None)
        };
        match made.await {
            Err(error) if error.is_refusal() => Ok(Some(error.to_string())),
            Err(error) if error.is_conflict() => Ok(None),
            made => made,
        }
    }

    async fn get(&self, name: &str) -> Result<Option<State>, ApiError> {
        Ok(jobs(self).get(name).await?.as_ref().map(state))
    }

    async fn delete(&self, name: &str) -> Result<(), ApiError> {
        let job = jobs(self).get(name).await?.unwrap_or_default();
        match job["metadata"]["uid"].as_str() {
            Some(uid) => jobs(self).delete(name, uid, None).await,
            None => Ok(()),
        }
    }
}

fn list(value: &mut Value) -> Vec<Value> {
    serde_json::from_value(value.take()).unwrap_or_default()
}

/// Edits the template as JSON, so that fields which are newer than this build pass through.
fn manifest(mut job: Value, repair: &NodeRepair, hook: &Hook) -> Value {
    let node = repair.node_name();
    let step = repair.state().attempts.last().map(|it| it.step);
    (job["apiVersion"], job["kind"]) = ("batch/v1".into(), "Job".into());
    let metadata = &mut job["metadata"];
    metadata["name"] = job_name(repair, &hook.name).into();
    metadata["namespace"] = Value::Null;
    metadata["ownerReferences"] = crate::owned_by(repair);
    metadata["labels"][keys::HOOK] = hook.name.as_str().into();
    metadata["labels"][keys::NODE] = keys::label_value(node).into();
    // A failed Job that is pruned would run again.
    job["spec"]["ttlSecondsAfterFinished"] = Value::Null;

    let pod = &mut job["spec"]["template"]["spec"];
    let told = [
        json!({"name": "NODE_NAME", "value": node}),
        json!({"name": "REPAIR_NAME", "value": repair.name()}),
        json!({"name": "REPAIR_STEP", "value": step}),
        json!({"name": "REPAIR_TRIGGER", "value": repair.spec.trigger}),
    ];
    for kind in ["initContainers", "containers"] {
        for container in pod[kind].as_array_mut().into_iter().flatten() {
            let mut own = list(&mut container["env"]);
            own.retain(|it| told.iter().all(|told| told["name"] != it["name"]));
            // First, so that the template's own variables can refer to them.
            container["env"] = told.iter().cloned().chain(own).collect();
        }
    }
    if pod["nodeName"] == node {
        pod["nodeName"] = Value::Null;
    }
    // Any one term admits a node, so each must exclude this one.
    let required =
        &mut pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut terms = list(&mut required["nodeSelectorTerms"]);
    terms.resize(terms.len().max(1), json!({}));
    for term in &mut terms {
        let elsewhere = json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
        term["matchFields"] = list(&mut term["matchFields"])
            .into_iter()
            .chain([elsewhere])
            .collect();
    }
    required["nodeSelectorTerms"] = terms.into();
    job
}

fn state(job: &Value) -> State {
    let conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    let holds = |type_: &str| {
        conditions
            .clone()
            .find(|it| it["type"] == type_ && it["status"] == "True")
    };
    match (holds("Complete"), holds("Failed")) {
        (Some(_), _) => State::Succeeded,
        (_, Some(failed)) => {
            let why = failed["message"].as_str().or(failed["reason"].as_str());
            State::Failed(why.unwrap_or("it gives no reason").into())
        }
        _ => State::Running,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_job_is_told_its_node_and_kept_off_it_whatever_its_template_says() {
        let zone = |name: &str| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]});
        let template = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"ttlSecondsAfterFinished": 1, "template": {"spec": {
            "nodeName": "n",
            "initContainers": [{"name": "first"}],
            "containers": [{"name": "main", "env": [{"name": "NODE_NAME", "value": "own"}, {"name": "HOST", "value": "$(NODE_NAME)"}]}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone("a"), zone("b")]}}},
        }}}});
        let mut repair = NodeRepair::new("r", from_value(json!({"nodeName": "n"})).unwrap());
        repair.status = from_value(json!({"attempts": [{"step": "Reboot"}]})).unwrap();
        let hook = from_value(json!({"name": "h", "at": "BeforeDrain", "cronJob": "c"})).unwrap();
        let job = manifest(template, &repair, &hook);

        assert_eq!(job["metadata"]["labels"]["team"], "a");
        let pod = &job["spec"]["template"]["spec"];
        assert!(job["spec"]["ttlSecondsAfterFinished"].is_null() && pod["nodeName"].is_null());
        let values = |container: &Value| {
            Vec::from_iter(
                container["env"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["value"].clone()),
            )
        };
        assert_eq!(
            values(&pod["initContainers"][0]),
            ["n", "r", "Reboot", "Manual"]
        );
        assert_eq!(
            values(&pod["containers"][0]),
            ["n", "r", "Reboot", "Manual", "$(NODE_NAME)"]
        );
        let terms = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            ["nodeSelectorTerms"];
        for (index, name) in ["a", "b"].into_iter().enumerate() {
            assert_eq!(
                terms[index]["matchExpressions"],
                zone(name)["matchExpressions"]
            );
            assert_eq!(terms[index]["matchFields"][0]["values"], json!(["n"]));
        }
    }
}
