//! Providers whose groups own the size: the repair names its victim, and claims one new member.
//!
//! One repair changes a group at a time, so a new member is that repair's. Sizes are absolute and
//! have no precondition, so each change is made from a reading of this very reconcile, and the group is
//! shrunk only back to where it began, whatever an autoscaler has done meanwhile.

use noderepair_api::{GroupRecord, NodeRepair, ProviderKind, Reason, Request, Step};
use noderepair_cloud::{Group, capabilities};
use noderepair_fleet::Wait;
use noderepair_provisioning::launch::group;
use noderepair_runtime::{Next, known};

use super::presence::Presence;
use super::{Action, Flow, Query, Repair};

impl<'a> Repair<'a> {
    pub(super) fn has_groups(&self) -> bool {
        self.policy
            .provider
            .as_ref()
            .is_some_and(|provider| provider.kind() == ProviderKind::Group)
    }

    /// Whether removing the machine from its group is what deletes it.
    pub(super) fn group_deletes(&self) -> bool {
        self.has_groups()
            && !self
                .policy
                .provider
                .as_ref()
                .is_some_and(|it| capabilities(it).detaches)
    }

    pub(super) fn record(&mut self) -> &mut GroupRecord {
        self.status.group.get_or_insert_default()
    }

    /// The group as it is now; `None` if the machine had left it before the repair first looked.
    pub(super) fn group(&self) -> Flow<Option<&'a Group>> {
        match self.status.group.as_ref().map(|record| record.id.as_str()) {
            Some("") => Ok(None),
            id => known(self.facts.group.as_ref(), Query::Group(id.map(Into::into)))
                .map(Option::as_ref),
        }
    }

    pub(super) fn take_baseline(&mut self, group: &Group) {
        let record = self.record();
        (record.id, record.desired, record.members) =
            (group.id.clone(), group.desired, group.members.clone());
    }

    /// A word that the node is off is no word on whose machine the group would give up.
    fn unless_machine_is_shared(&self) -> Flow {
        self.shared_machine().map_or(Ok(()), |doubt| {
            let message = format!(
                "{} Its group is not changed, even with assumePoweredOff. Delete the Node that is stale, and its repair.",
                doubt.message
            );
            Err(Wait { message, ..doubt }.into())
        })
    }

    /// Verifies that the group could carry the step through, touching nothing.
    pub(super) fn check_group(&mut self, step: Step) -> Flow {
        if !self.has_groups() {
            return Ok(());
        }
        self.unless_machine_is_shared()?;
        let machine = self.status.target.provider_id.clone();
        let Some(group) = self.group()? else {
            if (step == Step::Replace || self.group_deletes()) && self.machine()?.is_some() {
                let message = format!(
                    "Machine {machine} belongs to no group that the provider knows, so nothing would replace or delete it."
                );
                return Err(
                    Wait::stalled(Reason::NotInGroup, "the machine's group", message)
                        .back_off()
                        .into(),
                );
            }
            self.record();
            return Ok(());
        };
        if self.status.group.is_none() {
            self.take_baseline(group);
        }
        if self.group_deletes() {
            self.unless_holding_data()?;
            self.check_group_can_follow(group, step)?;
            self.unless_group_harms_others()?;
        }
        let limit = |message: String| {
            Err(
                Wait::stalled(Reason::GroupLimit, "room in the group", message)
                    .back_off()
                    .into(),
            )
        };
        match step {
            Step::Remove
                if !self.status.surplus
                    && group::has(group, &machine)
                    && group.desired <= group.min =>
            {
                limit(format!(
                    "Group {} has {} machines, and its minimum is {}. Lower that, or use Replace.",
                    group.id, group.desired, group.min
                ))
            }
            Step::Replace
                if !self.has_surge()
                    && group.desired >= group.max
                    && self.replacement_comes_first()? =>
            {
                limit(format!(
                    "Group {} has {} machines, and its maximum is {}. Raise that by one, so that the replacement can come first.",
                    group.id, group.desired, group.max
                ))
            }
            _ => Ok(()),
        }
    }

    /// Such a group launches only once the old machine has gone, so it must look able to beforehand.
    fn check_group_can_follow(&self, group: &Group, step: Step) -> Flow {
        group::unless_busy(group)?;
        if step != Step::Replace || !self.is_live() {
            return Ok(());
        }
        if let Some(why) = &group.failure {
            let message = format!(
                "The last change of group {} failed, so it may launch no successor for a node that still serves: {why}",
                group.id
            );
            return Err(
                Wait::stalled(Reason::ProviderRefused, "a mended group", message)
                    .back_off()
                    .into(),
            );
        }
        if self.status.target.osds.is_empty() {
            return Ok(());
        }
        let message = format!(
            "Group {} launches a successor only after node {} has gone, but Ceph may need one before its OSDs can go. Grow the group by one, and use Remove.",
            group.id,
            self.node_name()
        );
        Err(Wait::stalled(Reason::HoldsData, "a larger group", message)
            .back_off()
            .into())
    }

    /// A deletion that fails puts the machine back among the members, to be asked for again.
    pub(super) fn await_deletion_by_group(&mut self) -> Flow {
        let (machine, group) = (self.status.target.provider_id.clone(), self.group()?);
        if group.is_some_and(|group| group::has(group, &machine)) {
            self.record().left_at = None;
            return Err(Next::Save);
        }
        let message = format!("Waiting for the group to delete machine {machine}.");
        Err(match group
            .filter(|group| !group.busy)
            .and_then(|group| group.failure.as_ref())
        {
            Some(why) => Wait::stalled(
                Reason::ProviderRefused,
                "the machine's deletion",
                format!("{message} Its last change failed: {why}"),
            )
            .back_off(),
            None => {
                Wait::progress(Reason::DeletingMachine, "the machine's deletion", message).poll()
            }
        }
        .into())
    }

    /// Such a group cannot leave a machine behind, so data that must be kept stops the repair.
    pub(super) fn unless_holding_data(&mut self) -> Flow {
        let kept = match self.presence()? {
            Presence::Here(machine) => self.reason_to_keep(machine)?,
            _ => {
                self.discover_storage()?;
                self.data_to_keep(&self.local_volumes()?)
            }
        };
        kept.map_or(Ok(()), |why| {
            let message = format!("The group would delete machine {}, but {why}. Move the data, or allow it in spec.cleanup.", self.status.target.provider_id);
            Err(Wait::stalled(Reason::HoldsData, "consent to lose data", message).back_off().into())
        })
    }

    /// Giving a machine up updates the whole stack, which rebuilds whatever else in it has failed.
    pub(super) fn unless_group_harms_others(&self) -> Flow {
        if !self
            .group()?
            .is_some_and(|it| group::has(it, &self.status.target.provider_id))
        {
            return Ok(());
        }
        match known(self.facts.collateral.as_ref(), Query::Collateral)? {
            Some(harm) => Err(
                Wait::stalled(Reason::ProviderRefused, "a mended group", harm)
                    .back_off()
                    .into(),
            ),
            None => Ok(()),
        }
    }

    pub(super) fn check_group_turn(&self, peers: &[&NodeRepair]) -> Flow {
        let Some(ours) = self
            .status
            .group
            .as_ref()
            .filter(|record| !record.id.is_empty() && !self.status.surplus)
        else {
            return Ok(());
        };
        let changes_it = |peer: &&&NodeRepair| {
            let state = peer.state();
            let theirs = state
                .group
                .as_ref()
                .filter(|theirs| theirs.id == ours.id && peer.is_acting() && !state.surplus);
            theirs.is_some_and(|theirs| {
                // What is left after that, such as waiting for Ceph, may depend on another repair.
                let has_successor = state.step == Some(Step::Remove)
                    || state.launches.iter().any(|launch| !launch.unwanted);
                let done = theirs.left_at.is_some() && has_successor;
                let is_shrinking = state
                    .launches
                    .iter()
                    .any(|it| it.unwanted && it.in_flight());
                !done
                    && (state.slot.is_some()
                        || state.committed()
                        || theirs.growth.is_some()
                        || is_shrinking)
            })
        };
        match peers
            .iter()
            .find(changes_it)
            .filter(|_| !self.status.committed())
        {
            Some(peer) => {
                let message = format!(
                    "NodeRepair {} is changing group {}, which changes for one repair at a time.",
                    peer.name(),
                    ours.id
                );
                Err(Wait::blocked(
                    Reason::GroupBusy,
                    format!("repair {}", peer.name()),
                    message,
                )
                .back_off()
                .into())
            }
            None => Ok(()),
        }
    }

    /// Done once the group no longer lists the machine. An accepted request proves nothing.
    pub(super) fn leave_group(&mut self) -> Flow {
        if !self.has_groups() {
            return Ok(());
        }
        if self.record().left_at.is_some() {
            return self.undo_needless_growth();
        }
        let machine = self.status.target.provider_id.clone();
        let Some(group) = self.group()?.filter(|group| group::has(group, &machine)) else {
            self.record().left_at = Some(self.now);
            return Err(Next::Save);
        };
        group::unless_busy(group)?;
        let record = self.record().clone();
        let failure = group
            .failure
            .as_ref()
            .map(|why| format!(" Its last change failed: {why}"))
            .unwrap_or_default();
        let message = format!(
            "Waiting for group {} to give up machine {machine}.{failure}",
            group.id
        );
        self.await_request(
            record.removal.as_ref(),
            Wait::progress(
                Reason::DeletingMachine,
                "the group to drop the machine",
                message,
            ),
        )?;
        self.unless_machine_is_shared()?;
        if self.group_deletes() {
            self.fence()?;
        }
        if !record.asked && !self.has_surge() {
            self.take_baseline(group);
        }
        // Asking a group that has already shrunk to shrink again would cost it a healthy machine.
        let shrink = group.desired > self.size_afterwards();
        let action = self.facts.tried.first(Action::LeaveGroup { shrink })?;
        let accepted_at = record.removal.and_then(|earlier| earlier.accepted_at);
        self.record().removal = Some(Request {
            accepted_at,
            ..Request::at(self.now)
        });
        self.record().asked = true;
        Err(Next::Act(action))
    }

    /// The size below which this repair does not shrink the group.
    fn size_afterwards(&mut self) -> u32 {
        let uid = &self.status.target.node_uid;
        let as_surplus = self
            .peers()
            .flat_map(NodeRepair::launches)
            .find(|launch| launch.unwanted && launch.node_uid == *uid);
        match (self.attempt.step, as_surplus) {
            (Step::Remove, Some(launch)) => launch.group_size,
            (Step::Remove, None) => self.record().desired.saturating_sub(1),
            _ if self.has_surge() => self.record().desired,
            _ => u32::MAX,
        }
    }

    /// Magnum's clusters say for themselves whether they want to be healed.
    pub(super) fn unless_healing_forbidden(&self) -> Flow {
        if !self.is_health()
            || !self
                .policy
                .provider
                .as_ref()
                .is_some_and(|it| capabilities(it).reports_health)
        {
            return Ok(());
        }
        match known(
            self.facts.healing_forbidden.as_ref(),
            Query::HealingForbidden,
        )? {
            Some(why) => Err(Wait::stalled(
                Reason::HealingDisabled,
                "healing to be enabled",
                format!("{why}. A repair created by hand runs regardless."),
            )
            .back_off()
            .into()),
            None => Ok(()),
        }
    }
}
