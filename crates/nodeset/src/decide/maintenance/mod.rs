//! Planned work: recording what each node is owed, and opening its repairs in order.

mod record;
mod report;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{NodeRepair, Phase, Reason, Step, Trigger};
use noderepair_fleet::maintenance::{Reboot, Standing};
use noderepair_fleet::{NodeView, Wait, planned_work};
use noderepair_runtime::{Next, unless};
use noderepair_teardown::etcd::Match;

use super::planner::{BATCH, Victim};
use super::{Action, Flow, Query, Set};

/// The next piece of work on one node.
struct Work<'a> {
    node: &'a NodeView,
    steps: &'a [Step],
    cause: String,
}

impl<'a> Set<'a> {
    /// Whether the node has yet to be rebooted for the present value of `maintenance.reboot`.
    fn is_owed_reboot(&self, node: &NodeView, standing: &Standing) -> bool {
        let requested_at = self.status.maintenance.requested_at.unwrap_or(self.now);
        match standing.reboot {
            Reboot::Unrecorded => {
                !node.boot_id.is_empty() && !self.state.joined_after(node, requested_at)
            }
            reboot => reboot == Reboot::Due,
        }
    }

    /// A condition's work comes first, as it may make the reboot needless.
    fn work(&self, node: &'a NodeView, standing: &Standing) -> Option<Work<'a>> {
        let policy = &self.spec.maintenance;
        let (steps, cause): (&[Step], _) = match standing
            .due
            .first()
            .and_then(|it| policy.conditions.get(*it))
        {
            Some(rule) => (
                &rule.steps,
                format!("{} is {:?}", rule.type_, node.condition(&rule.type_)?),
            ),
            None if self.is_owed_reboot(node, standing) => (
                &[Step::Reboot],
                format!("maintenance.reboot is {:?}", policy.reboot),
            ),
            None => return None,
        };
        Some(Work { node, steps, cause })
    }

    /// In the order in which it is done, but for etcd's leader. A node whose work was put off comes
    /// after the rest, so that one blocked drain does not use up every window.
    fn due_work(&self) -> Vec<Work<'a>> {
        let standings = self.state.maintenance();
        let mut due: Vec<_> = standings
            .filter_map(|(node, it)| self.work(node, it))
            .collect();
        let (mut tries, mut succeeded) = (HashMap::<_, usize>::new(), HashMap::new());
        for repair in self
            .own_maintenance()
            .filter(|it| it.phase() == Phase::Succeeded)
        {
            let latest = succeeded.entry(repair.node_uid()).or_default();
            *latest = repair.state().finished_at.max(*latest);
        }
        for repair in self
            .own_maintenance()
            .filter(|it| it.phase().is_final() && it.state().started())
        {
            let is_recent =
                repair.state().finished_at > succeeded.get(repair.node_uid()).copied().flatten();
            *tries.entry(repair.node_uid()).or_default() += usize::from(is_recent);
        }
        let tries = |node: &NodeView| tries.get(node.uid.as_str()).copied().unwrap_or_default();
        due.sort_by_key(|it| (tries(it.node), it.node.is_control_plane()));
        due
    }

    fn own_maintenance(&self) -> impl Iterator<Item = &'a NodeRepair> + use<'a> {
        let (name, repairs) = (self.name, self.repairs.iter().map(AsRef::as_ref));
        repairs.filter(move |it: &&NodeRepair| {
            it.is_maintenance() && it.set_name() == name && !it.spec.dry_run
        })
    }

    fn open_maintenance(&self) -> Vec<&'a NodeRepair> {
        self.own_maintenance()
            .filter(|it| !it.phase().is_final())
            .collect()
    }

    /// The work whose node nothing else has a claim on.
    fn free_work(&self) -> Flow<Vec<Work<'a>>> {
        let others = self
            .repairs
            .iter()
            .filter(|it| !it.state().is_over() && !it.spec.dry_run);
        let busy: Vec<_> = others.map(|it| it.node_name()).collect();
        let (free, taken): (Vec<_>, Vec<_>) =
            self.due_work().into_iter().partition(|Work { node, .. }| {
                node.is_ready()
                    && !node.deleting
                    && !busy.contains(&node.name.as_str())
                    && !self.state.is_on_trial(node)
                    && self.fleet.hold(node, self.now).is_none()
            });
        if free.is_empty() && !taken.is_empty() && self.open_maintenance().is_empty() {
            let names = some_of(taken.iter().map(|it| &it.node.name));
            let message = format!(
                "The nodes that are left are held, not Ready or under another repair: {names}."
            );
            let lapses = taken
                .iter()
                .filter_map(|it| self.fleet.hold(it.node, self.now)?.until);
            return Break(
                Wait::blocked(Reason::Held, "", message)
                    .until(lapses.min())
                    .into(),
            );
        }
        Continue(free)
    }

    /// Opens no more repairs than may run. They wait for their window themselves, where it shows.
    pub(super) fn open_work(&mut self) -> Flow {
        let mut free = self.free_work()?;
        let open = self.open_maintenance();
        // One that its own node keeps from beginning does not hold up the rest.
        let is_stuck = |it: &NodeRepair| {
            it.awaits_approval()
                || (!it.state().started()
                    && it.waits_for(&[Reason::CephNotOkToStop, Reason::HandingOver]))
        };
        let is_waiting = |it: &NodeRepair| !it.state().started() || is_stuck(it);
        let waiting = open.iter().filter(|it| is_waiting(it)).count();
        let running: Vec<_> = open.iter().filter(|it| !is_stuck(it)).collect();
        let (drained, running): (Vec<&NodeRepair>, Vec<_>) = running
            .into_iter()
            .copied()
            .partition(|it| it.has_drained_for_work());
        let allowed = self.spec.limits.max_concurrent.live.of(self.state.size());
        let room = allowed
            .saturating_sub(running.len())
            .min(BATCH.saturating_sub(waiting));
        // A drained node may stay out for days. That holds back the next drain, but no reboot.
        let mut drains = allowed.saturating_sub(running.len() + drained.len());
        free.retain(|it| {
            it.steps != [Step::Drain] || drains.checked_sub(1).map(|left| drains = left).is_some()
        });
        let is_server = |it: &Work| it.node.is_control_plane();
        let chosen: Vec<_> = match free.first() {
            _ if room == 0 => return Continue(()),
            None => return Continue(()),
            Some(first) if is_server(first) && running.is_empty() => {
                Vec::from_iter(self.next_server(&free)?)
            }
            Some(_) => free
                .iter()
                .take_while(|it| !is_server(it))
                .take(room)
                .collect(),
        };
        if chosen.is_empty() {
            return Continue(());
        }
        unless(self.any_flaw().or_else(|| {
            self.window()
                .obstacle()
                .filter(|it| it.reason == Reason::WindowInvalid)
        }))?;
        unless(planned_work::obstacle(self.state, self.repairs, self.now))?;
        unless(self.state.circuit_breaker(self.now))?;
        // Only a recorded boot can show that the work is done.
        unless(
            chosen
                .iter()
                .any(|it| self.lacks_record(it.node))
                .then(Wait::silent),
        )?;
        self.confirm()?;
        let repair = |Work { node, steps, cause }: &Work| {
            let victim = Victim {
                name: node.name.clone(),
                uid: node.uid.clone(),
                why: cause.clone(),
            };
            self.repair(&victim, Trigger::Maintenance, steps)
        };
        self.facts
            .tried
            .act(Action::Open(chosen.into_iter().map(repair).collect()))
    }

    /// etcd's leader goes last, so that the lead moves only once. If etcd cannot be asked, the repair
    /// will say so.
    fn next_server<'w>(&self, free: &'w [Work<'a>]) -> Flow<Option<&'w Work<'a>>> {
        let mut servers = free.iter().filter(|it| it.node.is_control_plane());
        // Such as one that waits for approval, or for the operator to move off its node.
        let is_another_open = self.open_maintenance().iter().any(|it| {
            let node = self.state.node(it.node_name());
            node.is_some_and(|it| it.is_control_plane()) && !it.has_drained_for_work()
        });
        let members = match &self.facts.etcd {
            _ if servers.clone().nth(1).is_none() && !is_another_open => None,
            None => return Break(Next::Read(Query::Etcd)),
            Some(etcd) => etcd.as_ref().ok().map(|it| &it.member_list),
        };
        let leads = |node: &NodeView| {
            members.is_some_and(|it| {
                it.leader.map(Match::One) == Some(it.matching(&node.name, &node.addresses))
            })
        };
        Continue(
            servers
                .clone()
                .find(|it| !leads(it.node))
                .or(servers.next().filter(|_| !is_another_open)),
        )
    }
}
