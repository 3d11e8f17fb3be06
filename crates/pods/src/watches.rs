//! Pods on a real API server. They are watched only on nodes under repair, and budgets and
//! attachments only while some drain needs them.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::ObjectMeta;
use kube::{Api, Resource};
use noderepair_runtime::{ApiError, Collection, Kube, Reflector, Subscription, trimmed};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Budget, NodeWatch, OnChange, Pod, PodRef, Pods, surge};

#[derive(Clone)]
pub struct KubePods {
    kube: Kube,
    budgets: Arc<Mutex<Weak<Reflector<Budget>>>>,
    attachments: Arc<Mutex<Weak<Reflector<Attachment>>>>,
}

struct Watches {
    shared: KubePods,
    node: String,
    on_change: OnChange,
    pods: Mutex<Option<Arc<Subscription<Pod>>>>,
    budgets: OnceLock<Subscription<Budget>>,
    attachments: OnceLock<Subscription<Attachment>>,
    /// Where the node's pods live: only those namespaces' budgets matter.
    namespaces: Arc<Mutex<Option<HashSet<String>>>>,
}

impl KubePods {
    pub fn new(kube: Kube) -> Self {
        Self {
            kube,
            budgets: Arc::default(),
            attachments: Arc::default(),
        }
    }

    fn beside(&self, pod: &PodRef) -> Collection<Pod> {
        Collection::within::<core::Pod>(&self.kube.client, &pod.namespace)
    }

    fn reflector<T>(&self, slot: &Mutex<Weak<Reflector<T>>>) -> Arc<Reflector<T>>
    where
        T: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync,
    {
        let mut slot = slot.lock();
        let start = || {
            Reflector::start(
                Api::all(self.kube.client.clone()),
                "",
                self.kube.watch_period,
            )
        };
        let reflector = slot.upgrade().unwrap_or_else(start);
        *slot = Arc::downgrade(&reflector);
        reflector
    }
}

fn on(node: &str) -> String {
    format!("spec.nodeName={node}")
}

#[async_trait]
impl Pods for KubePods {
    async fn list(&self, node: &str) -> Result<Vec<Pod>, ApiError> {
        let pods = Collection::all::<core::Pod>(&self.kube.client);
        pods.fields(&on(node)).list().await
    }

    async fn budgets(&self) -> Result<Vec<Budget>, ApiError> {
        Collection::all::<PodDisruptionBudget>(&self.kube.client)
            .list()
            .await
    }

    async fn evict(&self, pod: &PodRef, dry_run: bool) -> Result<(), ApiError> {
        self.beside(pod).evict(&pod.name, &pod.uid, dry_run).await
    }

    async fn delete(&self, pod: &PodRef, grace_seconds: Option<u32>) -> Result<(), ApiError> {
        self.beside(pod)
            .delete(&pod.name, &pod.uid, grace_seconds)
            .await
    }

    async fn patch(&self, pod: &PodRef, patch: serde_json::Value) -> Result<(), ApiError> {
        self.beside(pod).patch(&pod.name, patch).await.map(drop)
    }

    async fn owner(&self, pod: &Pod) -> Result<Option<surge::Owner>, ApiError> {
        surge::read_owner(&self.kube.client, pod).await
    }

    fn watch(&self, node: &str, on_change: OnChange) -> Box<dyn NodeWatch> {
        Box::new(Watches {
            shared: self.clone(),
            node: node.into(),
            on_change,
            pods: Mutex::default(),
            budgets: OnceLock::new(),
            attachments: OnceLock::new(),
            namespaces: Arc::default(),
        })
    }
}

impl Watches {
    fn wake_if<T>(
        &self,
        matters: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> impl Fn(Option<&T>) + Send + Sync + 'static {
        let on_change = self.on_change.clone();
        move |changed| {
            if changed.is_none_or(&matters) {
                on_change();
            }
        }
    }

    fn subscribe(&self) -> (Arc<Subscription<Pod>>, &Subscription<Budget>) {
        let (shared, namespaces) = (&self.shared, self.namespaces.clone());
        let pods = || {
            let pods = Api::all(shared.kube.client.clone());
            let pods = Reflector::start(pods, &on(&self.node), shared.kube.watch_period);
            Arc::new(pods.subscribe(self.wake_if(|_| true)))
        };
        let nearby = move |budget: &Budget| {
            namespaces
                .lock()
                .as_ref()
                .is_none_or(|known| known.contains(&budget.namespace))
        };
        let budgets = || (shared.reflector(&shared.budgets)).subscribe(self.wake_if(nearby));
        let pods = self.pods.lock().get_or_insert_with(pods).clone();
        (pods, self.budgets.get_or_init(budgets))
    }
}

#[async_trait]
impl NodeWatch for Watches {
    fn start(&self) {
        self.subscribe();
    }

    fn suspend(&self) {
        self.pods.lock().take();
    }

    async fn pods_and_budgets(&self) -> Result<(Vec<Arc<Pod>>, Vec<Arc<Budget>>), ApiError> {
        let (pods, budgets) = self.subscribe();
        let pods = pods.items().await?;
        let namespaces: HashSet<_> = pods.iter().map(|pod| pod.id.namespace.clone()).collect();
        *self.namespaces.lock() = Some(namespaces.clone());
        let mut budgets = budgets.items().await?;
        budgets.retain(|budget| namespaces.contains(&budget.namespace));
        Ok((pods, budgets))
    }

    async fn attached_volumes(&self, staying: &[Arc<Pod>]) -> Result<Vec<String>, ApiError> {
        let subscribe = || {
            let node = self.node.clone();
            let reflector = self.shared.reflector(&self.shared.attachments);
            reflector
                .subscribe(self.wake_if(move |attachment: &Attachment| attachment.node == node))
        };
        let attachments = self.attachments.get_or_init(subscribe).items().await?;
        let here = attachments
            .iter()
            .filter(|attachment| attachment.node == self.node);
        let mut volumes: Vec<_> = here
            .filter_map(|attachment| attachment.volume.clone())
            .collect();
        for pod in staying.iter().filter(|_| !attachments.is_empty()) {
            let claims = Collection::<core::PersistentVolumeClaim>::within::<
                core::PersistentVolumeClaim,
            >(&self.shared.kube.client, &pod.id.namespace);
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
}

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = VolumeAttachment)]
#[serde(from = "VolumeAttachment")]
struct Attachment {
    metadata: ObjectMeta,
    node: String,
    volume: Option<String>,
}

impl From<VolumeAttachment> for Attachment {
    fn from(attachment: VolumeAttachment) -> Self {
        Self {
            metadata: trimmed(&attachment.metadata),
            node: attachment.spec.node_name,
            volume: attachment.spec.source.persistent_volume_name,
        }
    }
}
