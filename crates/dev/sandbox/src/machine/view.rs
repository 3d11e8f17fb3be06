//! One set of watches for all kubelets.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::{Api, Client, Resource, ResourceExt};
use kube_runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

const RETRY_PAUSE: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct View {
    /// By name.
    pub nodes: Index<Node>,
    /// By node.
    pub pods: Index<Pod>,
    /// By `namespace/name`.
    pub claims: Index<PersistentVolumeClaim>,
    /// By name.
    pub volumes: Index<PersistentVolume>,
    /// By driver.
    pub attachments: Index<VolumeAttachment>,
    pub attachments_changed: Notify,
    kubelets: Mutex<HashMap<String, Arc<Notify>>>,
}

impl View {
    /// Wakes `kubelet` whenever this Node or one of its pods changes.
    pub fn subscribe(&self, node: &str, kubelet: Arc<Notify>) {
        self.kubelets.lock().insert(node.into(), kubelet);
    }

    pub async fn follow(&self, client: &Client) {
        let wake = |node: &str| {
            if let Some(kubelet) = self.kubelets.lock().get(node) {
                kubelet.notify_one();
            }
        };
        tokio::join!(
            self.nodes
                .follow(client, |node| Some(node.name_any()), wake),
            self.pods
                .follow(client, |pod| pod.spec.as_ref()?.node_name.clone(), wake),
            self.claims.follow(
                client,
                |it| Some(format!("{}/{}", it.namespace()?, it.name_any())),
                |_| ()
            ),
            self.volumes
                .follow(client, |volume| Some(volume.name_any()), |_| ()),
            self.attachments.follow(
                client,
                |attachment| Some(attachment.spec.attacher.clone()),
                |_| self.attachments_changed.notify_one()
            ),
        );
    }
}

/// Objects by a key that does not change once they have one, and then by UID.
#[derive(Default)]
pub struct Index<K>(Mutex<Groups<K>>);

type Groups<K> = HashMap<String, HashMap<String, Arc<K>>>;

impl<K> Index<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    pub fn all(&self, key: &str) -> Vec<Arc<K>> {
        self.0
            .lock()
            .get(key)
            .into_iter()
            .flat_map(HashMap::values)
            .cloned()
            .collect()
    }

    pub fn one(&self, key: &str) -> Option<Arc<K>> {
        self.0.lock().get(key)?.values().next().cloned()
    }

    async fn follow(
        &self,
        client: &Client,
        key_of: fn(&K) -> Option<String>,
        changed: impl Fn(&str),
    ) {
        let insert = |groups: &mut Groups<K>, object: K| {
            let key = key_of(&object)?;
            groups
                .entry(key.clone())
                .or_default()
                .insert(object.uid()?, Arc::new(object));
            Some(key)
        };
        let mut events =
            watcher::watcher(Api::<K>::all(client.clone()), Default::default()).boxed();
        let mut relisted = Groups::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => relisted.clear(),
                Ok(Event::InitApply(object)) => drop(insert(&mut relisted, object)),
                // Nobody is woken: each reader also looks on a timer.
                Ok(Event::InitDone) => *self.0.lock() = std::mem::take(&mut relisted),
                Ok(Event::Apply(object)) => {
                    let key = insert(&mut self.0.lock(), object);
                    key.inspect(|key| changed(key));
                }
                Ok(Event::Delete(object)) => {
                    if let Some((key, uid)) = key_of(&object).zip(object.uid()) {
                        self.0.lock().entry(key.clone()).or_default().remove(&uid);
                        changed(&key);
                    }
                }
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}
