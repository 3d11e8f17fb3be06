//! Cluster API: a machine is a Machine object, which outlives its infrastructure. It has no power to
//! switch, so the only fence is its deletion.

mod client;
mod group;
mod objects;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use hyper::Method;
use noderepair_api::{ClusterApiSpec, ProviderSpec, keys};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use url::form_urlencoded;

use client::{CORE, Client, NOT_FOUND, Place};
use objects::{CLUSTER_LABEL, Object, Page};

use crate::driver::{Connect, Driver, unknown_provider};
use crate::http::{Answer, Pages, found};
use crate::{
    Capabilities, Error, ErrorKind, Lifecycle, Machine, MachineState, PowerAction, PowerRecord,
    Provider, Result, name, time,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "clusterApi",
    secret_keys: client::KEY,
    capabilities: |_| Capabilities {
        suspends_auto_healing: true,
        removes_etcd_member: true,
        ..Capabilities::default()
    },
    open: |secret, environment| Ok(Arc::new(Client::new(secret, environment)?)),
};

const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
const NO_POWER: &str = "Cluster API has no control of power";
const PAGE_SIZE: &str = "100";
const MAX_PAGES: usize = 200;

struct ClusterApi {
    client: Arc<Client>,
    spec: ClusterApiSpec,
}

impl Connect for Client {
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let spec = spec.cluster_api.clone().ok_or_else(unknown_provider)?;
        // An empty Secret must not bring the operator's own cluster into play.
        if let Some(secret) = spec.secret_ref.as_ref().filter(|_| !self.has_kubeconfig()) {
            return Err(Error::credentials(format!(
                "Secret {} is empty; give it the key {}",
                secret.name,
                client::KEY
            )));
        }
        Ok(Arc::new(ClusterApi { client: self, spec }))
    }
}

impl ClusterApi {
    async fn page(&self, namespace: Option<&str>, limit: &str, from: &str) -> Result<Page> {
        let selector = self
            .spec
            .cluster_name
            .as_ref()
            .map(|it| format!("{CLUSTER_LABEL}={it}"));
        let pairs = [
            ("limit", limit),
            ("continue", from),
            ("labelSelector", selector.as_deref().unwrap_or_default()),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish();
        let place = Place {
            group: CORE,
            namespace,
            path: &["machines"],
        };
        Ok(self
            .client
            .call("list Machines", Method::GET, place, &query, None)
            .await?)
    }

    async fn machines(&self, namespace: Option<&str>) -> Result<Vec<Object>> {
        let (mut machines, mut pages, mut from) =
            (Vec::new(), Pages::at_most(MAX_PAGES), String::new());
        loop {
            pages.advance(machines.len()).map_err(|why| {
                self.client
                    .operation("list Machines")
                    .error(ErrorKind::Unknown, &why)
            })?;
            let page = self.page(namespace, PAGE_SIZE, &from).await?;
            machines.extend(page.items);
            from = page.metadata.next;
            if from.is_empty() {
                return Ok(machines);
            }
        }
    }

    /// Goes by the Machines' own provider IDs, since a kubelet can change its Node's annotations.
    async fn find(&self, provider_id: &str) -> Result<Option<Object>> {
        if provider_id.is_empty() {
            return Err(Error::foreign_id(provider_id, "is no Machine's"));
        }
        let scope = json!(self.spec).to_string();
        let known = self
            .client
            .known
            .lock()
            .get(&scope)
            .and_then(|it| it.get(provider_id).cloned());
        if let Some((namespace, name)) = known {
            let place = Place {
                group: CORE,
                namespace: Some(&namespace),
                path: &["machines", &name],
            };
            let machine = self
                .client
                .call::<Object>(
                    &format!("read Machine {namespace}/{name}"),
                    Method::GET,
                    place,
                    "",
                    None,
                )
                .await;
            if let Some(machine) =
                found(machine, NOT_FOUND)?.filter(|it| it.spec.provider_id == provider_id)
            {
                return Ok(Some(machine));
            }
        }
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for machine in self.machines(self.spec.namespace.as_deref()).await? {
            by_id
                .entry(machine.spec.provider_id.clone())
                .or_default()
                .push(machine);
        }
        let place = |(id, all): (&String, &Vec<Object>)| match &all[..] {
            [one] => Some((
                id.clone(),
                (one.metadata.namespace.clone(), one.metadata.name.clone()),
            )),
            _ => None,
        };
        self.client
            .known
            .lock()
            .insert(scope, by_id.iter().filter_map(place).collect());
        let mut matches = by_id.remove(provider_id).unwrap_or_default();
        if let [one, other, ..] = &matches[..] {
            let cause = format!(
                "both {} and {} have it; set spec.provider.clusterApi.namespace or clusterName",
                one.shown(),
                other.shown()
            );
            return Err(self
                .client
                .operation(&format!("find the Machine with providerID {provider_id}"))
                .error(ErrorKind::Credentials, &cause));
        }
        Ok(matches.pop())
    }

    async fn on_machine<T: DeserializeOwned>(
        &self,
        purpose: &str,
        method: Method,
        machine: &Object,
        body: Value,
    ) -> Answer<T> {
        let place = Place {
            group: CORE,
            namespace: Some(&machine.metadata.namespace),
            path: &["machines", &machine.metadata.name],
        };
        self.client
            .call(purpose, method, place, "", Some(body))
            .await
    }

    /// Metadata is the same in every version. The UID keeps the patch from a successor of the same name.
    async fn annotate<'a>(
        &self,
        purpose: &str,
        machine: &Object,
        annotations: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<()> {
        let patch = json!({"metadata": {"uid": machine.metadata.uid, "annotations": BTreeMap::from_iter(annotations)}});
        found(
            self.on_machine::<IgnoredAny>(purpose, Method::PATCH, machine, patch)
                .await,
            NOT_FOUND,
        )
        .map(drop)
    }

    fn machine(&self, object: &Object) -> Machine {
        let state = match object.is_deleting() {
            true => MachineState::Changing("Deleting".into()),
            false => MachineState::Running,
        };
        Machine {
            location: object
                .spec
                .failure_domain
                .as_deref()
                .map(|it| self.client.scrub(it)),
            created_at: time(&object.metadata.creation_timestamp),
            cannot_stop: Some(NO_POWER.into()),
            node_name: object.node_name().map(Into::into),
            ..Machine::bare(&object.spec.provider_id, &object.metadata.name, state)
        }
    }
}

#[async_trait]
impl Provider for ClusterApi {
    async fn check(&self) -> Result<()> {
        self.page(self.spec.namespace.as_deref(), "1", "")
            .await
            .map(drop)
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        Ok(self.find(provider_id).await?.map(|it| self.machine(&it)))
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        let machines = self.machines(self.spec.namespace.as_deref()).await?;
        let named = machines.iter().filter(|it| {
            it.node_name()
                .is_some_and(|own| name::could_be(node_name, own))
        });
        Ok(named.map(|it| self.machine(it)).collect())
    }

    async fn power(&self, _provider_id: &str, _action: PowerAction) -> Result<()> {
        Err(Error::new(ErrorKind::Rejected, NO_POWER))
    }

    async fn power_history(&self, _provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        Ok(None)
    }

    async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        let Some(machine) = self.find(provider_id).await? else {
            return Ok(Vec::new());
        };
        let clauses = [
            (
                machine.owner().is_none(),
                "it belongs to no MachineDeployment, MachineSet or KubeadmControlPlane",
            ),
            (machine.is_paused(), "Cluster API is paused for it"),
            (
                machine.has_health_check() && !machine.is_annotated(SKIP_REMEDIATION),
                "a MachineHealthCheck may replace it first, whatever data it holds",
            ),
        ];
        Ok(clauses
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1.into())
            .collect())
    }

    async fn suspend_auto_healing(&self, provider_id: &str, on: bool) -> Result<()> {
        let Some(machine) = self.find(provider_id).await? else {
            return Ok(());
        };
        let purpose = format!(
            "have health checks {} Machine {}",
            if on { "skip" } else { "resume for" },
            machine.shown()
        );
        if on && (machine.is_deleting() || machine.awaits_remediation()) {
            return Err(self.client.operation(&purpose).error(
                ErrorKind::Unavailable,
                "Cluster API is already replacing it",
            ));
        }
        let is_due = if on {
            !machine.is_annotated(SKIP_REMEDIATION)
        } else {
            machine.is_annotated(keys::SKIPS_REMEDIATION)
        };
        if !is_due {
            return Ok(());
        }
        let annotations =
            [SKIP_REMEDIATION, keys::SKIPS_REMEDIATION].map(|it| (it, on.then_some("true")));
        self.annotate(&purpose, &machine, annotations.into_iter())
            .await
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle::Group(self)
    }
}
