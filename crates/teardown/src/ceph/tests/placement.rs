use super::*;

/// An OSD without a pod, tied by a label of another key to whichever of these Nodes has it.
fn labelled(id: u32, value: &str, nodes: &[&str]) -> Daemon {
    Daemon {
        pin: Some(Pin {
            values: vec![value.into()],
            nodes: nodes.iter().map(|it| (*it).into()).collect(),
            ..Pin::default()
        }),
        crush_host: Some("a-lan".into()),
        nodes: Vec::new(),
        ..stopped(osd(id, ""))
    }
}

fn by_name() -> Target {
    Target {
        node_name: "node-a".into(),
        ..Target::default()
    }
}

/// The OSDs that stand in the way of deleting the machine.
fn held(facts: &Facts) -> Flow<Vec<u32>> {
    let mut target = by_name();
    discover(&mut target, facts)?;
    match inventory(&mut target, facts) {
        Continue(()) | Break(Next::Store) => {
            Continue(target.osds.iter().map(|osd| osd.id).collect())
        }
        Break(other) => Break(other),
    }
}

#[test]
fn any_selector_or_required_affinity_is_a_pin() {
    let required = |terms| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let one = |key, operator, value| json!([{"key": key, "operator": operator, "values": [value]}]);
    let host = "kubernetes.io/hostname";
    for (mut pod, hostname, selectors) in [
        (json!({}), None, &[][..]),
        (json!({"nodeSelector": {"id": "7"}}), None, &["id in (7);"]),
        (json!({"nodeName": "a"}), None, &[";metadata.name=a"]),
        (
            json!({"affinity": required(json!([{"matchExpressions": one(host, "In", "a")}]))}),
            Some("a"),
            &["kubernetes.io/hostname in (a);"],
        ),
        (
            json!({"nodeSelector": {"id": "7"}, "affinity": required(json!([
                {"matchExpressions": one(host, "In", "a")},
                {"matchFields": one("metadata.name", "NotIn", "b")},
            ]))}),
            None,
            &[
                "kubernetes.io/hostname in (a),id in (7);",
                "id in (7);metadata.name!=b",
            ],
        ),
    ] {
        pod["containers"] = json!([]);
        let pin = Pin::of(&from_value(pod.clone()).unwrap());
        assert_eq!(pin.is_some(), !selectors.is_empty(), "{pod}");
        let pin = pin.unwrap_or_default();
        let found = pin.selectors.iter();
        let found: Vec<_> = found
            .map(|it| format!("{};{}", it.labels, it.fields))
            .collect();
        assert_eq!(found, selectors);
        assert_eq!(pin.hostname.as_deref(), hostname);
    }
}

#[test]
fn an_osd_belongs_to_the_node_that_its_label_or_else_ceph_names() {
    let both = ["node-a", "node-b"];
    let mut short_name = labelled(0, "a", &[]);
    short_name.pin.as_mut().unwrap().hostname = Some("a".into());
    // Whether it is node-a's, where Ceph last saw it on that node, and where on another.
    for (case, daemon, here, elsewhere) in [
        ("label", Some(labelled(0, "x", &["node-a"])), true, true),
        (
            "name as value",
            Some(labelled(0, "node-a", &[])),
            true,
            true,
        ),
        ("Node gone", Some(labelled(0, "x", &[])), true, false),
        ("label shared", Some(labelled(0, "x", &both)), true, false),
        (
            "label moved",
            Some(labelled(0, "x", &both[1..])),
            true,
            false,
        ),
        ("hostname is not the name", Some(short_name), true, false),
        ("Deployment gone", None, true, false),
        ("serves elsewhere", Some(osd(0, "b.lan")), false, false),
        (
            "portable",
            Some(stopped(portable(0, "node-a"))),
            false,
            false,
        ),
    ] {
        for (last_on, expected) in [("node-a", here), ("node-b", elsewhere)] {
            let daemons: Vec<_> = daemon.iter().cloned().chain([osd(1, "c.lan")]).collect();
            let mut facts = facts(daemons).with_map(&[(0, "u0", "down in")], Some(&[0]));
            let hosts = [(last_on.to_owned(), vec![0])].into();
            facts.osd_hosts.insert(NS.into(), Ok(hosts));
            let ids = Vec::from_iter(expected.then_some(0));
            assert_eq!(held(&facts), Continue(ids), "{case}, last on {last_on}");
        }
    }
}

#[test]
fn without_a_toolbox_an_osd_of_no_certain_node_holds_the_machines_that_may_have_it() {
    for (nodes, holds) in [
        (&[][..], true),
        (&["node-a", "node-b"], true),
        (&["node-b"], false),
        (&["node-b", "node-c"], false),
    ] {
        let held = held(&facts([labelled(0, "x", nodes)]).without_toolbox()).map_continue(drop);
        if holds {
            assert!(waits(held, Reason::CephToolboxMissing).contains("rook/osd-0"));
        } else {
            assert_eq!(held, Continue(()), "{nodes:?}");
        }
    }
}

#[test]
fn a_recorded_osd_is_purged_though_its_label_has_gone_or_moved() {
    for nodes in [&[][..], &["node-b"]] {
        let facts = facts([labelled(0, "x", nodes)]).with_map(&[(0, "u0", "down in")], Some(&[0]));
        let next = super::super::purge(&mut target(&[0]), false, &facts);
        assert!(matches!(next, Break(Next::Act(Action::MarkOut { .. }))));
    }
}
