use noderepair_cloud::MachineState::{Off, Running};
use noderepair_lifecycle::Stage::{Fenced, MachineDeleted, PodsReleased, StorageReleased};
use noderepair_lifecycle::scene::{Scene, at, check, healthy_etcd};
use noderepair_teardown::etcd::{Datastore, MemberHealth};
use serde_json::{from_value, json};

use crate::CleanupController;

fn released() -> Scene {
    let scene = Scene::committed("Remove").passed(&[Fenced, PodsReleased]);
    scene.done(&["fencedAt", "releasedAt"]).machine(Off)
}

fn disposed() -> Scene {
    released()
        .passed(&[StorageReleased, MachineDeleted])
        .done(&["disposedAt"])
}

#[test]
fn each_stage_waits_for_those_before_it_and_confirms_the_fence_for_itself() {
    let k3s = |scene: Scene| scene.with("/target/k3s", true);
    let kept = || disposed().with("/attempts/0/machineKept", "it holds data");
    let deleted_as_fence = json!({"requestedAt": at(0), "acceptedAt": at(0)});
    let volume = json!({"name": "v", "claimNamespace": "a", "claimName": "c", "claimUID": "u"});
    let mut discarding = disposed()
        .with("/policy", json!({"cleanup": {"localVolumes": "Discard"}}))
        .read(|facts| facts.local_volumes = Some(Ok(vec![from_value(volume).unwrap()])));
    discarding.set["cleanup"] = json!({"localVolumes": "Discard"});
    check::<CleanupController>([
        (
            "not committed",
            Scene::new("Remove").with("/target/controlPlane", true),
            "done",
        ),
        (
            "a member",
            Scene::committed("Remove").with("/target/controlPlane", true),
            "read Etcd",
        ),
        ("not fenced", k3s(Scene::committed("Remove")), "done"),
        (
            "conditions alone",
            k3s(Scene::committed("Remove").passed(&[Fenced, PodsReleased])),
            "the machine controller",
        ),
        ("released", k3s(released()), "Deregister"),
        (
            "a deletion that was the fence",
            k3s(released()).with("/attempts/0/delete", deleted_as_fence),
            "Deregister",
        ),
        ("the machine is still there", released(), "done"),
        ("the machine is gone", disposed(), "DeleteNode"),
        ("claims go before the Node", discarding, "DiscardClaims"),
        ("kept and off", kept(), "DeleteNode"),
        (
            "kept and started again",
            kept().machine(Running),
            "the machine controller",
        ),
    ]);
}

#[test]
fn claims_to_discard_are_recorded_before_the_machine_may_be_deleted() {
    let volume = json!({"name": "v", "claimNamespace": "a", "claimName": "c", "claimUID": "u"});
    let mut scene = released()
        .with("/policy", json!({"cleanup": {"localVolumes": "Discard"}}))
        .read(|facts| facts.local_volumes = Some(Ok(vec![from_value(volume).unwrap()])));
    scene.set["cleanup"] = json!({"localVolumes": "Discard"});
    let status = scene.decide::<CleanupController>().status.status;
    assert_eq!(status.target.local_volumes.len(), 1);
    assert!(StorageReleased.condition(&status).is_some());
}

#[test]
fn passing_empty_stages_costs_no_write() {
    let status = released().decide::<CleanupController>().status.status;
    assert_eq!(status.conditions.len(), 3, "{:?}", status.conditions);
    assert_eq!(status.controllers, Default::default());
}

#[test]
fn a_member_that_is_fenced_first_is_removed_only_while_its_machine_is_off() {
    let etcd = healthy_etcd(3);
    let sql = MemberHealth::without_etcd(Datastore::Sql);
    let server = |etcd: &MemberHealth| {
        Scene::committed("Remove")
            .with("/target/controlPlane", true)
            .with("/target/etcdMemberID", "1")
            .with(
                "/target/etcdClusterID",
                format!("{:x}", etcd.member_list.cluster_id),
            )
            .read(|facts| facts.etcd = Some(Ok(etcd.clone())))
    };
    let first = || server(&etcd).with("/target/fenceFirst", true);
    let fenced = || first().passed(&[Fenced]);
    check::<CleanupController>([
        (
            "committed in the other order",
            server(&etcd),
            "RemoveMember",
        ),
        ("not fenced", first(), "done"),
        ("started again", fenced(), "the machine controller"),
        ("off", fenced().machine(Off), "RemoveMember"),
        (
            "no etcd does not mean that a member has left",
            server(&sql).with("/target/etcdClusterID", "7"),
            "MemberUnmatched",
        ),
    ]);
}
