//! Keeping each Node's record of its planned work.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Step, Time};
use noderepair_fleet::maintenance::{Reboot, RebootRecord, Record, Standing};
use noderepair_fleet::{NodeView, Wait};
use noderepair_runtime::{Next, unless};
use serde_json::json;

use crate::decide::members::AT_ONCE;
use crate::decide::{Action, Flow, Set};

impl Set<'_> {
    /// Settles which nodes a new value of `maintenance.reboot` is for, even while nothing may be done.
    pub(in crate::decide) fn note_reboot_request(&mut self) -> Flow {
        let value = &self.spec.maintenance.reboot;
        if self.status.maintenance.reboot == *value {
            return Continue(());
        }
        let mut requested_at = None;
        if !value.is_empty() {
            self.confirm()?;
            // A set that was restored without its status finds the time on its Nodes.
            let records = self.state.nodes().filter_map(|it| Record::of(it).reboot);
            let earlier = records
                .filter(|it| it.value == *value)
                .map(|it| it.requested_at);
            requested_at = earlier.min().or(Some(self.now));
        }
        let status = &mut self.status.maintenance;
        (status.reboot, status.requested_at) = (value.clone(), requested_at);
        Break(Next::Store)
    }

    pub(in crate::decide) fn record_work(&mut self) -> Flow {
        let patch = |(node, standing): (&NodeView, &Standing)| {
            let record = self.new_record(node, standing)?;
            let text = (record != Record::default()).then(|| json!(record).to_string());
            Some((node.clone(), text))
        };
        let patches: Vec<_> = self
            .state
            .maintenance()
            .filter_map(patch)
            .take(AT_ONCE)
            .collect();
        if !patches.is_empty() {
            return self.facts.tried.act(Action::RecordWork(patches));
        }
        let times = self.state.maintenance().flat_map(|(node, standing)| {
            standing
                .cleared
                .iter()
                .filter_map(|it| self.forgotten_at(node, it))
        });
        unless(
            times
                .filter(|it| self.now < *it)
                .min()
                .map(|it| Wait::silent().until(it)),
        )
    }

    pub(super) fn lacks_record(&self, node: &NodeView) -> bool {
        let standing = Standing::of(&self.spec.maintenance, node);
        let is_noted = self.status.maintenance.reboot == self.spec.maintenance.reboot;
        !is_noted || self.new_record(node, &standing).is_some()
    }

    /// Whatever sets a condition may reset it for a moment after each boot, which is no new request.
    fn forgotten_at(&self, node: &NodeView, type_: &str) -> Option<Time> {
        let since = self
            .fleet
            .changed_at(node, type_)
            .max(self.fleet.ready_changed_at(node));
        Some(since.filter(|_| node.is_ready())? + self.spec.health.stable_for)
    }

    /// What the Node's record should be, if it is not.
    fn new_record(&self, node: &NodeView, standing: &Standing) -> Option<Record> {
        let (policy, status) = (&self.spec.maintenance, &self.status.maintenance);
        if self.fleet.contested().contains(&node.name) {
            return None;
        }
        let is_plain = standing.due.is_empty() && standing.cleared.is_empty();
        if is_plain && standing.reboot != Reboot::Unrecorded {
            return None;
        }
        let stored = Record::of(node);
        let mut record = stored.clone();
        if let (Reboot::Unrecorded, Some(requested_at)) = (standing.reboot, status.requested_at)
            && status.reboot == policy.reboot
        {
            let is_owed = self.is_owed_reboot(node, standing);
            record.reboot = Some(RebootRecord {
                value: policy.reboot.clone(),
                requested_at,
                boot_id: if is_owed {
                    node.boot_id.clone()
                } else {
                    String::new()
                },
            });
        }
        for rule in standing
            .due
            .iter()
            .filter_map(|it| policy.conditions.get(*it))
        {
            let is_drained = || {
                let mut open = self.own_maintenance().filter(|it| it.is_acting());
                open.any(|it| it.node_uid() == node.uid && it.has_drained_for_work())
            };
            let boot_id = match rule.steps.first() {
                Some(Step::Reboot | Step::PowerCycle) if !node.boot_id.is_empty() => {
                    node.boot_id.clone()
                }
                Some(Step::Drain) if is_drained() => String::new(),
                _ => continue,
            };
            record.conditions.insert(rule.type_.clone(), boot_id);
        }
        for type_ in &standing.cleared {
            if self
                .forgotten_at(node, type_)
                .is_some_and(|it| self.now >= it)
            {
                record.conditions.remove(type_);
            }
        }
        (record != stored).then_some(record)
    }
}
