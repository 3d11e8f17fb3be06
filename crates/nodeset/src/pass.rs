//! One pass over one set: decide, store, do one thing, and again, until there is only waiting.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use noderepair_api::conditions::{self, some_of};
use noderepair_api::{NodeSet, NodeSetStatus, Reason, Target, keys};
use noderepair_cleanup::{ceph, volumes};
use noderepair_fleet::Wait;
use noderepair_machine::bootstrap::kubeadm_config;
use noderepair_machine::{Failure, Order, given};
use noderepair_runtime::{ApiError, Next, audit, writes};
use serde_json::json;

use crate::controller::Context;
use crate::decide::{Action, Decision, Facts, Query, Snapshot, decide};

/// Reaching this hands the rest to the next pass.
const MOST_TURNS: usize = 400;

pub(crate) async fn run(context: Arc<Context>, cached: Arc<NodeSet>) -> Option<Wait> {
    let name = cached.name_any();
    match Pass::run(&context, &name).await {
        Ok(wait) => wait,
        Err(error) if error.is_conflict() => Some(again()),
        Err(error) if error.is_not_found() => None,
        Err(error) => {
            tracing::warn!(set = name, %error, "the pass was cut short");
            Some(Wait::api_unavailable(error))
        }
    }
}

fn again() -> Wait {
    Wait::progress(Reason::Progressing, "", "").poll()
}

struct Pass<'a> {
    context: &'a Context,
    name: &'a str,
    /// The status as the API server has it.
    stored: Option<NodeSetStatus>,
    /// The set, with the results of actions that have not been stored yet.
    set: NodeSet,
    facts: Facts,
}

impl<'a> Pass<'a> {
    async fn run(context: &'a Context, name: &'a str) -> Result<Option<Wait>, ApiError> {
        let cluster = &context.cluster;
        if cluster.doubt().is_some() {
            return Ok(None);
        }
        let Some(set) = cluster.node_sets().get(name).await? else {
            return Ok(None);
        };
        let check = context
            .readiness
            .of(&set, &context.machines, cluster.now())
            .await;
        let mut pass = Self {
            context,
            name,
            stored: set.status.clone(),
            set,
            facts: Facts::default(),
        };
        for _ in 0..MOST_TURNS {
            // Until the model has this spec, its counts are another's. Its arrival wakes the set.
            let Some(Decision { status, next }) = pass
                .decide(check.flaw.as_ref())
                .filter(|_| cluster.doubt().is_none())
            else {
                return Ok(None);
            };
            if matches!(next, Some(Next::Act(_))) && cluster.reread_pause().await? {
                continue;
            }
            if writes(next.as_ref(), Some(&status) != pass.stored.as_ref()) {
                cluster.confirm_lead().await?;
            }
            if !matches!(next, Some(Next::Observe(_))) {
                pass.store(status).await?;
            }
            let wait = match next {
                Some(Next::Observe(query)) => {
                    pass.observe(query).await;
                    continue;
                }
                Some(Next::Act(action)) => {
                    let Some(acted) = cluster.leadership.guard(pass.act(action)).await else {
                        return Ok(None);
                    };
                    acted?;
                    continue;
                }
                Some(Next::Save) => continue,
                Some(Next::Wait(wait)) => wait,
                None => Wait::progress(Reason::Converged, "", ""),
            };
            let next_scan = context
                .scans
                .expiry(name)
                .filter(|_| pass.facts.machines.is_some());
            let next_review = cluster
                .fleet()
                .set(name)
                .and_then(|state| state.next_review(cluster.now()));
            return Ok(Some(
                wait.until(check.expires)
                    .until(next_scan)
                    .until(next_review),
            ));
        }
        Ok(Some(again()))
    }

    fn decide(&self, flaw: Option<&Wait>) -> Option<Decision> {
        let cluster = &self.context.cluster;
        cluster.review();
        let (repairs, fleet) = (cluster.repairs.state(), cluster.fleet());
        let state = fleet
            .set(self.name)
            .filter(|state| state.object.spec == self.set.spec)?;
        Some(decide(&Snapshot {
            set: &self.set,
            state,
            fleet: &fleet,
            repairs: &repairs,
            flaw,
            facts: &self.facts,
            now: cluster.now(),
            entropy: rand::random(),
        }))
    }

    async fn store(&mut self, status: NodeSetStatus) -> Result<(), ApiError> {
        self.set.status = Some(status);
        if self.set.status != self.stored {
            self.set = self
                .context
                .cluster
                .node_sets()
                .replace_status(self.name, &self.set)
                .await?;
            self.announce();
            self.stored.clone_from(&self.set.status);
        }
        Ok(())
    }

    async fn observe(&mut self, query: Query) {
        let Context {
            cluster, machines, ..
        } = self.context;
        match query {
            Query::Confirmation => {
                // In this order, so that the cache has the Nodes of every repair that the list shows ended.
                let confirmed = async {
                    Ok::<_, ApiError>(
                        (
                            cluster.fresh_repairs().await?,
                            cluster.confirm_current().await?,
                        )
                            .0,
                    )
                };
                self.facts.repairs = Some(confirmed.await.map_err(Wait::api_unavailable));
            }
            Query::Launchable => {
                self.facts.launchable = Some(match &self.set.spec.template {
                    Some(template) => machines
                        .check_launch(template)
                        .await
                        .map_err(|failure| failure.wait),
                    None => Ok(()),
                });
            }
            Query::WrittenVersion => {
                let written = kubeadm_config::written_version(&cluster.client).await;
                self.facts.written_version =
                    Some(written.map_err(|error| Failure::from(error).wait));
            }
            Query::Etcd => self.facts.etcd = Some(machines.etcd.survey().await),
            Query::Machines { fresh } => {
                let scans = &self.context.scans;
                let (unclaimed, is_fresh) = scans.unclaimed(&self.set, fresh).await;
                (self.facts.machines, self.facts.fresh_machines) = (Some(unclaimed), is_fresh);
            }
            Query::Data(name) => drop(self.facts.data.insert(
                name.clone(),
                self.data_on(name).await.map_err(Wait::api_unavailable),
            )),
            Query::Launch(token, query) => {
                if let Some(launch) = self
                    .set
                    .launches()
                    .iter()
                    .find(|launch| launch.token == token)
                {
                    machines
                        .observe(
                            &query,
                            launch,
                            &order(self.name, &self.set),
                            self.facts.launches.entry(token).or_default(),
                        )
                        .await;
                }
            }
        }
    }

    /// A launched machine's Node has its name, which is how volumes and OSDs still point at it.
    async fn data_on(&self, name: String) -> Result<Option<String>, ApiError> {
        let client = &self.context.cluster.client;
        let mut target = Target {
            hostname: name.clone(),
            node_name: name,
            ..Target::default()
        };
        let volumes = volumes::local_to(client, &target).await?;
        if !volumes.is_empty() {
            return Ok(Some(format!(
                "it holds the local volumes {}",
                some_of(volumes.iter().map(|volume| &volume.name))
            )));
        }
        let mut facts = ceph::Facts::default();
        loop {
            match ceph::discover(&mut target, &facts).and_then(|()| {
                if target.osds.is_empty() {
                    ceph::inventory(&mut target, &facts)
                } else {
                    Ok(())
                }
            }) {
                Err(Next::Observe(query)) => {
                    ceph::observe(client, &query, &target, &mut facts).await
                }
                Err(Next::Wait(wait)) => return Err(ApiError::new(wait.message)),
                _ => {
                    return Ok((!target.osds.is_empty()).then(|| {
                        format!(
                            "it holds Ceph OSDs {}",
                            some_of(target.osds.iter().map(|osd| osd.id))
                        )
                    }));
                }
            }
        }
    }

    async fn act(&mut self, action: Action) -> Result<(), ApiError> {
        // A person may have paused or changed the set since it was read.
        let fresh = self.context.cluster.node_sets().get(self.name).await?;
        if fresh.is_none_or(|fresh| {
            fresh.metadata.resource_version != self.set.metadata.resource_version
        }) {
            return self
                .context
                .cluster
                .node_sets()
                .replace_status(self.name, &self.set)
                .await
                .map(drop);
        }
        if let Some(doubt) = self.context.cluster.doubt() {
            return Err(ApiError::new(doubt));
        }
        if let Action::Launch(token, action) = action {
            let set = self.set.clone();
            if let Some(launch) = self
                .set
                .status
                .iter_mut()
                .flat_map(|status| &mut status.launches)
                .find(|launch| launch.token == token)
            {
                self.context
                    .machines
                    .act(
                        action,
                        launch,
                        &order(self.name, &set),
                        self.facts.launches.entry(token).or_default(),
                    )
                    .await;
            }
        } else {
            let result = self.perform(&action).await;
            self.facts
                .tried
                .note(action, result.err().map(Wait::api_unavailable));
        }
        (self.facts.repairs, self.facts.etcd) = (None, None);
        // The action may have deleted a machine that the scan lists.
        self.facts.fresh_machines = false;
        Ok(())
    }

    async fn perform(&self, action: &Action) -> Result<(), ApiError> {
        let cluster = &self.context.cluster;
        match action {
            Action::Open(repairs) => {
                for repair in repairs {
                    cluster.open(self.name, repair).await?;
                }
            }
            Action::Withdraw(repairs) => {
                for (repair, why) in repairs {
                    let patched = cluster
                        .node_repairs()
                        .patch(
                            repair,
                            json!({"metadata": {"annotations": {keys::CANCEL: why}}}),
                        )
                        .await;
                    audit(self.name, "withdraw repair", repair, &patched);
                    patched?;
                }
            }
            Action::Relabel(nodes) => {
                let wanted = self
                    .set
                    .spec
                    .template
                    .as_ref()
                    .map(|template| template.given())
                    .unwrap_or_default();
                for (name, uid) in nodes {
                    let node = cluster.nodes().get(name).await?.filter(|node| {
                        node.uid == *uid && given::of(node).as_ref() != Some(&wanted)
                    });
                    if let Some(node) = node {
                        cluster
                            .patch_node(
                                self.name,
                                "relabel node",
                                name,
                                given::patch(&node, &wanted),
                            )
                            .await?;
                    }
                }
            }
            Action::SetVersion(version) => {
                kubeadm_config::set_version(&cluster.client, self.name, version)
                    .await
                    .map_err(|error| ApiError::new(error.to_string()))?;
            }
            Action::Launch(..) => {}
        }
        Ok(())
    }

    /// Tells of each failed launch and new leak, and of each condition that has turned bad, or good again.
    fn announce(&self) {
        let (before, Some(status)) = (self.stored.clone().unwrap_or_default(), &self.set.status)
        else {
            return;
        };
        let events = &self.context.cluster.events;
        let warn = |reason: &str, message: &str| {
            tracing::warn!(set = self.name, reason, "{message}");
            events.warning(self.set.object_ref(&()), reason, message);
        };
        for launch in status
            .launches
            .iter()
            .filter(|launch| launch.failed_at.is_some())
        {
            if before
                .launches
                .iter()
                .any(|was| was.token == launch.token && was.failed_at.is_none())
            {
                warn(
                    "LaunchFailed",
                    &format!("Machine {} failed: {}", launch.name, launch.message),
                );
            }
        }
        for leak in status.leaks.iter().filter(|leak| {
            before
                .leaks
                .iter()
                .all(|was| was.provider_id != leak.provider_id)
        }) {
            warn(
                "MachineLeaked",
                &format!(
                    "Machine {} ({}) belongs to no Node, launch or repair.",
                    leak.name, leak.provider_id
                ),
            );
        }
        let watched = [
            (conditions::READY, "False"),
            (conditions::STALLED, "True"),
            (conditions::BREAKER_OPEN, "True"),
            (conditions::EVEN_ETCD_MEMBERS, "True"),
        ];
        for (type_, bad) in watched {
            let (was, Some(is)) = (
                conditions::find(&before.conditions, type_),
                conditions::find(&status.conditions, type_),
            ) else {
                continue;
            };
            let repeats_ready = type_ == conditions::STALLED
                && !conditions::is_true(&status.conditions, conditions::READY);
            if is.status == bad && was.is_none_or(|was| was.reason != is.reason) && !repeats_ready {
                warn(&is.reason, &is.message);
            } else if is.status != bad && was.is_some_and(|was| was.status == bad) {
                tracing::info!(set = self.name, reason = is.reason, "{}", is.message);
                events.normal(self.set.object_ref(&()), &is.reason, &is.message);
            }
        }
    }
}

fn order<'a>(name: &'a str, set: &'a NodeSet) -> Order<'a> {
    Order {
        by: name,
        set_name: name,
        set: Some(set),
        provider: set.spec.provider.as_ref(),
    }
}
