//! Getting a replacement to join, and taking back the machines that did not.

use noderepair_api::{Launch, NodeSet, Phase, ProviderKind, Reason, Role, Step};
use noderepair_fleet::{NodeView, Severity, Wait, launch_streak};
use noderepair_pods::marks::Mark;
use noderepair_provisioning::launch;
use noderepair_runtime::{Next, known};

use super::{Action, Flow, Query, Repair};

const LAUNCHES_KEPT: usize = 20;

type LaunchStage = fn(&launch::Snapshot<'_>, &mut Launch) -> launch::Flow<()>;

impl<'a> Repair<'a> {
    fn wanted_launch(&self) -> Option<usize> {
        self.status
            .launches
            .iter()
            .position(|launch| !launch.unwanted)
    }

    pub(super) fn has_replacement(&self) -> bool {
        self.status
            .launches
            .iter()
            .any(|launch| !launch.unwanted && !launch.provider_id.is_empty())
    }

    /// The set, if it is able to launch a machine that could join.
    pub(super) fn launching_set(&self) -> Flow<&'a NodeSet> {
        let name = &self.status.node_set;
        let refusal = |why: String| {
            Wait::stalled(
                Reason::StepUnsupported,
                "a NodeSet that can do the steps",
                format!("NodeSet {name} cannot do this: {why}."),
            )
        };
        let set = self
            .set
            .ok_or_else(|| refusal("it has been deleted".into()))?;
        if let Some(why) = set.spec.obstacle(Step::Replace) {
            return Err(refusal(why).into());
        }
        // A group is resized through the old machine's provider, which must then be the set's.
        let (then, now) = (&self.policy.provider, &set.spec.provider);
        if let Some((then, now)) = then.as_ref().zip(now.as_ref())
            && [then.kind(), now.kind()].contains(&ProviderKind::Group)
            && (then.name(), then.kind()) != (now.name(), now.kind())
        {
            return Err(refusal(format!(
        "its provider is now {}, which cannot replace a machine that was repaired through {}", now.name(), then.name()
    )).into());
        }
        let joins_control_plane = set
            .spec
            .template
            .as_ref()
            .is_none_or(|template| template.role == Role::ControlPlane);
        if self.status.target.control_plane && !joins_control_plane {
            return Err(refusal(format!(
                "node {} is in the control plane, but spec.template.role is Worker",
                self.node_name()
            ))
            .into());
        }
        if let Some(stop) = launch_streak(set, self.world.repairs, &self.status.launches).stop(set)
        {
            // Another repair's launch may yet end the streak, and that wakes nobody.
            return Err(stop.back_off().into());
        }
        known(self.facts.bootstrap.as_ref(), Query::Bootstrap)?;
        Ok(set)
    }

    /// Verifies that a machine could be launched right now.
    pub(super) fn check_launch(&self) -> Flow<&'a NodeSet> {
        let set = self.launching_set()?;
        let obstacle =
            launch_streak(set, self.world.repairs, &self.status.launches).obstacle(set, self.now);
        obstacle.map_or(Ok(set), |obstacle| Err(obstacle.into()))
    }

    /// Done once a replacement has joined, or a committed repair has to end without one.
    pub(super) fn replacement(&mut self) -> Flow {
        // A group launches again for each machine that it is relieved of, so stopping means keeping one.
        let failed_in_group = self.has_groups()
            && self.status.committed()
            && self.status.launches.iter().any(|launch| {
                launch.unwanted
                    && launch.in_flight()
                    && launch.left_group_at.is_none()
                    && launch.removed_by.is_empty()
            });
        if let Some(set) = self
            .set
            .filter(|_| failed_in_group && !self.object.is_deleting())
            && let Some(stop) =
                launch_streak(set, self.world.repairs, &self.status.launches).stop(set)
        {
            return Err(stop.back_off().into());
        }
        self.excuse_lack_of_room();
        self.discard_unwanted()?;
        let Some(index) = self.wanted_launch() else {
            if self.has_groups() {
                return self.claim_successor();
            }
            return match self.record_launch() {
                // Nobody is going to mend the set of a repair that is itself being taken away.
                Err(Next::Wait(wait))
                    if wait.severity == Severity::Stalled
                        && (self.set.is_none() || self.object.is_deleting()) =>
                {
                    Ok(())
                }
                other => other,
            };
        };
        self.doubt_replacement(index);
        if self.status.launches[index].joined_at.is_none() {
            self.doubt_successor()?;
        }
        if self.status.launches[index].is_unsent()
            && self.set.is_some_and(|set| set.spec.template.is_some())
        {
            self.check_launch()?;
            self.check_join()?;
            self.may_act()?;
        }
        let had_joined = self.status.launches[index].joined_at.is_some();
        let joined = self.drive(index, |snapshot, launch| snapshot.join(launch));
        // After the commit any successor beats none, unless its group can simply be asked for another.
        let can_retry = self.has_groups() && !self.group_deletes() && !had_joined;
        if self.status.launches[index].joined_at.is_some()
            && (!self.status.committed() || can_retry)
        {
            self.check_zone(index)?;
        }
        if matches!(joined, Ok(()) | Err(Next::Wait(_))) {
            self.shield(index)?;
        }
        joined
    }

    fn record_launch(&mut self) -> Flow {
        self.await_room()?;
        let set = self.check_launch()?;
        if !self.status.committed() {
            self.unless_restrained()?;
            self.unless_set_may_withdraw()?;
        }
        self.check_join()?;
        self.may_act()?;
        self.push_launch(Launch {
            replaces: self.replaces_label(),
            ..launch::record(set, self.status.target.location.clone(), self.world.entropy)
        });
        Err(Next::Save)
    }

    pub(super) fn push_launch(&mut self, launch: Launch) {
        let excess = (self.status.launches.len() + 1).saturating_sub(LAUNCHES_KEPT);
        self.status.launches.drain(..excess);
        self.status.launches.push(launch);
    }

    /// A serving node is not given up for a replacement that has fallen ill since it joined.
    fn doubt_replacement(&mut self, index: usize) {
        let launch = &self.status.launches[index];
        let healthy = self.world.fleet.node_of_launch(launch).is_some_and(|node| {
            self.stable_at(node).is_some() && launch::shortfall(self.set, launch, node).is_none()
        });
        if launch.joined_at.is_some() && !healthy && !self.status.committed() {
            let launch = &mut self.status.launches[index];
            (launch.joined_at, launch.waiting_since) = (None, Some(self.now));
        }
    }

    /// An empty new node is just what an autoscaler would remove.
    fn shield(&self, index: usize) -> Flow {
        let cached = self
            .world
            .fleet
            .node_of_launch(&self.status.launches[index]);
        // A repair of the new node itself owns the shield, and the two must not fight over it.
        let wants_one = |node: &NodeView| !Mark::Shield.is_on(node) && node.hold().is_none();
        let Some(cached) = cached.filter(|node| wants_one(node)) else {
            return Ok(());
        };
        self.read_node(&cached.name)?
            .filter(|node| node.uid == cached.uid && wants_one(node))
            .map_or(Ok(()), |node| self.mark(node, &[Mark::Shield]))
    }

    pub(super) fn discard_unwanted(&mut self) -> Flow {
        for index in 0..self.status.launches.len() {
            if self.status.launches[index].unwanted {
                let was_discarded = self.status.launches[index].discarded_at.is_some();
                self.drive(index, |snapshot, launch| snapshot.discard(launch))?;
                if !was_discarded {
                    self.resume_growth(index)?;
                }
            }
        }
        Ok(())
    }

    fn drive(&mut self, index: usize, stage: LaunchStage) -> Flow {
        let (restraint, token) = (self.restraint(), self.status.launches[index].token.clone());
        let snapshot = launch::Snapshot {
            set: self.set,
            health: &self.policy.health,
            join_timeout: self.policy.repair.join_timeout,
            restraint,
            fleet: self.world.fleet,
            facts: self
                .facts
                .launches
                .get(&token)
                .unwrap_or(&launch::NOTHING_READ),
            now: self.now,
        };
        stage(&snapshot, &mut self.status.launches[index]).map_err(|next| {
            next.map(
                |query| Query::Launch(token.clone(), query),
                |action| Action::Launch(token.clone(), action),
            )
        })
    }

    pub(super) fn conclude_replacement(&mut self) {
        let kept = self.status.launches.iter().filter(|it| !it.kept.is_empty());
        let kept = kept.map(|it| {
            format!(
                " The unwanted machine {} was not deleted, because {}.",
                it.name, it.kept
            )
        });
        let summary = self.retirement_summary() + &kept.collect::<String>();
        match self
            .wanted_launch()
            .map(|index| self.status.launches[index].node_name.clone())
        {
            Some(successor) => self.conclude(
                Phase::Succeeded,
                Reason::Replaced,
                format!("Node {successor} has joined. {summary}"),
            ),
            None if self.has_groups() => {
                self.conclude(
                    Phase::Succeeded,
                    Reason::Removed,
                    format!("{summary} Its group was left to decide whether it needs a successor."),
                );
            }
            None => {
                let message = format!(
                    "{summary} No replacement was launched, as the NodeSet or this repair was deleted first."
                );
                self.conclude(Phase::Failed, Reason::StepsExhausted, message);
            }
        }
    }
}
