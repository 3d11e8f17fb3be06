//! One pass over the set.

use std::sync::Arc;

use noderepair_api::{NodeSet, Reason};
use noderepair_fleet::Wait;
use noderepair_nodeset::decide::{Action, Decision, Facts, Query, Snapshot, decide, relabelling};
use noderepair_runtime::Next;
use rand::Rng;

use super::{Operator, Turn, caches, calls};
use crate::scenario::SET;
use crate::world::{World, seconds};

pub struct Pass {
    /// With the results of actions that have not been stored yet.
    set: NodeSet,
    stored: Arc<NodeSet>,
    facts: Facts,
    /// Decided on and stored, but not done yet.
    pub pending: Option<Action>,
}

fn again() -> Turn {
    Turn::Break(Some(Wait::progress(Reason::Progressing, "", "").poll()))
}

impl Pass {
    pub fn new(world: &World) -> Option<Box<Self>> {
        let stored = world.set.clone()?;
        Some(Box::new(Self {
            set: caches::shown(&stored, world),
            stored,
            facts: Facts::default(),
            pending: None,
        }))
    }

    pub fn turn(&mut self, operator: &mut Operator, world: &mut World) -> Turn {
        if let Some(action) = self.pending.take() {
            return self.act(action, operator, world);
        }
        operator.review(world.now);
        let modelled = operator.fleet.set(SET);
        let Some(state) = modelled.filter(|state| state.object.spec == self.set.spec) else {
            return Turn::Break(None);
        };
        let Decision { status, next } = decide(&Snapshot {
            set: &self.set,
            state,
            fleet: &operator.fleet,
            repairs: &operator.repairs,
            flaw: None,
            facts: &self.facts,
            now: world.now,
            entropy: world.rng.random(),
        });
        let next_review = state.next_review(world.now);
        if let Some(Next::Observe(query)) = next {
            self.observe(query, operator, world);
            return Turn::Continue(());
        }
        if noderepair_runtime::writes(next.as_ref(), Some(&status) != self.stored.status.as_ref()) {
            operator.confirm_lead()?;
        }
        self.set.status = Some(status);
        self.store(world)?;
        let wait = match next {
            Some(Next::Wait(wait)) => wait,
            None => Wait::progress(Reason::Converged, "", ""),
            Some(next) => {
                if let Next::Act(action) = next {
                    self.pending = Some(action);
                }
                return Turn::Continue(());
            }
        };
        let next_scan = operator.scan.as_ref().map(|(_, expires)| *expires);
        Turn::Break(Some(wait.until(next_scan).until(next_review)))
    }

    fn store(&mut self, world: &mut World) -> Turn {
        if self.set.status != self.stored.status {
            let update = NodeSet {
                status: self.set.status.clone(),
                ..(*self.stored).clone()
            };
            match world.write(|world| world.update_set(update)) {
                Ok(Some(stored)) => self.stored = Arc::new(stored),
                Ok(None) => return again(),
                Err(wait) => return Turn::Break(Some(wait)),
            }
        }
        Turn::Continue(())
    }

    fn observe(&mut self, query: Query, operator: &mut Operator, world: &mut World) {
        let facts = &mut self.facts;
        match query {
            Query::Confirmation => {
                let repairs = world.read(|world| world.repairs.values().cloned().collect());
                facts.repairs = Some(operator.confirm_current(world).and(repairs));
            }
            Query::Launchable => facts.launchable = Some(world.read(|_| ())),
            Query::WrittenVersion => facts.written_version = Some(Ok(None)),
            Query::Etcd => facts.etcd = Some(world.read(World::survey)),
            Query::Machines { fresh } => {
                let scan = operator.scan.take();
                let standing = scan.filter(|(_, expires)| !fresh && world.now < *expires);
                facts.fresh_machines = standing.is_none();
                let expires = world.now + seconds(300);
                let list = |world: &World| (Arc::new(world.launched_machines()), expires);
                let scan = standing.map_or_else(|| world.ask(list), Ok);
                operator.scan = scan.clone().ok();
                facts.machines = Some(scan.map(|(machines, _)| machines));
            }
            Query::Contents(name) => {
                let contents = calls::contents(world, operator, &name);
                facts.contents.insert(name, contents);
            }
            Query::Launch(token, query) => {
                if let Some(launch) = self.set.launches().iter().find(|it| it.token == token) {
                    calls::observe(
                        world,
                        operator,
                        &query,
                        launch,
                        facts.launches.entry(token).or_default(),
                    );
                }
            }
        }
    }

    fn act(&mut self, action: Action, operator: &Operator, world: &mut World) -> Turn {
        let version = |set: &NodeSet| set.metadata.resource_version.clone();
        let checked = world.ledger.sent_at.is_some();
        if !checked && world.set.as_deref().map(version) != Some(version(&self.stored)) {
            return again();
        }
        if let Action::Launch(token, action) = action {
            let mut launches = self.set.status.iter_mut().flat_map(|it| &mut it.launches);
            if let Some(launch) = launches.find(|launch| launch.token == token) {
                let facts = self.facts.launches.entry(token).or_default();
                calls::act(world, "set", action, launch, facts);
            }
        } else {
            let result = world.write(|world| match &action {
                Action::Open(repairs) => {
                    repairs
                        .iter()
                        .for_each(|it| world.create_repair(it.clone()));
                }
                Action::Withdraw(repairs) => {
                    repairs
                        .iter()
                        .for_each(|(it, why)| world.withdraw_repair(it, why));
                }
                Action::Relabel(nodes) => {
                    for (name, _) in nodes {
                        let node = world.nodes.get(name);
                        if let Some(patch) =
                            node.and_then(|it| relabelling(&self.set, &operator.fleet, it))
                        {
                            world.patch_node(name, &patch);
                        }
                    }
                }
                other => world.unmodelled(other),
            });
            self.facts.tried.note(action, result.err());
        }
        (self.facts.repairs, self.facts.etcd) = (None, None);
        self.facts.fresh_machines = false;
        Turn::Continue(())
    }
}
