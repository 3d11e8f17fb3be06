//! Finding VMs. Only a VM's own host can tell its UUID, so one on a lost host is never called gone.

use std::collections::BTreeMap;

use noderepair_api::conditions::some_of;
use noderepair_api::{BY_UUID, system_uuid};
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, Known, NO_ROUTE};
use super::id::Id;
use crate::{Error, ErrorKind, Machine, MachineState, Result};

/// In a description, beside the labels. A copy of the VM has the same description, but another name.
pub const NAME_LABEL: &str = "noderepair.dev/name";
/// The states in which the HA manager leaves a stopped VM stopped.
const HA_AT_REST: [&str; 5] = ["", "stopped", "disabled", "ignored", "error"];

/// An entry of `/cluster/resources`. Its status comes from statistics, and may be old.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    #[serde(rename = "type")]
    kind: String,
    pub vmid: u32,
    #[serde(rename = "node")]
    pub host: String,
    pub name: String,
    pub status: String,
    template: u8,
    hastate: String,
}

pub struct Listing(Vec<Resource>);

/// A VM whose configuration has just been read.
pub struct Vm {
    pub listed: Resource,
    /// Its ID, as a path has it.
    pub id: String,
    pub config: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Current {
    status: String,
    #[serde(default)]
    ha: Value,
}

impl Listing {
    fn qemu(&self, is_template: bool) -> impl Iterator<Item = &Resource> {
        self.0
            .iter()
            .filter(move |it| it.kind == "qemu" && (it.template != 0) == is_template)
    }

    pub fn vms(&self) -> impl Iterator<Item = &Resource> {
        self.qemu(false)
    }

    pub fn templates(&self) -> impl Iterator<Item = &Resource> {
        self.qemu(true)
    }

    /// Containers count too.
    pub fn is_taken(&self, vmid: u32) -> bool {
        self.0.iter().any(|it| it.vmid == vmid)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Resource> {
        self.0.iter().filter(|it| it.kind == "node")
    }

    pub fn is_lost(&self, host: &str) -> bool {
        self.hosts()
            .any(|it| it.host == host && it.status == "offline")
    }
}

impl Vm {
    pub fn text(&self, key: &str) -> &str {
        self.config
            .get(key)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    pub fn path<'a>(&'a self, rest: &[&'a str]) -> Vec<&'a str> {
        [&["nodes", &self.listed.host, "qemu", &self.id], rest].concat()
    }

    pub fn is_protected(&self) -> bool {
        self.config
            .get("protection")
            .is_some_and(|it| it == 1 || it == "1" || it == true)
    }

    pub fn known(&self) -> Option<Known> {
        let uuid = self
            .text("smbios1")
            .split(',')
            .find_map(|it| system_uuid(it.strip_prefix("uuid=")?))?;
        let pairs = self
            .text("description")
            .lines()
            .filter_map(|it| it.trim().split_once('='));
        let mut labels: BTreeMap<_, _> = pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        if labels.remove(NAME_LABEL).as_deref() != Some(self.text("name")) {
            labels.clear();
        }
        Some(Known { uuid, labels })
    }
}

impl Client {
    pub async fn listing(&self) -> Result<Listing> {
        let listing = Listing(
            self.get("list the VMs", &["cluster", "resources"], &[])
                .await?,
        );
        let listed: std::collections::HashSet<_> = listing
            .vms()
            .map(|it| (it.vmid, it.name.as_str()))
            .collect();
        self.known
            .lock()
            .retain(|(vmid, name), _| listed.contains(&(*vmid, name.as_str())));
        Ok(listing)
    }

    pub fn recall(&self, listed: &Resource) -> Option<Known> {
        self.known
            .lock()
            .get(&(listed.vmid, listed.name.clone()))
            .cloned()
    }

    /// `None` if its host is lost.
    pub async fn read(&self, listing: &Listing, listed: &Resource) -> Result<Option<Vm>> {
        if listing.is_lost(&listed.host) {
            return Ok(None);
        }
        let mut vm = Vm {
            listed: listed.clone(),
            id: listed.vmid.to_string(),
            config: BTreeMap::new(),
        };
        // Without `current`, changes that wait for the next start would show.
        vm.config = match self
            .get(
                &format!("read VM {}", vm.id),
                &vm.path(&["config"]),
                &[("current", "1")],
            )
            .await
        {
            Err(failure) if failure.is(NO_ROUTE) => return Ok(None),
            config => config?,
        };
        if let Some(known) = vm.known().filter(|_| vm.text("lock") != "clone") {
            self.known
                .lock()
                .insert((listed.vmid, listed.name.clone()), known);
        }
        Ok(Some(vm))
    }

    pub fn lost(&self, listing: &Listing, vm: &Resource) -> Error {
        self.pass_over_endpoint();
        let neighbours = listing
            .vms()
            .filter(|it| it.host == vm.host)
            .map(|it| &it.name);
        let cause = format!(
            "its host {} does not answer, which does not prove it off. That host has the VMs {}",
            vm.host,
            some_of(neighbours)
        );
        self.error(
            ErrorKind::Unavailable,
            &format!("read VM {}", vm.vmid),
            &cause,
        )
    }

    /// The one VM that has the UUID right now. `None` only if no VM that the token sees can have it.
    pub async fn find(&self, listing: &Listing, id: &Id) -> Result<Option<Vm>> {
        let has_it = |known: Known| known.uuid == id.uuid;
        let (likely, others): (Vec<_>, Vec<_>) = listing.vms().partition(|it| match id.vmid {
            Some(vmid) => it.vmid == vmid,
            None => self.recall(it).is_none_or(has_it),
        });
        let (mut found, mut unread) = (Vec::new(), Vec::new());
        for round in [likely, others] {
            for listed in round {
                let recalled = self.recall(listed).map(has_it);
                match self.read(listing, listed).await? {
                    Some(vm) => found.extend(vm.known().is_some_and(has_it).then_some(vm)),
                    None if recalled.unwrap_or(id.vmid == Some(listed.vmid)) => {
                        return Err(self.lost(listing, listed));
                    }
                    None => unread.extend(recalled.is_none().then_some(listed)),
                }
            }
            if !found.is_empty() {
                break;
            }
        }
        let in_doubt = |cause: String| {
            Err(self.error(
                ErrorKind::Credentials,
                &format!("find the VM with UUID {}", id.uuid),
                &cause,
            ))
        };
        // A restored backup keeps the UUID and the name, and may be off while the original runs.
        let may_be_it = |it: &&&Resource| found.first().is_none_or(|vm| vm.listed.name == it.name);
        if let Some(listed) = unread.iter().find(may_be_it) {
            return Err(self.lost(listing, listed));
        }
        match (&found[..], id.vmid) {
            ([_, _, ..], _) => in_doubt(format!(
                "the VMs {} all have it; give each copy another",
                some_of(found.iter().map(|it| &it.id))
            )),
            ([vm], Some(vmid)) if vm.listed.vmid != vmid => in_doubt(format!(
                "VM {} has it, but the Node's providerID names VM {vmid}",
                vm.id
            )),
            _ => Ok(found.pop()),
        }
    }

    pub async fn state(&self, vm: &Vm) -> Result<MachineState> {
        let purpose = format!("read the status of VM {}", vm.id);
        let Current { status, ha } = self
            .get(&purpose, &vm.path(&["status", "current"]), &[])
            .await?;
        let changing = |words: &str| Ok(MachineState::Changing(self.scrub(words)));
        let ha_state = ha["state"].as_str().unwrap_or(&vm.listed.hastate);
        match (status.as_str(), vm.text("lock")) {
            ("running", _) => Ok(MachineState::Running),
            ("stopped", "") if !HA_AT_REST.contains(&ha_state) => {
                changing(&format!("stopped, but its HA state is {ha_state}"))
            }
            // A reboot stops the VM too.
            ("stopped", "")
                if self
                    .is_busy(&vm.listed, &["qmreboot", "qmstart", "hastart"])
                    .await? =>
            {
                changing("starting")
            }
            ("stopped", "") => Ok(MachineState::Off),
            // It may have migrated, or have its memory on disk.
            ("stopped", lock) => changing(&format!("stopped, and locked ({lock})")),
            (other, _) => changing(other),
        }
    }

    pub fn machine(&self, listed: &Resource, known: Known, state: MachineState) -> Machine {
        Machine {
            location: Some(self.scrub(&listed.host)),
            labels: known.labels,
            ..Machine::bare(
                &format!("{BY_UUID}{}", known.uuid),
                &self.scrub(&listed.name),
                state,
            )
        }
    }

    /// `None` for a VM that has no UUID.
    pub async fn describe(&self, vm: &Vm) -> Result<Option<Machine>> {
        let Some(known) = vm.known() else {
            return Ok(None);
        };
        // A new VM's name is listed only with its first statistics.
        let name = self.scrub(vm.text("name"));
        Ok(Some(Machine {
            name,
            ..self.machine(&vm.listed, known, self.state(vm).await?)
        }))
    }
}
