//! What must be so once faults have stopped and nothing moves: all is well, or status says why not.

use noderepair_api::{NodeRepair, Reason, conditions};
use noderepair_drain::marks::Mark;

use crate::promises::{Promise, holds_node};
use crate::world::{Power, World};

/// Waits that some other repair has to explain.
const SECOND_HAND: [Reason; 4] = [
    Reason::ConcurrencyLimit,
    Reason::OtherRepairActive,
    Reason::ControlPlaneBusy,
    Reason::RemovingSurplus,
];

/// What can still be in the way in a calm world.
const LASTING: [Reason; 16] = [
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
            (Promise::ComesToRest, self.unexplained_wait()),
            (Promise::ComesToRest, self.unexplained_state()),
        ];
        for (promise, what) in findings {
            what.into_iter().for_each(|what| self.breach(promise, what));
        }
    }

    fn open_repairs(&self) -> impl Iterator<Item = &NodeRepair> {
        let repairs = self.repairs.values().map(AsRef::as_ref);
        repairs.filter(|repair| holds_node(repair))
    }

    fn leftover(&self) -> Option<String> {
        let is_open = |name: &str| self.open_repairs().any(|repair| repair.name() == name);
        for node in self.nodes.values() {
            for mark in Mark::ALL {
                if let Some(owner) = mark.owner(node).filter(|owner| !is_open(owner)) {
                    return Some(format!("{owner} left its {mark:?} on {}", node.name));
                }
            }
            let by_hand = self.ledger.cordoned_by_hand.contains(&node.uid);
            if by_hand != (node.unschedulable && Mark::Cordon.owner(node).is_none()) {
                return Some(format!("{} is not cordoned as a person left it", node.name));
            }
        }
        self.ledger.stopped_by.iter().find_map(|(host, repair)| {
            let (name, machine) = (repair.name(), &self.hosts[*host]);
            let off = machine.power == Power::Off;
            let by_others = machine.disturbed_at > repair.state().attempts.last()?.started_at?;
            let retired = repair.state().committed() || self.node_of(*host).is_none();
            (off && !by_others && !retired && !is_open(name))
                .then(|| format!("{name} left machine {host} off"))
        })
    }

    /// Whether a stated reason is true, for those that the world can tell.
    fn bears_out(&self, reason: Reason) -> bool {
        match reason {
            Reason::DrainTimedOut => self.budget().allowed == 0,
            Reason::QuorumAtRisk => {
                self.answering_voters().count() < self.members.len() || self.members.len() <= 2
            }
            _ => true,
        }
    }

    fn unexplained_wait(&self) -> Option<String> {
        let among = |repair: &NodeRepair, reasons: &[Reason]| {
            reason(repair).is_some_and(|reason| reasons.contains(&reason) && self.bears_out(reason))
        };
        // While the breaker is open, a set does not give up on a machine that is joining.
        let join_is_held = self.set.iter().flat_map(|set| &set.status).any(|status| {
            conditions::is_true(&status.conditions, conditions::BREAKER_OPEN)
                && status.launches.iter().any(|launch| launch.in_flight())
        });
        let explained = join_is_held || self.open_repairs().any(|repair| among(repair, &LASTING));
        let stuck = self.open_repairs().find(|repair| {
            !(among(repair, &LASTING) || (explained && among(repair, &SECOND_HAND)))
        })?;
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
        let (_, lost) = self.hosts.iter().enumerate().find(|(index, host)| {
            host.exists()
                && !host.labels.is_empty()
                && self.node_of(*index).is_none()
                && !known(&host.id)
        })?;
        Some(format!(
            "machine {} has leaked, and nothing says so",
            lost.name
        ))
    }
}
