//! Simulated machines: their power, their ailments, and the software that runs on them.

mod csi;
pub(crate) mod fleet;
mod guard;
pub(crate) mod hardware;
mod k3s;
mod kubeadm;
mod kubeadm_server;
mod kubelet;
mod pods;
pub(crate) mod rack;
mod server;
mod start;
mod view;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::hardware::Hardware;
use crate::control_plane::etcd::Member;
use crate::node_spec::NodeSpec;
pub(crate) use crate::node_spec::random_uuid;

/// What the cloud's API can be asked to do to a machine's power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerAction {
    /// An ACPI reboot, which a hung machine ignores, as does one that is off.
    Reboot,
    /// An ACPI shutdown, which a hung machine ignores.
    Shutdown,
    /// Cuts the power and restores it.
    Reset,
    /// Cuts the power.
    PowerOff,
    /// Starts a machine that is off.
    PowerOn,
    /// Destroys the machine.
    Delete,
}

/// How the machines made from an image fare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    /// They join and become Ready.
    Working,
    /// They run, but no Node appears.
    NeverJoins,
    /// Their Node stays Ready=False.
    NeverReady,
}

/// A handle to one machine. It stays valid after the machine is deleted.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    id: u64,
    name: String,
    address: Ipv4Addr,
    state: Mutex<State>,
    member: OnceLock<Arc<Member>>,
    hardware: OnceLock<Arc<dyn Hardware>>,
    /// Wakes the kubelet.
    changed: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Sound,
    Hung,
    Broken,
}

struct Condition {
    status: String,
    survives_reboot: bool,
}

struct State {
    node: NodeSpec,
    /// When the current boot ends or ended; `None` while the power is off.
    up_at: Option<Instant>,
    ready_at: Instant,
    boot_id: String,
    boots: usize,
    boot_delay: Duration,
    unready_after_boot: Duration,
    health: Health,
    partitioned: bool,
    deleted: bool,
    kubelet_stopped: bool,
    etcd_stopped: bool,
    joined: bool,
    join_abandoned: bool,
    join_error: Option<String>,
    conditions: BTreeMap<String, Condition>,
    pods_never_stop: bool,
    pods_never_ready: bool,
    detach_stalled: bool,
    power_log: Vec<PowerAction>,
    rejects_reboot_pods: bool,
    ended_pods: Vec<Pod>,
}

impl State {
    fn boot(&mut self) {
        let up_at = Instant::now() + self.boot_delay;
        self.up_at = Some(up_at);
        self.ready_at = up_at + self.unready_after_boot;
        self.boot_id = random_uuid();
        self.boots += 1;
        self.kubelet_stopped = false;
        self.etcd_stopped = false;
        self.conditions
            .retain(|_, condition| condition.survives_reboot);
        if self.health == Health::Hung {
            self.health = Health::Sound;
        }
    }

    /// Whether its software runs and reaches the API server.
    fn is_online(&self) -> bool {
        self.up_at.is_some_and(|up_at| up_at <= Instant::now())
            && self.health == Health::Sound
            && !self.partitioned
    }
}

impl Machine {
    /// A machine that is off and has never booted.
    fn new(id: u64, address: Ipv4Addr, node: NodeSpec) -> Self {
        Self(Arc::new(Shared {
            id,
            name: node.name.clone(),
            address,
            member: OnceLock::new(),
            hardware: OnceLock::new(),
            changed: Arc::default(),
            state: Mutex::new(State {
                node,
                up_at: None,
                ready_at: Instant::now(),
                boot_id: String::new(),
                boots: 0,
                boot_delay: Duration::ZERO,
                unready_after_boot: Duration::ZERO,
                health: Health::Sound,
                partitioned: false,
                deleted: false,
                kubelet_stopped: false,
                etcd_stopped: false,
                joined: false,
                join_abandoned: false,
                join_error: None,
                conditions: BTreeMap::new(),
                pods_never_stop: false,
                pods_never_ready: false,
                detach_stalled: false,
                power_log: Vec::new(),
                rejects_reboot_pods: false,
                ended_pods: Vec::new(),
            }),
        }))
    }

    /// The server's ID in the cloud.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The server's name, which is also its Node's unless its user data says otherwise.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// `hcloud://ID`.
    pub fn provider_id(&self) -> String {
        format!("hcloud://{}", self.0.id)
    }

    /// Its address, which is a loopback one unless it is a real host.
    pub fn address(&self) -> Ipv4Addr {
        self.0.address
    }

    /// The UUID that its firmware reports.
    pub fn system_uuid(&self) -> String {
        self.read(|state| state.node.system_uuid.clone())
    }

    /// The ID of the latest boot.
    pub fn boot_id(&self) -> String {
        self.read(|state| state.boot_id.clone())
    }

    /// How often it has booted, the first time included.
    pub fn boots(&self) -> usize {
        self.read(|state| state.boots)
    }

    /// Whether it has power.
    pub fn is_on(&self) -> bool {
        self.read(|state| state.up_at.is_some())
    }

    /// Whether the server has been deleted.
    pub fn is_deleted(&self) -> bool {
        self.read(|state| state.deleted)
    }

    /// Every action that the cloud's API accepted for it, heeded or not.
    pub fn power_log(&self) -> Vec<PowerAction> {
        self.read(|state| state.power_log.clone())
    }

    /// Why it has not joined, if it has tried and failed.
    pub fn join_error(&self) -> Option<String> {
        self.read(|state| state.join_error.clone())
    }

    /// Goes silent and ignores ACPI, until a reset or a power cycle.
    pub fn hang(&self) {
        self.change(|state| {
            if state.health == Health::Sound {
                state.health = Health::Hung;
            }
        });
    }

    /// Goes silent and ignores ACPI, whatever is done to it.
    pub fn break_for_good(&self) {
        self.change(|state| state.health = Health::Broken);
    }

    /// Goes silent but runs on, across reboots too, until healed.
    pub fn partition(&self) {
        self.change(|state| state.partitioned = true);
    }

    /// Ends a partition.
    pub fn heal(&self) {
        self.change(|state| state.partitioned = false);
    }

    /// Reports a condition, such as Ready=False, until the next boot.
    pub fn set_condition(&self, type_: &str, status: &str) {
        self.insert_condition(type_, status, false);
    }

    /// Reports a condition that no reboot cures.
    pub fn set_lasting_condition(&self, type_: &str, status: &str) {
        self.insert_condition(type_, status, true);
    }

    /// Returns a condition to its healthy status: True for Ready, False for any other.
    pub fn clear_condition(&self, type_: &str) {
        self.change(|state| state.conditions.remove(type_));
    }

    /// Sets how long later boots stay silent. The default is one second.
    pub fn set_boot_delay(&self, delay: Duration) {
        self.change(|state| state.boot_delay = delay);
    }

    /// Makes later boots report Ready=False for this long first.
    pub fn set_unready_after_boot(&self, duration: Duration) {
        self.change(|state| state.unready_after_boot = duration);
    }

    /// While set, its terminating pods stay terminating.
    pub fn set_pods_never_stop(&self, enabled: bool) {
        self.change(|state| state.pods_never_stop = enabled);
    }

    /// While set, its pods run but are not Ready.
    pub fn set_pods_never_ready(&self, enabled: bool) {
        self.change(|state| state.pods_never_ready = enabled);
    }

    /// While set, its kubelet does not admit a reboot pod.
    pub fn set_rejects_reboot_pods(&self, enabled: bool) {
        self.change(|state| state.rejects_reboot_pods = enabled);
    }

    /// The reboot pods and the pods with an exit code that it has run, oldest first.
    pub fn ended_pods(&self) -> Vec<Pod> {
        self.read(|state| state.ended_pods.clone())
    }

    /// What its console or its BMC shows, with a join token as cloud-init prints one.
    pub(crate) fn console(&self) -> String {
        format!(
            "{} booted\r\n+ kubeadm join --token abcdef.0123456789abcdef\r\n",
            self.name()
        )
    }

    /// While set, volumes do not detach from it.
    pub fn set_detach_stalled(&self, enabled: bool) {
        self.change(|state| state.detach_stalled = enabled);
    }

    /// Acts at once, as someone at the console would: it is in no log, the cloud's included.
    pub fn power(&self, action: PowerAction) {
        if let Some(hardware) = self.0.hardware.get().filter(|_| !self.is_deleted())
            && let Err(error) = hardware.power(self.address(), action)
        {
            eprintln!("{action:?} of {self:?} failed: {error:#}");
            return;
        }
        self.change(|state| {
            let on = state.up_at.is_some();
            let heeds_acpi = on && state.health == Health::Sound;
            match action {
                _ if state.deleted => {}
                PowerAction::Reboot if heeds_acpi => state.boot(),
                PowerAction::Shutdown if heeds_acpi => state.up_at = None,
                PowerAction::PowerOn if !on => state.boot(),
                PowerAction::Reboot | PowerAction::Shutdown | PowerAction::PowerOn => {}
                PowerAction::Reset => state.boot(),
                PowerAction::PowerOff => state.up_at = None,
                PowerAction::Delete => {
                    state.up_at = None;
                    state.deleted = true;
                }
            }
        });
    }

    /// Acts at once, as an API that has accepted the action would.
    pub(crate) fn obey(&self, action: PowerAction) {
        self.log_power_action(action);
        self.power(action);
    }

    pub(crate) fn log_power_action(&self, action: PowerAction) {
        self.change(|state| state.power_log.push(action));
    }

    pub(crate) fn zone(&self) -> String {
        self.read(|state| state.node.zone.clone())
    }

    fn node_name(&self) -> String {
        self.read(|state| state.node.name.clone())
    }

    fn is_reporting(&self) -> bool {
        self.read(|state| state.joined && state.is_online() && !state.kubelet_stopped)
    }

    fn insert_condition(&self, type_: &str, status: &str, survives_reboot: bool) {
        let condition = Condition {
            status: status.into(),
            survives_reboot,
        };
        self.change(|state| state.conditions.insert(type_.into(), condition));
    }

    fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.0.state.lock())
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) {
        change(&mut self.0.state.lock());
        self.switch_member();
        self.0.changed.notify_one();
    }
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", self.name(), self.provider_id())
    }
}
