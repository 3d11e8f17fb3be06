//! The one table of what each step does, and in which order.
//!
//! Whose turn it is, the phase, the dry run's plan and the table in `docs/architecture.md` all follow
//! from it.

use std::ops::ControlFlow::Continue;
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use noderepair_api::{
    CephPolicy, Launch, LocalVolumePolicy, NodeRepairStatus, Phase, Reason, Step, conditions,
};
use noderepair_fleet::Wait;

use crate::Stage::{self, *};
use crate::checks::successor;
use crate::{Flow, Repair};

/// A False condition with one of these reasons is passed all the same.
const FINAL_REASONS: [Reason; 7] = [
    Reason::NotNeeded,
    Reason::Kept,
    Reason::ClusterStatusUnparsable,
    Reason::PoweredOn,
    Reason::MachineGone,
    Reason::NoNewBoot,
    Reason::NoSuccessor,
];

pub struct Row {
    pub step: Step,
    pub case: Case,
    pub stages: &'static [Stage],
    /// Where ReplacementReady comes last, the launch begins after this stage, and runs beside the rest.
    pub launch_after: Option<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Usual,
    /// The node serves nothing, so it is not kept for its successor.
    Unreachable,
    /// `kubeadm join` waits for every member, so the dead one leaves first.
    DeadEtcdMember,
    /// The group deletes the machine, and may launch a successor of the same name.
    GroupDeletes,
}

#[rustfmt::skip]
pub const TABLE: &[Row] = &[
    row(Step::Drain, Case::Usual, None, &[Drained]),
    row(Step::Reboot, Case::Usual, None, &[Drained, Rebooted]),
    row(Step::PowerCycle, Case::Usual, None, &[Drained, Fenced, PodsReleased, Rebooted]),
    row(Step::Replace, Case::Usual, None, &[
        ReplacementReady, Drained, Committed, EtcdMemberRemoved, Fenced, PodsReleased,
        ClusterStatusPruned, StorageReleased, MachineDeleted, NodeDeleted,
    ]),
    row(Step::Replace, Case::Unreachable, Some(Committed), &[
        Drained, Committed, EtcdMemberRemoved, Fenced, PodsReleased,
        ClusterStatusPruned, StorageReleased, MachineDeleted, NodeDeleted, ReplacementReady,
    ]),
    row(Step::Replace, Case::DeadEtcdMember, Some(ClusterStatusPruned), &[
        Drained, Committed, EtcdMemberRemoved, Fenced, PodsReleased,
        ClusterStatusPruned, StorageReleased, MachineDeleted, NodeDeleted, ReplacementReady,
    ]),
    row(Step::Replace, Case::GroupDeletes, Some(NodeDeleted), &[
        Drained, Committed, EtcdMemberRemoved, Fenced, PodsReleased,
        ClusterStatusPruned, StorageReleased, NodeDeleted, MachineDeleted, ReplacementReady,
    ]),
    row(Step::Remove, Case::Usual, None, &[
        Drained, Committed, EtcdMemberRemoved, Fenced, PodsReleased,
        ClusterStatusPruned, StorageReleased, MachineDeleted, NodeDeleted,
    ]),
    row(Step::Remove, Case::GroupDeletes, None, &[
        Drained, Committed, EtcdMemberRemoved, Fenced, PodsReleased,
        ClusterStatusPruned, StorageReleased, NodeDeleted, MachineDeleted,
    ]),
];

/// The same rows for a target with `fenceFirst`, in which Fenced and EtcdMemberRemoved change places.
static FENCE_FIRST: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let swapped = |row: &Row| {
        let mut stages = row.stages.to_vec();
        let is_pair = |pair: &[Stage]| pair == [EtcdMemberRemoved, Fenced];
        if let Some(at) = stages.windows(2).position(is_pair) {
            stages.swap(at, at + 1);
        }
        Row {
            stages: stages.leak(),
            ..*row
        }
    };
    TABLE.iter().map(swapped).collect()
});

const fn row(step: Step, case: Case, launch_after: Option<Stage>, stages: &'static [Stage]) -> Row {
    Row {
        step,
        case,
        stages,
        launch_after,
    }
}

impl Stage {
    /// For a stage that its owner has no code for.
    pub fn unimplemented(self) -> Wait {
        let owner = self.owner().name();
        let message = format!("The {owner} controller cannot carry out {self:?}.");
        Wait::stalled(Reason::StepUnsupported, "other steps", message)
    }

    /// The phase while the repair is at this stage.
    fn phase(self) -> Phase {
        match self {
            ReplacementReady => Phase::Replacing,
            Drained => Phase::Draining,
            Committed | EtcdMemberRemoved | Fenced | PodsReleased => Phase::Fencing,
            Rebooted => Phase::Rebooting,
            ClusterStatusPruned | StorageReleased | MachineDeleted | NodeDeleted => {
                Phase::CleaningUp
            }
        }
    }

    /// Whether the attempt's record is past this stage's phase. Unlike a condition, that does not go
    /// back when a late pod arrives, or etcd misses an answer.
    fn phase_is_over(self, repair: &Repair) -> bool {
        let (drain, machine) = (&repair.attempt.drain, &repair.attempt.machine);
        let has_joined = |it: &Launch| it.joined_at.is_some() && !it.unwanted;
        match self.phase() {
            Phase::Draining => {
                repair.attempt.step != Step::Drain
                    && (!repair.is_live() || drain.drained_at.is_some() || repair.power_touched())
            }
            Phase::Fencing if repair.attempt.step.retires() => machine.released_at.is_some(),
            Phase::Fencing => machine.power_on.is_some(),
            Phase::CleaningUp => repair.attempt.cleanup.retired_at.is_some(),
            Phase::Replacing => repair.launches().iter().any(has_joined),
            _ => false,
        }
    }

    /// The condition, unless it is from an earlier attempt.
    pub fn condition(self, status: &NodeRepairStatus) -> Option<&Condition> {
        conditions::find(&status.conditions, self.name())
            .filter(|_| self.owner().is_current(status))
    }

    /// Whether the target has nothing for this stage to do, so that nobody waits for its condition.
    pub fn is_empty(self, repair: &Repair) -> bool {
        // The controllers must agree, so what only one of them has read does not count.
        let (target, policy) = (&repair.object.state().target, repair.cleanup_policy());
        match self {
            EtcdMemberRemoved => !target.control_plane,
            ClusterStatusPruned => {
                !target.control_plane && !target.k3s && !target.node_uid.is_empty()
            }
            StorageReleased => {
                target.osds.is_empty()
                    && policy.ceph == CephPolicy::Keep
                    && policy.local_volumes == LocalVolumePolicy::Keep
            }
            _ => false,
        }
    }

    pub fn is_passed(self, repair: &Repair) -> bool {
        match self {
            // The condition only repeats the decision, and a repair of 0.1.0 has yet to get it.
            Committed => repair.status.committed(),
            _ => self.is_empty(repair) || self.condition(&repair.status).is_some_and(is_passed),
        }
    }
}

pub(crate) fn is_passed(condition: &Condition) -> bool {
    condition.status == "True"
        || Reason::parse(&condition.reason).is_some_and(|it| FINAL_REASONS.contains(&it))
}

impl Row {
    /// The row of the running attempt.
    pub fn of<A>(repair: &Repair) -> Flow<A, &'static Self> {
        let step = repair.attempt.step;
        let launches_first =
            step == Step::Replace && !repair.status.committed() && successor::comes_first(repair)?;
        Continue(Self::select(repair, step, launches_first))
    }

    pub fn select(repair: &Repair, step: Step, launches_first: bool) -> &'static Self {
        // A launch that has begun is seen through, whatever has become of the member since.
        let awaits_member = repair.status.target.control_plane && repair.launches().is_empty();
        let case = match step {
            _ if repair.group_deletes() && step.retires() => Case::GroupDeletes,
            Step::Replace if !launches_first && awaits_member => Case::DeadEtcdMember,
            Step::Replace if !launches_first => Case::Unreachable,
            _ => Case::Usual,
        };
        let table: &'static [Row] = match repair.status.target.fence_first {
            true => FENCE_FIRST.as_slice(),
            false => TABLE,
        };
        let row = table.iter().find(|it| it.step == step && it.case == case);
        row.unwrap_or(&TABLE[0])
    }

    /// The stages that come before this one begins.
    fn before(&self, stage: Stage) -> &'static [Stage] {
        let position = |stage| self.stages.iter().position(|it| *it == stage);
        let end = match self.launch_after.filter(|_| stage == ReplacementReady) {
            Some(after) => position(after).map(|index| index + 1),
            None => position(stage),
        };
        &self.stages[..end.unwrap_or(self.stages.len())]
    }

    pub fn in_order_of_start(&self) -> Vec<Stage> {
        let mut stages = self.stages.to_vec();
        stages.sort_by_key(|it| (self.before(*it).len(), *it != ReplacementReady));
        stages
    }

    pub fn is_due(&self, stage: Stage, repair: &Repair) -> bool {
        match self.launch_after.filter(|_| stage == ReplacementReady) {
            // A node that comes back is drained again, and its pods may need the successor to go to.
            Some(after) => after.is_passed(repair),
            None => self.before(stage).iter().all(|it| it.is_passed(repair)),
        }
    }

    pub fn is_done(&self, repair: &Repair) -> bool {
        self.stages.iter().all(|it| it.is_passed(repair))
    }
}

/// The phase of a running attempt.
pub fn phase(repair: &Repair) -> Phase {
    let launches_first = repair.is_live()
        && repair.attempt.drain.draining_since.is_none()
        && !repair.status.committed();
    let stages = Row::select(repair, repair.attempt.step, launches_first).stages;
    let current = stages.iter().find(|it| !it.phase_is_over(repair));
    let current = current.or(stages.last());
    current.map_or(Phase::Pending, |it| it.phase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_row_releases_or_deletes_before_its_fence_or_retires_before_its_commit() {
        for row in TABLE.iter().chain(FENCE_FIRST.iter()) {
            let needs = |stage: Stage, earlier: Stage| {
                let holds = !row.stages.contains(&stage) || row.before(stage).contains(&earlier);
                assert!(
                    holds,
                    "{:?} {:?}: {stage:?} needs {earlier:?}",
                    row.step, row.case
                );
            };
            for stage in [Rebooted, Committed, Fenced] {
                needs(stage, Drained);
            }
            needs(PodsReleased, Fenced);
            needs(EtcdMemberRemoved, Committed);
            for stage in [
                ClusterStatusPruned,
                StorageReleased,
                MachineDeleted,
                NodeDeleted,
            ] {
                needs(stage, PodsReleased);
                needs(stage, EtcdMemberRemoved);
            }
            needs(MachineDeleted, StorageReleased);
        }
    }

    #[test]
    fn every_retirement_can_fence_between_its_commit_and_its_members_removal() {
        for row in FENCE_FIRST.iter().filter(|it| it.step.retires()) {
            assert!(
                row.before(EtcdMemberRemoved)
                    .ends_with(&[Committed, Fenced])
            );
            assert!(row.before(PodsReleased).contains(&EtcdMemberRemoved));
        }
    }

    #[test]
    fn a_dead_nodes_launch_does_not_wait_for_its_fence() {
        let row = TABLE
            .iter()
            .find(|it| it.case == Case::Unreachable)
            .unwrap();
        assert_eq!(row.before(ReplacementReady), [Drained, Committed]);
    }
}
