//! Taking back a machine that failed to join, or is no longer needed.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Duration, Launch, LocalVolumePolicy, Phase, Reason, keys};
use noderepair_cloud::Machine;
use noderepair_fleet::{CLOCK_SKEW, NodeView, Wait};
use noderepair_runtime::{known, or_wait};
use noderepair_teardown::etcd::{Disruption, Match};

use super::{Action, Flow, Query, Snapshot};
use crate::deletion::Deletion;

const DELETE_AGAIN: Duration = Duration::seconds(120);

impl Snapshot<'_> {
    /// Done once nothing more can be done about the machine.
    pub fn discard(&self, launch: &mut Launch) -> Flow<()> {
        if launch.discarded_at.is_some() {
            return Continue(());
        }
        self.revoke_join_token(launch)?;
        self.resolve_lost_request(launch)?;
        self.disown_older_node(launch)?;
        if !launch.removed_by.is_empty() {
            // The Node may not have listed the address that a half-joined member peers on.
            if self.await_removal(launch)? == Some(Phase::Succeeded) {
                self.remove_member(launch, false)?;
            }
        } else if !launch.provider_id.is_empty() {
            // Asked again after the deletion, because the machine may register up to its last moment.
            match self.registered(launch)? {
                Some(node) => self.remove_in_full(launch, node)?,
                None => self.delete(launch)?,
            }
        } else if !launch.node_uid.is_empty() {
            match self.registered(launch)? {
                Some(node) => self.remove_in_full(launch, node)?,
                None => self.remove_member(launch, false)?,
            }
        }
        launch.discarded_at = Some(self.now);
        Continue(())
    }

    fn registered(&self, launch: &Launch) -> Flow<Option<&NodeView>> {
        let fresh = known(self.facts.node.as_ref(), Query::Node)?.as_ref();
        let fresh = fresh.filter(|node| launch.made(&node.name, &node.provider_id));
        Continue(
            fresh.or(self
                .fleet
                .node_of_launch(launch)
                .map(AsRef::as_ref)
                .filter(|node| node.name != launch.name)),
        )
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
        Break(
            Wait::progress(
                Reason::RemovingSurplus,
                format!("removal of {}", launch.node_name),
                message,
            )
            .into(),
        )
    }

    /// Credentials for another project find no machine either.
    pub(super) fn prove_gone(&self, launch: &Launch) -> Flow<()> {
        let set = self
            .set
            .and_then(|set| self.fleet.set(set.metadata.name.as_deref()?));
        let sibling_machines = set
            .map(|set| set.sibling_machines(&launch.provider_id))
            .unwrap_or_default();
        if launch.deleted_at.is_some()
            || !launch.group.is_empty()
            || sibling_machines.is_empty()
            || *known(
                self.facts.any_seen.as_ref(),
                Query::AnySeen(sibling_machines),
            )?
        {
            return Continue(());
        }
        let message = format!(
            "The provider finds no machine {}, but no other machine of the set either. Check that the credentials are for the right project.",
            launch.name
        );
        Break(
            Wait::stalled(
                Reason::MachineNotFound,
                "proof that the machine is gone",
                message,
            )
            .back_off()
            .into(),
        )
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
                return Break(
                    Wait::stalled(Reason::MemberUnmatched, "one matching etcd member", message)
                        .back_off()
                        .into(),
                );
            }
        };
        let risk = |why| Wait::blocked(Reason::QuorumAtRisk, "etcd quorum", why).back_off();
        or_wait(
            member_list
                .check(Some(member), Disruption::Remove)
                .map_err(risk),
        )?;
        self.facts.tried.act(Action::RemoveMember(member))
    }

    fn reason_to_keep(&self, launch: &mut Launch, machine: &Machine) -> Flow<Option<String>> {
        if let Some(started_at) = launch.started_at {
            let is_named = machine.name == launch.name
                || machine.labels.get(keys::LAUNCH) == Some(&launch.token);
            if !is_named
                || machine
                    .created_at
                    .is_some_and(|it| it + CLOCK_SKEW < started_at)
            {
                return Continue(Some("it was not made by this launch".into()));
            }
        }
        // A launch of 0.1.0 recorded only its Node's last name.
        let last_name = launch.node_name.clone();
        launch.note_names(
            self.fleet
                .former_names(&machine.provider_id)
                .chain([&*last_name])
                .filter(|it| !it.is_empty()),
        );
        // With no Node, nothing says whose the data is, or whether they would consent to lose it.
        let deletion = Deletion {
            machine,
            names: &launch.node_names,
            retiring: None,
            local_volumes: LocalVolumePolicy::Keep,
        };
        let verdict = deletion.check(self.fleet, &self.facts.contents);
        verdict.map_break(|next| next.map(Query::Contents, |never| match never {}))
    }

    fn delete(&self, launch: &mut Launch) -> Flow<()> {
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
            launch.addresses = machine.addresses.iter().map(ToString::to_string).collect();
            self.remove_member(launch, true)?;
        }
        if launch
            .deleted_at
            .is_none_or(|asked| self.now >= asked + DELETE_AGAIN)
        {
            return self.facts.tried.act(Action::Delete);
        }
        let message = format!(
            "The provider is deleting the unwanted machine {} ({}).",
            launch.name, launch.provider_id
        );
        Break(
            Wait::progress(
                Reason::RemovingSurplus,
                format!("deletion of {}", launch.name),
                message,
            )
            .poll()
            .into(),
        )
    }
}
