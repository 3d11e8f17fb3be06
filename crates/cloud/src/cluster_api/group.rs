//! Replacing and removing through a Machine's owner.

use std::collections::BTreeSet;

use async_trait::async_trait;
use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::ClusterApi;
use super::client::{NOT_FOUND, Place};
use super::objects::{CONTROL_PLANE, Object, Owner};
use crate::http::found;
use crate::{ErrorKind, Group, Grouper, Result};

const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const ETCD_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
/// The node has had its drain. On a dead one, Cluster API's own would never end.
const SKIPS: [&str; 2] = [
    "machine.cluster.x-k8s.io/exclude-node-draining",
    "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach",
];

impl ClusterApi {
    /// The owner as it is now, and its Machines.
    async fn family(&self, id: &str) -> Result<(Owner, Object, Vec<Object>)> {
        let purpose = format!("read {id}");
        let owner = Owner::parse(id).ok_or_else(|| {
            self.client
                .operation(&purpose)
                .error(ErrorKind::Rejected, "that names no owner of Machines")
        })?;
        let place = Place {
            group: owner.kind.group,
            namespace: Some(&owner.namespace),
            path: &[owner.kind.plural, &owner.name],
        };
        let object = self
            .client
            .call(&purpose, Method::GET, place, "", None)
            .await?;
        let mut machines = self.machines(Some(&owner.namespace)).await?;
        machines.retain(|it| it.owner().as_ref() == Some(&owner));
        Ok((owner, object, machines))
    }
}

/// Whether Cluster API is at work on the group itself, or has been told to leave it alone.
fn is_busy(owner: &Object, machines: &[Object]) -> bool {
    let is_rolling = BTreeSet::from_iter(machines.iter().map(Object::controller)).len() > 1;
    let is_held = |it: &Object| it.is_deleting() || it.is_paused() || it.awaits_remediation();
    is_rolling
        || is_held(owner)
        || machines.iter().any(is_held)
        || owner
            .spec
            .replicas
            .is_some_and(|it| machines.len() > it as usize)
}

#[async_trait]
impl Grouper for ClusterApi {
    async fn group_of(&self, provider_id: &str) -> Result<Option<Group>> {
        match self.find(provider_id).await?.and_then(|it| it.owner()) {
            Some(owner) => self.group(&owner.id()).await.map(Some),
            None => Ok(None),
        }
    }

    async fn group(&self, id: &str) -> Result<Group> {
        let (owner, object, machines) = self.family(id).await?;
        let desired = object.spec.replicas.unwrap_or(1);
        let min = object
            .metadata
            .annotations
            .get(MIN_SIZE)
            .and_then(|it| it.parse().ok());
        let members = machines
            .iter()
            .filter(|it| !it.is_deleting() && !it.spec.provider_id.is_empty());
        Ok(Group {
            id: id.into(),
            desired,
            // A KubeadmControlPlane refuses an even size.
            min: if owner.kind == CONTROL_PLANE {
                desired
            } else {
                min.unwrap_or(0)
            },
            max: u32::MAX,
            members: members.map(|it| it.spec.provider_id.clone()).collect(),
            busy: is_busy(&object, &machines),
            failure: None,
        })
    }

    async fn collateral(&self, group: &Group, provider_id: &str) -> Result<Option<String>> {
        let (owner, object, machines) = self.family(&group.id).await?;
        let harm = |it: &Object| {
            match it.spec.provider_id == provider_id {
            true if it.is_paused() || object.is_paused() => Some(format!("Cluster API is paused for Machine {}, and would not replace it. Resume it.", it.shown())),
            true if it.awaits_remediation() => Some(format!("A MachineHealthCheck has marked Machine {}, which is left for its owner to replace.", it.shown())),
            true => (owner.kind == CONTROL_PLANE && !it.is_annotated(ETCD_HOOK)).then(|| format!("Machine {} lacks the hook by which its KubeadmControlPlane removes the etcd member of a deleted Machine. Upgrade Cluster API.", it.shown())),
            false => (it.is_annotated(DELETE_FIRST) && !it.is_deleting()).then(|| format!("Machine {} is annotated {DELETE_FIRST}, and might go in this one's place. Delete it, or take the annotation off.", it.shown())),
        }
        };
        Ok(machines
            .iter()
            .find_map(harm)
            .map(|it| self.client.scrub(&it)))
    }

    async fn remove(&self, group: &Group, provider_id: &str, shrink: bool) -> Result<()> {
        let (owner, object, machines) = self
            .family(&group.id)
            .await
            .map_err(crate::Error::without_effect)?;
        let Some(machine) = machines
            .iter()
            .find(|it| it.spec.provider_id == provider_id && !it.is_deleting())
        else {
            return Ok(());
        };
        let purpose = format!("delete Machine {}", machine.shown());
        // The owner picks what goes, and picks the marked Machine only while all else is at rest.
        if shrink && (object.spec.replicas != Some(group.desired) || is_busy(&object, &machines)) {
            return Err(self
                .client
                .operation(&purpose)
                .error(ErrorKind::Conflict, "its owner has changed meanwhile"));
        }
        let marks = SKIPS.into_iter().chain(shrink.then_some(DELETE_FIRST));
        self.annotate(&purpose, machine, marks.map(|it| (it, Some(""))))
            .await?;
        if shrink {
            let place = Place {
                group: owner.kind.group,
                namespace: Some(&owner.namespace),
                path: &[owner.kind.plural, &owner.name, "scale"],
            };
            let patch = json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "spec": {"replicas": group.desired.saturating_sub(1)}});
            let _: IgnoredAny = self
                .client
                .call(&purpose, Method::PATCH, place, "", Some(patch))
                .await?;
            return Ok(());
        }
        let options = json!({"preconditions": {"uid": machine.metadata.uid}});
        found(
            self.on_machine::<IgnoredAny>(&purpose, Method::DELETE, machine, options)
                .await,
            NOT_FOUND,
        )
        .map(drop)
    }
}
