//! Watches that trail the world, go silent and break, and feed the real caches.

use std::sync::Arc;

use chrono::TimeDelta;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use noderepair_api::{NodeRepair, Time};
use noderepair_runtime::{ApiError, Cluster, Pause, Salvaged, Update};

use crate::backends::{Model, shown};
use crate::scenario::Lie;
use crate::world::{Event, NODES, Object, PAUSES, REPAIRS, SETS, WATCHES, World, seconds};

/// How far each watch trails at best. They differ, so that changes arrive out of order.
const LAG_MILLIS: [i64; WATCHES] = [40, 15, 80, 60];
/// The default of `--watch-period`, and its margin.
const SILENCE_NOTICED_SECONDS: i64 = 35;

#[derive(Default)]
pub struct Watches {
    each: [Watch; WATCHES],
    pods_version: u64,
}

#[derive(Default)]
struct Watch {
    /// How many events it has delivered. `None` until it has listed.
    position: Option<usize>,
    silent_until: Time,
    /// When the operator will notice the silence.
    lost_at: Option<Time>,
}

impl Watches {
    pub fn silence(&mut self, index: usize, now: Time, until: Time) {
        let watch = &mut self.each[index];
        watch.silent_until = until;
        watch.lost_at = Some(now + seconds(SILENCE_NOTICED_SECONDS)).filter(|it| *it < until);
    }

    fn delivery(&self, index: usize, world: &World) -> Option<Time> {
        let watch = &self.each[index];
        let event = world.events[index].get(watch.position?)?;
        Some(
            watch
                .silent_until
                .max(event.at + TimeDelta::milliseconds(LAG_MILLIS[index])),
        )
    }

    pub(super) fn next_delivery(&self, world: &World) -> Option<Time> {
        let losses = self.each.iter().filter_map(|watch| watch.lost_at);
        (0..WATCHES)
            .filter_map(|it| self.delivery(it, world))
            .chain(losses)
            .min()
    }

    pub(super) fn deliver(&mut self, cluster: &Cluster, model: &Model, world: &World) {
        let (now, api_is_up) = (world.now, world.api_is_up());
        if std::mem::take(&mut model.state().wants_node_list) {
            self.each[NODES].lost_at = Some(now);
        }
        for index in 0..WATCHES {
            let watch = &mut self.each[index];
            let is_lost = !api_is_up || watch.lost_at.is_some_and(|it| it <= now);
            if is_lost && std::mem::take(watch).position.is_some() {
                lose(index, cluster);
            }
            if api_is_up && watch.position.is_none() {
                watch.position = Some(world.events[index].len());
                list(index, cluster, world);
            }
            while self.delivery(index, world).is_some_and(|time| time <= now) {
                let position = self.each[index].position.get_or_insert_default();
                report(&world.events[index][*position], cluster, world);
                *position += 1;
            }
        }
        if std::mem::replace(&mut self.pods_version, world.pods_version) != world.pods_version {
            let watches = &mut model.state().pod_watches;
            watches.retain(|watch| watch.upgrade().map(|wake| wake()).is_some());
        }
    }
}

fn lose(index: usize, cluster: &Cluster) {
    let error = ApiError::new("the watch has broken");
    match index {
        NODES => cluster.on_nodes(Update::Lost(error)),
        SETS => cluster.on_sets(Update::Lost(error)),
        REPAIRS => cluster.on_repairs(Update::Lost(error)),
        _ => cluster.on_pause(Update::Lost(error)),
    }
}

fn list(index: usize, cluster: &Cluster, world: &World) {
    let version = world.revision();
    match index {
        NODES => cluster.on_nodes(Update::Listed(
            world.nodes.values().cloned().collect(),
            version,
        )),
        SETS => {
            let set = world
                .listed_set()
                .map(|it| DeserializeGuard(Ok(shown(it, world))));
            cluster.on_sets(Update::Listed(Vec::from_iter(set), version));
        }
        PAUSES => cluster.on_pause(Update::Listed(
            Vec::from_iter(world.listed_pause()),
            version,
        )),
        _ => {
            let repairs = world.repairs.values().map(|it| parsed(it, world));
            cluster.on_repairs(Update::Listed(repairs.collect(), version));
        }
    }
}

fn report(event: &Event, cluster: &Cluster, world: &World) {
    fn update<T>(event: &Event, object: T) -> Update<T> {
        if event.deleted {
            Update::Deleted(object)
        } else {
            Update::Changed(object)
        }
    }
    match &event.object {
        Object::Node(node) => cluster.on_nodes(update(event, (**node).clone())),
        Object::Set(_) if event.deleted && world.lies(Lie::DeletedSetLingers) => {}
        Object::Set(set) => cluster.on_sets(update(event, DeserializeGuard(Ok(shown(set, world))))),
        Object::Repair(repair) => cluster.on_repairs(update(event, parsed(repair, world))),
        Object::Pause if world.lies(Lie::ClusterPauseIsHidden) => {}
        Object::Pause => cluster.on_pause(update(event, Pause::default())),
    }
}

fn parsed(repair: &Arc<NodeRepair>, world: &World) -> Salvaged {
    let mut repair = (**repair).clone();
    if world.lies(Lie::RivalsAreHidden) && repair.is_acting() {
        repair.status = None;
    }
    Salvaged {
        version: repair.resource_version().unwrap_or_default(),
        repair,
    }
}
