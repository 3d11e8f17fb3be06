//! What exists in the project, and what happens when actions finish.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::stacks::{NodeGroup, Stack};
use crate::control_plane::access::random_token;
use crate::machine::fleet::BOOT_DELAY;
use crate::machine::rack::Rack;
use crate::machine::{Image, Machine, PowerAction, random_uuid};
use crate::node_spec::NodeSpec;
use crate::rest::timestamp;

pub const ZONE: &str = "nova";
/// Has no host with room, which Nova finds out after it has accepted a launch.
pub const FULL_ZONE: &str = "full";

pub struct Project {
    rack: Rack,
    pub origin: String,
    pub keystone: Keystone,
    /// Deleted ones included.
    pub servers: Vec<Server>,
    pub volumes: Vec<Volume>,
    pub cluster: Cluster,
    pub stacks: Vec<Stack>,
    pub node_groups: Vec<NodeGroup>,
    pub changes: Vec<Value>,
    pub live_detachments: usize,
    pub launch_fault: Option<String>,
    pub delay: Duration,
    pub max_page_size: usize,
    pub instance_quota: usize,
    pub cores_are_spent: bool,
}

pub struct Keystone {
    pub secret: String,
    pub revoked: bool,
    pub life: Duration,
    /// When each expires.
    pub tokens: HashMap<String, Instant>,
}

impl Keystone {
    pub fn new() -> Self {
        Self {
            secret: random_token(),
            revoked: false,
            life: Duration::from_hours(1),
            tokens: HashMap::new(),
        }
    }

    pub fn accepts(&self, token: Option<&str>) -> bool {
        let expiry = token.and_then(|token| self.tokens.get(token));
        expiry.is_some_and(|expiry| Instant::now() < *expiry)
    }
}

pub struct Cluster {
    pub uuid: String,
    /// While no stack is being updated.
    pub status: String,
    pub labels: Value,
    pub health: (String, Value),
    pub resizes_to_drop: usize,
}

impl Cluster {
    pub fn new() -> Self {
        Self {
            uuid: random_uuid(),
            status: "UPDATE_COMPLETE".into(),
            labels: json!({}),
            health: ("UNKNOWN".into(), json!({})),
            resizes_to_drop: 0,
        }
    }
}

pub struct Server {
    pub id: String,
    pub machine: Machine,
    pub created: String,
    pub metadata: Value,
    pub task: Option<(Task, Instant)>,
    pub fault: Option<String>,
    pub has_no_host: bool,
    pub host_lost: bool,
    pub locked: bool,
    /// Instance actions, oldest first.
    pub actions: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Build,
    Power(PowerAction),
}

pub struct Volume {
    pub id: String,
    pub server: Option<String>,
    /// A root volume is the first disk. Any other outlives its server.
    pub root: bool,
    pub delete_on_termination: bool,
}

impl Volume {
    pub fn data(server: &str) -> Self {
        Self {
            id: random_uuid(),
            server: Some(server.into()),
            root: false,
            delete_on_termination: false,
        }
    }

    pub fn root(server: &str, delete_on_termination: bool) -> Self {
        Self {
            root: true,
            delete_on_termination,
            ..Self::data(server)
        }
    }

    pub fn is_on(&self, server: &str) -> bool {
        self.server.as_deref() == Some(server)
    }
}

impl Server {
    pub fn record(&mut self, action: &str) {
        let id = format!("req-{}", random_uuid());
        self.actions
            .push(json!({"action": action, "request_id": id, "message": null}));
    }
}

impl Project {
    pub fn new(rack: Rack, origin: String) -> Self {
        Self {
            rack,
            origin,
            keystone: Keystone::new(),
            servers: Vec::new(),
            volumes: Vec::new(),
            cluster: Cluster::new(),
            stacks: vec![Stack::new("k8s-stack")],
            node_groups: Vec::new(),
            changes: Vec::new(),
            live_detachments: 0,
            launch_fault: None,
            delay: Duration::from_millis(300),
            max_page_size: 1000,
            instance_quota: usize::MAX,
            cores_are_spent: false,
        }
    }

    pub fn due(&self) -> Instant {
        Instant::now() + self.delay
    }

    /// Adds a server that is off.
    pub fn add(&mut self, node: NodeSpec, user_data: &str) -> &mut Server {
        let id = random_uuid();
        let node = node.zone(ZONE).provider_id(&format!("openstack:///{id}"));
        let mut server = Server {
            id,
            created: timestamp(),
            machine: self.rack.add(node, Image::Working, user_data),
            metadata: json!({}),
            task: None,
            fault: None,
            has_no_host: false,
            host_lost: false,
            locked: false,
            actions: Vec::new(),
        };
        server.record("create");
        self.servers.push_mut(server)
    }

    pub fn add_running(&mut self, node: NodeSpec) -> &mut Server {
        let server = self.add(node, "");
        server.machine.power(PowerAction::PowerOn);
        server.machine.set_boot_delay(BOOT_DELAY);
        server
    }

    pub fn destroy(&mut self, id: &str) {
        for server in self.servers.iter().filter(|it| it.id == id) {
            server.machine.power(PowerAction::Delete);
        }
        self.volumes
            .retain(|it| !(it.is_on(id) && it.delete_on_termination));
        for volume in self.volumes.iter_mut().filter(|it| it.is_on(id)) {
            volume.server = None;
        }
    }

    /// Finishes the actions and updates that are due.
    pub fn settle(&mut self) {
        let now = Instant::now();
        let mut deleted = Vec::new();
        for server in &mut self.servers {
            // Nova deletes its records without the host.
            let can_finish = |task| !server.host_lost || task == Task::Power(PowerAction::Delete);
            match server
                .task
                .take_if(|(task, due)| *due <= now && can_finish(*task))
            {
                Some((Task::Build, _)) => {
                    let no_host = server
                        .has_no_host
                        .then(|| "No valid host was found.".into());
                    server.fault = no_host.or_else(|| self.launch_fault.clone());
                    if server.fault.is_none() {
                        server.machine.set_boot_delay(BOOT_DELAY);
                        server.machine.power(PowerAction::PowerOn);
                    }
                }
                Some((Task::Power(PowerAction::Delete), _)) => deleted.push(server.id.clone()),
                Some((Task::Power(action), _)) => {
                    server.fault = None;
                    server.machine.power(action);
                }
                None => {}
            }
        }
        for id in deleted {
            self.destroy(&id);
        }
        self.finish_updates(now);
    }
}
