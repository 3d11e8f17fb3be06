//! A successor must be able to reach the volumes that its predecessor could.

use noderepair_api::conditions::some_of;
use noderepair_api::keys;
use noderepair_fleet::NodeView;
use noderepair_runtime::{Next, known};

use super::{Flow, Query, Repair};

impl Repair<'_> {
    /// Fails a launch that has joined elsewhere, if volumes would be left with no node to attach to.
    pub(super) fn check_zone(&mut self, index: usize) -> Flow {
        let (fleet, target) = (self.world.fleet, &self.status.target);
        let Some(successor) = fleet.node_of_launch(&self.status.launches[index]) else {
            return Ok(());
        };
        let takes_pods = |node: &NodeView| {
            let is_sibling = self
                .set_state()
                .is_some_and(|set| set.node(&node.name).is_some());
            node.uid != target.node_uid
                && node.is_ready()
                && !node.unschedulable
                && (is_sibling || node.taints.is_empty())
        };
        for (label, place) in [(keys::ZONE, &target.zone), (keys::REGION, &target.region)] {
            let is_there = |node: &NodeView| node.labels.get(label) == Some(place);
            if place.is_empty()
                || is_there(successor)
                || fleet.nodes().any(|node| is_there(node) && takes_pods(node))
            {
                continue;
            }
            let volumes = known(
                self.facts.pinned_volumes.get(place),
                Query::PinnedVolumes(place.clone()),
            )?;
            if !volumes.is_empty() {
                let why = format!(
                    "it is not in {place}, where node {} is the only one that can attach the volumes {}",
                    target.node_name,
                    some_of(volumes)
                );
                self.status.launches[index].fail(why, self.now);
                return Err(Next::Save);
            }
        }
        Ok(())
    }
}
