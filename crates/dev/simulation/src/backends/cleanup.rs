//! etcd, Ceph, volumes and bootstrap tokens.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Preconditions;
use noderepair_api::{LocalVolume, Target, Template};
use noderepair_fleet::Wait;
use noderepair_provisioning::Calls;
use noderepair_provisioning::Failure;
use noderepair_provisioning::bootstrap::{Bootstrap, BootstrapError, Depth, Join, Release};
use noderepair_provisioning::evidence::{Archive, Subject};
use noderepair_runtime::{ApiError, Meta};
use noderepair_teardown::Leftovers;
use noderepair_teardown::ceph::{self, CephCluster, Daemon, Output, Rook};
use noderepair_teardown::etcd::{Etcd, MemberHealth, MemberList};
use noderepair_teardown::kubeadm::Pruned;
use noderepair_teardown::longhorn::{self, Longhorn};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::{Kind, Model};
use crate::world::World;
use crate::world::promises::Effect;

impl Model {
    /// A write to an object that the model does not keep.
    async fn touch(&self) -> Result<(), ApiError> {
        self.send(Kind::Effect, |world| world.write(World::touch))
            .await
    }
}

#[async_trait]
impl Etcd for Model {
    async fn member_health(&self) -> Result<MemberHealth, Wait> {
        let read = |world: &mut World| {
            (world.caller.read_etcd_at, world.caller.has_read_unwatched) = (world.now, true);
            world.member_health()
        };
        self.read(read).await.map_err(Wait::api_unavailable)
    }

    async fn remove(&self, _: &str, _: &MemberList, member: u64) -> Result<(), Wait> {
        let call = move |world: &mut World| {
            world.check_effect(Effect::RemoveMember(member));
            world.write(|world| world.remove_member(member))
        };
        self.send(Kind::Effect, call)
            .await
            .map_err(Wait::api_unavailable)
    }

    async fn move_leader(&self, _: &str, _: &MemberList, to: u64) -> Result<(), Wait> {
        let call = move |world: &mut World| world.write(|world| world.move_leader(to));
        self.send(Kind::Effect, call)
            .await
            .map_err(Wait::api_unavailable)
    }
}

#[async_trait]
impl Leftovers for Model {
    async fn local_volumes(&self, target: &Target) -> Result<Vec<LocalVolume>, ApiError> {
        let node = target.node_name.clone();
        self.read(move |world| world.volumes_of(&node)).await
    }

    async fn pinned_volumes(&self, _: &str) -> Result<Vec<String>, ApiError> {
        Ok(Vec::new())
    }

    async fn discard_claims(&self, _: &str, volumes: &[LocalVolume]) -> Result<(), ApiError> {
        let volumes = volumes.to_vec();
        let call = move |world: &mut World| {
            world.check_effect(Effect::DiscardClaims);
            world.write(|world| {
                for host in &mut world.hosts {
                    host.volume.take_if(|it| volumes.contains(it));
                }
            })
        };
        self.send(Kind::Effect, call).await
    }

    async fn deregister(&self, _: &str, _: &Target) -> Result<Pruned, ApiError> {
        self.touch().await.map(|()| Pruned::Done)
    }
}

#[async_trait]
impl Longhorn for Model {
    async fn host(&self, _: &str) -> Result<longhorn::Host, ApiError> {
        Ok(longhorn::Host::default())
    }

    async fn change(&self, _: &str, _: &longhorn::Action) -> Result<(), ApiError> {
        self.unmodelled("Longhorn").await
    }
}

#[async_trait]
impl Archive for Model {
    async fn save(&self, _: &Subject<'_>, _: &Calls<'_>) -> Result<(), ApiError> {
        self.touch().await
    }
}

#[async_trait]
impl Rook for Model {
    async fn daemons(&self) -> Result<Vec<Daemon>, ApiError> {
        self.read(|world| world.daemons()).await
    }

    async fn delete_deployment(
        &self,
        _: &str,
        _: &str,
        preconditions: Preconditions,
    ) -> Result<(), ApiError> {
        let uid = preconditions.uid.unwrap_or_default();
        self.send(Kind::Effect, move |world| {
            world.write(|world| world.delete_deployment(&uid))
        })
        .await
    }

    async fn objects(&self, _: &str, _: ceph::Kind) -> Result<Vec<Meta>, ApiError> {
        Ok(Vec::new())
    }

    async fn delete(&self, _: &str, _: ceph::Kind, _: &str, _: &str) -> Result<(), ApiError> {
        self.unmodelled("an OSD on a claim").await
    }

    async fn clusters(&self, _: &str) -> Result<Vec<CephCluster>, ApiError> {
        Ok(Vec::new())
    }

    async fn patch_cluster(&self, _: &str, _: &str, _: Value) -> Result<(), ApiError> {
        self.unmodelled("a CephCluster").await
    }

    async fn toolboxes(&self, _: &str) -> Result<Vec<Pod>, ApiError> {
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        Ok(Vec::from_iter(serde_json::from_value(ready).ok()))
    }

    async fn exec(&self, _: &Pod, mut arguments: Vec<String>) -> Result<Output, ApiError> {
        arguments.retain(|it| !it.starts_with("--"));
        let changes = arguments
            .iter()
            .any(|it| ["out", "purge", "rm"].contains(&it.as_str()));
        let run = move |world: &mut World| {
            world.caller.has_read_unwatched = true;
            world.ceph_command(&arguments)
        };
        if changes {
            self.send(Kind::Effect, |world| world.write(run)).await
        } else {
            self.read(run).await
        }
    }
}

fn unusable(error: ApiError) -> BootstrapError {
    BootstrapError::new(error.to_string())
}

#[async_trait]
impl Bootstrap for Model {
    async fn check(&self, _: &Template, _: Depth) -> Result<(), BootstrapError> {
        self.read(|_| ()).await.map_err(unusable)
    }

    async fn check_prerequisites(
        &self,
        _: &Template,
        _: &dyn Etcd,
        _: Option<Release>,
    ) -> Result<(), Failure> {
        Ok(())
    }

    async fn user_data(&self, _: &Template, _: &Join<'_>) -> Result<SecretString, BootstrapError> {
        self.touch().await.map(|()| "join".into()).map_err(unusable)
    }

    async fn revoke(&self, _: &str) -> Result<(), BootstrapError> {
        self.touch().await.map_err(unusable)
    }

    async fn written_version(&self) -> Result<Option<String>, BootstrapError> {
        Ok(None)
    }

    async fn set_version(&self, _: &str, _: &str) -> Result<(), BootstrapError> {
        self.unmodelled("kubeadm's version").await
    }
}
