//! Which Node, machine and set a repair is about.
//!
//! Every controller works this out for itself. Only the repair controller stores it.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{
    Launch, LeaseSighting, NodeRepair, NodeSet, Step, Target, Trigger, is_placeholder, same_machine,
};
use noderepair_fleet::Wait;
use noderepair_provisioning::matching;
use noderepair_runtime::Next;
use noderepair_teardown::ceph;
use noderepair_teardown::etcd::{Health, Match};

use crate::checks::quorum;
use crate::{Flow, Query, Repair};

impl<'a> Repair<'a> {
    pub fn identify<A>(&mut self) -> Flow<A> {
        self.status.target.node_name = self.node_name().into();
        self.identify_node()?;
        if self.status.started() {
            self.follow_node()?;
        } else {
            self.identify_set()?;
        }
        self.set = self.read_set(&self.status.node_set)?;
        for name in self.selecting_sets() {
            if name != self.status.node_set {
                self.other_sets.extend(self.read_set(name)?);
            }
        }
        self.follow_policy();
        self.match_machine()?;
        // A node that is still joining has no role label yet.
        let launches_servers = self.set.is_some_and(|it| it.spec.launches_control_plane());
        self.status.target.control_plane |= self.status.surplus && launches_servers;
        self.note_readings();
        Continue(())
    }

    /// Adds to the record what this reconcile's readings tell of the target. The checks that asked
    /// for them change nothing themselves.
    pub fn note_readings(&mut self) {
        if let Some(Ok(Some(machine))) = &self.facts.machine {
            self.status.target.location = machine.location.clone().unwrap_or_default();
        }
        // Rook names a host by name, so under a re-created Node only what was recorded earlier is ours.
        if self.recreated_node.is_none() {
            let (facts, target) = (self.facts, &mut self.status.target);
            if ceph::discover(target, &facts.ceph).is_continue() && target.osds.is_empty() {
                let _ = ceph::inventory(target, &facts.ceph);
            }
        }
        self.note_member();
        self.note_lease();
        if self.status.steps.iter().any(|step| step.retires()) {
            self.note_former_names();
        }
    }

    fn note_member(&mut self) {
        let (facts, name, now) = (self.facts, self.node_name(), self.now);
        let Some(Ok(member_health)) = &facts.etcd else {
            return;
        };
        // A member that was not there at the commit is some successor's.
        if self.status.committed() || !self.status.target.control_plane {
            return;
        }
        let leaves_with_machine = self.provider_can(|it| it.removes_etcd_member);
        let target = &mut self.status.target;
        if target.etcd_member_id.is_empty()
            && let Match::One(id) = member_health.member_list.matching(name, &target.addresses)
        {
            target.etcd_member_id = format!("{id:x}");
            target.etcd_cluster_id = format!("{:x}", member_health.member_list.cluster_id);
        }
        target.fence_first =
            leaves_with_machine || quorum::fences_first(target, &member_health.member_list);
        let id = u64::from_str_radix(&target.etcd_member_id, 16).ok();
        let member = id.and_then(|id| member_health.member_list.member(id));
        let since = self.attempt.member_unhealthy_since.unwrap_or(now);
        let is_failing = self.attempt.step == Step::Replace
            && member.is_some_and(|it| it.health != Health::Healthy);
        self.attempt.member_unhealthy_since = is_failing.then_some(since);
    }

    /// The kubelet's silence is timed on the operator's clock.
    fn note_lease(&mut self) {
        if self.is_live() {
            // An earlier silence must not count toward the next.
            self.status.lease = None;
        } else if let Some(Ok(lease)) = &self.facts.lease {
            let lease = lease.as_ref().filter(|_| self.recreated_node.is_none());
            let (renew_time, seen_at) = (lease.and_then(|it| it.renew_time), self.now);
            let sighting = &mut self.status.lease;
            sighting.take_if(|seen| seen.renew_time != renew_time && renew_time.is_some());
            sighting.get_or_insert(LeaseSighting {
                renew_time,
                seen_at,
            });
        }
    }

    fn note_former_names(&mut self) {
        let (fleet, target) = (self.fleet, &self.status.target);
        let is_ours = |id: &str| same_machine(id, &target.provider_id);
        let targets = self.peers().map(|peer| &peer.state().target);
        let targets = targets.filter(|it| is_ours(&it.provider_id));
        let launches = self.peers().flat_map(NodeRepair::launches);
        let launches = launches.chain(self.set.into_iter().flat_map(|set| set.launches()));
        let launches = launches.filter(|it| is_ours(&it.provider_id));
        let names: BTreeSet<_> = (target.names().chain(targets.flat_map(Target::names)))
            .chain(launches.flat_map(|it| &it.node_names).map(String::as_str))
            .chain(fleet.former_names(&target.provider_id))
            .filter(|name| *name != target.node_name && *name != target.hostname)
            .collect();
        self.status.target.former_names = names.into_iter().map(Into::into).collect();
    }

    fn identify_node<A>(&mut self) -> Flow<A> {
        let (uid, started) = (self.object.node_uid(), self.status.started());
        match self.read_node(self.node_name())? {
            Some(node) if node.uid == uid || (uid.is_empty() && !started) => self.node = Some(node),
            // The machine that the repair has committed to retire has registered again. Once it is
            // retired, a kept machine that somebody starts is a new node, or no repair would ever see to it.
            Some(node) if self.is_retiring() && self.is_same_machine(node) => {
                self.status.target.node_uid.clone_from(&node.uid);
                self.node = Some(node);
            }
            other => self.recreated_node = other,
        }
        match self.node {
            Some(node) if !started => {
                self.status.target = Target {
                    location: self.status.target.location.clone(),
                    ..node.target()
                }
            }
            Some(node)
                if self.status.target.provider_id.is_empty()
                    || (is_placeholder(&self.status.target.provider_id)
                        && !node.awaits_match()
                        && !self.status.committed()) =>
            {
                self.status.target.provider_id.clone_from(&node.provider_id);
                self.status.target.node_created_at = node.target().node_created_at;
            }
            None if !started && self.status.target.node_uid.is_empty() => self.recall_target(),
            _ => {}
        }
        Continue(())
    }

    /// Finds the machine of a stock k3s Node that has not been matched beforehand.
    fn match_machine<A>(&mut self) -> Flow<A> {
        let facts = self.facts;
        let target = &mut self.status.target;
        if !is_placeholder(&target.provider_id) {
            target.node_created_at = None;
        }
        if target.node_created_at.is_none()
            || self.policy.provider.is_none()
            || self.object.spec.steps.as_deref() == Some(&[Step::Drain])
            || self.status.decision.is_some()
        {
            return Continue(());
        }
        let (target, named) = (&mut self.status.target, facts.named.as_ref());
        let Some(named) = named.map(Result::as_ref) else {
            return Break(Next::Read(Query::Named));
        };
        let named = named.map_err(Wait::clone);
        match named.and_then(|named| matching::pick(target, named)) {
            Ok(machine) => {
                (target.provider_id, target.node_created_at) = (machine.provider_id.clone(), None)
            }
            Err(wait) => self.unmatched = Some(wait),
        }
        Continue(())
    }

    fn is_retiring(&self) -> bool {
        self.status.committed() && self.attempt.cleanup.retired_at.is_none()
    }

    /// Finds the identity of a Node that is already gone.
    fn recall_target(&mut self) {
        let (name, uid) = (self.node_name(), self.object.node_uid());
        let is_kept = |peer: &&NodeRepair| peer.node_name() == name && self.follows_up(peer);
        let kept = self.peers().filter(is_kept).max_by_key(|it| it.seniority());
        let kept = kept.map(|peer| (peer.set_name(), &peer.state().target));
        if let Some((set, target)) = self.fleet.vanished(name).or(kept)
            && (uid.is_empty() || target.node_uid == uid)
        {
            self.status.target = target.clone();
            self.status.node_set = set.into();
        }
    }

    fn identify_set<A>(&mut self) -> Flow<A> {
        if let Some(launch) = self.unwanted_launch()? {
            self.status.surplus = true;
            self.status.node_set = self.object.set_name().into();
            self.policy.provider.clone_from(&launch.provider);
        } else if !self.status.surplus && self.node.is_some() {
            let first = self.selecting_sets().first().copied();
            self.status.node_set = first.unwrap_or_default().into();
        } else if self.status.node_set.is_empty() {
            self.status.node_set = self.object.set_name().into();
        }
        Continue(())
    }

    /// The launch whose unwanted new node this repair removes, if that is what it does.
    fn unwanted_launch<A>(&self) -> Flow<A, Option<&'a Launch>> {
        let (spec, set) = (&self.object.spec, self.object.set_name());
        if spec.trigger != Trigger::ScaleDown || spec.node_uid.is_empty() {
            return Continue(None);
        }
        let siblings = self.peers().filter(|peer| peer.set_name() == set);
        let by_repairs = siblings.flat_map(NodeRepair::launches);
        let mut launches =
            by_repairs.chain(self.read_set(set)?.into_iter().flat_map(NodeSet::launches));
        Continue(launches.find(|launch| launch.unwanted && launch.node_uid == spec.node_uid))
    }
}
