//! What could explain a machine's failure, saved in a Secret before the machine is touched.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Event, Node, Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use noderepair_api::keys;
use noderepair_cloud::scrub_log;
use noderepair_runtime::{ApiError, Collection, Kube, audit};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::Calls;

/// For all the reads together, and again for the write.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_PART: usize = 64 * 1024;

/// The keys of the Secret, in the order in which they are shown.
pub const PARTS: [&str; 4] = ["conditions", "events", "pods", "console"];

/// On the Secret: what it was saved before.
pub const OCCASION: &str = "noderepair.dev/saved-before";

pub struct Subject<'a> {
    /// The NodeRepair or NodeSet that the Secret goes with.
    pub owner: Option<OwnerReference>,
    /// Tells it from that owner's other evidence, so that it is saved only once.
    pub id: String,
    pub node: &'a str,
    pub provider_id: &'a str,
    /// Such as "the step Reboot".
    pub occasion: String,
}

/// [`Kube`] is the real one, and the simulation has another.
#[async_trait]
pub trait Archive: Send + Sync {
    /// A part that cannot be read says why in its place.
    async fn save(&self, subject: &Subject<'_>, provider: &Calls<'_>) -> Result<(), ApiError>;
}

#[async_trait]
impl Archive for Kube {
    async fn save(&self, subject: &Subject<'_>, provider: &Calls<'_>) -> Result<(), ApiError> {
        let console = async {
            let has_machine = provider.spec.is_some() && !subject.provider_id.is_empty();
            let log = match has_machine {
                true => provider
                    .console_log(subject.provider_id)
                    .await
                    .map_err(|it| ApiError::new(it.wait.message))?,
                false => None,
            };
            Ok(log.unwrap_or("There is no provider that keeps a log of this machine.".into()))
        };
        let node = subject.node;
        let parts = tokio::join!(
            part(conditions(self, node)),
            part(events(self, node)),
            part(pods(self, node)),
            part(console)
        );
        let parts = BTreeMap::from_iter(PARTS.into_iter().zip(<[String; 4]>::from(parts)));
        let owner = subject.owner.clone().unwrap_or_default();
        let name = format!("evidence-{}-{}", owner.uid, subject.id);
        let secret = json!({
            "metadata": {
                "name": name,
                "labels": {keys::EVIDENCE: keys::label_value(&owner.name), keys::NODE: keys::label_value(node)},
                "annotations": {OCCASION: subject.occasion},
                "ownerReferences": [owner],
            },
            "immutable": true,
            "stringData": parts,
        });
        let secrets = Collection::<IgnoredAny>::within::<Secret>(&self.client, &self.namespace);
        let saved = match in_time(secrets.create(&name, &secret)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        };
        audit(provider.by, "save evidence", &name, &saved);
        saved
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let late = |_| {
        ApiError::new(format!(
            "there was no answer within {} s",
            TIME_LIMIT.as_secs()
        ))
    };
    timeout(TIME_LIMIT, call).await.map_err(late)?
}

async fn part(read: impl Future<Output = Result<String, ApiError>>) -> String {
    let text = in_time(read)
        .await
        .unwrap_or_else(|error| format!("This could not be read: {error}"));
    scrub_log(&text, LONGEST_PART)
}

/// The values at these JSON pointers, on one line.
fn line(object: &Value, pointers: &[&str]) -> String {
    let values = pointers
        .iter()
        .filter_map(|it| object.pointer(it)?.as_str());
    Vec::from_iter(values.filter(|it| !it.is_empty())).join("  ") + "\n"
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

async fn conditions(kube: &Kube, name: &str) -> Result<String, ApiError> {
    let Some(node) = Collection::<Value>::all::<Node>(&kube.client)
        .get(name)
        .await?
    else {
        return Ok("There is no such Node.".into());
    };
    let columns = [
        "/lastTransitionTime",
        "/type",
        "/status",
        "/reason",
        "/message",
    ];
    Ok(items(&node["status"]["conditions"])
        .map(|it| line(it, &columns))
        .collect())
}

async fn events(kube: &Kube, name: &str) -> Result<String, ApiError> {
    // Events about cluster-scoped objects go to this namespace.
    let events = Collection::<Value>::within::<Event>(&kube.client, "default");
    let events = events
        .fields(&format!(
            "involvedObject.kind=Node,involvedObject.name={name}"
        ))
        .list()
        .await?;
    let columns = [
        "/lastTimestamp",
        "/eventTime",
        "/type",
        "/reason",
        "/message",
    ];
    let mut lines = Vec::from_iter(events.iter().map(|it| line(it, &columns)));
    lines.sort();
    Ok(lines.concat())
}

/// Never their specs, whose environment may hold secrets.
async fn pods(kube: &Kube, name: &str) -> Result<String, ApiError> {
    let pods =
        Collection::<Value>::all::<Pod>(&kube.client).fields(&format!("spec.nodeName={name}"));
    let describe = |pod: &Value| {
        let containers = || items(&pod["status"]["containerStatuses"]);
        let restarts: u64 = containers()
            .filter_map(|it| it["restartCount"].as_u64())
            .sum();
        let columns = [
            "/state/waiting/reason",
            "/state/terminated/reason",
            "/lastState/terminated/reason",
        ];
        let reasons =
            Vec::from_iter(containers().map(|it| line(it, &columns).trim().to_owned())).join(" ");
        let name = line(pod, &["/metadata/namespace", "/metadata/name"])
            .trim()
            .replace("  ", "/");
        let phase = line(pod, &["/status/phase", "/status/reason"]);
        format!("{name}  {}  {restarts} restarts  {reasons}", phase.trim())
            .trim_end()
            .to_owned()
            + "\n"
    };
    Ok(pods.list().await?.iter().map(describe).collect())
}
