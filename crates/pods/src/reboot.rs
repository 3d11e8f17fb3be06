//! The short-lived pod that reboots its own node, by running `noderepair reboot-host` there.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use noderepair_api::{NodeRepair, keys};
use noderepair_runtime::{ApiError, Collection, Kube};
use serde_json::{Value, json};

/// Of the operator's own pods.
pub const OPERATOR_LABEL: &str = "app.kubernetes.io/name=noderepair";

/// A container that waits for one of these will not start until somebody mends something.
const STUCK: [&str; 5] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Pending {
        why: String,
        is_stuck: bool,
    },
    Running,
    /// It provably sent no signal, and never will.
    Failed(String),
    /// It may have sent the signal.
    Ended,
}

/// [`KubeRebootPods`] is the real one, and the simulation has another.
#[async_trait]
pub trait RebootPods: Send + Sync {
    /// Returns why the pod was refused, if it was. One that exists already is no error.
    async fn create(&self, repair: &NodeRepair, boot_id: &str) -> Result<Option<String>, ApiError>;

    async fn get(&self, repair: &NodeRepair) -> Result<Option<State>, ApiError>;

    /// Does not wait for the kubelet, which may be down.
    async fn delete(&self, repair: &NodeRepair) -> Result<(), ApiError>;
}

/// Where the pods run, and what.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub namespace: String,
    /// By default that of the operator's own pods.
    pub image: Option<String>,
}

pub struct KubeRebootPods {
    kube: Kube,
    settings: Settings,
}

/// A repair reboots once, so its pod has one name however often it is sent.
pub fn name(repair: &NodeRepair) -> String {
    format!("reboot-{}", repair.uid().unwrap_or_default())
}

impl KubeRebootPods {
    pub fn new(kube: Kube, settings: Settings) -> Self {
        Self { kube, settings }
    }

    fn pods(&self) -> Collection<Value> {
        Collection::within::<Pod>(&self.kube.client, &self.settings.namespace)
    }

    /// The pod to create, unless no image is known.
    pub async fn manifest(
        &self,
        repair: &NodeRepair,
        boot_id: &str,
    ) -> Result<Result<Value, String>, ApiError> {
        let own = Collection::<Value>::within::<Pod>(&self.kube.client, &self.kube.namespace);
        // A hook's pod may have the label too, and during an upgrade an older replica has.
        let own = own
            .labels(&format!("{OPERATOR_LABEL},!job-name"))
            .fields("status.phase=Running")
            .list()
            .await?;
        let created = |pod: &Value| pod["metadata"]["creationTimestamp"].to_string();
        let own = own.into_iter().max_by_key(created).unwrap_or_default();
        let running = own["spec"]["containers"].as_array().and_then(|all| {
            let named = all.iter().find(|it| it["name"] == "noderepair");
            named.or(all.first())?["image"].as_str()
        });
        let Some(image) = self.settings.image.as_deref().or(running) else {
            let why =
                "the operator runs in no pod whose image it could use; give it --reboot-image";
            return Ok(Err(why.into()));
        };
        let mut pod = manifest(repair, boot_id, image);
        pod["spec"]["imagePullSecrets"] = own["spec"]["imagePullSecrets"].clone();
        Ok(Ok(pod))
    }
}

#[async_trait]
impl RebootPods for KubeRebootPods {
    async fn create(&self, repair: &NodeRepair, boot_id: &str) -> Result<Option<String>, ApiError> {
        let pod = match self.manifest(repair, boot_id).await? {
            Ok(pod) => pod,
            Err(why) => return Ok(Some(why)),
        };
        match self.pods().create(&name(repair), &pod).await {
            Err(error) if error.is_refusal() || error.is_not_found() => Ok(Some(error.to_string())),
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(None),
        }
    }

    async fn get(&self, repair: &NodeRepair) -> Result<Option<State>, ApiError> {
        let pod = self.pods().get(&name(repair)).await?;
        Ok(pod.map(|it| state(&it["status"])))
    }

    async fn delete(&self, repair: &NodeRepair) -> Result<(), ApiError> {
        let (pods, name) = (self.pods(), name(repair));
        let pod = pods.get(&name).await?.unwrap_or_default();
        match pod["metadata"]["uid"].as_str() {
            Some(uid) => pods.delete(&name, uid, Some(0)).await,
            None => Ok(()),
        }
    }
}

fn manifest(repair: &NodeRepair, boot_id: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name(repair),
            "labels": {keys::REBOOT: keys::label_value(repair.name()), keys::DRAIN: "skip"},
            // The default profile forbids signals to the host. Kubernetes before 1.30 has no field for this.
            "annotations": {"container.apparmor.security.beta.kubernetes.io/reboot": "unconfined"},
            "ownerReferences": crate::owned_by(repair),
        },
        "spec": {
            "nodeName": repair.node_name(),
            "hostPID": true,
            // A kubelet whose network plugin has failed starts no other pod.
            "hostNetwork": repair.is_urgent(),
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 0,
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            "containers": [{
                "name": "reboot",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                // With the equals sign, whatever a Node reports as its boot ID stays a value.
                "args": ["reboot-host", format!("--boot-id={}", boot_id.replace('$', "$$"))],
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "runAsUser": 0,
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"], "add": ["KILL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }],
        },
    })
}

fn state(status: &Value) -> State {
    let container = &status["containerStatuses"][0]["state"];
    let (waiting, ended) = (&container["waiting"], &container["terminated"]);
    let told = |it: &Value| {
        let words = ["reason", "message"].map(|key| it[key].as_str());
        let words: Vec<_> = words.into_iter().flatten().map(str::trim).collect();
        words.join(": ")
    };
    // A shutdown ends the container in any of several ways, but not with the program's own codes.
    let has_failed =
        ended["reason"] == "StartError" || ended["exitCode"] == 1 || ended["exitCode"] == 2;
    // So does the kubelet report a pod that it does not admit.
    let is_rejected = container.is_null()
        && !["Terminated", "NodeShutdown", "NodeLost"]
            .iter()
            .any(|it| status["reason"] == *it);
    match status["phase"].as_str().unwrap_or("Pending") {
        _ if has_failed => State::Failed(told(ended)),
        "Failed" if is_rejected && status["reason"].is_string() => State::Failed(told(status)),
        "Pending" if waiting.is_object() => State::Pending {
            why: told(waiting),
            is_stuck: STUCK.iter().any(|it| waiting["reason"] == *it),
        },
        "Pending" => State::Pending {
            why: "the kubelet has not started it".into(),
            is_stuck: false,
        },
        "Running" => State::Running,
        _ => State::Ended,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_proof_counts_as_a_pod_that_sent_no_signal() {
        let with = |phase: &str, state: Value| json!({"phase": phase, "containerStatuses": [{"state": state}]});
        let ended = |reason: &str, code: u8| {
            with(
                "Failed",
                json!({"terminated": {"reason": reason, "exitCode": code}}),
            )
        };
        let pending = |why: &str, is_stuck| State::Pending {
            why: why.into(),
            is_stuck,
        };
        let waiting = |reason: &str| with("Pending", json!({"waiting": {"reason": reason}}));
        for (status, expected) in [
            (json!({}), pending("the kubelet has not started it", false)),
            (waiting("ErrImagePull"), pending("ErrImagePull", false)),
            (
                waiting("ImagePullBackOff"),
                pending("ImagePullBackOff", true),
            ),
            (with("Running", json!({"running": {}})), State::Running),
            (ended("Error", 1), State::Failed("Error".into())),
            (ended("StartError", 128), State::Failed("StartError".into())),
            (ended("Error", 137), State::Ended),
            (ended("Unknown", 255), State::Ended),
            (
                json!({"phase": "Failed", "reason": "OutOfpods", "message": "full"}),
                State::Failed("OutOfpods: full".into()),
            ),
            (
                json!({"phase": "Failed", "reason": "Terminated"}),
                State::Ended,
            ),
            (json!({"phase": "Failed"}), State::Ended),
            (json!({"phase": "Succeeded"}), State::Ended),
        ] {
            assert_eq!(state(&status), expected, "{status}");
        }
    }
}
