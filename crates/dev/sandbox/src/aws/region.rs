//! The instances, and what their group does by itself as time passes.

use std::time::{Duration, Instant};

use super::ScalingGroup;
use crate::machine::fleet::BOOT_DELAY;
use crate::machine::rack::Rack;
use crate::machine::{Image, Machine, PowerAction};
use crate::node_spec::NodeSpec;
use crate::rest::timestamp;

pub const ZONE: &str = "eu-central-1a";

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Pending,
    Running,
    /// Shown as running, but failing its status checks.
    Rebooting,
    /// Has ignored a reboot, and is about to be reset.
    Resetting,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    Pending,
    InService,
    Detaching,
    Terminating,
}

pub struct Instance {
    pub machine: Machine,
    pub state: State,
    /// `None` outside the group.
    pub lifecycle: Option<Lifecycle>,
    pub healthy: bool,
    /// When the transition under way began.
    pub since: Instant,
    pub created: String,
    /// Moves with every start.
    pub launch_time: String,
    pub name_tag: Option<String>,
    pub spot: bool,
    pub stop_protection: bool,
    /// Each scheduled event's code, description and date.
    pub events: Vec<[String; 3]>,
    pub instance_store: bool,
}

pub struct Region {
    pub instances: Vec<Instance>,
    pub group: ScalingGroup,
    pub launch_failure: Option<String>,
    /// Why the latest scaling activity failed, if it did.
    pub latest_failure: Option<String>,
    pub changes: usize,
    pub delay: Duration,
    rack: Rack,
    zones: Vec<String>,
}

impl Instance {
    pub fn id(&self) -> &str {
        self.machine.name()
    }

    pub fn private_dns_name(&self) -> String {
        let address = self.machine.address().to_string().replace('.', "-");
        format!("ip-{address}.eu-central-1.compute.internal")
    }

    pub fn enter(&mut self, state: State) {
        (self.state, self.since) = (state, Instant::now());
        if state == State::Pending {
            self.launch_time = timestamp();
        }
    }

    pub fn is_member(&self) -> bool {
        matches!(
            self.lifecycle,
            Some(Lifecycle::Pending | Lifecycle::InService)
        )
    }

    fn finish_transition(&mut self) {
        let (action, state) = match self.state {
            State::Pending | State::Rebooting => (Some(PowerAction::PowerOn), State::Running),
            State::Resetting => (Some(PowerAction::Reset), State::Running),
            State::Stopping => (Some(PowerAction::PowerOff), State::Stopped),
            State::ShuttingDown => (Some(PowerAction::Delete), State::Terminated),
            settled => (None, settled),
        };
        if let Some(action) = action {
            self.machine.power(action);
        }
        self.state = state;
        self.lifecycle = match self.lifecycle {
            Some(Lifecycle::Pending) => Some(Lifecycle::InService),
            Some(Lifecycle::Detaching | Lifecycle::Terminating) => None,
            other => other,
        };
    }
}

impl Region {
    /// `delay` is how long each transition takes, once the first members are running.
    pub fn new(rack: Rack, size: usize, zones: &[&str], delay: Duration) -> Self {
        let mut region = Self {
            instances: Vec::new(),
            group: ScalingGroup {
                min: size.saturating_sub(1),
                desired: size,
                max: size + 1,
                ..ScalingGroup::default()
            },
            launch_failure: None,
            latest_failure: None,
            changes: 0,
            rack,
            zones: zones.iter().map(ToString::to_string).collect(),
            delay,
        };
        region.scale();
        for instance in &mut region.instances {
            instance.finish_transition();
            instance.machine.set_boot_delay(BOOT_DELAY);
        }
        region
    }

    pub fn instance(&mut self, id: &str) -> Option<&mut Instance> {
        self.instances.iter_mut().find(|it| it.id() == id)
    }

    pub fn members(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|it| it.is_member())
    }

    /// The group's own termination of a member.
    pub fn terminate(&mut self, id: &str) {
        if let Some(instance) = self.instance(id) {
            instance.lifecycle = Some(Lifecycle::Terminating);
            instance.enter(State::ShuttingDown);
        }
    }

    /// Health is checked before transitions end, so that no reboot is too short to be noticed.
    pub fn advance(&mut self) {
        let (checks, replaces) = (self.runs("HealthCheck"), self.runs("ReplaceUnhealthy"));
        let mut doomed = Vec::new();
        for instance in &mut self.instances {
            if instance.lifecycle == Some(Lifecycle::InService) {
                instance.healthy &= !checks || instance.state == State::Running;
                doomed.extend((replaces && !instance.healthy).then(|| instance.id().to_owned()));
            }
            if instance.since.elapsed() >= self.delay {
                instance.finish_transition();
            }
        }
        if self.runs("Terminate") {
            doomed.iter().for_each(|id| self.terminate(id));
        }
        self.scale();
    }

    fn runs(&self, process: &str) -> bool {
        !self.group.suspended.contains(process)
    }

    fn scale(&mut self) {
        let members: Vec<_> = self.members().map(|it| it.id().to_owned()).collect();
        if self.runs("Terminate") {
            let excess = members.len().saturating_sub(self.group.desired);
            members[..excess].iter().for_each(|id| self.terminate(id));
        }
        if self.runs("Launch") {
            (members.len()..self.group.desired).for_each(|_| self.launch());
        }
    }

    fn launch(&mut self) {
        self.latest_failure.clone_from(&self.launch_failure);
        if self.launch_failure.is_some() {
            return;
        }
        let id = format!("i-0{:016x}", rand::random::<u64>());
        let population = |zone: &&String| {
            self.members()
                .filter(|it| it.machine.zone() == **zone)
                .count()
        };
        let zone = self.zones.iter().min_by_key(population);
        let zone = zone.map_or(ZONE, String::as_str);
        let node = NodeSpec::worker(&id).zone(zone);
        let node = node.provider_id(&format!("aws:///{zone}/{id}"));
        self.instances.push(Instance {
            created: timestamp(),
            launch_time: timestamp(),
            name_tag: None,
            spot: false,
            stop_protection: false,
            events: Vec::new(),
            instance_store: false,
            machine: self.rack.add(node, Image::Working, ""),
            state: State::Pending,
            lifecycle: Some(Lifecycle::Pending),
            healthy: true,
            since: Instant::now(),
        });
    }
}
