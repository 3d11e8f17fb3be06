//! The reads and calls behind a launch, which repairs and sets share.

use noderepair_api::{Launch, keys};
use noderepair_cloud::Machine;
use noderepair_fleet::Wait;
use noderepair_machine::Failure;
use noderepair_machine::deletion::Contents;
use noderepair_machine::launch::{self, Action, Facts, Query};

use super::Operator;
use crate::scenario::SET;
use crate::world::World;

pub fn sees_any(world: &World, ids: &[String]) -> bool {
    ids.iter().any(|id| world.visible(id).is_some())
}

pub fn contents(world: &mut World, operator: &mut Operator, name: &str) -> Result<Contents, Wait> {
    let contents = world.read(|world| Contents {
        volumes: world
            .volumes_of(name)
            .into_iter()
            .map(|it| it.name)
            .collect(),
        osds: Vec::new(),
        pods: world
            .pods_on(name)
            .iter()
            .map(|it| it.id.to_string())
            .collect(),
    });
    operator.confirm_current(world).and(contents)
}

pub fn observe(
    world: &mut World,
    operator: &mut Operator,
    query: &Query,
    launch: &Launch,
    facts: &mut Facts,
) {
    match query {
        Query::Machine if launch.provider_id.is_empty() => {
            let made = |it: &Machine| it.labels.get(keys::LAUNCH) == Some(&launch.token);
            facts.machine = Some(world.ask(|it| it.launched_machines().into_iter().find(made)));
        }
        Query::Machine => facts.machine = Some(world.ask(|it| it.describe(&launch.provider_id))),
        Query::Node => facts.node = Some(world.read(|it| it.nodes.get(&launch.name).cloned())),
        Query::Removal => {
            let phase = |it: &World| it.repairs.get(&launch.removed_by).map(|it| it.phase());
            facts.removal = Some(world.read(phase));
        }
        Query::Etcd => facts.etcd = Some(world.read(World::survey)),
        Query::Contents(name) => drop(
            facts
                .contents
                .insert(name.clone(), contents(world, operator, name)),
        ),
        Query::AnySeen(ids) => facts.any_seen = Some(world.ask(|it| sees_any(it, ids))),
        other => world.unmodelled(other),
    }
}

pub fn act(world: &mut World, by: &str, action: Action, launch: &mut Launch, facts: &mut Facts) {
    let what = match &action {
        Action::Adopt { .. } => "Adopt".into(),
        other => format!("{other:?}"),
    };
    world.log(format!("{by}: launch {} does {what}", launch.name));
    let result = perform(world, by, &action, launch);
    if let Err(failure) = &result {
        world.log(format!("{by}: {}", failure.wait.message));
    }
    launch::note(launch, facts, action, result, world.now);
}

fn perform(
    world: &mut World,
    by: &str,
    action: &Action,
    launch: &Launch,
) -> Result<Option<Machine>, Failure> {
    match action {
        Action::Create { location } => {
            return world.call(|world| {
                world.check_launch(launch);
                // Hetzner refuses a name that is taken, and its client then returns the holder.
                let mut hosts = world.hosts.iter();
                if let Some(holder) = hosts.find(|it| it.name == launch.name && it.exists()) {
                    return world.describe(&holder.id);
                }
                let labels = [
                    (keys::LAUNCH.into(), launch.token.clone()),
                    (keys::TEMPLATE.into(), launch.template.clone()),
                    (keys::REPLACES.into(), launch.replaces.clone()),
                ];
                let host = world.add_host(&launch.name, location, labels.into());
                world.describe(&world.hosts[host].id)
            });
        }
        Action::Adopt { node, patch } => world.write(|world| world.patch_node(node, patch))?,
        Action::RevokeJoinToken => world.write(World::touch)?,
        Action::Delete => world.call(|world| {
            if let Some(host) = world.visible(&launch.provider_id) {
                world.check_deletion(host);
                world.delete_host(host);
            }
        })?,
        Action::RemoveMember(id) => world.write(|world| world.remove_member(*id))?,
        Action::OpenRemoval => {
            let repair = launch::removal(launch, by, SET);
            world.write(|world| world.create_repair(repair))?;
        }
        other => world.unmodelled(other),
    }
    Ok(None)
}
