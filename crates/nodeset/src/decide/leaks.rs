//! Machines that carry the set's labels, but that nothing accounts for.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{
    Launch, Leak, LeakPolicy, LocalVolumePolicy, ProviderKind, Reason, Target, Time, Trigger, keys,
    same_machine,
};
use noderepair_cloud::Machine;
use noderepair_fleet::{Fleet, NodeView, Wait};
use noderepair_provisioning::deletion::Deletion;
use noderepair_provisioning::launch;
use noderepair_runtime::{Cluster, Next, known};

use super::planner::BATCH;
use super::{Flow, Query, Set};

fn node_of<'a>(fleet: &'a Fleet, machine: &Machine) -> Option<&'a NodeView> {
    let mut by_id = fleet.nodes_of_machine(&machine.provider_id);
    by_id
        .next()
        .or(fleet.node(&machine.name))
        .map(AsRef::as_ref)
}

/// Whether the machine has a Node that a launch has claimed, and so is neither leaked nor lost.
pub fn is_claimed(fleet: &Fleet, machine: &Machine) -> bool {
    node_of(fleet, machine).is_some_and(|node| node.annotation(keys::LAUNCH).is_some())
}

impl<'a> Set<'a> {
    pub(super) fn scan(&self, fresh: bool) -> Flow<&'a [Machine]> {
        let machines = self
            .facts
            .machines
            .as_ref()
            .filter(|_| self.facts.fresh_machines || !fresh);
        known(machines, Query::Machines { fresh }).map_continue(|machines| machines.as_slice())
    }

    fn node_of(&self, machine: &Machine) -> Option<&'a NodeView> {
        node_of(self.world.fleet, machine)
    }

    /// Whether a launch or repair is, or was when the scan was made, responsible for the machine.
    fn is_accounted_for(&self, machine: &Machine) -> bool {
        let token = machine.labels.get(keys::LAUNCH);
        let launched = |launch: &Launch| {
            launch.in_flight()
                && (Some(&launch.token) == token || launch.provider_id == machine.provider_id)
        };
        self.status.launches.iter().any(launched)
            || self
                .world
                .state
                .vanished()
                .any(|target| target.provider_id == machine.provider_id)
            || self.repairs.iter().any(|repair| {
                let holds = !repair.phase().is_final() || repair.state().machine_kept().is_some();
                holds
                    && (repair.state().target.provider_id == machine.provider_id
                        || repair.launches().iter().any(launched))
            })
    }

    pub(super) fn find_leaks(&mut self) -> Flow {
        let spec = &self.object.spec;
        if spec.provider.as_ref().is_none_or(|provider| {
            provider.kind() != ProviderKind::Direct || !provider.can_launch()
        }) {
            (self.status.leaks, self.status.leaked_machines) = (Vec::new(), 0);
            return Continue(());
        }
        if self.world.flaw.is_some() {
            return Continue(());
        }
        let strays: Vec<_> = self
            .scan(false)?
            .iter()
            .filter(|machine| !self.is_accounted_for(machine))
            .collect();
        let leaked: Vec<_> = strays
            .iter()
            .filter(|machine| self.node_of(machine).is_none())
            .collect();
        let listed = |machine: &Machine| {
            self.status
                .leaks
                .iter()
                .find(|leak| leak.provider_id == machine.provider_id)
                .cloned()
        };
        if leaked.len() > self.status.leaked_machines as usize
            || leaked
                .iter()
                .take(BATCH)
                .any(|machine| listed(machine).is_none())
        {
            // An old scan still lists the machines that repairs have deleted since.
            self.scan(true)?;
            self.confirm()?;
        }
        let leak = |machine: &Machine| Leak {
            name: machine.name.clone(),
            provider_id: machine.provider_id.clone(),
            node_names: Vec::new(),
            since: self.now,
            kept: String::new(),
        };
        self.status.leaks = leaked
            .iter()
            .take(BATCH)
            .map(|machine| self.with_history(listed(machine).unwrap_or_else(|| leak(machine))))
            .collect();
        self.status.leaked_machines = u32::try_from(leaked.len()).unwrap_or(u32::MAX);

        // Recording it again would ask for the same removal again, at every scan.
        let was_spared = |node: &NodeView| {
            self.repairs.iter().any(|repair| {
                repair.spec.trigger == Trigger::ScaleDown
                    && repair.phase().is_final()
                    && repair.node_uid() == node.uid
            })
        };
        let unclaimed = |machine: &&&Machine| {
            self.node_of(machine).is_some_and(|node| {
                node.annotation(keys::LAUNCH).is_none()
                    && node.hold().is_none()
                    && !was_spared(node)
            })
        };
        match (strays.iter().find(unclaimed), &spec.template) {
            // Its launch was lost with the set's status, or its Node was deleted, and it has registered since.
            (Some(machine), Some(_))
                if self.is_active()
                    && !self.status.launches.iter().any(|launch| {
                        launch.provider_id == machine.provider_id && !self.has_lost_node(launch)
                    }) =>
            {
                self.confirm()?;
                self.status
                    .launches
                    .retain(|it| it.provider_id != machine.provider_id);
                self.status.launches.push(Launch {
                    running: true,
                    ..self.record_of(machine)
                });
                Break(Next::Store)
            }
            _ => Continue(()),
        }
    }

    /// Whether the launch has ended, and the Node that it knew is not the one that its machine has now.
    fn has_lost_node(&self, launch: &Launch) -> bool {
        let node = self.world.fleet.node_of_launch(launch);
        !launch.in_flight()
            && !launch.has_join_token
            && node.is_some_and(|node| node.uid != launch.node_uid)
    }

    /// Adds what launches, repairs and the cache remember of a machine, which the leak may outlast.
    fn with_history(&self, mut leak: Leak) -> Leak {
        let is_it = |id: &str| same_machine(id, &leak.provider_id);
        let launches = self
            .repairs
            .iter()
            .flat_map(|it| it.launches())
            .chain(&self.status.launches);
        let launches = launches.filter(|launch| is_it(&launch.provider_id));
        let targets = self.repairs.iter().map(|it| &it.state().target);
        let names = (launches
            .flat_map(|launch| &launch.node_names)
            .map(String::as_str))
        .chain(
            targets
                .filter(|it| is_it(&it.provider_id))
                .flat_map(Target::names),
        )
        .chain(self.world.fleet.former_names(&leak.provider_id));
        let mut names: Vec<_> = names
            .filter(|it| *it != leak.name)
            .map(String::from)
            .collect();
        names.append(&mut leak.node_names);
        names.sort();
        names.dedup();
        Leak {
            node_names: names,
            ..leak
        }
    }

    /// After a restore without status, a machine on its way in looks like a leak. Each has until
    /// its deadline here to register, before another is launched in its place.
    pub(super) fn lost_launches(&self) -> Flow<Vec<(&str, Time)>> {
        let machines = self.scan(false)?;
        let launched = |leak: &&Leak| {
            machines.iter().any(|machine| {
                machine.provider_id == leak.provider_id && machine.labels.contains_key(keys::LAUNCH)
            })
        };
        let leaks = self.status.leaks.iter().filter(launched);
        Continue(
            leaks
                .map(|leak| {
                    (
                        leak.name.as_str(),
                        leak.since + self.object.spec.repair.join_timeout,
                    )
                })
                .filter(|(_, deadline)| self.now < *deadline)
                .collect(),
        )
    }

    fn record_of(&self, machine: &Machine) -> Launch {
        let mut launch = launch::recover(self.object, machine);
        // Records are told apart by their tokens, which a stray machine may lack or share.
        let mut records = self.status.launches.iter();
        if launch.token.is_empty() || records.any(|it| it.token == launch.token) {
            launch.token.clone_from(&machine.provider_id);
        }
        launch
    }

    /// A leak leaves the way an unwanted launch does, which looks for its Node and its etcd member once more.
    pub(super) fn delete_leaks(&mut self) -> Flow {
        // A repair that cannot be read may have launched any of them.
        let is_unidentified = self
            .repairs
            .iter()
            .any(|it| Cluster::is_stand_in(it) && !it.phase().is_final());
        if self.object.spec.leaked_machines != LeakPolicy::Delete
            || self.world.flaw.is_some()
            || is_unidentified
        {
            return Continue(());
        }
        let mut next = None;
        for index in 0..self.status.leaks.len() {
            let Leak {
                provider_id,
                node_names,
                since,
                kept,
                ..
            } = self.status.leaks[index].clone();
            let due =
                self.world
                    .fleet
                    .deadline(self.name, since, self.object.spec.repair.join_timeout);
            if self.now < due {
                next = Some(due).into_iter().chain(next).min();
                continue;
            }
            if !kept.is_empty() && !self.facts.fresh_machines {
                continue;
            }
            if let Some(circuit_breaker) = self.world.state.circuit_breaker(self.now) {
                return Break(circuit_breaker.into());
            }
            let machines = self.scan(true)?;
            self.confirm()?;
            let Some(machine) = machines.iter().find(|it| it.provider_id == provider_id) else {
                continue;
            };
            let deletion = Deletion {
                machine,
                names: &node_names,
                retiring: None,
                local_volumes: LocalVolumePolicy::Keep,
            };
            let verdict = deletion.check(self.world.fleet, &self.facts.contents);
            match verdict.map_break(|next| next.map(Query::Contents, |never| match never {}))? {
                Some(why) => self.status.leaks[index].kept = why,
                None => {
                    self.status
                        .launches
                        .retain(|it| it.in_flight() || it.provider_id != provider_id);
                    self.status.launches.push(Launch {
                        unwanted: true,
                        message: "it belonged to no Node, launch or repair".into(),
                        node_names,
                        ..self.record_of(machine)
                    });
                    return Break(Next::Store);
                }
            }
        }
        next.map_or(Continue(()), |due| {
            Break(
                Wait::progress(Reason::RemovingSurplus, "", "")
                    .until(due)
                    .into(),
            )
        })
    }
}
