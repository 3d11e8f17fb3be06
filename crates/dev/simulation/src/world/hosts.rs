//! Machines, their provider and their kubelets.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use noderepair_api::{LocalVolume, Status, Time, keys};
use noderepair_cloud::{Error, ErrorKind, Machine, MachineState, PowerAction, PowerRecord};
use noderepair_fleet::NodeView;

use super::ceph::PREPARING_SECONDS;
use super::group::GROUP_LABEL;
use super::{Fate, World};
use crate::scenario::{Lie, SET};

/// Begins the name of a stale Node.
pub const STALE: &str = "stale-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    /// Still running, until then.
    Stopping(Time),
    Off,
    Deleting(Time),
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    /// Reports NotReady until it is restarted.
    Unready,
    /// Silent until it is reset.
    Hung,
    /// Reports NotReady, even after a restart.
    Rotten,
    /// Runs on, but off the network, even after a restart.
    Unplugged,
}

pub struct Host {
    pub id: String,
    pub name: String,
    pub zone: String,
    pub address: Ipv4Addr,
    /// Empty unless the operator launched it.
    pub labels: BTreeMap<String, String>,
    pub power: Power,
    pub ailment: Option<Ailment>,
    /// When the ailment goes by itself.
    pub heals_at: Option<Time>,
    /// The times at which it turns NotReady for a moment.
    pub flaps: Vec<Time>,
    pub volume: Option<LocalVolume>,
    /// Newest first.
    pub history: Vec<PowerRecord>,
    /// When something other than the operator last changed it or its Node.
    pub disturbed_at: Time,
    /// When its Node's readiness last changed.
    pub reported_at: Time,
    /// When it last began to boot.
    pub started_at: Time,
    pub(super) dud: bool,
    pub joined: bool,
    boot: u32,
    up_at: Time,
    /// A kubelet registers once in each boot.
    registered_boot: u32,
    /// When the node controller gives up on it.
    missed_at: Option<Time>,
}

impl Host {
    pub fn runs(&self) -> bool {
        matches!(self.power, Power::On | Power::Stopping(_))
    }

    pub fn exists(&self) -> bool {
        !matches!(self.power, Power::Deleting(_) | Power::Deleted)
    }

    pub fn answers(&self, now: Time) -> bool {
        let silent = matches!(self.ailment, Some(Ailment::Hung | Ailment::Unplugged));
        self.power == Power::On && now >= self.up_at && !silent
    }
}

impl World {
    pub fn add_host(&mut self, name: &str, zone: &str, labels: BTreeMap<String, String>) -> usize {
        let (index, up_at) = (self.hosts.len(), self.later(20..=50));
        let dud = !labels.is_empty() && self.duds > 0;
        self.duds -= u32::from(dud);
        self.hosts.push(Host {
            id: format!("hcloud://{index}"),
            name: name.into(),
            zone: zone.into(),
            address: Ipv4Addr::from_bits(0x7f00_0100 + u32::try_from(index).unwrap_or_default()),
            labels,
            power: Power::On,
            ailment: None,
            heals_at: None,
            flaps: Vec::new(),
            volume: None,
            history: Vec::new(),
            disturbed_at: Time::default(),
            reported_at: self.now,
            started_at: self.now,
            dud,
            joined: false,
            boot: 1,
            up_at,
            registered_boot: 0,
            missed_at: None,
        });
        self.log(format!("machine {index} is made as {name}; dud: {dud}"));
        self.touch();
        index
    }

    pub fn bind_volume(&mut self, host: usize) {
        self.hosts[host].volume = Some(LocalVolume {
            name: format!("disk-{host}"),
            claim_namespace: "app".into(),
            claim_name: format!("data-{host}"),
            claim_uid: format!("claim-{host}"),
        });
    }

    /// Volumes name their node by name alone.
    pub fn volumes_of(&self, node: &str) -> Vec<LocalVolume> {
        let visible = |host: &&Host| host.name == node && !self.lies(Lie::DisksLookEmpty);
        let hosts = self.hosts.iter().filter(visible);
        hosts.filter_map(|host| host.volume.clone()).collect()
    }

    pub fn node_of(&self, host: usize) -> Option<&NodeView> {
        let host = &self.hosts[host];
        self.nodes
            .get(&host.name)
            .filter(|node| node.provider_id == host.id)
    }

    pub fn power(&mut self, index: usize, action: PowerAction) {
        let (id, stops_at, up_at) = (self.serial(), self.later(1..=8), self.later(15..=60));
        let host = &mut self.hosts[index];
        let record = PowerRecord {
            id: id.to_string(),
            action,
            failure: None,
        };
        host.history.insert(0, record);
        match (action, host.power) {
            (PowerAction::Off, Power::On) => host.power = Power::Stopping(stops_at),
            (PowerAction::Reboot, _) if host.ailment == Some(Ailment::Hung) => {}
            (PowerAction::On, Power::Off)
            | (PowerAction::Reboot | PowerAction::Reset, Power::On) => {
                (host.power, host.up_at, host.boot) = (Power::On, up_at, host.boot + 1);
                host.started_at = self.now;
                host.ailment
                    .take_if(|it| matches!(it, Ailment::Unready | Ailment::Hung));
            }
            _ => {}
        }
        self.touch();
    }

    pub fn delete_host(&mut self, host: usize) {
        if self.hosts[host].exists() {
            self.hosts[host].power = Power::Deleting(self.later(1..=8));
            self.touch();
        }
    }

    /// The machine of this ID, if the credentials can see it.
    pub fn visible(&self, id: &str) -> Option<usize> {
        let found = |host: &Host| host.id == id && host.power != Power::Deleted;
        let index = self.hosts.iter().position(found);
        index.filter(|_| self.now >= self.wrong_project_until)
    }

    pub fn describe(&self, id: &str) -> Option<Machine> {
        Some(self.machine(self.visible(id)?))
    }

    pub fn machine(&self, host: usize) -> Machine {
        let host = &self.hosts[host];
        Machine {
            provider_id: host.id.clone(),
            name: host.name.clone(),
            state: match host.power {
                _ if self.lies(Lie::MachinesLookOff) => MachineState::Off,
                Power::On => MachineState::Running,
                Power::Off => MachineState::Off,
                _ => MachineState::Changing("stopping".into()),
            },
            location: Some(host.zone.clone()),
            addresses: vec![host.address.into()],
            labels: host.labels.clone(),
            created_at: None,
            cannot_stop: None,
            node_name: None,
        }
    }

    pub fn launched_machines(&self) -> Vec<Machine> {
        let launched = self.hosts.iter().filter(|host| !host.labels.is_empty());
        launched
            .filter_map(|host| self.describe(&host.id))
            .collect()
    }

    /// A read of the provider, which may fail.
    pub fn ask<T>(&mut self, read: impl FnOnce(&Self) -> T) -> Result<T, Error> {
        if self.read_fails() {
            return Err(Error::new(ErrorKind::Unavailable, "the read failed"));
        }
        Ok(read(self))
    }

    /// A call that changes something at the provider.
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> Result<T, Error> {
        let kind = if self.now < self.wrong_project_until {
            ErrorKind::Credentials
        } else {
            let fate = self.fate();
            match (fate, fate.takes_effect().then(|| call(self))) {
                (Fate::Works, Some(result)) => return Ok(result),
                _ if fate == Fate::Refused || self.lies(Lie::LostRepliesLookRefused) => {
                    ErrorKind::Unavailable
                }
                _ => ErrorKind::Unknown,
            }
        };
        self.log(format_args!("the provider's call fails: {kind:?}"));
        Err(Error::new(kind, format!("the call failed: {kind:?}")))
    }

    pub(super) fn run_host(&mut self, index: usize) {
        let (now, host) = (self.now, &mut self.hosts[index]);
        match host.power {
            Power::Stopping(time) if now >= time => host.power = Power::Off,
            Power::Deleting(time) if now >= time => host.power = Power::Deleted,
            _ => {}
        }
        if host.heals_at.take_if(|time| now >= *time).is_some() {
            host.ailment = None;
        }
        if host.flaps.pop_if(|time| now >= *time).is_some() && host.ailment.is_none() {
            host.ailment = Some(Ailment::Unready);
            self.hosts[index].heals_at = Some(self.later(5..=15));
        }
    }

    pub(super) fn run_kubelet(&mut self, index: usize) {
        if !self.hosts[index].answers(self.now) {
            return self.miss(index);
        }
        self.hosts[index].missed_at = None;
        if !self.join(index) {
            return;
        }
        let host = &self.hosts[index];
        if host.registered_boot != host.boot && !self.nodes.contains_key(&host.name) {
            self.register(index);
        }
        let host = &mut self.hosts[index];
        host.registered_boot = host.boot;
        let (ready, boot) = (host.ailment.is_none(), self.boot_id(index));
        self.report(index, Status::from(ready), Some(boot));
    }

    pub fn boot_id(&self, host: usize) -> String {
        format!("boot-{host}-{}", self.hosts[host].boot)
    }

    fn miss(&mut self, index: usize) {
        match self.hosts[index].missed_at {
            None => self.hosts[index].missed_at = Some(self.later(40..=40)),
            Some(time) if self.now >= time => self.report(index, Status::Unknown, None),
            Some(_) => {}
        }
    }

    fn report(&mut self, index: usize, ready: Status, boot: Option<String>) {
        let outdated = |node: &&NodeView| {
            node.condition("Ready") != Some(ready)
                || boot.as_ref().is_some_and(|boot| *boot != node.boot_id)
        };
        if let Some(mut node) = self.node_of(index).filter(outdated).cloned() {
            node.conditions.retain(|(type_, _)| type_ != "Ready");
            node.conditions.insert(0, ("Ready".into(), ready));
            node.boot_id = boot.unwrap_or(node.boot_id);
            self.log(format!(
                "{} is Ready={ready:?}, {}",
                node.name, node.boot_id
            ));
            self.hosts[index].reported_at = self.now;
            self.put_node(node);
        }
    }

    /// A Node of the machine that no kubelet keeps up, and no set selects.
    pub fn add_stale_node(&mut self, host: usize) -> NodeView {
        let name = format!("{STALE}{}", self.serial());
        let node = NodeView {
            uid: name.clone(),
            name,
            created_at: self.now,
            provider_id: self.hosts[host].id.clone(),
            conditions: vec![("Ready".into(), Status::Unknown)],
            ..NodeView::default()
        };
        self.host_of.insert(node.uid.clone(), host);
        self.put_node(node.clone());
        node
    }

    fn register(&mut self, index: usize) {
        let (uid, host) = (format!("{}-node", self.serial()), &self.hosts[index]);
        let mut labels = BTreeMap::from([(keys::ZONE, host.zone.as_str())]);
        if host.labels.is_empty()
            || host.labels.contains_key(GROUP_LABEL)
            || host.registered_boot > 0
        {
            labels.insert("pool", SET);
        }
        if self.scenario.control_plane {
            labels.insert("node-role.kubernetes.io/control-plane", "");
        }
        let node = NodeView {
            name: host.name.clone(),
            uid: uid.clone(),
            created_at: self.now,
            labels: labels.iter().collect(),
            provider_id: host.id.clone(),
            addresses: vec![host.address.to_string()],
            conditions: vec![("Ready".into(), Status::False)],
            kubelet_version: "v1.34.0".into(),
            ..NodeView::default()
        };
        self.log(format!("machine {index} registers {} ({uid})", node.name));
        self.host_of.insert(uid, index);
        self.later(PREPARING_SECONDS..=PREPARING_SECONDS);
        self.put_node(node);
    }
}
