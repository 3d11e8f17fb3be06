//! A provider that launches single machines, or one whose group does.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use noderepair_api::{ProviderKind, ProviderSpec};
use noderepair_cloud::{
    Error, ErrorKind, Group, Grouper, LaunchRequest, Launcher, Lifecycle, Machine, PowerAction,
    PowerRecord, Provider, Result,
};
use noderepair_provisioning::Providers;

use super::{Kind, Model};
use crate::scenario::Lie;
use crate::world::World;
use crate::world::promises::Effect;

struct Cloud {
    model: Model,
    kind: ProviderKind,
}

#[async_trait]
impl Providers for Model {
    async fn get(&self, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(Cloud {
            model: self.clone(),
            kind: spec.kind(),
        }))
    }
}

impl Cloud {
    async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&World) -> T + Send + 'static,
    ) -> Result<T> {
        let ask = |world: &mut World| {
            world.caller.has_read_unwatched = true;
            world.ask(read)
        };
        self.model.send(Kind::Read, ask).await
    }

    /// A machine that the credentials cannot see is left alone.
    async fn change(
        &self,
        id: &str,
        change: impl FnOnce(&mut World, usize) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let id = id.to_owned();
        let call = move |world: &mut World| match world.visible(&id) {
            Some(host) => change(world, host),
            None => world.call(|_| ()),
        };
        self.model.send(Kind::Effect, call).await
    }

    async fn terminate(&self, id: &str) -> Result<()> {
        let delete = |world: &mut World, host| {
            world.check_effect(Effect::DeleteMachine(host));
            world.call(|world| {
                world.check_deletion(host);
                world.delete_host(host);
            })
        };
        self.change(id, delete).await
    }
}

#[async_trait]
impl Provider for Cloud {
    async fn check(&self) -> Result<()> {
        self.ask(|_| ()).await
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let id = provider_id.to_owned();
        self.ask(move |world| world.describe(&id)).await
    }

    async fn named(&self, _: &str) -> Result<Vec<Machine>> {
        self.model.unmodelled("a Node with no provider ID").await
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        let power = move |world: &mut World, host| {
            let effect = world.caller.power_effect(host, action);
            world.check_effect(effect);
            let result = world.call(|world| {
                world.check_power(host, effect);
                world.power(host, action);
            });
            if world.lies(Lie::RefusalsLookAccepted) {
                Ok(())
            } else {
                result
            }
        };
        self.change(provider_id, power).await
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        let id = provider_id.to_owned();
        let read = move |world: &World| {
            let host = &world.hosts[world.visible(&id)?];
            Some(world.scenario.power_history.then(|| host.history.clone()))
        };
        let history = self.ask(read).await?;
        history.ok_or_else(|| Error::new(ErrorKind::Unavailable, "no such machine"))
    }

    async fn suspend_auto_healing(&self, provider_id: &str, on: bool) -> Result<()> {
        let id = provider_id.to_owned();
        let call = move |world: &mut World| world.call(|world| world.suspend_healing(id, on));
        self.model.send(Kind::Effect, call).await
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        match self.kind {
            ProviderKind::Direct => Lifecycle::Direct(self),
            ProviderKind::Group => Lifecycle::Group(self),
            ProviderKind::PowerOnly => Lifecycle::PowerOnly,
        }
    }
}

#[async_trait]
impl Launcher for Cloud {
    async fn launch(&self, request: &LaunchRequest) -> Result<Machine> {
        let request = request.clone();
        let launch = move |world: &mut World| {
            world.check_launch(&request);
            // Hetzner refuses a name that is taken, and its client then returns the holder.
            let mut hosts = world.hosts.iter();
            let holder = hosts.position(|it| it.name == request.name && it.exists());
            let zone = request.location.unwrap_or_default();
            let host =
                holder.unwrap_or_else(|| world.add_host(&request.name, &zone, request.labels));
            world.machine(host)
        };
        self.model
            .send(Kind::Effect, |world| world.call(launch))
            .await
    }

    async fn list(&self, labels: &BTreeMap<String, String>) -> Result<Vec<Machine>> {
        let labels = labels.clone();
        let read = move |world: &World| {
            let mut machines = world.launched_machines();
            machines.retain(|it| {
                labels
                    .iter()
                    .all(|(key, value)| it.labels.get(key) == Some(value))
            });
            machines
        };
        self.ask(read).await
    }

    async fn delete(&self, provider_id: &str) -> Result<()> {
        self.terminate(provider_id).await
    }
}

#[async_trait]
impl Grouper for Cloud {
    async fn group_of(&self, provider_id: &str) -> Result<Option<Group>> {
        let group = self.ask(World::describe_group).await?;
        Ok(group.filter(|it| it.members.iter().any(|member| member == provider_id)))
    }

    async fn group(&self, _: &str) -> Result<Group> {
        let group = self.ask(World::describe_group).await?;
        group.ok_or_else(|| Error::new(ErrorKind::Unavailable, "no such group"))
    }

    async fn remove(&self, _: &Group, provider_id: &str, shrink: bool) -> Result<()> {
        let id = provider_id.to_owned();
        let call =
            move |world: &mut World| match world.call(|world| world.leave_group(&id, shrink))? {
                true => Ok(()),
                false => Err(Error::new(
                    ErrorKind::Rejected,
                    "the machine is not in the group",
                )),
            };
        self.model.send(Kind::Effect, call).await
    }

    async fn resize(&self, _: &Group, desired: u32) -> Result<()> {
        let call = move |world: &mut World| world.call(|world| world.resize_group(desired));
        self.model.send(Kind::Effect, call).await
    }

    async fn delete(&self, provider_id: &str) -> Result<()> {
        self.terminate(provider_id).await
    }
}
