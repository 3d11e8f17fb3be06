//! Taking a node away for good.

use noderepair_api::{Decision, LocalVolumePolicy, NodeSet, Reason, Step};
use noderepair_fleet::Wait;
use noderepair_runtime::Next;
use noderepair_teardown::etcd::Disruption;

use super::presence::Presence;
use super::{Action, Flow, Repair};

impl Repair<'_> {
    /// The point of no return, stored before the first irreversible act.
    pub(super) fn commit(&mut self) -> Flow {
        if self.status.committed() {
            return Ok(());
        }
        self.unless_restrained()?;
        self.unless_set_may_withdraw()?;
        self.check_retirement()?;
        if self.attempt.step == Step::Replace && !self.has_replacement() {
            self.launching_set()?;
        }
        self.status.target.local_volumes = self.local_volumes()?;
        self.check_min_ready(&self.peers().collect::<Vec<_>>(), self.attempt.step)?;
        self.doubt_successor()?;
        self.check_group(self.attempt.step)?;
        self.check_storage()?;
        self.check_quorum(Disruption::Remove)?;
        self.may_escalate()?;
        self.may_act()?;
        self.status.decision = Some(Decision::Committed);
        Err(Next::Save)
    }

    /// A set that has taken in its latest spec has withdrawn the repairs that it no longer wants.
    pub(super) fn unless_set_may_withdraw(&self) -> Flow {
        let behind = |set: &&NodeSet| {
            set.status.as_ref().map(|status| status.observed_generation) != set.metadata.generation
        };
        let for_set = self.object.cause().is_some() && !self.is_health() && !self.status.surplus;
        if for_set && self.set.filter(behind).is_some() {
            let message = format!(
                "NodeSet {} has changed, and has yet to say whether it still wants this repair.",
                self.status.node_set
            );
            return Err(Wait::progress(Reason::Progressing, "its NodeSet", message)
                .poll()
                .into());
        }
        Ok(())
    }

    pub(super) fn retire(&mut self) -> Flow {
        if self.attempt.retired_at.is_some() {
            return Ok(());
        }
        if self.attempt.disposed_at.is_none() {
            let group_is_deleting = self.group_deletes()
                && self
                    .status
                    .group
                    .as_ref()
                    .is_some_and(|group| group.removal.is_some());
            // A deletion that was the fence came before the release, and before all that follows it.
            let is_deleting = |released_at| {
                let delete = self.attempt.delete.as_ref();
                group_is_deleting || delete.is_some_and(|it| it.requested_at >= released_at)
            };
            if !self.attempt.released_at.is_some_and(is_deleting) {
                if self.group_deletes() && self.attempt.fenced_at.is_none() && !self.power_touched()
                {
                    self.unless_group_harms_others()?;
                }
                self.unless_it_could_not_be_fenced()?;
                // A node that has come back since the commit gets its drain after all.
                self.drain_if_live()?;
                self.remove_member()?;
                // A group would delete a member that it found stopped, data and all.
                if !self.group_deletes() {
                    self.leave_group()?;
                }
                self.fence_and_release()?;
                self.purge_osds()?;
                if self.group_deletes() {
                    self.unless_holding_data()?;
                    self.status.target.local_volumes = self.local_volumes()?;
                    // The successor may come back under the same name, and must not inherit this Node.
                    self.delete_node(true)?;
                }
            }
            self.leave_group()?;
            self.dispose_of_machine()?;
            self.attempt.disposed_at = Some(self.now);
        }
        let discards = self.cleanup_policy().local_volumes == LocalVolumePolicy::Discard;
        if discards
            && !self.status.target.local_volumes.is_empty()
            && self.attempt.claims_deleted_at.is_none()
        {
            return self.act(Action::DiscardClaims);
        }
        self.delete_node(!self.attempt.machine_kept.is_empty())?;
        self.attempt.retired_at = Some(self.now);
        Ok(())
    }

    /// A machine that has left its group must be fenced, and the set may have come to keep its data.
    fn unless_it_could_not_be_fenced(&mut self) -> Flow {
        let is_member = self
            .status
            .group
            .as_ref()
            .is_some_and(|it| it.left_at.is_none());
        if !is_member || self.group_deletes() {
            return Ok(());
        }
        self.check_fence()?;
        if let Presence::Here(machine) = self.presence()?
            && let Some(why) = &machine.cannot_stop
        {
            self.check_deletion_as_fence(machine, why)?;
        }
        Ok(())
    }

    fn delete_node(&mut self, machine_exists: bool) -> Flow {
        let Some(node) = self.node else { return Ok(()) };
        if node.deleting {
            let message = format!(
                "Node {} is being deleted, and waits for another controller's finalizer.",
                node.name
            );
            return Err(
                Wait::progress(Reason::DeletingNode, "the Node's finalizers", message).into(),
            );
        }
        if machine_exists {
            self.fence()?;
        }
        self.act(Action::DeleteNode)
    }

    pub(super) fn retirement_summary(&self) -> String {
        let (node, machine) = (self.node_name(), &self.status.target.provider_id);
        match self.attempt.machine_kept.as_str() {
            "" => format!("Node {node} and its machine {machine} are gone."),
            why if machine.is_empty() => {
                format!("Node {node} is gone. Its machine was not deleted, because {why}.")
            }
            why => format!(
                "Node {node} is gone. Its machine {machine} is off but was not deleted, because {why}."
            ),
        }
    }
}
