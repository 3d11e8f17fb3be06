//! A repair that was restored from a backup, without its status.
//!
//! The backup may be of any age, and the original may have gone on, or ended, after it was made. So
//! its record says only what the repair was about. Whether work is left is read from the cluster.

use noderepair_api::conditions::moment;
use noderepair_api::{
    Decision, Duration, Launch, Phase, ProviderSpec, Reason, Record, Request, Step, keys,
};
use noderepair_cloud::{Machine, MachineState, capabilities};
use noderepair_fleet::{NodeView, Wait};
use noderepair_pods::marks::Mark;
use noderepair_provisioning::launch;
use noderepair_runtime::{Next, known};

use super::presence::Presence;
use super::{Flow, Query, Repair};

/// A restore may bring the repairs back before their sets.
const SET_FOLLOWS_WITHIN: Duration = Duration::minutes(2);

impl<'a> Repair<'a> {
    /// Gives the repair a status again. Until that is done, nothing of it is stored.
    pub(super) fn restore(&mut self) -> Flow {
        let Some(record) = self.object.restored_from() else {
            return Ok(());
        };
        let before = (self.status.clone(), self.attempt.clone());
        let restored = self.take_up(record);
        if restored.is_err() {
            // A query needs the record's target and provider, but a wait is stored.
            if matches!(restored, Err(Next::Wait(_))) {
                (self.status, self.attempt) = before;
            }
            return restored;
        }
        Err(Next::Save)
    }

    fn take_up(&mut self, record: Record) -> Flow {
        let (uid, named) = (
            &record.status.target.node_uid,
            self.read_node(self.node_name())?,
        );
        self.node = named.filter(|node| node.uid == *uid || uid.is_empty());
        let decision = record.status.decision;
        self.status = noderepair_api::NodeRepairStatus {
            decision: None,
            ..record.status
        };
        self.status.target.node_name = self.node_name().into();
        self.attempt = self.status.attempts.last().unwrap_or(&self.attempt).clone();
        self.status.step = self.status.attempts.last().map(|attempt| attempt.step);
        if let Some(outcome) = &self.status.outcome {
            (self.status.phase, self.status.decision) = (outcome.phase, decision);
            let holds_node = outcome.phase != Phase::Failed
                || self.node.is_some_and(|node| self.has_marked(node));
            self.status.released_at = (!holds_node).then_some(self.now);
            return Ok(());
        }
        self.set = self.read_set(&self.status.node_set)?;
        self.follow_policy();
        let committed = decision == Some(Decision::Committed);
        if self.is_half_done(committed)? {
            self.await_set()?;
            self.resume()?;
            if committed {
                self.policy.cleanup = self.policy.cleanup.and(record.cleanup);
            }
            // What has taken the name of a Node that was being retired is its successor.
            if committed || named.is_some_and(|it| self.node.is_none() && !self.is_same_machine(it))
            {
                self.status.decision = Some(Decision::Committed);
            }
        } else {
            self.abandon();
        }
        Ok(())
    }

    /// Whether the original provably never ended, in a step that can go on without acting twice.
    fn is_half_done(&self, committed: bool) -> Flow<bool> {
        let step = self.attempt.step;
        // The original may have gone on from a Drain to the step after it.
        let is_last = self.status.attempts.len() >= self.status.steps.len();
        let can_resume =
            self.status.started() && (step.retires() || (step == Step::Drain && is_last));
        if !can_resume
            || self
                .check_rivals(&self.peers().collect::<Vec<_>>())
                .is_err()
        {
            return Ok(false);
        }
        Ok(match self.node {
            Some(node) => {
                let id = &self.status.target.provider_id;
                let is_by_name = (self.policy.provider.as_ref())
                    .is_some_and(|it| capabilities(it).machine_id(&node.name, "") == *id);
                (committed || self.has_marked(node))
                    && (node.provider_id == *id || is_by_name || node.awaits_match())
            }
            None if step == Step::Replace => {
                self.await_set()?;
                let is_unclaimed = |launch: &Launch| {
                    let node = self.world.fleet.node_of_launch(launch);
                    node.is_none_or(|node| node.annotation(keys::LAUNCH).is_none())
                };
                self.marked_nodes().next().is_some()
                    || self.earlier_launch()?.as_ref().is_some_and(is_unclaimed)
            }
            None => false,
        })
    }

    fn await_set(&self) -> Flow {
        let until = self.object.seniority().0.unwrap_or_default() + SET_FOLLOWS_WITHIN;
        if self.set.is_some() || self.status.node_set.is_empty() || self.now >= until {
            return Ok(());
        }
        let message = format!(
            "The repair was restored from a backup. NodeSet {} has until {} to be restored too.",
            self.status.node_set,
            moment(until)
        );
        Err(Wait::progress(Reason::Progressing, "its NodeSet", message)
            .until(until)
            .into())
    }

    fn resume(&mut self) -> Flow {
        // Its claims may be gone by now, but the data that it was kept for is not.
        if !self.attempt.machine_kept.is_empty() {
            let (attempt, now) = (&mut self.attempt, Some(self.now));
            (
                attempt.released_at,
                attempt.deregistered_at,
                attempt.disposed_at,
            ) = (now, now, now);
        }
        if self.attempt.step != Step::Replace {
            return Ok(());
        }
        // Credentials for another project list no earlier launch either. They are tried first, or a
        // list from before they were mended would be believed.
        let presence = self.presence()?;
        let earlier = self.earlier_launch()?;
        if earlier.is_none()
            && self.node.is_some()
            && !self.object.spec.assume_powered_off
            && let Presence::Unknown(why) = presence
            && why.reason == Reason::MachineNotFound
        {
            let message = format!(
                "{} If the machine is gone, set this repair's spec.assumePoweredOff.",
                why.message
            );
            return Err(Wait { message, ..why }.into());
        }
        let template = self.set.and_then(|set| set.spec.template.as_ref());
        let has_join_token = template.is_some_and(|it| it.bootstrap.kubeadm.is_some());
        self.status.launches.extend(earlier.map(|it| Launch {
            has_join_token,
            ..it
        }));
        // Whether the group grew shows in its size, as after a request whose answer was lost.
        let comes_first =
            self.node.is_some_and(|node| !node.is_unreachable()) && !self.group_deletes();
        let (now, has_left) = (self.now, self.node.is_none());
        if let Some(group) = &mut self.status.group {
            group.grew |= comes_first;
            group.growth = group.grew.then(|| Request::at(now));
            group.left_at = has_left.then_some(now);
        }
        Ok(())
    }

    /// The machine that the original launched, if the provider has one.
    fn earlier_launch(&self) -> Flow<Option<Launch>> {
        let can_launch = |set: &&noderepair_api::NodeSet| {
            set.spec
                .provider
                .as_ref()
                .is_some_and(ProviderSpec::can_launch)
        };
        let Some(set) = self.set.filter(can_launch) else {
            return Ok(None);
        };
        let label = self.replaces_label();
        let has_node = |id: &str| self.world.fleet.nodes_of_machine(id).next().is_some();
        // One that has been retired since is kept for its data, and is nobody's successor.
        let is_retired = |machine: &Machine| {
            machine.state == MachineState::Off && !has_node(&machine.provider_id)
                || self.peers().any(|it| {
                    it.state().committed() && it.state().target.provider_id == machine.provider_id
                })
        };
        let machine = known(self.facts.set_machines.as_ref(), Query::SetMachines)?
            .iter()
            .filter(|machine| {
                machine.labels.get(keys::REPLACES) == Some(&label) && !is_retired(machine)
            })
            .max_by_key(|machine| (has_node(&machine.provider_id), machine.created_at));
        // A machine of 0.1.0 lacks the label, and one at the set's former provider is not listed.
        let by_shield = || {
            let node = self
                .marked_nodes()
                .find(|node| node.name != self.node_name())?;
            Some(Launch {
                name: node.name.clone(),
                token: node.annotation(keys::LAUNCH)?.into(),
                provider_id: node.provider_id.clone(),
                control_plane: node.is_control_plane(),
                ..Launch::default()
            })
        };
        Ok(machine
            .map(|machine| launch::recover(set, machine))
            .or_else(by_shield))
    }

    /// Ties a machine to the step that launched it.
    pub(super) fn replaces_label(&self) -> String {
        let started_at = self.attempt.started_at.unwrap_or_default().timestamp();
        format!("{:.36}-{started_at}", self.status.target.node_uid)
    }

    /// Does nothing more than take back what the original left.
    fn abandon(&mut self) {
        let marked = self.node.is_some_and(|node| self.has_marked(node));
        let request = Some(Request::at(self.attempt.started_at.unwrap_or(self.now)));
        if marked && self.attempt.step == Step::PowerCycle && self.policy.provider.is_some() {
            self.attempt.power_off.clone_from(&request);
        }
        let provider = self.policy.provider.as_ref();
        if (marked || self.node.is_none())
            && provider.is_some_and(|it| capabilities(it).suspends_auto_healing)
        {
            self.status.shelter = request;
        }
        self.status.group = None;
        self.status.decision = Some(Decision::Cancelled);
        let message = "The repair was restored from a backup, and may have run already, so it is not carried out. \
            If it is still wanted, create it anew.";
        self.conclude(Phase::Cancelled, Reason::Restored, message.into());
    }

    fn has_marked(&self, node: &NodeView) -> bool {
        Mark::ALL
            .iter()
            .any(|mark| mark.owner(node) == Some(self.name()))
    }

    pub(super) fn marked_nodes(&self) -> impl Iterator<Item = &'a NodeView> {
        let nodes = self.world.fleet.nodes().map(AsRef::as_ref);
        nodes.filter(|node| self.has_marked(node))
    }
}
