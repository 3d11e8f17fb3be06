//! The nodes by what they have in common.

use std::collections::{BTreeSet, HashMap};

use noderepair_api::{keys, machine_key};

use crate::NodeView;
use crate::tally::Tally;
use crate::zones::Zones;

#[derive(Default)]
pub(crate) struct Index {
    pub zones: Zones,
    pub control_plane: BTreeSet<String>,
    pub awaiting_match: BTreeSet<String>,
    /// The set that launched a node, and the labels and taints that it gave.
    pub given: Tally<(String, String)>,
    by_machine: HashMap<String, Vec<String>>,
}

impl Index {
    pub fn add(&mut self, node: &NodeView) {
        self.zones.add(node);
        if node.awaits_match() {
            self.awaiting_match.insert(node.name.clone());
        }
        if node.is_control_plane() {
            self.control_plane.insert(node.name.clone());
        }
        if let Some(given) = given(node) {
            self.given.add(given);
        }
        for machine in node.machine_ids() {
            self.by_machine
                .entry(machine.into())
                .or_insert_with(|| Vec::with_capacity(1))
                .push(node.name.clone());
        }
    }

    pub fn remove(&mut self, node: &NodeView) {
        self.zones.remove(node);
        self.awaiting_match.remove(&node.name);
        self.control_plane.remove(&node.name);
        if let Some(given) = given(node) {
            self.given.remove(given);
        }
        for machine in node.machine_ids() {
            if let Some(names) = self.by_machine.get_mut(&*machine) {
                names.retain(|known| *known != node.name);
                if names.is_empty() {
                    self.by_machine.remove(&*machine);
                }
            }
        }
    }

    pub fn of_machine(&self, provider_id: &str) -> &[String] {
        let names = self.by_machine.get(&*machine_key(provider_id));
        names.map_or(&[], Vec::as_slice)
    }
}

fn given(node: &NodeView) -> Option<(String, String)> {
    let set = node.annotation(keys::NODE_SET)?;
    Some((set.into(), node.annotation(keys::GIVEN)?.into()))
}
