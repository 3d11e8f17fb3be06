//! The connection to a real API server.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, ObjectReference, Secret};
use kube::core::DeserializeGuard;
use kube::{Client, ResourceExt};
use kube_runtime::events::Event;
use noderepair_api::{NodeRepair, NodeSet};
use noderepair_fleet::{KuredLock, NodeView};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::events::Recorder;
use crate::shared_read::SharedReads;
use crate::{
    ApiError, ApiServer, Cluster, Collection, KubeletLease, Meta, Named, PAUSE, Pause, Salvaged,
    Source, bounded, kured, leadership, side_by_side,
};

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct Kube {
    pub client: Client,
    /// The operator's own namespace, where its Secrets are.
    pub namespace: String,
    /// How long each watch runs before the API server ends it, as a sign of life.
    pub watch_period: Duration,
    restart_node_watch: Arc<Notify>,
    reads: Arc<SharedReads>,
    kured_installations: Arc<kured::Installations>,
    recorder: Recorder,
}

impl Kube {
    pub fn new(client: Client, namespace: String, watch_period: Duration) -> Self {
        Self {
            client,
            namespace,
            watch_period,
            restart_node_watch: Arc::default(),
            reads: Arc::default(),
            kured_installations: Arc::default(),
            recorder: Recorder::default(),
        }
    }

    /// For what every repair reads before it acts. Those that name the same `key` at about the same
    /// time share one request, which was sent after each of them asked.
    pub async fn shared<T: Clone + Send + 'static>(
        &self,
        key: &str,
        read: impl Future<Output = T>,
    ) -> T {
        self.reads.get(key, read).await
    }

    /// Keeps the cluster's caches up, for ever. A task of its own is woken more cheaply than the main
    /// one, and is compiled in this crate, which is built for speed.
    pub fn watch(&self, cluster: Arc<Cluster>) -> JoinHandle<()> {
        let kube = self.clone();
        tokio::spawn(async move { kube.follow_all(&cluster).await })
    }

    async fn follow_all(&self, cluster: &Cluster) {
        let (period, never) = (self.watch_period, Notify::new());
        let (nodes, pauses) = (self.nodes(), self.pauses());
        let sets = Collection::<DeserializeGuard<NodeSet>>::all::<NodeSet>(&self.client);
        let repairs = Collection::<Salvaged>::all::<NodeRepair>(&self.client);
        let secrets = Collection::<Bare>::within::<Secret>(&self.client, &self.namespace)
            .labels(&format!("!{}", noderepair_api::keys::EVIDENCE))
            .metadata_only();
        let daemon_sets = kured::daemon_sets(&self.client);
        let on_daemon_sets = |update| {
            if let Some(locks) = self.kured_installations.note(update) {
                cluster.on_kured_locks(locks);
            }
        };
        side_by_side([
            (daemon_sets.follow(period, &never, on_daemon_sets)).boxed(),
            (pauses.follow(period, &never, |it| cluster.on_pause(it))).boxed(),
            (nodes.follow(period, &self.restart_node_watch, |it| cluster.on_nodes(it))).boxed(),
            (sets.follow(period, &never, |it| cluster.on_sets(it))).boxed(),
            (repairs.follow(period, &never, |it| cluster.on_repairs(it))).boxed(),
            (secrets.follow(period, &never, |it| cluster.on_secrets(&it))).boxed(),
        ])
        .await;
    }

    pub fn nodes(&self) -> Collection<NodeView> {
        Collection::nodes(&self.client)
    }

    pub(crate) fn leases(&self) -> Collection<Lease> {
        Collection::within::<Lease>(&self.client, &self.namespace)
    }

    fn sets(&self) -> Collection<NodeSet> {
        Collection::all::<NodeSet>(&self.client)
    }

    fn repairs(&self) -> Collection<NodeRepair> {
        Collection::all::<NodeRepair>(&self.client)
    }

    fn pauses(&self) -> Collection<Pause> {
        Collection::within::<ConfigMap>(&self.client, &self.namespace)
            .fields(&format!("metadata.name={PAUSE}"))
    }
}

#[async_trait]
impl ApiServer for Kube {
    async fn get_node(&self, name: &str) -> Result<Option<NodeView>> {
        self.nodes().get(name).await
    }

    async fn patch_node(&self, name: &str, patch: Value) -> Result<NodeView> {
        self.nodes().patch(name, patch).await
    }

    async fn delete_node(&self, name: &str, uid: &str) -> Result<()> {
        self.nodes().delete(name, uid, None).await
    }

    async fn nodes_version(&self, source: Source) -> Result<String> {
        self.shared(&format!("version {source:?}"), self.nodes().version(source))
            .await
    }

    async fn list_node_versions(&self) -> Result<(Vec<String>, String)> {
        let nodes = Collection::<Versioned>::all::<Node>(&self.client).metadata_only();
        let (nodes, listed_at) = nodes.list_with_version().await?;
        let versions = nodes.into_iter().map(|it| it.metadata.resource_version);
        Ok((versions.collect(), listed_at))
    }

    fn restart_node_watch(&self) {
        self.restart_node_watch.notify_waiters();
    }

    async fn kubelet_lease(&self, node: &str) -> Result<Option<KubeletLease>> {
        let leases = Collection::<Spec<_>>::within::<Lease>(&self.client, "kube-node-lease");
        Ok(leases.get(node).await?.map(|lease| lease.spec))
    }

    async fn get_set(&self, name: &str) -> Result<Option<NodeSet>> {
        self.shared(&format!("nodeset {name}"), self.sets().get(name))
            .await
    }

    async fn replace_set_status(&self, set: &NodeSet) -> Result<NodeSet> {
        self.sets().replace_status(&set.name_any(), set).await
    }

    async fn get_repair(&self, name: &str) -> Result<Option<NodeRepair>> {
        self.repairs().get(name).await
    }

    async fn list_repairs(&self) -> Result<Vec<Arc<NodeRepair>>> {
        let repairs = Collection::<Salvaged>::all::<NodeRepair>(&self.client);
        let list = async {
            let repairs = repairs.list().await?.into_iter();
            Ok(repairs.map(|it| Arc::new(it.repair)).collect())
        };
        self.shared("repairs", list).await
    }

    async fn repairs_version(&self) -> Result<String> {
        self.shared("version of repairs", self.repairs().version(Source::Etcd))
            .await
    }

    async fn create_repair(&self, repair: &NodeRepair) -> Result<NodeRepair> {
        self.repairs().create(repair.name(), repair).await
    }

    async fn patch_repair(&self, name: &str, patch: Value) -> Result<NodeRepair> {
        self.repairs().patch(name, patch).await
    }

    async fn replace_repair_status(&self, repair: &NodeRepair) -> Result<NodeRepair> {
        self.repairs().replace_status(repair.name(), repair).await
    }

    async fn delete_repair(&self, name: &str, uid: &str) -> Result<()> {
        self.repairs().delete(name, uid, None).await
    }

    async fn get_pause(&self) -> Result<Option<Pause>> {
        self.shared("pause", self.pauses().get(PAUSE)).await
    }

    async fn leader(&self) -> Result<Option<String>> {
        let lease = self
            .shared("lease", self.leases().get(leadership::LEASE))
            .await?;
        Ok(lease.as_ref().and_then(leadership::holder).map(Into::into))
    }

    async fn kured_locks(&self) -> Result<Vec<KuredLock>> {
        self.shared("kured", self.kured_installations.read(&self.client))
            .await
    }

    async fn cluster_id(&self) -> Result<String> {
        let namespaces = Collection::<Bare>::all::<Namespace>(&self.client);
        let namespace = namespaces.get("kube-system").await?;
        namespace
            .map(|namespace| namespace.metadata.uid)
            .ok_or_else(|| ApiError::new("namespace kube-system does not exist"))
    }

    async fn server_version(&self) -> Result<String> {
        Ok(bounded(self.client.apiserver_version()).await?.git_version)
    }

    fn publish(&self, about: ObjectReference, event: Event) {
        self.recorder.publish(&self.client, about, event);
    }
}

#[derive(Clone, Deserialize)]
struct Bare {
    metadata: Meta,
}

impl Named for Bare {
    fn uid(&self) -> &str {
        &self.metadata.uid
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

#[derive(Clone, Deserialize)]
struct Spec<T> {
    spec: T,
}

/// Skips the labels, which a list of thousands of Nodes would otherwise hold in memory.
#[derive(Clone, Deserialize)]
struct Versioned {
    metadata: Version,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}
