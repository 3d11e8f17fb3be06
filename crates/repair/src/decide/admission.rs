//! What must hold before a repair starts, escalates, commits or acts at all.

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{Reason, Step, Trigger, keys};
use noderepair_fleet::Wait;
use noderepair_runtime::{Next, known};

use super::{Action, Flow, Query, Repair};

impl Repair<'_> {
    pub(super) fn unless_paused(&self) -> Flow {
        let others = self.other_sets.iter().copied().map(Some);
        let pause = [self.set]
            .into_iter()
            .chain(others)
            .find_map(|set| self.world.fleet.paused(set))
            .filter(|_| !self.object.spec.dry_run);
        pause.map_or(Ok(()), |pause| Err(pause.into()))
    }

    /// Comes before every side effect that takes a repair further.
    pub(super) fn may_act(&mut self) -> Flow {
        if !self.status.committed() {
            self.unless_left_alone()?;
            self.unless_recovering()?;
        }
        self.unless_stranding()?;
        // A committed repair needs its slot back only to have a machine join the control plane.
        if self.status.slot.is_none()
            && (!self.status.committed() || self.status.target.control_plane)
        {
            self.queue(None)?;
            // Or a blocked repair would take its slot and yield it again, at every retry.
            if !self.status.committed() {
                self.check_bearable(self.attempt.step)?;
                if [Step::Reboot, Step::PowerCycle].contains(&self.attempt.step) {
                    self.machine()?;
                }
            }
            self.admit(None)?;
            return Err(Next::Save);
        }
        Ok(())
    }

    /// The operator does not drain or fence the node that it leads from.
    pub(super) fn unless_stranding(&self) -> Flow {
        if self.world.own_node != Some(self.node_name()) || self.namesake.is_some() {
            return Ok(());
        }
        let message = format!(
            "The operator's leader runs on node {}, and waits for a replica on another healthy node to take over. Run two replicas.",
            self.node_name()
        );
        match self.facts.tried.first::<Query>(Action::HandOver) {
            Ok(action) => Err(Next::Act(action)),
            Err(_) => Err(
                Wait::blocked(Reason::HandingOver, "another replica to lead", message)
                    .back_off()
                    .into(),
            ),
        }
    }

    /// Comes before starting, escalating, touching the power and committing.
    pub(super) fn may_escalate(&self) -> Flow {
        self.unless_restrained()?;
        if self.is_unattended() {
            // The breaker is only as good as the cache that it is computed from.
            known(self.facts.cache_current.as_ref(), Query::CacheCurrent)?;
        }
        Ok(())
    }

    pub(super) fn restraint(&self) -> Option<Wait> {
        self.set_state()
            .filter(|_| self.is_unattended())?
            .restraint(self.now)
    }

    pub(super) fn unless_restrained(&self) -> Flow {
        if let Some(restraint) = self.restraint() {
            return Err(restraint.into());
        }
        let node = self.node_name();
        // An outside checker keeps its own timer, but knows nothing of holds and drains.
        let restarted = self
            .set_state()
            .and_then(|set| match self.object.spec.trigger {
                Trigger::Health => {
                    Some((set, set.restarted_at().max(set.node_restarted_at(node))?))
                }
                Trigger::External => Some((set, set.node_restarted_at(node)?)),
                _ => None,
            });
        let due = restarted.and_then(|(set, restarted)| {
            let findings = set.findings(node, self.now);
            let interrupted =
                set.restarted_at().is_some() || findings.iter().any(|it| it.since <= restarted);
            findings
                .iter()
                .map(|it| it.due)
                .min()
                .filter(|_| interrupted)
        });
        match due {
            Some(due) if self.now < due => {
                let message = format!(
                    "The node's health timer started again after a breaker, pause, outage, hold or drain, and runs until {}.",
                    moment(due)
                );
                Err(
                    Wait::blocked(Reason::TimerRunning, "the health timer", message)
                        .until(due)
                        .into(),
                )
            }
            _ => Ok(()),
        }
    }

    pub(super) fn unless_left_alone(&self) -> Flow {
        let name = self.node_name();
        let held = |why: &str| {
            Wait::blocked(
                Reason::Held,
                format!("the hold on {name}"),
                format!("Node {name} is left alone while it is {why}."),
            )
        };
        if let Some(why) = self.node.and_then(|node| node.hold()) {
            let wait = held(&why);
            let lift = format!(
                " To lift the hold: kubectl annotate node {name} {}-",
                keys::HOLD
            );
            let by_hand = self
                .node
                .is_some_and(|node| node.annotation(keys::HOLD).is_some());
            return Err(Wait {
                message: wait.message.clone() + if by_hand { &lift } else { "" },
                ..wait
            }
            .into());
        }
        if let sets @ [_, _, ..] = self.selecting_sets().as_slice() {
            let message = format!(
                "NodeSets {} all select node {name}, so none repairs it. Narrow their selectors.",
                some_of(sets)
            );
            return Err(Wait::stalled(Reason::Overlap, "one NodeSet, not several", message).into());
        }
        if known(self.facts.kured.as_ref(), Query::Kured)?
            .iter()
            .any(|node| node == name)
        {
            return Err(held("being rebooted by kured").back_off().into());
        }
        Ok(())
    }

    /// A node that has turned healthy gets its chance to stay so. A flapping one has had it.
    pub(super) fn unless_recovering(&self) -> Flow {
        let flapping = self
            .set_state()
            .and_then(|set| set.flapping_until(self.node_name()))
            .is_some_and(|until| self.now < until);
        match self.recovered_at() {
            Some(time) if self.is_health() && !flapping && !self.power_touched() => {
                let message = format!(
                    "Node {} is healthy again. If it stays so for {}, the repair is cancelled.",
                    self.node_name(),
                    self.policy.health.stable_for
                );
                Err(
                    Wait::progress(Reason::Stabilizing, "the node to stay healthy", message)
                        .until(time)
                        .into(),
                )
            }
            _ => Ok(()),
        }
    }
}
