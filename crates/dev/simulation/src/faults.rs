//! What goes wrong, and what people do, at any moment.

use std::collections::BTreeMap;

use noderepair_api::{
    LocalVolumePolicy, Mode, NodeRepair, NodeRepairSpec, NodeSetSpec, Status, Step, Steps, keys,
};
use noderepair_cloud::PowerAction;
use noderepair_fleet::NodeView;
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::json;

use crate::scenario::{EXCLUDED, Lie, STEPS, WORK_NEEDED};
use crate::world::{Ailment, Power, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Ail(Ailment),
    Flap,
    ZoneLoss,
    PowerCut,
    PowerOn,
    MachineDeleted,
    NodeDeleted,
    /// A person rebuilds a machine under the same name.
    RecreatedNode,
    /// A person drains a Node that the machine has left behind under another name.
    StaleNode,
    VolumeBound,
    Hold,
    Cordon,
    ManualRepair(Step),
    RepairDeleted,
    RepairWithdrawn,
    Scale,
    NewTemplate,
    Pause,
    ClusterPause,
    Observe,
    SetDeleted,
    Duds,
    WrongProject,
    ApiOutage,
    SilentWatch,
    Crash,
    EditSteps,
    EditCleanup,
    /// The Node loses the label that its set selects.
    Unlabel,
    /// The Node gets a label that its set's selector excludes.
    Exclude,
    Backup,
    /// A repair is put back from the last backup, or as it is now, without its status.
    RepairRestored,
    SetRestored,
    /// `maintenance.reboot` gets a new value.
    NewReboot,
    /// The Node's condition that asks for planned work comes or goes.
    WorkNeeded,
    Approval,
    BadJobsDeleted,
}

impl Fault {
    /// Those that give the operator work.
    const CAUSES: [Self; 14] = [
        Self::Ail(Ailment::Unready),
        Self::Ail(Ailment::Hung),
        Self::Ail(Ailment::Rotten),
        Self::Ail(Ailment::Unplugged),
        Self::Flap,
        Self::PowerCut,
        Self::MachineDeleted,
        Self::NodeDeleted,
        Self::ManualRepair(Step::Drain),
        Self::ManualRepair(Step::Reboot),
        Self::ManualRepair(Step::PowerCycle),
        Self::ManualRepair(Step::Replace),
        Self::ManualRepair(Step::Remove),
        Self::Scale,
    ];
    /// Those that get in its way.
    const UPSETS: [Self; 26] = [
        Self::StaleNode,
        Self::EditSteps,
        Self::EditCleanup,
        Self::Unlabel,
        Self::Exclude,
        Self::Backup,
        Self::RepairRestored,
        Self::SetRestored,
        Self::ZoneLoss,
        Self::PowerOn,
        Self::RecreatedNode,
        Self::VolumeBound,
        Self::Hold,
        Self::Cordon,
        Self::RepairDeleted,
        Self::RepairWithdrawn,
        Self::NewTemplate,
        Self::Pause,
        Self::ClusterPause,
        Self::Observe,
        Self::SetDeleted,
        Self::Duds,
        Self::WrongProject,
        Self::ApiOutage,
        Self::SilentWatch,
        Self::Crash,
    ];

    /// Only for a set with planned work.
    const PLANS: [Self; 4] = [
        Self::NewReboot,
        Self::WorkNeeded,
        Self::Approval,
        Self::BadJobsDeleted,
    ];

    pub fn draw(world: &mut World) -> Self {
        if world.scenario.set.spec.maintenance.asks_for_work() && world.rng.random_bool(0.3) {
            return Self::PLANS[world.rng.random_range(0..Self::PLANS.len())];
        }
        let idle = world.repairs.values().all(|it| it.phase().is_final());
        let cause = world.rng.random_bool(if idle { 0.8 } else { 0.35 });
        // Few seeds would otherwise give that lie a Node to lie about.
        if !cause && world.lies(Lie::RecreatedNodesLookTheSame) {
            return Self::RecreatedNode;
        }
        let kinds: &[Self] = if cause { &Self::CAUSES } else { &Self::UPSETS };
        kinds[world.rng.random_range(0..kinds.len())]
    }
}

impl World {
    pub fn suffer(&mut self, fault: Fault) {
        let Some(host) = self.victim() else { return };
        let name = self.hosts[host].name.clone();
        self.log(format!("FAULT {fault:?} (machine {host}, {name})"));
        // No operator can restore a lost majority, so the control plane's machines are not destroyed.
        let expendable = !self.scenario.control_plane;
        match fault {
            Fault::Ail(ailment) => {
                let heals_at = self.rng.random_bool(0.3).then(|| self.later(30..=300));
                (self.hosts[host].ailment, self.hosts[host].heals_at) = (Some(ailment), heals_at);
            }
            Fault::Flap => {
                let flap = |index: i64| self.later(index * 30..=index * 30 + 10);
                self.hosts[host].flaps = (0..4).rev().map(flap).collect();
            }
            Fault::ZoneLoss => {
                let (zone, ends) = (self.hosts[host].zone.clone(), self.later(100..=500));
                for host in self.hosts.iter_mut().filter(|host| host.zone == zone) {
                    (host.ailment, host.heals_at) = (Some(Ailment::Unplugged), Some(ends));
                    host.disturbed_at = self.now;
                }
            }
            Fault::PowerCut => self.power(host, PowerAction::Off),
            Fault::PowerOn if self.hosts[host].power == Power::Off => {
                self.power(host, PowerAction::On);
            }
            Fault::MachineDeleted if expendable => self.delete_host(host),
            Fault::NodeDeleted => self.lose_node(host),
            Fault::RecreatedNode
                if expendable
                    && !self.scenario.has_group()
                    && self.hosts[host].labels.is_empty() =>
            {
                self.delete_host(host);
                self.lose_node(host);
                let zone = self.hosts[host].zone.clone();
                self.add_host(&name, &zone, BTreeMap::new());
            }
            Fault::VolumeBound if self.node_of(host).is_some_and(|it| !it.unschedulable) => {
                self.bind_volume(host);
            }
            Fault::Hold => {
                self.patch_node(
                    &name,
                    &json!({"metadata": {"annotations": {keys::HOLD: "busy"}}}),
                );
            }
            Fault::Cordon => {
                if let Some(node) = self.node_of(host).filter(|node| !node.unschedulable) {
                    self.ledger.cordoned_by_hand.push(node.uid.clone());
                    self.patch_node(&name, &json!({"spec": {"unschedulable": true}}));
                }
            }
            Fault::WorkNeeded => {
                if let Some(mut node) = self.node_of(host).cloned() {
                    let is_needed = node.condition(WORK_NEEDED) == Some(Status::True);
                    node.conditions.retain(|(type_, _)| type_ != WORK_NEEDED);
                    node.conditions
                        .push((WORK_NEEDED.into(), Status::from(!is_needed)));
                    self.put_node(node);
                }
            }
            Fault::Unlabel => {
                self.patch_node(&name, &json!({"metadata": {"labels": {"pool": null}}}))
            }
            Fault::Exclude => {
                self.patch_node(&name, &json!({"metadata": {"labels": {EXCLUDED: ""}}}))
            }
            Fault::ManualRepair(step) => {
                if let Some(node) = self.node_of(host).cloned() {
                    self.open_by_hand(&node, step);
                }
            }
            Fault::StaleNode if expendable => {
                let node = self.add_stale_node(host);
                self.open_by_hand(&node, Step::Drain);
            }
            other => return self.upset(other),
        }
        self.hosts[host].disturbed_at = self.now;
        self.touch();
    }

    /// Half of the time, a machine that a repair is busy with.
    fn victim(&mut self) -> Option<usize> {
        let open = self.repairs.values().filter(|it| !it.phase().is_final());
        let busy: Vec<_> = open
            .filter_map(|it| self.host_of.get(it.node_uid()))
            .copied()
            .collect();
        let hosts = &self.hosts;
        let any = (0..hosts.len()).filter(|host| hosts[*host].exists());
        let any = any.choose(&mut self.rng);
        let busy = busy.choose(&mut self.rng).copied();
        busy.filter(|host| self.hosts[*host].exists() && self.rng.random_bool(0.5))
            .or(any)
    }

    fn lose_node(&mut self, host: usize) {
        if let Some(name) = self.node_of(host).map(|node| node.name.clone()) {
            self.delete_node(&name);
        }
    }

    fn open_by_hand(&mut self, node: &NodeView, step: Step) {
        let spec = NodeRepairSpec {
            node_name: node.name.clone(),
            node_uid: node.uid.clone(),
            steps: Some(Steps(vec![step])),
            ..NodeRepairSpec::default()
        };
        let name = format!("manual-{}", self.serial());
        let opened = self.create_repair(NodeRepair::new(&name, spec));
        self.ledger.removals += usize::from(opened.is_ok() && step == Step::Remove);
    }

    fn upset(&mut self, fault: Fault) {
        let open = self.repairs.values().filter(|it| !it.phase().is_final());
        let repair = open.map(|it| it.name().to_owned()).collect::<Vec<_>>();
        let repair = repair.choose(&mut self.rng).cloned().unwrap_or_default();
        match fault {
            Fault::RepairDeleted => self.delete_repair(&repair),
            Fault::RepairWithdrawn => self.withdraw_repair(&repair, "a person said so"),
            Fault::ClusterPause => self.set_paused(!self.paused),
            Fault::Scale if !self.scenario.has_group() => {
                let replicas = self.rng.random_range(2..=6);
                self.log(format!("replicas is {replicas}"));
                self.edit(|spec| spec.replicas = Some(replicas));
            }
            Fault::NewTemplate => {
                let command = format!("echo {}", self.serial());
                self.edit(|spec| {
                    let templates = spec.template.iter_mut();
                    for kubeadm in templates.flat_map(|it| &mut it.bootstrap.kubeadm) {
                        kubeadm.pre_join_commands = vec![command.clone()];
                    }
                });
            }
            Fault::NewReboot => {
                let value = format!("kernel-{}", self.serial());
                self.edit(|spec| spec.maintenance.reboot = value);
            }
            Fault::Approval => self.approve_all(),
            Fault::BadJobsDeleted => self.delete_bad_jobs(),
            Fault::Pause => self.edit(|spec| spec.paused = !spec.paused),
            Fault::EditSteps => {
                let steps = STEPS.choose(&mut self.rng).map(|it| Steps(it.to_vec()));
                self.log(format!("the steps are {steps:?}"));
                self.edit(|spec| spec.repair.steps = steps);
            }
            Fault::EditCleanup => {
                self.ledger.has_edited_cleanup = true;
                self.edit(|spec| {
                    spec.cleanup.local_volumes = match spec.cleanup.local_volumes {
                        LocalVolumePolicy::Keep => LocalVolumePolicy::Discard,
                        LocalVolumePolicy::Discard => LocalVolumePolicy::Keep,
                    }
                });
            }
            Fault::Backup => self.backup.clone_from(&self.repairs),
            Fault::RepairRestored => self.restore_repair(),
            Fault::SetRestored => self.restore_set(),
            Fault::Observe => self.edit(|spec| spec.mode = Mode::Observe),
            Fault::SetDeleted if self.set.is_some() => {
                self.ledger.edited_at = self.now;
                self.ledger.has_deleted_set = true;
                self.delete_set();
            }
            Fault::SetDeleted => {
                self.ledger.edited_at = self.now;
                self.create_set();
            }
            Fault::Duds => self.duds = self.rng.random_range(1..=3),
            Fault::WrongProject => self.wrong_project_until = self.later(20..=200),
            Fault::ApiOutage => self.api_down_until = self.later(10..=120),
            _ => {}
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut NodeSetSpec)) {
        let Some(mut set) = self.set.as_deref().cloned() else {
            return;
        };
        edit(&mut set.spec);
        if self.set.as_ref().is_some_and(|was| was.spec != set.spec) {
            set.metadata.generation = set.metadata.generation.map(|it| it + 1);
            self.ledger.edited_at = self.now;
            self.put_set(set);
        }
    }

    /// Calls work again, and people lift their pauses and holds. Broken machines stay broken.
    pub fn calm_down(&mut self) {
        self.log("FAULTS STOP");
        self.calm = true;
        self.set_paused(false);
        self.approve_all();
        self.delete_bad_jobs();
        self.edit(|spec| (spec.paused, spec.mode) = (false, Mode::Active));
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.patch_node(
                &name,
                &json!({"metadata": {"annotations": {keys::HOLD: null}}}),
            );
        }
        self.touch();
    }
}
