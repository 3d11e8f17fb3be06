//! The Jobs of hooks, which succeed, fail or hang.

use noderepair_api::{Hook, NodeRepair, Time};
use noderepair_pods::hook::{State, job_name};
use rand::Rng;

use super::World;
use super::promises::Promise;

pub struct Job {
    /// The UID of its repair.
    pub owner: Option<String>,
    ends_at: Option<Time>,
    fails: bool,
}

impl Job {
    pub fn state(&self, now: Time) -> State {
        match self.ends_at {
            Some(time) if now >= time && self.fails => State::Failed("it failed".into()),
            Some(time) if now >= time => State::Succeeded,
            _ => State::Running,
        }
    }
}

impl World {
    pub fn create_job(&mut self, repair: &NodeRepair, hook: &Hook) {
        let name = job_name(repair, &hook.name);
        if self.jobs.contains_key(&name) {
            return;
        }
        // A former leader's request cannot be withdrawn.
        let again = self.ledger.succeeded_jobs.contains(&name) && !self.caller.is_deposed;
        self.forbid(
            again,
            Promise::EachEffectOnce,
            &name,
            "ran again after it had succeeded",
        );
        self.ledger.has_late_job |= self.caller.is_deposed;
        let luck = if self.calm {
            9
        } else {
            self.rng.random_range(0..10)
        };
        self.log(format_args!(
            "{}: Job {name} is made, with luck {luck}",
            repair.name()
        ));
        let job = Job {
            owner: repair.metadata.uid.clone(),
            ends_at: (luck > 0).then(|| self.later(1..=40)),
            fails: luck == 1,
        };
        self.jobs.insert(name, job);
        self.touch();
    }

    pub fn delete_job(&mut self, name: &str) {
        if self
            .jobs
            .remove(name)
            .is_some_and(|it| it.state(self.now) == State::Succeeded)
        {
            self.ledger.succeeded_jobs.push(name.into());
        }
    }

    pub fn has_succeeded(&self, job: &str) -> bool {
        self.ledger.succeeded_jobs.iter().any(|it| it == job)
            || self
                .jobs
                .get(job)
                .is_some_and(|it| it.state(self.now) == State::Succeeded)
    }

    /// As a person does, to run them again.
    pub fn delete_bad_jobs(&mut self) {
        self.jobs
            .retain(|_, job| job.ends_at.is_some() && !job.fails);
        self.touch();
    }
}
