//! Machines that carry the set's labels, but that nothing accounts for.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{
    Launch, Leak, LeakPolicy, ProviderKind, ProviderSpec, Reason, Target, Time, Trigger, keys,
    same_machine,
};
use noderepair_cloud::Machine;
use noderepair_fleet::{Fleet, NodeView, Wait};
use noderepair_provisioning::deletion::check_nodeless;
use noderepair_provisioning::launch;
use noderepair_runtime::{Cluster, Next, known, unless};

use super::planner::BATCH;
use super::{Flow, Query, Set};

fn node_of<'a>(fleet: &'a Fleet, machine: &Machine) -> Option<&'a NodeView> {
    let by_id = fleet.nodes_of_machine(&machine.provider_id).next();
    by_id.or(fleet.node(&machine.name)).map(AsRef::as_ref)
}

/// Whether the machine has a Node that a launch has claimed, and so is neither leaked nor lost.
pub fn is_claimed(fleet: &Fleet, machine: &Machine) -> bool {
    node_of(fleet, machine).is_some_and(|node| node.annotation(keys::LAUNCH).is_some())
}

impl<'a> Set<'a> {
    pub(super) fn scan(&self, fresh: bool) -> Flow<&'a [Machine]> {
        let will_do = self.facts.fresh_machines || !fresh;
        let machines = self.facts.machines.as_ref().filter(|_| will_do);
        known(machines, Query::Machines { fresh }).map_continue(|machines| machines.as_slice())
    }

    fn node_of(&self, machine: &Machine) -> Option<&'a NodeView> {
        node_of(self.fleet, machine)
    }

    /// Whether a launch or repair is, or was when the scan was made, responsible for the machine.
    fn is_accounted_for(&self, machine: &Machine) -> bool {
        let token = machine.labels.get(keys::LAUNCH);
        let launched = |launch: &Launch| {
            launch.in_flight()
                && (Some(&launch.token) == token || launch.provider_id == machine.provider_id)
        };
        let is_it = |target: &Target| target.is_machine(&machine.provider_id);
        self.status.launches.iter().any(launched)
            || self.state.vanished().any(is_it)
            || self
                .status
                .kept_machines
                .iter()
                .any(|it| same_machine(&it.provider_id, &machine.provider_id))
            || self.repairs.iter().any(|repair| {
                let holds = !repair.phase().is_final()
                    || (repair.state().machine_kept().is_some()
                        && repair.state().kept_until().is_none());
                holds && (is_it(&repair.state().target) || repair.launches().iter().any(launched))
            })
    }

    pub(super) fn find_leaks(&mut self) -> Flow {
        let launches = |it: &ProviderSpec| it.kind() == ProviderKind::Direct && it.can_launch();
        if !self.spec.provider.as_ref().is_some_and(launches) {
            (self.status.leaks, self.status.leaked_machines) = (Vec::new(), 0);
            return Continue(());
        }
        if self.flaw.is_some() {
            return Continue(());
        }
        let mut strays = Vec::from_iter(self.scan(false)?);
        strays.retain(|machine| !self.is_accounted_for(machine));
        let mut leaked = strays.clone();
        leaked.retain(|machine| self.node_of(machine).is_none());
        let listed = |machine: &Machine| {
            let mut leaks = self.status.leaks.iter();
            leaks
                .find(|leak| leak.provider_id == machine.provider_id)
                .cloned()
        };
        if leaked.len() > self.status.leaked_machines as usize
            || leaked.iter().take(BATCH).any(|it| listed(it).is_none())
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
        self.recover_launch(&strays)
    }

    /// Records a stray machine that has registered since its launch was lost with the set's status,
    /// or since its Node was deleted.
    fn recover_launch(&mut self, strays: &[&Machine]) -> Flow {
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
        let Some(machine) = strays.iter().find(unclaimed) else {
            return Continue(());
        };
        let id = &machine.provider_id;
        let records_it = |launch: &Launch| launch.provider_id == *id && !self.has_lost_node(launch);
        let is_recorded = self.status.launches.iter().any(records_it);
        if self.spec.template.is_none() || !self.is_active() || is_recorded {
            return Continue(());
        }
        self.confirm()?;
        self.status.launches.retain(|it| it.provider_id != *id);
        self.status.launches.push(Launch {
            running: true,
            ..self.record_of(machine)
        });
        Break(Next::Store)
    }

    /// Whether the launch has ended, and the Node that it knew is not the one that its machine has now.
    fn has_lost_node(&self, launch: &Launch) -> bool {
        let node = self.fleet.node_of_launch(launch);
        !launch.in_flight()
            && !launch.has_join_data()
            && node.is_some_and(|node| node.uid != launch.node_uid)
    }

    /// Adds what launches, repairs and the cache remember of a machine, which the leak may outlast.
    fn with_history(&self, mut leak: Leak) -> Leak {
        let is_it = |id: &str| same_machine(id, &leak.provider_id);
        let by_repairs = self.repairs.iter().flat_map(|it| it.launches());
        let launches = by_repairs.chain(&self.status.launches);
        let launches = launches.filter(|launch| is_it(&launch.provider_id));
        let targets = self.repairs.iter().map(|it| &it.state().target);
        let targets = targets.filter(|it| is_it(&it.provider_id));
        let names = launches
            .flat_map(|launch| launch.node_names.iter().map(String::as_str))
            .chain(targets.flat_map(Target::names))
            .chain(self.fleet.former_names(&leak.provider_id))
            .filter(|it| *it != leak.name);
        leak.node_names.extend(names.map(String::from));
        leak.node_names.sort();
        leak.node_names.dedup();
        leak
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
        let timeout = self.spec.repair.join_timeout;
        let deadlines = leaks.map(|leak| (leak.name.as_str(), leak.since + timeout));
        Continue(deadlines.filter(|(_, due)| self.now < *due).collect())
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
        let mut repairs = self.repairs.iter();
        let is_unidentified = repairs.any(|it| Cluster::is_stand_in(it) && !it.phase().is_final());
        if self.spec.leaked_machines != LeakPolicy::Delete || self.flaw.is_some() || is_unidentified
        {
            return Continue(());
        }
        let mut next = None;
        for index in 0..self.status.leaks.len() {
            let leak = self.status.leaks[index].clone();
            let timeout = self.spec.repair.join_timeout;
            let due = self.fleet.deadline(self.name, leak.since, timeout);
            if self.now < due {
                next = Some(due).into_iter().chain(next).min();
                continue;
            }
            if !leak.kept.is_empty() && !self.facts.fresh_machines {
                continue;
            }
            unless(self.state.circuit_breaker(self.now))?;
            let machines = self.scan(true)?;
            self.confirm()?;
            let id = &leak.provider_id;
            let Some(machine) = machines.iter().find(|it| it.provider_id == *id) else {
                continue;
            };
            let (names, read) = (&leak.node_names, &self.facts.contents);
            if let Some(why) = check_nodeless(machine, names, self.fleet, read, Query::Contents)? {
                self.status.leaks[index].kept = why;
                continue;
            }
            let launches = &mut self.status.launches;
            launches.retain(|it| it.in_flight() || it.provider_id != *id);
            self.status.launches.push(Launch {
                unwanted: true,
                message: "it belonged to no Node, launch or repair".into(),
                node_names: leak.node_names,
                ..self.record_of(machine)
            });
            return Break(Next::Store);
        }
        unless(next.map(|due| Wait::progress(Reason::RemovingSurplus, "", "").until(due)))
    }
}
