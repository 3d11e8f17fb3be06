//! Which controller owns which part of a NodeRepair.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use noderepair_api::{
    Attempt, CleanupProgress, ControllerStatus, DrainProgress, MachineProgress, NodeRepair,
    NodeRepairStatus, Phase, Reason, conditions, keys,
};
use noderepair_fleet::Wait;

macro_rules! stages {
    ($($stage:ident: $owner:ident,)*) => {
        /// Each is the type of a condition.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Stage { $($stage),* }

        impl Stage {
            pub const ALL: &[Self] = &[$(Self::$stage),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$stage => stringify!($stage)),* }
            }

            pub fn owner(self) -> Owner {
                match self { $(Self::$stage => Owner::$owner),* }
            }
        }
    };
}

stages! {
    ReplacementReady: Machine,
    Drained: Drain,
    Committed: Repair,
    EtcdMemberRemoved: Cleanup,
    Fenced: Machine,
    PodsReleased: Machine,
    Rebooted: Machine,
    ClusterStatusPruned: Cleanup,
    StorageReleased: Cleanup,
    MachineDeleted: Machine,
    NodeDeleted: Cleanup,
}

/// The part of an attempt that a controller owns.
pub trait Progress {
    const OWNER: Owner;

    fn of(attempt: &mut Attempt) -> &mut Self;
}

macro_rules! progress {
    ($($type:ty => $owner:ident $(.$field:ident)?),*) => {$(
        impl Progress for $type {
            const OWNER: Owner = Owner::$owner;

            fn of(attempt: &mut Attempt) -> &mut Self {
                &mut (*attempt)$(.$field)?
            }
        }
    )*};
}

progress!(
    Attempt => Repair,
    DrainProgress => Drain.drain,
    MachineProgress => Machine.machine,
    CleanupProgress => Cleanup.cleanup
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Repair,
    Drain,
    Machine,
    Cleanup,
}

impl Owner {
    pub const ALL: [Self; 4] = [Self::Repair, Self::Drain, Self::Machine, Self::Cleanup];
    /// The controllers that carry out the stages of a step.
    pub const WORKERS: [Self; 3] = [Self::Drain, Self::Cleanup, Self::Machine];

    pub fn name(self) -> &'static str {
        self.finalizer().trim_start_matches("noderepair.dev/")
    }

    pub fn finalizer(self) -> &'static str {
        keys::FINALIZERS[self as usize]
    }

    pub fn holds(self, repair: &NodeRepair) -> bool {
        repair.finalizers().iter().any(|it| it == self.finalizer())
    }

    pub fn owns(self, condition: &Condition) -> bool {
        match Stage::ALL.iter().find(|it| it.name() == condition.type_) {
            Some(stage) => self == stage.owner(),
            None if condition.type_ == conditions::MACHINE_KEPT => self == Self::Machine,
            None => self == Self::Repair,
        }
    }

    pub(crate) fn entry(self, status: &NodeRepairStatus) -> Option<&ControllerStatus> {
        match self {
            Self::Repair => None,
            Self::Drain => Some(&status.controllers.drain),
            Self::Machine => Some(&status.controllers.machine),
            Self::Cleanup => Some(&status.controllers.cleanup),
        }
    }

    pub(crate) fn set_entry(self, status: &mut NodeRepairStatus, entry: ControllerStatus) {
        match self {
            Self::Repair => {}
            Self::Drain => status.controllers.drain = entry,
            Self::Machine => status.controllers.machine = entry,
            Self::Cleanup => status.controllers.cleanup = entry,
        }
    }

    /// Whether what it has reported is about the last attempt. 0.1.0 kept no older conditions.
    pub(crate) fn is_current(self, status: &NodeRepairStatus) -> bool {
        let attempt = self.entry(status).and_then(|it| it.attempt);
        attempt.is_none_or(|index| index + 1 == status.attempts.len())
    }

    /// Its entry in `status.controllers`, unless that is from an earlier attempt or from before the outcome.
    pub fn report(self, status: &NodeRepairStatus) -> Option<&ControllerStatus> {
        let is_finalizing = status.outcome.is_some();
        self.entry(status)
            .filter(|it| self.is_current(status) && it.finalizing == is_finalizing)
    }

    /// What it last said that it waits for.
    pub fn wait(self, status: &NodeRepairStatus) -> Option<Wait> {
        let waiting = self.report(status)?.waiting.as_ref()?;
        let reason = Reason::parse(&waiting.reason).unwrap_or(Reason::Progressing);
        Some(Wait {
            severity: waiting.severity,
            ends_at: waiting.ends_at,
            ..Wait::progress(reason, &waiting.brief, &waiting.message)
        })
    }

    pub fn needs_slot(self, status: &NodeRepairStatus) -> bool {
        self.report(status).is_some_and(|it| it.needs_slot)
    }

    pub fn any_needs_slot(status: &NodeRepairStatus) -> bool {
        Self::WORKERS.iter().any(|it| it.needs_slot(status))
    }

    fn brief(self) -> &'static str {
        match self {
            Self::Repair => "the repair controller",
            Self::Drain => "the drain controller",
            Self::Machine => "the machine controller",
            Self::Cleanup => "the cleanup controller",
        }
    }

    /// For a controller whose fresh read contradicts this one's condition. Reporting it wakes this one.
    pub fn must(self, task: impl std::fmt::Display) -> Wait {
        let message = format!("Waiting for {} to {task}.", self.brief());
        Wait::progress(Reason::Progressing, self.brief(), message).back_off()
    }

    /// Whether another controller has reported such a wait.
    pub fn is_awaited(self, status: &NodeRepairStatus) -> bool {
        let waits = |it: &Self| it.wait(status).is_some_and(|it| it.brief == self.brief());
        status.waiting_for == self.brief() || Self::WORKERS.iter().any(waits)
    }

    /// Copies this controller's fields and conditions. Every write of status is made with this, so
    /// that none changes another controller's.
    ///
    /// Two fields change hands. The repair controller records the group on admission, for the machine
    /// controller to go on from, and the commit hands the target's OSDs and volumes to cleanup.
    pub fn apply(self, from: &NodeRepairStatus, to: &mut NodeRepairStatus) {
        match self {
            Self::Repair => {
                let others = std::mem::replace(to, from.clone());
                // Until then there is nobody else, and a restore brings back every field.
                if others.started() {
                    Self::WORKERS.iter().for_each(|it| it.apply(&others, to));
                }
                return;
            }
            Self::Drain => copy(from, to, |from, to| to.drain.clone_from(&from.drain)),
            Self::Machine => {
                copy(from, to, |from, to| to.machine.clone_from(&from.machine));
                let admitted = std::mem::replace(&mut to.machine, from.machine.clone()).group;
                to.machine.group = to.machine.group.take().or(admitted);
            }
            Self::Cleanup => {
                copy(from, to, |from, to| to.cleanup.clone_from(&from.cleanup));
                if from.committed() {
                    to.target.osds.clone_from(&from.target.osds);
                    to.target.local_volumes = from.target.local_volumes.clone();
                }
            }
        }
        self.set_entry(to, self.entry(from).cloned().unwrap_or_default());
        to.conditions.retain(|it| !self.owns(it));
        let ours = from.conditions.iter().filter(|it| self.owns(it));
        to.conditions.extend(ours.cloned());
        sort_conditions(to);
    }

    /// Whether what this controller has recorded differs. Its report and its conditions do not count,
    /// nor do the slot and the plan, which only the repair controller goes by.
    pub(crate) fn has_changed(self, was: &NodeRepairStatus, is: &NodeRepairStatus) -> bool {
        let in_attempts = |differs: fn(&Attempt, &Attempt) -> bool| {
            let mut pairs = was.attempts.iter().zip(&is.attempts);
            pairs.any(|(was, is)| differs(was, is))
        };
        match self {
            Self::Repair => {
                (&was.node_set, &was.target, &was.policy, &was.lease)
                    != (&is.node_set, &is.target, &is.policy, &is.lease)
                    || (was.decision, &was.outcome, was.released_at)
                        != (is.decision, &is.outcome, is.released_at)
                    || (was.attempts.len(), was.started(), was.phase.is_final())
                        != (is.attempts.len(), is.started(), is.phase.is_final())
                    || in_attempts(|was, is| {
                        (&was.given_up, was.member_unhealthy_since, &was.hooks)
                            != (&is.given_up, is.member_unhealthy_since, &is.hooks)
                            || was.evidence_at != is.evidence_at
                    })
            }
            Self::Drain => in_attempts(|was, is| was.drain != is.drain),
            Self::Machine => {
                was.machine != is.machine || in_attempts(|was, is| was.machine != is.machine)
            }
            Self::Cleanup => in_attempts(|was, is| was.cleanup != is.cleanup),
        }
    }
}

/// Whether the repair has succeeded with no commit. The cleanup controller has then had nothing to do, and
/// its finalizer costs no write of its own: it goes with the first of the others.
pub(crate) fn spares_cleanup(repair: &NodeRepair) -> bool {
    let outcome = repair.state().outcome.as_ref();
    outcome.is_some_and(|it| it.phase == Phase::Succeeded) && !repair.state().committed()
}

fn copy(from: &NodeRepairStatus, to: &mut NodeRepairStatus, copy: fn(&Attempt, &mut Attempt)) {
    let pairs = from.attempts.iter().zip(&mut to.attempts);
    pairs.for_each(|(from, to)| copy(from, to));
}

/// The summary first, and then the stages, so that every writer leaves the list in one order.
fn sort_conditions(status: &mut NodeRepairStatus) {
    status
        .conditions
        .sort_by_cached_key(|Condition { type_, .. }| {
            let stage = Stage::ALL.iter().position(|it| it.name() == type_);
            (type_ == conditions::MACHINE_KEPT, stage)
        });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn status(text: &str, time: &str) -> NodeRepairStatus {
        let condition = |type_: &str| json!({"type": type_, "status": "True", "reason": text, "message": "", "lastTransitionTime": time});
        let entry =
            json!({"waiting": {"for": text, "severity": "Progress", "reason": "", "message": ""}});
        from_value(json!({
            "nodeSet": text, "decision": "Committed", "launches": [{"name": text}],
            "target": {"hostname": text, "localVolumes": [{"name": text, "claimNamespace": "", "claimName": "", "claimUID": ""}]},
            "attempts": [{"step": "Remove", "startedAt": time, "drainedAt": time, "fencedAt": time, "purgedAt": time}],
            "controllers": {"drain": entry, "machine": entry, "cleanup": entry},
            "conditions": (["Ready", "Drained", "Fenced", "NodeDeleted"].map(condition)),
        }))
        .unwrap()
    }

    fn differences(one: &Value, other: &Value, path: &str) -> Vec<String> {
        let keys: Vec<String> = match one {
            Value::Object(fields) => fields.keys().cloned().collect(),
            Value::Array(items) => (0..items.len()).map(|it| it.to_string()).collect(),
            _ => return Vec::from_iter((one != other).then(|| path.to_owned())),
        };
        let below = |key: &String| {
            let at = |value: &Value| {
                value
                    .pointer(&format!("/{key}"))
                    .cloned()
                    .unwrap_or_default()
            };
            differences(&at(one), &at(other), &format!("{path}/{key}"))
        };
        keys.iter().flat_map(below).collect()
    }

    #[test]
    fn every_field_and_condition_has_exactly_one_owner() {
        let (old, new) = (
            status("old", "2026-01-01T00:00:00Z"),
            status("new", "2026-01-02T00:00:00Z"),
        );
        let written_by = |owner: Owner| {
            let mut stored = old.clone();
            owner.apply(&new, &mut stored);
            differences(&json!(old), &json!(stored), "")
        };
        let mut written = Owner::ALL.map(written_by).concat();
        let mut all = differences(&json!(old), &json!(new), "");
        written.sort();
        all.sort();
        assert_eq!(written, all);
        assert!(written_by(Owner::Drain).contains(&"/attempts/0/drainedAt".to_owned()));
    }

    #[test]
    fn a_condition_from_an_earlier_attempt_counts_as_absent() {
        let mut status = status("Done", "2026-01-01T00:00:00Z");
        status.controllers.drain.attempt = Some(0);
        assert!(Stage::Drained.condition(&status).is_some());
        status.attempts.push(status.attempts[0].clone());
        assert!(Stage::Drained.condition(&status).is_none());
        assert!(Owner::Drain.wait(&status).is_none());
    }
}
