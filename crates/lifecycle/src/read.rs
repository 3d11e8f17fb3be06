//! Reads what a decision asks for. A failed read becomes the wait that explains it.

use std::sync::Arc;

use noderepair_api::{Launch, NodeRepair, NodeSet, ProviderSpec};
use noderepair_fleet::Wait;
use noderepair_provisioning::{Failure, Order, deletion};
use noderepair_runtime::{ApiError, Fact};
use noderepair_teardown::ceph;

use crate::{Context, Facts, Query};

/// The repair's set, as this reconcile last read it.
pub fn set_of<'a>(repair: &NodeRepair, facts: &'a Facts) -> Option<&'a NodeSet> {
    let set = facts.sets.get(repair.set_name())?.as_ref().ok()?.as_ref();
    set.filter(|set| set.metadata.deletion_timestamp.is_none())
}

pub fn provider_of(repair: &NodeRepair) -> Option<&ProviderSpec> {
    repair.state().policy.as_ref()?.provider.as_ref()
}

pub fn order<'a>(repair: &'a NodeRepair, set: Option<&'a NodeSet>) -> Order<'a> {
    Order {
        by: repair.name(),
        set_name: repair.set_name(),
        set,
        provider: provider_of(repair),
        replaces: Some(&repair.state().target.provider_id),
    }
}

/// `repair` carries the status that the decision had reached when it asked.
pub(crate) async fn read(context: &Context, repair: &NodeRepair, query: &Query, facts: &mut Facts) {
    let Context {
        cluster, machines, ..
    } = context;
    let (api, backends, target) = (&cluster.api, &machines.backends, &repair.state().target);
    let session = || context.drains.session(repair.name(), repair.node_name());
    match query {
        Query::Node(name) => {
            let node = api.get_node(name).await.map_err(Wait::api_unavailable);
            facts.nodes.insert(name.clone(), node);
        }
        Query::Set(name) => {
            let set = api.get_set(name).await.map_err(Wait::api_unavailable);
            facts.sets.insert(name.clone(), set);
        }
        Query::Repairs => facts.repairs = from_api(api.list_repairs().await),
        Query::CacheCurrent => facts.cache_current = from_api(cluster.confirm_current().await),
        Query::Kured => facts.kured = from_api(api.kured_nodes().await),
        Query::Lease => facts.lease = from_api(api.kubelet_lease(repair.node_name()).await),
        Query::Machine => {
            let described = async {
                let provider = machines.provider(provider_of(repair)).await?;
                provider
                    .describe(&target.provider_id)
                    .await
                    .map_err(|error| machines.failure(error))
            };
            facts.machine = from_call(described.await);
        }
        Query::Named => {
            facts.named = from_call(machines.named(provider_of(repair), &target.node_name).await)
        }
        Query::SetMachines => {
            facts.set_machines = from_call(match set_of(repair, facts) {
                Some(set) => machines.of_set(set).await,
                None => Ok(Vec::new()),
            })
        }
        Query::Collateral => {
            facts.collateral = from_call(match &facts.group {
                Some(Ok(Some(group))) => {
                    machines
                        .collateral(provider_of(repair), group, &target.provider_id)
                        .await
                }
                _ => Err(Wait::api_unavailable("the group could not be read").into()),
            })
        }
        Query::Contents(name) => {
            let contents = deletion::read_contents(cluster, backends, name).await;
            facts.contents.insert(name.clone(), contents);
        }
        Query::AnySeen(ids) => {
            let missing = Launch {
                provider_id: target.provider_id.clone(),
                ..Launch::default()
            };
            facts.any_seen = from_call(
                machines
                    .sees_any_but(provider_of(repair), ids, &missing)
                    .await,
            )
        }
        Query::Group(Some(id)) => {
            facts.group = from_call(machines.group(provider_of(repair), id).await.map(Some))
        }
        Query::Group(None) => {
            facts.group = from_call(
                machines
                    .group_of(provider_of(repair), &target.provider_id)
                    .await,
            )
        }
        Query::HealingForbidden => {
            let forbidden = async {
                machines
                    .provider(provider_of(repair))
                    .await?
                    .healing_forbidden()
                    .await
                    .map_err(|error| machines.failure(error))
            };
            facts.healing_forbidden = from_call(forbidden.await);
        }
        Query::PowerHistory => {
            let history = async {
                let provider = machines.provider(provider_of(repair)).await?;
                provider
                    .power_history(&target.provider_id)
                    .await
                    .map_err(|error| machines.failure(error))
            };
            facts.power_history = from_call(history.await);
        }
        Query::Bootstrap => {
            facts.bootstrap = from_call(
                match set_of(repair, facts).and_then(|set| set.spec.template.as_ref()) {
                    Some(template) => machines.check_launch(template).await,
                    // A group provider bootstraps its own machines.
                    None => Ok(()),
                },
            );
        }
        Query::Workload => facts.workload = from_api(session().workload().await),
        Query::Pods => {
            let pods = backends.pods.list(repair.node_name()).await;
            facts.pods = from_api(pods.map(|pods| pods.into_iter().map(Arc::new).collect()));
        }
        Query::Attached(staying) => {
            facts.attached = from_api(session().attached_volumes(staying).await)
        }
        Query::LocalVolumes => {
            facts.local_volumes = from_api(backends.leftovers.local_volumes(target).await)
        }
        Query::PinnedVolumes(place) => {
            let volumes = backends.leftovers.pinned_volumes(place).await;
            facts
                .pinned_volumes
                .insert(place.clone(), volumes.map_err(Wait::api_unavailable));
        }
        Query::Etcd => facts.etcd = Some(backends.etcd.member_health().await),
        Query::Ceph(query) => ceph::observe(&*backends.rook, query, target, &mut facts.ceph).await,
        Query::Launch(token, query) => {
            if let Some(launch) = repair
                .launches()
                .iter()
                .find(|launch| launch.token == *token)
            {
                let set = set_of(repair, facts).cloned();
                machines
                    .observe(
                        query,
                        launch,
                        &order(repair, set.as_ref()),
                        facts.launches.entry(token.clone()).or_default(),
                    )
                    .await;
            }
        }
    }
}

fn from_api<T>(result: Result<T, ApiError>) -> Fact<T> {
    Some(result.map_err(Wait::api_unavailable))
}

fn from_call<T>(result: Result<T, Failure>) -> Fact<T> {
    Some(result.map_err(|failure| failure.wait))
}
