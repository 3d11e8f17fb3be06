//! The set's own launches, by which it grows.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Launch, Mode, Reason};
use noderepair_fleet::{LaunchStreak, Wait, launch_streak};
use noderepair_provisioning::launch;
use noderepair_runtime::{Next, known, or_wait, unless};

use super::planner::BATCH;
use super::{Action, Flow, Query, Set, track};

impl Set<'_> {
    pub(super) fn streak(&self) -> LaunchStreak {
        launch_streak(self.object, self.repairs, &self.status.launches)
    }

    /// Verifies that a machine could be launched right now.
    pub(super) fn check_launch(&self) -> Flow {
        unless(self.streak().obstacle(self.object, self.now))?;
        known(self.facts.launchable.as_ref(), Query::Launchable).map_continue(drop)
    }

    /// The control plane changes by one node at a time, and only while every member answers.
    fn check_control_plane(&self) -> Flow {
        if !self.spec.launches_control_plane() {
            return Continue(());
        }
        let mut repairs = self.repairs.iter();
        let repair =
            repairs.find(|it| it.state().slot.is_some() && it.state().target.control_plane);
        let others = self.fleet.sets().filter(|(name, _)| *name != self.name);
        let mut launches = others.flat_map(|(_, set)| set.object.launches());
        let launch = launches.find(|launch| launch.control_plane && launch.in_flight());
        let busy = match (repair, launch) {
            (Some(repair), _) => format!("NodeRepair {}", repair.name()),
            (None, Some(launch)) => format!("machine {}", launch.name),
            (None, None) => {
                let member_health = known(self.facts.etcd.as_ref(), Query::Etcd)?;
                return or_wait(launch::check_join(member_health));
            }
        };
        let message =
            format!("The control plane changes by one node at a time, and {busy} is under way.");
        let wait = Wait::blocked(Reason::ControlPlaneBusy, "", message);
        Break(wait.back_off().into())
    }

    /// Writes the launches down. The provider is asked after that.
    pub(super) fn record_launches(&mut self) -> Flow {
        self.missing()?;
        self.check_launch()?;
        // After a failure, no more are risked at once than may still fail.
        let failures = self.streak().failures;
        let room = if failures == 0 {
            BATCH
        } else {
            let may_fail = self
                .spec
                .limits
                .max_failed_launches
                .saturating_sub(failures);
            let in_flight = self.status.launches.iter().filter(|it| it.in_flight());
            (may_fail as usize).saturating_sub(in_flight.count())
        };
        if room == 0 {
            return Continue(());
        }
        self.confirm()?;
        // The member that seems to be missing may have registered again, without its labels.
        self.scan(true)?;
        let lost = self.lost_launches()?;
        let room = room.min(self.missing()?.saturating_sub(lost.len()));
        let control_plane = self.spec.launches_control_plane();
        if let Some((name, deadline)) = lost.first().filter(|_| room == 0 || control_plane) {
            let message = format!(
                "Machine {name} has no launch on record, but has until {} to register.",
                moment(*deadline)
            );
            let wait = Wait::progress(Reason::AwaitingJoin, "", message);
            return Break(wait.until(*deadline).into());
        }
        self.check_control_plane()?;
        let mut entropy = self.entropy;
        for location in self.plan.launch.iter().take(room) {
            self.status.launches.push(Launch {
                control_plane,
                ..launch::record(self.object, location.clone(), entropy)
            });
            entropy = entropy
                .wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645)
                .wrapping_add(1)
                .rotate_left(64);
        }
        Break(Next::Store)
    }

    pub(super) fn abandon_launches(&mut self) -> Flow {
        let (active, observes) = (self.is_active(), self.spec.mode == Mode::Observe);
        if active && !self.plan.abandon.is_empty() {
            self.confirm()?;
        }
        let mut changed = false;
        for launch in self.status.launches.iter_mut().filter(|it| !it.unwanted) {
            launch.unwanted = (active && self.plan.abandon.contains(&launch.token))
                || (observes && launch.is_unsent());
            changed |= launch.unwanted;
        }
        if changed {
            Break(Next::Store)
        } else {
            Continue(())
        }
    }

    pub(super) fn drive_launches(&mut self) -> Flow {
        for index in 0..self.status.launches.len() {
            let was_in_flight = self.status.launches[index].in_flight();
            let flow = self.drive(index);
            track(&mut self.waits, flow)?;
            // The plan was made for the launches as they were.
            if was_in_flight != self.status.launches[index].in_flight() {
                return Break(Next::Store);
            }
        }
        self.forget_old_launches();
        Continue(())
    }

    fn drive(&mut self, index: usize) -> Flow {
        let record = &self.status.launches[index];
        if record.is_unsent() && !record.unwanted {
            self.check_launch()?;
            self.check_control_plane()?;
        }
        let (spec, token) = (self.spec, record.token.clone());
        let facts = self.facts.launches.get(&token);
        let snapshot = launch::Snapshot {
            set: Some(self.object).filter(|set| set.metadata.deletion_timestamp.is_none()),
            health: &spec.health,
            join_timeout: spec.repair.join_timeout,
            circuit_breaker: self.state.circuit_breaker(self.now),
            has_grown: false,
            fleet: self.fleet,
            facts: facts.unwrap_or(&launch::NOTHING_READ),
            now: self.now,
        };
        let record = &mut self.status.launches[index];
        let flow = if record.unwanted {
            snapshot.discard(record)
        } else {
            snapshot.join(record)
        };
        let query = |query| Query::Launch(token.clone(), query);
        let action = |action| Action::Launch(token.clone(), action);
        flow.map_break(|next| next.map(query, action))
    }

    /// Keeps only what the count of failed launches is made from.
    fn forget_old_launches(&mut self) {
        let epoch = self.object.launch_epoch();
        let ended = |launch: &Launch| !launch.in_flight() && !launch.has_join_data();
        let launches = &mut self.status.launches;
        launches.retain(|launch| {
            !ended(launch)
                || !launch.kept.is_empty()
                || (launch.epoch == epoch && (launch.failed_at.is_some() || !launch.unwanted))
        });
        let past = launches.iter().filter(|launch| ended(launch)).count();
        let mut excess = past.saturating_sub(BATCH);
        launches.retain_mut(|launch| {
            if !ended(launch) {
                return true;
            }
            (launch.given, launch.addresses, launch.provider) = Default::default();
            let keep = excess == 0;
            excess = excess.saturating_sub(1);
            keep
        });
    }
}
