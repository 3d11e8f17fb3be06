//! The size that a group goes back to, after repairs that have overlapped.

use noderepair_api::NodeRepair;
use noderepair_lifecycle::scene::{Scene, at, check};
use serde_json::{Value, from_value, json};

use crate::MachineController;

const SHRINKS: &str = "LeaveGroup { shrink: true }";
const KEEPS_SIZE: &str = "LeaveGroup { shrink: false }";

fn ids(numbers: &[u32]) -> Vec<String> {
    numbers.iter().map(|it| format!("cloud://{it}")).collect()
}

/// The group's size is three. The repair's own machine is number 1.
fn among(scene: Scene, present: &[u32], min: u32, peers: &[&Value]) -> Scene {
    let mut scene = scene.in_group(3).read(|facts| {
        if let Some(Ok(Some(group))) = &mut facts.group {
            (group.members, group.min) = (ids(present), min);
        }
    });
    for (index, status) in peers.iter().enumerate() {
        let mut peer = NodeRepair::new(&format!("peer-{index}"), Default::default());
        peer.status = from_value((*status).clone()).unwrap();
        scene.peers.push(peer.into());
    }
    scene
}

fn grown_from(members: &[u32]) -> Value {
    json!({"id": "g", "desired": 3, "grew": true, "members": ids(members)})
}

/// A repair of machine 2 that has ended.
fn ended(step: &str, decision: &str, asked: bool, launches: Value) -> Value {
    json!({
        "phase": "Succeeded", "step": step, "decision": decision, "launches": launches,
        "target": {"providerID": "cloud://2"}, "group": {"id": "g", "asked": asked},
    })
}

fn replaced() -> Value {
    let launches = json!([{"providerID": "cloud://3"}]);
    ended("Replace", "Committed", true, launches)
}

#[test]
fn a_replace_shrinks_its_group_past_its_record_only_for_a_machine_that_has_left_for_good() {
    let launch = json!({"token": "t", "providerID": "cloud://9", "joinedAt": at(1)});
    let removed = |asked| ended("Remove", "Committed", asked, json!([]));
    let unwanted = json!([{"providerID": "cloud://3", "unwanted": true}]);
    let cancelled = ended("Replace", "Cancelled", false, unwanted);
    let (all, later, since) = (&[1, 2, 3], &[1, 3, 4], &[1, 3, 9]);
    let rows = [
        ("replaced since", all, since, 0, replaced(), SHRINKS),
        ("replaced before", later, since, 0, replaced(), KEEPS_SIZE),
        ("still there", all, all, 0, replaced(), KEEPS_SIZE),
        ("removed since", all, since, 0, removed(true), SHRINKS),
        ("found gone", all, since, 0, removed(false), KEEPS_SIZE),
        ("gone after a cancel", all, since, 0, cancelled, KEEPS_SIZE),
        ("at its minimum", all, since, 3, removed(true), KEEPS_SIZE),
    ];
    let rows = rows.map(|(case, recorded, present, min, peer, expected)| {
        let scene = among(Scene::committed("Replace"), present, min, &[&peer])
            .with("/group", grown_from(recorded))
            .with("/launches", json!([launch]));
        (case, scene, expected)
    });
    check::<MachineController>(rows);
}

#[test]
fn the_removal_of_an_unwanted_node_gives_back_only_what_its_replace_added() {
    let removal = |grew: bool, size: u32, present: &[u32], min| {
        let launch = json!({"nodeUID": "u", "unwanted": true, "groupSize": size});
        let mut parent = json!({"group": grown_from(&[2, 3, 4]), "launches": [launch]});
        parent["group"]["grew"] = grew.into();
        let peers = [&parent, &replaced()];
        among(Scene::committed("Remove"), present, min, &peers)
    };
    let (all, since) = (&[1, 2, 3], &[1, 3, 4]);
    check::<MachineController>([
        ("replaced since", removal(true, 3, since, 0), SHRINKS),
        ("still there", removal(true, 3, all, 0), KEEPS_SIZE),
        ("at its minimum", removal(true, 3, since, 3), KEEPS_SIZE),
        ("its own growth", removal(true, 2, all, 0), SHRINKS),
        ("another's growth", removal(false, 2, all, 0), KEEPS_SIZE),
    ]);
}

#[test]
fn the_record_is_updated_before_a_machine_with_no_node_is_given_back() {
    let launch = json!({"token": "t", "group": "g", "groupSize": 3, "unwanted": true, "providerID": "cloud://9"});
    let scene = among(Scene::cancelled("Replace"), &[1, 3, 9], 0, &[&replaced()])
        .with("/group", grown_from(&[1, 2, 3]))
        .with("/launches", json!([launch]))
        .read(|facts| facts.launch("t").node = Some(Ok(None)));
    let machines = scene.decide::<MachineController>().status.status.machine;
    let group = machines.group.unwrap();
    assert_eq!((group.desired, group.members), (2, ids(&[1, 3])));
    assert_eq!(machines.launches[0].group_size, 2);
}

#[test]
fn a_group_whose_minimum_was_raised_during_a_repair_is_not_asked_to_shrink() {
    let (present, grown) = (&[1, 2, 9], json!({"id": "g", "desired": 2, "grew": true}));
    let replace = |min| {
        let launch = json!({"token": "t", "providerID": "cloud://9", "joinedAt": at(1)});
        among(Scene::committed("Replace"), present, min, &[])
            .with("/group", grown.clone())
            .with("/launches", json!([launch]))
    };
    let remove = |min| among(Scene::committed("Remove"), present, min, &[]);
    check::<MachineController>([
        ("a Replace with room", replace(2), SHRINKS),
        ("a Replace with none", replace(3), KEEPS_SIZE),
        ("a Remove with room", remove(2), SHRINKS),
        ("a Remove with none", remove(3), KEEPS_SIZE),
    ]);
}

#[test]
fn a_machine_with_no_node_takes_with_it_only_a_growth_that_the_group_can_spare() {
    let discard = |grew: bool, min| {
        let launch = json!({"token": "t", "group": "g", "groupSize": 2, "unwanted": true, "providerID": "cloud://9"});
        let scene = among(Scene::cancelled("Replace"), &[1, 2, 9], min, &[])
            .with("/group", json!({"id": "g", "desired": 2, "grew": grew}))
            .with("/launches", json!([launch]));
        scene.read(|facts| {
            let group = facts.group.clone().and_then(Result::ok).flatten();
            let launch = facts.launch("t");
            launch.machine = Some(Ok(None));
            (launch.node, launch.group) = (Some(Ok(None)), group.map(Ok));
        })
    };
    let shrinks = r#"Launch("t", LeaveGroup { shrink: true"#;
    let keeps_size = r#"Launch("t", LeaveGroup { shrink: false"#;
    check::<MachineController>([
        ("its own growth", discard(true, 0), shrinks),
        ("at its minimum", discard(true, 3), keeps_size),
        ("another's growth", discard(false, 0), keeps_size),
    ]);
}
