//! Calls to a provider. Each change is logged, and each error becomes a [`Failure`].

use std::collections::BTreeMap;
use std::sync::Arc;

use noderepair_api::{Launch, ProviderSpec, Reason, Target, keys};
use noderepair_cloud::{
    ErrorKind, Group, Grouper, LaunchRequest, Launcher, Lifecycle, Machine, PowerAction,
    PowerRecord, Provider, ScheduledEvent, capabilities,
};
use noderepair_fleet::Wait;
use noderepair_runtime::{Cluster, audit};

use crate::bounded::Bounded;
use crate::failure::Result;
use crate::{Failure, Providers};

/// One provider, as one NodeRepair or NodeSet calls it.
pub struct Calls<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) providers: &'a dyn Providers,
    pub(crate) spec: Option<&'a ProviderSpec>,
    pub(crate) by: &'a str,
}

impl Calls<'_> {
    /// Reads the provider's Secret afresh, so that a mended or rotated one takes effect at once.
    pub async fn provider(&self) -> Result<Arc<dyn Provider>> {
        let spec = (self.spec).ok_or_else(|| unsupported("the NodeSet has no provider"))?;
        self.answer(self.providers.get(spec).await)
    }

    pub fn answer<T>(&self, result: noderepair_cloud::Result<T>) -> Result<T> {
        result.map_err(|error| Failure::of_provider(error, self.cluster.now()))
    }

    /// Everything that a provider tells passes through here on its way to a status or an Event.
    pub(crate) fn reading<T: Bounded>(&self, result: noderepair_cloud::Result<T>) -> Result<T> {
        self.answer(result.and_then(T::bounded))
    }

    fn audited<T>(&self, action: &str, on: &str, result: noderepair_cloud::Result<T>) -> Result<T> {
        audit(self.by, action, on, &result);
        self.answer(result)
    }

    pub async fn check(&self) -> Result<()> {
        self.answer(self.provider().await?.check().await)
    }

    pub async fn describe(&self, id: &str) -> Result<Option<Machine>> {
        self.reading(self.provider().await?.describe(id).await)
    }

    pub async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        self.reading(self.provider().await?.named(node_name).await)
    }

    pub async fn power_history(&self, id: &str) -> Result<Option<Vec<PowerRecord>>> {
        self.reading(self.provider().await?.power_history(id).await)
    }

    /// What would get in a repair's way, as clauses such as "it has deletion protection".
    pub async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        self.reading(self.provider().await?.limitations(provider_id).await)
    }

    pub async fn lost_host(&self, nodes: &[Target]) -> Result<Option<String>> {
        self.reading(self.provider().await?.lost_host(nodes).await)
    }

    pub async fn scheduled_events(&self) -> Result<Vec<ScheduledEvent>> {
        self.answer(self.provider().await?.scheduled_events().await)
    }

    pub async fn console_log(&self, id: &str) -> Result<Option<String>> {
        self.answer(self.provider().await?.console_log(id).await)
    }

    pub async fn healing_forbidden(&self) -> Result<Option<String>> {
        self.reading(self.provider().await?.healing_forbidden().await)
    }

    pub async fn power(&self, id: &str, action: PowerAction) -> Result<()> {
        let result = self.provider().await?.power(id, action).await;
        self.audited(&format!("power action {action:?}"), id, result)
    }

    pub async fn suspend_auto_healing(&self, id: &str, on: bool) -> Result<()> {
        let result = self.provider().await?.suspend_auto_healing(id, on).await;
        let verb = if on { "suspend" } else { "resume" };
        self.audited(&format!("{verb} auto-healing"), id, result)
    }

    pub(crate) async fn list(&self, labels: &BTreeMap<String, String>) -> Result<Vec<Machine>> {
        self.reading(launcher(&*self.provider().await?)?.list(labels).await)
    }

    pub(crate) async fn launch(&self, at: &dyn Provider, what: &LaunchRequest) -> Result<Machine> {
        let launched = launcher(at)?.launch(what).await;
        self.audited(
            "launch machine",
            &what.name,
            launched.and_then(Machine::bounded),
        )
    }

    pub(crate) async fn remove_user_data(&self, launch: &Launch) -> Result<()> {
        let removed = launcher(&*self.provider().await?)?
            .remove_user_data(launch)
            .await;
        self.audited("remove user data of machine", &launch.provider_id, removed)
    }

    pub async fn delete(&self, id: &str) -> Result<()> {
        let provider = self.provider().await?;
        let detaches = self.spec.is_some_and(|it| capabilities(it).detaches);
        let deleted = match provider.lifecycle() {
            Lifecycle::Group(grouper) if detaches => grouper.delete(id).await,
            // The group has been told to delete it.
            Lifecycle::Group(_) => return Ok(()),
            _ => launcher(&*provider)?.delete(id).await,
        };
        self.audited("delete machine", id, deleted)
    }

    pub async fn force_delete(&self, id: &str) -> Result<()> {
        let provider = self.provider().await?;
        let deleted = match provider.lifecycle() {
            Lifecycle::Group(grouper) => grouper.force_delete(id).await,
            _ => launcher(&*provider)?.force_delete(id).await,
        };
        self.audited("force-delete machine", id, deleted)
    }

    pub async fn group_of(&self, id: &str) -> Result<Option<Group>> {
        self.reading(grouper(&*self.provider().await?)?.group_of(id).await)
    }

    pub async fn group(&self, id: &str) -> Result<Group> {
        self.reading(grouper(&*self.provider().await?)?.group(id).await)
    }

    pub async fn collateral(&self, group: &Group, id: &str) -> Result<Option<String>> {
        let provider = self.provider().await?;
        self.reading(grouper(&*provider)?.collateral(group, id).await)
    }

    pub async fn resize(&self, group: &Group, desired: u32) -> Result<()> {
        let provider = self.provider().await?;
        let resized = grouper(&*provider)?.resize(group, desired).await;
        let change = format!("{} from {} to {desired}", group.id, group.desired);
        self.audited("resize group", &change, resized)
    }

    pub async fn leave_group(&self, group: &Group, id: &str, shrink: bool) -> Result<()> {
        let provider = self.provider().await?;
        let removed = grouper(&*provider)?.remove(group, id, shrink).await;
        match shrink {
            true => self.audited("shrink group by machine", id, removed),
            false => self.audited("replace machine in group", id, removed),
        }
    }

    /// Whether the credentials see any of these machines, which proves that they are the right ones,
    /// and still do not see the missing one. Somebody may have mended them since it was looked for.
    pub async fn sees_any_but(&self, ids: &[String], missing: &Launch) -> Result<bool> {
        let provider = self.provider().await?;
        for id in ids {
            let described = provider.describe(id).await;
            let is_foreign = (described.as_ref()).is_err_and(|it| it.kind == ErrorKind::ForeignId);
            if !is_foreign && self.answer(described)?.is_some() {
                return Ok(self.find(&*provider, missing).await?.is_none());
            }
        }
        Ok(false)
    }

    pub(crate) async fn find(&self, at: &dyn Provider, launch: &Launch) -> Result<Option<Machine>> {
        if !launch.provider_id.is_empty() {
            return self.reading(at.describe(&launch.provider_id).await);
        }
        let labels = BTreeMap::from([(keys::LAUNCH.into(), launch.token.clone())]);
        let listed = self.reading(launcher(at)?.list(&labels).await)?;
        Ok(listed.into_iter().next())
    }
}

fn grouper(provider: &dyn Provider) -> Result<&dyn Grouper> {
    match provider.lifecycle() {
        Lifecycle::Group(grouper) => Ok(grouper),
        _ => Err(unsupported("this provider has no groups")),
    }
}

fn launcher(provider: &dyn Provider) -> Result<&dyn Launcher> {
    let why_not = "this provider does not launch or delete single machines";
    match provider.lifecycle() {
        Lifecycle::Direct(launcher) => Ok(launcher),
        _ => Err(unsupported(why_not)),
    }
}

pub(crate) fn unsupported(why: &str) -> Failure {
    Wait::stalled(Reason::StepUnsupported, "a provider and a template", why).into()
}
