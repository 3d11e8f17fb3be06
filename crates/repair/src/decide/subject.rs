//! Which node and set a repair is about.

use noderepair_api::{
    Launch, NodeRepair, NodeSet, Reason, Role, Step, Target, Trigger, is_placeholder,
};
use noderepair_fleet::{NodeView, Wait};
use noderepair_provisioning::matching;
use noderepair_runtime::{Next, known};

use super::{Flow, Query, Repair};

impl<'a> Repair<'a> {
    pub(super) fn read_node(&self, name: &str) -> Flow<Option<&'a NodeView>> {
        known(self.facts.nodes.get(name), Query::Node(name.into())).map(Option::as_ref)
    }

    pub(super) fn read_set(&self, name: &str) -> Flow<Option<&'a NodeSet>> {
        if name.is_empty() {
            return Ok(None);
        }
        let set = known(self.facts.sets.get(name), Query::Set(name.into()))?;
        Ok(set
            .as_ref()
            .filter(|set| set.metadata.deletion_timestamp.is_none()))
    }

    pub(super) fn identify(&mut self) -> Flow {
        self.status.target.node_name = self.node_name().into();
        self.identify_node()?;
        if self.is_live() {
            // An earlier silence must not count toward the next.
            self.status.lease = None;
        }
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
        if !self.status.started() {
            self.note_node_health();
        }
        // A node that is still joining has no role label yet.
        let template = self
            .set
            .and_then(|set| set.spec.template.as_ref())
            .filter(|_| self.status.surplus);
        self.status.target.control_plane |=
            template.is_some_and(|template| template.role == Role::ControlPlane);
        Ok(())
    }

    fn identify_node(&mut self) -> Flow {
        let (uid, started) = (self.object.node_uid(), self.status.started());
        match self.read_node(self.node_name())? {
            Some(node) if node.uid == uid || (uid.is_empty() && !started) => self.node = Some(node),
            // The machine that the repair has committed to retire has registered again. Once it is
            // retired, a kept machine that somebody starts is a new node, or no repair would ever see to it.
            Some(node) if self.is_retiring() && self.is_same_machine(node) => {
                self.status.target.node_uid.clone_from(&node.uid);
                self.node = Some(node);
            }
            other => self.namesake = other,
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
        Ok(())
    }

    /// Finds the machine of a stock k3s Node that has not been matched beforehand.
    fn match_machine(&mut self) -> Flow {
        let target = &mut self.status.target;
        target
            .node_created_at
            .take_if(|_| !is_placeholder(&target.provider_id));
        if target.node_created_at.is_none()
            || self.policy.provider.is_none()
            || self.object.spec.steps.as_deref() == Some(&[Step::Drain])
            || self.status.decision.is_some()
        {
            return Ok(());
        }
        let (target, named) = (&mut self.status.target, self.facts.named.as_ref());
        let named = named.ok_or(Next::Observe(Query::Named))?.as_ref();
        match named
            .map_err(Wait::clone)
            .and_then(|named| matching::pick(target, named))
        {
            Ok(machine) => {
                (target.provider_id, target.node_created_at) = (machine.provider_id.clone(), None)
            }
            Err(wait) => self.unmatched = Some(wait),
        }
        Ok(())
    }

    fn is_retiring(&self) -> bool {
        self.status.committed() && self.attempt.retired_at.is_none()
    }

    pub(super) fn is_same_machine(&self, node: &NodeView) -> bool {
        noderepair_api::same_machine(&node.provider_id, &self.status.target.provider_id)
    }

    /// Finds the identity of a Node that is already gone.
    fn recall_target(&mut self) {
        let (name, uid) = (self.node_name(), self.object.node_uid());
        let kept = self
            .peers()
            .filter(|peer| peer.node_name() == name && self.follows_up(peer))
            .max_by_key(|peer| peer.seniority());
        let kept = kept.map(|peer| (peer.set_name(), peer.state().target.clone()));
        let vanished = self
            .world
            .fleet
            .vanished(name)
            .map(|(set, target)| (set, target.clone()));
        if let Some((set, target)) = vanished
            .or(kept)
            .filter(|(_, target)| uid.is_empty() || target.node_uid == uid)
        {
            self.status.target = target;
            self.status.node_set = set.into();
        }
    }

    /// Whether this repair is a person's way to delete a machine that `earlier` kept.
    pub(super) fn follows_up(&self, earlier: &NodeRepair) -> bool {
        let spec = &self.object.spec;
        let removes =
            spec.trigger == Trigger::Manual && spec.steps.as_deref() == Some(&[Step::Remove]);
        removes && earlier.phase().is_final() && earlier.state().machine_kept().is_some()
    }

    fn identify_set(&mut self) -> Flow {
        if let Some(launch) = self.unwanted_launch()? {
            self.status.surplus = true;
            self.status.node_set = self.object.set_name().into();
            self.policy.provider.clone_from(&launch.provider);
        } else if !self.status.surplus && self.node.is_some() {
            self.status.node_set = self
                .selecting_sets()
                .first()
                .copied()
                .unwrap_or_default()
                .into();
        } else if self.status.node_set.is_empty() {
            self.status.node_set = self.object.set_name().into();
        }
        Ok(())
    }

    /// The launch whose unwanted new node this repair removes, if that is what it does.
    fn unwanted_launch(&self) -> Flow<Option<&'a Launch>> {
        let (spec, set) = (&self.object.spec, self.object.set_name());
        if spec.trigger != Trigger::ScaleDown || spec.node_uid.is_empty() {
            return Ok(None);
        }
        let by_repairs = self
            .peers()
            .filter(|peer| peer.set_name() == set)
            .flat_map(NodeRepair::launches);
        let mut launches =
            by_repairs.chain(self.read_set(set)?.into_iter().flat_map(NodeSet::launches));
        Ok(launches.find(|launch| launch.unwanted && launch.node_uid == spec.node_uid))
    }

    pub(super) fn selecting_sets(&self) -> Vec<&'a str> {
        let selects = |set: &noderepair_fleet::SetState| {
            self.node
                .is_some_and(|node| set.object.spec.selector.matches(&node.labels))
        };
        self.world
            .fleet
            .sets()
            .filter(|(_, set)| selects(set))
            .map(|(name, _)| name)
            .collect()
    }

    /// A Node that nothing remembers can still be purged by name, on a person's word.
    pub(super) fn require_target(&mut self) -> Flow {
        let (name, spec) = (self.node_name(), &self.object.spec);
        if !self.status.target.node_uid.is_empty() || self.status.started() {
            return Ok(());
        }
        let removes = spec.steps.as_deref() == Some(&[Step::Remove]);
        if !(removes && spec.assume_powered_off) {
            let advice = if removes {
                " To purge what it left behind, set spec.assumePoweredOff."
            } else {
                ""
            };
            let message =
                format!("There is no Node named {name}. The repair starts if one appears.{advice}");
            return Err(
                Wait::stalled(Reason::NodeNotFound, format!("node {name}"), message).into(),
            );
        }
        self.status.target.hostname = name.into();
        self.status.target.k3s = self.world.fleet.nodes().any(|node| node.is_k3s());
        self.recognize_lost_member()
    }
}
