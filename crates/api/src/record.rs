//! The part of a NodeRepair's status that is also kept in an annotation, since backups keep no status.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, CleanupPolicy, GroupRecord, MachineProgress, MachineStatus, NodeRepair,
    NodeRepairStatus, Target, is_default, keys,
};

/// On every object that Velero has restored.
const VELERO_RESTORE: &str = "velero.io/restore-name";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// A copy under another name is a new repair.
    name: String,
    /// A restored object has another.
    uid: String,
    pub status: NodeRepairStatus,
    /// The policy at the commit.
    #[serde(skip_serializing_if = "is_default")]
    pub cleanup: CleanupPolicy,
}

impl NodeRepair {
    fn record(&self) -> Option<Record> {
        serde_json::from_str(self.annotations().get(keys::RECORD)?).ok()
    }

    /// Whether a backup of the repair, made now, would not be known for one.
    pub fn lacks_record(&self) -> bool {
        !self.spec.dry_run && !self.is_deleting() && !self.annotations().contains_key(keys::RECORD)
    }

    /// What is known of the original, if this repair was restored without its status and has none yet.
    pub fn restored_from(&self) -> Option<Record> {
        let status = self.state();
        if status.started() || status.outcome.is_some() || self.spec.dry_run {
            return None;
        }
        let Some(record) = self.record() else {
            let restored = self.labels().contains_key(VELERO_RESTORE);
            return restored.then(Record::default);
        };
        let is_other =
            self.metadata.uid.as_ref() != Some(&record.uid) || record.status.outcome.is_some();
        (record.name == self.name() && is_other).then_some(record)
    }

    /// The annotation's value for this status, if that is not what it holds. Only what changes
    /// rarely is kept, and the original's record stays until its status is stored again.
    pub fn new_record(&self, status: &NodeRepairStatus) -> Option<String> {
        if self.spec.dry_run || self.is_deleting() || self.restored_from().is_some() {
            return None;
        }
        let attempt = |attempt: &Attempt| Attempt {
            started_at: attempt.started_at,
            machine: MachineProgress {
                machine_kept: attempt.machine.machine_kept.clone(),
                kept_until: attempt.machine.kept_until,
                ..MachineProgress::default()
            },
            ..Attempt::new(attempt.step)
        };
        let group = |group: &GroupRecord| GroupRecord {
            removal: None,
            left_at: None,
            growth: None,
            ..group.clone()
        };
        let ended = status.phase.is_final();
        let record = Record {
            name: self.name().into(),
            uid: self.uid().unwrap_or_default(),
            cleanup: (status.policy.as_ref())
                .filter(|_| status.committed())
                .map(|it| it.cleanup)
                .unwrap_or_default(),
            status: match status.started() || ended {
                true => NodeRepairStatus {
                    node_set: status.node_set.clone(),
                    target: Target {
                        location: String::new(),
                        ..status.target.clone()
                    },
                    steps: status.steps.clone(),
                    surplus: status.surplus,
                    node_was_unhealthy: status.node_was_unhealthy,
                    attempts: status.attempts.iter().map(attempt).collect(),
                    machine: MachineStatus {
                        group: status.machine.group.as_ref().map(group),
                        ..MachineStatus::default()
                    },
                    decision: status.decision.filter(|_| status.committed() || ended),
                    outcome: status.outcome.clone().filter(|_| ended),
                    finished_at: status.finished_at,
                    released_at: status.released_at.filter(|_| self.is_maintenance()),
                    ..NodeRepairStatus::default()
                },
                false => NodeRepairStatus::default(),
            },
        };
        let text = serde_json::to_string(&record).ok()?;
        (self.annotations().get(keys::RECORD) != Some(&text)).then_some(text)
    }
}
