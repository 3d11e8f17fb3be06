//! The decisions, against readings that are written out by hand.

mod claims;
mod fuzz;
mod placement;
mod purge;
mod stop;

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Osd, Reason, Target};
use noderepair_runtime::Next;
use serde_json::{from_value, json};

use super::daemons::Role;
use super::placement::Pin;
use super::toolbox::{arguments, choose};
use super::*;

const NS: &str = "rook";

fn target(ids: &[u32]) -> Target {
    let osd = |id: &u32| Osd {
        id: *id,
        uuid: format!("u{id}"),
        namespace: NS.into(),
        deployment: format!("osd-{id}"),
        crush_host: "a-lan".into(),
        ..Osd::default()
    };
    Target {
        node_name: "node-a".into(),
        hostname: "a.lan".into(),
        osds: ids.iter().map(osd).collect(),
        ..Target::default()
    }
}

fn osd(id: u32, hostname: &str) -> Daemon {
    let nodes = vec![format!("node-{}", hostname.trim_end_matches(".lan"))];
    Daemon {
        role: Role::Osd(id),
        namespace: NS.into(),
        deployment: format!("osd-{id}"),
        osd_uuid: format!("u{id}"),
        pin: Some(Pin {
            hostname: Some(hostname.into()),
            nodes: nodes.clone(),
            ..Pin::default()
        }),
        nodes,
        ready: true,
        ..Daemon::default()
    }
}

fn portable(id: u32, node: &str) -> Daemon {
    Daemon {
        pin: None,
        nodes: vec![node.into()],
        ..osd(id, "")
    }
}

fn monitor(name: &str, hostname: &str) -> Daemon {
    Daemon {
        role: Role::Monitor(name.into()),
        ..osd(0, hostname)
    }
}

fn stopped(daemon: Daemon) -> Daemon {
    Daemon {
        ready: false,
        ..daemon
    }
}

fn facts(daemons: impl Into<Vec<Daemon>>) -> Facts {
    Facts {
        daemons: Some(Ok(daemons.into())),
        ..Facts::default()
    }
}

impl Facts {
    /// Each OSD as its number, its UUID and a state such as `up in`; then those under the node's
    /// host bucket, if it has one.
    fn with_map(mut self, osds: &[(u32, &str, &str)], under_host: Option<&[u32]>) -> Self {
        let osds = osds.iter().map(|(id, uuid, state)| {
            json!({"osd": id, "uuid": uuid, "up": u8::from(state.starts_with("up")), "in": u8::from(state.ends_with("in"))})
        });
        let hosts = under_host.map(|ids| json!({"name": "a-lan", "type": "host", "children": ids}));
        let map = OsdMap {
            osds: from_value(osds.collect()).unwrap(),
            tree: from_value(json!({"nodes": Vec::from_iter(hosts)})).unwrap(),
        };
        self.osd_maps.insert(NS.into(), Ok(map));
        self.osd_hosts.insert(NS.into(), Ok(OsdHosts::new()));
        self
    }

    fn without_toolbox(mut self) -> Self {
        let wait = Wait::blocked(Reason::CephToolboxMissing, "", "");
        self.osd_maps.insert(NS.into(), Err(wait.clone()));
        self.quorums.insert(NS.into(), Err(wait));
        self
    }
}

#[track_caller]
fn waits(flow: Flow<()>, reason: Reason) -> String {
    match flow {
        Break(Next::Wait(wait)) if wait.reason == reason => wait.message,
        other => panic!("expected {reason}, got {other:?}"),
    }
}

#[test]
fn discovery_adds_what_is_tied_to_the_node_and_drops_nothing() {
    let floating = Daemon {
        role: Role::Monitor("c".into()),
        ..portable(0, "node-a")
    };
    let reused = Daemon {
        osd_uuid: "new".into(),
        ..osd(1, "a.lan")
    };
    let facts = facts([
        reused,
        osd(2, "a.lan"),
        osd(3, "b.lan"),
        portable(4, "node-a"),
        monitor("a", "a.lan"),
        monitor("b", "b.lan"),
        floating,
    ]);
    let mut found = target(&[0, 1]);
    for _ in 0..2 {
        assert_eq!(discover(&mut found, &facts), Continue(()));
        assert_eq!(found.osds, target(&[0, 1, 2]).osds);
        assert_eq!(found.monitors, ["rook/a", "rook/c"]);
    }
}

#[test]
fn a_daemon_that_cannot_be_named_stalls_only_its_own_node() {
    let unnamed = |host| {
        facts([Daemon {
            role: Role::Unnamed,
            ..osd(0, host)
        }])
    };
    waits(
        discover(&mut target(&[]), &unnamed("a.lan")),
        Reason::InvalidObject,
    );
    assert_eq!(discover(&mut target(&[]), &unnamed("b.lan")), Continue(()));
}

#[test]
fn a_name_cannot_become_an_option_or_a_second_word() {
    for name in ["--force", "-h", "", "a b", "a;b", "a=b", "a\n"] {
        assert!(
            arguments("osd crush rm", &[name.into()]).is_err(),
            "{name:?}"
        );
    }
    let words = arguments("osd crush rm", &["node-1_a.b".into()]).unwrap();
    assert_eq!(
        words[words.len() - 4..],
        ["osd", "crush", "rm", "node-1_a.b"]
    );
}

#[test]
fn the_toolbox_is_a_ready_one_and_on_another_node_if_possible() {
    let chosen = |pods: &[(&str, &str)]| {
        let pods = pods.iter().map(|(node, ready)| {
            json!({"spec": {"nodeName": node, "containers": []}, "status": {"conditions": [{"type": "Ready", "status": ready}]}})
        });
        let pods: Vec<_> = from_value(pods.collect()).unwrap();
        choose(&pods, &target(&[]))
            .and_then(daemons::node_of)
            .map(String::from)
    };
    assert_eq!(
        chosen(&[("node-a", "True"), ("node-b", "True")]).unwrap(),
        "node-b"
    );
    assert_eq!(
        chosen(&[("node-a", "True"), ("node-b", "False")]).unwrap(),
        "node-a"
    );
    assert_eq!(chosen(&[("node-b", "False")]), None);
}
