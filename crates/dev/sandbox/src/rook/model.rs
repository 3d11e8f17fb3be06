//! Enough of Ceph to answer the operator, traps included: `safe-to-destroy` exits with 0 when it
//! is unsafe, both checks approve a daemon that does not exist, and numbers are reused.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::toolbox::Output;
use super::{monitor_deployment, osd_deployment};

const COPIES: usize = 3;
const MIN_COPIES: usize = 2;

const EAGAIN: i32 = 11;
const EBUSY: i32 = 16;
const EINVAL: i32 = 22;
const ENOTEMPTY: i32 = 39;

#[derive(Default)]
pub struct Model {
    osds: BTreeMap<u32, Osd>,
    hosts: BTreeSet<String>,
    /// Whether each is in quorum.
    monitors: BTreeMap<String, bool>,
    pub lagging: bool,
    pub recovery_stalled: bool,
}

struct Osd {
    uuid: String,
    /// Where it started. Ceph learns that from the pod's `NODE_NAME`.
    node: String,
    host: String,
    up: bool,
    in_: bool,
}

type Answer = Result<Value, (i32, String)>;

impl Model {
    pub fn add_osd(&mut self, uuid: &str, node: &str, host: &str) -> u32 {
        let id = (0..)
            .find(|id| !self.osds.contains_key(id))
            .unwrap_or_default();
        self.hosts.insert(host.into());
        self.osds.insert(
            id,
            Osd {
                uuid: uuid.into(),
                node: node.into(),
                host: host.into(),
                up: false,
                in_: true,
            },
        );
        id
    }

    pub fn add_monitor(&mut self, name: &str) {
        self.monitors.insert(name.into(), false);
    }

    pub fn set_running(&mut self, running: &BTreeSet<String>) {
        for (id, osd) in &mut self.osds {
            osd.up = running.contains(&osd_deployment(*id)) || (osd.up && self.lagging);
        }
        for (name, up) in &mut self.monitors {
            *up = running.contains(&monitor_deployment(name)) || (*up && self.lagging);
        }
    }

    pub fn run(&mut self, arguments: &[String]) -> Output {
        let words: Vec<_> = arguments
            .iter()
            .map(String::as_str)
            .filter(|it| !it.starts_with('-'))
            .collect();
        match self.answer(&words) {
            Ok(Value::Null) => Output::default(),
            Ok(value) => Output {
                stdout: format!("\n{value}\n").into(),
                ..Output::default()
            },
            Err((code, message)) => Output {
                code,
                stderr: format!("{message}\n").into(),
                ..Output::default()
            },
        }
    }

    fn answer(&mut self, words: &[&str]) -> Answer {
        match words {
            ["osd", "info"] => Ok(self
                .osds
                .iter()
                .map(|(id, osd)| json!({"osd": id, "uuid": osd.uuid, "up": u8::from(osd.up), "in": u8::from(osd.in_)}))
                .collect()),
            ["osd", "tree"] => {
                let bucket = |host: &String| json!({"name": host, "type": "host", "children": self.under(host)});
                Ok(json!({"nodes": self.hosts.iter().map(bucket).collect::<Vec<_>>(), "stray": []}))
            }
            ["node", "ls", "osd"] => {
                let mut nodes = BTreeMap::<_, Vec<_>>::new();
                for (id, osd) in &self.osds {
                    nodes.entry(&osd.node).or_default().push(id);
                }
                Ok(json!(nodes))
            }
            ["osd", "ok-to-stop", ids @ ..] => {
                if self.serving_hosts(&numbers(ids)?) < MIN_COPIES {
                    let message = "Error EBUSY: unsafe to stop osd(s) at this time (8 PGs are or would become offline)";
                    return Err((EBUSY, message.into()));
                }
                Ok(json!({"ok_to_stop": true}))
            }
            ["osd", "safe-to-destroy", ids @ ..] => {
                let (safe, needed): (Vec<u32>, Vec<u32>) = numbers(ids)?.iter().partition(|id| self.is_safe(**id));
                let (active, missing): (Vec<u32>, Vec<u32>) = needed.iter().partition(|id| self.osds[id].up);
                Ok(json!({"safe_to_destroy": safe, "active": active, "missing_stats": missing, "stored_pgs": []}))
            }
            ["osd", "out", ids @ ..] => {
                for id in numbers(ids)? {
                    self.osds.entry(id).and_modify(|osd| osd.in_ = false);
                }
                Ok(Value::Null)
            }
            ["osd", "purge", id] => {
                let id = number(id)?;
                if !self.is_safe(id) {
                    return Err((EAGAIN, "Error EAGAIN: not all PGs are active+clean".into()));
                }
                self.osds.remove(&id);
                Ok(Value::Null)
            }
            ["osd", "crush", "rm", host] => {
                if !self.under(host).is_empty() {
                    return Err((ENOTEMPTY, "Error ENOTEMPTY: (39) Directory not empty".into()));
                }
                self.hosts.remove(*host);
                Ok(Value::Null)
            }
            ["quorum_status"] => {
                let monitors: Vec<_> = self.monitors.keys().map(|name| json!({"name": name})).collect();
                Ok(json!({"quorum_names": self.quorum(&[]), "monmap": {"mons": monitors}}))
            }
            ["mon", "ok-to-stop", names @ ..] => {
                let all_exist = names.iter().all(|name| self.monitors.contains_key(*name));
                if all_exist && self.quorum(names).len() <= self.monitors.len() / 2 {
                    return Err((EBUSY, "Error EBUSY: not enough monitors would be available".into()));
                }
                Ok(Value::Null)
            }
            ["mon", "remove", name] => {
                self.monitors.remove(*name);
                Ok(Value::Null)
            }
            _ => Err(invalid()),
        }
    }

    fn under(&self, host: &str) -> Vec<u32> {
        self.osds
            .iter()
            .filter(|(_, osd)| osd.host == host)
            .map(|(id, _)| *id)
            .collect()
    }

    fn serving_hosts(&self, without: &[u32]) -> usize {
        let serving = self
            .osds
            .iter()
            .filter(|(id, osd)| osd.up && osd.in_ && !without.contains(id));
        serving
            .map(|(_, osd)| &osd.host)
            .collect::<BTreeSet<_>>()
            .len()
    }

    fn quorum(&self, without: &[&str]) -> Vec<&String> {
        let members = self
            .monitors
            .iter()
            .filter(|(name, up)| **up && !without.contains(&name.as_str()));
        members.map(|(name, _)| name).collect()
    }

    fn is_safe(&self, id: u32) -> bool {
        let clean = !self.recovery_stalled
            && self.serving_hosts(&[]) >= COPIES
            && self.osds.values().all(|osd| osd.up || !osd.in_);
        self.osds.get(&id).is_none_or(|osd| clean && !osd.in_)
    }
}

fn invalid() -> (i32, String) {
    (EINVAL, "Error EINVAL: invalid command".into())
}

fn number(word: &str) -> Result<u32, (i32, String)> {
    word.parse().map_err(|_| invalid())
}

fn numbers(words: &[&str]) -> Result<Vec<u32>, (i32, String)> {
    words.iter().map(|word| number(word)).collect()
}
