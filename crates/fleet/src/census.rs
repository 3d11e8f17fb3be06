//! How large a set will be once what is under way has ended.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use noderepair_api::{Launch, NodeRepair, Step, Target};

use crate::{Fleet, NodeView, SetState};

/// Counts a node and its replacement once, however far the caches trail the repair.
pub struct Census<'a> {
    set: &'a SetState,
    /// The members that are on their way in or certain to go, by name.
    passing: HashMap<&'a str, &'a NodeView>,
    /// Vanished members that no repair has committed to.
    pub vanished: Vec<&'a Target>,
    /// Repairs that have given a node up, and stand for it until its replacement has joined.
    pub replacing: usize,
    /// The set's own machines that are on their way in.
    pub joining: usize,
}

impl<'a> Census<'a> {
    /// `repairs` are the set's, and `launches` are its own.
    pub fn take(
        set: &'a SetState,
        fleet: &Fleet,
        repairs: &[&NodeRepair],
        launches: &[Launch],
    ) -> Self {
        let open = || repairs.iter().filter(|repair| !repair.phase().is_final());
        let committed = repairs.iter().filter(|repair| repair.state().committed());
        let retired: HashSet<_> = committed.map(|repair| repair.node_uid()).collect();
        let own = launches.iter().filter(|launch| launch.in_flight());
        let arriving: Vec<_> = open()
            .flat_map(|repair| repair.launches())
            .filter(|launch| launch.discarded_at.is_none())
            .chain(own.clone())
            .collect();
        let stays = |name: &str, uid: &str, provider_id: &str| {
            !retired.contains(uid) && !arriving.iter().any(|launch| launch.made(name, provider_id))
        };
        let by_machine = arriving
            .iter()
            .flat_map(|launch| fleet.nodes_of_machine(&launch.provider_id))
            .map(|node| node.name.as_str());
        let mentioned = (repairs.iter().map(|repair| repair.node_name()))
            .chain(arriving.iter().map(|launch| launch.name.as_str()))
            .chain(by_machine);
        Self {
            set,
            passing: mentioned
                .filter_map(|name| set.node(name))
                .filter(|node| !stays(&node.name, &node.uid, &node.provider_id))
                .map(|node| (node.name.as_str(), node.as_ref()))
                .collect(),
            vanished: set
                .vanished()
                .filter(|target| stays(&target.node_name, &target.node_uid, &target.provider_id))
                .collect(),
            replacing: open()
                .map(|repair| repair.state())
                .filter(|status| status.committed() && status.step == Some(Step::Replace))
                .count(),
            joining: own.filter(|launch| !launch.unwanted).count(),
        }
    }

    /// The members that are neither on their way in nor certain to go.
    pub fn nodes(&self) -> impl Iterator<Item = &'a NodeView> {
        let members = self.set.nodes().map(Arc::as_ref);
        members.filter(|node| !self.passing.contains_key(node.name.as_str()))
    }

    /// One of `nodes`.
    pub fn node(&self, name: &str) -> Option<&'a NodeView> {
        let member = self.set.node(name).map(Arc::as_ref);
        member.filter(|_| !self.passing.contains_key(name))
    }

    /// How many of `nodes` were made from such a template.
    pub fn count_made_from(&self, such: impl Fn(Option<&str>) -> bool) -> usize {
        let templates = self.set.templates.iter();
        let members: usize = templates
            .filter(|(template, _)| such(template.as_deref()))
            .map(|(_, count)| count)
            .sum();
        let passing = self.passing.values().filter(|node| such(node.template()));
        members - passing.count()
    }

    pub fn size(&self) -> usize {
        let staying = self.set.nodes().len() - self.passing.len();
        staying + self.vanished.len() + self.replacing + self.joining
    }
}
