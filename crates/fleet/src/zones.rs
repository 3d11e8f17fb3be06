//! Nodes counted by zone.

use std::collections::BTreeMap;

use crate::NodeView;

/// How many nodes each zone has, and how many of them are unreachable.
#[derive(Default)]
pub(crate) struct Zones(BTreeMap<String, (usize, usize)>);

impl Zones {
    pub fn add(&mut self, node: &NodeView) {
        if let Some(zone) = node.zone() {
            let (total, silent) = self.0.entry(zone.into()).or_default();
            *total += 1;
            *silent += usize::from(node.is_unreachable());
        }
    }

    pub fn remove(&mut self, node: &NodeView) {
        let Some(zone) = node.zone() else { return };
        if let Some((total, silent)) = self.0.get_mut(zone) {
            *total -= 1;
            *silent -= usize::from(node.is_unreachable());
            if *total == 0 {
                self.0.remove(zone);
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The zone's size, if none of its nodes is reachable, and two or more are not down as `planned`.
    pub fn dark(&self, zone: &str, planned: usize) -> Option<usize> {
        let &(total, silent) = self.0.get(zone)?;
        (total >= 2 + planned && total == silent).then_some(total)
    }
}
