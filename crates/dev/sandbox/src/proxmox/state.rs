//! The emulated cluster's VMs and tasks.

use std::collections::BTreeMap;

use crate::machine::fleet::BOOT_DELAY;
use crate::machine::rack::Rack;
use crate::machine::{Image, Machine, PowerAction};
use crate::node_spec::{NodeSpec, random_uuid};

pub const HOSTS: [&str; 2] = ["pve1", "pve2"];
const TEMPLATE: u32 = 9000;

/// One VM.
#[derive(Clone, Default)]
pub struct Vm {
    /// Its host.
    pub host: String,
    /// Its configuration, such as `name`, `smbios1`, `lock` and `protection`.
    pub config: BTreeMap<String, String>,
    /// What the HA manager wants of it, if it is managed.
    pub ha_state: Option<String>,
    /// What runs in it.
    pub machine: Option<Machine>,
    pub(super) is_template: bool,
}

impl Vm {
    /// A value of its configuration; empty if it has none.
    pub fn get(&self, key: &str) -> &str {
        self.config.get(key).map_or("", String::as_str)
    }

    /// Sets a value of its configuration.
    pub fn set(&mut self, key: &str, value: &str) {
        self.config.insert(key.into(), value.into());
    }

    pub(super) fn is_running(&self) -> bool {
        self.machine.as_ref().is_some_and(Machine::is_on)
    }
}

pub struct Task {
    pub upid: String,
    pub host: String,
    pub kind: String,
    pub vmid: u32,
    /// `None` while it runs.
    pub exit_status: Option<String>,
}

pub struct State {
    rack: Rack,
    pub vms: BTreeMap<u32, Vm>,
    pub machines: Vec<Machine>,
    pub tasks: Vec<Task>,
    /// By host and volume ID.
    pub images: BTreeMap<(String, String), Vec<u8>>,
    clones: BTreeMap<u32, Vm>,
    pub lost_host: Option<String>,
    pub vm_limit: Option<usize>,
    pub has_slow_clones: bool,
    pub loses_next_race: bool,
    pub is_revoked: bool,
}

impl State {
    pub fn new(rack: Rack, machines: Vec<Machine>) -> Self {
        let vm = |name: &str, uuid: &str| {
            let mut vm = Vm {
                host: HOSTS[0].into(),
                ..Vm::default()
            };
            vm.set("name", name);
            vm.set("smbios1", &format!("uuid={}", uuid.to_uppercase()));
            vm.set("ide0", "local-lvm:vm-9000-cloudinit,media=cdrom");
            vm
        };
        let running = |it: &Machine| Vm {
            machine: Some(it.clone()),
            ..vm(it.name(), &it.system_uuid())
        };
        let template = Vm {
            is_template: true,
            ..vm("node", &random_uuid())
        };
        Self {
            rack,
            vms: (100..)
                .zip(machines.iter().map(running))
                .chain([(TEMPLATE, template)])
                .collect(),
            machines,
            tasks: Vec::new(),
            images: BTreeMap::new(),
            clones: BTreeMap::new(),
            lost_host: None,
            vm_limit: None,
            has_slow_clones: false,
            loses_next_race: false,
            is_revoked: false,
        }
    }

    /// Returns its UPID.
    pub fn add_task(
        &mut self,
        host: &str,
        kind: &str,
        vmid: u32,
        exit_status: Option<&str>,
    ) -> String {
        let upid = format!(
            "UPID:{host}:{:08X}:00000001:00000001:{kind}:{vmid}:noderepair@pve!operator:",
            self.tasks.len()
        );
        let exit_status = exit_status.map(Into::into);
        self.tasks.push(Task {
            upid: upid.clone(),
            host: host.into(),
            kind: kind.into(),
            vmid,
            exit_status,
        });
        upid
    }

    /// The error is a refusal of the request itself.
    pub fn power(&mut self, vmid: u32, mut vm: Vm, verb: &str) -> Result<String, String> {
        let action = match verb {
            "reboot" | "reset" if !vm.is_running() => return Err(format!("VM {vmid} not running")),
            "reboot" => PowerAction::Reboot,
            "reset" => PowerAction::Reset,
            "stop" => PowerAction::PowerOff,
            _ => PowerAction::PowerOn,
        };
        let is_ha = vm.ha_state.is_some() && ["stop", "start"].contains(&verb);
        let failure = match (vm.get("lock"), action) {
            ("", PowerAction::PowerOn) if vm.is_running() => {
                Some(format!("VM {vmid} already running"))
            }
            ("", PowerAction::PowerOn) => self.prepare_boot(&mut vm).err(),
            ("", _) => None,
            (lock, _) => Some(format!("VM is locked ({lock})")),
        };
        vm.machine
            .iter()
            .filter(|_| failure.is_none())
            .for_each(|it| it.obey(action));
        if is_ha {
            vm.ha_state = Some(if verb == "stop" { "stopped" } else { "started" }.into());
        }
        let kind = format!("{}{verb}", if is_ha { "ha" } else { "qm" });
        let upid = self.add_task(
            &vm.host,
            &kind,
            vmid,
            Some(failure.as_deref().filter(|_| !is_ha).unwrap_or("OK")),
        );
        self.vms.insert(vmid, vm);
        Ok(upid)
    }

    fn prepare_boot(&mut self, vm: &mut Vm) -> Result<(), String> {
        let mut volumes = vm.config.values().filter_map(|it| it.split(',').next());
        let image = match volumes.find(|it| it.contains(":iso/")) {
            Some(volume) => self
                .images
                .get(&(vm.host.clone(), volume.into()))
                .ok_or(format!("volume '{volume}' does not exist"))?
                .as_slice(),
            None => &[],
        };
        if vm.machine.is_some() {
            return Ok(());
        }
        // A file starts a sector, and is padded with zeros.
        let start = (0..image.len())
            .step_by(2048)
            .find(|at| image[*at..].starts_with(b"#"));
        let user_data = start
            .and_then(|at| image[at..].split(|it| *it == 0).next())
            .map(String::from_utf8_lossy);
        let finds_it =
            user_data.is_some() && vm.config.values().all(|it| !it.contains("cloudinit"));
        let mut node = NodeSpec::new(vm.get("name"))
            .zone(&vm.host)
            .without_provider_id();
        node.system_uuid = vm.get("smbios1").trim_start_matches("uuid=").into();
        let machine = self.rack.add(
            node,
            if finds_it {
                Image::Working
            } else {
                Image::NeverJoins
            },
            &user_data.unwrap_or_default(),
        );
        machine.set_boot_delay(BOOT_DELAY);
        self.machines.push(machine.clone());
        vm.machine = Some(machine);
        Ok(())
    }

    pub fn clone_vm(
        &mut self,
        vmid: u32,
        source: Vm,
        params: &BTreeMap<String, String>,
    ) -> Result<String, String> {
        let new_id: u32 = params
            .get("newid")
            .and_then(|it| it.parse().ok())
            .ok_or("no newid")?;
        let host = params.get("target").unwrap_or(&source.host);
        let taken = format!("unable to create VM {new_id}: config file already exists");
        if !HOSTS.contains(&host.as_str()) {
            return Err(format!("no such cluster node '{host}'"));
        }
        if self.vms.contains_key(&new_id) || self.clones.contains_key(&new_id) {
            return Err(taken);
        }
        let mut vm = Vm {
            host: host.clone(),
            is_template: false,
            ..source.clone()
        };
        vm.set("smbios1", &format!("uuid={}", random_uuid()));
        if std::mem::take(&mut self.loses_next_race) {
            self.vms.insert(new_id, vm);
            return Ok(self.add_task(&source.host, "qmclone", vmid, Some(&taken)));
        }
        if self.vm_limit.is_some_and(|it| self.vms.len() > it) {
            return Ok(self.add_task(
                &source.host,
                "qmclone",
                vmid,
                Some("clone failed: No space left on device"),
            ));
        }
        let given = params
            .iter()
            .filter(|(key, _)| ["name", "description"].contains(&key.as_str()));
        given.for_each(|(key, value)| vm.set(key, value));
        self.clones.insert(new_id, vm);
        let upid = self.add_task(&source.host, "qmclone", vmid, None);
        self.finish_clones();
        Ok(upid)
    }

    pub fn finish_clones(&mut self) {
        if !self.has_slow_clones {
            self.vms.append(&mut self.clones);
            self.end_clones("OK");
        }
    }

    pub fn end_clones(&mut self, exit_status: &str) {
        self.clones.clear();
        for task in &mut self.tasks {
            task.exit_status.get_or_insert(exit_status.into());
        }
    }

    pub fn destroy(&mut self, vmid: u32, vm: Vm, purges: bool) -> Result<String, String> {
        if vm.get("protection") == "1" {
            return Err(format!("can't remove VM {vmid} - protection mode enabled"));
        }
        if vm.ha_state.is_some() && !purges {
            return Err(format!(
                "unable to remove VM {vmid} - used in HA resources and purge parameter not set."
            ));
        }
        if vm.is_running() {
            return Err(format!("VM {vmid} is running - destroy failed"));
        }
        vm.machine
            .iter()
            .for_each(|it| it.obey(PowerAction::Delete));
        self.vms.remove(&vmid);
        Ok(self.add_task(&vm.host, "qmdestroy", vmid, Some("OK")))
    }
}
