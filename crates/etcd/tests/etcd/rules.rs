use noderepair_etcd::Disruption::{Remove, Stop};
use noderepair_etcd::{Disruption, Health, Match, Member, Roster};
use noderepair_fuzz::{check, mutated};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Healthy voters with IDs from 1, given by name and peer host.
fn roster(members: &[(&str, &str)]) -> Roster {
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
    Roster {
        cluster_id: 1,
        leader: Some(1),
        members: members.iter().zip(1..).map(member).collect(),
        alarms: Vec::new(),
    }
}

fn three() -> Roster {
    roster(&[
        ("cp-1", "10.0.0.1"),
        ("cp-2", "10.0.0.2"),
        ("cp-3", "10.0.0.3"),
    ])
}

fn down() -> Health {
    Health::Unwell("refused".into())
}

/// Plays the disruption out and holds a vote, with none of the check's arithmetic.
fn oracle(roster: &Roster, id: Option<u64>, disruption: Disruption) -> bool {
    let works = |members: &[Member]| {
        let (ayes, noes): (Vec<_>, Vec<_>) = members
            .iter()
            .filter(|it| !it.learner)
            .partition(|it| it.health == Health::Healthy);
        ayes.len() > noes.len()
    };
    let before = &roster.members;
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
    let alarmed = !roster.alarms.is_empty() && (alive || disruption == Remove);
    before[index].learner || (works(before) && works(&after) && !out_of_turn && !alarmed)
}

#[test]
fn the_check_agrees_with_playing_the_disruption_out() {
    let mut random = StdRng::seed_from_u64(6);
    let mut allowed = 0;
    for _ in 0..20_000 {
        let mut roster = roster(&vec![("cp", "10.0.0.1"); random.random_range(0..8)]);
        for member in &mut roster.members {
            member.learner = random.random_bool(0.15);
            member.health = match random.random_range(0..8) {
                0 => Health::Unstarted,
                1 => down(),
                _ => Health::Healthy,
            };
        }
        roster
            .alarms
            .extend(random.random_bool(0.1).then(|| "NOSPACE".into()));
        let id = random.random_bool(0.9).then(|| random.random_range(1..6));
        for disruption in [Stop, Remove] {
            let verdict = roster.check(id, disruption);
            assert_eq!(
                verdict.is_ok(),
                oracle(&roster, id, disruption),
                "{disruption:?} {id:?} of {roster:?}: {verdict:?}"
            );
            allowed += usize::from(verdict.is_ok());
        }
    }
    assert!((10_000..30_000).contains(&allowed), "{allowed}");
}

#[test]
fn a_second_member_is_refused_with_the_count() {
    let mut roster = three();
    roster.members[1].health = down();
    assert_eq!(
        roster.check(Some(1), Stop),
        Err("2 of 3 etcd members answer (cp-2 does not: refused); stopping cp-1 would leave 1, and quorum needs 2".into())
    );
    assert_eq!(roster.check(Some(2), Remove), Ok(()));
    assert_eq!(roster.heir(1), Some(3));
}

#[test]
fn members_are_matched_by_name_and_parsed_address() {
    let mut roster = roster(&[
        ("cp-1", "10.0.0.1"),
        ("cp-2-0a1b2c3d", "10.0.0.2"),
        ("", "[fd00::3]"),
        ("cp-4.example.com", "10.0.0.4"),
        ("overridden", "10.0.0.5"),
    ]);
    roster.members[2].health = Health::Unstarted;
    let find = |roster: &Roster, name, address: &str| roster.matching(name, &[address.into()]);
    assert_eq!(roster.matching("cp-2", &[]), Match::One(2));
    assert_eq!(find(&roster, "cp-1", "192.168.0.1"), Match::One(1));
    assert_eq!(find(&roster, "cp-2", "10.0.0.2"), Match::One(2));
    assert_eq!(find(&roster, "cp-3", "FD00:0:0::0003"), Match::One(3));
    assert_eq!(find(&roster, "cp-4", "10.0.0.4"), Match::One(4));
    assert_eq!(find(&roster, "cp", "10.0.0.10"), Match::None);
    for (name, address) in [
        ("cp-1", "10.0.0.2"),
        ("cp-2", "10.0.0.9"),
        ("cp-5", "10.0.0.5"),
    ] {
        let found = find(&roster, name, address);
        assert!(
            matches!(&found, Match::Ambiguous(why) if why.contains(address)),
            "{found:?}"
        );
    }
    roster.members[4].health = down();
    assert_eq!(find(&roster, "cp-5", "10.0.0.5"), Match::One(5));
}

#[test]
fn no_peer_host_makes_a_healthy_member_of_another_name_the_nodes() {
    let hosts = ["10.0.0.1", "[fd00::1]", "[::ffff:10.0.0.1]", "cp-1"];
    check((mutated(&hosts), mutated(&hosts)), |(host, address)| {
        let addresses = [address];
        let other = roster(&[("other", &host)]).matching("cp-1", &addresses);
        assert_ne!(other, Match::One(1));
        let own = roster(&[("cp-1", &host)]).matching("cp-1", &addresses);
        assert_eq!(own, Match::One(1));
    });
}
