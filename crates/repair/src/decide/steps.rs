//! The five steps, and the way from one to the next.

use noderepair_api::conditions::moment;
use noderepair_api::{Attempt, Phase, Reason, Step, Trigger};
use noderepair_fleet::{NodeView, Wait};
use noderepair_pods::marks::{self, Mark};
use noderepair_runtime::{Next, both};

use super::{Action, Flow, Repair};

impl Repair<'_> {
    /// Done once the outcome is settled.
    pub(super) fn work(&mut self) -> Flow {
        if !self.status.started() || !self.attempt.given_up.is_empty() {
            return self.begin_next_step();
        }
        self.cordon()?;
        match self.attempt.step {
            Step::Drain => self.drain_and_hold(),
            Step::Reboot => {
                self.drain_if_live()?;
                let accepted_at = self.restart()?;
                self.await_new_boot(accepted_at)
            }
            Step::PowerCycle => {
                self.drain_if_live()?;
                let accepted_at = self.cycle_power()?;
                self.await_new_boot(accepted_at)
            }
            Step::Replace => {
                if !self.status.committed() && self.replacement_comes_first()? {
                    self.replacement()?;
                }
                if !self.status.committed() {
                    self.drain_if_live()?;
                    self.commit()?;
                }
                // A group's successor follows from the old machine's leaving, so that is the wait to tell of.
                if self.has_groups() {
                    both(self.retire(), || self.replacement())?;
                } else {
                    both(self.replacement(), || self.retire())?;
                }
                self.conclude_replacement();
                Ok(())
            }
            Step::Remove => {
                self.drain_if_live()?;
                self.commit()?;
                self.retire()?;
                self.conclude(Phase::Succeeded, Reason::Removed, self.retirement_summary());
                Ok(())
            }
        }
    }

    fn begin_next_step(&mut self) -> Flow {
        self.require_target()?;
        let Some(step) = self.next_step()? else {
            let tried: Vec<_> = self
                .status
                .attempts
                .iter()
                .map(|attempt| format!("{}: {}", attempt.step, attempt.given_up))
                .collect();
            let message = format!(
                "No step is left for node {}. {}. No other repair opens for it until it recovers or this one is deleted.",
                self.node_name(),
                tried.join(". ")
            );
            self.conclude(Phase::Failed, Reason::StepsExhausted, message);
            return Ok(());
        };
        self.status.step = Some(step);
        self.unless_left_alone()?;
        self.unless_recovering()?;
        self.unless_restrained()?;
        self.queue(Some(step))?;
        self.check_feasible(step)?;
        self.unless_stranding()?;
        self.may_escalate()?;
        self.admit(Some(step))?;

        self.push_attempt(Attempt {
            started_at: Some(self.now),
            ..Attempt::new(step)
        });
        Err(Next::Save)
    }

    /// Settles the steps, skips those that a relapse rules out, and gives the first that remains.
    pub(super) fn next_step(&mut self) -> Flow<Option<Step>> {
        self.status.steps = self.steps()?;
        if !self.status.started() {
            self.status.attempts.clear();
            self.status.group = None;
            if let Some((cured_by, why)) = self.relapse() {
                for step in self.status.steps.clone().into_iter().take(cured_by + 1) {
                    self.push_attempt(Attempt {
                        given_up: why.clone(),
                        ..Attempt::new(step)
                    });
                }
            }
        }
        Ok(self.status.steps.get(self.status.attempts.len()).copied())
    }

    fn push_attempt(&mut self, attempt: Attempt) {
        self.store_attempt();
        self.status.attempts.push(attempt.clone());
        self.attempt = attempt;
    }

    pub(super) fn store_attempt(&mut self) {
        if let Some(last) = self.status.attempts.last_mut() {
            last.clone_from(&self.attempt);
        }
    }

    /// The index of the furthest step that cured this machine too recently to be believed.
    fn relapse(&self) -> Option<(usize, String)> {
        let (target, window) = (&self.status.target, self.policy.repair.relapse_window);
        let findings = self
            .set_state()
            .filter(|_| self.is_health())?
            .findings(self.node_name(), self.now);
        let onset = findings
            .iter()
            .map(|finding| finding.since)
            .chain(self.object.seniority().0)
            .min()?;
        let cures = self.peers().filter(|peer| {
            let (state, same_machine) = (
                peer.state(),
                !target.provider_id.is_empty()
                    && peer.state().target.provider_id == target.provider_id,
            );
            peer.spec.trigger == Trigger::Health
                && state.phase == Phase::Succeeded
                && (state.target.node_uid == target.node_uid || same_machine)
                && state
                    .finished_at
                    .is_some_and(|finished| onset < finished + window)
        });
        cures
            .filter_map(|peer| {
                let step = peer
                    .state()
                    .attempts
                    .last()
                    .map(|attempt| attempt.step)
                    .filter(|step| !step.retires())?;
                let index = self.status.steps.iter().position(|it| *it == step)?;
                Some((
                    index,
                    format!(
                        "skipped, as the node failed again within {window} of the {step} by {}",
                        peer.name()
                    ),
                ))
            })
            .max()
    }

    /// Refuses a step, before anything is touched, if it could not be carried through.
    pub(super) fn check_feasible(&mut self, step: Step) -> Flow {
        self.unless_healing_forbidden()?;
        self.check_bearable(step)?;
        match step {
            Step::Drain => Ok(()),
            Step::Reboot => self.machine().map(drop),
            Step::PowerCycle => self
                .machine()?
                .map_or(Ok(()), super::fence::unless_unstoppable),
            Step::Remove if self.policy.provider.is_none() => Ok(()),
            Step::Remove => {
                self.check_retirement()?;
                self.check_group(step)
            }
            Step::Replace => {
                self.check_retirement()?;
                self.check_group(step)?;
                self.check_launch().map(drop)
            }
        }
    }

    /// Whether etcd and Ceph could do without the node.
    pub(super) fn check_bearable(&mut self, step: Step) -> Flow {
        self.check_quorum_for(step)?;
        // A replacement never waits for Ceph, which may be waiting for it.
        if step == Step::Replace {
            self.discover_storage()
        } else {
            self.check_storage()
        }
    }

    /// Ends the running step, so that the next may begin.
    pub(super) fn give_up<T>(&mut self, why: String) -> Flow<T> {
        if let Some(node) = self
            .node
            .filter(|node| self.world.fleet.awaits_probe(node, &self.policy.health))
        {
            return Err(Wait::unprobed(&node.name).into());
        }
        self.may_escalate()?;
        self.attempt.given_up = why;
        Err(Next::Save)
    }

    fn cordon(&mut self) -> Flow {
        let wanted: &[Mark] = if self.attempt.step == Step::Replace {
            &[Mark::Cordon, Mark::Shield]
        } else {
            &[Mark::Cordon]
        };
        let Some(node) = self
            .node
            .filter(|node| marks::add(node, wanted, self.name()).is_some())
        else {
            return Ok(());
        };
        if self.is_drained() {
            // A drained repair holds no slot, and gives way to any other that wants the node.
            self.check_rivals(&self.peers().collect::<Vec<_>>())?;
            self.unless_left_alone()?;
            if node.unschedulable {
                return Ok(());
            }
        } else {
            self.may_act()?;
        }
        self.mark(node, wanted)
    }

    pub(super) fn mark(&self, node: &NodeView, wanted: &[Mark]) -> Flow {
        self.patch_node(
            node,
            format!("add {wanted:?} to node"),
            marks::add(node, wanted, self.name()),
        )
    }

    pub(super) fn unmark(&self, node: Option<&NodeView>, unwanted: &[Mark]) -> Flow {
        let Some(node) = node else { return Ok(()) };
        let ours: Vec<_> = unwanted
            .iter()
            .filter(|mark| mark.owner(node) == Some(self.name()))
            .collect();
        self.patch_node(
            node,
            format!("remove {ours:?} from node"),
            marks::remove(node, unwanted, self.name()),
        )
    }

    fn patch_node(&self, node: &NodeView, what: String, patch: Option<serde_json::Value>) -> Flow {
        patch.map_or(Ok(()), |patch| {
            self.act(Action::PatchNode {
                name: node.name.clone(),
                what,
                patch,
            })
        })
    }

    /// The Drain step never ends by itself, unless a later step is waiting behind it.
    fn drain_and_hold(&mut self) -> Flow {
        let Some(node) = self.node else {
            return self.give_up("the Node is gone".into());
        };
        if self.attempt.drained_at.is_none() {
            self.drain()?;
        }
        self.status.slot = None;
        let ends = if self.is_health() {
            "it recovers, this repair is deleted or another takes over"
        } else {
            "this repair is deleted or another takes over"
        };
        let wait = Wait::progress(
            Reason::Drained,
            "",
            format!(
                "Node {} is drained, and stays cordoned until {ends}.",
                node.name
            ),
        );
        let later_step = self.status.steps.get(self.status.attempts.len());
        let (Some(later), Some(drained_at), None) =
            (later_step, self.attempt.drained_at, self.stable_at(node))
        else {
            return Err(wait.into());
        };
        let timeout = self.policy.repair.reboot_timeout;
        let deadline = self.deadline(drained_at, timeout);
        if self.now < deadline {
            let message = format!(
                "{} If it is still unhealthy at {}, {later} follows.",
                wait.message,
                moment(deadline)
            );
            return Err(Wait { message, ..wait }.until(deadline).into());
        }
        self.give_up(format!(
            "the node was still unhealthy {timeout} after the drain"
        ))
    }
}
