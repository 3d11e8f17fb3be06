//! The names of Nodes that have been deleted, by machine. Their volumes still go by those names.

use std::collections::VecDeque;

use noderepair_api::{Target, same_machine};

use super::Fleet;

/// A launch, leak or repair records a machine's names long before this many other Nodes have gone.
const KEPT: usize = 1024;

/// Pairs of a provider ID and a name, oldest first.
#[derive(Default)]
pub(super) struct FormerNodes(VecDeque<(String, String)>);

impl FormerNodes {
    pub fn note(&mut self, node: &Target) {
        for name in node.names() {
            for id in node.machine_ids() {
                let entry = (id.into_owned(), name.to_owned());
                if !self.0.contains(&entry) {
                    self.0.push_back(entry);
                }
            }
        }
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }
}

impl Fleet {
    pub fn former_names<'a>(&'a self, provider_id: &'a str) -> impl Iterator<Item = &'a str> {
        let entries = self.former.0.iter();
        entries
            .filter(move |(id, _)| same_machine(id, provider_id))
            .map(|(_, name)| name.as_str())
    }
}
