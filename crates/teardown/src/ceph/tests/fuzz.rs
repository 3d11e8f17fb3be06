//! Names and replies that Ceph and Rook would never give.

use noderepair_fuzz::{assert_tame, check, damaged, mutated, text};

use super::super::exec::last_words;
use super::*;

#[test]
fn any_name_is_one_plain_argument_or_refused() {
    check(mutated(&["node-1_a.b"]), |name| {
        if let Ok(words) = arguments("osd crush rm", std::slice::from_ref(&name)) {
            assert_eq!(words[words.len() - 2..], ["rm", &name]);
            assert!(!name.starts_with('-') && !name.contains([' ', '=', ';', '/']));
            assert!(name.bytes().all(|byte| byte.is_ascii_graphic()));
        }
    });
}

#[test]
fn whatever_ceph_prints_is_quoted_as_one_line() {
    check(text(), |text| assert_tame(&last_words(text.as_bytes())));
}

#[test]
fn no_damaged_reply_purges_an_osd_that_is_up_foreign_or_needed() {
    let osd_state = |id, up| json!({"osd": id, "uuid": format!("u{id}"), "up": up, "in": 0});
    let valid = json!({
        "info": [osd_state(0, 0), osd_state(1, 1)],
        "tree": {"nodes": [{"name": "a-lan", "type": "host", "children": [0]}]},
        "safety": {"safe_to_destroy": [0], "active": [1]},
    });
    check(damaged(valid.clone()), |replies| {
        let read = |key| replies.get(key).cloned().unwrap_or_default();
        let parsed = (
            from_value(read("info")),
            from_value(read("tree")),
            from_value(read("safety")),
        );
        let (Ok(osds), Ok(tree), Ok(safety)) = parsed else {
            return;
        };
        let mut facts = facts([stopped(osd(0, "a.lan")), osd(1, "b.lan")]);
        facts.osd_maps.insert(NS.into(), Ok(OsdMap { osds, tree }));
        facts.safety.insert((NS.into(), vec![0]), Ok(safety));
        match super::super::purge(&mut target(&[0]), false, &facts) {
            Break(Next::Act(Action::Purge { id, uuid, .. })) => {
                assert_eq!((id, uuid.as_str()), (0, "u0"));
                assert_eq!(replies["info"][0], valid["info"][0]);
                assert_eq!(replies["safety"]["safe_to_destroy"], json!([0]));
            }
            other => assert_ne!(replies, valid, "{other:?}"),
        }
    });
}

#[test]
fn no_damaged_quorum_lets_a_needed_monitor_stop() {
    let monitors = ["a", "b", "c"].map(|name| json!({"name": name}));
    let valid = json!({"quorum_names": ["a", "b"], "monmap": {"mons": monitors}});
    check(damaged(valid), |reply| {
        let Ok(quorum) = from_value::<Quorum>(reply) else {
            return;
        };
        let is_in_quorum = quorum.quorum_names.contains(&"a".into());
        let mut facts = facts([monitor("a", "a.lan"), monitor("b", "b.lan")]);
        facts.quorums.insert(NS.into(), Ok(quorum));
        assert_eq!(
            may_stop(&target(&[]), true, &facts).is_break(),
            is_in_quorum
        );
    });
}
