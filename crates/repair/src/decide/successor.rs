//! Getting one new member from a group, and giving it back if it is not needed.

use noderepair_api::conditions::moment;
use noderepair_api::{NodeRepair, Reason, Request, Step, same_machine};
use noderepair_cloud::Group;
use noderepair_fleet::Wait;
use noderepair_provisioning::launch::{SETTLE, group};
use noderepair_runtime::Next;

use super::fence::PATIENCE;
use super::{Action, Flow, Repair};

impl<'a> Repair<'a> {
    pub(super) fn has_surge(&self) -> bool {
        let record = self.status.group.as_ref();
        record.is_some_and(|record| {
            record.growth.is_some() || (record.grew && self.has_replacement())
        })
    }

    fn newcomer(&self, group: &'a Group) -> Option<&'a String> {
        let known = self.status.group.iter().flat_map(|record| &record.members);
        let known: Vec<_> = known
            .chain(
                self.status
                    .launches
                    .iter()
                    .chain(self.peers().flat_map(NodeRepair::launches))
                    .map(|launch| &launch.provider_id),
            )
            .collect();
        group
            .members
            .iter()
            .filter(|member| !known.iter().any(|known| same_machine(known, member)))
            .filter(|member| !self.had_node_before(member))
            .min()
    }

    /// A node that was there before the step began is no successor, whatever the group lists.
    fn had_node_before(&self, member: &str) -> bool {
        let (fleet, started_at) = (
            self.world.fleet,
            self.attempt.started_at.unwrap_or(self.now),
        );
        let mut nodes = fleet.nodes_of_machine(member);
        nodes.any(|node| fleet.existed_before(node, started_at))
    }

    fn claim(&mut self, group: &Group, provider_id: &str, unwanted: bool) -> Flow {
        let (size, control_plane) = (self.record().desired, self.status.target.control_plane);
        self.record().growth = None;
        self.push_launch(noderepair_api::Launch {
            unwanted,
            control_plane,
            provider: self.policy.provider.clone(),
            ..group::claim(self.set, group, size, provider_id, self.now)
        });
        Err(Next::Save)
    }

    /// Done only if no successor is to be had. Otherwise it ends by recording one.
    pub(super) fn claim_successor(&mut self) -> Flow {
        let Some(group) = self.group()? else {
            return Ok(());
        };
        let record = self.record().clone();
        let asked = match (&record.growth, &record.removal, record.left_at) {
            (Some(request), ..) | (None, Some(request), _) => request.requested_at,
            (None, None, Some(left_at)) => left_at,
            (None, None, None) if self.status.committed() => {
                return Err(Wait::progress(
                    Reason::Launching,
                    "the old machine to leave",
                    "The group launches a successor once the old machine has left it.",
                )
                .into());
            }
            (None, None, None) => return self.grow(group),
        };
        if let Some(newcomer) = self.newcomer(group) {
            return self.claim(group, newcomer, false);
        }
        // The request was lost, or an autoscaler has taken the growth back.
        if record.growth.is_some() && group.desired <= record.desired && self.now >= asked + SETTLE
        {
            self.record().growth = None;
            return Err(Next::Save);
        }
        let failure = group
            .failure
            .as_ref()
            .map(|why| format!(" Its last change failed: {why}"))
            .unwrap_or_default();
        let deadline = self.deadline(asked, self.policy.repair.join_timeout);
        if self.now < deadline {
            let message = format!(
                "Group {} has until {} to launch a machine.{failure}",
                group.id,
                moment(deadline)
            );
            return Err(
                Wait::progress(Reason::Launching, "the group to launch", message)
                    .poll()
                    .into(),
            );
        }
        // A group that is not short of a machine was shrunk by somebody else.
        if record.left_at.is_some()
            && (group.members.len() >= group.desired as usize || self.object.is_deleting())
        {
            return Ok(());
        }
        let message = format!(
            "Group {} has {} of {} machines, and has launched none for node {}.{failure}",
            group.id,
            group.members.len(),
            group.desired,
            self.node_name()
        );
        Err(
            Wait::stalled(Reason::LaunchesStopped, "the group to launch", message)
                .back_off()
                .into(),
        )
    }

    fn grow(&mut self, group: &Group) -> Flow {
        self.check_launch()?;
        self.check_group(Step::Replace)?;
        self.unless_restrained()?;
        self.check_join()?;
        self.may_act()?;
        group::unless_busy(group)?;
        // Growing now would only keep a machine that somebody else wants gone, and launch none.
        if group.members.len() > group.desired as usize {
            let message = format!(
                "Group {} has {} machines, and has yet to shrink to {}.",
                group.id,
                group.members.len(),
                group.desired
            );
            let wait = Wait::blocked(Reason::GroupBusy, "the group to shrink", message);
            return Err(wait.back_off().into());
        }
        let action = self
            .facts
            .tried
            .first(Action::ResizeGroup(group.desired + 1))?;
        self.take_baseline(group);
        self.record().growth = Some(Request::at(self.now));
        self.record().grew = true;
        Err(Next::Act(action))
    }

    /// A group replaces a new machine that something else has deleted, and so stays grown. That
    /// growth is still this repair's, to claim a machine from or to undo.
    pub(super) fn resume_growth(&mut self, index: usize) -> Flow {
        let launch = &self.status.launches[index];
        let has_grown = self.status.group.as_ref().is_some_and(|it| it.grew);
        let found_it_gone = |removal: &NodeRepair| {
            let group = removal.state().group.as_ref();
            removal.name() == launch.removed_by
                && removal.state().committed()
                && group.is_none_or(|it| !it.asked)
        };
        let gave_it_back = launch.left_group_at.is_some()
            || (!launch.removed_by.is_empty() && !self.peers().any(found_it_gone));
        if !has_grown || self.status.committed() || gave_it_back {
            return Ok(());
        }
        let (grown, machine) = (launch.group_size + 1, launch.provider_id.clone());
        // The discard must not be stored without this, or it would never be looked at again.
        let discarded_at = self.status.launches[index].discarded_at.take();
        let group = self.group()?;
        self.status.launches[index].discarded_at = discarded_at;
        if group.is_some_and(|it| it.desired == grown && !group::has(it, &machine)) {
            self.record().growth = Some(Request::at(self.now));
            return Err(Next::Save);
        }
        Ok(())
    }

    /// A serving node is not given up for a successor that an autoscaler has taken away again.
    pub(super) fn doubt_successor(&mut self) -> Flow {
        let Some(index) = self
            .status
            .launches
            .iter()
            .position(|launch| !launch.unwanted && !launch.group.is_empty())
        else {
            return Ok(());
        };
        if self
            .group()?
            .is_some_and(|group| !group::has(group, &self.status.launches[index].provider_id))
        {
            self.status.launches[index].unwanted = true;
            self.status.launches[index].message = "something else took it out of its group".into();
            return Err(Next::Save);
        }
        Ok(())
    }

    /// A group that replaced the machine by itself after growing for it is left one too big. That
    /// can wait until the node's pods have been released.
    pub(super) fn undo_needless_growth(&mut self) -> Flow {
        let mut launches = self.status.launches.iter();
        let is_shrinking = launches.any(|it| it.unwanted && it.discarded_at.is_none());
        if self.group_deletes()
            || !self.has_surge()
            || is_shrinking
            || self.attempt.released_at.is_none()
            || self
                .record()
                .removal
                .as_ref()
                .is_some_and(|it| it.accepted_at.is_some())
        {
            return Ok(());
        }
        // At any other size, an autoscaler has taken over.
        let grown = self.record().desired + 1;
        let Some(group) = self.group()?.filter(|group| group.desired == grown) else {
            return Ok(());
        };
        if let Some(newcomer) = self.newcomer(group) {
            return self.claim(group, newcomer, self.has_replacement());
        }
        if group.members.len() >= grown as usize {
            return Ok(());
        }
        if group.failure.is_some() {
            return self.act(Action::ShrinkGroup(grown - 1));
        }
        let message = format!(
            "Group {} is replacing the old machine by itself, and will then have one too many.",
            group.id
        );
        let wait = Wait::progress(Reason::RemovingSurplus, "the group's new machine", message);
        Err(wait.poll().into())
    }

    /// Takes back a growth whose machine has not been claimed.
    pub(super) fn undo_growth(&mut self) -> Flow {
        let Some(growth) = self
            .status
            .group
            .as_ref()
            .and_then(|record| record.growth.clone())
        else {
            return Ok(());
        };
        let Some(group) = self.group()? else {
            return Ok(());
        };
        let grown = group.desired > self.record().desired;
        if let Some(newcomer) = self.newcomer(group).filter(|_| grown) {
            return self.claim(group, newcomer, true);
        }
        // Lowering the size while a machine is starting would let the group pick a victim of its own.
        let settled = growth.requested_at
            + if grown && group.failure.is_none() {
                PATIENCE
            } else {
                SETTLE
            };
        if self.now < settled {
            let message = format!(
                "Waiting for group {} to show what came of its growth, so that it can be undone.",
                group.id
            );
            return Err(Wait::progress(
                Reason::RemovingSurplus,
                "the group's new machine",
                message,
            )
            .poll()
            .into());
        }
        if grown && group.members.len() < group.desired as usize {
            return self.act(Action::ShrinkGroup(group.desired - 1));
        }
        self.record().growth = None;
        Ok(())
    }
}
