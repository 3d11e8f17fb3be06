//! The reads and calls behind a launch's decisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use noderepair_api::{Duration, Launch, NodeSet, ProviderSpec, Reason, Template, keys};
use noderepair_cloud::{ErrorKind, LaunchRequest, Machine};
use noderepair_fleet::{Wait, skew};
use noderepair_runtime::{ApiError, Cluster, Fact};
use tokio::sync::OnceCell;

use crate::bootstrap::{Depth, Join, oldest_server};
use crate::calls::{Calls, unsupported};
use crate::evidence::Subject;
use crate::failure::{Result, from_api, from_call};
use crate::launch::{self, Action, Facts, Query};
use crate::{Backends, deletion};

/// A join token outlives `joinTimeout` by this much, for clocks that differ.
const TOKEN_MARGIN: Duration = Duration::minutes(5);

pub struct Machines {
    pub backends: Backends,
    cluster: Arc<Cluster>,
    cluster_id: OnceCell<String>,
}

/// On whose behalf, and with what, a launch is made.
pub struct Order<'a> {
    /// The NodeRepair or NodeSet that holds the record.
    pub by: &'a str,
    pub owner: Option<OwnerReference>,
    pub set_name: &'a str,
    pub set: Option<&'a NodeSet>,
    pub provider: Option<&'a ProviderSpec>,
    /// The provider ID of the machine that is being replaced.
    pub replaces: Option<&'a str>,
}

impl Machines {
    pub fn new(cluster: Arc<Cluster>, backends: Backends) -> Arc<Self> {
        Arc::new(Self {
            backends,
            cluster,
            cluster_id: OnceCell::new(),
        })
    }

    /// `by` is the NodeRepair or NodeSet that the audit log is to name.
    pub fn at<'a>(&'a self, spec: Option<&'a ProviderSpec>, by: &'a str) -> Calls<'a> {
        Calls {
            cluster: &self.cluster,
            providers: &*self.backends.providers,
            spec,
            by,
        }
    }

    /// A failure is only reported, so that it holds nothing up.
    pub async fn save_evidence(&self, subject: Subject<'_>, provider: &Calls<'_>) {
        if let (Err(error), Some(owner)) = (
            self.backends.evidence.save(&subject, provider).await,
            subject.owner,
        ) {
            let about = ObjectReference {
                api_version: Some(owner.api_version),
                kind: Some(owner.kind),
                name: Some(owner.name),
                uid: Some(owner.uid),
                ..ObjectReference::default()
            };
            let message = format!("The evidence of {} was not saved: {error}", subject.node);
            self.cluster
                .events
                .warning(about, "EvidenceFailed", &message);
        }
    }

    /// Verifies, changing nothing, that a new machine could join.
    pub async fn check_bootstrap(&self, template: &Template, depth: Depth) -> Result<()> {
        Ok(self.backends.bootstrap.check(template, depth).await?)
    }

    /// One sentence for each type, image or location of the set's that its provider does not have.
    /// An error proves nothing about them.
    pub async fn check_server(&self, set: &NodeSet) -> Result<Vec<String>> {
        let Some(spec) = set.spec.provider.as_ref().filter(|it| it.can_launch()) else {
            return Ok(Vec::new());
        };
        let template = set.spec.template.as_ref();
        let locations = template.map_or(&[][..], |it| &it.locations);
        let calls = self.at(Some(spec), "");
        calls.reading(calls.provider().await?.check_server(locations).await)
    }

    /// Verifies, changing nothing, that a new machine could and may join right now.
    pub async fn check_launch(&self, template: &Template) -> Result<()> {
        if template.version.is_some() {
            let served = self.cluster.api.server_version().await?;
            let obstacle = skew::obstacle(template, &self.cluster.fleet(), &served);
            obstacle.map_or(Ok(()), Err)?;
        }
        self.check_bootstrap(template, Depth::Rehearse).await?;
        let oldest = oldest_server(&self.cluster.fleet());
        let (bootstrap, etcd) = (&self.backends.bootstrap, &*self.backends.etcd);
        bootstrap.check_prerequisites(template, etcd, oldest).await
    }

    /// Every machine that this cluster has launched for the set. No other cluster's carry its label.
    pub async fn of_set(&self, set: &NodeSet) -> Result<Vec<Machine>> {
        let name = set.metadata.name.as_deref().unwrap_or_default();
        let labels = self.set_labels(name).await?;
        let provider = self.at(set.spec.provider.as_ref(), name);
        let mut machines = provider.list(&labels).await?;
        for (key, value) in &labels {
            machines.retain(|machine| machine.labels.get(key) == Some(value));
        }
        Ok(machines)
    }

    /// The provider at which the launch was made. If the Secret of that time is gone, and the set
    /// names another for the same provider, it has only been renamed.
    async fn maker<'a>(&self, launch: &'a Launch, order: &Order<'a>) -> Option<&'a ProviderSpec> {
        match (&launch.provider, order.provider) {
            (Some(then), Some(now)) if then != now && then.name() == now.name() => {
                match self.backends.providers.get(then).await {
                    Err(error) if error.kind == ErrorKind::Credentials => Some(now),
                    _ => Some(then),
                }
            }
            (then, now) => then.as_ref().or(now),
        }
    }

    pub async fn observe(
        &self,
        query: &Query,
        launch: &Launch,
        order: &Order<'_>,
        facts: &mut Facts,
    ) {
        let api = &self.cluster.api;
        let calls = self.at(self.maker(launch, order).await, order.by);
        match query {
            Query::Machine => {
                let found = async { calls.find(&*calls.provider().await?, launch).await };
                facts.machine = from_call(found.await)
            }
            Query::Node => facts.node = from_api(api.get_node(&launch.name).await),
            Query::AnySeen(ids) => {
                facts.any_seen = from_call(calls.sees_any_but(ids, launch).await)
            }
            Query::Group => facts.group = from_call(calls.group(&launch.group).await),
            Query::Contents(name) => {
                let contents = deletion::read_contents(&self.cluster, &self.backends, name).await;
                facts.contents.insert(name.clone(), contents);
            }
            Query::Etcd => facts.etcd = Some(self.backends.etcd.member_health().await),
            Query::Removal => {
                let removal = api.get_repair(&launch.removed_by).await;
                facts.removal = from_api(removal.map(|repair| repair.map(|it| it.phase())));
            }
        }
    }

    pub async fn act(
        &self,
        action: Action,
        launch: &mut Launch,
        order: &Order<'_>,
        facts: &mut Facts,
    ) {
        let result = self.perform(&action, launch, order, facts).await;
        launch::note(launch, facts, action, result, self.cluster.now());
    }

    /// Returns the machine, if the action made one.
    async fn perform(
        &self,
        action: &Action,
        launch: &Launch,
        order: &Order<'_>,
        facts: &Facts,
    ) -> Result<Option<Machine>> {
        let (cluster, by, id) = (&self.cluster, order.by, &launch.provider_id);
        let calls = self.at(self.maker(launch, order).await, by);
        match action {
            Action::Create { .. } => return self.create(launch, order).await.map(Some),
            Action::Adopt { node, patch } => {
                let patched = cluster.patch_node(by, "label new node", node, patch.clone());
                patched.await?;
            }
            Action::RevokeJoinToken => self.backends.bootstrap.revoke(&launch.token).await?,
            Action::RemoveUserData => calls.remove_user_data(launch).await?,
            Action::SaveEvidence => {
                let subject = Subject {
                    owner: order.owner.clone(),
                    id: launch.token.clone(),
                    node: &launch.name,
                    provider_id: id,
                    occasion: "the deletion of a machine that never joined".into(),
                };
                self.save_evidence(subject, &calls).await
            }
            Action::Delete => calls.delete(id).await?,
            Action::RemoveMember(member) => {
                let members = &decided_on(&facts.etcd)?.member_list;
                self.backends.etcd.remove(by, members, *member).await?
            }
            Action::LeaveGroup { shrink } => {
                let group = decided_on(&facts.group)?;
                calls.leave_group(group, id, *shrink).await?
            }
            Action::OpenRemoval => {
                let repair = launch::removal(launch, by, order.set_name);
                match cluster.open(by, &repair).await {
                    // Removing the operator retires no node.
                    Err(error) if error.is_kind_terminating() => {}
                    opened => opened?,
                }
            }
        }
        Ok(None)
    }

    async fn create(&self, launch: &Launch, order: &Order<'_>) -> Result<Machine> {
        let spec = order.set.map(|set| &set.spec);
        let (spec, template) = spec
            .and_then(|spec| Some((spec, spec.template.as_ref()?)))
            .ok_or_else(|| unsupported("the NodeSet has no template"))?;
        // A launch that has its machine is finished where it was begun.
        let settings = match launch.provider_id.is_empty() {
            true => spec.provider.as_ref(),
            false => self.maker(launch, order).await,
        };
        let calls = self.at(settings, order.by);
        let provider = calls.provider().await?;
        let mut labels = self.set_labels(order.set_name).await?;
        labels.insert(keys::LAUNCH.into(), launch.token.clone());
        labels.insert(keys::TEMPLATE.into(), launch.template.clone());
        if !launch.replaces.is_empty() {
            labels.insert(keys::REPLACES.into(), launch.replaces.clone());
        }
        let expires = self.cluster.now() + spec.repair.join_timeout + TOKEN_MARGIN;
        let join = Join {
            machine_name: &launch.name,
            launch_token: &launch.token,
            expires,
        };
        let request = LaunchRequest {
            name: launch.name.clone(),
            labels,
            location: Some(launch.location.clone()).filter(|location| !location.is_empty()),
            replaces: order.replaces.map(Into::into),
            user_data: self.backends.bootstrap.user_data(template, &join).await?,
        };
        calls.launch(&*provider, &request).await
    }

    /// The labels of every machine that this cluster launches for a set.
    async fn set_labels(&self, set: &str) -> Result<BTreeMap<String, String>, ApiError> {
        let read = || self.cluster.api.cluster_id();
        let cluster_id = self.cluster_id.get_or_try_init(read).await?;
        Ok(BTreeMap::from([
            (keys::CLUSTER.into(), cluster_id.clone()),
            (keys::NODE_SET.into(), set.into()),
        ]))
    }
}

/// The reading on which a decision was made, which its action needs too.
pub fn decided_on<T>(fact: &Fact<T>) -> Result<&T> {
    if let Some(Ok(reading)) = fact {
        return Ok(reading);
    }
    let message = "Waiting for a fresh reading.";
    let wait = Wait::progress(Reason::Progressing, "a fresh reading", message);
    Err(wait.poll().into())
}
