//! Rook's Ceph: an OSD on every node, and one placement group with three copies.

use noderepair_api::Time;
use noderepair_teardown::ceph::{Daemon, Output, Pin, Role};
use serde_json::{Value, json};

use super::{World, seconds};
use crate::scenario::Lie;

pub const COPIES: usize = 3;
/// With fewer copies up, the data cannot be used.
pub const MIN_COPIES: usize = 2;
/// How long Rook takes to make an OSD of a new node's disk.
pub(super) const PREPARING_SECONDS: i64 = 60;
const EBUSY: i32 = 16;

pub struct Osd {
    /// Ceph gives a purged OSD's number to the next.
    pub id: u32,
    pub host: usize,
    pub has_copy: bool,
    pub is_in: bool,
    pub is_purged: bool,
    is_deployed: bool,
}

#[derive(Default)]
pub struct Ceph {
    /// Every OSD that there has been.
    pub osds: Vec<Osd>,
    /// When the copy of an OSD that is out will have been made anew.
    recovered_at: Option<Time>,
}

impl Osd {
    fn uuid(&self) -> String {
        format!("uuid-{}", self.host)
    }
}

impl World {
    pub fn osds(&self) -> impl Iterator<Item = &Osd> {
        self.ceph.osds.iter().filter(|osd| !osd.is_purged)
    }

    fn is_up(&self, osd: &Osd) -> bool {
        self.hosts[osd.host].answers(self.now)
    }

    /// The OSDs that serve the data right now.
    pub fn copies_up(&self) -> impl Iterator<Item = &Osd> {
        self.osds().filter(|osd| osd.has_copy && self.is_up(osd))
    }

    pub(super) fn run_ceph(&mut self) {
        for host in 0..self.hosts.len() {
            let is_open = self.hosts[host].answers(self.now)
                && self.node_of(host).is_some_and(|it| {
                    it.is_ready()
                        && !it.unschedulable
                        && self.now >= it.created_at + seconds(PREPARING_SECONDS)
                });
            if is_open && self.ceph.osds.iter().all(|osd| osd.host != host) {
                self.add_osd(host);
            }
        }
        let osds = &self.ceph.osds;
        let from = osds.iter().position(|it| it.has_copy && !it.is_in);
        let to = osds
            .iter()
            .position(|it| !it.has_copy && it.is_in && self.is_up(it));
        let has_source = self.copies_up().next().is_some();
        match (from.zip(to).filter(|_| has_source), self.ceph.recovered_at) {
            (None, _) => self.ceph.recovered_at = None,
            (Some(_), None) => self.ceph.recovered_at = Some(self.later(10..=60)),
            (Some((from, to)), Some(time)) if self.now >= time => {
                (self.ceph.osds[from].has_copy, self.ceph.osds[to].has_copy) = (false, true);
                self.ceph.recovered_at = None;
                self.log("Ceph has recovered a copy");
                self.touch();
            }
            _ => {}
        }
    }

    fn add_osd(&mut self, host: usize) {
        let is_free = |id: &u32| {
            !self
                .ceph
                .osds
                .iter()
                .any(|it| it.id == *id && (!it.is_purged || it.is_deployed))
        };
        let id = (0..).find(is_free).unwrap_or_default();
        let has_copy = self.ceph.osds.len() < COPIES;
        self.ceph.osds.push(Osd {
            id,
            host,
            has_copy,
            is_in: true,
            is_purged: false,
            is_deployed: true,
        });
        self.hosts[host].disturbed_at = self.now;
        self.touch();
        self.log(format_args!("machine {host} gets osd.{id}"));
    }

    pub fn daemons(&self) -> Vec<Daemon> {
        let deployed = self.ceph.osds.iter().filter(|it| it.is_deployed);
        let describe = |osd: &Osd| {
            let (name, node) = (&self.hosts[osd.host].name, self.node_of(osd.host));
            let has_pod = node.is_some_and(|node| node.taints.is_empty());
            Daemon {
                role: Role::Osd(osd.id),
                namespace: "rook".into(),
                deployment: format!("osd-{}", osd.id),
                uid: osd.uuid(),
                version: String::new(),
                osd_uuid: osd.uuid(),
                crush_host: Some(name.clone()),
                pin: Some(Pin {
                    hostname: Some(name.clone()),
                    nodes: Vec::from_iter(self.nodes.contains_key(name).then(|| name.clone())),
                    ..Pin::default()
                }),
                nodes: Vec::from_iter(has_pod.then(|| name.clone())),
                ready: has_pod && !osd.is_purged && node.is_some_and(|node| node.is_ready()),
            }
        };
        deployed
            .filter(|_| !self.lies(Lie::RookIsHidden))
            .map(describe)
            .collect()
    }

    pub fn delete_deployment(&mut self, uid: &str) {
        for osd in self.ceph.osds.iter_mut().filter(|osd| osd.uuid() == uid) {
            osd.is_deployed = false;
        }
        self.touch();
    }

    /// Runs `ceph`, as the toolbox would.
    pub fn ceph_command(&mut self, arguments: &[String]) -> Output {
        let words: Vec<_> = arguments.iter().map(String::as_str).collect();
        let ids: Vec<u32> = words.iter().filter_map(|it| it.parse().ok()).collect();
        let named = |osd: &Osd| ids.contains(&osd.id) && !osd.is_purged;
        let lies = self.lies(Lie::CephAgreesToAnything);
        let is_safe = |osd: &Osd| lies || !(osd.has_copy || self.is_up(osd));
        let reply = match words[1..] {
            ["osd", "info"] => {
                let state = |it: &Osd| json!({"osd": it.id, "uuid": it.uuid(), "up": u8::from(self.is_up(it)), "in": u8::from(it.is_in)});
                Some(self.osds().map(state).collect())
            }
            ["osd", "tree"] => {
                let bucket = |(name, ids)| json!({"name": name, "type": "host", "children": ids});
                let buckets = self.osds_by_host().into_iter().map(bucket);
                Some(json!({"nodes": buckets.collect::<Value>()}))
            }
            ["node", "ls", "osd"] => Some(json!(self.osds_by_host())),
            ["osd", "ok-to-stop", ..] => {
                let (stopping, left): (Vec<_>, Vec<_>) = self.copies_up().partition(|it| named(it));
                (lies || stopping.is_empty() || left.len() >= MIN_COPIES).then_some(Value::Null)
            }
            ["osd", "safe-to-destroy", ..] => {
                let safe = self.osds().filter(|it| named(it) && is_safe(it));
                Some(json!({"safe_to_destroy": safe.map(|it| it.id).collect::<Value>()}))
            }
            ["osd", "purge", _] if self.osds().any(|it| named(it) && !is_safe(it)) => None,
            ["osd", verb @ ("out" | "purge"), ..] => {
                for index in 0..self.ceph.osds.len() {
                    if named(&self.ceph.osds[index]) {
                        self.check_osd_change(index, verb == "purge");
                        let osd = &mut self.ceph.osds[index];
                        (osd.is_in, osd.is_purged) = (false, verb == "purge");
                    }
                }
                self.touch();
                Some(Value::Null)
            }
            _ => {
                self.unmodelled(&words);
                None
            }
        };
        Output {
            code: if reply.is_some() { 0 } else { EBUSY },
            stdout: json!(reply).to_string().into(),
            stderr: Vec::new(),
        }
    }

    fn osds_by_host(&self) -> std::collections::BTreeMap<&str, Vec<u32>> {
        let mut hosts = std::collections::BTreeMap::<_, Vec<_>>::new();
        for osd in self.osds() {
            hosts
                .entry(&*self.hosts[osd.host].name)
                .or_default()
                .push(osd.id);
        }
        hosts
    }
}
