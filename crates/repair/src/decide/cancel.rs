//! When an uncommitted repair gives up and takes back what it did.

use noderepair_api::{Decision, NodeRepair, Phase, Reason, Step, Trigger};
use noderepair_fleet::launch_streak;
use noderepair_pods::marks::Mark;
use noderepair_runtime::Next;

use super::{Flow, Repair};

impl Repair<'_> {
    pub(super) fn cancel_if_called_for(&mut self) -> Flow {
        if self.status.decision.is_some() || self.status.outcome.is_some() {
            return Ok(());
        }
        let Some((reason, message)) = self.grounds() else {
            return Ok(());
        };
        self.void_late_marks()?;
        if reason == Reason::Recovered && self.is_drained() {
            self.conclude(Phase::Succeeded, reason, message);
        } else {
            self.status.decision = Some(Decision::Cancelled);
            self.conclude(Phase::Cancelled, reason, message);
        }
        Err(Next::Save)
    }

    /// A mark that was sent and has not shown may still arrive, from a former leader or after a
    /// time-out, and nobody would lift it. It applies to one version of its Node, so any write voids
    /// it. Where there will be no mark to lift, one is put on to be that write.
    fn void_late_marks(&self) -> Flow {
        if !self.status.started() {
            return Ok(());
        }
        let mut nodes = Vec::from_iter(self.node);
        for launch in &self.status.launches {
            if !launch.node_name.is_empty() {
                let node = self.read_node(&launch.node_name)?;
                nodes.extend(node.filter(|node| node.uid == launch.node_uid));
            }
        }
        for node in nodes {
            let ours = |mark: &Mark| mark.owner(node) == Some(self.name());
            // No mark is sent to a held node, so the hold came later, and was itself a write.
            let void = node.hold().is_some() || self.facts.answered_nodes.contains(&node.name);
            if !void && !Mark::ALL.iter().any(ours) {
                if !self.object.is_deleting() {
                    self.unless_paused()?;
                }
                self.mark(node, &[Mark::Cancelling])?;
            }
        }
        Ok(())
    }

    fn grounds(&self) -> Option<(Reason, String)> {
        let node = self.node_name();
        if self.object.is_deleting() {
            return Some((
                Reason::Deleted,
                "The repair was deleted before it committed.".into(),
            ));
        }
        if let Some(why) = self.object.withdrawal() {
            return Some((
                Reason::Withdrawn,
                format!("The repair was withdrawn before it committed: {why}"),
            ));
        }
        if self
            .namesake
            .is_some_and(|namesake| !(self.is_same_machine(namesake) && self.power_touched()))
        {
            return Some((
                Reason::NodeGone,
                format!("Node {node} is gone, and the Node that has its name now is another one."),
            ));
        }
        if self.node.is_none() && self.is_drained() && !self.is_health() {
            return Some((Reason::NodeGone, format!("Node {node} was deleted.")));
        }
        if let Some(successor) = self.superseded_by() {
            return Some((
                Reason::Superseded,
                format!("NodeRepair {successor} has taken over node {node}."),
            ));
        }
        // A node that the set is shedding anyway needs no cure, and no replacement.
        let sheds = |peer: &&NodeRepair| {
            peer.spec.trigger == Trigger::ScaleDown
                && peer.node_uid() == self.object.node_uid()
                && !peer.phase().is_final()
                && peer.withdrawal().is_none()
                && !peer.spec.dry_run
        };
        if let Some(removal) = self.peers().find(sheds).filter(|_| {
            matches!(self.object.spec.trigger, Trigger::Health | Trigger::Rollout)
                && !self.power_touched()
        }) {
            return Some((
                Reason::Superseded,
                format!(
                    "NodeRepair {} removes node {node}, as its set is shrinking.",
                    removal.name()
                ),
            ));
        }
        let stopped = |set| {
            launch_streak(set, self.world.repairs, &self.status.launches)
                .stop(set)
                .is_some()
        };
        let ailing = self
            .set_state()
            .is_some_and(|set| !set.findings(node, self.now).is_empty());
        if self.object.spec.trigger == Trigger::Rollout
            && ailing
            && !self.has_replacement()
            && self.set.is_some_and(stopped)
        {
            return Some((
                Reason::Superseded,
                format!(
                    "The rollout has stalled and node {node} is unhealthy, so it is left to a repair that can reboot it."
                ),
            ));
        }
        if let Some(change) = self.set_change() {
            return Some((Reason::NodeSetChanged, change));
        }
        let recovered = self.is_health()
            && !self.power_touched()
            && self.recovered_at().is_some_and(|time| self.now >= time);
        recovered.then(|| (Reason::Recovered, format!("Node {node} has recovered.")))
    }

    pub(super) fn is_drained(&self) -> bool {
        self.attempt.step == Step::Drain
            && self.attempt.drained_at.is_some()
            && self.attempt.given_up.is_empty()
    }

    /// The repair that has retired the node, or taken it over from this one once this one was idle.
    pub(super) fn superseded_by(&self) -> Option<&str> {
        let uid = &self.status.target.node_uid;
        let idle_since = self
            .status
            .finished_at
            .or(self.attempt.drained_at.filter(|_| self.is_drained()));
        // Handing the cordon over, rather than lifting it, leaves no moment in which pods can arrive.
        let holds_cordon = self
            .node
            .is_some_and(|node| Mark::Cordon.owner(node) == Some(self.name()));
        let successor = self
            .peers()
            .filter(|peer| !uid.is_empty() && peer.node_uid() == uid)
            .find(|peer| {
                let retired =
                    peer.state().committed() && peer.phase().is_final() && !self.follows_up(peer);
                let started_at = peer
                    .state()
                    .attempts
                    .iter()
                    .find_map(|attempt| attempt.started_at);
                retired || (idle_since.is_some() && started_at >= idle_since && !holds_cordon)
            });
        successor.map(|peer| peer.name())
    }
}
