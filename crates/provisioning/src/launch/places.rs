//! The places in which a successor may have to be, for the sake of volumes.

use noderepair_api::{NodeSet, Target, keys};
use noderepair_fleet::{Fleet, NodeView};

/// The target's zone and region, where no other node could take its pods and the set could launch
/// elsewhere. A volume that is pinned to one would then have no node to attach to.
pub fn sole_places(set: &NodeSet, fleet: &Fleet, target: &Target) -> Vec<String> {
    let has_choice = (set.spec.template.as_ref()).is_some_and(|it| it.locations.len() > 1);
    let takes_pods = |node: &NodeView| {
        node.uid != target.node_uid
            && node.is_ready()
            && !node.unschedulable
            && (node.taints.is_empty() || set.spec.selector.matches(&node.labels))
    };
    let is_served = |label: &str, place: &str| {
        let mut nodes = fleet.nodes();
        nodes.any(|node| node.labels.get(label) == Some(place) && takes_pods(node))
    };
    [(keys::ZONE, &target.zone), (keys::REGION, &target.region)]
        .into_iter()
        .filter(|(label, place)| has_choice && !place.is_empty() && !is_served(label, place))
        .map(|(_, place)| place.clone())
        .collect()
}
