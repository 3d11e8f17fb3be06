//! How far a set's planned work has come, and what it waits for.

use std::collections::BTreeSet;

use noderepair_api::conditions::{self, STALLED, some_of};
use noderepair_api::{MaintenanceStatus, Mode, Reason};
use noderepair_fleet::maintenance::{Reboot, Standing};
use noderepair_fleet::planned_work;
use noderepair_fleet::{Wait, window};

use crate::decide::Set;
use crate::decide::planner::BATCH;

impl Set<'_> {
    pub(in crate::decide) fn window(&self) -> window::State {
        window::state(&self.spec.maintenance.windows, self.now)
    }

    /// The status names the next window only while work waits for it, so an idle set needs no timer.
    pub(in crate::decide) fn next_window_change(&self) -> Option<Wait> {
        let until = (self.pending_nodes() > 0).then(|| self.window().until())?;
        Some(Wait::silent().until(until))
    }

    fn pending_nodes(&self) -> usize {
        let due = self
            .state
            .maintenance()
            .filter_map(|(node, it)| self.work(node, it));
        let open = self.own_maintenance().filter(|it| !it.state().is_over());
        let names = due
            .map(|it| it.node.name.as_str())
            .chain(open.map(|it| it.node_name()));
        names.collect::<BTreeSet<_>>().len()
    }

    pub(in crate::decide) fn maintenance_status(&self) -> MaintenanceStatus {
        let policy = &self.spec.maintenance;
        if !policy.asks_for_work() {
            return MaintenanceStatus::default();
        }
        let owed = self
            .state
            .maintenance()
            .filter(|(node, it)| self.is_owed_reboot(node, it))
            .count();
        // A new boot does not count until the node is healthy on it.
        let unproven = self.own_maintenance().filter(|repair| {
            let node = self
                .state
                .node(repair.node_name())
                .filter(|_| !repair.state().is_over());
            node.is_some_and(|node| {
                repair.state().started()
                    && !repair.has_drained_for_work()
                    && node.boot_id != repair.state().target.boot_id
                    && Standing::of(policy, node).reboot == Reboot::Done
            })
        });
        let (total, pending) = (self.state.rebooted() + owed, self.pending_nodes());
        let rebooted = self.state.rebooted().saturating_sub(unproven.count());
        let mut progress = match pending {
            _ if !policy.reboot.is_empty() && (rebooted < total || pending == 0) => {
                format!("{rebooted} of {total}")
            }
            0 => "none due".into(),
            _ => format!("{pending} due"),
        };
        let mut next_window = None;
        if let Some(failed) = planned_work::stopped_by(self.name, self.repairs) {
            progress += &format!(", stopped at {}", failed.node_name());
        } else if let (window::State::Closed { until, local }, 1..) = (self.window(), pending) {
            progress += &format!(", next window {local}");
            next_window = Some(until);
        }
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        MaintenanceStatus {
            progress,
            rebooted_nodes: count(rebooted),
            pending_nodes: count(pending),
            next_window,
            ..self.status.maintenance.clone()
        }
    }

    /// What the planned work is doing or waiting for; `None` if there is none.
    pub(in crate::decide) fn unfinished_work(&self) -> Option<Wait> {
        let status = &self.status.maintenance;
        if status.pending_nodes == 0 {
            return None;
        }
        if self.spec.mode == Mode::Observe {
            let message = format!(
                "{}. status.plan lists what Active mode would do.",
                status.progress
            );
            return Some(Wait::progress(Reason::Observing, "", message));
        }
        let open = self.open_maintenance();
        let stalled = open.iter().find_map(|repair| {
            let stall = conditions::find(&repair.state().conditions, STALLED)?;
            let (name, node) = (repair.name(), repair.node_name());
            let message = format!(
                "NodeRepair {name} of node {node} is stalled: {}",
                stall.message
            );
            Some(Wait::stalled(Reason::Maintaining, "", message))
        });
        let is_idle = open.iter().all(|it| !it.is_acting());
        let waits = itertools::chain!(
            planned_work::obstacle(self.state, self.repairs, self.now),
            stalled,
            self.fleet.paused(Some(self.object)),
            self.maintenance_waits
                .iter()
                .filter(|it| !it.is_silent())
                .cloned(),
            self.window().obstacle().filter(|_| is_idle),
        );
        let wait = waits.reduce(Wait::and).unwrap_or_else(|| {
            let message = match open.is_empty() {
                true => "The next repair is about to open.".into(),
                false => format!(
                    "Under way: {}.",
                    some_of(open.iter().map(|it| it.node_name()))
                ),
            };
            Wait::progress(Reason::Maintaining, "", message)
        });
        let message = format!("{}. {}", status.progress, wait.message);
        Some(Wait { message, ..wait })
    }

    /// The message for a set with no work left.
    pub(in crate::decide) fn nothing_due(&self) -> String {
        let rules = &self.spec.maintenance.conditions;
        let outlived = self.state.maintenance().filter_map(|(node, standing)| {
            Some(format!(
                "{} on {}",
                rules.get(*standing.outlived.first()?)?.type_,
                node.name
            ))
        });
        match some_of(outlived) {
            none if none.is_empty() => "No planned work is due.".into(),
            some => format!(
                "No planned work is due. These conditions have outlived their work, and ask for no more until they have cleared: {some}."
            ),
        }
    }

    pub(in crate::decide) fn describe_work(&self) -> Vec<String> {
        let due = self.due_work();
        let mut lines = Vec::from_iter(due.iter().take(BATCH).filter_map(|work| {
            let verb = work.steps.first()?.to_string().to_lowercase();
            Some(format!("{verb} node {}: {}", work.node.name, work.cause))
        }));
        if due.len() > BATCH {
            lines.push(format!(
                "then the planned work of {} more nodes",
                due.len() - BATCH
            ));
        }
        let obstacles = [
            self.window().obstacle(),
            planned_work::obstacle(self.state, self.repairs, self.now),
        ];
        let obstacles = obstacles.into_iter().flatten().filter(|_| !due.is_empty());
        lines.extend(obstacles.map(|it| format!("blocked: {}", it.message)));
        lines
    }
}
