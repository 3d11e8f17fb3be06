//! What a seed settles before the clock starts.

use noderepair_api::{NodeSet, NodeSetSpec, ProviderKind, Step};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

pub const SET: &str = "pool";
pub const ZONES: [&str; 2] = ["east", "west"];
/// A label that the set's selector excludes.
pub const EXCLUDED: &str = "excluded";
/// A condition that asks for planned work.
pub const WORK_NEEDED: &str = "WorkNeeded";
pub const STEPS: [&[Step]; 5] = [
    &[Step::Reboot, Step::Replace],
    &[Step::Replace],
    &[Step::PowerCycle, Step::Replace],
    &[Step::Drain, Step::Reboot, Step::Replace],
    &[Step::Reboot, Step::PowerCycle],
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to keep a trace, which takes time.
    pub trace: bool,
    pub lie: Option<Lie>,
}

/// A deliberate fault in what the model tells the operator, to show that a checker can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lie {
    LostRepliesLookRefused,
    RivalsAreHidden,
    RecreatedNodesLookTheSame,
    RefusalsLookAccepted,
    MachinesLookOff,
    NodesLookEmpty,
    MembersLookHealthy,
    DisksLookEmpty,
    BreakerHasNoLimit,
    PauseIsHidden,
    ClusterPauseIsHidden,
    FinalizersAreIgnored,
    DeletedSetLingers,
    OwnNodeIsHidden,
    TimersNeverFire,
    LongTimersNeverFire,
    EditedStepsAreHidden,
    BackupsLackTheRecord,
    SlowCallsTakeNoTime,
    RookIsHidden,
    CephAgreesToAnything,
    WindowsAreHidden,
    ApprovalIsHidden,
    JobsLookDone,
}

pub struct Scenario {
    pub control_plane: bool,
    pub nodes: usize,
    pub pods: usize,
    /// What the pods' budget demands.
    pub min_available: usize,
    /// Whether the provider keeps a history of power actions.
    pub power_history: bool,
    /// The share of calls that fail while faults last.
    pub flakiness: f64,
    /// The share of calls that take seconds while faults last.
    pub slow_share: f64,
    /// Whether every node runs a Ceph OSD.
    pub ceph: bool,
    pub faults: u32,
    /// Whether leaders freeze, and wake to find a successor at work.
    pub overlaps: bool,
    pub set: NodeSet,
}

impl Scenario {
    pub fn draw(seed: u64, rng: &mut StdRng) -> serde_json::Result<Self> {
        let control_plane = rng.random_bool(0.3);
        let nodes = if control_plane {
            if rng.random_bool(0.7) { 3 } else { 5 }
        } else {
            rng.random_range(3..=6)
        };

        let mut spec = json!({
            "selector": {
                "matchLabels": {"pool": SET},
                "matchExpressions": [{"key": EXCLUDED, "operator": "DoesNotExist"}],
            },
            "mode": "Active",
            "provider": {"hetzner": {"secretRef": {"name": "cloud"}, "server": {"type": "small", "image": "linux"}}},
            "health": {
                "conditions": [{"type": "Ready", "statuses": ["False", "Unknown"], "for": "1m"}],
                "flapping": rng.random_bool(0.3).then(|| json!({"failures": 3, "within": "5m"})),
                "newNodeGrace": "2m",
                "stableFor": "20s",
            },
            "repair": {
                "steps": STEPS.choose(rng),
                "rebootTimeout": "2m",
                "joinTimeout": "3m",
                "relapseWindow": "10m",
                "drain": {"timeout": "3m", "onTimeout": if rng.random_bool(0.25) { "Force" } else { "Wait" }},
            },
            "cleanup": {
                "localVolumes": if rng.random_bool(0.3) { "Discard" } else { "Keep" },
                "ceph": if rng.random_bool(0.7) { "Purge" } else { "Keep" },
            },
            "limits": {
                "maxConcurrent": {"live": rng.random_range(1..=2), "unreachable": rng.random_range(1..=2)},
                "maxUnhealthy": rng.random_range(1..=3),
                "cooldown": "1m",
                "maxReplacementsPerHour": 100,
            },
            "replicas": rng.random_bool(0.7).then_some(nodes),
            "rollout": {"strategy": "Rolling"},
            "leakedMachines": if rng.random_bool(0.5) { "Delete" } else { "Report" },
            "template": {
                "role": if control_plane { "ControlPlane" } else { "Worker" },
                "labels": {"pool": SET},
                "locations": ZONES,
                "bootstrap": {"kubeadm": {}},
            },
        });
        if !control_plane && rng.random_bool(0.3) {
            spec["provider"] = if rng.random_bool(0.6) {
                json!({"aws": {"region": "here"}})
            } else {
                json!({"openstack": {"secretRef": {"name": "cloud"}, "heat": {"stack": "pool"}}})
            };
            if let Some(spec) = spec.as_object_mut() {
                spec.retain(|key, _| !["replicas", "rollout", "template"].contains(&key.as_str()));
            }
        }
        if seed.is_multiple_of(7) {
            spec["repair"]["evidence"] = true.into();
            spec["repair"]["drain"]["loadBalancerDelay"] = "20s".into();
            spec["cleanup"]["keepFailedFor"] = "10m".into();
        }
        if seed % 4 == 1 {
            spec["health"]["poweredOffFor"] = "5s".into();
        }
        if plans_work(seed) {
            add_planned_work(&mut spec, rng);
        }
        let spec: NodeSetSpec = serde_json::from_value(spec)?;
        let pods = rng.random_range(2..=4);
        Ok(Self {
            control_plane,
            nodes,
            pods,
            min_available: pods - usize::from(rng.random_bool(0.85)),
            power_history: rng.random_bool(0.8),
            flakiness: *[0.0, 0.03, 0.15].choose(rng).unwrap_or(&0.0),
            slow_share: *[0.0, 0.0, 0.01, 0.1].choose(rng).unwrap_or(&0.0),
            ceph: rng.random_bool(0.2),
            faults: rng.random_range(2..=8),
            overlaps: seed.is_multiple_of(3),
            set: NodeSet::new(SET, spec),
        })
    }

    pub fn has_group(&self) -> bool {
        let provider = self.set.spec.provider.as_ref();
        provider.is_some_and(|it| it.kind() == ProviderKind::Group)
    }
}

/// Whether the seed's set has planned work, and perhaps windows, approval, hooks and reboot pods.
fn plans_work(seed: u64) -> bool {
    seed.is_multiple_of(5)
}

fn add_planned_work(spec: &mut Value, rng: &mut StdRng) {
    let steps = ["Reboot", "PowerCycle", "Drain", "Replace"].choose(rng);
    spec["maintenance"] = json!({"reboot": "first", "conditions": [{"type": WORK_NEEDED, "statuses": ["True"], "steps": [steps]}]});
    if rng.random_bool(0.4) {
        // Faults begin at 01:00, and the world comes to rest in the last window.
        let window = |start: &str, duration: &str| json!({"start": start, "duration": duration});
        spec["maintenance"]["windows"] = json!([
            window("01:01", "2m"),
            window("01:06", "1m"),
            window("01:10", "23h")
        ]);
    }
    if rng.random_bool(0.6) {
        spec["repair"]["softReboot"] = "Pod".into();
    }
    if rng.random_bool(0.3) {
        let step = ["Reboot", "Replace", "Remove"].choose(rng);
        spec["repair"]["approval"] = json!([step]);
    }
    let hooks = ["BeforeDrain", "BeforePower", "BeforeReturn"].into_iter().filter_map(|at| {
        let on_failure = if rng.random_bool(0.7) { "Wait" } else { "Continue" };
        let hook = json!({"name": at.to_lowercase(), "at": at, "cronJob": "job", "timeout": "1m", "onFailure": on_failure});
        rng.random_bool(0.4).then_some(hook)
    });
    spec["hooks"] = hooks.collect();
}
