use noderepair_etcd::Disruption::{Remove, Stop};
use noderepair_etcd::{Disruption, Health, Match, Member, MemberList};
use noderepair_fuzz::{check, mutated};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Healthy voters with IDs from 1, given by name and peer host.
fn member_list(members: &[(&str, &str)]) -> MemberList {
    let member = |(&(name, host), id): (&(&str, &str), u64)| Member {
        id,
        name: name.into(),
        peer_urls: vec![format!("https://{host}:2380")],
        client_urls: Vec::new(),
        learner: false,
        answered: true,
        version: String::new(),
        health: Health::Healthy,
    };
    MemberList {
        cluster_id: 1,
        leader: Some(1),
        members: members.iter().zip(1..).map(member).collect(),
        alarms: Vec::new(),
    }
}

fn three() -> MemberList {
    member_list(&[
        ("cp-1", "10.0.0.1"),
        ("cp-2", "10.0.0.2"),
        ("cp-3", "10.0.0.3"),
    ])
}

fn down() -> Health {
    Health::Unwell("refused".into())
}

/// Plays the disruption out and holds a vote, with none of the check's arithmetic.
fn oracle(member_list: &MemberList, id: Option<u64>, disruption: Disruption) -> bool {
    let works = |members: &[Member]| {
        let (ayes, noes): (Vec<_>, Vec<_>) = members
            .iter()
            .filter(|it| !it.learner)
            .partition(|it| it.health == Health::Healthy);
        ayes.len() > noes.len()
    };
    let before = &member_list.members;
    let Some(index) = before.iter().position(|it| Some(it.id) == id) else {
        return works(before);
    };
    let mut after = before.clone();
    match disruption {
        Stop => after[index].health = down(),
        Remove => drop(after.remove(index)),
    }
    let alive = before[index].health == Health::Healthy;
    let out_of_turn = alive
        && before
            .iter()
            .any(|it| !it.learner && it.health != Health::Healthy);
    let alarmed = !member_list.alarms.is_empty() && (alive || disruption == Remove);
    before[index].learner || (works(before) && works(&after) && !out_of_turn && !alarmed)
}

#[test]
fn the_check_agrees_with_playing_the_disruption_out() {
    let mut random = StdRng::seed_from_u64(6);
    let mut allowed = 0;
    for _ in 0..20_000 {
        let mut member_list = member_list(&vec![("cp", "10.0.0.1"); random.random_range(0..8)]);
        for member in &mut member_list.members {
            member.learner = random.random_bool(0.15);
            member.health = match random.random_range(0..8) {
                0 => Health::Unstarted,
                1 => down(),
                _ => Health::Healthy,
            };
        }
        member_list
            .alarms
            .extend(random.random_bool(0.1).then(|| "NOSPACE".into()));
        let id = random.random_bool(0.9).then(|| random.random_range(1..6));
        for disruption in [Stop, Remove] {
            let verdict = member_list.check(id, disruption);
            assert_eq!(
                verdict.is_ok(),
                oracle(&member_list, id, disruption),
                "{disruption:?} {id:?} of {member_list:?}: {verdict:?}"
            );
            allowed += usize::from(verdict.is_ok());
        }
    }
    assert!((10_000..30_000).contains(&allowed), "{allowed}");
}

#[test]
fn a_second_member_is_refused_with_the_count() {
    let mut member_list = three();
    member_list.members[1].health = down();
    assert_eq!(
        member_list.check(Some(1), Stop),
        Err("2 of 3 etcd members answer (cp-2 does not: refused); stopping cp-1 would leave 1, and quorum needs 2".into())
    );
    assert_eq!(member_list.check(Some(2), Remove), Ok(()));
    assert_eq!(member_list.transferee(1), Some(3));
}

#[test]
fn members_are_matched_by_name_and_parsed_address() {
    let mut member_list = member_list(&[
        ("cp-1", "10.0.0.1"),
        ("cp-2-0a1b2c3d", "10.0.0.2"),
        ("", "[fd00::3]"),
        ("cp-4.example.com", "10.0.0.4"),
        ("overridden", "10.0.0.5"),
    ]);
    member_list.members[2].health = Health::Unstarted;
    let find = |member_list: &MemberList, name, address: &str| {
        member_list.matching(name, &[address.into()])
    };
    assert_eq!(member_list.matching("cp-2", &[]), Match::One(2));
    assert_eq!(find(&member_list, "cp-1", "192.168.0.1"), Match::One(1));
    assert_eq!(find(&member_list, "cp-2", "10.0.0.2"), Match::One(2));
    assert_eq!(find(&member_list, "cp-3", "FD00:0:0::0003"), Match::One(3));
    assert_eq!(find(&member_list, "cp-4", "10.0.0.4"), Match::One(4));
    assert_eq!(find(&member_list, "cp", "10.0.0.10"), Match::None);
    for (name, address) in [
        ("cp-1", "10.0.0.2"),
        ("cp-2", "10.0.0.9"),
        ("cp-5", "10.0.0.5"),
    ] {
        let found = find(&member_list, name, address);
        assert!(
            matches!(&found, Match::Ambiguous(why) if why.contains(address)),
            "{found:?}"
        );
    }
    member_list.members[4].health = down();
    assert_eq!(find(&member_list, "cp-5", "10.0.0.5"), Match::One(5));
}

#[test]
fn no_peer_host_makes_a_healthy_member_of_another_name_the_nodes() {
    let hosts = ["10.0.0.1", "[fd00::1]", "[::ffff:10.0.0.1]", "cp-1"];
    check((mutated(&hosts), mutated(&hosts)), |(host, address)| {
        let addresses = [address];
        let other = member_list(&[("other", &host)]).matching("cp-1", &addresses);
        assert_ne!(other, Match::One(1));
        let own = member_list(&[("cp-1", &host)]).matching("cp-1", &addresses);
        assert_eq!(own, Match::One(1));
    });
}
