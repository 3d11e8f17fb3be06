//! The counts that are kept up at each event agree with counting afresh.

use std::collections::BTreeSet;

use noderepair_api::{Launch, keys};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::{at, fleet, node};
use crate::{Census, Fleet, NodeView};

fn random_node(name: &str, random: &mut StdRng) -> NodeView {
    let mut node = node(name, "True", "");
    node.uid = format!("{name}-{}", random.random_range(0..2));
    node.provider_id = ["", "hcloud://1", "hcloud://2"][random.random_range(0..3)].into();
    let mut labels = node.labels.to_map();
    if random.random_bool(0.2) {
        labels.remove("pool");
    }
    if random.random_bool(0.3) {
        let role = "node-role.kubernetes.io/control-plane";
        labels.insert(role.into(), String::new());
    }
    node.labels = labels.iter().collect();
    for key in [
        keys::HOLD,
        keys::TEMPLATE,
        keys::NODE_SET,
        keys::GIVEN,
        keys::LAUNCH,
    ] {
        if random.random_bool(0.7) {
            let value = ["s", "t"][random.random_range(0..2)];
            node.annotations.push((key.into(), value.into()));
        }
    }
    node
}

fn lineages(fleet: &Fleet) -> BTreeSet<(String, String, bool)> {
    let of = |node: &NodeView| {
        let claimed = node.annotation(keys::LAUNCH).is_some();
        (node.name.clone(), node.provider_id.clone(), claimed)
    };
    fleet.nodes().map(|node| of(node)).collect()
}

fn watched(fleet: &Fleet) -> BTreeSet<(String, String, bool)> {
    let set = fleet.set("s").unwrap();
    let present = fleet.watched_members(set).map(NodeView::target);
    let all = present.chain(set.vanished().cloned());
    all.map(|it| (it.node_uid, it.provider_id, it.control_plane))
        .collect()
}

#[test]
fn indexes_follow_any_sequence_of_events() {
    let (mut random, mut fleet) = (StdRng::seed_from_u64(1), fleet(0, json!({})));
    let launches = [("n0", ""), ("n1", "hcloud://1")].map(|(name, provider_id)| Launch {
        name: name.into(),
        provider_id: provider_id.into(),
        ..Launch::default()
    });
    for _ in 0..2000 {
        let before = (lineages(&fleet), fleet.lineage());
        let members = (watched(&fleet), fleet.membership("s"));
        let name = format!("n{}", random.random_range(0..6));
        if random.random_bool(0.2) {
            fleet.remove_node(&name, at(0));
        } else {
            fleet.update_node(random_node(&name, &mut random), at(0));
        }
        assert!(lineages(&fleet) == before.0 || fleet.lineage() != before.1);
        assert!(watched(&fleet) == members.0 || fleet.membership("s") != members.1);

        let control_plane = fleet.nodes().filter(|node| node.is_control_plane());
        assert_eq!(fleet.control_plane().count(), control_plane.count());
        let ours = (fleet.nodes()).filter(|node| node.annotation(keys::NODE_SET) == Some("s"));
        let given: BTreeSet<_> = ours.filter_map(|it| it.annotation(keys::GIVEN)).collect();
        assert_eq!(fleet.given_by("s").collect::<BTreeSet<_>>(), given);

        let set = fleet.set("s").unwrap();
        let census = Census::take(set, &fleet, &[], &launches);
        let arrives =
            |node: &NodeView| (launches.iter()).any(|it| it.made(&node.name, &node.provider_id));
        let staying = || set.nodes().filter(|node| !arrives(node));
        assert_eq!(census.nodes().count(), staying().count());
        for template in [None, Some("s"), Some("t")] {
            assert_eq!(
                census.count_made_from(|it| it == template),
                staying().filter(|it| it.template() == template).count()
            );
        }
    }
}
