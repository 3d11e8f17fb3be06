//! The limits that repairs share: slots, the hourly cap and the floor of Ready nodes.

use noderepair_api::conditions::moment;
use noderepair_api::{Attempt, Duration, NodeRepair, NodeSet, Phase, Reason, Step};
use noderepair_fleet::{HOUR, Wait, history, is_in_history};
use noderepair_runtime::known;
use std::sync::Arc;

use super::{Flow, Query, Repair, others};

/// Whether it is drained, or waits to begin the step after its Drain. Another repair may take the
/// node meanwhile, and the two must not wait for each other.
fn only_holds_cordon(repair: &NodeRepair) -> bool {
    let status = repair.state();
    let has_given_up =
        |it: &Attempt| it.step == Step::Drain && it.drained_at.is_some() && !it.given_up.is_empty();
    status.phase == Phase::Drained
        || (status.outcome.is_none() && status.attempts.last().is_some_and(has_given_up))
}

impl Repair<'_> {
    /// Takes a slot, and room under the hourly cap if `step` needs it. The caller saves at once,
    /// because the reconciler holds other admissions back until then.
    pub(super) fn admit(&mut self, step: Option<Step>) -> Flow {
        self.queue(step)?;
        self.check_limits(known(self.facts.repairs.as_ref(), Query::Repairs)?, step)?;
        self.status.slot = self.status.slot.or(Some(self.wanted_slot()));
        Ok(())
    }

    /// Asks the cache, which spares the API server and the provider while the answer is no.
    pub(super) fn queue(&mut self, step: Option<Step>) -> Flow {
        self.check_limits(self.world.repairs, step)
    }

    fn check_limits(&mut self, repairs: &[Arc<NodeRepair>], step: Option<Step>) -> Flow {
        let peers: Vec<_> = others(repairs, self.name()).collect();
        self.check_rivals(&peers)?;
        self.check_control_plane_turn(&peers)?;
        self.check_storage_turn(&peers)?;
        self.check_group_turn(&peers)?;
        if let Some(step) = step.filter(|step| *step != Step::Replace) {
            self.check_min_ready(&peers, step)?;
        }
        let Some(set) = self.set.filter(|_| !self.status.surplus) else {
            return Ok(());
        };
        let siblings: Vec<_> = peers
            .into_iter()
            .filter(|peer| peer.set_name() == self.status.node_set && !peer.state().surplus)
            .collect();
        if step == Some(Step::Replace) && self.is_unattended() {
            self.check_hourly_cap(&siblings, set)?;
        }
        if self.status.slot.is_none() {
            self.check_concurrency(&siblings, &set.spec.limits)?;
        }
        Ok(())
    }

    /// At most one repair acts on a node.
    pub(super) fn check_rivals(&self, peers: &[&NodeRepair]) -> Flow {
        let target = &self.status.target;
        let rival = peers.iter().find(|peer| {
            let theirs = &peer.state().target;
            // One with no slot may be waiting for the slot of the very repair that awaits this removal.
            let gives_way =
                self.status.surplus && peer.state().slot.is_none() && !peer.state().committed();
            let acting = peer.is_acting()
                && !only_holds_cordon(peer)
                && !gives_way
                && theirs.overlaps(target);
            // One that was restored from a backup may turn out to be halfway through its work.
            let may_resume = peer.node_name() == target.node_name
                && peer
                    .restored_from()
                    .is_some_and(|it| it.status.started() && it.status.outcome.is_none())
                && self.object.restored_from().is_none();
            // The cache has yet to show that the node is retired, which will cancel this repair.
            acting
                || may_resume
                || (peer.state().committed()
                    && theirs.node_uid == target.node_uid
                    && !target.node_uid.is_empty()
                    && !self.follows_up(peer))
        });
        rival.map_or(Ok(()), |rival| {
            let message = format!(
                "NodeRepair {} is acting on node {}. This one waits for it to end.",
                rival.name(),
                target.node_name
            );
            Err(Wait::blocked(
                Reason::OtherRepairActive,
                format!("repair {}", rival.name()),
                message,
            )
            .into())
        })
    }

    /// Rebooting or replacing a node that is not Ready can only help, and is never held back.
    pub(super) fn check_min_ready(&self, peers: &[&NodeRepair], step: Step) -> Flow {
        let Some(set) = self.set_state().filter(|_| !self.status.surplus) else {
            return Ok(());
        };
        let needed = set.object.spec.limits.min_ready as usize;
        let is_ready = |name: &str| set.node(name).is_some_and(|node| node.is_ready());
        if needed == 0 || !(is_ready(self.node_name()) || step == Step::Remove) {
            return Ok(());
        }
        // A Replace that is still waiting for its new node has taken nothing away yet.
        let disrupts = |peer: &NodeRepair| {
            let waits = peer.state().step == Some(Step::Replace)
                && peer
                    .launches()
                    .iter()
                    .all(|launch| launch.joined_at.is_none());
            peer.is_acting() && !waits
        };
        let mut leaving: Vec<_> = peers
            .iter()
            .filter(|peer| disrupts(peer))
            .map(|peer| peer.node_name())
            .chain([self.node_name()])
            .collect();
        leaving.sort_unstable();
        leaving.dedup();
        let remaining = set
            .ready()
            .saturating_sub(leaving.into_iter().filter(|name| is_ready(name)).count());
        if remaining >= needed {
            return Ok(());
        }
        let message = format!(
            "{remaining} Ready nodes would remain in NodeSet {}, and its limits.minReady is {needed}. Add or mend a node, or lower the limit.",
            self.status.node_set
        );
        Err(Wait::blocked(
            Reason::TooFewReady,
            format!("{needed} other Ready nodes"),
            message,
        )
        .back_off()
        .into())
    }

    /// A repair may be deleted as soon as it ends, so it ends only once its set has counted it.
    pub(super) fn await_history(&self) -> Flow {
        let repair = self.as_stored();
        let ends = repair
            .launches()
            .iter()
            .map(|it| it.failed_at.or(it.joined_at));
        let latest = ends
            .max()
            .flatten()
            .max(self.attempt.started_at)
            .unwrap_or_default();
        // A set that has not done so by then cannot, as when its CRD has not been upgraded.
        let is_counted = |set| is_in_history(set, &repair, self.world.repairs, self.now);
        if self.now >= self.deadline(latest, Duration::minutes(1))
            || self.set.is_none_or(is_counted)
        {
            return Ok(());
        }
        let message = format!(
            "Waiting for NodeSet {} to record this repair in status.history.",
            self.status.node_set
        );
        Err(Wait::progress(Reason::Progressing, "its NodeSet", message)
            .poll()
            .into())
    }

    fn check_hourly_cap(&self, siblings: &[&NodeRepair], set: &NodeSet) -> Flow {
        let started = history(set, siblings.iter().copied(), self.now).replacements;
        let expiries: Vec<_> = started.iter().map(|it| it.started_at + HOUR).collect();
        let cap = set.spec.limits.max_replacements_per_hour as usize;
        let Some(&free_at) = expiries
            .len()
            .checked_sub(cap)
            .and_then(|index| expiries.get(index))
        else {
            return Ok(());
        };
        let message = format!(
            "{} replacements started in the last hour, and limits.maxReplacementsPerHour of NodeSet {} is {cap}. The next may start at {}.",
            expiries.len(),
            self.status.node_set,
            moment(free_at)
        );
        Err(
            Wait::blocked(Reason::HourlyLimit, "the hourly limit", message)
                .back_off()
                .until(free_at)
                .into(),
        )
    }
}
