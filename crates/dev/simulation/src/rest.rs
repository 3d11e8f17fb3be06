//! What must be so once faults have stopped and nothing moves: all is well, or status says why not.

use noderepair_api::{NodeRepair, Reason, conditions};
use noderepair_fleet::NodeView;
use noderepair_fleet::maintenance::{Reboot, Standing};
use noderepair_pods::hook::State;
use noderepair_pods::node_patch::NodePatch;

use crate::world::promises::{Promise, holds_node};
use crate::world::{COPIES, Host, Power, STALE, World};

/// Waits that some other repair has to explain.
const SECOND_HAND: [Reason; 6] = [
    Reason::GroupBusy,
    Reason::CephNotOkToStop,
    Reason::ConcurrencyLimit,
    Reason::OtherRepairActive,
    Reason::ControlPlaneBusy,
    Reason::RemovingSurplus,
];

/// What can still be in the way in a calm world.
const LASTING: [Reason; 25] = [
    Reason::AwaitingApproval,
    Reason::MaintenanceStopped,
    Reason::NodesUnhealthy,
    Reason::NodeNotReady,
    Reason::NotInGroup,
    Reason::ProviderIdUnusable,
    Reason::CephNotOkToStop,
    Reason::CephNotSafeToDestroy,
    Reason::HoldsData,
    Reason::NodesExcluded,
    Reason::Drained,
    Reason::TooManyUnhealthy,
    Reason::ZoneUnreachable,
    Reason::DrainTimedOut,
    Reason::QuorumAtRisk,
    Reason::LastControlPlane,
    Reason::LaunchesStopped,
    Reason::RebootOutcomeUnknown,
    Reason::MachineNotFound,
    Reason::MemberUnmatched,
    Reason::NodeNotFound,
    Reason::FenceNeeded,
    Reason::StepUnsupported,
    Reason::StepsExhausted,
    Reason::Planned,
];

pub fn reason(repair: &NodeRepair) -> Option<Reason> {
    let condition = conditions::find(&repair.state().conditions, conditions::SUCCEEDED)?;
    Reason::parse(&condition.reason)
}

impl World {
    pub fn check_rest(&mut self) {
        let findings = [
            (Promise::UndoesOrFinishes, self.leftover()),
            (Promise::UndoesOrFinishes, self.leftover_in_group()),
            (Promise::UndoesOrFinishes, self.leftover_workload()),
            (Promise::ComesToRest, self.unexplained_work()),
            (Promise::ComesToRest, self.unexplained_wait()),
            (Promise::ComesToRest, self.unexplained_state()),
        ];
        for (promise, what) in findings {
            what.into_iter().for_each(|what| self.breach(promise, what));
        }
    }

    /// The repairs that have neither ended, nor done what was asked, nor called for a person.
    pub fn waiting_repairs(&self) -> impl Iterator<Item = &NodeRepair> {
        self.open_repairs().filter(|repair| {
            !conditions::is_true(&repair.state().conditions, conditions::STALLED)
                && !repair.spec.dry_run
                && !reason(repair).is_some_and(Reason::is_at_rest)
        })
    }

    fn open_repairs(&self) -> impl Iterator<Item = &NodeRepair> {
        let repairs = self.repairs.values().map(AsRef::as_ref);
        repairs.filter(|repair| holds_node(repair))
    }

    fn leftover(&self) -> Option<String> {
        let is_open = |name: &str| self.open_repairs().any(|repair| repair.name() == name);
        let was_lost = |name: &str| self.ledger.deleted_as_restored.iter().any(|it| it == name);
        for node in self.nodes.values() {
            for patch in NodePatch::ALL {
                if let Some(owner) = patch.owner(node).filter(|it| !is_open(it) && !was_lost(it)) {
                    return Some(format!("{owner} left its {patch:?} on {}", node.name));
                }
            }
            let by_hand = self.ledger.cordoned_by_hand.contains(&node.uid);
            if by_hand != (node.unschedulable && NodePatch::Cordon.owner(node).is_none()) {
                return Some(format!("{} is not cordoned as a person left it", node.name));
            }
        }
        self.ledger.stopped_by.iter().find_map(|(host, repair)| {
            let (name, machine) = (repair.name(), &self.hosts[*host]);
            let off = machine.power == Power::Off;
            let by_others = machine.disturbed_at > repair.state().attempts.last()?.started_at?;
            let retired = repair.state().committed() || self.node_of(*host).is_none();
            (off && !self.ledger.may_lack_provider() && !by_others && !retired && !is_open(name))
                .then(|| format!("{name} left machine {host} off"))
        })
    }

    fn leftover_workload(&self) -> Option<String> {
        let has_ended = |uid: &Option<String>| {
            (self.repairs.values()).any(|it| it.metadata.uid == *uid && it.phase().is_final())
        };
        let mut pods = self
            .reboot_pods
            .iter()
            .filter(|_| self.ledger.overdue_pods.is_empty());
        let pod = pods
            .find(|(_, it)| has_ended(&it.owner))
            .map(|(name, _)| name);
        let mut jobs = self.jobs.iter().filter(|_| !self.ledger.has_late_job);
        // The node of a Failed repair may yet come back, and its last hook must not run twice.
        let is_kept = |name: &str, uid: &Option<String>| {
            let mut owners = self.repairs.values().filter(|it| it.metadata.uid == *uid);
            name.starts_with("beforereturn") && owners.any(|it| !it.state().is_over())
        };
        let job = jobs.find(|(name, it)| {
            has_ended(&it.owner)
                && !is_kept(name, &it.owner)
                && !matches!(it.state(self.now), State::Failed(_))
        });
        pod.or(job.map(|(name, _)| name))
            .map(|name| format!("{name} has outlived its repair"))
    }

    /// With no repair open and no breaker, every member has had its planned work.
    fn unexplained_work(&self) -> Option<String> {
        let set = self
            .set
            .as_ref()
            .filter(|_| self.open_repairs().next().is_none())?;
        let is_owed = |node: &&NodeView| {
            let standing = Standing::of(&set.spec.maintenance, node);
            self.is_member(node)
                && (matches!(standing.reboot, Reboot::Unrecorded | Reboot::Due)
                    || !standing.due.is_empty())
        };
        let is_well = set.status.as_ref()?.unhealthy_nodes == 0
            && !conditions::is_true(&set.status.as_ref()?.conditions, conditions::BREAKER_OPEN);
        let owed = self.nodes.values().find(is_owed).filter(|_| is_well)?;
        Some(format!(
            "{} is owed planned work, and nothing is under way",
            owed.name
        ))
    }

    fn leftover_in_group(&self) -> Option<String> {
        let (group, nodes) = (&self.group, self.scenario.nodes);
        if !self.scenario.has_group() || self.open_repairs().next().is_some() {
            return None;
        }
        if let Some(id) = group
            .suspended_for
            .first()
            .filter(|_| !self.ledger.may_lack_provider())
        {
            return Some(format!("the group's healing is still suspended for {id}"));
        }
        // A person can spare an unwanted replacement, by cancelling its removal or deleting the set.
        // A restored repair that is cancelled knows nothing of the growth.
        let is_abandoned = |it: &NodeRepair| reason(it) == Some(Reason::Restored);
        let forgot = self.repairs.values().any(|it| is_abandoned(it));
        let largest = if self.ledger.has_deleted_set || self.ledger.has_spared_surplus || forgot {
            usize::MAX
        } else {
            // An unwanted machine that holds data stays.
            let launches = self.repairs.values().flat_map(|it| it.launches());
            nodes + launches.filter(|it| !it.kept.is_empty()).count()
        };
        let sizes = nodes.saturating_sub(self.ledger.removals)..=largest;
        (!sizes.contains(&group.desired) && !self.ledger.resized_late)
            .then(|| format!("the group's size is {}, not in {sizes:?}", group.desired))
    }

    /// Whether a stated reason is true, for those that the world can tell.
    fn bears_out(&self, reason: Reason) -> bool {
        match reason {
            Reason::CephNotOkToStop => {
                self.copies_up().count() < COPIES || self.daemons().iter().any(|it| !it.ready)
            }
            Reason::ProviderIdUnusable => self.nodes.keys().any(|it| it.starts_with(STALE)),
            Reason::LaunchesStopped => self.set.as_ref().is_none_or(|set| {
                let mut results = set.status.iter().flat_map(|it| &it.history.launches);
                results.any(|it| it.failure.is_some()) || !self.scenario.has_group()
            }),
            Reason::NotInGroup => (0..self.hosts.len())
                .any(|it| self.hosts[it].exists() && !self.group.members.contains(&it)),
            // A kubelet that has died stops no pod.
            Reason::DrainTimedOut => {
                self.budget().allowed == 0
                    || self
                        .nodes
                        .values()
                        .any(|it| it.unschedulable && it.is_unreachable())
            }
            Reason::CephNotSafeToDestroy => self.osds().any(|it| it.has_copy && !it.is_in),
            Reason::QuorumAtRisk => {
                self.answering_voters().count() < self.members.len() || self.members.len() <= 2
            }
            _ => true,
        }
    }

    fn unexplained_wait(&self) -> Option<String> {
        let among = |repair: &NodeRepair, reasons: &[Reason]| {
            reason(repair).is_some_and(|reason| reasons.contains(&reason))
        };
        let lasts = |repair: &NodeRepair| {
            among(repair, &LASTING) && reason(repair).is_some_and(|it| self.bears_out(it))
        };
        // While the breaker is open, a set does not give up on a machine that is joining.
        let join_is_held = self.set.iter().flat_map(|set| &set.status).any(|status| {
            conditions::is_true(&status.conditions, conditions::BREAKER_OPEN)
                && status.launches.iter().any(|launch| launch.in_flight())
        });
        let explained = join_is_held || self.open_repairs().any(lasts);
        let stuck = self
            .open_repairs()
            .find(|repair| !(lasts(repair) || (explained && among(repair, &SECOND_HAND))))?;
        Some(format!(
            "{} waits for ever: {:?}",
            stuck.name(),
            reason(stuck)
        ))
    }

    fn unexplained_state(&self) -> Option<String> {
        let set = self.set.as_ref()?;
        let Some(status) = &set.status else {
            return Some("the set has no status".into());
        };
        let says = |type_| conditions::is_true(&status.conditions, type_);
        if says(conditions::BREAKER_OPEN) || self.open_repairs().next().is_some() {
            return None;
        }
        let members = || self.nodes.values().filter(|it| self.is_member(it));
        if let Some(node) = members().find(|node| !node.is_ready()) {
            return Some(format!(
                "{} is down, and nothing says why it stays so",
                node.name
            ));
        }
        let blocked = conditions::find(&status.conditions, conditions::CONVERGED)
            .and_then(|condition| Reason::parse(&condition.reason))
            .is_some_and(|reason| LASTING.contains(&reason));
        let size = members().count();
        if !blocked && set.spec.replicas.is_some_and(|it| it as usize != size) {
            return Some(format!(
                "the set has {size} nodes, not {:?}",
                set.spec.replicas
            ));
        }
        let known = |id: &str| {
            status.leaks.iter().any(|leak| leak.provider_id == id)
                || status
                    .launches
                    .iter()
                    .any(|it| it.in_flight() && it.provider_id == id)
                || self.repairs.values().any(|repair| {
                    repair.state().target.provider_id == id
                        && repair.state().machine_kept().is_some()
                })
        };
        // What a group has given up is on record only in its repair. A person may delete that, or
        // restore it from a backup that is older than the record.
        let is_forgotten = |host: &Host| {
            self.ledger.lost_launches.contains(&host.id)
                || self.repairs.values().any(|it| {
                    reason(it) == Some(Reason::Restored) && it.state().target.provider_id == host.id
                })
        };
        let is_operators = |index: usize, host: &Host| match self.scenario.has_group() {
            true => {
                !self.group.members.contains(&index)
                    && !is_forgotten(host)
                    && host.volume.is_none()
                    && self.osds().all(|osd| osd.host != index)
            }
            false => !host.labels.is_empty(),
        };
        let (_, lost) = self.hosts.iter().enumerate().find(|(index, host)| {
            host.exists()
                && is_operators(*index, host)
                && self.node_of(*index).is_none()
                && !known(&host.id)
        })?;
        Some(format!(
            "machine {} has leaked, and nothing says so",
            lost.name
        ))
    }
}
