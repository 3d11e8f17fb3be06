//! The watches and calls of one drain. Pods are watched only on nodes under repair, and budgets and
//! attachments only while some drain needs them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::{Client, Resource};
use noderepair_api::Duration;
use noderepair_runtime::{
    ApiError, Cluster, Collection, Meta, Mirror, Named, Subscription, Waker, audit,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::{Answer, Answers, Budget, Eviction, Pod, PodRef, Workload};

const CALLS_AT_ONCE: usize = 32;
/// For refusals that no watch will announce the end of, such as throttling.
const RETRY: Duration = Duration::seconds(5);

/// The drains under way, by the name of their repair.
pub struct Drains {
    shared: Arc<Shared>,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

struct Shared {
    cluster: Arc<Cluster>,
    waker: Waker,
    budgets: Mutex<Weak<Mirror<Budget>>>,
    attachments: Mutex<Weak<Mirror<Attachment>>>,
}

pub struct Session {
    shared: Arc<Shared>,
    repair: String,
    node: String,
    pods: OnceCell<(Subscription<Pod>, Subscription<Budget>)>,
    attachments: OnceCell<Subscription<Attachment>>,
    /// Where the node's pods live: only those namespaces' budgets matter.
    namespaces: Arc<Mutex<Option<HashSet<String>>>>,
    answers: Mutex<Answers>,
}

impl Drains {
    pub fn new(cluster: Arc<Cluster>, waker: Waker) -> Self {
        let shared = Arc::new(Shared {
            cluster,
            waker,
            budgets: Mutex::default(),
            attachments: Mutex::default(),
        });
        Self {
            shared,
            sessions: Mutex::default(),
        }
    }

    pub fn session(&self, repair: &str, node: &str) -> Arc<Session> {
        let start = || Session {
            shared: self.shared.clone(),
            repair: repair.into(),
            node: node.into(),
            pods: OnceCell::new(),
            attachments: OnceCell::new(),
            namespaces: Arc::default(),
            answers: Mutex::default(),
        };
        self.sessions
            .lock()
            .entry(repair.into())
            .or_insert_with(|| Arc::new(start()))
            .clone()
    }

    pub fn end(&self, repair: &str) {
        self.sessions.lock().remove(repair);
    }
}

impl Shared {
    fn mirror<K: Resource<DynamicType = ()>, T: Named>(
        &self,
        slot: &Mutex<Weak<Mirror<T>>>,
    ) -> Arc<Mirror<T>> {
        let mut slot = slot.lock();
        let start = || {
            Mirror::start(
                Collection::all::<K>(&self.cluster.client),
                self.cluster.watch_period,
            )
        };
        let mirror = slot.upgrade().unwrap_or_else(start);
        *slot = Arc::downgrade(&mirror);
        mirror
    }
}

impl Session {
    fn wake_if<T>(
        &self,
        matters: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> impl Fn(Option<&T>) + Send + Sync + 'static {
        let (waker, repair) = (self.shared.waker.clone(), self.repair.clone());
        move |changed| {
            if changed.is_none_or(&matters) {
                waker.wake(&repair);
            }
        }
    }

    /// The pods and budgets as the watches have them. From now on, any change wakes the repair.
    pub async fn workload(&self) -> Result<Workload, ApiError> {
        let cluster = &self.shared.cluster;
        let subscribe = || async {
            let namespaces = self.namespaces.clone();
            let nearby = move |budget: &Budget| {
                namespaces
                    .lock()
                    .as_ref()
                    .is_none_or(|known| known.contains(&budget.namespace))
            };
            let pods = Mirror::start(pods_on(&cluster.client, &self.node), cluster.watch_period);
            let budgets = self
                .shared
                .mirror::<PodDisruptionBudget, _>(&self.shared.budgets);
            (
                pods.subscribe(self.wake_if(|_| true)),
                budgets.subscribe(self.wake_if(nearby)),
            )
        };
        let (pods, budgets) = self.pods.get_or_init(subscribe).await;
        let pods = pods.items().await?;
        let namespaces: HashSet<_> = pods.iter().map(|pod| pod.id.namespace.clone()).collect();
        *self.namespaces.lock() = Some(namespaces.clone());
        let mut budgets = budgets.items().await?;
        budgets.retain(|budget| namespaces.contains(&budget.namespace));
        let mut answers = self.answers.lock();
        answers.retain(|uid| pods.iter().any(|pod| pod.id.uid == uid));
        Ok(Workload {
            pods,
            budgets,
            answers: answers.clone(),
        })
    }

    /// The volumes still attached to the node, other than those of the pods that stay on it.
    pub async fn attached_volumes(&self, staying: &[Arc<Pod>]) -> Result<Vec<String>, ApiError> {
        let subscribe = || async {
            let node = self.node.clone();
            let mirror = self
                .shared
                .mirror::<VolumeAttachment, _>(&self.shared.attachments);
            mirror.subscribe(
                self.wake_if(move |attachment: &Attachment| attachment.spec.node_name == node),
            )
        };
        let attachments = self
            .attachments
            .get_or_init(subscribe)
            .await
            .items()
            .await?;
        let here = attachments
            .iter()
            .filter(|attachment| attachment.spec.node_name == self.node);
        let mut volumes: Vec<_> = here
            .filter_map(|attachment| attachment.spec.source.persistent_volume_name.clone())
            .collect();
        for pod in staying.iter().filter(|_| !attachments.is_empty()) {
            let claims = Collection::<core::PersistentVolumeClaim>::within::<
                core::PersistentVolumeClaim,
            >(&self.shared.cluster.client, &pod.id.namespace);
            for claim in &pod.claims {
                let in_use = claims
                    .get(claim)
                    .await?
                    .and_then(|claim| claim.spec?.volume_name);
                volumes.retain(|volume| Some(volume) != in_use.as_ref());
            }
        }
        volumes.sort();
        Ok(volumes)
    }

    /// Evicts, and remembers each answer for the next plan.
    pub async fn evict(&self, lanes: &[Vec<Eviction>]) {
        stream::iter(lanes)
            .for_each_concurrent(CALLS_AT_ONCE, |lane| self.evict_in_turn(lane))
            .await;
    }

    async fn evict_in_turn(&self, lane: &[Eviction]) {
        // Once the budget has refused one ready pod, it would refuse the rest.
        let mut exhausted: Option<ApiError> = None;
        for Eviction {
            pod,
            ready,
            circumstances,
        } in lane
        {
            if self.shared.cluster.doubt().is_some() {
                return;
            }
            let result = match &exhausted {
                Some(refusal) => Err(refusal.clone()),
                None => {
                    namespaced(&self.shared.cluster.client, pod)
                        .evict(&pod.name, &pod.uid)
                        .await
                }
            };
            let answer = match &result {
                // Even "not found" may be about the budget. The watch drops a pod that has gone.
                Err(error) => {
                    let causes = error
                        .status
                        .iter()
                        .flat_map(|status| &status.details)
                        .flat_map(|details| &details.causes);
                    let by_budget = error.code() == Some(429)
                        && causes
                            .into_iter()
                            .any(|cause| cause.reason == "DisruptionBudget");
                    if by_budget && *ready {
                        exhausted = Some(error.clone());
                    }
                    let message = error
                        .status
                        .as_ref()
                        .map_or_else(|| error.to_string(), |status| status.message.clone());
                    Answer::Refused {
                        circumstances: circumstances.clone(),
                        message,
                        by_budget,
                        retry_at: Some(self.shared.cluster.now() + RETRY),
                    }
                }
                Ok(()) => Answer::Accepted,
            };
            if result.is_ok() {
                audit(&self.repair, "evict pod", &pod.to_string(), &result);
            }
            self.note(pod, answer);
        }
    }

    /// Deletes pods past their budgets, each with its own grace period.
    pub async fn delete(&self, pods: &[PodRef]) -> Result<(), ApiError> {
        delete_pods(&self.shared.cluster.client, &self.repair, pods, None).await?;
        pods.iter().for_each(|pod| self.note(pod, Answer::Accepted));
        Ok(())
    }

    fn note(&self, pod: &PodRef, answer: Answer) {
        let now = self.shared.cluster.now();
        self.answers.lock().note(&pod.uid, answer, now);
    }
}

/// A grace period of zero does not wait for the kubelet, and is safe only on a fenced node.
pub async fn delete_pods(
    client: &Client,
    by: &str,
    pods: &[PodRef],
    grace_seconds: Option<u32>,
) -> Result<(), ApiError> {
    let failure = Mutex::new(None);
    let action = if grace_seconds == Some(0) {
        "force-delete pod"
    } else {
        "delete pod"
    };
    let delete = async |pod: &PodRef| {
        let result = namespaced(client, pod)
            .delete(&pod.name, &pod.uid, grace_seconds)
            .await;
        audit(by, action, &pod.to_string(), &result);
        if let Err(error) = result {
            *failure.lock() = Some(error);
        }
    };
    stream::iter(pods)
        .for_each_concurrent(CALLS_AT_ONCE, &delete)
        .await;
    failure.into_inner().map_or(Ok(()), Err)
}

pub fn pods_on(client: &Client, node: &str) -> Collection<Pod> {
    Collection::all::<core::Pod>(client).fields(&format!("spec.nodeName={node}"))
}

fn namespaced(client: &Client, pod: &PodRef) -> Collection<Pod> {
    Collection::within::<core::Pod>(client, &pod.namespace)
}

#[derive(Clone, Deserialize)]
struct Attachment {
    metadata: Meta,
    spec: AttachmentSpec,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

impl Named for Attachment {
    fn uid(&self) -> &str {
        &self.metadata.uid
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}
