//! Keeping etcd's majority, and taking a node out of the control plane.
//!
//! Every check here reads a survey made in this very reconcile, in which each voter was asked afresh.

use noderepair_api::conditions::moment;
use noderepair_api::{Duration, Launch, NodeRepair, Reason, Step, Trigger, keys};
use noderepair_cloud::MachineState;
use noderepair_fleet::{SetState, Wait};
use noderepair_runtime::known;
use noderepair_teardown::etcd::{Disruption, Health, Match, Member, Survey};

use super::presence::Presence;
use super::{Action, Flow, Query, Repair};

impl<'a> Repair<'a> {
    fn survey(&self) -> Flow<&'a Survey> {
        known(self.facts.etcd.as_ref(), Query::Etcd)
    }

    /// The node's member, if it has one. Once recorded, it is known by its ID alone.
    pub(super) fn member(&mut self) -> Flow<Option<&'a Member>> {
        if !self.status.target.control_plane {
            return Ok(None);
        }
        let (survey, name) = (self.survey()?, self.node_name());
        let (target, cluster_id) = (
            &self.status.target,
            format!("{:x}", survey.roster.cluster_id),
        );
        let unmatched = |message: String| {
            Err(
                Wait::stalled(Reason::MemberUnmatched, "one matching etcd member", message)
                    .back_off()
                    .into(),
            )
        };
        if let Ok(id) = u64::from_str_radix(&target.etcd_member_id, 16) {
            if target.etcd_cluster_id != cluster_id {
                return unmatched(format!(
                    "Node {name} was a member of etcd cluster {}, but cluster {cluster_id} answers now.",
                    target.etcd_cluster_id
                ));
            }
            return Ok(survey.roster.member(id).or_else(|| self.rejoined(survey)));
        }
        match survey.roster.matching(name, &target.addresses) {
            // A member that was not there at the commit is some successor's.
            _ if self.status.committed() => Ok(None),
            Match::One(id) => {
                (
                    self.status.target.etcd_member_id,
                    self.status.target.etcd_cluster_id,
                ) = (format!("{id:x}"), cluster_id);
                Ok(survey.roster.member(id))
            }
            Match::Ambiguous(why) => unmatched(format!(
                "The etcd member of node {name} is in doubt: {why}. Check the members with etcdctl, and remove one only if it is dead."
            )),
            Match::None if self.should_have_member(survey) => {
                let members: Vec<_> = survey.roster.members.iter().map(Member::label).collect();
                unmatched(format!(
                    "No etcd member matches node {name} by name or by address ({}). The members are {}. If its member was removed by \
                     hand, delete the Node as well; if etcd is external, give its endpoints beside the etcd credentials.",
                    target.addresses.join(", "),
                    members.join(", ")
                ))
            }
            Match::None => Ok(None),
        }
    }

    /// A k3s server whose member is removed while it runs joins again, under a new ID.
    fn rejoined(&self, survey: &'a Survey) -> Option<&'a Member> {
        let still_ours = self.status.committed()
            && self.attempt.deregistered_at.is_none()
            && self.namesake.is_none();
        match survey
            .roster
            .matching(self.node_name(), &self.status.target.addresses)
        {
            Match::One(id) if still_ours => survey
                .roster
                .member(id)
                .filter(|member| member.name.starts_with(self.node_name())),
            _ => None,
        }
    }

    fn should_have_member(&self, survey: &Survey) -> bool {
        // k3s removes the member with the Node, and a new machine may never have added one.
        self.node
            .is_some_and(|node| !self.status.surplus && survey.expects_member_on(node))
    }

    /// Whether a node known only by its name was in the control plane.
    pub(super) fn recognize_lost_member(&mut self) -> Flow {
        if let Some(Err(why)) = &self.facts.etcd
            && why.reason == Reason::EtcdAccess
        {
            let holds_workers = |set: &SetState| {
                !set.object.spec.launches_control_plane()
                    && set.nodes().all(|node| !node.is_control_plane())
            };
            if self.set_state().is_some_and(holds_workers)
                || self
                    .world
                    .fleet
                    .nodes()
                    .all(|node| !node.is_control_plane())
            {
                return Ok(());
            }
            let message = format!(
                "Only etcd can tell whether {} was a member. {} If it was a worker, label this repair {}=NAME with its NodeSet instead.",
                self.node_name(),
                why.message,
                keys::NODE_SET
            );
            return Err(Wait {
                message,
                ..why.clone()
            }
            .into());
        }
        self.status.target.control_plane |=
            self.survey()?.roster.matching(self.node_name(), &[]) != Match::None;
        Ok(())
    }

    /// Whether the control plane could bear the step, as far as can be told before it starts.
    pub(super) fn check_quorum_for(&mut self, step: Step) -> Flow {
        match step {
            Step::Drain => self.check_majority(),
            Step::Reboot | Step::PowerCycle => self.check_quorum(Disruption::Stop),
            Step::Remove => self.check_quorum(Disruption::Remove),
            Step::Replace if self.group_deletes() => self.check_quorum(Disruption::Remove),
            // The replacement joins first, so that this one is no longer the last when it leaves.
            Step::Replace => match self.member()? {
                Some(member) if self.survey()?.roster.members.len() > 1 => {
                    self.check_roster(Some(member), Disruption::Remove)
                }
                _ => self.check_majority(),
            },
        }
    }

    fn check_majority(&mut self) -> Flow {
        self.member()?;
        self.check_roster(None, Disruption::Stop)
    }

    pub(super) fn check_quorum(&mut self, disruption: Disruption) -> Flow {
        let member = self.member()?;
        self.check_roster(member, disruption)?;
        let name = self.node_name();
        let serves = |node: &noderepair_fleet::NodeView| node.runs_api_server() && node.is_ready();
        // If this node is the only one that may be answering, it is the one answering us.
        if self.node.is_some_and(|node| node.runs_api_server())
            && !self
                .world
                .fleet
                .nodes()
                .any(|other| other.name != name && serves(other))
        {
            let message = format!(
                "No control-plane node other than {name} is Ready. Add or mend one, or use the step Replace."
            );
            return Err(Wait::stalled(
                Reason::LastControlPlane,
                "another control-plane node",
                message,
            )
            .back_off()
            .into());
        }
        Ok(())
    }

    fn check_roster(&self, member: Option<&Member>, disruption: Disruption) -> Flow {
        if !self.status.target.control_plane {
            return Ok(());
        }
        let verdict = self
            .survey()?
            .roster
            .check(member.map(|member| member.id), disruption);
        verdict.map_err(|why| {
            Wait::blocked(
                Reason::QuorumAtRisk,
                "etcd quorum",
                format!("{}.", why.trim_end_matches('.')),
            )
            .back_off()
            .into()
        })
    }

    /// Comes last before a control-plane node's power is cut or its member removed.
    pub(super) fn prepare_control_plane(&mut self, disruption: Disruption) -> Flow {
        self.check_quorum(disruption)?;
        let Some(member) = self.member()? else {
            return Ok(());
        };
        let roster = &self.survey()?.roster;
        match roster
            .heir(member.id)
            .filter(|_| roster.leader == Some(member.id))
        {
            Some(heir) => self.act(Action::MoveLeader(heir)),
            None => Ok(()),
        }
    }

    /// `kubeadm join` waits for every member, so a dead one must leave before the replacement joins.
    pub(super) fn replacement_comes_first(&mut self) -> Flow<bool> {
        if self.group_deletes() {
            return Ok(false);
        }
        // One slow answer must not make a rollout give up a serving node.
        if self.object.spec.trigger == Trigger::Rollout && self.is_live() {
            return Ok(true);
        }
        match self.member()? {
            None => Ok(self.is_live()),
            Some(member) if member.health == Health::Healthy => {
                self.attempt.member_unhealthy_since = None;
                Ok(true)
            }
            Some(member) => self.confirm_dead(member).map(|()| false),
        }
    }

    /// A missed probe is no death. Done once the machine is off, or the member has stayed unhealthy.
    fn confirm_dead(&mut self, member: &Member) -> Flow {
        let is_running = self.attempt.step == Step::Replace
            && self.attempt.given_up.is_empty()
            && self.status.started();
        if !is_running {
            return Ok(());
        }
        match self.presence()? {
            Presence::Gone => return Ok(()),
            Presence::Here(machine) if machine.state == MachineState::Off => return Ok(()),
            _ => {}
        }
        let since = *self.attempt.member_unhealthy_since.get_or_insert(self.now);
        let patience = Duration::seconds(if self.is_live() { 30 } else { 10 });
        let dead_at = self.deadline(since, patience);
        if self.now >= dead_at {
            return Ok(());
        }
        let message = format!(
            "etcd member {} failed a probe. If it passes none until {}, it is removed before its successor joins.",
            member.label(),
            moment(dead_at)
        );
        let wait = Wait::progress(Reason::Stabilizing, "the etcd member to answer", message);
        Err(wait.poll().until(dead_at).into())
    }

    /// Whether a new control-plane machine could join now.
    pub(super) fn check_join(&self) -> Flow {
        if !self.status.target.control_plane {
            return Ok(());
        }
        if self.status.committed() && self.attempt.deregistered_at.is_none() {
            let message = format!(
                "The replacement joins once node {} has left the control plane.",
                self.node_name()
            );
            return Err(Wait::progress(Reason::Launching, "the old node to leave", message).into());
        }
        // A second join would replace the uploaded certificates under the first.
        let by_sets = self
            .world
            .fleet
            .sets()
            .flat_map(|(_, set)| set.object.launches());
        let by_peers = self
            .peers()
            .filter(|peer| peer.is_acting())
            .flat_map(NodeRepair::launches);
        if let Some(launch) = by_sets.chain(by_peers).find(|launch| is_joining(launch)) {
            return Err(wait_for_join(launch).into());
        }
        Ok(noderepair_provisioning::launch::check_join(self.survey()?)?)
    }

    /// A member that answers contradicts anybody who says that its machine is off.
    pub(super) fn member_answers(&mut self) -> Flow<bool> {
        Ok(self.attempt.deregistered_at.is_none()
            && self.member()?.is_some_and(|member| member.answered))
    }

    /// Done once a fresh list no longer has the member. It is looked for until the machine is fenced.
    pub(super) fn remove_member(&mut self) -> Flow {
        if !self.status.target.control_plane || self.attempt.deregistered_at.is_some() {
            return Ok(());
        }
        if let Some(member) = self.member()? {
            self.check_quorum(Disruption::Remove)?;
            self.may_act()?;
            self.prepare_control_plane(Disruption::Remove)?;
            return self.act(Action::RemoveMember(member.id));
        }
        self.attempt.member_removed_at.get_or_insert(self.now);
        Ok(())
    }

    /// Removes what kubeadm and k3s remember of a fenced node. They go by name, so a namesake's are left.
    pub(super) fn deregister(&mut self) -> Flow {
        if self.attempt.deregistered_at.is_some() {
            return Ok(());
        }
        let target = &self.status.target;
        if self.namesake.is_none()
            && (target.control_plane || target.k3s || target.node_uid.is_empty())
        {
            return self.act(Action::Deregister);
        }
        self.attempt.deregistered_at = Some(self.now);
        Ok(())
    }

    /// One control-plane node at a time, whichever set it is in.
    pub(super) fn check_control_plane_turn(&self, peers: &[&NodeRepair]) -> Flow {
        let target = &self.status.target;
        let launched_it = |peer: &NodeRepair| {
            self.status.surplus
                && peer
                    .launches()
                    .iter()
                    .any(|launch| launch.unwanted && launch.node_uid == target.node_uid)
        };
        let busy = peers.iter().find(|peer| {
            peer.state().slot.is_some() && peer.state().target.control_plane && !launched_it(peer)
        });
        // A join waits for a dead member, so the repair of an unreachable node does not wait for the join.
        let mut launches = self
            .world
            .fleet
            .sets()
            .flat_map(|(_, set)| set.object.launches());
        if let Some(launch) = launches.find(|launch| is_joining(launch))
            && target.control_plane
            && self.is_live()
            && self.status.slot.is_none()
            && !self.status.surplus
        {
            return Err(wait_for_join(launch).into());
        }
        match busy.filter(|_| target.control_plane) {
            Some(peer) => {
                let message = format!(
                    "NodeRepair {} is acting on control-plane node {}, and only one is repaired at a time.",
                    peer.name(),
                    peer.node_name()
                );
                Err(Wait::blocked(
                    Reason::ControlPlaneBusy,
                    format!("repair {}", peer.name()),
                    message,
                )
                .back_off()
                .into())
            }
            None => Ok(()),
        }
    }
}

fn is_joining(launch: &Launch) -> bool {
    launch.control_plane && launch.in_flight() && !launch.unwanted && !launch.is_unsent()
}

fn wait_for_join(launch: &Launch) -> Wait {
    let message = format!(
        "Machine {} is joining the control plane, which changes by one node at a time.",
        launch.name
    );
    Wait::blocked(
        Reason::ControlPlaneBusy,
        format!("{} to join", launch.name),
        message,
    )
    .back_off()
}
