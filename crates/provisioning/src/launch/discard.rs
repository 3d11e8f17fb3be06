//! Taking back a machine that failed to join, or is no longer needed.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Duration, Launch, Phase, Reason, keys};
use noderepair_cloud::Machine;
use noderepair_fleet::{CLOCK_SKEW, NodeView, Wait};
use noderepair_runtime::{known, or_wait};
use noderepair_teardown::etcd::{Disruption, Match};

use super::{Action, Flow, Query, Snapshot, addresses};
use crate::deletion::check_nodeless;

const DELETE_AGAIN: Duration = Duration::seconds(120);

pub(super) fn await_deletion(launch: &Launch, message: String) -> Flow<()> {
    let brief = format!("deletion of {}", launch.name);
    let wait = Wait::progress(Reason::RemovingSurplus, brief, message);
    Break(wait.poll().into())
}

impl Snapshot<'_> {
    /// Done once nothing more can be done about the machine.
    pub fn discard(&self, launch: &mut Launch) -> Flow<()> {
        if launch.discarded_at.is_some() {
            return Continue(());
        }
        self.revoke_join_token(launch)?;
        self.resolve_lost_request(launch)?;
        self.disown_older_node(launch)?;
        self.remove_user_data(launch)?;
        if !launch.removed_by.is_empty() {
            // The Node may not have listed the address that a half-joined member peers on.
            if self.await_removal(launch)? == Some(Phase::Succeeded) {
                self.remove_member(launch, false)?;
            }
        } else if !launch.provider_id.is_empty() || !launch.node_uid.is_empty() {
            // Asked again after the deletion, because the machine may register up to its last moment.
            match self.registered(launch)? {
                Some(node) => self.remove_in_full(launch, node)?,
                None if launch.provider_id.is_empty() => self.remove_member(launch, false)?,
                None => self.delete(launch)?,
            }
        }
        launch.discarded_at = Some(self.now);
        Continue(())
    }

    fn registered(&self, launch: &Launch) -> Flow<Option<&NodeView>> {
        let fresh = self.fresh_node()?;
        let fresh = fresh.filter(|node| launch.made(&node.name, &node.provider_id));
        let cached = self.fleet.node_of_launch(launch).map(AsRef::as_ref);
        Continue(fresh.or(cached.filter(|node| node.name != launch.name)))
    }

    /// A Node may run pods, so it leaves the way every node does.
    fn remove_in_full(&self, launch: &mut Launch, node: &NodeView) -> Flow<()> {
        launch.node_name.clone_from(&node.name);
        launch.node_uid.clone_from(&node.uid);
        if self.set.is_none() {
            // Removing the operator, or a set, retires no node.
            launch.message = format!("{} had joined, and is left in the cluster", node.name);
            return Continue(());
        }
        self.facts.tried.act(Action::OpenRemoval)
    }

    fn await_removal(&self, launch: &Launch) -> Flow<Option<Phase>> {
        let phase = *known(self.facts.removal.as_ref(), Query::Removal)?;
        if phase.is_none_or(Phase::is_final) {
            return Continue(phase);
        }
        let message = format!(
            "NodeRepair {} is removing the unwanted node {}.",
            launch.removed_by, launch.node_name
        );
        let brief = format!("removal of {}", launch.node_name);
        Break(Wait::progress(Reason::RemovingSurplus, brief, message).into())
    }

    /// Credentials for another project find no machine either.
    pub(super) fn prove_gone(&self, launch: &Launch) -> Flow<()> {
        let set = self.set_name().and_then(|name| self.fleet.set(name));
        let provider = launch
            .provider
            .as_ref()
            .or(self.set.and_then(|it| it.spec.provider.as_ref()));
        let provider = provider
            .map(noderepair_cloud::capabilities)
            .unwrap_or_default();
        let siblings =
            set.map(|set| set.sibling_machines(&launch.provider_id, |it| provider.machine_id(it)));
        let siblings = siblings.unwrap_or_default();
        if launch.deleted_at.is_some()
            || !launch.group.is_empty()
            || siblings.is_empty()
            || *known(self.facts.any_seen.as_ref(), Query::AnySeen(siblings))?
        {
            return Continue(());
        }
        let message = format!(
            "The provider finds no machine {}, but no other machine of the set either. Check that the credentials are for the right project.",
            launch.name
        );
        let brief = "proof that the machine is gone";
        let wait = Wait::stalled(Reason::MachineNotFound, brief, message);
        Break(wait.back_off().into())
    }

    /// A join that stops halfway leaves a learner, or even a voter, with no Node. It goes before
    /// the machine, whose loss could cost the majority, and again after, in case it came back.
    fn remove_member(&self, launch: &Launch, machine_exists: bool) -> Flow<()> {
        if !launch.control_plane {
            return Continue(());
        }
        let member_list = &known(self.facts.etcd.as_ref(), Query::Etcd)?.member_list;
        // Once the machine is gone its address may be another's, whose member has another name.
        let mut candidates = member_list.clone();
        candidates.members.retain(|member| {
            machine_exists || member.name.is_empty() || member.name.starts_with(&launch.name)
        });
        let member = match candidates.matching(&launch.name, &launch.addresses) {
            Match::None => return Continue(()),
            Match::One(member) => member,
            Match::Ambiguous(why) => {
                let message = format!(
                    "The etcd member of the unwanted machine {} is in doubt: {why}.",
                    launch.name
                );
                let wait =
                    Wait::stalled(Reason::MemberUnmatched, "one matching etcd member", message);
                return Break(wait.back_off().into());
            }
        };
        let risk = |why| Wait::blocked(Reason::QuorumAtRisk, "etcd quorum", why).back_off();
        let verdict = member_list.check(Some(member), Disruption::Remove);
        or_wait(verdict.map_err(risk))?;
        self.facts.tried.act(Action::RemoveMember(member))
    }

    fn reason_to_keep(&self, launch: &mut Launch, machine: &Machine) -> Flow<Option<String>> {
        if let Some(started_at) = launch.started_at {
            let is_named = machine.name == launch.name
                || machine.labels.get(keys::LAUNCH) == Some(&launch.token);
            let is_older = |created_at| created_at + CLOCK_SKEW < started_at;
            if !is_named || machine.created_at.is_some_and(is_older) {
                return Continue(Some("it was not made by this launch".into()));
            }
        }
        // A launch of 0.1.0 recorded only its Node's last name.
        let last_name = launch.node_name.clone();
        let former = self.fleet.former_names(&machine.provider_id);
        launch.note_names(former.chain([&*last_name]).filter(|it| !it.is_empty()));
        let (names, read) = (&launch.node_names, &self.facts.contents);
        check_nodeless(machine, names, self.fleet, read, Query::Contents)
    }

    fn delete(&self, launch: &mut Launch) -> Flow<()> {
        let wants_evidence =
            launch.failed_at.is_some() && self.set.is_some_and(|it| it.spec.repair.evidence);
        if wants_evidence
            && launch
                .evidence_at
                .or(launch.deleted_at)
                .or(launch.left_group_at)
                .is_none()
        {
            return self.facts.tried.act(Action::SaveEvidence);
        }
        if let Some(machine) = self.machine()?
            && launch.deleted_at.is_none()
            && let Some(why) = self.reason_to_keep(launch, machine)?
        {
            launch.kept = why;
            return Continue(());
        }
        self.leave_group(launch)?;
        let Some(machine) = self.machine()? else {
            self.prove_gone(launch)?;
            return self.remove_member(launch, false);
        };
        if launch.deleted_at.is_none() {
            launch.addresses = addresses(machine);
            self.remove_member(launch, true)?;
        }
        let is_overdue = |asked| self.now >= asked + DELETE_AGAIN;
        if launch.deleted_at.is_none_or(is_overdue) {
            return self.facts.tried.act(Action::Delete);
        }
        let message = format!(
            "The provider is deleting the unwanted machine {} ({}).",
            launch.name, launch.provider_id
        );
        await_deletion(launch, message)
    }
}
