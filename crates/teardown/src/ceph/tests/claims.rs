use super::*;

fn on_claim(hostname: &str) -> Daemon {
    let mut daemon = stopped(osd(0, hostname));
    daemon.pin.as_mut().unwrap().claim = Some("data".into());
    daemon
}

fn claim(name: &str, uid: &str, index: &str) -> Meta {
    let labels = json!({"ceph.rook.io/DeviceSet": "set", "ceph.rook.io/setIndex": index});
    from_value(json!({"name": name, "uid": uid, "labels": labels})).unwrap()
}

fn job(name: &str, claim: &str) -> Meta {
    from_value(json!({"name": name, "labels": {"ceph.rook.io/pvc": claim}})).unwrap()
}

impl Facts {
    fn with(mut self, kind: Kind, objects: &[Meta]) -> Self {
        self.objects.insert((NS.into(), kind), Ok(objects.into()));
        self
    }
}

fn with_claims() -> Target {
    let mut target = target(&[0]);
    target.osds[0].claims = [("data".into(), "1".into()), ("wal".into(), "2".into())].into();
    target
}

#[test]
fn an_osds_claims_are_saved_before_anything_changes() {
    let claims = [
        claim("data", "1", "0"),
        claim("wal", "2", "0"),
        claim("other", "3", "1"),
    ];
    let facts = facts([on_claim("a.lan")])
        .with_map(&[(0, "u0", "down in")], Some(&[0]))
        .with(Kind::Claim, &claims);
    let mut found = target(&[0]);
    assert_eq!(purge(&mut found, false, &facts), Break(Next::Store));
    assert_eq!(found, with_claims());
    let next = purge(&mut found, false, &facts);
    assert!(matches!(next, Break(Next::Act(Action::MarkOut { .. }))));
}

#[test]
fn a_claim_goes_by_its_uid_after_its_osd_its_deployment_and_its_job() {
    let next = |daemons: &[Daemon], osds: &[(u32, &str, &str)], claim: Meta, jobs: &[Meta]| {
        let facts = facts(daemons).with_map(osds, None);
        let facts = facts
            .with(Kind::Claim, &[claim])
            .with(Kind::PrepareJob, jobs);
        match purge(&mut with_claims(), false, &facts) {
            Continue(()) => "done".to_owned(),
            Break(Next::Act(
                Action::Delete { name, .. } | Action::DeleteDeployment { name, .. },
            )) => name,
            Break(Next::Wait(wait)) => wait.message,
            other => panic!("{other:?}"),
        }
    };
    let (data, jobs) = (
        || claim("data", "1", "0"),
        [job("foreign", "other"), job("own", "data")],
    );
    assert_eq!(next(&[on_claim("a.lan")], &[], data(), &jobs), "osd-0");
    assert_eq!(next(&[], &[], data(), &jobs), "own");
    assert_eq!(next(&[], &[], data(), &jobs[..1]), "data");
    assert_eq!(next(&[], &[], claim("wal", "2", "0"), &[]), "wal");
    let going = Meta {
        deletion_timestamp: Some(Default::default()),
        ..data()
    };
    assert!(next(&[], &[], going, &[]).contains("The claims data"));

    // A claim of the same name, one that a Deployment uses, and one whose OSD serves elsewhere.
    assert_eq!(next(&[], &[], claim("data", "new", "0"), &jobs), "done");
    assert_eq!(next(&[on_claim("b.lan")], &[], data(), &jobs), "done");
    let moved = [portable(0, "node-b")];
    assert_eq!(next(&moved, &[(0, "u0", "up in")], data(), &jobs), "done");
    // The number alone has gone to another OSD.
    assert_eq!(next(&moved, &[(0, "new", "up in")], data(), &[]), "data");
}
