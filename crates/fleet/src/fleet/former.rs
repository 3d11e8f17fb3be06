//! What is remembered of Nodes that have been deleted. Their volumes still go by their names.

use std::collections::VecDeque;

use noderepair_api::{Target, same_machine};

use super::Fleet;

/// A launch, leak or repair records a machine's names long before this many other Nodes have gone.
const KEPT: usize = 1024;

/// Each list has the oldest first.
#[derive(Default)]
pub(super) struct FormerNodes {
    /// Pairs of a provider ID and a name.
    names: VecDeque<(String, String)>,
    /// The UIDs of those whose deletion this process saw.
    seen_to_go: VecDeque<String>,
}

impl FormerNodes {
    pub fn note(&mut self, node: &Target) {
        for name in node.names() {
            for id in node.machine_ids() {
                let entry = (id.into_owned(), name.to_owned());
                if !self.names.contains(&entry) {
                    self.names.push_back(entry);
                }
            }
        }
        self.names.drain(..self.names.len().saturating_sub(KEPT));
    }

    pub fn note_deletion(&mut self, uid: &str) {
        if self.seen_to_go.len() == KEPT {
            self.seen_to_go.pop_front();
        }
        self.seen_to_go.push_back(uid.into());
    }

    pub fn was_seen_to_go(&self, uid: &str) -> bool {
        self.seen_to_go.iter().any(|it| it == uid)
    }
}

impl Fleet {
    pub fn former_names<'a>(&'a self, provider_id: &'a str) -> impl Iterator<Item = &'a str> {
        let entries = self.former.names.iter();
        entries
            .filter(move |(id, _)| same_machine(id, provider_id))
            .map(|(_, name)| name.as_str())
    }
}
