//! The reads and calls behind a launch's decisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use noderepair_api::{Duration, Launch, NodeSet, ProviderSpec, Reason, Template, keys};
use noderepair_cloud::{
    ErrorKind, Group, Grouper, LaunchRequest, Launcher, Lifecycle, Machine, Provider, capabilities,
};
use noderepair_fleet::{Wait, skew};
use noderepair_runtime::{ApiError, Cluster, Fact, audit};
use tokio::sync::OnceCell;

use crate::bootstrap::{Depth, Join, oldest_server};
use crate::failure::Result;
use crate::launch::{self, Action, Facts, Query};
use crate::{Backends, Failure, deletion};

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

    /// Reads the provider's Secret afresh, so that a mended or rotated one takes effect at once.
    pub async fn provider(&self, spec: Option<&ProviderSpec>) -> Result<Arc<dyn Provider>> {
        let spec = spec.ok_or_else(|| unsupported("the NodeSet has no provider"))?;
        let provider = self.backends.providers.get(spec).await;
        provider.map_err(|error| self.failure(error))
    }

    pub fn failure(&self, error: noderepair_cloud::Error) -> Failure {
        Failure::of_provider(error, self.cluster.now())
    }

    /// Logs the outcome of a change at the provider.
    fn audited<T>(
        &self,
        by: &str,
        action: &str,
        object: &str,
        result: noderepair_cloud::Result<T>,
    ) -> Result<T> {
        audit(by, action, object, &result);
        result.map_err(|error| self.failure(error))
    }

    /// Verifies, changing nothing, that a new machine could join.
    pub async fn check_bootstrap(&self, template: &Template, depth: Depth) -> Result<()> {
        Ok(self.backends.bootstrap.check(template, depth).await?)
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
        let provider = self.provider(set.spec.provider.as_ref()).await?;
        let name = set.metadata.name.as_deref().unwrap_or_default();
        let labels = self.set_labels(name).await?;
        let listed = launcher(&*provider)?.list(&labels).await;
        let mut machines = listed.map_err(|error| self.failure(error))?;
        for (key, value) in &labels {
            machines.retain(|machine| machine.labels.get(key) == Some(value));
        }
        Ok(machines)
    }

    pub async fn named(
        &self,
        spec: Option<&ProviderSpec>,
        node_name: &str,
    ) -> Result<Vec<Machine>> {
        let named = self.provider(spec).await?.named(node_name).await;
        named.map_err(|error| self.failure(error))
    }

    pub async fn delete(
        &self,
        spec: Option<&ProviderSpec>,
        by: &str,
        provider_id: &str,
    ) -> Result<()> {
        let provider = self.provider(spec).await?;
        let deleted = match provider.lifecycle() {
            Lifecycle::Group(grouper) if spec.is_some_and(|it| capabilities(it).detaches) => {
                grouper.delete(provider_id).await
            }
            // The group has been told to delete it.
            Lifecycle::Group(_) => return Ok(()),
            _ => launcher(&*provider)?.delete(provider_id).await,
        };
        self.audited(by, "delete machine", provider_id, deleted)
    }

    pub async fn force_delete(
        &self,
        spec: Option<&ProviderSpec>,
        by: &str,
        provider_id: &str,
    ) -> Result<()> {
        let provider = self.provider(spec).await?;
        let deleted = launcher(&*provider)?.force_delete(provider_id).await;
        self.audited(by, "force-delete machine", provider_id, deleted)
    }

    pub async fn group_of(
        &self,
        spec: Option<&ProviderSpec>,
        provider_id: &str,
    ) -> Result<Option<Group>> {
        let provider = self.provider(spec).await?;
        let group = grouper(&*provider)?.group_of(provider_id).await;
        group.map_err(|error| self.failure(error))
    }

    pub async fn group(&self, spec: Option<&ProviderSpec>, id: &str) -> Result<Group> {
        let group = grouper(&*self.provider(spec).await?)?.group(id).await;
        group.map_err(|error| self.failure(error))
    }

    pub async fn collateral(
        &self,
        spec: Option<&ProviderSpec>,
        group: &Group,
        provider_id: &str,
    ) -> Result<Option<String>> {
        let provider = self.provider(spec).await?;
        let collateral = grouper(&*provider)?.collateral(group, provider_id).await;
        collateral.map_err(|error| self.failure(error))
    }

    pub async fn resize(
        &self,
        spec: Option<&ProviderSpec>,
        by: &str,
        group: &Group,
        desired: u32,
    ) -> Result<()> {
        let provider = self.provider(spec).await?;
        let resized = grouper(&*provider)?.resize(group, desired).await;
        let change = format!("{} from {} to {desired}", group.id, group.desired);
        self.audited(by, "resize group", &change, resized)
    }

    pub async fn leave_group(
        &self,
        spec: Option<&ProviderSpec>,
        by: &str,
        group: &Group,
        provider_id: &str,
        shrink: bool,
    ) -> Result<()> {
        let provider = self.provider(spec).await?;
        let removed = grouper(&*provider)?
            .remove(group, provider_id, shrink)
            .await;
        let action = if shrink {
            "shrink group by machine"
        } else {
            "replace machine in group"
        };
        self.audited(by, action, provider_id, removed)
    }

    /// The order, addressed to the provider at which the launch was made. If the Secret of that time
    /// is gone, and the set names another for the same provider, it has only been renamed.
    async fn addressed<'a>(&self, launch: &'a Launch, order: &Order<'a>) -> Order<'a> {
        let provider = match (&launch.provider, order.provider) {
            (Some(then), Some(now)) if then != now && then.name() == now.name() => {
                match self.backends.providers.get(then).await {
                    Err(error) if error.kind == ErrorKind::Credentials => Some(now),
                    _ => Some(then),
                }
            }
            (then, now) => then.as_ref().or(now),
        };
        Order { provider, ..*order }
    }

    pub async fn observe(
        &self,
        query: &Query,
        launch: &Launch,
        order: &Order<'_>,
        facts: &mut Facts,
    ) {
        let (api, spec) = (
            &self.cluster.api,
            self.addressed(launch, order).await.provider,
        );
        match query {
            Query::Machine => {
                let found = async { self.find(&*self.provider(spec).await?, launch).await };
                facts.machine = Some(found.await.map_err(|failure| failure.wait))
            }
            Query::Node => {
                let node = api.get_node(&launch.name).await;
                facts.node = Some(node.map_err(Wait::api_unavailable))
            }
            Query::AnySeen(ids) => {
                let seen = self.sees_any_but(spec, ids, launch).await;
                facts.any_seen = Some(seen.map_err(|failure| failure.wait))
            }
            Query::Group => {
                let group = self.group(spec, &launch.group).await;
                facts.group = Some(group.map_err(|failure| failure.wait))
            }
            Query::Contents(name) => {
                let contents = deletion::read_contents(&self.cluster, &self.backends, name).await;
                facts.contents.insert(name.clone(), contents);
            }
            Query::Etcd => facts.etcd = Some(self.backends.etcd.member_health().await),
            Query::Removal => {
                let removal = api.get_repair(&launch.removed_by).await;
                let phase = removal.map(|repair| repair.map(|repair| repair.phase()));
                facts.removal = Some(phase.map_err(Wait::api_unavailable));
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
        let order = &self.addressed(launch, order).await;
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
        let Order { by, provider, .. } = *order;
        let (cluster, id) = (&self.cluster, &launch.provider_id);
        match action {
            Action::Create { .. } => return self.create(launch, order).await.map(Some),
            Action::Adopt { node, patch } => {
                let patched = cluster.patch_node(by, "label new node", node, patch.clone());
                patched.await?
            }
            Action::RevokeJoinToken => self.backends.bootstrap.revoke(&launch.token).await?,
            Action::Delete => self.delete(provider, by, id).await?,
            Action::RemoveMember(member) => {
                let members = &decided_on(&facts.etcd)?.member_list;
                self.backends.etcd.remove(by, members, *member).await?
            }
            Action::LeaveGroup { shrink } => {
                let group = decided_on(&facts.group)?;
                self.leave_group(provider, by, group, id, *shrink).await?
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

    /// Whether the credentials see any of these machines, which proves that they are the right ones,
    /// and still do not see the missing one. Somebody may have mended them since it was looked for.
    pub async fn sees_any_but(
        &self,
        spec: Option<&ProviderSpec>,
        provider_ids: &[String],
        missing: &Launch,
    ) -> Result<bool> {
        let provider = self.provider(spec).await?;
        for id in provider_ids {
            match provider.describe(id).await {
                Ok(Some(_)) => return Ok(self.find(&*provider, missing).await?.is_none()),
                Err(error) if error.kind != ErrorKind::ForeignId => return Err(self.failure(error)),
                _ => {}
            }
        }
        Ok(false)
    }

    async fn find(&self, provider: &dyn Provider, launch: &Launch) -> Result<Option<Machine>> {
        let found = if launch.provider_id.is_empty() {
            let labels = BTreeMap::from([(keys::LAUNCH.into(), launch.token.clone())]);
            let listed = launcher(provider)?.list(&labels).await;
            listed.map(|machines| machines.into_iter().next())
        } else {
            provider.describe(&launch.provider_id).await
        };
        found.map_err(|error| self.failure(error))
    }

    async fn create(&self, launch: &Launch, order: &Order<'_>) -> Result<Machine> {
        let spec = order.set.map(|set| &set.spec);
        let (spec, template) = spec
            .and_then(|spec| Some((spec, spec.template.as_ref()?)))
            .ok_or_else(|| unsupported("the NodeSet has no template"))?;
        let provider = self.provider(spec.provider.as_ref()).await?;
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
        let launched = launcher(&*provider)?.launch(&request).await;
        self.audited(order.by, "launch machine", &launch.name, launched)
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

fn grouper(provider: &dyn Provider) -> Result<&dyn Grouper> {
    match provider.lifecycle() {
        Lifecycle::Group(grouper) => Ok(grouper),
        _ => Err(unsupported("this provider has no groups")),
    }
}

fn launcher(provider: &dyn Provider) -> Result<&dyn Launcher> {
    match provider.lifecycle() {
        Lifecycle::Direct(launcher) => Ok(launcher),
        _ => Err(unsupported(
            "this provider does not launch or delete single machines",
        )),
    }
}

fn unsupported(why: &str) -> Failure {
    Wait::stalled(Reason::StepUnsupported, "a provider and a template", why).into()
}
