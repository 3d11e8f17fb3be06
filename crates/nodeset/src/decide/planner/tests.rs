//! The planner against a small world in which launches and repairs advance in any order.

use kube::ResourceExt;
use noderepair_api::{Decision, Launch, NodeRepairSpec, NodeSetStatus, Status, Steps};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{from_value, json};

use super::*;

const LOCATIONS: [&str; 3] = ["a", "b", "c"];

struct World {
    random: StdRng,
    set: NodeSet,
    nodes: Vec<NodeView>,
    launches: Vec<Launch>,
    repairs: Vec<NodeRepair>,
    serial: usize,
}

fn node_of(launch: &Launch) -> NodeView {
    NodeView {
        name: launch.name.clone(),
        uid: launch.name.clone(),
        labels: [("pool", "a")].into_iter().collect(),
        annotations: vec![
            (keys::TEMPLATE.into(), launch.template.clone()),
            (keys::LOCATION.into(), launch.location.clone()),
        ],
        conditions: vec![("Ready".into(), Status::True)],
        ..NodeView::default()
    }
}

/// Moves a launch on by one stage.
fn advance(launch: &mut Launch, nodes: &mut Vec<NodeView>) {
    if launch.unwanted {
        nodes.retain(|node| node.name != launch.name);
        launch.discarded_at = Some(Time::default());
    } else if nodes.iter().any(|node| node.name == launch.name) {
        launch.joined_at = Some(Time::default());
    } else {
        nodes.push(node_of(launch));
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let spec = json!({
            "selector": {"matchLabels": {"pool": "a"}},
            "replicas": random.random_range(0..8),
            "rollout": {"strategy": "Rolling", "maxSurge": random.random_range(1..4)},
            "template": {"locations": LOCATIONS, "bootstrap": {"kubeadm": {}}},
        });
        let set = NodeSet::new("s", from_value(spec).unwrap());
        Self {
            random,
            set,
            nodes: Vec::new(),
            launches: Vec::new(),
            repairs: Vec::new(),
            serial: 0,
        }
    }

    fn plan(&mut self) -> Plan {
        let (mut fleet, now) = (Fleet::default(), Time::default());
        self.set.status = Some(NodeSetStatus {
            launches: self.launches.clone(),
            ..NodeSetStatus::default()
        });
        fleet.update_set(Arc::new(self.set.clone()), now);
        for node in &self.nodes {
            fleet.update_node(node.clone(), now);
        }
        let repairs: Vec<_> = self.repairs.iter().cloned().map(Arc::new).collect();
        for repair in &repairs {
            fleet.note_repair(repair, None);
        }
        plan(&self.set, fleet.set("s").unwrap(), &fleet, &repairs, now)
    }

    fn launch(&mut self, location: &str) -> Launch {
        self.serial += 1;
        Launch {
            name: format!("n{}", self.serial),
            token: self.serial.to_string(),
            template: self.set.spec.template_hash(),
            location: location.into(),
            ..Launch::default()
        }
    }

    fn open(&mut self, victim: &Victim, trigger: Trigger, step: Step) {
        let node = self.nodes.iter().find(|node| node.uid == victim.uid);
        assert_eq!(node.unwrap().hold(), None, "a held node was chosen");
        let twin = |it: &NodeRepair| {
            it.node_uid() == victim.uid && it.spec.trigger == trigger && it.withdrawal().is_none()
        };
        assert!(!self.repairs.iter().any(twin), "a node was chosen twice");
        let spec = NodeRepairSpec {
            node_name: victim.name.clone(),
            node_uid: victim.uid.clone(),
            trigger,
            steps: Some(Steps(vec![step])),
            ..NodeRepairSpec::default()
        };
        self.serial += 1;
        let mut repair = NodeRepair::opened(&format!("r{}", self.serial), spec, "s", &victim.why);
        repair.status.get_or_insert_default().step = Some(step);
        self.repairs.push(repair);
    }

    fn carry_out(&mut self, plan: &Plan) {
        let replicas = self.set.spec.replicas.unwrap() as usize;
        assert!(plan.launch.len() <= replicas.saturating_sub(plan.size));
        assert!(plan.remove.len() + plan.abandon.len() <= plan.size.saturating_sub(replicas));
        for location in &plan.launch {
            let launch = self.launch(location);
            self.launches.push(launch);
        }
        for launch in &mut self.launches {
            launch.unwanted |= plan.abandon.contains(&launch.token);
        }
        for (name, why) in &plan.withdraw {
            let repair = self.repairs.iter_mut().find(|it| it.name() == name);
            repair
                .unwrap()
                .annotations_mut()
                .insert(keys::CANCEL.into(), why.clone());
        }
        for victim in &plan.remove {
            self.open(victim, Trigger::ScaleDown, Step::Remove);
        }
        for victim in &plan.replace {
            self.open(victim, Trigger::Rollout, Step::Replace);
        }
        let rolling = self
            .repairs
            .iter()
            .filter(|it| it.spec.trigger == Trigger::Rollout);
        assert!(rolling.count() <= self.set.spec.rollout.max_surge.of(0));
    }

    /// Moves a repair on by one stage, as the repair controller would. Returns whether it has ended.
    fn advance_repair(&mut self, repair: &mut NodeRepair) -> bool {
        let target = repair.node_name().to_owned();
        let superseded = !self.nodes.iter().any(|node| node.name == target)
            || self.repairs.iter().any(|other| {
                let sheds =
                    other.spec.trigger == Trigger::ScaleDown && other.withdrawal().is_none();
                other.node_name() == target && (sheds || other.state().committed())
            });
        let cancelled = superseded || repair.withdrawal().is_some();
        let status = repair.status.get_or_insert_default();
        if status.committed() {
            self.nodes.retain(|node| node.name != target);
            return true;
        }
        match status.machine.launches.first_mut() {
            Some(launch) if cancelled => self.nodes.retain(|node| node.name != launch.name),
            None if cancelled => {}
            Some(launch) if launch.in_flight() => advance(launch, &mut self.nodes),
            None if status.step == Some(Step::Replace) => {
                status.machine.launches.push(self.launch("a"))
            }
            _ => status.decision = Some(Decision::Committed),
        }
        cancelled
    }

    fn pass_time(&mut self) {
        for launch in &mut self.launches {
            if self.random.random() {
                advance(launch, &mut self.nodes);
            }
        }
        self.launches.retain(Launch::in_flight);
        for _ in 0..self.repairs.len() {
            let mut repair = self.repairs.remove(0);
            if self.random.random() || !self.advance_repair(&mut repair) {
                self.repairs.push(repair);
            }
        }
    }

    fn disturb(&mut self) {
        let pick = self.random.random_range(0..9);
        match self.random.random_range(0..10) {
            0 | 1 => self.set.spec.replicas = Some(pick),
            2 => {
                self.set.spec.template.as_mut().unwrap().version =
                    Some(format!("1.34.{}", pick % 2))
            }
            3 => {
                if let Some(node) = self.nodes.get_mut(pick as usize) {
                    node.annotations.push((keys::HOLD.into(), "x".into()));
                }
            }
            4 => {
                if let Some(launch) = self.launches.get_mut(pick as usize) {
                    launch.fail("no", Time::default());
                }
            }
            _ => {}
        }
    }

    fn step(&mut self) -> Plan {
        let plan = self.plan();
        self.carry_out(&plan);
        self.pass_time();
        plan
    }

    /// Runs until the planner asks for nothing, with nothing under way.
    fn settle(&mut self) -> Option<Plan> {
        (0..1000).find_map(|_| {
            let idle = self.launches.is_empty() && self.repairs.is_empty();
            let plan = self.step();
            let nothing = Plan {
                size: plan.size,
                wanted: plan.wanted,
                ..Plan::default()
            };
            (idle && plan == nothing).then_some(plan)
        })
    }
}

#[test]
fn whatever_happens_the_planner_converges_and_then_does_nothing() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        for _ in 0..60 {
            world.disturb();
            world.step();
        }
        for node in &mut world.nodes {
            node.annotations.retain(|(key, _)| key != keys::HOLD);
        }
        let settled = world
            .settle()
            .unwrap_or_else(|| panic!("seed {seed} never settles"));

        let (spec, nodes) = (&world.set.spec, world.nodes.clone());
        assert_eq!(nodes.len(), spec.replicas.unwrap() as usize, "seed {seed}");
        let current =
            |node: &NodeView| node.annotation(keys::TEMPLATE) == Some(&spec.template_hash());
        assert!(nodes.iter().all(current), "seed {seed}");
        for _ in 0..3 {
            assert_eq!(world.step(), settled, "seed {seed}");
        }
        assert_eq!(world.nodes, nodes, "seed {seed}");
    }
}

#[test]
fn growing_and_shrinking_keep_the_locations_even() {
    let mut world = World::new(0);
    for replicas in [7, 3, 50, 5] {
        world.set.spec.replicas = Some(replicas);
        world.settle().unwrap();
        for location in LOCATIONS {
            let there = world
                .nodes
                .iter()
                .filter(|node| node.annotation(keys::LOCATION) == Some(location));
            assert!((replicas / 3..=replicas.div_ceil(3)).contains(&(there.count() as u32)));
        }
    }
}

#[test]
fn a_set_grows_evenly_over_the_locations_where_no_launch_has_just_failed() {
    let (mut set, now) = (World::new(0).set, Time::default());
    set.spec.replicas = Some(4);
    let failed = Launch {
        epoch: set.launch_epoch(),
        location: "a".into(),
        failed_at: Some(now),
        discarded_at: Some(now),
        unwanted: true,
        ..Launch::default()
    };
    set.status.get_or_insert_default().launches.push(failed);
    let mut fleet = Fleet::default();
    fleet.update_set(Arc::new(set.clone()), now);
    let planned = plan(&set, fleet.set("s").unwrap(), &fleet, &[], now);
    assert_eq!(planned.launch, ["b", "c", "b", "c"]);
}
