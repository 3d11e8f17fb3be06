//! Reads what a decision asks for. A failed read becomes the wait that explains it.

use std::sync::Arc;

use kube::Resource;
use noderepair_api::{Launch, NodeRepair, NodeSet, ProviderSpec, Reason, Severity};
use noderepair_fleet::Wait;
use noderepair_provisioning::{Order, deletion, from_api, from_call};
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
        owner: repair.owner_ref(&()),
        set_name: repair.set_name(),
        set,
        provider: provider_of(repair),
        replaces: Some(&repair.state().target.provider_id),
    }
}

/// `repair` carries the status that the decision had reached when it asked.
pub(crate) async fn read(context: &Context, repair: &NodeRepair, query: &Query, facts: &mut Facts) {
    let (cluster, machines) = (&context.cluster, &context.machines);
    let (api, backends, target) = (&cluster.api, &machines.backends, &repair.state().target);
    let (node, id) = (repair.node_name(), &target.provider_id);
    let session = || context.drains.session(repair.name(), node);
    let provider = machines.at(provider_of(repair), repair.name());
    match query {
        Query::Node(name) => {
            let node = api.get_node(name).await.map_err(Wait::api_unavailable);
            facts.nodes.insert(name.clone(), node);
        }
        Query::Set(name) => {
            let set = api.get_set(name).await.map_err(Wait::api_unavailable);
            facts.sets.insert(name.clone(), set);
        }
        // The reconciler reads these itself, since each decision brings them up to date.
        Query::Repairs => {}
        Query::CacheCurrent => {
            let own = cluster
                .fleet()
                .node(node)
                .is_some_and(|it| it.uid == target.node_uid);
            facts.cache_current = from_api(cluster.confirm_current(own.then_some(node)).await)
        }
        Query::Kured => facts.kured = from_api(api.kured_locks().await),
        Query::Lease => facts.lease = from_api(api.kubelet_lease(node).await),
        Query::Machine => facts.machine = from_call(provider.describe(id).await),
        Query::Named => facts.named = from_call(provider.named(node).await),
        Query::SetMachines => {
            facts.set_machines = from_call(match set_of(repair, facts) {
                Some(set) => machines.of_set(set).await,
                None => Ok(Vec::new()),
            })
        }
        Query::Collateral => {
            facts.collateral = from_call(match facts.group() {
                Some(group) => provider.collateral(group, id).await,
                None => Err(Wait::api_unavailable("the group could not be read").into()),
            })
        }
        Query::Contents(name) => {
            let contents = deletion::read_contents(cluster, backends, name).await;
            facts.contents.insert(name.clone(), contents);
        }
        Query::AnySeen(ids) => {
            let missing = Launch {
                provider_id: id.clone(),
                ..Launch::default()
            };
            facts.any_seen = from_call(provider.sees_any_but(ids, &missing).await)
        }
        Query::Group(Some(group)) => facts.group = from_call(provider.group(group).await.map(Some)),
        Query::Group(None) => facts.group = from_call(provider.group_of(id).await),
        Query::HealingForbidden => {
            facts.healing_forbidden = from_call(provider.healing_forbidden().await)
        }
        Query::PowerHistory => facts.power_history = from_call(provider.power_history(id).await),
        Query::RebootPod => facts.reboot_pod = from_api(backends.reboot_pods.get(repair).await),
        Query::Job(name) => {
            let state = match backends.jobs.get(name).await {
                Ok(state) => Ok((backends.jobs.namespace().into(), state)),
                Err(error) if error.is_refusal() => Err(Wait::failed(
                    Severity::Stalled,
                    Reason::HookFailed,
                    "a hook",
                    error,
                )),
                Err(error) => Err(Wait::api_unavailable(error)),
            };
            facts.jobs.insert(name.clone(), state);
        }
        Query::Bootstrap => {
            let template = set_of(repair, facts).and_then(|set| set.spec.template.as_ref());
            facts.bootstrap = from_call(match template {
                Some(template) => machines.check_launch(template).await,
                // A group provider bootstraps its own machines.
                None => Ok(()),
            });
        }
        Query::Workload => facts.workload = from_api(session().workload().await),
        Query::StartWatches => {
            session().start();
            facts.watches_started = true;
        }
        Query::Pods => {
            let pods = backends.pods.list(node).await;
            facts.pods = from_api(pods.map(|pods| pods.into_iter().map(Arc::new).collect()));
        }
        Query::Budgets => facts.budgets = from_api(backends.pods.budgets().await),
        Query::Unevictable(pods) => {
            let mut refusals = Vec::new();
            for pod in pods {
                let refusal = backends.pods.evict(pod, true).await.err();
                refusals.extend(refusal.map(|why| (pod.clone(), why.to_string())));
            }
            facts.unevictable = Some((pods.clone(), refusals));
        }
        Query::Attached(staying) => {
            facts.attached = from_api(session().attached_volumes(staying).await)
        }
        Query::LocalVolumes => {
            facts.local_volumes = from_api(backends.leftovers.local_volumes(target).await)
        }
        Query::PinnedVolumes(place) => {
            let volumes = backends.leftovers.pinned_volumes(place).await;
            let volumes = volumes.map_err(Wait::api_unavailable);
            facts.pinned_volumes.insert(place.clone(), volumes);
        }
        Query::Longhorn => facts.longhorn = from_api(backends.longhorn.host(node).await),
        Query::Owner(pod) => {
            let owner = backends
                .pods
                .owner(pod)
                .await
                .map_err(Wait::api_unavailable);
            facts.owners.insert(pod.id.uid.clone(), owner);
        }
        Query::Etcd => facts.etcd = Some(backends.etcd.member_health().await),
        Query::Ceph(query) => ceph::observe(&*backends.rook, query, target, &mut facts.ceph).await,
        Query::Launch(token, query) => {
            if let Some(launch) = repair.launches().iter().find(|it| it.token == *token) {
                let set = set_of(repair, facts).cloned();
                let (order, facts) = (order(repair, set.as_ref()), facts.launch(token));
                machines.observe(query, launch, &order, facts).await;
            }
        }
    }
}
