use super::*;

fn dead(id: u32) -> Daemon {
    stopped(osd(id, "a.lan"))
}

fn decide(ids: &[u32], facts: &Facts) -> Flow<()> {
    purge(&mut target(ids), false, facts)
}

#[test]
fn every_osd_under_the_host_is_saved_before_anything_changes() {
    let map = [
        (0, "u0", "down in"),
        (1, "u1", "down in"),
        (2, "u2", "down in"),
        (3, "u3", "up in"),
        (4, "u4", "down in"),
    ];
    let facts = facts([dead(0), stopped(portable(2, "node-a")), osd(3, "a.lan")])
        .with_map(&map, Some(&[0, 1, 2, 3]));
    let mut found = target(&[0]);
    found.osds[0].uuid.clear();
    assert_eq!(purge(&mut found, true, &facts), Break(Next::Store));
    let saved: Vec<_> = found
        .osds
        .iter()
        .map(|osd| (osd.id, osd.uuid.as_str()))
        .collect();
    assert_eq!(saved, [(0, "u0"), (1, "u1")]);
    let out = Action::MarkOut {
        namespace: NS.into(),
        ids: vec![0, 1],
    };
    assert_eq!(purge(&mut found, true, &facts), Break(Next::Act(out)));
}

#[test]
fn only_what_ceph_has_just_called_safe_is_purged() {
    let map = [(0, "u0", "down out"), (1, "u1", "down out")];
    let unasked = facts([]).with_map(&map, Some(&[0, 1]));
    let query = Query::SafeToDestroy {
        namespace: NS.into(),
        ids: vec![0, 1],
    };
    assert_eq!(decide(&[0, 1], &unasked), Break(Next::Read(query)));

    let told = |answer| {
        let mut facts = unasked.clone();
        facts
            .safety
            .insert((NS.into(), vec![0, 1]), Ok(from_value(answer).unwrap()));
        facts
    };
    let refused = told(json!({"safe_to_destroy": [7], "stored_pgs": [0, 1]}));
    let message = waits(decide(&[0, 1], &refused), Reason::CephNotSafeToDestroy);
    assert!(message.contains("last seen on osd.0, osd.1"), "{message}");

    let mut partly = told(json!({"safe_to_destroy": [1], "missing_stats": [0]}));
    let action = Action::Purge {
        namespace: NS.into(),
        id: 1,
        uuid: "u1".into(),
    };
    assert_eq!(decide(&[0, 1], &partly), Break(Next::Act(action.clone())));
    partly.tried.note(action, None);
    waits(decide(&[0, 1], &partly), Reason::Progressing);
    partly.forget_readings();
    assert_eq!(decide(&[0, 1], &partly), Break(Next::Read(Query::Daemons)));
}

#[test]
fn an_osd_that_is_up_or_of_doubtful_identity_holds_the_machine() {
    for (state, words) in [
        ((0, "u0", "up in"), "still sees osd.0 up"),
        ((0, "u0", "up out"), "still sees osd.0 up"),
        ((0, "other", "down out"), "not the recorded one"),
    ] {
        let facts = facts([dead(0)]).with_map(&[state], Some(&[0]));
        let message = waits(decide(&[0], &facts), Reason::CephNotSafeToDestroy);
        assert!(message.contains(words), "{message}");
    }
    let mut nameless = target(&[0]);
    nameless.osds[0].uuid.clear();
    let elsewhere = facts([dead(0)]).with_map(&[(0, "u0", "down in")], None);
    waits(
        purge(&mut nameless, false, &elsewhere),
        Reason::CephNotSafeToDestroy,
    );
}

#[test]
fn an_osd_that_is_no_longer_the_machines_is_left_alone() {
    let renewed = |host| Daemon {
        osd_uuid: "new".into(),
        ..osd(0, host)
    };
    for (case, daemon, state, bucket) in [
        (
            "number reused",
            renewed("b.lan"),
            (0, "new", "down out"),
            None,
        ),
        (
            "successor of the same name",
            renewed("a.lan"),
            (0, "new", "up in"),
            Some(&[0][..]),
        ),
        ("disk moved", osd(0, "b.lan"), (0, "u0", "up in"), None),
    ] {
        assert_eq!(
            decide(&[0], &facts([daemon]).with_map(&[state], bucket)),
            Continue(()),
            "{case}"
        );
    }
}

#[test]
fn the_bucket_the_deployments_and_the_node_list_follow_the_osds() {
    let next = |daemons: &[Daemon], bucket, all_nodes: bool, edit| {
        let mut facts = facts(daemons).with_map(&[], bucket);
        let nodes = json!([{"name": "a.lan"}, {"name": "node-a"}, {"name": "node-b", "devices": [{"name": "sdb"}]}]);
        let cluster = json!({"metadata": {"name": "c"}, "spec": {"storage": {"useAllNodes": all_nodes, "nodes": nodes}}});
        facts
            .clusters
            .insert(NS.into(), Ok(vec![from_value(cluster).unwrap()]));
        purge(&mut target(&[0]), edit, &facts)
    };
    assert!(matches!(
        next(&[dead(0)], Some(&[]), false, true),
        Break(Next::Act(Action::RemoveCrushHost { host, .. })) if host == "a-lan"
    ));
    assert!(matches!(
        next(&[dead(0)], None, false, true),
        Break(Next::Act(Action::DeleteDeployment { name, .. })) if name == "osd-0"
    ));
    assert!(matches!(
        next(&[], None, false, true),
        Break(Next::Act(Action::SetStorageNodes { nodes, .. }))
            if nodes == [json!({"name": "node-b", "devices": [{"name": "sdb"}]})]
    ));
    assert_eq!(next(&[], None, false, false), Continue(()));
    assert_eq!(next(&[], None, true, true), Continue(()));
    assert_eq!(next(&[osd(5, "a.lan")], None, false, true), Continue(()));
}

#[test]
fn a_missing_toolbox_holds_only_a_node_with_osds() {
    let facts = facts([osd(1, "b.lan")]).without_toolbox();
    waits(decide(&[0], &facts), Reason::CephToolboxMissing);
    assert_eq!(decide(&[], &facts), Continue(()));
}

#[test]
fn a_node_name_that_is_a_serving_hosts_label_stays_in_the_node_list() {
    let recreated = Daemon {
        crush_host: Some("node-a".into()),
        ..osd(1, "node-a")
    };
    let mut facts = facts([recreated]).with_map(&[], None);
    let storage = json!({"nodes": [{"name": "node-a"}]});
    let cluster = from_value(json!({"metadata": {"name": "c"}, "spec": {"storage": storage}}));
    facts.clusters.insert(NS.into(), Ok(vec![cluster.unwrap()]));
    assert_eq!(purge(&mut target(&[0]), true, &facts), Continue(()));
}

#[test]
fn cephs_silence_is_set_aside_only_for_a_node_with_no_sign_of_an_osd() {
    let silent = |daemon| {
        let (mut facts, wait) = (
            facts([daemon]),
            Wait::blocked(Reason::CephUnavailable, "", "down"),
        );
        facts.osd_maps.insert(NS.into(), Err(wait));
        facts
    };
    let adrift = Daemon {
        pin: Some(Pin::default()),
        ..dead(1)
    };
    let elsewhere = || osd(1, "b.lan");
    for (case, ids, facts, expected) in [
        ("no sign", &[][..], silent(elsewhere()), Some("down")),
        (
            "a monitor",
            &[],
            silent(monitor("a", "a.lan")),
            Some("down"),
        ),
        ("a recorded OSD", &[0], silent(elsewhere()), None),
        ("an OSD of no certain node", &[], silent(adrift), None),
        ("not asked yet", &[], facts([elsewhere()]), None),
        (
            "answered",
            &[],
            facts([elsewhere()]).with_map(&[], None),
            None,
        ),
    ] {
        let found = unanswered(&target(ids), &facts);
        assert_eq!(found.as_deref(), expected, "{case}");
    }
}
