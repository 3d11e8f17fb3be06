//! One pass over one repair. Storing the intent, acting and storing the result are separate turns.

use std::sync::Arc;

use noderepair_api::{NodeRepair, NodeRepairStatus, Phase, Reason, keys};
use noderepair_cloud::PowerAction;
use noderepair_drain::{Answer, Eviction, Workload};
use noderepair_fleet::Wait;
use noderepair_machine::Failure;
use noderepair_repair::decide::{
    Action, Decision, Facts, Query, Snapshot, decide, needs_finalizer, note,
};
use noderepair_runtime::Next;
use rand::Rng;

use super::{Key, Operator, Turn, caches, calls};
use crate::scenario::Lie;
use crate::world::{World, seconds};

pub fn is_open(repair: &NodeRepair) -> bool {
    crate::promises::holds_node(repair) || repair.metadata.finalizers.is_some()
}

pub struct Pass {
    stored: NodeRepair,
    /// With the results of actions that have not been stored yet.
    working: NodeRepair,
    facts: Facts,
    /// Decided on and stored, but not done yet.
    pub pending: Option<Action>,
}

impl Pass {
    pub fn new(world: &World, name: &str) -> Option<Box<Self>> {
        let stored = world.repair(name)?;
        Some(Box::new(Self {
            working: stored.clone(),
            stored,
            facts: Facts::default(),
            pending: None,
        }))
    }

    pub fn turn(&mut self, operator: &mut Operator, world: &mut World) -> Turn {
        if let Some(action) = self.pending.take() {
            self.act(action, operator, world);
            return Turn::Continue(());
        }
        let hidden = world.lies(Lie::RivalsAreHidden);
        let own_node = operator.own_node.as_deref();
        let Decision { status, next } = decide(&Snapshot {
            repair: &self.working,
            fleet: &operator.fleet,
            repairs: if hidden { &[] } else { &operator.repairs },
            facts: &self.facts,
            now: world.now,
            own_node: own_node.filter(|_| !world.lies(Lie::OwnNodeIsHidden)),
            entropy: world.rng.random(),
        });
        let key = Key::Repair(self.stored.name().into());
        if operator.admitting.take_if(|it| *it == key).is_some() {
            self.facts.repairs = None;
        }
        if let Some(Next::Observe(query)) = next {
            if query != Query::Repairs || *operator.admitting.get_or_insert(key.clone()) == key {
                self.observe(query, &status, operator, world);
            }
            return Turn::Continue(());
        }
        if noderepair_runtime::writes(next.as_ref(), status != *self.stored.state()) {
            operator.confirm_lead()?;
        }
        match (self.store(status, world), next) {
            (Err(wait), _) => return Turn::Break(Some(wait)),
            (Ok(true), Some(Next::Act(action))) => self.pending = Some(action),
            (Ok(true), Some(Next::Wait(wait))) => return self.end(Some(wait), operator),
            (Ok(true), None) => return self.end(None, operator),
            _ => {}
        }
        Turn::Continue(())
    }

    fn end(&self, wait: Option<Wait>, operator: &mut Operator) -> Turn {
        if self.facts.workload.is_none() || self.stored.phase() == Phase::Drained {
            operator.answers.remove(self.stored.name());
        }
        Turn::Break(wait)
    }

    /// Returns false if somebody changed the repair first, so that the decision must be made again.
    fn store(&mut self, status: NodeRepairStatus, world: &mut World) -> Result<bool, Wait> {
        let wanted = needs_finalizer(&status) && !world.lies(Lie::FinalizerIsLeftOut);
        let differs = *self.stored.state() != status;
        let written = (!wanted || self.write_metadata(world, true, &status)?)
            && (!differs || self.write(world, |it| it.status = Some(status.clone()))?)
            && self.write_metadata(world, wanted, &status)?;
        if written {
            self.working = self.stored.clone();
            return Ok(true);
        }
        let ours = |fresh: &NodeRepair| {
            fresh.metadata.uid == self.stored.metadata.uid && fresh.status == self.stored.status
        };
        let fresh = world.repair(self.stored.name()).filter(ours);
        self.stored = fresh.ok_or_else(|| Wait::api_unavailable("another writer came first"))?;
        self.working.metadata = self.stored.metadata.clone();
        Ok(false)
    }

    fn write_metadata(
        &mut self,
        world: &mut World,
        wanted: bool,
        status: &NodeRepairStatus,
    ) -> Result<bool, Wait> {
        let record = self.stored.new_record(status);
        if record.is_none() && self.stored.metadata.finalizers.is_some() == wanted {
            return Ok(true);
        }
        self.write(world, |it| {
            it.metadata.finalizers = wanted.then(|| vec![keys::FINALIZER.to_owned()]);
            let annotations = it.metadata.annotations.get_or_insert_default();
            annotations.extend(record.map(|record| (keys::RECORD.into(), record)));
        })
    }

    /// Returns false on a conflict.
    fn write(
        &mut self,
        world: &mut World,
        edit: impl FnOnce(&mut NodeRepair),
    ) -> Result<bool, Wait> {
        let mut update = self.stored.clone();
        edit(&mut update);
        let stored = world.write(|world| world.update_repair(update))?;
        Ok(stored.map(|stored| self.stored = stored).is_some())
    }

    fn observe(
        &mut self,
        query: Query,
        status: &NodeRepairStatus,
        operator: &mut Operator,
        world: &mut World,
    ) {
        let (facts, target) = (&mut self.facts, &status.target);
        let (name, node) = (self.stored.name(), self.stored.node_name());
        match query {
            Query::Node(name) => {
                let mut read = world.read(|world| world.nodes.get(&name).cloned());
                if let Ok(Some(read)) = &mut read
                    && name == node
                    && world.lies(Lie::NamesakesLookTheSame)
                {
                    read.uid = self.stored.node_uid().into();
                }
                facts.nodes.insert(name, read);
            }
            Query::Set(name) => {
                let lingering = operator.set.as_ref();
                let set = world.read(|world| {
                    let lingering = lingering.filter(|_| world.lies(Lie::DeletedSetLingers));
                    let set = world.set.as_ref().or(lingering)?;
                    Some(caches::shown(set, world))
                });
                facts.sets.insert(name, set);
            }
            Query::Repairs if world.lies(Lie::RivalsAreHidden) => facts.repairs = Some(Ok(vec![])),
            Query::Repairs => {
                facts.repairs = Some(world.read(|it| it.repairs.values().cloned().collect()));
            }
            Query::CacheCurrent => facts.cache_current = Some(operator.confirm_current(world)),
            Query::Kured => facts.kured = Some(Ok(Vec::new())),
            Query::Ceph(_) => facts.ceph = noderepair_cleanup::ceph::Facts::without_rook(),
            Query::Attached(_) => facts.attached = Some(Ok(Vec::new())),
            Query::Bootstrap => facts.bootstrap = Some(world.read(|_| ())),
            Query::Machine => {
                facts.machine = Some(world.ask(|it| it.describe(&target.provider_id)))
            }
            Query::AnySeen(ids) => facts.any_seen = Some(world.ask(|it| calls::sees_any(it, &ids))),
            Query::PowerHistory => {
                let history = world.ask(|world| {
                    let host = &world.hosts[world.visible(&target.provider_id)?];
                    Some(world.scenario.power_history.then(|| host.history.clone()))
                });
                let unseen = Wait::blocked(Reason::ProviderUnavailable, "", "no such machine");
                facts.power_history = Some(history.and_then(|it| it.ok_or(unseen.back_off())));
            }
            Query::Workload => {
                facts.workload = Some(Ok(Workload {
                    pods: world.pods_on(node),
                    budgets: vec![Arc::new(world.budget())],
                    answers: operator.answers.entry(name.into()).or_default().clone(),
                }));
            }
            Query::Pods => facts.pods = Some(world.read(|world| world.pods_on(node))),
            Query::LocalVolumes => facts.local_volumes = Some(world.read(|it| it.volumes_of(node))),
            Query::SetMachines => facts.set_machines = Some(world.ask(World::launched_machines)),
            Query::Contents(name) => {
                let contents = calls::contents(world, operator, &name);
                facts.contents.insert(name, contents);
            }
            Query::PinnedVolumes(place) => drop(facts.pinned_volumes.insert(place, Ok(Vec::new()))),
            Query::Etcd => facts.etcd = Some(world.read(World::survey)),
            Query::Launch(token, query) => {
                if let Some(launch) = status.launches.iter().find(|it| it.token == token) {
                    calls::observe(
                        world,
                        operator,
                        &query,
                        launch,
                        facts.launches.entry(token).or_default(),
                    );
                }
            }
            other => world.unmodelled(&other),
        }
    }

    fn act(&mut self, action: Action, operator: &mut Operator, world: &mut World) {
        let (by, status) = (
            self.stored.name(),
            self.working.status.get_or_insert_default(),
        );
        if let Action::Launch(token, action) = action {
            if let Some(launch) = status.launches.iter_mut().find(|it| it.token == token) {
                let facts = self.facts.launches.entry(token).or_default();
                calls::act(world, by, action, launch, facts);
            }
            return self.facts.forget_intent();
        }
        match &action {
            Action::PatchNode { name, what, .. } => world.log(format!("{by}: does {what} {name}")),
            Action::Evict(_) => world.log(format!("{by}: does Evict")),
            other => world.log(format!("{by}: does {other:?}")),
        }
        world.check_action(&self.stored, &action, operator.own_node.as_deref());
        let mut result = perform(&self.stored, &action, operator, world);
        if let Err(failure) = &result {
            world.log(format!("{by}: {}", failure.wait.message));
            if world.lies(Lie::RefusalsLookAccepted) {
                result = Ok(());
            }
        }
        note(status, &mut self.facts, action, result, world.now);
    }
}

fn perform(
    repair: &NodeRepair,
    action: &Action,
    operator: &mut Operator,
    world: &mut World,
) -> Result<(), Failure> {
    let target = &repair.state().target;
    let host = world.visible(&target.provider_id);
    let power = |world: &mut World, power: PowerAction| {
        world.call(|world| {
            if let Some(host) = host {
                world.check_power(repair, host, action);
                world.power(host, power);
            }
        })
    };
    match action {
        Action::PatchNode { name, patch, .. } => world.write(|it| it.patch_node(name, patch))?,
        Action::Evict(lanes) => {
            let answers = operator.answers.entry(repair.name().into()).or_default();
            for eviction in lanes.iter().flatten() {
                answers.note(&eviction.pod.uid, evict(eviction, world), world.now);
            }
        }
        Action::DeletePods(pods) => {
            world.write(|world| pods.iter().for_each(|pod| world.terminate(&pod.uid)))?;
        }
        Action::Release(pods) => {
            world.write(|world| pods.iter().for_each(|pod| world.force_delete(&pod.uid)))?;
        }
        Action::Restart(how) => power(world, *how)?,
        Action::PowerOff => power(world, PowerAction::Off)?,
        Action::PowerOn => power(world, PowerAction::On)?,
        Action::DeleteMachine => world.call(|world| {
            if let Some(host) = host {
                world.check_deletion(host);
                world.delete_host(host);
            }
        })?,
        Action::DiscardClaims => world.write(|world| {
            for host in &mut world.hosts {
                host.volume.take_if(|it| target.local_volumes.contains(it));
            }
        })?,
        Action::DeleteNode => world.write(|world| {
            let node = world.nodes.get(&target.node_name);
            if node.is_some_and(|node| node.uid == target.node_uid) {
                world.delete_node(&target.node_name);
            }
        })?,
        Action::HandOver => operator.wants_relief = true,
        Action::MoveLeader(heir) => world.write(|world| world.move_leader(*heir))?,
        Action::RemoveMember(id) => world.write(|world| world.remove_member(*id))?,
        Action::Deregister => world.write(World::touch)?,
        other => {
            world.unmodelled(other);
            return Err(Wait::stalled(Reason::StepUnsupported, "", "not modelled").into());
        }
    }
    Ok(())
}

fn evict(eviction: &Eviction, world: &mut World) -> Answer {
    match world.write(|world| world.evict(&eviction.pod.uid)) {
        Ok(true) => Answer::Accepted,
        refusal => Answer::Refused {
            circumstances: eviction.circumstances.clone(),
            message: "refused".into(),
            by_budget: refusal.is_ok(),
            retry_at: Some(world.now + seconds(5)),
        },
    }
}
