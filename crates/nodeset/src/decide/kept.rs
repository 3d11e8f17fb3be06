//! The machines that stay powered off for `cleanup.keepFailedFor`, and their deletion after it.
//!
//! The set keeps the list, since a repair may be deleted long before its machine is.

use std::ops::ControlFlow::Break;

use noderepair_api::{KeptMachine, Launch, NodeRepair, Reason, same_machine};
use noderepair_fleet::Wait;
use noderepair_runtime::{Next, unless};

use super::{Flow, Set};

impl Set<'_> {
    fn retirements_of(&self, machine: &KeptMachine) -> impl Iterator<Item = &NodeRepair> {
        let is_its = |it: &&NodeRepair| {
            it.state().committed()
                && same_machine(&it.state().target.provider_id, &machine.provider_id)
        };
        self.repairs.iter().map(AsRef::as_ref).filter(is_its)
    }

    /// A machine leaves the way an unwanted launch does, with the same check for Nodes and data.
    fn as_unwanted(&self, machine: &KeptMachine) -> Launch {
        Launch {
            name: machine.name.clone(),
            token: machine.provider_id.clone(),
            epoch: self.object.launch_epoch(),
            provider: machine.provider.clone().or(self.spec.provider.clone()),
            provider_id: machine.provider_id.clone(),
            node_names: machine
                .node_names
                .iter()
                .chain([&machine.name])
                .cloned()
                .collect(),
            unwanted: true,
            message: "its time under cleanup.keepFailedFor was over".into(),
            ..Launch::default()
        }
    }

    pub(super) fn list_kept_machines(&mut self) {
        let mut listed = std::mem::take(&mut self.status.kept_machines);
        for repair in self.repairs.iter().filter(|it| it.set_name() == self.name) {
            let (status, target) = (repair.state(), &repair.state().target);
            let is_retired = status.phase.is_final()
                || status
                    .attempts
                    .last()
                    .is_some_and(|it| it.cleanup.retired_at.is_some());
            // Once its repair has ended and its time is over, a machine that is not listed has been deleted.
            let until = status
                .kept_until()
                .filter(|it| is_retired && (self.now < *it || !status.phase.is_final()));
            if let Some(until) = until {
                listed.retain(|it| it.provider_id != target.provider_id || it.until >= until);
                if listed.iter().all(|it| it.provider_id != target.provider_id) {
                    let others = target.names().filter(|it| *it != target.node_name);
                    listed.push(KeptMachine {
                        name: target.node_name.clone(),
                        provider_id: target.provider_id.clone(),
                        provider: status.policy.as_ref().and_then(|it| it.provider.clone()),
                        node_names: others.map(Into::into).collect(),
                        until,
                    });
                }
            }
        }
        // Somebody has started it again, or another repair has settled its fate.
        let is_decided =
            |it: &NodeRepair| it.phase().is_final() && it.state().kept_until().is_none();
        listed.retain(|it| {
            self.fleet.node_of_launch(&self.as_unwanted(it)).is_none()
                && !self.retirements_of(it).any(is_decided)
        });
        listed.sort_by(|one, other| (one.until, &one.name).cmp(&(other.until, &other.name)));
        self.status.kept_machines = listed;
    }

    pub(super) fn delete_kept_machines(&mut self) -> Flow {
        let kept = &self.status.kept_machines;
        let is_due = |it: &KeptMachine| {
            it.until <= self.now && self.retirements_of(it).all(|it| it.phase().is_final())
        };
        let Some(index) = kept.iter().position(is_due) else {
            let next = kept.iter().map(|it| it.until).find(|it| self.now < *it);
            return unless(
                next.map(|due| Wait::progress(Reason::RemovingSurplus, "", "").until(due)),
            );
        };
        unless(self.state.circuit_breaker(self.now))?;
        self.confirm()?;
        let machine = self.status.kept_machines.remove(index);
        let launch = self.as_unwanted(&machine);
        self.status
            .launches
            .retain(|it| it.in_flight() || it.provider_id != launch.provider_id);
        self.status.launches.push(launch);
        Break(Next::Store)
    }
}
