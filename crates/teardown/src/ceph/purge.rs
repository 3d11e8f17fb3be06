//! Taking a fenced machine's OSDs out of Ceph, and out of Rook.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Osd, Reason, Target};
use noderepair_fleet::Wait;
use noderepair_runtime::{Next, both};

use super::daemons::{
    self, Daemon, Role, crush_name, default_crush_host, find, hostname, is_recorded,
};
use super::replies::{OsdMap, OsdState};
use super::{Action, Facts, Flow, claims, osd_count, osd_names};

/// Done once Ceph and Rook know the node's OSDs no more. The machine must be fenced.
///
/// Every action forgets what was read, so each is decided on, and checked against, a fresh map.
pub fn purge(target: &mut Target, edit_cluster: bool, facts: &Facts) -> Flow<()> {
    inventory(target, facts)?;
    claims::record(target, facts)?;
    let (daemons, namespaces) = (facts.daemons()?, namespaces(target, facts)?);
    let mut progress = Continue(());
    for namespace in &namespaces {
        progress = both(progress, || {
            let purge = Purge {
                target,
                facts,
                daemons,
                namespace,
            };
            if purge.recorded().next().is_some() {
                let map = facts.osd_map(namespace)?;
                purge.osds(map)?;
                purge.crush_hosts(map)?;
                purge.deployments(map)?;
                claims::delete(target, namespace, map, facts)?;
            }
            if edit_cluster {
                purge.storage_nodes()
            } else {
                Continue(())
            }
        });
    }
    progress
}

fn namespaces(target: &Target, facts: &Facts) -> Flow<BTreeSet<String>> {
    let deployed = facts.daemons()?.iter().map(|daemon| &daemon.namespace);
    let recorded = target.osds.iter().map(|osd| &osd.namespace);
    Continue(deployed.chain(recorded).cloned().collect())
}

/// Adds every OSD that Ceph has on the host to the target, and asks for a save if that is news.
pub fn inventory(target: &mut Target, facts: &Facts) -> Flow<()> {
    for namespace in namespaces(target, facts)? {
        record(target, &namespace, facts)?;
    }
    Continue(())
}

/// How the inventory failed, if Ceph does not answer and nothing in Kubernetes points to an OSD on
/// the target.
pub fn unanswered(target: &Target, facts: &Facts) -> Option<String> {
    let is_suspect = |it: &Daemon| matches!(it.role, Role::Osd(_)) && it.may_be_pinned_to(target);
    if !target.osds.is_empty() || facts.daemons().continue_value()?.iter().any(is_suspect) {
        return None;
    }
    match inventory(&mut target.clone(), facts) {
        Break(Next::Wait(wait)) if wait.reason == Reason::CephUnavailable => Some(wait.message),
        _ => None,
    }
}

/// Completes the record from Ceph, which also knows the OSDs whose Deployments are gone.
fn record(target: &mut Target, namespace: &str, facts: &Facts) -> Flow<()> {
    let (daemons, before) = (facts.daemons()?, target.osds.clone());
    let recorded = before.iter().filter(|osd| osd.namespace == namespace);
    let mut hosts: BTreeSet<_> = recorded.map(|osd| osd.crush_host.clone()).collect();
    let is_suspect = |it: &&Daemon| it.is_osd_in(namespace) && it.may_be_pinned_to(target);
    let map = match facts.osd_map(namespace) {
        Break(Next::Wait(mut wait)) if hosts.is_empty() => {
            match daemons.iter().find(is_suspect) {
                Some(suspect) => {
                    wait.message += &format!(
                        " Only Ceph can tell whether the OSD of Deployment {namespace}/{} is on {}, so the machine is kept.",
                        suspect.deployment, target.node_name
                    );
                }
                // Many clusters run no toolbox, and a node with no sign of an OSD does not wait for one.
                None if wait.reason == Reason::CephToolboxMissing => return Continue(()),
                None => {}
            }
            return Break(wait.into());
        }
        other => other?,
    };
    if hosts.is_empty() {
        hosts.insert(default_crush_host(target));
    }
    let lacks_uuid = |osd: &&mut Osd| osd.namespace == namespace && osd.uuid.is_empty();
    for osd in target.osds.iter_mut().filter(lacks_uuid) {
        let under = map.under(&osd.crush_host);
        if let Some(state) = under.iter().find(|state| state.id == osd.id) {
            osd.uuid.clone_from(&state.uuid);
        }
    }
    for host in hosts {
        for state in map.under(&host) {
            let daemon = find(daemons, namespace, &Role::Osd(state.id));
            let foreign =
                daemon.is_some_and(|it| !it.is_pinned_to(target) || is_successors(it, target));
            if !foreign && !is_recorded(target, namespace, state.id) {
                target.osds.push(Osd {
                    id: state.id,
                    uuid: state.uuid.clone(),
                    namespace: namespace.into(),
                    deployment: daemon.map(|it| it.deployment.clone()).unwrap_or_default(),
                    crush_host: host.clone(),
                    ..Osd::default()
                });
            }
        }
    }
    if target.osds == before {
        record_last_seen(target, namespace, map, facts)?;
    }
    if target.osds == before {
        Continue(())
    } else {
        Break(Next::Store)
    }
}

/// A fenced node is given no pods, so a new OSD that has one is a successor's.
fn is_successors(daemon: &Daemon, target: &Target) -> bool {
    daemon.is_pinned_to(target) && !daemon.nodes.is_empty()
}

/// Adds the OSDs that serve nowhere, and last ran on the node. Once a Node is gone, only Ceph still
/// knows which label was its.
fn record_last_seen(target: &mut Target, namespace: &str, map: &OsdMap, facts: &Facts) -> Flow<()> {
    for state in map.osds.iter().filter(|state| !state.is_destroyed()) {
        let daemon = find(facts.daemons()?, namespace, &Role::Osd(state.id));
        let is_placed = |it: &Daemon| it.ready || it.pin.is_none() || is_successors(it, target);
        if daemon.is_some_and(is_placed) || is_recorded(target, namespace, state.id) {
            continue;
        }
        let ids = facts.osd_hosts(namespace)?.get(&target.node_name);
        if ids.is_some_and(|ids| ids.contains(&state.id)) {
            let crush_host = map.host_of(state.id).map(String::from);
            target.osds.push(Osd {
                id: state.id,
                uuid: state.uuid.clone(),
                namespace: namespace.into(),
                deployment: daemon.map(|it| it.deployment.clone()).unwrap_or_default(),
                crush_host: crush_host.unwrap_or_else(|| default_crush_host(target)),
                ..Osd::default()
            });
        }
    }
    Continue(())
}

struct Purge<'a> {
    target: &'a Target,
    facts: &'a Facts,
    daemons: &'a [Daemon],
    namespace: &'a str,
}

impl Purge<'_> {
    fn recorded(&self) -> impl Iterator<Item = &Osd> {
        daemons::recorded(self.target, self.namespace)
    }

    fn daemon(&self, osd: &Osd) -> Option<&Daemon> {
        find(self.daemons, self.namespace, &Role::Osd(osd.id))
    }

    /// Its disk, or its number, now serves on another node.
    fn has_moved(&self, osd: &Osd) -> bool {
        self.daemon(osd)
            .is_some_and(|it| !it.is_pinned_to(self.target))
    }

    fn osds(&self, map: &OsdMap) -> Flow<()> {
        let left: Vec<_> = self
            .recorded()
            .filter(|osd| !self.has_moved(osd))
            .filter_map(|osd| map.osd(osd.id).filter(|state| state.uuid == osd.uuid))
            .collect();
        if left.is_empty() {
            return self.none_unidentified(map);
        }
        let ids = |test: fn(&OsdState) -> bool| -> Vec<u32> {
            left.iter().filter(|it| test(it)).map(|it| it.id).collect()
        };
        let namespace = self.namespace.to_owned();

        let up = ids(OsdState::is_up);
        if !up.is_empty() {
            let message = format!(
                "Ceph in {namespace} still sees {} up, although {} is fenced. An OSD that is up is never purged.",
                osd_names(&up),
                self.target.node_name
            );
            return Break(not_safe(format!("{} to be down", osd_count(&up)), message));
        }
        let still_in = ids(OsdState::is_in);
        if !still_in.is_empty() {
            return self.facts.tried.act(Action::MarkOut {
                namespace,
                ids: still_in,
            });
        }
        let all = ids(|_| true);
        let safety = self.facts.safety(self.namespace, all.clone())?;
        let is_safe = |it: &&OsdState| safety.safe_to_destroy.contains(&it.id);
        if let Some(osd) = left.into_iter().find(is_safe) {
            return self.facts.tried.act(Action::Purge {
                namespace,
                id: osd.id,
                uuid: osd.uuid.clone(),
            });
        }
        let room = match self.recorded().any(|osd| !osd.claims.is_empty()) {
            true => "another storage node, and a higher count in the storageClassDeviceSet",
            false => "another storage node",
        };
        let message = format!(
            "Ceph in {namespace} does not call {} safe to destroy: {}. The machine is kept until the data has all its copies elsewhere, which may take {room}.",
            osd_names(&all),
            safety.objections()
        );
        let brief = format!("Ceph to recover from {}", osd_count(&all));
        Break(not_safe(brief, message))
    }

    /// An OSD that may be on the machine's disks, but is not the recorded one, can be neither
    /// purged nor lost with the machine.
    fn none_unidentified(&self, map: &OsdMap) -> Flow<()> {
        let is_unidentified = |osd: &&Osd| {
            let under = map.under(&osd.crush_host);
            let here = under.iter().any(|it| it.id == osd.id && !it.is_up());
            let unidentified =
                osd.uuid.is_empty() && map.osd(osd.id).is_some_and(|it| !it.is_destroyed());
            (here || unidentified) && !self.has_moved(osd)
        };
        let Some(osd) = self.recorded().find(is_unidentified) else {
            return Continue(());
        };
        let message = format!(
            "{osd} in {} may hold data on {}, but Ceph's UUID or host for it is not the recorded one, so it is left alone. Start it or purge it by hand.",
            self.namespace, self.target.node_name
        );
        let brief = format!("the identity of {osd}");
        let wait = Wait::stalled(Reason::CephNotSafeToDestroy, brief, message);
        Break(wait.back_off().into())
    }

    fn crush_hosts(&self, map: &OsdMap) -> Flow<()> {
        let is_empty = |host: &&String| map.host(host).is_some_and(|it| it.children.is_empty());
        match self.recorded().map(|osd| &osd.crush_host).find(is_empty) {
            Some(host) => self.facts.tried.act(Action::RemoveCrushHost {
                namespace: self.namespace.into(),
                host: host.clone(),
            }),
            None => Continue(()),
        }
    }

    fn deployments(&self, map: &OsdMap) -> Flow<()> {
        let is_stale = |osd: &Osd, daemon: &Daemon| {
            let same = if daemon.osd_uuid.is_empty() {
                map.osd(osd.id).is_none()
            } else {
                daemon.osd_uuid == osd.uuid
            };
            same && daemon.is_pinned_to(self.target)
        };
        let stale = self
            .recorded()
            .find_map(|osd| self.daemon(osd).filter(|it| is_stale(osd, it)));
        match stale {
            Some(daemon) => self.facts.tried.act(Action::DeleteDeployment {
                namespace: self.namespace.into(),
                name: daemon.deployment.clone(),
                uid: daemon.uid.clone(),
                version: daemon.version.clone(),
            }),
            None => Continue(()),
        }
    }

    /// An entry has the Node's name, or the value of Rook's hostname label, after which the CRUSH
    /// host is named too.
    fn is_entry(&self, name: &str) -> bool {
        let host = crush_name(name);
        let serves = |it: &Daemon| {
            it.namespace == self.namespace && it.ready && it.crush_host.as_ref() == Some(&host)
        };
        (name == self.target.node_name
            || name == hostname(self.target)
            || self.recorded().any(|osd| osd.crush_host == host))
            && !self.daemons.iter().any(serves)
    }

    fn storage_nodes(&self) -> Flow<()> {
        let is_successor =
            |it: &Daemon| it.is_osd_in(self.namespace) && it.is_pinned_to(self.target) && it.ready;
        if self.daemons.iter().any(is_successor) {
            return Continue(());
        }
        for cluster in self.facts.clusters(self.namespace)? {
            let mut nodes = cluster.storage_nodes().to_vec();
            nodes.retain(|node| !node["name"].as_str().is_some_and(|it| self.is_entry(it)));
            if nodes.len() < cluster.storage_nodes().len() {
                return self.facts.tried.act(Action::SetStorageNodes {
                    namespace: self.namespace.into(),
                    name: cluster.metadata.name.clone(),
                    version: cluster.metadata.resource_version.clone(),
                    nodes,
                });
            }
        }
        Continue(())
    }
}

fn not_safe<Q, A>(brief: String, message: String) -> Next<Q, A> {
    let wait = Wait::blocked(Reason::CephNotSafeToDestroy, brief, message);
    wait.back_off().into()
}
