use super::*;

const ALL_UP: [(u32, &str, &str); 3] = [(0, "u0", "up in"), (1, "u1", "up in"), (2, "u2", "up in")];

fn asks(group: Group) -> Flow<()> {
    Break(Next::Read(Query::OkToStop {
        namespace: NS.into(),
        group,
    }))
}

#[test]
fn a_node_without_daemons_stops_without_a_word_to_ceph() {
    let facts = facts([
        osd(0, "b.lan"),
        portable(1, "node-b"),
        monitor("a", "b.lan"),
    ]);
    assert_eq!(may_stop(&target(&[]), true, &facts), Continue(()));
}

#[test]
fn ceph_is_asked_about_every_osd_that_would_be_down() {
    let (own, unready) = (osd(0, "a.lan"), stopped(osd(1, "b.lan")));
    for (case, daemons, recorded, live, ids) in [
        (
            "together",
            vec![own.clone(), osd(1, "a.lan")],
            vec![0, 1],
            true,
            vec![0, 1],
        ),
        (
            "portable",
            vec![portable(2, "node-a")],
            vec![],
            true,
            vec![2],
        ),
        ("no Deployment", vec![], vec![1], true, vec![1]),
        (
            "Ceph lags",
            vec![own.clone(), unready.clone()],
            vec![0],
            true,
            vec![0, 1],
        ),
        (
            "not live",
            vec![own.clone(), unready],
            vec![0],
            false,
            vec![0],
        ),
        (
            "moved away",
            vec![own, osd(1, "b.lan")],
            vec![0, 1],
            true,
            vec![0],
        ),
    ] {
        let facts = facts(daemons).with_map(&ALL_UP, None);
        assert_eq!(
            may_stop(&target(&recorded), live, &facts),
            asks(Group::Osds(ids)),
            "{case}"
        );
    }
}

#[test]
fn a_refusal_holds_any_node_but_silence_only_a_live_one() {
    let (node, daemons) = (target(&[0]), facts([osd(0, "a.lan")]));
    let mut refusing = daemons.clone().with_map(&ALL_UP, None);
    let refusal = Ok(Verdict::Refused("8 PGs would be offline".into()));
    refusing
        .verdicts
        .insert((NS.into(), Group::Osds(vec![0])), refusal);
    for live in [true, false] {
        let message = waits(may_stop(&node, live, &refusing), Reason::CephNotOkToStop);
        assert!(message.contains("osd.0 on node-a: 8 PGs"), "{message}");
        let down = refusing.clone().with_map(&[(0, "u0", "down in")], None);
        assert_eq!(may_stop(&node, live, &down), Continue(()));
    }
    let silent = daemons.without_toolbox();
    waits(may_stop(&node, true, &silent), Reason::CephToolboxMissing);
    assert_eq!(may_stop(&node, false, &silent), Continue(()));
}

#[test]
fn a_monitor_stops_only_if_those_that_really_run_keep_a_majority() {
    let check = |all: &str, quorum: &str, unready: &str| {
        let names = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
        let daemon = |name: &String| Daemon {
            ready: !unready.contains(name),
            ..monitor(name, &format!("{name}.lan"))
        };
        let mut facts = facts(names(all).iter().map(daemon).collect::<Vec<_>>());
        let monitors: Vec<_> = names(all)
            .iter()
            .map(|name| json!({"name": name}))
            .collect();
        let status = json!({"quorum_names": names(quorum), "monmap": {"mons": monitors}});
        facts
            .quorums
            .insert(NS.into(), Ok(from_value(status).unwrap()));
        may_stop(&target(&[]), true, &facts)
    };
    assert_eq!(
        check("abc", "abc", ""),
        asks(Group::Monitors(vec!["a".into()]))
    );
    assert_eq!(
        check("abcde", "abcd", "e"),
        asks(Group::Monitors(vec!["a".into()]))
    );
    assert_eq!(check("abc", "bc", "a"), Continue(()));
    for (all, quorum, unready, words) in [
        ("a", "a", "", "0 of 1 monitors"),
        ("abc", "ab", "", "mon.c is out of quorum"),
        ("abc", "abc", "c", "mon.c has no Ready pod"),
        (
            "abcd",
            "abd",
            "c",
            "2 of 4 monitors would be left, and a quorum takes 3",
        ),
    ] {
        let message = waits(check(all, quorum, unready), Reason::CephNotOkToStop);
        assert!(message.contains(words), "{message}");
    }
}
